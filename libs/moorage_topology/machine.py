"""What a zone tree says about a machine, whoever wrote the tree.

`machine_of` is the only reader of trees, so a tree is usable exactly when it can be read.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from moorage_schemas.quantity import UNIT, nanos
from moorage_topology import wiring, zones
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.pci import pci_address
from moorage_topology.wiring import Wiring, WiringZone, wiring_of
from moorage_topology.zones import CPU, CPU_IDS, HUGEPAGES, MEMORY, SWAP, Tree, Zone, ZoneType

MAX_ZONES = 32768
MAX_DEPTH = 32

# The proposal's own example has the types `socket` and `core`, under a `root` that it leaves out.
_TYPES = {kind.lower(): kind for kind in ZoneType} | {"socket": ZoneType.PACKAGE}
_IMPLIED_ROOT = "root"
_RESOURCE_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


class UnusableTree(ValueError):
    """A zone tree cannot be read. The text says why, in words fit for a node's condition."""


class Supply(Struct, frozen=True):
    """What is physically there, and the part of it that workloads may have. In CPUs and bytes."""

    cpus: frozenset[int]
    capacity: dict[str, int]
    offered_cpus: frozenset[int]
    offered_memory: int

    @property
    def offered(self) -> dict[str, int]:
        """Return the amount of each resource that workloads may have."""
        cut = {CPU: len(self.offered_cpus), MEMORY: self.offered_memory}
        return {name: cut.get(name, whole) for name, whole in self.capacity.items() if name != SWAP}


class Numa(Struct, frozen=True):
    """One NUMA node, with its distances to all nodes by their ids."""

    id: int
    package: int | None
    distances: dict[int, int]
    supply: Supply


class PciDevice(Struct, frozen=True):
    """One PCI device, with its PCIe root and its NUMA node where they are known."""

    address: str
    root: str | None
    numa: int | None


class Machine(Struct, frozen=True):
    """The hardware of one machine, as a sound zone tree describes it."""

    ids: dict[str, str]  # those of machine-id, boot-id and system-uuid that the tree has
    supply: Supply
    numa: tuple[Numa, ...]
    packages: tuple[frozenset[int], ...]
    caches: tuple[frozenset[int], ...]
    cores: tuple[frozenset[int], ...]
    roots: dict[str, int | None]
    devices: tuple[PciDevice, ...]
    wiring: Wiring = Wiring()


def machine_of(tree: Tree) -> Machine:
    """Return the machine that a zone tree describes. Raises `UnusableTree`."""
    index = _Index(tree.zones)
    cpus = frozenset().union(*(index.cpus[zone.name] for zone in index.children[""]))
    if not cpus:
        raise UnusableTree(f"no zone has {CPU_IDS}")
    whole = index.of_type(ZoneType.MACHINE)
    capacity = index.total(index.children[""]) | {CPU: len(cpus)}
    supply = _supply(whole[0] if whole else Zone("", ""), cpus, capacity)
    numa = _numa_nodes(index) or (Numa(0, None, {0: 10}, supply),)
    known = {node.id for node in numa}
    roots = {zone.name: _locality(index, zone, known) for zone in index.of_type(ZoneType.PCIE_ROOT)}
    return Machine(
        ids={
            name: value
            for zone in reversed(tree.zones)
            for name in (zones.MACHINE_ID, zones.BOOT_ID, zones.SYSTEM_UUID)
            if (value := zone.attributes.get(name))
        },
        supply=supply,
        numa=numa,
        packages=index.partition(ZoneType.PACKAGE),
        caches=index.partition(ZoneType.CACHE_GROUP),
        cores=index.partition(ZoneType.CORE),
        roots=dict(sorted(roots.items())),
        devices=_devices(index, known),
        wiring=_wiring(tree.zones),
    )


def number_in(name: str) -> int | None:
    """Return the id at the end of a name such as `node-3`, if there is one."""
    match = re.search(r"(?<![0-9])[0-9]{1,9}\Z", name)
    return int(match[0]) if match else None


