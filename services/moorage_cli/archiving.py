"""Moves the start of a ledger into a folder of export files.

There are four steps, and a cell is whole after any of them: write a file, read it back against the
ledger, save the state that it ends with as a base, and cut the ledger there.
"""

import fcntl
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

import msgspec

from moorage_cli import exporting, sources
from moorage_cli.exits import BadInput
from moorage_schemas.events import Record
from moorage_schemas.meta import END, Moment
from moorage_service import snapshots
from moorage_service.recording import LogRecording, fold, part_before
from moorage_service.snapshots import Loaded, Mark
from moorage_store.errors import Unusable
from moorage_store.log import Log, catch_up, last_seq, unpack

_UNVERIFIED = ".unverified"  # a file gets its name only once it has been read back


async def move(log: Log, until: Moment, folder: Path) -> tuple[int, int]:
    """Archive the whole decisions up to a moment. Return the base's seq before and afterwards."""
    await snapshots.check_no_import(log)
    if (last := await last_seq(log)) < until.seq != END.seq:
        raise BadInput(f"the ledger ends at seq {last}")
    with _locked(folder):
        base = await LogRecording(log).rewind()
        files = list(sources.archived_files(folder).values())
        name = await _write(log, base, until, folder)
        if name:
            files.append(folder / _UNVERIFIED)
        reached = await _read_back(files, log, base, until) if files else None
        if name:
            (folder / _UNVERIFIED).rename(folder / name)
    if not reached:
        return base.seq, base.seq
    if reached.state.seq > base.seq or not await _has_sound_base(log):
        await snapshots.save_base(log, reached.mark, reached.state)
    await log.cut(reached.mark.position)
    return base.seq, reached.state.seq


async def _write(log: Log, base: Moment, until: Moment, folder: Path) -> str | None:
    """Write what the folder lacks, if it lacks anything, and return the name for that file."""
    files = sources.archived_files(folder)
    end = max((last for _, last in files), default=base.seq)
    if end > await last_seq(log) or (files and min(files)[0] > base.seq + 1):
        raise _of_another_ledger(folder)
    if until.seq <= end or until.time < base.time:
        return None
    recording = sources.joined(files.values(), LogRecording(log))
    first, last = await exporting.write(recording, folder / _UNVERIFIED, Moment(end), until)
    return sources.archived_name(first + 1, last) if last > first else None


async def _read_back(files: list[Path], log: Log, base: Moment, until: Moment) -> Loaded | None:
    """Compare the files with the ledger's start, and return the state that they alone lead to."""
    recording = sources.joined(files)
    state, mark = await recording.start(Moment(base.seq + 1)), None
    with sources.Progress("Verifying") as progress, state.catching_up():
        copies = recording.records(progress)
        async with aclosing(copies), aclosing(_ledger(log)) as ledger:
            async for position, record in ledger:
                if record.last_seq <= base.seq:  # the base's own, with which an earlier file ends
                    while state.seq < base.seq and (copy := await anext(copies, None)):
                        fold(state, copy)
                    if Moment(state.seq, state.time) != base:
                        raise _of_another_ledger(files[0].parent)
                elif part_before(until, record) is record and (copy := await anext(copies, None)):
                    if _as_line(copy) != _as_line(record):
                        raise _of_another_ledger(files[0].parent)
                    fold(state, copy)
                else:
                    break
                mark = Mark(position, record.command.id)
            async for _ in copies:
                pass  # a file is whole only if it can be read to its end
    return Loaded(state, mark) if mark else None


async def _ledger(log: Log) -> AsyncGenerator[tuple[int, Record], None]:
    async with log.reader("ledger", 0) as reader:
        async for messages in catch_up(reader):
            for message in messages:
                yield message.position, unpack(message)


def _as_line(record: Record) -> bytes:
    return msgspec.json.encode(record).replace(b"\n", b" ")


async def _has_sound_base(log: Log) -> bool:
    try:
        base = await snapshots.base(log)
        deque(base.objects() if base else (), maxlen=0)
    except Unusable:
        return False
    return True


def _of_another_ledger(folder: Path) -> BadInput:
    return BadInput(
        f"the files in {folder} are not of this ledger, so nothing was archived: "
        "give the folder of this cell's last run, or an empty one"
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, and see that the names given in it reach the disk."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield
            finally:
                for left in folder.glob(f"*{_UNVERIFIED}*"):  # also by a run that was killed
                    left.unlink()
            os.fsync(descriptor)
    except BlockingIOError:
        raise BadInput(f"another `moorage archive` is writing to {folder}") from None
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from None


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
