"""The zone tree: a machine's hardware as a flat list of zones that name their parents.

It has the shape of Kubernetes' Node Resource Discovery proposal (KEP-5224). A zone's resources are
physical and include those of its descendants, so amounts at different depths are never added.
"""

from enum import StrEnum

from msgspec import Struct


class ZoneType(StrEnum):
    """Where two zones hold the same CPUs, the type listed first is the parent."""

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
    name: str
    value: int


class Resource(Struct, frozen=True):
    name: str
    capacity: str


class Zone(Struct, frozen=True):
    name: str
    type: str
    parent: str = ""
    costs: tuple[Cost, ...] = ()
    attributes: dict[str, str] = {}
    resources: tuple[Resource, ...] = ()


class Tree(Struct, frozen=True):
    zones: tuple[Zone, ...]


def numa_name(numa: int) -> str:
    return f"node-{numa}"


def is_memory(resource: str) -> bool:
    """Whether it is ordinary memory or hugepages of some size."""
    return resource == MEMORY or resource.startswith(HUGEPAGES)
