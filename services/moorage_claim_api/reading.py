"""Gets and lists, from read models that are known not to be behind."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import NamedTuple

from moorage_claim_api import derived_events
from moorage_claim_api.feed import Feed
from moorage_claim_api.selectors import Selection
from moorage_objects import refusals
from moorage_schemas.meta import Key
from moorage_store.errors import Unavailable
from moorage_store.read_models import ReadModels, Scope


class Cursor(NamedTuple):
    """A place in a list. Derived Events come after the stored ones, in the ledger's order."""

    at: int
    namespace: str = ""
    name: str = ""
    notice: int = 0


class Reading:
    """Reads objects, and raises `Unavailable` where the answer would be out of date."""

    def __init__(self, models: ReadModels, feed: Feed) -> None:
        self._models = models
        self._feed = feed

    async def seq(self) -> int:
        """Return the seq that the read models have reached."""
        floor = self._feed.floor()
        return _not_behind(await self._models.seq(), floor)

    async def check_kept(self, seq: int) -> None:
        """Raise `Refused` if what has been read of this seq may have lacked what is archived."""
        if seq < (base := await self._models.base_seq()):
            why = f"too old resource version: {seq} ({base}); the history before that is archived"
            raise refusals.refused(410, "Expired", why)

    async def get(self, key: Key) -> str:
        """Return an object's JSON. Raises `Refused` if there is no such object."""
        floor = self._feed.floor()
        seq, body = await self._models.get(key)
        _not_behind(seq, floor)
        if body is None and key.kind == "Event" and (source := derived_events.seq_of(key.name)):
            async for versions in self._models.changes(source - 1, source):
                derived = map(derived_events.derive, versions)
                body = next((each.body for each in derived if each and each[:2] == key[1:]), None)
        if body is None:
            raise refusals.not_found(key)
        return body

    async def scan(
        self, selection: Selection, start: Cursor
    ) -> AsyncGenerator[tuple[Cursor, str], None]:
        """Yield each selected object, with the cursor that resumes after it."""
        at, after = start.at, (start.namespace, start.name)
        if not start.notice:
            async for namespace, name, body in self._models.objects(selection.scope, at, after):
                if selection.admits(namespace, body):
                    yield Cursor(at, namespace, name), body
        if selection.scope.kind == "Event":
            async for each in self._scan_notices(selection, start):
                yield each
        _not_behind(await self._models.seq(), at)  # the tables may have been dropped meanwhile

    async def _scan_notices(
        self, selection: Selection, start: Cursor
    ) -> AsyncIterator[tuple[Cursor, str]]:
        namespace = selection.scope.namespace  # `default` also has those of cluster-scoped objects
        kind, name = (selection.equal.get(f"involvedObject.{f}", "") for f in ("kind", "name"))
        scope = Scope(kind, "" if namespace == "default" else namespace, name)
        since = derived_events.oldest_time()
        async for version in self._models.notices(scope, since, start.notice, start.at):
            event = derived_events.derive(version)
            if event and selection.admits(event.namespace, event.body):
                yield Cursor(start.at, notice=version.seq), event.body


def _not_behind(seq: int, floor: int) -> int:
    if seq < floor:
        raise Unavailable(f"the read models are catching up, at {seq} of {floor}")
    return seq
