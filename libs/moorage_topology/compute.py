"""Moorage's own driver: each NUMA zone is one shareable device of CPUs, memory and hugepages.

A result has no field for CPU ids, so they are in one opaque config entry of the allocation.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from moorage_schemas.meta import Json, ObjectMeta
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.resource import (
    Allocation,
    AllocationConfig,
    Device,
    DeviceAttribute,
    DeviceCapacity,
    DeviceResult,
    OpaqueConfig,
    RequestPolicy,
    ResourcePool,
    ResourceSlice,
    ResourceSliceSpec,
    ValidRange,
)
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.machine import Machine, Numa
from moorage_topology.nrt import numa_id
from moorage_topology.zones import CPU, HUGEPAGES, MEMORY, is_memory, numa_name

DRIVER = "compute.moorage.dev"
CPU_CLASS = "cpu.moorage.dev"
MEMORY_CLASS = "memory.moorage.dev"
PACKAGE = "packageID"  # the attribute
NRI_PLUGIN = "moorage"  # the name under which an agent registers with the container runtime

_API_VERSION = "resource.k8s.io/v1"
# The limit for a slice with taints, which any of ours gets while its agent is not ready.
_DEVICES_PER_SLICE = 64
# Users write `FromClaim` entries, so only this source can be trusted.
_SOURCE = "FromClass"

Cpus = frozenset[int]


class _Assignment(Struct, frozen=True, rename="camel"):
    api_version: Literal["compute.moorage.dev/v1"]
    kind: Literal["CpuAssignment"]
    cpus: dict[str, str]  # by request


class Share(NamedTuple):
    """What one result of an allocation takes of one NUMA zone."""

    result: DeviceResult
    numa: int
    amounts: dict[str, int]  # in nano-units, by the names that a Node uses
    request_cpus: Cpus  # all of its request's, in this zone and others


class Cpuset(NamedTuple):
    """The CPUs and NUMA nodes to which a process is to be pinned."""

    cpus: Cpus = frozenset()
    numa: frozenset[int] = frozenset()  # every NUMA node that gives anything
    memory_numa: frozenset[int] = frozenset()  # those that give memory or hugepages


def cpuset_of(allocation: Allocation, request: str | None = None) -> Cpuset:
    """Return the CPUs and NUMA nodes of a claim, or of one of its requests."""
    shares = [
        share
        for share in shares_of(allocation)
        if request in (None, share.result.request, share.result.request.partition("/")[0])
    ]
    return Cpuset(
        frozenset().union(*(share.request_cpus for share in shares)),
        frozenset(share.numa for share in shares if share.amounts),
        frozenset(share.numa for share in shares if any(map(is_memory, share.amounts))),
    )


def shares_of(allocation: Allocation) -> list[Share]:
    """Return an allocation's shares of NUMA zones. Admin access holds none."""
    results = [r for r in allocation.devices.results if r.driver == DRIVER and not r.admin_access]
    config = allocation.devices.config
    cpus = (assigned_cpus(config[-1]) if results and config else None) or {}
    return [
        Share(result, numa, _amounts(result), cpus.get(result.request, frozenset()))
        for result in results
        if (numa := numa_id(result.device)) is not None
    ]


def assignment(cpus: Mapping[str, Cpus]) -> AllocationConfig:
    """Return the config entry that names each request's CPUs. It must come last."""
    lists = {request: format_cpuset(ids) for request, ids in cpus.items() if ids}
    parameters = _Assignment("compute.moorage.dev/v1", "CpuAssignment", lists)
    return AllocationConfig(_SOURCE, (), OpaqueConfig(DRIVER, msgspec.to_builtins(parameters)))


def assigned_cpus(entry: AllocationConfig) -> dict[str, Cpus] | None:
    """Return each request's CPUs from an entry made by `assignment`, or None for another."""
    if not (entry.source == _SOURCE and entry.opaque and entry.opaque.driver == DRIVER):
        return None
    try:
        lists = msgspec.convert(entry.opaque.parameters, _Assignment).cpus
        return {request: parse_cpuset(text) for request, text in lists.items()}
    except (ValueError, msgspec.ValidationError):
        return None


