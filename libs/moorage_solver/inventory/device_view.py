"""A node's devices as one kind of demand sees them, with no names."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage_solver.devices import Traits
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage, Vector
from moorage_solver.inventory.locality import Locality, Topology, locate, topology_of
from moorage_solver.inventory.prototypes import prototype_of
from moorage_solver.masks import bits, by_key, mask_of
from moorage_solver.selectors import derived
from moorage_solver.selectors.derived import DerivedValues, Sources
from moorage_solver.selectors.selection import Selectors, facts_of, joint_reads

if TYPE_CHECKING:
    from moorage_topology.layout import Layout

WHOLE = 1000  # the measure of one idle device or stock


class Reads(Struct, frozen=True, cache_hash=True):
    attributes: frozenset[str] | None = frozenset()  # by selectors, less domains; None: all
    constrained: tuple[str, ...] = ()  # attributes of which only equality matters
    labels: tuple[str, ...] = ()
    probes: tuple[Selectors, ...] = ()  # of other pods, of which only the verdict matters
    zones: bool = False  # whether the exact CPU and memory that a node has free matter
    derived: tuple[Sources, ...] = ()  # like `constrained`, where requests derive the attribute


class DeviceView:
    """The node's own devices come first, then network-attached ones. Identity is equality."""

    def __init__(
        self,
        own: DeviceSet,
        reach: DeviceSet,
        traits: tuple[Traits, ...],
        values: dict[str, tuple[int, ...]],
        probes: dict[Selectors, int],
        topology: Topology,
        derived: dict[Sources, DerivedValues],
        undeclared: int,
    ) -> None:
        near, far = own.layout, reach.layout
        self.traits = traits
        self.values = values  # for each attribute, the devices that have each of its values
        self.derived = derived
        self.undeclared = undeclared  # devices that need a feature which the node does not declare
        self.probes = probes  # of the node's own devices only
        self.topology = topology
        self.own_devices, self.own_stocks = len(near.own), len(near.stocks)
        self.local = (1 << self.own_devices) - 1
        self.stocks = near.stocks + far.stocks
        shift = self.own_stocks
        self.own = near.own + tuple(None if each is None else each + shift for each in far.own)
        self.draws = near.draws + tuple(tuple((s + shift, v) for s, v in d) for d in far.draws)
        self.taints = near.taints + far.taints
        self.with_binding_conditions = (
            near.with_binding_conditions | far.with_binding_conditions << self.own_devices
        )
        self.faulty = near.faulty or far.faulty
        self.shareable = mask_of(each is not None for each in self.own)
        self.drawing = mask_of(self.draws)
        self.tainted = mask_of(self.taints)
        self.node_charges = near.node_charges + far.node_charges
        self.charging = mask_of(self.node_charges)  # devices that take the node's CPU or memory

    @cached_property
    def by_traits(self) -> dict[Traits, int]:
        return by_key((each,) for each in self.traits)

    @cached_property
    def drawers(self) -> dict[int, int]:
        """The devices that draw on each counter set."""
        return by_key((stock for stock, _ in draws) for draws in self.draws)

    def joined(self, own: DeviceUsage, network: DeviceUsage) -> DeviceUsage:
        if not (network.busy or network.left):
            return own
        shift = self.own_devices
        busy, shared = own.busy | network.busy << shift, own.shared | network.shared << shift
        return DeviceUsage(busy, shared, own.left + network.left)

    def own_part(self, usage: DeviceUsage) -> DeviceUsage:
        if self.own_devices == len(self.traits):
            return usage
        local = self.local
        return DeviceUsage(usage.busy & local, usage.shared & local, usage.left[: self.own_stocks])

    def measure(self, stock: int, amounts: Vector) -> int:
        """Amounts as thousandths of the whole stock."""
        totals = self.stocks[stock].totals
        parts = [
            WHOLE * max(0, a) // total for a, total in zip(amounts, totals, strict=True) if total
        ]
        return sum(parts) // len(parts) if parts else WHOLE

    def share(self, device: int, amounts: Vector) -> int:
        """Amounts of a shareable device, as thousandths of it, or of what it is a partition of."""
        share, draws = self.measure(self.own[device] or 0, amounts), self.draws[device]
        return share * self.measure(*draws[0]) // WHOLE if draws else share

    def spare(self, devices: int, usage: DeviceUsage) -> int:
        """What is left of these devices, in thousandths of a device or of a counter set."""
        devices &= ~usage.busy
        room = WHOLE * (devices & ~self.drawing & ~usage.shared).bit_count()
        for device in bits(devices & usage.shared):
            room += self.share(device, usage.left[self.own[device] or 0])
        if devices & self.drawing:
            sets = (stock for stock, users in self.drawers.items() if users & devices)
            room += sum(self.measure(stock, usage.left[stock]) for stock in sets)
        return room


