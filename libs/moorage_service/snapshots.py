"""Snapshots in the log. They are caches: one that is bad or missing costs only time."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import zstandard
from anyio.to_thread import run_sync
from msgspec import Struct

from moorage_ledger.state import snapshot
from moorage_ledger.state.state import Entry, State
from moorage_service.lifecycle import Pacer
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Log, record_at

_PART_BYTES = 4 * 2**20  # before compression
_SLICE_SECONDS = 0.001  # a transaction takes dozens of turns of the loop, and each waits for one
_IMPORTING = [b"an import has begun"]  # stands as the newest snapshot until the import has ended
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
    state: State
    mark: Mark


async def save(log: Log, mark: Mark, head: snapshot.Head, entries: Sequence[Entry]) -> None:
    """Write a snapshot to the log, without holding up other tasks for long."""
    compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
    parts = [await run_sync(compress, msgspec.json.encode(_First(mark, head, len(entries))))]
    lines, pacer = bytearray(), Pacer(_SLICE_SECONDS)
    for index, entry in enumerate(entries, 1):
        lines += msgspec.json.encode(snapshot.saved(entry)) + b"\n"
        if len(lines) > _PART_BYTES or index == len(entries):
            parts.append(await run_sync(compress, lines))
            lines.clear()
        await pacer.pace()
    await log.save_snapshot(parts)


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
    """Return the newest sound snapshot that is no later than the seq and the time, or None."""
    for age in range(2):
        try:
            if (parts := await log.snapshot(age)) in ([], _IMPORTING):
                continue
            first = msgspec.json.decode(zstandard.decompress(parts[0]), type=_First)
            if first.head.seq <= seq and first.head.time <= time:
                return Loaded(await _state(log, first, parts[1:]), first.mark)
        except Unavailable:
            raise
        except Exception as error:
            logger.warning("passed over a snapshot that cannot be used: %s", error)
    return None


async def _state(log: Log, first: _First, parts: Sequence[bytes]) -> State:
    record = await record_at(log, first.mark.position)
    if not record or (record.last_seq, record.command.id) != (first.head.seq, first.mark.command):
        raise ValueError("it is of another ledger")
    state, pacer = snapshot.resume(first.head), Pacer()
    for part in parts:
        for each in _OBJECTS.decode_lines(zstandard.decompress(part)):
            snapshot.restore(state, each)
            await pacer.pace()
    if len(state.objects) != first.objects:
        raise ValueError(f"it holds {len(state.objects)} of {first.objects} objects")
    return state
