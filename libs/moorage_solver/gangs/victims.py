"""Finds the cheapest victims on one node, or in one domain."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage_solver.effort import COUNTING, VACATING
from moorage_solver.fleet.evictable import Candidates, Takings
from moorage_solver.fleet.overlay import Overlay
from moorage_solver.fleet.placed_pods import LEAVING, EvictionUnit
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import MOST_COUNTED, Placements, Scope
from moorage_solver.pods.standing import node_of

MOST_VICTIMS = 4_096  # pods in one decision, whose record has a limit
FEW_UNITS = 12  # of which every set is compared

# How many victims are DaemonSets'; their price; their priorities, the highest first; their devices.
Cost = tuple[int, int, list[int], int]


class PreemptionPlan(NamedTuple):
    """The pods that must go, and where the preemptor goes then."""

    victims: list[EvictionUnit]  # with those that are leaving anyway
    placements: Placements  # once they have gone


class Site:
    """One site, a node or a domain, on which victims are tried.

    Counting picks them. Only if the gang then cannot be placed does each step try to place it.
    """

    def __init__(
        self,
        gang: Gang,
        what_if: Overlay,
        scope: Scope,
        steps: Iterator[int],
        only: Candidates | None,
    ) -> None:
        self._only, self._takings = only, only.takings() if only else Takings()
        self._gang, self._what_if, self._scope, self._steps = gang, what_if, scope, steps
        self._pod_counters = [gang.placer.pod_counter(shape.own) for shape in gang.shapes]
        self._counts: dict[str, list[int]] = {}
        self._totals = [0] * len(gang.shapes)
        self._is_local = not any(
            gang.fleet.network_candidates(shape.demand) for shape in gang.shapes
        )
        self._gone: dict[object, EvictionUnit] = {}
        self._count(gang.fleet.nodes if scope is None else scope)

    def cheapest(
        self, units: Sequence[EvictionUnit], to_beat: Cost | None
    ) -> PreemptionPlan | None:
        """Return the cheapest victims among some, unless they cost at least `to_beat`."""
        for fits in (self._may_fit, self._fits) if self._is_local else (self._fits,):
            if (victims := self._fewest(units, fits)) is None:
                return None
            if to_beat and cost_of(victims) >= to_beat:
                return None
            if placements := self._place():
                return PreemptionPlan(victims, placements)
            for unit in victims:
                self._spare(unit)
        return None

    def _fewest(
        self, units: Sequence[EvictionUnit], fits: Callable[[], bool]
    ) -> list[EvictionUnit] | None:
        """Return victims of which none could be spared, and leave them absent."""
        count = pods = 0
        is_barred = False  # what did so far may not go together
        while True:
            while is_barred or not fits():
                is_spent = pods > 2 * MOST_VICTIMS or self._gang.placer.effort.is_spent
                if count == len(units) or is_spent:
                    return None
                is_barred, count = False, min(len(units), max(FEW_UNITS, 2 * count))
                pods = sum(len(each.pods) for each in units[:count])
                for unit in units[:count]:
                    if unit.key not in self._gone:
                        self._evict(unit)
            victims = self._needed(units[:count], fits)
            if not (is_barred := any(map(self._takings.overdraws, victims))):
                return victims if sum(len(each.pods) for each in victims) <= MOST_VICTIMS else None

    def _needed(
        self, units: Sequence[EvictionUnit], fits: Callable[[], bool]
    ) -> list[EvictionUnit]:
        """Let all of some absent pods come back that can, and return the rest."""
        # The dearest are spared first, and of equals those that came last.
        order = sorted(units, key=_rank)[::-1]
        if len(units) <= FEW_UNITS and (best := self._cheapest_of(order, [], None, fits)):
            for unit in (each for each in order if each.key not in best[1]):
                self._spare(unit)
        for is_urgent in (True, False) if self._only else (False,):
            for unit in order:
                if unit.key in self._gone and (not is_urgent or self._takings.overdraws(unit)):
                    self._spare(unit)
                    if not fits():
                        self._evict(unit)
        return [unit for unit in order if unit.key in self._gone]

    def _cheapest_of(
        self,
        undecided: Sequence[EvictionUnit],
        victims: list[EvictionUnit],
        best: tuple[Cost, set[object]] | None,
        fits: Callable[[], bool],
    ) -> tuple[Cost, set[object]] | None:
        """Return the cheapest set that has `victims` and some of `undecided`, or else `best`.

        The gang fits with all of both lists absent. They are so at the call, and again after it.
        """
        cost = cost_of(victims)
        if (best and cost >= best[0]) or next(self._steps, None) is None:
            return best
        if self._only and not self._only.permit(victims):
            return best
        if not undecided:
            return cost, {each.key for each in victims}
        unit, rest = undecided[0], undecided[1:]
        if not unit.is_leaving:
            self._spare(unit)
            if fits():
                best = self._cheapest_of(rest, victims, best, fits)
            self._evict(unit)
        return self._cheapest_of(rest, [*victims, unit], best, fits)

    def _evict(self, unit: EvictionUnit) -> None:
        self._gone[unit.key] = unit
        self._takings.add(unit, 1)
        self._what_if.depart(unit.pods)
        self._recount(unit)

    def _spare(self, unit: EvictionUnit) -> None:
        del self._gone[unit.key]
        self._takings.add(unit, -1)
        self._what_if.come_back(unit.pods)
        self._recount(unit)

    def _recount(self, unit: EvictionUnit) -> None:
        each_pod = VACATING + COUNTING * len(self._gang.shapes)
        self._gang.placer.effort.spend(each_pod * len(unit.pods))
        nodes = {near for pod in unit.pods.values() for near in self._gang.fleet.near(node_of(pod))}
        self._count(nodes if self._scope is None else nodes & self._scope)

    def _count(self, nodes: Iterable[str]) -> None:
        if not self._is_local:
            return
        gang = self._gang
        for node in nodes:
            counts = [
                gang.most(shape, pod_counter.count_on(node, min(len(shape.members), MOST_COUNTED)))
                if shape.allows(node)
                else 0
                for shape, pod_counter in zip(gang.shapes, self._pod_counters, strict=True)
            ]
            before = self._counts.get(node) or [0] * len(counts)
            self._counts[node] = counts
            self._totals = [t + r - b for t, r, b in zip(self._totals, counts, before, strict=True)]

    def _may_fit(self) -> bool:
        pairs = zip(self._gang.shapes, self._totals, strict=True)
        return (
            sum(min(len(shape.members), n) for shape, n in pairs) >= self._gang.constraints.needed
        )

    def _fits(self) -> bool:
        is_hopeful = not self._gang.is_spent and (not self._is_local or self._may_fit())
        return is_hopeful and self._place() is not None

    def _place(self) -> Placements | None:
        return self._gang.place_within(self._scope, self._gang.constraints.needed)


def _rank(unit: EvictionUnit) -> tuple[int, ...]:
    if unit.is_leaving:
        return 0, 0, LEAVING
    return unit.is_daemon, unit.price, unit.priority, len(unit.pods), unit.devices


def cheapness(unit: EvictionUnit) -> tuple[tuple[int, ...], list[int]]:
    """Return the key that sorts the cheapest victim first, and of equals the youngest."""
    return _rank(unit), [-ord(letter) for letter in unit.born]


def cost_of(victims: Iterable[EvictionUnit]) -> Cost:
    """Return what it costs to evict these together."""
    evicted = [each for each in victims if not each.is_leaving]
    priorities = sorted((each.priority for each in evicted for _ in each.pods), reverse=True)
    daemons, price = sum(each.is_daemon for each in evicted), sum(each.price for each in evicted)
    return daemons, price, priorities, sum(each.devices for each in evicted)
