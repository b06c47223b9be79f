"""Chooses the victims: whom to evict so that a pod or a gang fits.

A DaemonSet's pod is looked at only if all others together are not enough. A disruption budget is
overdrawn only if no other victims would do, and a higher priority is touched only if all lower
ones are not enough. Of those sets the cheapest has the fewest pods of the highest
priority, then of the next, and then holds the fewest devices; the youngest go first. No victim
could be spared. The cheapest set is found for certain if there are few sites and few candidates
on each; otherwise the most promising are searched.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter

from moorage_solver.fleet.evictable import Evictable
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import LEAVING, EvictionUnit, PlacedPods
from moorage_solver.gangs import kinship
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Domain, Scope
from moorage_solver.gangs.victims import FEW_UNITS, Cost, PreemptionPlan, Site, cheapness, cost_of
from moorage_solver.pods.demand import ABOVE_ALL
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.capacity import CapacityIndex

_MOST_SITES = 16  # nodes for a pod, or domains for a gang, that are compared
_MOST_FAILED_SITES = 64
_COMPARING_STEPS = 2_000  # over all sites; after them each gets only the first set that is found


def cheapest_victims(gang: Gang, own: Evictable) -> PreemptionPlan | None:
    """Return the cheapest victims below the gang's lowest priority, or None if none would help.

    `own` says which pods are protected from it, and which claims it keeps.
    """
    for spares_daemons in (True, False) if gang.fleet.placed_pods.has_daemons else (False,):
        evictable = own._replace(spares_daemons=spares_daemons)
        if first := _with_gangs_intact(gang, evictable):
            return _kept_to_budgets(gang, evictable, first, _with_gangs_intact) or first
    return None


def within_budgets(
    gang: Gang, evictable: Evictable, earlier: Sequence[EvictionUnit]
) -> PreemptionPlan | None:
    """Return what `plan_without` does, unless that and some earlier victims overdraw a budget."""
    return _kept_to_budgets(gang, evictable, plan_without(gang, evictable), plan_without, earlier)


def _kept_to_budgets(
    gang: Gang,
    evictable: Evictable,
    plan: PreemptionPlan | None,
    search: Callable[[Gang, Evictable], PreemptionPlan | None],
    earlier: Sequence[EvictionUnit] = (),
) -> PreemptionPlan | None:
    """Search again for as long as a plan overdraws a budget, with what that allows to go."""
    budgets, placed = gang.fleet.budgets, gang.fleet.placed_pods.pods
    while plan and budgets and (overdrawn := list(budgets.overdrawn_by([*earlier, *plan.victims]))):
        staying = set(evictable.protected)
        for _, allowed, pods in overdrawn:
            going = {key for unit in earlier for key in unit.pods if key in pods}
            for unit in sorted(plan.victims, key=cheapness):
                if len(more := going | pods.intersection(unit.pods)) <= allowed:
                    going = more
            staying |= {key for key in pods - going if not placed[key].metadata.deletion_timestamp}
        evictable = evictable._replace(protected=frozenset(staying))
        is_affordable = gang.placer.effort.spend(len(overdrawn) * len(placed))
        plan = search(gang, evictable) if is_affordable else None
    return plan


def _with_gangs_intact(gang: Gang, evictable: Evictable) -> PreemptionPlan | None:
    if (first := of_lowest_priorities(gang, evictable)) is None:
        return None
    mended = (_mended(gang, evictable, first, way) for way in (_keeping_enough, _whole))
    return min(filter(None, mended), key=lambda plan: cost_of(plan.victims), default=None)


def _mended(
    gang: Gang,
    evictable: Evictable,
    plan: PreemptionPlan | None,
    way: Callable[[PlacedPods, Evictable, list[EvictionUnit]], Evictable],
) -> PreemptionPlan | None:
    """Search again for as long as a plan takes more single members than some gang can spare."""
    placed_pods = gang.fleet.placed_pods
    while plan and placed_pods.broken_by(plan.victims):
        evictable = way(placed_pods, evictable, plan.victims)
        plan = of_lowest_priorities(gang, evictable)
    return plan


def _whole(placed: PlacedPods, evictable: Evictable, victims: list[EvictionUnit]) -> Evictable:
    """The gangs that would be broken go whole, or not at all."""
    return evictable._replace(whole=evictable.whole | placed.broken_by(victims))


def _keeping_enough(
    placed: PlacedPods, evictable: Evictable, victims: list[EvictionUnit]
) -> Evictable:
    """The gangs that would be broken keep all but the cheapest of those victims."""
    staying = set(evictable.protected)
    for key in placed.broken_by(victims):
        own = (unit for unit in victims if unit.gang == key and not unit.is_leaving)
        going = {unit.key for unit in sorted(own, key=cheapness)[: placed.spare(key)]}
        staying |= placed.gangs[key].keys() - going
    return evictable._replace(protected=frozenset(staying))


def of_lowest_priorities(gang: Gang, own: Evictable) -> PreemptionPlan | None:
    """Return the cheapest victims whose highest priority, or rank, is as low as can be."""
    if own.only:
        priority, lower = ABOVE_ALL, sorted({0, *own.only.ranks.values()})
    else:
        priority = min(priority_of(each.pod) for each in gang.members)
        lower = sorted(each for each in gang.fleet.placed_pods.priorities if each < priority)
    own = own._replace(leaving_below=priority)
    ceilings = [LEAVING, *lower]

    def search(ceiling: int) -> _SiteSearch:
        return _SiteSearch(gang, own._replace(ceiling=ceiling))

    if not (lower and search(lower[-1]).has_sites()):
        return None
    # A higher ceiling only adds sites, and there may be thousands of priorities.
    lowest = bisect_left(ceilings, True, hi=len(lower), key=lambda at: search(at).has_sites())
    best, low, high = search(ceilings[lowest]).cheapest(), lowest + 1, len(ceilings)
    if best:
        return best
    while low < high and not gang.placer.effort.is_spent:
        middle = (low + high - 1) // 2
        if plan := search(ceilings[middle]).cheapest():
            best, high = plan, middle
        else:
            low = middle + 1
    return best


def plan_without(gang: Gang, evictable: Evictable) -> PreemptionPlan | None:
    """Return where the gang would go if such pods left by themselves, waiting for few of them."""
    return _SiteSearch(gang, evictable).cheapest()


class _SiteSearch:
    """Compares sites, given which pods may go."""

    def __init__(self, gang: Gang, evictable: Evictable) -> None:
        self._gang, self._evictable = gang, evictable
        self._fleet, self._placer = gang.fleet, gang.placer
        # Evictions elsewhere seldom open these nodes, so they are looked at last.
        closed = [kinship.closed_nodes(gang.fleet, shape, gang.shapes) for shape in gang.shapes]
        self._closed = set.intersection(*closed) if closed else set()
        self._network_users: list[EvictionUnit] = []  # those that hold network-attached devices
        if any(self._fleet.network_candidates(shape.demand) for shape in gang.shapes):
            users = self._fleet.network_users().items()
            units = self._fleet.placed_pods.units(users, evictable.whole)
            self._network_users = evictable.among(units)

    def has_sites(self) -> bool:
        return next(self._sites(), None) is not None

    def cheapest(self) -> PreemptionPlan | None:
        best: tuple[Cost, PreemptionPlan] | None = None
        found, failed, steps = 0, 0, iter(range(_COMPARING_STEPS))
        for scope, units in self._sites():
            if not self._gang.count_within(scope):
                break
            with overlay(self._fleet, self._evictable.kept) as what_if:
                site = Site(self._gang, what_if, scope, steps, self._evictable.only)
                plan = site.cheapest(units, best and best[0])
            if plan is None:
                if best is None:
                    failed += 1
            elif best is None or cost_of(plan.victims) < best[0]:
                best = cost_of(plan.victims), plan
            if best is not None:
                found += 1
            if found == _MOST_SITES or failed == _MOST_FAILED_SITES or self._gang.is_spent:
                break
        return best[1] if best else None

    def _sites(self) -> Iterator[tuple[Scope, list[EvictionUnit]]]:
        """Yield nodes or domains with the pods that may go there, the most promising first."""
        if not self._gang.has_enough:
            return
        if not self._network_users:
            yield from self._counted()
            return
        with overlay(self._fleet, self._evictable.kept) as what_if:
            for unit in self._network_users:
                what_if.depart(unit.pods)
            sites = list(islice(self._counted(), _MOST_FAILED_SITES))
        for scope, units in sites:
            yield scope, _distinct(chain(sorted(self._network_users, key=cheapness), units))

    def _counted(self) -> Iterator[tuple[Scope, list[EvictionUnit]]]:
        gang, constraints = self._gang, self._gang.constraints
        if (own := gang.indexes(self._evictable)) is None:
            return
        whole = [
            capacity_index
            if shape.own == shape.demand
            else self._placer.capacity_index(shape.demand, self._evictable)
            for shape, capacity_index in zip(gang.shapes, own, strict=True)
        ]
        domains = gang.domains(own, constraints.require)
        if len(gang.members) == 1:
            allowed = domains[0].nodes if len(domains) == 1 else _union(d.nodes for d in domains)
            for node in self._promising(own[0], allowed):
                if gang.shapes[0].allows(node):
                    yield frozenset([node]), sorted(own[0].open[node].units, key=cheapness)
            return
        if constraints.prefer:  # first, so that they win where the cost is the same
            preferred = gang.domains(own, constraints.require, constraints.prefer)
            yield from islice(self._in_domains(preferred, own, whole), _MOST_SITES // 2)
        yield from self._in_domains(domains, own, whole)

    def _in_domains(
        self, domains: list[Domain], own: list[CapacityIndex], whole: list[CapacityIndex]
    ) -> Iterator[tuple[Scope, list[EvictionUnit]]]:
        sites = []
        for domain in domains:
            if self._gang.may_fit(own, domain.nodes, self._gang.constraints.needed):
                units = self._candidates(dict.fromkeys([*whole, *own]), domain.nodes)
                if units or self._network_users:
                    sites.append((self._estimate(own[0], domain.nodes), domain.nodes, units))
        for _, scope, units in sorted(sites, key=lambda site: site[0]):
            yield scope, units

    def _promising(self, capacity_index: CapacityIndex, scope: Scope) -> Iterator[str]:
        """Yield by turns the node with the fewest pods to evict, and that with the most free."""
        node_capacities = [
            (node in self._closed, each.weight, -each.spare, node)
            for node, each in capacity_index.open.items()
            if (each.units or self._network_users) and (scope is None or node in scope)
        ]
        orders = sorted(node_capacities), sorted(node_capacities, key=itemgetter(0, 2, 1, 3))
        with_room = ((node for *_, node in order if capacity_index.count(node)) for order in orders)
        seen = set()
        for node in chain.from_iterable(zip(*with_room, strict=True)):
            if node not in seen:
                seen.add(node)
                yield node

    def _lightest(self, capacity_index: CapacityIndex, scope: Scope) -> Iterator[str]:
        nodes = capacity_index.open.keys() if scope is None else capacity_index.open.keys() & scope
        order = sorted((n in self._closed, capacity_index.open[n].weight, n) for n in nodes)
        return (node for *_, node in order if capacity_index.count(node))

    def _estimate(self, capacity_index: CapacityIndex, scope: Scope) -> tuple[int, int]:
        needed, highest, total = self._gang.constraints.needed, 0, 0
        for node in self._lightest(capacity_index, scope):
            weight = capacity_index.open[node].weight
            highest, total = highest + weight[0], total + weight[1]
            if (needed := needed - capacity_index.count(node, min(needed, 16))) <= 0:
                break
        return highest, total

    def _candidates(
        self, capacity_indexes: Iterable[CapacityIndex], scope: Scope
    ) -> list[EvictionUnit]:
        """Return the pods of the lightest nodes, about two nodes for each member."""
        # Of listed pods only so many may go together, and the lightest may all be of one kind.
        most = None if self._evictable.only else 2 * len(self._gang.members) + FEW_UNITS
        node_capacities = (
            (capacity_index.open[node] for node in self._lightest(capacity_index, scope))
            for capacity_index in capacity_indexes
        )
        taken = (islice((each for each in own if each.units), most) for own in node_capacities)
        every = chain.from_iterable(taken)
        return _distinct(unit for each in every for unit in sorted(each.units, key=cheapness))


def _distinct(units: Iterable[EvictionUnit]) -> list[EvictionUnit]:
    return list({unit.key: unit for unit in units}.values())


def _union(scopes: Iterable[Scope]) -> frozenset[str]:
    return frozenset().union(*filter(None, scopes))
