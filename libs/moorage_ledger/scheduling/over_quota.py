"""Victims for a pod or a gang that would exceed a quota or a limit, to which they count too."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause
from moorage_schemas.meta import Key
from moorage_solver.effort import VACATING
from moorage_solver.fleet.evictable import Evictable, Takings
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Placements
from moorage_solver.gangs.victims import MOST_VICTIMS, PreemptionPlan, cheapness
from moorage_solver.pods.demand import ABOVE_ALL
from moorage_solver.pods.standing import priority_of


def shortfall(state: State, gang: Gang) -> Cause | None:
    """Return why the members that are needed could not all be placed, wherever they went."""
    members = gang.members[: gang.constraints.needed]
    claims = {key: claim for member in members for key, claim in member.claims.items()}
    return state.fleet.quotas.shortfall([each.pod for each in members], claims.values())


def victims_for(state: State, gang: Gang, evictable: Evictable) -> PreemptionPlan | None:
    """Return who must go so that the gang is within its quotas, and has room as well."""
    # First a gang gives only the members that it can spare, and then gangs go whole.
    ways = [frozenset[Key]()]
    if gangs := state.fleet.placed_pods.gangs:
        ways.append(frozenset(gangs))
    for whole in ways:
        own = evictable._replace(whole=whole)
        with overlay(state.fleet), ExitStack() as stack:
            search = _Search(state, gang, own)
            stack.callback(search.undo)
            if plan := search.plan(_units(state, gang, own)):
                return plan
    return None


def _units(state: State, gang: Gang, evictable: Evictable) -> list[EvictionUnit]:
    """Return the pods that may go, the cheapest first."""
    placed, namespace = state.fleet.placed_pods, gang.members[0].key.namespace
    if evictable.only:
        keys: Iterable[object] = {*evictable.only.ranks, *placed.leaving}
        evictable = evictable._replace(ceiling=ABOVE_ALL, leaving_below=ABOVE_ALL)
    else:
        keys, priority = state.contents[namespace], min(priority_of(m.pod) for m in gang.members)
        evictable = evictable._replace(ceiling=priority - 1, leaving_below=priority)
    pods = [(key, placed.pods[key]) for key in placed.pods.keys() & keys]
    return sorted(evictable.among(placed.units(pods, evictable.whole)), key=cheapness)


class _Search:
    """Takes pods away until the quota has room and then until a node has, and spares the rest."""

    def __init__(self, state: State, gang: Gang, evictable: Evictable) -> None:
        self._state, self._gang, self._evictable = state, gang, evictable
        self._takings = evictable.only.takings() if evictable.only else Takings()
        # Each has an overlay of its own, so that it can come back alone.
        self._gone: dict[object, tuple[EvictionUnit, Overlay]] = {}

    def plan(self, units: Sequence[EvictionUnit]) -> PreemptionPlan | None:
        if not self._get_within(units):
            return None
        if not self._place():
            if (more := preemption.cheapest_victims(self._gang.anew(), self._evictable)) is None:
                return None
            for unit in (each for each in more.victims if each.key not in self._gone):
                self._take(unit)
        for unit in sorted(self._victims(), key=cheapness, reverse=True):
            self._spare(unit)
            if shortfall(self._state, self._gang) or not self._place():
                self._take(unit)
        victims, placements = self._victims(), self._place()
        is_too_many = any(map(self._is_too_many, victims))
        return PreemptionPlan(victims, placements) if placements and not is_too_many else None

    def undo(self) -> None:
        for unit in reversed(self._victims()):
            self._spare(unit)

    def _get_within(self, units: Sequence[EvictionUnit]) -> bool:
        """Take each unit that lessens the shortfall. One quota may hide another, so go round."""
        short, gone_before = shortfall(self._state, self._gang), -1
        while short and len(self._gone) > gone_before:
            gone_before = len(self._gone)
            for unit in (each for each in units if each.key not in self._gone):
                if not self._state.effort.spend(4 * VACATING * len(unit.pods)):
                    return False
                self._take(unit)
                after = shortfall(self._state, self._gang)
                if after == short or self._is_too_many(unit):
                    self._spare(unit)
                elif (short := after) is None:
                    break
        return short is None and sum(len(each.pods) for each in self._victims()) <= MOST_VICTIMS

    def _is_too_many(self, unit: EvictionUnit) -> bool:
        is_spare = unit.gang and unit.key != unit.gang
        breaks = is_spare and unit.gang in self._state.fleet.placed_pods.broken_by(self._victims())
        return bool(breaks) or self._takings.overdraws(unit)

    def _place(self) -> Placements | None:
        placed = self._gang.anew().place()
        return placed.placements if placed else None

    def _victims(self) -> list[EvictionUnit]:
        return [unit for unit, _ in self._gone.values()]

    def _take(self, unit: EvictionUnit) -> None:
        self._gone[unit.key] = unit, (what_if := Overlay(self._state.fleet, self._evictable.kept))
        self._takings.add(unit, 1)
        what_if.restart(unit.pods)

    def _spare(self, unit: EvictionUnit) -> None:
        self._gone.pop(unit.key)[1].undo()
        self._takings.add(unit, -1)
