"""Picks the best node for a pod. Everything that it keeps is a cache over the fleet."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas._core import Pod
from moorage_schemas._quantity import quantity
from moorage_schemas._resource import Allocation, ResourceClaim
from moorage_solver.allocation import allocation
from moorage_solver.demand import Demand, Unmeetable, demand_of
from moorage_solver.explain import Missed, why_not
from moorage_solver.fleet import Fleet
from moorage_solver.lens import Group, Lens, NodeState, Reads
from moorage_solver.requests import is_extended
from moorage_solver.search import Miss, Pick, search

MAX_LENSES = 16
MAX_RANKINGS = 512


class Placement(Struct, frozen=True):
    node: str
    allocations: tuple[Allocation, ...]  # for the claims that had none, in their order
    explanation: str


class Unplaced(Struct, frozen=True):
    cause: str  # stays the same while only the numbers in the explanation move
    explanation: str
    demand: Demand | None = None  # None if no change to a node could help


class _Fit(NamedTuple):
    score: tuple[int, ...]  # lower is better
    picks: tuple[Pick, ...]


class _Ranking:
    """One demand's verdict on every group, with the fitting ones in a heap."""

    def __init__(self, lens: Lens, judge: Callable[[NodeState], _Fit | Miss]) -> None:
        self.lens = lens
        self._judge = judge
        self._reset()

    def _reset(self) -> None:
        self._verdicts: dict[Group, _Fit | Miss] = {}
        self._heap: list[tuple[tuple[int, ...], str, int, Group, _Fit]] = []
        self._seen = 0

    def best(self) -> tuple[str, _Fit] | None:
        self.lens.refresh()
        if len(self._verdicts) + len(self._heap) > 8 * len(self.lens.groups) + 256:
            self._reset()  # mostly groups that are gone
        for group in self.lens.led_anew.since(self._seen):
            if group not in self._verdicts:
                self._verdicts[group] = self._judge(group.state)
            if isinstance(fit := self._verdicts[group], _Fit):
                heappush(self._heap, (fit.score, group.names[0], id(group), group, fit))
        self._seen = self.lens.led_anew.tick
        while self._heap:
            _, name, _, group, fit = self._heap[0]
            if group.names[:1] == [name]:
                return name, fit
            heappop(self._heap)
        return None

    def misses(self) -> list[Missed]:
        verdicts = ((self._verdicts[group], group.names) for group in self.lens.groups.values())
        return [Missed(miss, names) for miss, names in verdicts if isinstance(miss, Miss)]


class Placer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lens = lru_cache(MAX_LENSES)(lambda reads: Lens(fleet, reads))
        self._ranking = lru_cache(MAX_RANKINGS)(self._new_ranking)

    def place(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Placement | Unplaced:
        """Where the pod would go with all of its claims. Changes nothing."""
        try:
            demand = demand_of(pod, claims, self._fleet.classes)
        except Unmeetable as fault:
            return Unplaced(str(fault), str(fault))
        try:
            found = self._best(demand)
        except Unmeetable as fault:
            return Unplaced(str(fault), str(fault), demand)
        if isinstance(found, list):
            return Unplaced(*why_not(found), demand)
        node, fit = found
        devices = self._fleet.devices_of(self._fleet.machines[node])
        allocations = (
            allocation(
                claim,
                [(pick.ask, devices[pick.device]) for pick in fit.picks if pick.claim == index],
                node,
                self._fleet.classes,
            )
            for index, claim in enumerate(c for c in claims if not c.status.allocation)
        )
        return Placement(node, tuple(allocations), f"Placed on {node}.")

    def _best(self, demand: Demand) -> tuple[str, _Fit] | list[Missed]:
        if (name := demand.rules.only_node()) is None:
            ranking = self._ranking(demand)
            return ranking.best() or ranking.misses()
        machine = self._fleet.machines.get(name)
        if not (machine and machine.exists):
            return [Missed(Miss(f"there is no node {name}"), [name])]
        verdict = _judge(demand, self._lens(_reads(demand)).state_of(machine))
        return (name, verdict) if isinstance(verdict, _Fit) else [Missed(verdict, [name])]

    def _new_ranking(self, demand: Demand) -> _Ranking:
        return _Ranking(self._lens(_reads(demand)), lambda state: _judge(demand, state))


def _reads(demand: Demand) -> Reads:
    return Reads(None if demand.claims else frozenset(), demand.rules.reads())


def _judge(demand: Demand, state: NodeState) -> _Fit | Miss:
    if objection := demand.rules.objection(dict(state.labels), state.taints):
        return Miss(objection)
    free = dict(state.free)
    for name, amount in demand.requests:
        left = free.get(name, 0 if is_extended(name) else amount)
        if left < amount:
            detail = f"needs {quantity(amount)}; has {quantity(max(left, 0))} free"
            return Miss(f"not enough {name}", detail)
    picks = search(demand.claims, state.hardware, state.busy)
    if isinstance(picks, Miss):
        return picks
    return _Fit((len(state.hardware.devices) - state.busy.bit_count(),), picks)
