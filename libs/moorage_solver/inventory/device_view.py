"""A node's devices as one kind of demand sees them, with no names."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage_solver.devices import Traits
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage, Vector
from moorage_solver.inventory.locality import Locality, locate
from moorage_solver.inventory.prototypes import prototype_of
from moorage_solver.inventory.topology import Topology, topology_of
from moorage_solver.masks import bits, by_key, mask_of
from moorage_solver.selectors import derived
from moorage_solver.selectors.derived import DerivedValues, Sources
from moorage_solver.selectors.selection import Selectors, facts_of, joint_reads

if TYPE_CHECKING:
    from moorage_topology.layout import Layout

WHOLE = 1000  # the measure of one idle device or stock


class Reads(Struct, frozen=True, cache_hash=True):
    """What a demand looks at in a node. Nodes that differ in nothing of it are equal to it."""

    attributes: frozenset[str] | None = frozenset()  # by selectors, less domains; None: all
    constrained: tuple[str, ...] = ()  # attributes of which only equality matters
    labels: tuple[str, ...] = ()
    probes: tuple[Selectors, ...] = ()  # of other pods, of which only the verdict matters
    zones: bool = False  # whether the exact CPU and memory that a node has free matter
    derived: tuple[Sources, ...] = ()  # like `constrained`, where requests derive the attribute


class DeviceView:
    """The devices of a node as a search sees them: its own, then the network-attached.

    Equal views are one object, so a view is compared and hashed by its identity.
    """

    def __init__(
        self,
        own: DeviceSet,
        network: DeviceSet,
        traits: tuple[Traits, ...],
        values: dict[str, tuple[int, ...]],
        probes: dict[Selectors, int],
        topology: Topology,
        derived: dict[Sources, DerivedValues],
        undeclared: int,
    ) -> None:
        own_layout, network_layout = own.layout, network.layout
        self.traits = traits
        self.values = values  # for each attribute, the devices that have each of its values
        self.derived = derived
        self.undeclared = undeclared  # devices that need a feature which the node does not declare
        self.probes = probes  # of the node's own devices only
        self.topology = topology
        self.own_devices, self.own_stocks = len(own_layout.own), len(own_layout.stocks)
        self.local = (1 << self.own_devices) - 1
        self.stocks = own_layout.stocks + network_layout.stocks
        shift = self.own_stocks
        self.own = own_layout.own + tuple(
            None if stock is None else stock + shift for stock in network_layout.own
        )
        self.draws = own_layout.draws + tuple(
            tuple((s + shift, v) for s, v in d) for d in network_layout.draws
        )
        self.taints = own_layout.taints + network_layout.taints
        self.with_binding_conditions = (
            own_layout.with_binding_conditions
            | network_layout.with_binding_conditions << self.own_devices
        )
        self.faulty = own_layout.faulty or network_layout.faulty
        self.shareable = mask_of(stock is not None for stock in self.own)
        self.drawing = mask_of(self.draws)
        self.tainted = mask_of(self.taints)
        self.node_charges = own_layout.node_charges + network_layout.node_charges
        self.charging = mask_of(self.node_charges)  # devices that take the node's CPU or memory

    @cached_property
    def by_traits(self) -> dict[Traits, int]:
        """Return each distinct set of traits, with the devices that have it."""
        return by_key((traits,) for traits in self.traits)

    @cached_property
    def drawers(self) -> dict[int, int]:
        """Return each counter set, with the devices that draw on it."""
        return by_key((stock for stock, _ in draws) for draws in self.draws)

    def joined(self, own: DeviceUsage, network: DeviceUsage) -> DeviceUsage:
        """Return the usage of the whole view, from that of its two device sets."""
        if not (network.busy or network.left):
            return own
        shift = self.own_devices
        busy, shared = own.busy | network.busy << shift, own.shared | network.shared << shift
        return DeviceUsage(busy, shared, own.left + network.left)

    def own_part(self, usage: DeviceUsage) -> DeviceUsage:
        """Return a usage of the whole view without the network-attached devices."""
        if self.own_devices == len(self.traits):
            return usage
        local = self.local
        return DeviceUsage(usage.busy & local, usage.shared & local, usage.left[: self.own_stocks])

    def measure(self, stock: int, amounts: Vector) -> int:
        """Return amounts of a stock as thousandths of the whole stock."""
        totals = self.stocks[stock].totals
        parts = [
            WHOLE * max(0, a) // total for a, total in zip(amounts, totals, strict=True) if total
        ]
        return sum(parts) // len(parts) if parts else WHOLE

    def share(self, device: int, amounts: Vector) -> int:
        """Return amounts of a shareable device as thousandths of it.

        For a partition, they are thousandths of the device that it is a part of.
        """
        share, draws = self.measure(self.own[device] or 0, amounts), self.draws[device]
        return share * self.measure(*draws[0]) // WHOLE if draws else share

    def spare(self, devices: int, usage: DeviceUsage) -> int:
        """Return what is left of these devices, in thousandths of a device or counter set."""
        devices &= ~usage.busy
        total = WHOLE * (devices & ~self.drawing & ~usage.shared).bit_count()
        for device in bits(devices & usage.shared):
            total += self.share(device, usage.left[self.own[device] or 0])
        if devices & self.drawing:
            sets = (stock for stock, users in self.drawers.items() if users & devices)
            total += sum(self.measure(stock, usage.left[stock]) for stock in sets)
        return total


_interned: WeakValueDictionary[tuple[Any, ...], DeviceView] = WeakValueDictionary()


def localities(own: DeviceSet, aliases: tuple[str, ...], layout: "Layout | None") -> list[Locality]:
    """Return where each of a node's own devices sits."""
    prototype = prototype_of(own, aliases).device_set
    return prototype.keep(
        ("places", aliases, layout), lambda: locate(prototype.devices, aliases, layout)
    )


