"""The fleet as one kind of demand sees it. Nodes whose devices look the same form a class.

A search sees only a class's state, never a node itself. That is why one verdict serves every node
of the class.
"""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas.core import Taint
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.inventory.canonical import canonical_usage
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage
from moorage_solver.inventory.device_view import DeviceView, Reads, device_view_of
from moorage_solver.journal import Journal
from moorage_solver.numa import admission
from moorage_solver.pods.node_rules import SKIPS_OPERATIONS
from moorage_solver.pods.qos import Slots
from moorage_solver.pods.requests import Amounts
from moorage_solver.pods.standing import Nomination

_SPARE_GROUPS = 512  # empty classes that may always be kept


class NodeState(Struct, frozen=True, cache_hash=True, gc=False):
    """All that a demand can see of a node, but for the use of network-attached devices."""

    device_view: DeviceView
    usage: DeviceUsage  # of its own devices
    network_devices: DeviceSet
    free: Amounts  # a resource that is not listed has no limit, unless it is an extended one
    totals: Amounts
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    zones: admission.Zones | None = None  # if it has an NRT
    qos: Slots = ()  # what is free in each class
    nominations: tuple[Nomination, ...] = ()


def without_free_amounts(state: NodeState) -> NodeState:
    """Return the state with no limit on CPU, memory and the like."""
    return replace(state, free=tuple([amount for amount in state.free if "/" in amount[0]]))


class NodeClass:
    """The nodes that one demand cannot tell apart, and the state that stands for them.

    Unless NUMA zones matter to the demand, that state has none, has a canonical usage, and has no
    limit on CPU and memory.
    """

    __slots__ = ("is_exact", "is_idle", "names", "racks", "state")

    def __init__(self, state: NodeState, is_exact: bool) -> None:
        self.state = state
        self.is_exact = is_exact  # whether that is the very state of each of its nodes
        self.names: list[str] = []  # in the policy's order
        self.is_idle = bool(state.device_view.local) and not (
            state.usage.busy or state.usage.shared
        )
        self.racks: dict[tuple[str, str], set[str]] = {}  # its nodes by their racks, if it is idle


class NodeView(NamedTuple):
    """The real state of one node, and how its devices map to those of its class."""

    state: NodeState
    devices: tuple[int, ...] | None  # behind each of its class's; None: the same


