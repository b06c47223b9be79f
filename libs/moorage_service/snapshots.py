"""States that are kept in the log.

Snapshots are caches: one that is bad or missing costs only time. A base has the same form, and is
no cache: it stands for all that has been archived, up to and with the ledger's first record.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import zstandard
from anyio.to_thread import run_sync
from msgspec import Struct

from moorage_ledger.state import snapshot
from moorage_ledger.state.state import Entry, State
from moorage_schemas.commands import Command, Configure
from moorage_schemas.events import Configured, Record
from moorage_service.lifecycle import Pacer
from moorage_store.errors import Archived, Unavailable, Unusable
from moorage_store.log import Log, message_at, record_at, unpack

_PART_BYTES = 4 * 2**20  # before compression
_SLICE_SECONDS = 0.001  # a transaction takes dozens of turns of the loop, and each waits for one
_IMPORTING = [b"an import has begun"]  # stands as the newest snapshot until the import has ended
_STAND_IN = "imported-snapshot"
_OBJECTS = msgspec.json.Decoder(snapshot.SavedObject)

logger = logging.getLogger(__name__)


class Mark(Struct, frozen=True):
    """Names the last record that a state holds, by its place in the log and its command."""

    position: int
    command: str


class _First(Struct):
    mark: Mark
    head: snapshot.Head
    objects: int


class Loaded(NamedTuple):
    """A state that was read from the log, and the last record that it holds."""

    state: State
    mark: Mark


class Saved:
    """A snapshot or a base, whose objects are unpacked only as they are needed."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        first = msgspec.json.decode(zstandard.decompress(parts[0]), type=_First)
        self.mark, self.head = first.mark, first.head
        self._count = first.objects
        self._parts = parts[1:]

    def ends_with(self, record: Record | None) -> bool:
        """Tell whether a record is the last one that this state holds."""
        last = self.head.seq, self.mark.command
        return record is not None and (record.last_seq, record.command.id) == last

    def objects(self) -> Iterator[snapshot.SavedObject]:
        """Yield the objects. Raises `Unusable` if any is damaged or missing."""
        count = 0
        for part in self._parts:
            try:
                objects = _OBJECTS.decode_lines(zstandard.decompress(part))
            except (zstandard.ZstdError, msgspec.DecodeError) as error:
                raise Unusable(f"the state at seq {self.head.seq} is damaged: {error}") from None
            count += len(objects)
            yield from objects
        if count != self._count:
            raise Unusable(f"the state at seq {self.head.seq} has {count} of {self._count} objects")

    async def loaded(self) -> Loaded:
        """Build the state, without holding up other tasks for long."""
        state, pacer = snapshot.resume(self.head), Pacer()
        for each in self.objects():
            snapshot.restore(state, each)
            await pacer.pace()
        return Loaded(state, self.mark)


async def save(log: Log, mark: Mark, head: snapshot.Head, entries: Sequence[Entry]) -> None:
    """Write a snapshot to the log, without holding up other tasks for long."""
    await log.save_snapshot(await _parts(mark, head, entries))


async def save_base(log: Log, mark: Mark, state: State) -> None:
    """Write a base to the log and read it back, so that the ledger may start at its mark."""
    parts = await _parts(mark, *snapshot.capture(state))
    await log.save_base(mark.position, parts)
    if await log.base(mark.position) != parts:
        raise Unavailable(f"the base at seq {state.seq} was not read back as it was written")


def stand_in(state: State) -> Record:
    """Return the first record of a ledger that is imported from a snapshot. It is never applied."""
    command = Command(_STAND_IN, "system:import", state.time, Configure(state.settings))
    return Record(1, 0, state.time, command, (Configured(state.seq, state.settings),))


def is_stand_in(command_id: str) -> bool:
    """Tell whether a command is that of a `stand_in`."""
    return command_id == _STAND_IN


def base_seq(first: Record | None) -> int:
    """Return the seq of the base of a ledger that starts with this record, or 0 if it is whole."""
    if first is None or (first.events[0].seq == 1 and not is_stand_in(first.command.id)):
        return 0
    return first.last_seq


async def base(log: Log) -> Saved | None:
    """Return the ledger's base, or None if it is whole. Raises `Unusable` if the base is lost."""
    message = await message_at(log, 0)
    if message is None or not base_seq(first := unpack(message)):
        return None
    with suppress(zstandard.ZstdError, msgspec.DecodeError):
        parts = await log.base(message.position)
        if parts and (saved := Saved(parts)).ends_with(first):
            return saved
    if await message_at(log, 0) != message:
        raise Unavailable("the ledger is being archived")
    raise Unusable(
        f"the ledger starts at seq {first.last_seq}, and its base is missing or damaged: "
        "`moorage archive` saves another from the folder of its last run"
    )


async def begin_import(log: Log) -> None:
    """Mark the ledger as incomplete, until a snapshot is saved."""
    await log.save_snapshot(_IMPORTING)


async def check_no_import(log: Log) -> bool:
    """Raise `Unusable` if an import has begun and not ended. Tell whether there is a snapshot."""
    if (parts := await log.snapshot(0)) == _IMPORTING:
        raise Unusable(
            "the ledger is incomplete, since an import into it has not ended: "
            "if that was interrupted, run `moorage import` again"
        )
    return bool(parts)


async def load(log: Log, *, seq: float = float("inf"), time: float = float("inf")) -> Loaded | None:
    """Return the newest sound snapshot that is no later than the seq and the time.

    Without one, return the base however late that is, or None if the ledger is whole.
    """
    for age in range(2 if seq else 0):
        try:
            if (parts := await log.snapshot(age)) in ([], _IMPORTING):
                continue
            saved = Saved(parts)
            if saved.head.seq <= seq and saved.head.time <= time:
                if not saved.ends_with(await record_at(log, saved.mark.position)):
                    raise ValueError("it is of another ledger")
                return await saved.loaded()
        except Archived:
            break
        except Unavailable:
            raise
        except Exception as error:
            logger.warning("passed over a snapshot that cannot be used: %s", error)
    found = await base(log)
    return await found.loaded() if found else None


async def _parts(mark: Mark, head: snapshot.Head, entries: Sequence[Entry]) -> list[bytes]:
    compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
    parts = [await run_sync(compress, msgspec.json.encode(_First(mark, head, len(entries))))]
    lines, pacer = bytearray(), Pacer(_SLICE_SECONDS)
    for index, entry in enumerate(entries, 1):
        lines += msgspec.json.encode(snapshot.saved(entry)) + b"\n"
        if len(lines) > _PART_BYTES or index == len(entries):
            parts.append(await run_sync(compress, lines))
            lines.clear()
        await pacer.pace()
    return parts
