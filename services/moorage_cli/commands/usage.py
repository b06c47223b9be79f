import math
from functools import partial
from typing import get_args

import click
import msgspec

from moorage_cli import asking, output, sources
from moorage_cli.exits import BadInput
from moorage_cli.moments import InstantType, as_parameter, check_order
from moorage_cli.options import is_typed, option
from moorage_cli.progress import Progress
from moorage_client import Client
from moorage_ledger.usage.meter import METERED, Meter
from moorage_ledger.usage.totals import Grouping, Statement, Usage
from moorage_schemas.events import Change, Deleted, Record
from moorage_schemas.meta import BEGINNING, END, Moment, timestamp
from moorage_service.clock import now
from moorage_service.recording import Recording, part_before


@click.command()
@asking.source_options
@option("--since", type=InstantType(), help="Start here: a seq, a time, or an age such as 1w.")
@option("--until", type=InstantType(), help="End here. By default now, or where a file ends.")
@option("--by", type=click.Choice(get_args(Grouping)), default="namespace")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "csv"]), default="table")
def usage(
    source: asking.Source, since: Moment | None, until: Moment | None, by: Grouping, form: str
) -> None:
    """Show device-hours and waiting times, by namespace, queue or class.

    It only reads, so it is safe beside a running cell.
    """

    async def ask(client: Client) -> Statement:
        query = {"since": as_parameter(since), "until": as_parameter(until), "by": by}
        answer = await client.request("GET", "/moorage/v1/usage", query=query, timeout=math.inf)
        return msgspec.convert(answer, Statement)

    check_order(since, until)
    if source.archive and is_typed("kubeconfig"):
        raise click.UsageError("--archive stands alone, or goes with --data, --kafka or --file")
    if source.is_ledger or source.archive:
        present = now() if source.data or source.kafka else 0
        statement = source.read(partial(_measure, since, until or END, by, present))
    else:
        statement = source.ask(ask)
    output.note(f"From {timestamp(statement.since)} to {timestamp(statement.until)}.")
    if until and until.time == statement.until > now():
        output.note("Note: that is in the future, and what is held now is counted until then.")
    if form == "json":
        output.structured(statement.usage, form)
    elif form == "csv":
        header = [field.encode_name for field in msgspec.structs.fields(Usage)]
        output.csv_table(header, map(msgspec.structs.astuple, statement.usage))
    elif statement.usage:
        _show(statement.usage, by)
    else:
        output.say("No device was held or waited for.")


async def _measure(
    since: Moment | None, until: Moment, by: Grouping, present: int, recording: Recording
) -> Statement:
    """`present` is the time until which the ledger is known to be whole, past its last record."""
    meter, is_started = Meter(by), False
    with Progress("Reading") as progress:
        state = await recording.start(since or BEGINNING)
        for moment in filter(None, (since, until)):
            sources.check_start(state, moment)
        for key, entry in state.objects.items():
            if key.kind in METERED:
                meter.see(state.time, key, entry.body)
        reached, opening = Moment(state.seq, state.time), since or Moment(seq=state.seq)
        del state  # it may be large
        async for record in sources.records(recording, reached.seq, until, progress):
            before = None if is_started else part_before(opening, record)
            for event in record.events:
                if not (is_started or (before and event.seq <= before.last_seq)):
                    meter.start(_time_of(opening, reached.time or record.time))
                    is_started = True
                if isinstance(event, Change):
                    _see(meter, record, event)
                reached = Moment(event.seq, record.time)
    ends = _time_of(until, reached.time if until != END else max(reached.time, present))
    if not is_started:
        if until == END:
            sources.check_end(reached.seq, opening)
        starts = _time_of(opening, reached.time or ends)
        if starts > ends or reached.seq < opening.seq != END.seq:
            raise BadInput(f"the span ends at {timestamp(ends)}, which is before --since")
        meter.start(starts)
    return meter.stop(ends)


def _see(meter: Meter, record: Record, event: Change) -> None:
    try:
        meter.see(record.time, event.key, None if isinstance(event, Deleted) else event.object)
    except msgspec.ValidationError as error:
        raise BadInput(f"the ledger is broken at seq {event.seq}: {error}") from None


def _time_of(moment: Moment, otherwise: int) -> int:
    return otherwise if moment.time == END.time else moment.time


def _show(rows: list[Usage], by: Grouping) -> None:
    header = (by.upper(), "CLASS", "DEVICE-HOURS", "PODS", "WAITING", "MEAN WAIT", "LONGEST WAIT")
    cells = [
        (
            row.name or "(none)",
            row.device_class or "(none)",
            f"{row.device_hours:,.3f}",
            row.pods,
            row.still_waiting,
            output.duration(row.mean_wait_seconds) if row.pods else "-",
            output.duration(row.longest_wait_seconds) if row.pods else "-",
        )
        for row in sorted(rows, key=lambda row: -row.device_hours)
    ]
    first = 1 if by == "class" else 0  # or the class would stand there twice
    output.table(header[first:], (row[first:] for row in cells))
