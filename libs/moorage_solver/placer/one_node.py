"""Judges a demand on one node as it really is, with no ranking of the fleet."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from moorage_schemas.causes import cause
from moorage_schemas.resource import Allocation
from moorage_solver.categories import Category
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.masks import mask_of
from moorage_solver.numa import split
from moorage_solver.placer.rankings import Rankings
from moorage_solver.pods.demand import Demand, without_amounts
from moorage_solver.pods.node_rules import NO_NODE, selects
from moorage_solver.ranking.node_choice import Choice, Missed
from moorage_solver.ranking.node_classes import NodeState
from moorage_solver.ranking.node_fit import Fit, NodeFitter
from moorage_solver.search import checking
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.search import FULL_STEPS, QUICK_STEPS
from moorage_topology.kubelet.needs import PodNeeds


class OneNode:
    """Gives verdicts on nodes that are named."""

    def __init__(self, fleet: Fleet, rankings: Rankings) -> None:
        self._fleet, self._rankings = fleet, rankings

    def as_only(
        self, demand: Demand, name: str, among: Collection[str] | None, explains: bool
    ) -> Choice | list[Missed]:
        """Judge the one node that a demand allows. `among` may rule out even that."""
        is_allowed = among is None or name in among
        if not (is_allowed or explains):
            return []
        verdict = self.verdict(demand, name, FULL_STEPS)
        if isinstance(verdict, Fit) and is_allowed:
            return Choice(name, verdict, int(bool(demand.rules.host_node)))
        missed, others = [], len(among) if among and not is_allowed else 0
        if demand.rules.host_node and is_allowed:
            others = len(self._fleet.domains if among is None else among) - (name != NO_NODE)
        if others:
            missed.append(Missed(Miss(Category.NODE_RULES, demand.rules.why_only()), others, name))
        if isinstance(verdict, Miss) and name != NO_NODE:
            missed.append(self._with_devices_too(demand, verdict, name))
        return missed or [Missed(Miss(Category.NODE_RULES, cause("not-offered")), 1, name)]

    def _with_devices_too(self, demand: Demand, miss: Miss, node: str) -> Missed:
        """Add what else a node lacks, if it is short of CPU or memory."""
        if miss.cause.code == "not-enough":
            bare = devices_only(demand)
            other = self.verdict(bare, node, QUICK_STEPS)
            if isinstance(other, Miss) and other is not UNDECIDED and other.cause != miss.cause:
                return Missed(other, 1, node, miss)
        return Missed(miss, 1, node)

    def _view(self, demand: Demand, node_info: NodeInfo) -> tuple[NodeFitter, NodeState]:
        state = self._rankings.classes(demand).state_of(node_info)
        anchors = 0
        if demand.anchors and demand.rules.only_node():
            anchors = mask_of(
                each.id in demand.anchors for each in self._fleet.devices_of(node_info)
            )
        return self._rankings.fitter(demand, anchors), state

    def verdict(self, demand: Demand, name: str, steps: int) -> Fit | Miss:
        """Return how a demand fits on a node, or why it does not."""
        node_info = self._fleet.nodes.get(name)
        if not (node_info and node_info.exists):
            return Miss(Category.NO_NODES, cause("unknown-node", node=name))
        fitter, state = self._view(demand, node_info)
        return fitter.verdict(state, state.network_devices.usage(self._fleet.holdings), steps)[0]

    def checked(self, demand: Demand, node: str, allocations: Sequence[Allocation]) -> Fit | Miss:
        """Return how a demand fits on a node with given allocations, or why it does not."""
        node_info = self._fleet.nodes.get(node)
        if not (node_info and node_info.exists):
            return Miss(Category.NO_NODES, cause("unknown-node", node=node))
        if not all(selects(each.node_selector, node_info.labels) for each in allocations):
            return Miss(Category.BAD_POD, cause("selector-excludes-node"))
        fitter, state = self._view(demand, node_info)
        entry = fitter.enter(state, state.network_devices.usage(self._fleet.holdings))
        if isinstance(entry, Miss):
            return entry
        task, parts = split.as_given(fitter.task(state), state.device_view, allocations)
        devices = self._fleet.devices_of(node_info)
        found = checking.check(task, state.device_view, entry.usage, devices, parts)
        return found if isinstance(found, Miss) else fitter.fit(state, entry, found)

    def with_real_numbers(self, demand: Demand, missed: Missed) -> Missed:
        """Return a miss of a class of nodes, with the devices numbered as its example has them."""
        if not missed.miss.held:
            return missed
        if missed.shortage:
            demand = devices_only(demand)
        real = self.verdict(demand, missed.example, QUICK_STEPS)
        if isinstance(real, Miss) and real.cause == missed.miss.cause:
            return missed._replace(miss=real)
        return missed._replace(miss=replace(missed.miss, held=0))


def devices_only(demand: Demand) -> Demand:
    """Return the demand without CPU, memory and all that a kubelet would pin."""
    if demand.needs.containers:
        demand = replace(demand, needs=PodNeeds())
    return without_amounts(demand)