class _Index:
    """The zones once their names, parents, CPUs and amounts are known to be sound."""

    def __init__(self, listed: tuple[Zone, ...]) -> None:
        if not 0 < len(listed) <= MAX_ZONES:
            raise UnusableTree(f"the tree has {len(listed)} zones; it needs 1 to {MAX_ZONES}")
        self.zones: dict[str, Zone] = {}
        for zone in listed:
            if not 0 < len(zone.name) <= 253:
                raise UnusableTree("a zone's name is empty or over 253 characters")
            if zone.name in self.zones:
                raise UnusableTree(f"two zones are called {zone.name!r}")
            self.zones[zone.name] = zone
        self.children: dict[str, list[Zone]] = {name: [] for name in ("", *self.zones)}
        for zone in listed:
            if zone.parent not in self.children and zone.parent != _IMPLIED_ROOT:
                raise _bad(zone, f"its parent {zone.parent[:60]!r} is not in the tree")
            self.children.get(zone.parent, self.children[""]).append(zone)
        depths = {zone.name: sum(1 for _ in self.ancestors(zone)) for zone in listed}
        self.cpus: dict[str, frozenset[int]] = {}
        self.capacity: dict[str, dict[str, int]] = {}
        for zone in sorted(listed, key=lambda zone: -depths[zone.name]):
            self._measure(zone)

    def _measure(self, zone: Zone) -> None:
        children = self.children[zone.name]
        below = frozenset().union(*(self.cpus[child.name] for child in children))
        cpus = _cpus(zone, CPU_IDS, below)
        if not below <= cpus:
            raise _bad(zone, f"it lacks CPUs {format_cpuset(below - cpus)} of the zones under it")
        own = {item.name: _amount(zone, item.name, item.capacity) for item in zone.resources}
        if len(own) < len(zone.resources):
            raise _bad(zone, "it lists a resource twice")
        if own.get(CPU, len(cpus)) != len(cpus):
            raise _bad(zone, f"it has {own[CPU]} CPUs, but its {CPU_IDS} name {len(cpus)}")
        self.cpus[zone.name] = cpus
        self.capacity[zone.name] = self.total(children) | own | {CPU: len(cpus)}

    def total(self, siblings: Iterable[Zone]) -> dict[str, int]:
        total: Counter[str] = Counter()
        for zone in siblings:
            total.update(self.capacity[zone.name])
        return dict(total)

    def ancestors(self, zone: Zone) -> Iterator[Zone]:
        above = zone
        for _ in range(MAX_DEPTH):
            if above.parent not in self.zones:
                return
            above = self.zones[above.parent]
            yield above
        raise _bad(zone, f"its parents form a loop, or are {MAX_DEPTH} or more deep")

    def enclosing(self, zone: Zone, kind: ZoneType) -> Zone | None:
        return next((above for above in self.ancestors(zone) if _type(above) == kind), None)

    def of_type(self, kind: ZoneType) -> list[Zone]:
        return [zone for zone in self.zones.values() if _type(zone) == kind]

    def partition(self, kind: ZoneType) -> tuple[frozenset[int], ...]:
        """Return the CPUs of each zone of a type. Of nested caches, the outermost count."""
        owners: dict[int, str] = {}
        groups = []
        for zone in self.of_type(kind):
            if kind == ZoneType.CACHE_GROUP and self.enclosing(zone, kind):
                continue
            for cpu in sorted(self.cpus[zone.name]):
                if owners.setdefault(cpu, zone.name) != zone.name:
                    raise _bad(zone, f"CPU {cpu} is also in {owners[cpu]!r}")
            groups.append(self.cpus[zone.name])
        return tuple(sorted(filter(None, groups), key=min))


def _type(zone: Zone) -> ZoneType | None:
    return _TYPES.get(zone.type.lower())


def _bad(zone: Zone, problem: str) -> UnusableTree:
    return UnusableTree(f"zone {zone.name!r}: {problem}")


