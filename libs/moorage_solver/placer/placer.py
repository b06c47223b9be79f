"""Picks the best node for a pod. Everything that it keeps is a cache over the fleet."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.causes import Cause, cause
from moorage_schemas.commands import Settings
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import (
    Allocation,
    ResourceClaim,
)
from moorage_solver.categories import Category
from moorage_solver.effort import Effort
from moorage_solver.fleet import node_claims
from moorage_solver.fleet.evictable import NOBODY, Evictable
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.placer import completion, why_not
from moorage_solver.placer.one_node import OneNode, devices_only
from moorage_solver.placer.rankings import Rankings
from moorage_solver.pods.demand import (
    ABOVE_ALL,
    BELOW_ALL,
    POLICY,
    Demand,
    Unmeetable,
    demand_of,
    without_amounts,
)
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import nominee_of, priority_of
from moorage_solver.ranking import neighbour_bars
from moorage_solver.ranking.capacity import CapacityIndex, NodeCapacities, PodCounter
from moorage_solver.ranking.named_devices import Narrowed
from moorage_solver.ranking.neighbour_bars import Bar
from moorage_solver.ranking.node_choice import GIVEN, SMALL_FLEET, Choice, Missed, NodeChooser
from moorage_solver.ranking.node_fit import Fit
from moorage_solver.ranking.policies import POLICIES
from moorage_solver.ranking.ranking import Ranking
from moorage_solver.ranking.shortages import Shortages
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.search import FULL_STEPS, QUICK_STEPS
from moorage_topology.kubelet.needs import pod_needs

MAX_CAPACITY_INDEXES = 512  # that of a pod which cannot be helped is all but empty
MAX_NODE_CAPACITIES = 32

_UNEXPLAINED = cause("no-node-fits")


class Waiver(NamedTuple):
    """Which held nodes a pod may use although they are held for others. By default none."""

    nominations: bool = False  # all of them
    nominees: frozenset[Key] = frozenset()  # those that are held for these


NO_WAIVER = Waiver()


class Verdict(NamedTuple):
    """How good a node is that fits. The lowest `rank` is the best, then the lowest `score`."""

    rank: tuple[int, ...]  # by alternatives, then by alignment
    score: tuple[int, ...]  # the policy's


class Placer:
    """Answers where one pod would go on the fleet as it stands, and never changes the fleet."""

    def __init__(
        self, fleet: Fleet, settings: Settings | None = None, effort: Effort | None = None
    ) -> None:
        """Raises `KeyError` if the settings name a policy that this release does not have."""
        self.fleet, self.effort = fleet, effort or Effort()
        self._settings = settings or Settings()
        self._rankings = Rankings(fleet, self._settings)
        self._shortages = Shortages(fleet)
        self._one_node = OneNode(fleet, self._rankings)
        self.pod_counter = lru_cache(MAX_CAPACITY_INDEXES)(self._new_pod_counter)
        self._capacity_index = lru_cache(MAX_CAPACITY_INDEXES)(self._new_capacity_index)
        self._node_capacities = lru_cache(MAX_NODE_CAPACITIES)(partial(NodeCapacities, fleet))

    def place(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        among: Collection[str] | None = None,
        *,
        within: Collection[str] | None = None,
        explains: bool = True,
        waiver: Waiver = NO_WAIVER,
    ) -> Placement | Unplaced:
        """Return where the pod would go with all of its claims, or why there is no such node.

        Nodes given as `among` are taken to have passed kube-scheduler's checks of selectors,
        affinity, taints, other pods and ordinary requests. Those given as `within` are not.
        """
        demand = self.demand(pod, claims, vetted=among is not None, waiver=waiver)
        if isinstance(demand, Unplaced):
            return demand
        if among is None and (bars := neighbour_bars.bars(self.fleet, pod)):
            found = self._best_despite(bars, demand, within, explains)
        else:
            found = self._best(demand, within if among is None else among, explains)
        if isinstance(found, list) and not explains:
            is_undecided = any(each.miss is UNDECIDED for each in found)
            return Unplaced(_UNEXPLAINED, demand, Category.UNDECIDED if is_undecided else "")
        if isinstance(found, list):
            return self._refusal(pod, demand, claims, found)
        placement = self._placement(pod, claims, demand, found)
        if excess := completion.over_quota(self.fleet, pod, claims, placement):
            return Unplaced(excess, None, Category.QUOTA.value)
        return placement

    def place_as(
        self, demand: Demand, pod: Pod, claims: Sequence[ResourceClaim], node: str
    ) -> Placement | None:
        """Place a pod on a node as if it had this demand for its claims. Quotas play no part."""
        if isinstance(fit := self._one_node.verdict(demand, node, FULL_STEPS), Miss):
            return None
        return self._placement(pod, claims, demand, Choice(node, fit, GIVEN))

    def might_fit(self, demand: Demand, node: str) -> bool:
        """Tell quickly whether a pod may fit on a node. It errs only towards yes."""
        verdict: Fit | Miss | None = None
        if (only := demand.rules.only_node()) or self.fleet.zones_matter(demand):
            if only in (None, node):
                verdict = self._one_node.verdict(demand, node, QUICK_STEPS)
        elif narrowed := self._rankings.narrowed(demand):
            if node in narrowed.nodes:
                verdict = self._one_node.verdict(without_amounts(demand), node, QUICK_STEPS)
        else:
            (ranking := self._rankings.of_fleet(demand)).catch_up()
            if node_class := ranking.class_index.class_of.get(node):
                verdict = ranking.quick.get(node_class, UNDECIDED)
        return isinstance(verdict, Fit) or verdict is UNDECIDED

    def capacity_index(self, demand: Demand, evictable: Evictable) -> CapacityIndex:
        """Return how many such pods each node would hold. It is invalid once the fleet changes."""
        if evictable.only:
            return self.capacity_index(demand, NOBODY).without(evictable)
        # One that is kept would not follow an overlay, the network-attached devices, or a named
        # device that moves to another node.
        is_narrowed = self._rankings.narrowed(demand) is not None
        if is_narrowed or self.fleet.overlays or self.fleet.network_candidates(demand):
            pod_counter = self.narrowed_counter(demand)
            node_capacities = NodeCapacities(self.fleet, pod_counter.class_index, evictable)
            capacity_index = CapacityIndex(self.fleet, pod_counter, node_capacities)
        else:
            capacity_index = self._capacity_index(demand, evictable)
        capacity_index.catch_up()
        return capacity_index

    def is_pinned(self, demand: Demand) -> bool:
        """Tell whether a demand names its host or its devices, so that few nodes are judged."""
        return bool(demand.rules.only_node() or self._rankings.narrowed(demand))

    def narrowed_counter(self, demand: Demand) -> PodCounter:
        """Return a pod counter whose node classes may leave out nodes that could hold no such pod.

        It is invalid once the fleet changes.
        """
        if (narrowed := self._rankings.narrowed(demand)) is None:
            return self.pod_counter(demand)
        class_index = self._rankings.of_nodes(demand, narrowed.nodes).class_index
        return PodCounter(self.fleet, class_index, self._rankings.fitter(demand))

    def nodes_for(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Iterator[str]:
        """Yield every node on which the pod would fit, the best first."""
        demand = self.demand(pod, claims, vetted=False)
        if isinstance(demand, Unplaced):
            return
        barred = self.barred(pod)
        if (only := demand.rules.only_node()) is not None:
            if only not in barred and isinstance(
                self._one_node.verdict(demand, only, FULL_STEPS), Fit
            ):
                yield only
            return
        among = self.fleet.domains.nodes - barred if barred else None
        chooser = self._chooser(demand, among, self._rankings.narrowed(demand))
        if chooser.best():
            judged = chooser.verdicts(one_will_do=True)
            for _, names in sorted((v.score, names) for v, names in judged if isinstance(v, Fit)):
                yield from names

    def fitting(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        nodes: Collection[str],
        *,
        vetted: bool = True,
    ) -> dict[Verdict, list[str]]:
        """Return which of some nodes fit. `vetted` ones have passed kube-scheduler's checks."""
        demand = self.demand(pod, claims, vetted=vetted)
        if isinstance(demand, Unplaced):
            return {}
        return self._fitting(demand, nodes if vetted else set(nodes) - self.barred(pod))

    def barred(self, pod: Pod) -> set[str]:
        """Return the nodes that affinity, spread or host ports keep a pod off."""
        return neighbour_bars.barred(neighbour_bars.bars(self.fleet, pod))

    def _fitting(self, demand: Demand, nodes: Collection[str]) -> dict[Verdict, list[str]]:
        if (only := demand.rules.only_node()) is not None:
            if only not in nodes:
                return {}
            judged = [(self._one_node.verdict(demand, only, FULL_STEPS), [only])]
        else:
            chooser = self._chooser(demand, nodes, self._rankings.narrowed(demand))
            judged = chooser.verdicts(one_will_do=False)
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
        *,
        vetted: bool = True,
    ) -> Placement | Unplaced:
        """Judge given allocations on a node. A `vetted` one has passed kube-scheduler's checks.

        They are for the claims that have none, and then for the extended resources, if any.
        The exact CPUs are chosen anew, so store the placement's allocations, not those given.
        """
        demand = self.demand(pod, claims, vetted=vetted)
        if isinstance(demand, Unplaced):
            return demand
        outcome = self._one_node.checked(demand, node, allocations)
        bars = [] if vetted else neighbour_bars.bars(self.fleet, pod)
        for bar in bars:
            if node in bar.nodes:
                outcome = Miss(Category.NEIGHBOURS, bar.cause)
        if isinstance(outcome, Miss):
            why = cause("on-node", node=node, reason=outcome.cause)
            return Unplaced(why, demand, outcome.category.value)
        return self._placement(pod, claims, demand, Choice(node, outcome, GIVEN), allocations)

    def demand(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        *,
        vetted: bool = False,
        waiver: Waiver = NO_WAIVER,
    ) -> Demand | Unplaced:
        """Return what the pod asks for, or why no node could help it.

        `vetted` leaves out the rules and requests that kube-scheduler has checked.
        """
        if self.fleet.workload_mix.weights is not self._rankings.weights and self._rankings.learn():
            self.pod_counter.cache_clear()
            self._capacity_index.cache_clear()
        if self.fleet.queues and (refusal := self.fleet.queues.refusal(pod)):
            return Unplaced(refusal, None, Category.BAD_POD.value)
        allowed = self.fleet.quotas.narrowed(pod, claims)
        if isinstance(allowed, Cause):
            return Unplaced(allowed, None, Category.QUOTA.value)
        try:
            demand = demand_of(pod, allowed, self.fleet.classes, vetted=vetted)
            if self.fleet.has_node_charges:
                demand = node_claims.completed(demand, self.fleet, pod, allowed)
        except Unmeetable as fault:
            why = fault.cause.with_details(*why_not.confinements(self.fleet, pod, claims))
            return Unplaced(why, None, fault.category.value)
        demand = self.fleet.domains.with_host(demand)
        if (policy := pod.metadata.annotations.get(POLICY)) not in (None, self._settings.policy):
            if policy not in POLICIES:
                choices = tuple(POLICIES)
                why = cause("bad-annotation", name=POLICY, value=repr(policy), choices=choices)
                return Unplaced(why, None, Category.BAD_POD.value)
            demand = replace(demand, policy=policy)
        if self.fleet.numa_accounts.topologies:
            demand = replace(demand, needs=pod_needs(pod.spec))
        return self._among_nominations(demand, pod, waiver)

    def _among_nominations(self, demand: Demand, pod: Pod, waiver: Waiver) -> Demand:
        """Return the demand with what decides which held nodes it may use."""
        nominations, queues = self.fleet.nominations, self.fleet.queues
        if waiver.nominations:
            return replace(demand, priority=ABOVE_ALL)
        if not nominations:
            return demand
        nominee, priority, passed = nominee_of(pod), priority_of(pod), waiver.nominees
        if queues:
            priority, passed = BELOW_ALL, passed | queues.outranked(pod, nominations)
        own = nominee if any(each.nominee == nominee for each in nominations) else None
        return replace(demand, priority=priority, nominee=own, passed=passed)

    def wrong_places(self, demand: Demand, pods: int) -> list[Cause]:
        """Say if the fleet has enough devices free for so many pods, but on too many nodes."""
        if demand.rules.only_node() or not (plural := why_not.plural_requests(demand)):
            return []
        narrowed = self._rankings.narrowed(demand)
        if narrowed and any(each in plural for each in narrowed.stand_in.subrequests()):
            narrowed = None  # that request names no devices, so all nodes may have some
        (ranking := self._ranking(devices_only(demand), narrowed)).catch_up()
        return list(why_not.wrong_places(self.fleet, demand, ranking, pods))

    def _ranking(self, demand: Demand, narrowed: Narrowed | None) -> Ranking:
        """Return the demand's ranking of the fleet, or of the few nodes that it is narrowed to."""
        rankings = self._rankings
        return rankings.of_nodes(demand, narrowed.nodes) if narrowed else rankings.of_fleet(demand)

    def _chooser(
        self, demand: Demand, among: Collection[str] | None, narrowed: Narrowed | None
    ) -> NodeChooser:
        if narrowed and among is not None:
            among = [node for node in narrowed.nodes if node in among]
        ranking, fitter = self._ranking(demand, narrowed), self._rankings.fitter(demand)
        return NodeChooser(ranking, fitter, self._shortages, among)

    def _missed_elsewhere(
        self, demand: Demand, among: Collection[str] | None, narrowed: Narrowed
    ) -> list[Missed]:
        """Return why a demand misses the nodes that lack the devices which it names."""
        rankings = self._rankings
        ranking = rankings.of_stand_in(demand, narrowed)
        others = set(ranking.class_index.class_of if among is None else among) - narrowed.nodes
        chooser = NodeChooser(ranking, rankings.fitter(demand), self._shortages, others)
        bare = narrowed._replace(stand_in=devices_only(narrowed.stand_in))
        by_devices = partial(rankings.of_stand_in, devices_only(demand), bare)
        return chooser.missed() + chooser.lacking(by_devices)

    def _new_pod_counter(self, demand: Demand) -> PodCounter:
        return PodCounter(self.fleet, self._rankings.classes(demand), self._rankings.fitter(demand))

    def _new_capacity_index(self, demand: Demand, evictable: Evictable) -> CapacityIndex:
        pod_counter = self.pod_counter(demand)
        return CapacityIndex(
            self.fleet, pod_counter, self._node_capacities(pod_counter.class_index, evictable)
        )

    def _best_despite(
        self, bars: list[Bar], demand: Demand, within: Collection[str] | None, explains: bool
    ) -> Choice | list[Missed]:
        """A bar is given as the cause only for nodes that would otherwise do."""
        nodes = set(self.fleet.domains.nodes if within is None else within)
        found = self._best(demand, nodes.difference(*(bar.nodes for bar in bars)), explains=False)
        if isinstance(found, Choice) or not explains:
            return found
        barred = neighbour_bars.barred(bars) & nodes
        suitable = set[str]().union(*self._fitting(demand, barred).values())
        is_pinned = suitable and demand.rules.only_node()
        others = [] if is_pinned else self._best(demand, nodes - suitable, explains=True)
        missed = others if isinstance(others, list) else found
        for bar in bars:
            if names := suitable.intersection(bar.nodes):
                missed.append(Missed(Miss(Category.NEIGHBOURS, bar.cause), len(names), min(names)))
                suitable -= names
        return missed

    def _best(
        self, demand: Demand, among: Collection[str] | None, explains: bool
    ) -> Choice | list[Missed]:
        if (name := demand.rules.only_node()) is not None:
            return self._one_node.as_only(demand, name, among, explains)
        narrowed = self._rankings.narrowed(demand)
        if not narrowed and (pinned := self._best_pinned(demand, among)):
            return pinned
        chooser = self._chooser(demand, among, narrowed)
        if (found := chooser.best()) is None:
            missed = chooser.missed()
            is_broken = any(entry.miss.category is Category.SELECTOR for entry in missed)
            if explains and not is_broken:
                missed += chooser.lacking(partial(self._ranking, devices_only(demand), narrowed))
                if narrowed:
                    missed += self._missed_elsewhere(demand, among, narrowed)
            return missed
        uses_network = chooser.uses_network(found.node)
        if found.fit.found.settled and not uses_network:
            return found
        verdict = self._one_node.verdict(demand, found.node, FULL_STEPS)
        if isinstance(verdict, Fit):
            return found._replace(fit=verdict)
        return [Missed(verdict, 1, found.node)] if uses_network else found

    def _best_pinned(self, demand: Demand, among: Collection[str] | None) -> Choice | None:
        """In a large fleet, pods that a kubelet pins share a ranking whatever their sizes."""
        if not demand.needs.containers or len(self.fleet.domains) <= SMALL_FLEET:
            return None
        bare = devices_only(demand)
        if self.fleet.zones_matter(bare) or self.fleet.network_candidates(bare):
            return None
        ranking, fitter = self._rankings.of_fleet(bare), self._rankings.fitter(demand)
        found = NodeChooser(ranking, fitter, self._shortages, among).best_admitted()
        return found if found and found.fit.found.settled else None

    def _refusal(
        self, pod: Pod, demand: Demand, claims: Sequence[ResourceClaim], missed: list[Missed]
    ) -> Unplaced:
        if not missed:
            return Unplaced(cause("no-nodes"), demand, Category.NO_NODES.value)
        causes = [
            self._one_node.with_real_numbers(demand, entry) for entry in why_not.by_cause(missed)
        ]
        why = why_not.no_node_fits(self.fleet, demand, why_not.claim_names(pod, claims), causes)
        notes = list(why_not.confinements(self.fleet, pod, claims))
        is_busy = any(entry.miss.category is Category.DEVICES_BUSY for entry in causes)
        if is_busy and not self.fleet.overlays:
            notes += self.wrong_places(demand, 1)
        return Unplaced(why.with_details(*notes), demand, causes[0].miss.category.value)

    def _placement(
        self,
        pod: Pod,
        claims: Sequence[ResourceClaim],
        demand: Demand,
        choice: Choice,
        given: Sequence[Allocation] = (),
    ) -> Placement:
        aliases = self._settings.locality_aliases
        reason = self._rankings.policy(demand.policy).reason
        return completion.placement(
            self.fleet, pod, claims, demand, choice, aliases=aliases, policy=reason, given=given
        )


def _verdict(fit: Fit) -> Verdict:
    return Verdict(fit.found.rank, fit.score[len(fit.found.rank) :])
