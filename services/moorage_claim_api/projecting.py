"""Projects the ledger into the read models, in whichever replica holds the lock.

The tables follow the ledger's start as they do its end: what has been archived is removed.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

import anyio
import msgspec

from moorage_schemas.meta import Object
from moorage_service import snapshots
from moorage_service.recording import Progress
from moorage_store import columns, pruning
from moorage_store.database import Database, Session
from moorage_store.errors import Archived, Unavailable, Unusable
from moorage_store.log import Log, Message, Reader, catch_up, in_batches, message_at, record_at
from moorage_store.read_models import Checkpoint, Projector

_WAIT = 1.0  # well within the time after which the lock lapses
_LOOK_AT_START_SECONDS = 2

logger = logging.getLogger(__name__)


async def project(log: Log, database: Database) -> NoReturn:
    """Keep writing the ledger's records to the read models, from where they left off."""
    await database.migrate()
    async with _resumed(log, database) as projection:
        await projection.follow()


async def bring_up_to_date(log: Log, database: Database, progress: Progress) -> None:
    """Make the read models agree with the ledger as it is now, at its end and at its start."""
    async with _resumed(log, database) as projection:
        await projection.catch_up(progress)


async def is_archived_into(base: snapshots.Saved, database: Database, seq: int) -> bool:
    """Tell whether tables that end at a seq before a base hold only what was archived for it.

    The ledger no longer has their last record, so they are known by the youngest object of the
    base that they should have too.
    """
    earlier = (each for each in base.objects() if each.created <= seq)
    youngest = max(earlier, key=lambda each: each.created, default=None)
    if youngest is None or snapshots.is_stand_in(base.mark.command):
        return False
    uid = msgspec.json.decode(youngest.object, type=Object).metadata.uid
    sql = """SELECT 1 FROM object_versions
        WHERE kind = $1 AND namespace = $2 AND name = $3 AND uid = $4 LIMIT 1"""
    return bool(await database.fetch(sql, *columns.key(youngest.key), columns.name(uid)))


class _Projection:
    def __init__(self, log: Log, session: Session, reader: Reader, reached: Checkpoint) -> None:
        self._log = log
        self._session = session
        self._projector = Projector(session)
        self._reader = reader
        self._reached = reached
        self._start = 0  # of the ledger, when it was last looked at

    async def catch_up(self, progress: Progress) -> None:
        first, end = self._reader.position, await self._reader.end()
        async for messages in catch_up(self._reader):
            await self._write(messages)
            progress(min(1, (self._reader.position - first) / (end - first)))
        await self._look_at_start()
        while await pruning.prune_some(self._session):
            pass

    async def follow(self) -> NoReturn:
        is_pruning, next_look = False, 0.0
        while True:
            messages = await self._reader.read(0 if is_pruning else _WAIT)
            await self._write(messages)
            if not messages and await self._projector.checkpoint() != self._reached:
                raise Unavailable("the read models were replaced")
            # Reading says nothing of a lost log, and this does. So one who is cut off lets go.
            if anyio.current_time() >= next_look:
                await self._look_at_start()
                is_pruning, next_look = True, anyio.current_time() + _LOOK_AT_START_SECONDS
            is_pruning = is_pruning and await pruning.prune_some(self._session)

    async def _write(self, messages: list[Message]) -> None:
        for records, position in in_batches(messages):
            if not self._reached.seq and snapshots.base_seq(records[0]):
                raise Archived("the ledger was archived while its start was being read")
            self._reached = await self._projector.project(self._reached, records, position)

    async def _look_at_start(self) -> None:
        if self._start < (start := await self._reader.start()) <= self._reached.position:
            first = await record_at(self._log, start)
            # What came before an import is in no archive, so these tables may be its last copy.
            if first and not snapshots.is_stand_in(first.command.id):
                await pruning.raise_base(self._session, snapshots.base_seq(first))
            self._start = start


@asynccontextmanager
async def _resumed(log: Log, database: Database) -> AsyncIterator[_Projection]:
    """Take the lock, and give a projection that goes on from the tables' checkpoint."""
    try:
        # This comes first, since the lock would lapse while a large base is read.
        base = await _base_to_start_from(log, database)
        async with database.session() as session:
            if base and await _is_before(base.mark.position, session):
                logger.info("starting from the ledger's base", extra={"seq": base.head.seq})
                command = columns.identifier(base.mark.command)
                at_base = Checkpoint(base.head.seq, base.mark.position, command)
                await pruning.start_from(session, base.head, base.objects(), at_base)
            del base
            reached = await Projector(session).checkpoint()
            await _check_same_ledger(log, reached)
            position = reached.position + 1 if reached.seq else reached.position
            async with log.reader("ledger", position) as reader:
                yield _Projection(log, session, reader, reached)
    except Archived as error:
        raise Unavailable(str(error)) from None


async def _base_to_start_from(log: Log, database: Database) -> snapshots.Saved | None:
    """Return the ledger's base, if the tables end before it."""
    first = await message_at(log, 0)
    if not first or not await _is_before(first.position, database):
        return None
    base, (seq, _) = await snapshots.base(log), await _reached(database)
    if base and seq and not (seq < base.head.seq and await is_archived_into(base, database, seq)):
        if await _is_before(first.position, database):  # or another replica has filled them
            raise _of_another_ledger(seq)
        return None
    return base


async def _is_before(position: int, tables: Database | Session) -> bool:
    seq, reached = await _reached(tables)
    return not seq or reached < position


async def _reached(tables: Database | Session) -> tuple[int, int]:
    """Return the checkpoint's seq and position, even while the tables are started from a base."""
    rows = await tables.fetch("SELECT seq, position FROM checkpoint")
    if len(rows) != 1:
        raise Unavailable("the read models have no checkpoint, or several")
    return rows[0][0], rows[0][1]


async def _check_same_ledger(log: Log, checkpoint: Checkpoint) -> None:
    """Refuse to mix two histories. The tables may be the last copy of the first, so keep them."""
    if checkpoint.seq:
        record = await record_at(log, checkpoint.position)
        if not record or Checkpoint.after(record, checkpoint.position) != checkpoint:
            raise _of_another_ledger(checkpoint.seq)


def _of_another_ledger(seq: int) -> Unusable:
    return Unusable(
        f"the read models hold {seq} events of another ledger: "
        "check --kafka and --cell. If the ledger was restored, run `moorage rebuild`"
    )
