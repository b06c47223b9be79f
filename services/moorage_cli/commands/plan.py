from collections.abc import Sequence
from typing import Literal

import click

from moorage_cli import fleets, inputs, output, verdicts
from moorage_cli.exits import ANSWER_IS_NO, BadInput
from moorage_cli.options import option
from moorage_cli.placements import show_placements
from moorage_cli.progress import Progress
from moorage_ledger.cell import Cell
from moorage_ledger.planning import copies, question
from moorage_ledger.planning.plan import plan as run_plan
from moorage_ledger.planning.question import Question
from moorage_ledger.state.state import State
from moorage_objects.manifests import Manifest, Manifests
from moorage_objects.refusals import BadManifests, Refused
from moorage_schemas.commands import Settings
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim
from moorage_service.clock import now
from moorage_solver.pods.node_rules import selects

_MOST_NODES = 10_000


def _nodes(_: click.Context, __: click.Parameter, text: str | None) -> int | Literal["auto"] | None:
    if text is None:
        return None
    if text == "auto":
        return "auto"
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and int(text) <= _MOST_NODES):
        raise click.BadParameter(f"must be auto, or a number up to {_MOST_NODES:,}")
    return int(text)


@click.command(cls=inputs.TakesPaths)
@inputs.file_options
@fleets.source_options
@option("--how-many", is_flag=True, help="Count how many copies of the question fit.")
@option(
    "--drain",
    multiple=True,
    metavar="SELECTOR",
    help="These nodes are lost, and their pods ask too.",
)
@option(
    "--add-nodes", metavar="N|auto", callback=_nodes, help="With more nodes; auto finds the fewest."
)
@option("--like", metavar="NODE", help="The node of which --add-nodes makes copies.")
@option("--allow-moves", is_flag=True, help="Running pods may restart elsewhere to make room.")
@inputs.settings_options
@option(
    "-o",
    "--output",
    "form",
    type=click.Choice(["table", "json", "yaml", "verdict"]),
    default="table",
)
@option("--skip-unknown-workloads", is_flag=True, help="Leave out kinds whose pods it cannot tell.")
def plan(
    files: inputs.Files,
    source: fleets.Source,
    how_many: bool,
    drain: tuple[str, ...],
    add_nodes: int | Literal["auto"] | None,
    like: str | None,
    allow_moves: bool,
    settings: inputs.SettingsChange,
    form: str,
    skip_unknown_workloads: bool,
) -> None:
    """Will these pods fit, and why not? Needs no server.

    With -f alone it loads everything else, then submits the pods one by one in file order. With
    --on or --cluster that is the fleet, and the answer is only about the pods of -f.
    """
    if not (files.paths or source):
        raise click.UsageError("give the manifests with -f PATH")
    if (add_nodes is None) != (like is None):
        raise click.UsageError("--add-nodes and --like go together")
    read = files.read_on(source.fleet() if source else None, skips_workloads=skip_unknown_workloads)
    try:
        if not (source or how_many or drain or like or allow_moves or form == "verdict"):
            is_yes = _plan_everything(read.objects, settings, form)
        else:
            fleet, asked = _divided(read, is_all_asked=not (source and (files.paths or drain)))
            state = fleets.load(fleet, settings, is_dump=bool(source))
            with Progress("Settling the fleet"):
                Cell(state).settle(state.time)
            if like and like not in state.fleet.domains.nodes:
                raise BadInput(output.printable(f"--like: the fleet has no node {like}"))
            asking = Question(
                asked,
                _selected(state, drain),
                add_nodes or 0,
                like or "",
                allow_moves,
                how_many,
                read.running,
            )
            with Progress("Placing") as progress:
                answer = question.answer(state, asking, progress)
            verdicts.show(state, asking, answer, form)
            is_yes = answer.is_yes
    except BadManifests as error:
        raise BadInput(output.printable(str(error))) from None
    if not is_yes:
        raise SystemExit(ANSWER_IS_NO)


def _plan_everything(manifests: list[Manifest], settings: inputs.SettingsChange, form: str) -> bool:
    with inputs.loading(len(manifests)) as loaded:
        state = run_plan(
            inputs.counted(manifests, loaded), settings(Settings()), now(), _note_eviction
        )
    entries = [e for e in state.objects.values() if isinstance(e.view, Pod | ResourceClaim)]
    pods = [entry.view for entry in entries if isinstance(entry.view, Pod)]
    if not pods:
        output.note("Note: there are no pods, and a claim is allocated only for a pod")
    if form != "table":
        output.structured(output.object_list(entry.body for entry in entries), form)
    elif pods:
        show_placements(pods, (e.view for e in entries if isinstance(e.view, ResourceClaim)))
    return not any(pod.waiting for pod in pods)


def _divided(read: Manifests, *, is_all_asked: bool) -> tuple[list[Manifest], list[Manifest]]:
    """Return the fleet without its own waiting pods, and the question."""
    fleet, asked = list[Manifest](), list[Manifest]()
    first_waiting = len(read.objects) - read.waiting
    anew = {
        key
        for key, document, _ in read.objects[first_waiting:]
        if key in read.asked and not document.get("status", {}).get("resourceClaimStatuses")
    }
    for at, manifest in enumerate(read.objects):
        is_own = manifest.key in read.asked
        if not is_own and _is_claim_of(manifest, anew):
            continue
        if at < first_waiting:
            (asked if is_own and copies.is_of_one_copy(manifest) else fleet).append(manifest)
        elif not is_own and manifest.document["spec"].get("nodeName"):
            fleet.append(manifest)
        elif is_own or is_all_asked:
            asked.append(manifest)
    read.objects.clear()
    return fleet, asked


def _is_claim_of(manifest: Manifest, pods: set[Key]) -> bool:
    """Tell whether this is a claim that ends with one of some pods, or with one of its name."""
    key, document, _ = manifest
    owners = document["metadata"].get("ownerReferences", ()) if key.kind == "ResourceClaim" else ()
    return any(Key(owner["kind"], key.namespace, owner["name"]) in pods for owner in owners)


def _selected(state: State, selectors: Sequence[str]) -> set[str]:
    """Return the nodes that any of some label selectors selects, or names."""
    if not selectors:
        return set()
    from moorage_claim_api.selectors import labels_selector

    found, nodes, known = set[str](), state.fleet.nodes, set(state.fleet.domains.nodes)
    for text in selectors:
        try:
            selector = labels_selector(text)
        except Refused as error:
            raise BadInput(output.printable(f"--drain: {error}")) from None
        own = known & {text}
        if selector:
            own |= {name for name in known if selects(selector, nodes[name].labels)}
        if not own:
            raise BadInput(output.printable(f"--drain: no node matches {text!r}"))
        found |= own
    return found


def _note_eviction(key: Key, why: str) -> None:
    output.note(f"Note: {key} was evicted{why.removeprefix('Evicted')}")
