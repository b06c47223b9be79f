from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

import click

from moorage_cli import inputs, output, sources, stores
from moorage_cli.exits import ANSWER_IS_NO, BadInput
from moorage_cli.moments import MomentType
from moorage_cli.options import is_typed, option
from moorage_cli.placements import show_placements
from moorage_cli.progress import Progress
from moorage_ledger.planning.alignment import spread_of
from moorage_ledger.replay.tally import Outcome
from moorage_ledger.replay.verify import Difference, Verifier
from moorage_ledger.replay.what_if import WhatIf
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING, END, Json, Key, Moment, timestamp
from moorage_schemas.resource import ResourceClaim
from moorage_service.recording import Recording, fold, part_before
from moorage_solver.levels import Level
from moorage_solver.pods.standing import claim_keys
from moorage_solver.ranking.policies import POLICIES

_ASSUMPTION = """\
Assumed: pods arrive when they did. Each runs as long as it did and leaves no earlier than it did,
so one that starts later ends later. One that never started leaves when it did.
Drivers allocate their own claims when and where they did. An evicted pod is not made anew."""


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@sources.export_option
@stores.cell_option
@sources.archive_option
@option("--at", type=MomentType(), help="Stop here: a seq, a time, or an age such as 15m.")
@option(
    "--verify", is_flag=True, help="Make every decision again, and stop at the first difference."
)
@option("--policy", type=click.Choice(list(POLICIES)), help="Run the demand under this policy.")
@option(
    "--queues",
    "queue_paths",
    multiple=True,
    metavar="PATH",
    help="Run the demand under the Queues in this file or folder, in place of the recorded ones.",
)
@option("--serve", is_flag=True, help="Show it in the console, on loopback, until Ctrl-C.")
@option("--port", type=click.IntRange(0, 65535), default=0, help="For --serve. 0 picks a free one.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def replay(
    data: Path | None,
    kafka: str | None,
    file: Path | None,
    cell: str,
    archive: Path | None,
    at: Moment | None,
    verify: bool,
    policy: str | None,
    queue_paths: tuple[str, ...],
    serve: bool,
    port: int,
    form: str,
) -> None:
    """Show the state at any point of a ledger, check it, or try another policy or other Queues.

    It only reads, so it is safe beside a running cell.
    """
    data, kafka, file = sources.only_one(data=data, kafka=kafka, file=file, or_none=bool(archive))
    if verify and policy:
        raise click.UsageError("--verify reruns the recorded policy, so it takes no --policy")
    if serve and (verify or policy):
        raise click.UsageError(
            "--serve shows what was recorded, so it takes no --verify or --policy"
        )
    if queue_paths and (verify or serve):
        raise click.UsageError("--verify and --serve keep to what was recorded: drop --queues")
    if is_typed("port") and not serve:
        raise click.UsageError("--port is for --serve")
    queues = _read_queues(queue_paths) if queue_paths else None

    async def main() -> None:
        async with sources.open_recording(data, kafka, file, cell, archive) as recording:
            if serve:
                from moorage_cli import recorded_console

                await recorded_console.serve(recording, at or END, port)
            elif policy or queues:
                await _compare(recording, at or END, policy, queues, form)
            else:
                await _show(recording, at or END, form, verify=verify)

    try:
        if serve:
            stores.run(main, "warning")
        else:
            stores.complete(main)
    except Difference as difference:
        (output.say if form == "table" else output.note)(str(difference))
        raise SystemExit(ANSWER_IS_NO) from None


async def _play(
    recording: Recording, state: State, at: Moment, step: Callable[[Record], None]
) -> None:
    """Pass each record up to a moment to `step`. One that the moment cuts is only folded."""
    sources.check_start(state, at)
    with Progress("Replaying") as progress:
        async with aclosing(recording.records(progress)) as records:
            async for record in records:
                if (part := part_before(at, record)) is not record:
                    if part:
                        fold(state, part)
                    return
                step(record)
    sources.check_end(state.seq, at)


