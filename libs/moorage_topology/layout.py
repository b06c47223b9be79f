"""Where things sit on a node, for the solver. Machines that are built alike have equal layouts."""

from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas.nrt import NodeResourceTopology, Zone
from moorage_topology.cpuset import parse_cpuset
from moorage_topology.machine import number_in
from moorage_topology.nrt import (
    CACHE_GROUPS,
    CORES,
    UNPLUGGED,
    attributes_of,
    cpu_sets,
    numa_id,
    numa_zones,
)
from moorage_topology.pci import pci_address
from moorage_topology.wiring import (
    GPU_TYPE,
    PCI_DEVICES,
    SWITCH_TYPE,
    Peers,
    Wiring,
    WiringZone,
    wiring_of,
)
from moorage_topology.zones import CPU_IDS, ZoneType


class Locality(NamedTuple):
    """The PCIe root and the NUMA node of a PCI device, where they are known."""

    root: str | None = None
    numa: int | None = None


class NumaLayout(Struct, frozen=True):
    """One NUMA node: its package, its distances, and how its CPUs are grouped."""

    id: int
    package: int | None = None
    distances: tuple[tuple[int, int], ...] = ()  # (the other node, how far it is)
    cpus: frozenset[int] = frozenset()  # those offered
    cores: tuple[frozenset[int], ...] = ()  # with all their threads, offered or not
    caches: tuple[frozenset[int], ...] = ()


class Layout(Struct, frozen=True, cache_hash=True, dict=True):
    """The NUMA nodes and PCI devices of a node, without anything that changes with use."""

    numa: tuple[NumaLayout, ...] = ()
    devices: tuple[tuple[str, Locality], ...] = ()
    roots: tuple[tuple[str, int | None], ...] = ()
    unplugged: frozenset[str] = frozenset()  # PCI addresses that the agent has seen go
    wiring: Wiring = Wiring()

    def node(self, numa: int) -> NumaLayout | None:
        """Return the NUMA node with this id, if the machine has it."""
        return self._nodes.get(numa)

    def distance(self, source: int, target: int) -> int | None:
        """Return the firmware's distance between two NUMA nodes, if it is known."""
        return self._distances.get((source, target))

    def locate(self, address: str | None = None, root: str | None = None) -> Locality:
        """Return where a device is, from whichever of PCI address and root its driver gives."""
        found = self._devices.get(pci_address(address or "") or "")
        if found:
            return Locality(found.root or root, found.numa)
        return Locality(root, self._roots.get(root or ""))

    def switches(self, address: str) -> tuple[str, ...]:
        """Return the PCIe switches above a device, the nearest first."""
        return tuple(self._switches.get(address, ()))

    def links(self, address: str) -> Peers | None:
        """Return the links of a GPU, or None if the device is not known to be a GPU."""
        return self._links.get(address)

    @cached_property
    def _switches(self) -> dict[str, list[str]]:
        above: dict[str, list[str]] = {}
        for switch, below in self.wiring.switches:
            for address in below:
                above.setdefault(address, []).append(switch)
        return above

    @cached_property
    def _links(self) -> dict[str, Peers]:
        return dict(self.wiring.gpus)

    @cached_property
    def _nodes(self) -> dict[int, NumaLayout]:
        return {node.id: node for node in self.numa}

    @cached_property
    def _distances(self) -> dict[tuple[int, int], int]:
        return {(node.id, other): far for node in self.numa for other, far in node.distances}

    @cached_property
    def _devices(self) -> dict[str, Locality]:
        return dict(self.devices)

    @cached_property
    def _roots(self) -> dict[str, int | None]:
        return dict(self.roots)


def layout_of(nrt: NodeResourceTopology) -> Layout:
    """Return the layout of a valid object. Other exporters give only nodes and distances."""
    nodes = numa_zones(nrt)
    ids = {zone.name: numa for numa, zone in nodes.items()}
    roots = [zone for zone in nrt.zones if zone.type == ZoneType.PCIE_ROOT]
    root_of = {address: zone.name for zone in roots for address in _addresses(zone)}
    numa_of = {address: numa for numa, zone in nodes.items() for address in _addresses(zone)}
    return Layout(
        tuple(_numa_layout(numa, zone) for numa, zone in nodes.items()),
        tuple(
            (address, Locality(root_of.get(address), numa_of.get(address)))
            for address in sorted(root_of | numa_of)
        ),
        tuple(sorted((zone.name, ids.get(zone.parent)) for zone in roots)),
        frozenset(_addresses(nrt, UNPLUGGED)),
        _wiring(tuple(zone for zone in nrt.zones if zone.type in (SWITCH_TYPE, GPU_TYPE))),
    )


@lru_cache(maxsize=64)
def _wiring(zones: tuple[Zone, ...]) -> Wiring:
    """Return the wiring in some zones. They are read again whenever what is available changes."""
    return wiring_of(WiringZone(zone.name, zone.type, attributes_of(zone)) for zone in zones)


def _addresses(owner: NodeResourceTopology | Zone, attribute: str = PCI_DEVICES) -> list[str]:
    listed = attributes_of(owner).get(attribute, "").split(",")
    return list(filter(None, map(pci_address, listed)))


def _numa_layout(numa: int, zone: Zone) -> NumaLayout:
    has = attributes_of(zone)
    costs = ((numa_id(cost.name), cost.value) for cost in zone.costs)
    return NumaLayout(
        numa,
        number_in(zone.parent),
        tuple(sorted((other, far) for other, far in costs if other is not None)),
        parse_cpuset(has.get(CPU_IDS, "")),
        cpu_sets(has.get(CORES, "")),
        cpu_sets(has.get(CACHE_GROUPS, "")),
    )
