from textwrap import indent
from urllib.parse import quote

import click
import msgspec

from moorage_cli import connecting, output
from moorage_cli.exits import ANSWER_IS_NO
from moorage_cli.placements import devices
from moorage_cli.targets import Target
from moorage_client import ApiError, Client
from moorage_schemas._core import Pod
from moorage_schemas._meta import Key, condition
from moorage_schemas._resource import ResourceClaim


@click.command()
@click.argument("target", type=Target("Pod", "ResourceClaim"), metavar="KIND/NAME")
@connecting.kubeconfig_option
@connecting.namespace_option
def explain(target: Key, kubeconfig: str | None, namespace: str | None) -> None:
    """Say why a pod or a claim waits, or why it is where it is.

    Exits with 1 if it waits.
    """

    async def work(client: Client) -> bool:
        where = namespace or client.namespace
        found = await client.get(connecting.resource(target.kind), target.name, namespace=where)
        if target.kind == "Pod":
            return await _pod(client, msgspec.convert(found, Pod))
        return await _claim(client, msgspec.convert(found, ResourceClaim))

    if not connecting.with_client(kubeconfig, work):
        raise SystemExit(ANSWER_IS_NO)


async def _pod(client: Client, pod: Pod) -> bool:
    meta = pod.metadata
    scheduled = condition(pod.status.conditions, "PodScheduled")
    explanation = scheduled.message if scheduled else ""
    if pod.waiting:
        path = f"/moorage/v1/namespaces/{quote(meta.namespace)}/pods/{quote(meta.name)}/explanation"
        try:
            explanation = (await client.request("GET", path))["explanation"]
        except ApiError as error:
            output.note(f"Note: this is as it was recorded; the allocator was not reached: {error}")
    where = f" on {pod.spec.node_name}" * pod.placed
    output.say(f"Pod {meta.namespace}/{meta.name}: {pod.standing}{where}")
    if explanation:
        output.say(indent(explanation, "  "))
    for claim in (
        await connecting.views(client, ResourceClaim, meta.namespace) if pod.placed else ()
    ):
        allocation = claim.status.allocation
        if allocation and any(each.uid == meta.uid for each in claim.status.reserved_for):
            output.say(f"  Claim {claim.metadata.name}: {devices(allocation.devices.results)}")
    return not pod.waiting


async def _claim(client: Client, claim: ResourceClaim) -> bool:
    meta, allocation = claim.metadata, claim.status.allocation
    standing = f"Allocated {devices(allocation.devices.results)}" if allocation else "Not allocated"
    output.say(f"ResourceClaim {meta.namespace}/{meta.name}: {standing}")
    pods = await connecting.views(client, Pod, meta.namespace)
    users = [pod for pod in pods if meta.name in pod.claim_names and not pod.finished]
    if not (users or allocation):
        output.say("  No pod asks for it, and a claim is allocated only for a pod.")
    for pod in users:
        await _pod(client, pod)
    return allocation is not None
