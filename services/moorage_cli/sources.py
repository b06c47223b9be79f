"""Flags that name a ledger, and reading it up to a moment."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from moorage_cli import output, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import is_typed, option
from moorage_ledger.state.state import State
from moorage_schemas.events import Record
from moorage_schemas.meta import END, Moment, timestamp
from moorage_service.recording import (
    FileRecording,
    JoinedRecording,
    LogRecording,
    Opener,
    Part,
    Recording,
    part_before,
)
from moorage_store.log import Log
from moorage_store.sqlite import Access, EmbeddedFile

data_option = option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder of `moorage up`.",
)
archive_option = option(
    "--archive",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder of `moorage archive`, with the history that the cell no longer has.",
)
FILE = click.Path(dir_okay=False, path_type=Path)
export_option = option("--file", type=FILE, help="What `moorage export` wrote.")
ARCHIVED = re.compile(r"([0-9]+)-([0-9]+)\.zst")


def only_one(*, or_none: bool = False, **given: Any) -> list[Any]:
    """Return the values of flags of which exactly one must be set, or with `or_none` at most one.

    A flag that was typed outranks those that come from variables.
    """
    typed = set(filter(is_typed, given))
    values = [value if name in typed or not typed else None for name, value in given.items()]
    count = sum(value is not None for value in values)
    if count > 1 or (count == 0 and not or_none):
        raise click.UsageError(f"give one of {', '.join(f'--{name}' for name in given)}")
    return values


@asynccontextmanager
async def open_log(
    data: Path | None, kafka: str | None, cell: str, access: Access
) -> AsyncIterator[Log]:
    """Open the log in a data folder, or else the cell's log in Kafka."""
    if data:
        async with EmbeddedFile(data / stores.EMBEDDED_FILE, access) as file:
            yield file.log
        return
    async with stores.kafka_log(kafka or "", cell) as log:
        if access == "own":
            await log.prepare(restoring=True)
        elif not await log.exists():
            raise BadInput(f"Kafka at {kafka} has no cell named {cell}")
        yield log


@asynccontextmanager
async def open_recording(
    data: Path | None, kafka: str | None, file: Path | None, cell: str, archive: Path | None = None
) -> AsyncIterator[Recording]:
    """Open the ledger in an exported file, a data folder or Kafka, with its archive before it."""
    async with AsyncExitStack() as stack:
        last: Part | None = None
        if file:
            last = exported = stack.enter_context(open_file(file))
            _note_if_redacted(exported)
        elif data or kafka:
            log = await stack.enter_async_context(open_log(data, kafka, cell, "read"))
            last = LogRecording(log)
        if last and not archive:
            yield last
            return
        files = archived_files(archive) if archive else {}
        if not (files or last):
            raise BadInput(f"{archive} has no files of `moorage archive`")
        for each in files.values():
            with open_file(each) as archived:
                _note_if_redacted(archived)
        parts: list[Opener] = [partial(open_file, each) for each in files.values()]
        yield JoinedRecording([*parts, lambda: nullcontext(last)] if last else parts)


def _note_if_redacted(recording: FileRecording) -> None:
    if recording.header().redacted:
        output.note(f"Note: {recording.name} is redacted: most of its texts are hashes.")


@contextmanager
def open_file(file: Path) -> Iterator[FileRecording]:
    """Open a file that `export` or `archive` wrote."""
    try:
        opened = file.open("rb")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    with opened:
        if not opened.seekable():
            raise BadInput(f"{file} must be a file, not a pipe")
        yield FileRecording(opened, str(file))


def archived_name(first: int, last: int) -> str:
    """Return the name of an archive's file that holds the events with these seqs."""
    return f"{first:012}-{last:012}.zst"


def archived_files(folder: Path) -> dict[tuple[int, int], Path]:
    """Return an archive's files in order, by the seqs of their first and last event."""
    try:
        names = [(ARCHIVED.fullmatch(file.name), file) for file in folder.iterdir()]
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}") from None
    return dict(sorted(((int(name[1]), int(name[2])), file) for name, file in names if name))


def check_start(state: State, at: Moment) -> None:
    """Raise `BadInput` if a recording starts after the moment that was asked for."""
    if state.seq and (at.seq < state.seq or at.time < state.time):
        raise BadInput(
            f"the recording starts later, at seq {state.seq} ({timestamp(state.time)}); "
            "if what came before is archived, add --archive"
        )


def check_end(last: int, at: Moment) -> None:
    """Raise `BadInput` if a ledger ends before the seq that was asked for."""
    if last < at.seq != END.seq:
        raise BadInput(f"the ledger ends at seq {last}")


async def records(
    recording: Recording, seq: int, until: Moment, progress: Callable[[float], None]
) -> AsyncIterator[Record]:
    """Yield the records that follow the state at `seq`, as far as a moment, which may cut one."""
    async with aclosing(recording.records(progress)) as following:
        async for whole in following:
            if whole.events[0].seq != seq + 1:
                raise BadInput(
                    f"the ledger is broken: event {whole.events[0].seq} follows event {seq}"
                )
            if record := part_before(until, whole):
                seq = record.last_seq
                yield record
            if record is not whole:
                return
    check_end(seq, until)
