"""Where a node's devices sit: on which card, PCIe switch and root, NUMA node and so on.

Drivers name these differently, and few give them all. So each device's own word is read through
aliases, filled in from the node's PCI tree where that is known, and then from its neighbours: a GPU
with only a root is on the NUMA node that a NIC on that root reports.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from moorage_solver.devices import Published, members
from moorage_solver.levels import REQUIREMENTS, Level
from moorage_topology.pci import pci_address
from moorage_topology.wiring import Peers

if TYPE_CHECKING:
    from moorage_topology.layout import Layout

_ADDRESS = "pci-address"
# What an alias may stand for, with the attributes that do so already.
ALIASED = {name: level.aliases for name, level in REQUIREMENTS.items()} | {
    _ADDRESS: ("pciBusID", "pcieBusID", "pciAddress", "pciAddr", "parentPciAddr")
}
_ATTRIBUTE = re.compile(r"(?:[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?/)?[A-Za-z_][A-Za-z0-9_]*")
_NUMBERED = re.compile(r"(?:node|numa|socket|package)?[-_]?([0-9]{1,9})", re.IGNORECASE)
_SIZED = re.compile(r"partition([0-9]{1,4})=")

Place = int | str
Places = tuple[Place, ...]  # a device may be as near to several as to one


class Locality(NamedTuple):
    """The places that one device is in, and the GPUs that it is linked to."""

    places: Mapping[Level, Places]
    address: str = ""  # on the PCI bus, if it is known
    near: Places = ()  # NUMA nodes other than its own
    links: Peers | None = None  # None if it is not known to be a GPU

    def at(self, level: Level) -> Places:
        """Return the device's places of one level, the nearest first."""
        return self.places.get(level, ())

    def own(self, level: Level) -> Place | None:
        """Return the device's nearest place of one level, if it has any."""
        return next(iter(self.at(level)), None)

    def filled(self, level: Level, places: Places) -> "Locality":
        """Return the locality with these places of a level, unless it has some already."""
        if self.at(level) or not places:
            return self
        return self._replace(places={**self.places, level: places})


def check_aliases(aliases: Iterable[str]) -> None:
    """Raise `ValueError` unless each alias has the form `LEVEL=ATTRIBUTE`."""
    for alias in aliases:
        level, _, attribute = alias.partition("=")
        if level not in ALIASED or not _ATTRIBUTE.fullmatch(attribute):
            raise ValueError(
                f"{alias!r} is not an alias such as numa=example.com/memoryZone: "
                f"before the = comes one of {', '.join(ALIASED)}, and after it an attribute"
            )


@lru_cache(maxsize=16)
def _levels(aliases: tuple[str, ...]) -> dict[str, str]:
    known = {name: level for level, names in ALIASED.items() for name in names}
    return known | {alias.partition("=")[2]: alias.partition("=")[0] for alias in aliases}


@lru_cache(maxsize=16)
def place_names(aliases: tuple[str, ...]) -> frozenset[str]:
    """Return the attributes that may say where a device is, less their domains."""
    return frozenset(name.rpartition("/")[2] for name in _levels(aliases))


def locate(
    devices: Sequence[Published], aliases: tuple[str, ...], layout: "Layout | None"
) -> list[Locality]:
    """Return where each device of a node sits, as far as anyone says or implies it.

    A device's card is `own(Level.CARD)`, and its `links` name other cards by their addresses.
    """
    known = [_own_word(device, _levels(aliases), layout) for device in devices]
    if any(locality.address for locality in known):
        known = _by_bus(known)
    numa_of = _above(known, Level.PCIE_ROOT, Level.NUMA)
    known = [each.filled(Level.NUMA, _through(numa_of, each.at(Level.PCIE_ROOT))) for each in known]
    package_of = _above(known, Level.NUMA, Level.PACKAGE)
    for node in layout.numa if layout else ():
        if node.package is not None:
            package_of[node.id] = (node.package,)
    return [each.filled(Level.PACKAGE, _through(package_of, each.at(Level.NUMA))) for each in known]


