"""Where a node's devices sit: on which PCIe root, NUMA node and package.

Drivers name these differently, and few give all three. So each device's own word is read through
aliases, filled in from the node's PCI tree where that is known, and then from its neighbours: a GPU
with only a root is on the NUMA node that a NIC on that root reports.

The docstring of search/alignment.py lists all that a new level of locality touches.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from moorage_solver.devices import Published, members
from moorage_solver.masks import by_key, union
from moorage_topology.pci import pci_address

if TYPE_CHECKING:
    from moorage_topology.layout import Layout

# An alias with no domain stands for that name in every domain.
_ALIASES = {
    "pcie-root": ("pcieRoot",),
    "numa": ("numaNode", "numaNodeID", "numaID", "numa", "numa_node"),
    "package": ("socketID", "socket", "packageID", "cpuSocket"),
    "pci-address": ("pciBusID", "pcieBusID", "pciAddress", "pciAddr"),
}
_ATTRIBUTE = re.compile(r"(?:[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?/)?[A-Za-z_][A-Za-z0-9_]*")
_NUMBERED = re.compile(r"(?:node|numa|socket|package)?[-_]?([0-9]{1,9})", re.IGNORECASE)
_DISTANCE = 20  # what firmware says of two NUMA nodes when it has no table

Place = int | str
Places = tuple[Place, ...]  # a device may be as near to several as to one


class Locality(NamedTuple):
    """The places that one device is in. The fields are in the order of alignment's levels."""

    roots: Places = ()
    numa: Places = ()
    packages: Places = ()


class Topology(Struct, frozen=True, cache_hash=True):
    """The devices in each place. It names none, so that nodes built alike have equal ones."""

    roots: tuple[int, ...] = ()
    zones: tuple[int, ...] = ()  # NUMA nodes, then each root whose NUMA node is unknown
    packages: tuple[int, ...] = ()
    distances: tuple[tuple[int, ...], ...] = ()  # between zones; empty if all are equal

    def distance(self, zones: Sequence[int]) -> int:
        """Return the distance between these zones, summed over all ordered pairs."""
        if not self.distances:
            return _DISTANCE * len(zones) * (len(zones) - 1)
        return sum(self.distances[one][other] for one in zones for other in zones if one != other)


def check_aliases(aliases: Iterable[str]) -> None:
    """Raise `ValueError` unless each alias has the form `LEVEL=ATTRIBUTE`."""
    for alias in aliases:
        level, _, attribute = alias.partition("=")
        if level not in _ALIASES or not _ATTRIBUTE.fullmatch(attribute):
            raise ValueError(
                f"{alias!r} is not an alias such as numa=example.com/memoryZone: "
                f"before the = comes one of {', '.join(_ALIASES)}, and after it an attribute"
            )


@lru_cache(maxsize=16)
def _levels(aliases: tuple[str, ...]) -> dict[str, str]:
    known = {name: level for level, names in _ALIASES.items() for name in names}
    return known | {alias.partition("=")[2]: alias.partition("=")[0] for alias in aliases}


@lru_cache(maxsize=16)
def place_names(aliases: tuple[str, ...]) -> frozenset[str]:
    """Return the attributes that may say where a device is, less their domains."""
    return frozenset(name.rpartition("/")[2] for name in _levels(aliases))


def locate(
    devices: Sequence[Published], aliases: tuple[str, ...], layout: "Layout | None"
) -> list[Locality]:
    """Return where each device of a node sits, as far as anyone says or implies it."""
    said = [_own_word(device, _levels(aliases), layout) for device in devices]
    buses = [bus for _, bus in said]
    known = [locality for locality, _ in said]
    if any(buses):
        known = _by_bus(known, buses)
    numa_of = _agreed((root, locality.numa) for locality in known for root in locality.roots)
    known = [
        locality if locality.numa else locality._replace(numa=_through(numa_of, locality.roots))
        for locality in known
    ]
    package_of = _agreed(
        (numa, locality.packages) for locality in known for numa in locality.numa[:1]
    )
    for node in layout.numa if layout else ():
        if node.package is not None:
            package_of[node.id] = (node.package,)
    return [
        locality
        if locality.packages
        else locality._replace(packages=_through(package_of, locality.numa))
        for locality in known
    ]


