"""A fleet to ask about: from a dump, or as an API server has it now. Nothing is written there."""

import gc
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from moorage_cli import inputs, output
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_ledger.planning import standing
from moorage_ledger.state.state import State
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_objects.manifests import Fleet, Manifest
from moorage_objects.refusals import BadManifests
from moorage_schemas.commands import Settings
from moorage_schemas.kinds import KINDS, Kind
from moorage_schemas.meta import Json
from moorage_schemas.text import listed
from moorage_service.clock import now

if TYPE_CHECKING:
    from moorage_client import Client

T = TypeVar("T")

_NEEDED = ("Node", "DeviceClass", "ResourceSlice", "ResourceClaim", "Pod")
_HELPFUL = (
    *("Namespace", "PriorityClass", "ResourceClaimTemplate", "ResourceQuota", "DeviceTaintRule"),
    *("PodDisruptionBudget", "NodeResourceTopology", "PodGroup", "CompositePodGroup", "Queue"),
)


class Source(NamedTuple):
    """Where a fleet comes from, if one was given."""

    paths: tuple[str, ...] = ()
    kubeconfig: str | None = None

    def __bool__(self) -> bool:
        return bool(self.paths or self.kubeconfig)

    def fleet(self) -> Fleet:
        """Return the fleet's files, or its objects as they are now."""
        if not self.kubeconfig:
            return Fleet(self.paths)
        from moorage_cli.connecting import with_client  # a quick `plan` need not load the client

        return Fleet(listed=_handed_over(with_client(self.kubeconfig, _list)))


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--on` and `--cluster` to a command, which gets them as `source`."""

    @option("--on", multiple=True, metavar="PATH…", help="A dump of the fleet as it stands.")
    # It has no variable: MOORAGE_CLUSTER is set for services, and must not change a `plan -f`.
    @click.option(
        "--cluster",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="KUBECONFIG",
        help="Read the fleet from this cluster instead. Nothing is written there.",
    )
    @wraps(command)
    def with_source(on: tuple[str, ...], cluster: Path | None, **rest: Any) -> None:
        if on and cluster:
            raise click.UsageError("give the fleet with --on or with --cluster, not both")
        gc.disable()  # a short run that only builds
        click.get_current_context().call_on_close(gc.enable)
        command(source=Source(on, str(cluster) if cluster else None), **rest)

    return with_source


def load(
    manifests: list[Manifest], settings: inputs.SettingsChange, *, is_dump: bool = True
) -> State:
    """Return the fleet that some objects make, and empty their list to save memory."""
    has_nodes = is_dump and any(each.key.kind == "Node" for each in manifests)
    try:
        with inputs.loading(len(manifests)) as loaded:
            counted = inputs.counted(_handed_over(manifests), loaded)
            state = standing.load(counted, settings(Settings()), now(), has_nodes=has_nodes)
    except BadManifests as error:
        raise BadInput(output.printable(str(error))) from None
    if pods := [key.path for key in standing.without_their_claims(state)]:
        output.note(
            "Note: the fleet lacks ResourceClaims of running pods, so their devices count as "
            f"free: {listed(pods, 3)}"
        )
    return state


def _handed_over(items: list[T]) -> Iterator[T]:
    items.reverse()
    while items:
        yield items.pop()


async def _list(client: "Client") -> list[tuple[Json, str]]:
    from moorage_client import Forbidden, Resource

    async def objects_of(kind: Kind) -> list[Json]:
        for version in kind.versions:
            if await client.serves(resource := Resource(kind.api_version(version), kind.plural)):
                typed = {"apiVersion": resource.api_version, "kind": kind.name_in(version)}
                return [each | typed for each in await client.list(resource)]
        return []

    found = []
    others = [each.kind for each in DECLARING_KINDS.values() if each.is_served]
    for kind in (*map(KINDS.__getitem__, _NEEDED + _HELPFUL), *others):
        try:
            found += await objects_of(kind)
        except Forbidden:
            if kind.name in _NEEDED:
                raise
            output.note(f"Note: it may not list {kind.resource}, so the answer does without them")
    for each in found:
        each["metadata"].pop("managedFields", None)
    return [(each, client.server) for each in found]
