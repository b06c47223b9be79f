import click

from moorage_cli import fleets, inputs, output, verdicts
from moorage_cli.exits import BadInput
from moorage_cli.options import is_typed, option
from moorage_cli.progress import Progress
from moorage_cli.reports import page, screen
from moorage_ledger.planning.audit import audit as run_audit
from moorage_objects.manifests import Manifest
from moorage_schemas.cluster import TERMS
from moorage_solver.fleet.usage import left_out


@click.command(cls=inputs.TakesPaths)
@fleets.source_options
@option("--kubeconfig", metavar="FILE", help="Read the fleet from this cell instead.")
@option(
    "--by", metavar="LABEL", help="The node label to group by. By default one such as the rack."
)
@inputs.settings_options
@option("-o", "--output", "form", type=click.Choice(["table", "json", "html"]), default="table")
def audit(
    source: fleets.Source,
    kubeconfig: str | None,
    by: str | None,
    settings: inputs.SettingsChange,
    form: str,
) -> None:
    """What is free, what is badly placed, and what Moorage would gain. It only reads."""
    if source and kubeconfig and is_typed("kubeconfig"):
        raise click.UsageError("give only one of --on, --cluster and --kubeconfig")
    is_cell = not source
    source = source or fleets.Source(kubeconfig=kubeconfig)
    if not source:
        raise click.UsageError(
            "give the fleet with --on PATH, --cluster KUBECONFIG or --kubeconfig FILE"
        )
    objects = inputs.Files((), "default").read_on(source.fleet()).objects
    # In a standalone cell a slice is enough to make a node, as `status` counts it.
    is_dump = not is_cell or any(_states_terms(each) for each in objects)
    state = fleets.load(objects, settings, is_dump=is_dump)
    if by and not state.fleet.domains.of(by).keys() - {None}:
        raise BadInput(output.printable(f"--by: no node has the label {by}"))
    for fault in left_out(state.fleet):
        output.note(f"Note: {fault}, so its devices cannot be used and are not counted")
    with Progress("Auditing") as progress:
        report = run_audit(state, by, progress)
    if form == "json":
        output.structured(report, form)
    elif form == "html":
        output.say(page.html(report))
    else:
        screen.show(report)
    verdicts.note_volumes(state, (move for each in report.advice for move in each.moves))


def _states_terms(manifest: Manifest) -> bool:
    """Tell whether this is the object on which the extender of a cluster states its terms."""
    annotations = manifest.document["metadata"].get("annotations", ())
    return manifest.key.kind == "Namespace" and TERMS in annotations