def device_view_of(
    own: DeviceSet,
    network: DeviceSet,
    reads: Reads,
    aliases: tuple[str, ...],
    layout: "Layout | None",
    may_skip_operations: bool,
) -> DeviceView:
    """Return a node's devices as a demand that reads this much sees them."""
    skipping = own.layout.skipping | network.layout.skipping << len(own.devices)
    prototype = prototype_of(own, aliases)
    if (names := _names(reads)) is not None and names.isdisjoint(prototype.private):
        own = prototype.device_set
    key = network, reads, aliases, layout, 0 if may_skip_operations else skipping
    return own.keep(key, lambda: _built(own, *key))


@lru_cache(maxsize=64)
def _names(reads: Reads) -> frozenset[str] | None:
    """Return all the attributes that are read, less their domains. None is all of them."""
    qualified = (*reads.constrained, *(sources.attribute for sources in reads.derived))
    constrained = frozenset(name.rpartition("/")[2] for name in qualified)
    by_probes = (facts_of(probe).reads for probe in reads.probes)
    by_sources = (derived.reads_of(e) for sources in reads.derived for e in sources.expressions)
    return joint_reads([reads.attributes, constrained, *by_probes, *by_sources])


def _built(
    own: DeviceSet,
    network: DeviceSet,
    reads: Reads,
    aliases: tuple[str, ...],
    layout: "Layout | None",
    undeclared: int,
) -> DeviceView:
    traits = own.traits(reads.attributes)
    values = {attribute: _values(own, network, attribute) for attribute in reads.constrained}
    probes = {selectors: own.passing(selectors) for selectors in reads.probes}
    topology = own.keep(
        ("topology", aliases, layout), lambda: topology_of(localities(own, aliases, layout), layout)
    )
    network_key = (network, reads.attributes) if network.pools else None
    sourced = {
        sources: derived.derive(sources, own.devices + network.devices) for sources in reads.derived
    }
    seen = (*values.items(), *probes.items(), *sourced.items())
    key = (own.layout, traits, network_key, topology, undeclared, *seen)
    if (device_view := _interned.get(key)) is None:
        traits += network.traits(reads.attributes)
        device_view = DeviceView(
            own, network, traits, values, probes, topology, sourced, undeclared
        )
        _interned[key] = device_view
    return device_view


def _values(own: DeviceSet, network: DeviceSet, attribute: str) -> tuple[int, ...]:
    """Return the devices that have each value of an attribute.

    The values themselves are left out: every node's UUIDs differ, but they group devices alike.
    """
    masks = dict(own.values(attribute))
    for value, mask in network.values(attribute).items():
        masks[value] = masks.get(value, 0) | mask << len(own.devices)
    return tuple(dict.fromkeys(masks.values()))
