"""Picks the best node for a pod. Everything that it keeps is a cache over the fleet."""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.commands import Settings
from moorage_schemas.core import ContainerExtendedResourceRequest, NodeAllocatableClaimStatus, Pod
from moorage_schemas.resource import (
    Allocation,
    DeviceClaim,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
)
from moorage_solver.categories import Category
from moorage_solver.fleet import node_claims
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.quotas import Excess
from moorage_solver.inventory.device_view import Reads, localities
from moorage_solver.masks import mask_of
from moorage_solver.numa import admission, split
from moorage_solver.placer import explain
from moorage_solver.placer.allocation import allocation
from moorage_solver.pods import qos
from moorage_solver.pods.demand import Demand, Unmeetable, demand_of, without_amounts
from moorage_solver.pods.extended import extended_requests
from moorage_solver.pods.node_rules import selects
from moorage_solver.pods.placement import ExtendedClaim, Placement, Unplaced
from moorage_solver.pods.standing import nominee_of, priority_of
from moorage_solver.ranking.capacity import CapacityIndex, Evictable, NodeCapacities, PodCounter
from moorage_solver.ranking.node_choice import Choice, Missed, NodeChooser
from moorage_solver.ranking.node_classes import NodeClassIndex, NodeState
from moorage_solver.ranking.node_fit import Fit, NodeFitter, reads_of
from moorage_solver.ranking.policies import LEARNING, POLICIES
from moorage_solver.ranking.ranking import Ranking
from moorage_solver.ranking.shortages import Shortages
from moorage_solver.search import checking
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.problem import Order
from moorage_solver.search.search import FULL_STEPS, QUICK_STEPS, Pick
from moorage_topology.kubelet.needs import pod_needs
from moorage_topology.qos import overlaid

MAX_CLASS_INDEXES = 16
MAX_RANKINGS = 512
MAX_VERDICTS = 200_000  # in all rankings together, at some 400 bytes each
MAX_SURVEYS = 512  # that of a pod which cannot be helped is all but empty
MAX_PROSPECTS = 32


class Verdict(NamedTuple):
    """On a node that fits. The lowest `rank` is the best, then the lowest `score`."""

    rank: tuple[int, ...]  # by alternatives, then by alignment
    score: tuple[int, ...]  # the policy's


