import sys
from contextlib import aclosing
from pathlib import Path

import click
import msgspec

from moorage_cli import output, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.moments import MomentType
from moorage_cli.options import option
from moorage_cli.progress import Progress
from moorage_ledger.facts import FactReader
from moorage_ledger.state.state import BrokenLedger, State
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING, Moment
from moorage_service import snapshots
from moorage_service.lifecycle import retry_store
from moorage_service.recording import Recording
from moorage_store.log import Log, last_seq, unpack

_POLL_SECONDS = 0.2  # nothing wakes a reader of an embedded file that another process writes
_ENCODER = msgspec.json.Encoder()


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@sources.export_option
@stores.cell_option
@sources.archive_option
@option("--since", type=MomentType(), help="Start after this seq, time, or age such as 15m.")
@option("--follow", is_flag=True, help="Go on as the ledger grows, until Ctrl-C.")
def facts(
    data: Path | None,
    kafka: str | None,
    file: Path | None,
    cell: str,
    archive: Path | None,
    since: Moment | None,
    follow: bool,
) -> None:
    """Print what happened to devices, pods and nodes, as JSON lines.

    It only reads, so it is safe beside a running cell.
    """
    data, kafka, file = sources.only_one(data=data, kafka=kafka, file=file, or_none=bool(archive))
    if follow and file:
        raise click.UsageError("an export does not grow, so --follow needs --data or --kafka")
    if follow and archive:
        raise click.UsageError("--follow reads the ledger alone: read --archive first, without it")

    async def print_as_it_grows() -> None:
        async with sources.open_log(data, kafka, cell, "read") as log:
            await _follow(log, since)

    async def print_to_the_end() -> None:
        async with sources.open_recording(data, kafka, file, cell, archive) as recording:
            await _print_all(recording, since)

    if follow:
        stores.run(print_as_it_grows, "warning")
    else:
        stores.complete(print_to_the_end, "The later facts are missing.")


async def _print_all(recording: Recording, since: Moment | None) -> None:
    with Progress("Reading"):
        start = await recording.start(since or BEGINNING)
    reader = _reader(start, since)
    async with aclosing(recording.records(lambda _done: None)) as records:
        async for record in records:
            _print(reader, record, since or BEGINNING)
    sources.check_end(reader.seq, since or BEGINNING)


def _reader(start: State, since: Moment | None) -> FactReader:
    if since:
        sources.check_start(start, since)
    elif start.seq:
        output.note(f"It starts at seq {start.seq}: what was allocated by then is not shown.")
    return FactReader(start)


async def _follow(log: Log, asked: Moment | None) -> None:
    since = asked or BEGINNING
    sources.check_end(await last_seq(log), since)
    loaded = await snapshots.load(log, seq=since.seq, time=since.time)
    reader = _reader(loaded.state if loaded else State(), asked)
    position = loaded.mark.position + 1 if loaded else 0
    del loaded  # the reader has taken what it needs of a state that may be large

    async def read_on() -> None:
        nonlocal position
        async with log.reader("ledger", position) as ledger:
            while True:
                for message in await ledger.read(_POLL_SECONDS):
                    _print(reader, unpack(message), since)
                    position = message.position + 1

    await retry_store("follow the ledger", read_on)


def _print(reader: FactReader, record: Record, since: Moment) -> None:
    try:
        lines = reader.read(record)
    except (BrokenLedger, msgspec.ValidationError) as error:
        raise BadInput(f"the ledger is broken at seq {record.events[0].seq}: {error}") from None
    if wanted := [line for line in lines if line.seq > since.seq or line.time > since.time]:
        sys.stdout.buffer.write(_ENCODER.encode_lines(wanted))
        sys.stdout.buffer.flush()