class NodeClassIndex:
    """Sorts the fleet's nodes into classes, for all demands that read the same things."""

    def __init__(
        self,
        fleet: Fleet,
        reads: Reads,
        aliases: tuple[str, ...],
        order: Callable[[NodeState], tuple[int, ...]],
        *,
        folds: bool,
        only: Collection[str] | None = None,
    ) -> None:
        """With `only`, all other nodes are left out."""
        # Some empty classes are kept, since they tend to fill again.
        self.node_classes: dict[NodeState, NodeClass] = {}
        self.class_of: dict[str, NodeClass] = {}
        self.seen: dict[str, NodeView] = {}
        self.changed: Journal[NodeClass] = Journal()  # those that got a first node, or are gone
        self._fleet, self._reads, self._aliases = fleet, reads, aliases
        self._order, self._folds, self._only = order, folds, only
        self._orders: dict[str, tuple[int | str, ...]] = {}  # the policy's score, then the name
        self.order_of = self._orders.__getitem__
        self._racks: dict[str, tuple[str, str]] = {}  # of the nodes in idle classes
        self._tick = 0
        self._empty: OrderedDict[NodeClass, None] = OrderedDict()

    @property
    def fleet_size(self) -> int:
        """Return the number of nodes in the fleet, with any that are left out here."""
        return len(self._fleet.domains)

    def by_rack(self, node_class: NodeClass) -> Iterator[list[str]]:
        """Yield an idle class's nodes rack by rack: the fullest first, and whole racks last."""
        sizes = {key: self._fleet.domains.of(key) for key in {key for key, _ in node_class.racks}}
        order = (
            (len(idle) == len(sizes[key][value]), len(idle), key, value)
            for (key, value), idle in node_class.racks.items()
        )
        for *_, key, value in sorted(order):
            yield sorted(node_class.racks[key, value], key=self.order_of)

    def refresh(self) -> None:
        """Move each node that has changed to the class where it now belongs."""
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        names = fleet.changed.since(self._tick) if self._only is None else sorted(self._only)
        if self.class_of:
            for name in [*self.class_of, *fleet.nodes] if names is None else names:
                if name in self.seen:
                    self._leave(name)
                if (node_info := fleet.nodes.get(name)) and node_info.exists:
                    insort(self._join(node_info).names, name, key=self.order_of)
        else:
            self._fill(fleet.nodes if names is None else names)
        self._tick = fleet.changed.tick
        while len(self._empty) > _SPARE_GROUPS + (len(self.node_classes) - len(self._empty)) // 2:
            node_class = self._empty.popitem(last=False)[0]
            del self.node_classes[node_class.state]
            self.changed.retire(node_class)

    def state_of(self, node_info: NodeInfo) -> NodeState:
        """Return what these demands see of a node as it is now."""
        own, network_devices = self._fleet.device_sets(node_info)
        may_skip = SKIPS_OPERATIONS in node_info.labels
        device_view = device_view_of(
            own, network_devices, self._reads, self._aliases, node_info.layout, may_skip
        )
        account = self._fleet.numa_accounts.of(node_info.name)
        usage = own.usage(self._fleet.holdings)
        zones, usage = admission.zones_of(node_info.name, account, own, usage, self._aliases)
        free, labels, read = node_info.free(), node_info.labels, self._reads.labels
        if zones and zones.usage.claimed:
            claimed: Counter[str] = zones.claimed
            free = tuple([(name, left - claimed[name]) for name, left in free])
        classes, held = node_info.qos, node_info.qos_held
        return NodeState(
            device_view,
            usage,
            network_devices,
            free,
            node_info.totals,
            tuple([(key, labels[key]) for key in read if key in labels]) if read else (),
            node_info.taints,
            zones,
            tuple([(slot, n and n - held.get(slot, 0)) for slot, n in classes]) if classes else (),
            tuple(sorted(node_info.nominations)) if node_info.nominations else (),
        )

    def _fill(self, names: Iterable[str]) -> None:
        """Take in the first nodes. One sort is far quicker than an insertion for each."""
        for name in names:
            if (node_info := self._fleet.nodes.get(name)) and node_info.exists:
                self._join(node_info).names.append(name)
        for node_class in self.node_classes.values():
            node_class.names.sort(key=self.order_of)

    def _join(self, node_info: NodeInfo) -> NodeClass:
        """Return the node's class, among whose names the caller must put it."""
        name, devices = node_info.name, None
        common = state = self.state_of(node_info)
        is_exact = self._reads.zones and bool(node_info.layout or state.device_view.charging)
        if not is_exact:
            common = without_free_amounts(replace(state, zones=None) if state.zones else state)
            if self._folds:
                usage, devices = canonical_usage(state.device_view, state.usage)
                common = replace(common, usage=usage) if devices else common
        if (node_class := self.node_classes.get(common)) is None:
            node_class = self.node_classes[common] = NodeClass(common, is_exact)
        if not node_class.names:
            self._empty.pop(node_class, None)
            self.changed.touch(node_class)
        self.class_of[name] = node_class
        if node_class.is_idle and node_info.rack[0]:
            self._racks[name] = node_info.rack
            node_class.racks.setdefault(node_info.rack, set()).add(name)
        self.seen[name] = NodeView(state, devices)
        self._orders[name] = *self._order(state), name
        return node_class

    def _leave(self, name: str) -> None:
        node_class = self.class_of.pop(name)
        del node_class.names[bisect_left(node_class.names, self._orders[name], key=self.order_of)]
        del self.seen[name], self._orders[name]
        if rack := self._racks.pop(name, None):
            node_class.racks[rack].remove(name)
            if not node_class.racks[rack]:
                del node_class.racks[rack]
        if not node_class.names:
            self._empty[node_class] = None
