"""How many pods of one demand each node would hold, as it is or without some of its pods.

The count is an upper bound: it leaves out what pods on different nodes take from each other, and a
search that is not soon decided counts as a fit. An index is revisited only where the fleet has
changed, and a node that would hold none is not looked at again until then.
"""

from functools import lru_cache

from msgspec.structs import replace

from moorage_solver.fleet.evictable import NOBODY, Evictable
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.pods import qos
from moorage_solver.pods.demand import ClaimDemand
from moorage_solver.ranking.node_classes import NodeClassIndex, NodeState, without_free_amounts
from moorage_solver.ranking.node_fit import NodeFitter
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.problem import Order
from moorage_solver.search.search import QUICK_STEPS, Result, Task, search

_JOINT_STEPS = 4 * QUICK_STEPS  # for the claims of several pods


class NodeCapacity:
    """A node, with those of its pods that may go."""

    __slots__ = ("now", "units", "vacated", "weight")

    def __init__(self, now: NodeState, units: list[EvictionUnit], ceiling: int) -> None:
        self.now, self.units = now, units
        self.vacated = None if units else now  # the state without them, once it is asked for
        sizes = [(each.priority, len(each.pods)) for each in units if not each.is_leaving]
        dearest = sum(n for at, n in sizes if at == ceiling) + sum(each.price for each in units)
        self.weight = dearest, sum(n for _, n in sizes)

    @property
    def spare(self) -> int:
        """Devices that are free now, in thousandths."""
        device_view = self.now.device_view
        return device_view.spare(device_view.local, self.now.usage)


