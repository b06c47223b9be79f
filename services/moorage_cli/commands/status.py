from contextlib import suppress

import click
import msgspec

from moorage_cli import connecting, output
from moorage_cli.options import option
from moorage_client import Client, Forbidden, NotFound
from moorage_schemas.cluster import TERMS, Terms, rivalry
from moorage_schemas.core import Node, Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import nanos, quantity
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.usage import left_out, usage
from moorage_topology.compute import CPU_CLASS, MEMORY_CLASS


@click.command()
@connecting.kubeconfig_option
@option("-n", "--namespace", help="Only this namespace's pods and quotas. Devices are in none.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def status(kubeconfig: str | None, namespace: str | None, form: str) -> None:
    """Show free and used devices, by class and node, what each NUMA zone has left, and quotas."""

    async def read(
        client: Client,
    ) -> tuple[Fleet, list[Pod], list[NodeResourceTopology], list[ResourceQuota]]:
        await _warn_of_rivals(client)
        fleet = Fleet()
        kinds: list[type[Object]] = [Node, DeviceClass, ResourceSlice, ResourceClaim]
        if await client.serves(connecting.resource("DeviceTaintRule")):
            kinds.append(DeviceTaintRule)
        for kind in kinds:
            for view in await connecting.views(client, kind):
                key = Key(kind.__name__, view.metadata.namespace, view.metadata.name)
                fleet.replace(key, None, view)
        topologies = []
        if await client.serves(connecting.resource("NodeResourceTopology")):
            topologies = await connecting.views(client, NodeResourceTopology)
        quotas = []
        if await client.serves(connecting.resource("ResourceQuota")):
            quotas = await connecting.views(client, ResourceQuota, namespace)
        return fleet, await connecting.views(client, Pod, namespace), topologies, quotas

    fleet, pods, topologies, quotas = connecting.with_client(kubeconfig, read)
    for fault in (faults := left_out(fleet)):
        output.note(f"Note: {fault}, so its devices cannot be used and are not counted")
    zones = [
        (nrt.metadata.name, zone.name, each.name, *map(_short, (each.allocatable, each.available)))
        for nrt in topologies
        for zone in nrt.zones
        for each in zone.resources
        if nanos(each.allocatable)
    ]
    # Counting zones as devices would call one used when a single CPU of it is.
    counted = (row for row in usage(fleet) if row.device_class not in (CPU_CLASS, MEMORY_CLASS))
    rows = [(r.device_class, r.node, r.total, r.used, r.free) for r in counted]
    uses = [(q.metadata.namespace, q.metadata.name, *u) for q in quotas for u in q.status.uses()]
    placed, waiting = sum(p.placed and not p.finished for p in pods), sum(p.waiting for p in pods)
    if form != "table":
        fields = ("deviceClass", "node", "total", "used", "free")
        devices = [dict(zip(fields, row, strict=True)) for row in rows]
        fields = ("node", "zone", "resource", "total", "free")
        numa = [dict(zip(fields, row, strict=True)) for row in zones]
        pod_counts = {"placed": placed, "waiting": waiting}
        names = ("namespace", "name", "resource", "class", "unit", "used", "limit")
        limits = [dict(zip(names, row, strict=True)) for row in uses]
        whole = {"devices": devices, "zones": numa, "quotas": limits, "pods": pod_counts}
        output.structured(whole, form)
        return
    if rows:
        shown = (
            (device_class, node or "(network)", *counts) for device_class, node, *counts in rows
        )
        output.table(("CLASS", "NODE", "TOTAL", "USED", "FREE"), shown)
    elif not (zones or faults):
        output.say("No DeviceClass matches any device.")
    if rows and zones:
        output.say()
    if zones:
        output.table(("NODE", "ZONE", "RESOURCE", "TOTAL", "FREE"), zones)
    if uses:
        output.say()
        output.table(
            ("NAMESPACE", "QUOTA", "RESOURCE", "CLASS", "UNIT", "USED", "LIMIT"),
            ((*row, "unlimited" if limit is None else limit) for *row, limit in uses),
        )
    output.say(f"\nPods: {placed} placed, {waiting} waiting.")


async def _warn_of_rivals(client: Client) -> None:
    with suppress(NotFound, Forbidden):  # a standalone cell, or a tenant
        namespace = await client.get(connecting.resource("Namespace"), "kube-system")
        stated = namespace["metadata"].get("annotations", {}).get(TERMS, "{}")
        with suppress(msgspec.DecodeError):
            if rivals := msgspec.json.decode(stated, type=Terms).rivals:
                output.note(f"Warning: {rivalry(rivals)}")


def _short(amount: str) -> str:
    return quantity(nanos(amount))
