"""What the kubelet's PodResources API says is in use, zone by zone. In CPUs, devices and bytes."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

import xxhash
from msgspec import Struct, structs

from moorage_schemas._nrt import NodeResourceTopology, Zone, ZoneResource
from moorage_schemas._quantity import UNIT, nanos
from moorage_topology.cpuset import format_cpuset
from moorage_topology.machine import Machine
from moorage_topology.nrt import (
    CPU_MANAGER,
    MEMORY_GROUP,
    MEMORY_MANAGER,
    as_attributes,
    attributes_of,
    numa_zones,
)
from moorage_topology.zones import CPU

FINGERPRINT = "nodeTopologyPodsFingerprint"
FINGERPRINT_METHOD = "nodeTopologyPodsFingerprintMethod"

PodName = tuple[str, str]  # namespace and name
ByZone = dict[int, Counter[str]]


class Device(NamedTuple):
    resource: str
    id: str
    numa: tuple[int, ...]


class Memory(NamedTuple):
    resource: str
    size: int
    numa: tuple[int, ...]


class Holding(Struct, frozen=True):
    """What a pod's containers hold alone, or all that the kubelet can give out."""

    cpus: frozenset[int] = frozenset()
    devices: frozenset[Device] = frozenset()
    memory: tuple[Memory, ...] = ()


class KubeletReport(Struct, frozen=True):
    allocatable: Holding  # has no CPUs or memory unless their managers are static
    pods: dict[PodName, Holding]


class Usage(Struct, frozen=True):
    allocatable: ByZone
    used: ByZone
    cpus: frozenset[int]  # those that containers hold alone
    memory_groups: dict[int, tuple[int, ...]]
    pins_cpus: bool
    pins_memory: bool
    fingerprint: str
    warnings: tuple[str, ...]


def fingerprint(pods: Iterable[PodName]) -> str:
    """The digest by which the upstream scheduler plugin knows which pods an NRT accounts for."""
    digest = xxhash.xxh64_intdigest
    hashes = sorted(digest(name.encode(), digest(namespace.encode())) for namespace, name in pods)
    return f"pfp0v001{digest(b''.join(one.to_bytes(8, 'little') for one in hashes)):016x}"


def zone_usage(machine: Machine, report: KubeletReport, finished: Container[PodName] = ()) -> Usage:
    """Before 1.34 the kubelet lists finished pods too. They hold nothing, so name them."""
    pods = {name: held for name, held in report.pods.items() if name not in finished}
    # Sets, because a container may have the CPUs and devices of an init container before it.
    held = Holding(
        frozenset().union(*(pod.cpus for pod in pods.values())),
        frozenset().union(*(pod.devices for pod in pods.values())),
        tuple(block for pod in pods.values() for block in pod.memory),
    )
    allocatable = _by_zone(machine, report.allocatable, {})
    return Usage(
        allocatable,
        _by_zone(machine, held, allocatable),
        held.cpus,
        {numa: block.numa for block in held.memory for numa in block.numa},
        bool(report.allocatable.cpus),
        bool(report.allocatable.memory),
        fingerprint(pods),
        tuple(
            sorted(
                {
                    f"{device.resource} names NUMA node {numa}, which is not online: "
                    "locality unknown"
                    for device in report.allocatable.devices | held.devices
                    for numa in device.numa
                    if numa not in allocatable
                }
            )
        ),
    )


def _by_zone(machine: Machine, holding: Holding, room: ByZone) -> ByZone:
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
            space = max(0, room.get(numa, Counter())[resource] - zones[numa][resource])
            share = size if numa == known[-1] else min(size, space)
            zones[numa][resource] += share
            size -= share
    return zones


def with_usage(nrt: NodeResourceTopology, usage: Usage) -> NodeResourceTopology:
    """An NRT from `nrt_of`, with the kubelet's devices, its limits and what its pods hold."""
    ids = {zone.name: numa for numa, zone in numa_zones(nrt).items()}
    settings = {
        CPU_MANAGER: "static" if usage.pins_cpus else "none",
        MEMORY_MANAGER: "Static" if usage.pins_memory else "None",
        FINGERPRINT: usage.fingerprint,
        FINGERPRINT_METHOD: "all",
    }
    return structs.replace(
        nrt,
        attributes=as_attributes(attributes_of(nrt) | settings),
        zones=tuple(_zone(z, ids[z.name], usage) if z.name in ids else z for z in nrt.zones),
    )


def _zone(zone: Zone, numa: int, usage: Usage) -> Zone:
    limits = dict(usage.allocatable[numa])
    if not usage.pins_cpus:
        del limits[CPU]
    listed = {resource.name: resource for resource in zone.resources}
    resources = []
    for name in dict.fromkeys([*listed, *limits]):
        ours = listed.get(name) or ZoneResource(name, str(limits[name]), str(limits[name]))
        offered = nanos(ours.allocatable) // UNIT
        allocatable = min(offered, limits.get(name, offered))
        available = max(0, allocatable - usage.used[numa][name])
        resources.append(ZoneResource(name, ours.capacity, str(allocatable), str(available)))
    group = {MEMORY_GROUP: format_cpuset(usage.memory_groups.get(numa, ()))}
    attributes = as_attributes(attributes_of(zone) | group)
    return structs.replace(zone, attributes=attributes, resources=tuple(resources))
