import tempfile
from contextlib import aclosing
from pathlib import Path

import anyio
import click
import msgspec

from moorage_cli import connecting, output, stores, together
from moorage_cli.placements import show_placements
from moorage_client import Changed, Client
from moorage_objects.manifests import read_manifests
from moorage_schemas.core import Pod
from moorage_schemas.meta import condition
from moorage_schemas.resource import ResourceClaim

_EXAMPLE = Path(__file__).parent.parent / "example"
_PODS = connecting.resource("Pod")
_LEAVER = "train-a"


@click.command()
def demo() -> None:
    """Show Moorage at work on a small example fleet, through the real services."""

    async def main() -> None:
        async with (
            stores.open_stores(data, None, None, "default") as (log, database),
            together.services(log, database, data, 0, lambda settings: settings) as served,
        ):
            served.announce()
            async with Client(served.kubeconfig) as client:
                with anyio.fail_after(60):
                    await _show(client)

    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as folder:
        data = Path(folder)
        stores.run(main, "warning")


async def _show(client: Client) -> None:
    output.say("Two nodes have 4 GPUs and 2 NICs each, on two NUMA nodes. Pods arrive.\n")
    names = []
    for key, document, _ in read_manifests([str(_EXAMPLE)]).objects:
        await client.create(
            connecting.resource(key.kind), document, namespace=key.namespace or None
        )
        if key.kind == "Pod":
            names.append(key.name)
    pods = [await _pod_once(client, name, "True", "False") for name in names]
    show_placements(pods, await connecting.views(client, ResourceClaim))

    output.say(f"\n{_LEAVER} is deleted, and what it held goes to the pod that waited.\n")
    await client.delete(_PODS, _LEAVER, namespace="default")
    woken = [await _pod_once(client, pod.metadata.name, "True") for pod in pods if pod.waiting]
    show_placements(woken, await connecting.views(client, ResourceClaim))
    output.say("\nNext: `moorage plan -f PATH` for your own files, or `moorage up` for kubectl.")


async def _pod_once(client: Client, name: str, *statuses: str) -> Pod:
    """Return a pod as soon as its PodScheduled condition has one of these statuses."""
    async with aclosing(client.watch(_PODS, field_selector=f"metadata.name={name}")) as events:
        async for event in events:
            if isinstance(event, Changed):
                pod = msgspec.convert(event.object, Pod)
                scheduled = condition(pod.status.conditions, "PodScheduled")
                if scheduled and scheduled.status in statuses:
                    return pod
    raise AssertionError("a watch never ends")