def topology_of(localities: Sequence[Locality], layout: "Layout | None") -> Topology:
    """Return the devices in each place, given where each device is."""
    roots = by_key(locality.roots for locality in localities).values()
    numa = by_key(locality.numa for locality in localities)
    zoned = union(numa.values())
    zones = (*numa.values(), *(root for root in roots if not root & zoned))
    distances: tuple[tuple[int, ...], ...] = ()
    if layout and any(node.distances for node in layout.numa):
        ids = [place if isinstance(place, int) else -1 for place in numa]
        ids += [-1] * (len(zones) - len(ids))
        distances = tuple(tuple(layout.distance(a, b) or _DISTANCE for b in ids) for a in ids)
    packages = by_key(locality.packages for locality in localities).values()
    return Topology(tuple(roots), zones, tuple(packages), distances)


def address_of(device: Published, aliases: tuple[str, ...]) -> str | None:
    """Return a device's PCI address, if its driver gives one."""
    return _address(_said(device, _levels(aliases)))


def _said(device: Published, levels: dict[str, str]) -> dict[str, Places]:
    said: dict[str, Places] = {}
    for written in sorted(device.spec.attributes):
        level = levels.get(device.qualified(written)) or levels.get(written.rpartition("/")[2])
        if level and not said.get(level):
            places = (_place(value) for _, value in members(device.spec.attributes[written]))
            said[level] = tuple(place for place in places if place is not None)
    return said


def _address(said: dict[str, Places]) -> str | None:
    return next((pci_address(str(each)) for each in said.get("pci-address", ())), None)


def _own_word(
    device: Published, levels: dict[str, str], layout: "Layout | None"
) -> tuple[Locality, str]:
    """Return where the device and the PCI tree say that it is, and its PCI bus."""
    said = _said(device, levels)
    roots, numa = said.get("pcie-root", ()), said.get("numa", ())
    address = _address(said)
    if layout:
        if layout.numa:  # firmware may name a NUMA node that the machine does not have
            numa = tuple(each for each in numa if isinstance(each, str) or layout.node(each))
        found = layout.locate(address, str(roots[0]) if len(roots) == 1 else None)
        roots = roots or ((found.root,) if found.root else ())
        numa = numa or (() if found.numa is None else (found.numa,))
    bus = f"pci{address.rpartition(':')[0]}" if address else ""
    return Locality(roots, numa, said.get("package", ())), bus


def _place(value: object) -> Place | None:
    """Return the place that a value names, or None if it is a way to say "unknown"."""
    if isinstance(value, str):
        if value in ("", "-1"):
            return None
        numbered = _NUMBERED.fullmatch(value)
        return int(numbered[1]) if numbered else value
    return value if type(value) is int and value >= 0 else None


def _by_bus(known: list[Locality], buses: list[str]) -> list[Locality]:
    """Fill in missing roots: devices on one bus share a root, named after its first bus."""
    roots = {root for locality in known for root in locality.roots}
    root_of = _agreed(
        (bus, locality.roots) for bus, locality in zip(buses, known, strict=True) if bus
    )
    for bus, devices in Counter(filter(None, buses)).items():
        if bus in roots or devices > 1:
            root_of.setdefault(bus, (bus,))
    return [
        locality if locality.roots else locality._replace(roots=root_of.get(bus, ()))
        for bus, locality in zip(buses, known, strict=True)
    ]


def _agreed(statements: Iterable[tuple[Place, Places]]) -> dict[Place, Places]:
    """Return what lies above each place, which is nothing where devices disagree."""
    above: dict[Place, Places] = {}
    for place, outer in statements:
        if outer:
            above[place] = tuple(each for each in above.get(place, outer) if each in outer)
    return above


def _through(above: dict[Place, Places], places: Places) -> Places:
    return tuple(dict.fromkeys(outer for place in places for outer in above.get(place, ())))