def _cpus(zone: Zone, attribute: str, default: frozenset[int]) -> frozenset[int]:
    try:
        return parse_cpuset(zone.attributes[attribute]) if attribute in zone.attributes else default
    except ValueError as error:
        raise _bad(zone, f"{attribute}: {error}") from None


def _amount(zone: Zone, name: str, text: str) -> int:
    if not _RESOURCE_NAME.fullmatch(name):
        raise _bad(zone, f"{name[:60]!r} is not a resource name")
    try:
        amount = nanos(text[:100])
    except ValueError as error:
        raise _bad(zone, f"{name}: {error}") from None
    if not 0 <= amount < 2**80 * UNIT:
        raise _bad(zone, f"{name}: {text} is negative or too large")
    return amount // UNIT


def _supply(zone: Zone, cpus: frozenset[int], capacity: dict[str, int]) -> Supply:
    # Pages set aside as hugepages are part of the physical memory, but not of what is offered.
    huge = sum(amount for name, amount in capacity.items() if name.startswith(HUGEPAGES))
    memory = max(0, capacity.get(MEMORY, 0) - huge)
    if (stated := zone.attributes.get(zones.OFFERED_MEMORY)) is not None:
        memory = min(memory, _amount(zone, zones.OFFERED_MEMORY, stated))
    return Supply(cpus, capacity, cpus & _cpus(zone, zones.OFFERED_CPU_IDS, cpus), memory)


def _numa_nodes(index: _Index) -> tuple[Numa, ...]:
    index.partition(ZoneType.NUMA_NODE)
    ids: dict[str, int] = {}
    for zone in index.of_type(ZoneType.NUMA_NODE):
        number = number_in(zone.name)
        if number is None or number in ids.values():
            raise _bad(zone, "a NUMA node's name must end in an id of its own, as in node-0")
        ids[zone.name] = number
    by_id = sorted(ids, key=ids.__getitem__)
    return tuple(_numa_node(index, index.zones[name], ids) for name in by_id)


def _numa_node(index: _Index, zone: Zone, ids: Mapping[str, int]) -> Numa:
    cpus = index.cpus[zone.name]
    packages = index.of_type(ZoneType.PACKAGE)
    package = index.enclosing(zone, ZoneType.PACKAGE) or next(
        (package for package in packages if cpus and cpus <= index.cpus[package.name]), None
    )
    numbers = [number_in(package.name) for package in packages]
    if None in numbers or len(set(numbers)) < len(numbers):
        numbers = list(range(len(packages)))
    for cost in zone.costs:
        if cost.name not in index.zones:
            raise _bad(zone, f"it has a cost to {cost.name[:60]!r}, which is not in the tree")
    return Numa(
        ids[zone.name],
        numbers[packages.index(package)] if package else None,
        dict(sorted((ids[cost.name], cost.value) for cost in zone.costs if cost.name in ids)),
        _supply(zone, cpus, index.capacity[zone.name]),
    )


def _locality(index: _Index, zone: Zone, known: set[int]) -> int | None:
    stated = zone.attributes.get(zones.NUMA_NODE)
    if stated is not None:
        return next((numa for numa in known if str(numa) == stated), None)
    above = index.enclosing(zone, ZoneType.NUMA_NODE)
    return number_in(above.name) if above else None


def _wiring(listed: tuple[Zone, ...]) -> Wiring:
    described = [WiringZone(zone.name, zone.type, zone.attributes) for zone in listed]
    for zone, description in zip(listed, described, strict=True):
        if why := wiring.problem(description):
            raise _bad(zone, why)
    return wiring_of(described)


def _devices(index: _Index, known: set[int]) -> tuple[PciDevice, ...]:
    devices = {}
    for zone in index.of_type(ZoneType.PCI_DEVICE):
        address = pci_address(zone.name)
        if address is None or address in devices:
            raise _bad(zone, "a PCI device's name must be its own address, as in 0000:3b:00.0")
        root = index.enclosing(zone, ZoneType.PCIE_ROOT)
        numa = _locality(index, zone, known)
        devices[address] = PciDevice(address, root.name if root else None, numa)
    return tuple(devices[address] for address in sorted(devices))