class PodCounter:
    """Counts how many pods of one demand a node state would hold."""

    def __init__(self, fleet: Fleet, class_index: NodeClassIndex, fitter: NodeFitter) -> None:
        self.class_index, self.demand = class_index, fitter.demand
        self._fleet, self._fitter = fleet, fitter
        self._asked = dict(self.demand.requests)
        self._holds_together = lru_cache(4096)(self._together)
        self._after = lru_cache(4096)(self._after_one)

    def is_large_enough(self, state: NodeState) -> bool:
        """Tell whether the node might hold one with all of its pods gone."""
        if state.zones or state.qos or state.network_devices.devices:
            return True
        idle = DeviceUsage(left=tuple([stock.totals for stock in state.device_view.stocks]))
        return self.count(replace(state, usage=idle, free=state.totals), 1) > 0

    def count(self, state: NodeState, most: int) -> int:
        """Return how many the node state would hold, up to `most`."""
        # So that nodes which differ in CPU and memory share the count.
        if state.zones is None and not state.device_view.charging:
            asked = self._asked
            most = min([most, *(left // asked[name] for name, left in state.free if name in asked)])
            state = without_free_amounts(state)
        network, count, left = state.network_devices.usage(self._fleet.holdings), 0, state
        while count < most and (after := self._after(left, network)):
            left, count = after, count + 1
        # With their devices chosen together, more may fit than one after another.
        while 0 < count < most and self._holds_together(state, network, count + 1):
            count += 1
        return count

    def claims_on(self, state: NodeState) -> tuple[ClaimDemand, ...]:
        """Return what one such pod asks of a node's devices."""
        return self._fitter.task(state).claims

    def may_hold(self, state: NodeState, claims: tuple[ClaimDemand, ...]) -> tuple[bool, int]:
        """Tell whether a node's devices may meet all these claims, and how many steps that took."""
        if state.zones:
            return True, 0  # a request for CPUs may span zones, which one search does not try
        outcome, steps = self._search(
            state, state.network_devices.usage(self._fleet.holdings), claims
        )
        return outcome is UNDECIDED or not isinstance(outcome, Miss), steps

    def count_on(self, node: str, most: int) -> int:
        """Return how many a node would hold now, under whatever overlay is open."""
        node_info = self._fleet.nodes.get(node)
        is_allowed = self.demand.rules.only_node() in (None, node)
        if not (node_info and node_info.exists and is_allowed):
            return 0
        return self.count(self.class_index.state_of(node_info), most)

    def _search(
        self, state: NodeState, network: DeviceUsage, claims: tuple[ClaimDemand, ...]
    ) -> Result:
        usage = state.device_view.joined(state.usage, network)
        return search(Task(claims, "none", Order.LISTED), state.device_view, usage, _JOINT_STEPS)

    def _together(self, state: NodeState, network: DeviceUsage, pods: int) -> bool:
        """Tell whether the devices have room for so many, where nothing else can be in the way."""
        demand, claims = self.demand, self.claims_on(state)
        has_own_rules = demand.align not in ("prefer", "none") or demand.qos
        if has_own_rules or state.zones or state.device_view.charging or not claims:
            return False
        if any(left < pods * self._asked.get(name, 0) for name, left in state.free):
            return False
        return not isinstance(self._search(state, network, claims * pods).outcome, Miss)

    def _after_one(self, state: NodeState, network: DeviceUsage) -> NodeState | None:
        verdict = self._fitter.verdict(state, network, QUICK_STEPS)[0]
        if isinstance(verdict, Miss):
            return state if verdict is UNDECIDED else None
        asked = self._asked
        return replace(
            state,
            usage=verdict.option.after,
            free=tuple([(name, left - asked.get(name, 0)) for name, left in state.free]),
            qos=qos.less(state.qos, self.demand.qos),
        )


class NodeCapacities:
    """Each node's `NodeCapacity`, shared by all demands that have one index of node classes."""

    def __init__(self, fleet: Fleet, class_index: NodeClassIndex, evictable: Evictable) -> None:
        self._fleet, self._class_index, self._evictable = fleet, class_index, evictable
        self._known: dict[str, NodeCapacity] = {}
        self._tick: int | None = None

    def catch_up(self) -> None:
        """Forget the nodes that have changed."""
        self._class_index.refresh()
        if (changed := _changed(self._fleet, self._tick)) is None:
            self._known.clear()
        for node in changed or ():
            self._known.pop(node, None)
        self._tick = self._fleet.placed_pods.changed.tick

    def of(self, node: str) -> NodeCapacity:
        """Return a node with those of its pods that may go."""
        if (node_capacity := self._known.get(node)) is None:
            state, ceiling = self._class_index.seen[node].state, self._evictable.ceiling
            node_capacity = self._known[node] = NodeCapacity(state, self._units(node), ceiling)
        return node_capacity

    def vacated(self, node: str, node_capacity: NodeCapacity) -> NodeState:
        """Return the node's state without the pods that may go."""
        if node_capacity.vacated is None:
            fleet, units = self._fleet, node_capacity.units
            near = fleet.in_the_way(node).items()
            with overlay(fleet, self._evictable.kept) as what_if:
                what_if.depart({key: pod for key, pod in near if any(key in u.pods for u in units)})
                node_capacity.vacated = self._class_index.state_of(fleet.nodes[node])
        return node_capacity.vacated

    def _units(self, node: str) -> list[EvictionUnit]:
        if self._evictable == NOBODY:
            return []
        pods = self._fleet.in_the_way(node).items()
        units = self._fleet.placed_pods.units(pods, self._evictable.whole)
        return self._evictable.among(units)


class CapacityIndex:
    """The nodes that may hold pods of one demand, once the evictable pods have gone."""

    def __init__(
        self, fleet: Fleet, pod_counter: PodCounter, node_capacities: NodeCapacities
    ) -> None:
        self.open: dict[str, NodeCapacity] = {}  # nodes that are not known to hold none
        self._fleet, self._pod_counter, self._node_capacities = fleet, pod_counter, node_capacities
        self._tick: int | None = None

    def catch_up(self) -> None:
        """Look again at the nodes that have changed."""
        seen, only = self._pod_counter.class_index.seen, self._pod_counter.demand.rules.only_node()
        self._node_capacities.catch_up()
        if (nodes := {only} if only else _changed(self._fleet, self._tick)) is None:
            self.open = {}
        for node in seen if nodes is None else nodes:
            if node in seen and self._pod_counter.is_large_enough(seen[node].state):
                self.open[node] = self._node_capacities.of(node)
            else:
                self.open.pop(node, None)
        self._tick = self._fleet.placed_pods.changed.tick

    def without(self, evictable: Evictable) -> "CapacityIndex":
        """Return this index as it would be without some listed pods, on whose nodes it differs."""
        assert evictable.only
        counter, only = self._pod_counter, self._pod_counter.demand.rules.only_node()
        node_capacities = NodeCapacities(self._fleet, counter.class_index, evictable)
        other, seen = CapacityIndex(self._fleet, counter, node_capacities), counter.class_index.seen
        other.open = dict(self.open)
        for node in evictable.only.nodes:
            if only in (None, node) and node in seen and counter.is_large_enough(seen[node].state):
                other.open[node] = node_capacities.of(node)
        return other

    def count(self, node: str, most: int = 1) -> int:
        """Return how many the node would hold, up to `most`."""
        if (node_capacity := self.open.get(node)) is None:
            return 0
        count = self._pod_counter.count(self._node_capacities.vacated(node, node_capacity), most)
        if not count:
            del self.open[node]
        return count


def _changed(fleet: Fleet, tick: int | None) -> set[str] | None:
    """Return the nodes that may have changed since then, or None for all."""
    changed = None if tick is None else fleet.placed_pods.nodes_since(tick)
    return None if changed is None else {near for node in changed for near in fleet.near(node)}
