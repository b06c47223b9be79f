"""One object's history in an archive, told by the code that tells claim-api's.

An archive may hold years, so only the events that the answer can need go into read models.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import Raw, structs

from moorage_claim_api.history import history
from moorage_cli import sources
from moorage_schemas.events import Change, Created, Deleted, PodPlaced, Record
from moorage_schemas.meta import BEGINNING, Json, Key, Moment
from moorage_service.recording import Recording, part_before
from moorage_store import projection
from moorage_store.database import Session, Statement
from moorage_store.history import History
from moorage_store.sqlite import EmbeddedFile

_STATEMENTS_AT_ONCE = 1000


class _Version(NamedTuple):
    record: Record
    event: Change
    before: bytes  # the object as it was, or nothing


class _Search:
    """Goes through a recording up to a moment. Afterwards it tells where that began and ended."""

    def __init__(self, recording: Recording, until: Moment) -> None:
        self.first = self.last = 0
        self._recording = recording
        self._until = until

    async def versions(self, doing: str) -> AsyncIterator[_Version]:
        start = await self._recording.start(BEGINNING)
        sources.check_start(start, self._until)
        self.first = self.last = start.seq
        bodies = {key: entry.body for key, entry in start.objects.items()}
        del start  # it may be large
        with sources.Progress(doing) as progress:
            async with aclosing(self._recording.records(progress)) as records:
                async for whole in records:
                    if not (record := part_before(self._until, whole)):
                        return
                    self.last = record.last_seq
                    for event in (each for each in record.events if isinstance(each, Change)):
                        yield _Version(record, event, bodies.pop(event.key, b""))
                        if not isinstance(event, Deleted):
                            bodies[event.key] = bytes(event.object)


async def answer(recording: Recording, target: Key, until: Moment, limit: int) -> Json:
    """Return the newest steps up to a moment, as the route `/moorage/v1/history` would."""
    search = _Search(recording, until)
    found = (each async for each in search.versions("Searching") if _concerns(target, each))
    causes = {each.record.command.cause async for each in found}
    with TemporaryDirectory(prefix="moorage-history-") as folder:
        async with EmbeddedFile(Path(folder) / "read-models.db") as file:
            await file.database.migrate()
            async with file.database.session() as session:
                await _project(search, target, causes, session)
            query = target._asdict() | {"limit": str(limit)}
            return await history(History(file.database), query, search.last, None)


def _concerns(target: Key, version: _Version) -> bool:
    """Tell whether a version may be a step of the target's history, or name a step's devices."""
    event = version.event
    if event.key == target or (isinstance(event, PodPlaced) and event.node == target.name):
        return True
    if event.key.kind != "ResourceClaim" or target.kind not in ("Pod", "Node", "Device"):
        return False
    # A pool's name may have slashes too, so each part is looked for alone.
    names, bodies = target.name.encode().split(b"/"), (version.before, bytes(event.object))
    return any(all(name in body for name in names) for body in bodies)


async def _project(search: _Search, target: Key, causes: Collection[str], session: Session) -> None:
    written, statements = set[int](), list[Statement]()
    async for version in search.versions("Reading"):
        record, event, before = version
        if record.command.id not in causes and not _concerns(target, version):
            continue
        if before and event.previous not in written:
            stand_in = Created(event.previous, 0, event.key, Raw(before))
            command = structs.replace(record.command, id="")  # so that it is nothing's cause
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
