import gc
from collections.abc import Callable, Iterable, Iterator

import click

from moorage_cli import inputs, output
from moorage_cli.exits import ANSWER_IS_NO, BadInput
from moorage_cli.options import option
from moorage_cli.placements import show_placements
from moorage_ledger.replay.plan import plan as run_plan
from moorage_objects.manifests import Manifest
from moorage_objects.refusals import BadManifests
from moorage_schemas.commands import Settings
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim
from moorage_service.clock import now


@click.command()
@inputs.file_options
@inputs.settings_options
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def plan(files: inputs.Files, settings: inputs.SettingsChange, form: str) -> None:
    """Will these pods fit, and why not? Needs no server.

    Loads everything else, then submits the pods one by one in file order.
    """
    if not files.paths:
        raise click.UsageError("give the manifests with -f PATH")
    gc.disable()  # a short run that only builds
    click.get_current_context().call_on_close(gc.enable)
    manifests = files.read()
    try:
        with inputs.loading(len(manifests)) as loaded:
            counted = _counted(manifests, loaded)
            state = run_plan(counted, settings(Settings()), now(), _note_eviction)
    except BadManifests as error:
        raise BadInput(output.printable(str(error))) from None
    entries = [e for e in state.objects.values() if isinstance(e.view, Pod | ResourceClaim)]
    pods = [entry.view for entry in entries if isinstance(entry.view, Pod)]
    if not pods:
        output.note("Note: there are no pods, and a claim is allocated only for a pod")
    if form != "table":
        output.structured(output.object_list(entry.body for entry in entries), form)
    elif pods:
        show_placements(pods, (e.view for e in entries if isinstance(e.view, ResourceClaim)))
    if any(pod.waiting for pod in pods):
        raise SystemExit(ANSWER_IS_NO)


def _counted(manifests: Iterable[Manifest], loaded: Callable[[], None]) -> Iterator[Manifest]:
    for manifest in manifests:
        yield manifest
        loaded()


def _note_eviction(key: Key, why: str) -> None:
    output.note(f"Note: {key} was evicted{why.removeprefix('Evicted')}")
