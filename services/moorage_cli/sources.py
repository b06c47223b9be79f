"""Flags that name a ledger, and reading it with a sign of progress."""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click

from moorage_cli import output, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_ledger.state.state import State
from moorage_schemas.meta import Moment, timestamp
from moorage_service.recording import FileRecording, LogRecording, Recording
from moorage_store.log import Log
from moorage_store.sqlite import Access, EmbeddedFile

data_option = option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder of `moorage up`.",
)
FILE = click.Path(dir_okay=False, path_type=Path)


def only_one(**given: Any) -> list[Any]:
    """Return the values of flags of which exactly one must be set.

    A flag that was typed outranks those that come from variables.
    """
    source = click.get_current_context().get_parameter_source
    typed = {name for name in given if source(name) is click.core.ParameterSource.COMMANDLINE}
    values = [value if name in typed or not typed else None for name, value in given.items()]
    if sum(value is not None for value in values) != 1:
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
    data: Path | None, kafka: str | None, file: Path | None, cell: str
) -> AsyncIterator[Recording]:
    """Open the ledger in an exported file, a data folder or Kafka, for reading."""
    if file is None:
        async with open_log(data, kafka, cell, "read") as log:
            yield LogRecording(log)
        return
    try:
        opened = file.open("rb")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    with opened:
        if not opened.seekable():
            raise BadInput(f"{file} must be a file, not a pipe")
        yield FileRecording(opened, str(file))


def check_start(state: State, at: Moment) -> None:
    """Raise `BadInput` if a recording starts after the moment that was asked for."""
    if at.seq < state.seq or at.time < state.time:
        raise BadInput(f"the file starts later, at seq {state.seq} ({timestamp(state.time)})")


class Progress:
    """A line on stderr for a run that takes more than a moment."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._on_terminal = sys.stderr.isatty()
        self._next = time.monotonic() + 1

    def __call__(self, done: float) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + (0.2 if self._on_terminal else 10)
            if self._on_terminal:
                click.echo(f"{self._doing}: {done:.0%}\r", err=True, nl=False)
            else:
                output.note(f"{self._doing}: {done:.0%}")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            click.echo("\x1b[K", err=True, nl=False)