_interned: WeakValueDictionary[tuple[Any, ...], DeviceView] = WeakValueDictionary()


def localities(own: DeviceSet, aliases: tuple[str, ...], layout: "Layout | None") -> list[Locality]:
    model = prototype_of(own, aliases).device_set
    return model.keep(("places", aliases, layout), lambda: locate(model.devices, aliases, layout))


def device_view_of(
    own: DeviceSet,
    reach: DeviceSet,
    reads: Reads,
    aliases: tuple[str, ...],
    layout: "Layout | None",
    may_skip_operations: bool,
) -> DeviceView:
    """Return a node's devices as a demand that reads this much sees them."""
    skipping = own.layout.skipping | reach.layout.skipping << len(own.devices)
    model = prototype_of(own, aliases)
    if (names := _names(reads)) is not None and names.isdisjoint(model.private):
        own = model.device_set
    key = reach, reads, aliases, layout, 0 if may_skip_operations else skipping
    return own.keep(key, lambda: _built(own, *key))


@lru_cache(maxsize=64)
def _names(reads: Reads) -> frozenset[str] | None:
    """Of all the attributes that are read, less their domains. None: all."""
    qualified = (*reads.constrained, *(each.attribute for each in reads.derived))
    constrained = frozenset(name.rpartition("/")[2] for name in qualified)
    by_probes = (facts_of(probe).reads for probe in reads.probes)
    by_sources = (derived.reads_of(e) for each in reads.derived for e in each.expressions)
    return joint_reads([reads.attributes, constrained, *by_probes, *by_sources])


def _built(
    own: DeviceSet,
    reach: DeviceSet,
    reads: Reads,
    aliases: tuple[str, ...],
    layout: "Layout | None",
    undeclared: int,
) -> DeviceView:
    traits = own.traits(reads.attributes)
    values = {attribute: _values(own, reach, attribute) for attribute in reads.constrained}
    probes = {selectors: own.passing(selectors) for selectors in reads.probes}
    topology = own.keep(
        ("topology", aliases, layout), lambda: topology_of(localities(own, aliases, layout), layout)
    )
    network = (reach, reads.attributes) if reach.pools else None
    sourced = {each: derived.derive(each, own.devices + reach.devices) for each in reads.derived}
    seen = (*values.items(), *probes.items(), *sourced.items())
    key = (own.layout, traits, network, topology, undeclared, *seen)
    if (device_view := _interned.get(key)) is None:
        traits += reach.traits(reads.attributes)
        device_view = DeviceView(own, reach, traits, values, probes, topology, sourced, undeclared)
        _interned[key] = device_view
    return device_view


def _values(own: DeviceSet, reach: DeviceSet, attribute: str) -> tuple[int, ...]:
    """Without the values themselves: every node's UUIDs differ, but they group devices alike."""
    masks = dict(own.values(attribute))
    for value, mask in reach.values(attribute).items():
        masks[value] = masks.get(value, 0) | mask << len(own.devices)
    return tuple(dict.fromkeys(masks.values()))
