"""The devices in each place of a node, with no names, so that nodes built alike are equal."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from moorage_solver.inventory.links import Links, links_of
from moorage_solver.inventory.locality import Locality, Place, partition_size
from moorage_solver.levels import BELOW_ROOT, LADDER, Level
from moorage_solver.masks import bits, by_key, union

if TYPE_CHECKING:
    from moorage_topology.layout import Layout

_DISTANCE = 20  # what firmware says of two NUMA nodes when it has no table
_NEAR = 12  # what it commonly says of two in one package


class Topology(Struct, frozen=True, cache_hash=True, dict=True):
    """The places and links of one node's devices."""

    places: tuple[tuple[int, ...], ...] = ((),) * len(Level)  # for each level, a mask for each
    distances: tuple[tuple[int, ...], ...] = ()  # between zones; empty if all are equal
    partition_sizes: tuple[int, ...] = ()  # the number of GPUs that fill each fabric partition
    links: Links = Links()

    @cached_property
    def roots(self) -> tuple[int, ...]:
        """Return the devices on each PCIe root."""
        return self.places[Level.PCIE_ROOT]

    @cached_property
    def zones(self) -> tuple[int, ...]:
        """Return the devices on each NUMA node, then on each root whose NUMA node is unknown."""
        return self.places[Level.NUMA]

    @cached_property
    def partitions(self) -> tuple[tuple[int, int], ...]:
        """Return the size and the devices of each fabric partition."""
        return tuple(zip(self.partition_sizes, self.places[Level.FABRIC_PARTITION], strict=True))

    @cached_property
    def located(self) -> int:
        """Return the devices whose root, or some wider place, is known."""
        return union(union(self.places[level]) for level in LADDER if level not in BELOW_ROOT)

    @cached_property
    def innermost(self) -> tuple[tuple[int, ...], ...]:
        """Return the places that hold no other, of each level below the root, the widest first."""
        return tuple(
            tuple(one for one in places if not any(o != one and not o & ~one for o in places))
            for places in map(self.places.__getitem__, reversed(BELOW_ROOT))
        )

    def distance(self, zones: Sequence[int]) -> int:
        """Return the distance between these zones, summed over all ordered pairs."""
        if not self.distances:
            return _DISTANCE * len(zones) * (len(zones) - 1)
        return sum(self.distances[one][other] for one in zones for other in zones if one != other)


def topology_of(localities: Sequence[Locality], layout: "Layout | None") -> Topology:
    """Return the devices in each place, given where each device is."""
    named = {level: by_key(locality.at(level) for locality in localities) for level in Level}
    places = {level: tuple(masks.values()) for level, masks in named.items()}
    for level in BELOW_ROOT:
        places[level] = tuple(dict.fromkeys(m for m in places[level] if m.bit_count() > 1))
    zoned = union(places[Level.NUMA])
    unzoned = tuple(root for root in places[Level.PCIE_ROOT] if not root & zoned)
    places[Level.NUMA] += unzoned
    partitions = named[Level.FABRIC_PARTITION].items()
    return Topology(
        tuple(places.values()),
        _distances(named[Level.NUMA], len(unzoned), localities, layout),
        tuple(partition_size(name) or mask.bit_count() for name, mask in partitions),
        links_of(localities, places[Level.PCIE_SWITCH]),
    )


def _distances(
    numa: dict[Place, int], unzoned: int, localities: Sequence[Locality], layout: "Layout | None"
) -> tuple[tuple[int, ...], ...]:
    """Return the firmware's distances, or else what devices imply by naming nodes as near."""
    names = [*numa, *[-1] * unzoned]
    if layout and any(node.distances for node in layout.numa):
        ids = [name if isinstance(name, int) else -1 for name in names]
        return tuple(tuple(layout.distance(a, b) or _DISTANCE for b in ids) for a in ids)
    near = {
        frozenset((own, other))
        for own, devices in numa.items()
        for device in bits(devices)
        for other in localities[device].near
    }
    if not near:
        return ()
    return tuple(tuple(_NEAR if {a, b} in near else _DISTANCE for b in names) for a in names)
