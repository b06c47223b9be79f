"""History from a ledger, a file or an archive, told by the code that tells claim-api's.

Those may hold years, so only the events that the answer can need go into read models.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import Raw, structs

from moorage_claim_api.history import history
from moorage_cli import sources
from moorage_cli.progress import Progress
from moorage_ledger.cell import ALLOCATOR
from moorage_ledger.facts import pods
from moorage_schemas.events import (
    Change,
    Configured,
    Created,
    Deleted,
    Event,
    PodPlaced,
    Record,
    Updated,
)
from moorage_schemas.meta import BEGINNING, END, Json, Key, Moment
from moorage_service.recording import Recording
from moorage_solver.pods.standing import claim_keys
from moorage_store import projection
from moorage_store.database import Session, Statement
from moorage_store.history import History
from moorage_store.sqlite import EmbeddedFile

_STATEMENTS_AT_ONCE = 1000


class _Version(NamedTuple):
    record: Record
    event: Event
    before: bytes  # the object as it was, or nothing


_Test = Callable[[_Version], bool]


class _Search:
    """Goes through a recording up to a moment. Afterwards it has the seqs of the span's ends."""

    def __init__(self, recording: Recording, since: Moment, until: Moment) -> None:
        self.first = self.since = self.last = 0
        self._since = since
        self._recording = recording
        self._until = until

    async def versions(self, doing: str) -> AsyncIterator[_Version]:
        with Progress(doing) as progress:
            start = await self._recording.start(self._since)
            sources.check_start(start, self._until)
            self.first = self.last = start.seq
            self.since = start.seq if _is_within(self._since, start.seq, start.time) else 0
            bodies = {key: entry.body for key, entry in start.objects.items()}
            del start  # it may be large
            async for record in sources.records(self._recording, self.first, self._until, progress):
                self.last = record.last_seq
                for event in record.events:
                    if _is_within(self._since, event.seq, record.time):
                        self.since = event.seq
                    if isinstance(event, Configured):
                        yield _Version(record, event, b"")
                        continue
                    yield _Version(record, event, bodies.pop(event.key, b""))
                    if not isinstance(event, Deleted):
                        bodies[event.key] = bytes(event.object)
        self._until = Moment(self.last)  # a running cell may have gone on by the next time


async def answer(
    recording: Recording, target: Key, until: Moment, limit: int, since: Moment = BEGINNING
) -> Json:
    """Return the newest steps of a span, as the route `/moorage/v1/history` would.

    A target with no kind stands for all objects, or for all in its namespace.
    """
    search = _Search(recording, since, until)
    if target.kind:
        found = (each async for each in search.versions("Searching") if _concerns(target, each))
        causes = {each.record.command.cause async for each in found}
        is_needed: _Test = partial(_concerns, target)
    else:
        is_needed, causes = await _newest(search, target.namespace, limit + 1)
    if until == END:
        sources.check_end(search.last, since)
    with TemporaryDirectory(prefix="moorage-history-") as folder:
        async with EmbeddedFile(Path(folder) / "read-models.db") as file:
            await file.database.migrate()
            async with file.database.session() as session:
                await _project(search, is_needed, causes, session)
            query = target._asdict() | {"limit": str(limit), "since": str(search.since)}
            told = await history(History(file.database), query, search.last, None)
    if search.first == search.since:  # it began at a snapshot, which says nothing of an archive
        told.pop("archivedThrough", None)
    return told


def _is_within(moment: Moment, seq: int, time: int) -> bool:
    return seq <= moment.seq and time <= moment.time


async def _newest(search: _Search, namespace: str, count: int) -> tuple[_Test, set[str]]:
    """Return a test for the last so many versions and their pods' claims, and their causes."""
    newest = deque[tuple[Event, str]](maxlen=count)
    async for record, event, _ in search.versions("Searching"):
        is_own = record.command.sender == ALLOCATOR
        if is_own and isinstance(event, Updated) and event.key.kind == "Queue":
            continue  # as `History.of_namespaces` leaves it out
        if namespace in ("", event.key.namespace if isinstance(event, Change) else ""):
            newest.append((event, record.command.cause))
    seqs = {event.seq for event, _ in newest}
    placed = (pods.read(event.object).pod for event, _ in newest if isinstance(event, PodPlaced))
    claims = {key for pod in placed for key in claim_keys(pod)}

    def is_needed(version: _Version) -> bool:
        event = version.event
        return event.seq in seqs or (isinstance(event, Change) and event.key in claims)

    return is_needed, {cause for _, cause in newest}


def _concerns(target: Key, version: _Version) -> bool:
    """Tell whether a version may be a step of the target's history, or name a step's devices."""
    event = version.event
    if not isinstance(event, Change):
        return False
    if event.key == target or (isinstance(event, PodPlaced) and event.node == target.name):
        return True
    if target.kind == "Gang" and event.key.namespace == target.namespace:
        is_member = event.key.kind == "Pod" and target.name.encode() in bytes(event.object)
        return is_member or event.key.kind == "ResourceClaim"  # which do not name the gang
    if event.key.kind != "ResourceClaim" or target.kind not in ("Pod", "Node", "Device"):
        return False
    # A pool's name may have slashes too, so each part is looked for alone.
    names, bodies = target.name.encode().split(b"/"), (version.before, bytes(event.object))
    return any(all(name in body for name in names) for body in bodies)


async def _project(
    search: _Search, is_needed: _Test, causes: Collection[str], session: Session
) -> None:
    written, statements = set[int](), list[Statement]()
    async for version in search.versions("Reading"):
        record, event, before = version
        if record.command.id not in causes and not is_needed(version):
            continue
        if not isinstance(event, Change):
            statements += projection.project([structs.replace(record, events=(event,))], {})
            continue
        if before and event.previous not in written:
            stand_in: Change = Created(event.previous, 0, event.key, Raw(before))
            command = structs.replace(record.command, id="")  # so that it is nothing's cause
            if event.key.kind == "Queue":  # it may stand for a rewrite that a span leaves out
                stand_in = Updated(event.previous, 0, event.key, Raw(before))
                command = structs.replace(command, sender=ALLOCATOR)
            statements += _rows(structs.replace(record, command=command), stand_in, b"")
        statements += _rows(record, event, before)
        written.discard(event.previous)
        written.add(event.seq)
        if len(statements) >= _STATEMENTS_AT_ONCE:
            await session.write(statements)
            statements = []
    move = Statement("UPDATE checkpoint SET base_seq = $1", [(search.first,)])
    await session.write([*statements, move])


def _rows(record: Record, event: Change, before: bytes) -> list[Statement]:
    earlier = {event.previous: before.decode()} if before else {}
    return projection.project([structs.replace(record, events=(event,))], earlier)