class Placer:
    def __init__(self, fleet: Fleet, settings: Settings | None = None) -> None:
        self.fleet = fleet
        self._settings = settings or Settings()
        self._weights = fleet.workload_mix.weights
        self._policy = POLICIES[self._settings.policy](self._weights)
        self._class_index = lru_cache(MAX_CLASS_INDEXES)(self._new_class_index)
        self._rankings: OrderedDict[tuple[Demand, bool], Ranking] = OrderedDict()  # last used last
        self._shortages = Shortages(fleet)
        self.pod_counter = lru_cache(MAX_SURVEYS)(self._new_pod_counter)
        self._capacity_index = lru_cache(MAX_SURVEYS)(self._new_capacity_index)
        self._node_capacities = lru_cache(MAX_PROSPECTS)(partial(NodeCapacities, fleet))

    def place(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        among: Collection[str] | None = None,
        *,
        within: Collection[str] | None = None,
        explains: bool = True,
    ) -> Placement | Unplaced:
        """Where the pod would go with all of its claims. Changes nothing.

        Nodes given as `among` are taken to have passed kube-scheduler's checks of selectors,
        affinity, taints and ordinary requests. Those given as `within` are not.
        """
        demand = self.demand(pod, claims, vetted=among is not None)
        if isinstance(demand, Unplaced):
            return demand
        found = self._best(demand, within if among is None else among, explains)
        if isinstance(found, list) and not explains:
            is_undecided = any(each.miss is UNDECIDED for each in found)
            return Unplaced("", "", demand, Category.UNDECIDED if is_undecided else "")
        if isinstance(found, list):
            return self._refusal(pod, demand, claims, found)
        placement = self._placement(pod, claims, demand, found)
        if self.fleet.quotas.limits(pod.metadata.namespace):
            specs = (each.spec.devices for each in claims if not each.status.allocation)
            allocated = list(zip(specs, placement.allocations, strict=True))
            allocated += [(made.spec, made.allocation)] if (made := placement.extended) else []
            if excess := self.fleet.quotas.excess(pod, allocated):
                return _over_quota(excess)
        return placement

    def might_fit(self, demand: Demand, node: str) -> bool:
        """False only if the pod is sure not to fit there."""
        verdict: Fit | Miss | None = None
        if (only := demand.rules.only_node()) or self.fleet.zones_matter(demand):
            verdict = self._on_node(demand, node, QUICK_STEPS) if only in (None, node) else None
        else:
            (ranking := self._ranking(demand)).catch_up()
            if node_class := ranking.class_index.class_of.get(node):
                verdict = ranking.quick.get(node_class, UNDECIDED)
        return isinstance(verdict, Fit) or verdict is UNDECIDED

    def capacity_index(self, demand: Demand, evictable: Evictable) -> CapacityIndex:
        """Current until the fleet next changes."""
        if self.fleet.overlays or self.fleet.network_candidates(
            demand
        ):  # then none that is kept holds
            pod_counter = self.pod_counter(demand)
            capacity_index = CapacityIndex(
                self.fleet,
                pod_counter,
                NodeCapacities(self.fleet, pod_counter.class_index, evictable),
            )
        else:
            capacity_index = self._capacity_index(demand, evictable)
        capacity_index.catch_up()
        return capacity_index

    def nodes_for(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Iterator[str]:
        """Every node on which the pod would fit, the best first."""
        demand = self.demand(pod, claims, vetted=False)
        if isinstance(demand, Unplaced):
            return
        if (only := demand.rules.only_node()) is not None:
            yield from [only] * isinstance(self._on_node(demand, only, FULL_STEPS), Fit)
            return
        chooser = self._chooser(demand, None)
        if chooser.best():
            judged = chooser.verdicts(one_will_do=True)
            for _, names in sorted((v.score, names) for v, names in judged if isinstance(v, Fit)):
                yield from names

    def fitting(
        self, pod: Pod, claims: Sequence[ResourceClaim], nodes: Collection[str]
    ) -> dict[Verdict, list[str]]:
        """Those that fit, of some nodes that have passed kube-scheduler's checks."""
        demand = self.demand(pod, claims, vetted=True)
        if isinstance(demand, Unplaced):
            return {}
        if (only := demand.rules.only_node()) is not None:
            judged = [(self._on_node(demand, only, FULL_STEPS), [only])] if only in nodes else []
        else:
            judged = self._chooser(demand, nodes).verdicts(one_will_do=False)
        fitting: dict[Verdict, list[str]] = {}
        for verdict, names in judged:
            if isinstance(verdict, Fit):
                fitting.setdefault(_verdict(verdict), []).extend(names)
            elif verdict.category is Category.SELECTOR:
                return {}
        return fitting

    def check(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        node: str,
        allocations: Sequence[Allocation],
    ) -> Placement | Unplaced:
        """Whether these allocations would do on a node that has passed kube-scheduler's checks.

        They are for the claims that have none, and then for the extended resources, if any.
        The exact CPUs are chosen anew, so store the placement's allocations, not those given.
        """
        demand = self.demand(pod, claims, vetted=True)
        if isinstance(demand, Unplaced):
            return demand
        outcome = self._checked(demand, node, allocations)
        if isinstance(outcome, Miss):
            return Unplaced(
                outcome.cause, f"{node}: {outcome.cause}.", demand, outcome.category.value
            )
        return self._placement(pod, claims, demand, Choice(node, outcome, -1), allocations)

    def demand(
        self, pod: Pod, claims: Sequence[ResourceClaim], *, vetted: bool = False
    ) -> Demand | Unplaced:
        weights = self.fleet.workload_mix.weights
        if weights is not self._weights and self._settings.policy in LEARNING:
            self._weights, self._policy = weights, POLICIES[self._settings.policy](weights)
            self._rankings.clear()
            self.pod_counter.cache_clear()
            self._capacity_index.cache_clear()
        allowed = self.fleet.quotas.narrowed(pod, claims)
        if isinstance(allowed, Excess):
            return _over_quota(allowed)
        try:
            demand = demand_of(pod, allowed, self.fleet.classes, vetted=vetted)
            if self.fleet.has_node_charges:
                demand = node_claims.completed(demand, self.fleet, pod, allowed)
        except Unmeetable as fault:
            explanation = f"{fault.cause[0].upper()}{fault.cause[1:]}. {fault.hint}".rstrip()
            lines = [explanation, *explain.confinements(self.fleet, pod, claims)]
            return Unplaced(fault.cause, "\n".join(lines), None, fault.category)
        if self.fleet.numa_accounts.topologies:
            demand = replace(demand, needs=pod_needs(pod.spec))
        if nominations := self.fleet.nominations:
            nominee = nominee_of(pod)
            holds = any(nomination.nominee == nominee for nomination in nominations)
            demand = replace(demand, priority=priority_of(pod), nominee=nominee if holds else None)
        return demand

    def _reads(self, demand: Demand) -> Reads:
        return reads_of(demand, self._policy, zones=self.fleet.zones_matter(demand))

    def _new_class_index(self, reads: Reads) -> NodeClassIndex:
        aliases, policy = self._settings.locality_aliases, self._policy
        folds = policy.order is not Order.LISTED
        return NodeClassIndex(self.fleet, reads, aliases, policy.among_equals, folds=folds)

    def _ranking(self, demand: Demand) -> Ranking:
        """Pods that differ only in CPU and memory share one, unless NUMA zones matter."""
        zones, rankings = self.fleet.zones_matter(demand), self._rankings
        demand = demand if zones else without_amounts(demand)
        if ranking := rankings.get(key := (demand, zones)):
            rankings.move_to_end(key)
            return ranking
        verdicts = sum(len(each.quick) for each in rankings.values())
        while verdicts > MAX_VERDICTS or len(rankings) >= MAX_RANKINGS:
            verdicts -= len(rankings.popitem(last=False)[1].quick)
        reads = self._reads(demand)
        fitter = NodeFitter(demand, self._policy)
        return rankings.setdefault(
            key, Ranking(self.fleet, self._class_index(reads), reads, fitter)
        )

    def _chooser(self, demand: Demand, among: Collection[str] | None) -> NodeChooser:
        return NodeChooser(
            self._ranking(demand), NodeFitter(demand, self._policy), self._shortages, among
        )

    def _new_pod_counter(self, demand: Demand) -> PodCounter:
        class_index = self._class_index(self._reads(demand))
        return PodCounter(self.fleet, class_index, NodeFitter(demand, self._policy))

    def _new_capacity_index(self, demand: Demand, evictable: Evictable) -> CapacityIndex:
        pod_counter = self.pod_counter(demand)
        return CapacityIndex(
            self.fleet, pod_counter, self._node_capacities(pod_counter.class_index, evictable)
        )

    def _best(
        self, demand: Demand, among: Collection[str] | None, explains: bool
    ) -> Choice | list[Missed]:
        if (name := demand.rules.only_node()) is not None:
            if among is not None and name not in among:
                return [Missed(_ELSEWHERE, len(among), name)]
            verdict = self._on_node(demand, name, FULL_STEPS)
            return (
                Choice(name, verdict, 0) if isinstance(verdict, Fit) else [Missed(verdict, 1, name)]
            )
        chooser = self._chooser(demand, among)
        if (found := chooser.best()) is None:
            return chooser.missed(with_short=explains)
        uses_network = chooser.uses_network(found.node)
        if found.fit.found.settled and not uses_network:
            return found
        verdict = self._on_node(demand, found.node, FULL_STEPS)
        if isinstance(verdict, Fit):
            return found._replace(fit=verdict)
        return [Missed(verdict, 1, found.node)] if uses_network else found

    def _view(self, demand: Demand, node_info: NodeInfo) -> tuple[NodeFitter, NodeState]:
        state = self._class_index(self._reads(demand)).state_of(node_info)
        anchors = 0
        if demand.anchors and demand.rules.only_node():
            anchors = mask_of(
                each.id in demand.anchors for each in self.fleet.devices_of(node_info)
            )
        return NodeFitter(demand, self._policy, anchors), state

    def _on_node(self, demand: Demand, name: str, steps: int) -> Fit | Miss:
        node_info = self.fleet.nodes.get(name)
        if not (node_info and node_info.exists):
            return Miss(Category.NO_NODES, f"there is no node {name}")
        fitter, state = self._view(demand, node_info)
        return fitter.verdict(state, state.network_devices.usage(self.fleet.holdings), steps)[0]

    def _checked(self, demand: Demand, node: str, allocations: Sequence[Allocation]) -> Fit | Miss:
        node_info = self.fleet.nodes.get(node)
        if not (node_info and node_info.exists):
            return _UNKNOWN_NODE
        if not all(selects(each.node_selector, node_info.labels) for each in allocations):
            return Miss(Category.BAD_POD, "an allocation's nodeSelector excludes the node")
        fitter, state = self._view(demand, node_info)
        entry = fitter.enter(state, state.network_devices.usage(self.fleet.holdings))
        if isinstance(entry, Miss):
            return entry
        task, parts = split.as_given(fitter.task(state), state.device_view, allocations)
        devices = self.fleet.devices_of(node_info)
        found = checking.check(task, state.device_view, entry.usage, devices, parts)
        return found if isinstance(found, Miss) else fitter.fit(state, entry, found)

    def _refusal(
        self, pod: Pod, demand: Demand, claims: Sequence[ResourceClaim], missed: list[Missed]
    ) -> Unplaced:
        if not missed:
            return Unplaced("no nodes", "There are no nodes.", demand, Category.NO_NODES.value)
        causes = [self._with_real_numbers(demand, each) for each in explain.by_cause(missed)]
        names = [claim.metadata.name for claim in claims if not claim.status.allocation]
        confined = explain.confinements(self.fleet, pod, claims)
        return Unplaced(
            "; ".join(sorted({each.miss.cause for each in causes})),
            "\n".join([explain.why_not(self.fleet, demand, names, causes), *confined]),
            demand,
            causes[0].miss.category.value,
        )

    def _with_real_numbers(self, demand: Demand, missed: Missed) -> Missed:
        """A miss was found on a folded state, or on a stand-in for network-attached devices."""
        if not missed.miss.held:
            return missed
        real = self._on_node(demand, missed.example, QUICK_STEPS)
        same = isinstance(real, Miss) and real.cause == missed.miss.cause
        unnamed = replace(missed.miss, held=0)
        return missed._replace(miss=real if same and isinstance(real, Miss) else unnamed)

    def _placement(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        demand: Demand,
        choice: Choice,
        given: Sequence[Allocation] = (),
    ) -> Placement:
        fleet, (node, fit, rivals) = self.fleet, choice
        node_info, classes = fleet.nodes[node], fleet.classes.by_name
        devices = fleet.devices_of(node_info)
        chosen = [(pick, devices[pick.device]) for pick in fit.option.picks]
        allocations = []
        for index, claim in enumerate(each for each in claims if not each.status.allocation):
            own = [each for each in chosen if each[0].claim == index]
            allocations.append(
                allocation(claim.spec.devices, claim.metadata.uid, own, node, classes)
            )
        made = None
        if own := [each for each in chosen if each[0].claim == len(allocations)]:
            made = self._extended_claim(pod, [pick for pick, _ in own])
            allocations.append(allocation(made[0], pod.metadata.uid, own, node, classes))
        allocations = admission.with_cpus(
            given or allocations, account := fleet.numa_accounts.of(node)
        )
        remarks = explain.zones(allocations, fit.pinned, account.usage()) if account.nrt else []
        assigned = qos.assigned(pod, overlaid(*node_info.qos_offers)) if demand.qos else None
        remarks += explain.classes(assigned) if assigned else ()
        charged: tuple[NodeAllocatableClaimStatus, ...] = ()
        if fleet.has_node_charges:
            fresh = iter(allocations)
            own_claims = [*claims, ResourceClaim()]  # the last is for extended resources
            met = [(claim, claim.status.allocation or next(fresh, None)) for claim in own_claims]
            charged = tuple(node_claims.statuses(fleet, pod, met))
        extended = made and ExtendedClaim(made[0], allocations.pop(), made[1])

        alignment, places = fit.found.alignment, []
        if alignment.level:
            device_set = fleet.device_sets(node_info)[0]
            every = localities(device_set, self._settings.locality_aliases, node_info.layout)
            counted = {device.id for pick, device in chosen if not pick.subrequest.admin}
            counted.update(demand.anchors)
            places = [
                every[i] for i, device in enumerate(device_set.devices) if device.id in counted
            ]
        explanation = explain.why_there(
            node, rivals, self._policy.reason, chosen, places, alignment, fit.found.settled
        )
        aligned = str(alignment.level) if chosen or demand.anchors else ""
        return Placement(
            node,
            tuple(allocations),
            "\n".join([explanation, *remarks]),
            aligned,
            extended,
            fit.pinned.shares() if fit.pinned.taken else (),
            assigned,
            charged,
        )

    def _extended_claim(
        self, pod: Pod, picks: Sequence[Pick]
    ) -> tuple[DeviceClaim, tuple[ContainerExtendedResourceRequest, ...]]:
        subrequests = {pick.subrequest.name: pick.subrequest for pick in picks}
        requests = (
            DeviceRequest(
                name, ExactRequest(subrequest.device_class, (), "ExactCount", subrequest.count or 1)
            )
            for name, subrequest in subrequests.items()
        )
        mappings = (
            ContainerExtendedResourceRequest(container, request.resource, request.name)
            for request in extended_requests(pod.spec, self.fleet.classes.by_resource)
            if request.name in subrequests
            for container in request.containers
        )
        return DeviceClaim(tuple(requests)), tuple(mappings)


_UNKNOWN_NODE = Miss(Category.NO_NODES, "the node is not known")
_ELSEWHERE = Miss(Category.NODE_RULES, "out of reach of a claim that is already allocated")


def _over_quota(excess: Excess) -> Unplaced:
    return Unplaced(excess.cause, excess.explanation, None, Category.QUOTA.value)


def _verdict(fit: Fit) -> Verdict:
    return Verdict(fit.found.rank, fit.score[len(fit.found.rank) :])
