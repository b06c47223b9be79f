"""What the kubelet's PodResources API says is in use, zone by zone. In CPUs, devices and bytes."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import xxhash
from msgspec import Struct, structs

from moorage_schemas.nrt import NodeResourceTopology, Zone, ZoneResource
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology.kubelet.state import Admitted, Taken
from moorage_topology.machine import Machine
from moorage_topology.nrt import (
    CPU_MANAGER,
    FULL_PCPUS_ONLY,
    MEMORY_MANAGER,
    RESERVED_SIBLINGS,
    as_attributes,
    attributes_of,
    numa_zones,
)
from moorage_topology.zones import CPU

PodName = tuple[str, str]  # namespace and name
ByZone = dict[int, Counter[str]]


class Device(NamedTuple):
    """A device of a device plugin, with the NUMA nodes that it is near."""

    resource: str
    id: str
    numa: tuple[int, ...]


class Memory(NamedTuple):
    """A block of memory or hugepages, in bytes, with the NUMA nodes that it lies on."""

    resource: str
    size: int
    numa: tuple[int, ...]


class Holding(Struct, frozen=True):
    """What a pod's containers hold alone, or all that the kubelet can give out."""

    cpus: frozenset[int] = frozenset()
    devices: frozenset[Device] = frozenset()
    memory: tuple[Memory, ...] = ()


class KubeletReport(Struct, frozen=True):
    """One answer of the PodResources API: what can be given out, and what each pod holds."""

    allocatable: Holding  # has no CPUs or memory unless their managers are static
    pods: dict[PodName, Holding]


class Usage(Struct, frozen=True):
    """A kubelet's report, broken down by NUMA zone."""

    allocatable: ByZone
    devices: dict[str, int]  # on the whole node, with those that are in no zone
    pods: dict[PodName, Admitted]
    pins_cpus: bool
    pins_memory: bool
    warnings: tuple[str, ...]
    reserved_siblings: dict[int, int]  # allocatable CPUs that share a core with a reserved one


def fingerprint(pods: Iterable[PodName]) -> str:
    """Return the digest by which the upstream plugin knows which pods an NRT accounts for."""
    digest = xxhash.xxh64_intdigest
    hashes = sorted(digest(name.encode(), digest(namespace.encode())) for namespace, name in pods)
    return f"pfp0v001{digest(b''.join(one.to_bytes(8, 'little') for one in hashes)):016x}"


def zone_usage(machine: Machine, report: KubeletReport) -> Usage:
    """Return a kubelet's report by NUMA zone.

    Pods are kept apart, since old kubelets list finished ones too, and only the ledger knows which.
    """
    allocatable = _by_zone(machine, report.allocatable, {})
    free = {numa: amounts.copy() for numa, amounts in allocatable.items()}
    pods = {}
    # Memory that spans zones gets what the pods within one zone have left.
    for name in sorted(report.pods, key=lambda name: (_widest(report.pods[name]), name)):
        held = _by_zone(machine, report.pods[name], free)
        for numa, amounts in held.items():
            free[numa] -= amounts
        taken = (Taken(n, r, size * UNIT) for n in held for r, size in held[n].items() if size)
        groups = {block.numa for block in report.pods[name].memory if block.numa}
        pods[name] = Admitted(tuple(sorted(taken)), tuple(sorted(groups)))
    warnings = {
        f"{device.resource} names NUMA node {numa}, which is not online: locality unknown"
        for device in report.allocatable.devices
        for numa in device.numa
        if numa not in allocatable
    }
    pins = bool(report.allocatable.cpus), bool(report.allocatable.memory)
    devices = dict(
        sorted(Counter(device.resource for device in report.allocatable.devices).items())
    )
    cpus = report.allocatable.cpus
    halves = frozenset().union(*(core & cpus for core in machine.cores if not core <= cpus))
    siblings = {node.id: len(halves & node.supply.offered_cpus) for node in machine.numa}
    return Usage(
        allocatable, devices, dict(sorted(pods.items())), *pins, tuple(sorted(warnings)), siblings
    )


def _widest(holding: Holding) -> int:
    return max((len(block.numa) for block in holding.memory), default=0)


def _by_zone(machine: Machine, holding: Holding, free: ByZone) -> ByZone:
    zones: ByZone = {
        node.id: Counter({CPU: len(holding.cpus & node.supply.offered_cpus)})
        for node in machine.numa
    }
    for device in sorted(holding.devices):
        for numa in zones.keys() & device.numa:  # the kubelet counts it on each of its nodes
            zones[numa][device.resource] += 1
    # How a block lies across its nodes is not reported. The kubelet fills them in order.
    for resource, size, nodes in sorted(holding.memory, key=lambda block: len(block.numa)):
        known = sorted(zones.keys() & nodes)
        for numa in known:
            space = max(0, free.get(numa, Counter())[resource] - zones[numa][resource])
            share = size if numa == known[-1] else min(size, space)
            zones[numa][resource] += share
            size -= share
    return zones


def with_limits(nrt: NodeResourceTopology, usage: Usage) -> NodeResourceTopology:
    """Return an NRT from `nrt_of` with the kubelet's managers, devices and limits added."""
    ids = {zone.name: numa for numa, zone in numa_zones(nrt).items()}
    settings = {
        CPU_MANAGER: "static" if usage.pins_cpus else "none",
        MEMORY_MANAGER: "Static" if usage.pins_memory else "None",
    }
    settings = attributes_of(nrt) | settings
    whole_cores = settings.get(FULL_PCPUS_ONLY) == "true"
    zones = (_zone(z, ids[z.name], usage, whole_cores) if z.name in ids else z for z in nrt.zones)
    return structs.replace(nrt, attributes=as_attributes(settings), zones=tuple(zones))


def _zone(zone: Zone, numa: int, usage: Usage, whole_cores: bool) -> Zone:
    if whole_cores:  # the kubelet may reserve other CPUs than those that `cpu-ids` leaves out
        attributes = attributes_of(zone) | {RESERVED_SIBLINGS: str(usage.reserved_siblings[numa])}
        zone = structs.replace(zone, attributes=as_attributes(attributes))
    limits = dict(usage.allocatable[numa])
    if not usage.pins_cpus:
        del limits[CPU]
    listed = {resource.name: resource for resource in zone.resources}
    resources = []
    for name in dict.fromkeys([*listed, *limits]):
        ours = listed.get(name) or ZoneResource(name, str(limits[name]), str(limits[name]))
        offered = nanos(ours.allocatable) // UNIT
        allocatable = str(min(offered, limits.get(name, offered)))
        resources.append(ZoneResource(name, ours.capacity, allocatable, allocatable))
    return structs.replace(zone, resources=tuple(resources))