async def _show(recording: Recording, at: Moment, form: str, *, verify: bool) -> None:
    with Progress("Reading"):
        state = await recording.start(BEGINNING if verify else at)
    if verify:
        verifier, first = Verifier(state), state.seq
        await _play(recording, state, at, verifier.step)
        tell = output.say if form == "table" else output.note
        others = verifier.by_other_rules
        if first:
            output.note(f"Note: the recording starts with the state at seq {first}.")
        tell(f"Up to seq {state.seq}, every decision keeps the invariants.")
        tell(f"{verifier.decisions - others:,} come out as recorded.")
        if others:
            tell(f"{others:,} do not, and were made by another release.")
            tell(f"The first: {verifier.first_by_other_rules}.")
    else:
        await _play(recording, state, at, lambda record: fold(state, record))
    entries = sorted(state.objects.values(), key=lambda entry: entry.created)
    if form != "table":
        output.structured(output.object_list(entry.body for entry in entries), form)
    elif not verify:
        kinds = Counter(entry.key.kind for entry in entries)
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
        when = f" ({timestamp(state.time)}), policy {state.settings.policy}" if state.seq else ""
        output.say(f"At seq {state.seq}{when}: {counts or 'nothing yet'}.")
        if pods := [entry.view for entry in entries if isinstance(entry.view, Pod)]:
            output.say()
            show_placements(pods, (e.view for e in entries if isinstance(e.view, ResourceClaim)))


def _alignment(state: State, pod: Pod) -> str:
    """Return the level that a placement with this pod's devices would have been recorded with."""
    if spread := spread_of(state, pod):
        return str(spread.level)
    allocations = (state.fleet.claims[key].status.allocation for key in claim_keys(pod))
    devices = sum(len(each.devices.results) for each in allocations if each)
    return str(Level.SINGLE_DEVICE if devices == 1 else Level.UNKNOWN) if devices else ""


def _read_queues(paths: tuple[str, ...]) -> dict[Key, Json]:
    """Return the Queues in some files. Raises `BadInput` if there are none."""
    found = inputs.Files(paths, "default").read()
    queues = {each.key: each.document for each in found if each.key.kind == "Queue"}
    if not queues:
        raise BadInput("--queues: the files have no Queue of moorage.dev")
    if len(queues) < len(found):
        output.note("Note: of the objects in those files, only the Queues are used.")
    return queues


async def _compare(
    recording: Recording, at: Moment, policy: str | None, queues: dict[Key, Json] | None, form: str
) -> None:
    with Progress("Reading"):
        other, recorded = await recording.start(BEGINNING), await recording.start(BEGINNING)
    if recorded.seq:
        output.note(f"Note: the comparison starts with the state at seq {recorded.seq}.")
    what_if = WhatIf(recorded, other, policy, _alignment, queues)
    await _play(recording, recorded, at, what_if.step)
    outcomes = what_if.outcomes()
    if form != "table":
        output.structured(dict(zip(("recorded", "whatIf"), outcomes, strict=True)), form)
        output.note(_ASSUMPTION)
        return

    def row(title: str, figure: Callable[[Outcome], object]) -> list[object]:
        return [title, *map(figure, outcomes)]

    levels = sorted({level for outcome in outcomes for level in outcome.aligned})
    rows = [
        row("Pods placed", lambda outcome: outcome.placed),
        row("Pods never placed", lambda outcome: outcome.never_placed),
        row("Mean wait of those placed", lambda outcome: f"{outcome.mean_wait_seconds:.1f} s"),
        row("Longest wait", lambda outcome: f"{outcome.longest_wait_seconds:.1f} s"),
        *(
            [f"Aligned: {level}", *(outcome.aligned.get(level, 0) for outcome in outcomes)]
            for level in levels
        ),
        row("Mean devices free while pods wait", lambda outcome: outcome.mean_stranded_devices),
    ]
    output.table(("", f"RECORDED ({outcomes[0].policy})", f"WHAT IF ({outcomes[1].policy})"), rows)
    _compare_queues(*outcomes)
    output.say(f"\n{_ASSUMPTION}")


def _compare_queues(recorded: Outcome, what_if: Outcome) -> None:
    sides = {"recorded": recorded.queues or {}, "what if": what_if.queues or {}}
    rows = [
        [
            name or "(no queue)",
            side,
            queue.placed,
            queue.never_placed,
            f"{queue.mean_wait_seconds:.1f} s",
            f"{queue.longest_wait_seconds:.1f} s",
            "unknown" if queue.evicted is None else queue.evicted,
        ]
        for name in sorted(set().union(*sides.values()))
        for side, queues in sides.items()
        if (queue := queues.get(name))
    ]
    if rows:
        output.say()
        titles = "QUEUE", "RUN", "PLACED", "NEVER PLACED", "MEAN WAIT", "LONGEST WAIT", "EVICTED"
        output.table(titles, rows)
