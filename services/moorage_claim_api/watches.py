"""The verb watch: the past from the read models, then the present from the feed, without a gap."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import anyio
import msgspec
from aiohttp import web

from moorage_claim_api import derived_events, lists, responses
from moorage_claim_api.call import Call
from moorage_claim_api.feed import Feed, Subscription
from moorage_claim_api.reading import Cursor, Reading
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Refusal
from moorage_schemas.meta import Json
from moorage_store.errors import Unavailable
from moorage_store.read_models import ReadModels, Version

MAX_WATCHES = 256  # for each user
_BOOKMARK_SECONDS = 30
_LONGEST_WATCH = 60 * 60
_WRITE_DEADLINE = 30  # for a client that has stopped reading


class Watches:
    """Serves watches, and limits how many each user has open."""

    def __init__(self, models: ReadModels, feed: Feed, reading: Reading, window: int) -> None:
        """Take the sources of changes, and how many events back a watch may start."""
        self.models = models
        self.feed = feed
        self.reading = reading
        self.window = window
        self._open: Counter[str] = Counter()  # by user

    async def serve(
        self, call: Call, seq: int, caught_up: Callable[[], None] | None
    ) -> web.StreamResponse:
        """Stream the changes that a call asks for.

        `seq` is the present, and `caught_up` is called once everything before it has been sent.
        """
        name = call.user.name
        if self._open[name] >= MAX_WATCHES and call.user.role != "admin":
            return responses.too_many_requests(_BOOKMARK_SECONDS)
        self._open[name] += 1
        try:
            return await self._stream(call, seq, caught_up)
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                del self._open[name]

    async def _stream(
        self, call: Call, seq: int, caught_up: Callable[[], None] | None
    ) -> web.StreamResponse:
        watch = _Watch(self, call)
        if watch.sent > seq:
            raise lists.not_yet(watch.sent, seq)
        await watch.response.prepare(call.request)
        try:
            await watch.run(seq, caught_up)
        except Unavailable as error:
            await watch.fail(Refusal(503, "ServiceUnavailable", str(error)))
        except Refused as error:
            await watch.fail(error.refusal)
        except (TimeoutError, ConnectionError):
            if transport := call.request.transport:
                transport.abort()
        return watch.response


class _Watch:
    def __init__(self, watches: Watches, call: Call) -> None:
        self.response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self.sent = call.number("resourceVersion")  # the client has all up to here
        self._watches = watches
        self._call = call
        self._selection = lists.selection_of(call)
        call.choice("includeObject", "Metadata", "Object", "None")  # while it can still be refused
        seconds = min(call.number("timeoutSeconds") or _LONGEST_WATCH, _LONGEST_WATCH)
        self._ends = anyio.current_time() + seconds

    async def run(self, seq: int, caught_up: Callable[[], None] | None) -> None:
        call, watches = self._call, self._watches
        asked = call.flag("sendInitialEvents")
        if asked or not (self.sent or call.text("sendInitialEvents")):
            async for _, body in watches.reading.scan(self._selection, Cursor(seq)):
                await self._send([("ADDED", responses.one(call, body))])
            self.sent = seq
            await watches.reading.check_kept(seq)
            if asked:
                await self._bookmark({"annotations": {"k8s.io/initial-events-end": "true"}})
        self.sent = self.sent or seq
        if self.sent < (oldest := seq - watches.window):
            await self.fail(
                Refusal(410, "Expired", f"too old resource version: {self.sent} ({oldest})")
            )
            return
        with watches.feed.subscribe(self._selection.scope) as subscription:
            await self._replay(watches.feed.seq)
            if caught_up:
                caught_up()
            await self._follow(subscription)

    async def fail(self, refusal: Refusal) -> None:
        await self._send([("ERROR", responses.failure(refusal))])

    async def _replay(self, through: int) -> None:
        # Events are derived from the changes of every kind.
        kind = "" if self._call.kind.name == "Event" else self._call.kind.name
        changes = self._watches.models.changes(self.sent, through, kind)
        async for versions in changes:
            await self._watches.reading.seq()  # or tables that were just dropped would leave a gap
            await self._watches.reading.check_kept(self.sent)
            await self._send(self._events(versions))
        self.sent = max(self.sent, through)

    async def _follow(self, subscription: Subscription) -> None:
        bookmark_due = anyio.current_time() + _BOOKMARK_SECONDS
        while True:
            # Taken together, so that a bookmark never passes an event that is still to be sent.
            versions, reached = subscription.take(), self._watches.feed.seq
            overflowed = subscription.overflowed
            await self._send(self._events(each for each in versions if each.seq > self.sent))
            if overflowed:
                return  # the client resumes from its last event
            self.sent = max(self.sent, reached)
            time = anyio.current_time()
            if time >= min(bookmark_due, self._ends) and self._call.flag("allowWatchBookmarks"):
                await self._bookmark({})
            if time >= self._ends:
                return
            if time >= bookmark_due:
                bookmark_due = time + _BOOKMARK_SECONDS
            await subscription.arrived.wait(min(bookmark_due, self._ends) - time)

    def _events(self, versions: Iterable[Version]) -> Iterator[tuple[str, object]]:
        call, admits = self._call, self._selection.admits
        for version in versions:
            if version.kind == call.kind.name:
                before = version.previous_body
                was = before is not None and admits(version.namespace, before)
                is_now = version.event != "deleted" and admits(version.namespace, version.body)
                if is_now:
                    yield "MODIFIED" if was else "ADDED", responses.one(call, version.body)
                elif was and before:
                    # As it last matched, since clients look at what they are told to drop.
                    is_last = version.event == "deleted" and call.shows(version.body)
                    last = version.body if is_last else _at(before, version.seq)
                    yield "DELETED", responses.one(call, last)
            elif (event := derived_events.derive(version)) and admits(event.namespace, event.body):
                yield "ADDED", responses.one(call, event.body)

    async def _bookmark(self, metadata: Json) -> None:
        kind = self._call.kind
        marker = {
            "apiVersion": kind.api_version(self._call.version),
            "kind": kind.name_in(self._call.version),
        }
        metadata = metadata | {"resourceVersion": str(self.sent)}
        await self._send([("BOOKMARK", marker | {"metadata": metadata})])

    async def _send(self, events: Iterable[tuple[str, object]]) -> None:
        lines = [msgspec.json.encode({"type": t, "object": each}) + b"\n" for t, each in events]
        if lines:
            with anyio.fail_after(_WRITE_DEADLINE):
                await self.response.write(b"".join(lines))


def _at(body: str, seq: int) -> str:
    document = msgspec.json.decode(body)
    document["metadata"]["resourceVersion"] = str(seq)
    return msgspec.json.encode(document).decode()
