"""Which running pods to restart elsewhere so that a job fits, with the fewest devices among them.

The search for victims proposes them, by their devices and not by their priority, and each is then
given a place. That misses moves which make room for other moves. So where few pods can move at all,
every cheaper set is tried too, with all of its pods and the job placed in one search.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from moorage_ledger.planning import jobs
from moorage_ledger.planning.jobs import Job
from moorage_ledger.planning.report import Move
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.evictable import Evictable
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Placements
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.neighbour_rules import neighbour_rules
from moorage_solver.pods.standing import node_of

_MOST_ROUNDS = 16  # each without the pods that found no place in the one before
_FEW_UNITS = 20
_MOST_SETS = 3000
_ANY_PRIORITY = 2**31


class Moves(NamedTuple):
    """Pods that restart, and where they and the job that they make room for go."""

    units: Sequence[EvictionUnit]
    placed: Sequence[tuple[Job, Placements]]  # in the order in which they were placed

    @property
    def pods(self) -> dict[Key, Pod]:
        """The pods that restart."""
        return {key: pod for unit in self.units for key, pod in unit.pods.items()}

    @property
    def placements(self) -> Placements:
        """Where each pod goes."""
        return {key: each for _, own in self.placed for key, each in own.items()}

    def suppose(self, what_if: Overlay) -> None:
        """Carry the moves out in an overlay."""
        what_if.restart(self.pods)
        for job, placements in self.placed:
            job.arrive(what_if, placements)


class Mover:
    """Searches for moves under whatever overlay is open. No pod moves twice."""

    def __init__(self, state: State, staying: Collection[Key] = ()) -> None:
        self._state, self._placed = state, state.fleet.placed_pods
        self._whole = frozenset(self._placed.gangs)
        self._moved: list[EvictionUnit] = []
        self.units = [
            unit
            for unit in self._placed.units(self._placed.pods.items(), self._whole)
            if all(key not in staying and self._may_move(pod) for key, pod in unit.pods.items())
        ]

    def note(self, moves: Moves) -> None:
        """Take it that these moves are made, so that they count against their budgets."""
        self._moved += moves.units
        gone = {unit.key for unit in moves.units}
        self.units = [unit for unit in self.units if unit.key not in gone]

    def overdraws(self, units: Sequence[EvictionUnit]) -> bool:
        """Tell whether a disruption budget would not allow these to restart as well."""
        return any(self._state.fleet.budgets.overdrawn_by([*self._moved, *units]))

    def room_for(self, job: Job) -> Moves | None:
        """Return the cheapest moves that were found to let a job in. They may be none at all."""
        if placements := job.place(self._state):
            return Moves((), [(job, placements)])
        found = self._by_victims(job)
        return self._by_trying_all(job, found) if len(self.units) <= _FEW_UNITS else found

    def _may_move(self, pod: Pod) -> bool:
        has_controller = any(each.controller is not False for each in pod.metadata.owner_references)
        return has_controller and jobs.can_restart(self._state, pod)

    def _by_victims(self, job: Job) -> Moves | None:
        state = self._state
        staying = self._placed.pods.keys() - {
            key for unit in self._with_a_place() for key in unit.pods
        }
        for _ in range(_MOST_ROUNDS):
            gang = Gang(state.placer, job.members, job.constraints)
            evictable = Evictable(
                _ANY_PRIORITY,
                kept=gang.kept,
                protected=frozenset(staying),
                whole=self._whole,
                by_devices=True,
            )
            with state.effort.of_a_decision():
                plan = preemption.within_budgets(gang, evictable, self._moved)
            if plan is None:
                return None
            found = self._with_places(plan.victims, job, plan.placements)
            if isinstance(found, Moves):
                return found
            staying.update(found.pods)
        return None

    def _with_a_place(self) -> Iterator[EvictionUnit]:
        """Yield the units whose pods would each fit on some node as it is."""
        state, fits = self._state, dict[Demand, bool]()
        for unit in self.units:
            if len(unit.pods) == 1:
                [(_, pod, own, *_)] = jobs.restarted_members(state, unit.pods)
                if not isinstance(demand := state.placer.demand(pod, list(own.values())), Demand):
                    continue
                if demand not in fits:
                    fits[demand] = any(state.placer.nodes_for(pod, list(own.values())))
                if not fits[demand] and not any(neighbour_rules(pod)):
                    continue
            yield unit

    def _with_places(
        self, units: Sequence[EvictionUnit], job: Job, placements: Placements
    ) -> Moves | EvictionUnit:
        """Return the moves, or else the first unit that finds no place. The largest go first."""
        moves = Moves(units, placed := [(job, placements)])
        with overlay(self._state.fleet) as what_if:
            moves.suppose(what_if)
            for unit in sorted(units, key=lambda each: -each.devices):
                mover = jobs.restarted(self._state, unit.pods, what_if)
                if (own := mover.place(self._state)) is None:
                    return unit
                mover.arrive(what_if, own)
                placed.append((mover, own))
        return moves

    def _by_trying_all(self, job: Job, best: Moves | None) -> Moves | None:
        if best is None and self._jointly(job, self.units) is None:
            return None
        looks = {unit.key: self._looks(unit) for unit in self.units}
        tried = set[Hashable]()
        for units in islice(_cheapest_first(self.units), _MOST_SETS):
            if best and cost(units) >= cost(best.units):
                break
            alike = frozenset(Counter(looks[unit.key] for unit in units).items())
            if alike not in tried and not self.overdraws(units):
                tried.add(alike)
                if found := self._jointly(job, units):
                    return found
        return best

    def _looks(self, unit: EvictionUnit) -> Hashable:
        """Return what is equal for pods on one node that could stand in for each other."""
        [(_, pod, own, *_), *others] = jobs.restarted_members(self._state, unit.pods)
        if others or own or unit.gang:  # which of a node's devices a claim holds may matter
            return unit.key
        labels = frozenset(pod.metadata.labels.items())
        return node_of(unit.pods[unit.key]), self._state.placer.demand(pod, []), labels

    def _jointly(self, job: Job, units: Sequence[EvictionUnit]) -> Moves | None:
        state = self._state
        with overlay(state.fleet) as what_if:
            what_if.restart(Moves(units, ()).pods)
            if not job.place(state):
                return None
            everyone = jobs.together(
                [job, *(jobs.restarted(state, u.pods, what_if) for u in units)]
            )
            placements = everyone.place(state)
        return Moves(units, [(everyone, placements)]) if placements else None


def listed(state: State, moves: Moves) -> list[Move]:
    """Return each pod that restarts, with its two nodes. Call it before they are carried out."""
    placements, placed = moves.placements, state.fleet.placed_pods
    return [
        Move(key.path, node_of(pod), placements[key].node, placed.devices_of([pod]))
        for key, pod in moves.pods.items()
    ]


def cost(units: Collection[EvictionUnit]) -> tuple[int, int]:
    """Return how many devices and how many pods would restart."""
    return sum(each.devices for each in units), sum(len(each.pods) for each in units)


def _cheapest_first(units: Sequence[EvictionUnit]) -> Iterator[list[EvictionUnit]]:
    """Yield every set that is not empty. Each leads to two: with its last replaced, or one more."""
    order = sorted(units, key=lambda unit: cost([unit]))
    heap: list[tuple[tuple[int, int], tuple[int, ...]]] = [(cost(order[:1]), (0,))] if order else []
    while heap:
        chosen = heappop(heap)[1]
        yield [order[at] for at in chosen]
        if (after := chosen[-1] + 1) < len(order):
            for more in (*chosen[:-1], after), (*chosen, after):
                heappush(heap, (cost([order[at] for at in more]), more))
