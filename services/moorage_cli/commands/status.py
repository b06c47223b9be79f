import math
from contextlib import suppress
from typing import NamedTuple

import click
import msgspec

from moorage_cli import connecting, output, queue_texts, status_tables
from moorage_cli.options import option
from moorage_cli.progress import Progress
from moorage_client import Client, Forbidden, NotFound
from moorage_ledger.usage.availability import COUNTED, Availability, Census
from moorage_schemas.cluster import TERMS, Terms, rivalry
from moorage_schemas.core import Pod
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import nanos, quantity
from moorage_schemas.queues import Queue
from moorage_schemas.quota import ResourceQuota

_OPTIONAL = ("NodeResourceTopology", "DeviceTaintRule")


class _Status(NamedTuple):
    availability: Availability
    topologies: list[NodeResourceTopology]
    pods: list[Pod]
    quotas: list[ResourceQuota]
    queues: list[Queue]
    rivals: str = ""


@click.command()
@connecting.kubeconfig_option
@option("-n", "--namespace", help="Only this namespace's pods, quotas and queues.")
@option("--all-nodes", is_flag=True, help="A row for each node, however many there are.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def status(kubeconfig: str | None, namespace: str | None, all_nodes: bool, form: str) -> None:
    """Show free and used devices and QoS classes, what NUMA zones have left, quotas and queues."""

    async def read(client: Client) -> _Status:
        try:
            return await _of_all(client, namespace)
        except Forbidden:
            with suppress(NotFound):  # a cluster's own API server has no such route
                return await _of_tenant(client, namespace)
            raise

    with Progress("Asking the cell"):
        found = connecting.with_client(kubeconfig, read)
    availability, topologies, pods, quotas, queues, rivals = found
    if rivals:
        output.note(f"Warning: {rivals}")
    for fault in availability.left_out:
        output.note(f"Note: {fault}, so its devices cannot be used and are not counted")
    zones = [
        status_tables.Zone(
            nrt.metadata.name, zone.name, each.name, nanos(each.allocatable), nanos(each.available)
        )
        for nrt in topologies
        for zone in nrt.zones
        for each in zone.resources
        if nanos(each.allocatable)
    ]
    uses = [(q.metadata.namespace, q.metadata.name, u) for q in quotas for u in q.status.uses()]
    placed, waiting = sum(p.placed and not p.finished for p in pods), sum(p.waiting for p in pods)
    if form == "table":
        status_tables.show(availability, zones, uses, queues, all_nodes=all_nodes)
        output.say(f"Pods: {placed} placed, {waiting} waiting.")
        return
    names = ("namespace", "name", "resource", "class", "unit", "used", "limit")
    whole: Json = {
        "devices": availability.devices,
        "zones": [
            z._asdict() | {"total": quantity(z.total), "free": quantity(z.free)} for z in zones
        ],
        "quotas": [dict(zip(names, (*quota, *use), strict=True)) for *quota, use in uses],
        "queues": list(map(queue_texts.as_json, queues)),
        "pods": {"placed": placed, "waiting": waiting},
    }
    output.structured(whole | msgspec.to_builtins(availability), form)


async def _of_all(client: Client, namespace: str | None) -> _Status:
    terms = await _terms(client)
    census, topologies, pods = Census(in_cluster=terms is not None), [], []
    for kind in COUNTED:
        if kind in _OPTIONAL and not await client.serves(connecting.resource(kind)):
            continue
        for view in await connecting.views(client, KINDS[kind].view):
            census.add(kind, view)
            if isinstance(view, NodeResourceTopology):
                topologies.append(view)
            elif isinstance(view, Pod) and namespace in (None, "", view.metadata.namespace):
                pods.append(view)
    quotas = []
    if await client.serves(connecting.resource("ResourceQuota")):
        quotas = await connecting.views(client, ResourceQuota, namespace)
    rivals = rivalry(terms.rivals) if terms and terms.rivals else ""
    queues = await _queues(client, namespace)
    return _Status(census.availability(), topologies, pods, quotas, queues, rivals)


async def _of_tenant(client: Client, namespace: str | None) -> _Status:
    """Return the status for a tenant, for whom claim-api counts what others' claims hold."""
    answer = await client.request("GET", "/moorage/v1/availability", timeout=math.inf)
    pods, quotas = [], []
    for own in [namespace] if namespace else answer["namespaces"]:
        pods += await connecting.views(client, Pod, own)
        quotas += await connecting.views(client, ResourceQuota, own)
    queues = await _queues(client, namespace)
    return _Status(msgspec.convert(answer, Availability), [], pods, quotas, queues)


async def _queues(client: Client, namespace: str | None) -> list[Queue]:
    """Return the queues that are open to a namespace, or all. A cluster may have none to show."""
    with suppress(NotFound, Forbidden):
        queues = await connecting.views(client, Queue)
        return [queue for queue in queues if not namespace or namespace in queue.spec.namespaces]
    return []


async def _terms(client: Client) -> Terms | None:
    """Return what the extender has stated, if this is the cell of a cluster."""
    with suppress(NotFound, Forbidden, KeyError, msgspec.DecodeError):
        namespace = await client.get(connecting.resource("Namespace"), "kube-system")
        return msgspec.json.decode(namespace["metadata"]["annotations"][TERMS], type=Terms)
    return None
