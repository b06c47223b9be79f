"""Waiting pods in lines by their shape, and which lines some freed nodes could help."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from moorage_ledger.state.draft import Wait
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.overlay import overlay
from moorage_solver.pods.demand import Demand, without_amounts
from moorage_solver.pods.pod_selectors import BySelector, PodSelector
from moorage_solver.pods.requests import Amounts
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.neighbour_bars import Relations

# A line that cannot be helped may yet wait for another cause by now. A few are asked in turn.
_RECHECKS_AT_ONCE = 8
_RECHECK_EVERY = 250  # milliseconds


class QueuePosition(NamedTuple):
    """The order of turns: the lowest comes first."""

    order: tuple[int, ...]  # as `precedence` has it
    key: Key
    priority: int


class _WaitQueue:
    __slots__ = ("needs", "neighbours", "positions")

    def __init__(self, needs: tuple[Demand, ...], neighbours: tuple[PodSelector, ...]) -> None:
        self.neighbours = neighbours  # the pods whose coming or going could help
        self.needs = needs  # only a node that would hold one of these can help; if none, any
        self.positions: list[QueuePosition] = []

    @property
    def priority(self) -> int:
        """That of the first in line."""
        return self.positions[0].priority


class WaitQueues:
    """Every line of pods that share their fate, indexed by what could help each line."""

    def __init__(self, state: State) -> None:
        self._state = state
        # The next to be rechecked comes first.
        self._lines: OrderedDict[Hashable, _WaitQueue] = OrderedDict()
        self._open: set[_WaitQueue] = set()  # that have no needs
        self._by_need: dict[Amounts, dict[Demand, set[_WaitQueue]]] = {}
        self._by_priority: dict[int, set[_WaitQueue]] = {}  # of the first in line
        self._by_neighbour: BySelector[set[_WaitQueue]] = BySelector()
        self._rechecked = 0

    def join(self, wait: Wait, position: QueuePosition) -> None:
        """Put a pod or a gang into the line in which it waits for room."""
        if line := self._lines.get(wait.room_for):
            self._unfile(line)
            line.needs = wait.needs if wait.needs == line.needs else ()
        else:
            line = self._lines[wait.room_for] = _WaitQueue(wait.needs, wait.neighbours)
        insort(line.positions, position)
        self._file(line)

    def leave(self, name: Hashable, position: QueuePosition) -> list[Key]:
        """Take a pod or a gang out of its line, and return the one behind it, if any."""
        self._unfile(line := self._lines[name])
        del line.positions[at := bisect_left(line.positions, position)]
        if line.positions:
            self._file(line)
        else:
            del self._lines[name]
        return [each.key for each in line.positions[at : at + 1]]

    def firsts(self, freed: Collection[str] | None, now: int) -> list[Key]:
        """Return the first of each line that is worth a try, given the nodes `freed`.

        None says that anything may have changed.
        """
        if freed is None or self._state.fleet.nominations:
            return [line.positions[0].key for line in self._lines.values()]
        lines = self._open.union(self._rechecks(now), *map(self._helped_by, freed))
        lines.update(*map(self._helped_by_evictions, freed))
        return [line.positions[0].key for line in lines]

    def firsts_minding(self, pod: Pod) -> set[Key]:
        """Return the first of each line whose rules are about this pod."""
        if not self._by_neighbour.items:
            return set()
        found = self._by_neighbour.matching(pod, self._state.fleet.neighbours.namespace_labels(pod))
        return {line.positions[0].key for _, lines in found for line in lines}

    def _helped_by_evictions(self, node: str) -> set[_WaitQueue]:
        """Return the lines that the node could help without its less urgent pods."""
        fleet, helped = self._state.fleet, set[_WaitQueue]()
        if (most_urgent := max(self._by_priority, default=None)) is None:
            return helped
        pods = fleet.in_the_way(node)
        lower = sorted(each for each in set(map(priority_of, pods.values())) if each < most_urgent)
        with overlay(fleet) as what_if:
            for ceiling in lower:
                what_if.depart({k: pod for k, pod in pods.items() if priority_of(pod) == ceiling})
                helped.update(each for each in self._helped_by(node) if each.priority > ceiling)
        return helped

    def _helped_by(self, node: str) -> Iterator[_WaitQueue]:
        if not self._by_need or (node_info := self._state.fleet.nodes.get(node)) is None:
            return
        free, holds = dict(node_info.free()), dict[Demand, bool]()
        for amounts, lines in self._by_need.items():
            for name, amount in amounts:
                if free.get(name, amount) < amount:
                    break
            else:
                for devices in lines:
                    if devices not in holds:
                        holds[devices] = self._state.placer.might_fit(devices, node)
                    if holds[devices]:
                        yield from lines[devices]

    def _rechecks(self, now: int) -> Iterator[_WaitQueue]:
        self._rechecked = max(self._rechecked, now - _RECHECKS_AT_ONCE * _RECHECK_EVERY)
        for _ in range(min(len(self._lines), (now - self._rechecked) // _RECHECK_EVERY)):
            self._rechecked += _RECHECK_EVERY
            self._lines.move_to_end(name := next(iter(self._lines)))
            yield self._lines[name]

    def _file(self, line: _WaitQueue) -> None:
        self._by_priority.setdefault(line.priority, set()).add(line)
        for amounts, devices in _parts(line):
            self._by_need.setdefault(amounts, {}).setdefault(devices, set()).add(line)
        if not line.needs:
            self._open.add(line)
        for selector in line.neighbours:
            if selector not in self._by_neighbour.items:
                self._by_neighbour.put(selector, set())
            self._by_neighbour.items[selector].add(line)

    def _unfile(self, line: _WaitQueue) -> None:
        self._open.discard(line)
        for selector in line.neighbours:
            self._by_neighbour.items[selector].remove(line)
            if not self._by_neighbour.items[selector]:
                self._by_neighbour.remove(selector)
        self._by_priority[priority := line.priority].remove(line)
        if not self._by_priority[priority]:
            del self._by_priority[priority]
        for amounts, devices in _parts(line):
            lines = self._by_need[amounts]
            lines[devices].remove(line)
            if not lines[devices]:
                del lines[devices]
            if not lines:
                del self._by_need[amounts]


def needs(
    state: State, namespace: str, demands: Collection[Demand], relations: Collection[Relations]
) -> tuple[Demand, ...]:
    """Return these demands, or none if what is freed on other nodes could help them too."""
    fleet = state.fleet
    is_open = fleet.quotas.limits(namespace) or any(map(fleet.network_candidates, demands))
    return (
        ()
        if is_open or any(each.matched_by or each.rules.selectors() for each in relations)
        else tuple(demands)
    )


def awaited(relations: Collection[Relations]) -> tuple[PodSelector, ...]:
    """Return the pods that may open nodes to these by coming. Any that goes makes room anyway."""
    rules = (rule for each in relations for rule in (each.rules.affinity, *each.rules.spreads))
    return tuple(dict.fromkeys(rule.selector for rule in rules if rule))


def _parts(line: _WaitQueue) -> set[tuple[Amounts, Demand]]:
    """An extended resource that a node lacks may come from its devices."""
    return {
        (tuple(each for each in need.requests if "/" not in each[0]), without_amounts(need))
        for need in line.needs
    }
