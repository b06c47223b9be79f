"""The zone tree: a machine's hardware as a flat list of zones that name their parents.

It has the shape of Kubernetes' Node Resource Discovery proposal (KEP-5224). A zone's resources are
physical and include those of its descendants, so amounts at different depths are never added.
"""

from enum import StrEnum

from msgspec import Struct


class ZoneType(StrEnum):
    """The kinds of zone. Of two that hold the same CPUs, the one listed first is the parent."""

    MACHINE = "Machine"
    PACKAGE = "Package"
    DIE = "Die"
    NUMA_NODE = "NUMANode"
    CACHE_GROUP = "CacheGroup"
    CLUSTER = "Cluster"
    CORE = "Core"
    PCIE_ROOT = "PCIeRoot"
    PCI_DEVICE = "PCIDevice"


CPU_IDS = "cpu-ids"
OFFERED_CPU_IDS = "offered-cpu-ids"
OFFERED_MEMORY = "offered-memory"
NUMA_NODE = "numa-node"  # of a PCI device; -1 is unknown
MACHINE_ID = "machine-id"
BOOT_ID = "boot-id"
SYSTEM_UUID = "system-uuid"

CPU = "cpu"
MEMORY = "memory"
SWAP = "swap"
HUGEPAGES = "hugepages-"


class Cost(Struct, frozen=True):
    """The distance from a zone to the zone with this name."""

    name: str
    value: int


class Resource(Struct, frozen=True):
    """How much of a resource a zone physically has."""

    name: str
    capacity: str


class Zone(Struct, frozen=True):
    """One part of a machine, such as a package, a NUMA node or a PCI device."""

    name: str
    type: str
    parent: str = ""
    costs: tuple[Cost, ...] = ()
    attributes: dict[str, str] = {}
    resources: tuple[Resource, ...] = ()


class Tree(Struct, frozen=True):
    """All zones of one machine."""

    zones: tuple[Zone, ...]


def numa_name(numa: int) -> str:
    """Return the name of a NUMA node's zone, such as `node-0`."""
    return f"node-{numa}"


def is_memory(resource: str) -> bool:
    """Tell whether a resource is ordinary memory, or hugepages of some size."""
    return resource == MEMORY or resource.startswith(HUGEPAGES)