def partition_size(partition: Place) -> int | None:
    """Return the number of GPUs in a fabric partition, if the name of its attribute tells."""
    sized = _SIZED.match(str(partition))
    return int(sized[1]) if sized else None


def address_of(device: Published, aliases: tuple[str, ...]) -> str | None:
    """Return a device's PCI address, if its driver gives one."""
    return _address(_said(device, _levels(aliases)))


def _said(device: Published, levels: dict[str, str]) -> dict[str, Places]:
    said: dict[str, Places] = {}
    for written in sorted(device.spec.attributes):
        name = written.rpartition("/")[2]
        if not (level := levels.get(device.qualified(written)) or levels.get(name)):
            continue
        values = (_place(value) for _, value in members(device.spec.attributes[written]))
        places = tuple(place for place in values if place is not None)
        if REQUIREMENTS.get(level) is Level.FABRIC_PARTITION:  # a GPU is in one of each size
            said[level] = (*said.get(level, ()), *(f"{name}={place}" for place in places))
        elif not said.get(level):
            said[level] = places
    return said


def _address(said: dict[str, Places]) -> str | None:
    return next((pci_address(str(each)) for each in said.get(_ADDRESS, ())), None)


def _own_word(device: Published, levels: dict[str, str], layout: "Layout | None") -> Locality:
    """Return where the device and the PCI tree say that it is."""
    said = _said(device, levels)
    places = {REQUIREMENTS[name]: each for name, each in said.items() if name != _ADDRESS}
    address, numa = _address(said) or "", places.get(Level.NUMA, ())
    if layout and layout.numa:  # firmware may name a NUMA node that the machine does not have
        numa = tuple(each for each in numa if isinstance(each, str) or layout.node(each))
    links = layout.links(address) if layout else None
    locality = Locality(places | {Level.NUMA: numa[:1]}, address, numa[1:], links)
    locality = locality.filled(Level.CARD, (address,) if address else ())
    if not layout:
        return locality
    roots = locality.at(Level.PCIE_ROOT)
    found = layout.locate(address, str(roots[0]) if len(roots) == 1 else None)
    return (
        locality.filled(Level.PCIE_SWITCH, layout.switches(address))
        .filled(Level.PCIE_ROOT, (found.root,) if found.root else ())
        .filled(Level.NUMA, () if found.numa is None else (found.numa,))
    )


def _place(value: object) -> Place | None:
    """Return the place that a value names, or None if it is a way to say "unknown"."""
    if isinstance(value, str):
        if value in ("", "-1"):
            return None
        numbered = _NUMBERED.fullmatch(value)
        return int(numbered[1]) if numbered else value
    return value if type(value) is int and value >= 0 else None


def _by_bus(known: list[Locality]) -> list[Locality]:
    """Fill in missing roots: devices on one bus share a root, named after its first bus."""
    buses = [each.address and f"pci{each.address.rpartition(':')[0]}" for each in known]
    roots = {root for locality in known for root in locality.at(Level.PCIE_ROOT)}
    root_of = _agreed(
        (bus, each.at(Level.PCIE_ROOT)) for bus, each in zip(buses, known, strict=True) if bus
    )
    for bus, devices in Counter(filter(None, buses)).items():
        if bus in roots or devices > 1:
            root_of.setdefault(bus, (bus,))
    return [
        locality.filled(Level.PCIE_ROOT, root_of.get(bus, ()))
        for bus, locality in zip(buses, known, strict=True)
    ]


def _above(known: list[Locality], inner: Level, outer: Level) -> dict[Place, Places]:
    return _agreed((place, each.at(outer)) for each in known for place in each.at(inner))


def _agreed(statements: Iterable[tuple[Place, Places]]) -> dict[Place, Places]:
    """Return what lies above each place, which is nothing where devices disagree."""
    above: dict[Place, Places] = {}
    for place, outer in statements:
        if outer:
            above[place] = tuple(each for each in above.get(place, outer) if each in outer)
    return above


def _through(above: dict[Place, Places], places: Places) -> Places:
    return tuple(dict.fromkeys(outer for place in places for outer in above.get(place, ())))