def _amounts(result: DeviceResult) -> dict[str, int]:
    amounts = {resource_name(name): nanos(text) for name, text in result.consumed_capacity.items()}
    return {name: amount for name, amount in amounts.items() if amount > 0}


def capacity_name(resource: str) -> str:
    """Return a resource's name as a C identifier, as a device's capacity needs it."""
    return resource.replace("-", "_")


def resource_name(capacity: str) -> str:
    """Return the name by which a Node knows one of this driver's capacities."""
    return capacity.rpartition("/")[2].replace("_", "-")


def slice_name(node: str, index: int, driver: str = DRIVER) -> str:
    """Return the name of one of a node's slices, shortened with a hash if need be."""
    if len(node) > 200:
        node = f"{node[:180].rstrip('.-')}-{blake2b(node.encode(), digest_size=8).hexdigest()}"
    return f"{node}-{driver}-{index}"


def slices_of(machine: Machine, node: str) -> Iterator[ResourceSlice]:
    """Yield the slices of a node's pool, whose generation the ledger fills in later."""
    devices = tuple(device for zone in machine.numa if (device := _device(zone)).capacity)
    starts = range(0, max(1, len(devices)), _DEVICES_PER_SLICE)
    for index, start in enumerate(starts):
        pool, part = ResourcePool(node, 0, len(starts)), devices[start : start + _DEVICES_PER_SLICE]
        spec = ResourceSliceSpec(DRIVER, pool, node, devices=part)
        yield ResourceSlice(
            _API_VERSION, "ResourceSlice", ObjectMeta(slice_name(node, index)), spec
        )


def device_classes() -> list[Json]:
    """Return the DeviceClasses through which claims ask for CPUs and for memory."""
    has = f'device.driver == "{DRIVER}" && device.attributes["{DRIVER}"].'
    return [
        {
            "apiVersion": _API_VERSION,
            "kind": "DeviceClass",
            "metadata": {"name": name},
            "spec": {"selectors": [{"cel": {"expression": has + attribute}}]},
        }
        for name, attribute in ((CPU_CLASS, "hasCpus"), (MEMORY_CLASS, "hasMemory"))
    ]


def _device(zone: Numa) -> Device:
    capacity = {
        capacity_name(name): _capacity(amount * UNIT, step)
        for name, amount in zone.supply.offered.items()
        if (step := _step(name)) and amount * UNIT >= step
    }
    attributes = {
        "numaNode": DeviceAttribute(zone.id),
        # A single number: the form of a list needs a feature gate, and matches this one too.
        "resource.kubernetes.io/numaNode": DeviceAttribute(zone.id),
        # As DRANET spells it, so that `matchAttribute` can tie its NICs to a zone.
        "dra.net/numaNode": DeviceAttribute(zone.id),
        "hasCpus": DeviceAttribute(boolean=CPU in capacity),
        "hasMemory": DeviceAttribute(boolean=bool(capacity.keys() - {CPU})),
    }
    if zone.package is not None:
        attributes[PACKAGE] = DeviceAttribute(zone.package)
    return Device(numa_name(zone.id), attributes, capacity, allow_multiple_allocations=True)


def _step(resource: str) -> int | None:
    """Return one CPU, byte or page, or None for what this driver does not give out."""
    try:
        return UNIT if resource in (CPU, MEMORY) else nanos(resource.split(HUGEPAGES, 1)[1])
    except (IndexError, ValueError):
        return None


def _capacity(amount: int, step: int) -> DeviceCapacity:
    # Without a default of 0, a request that names only CPUs would take all the memory too.
    policy = RequestPolicy("0", valid_range=ValidRange("0", step=quantity(step)))
    return DeviceCapacity(quantity(amount), policy)
