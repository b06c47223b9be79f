"""Moves the start of a ledger into a folder of export files.

There are four steps, and a cell is whole after any of them: write a file, read it back against the
ledger, save the state at its end as a base, and cut the ledger there.
"""

import fcntl
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

import msgspec

from moorage_cli import exporting, output, sources
from moorage_cli.exits import BadInput
from moorage_cli.progress import Progress
from moorage_ledger.state.state import State
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING, END, Moment
from moorage_service import snapshots
from moorage_service.recording import LogRecording, fold, part_before
from moorage_service.snapshots import Loaded, Mark
from moorage_store.errors import Unusable
from moorage_store.log import Log, catch_up, last_seq, message_at, unpack

_UNVERIFIED = ".unverified"  # a file gets its name only once it has been read back


async def move(log: Log, until: Moment, folder: Path) -> tuple[int, int]:
    """Archive the whole decisions up to a moment. Return the base's seq before and afterwards."""
    await snapshots.check_no_import(log)
    if (last := await last_seq(log)) < until.seq != END.seq:
        raise BadInput(f"the ledger ends at seq {last}")
    with _locked(folder):
        base = await LogRecording(log).rewind()
        end = await _end_of(folder, base, last)
        if not await _has_sound_base(log):
            await _restore_base(log, base, folder)
        files = [file for (_, to), file in sources.archived_files(folder).items() if to > base.seq]
        name = await _write(log, end, until, folder) if until.time >= base.time else None
        files += [folder / _UNVERIFIED] if name else []
        reached = await _read_back(files, log, until)
        if name:
            (folder / _UNVERIFIED).rename(folder / name)
    if not reached:
        return base.seq, base.seq
    await snapshots.save_base(log, reached.mark, reached.state)
    await log.cut(reached.mark.position)
    return base.seq, reached.state.seq


async def time_of(seq: int, folder: Path) -> int | None:
    """Return the time of the archived decision that ends at a seq, if there is one."""
    files = sources.archived_files(folder).items()
    holding = [file for (first, last), file in files if first <= seq <= last]
    times = [record.time async for record in _records_in(holding) if record.last_seq == seq]
    return times[0] if times else None


async def _end_of(folder: Path, base: Moment, last: int) -> int:
    """Return the seq up to which nothing need be written, if the folder can be this ledger's."""
    files = sources.archived_files(folder)
    if not files:
        if base.seq:
            output.note(f"Warning: a new archive begins in {folder}, after seq {base.seq}.")
        return base.seq
    if (end := max(to for _, to in files)) < base.seq:
        raise BadInput(
            f"{folder} ends at seq {end}, and the ledger starts after seq {base.seq}: "
            "move the files in between there, or give the folder of the last run"
        )
    has_base = min(files)[0] <= base.seq
    if end > last or (has_base and await time_of(base.seq, folder) != base.time):
        raise _of_another_ledger(folder)
    return end


async def _write(log: Log, end: int, until: Moment, folder: Path) -> str | None:
    """Write what follows the folder's end, if anything does, and return the name for that file."""
    if until.seq <= end:
        return None
    file = folder / _UNVERIFIED
    first, last = await exporting.write(LogRecording(log), file, Moment(end), until, strictly=True)
    return sources.archived_name(first + 1, last) if last > first else None


async def _read_back(files: list[Path], log: Log, until: Moment) -> Loaded | None:
    """Compare the files with the ledger, and return the last state up to the moment in both."""
    loaded = await snapshots.load(log, seq=0)
    state, mark = loaded.state if loaded else State(), None
    start = state.seq
    async with aclosing(_records_of(log, loaded.mark.position + 1 if loaded else 0)) as ledger:
        with state.catching_up():
            async for copy in _records_in(files):
                if copy.last_seq <= start:
                    continue
                position, record = await anext(ledger, (0, None))
                if not record or _as_line(copy) != _as_line(record):
                    raise _of_another_ledger(files[0].parent)
                if part_before(until, record) is record:
                    fold(state, record)
                    mark = Mark(position, record.command.id)
    return Loaded(state, mark) if mark else None


async def _restore_base(log: Log, base: Moment, folder: Path) -> None:
    files = sources.archived_files(folder).items()
    file = next((file for (first, last), file in files if first - 1 <= base.seq <= last), None)
    first = await message_at(log, 0)
    if not (file and first):
        raise BadInput(f"the ledger's base is lost, and {folder} has no file with seq {base.seq}")
    with sources.open_file(file) as recording:
        state = await recording.start(BEGINNING)
    async for record in _records_in([file]):
        if record.last_seq <= base.seq:
            fold(state, record)
    if Moment(state.seq, state.time) != base:
        raise _of_another_ledger(folder)
    await snapshots.save_base(log, Mark(first.position, unpack(first).command.id), state)
    output.note(f"The ledger's base was missing or damaged, and has been made anew from {file}.")


async def _records_in(files: Iterable[Path]) -> AsyncGenerator[Record, None]:
    for file in files:
        with sources.open_file(file) as recording, Progress("Verifying") as progress:
            if recording.header().redacted:
                raise BadInput(f"{file} is redacted, so it cannot be part of an archive")
            await recording.rewind()
            async for record in recording.records(progress):
                yield record


async def _records_of(log: Log, position: int) -> AsyncGenerator[tuple[int, Record], None]:
    async with log.reader("ledger", position) as reader:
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
                (folder / _UNVERIFIED).unlink(missing_ok=True)
                for left in folder.glob(f".{_UNVERIFIED}.[0-9]*"):  # by a run that was killed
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
