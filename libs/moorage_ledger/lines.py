"""Waiting pods in lines by their shape, and which lines some freed nodes could help."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from moorage_ledger.state import State
from moorage_schemas._meta import Key
from moorage_solver.demand import Demand, without_amounts
from moorage_solver.requests import Amounts

# A line that cannot be helped may yet wait for another cause by now. A few are asked in turn.
_RECHECKS_AT_ONCE = 8
_RECHECK_EVERY = 250  # milliseconds


class Ticket(NamedTuple):
    urgency: int  # the priority, negated
    created: int
    key: Key


class _Line:
    __slots__ = ("needs", "tickets")

    def __init__(self, needs: tuple[Demand, ...]) -> None:
        self.needs = needs  # only a node that would hold one of these can help; if none, any
        self.tickets: list[Ticket] = []


class Lines:
    def __init__(self, state: State) -> None:
        self._state = state
        self._lines: OrderedDict[Hashable, _Line] = OrderedDict()  # the next to be rechecked first
        self._open: set[_Line] = set()  # that have no needs
        self._by_need: dict[Amounts, dict[Demand, set[_Line]]] = {}
        self._by_urgency: dict[int, set[_Line]] = {}  # of the first in line
        self._rechecked = 0

    def join(self, name: Hashable, ticket: Ticket, needs: tuple[Demand, ...]) -> None:
        if line := self._lines.get(name):
            self._unfile(line)
            line.needs = needs if needs == line.needs else ()
        else:
            line = self._lines[name] = _Line(needs)
        insort(line.tickets, ticket)
        self._file(line)

    def leave(self, name: Hashable, ticket: Ticket) -> list[Key]:
        """Gives the one behind, if there is one."""
        self._unfile(line := self._lines[name])
        del line.tickets[at := bisect_left(line.tickets, ticket)]
        if line.tickets:
            self._file(line)
        else:
            del self._lines[name]
        return [each.key for each in line.tickets[at : at + 1]]

    def firsts(self, freed: Collection[str] | None, now: int) -> list[Key]:
        """Of the lines that are worth a try. `freed` is None if anything may have changed."""
        if freed is None or self._state.fleet.fences:
            return [line.tickets[0].key for line in self._lines.values()]
        lowest = min(self._state.fleet.tenants.priorities, default=None)
        urgent = (s for u, s in self._by_urgency.items() if lowest is not None and -u > lowest)
        lines = self._open.union(*urgent, self._rechecks(now), *map(self._helped_by, freed))
        return [line.tickets[0].key for line in lines]

    def _helped_by(self, node: str) -> Iterator[_Line]:
        if not self._by_need or (machine := self._state.fleet.machines.get(node)) is None:
            return
        free, holds = dict(machine.free()), dict[Demand, bool]()
        for amounts, lines in self._by_need.items():
            for name, amount in amounts:
                if free.get(name, amount) < amount:
                    break
            else:
                for devices in lines:
                    if devices not in holds:
                        holds[devices] = self._state.placer.might_hold(devices, node)
                    if holds[devices]:
                        yield from lines[devices]

    def _rechecks(self, now: int) -> Iterator[_Line]:
        self._rechecked = max(self._rechecked, now - _RECHECKS_AT_ONCE * _RECHECK_EVERY)
        for _ in range(min(len(self._lines), (now - self._rechecked) // _RECHECK_EVERY)):
            self._rechecked += _RECHECK_EVERY
            self._lines.move_to_end(name := next(iter(self._lines)))
            yield self._lines[name]

    def _file(self, line: _Line) -> None:
        self._by_urgency.setdefault(line.tickets[0].urgency, set()).add(line)
        for amounts, devices in _parts(line):
            self._by_need.setdefault(amounts, {}).setdefault(devices, set()).add(line)
        if not line.needs:
            self._open.add(line)

    def _unfile(self, line: _Line) -> None:
        self._open.discard(line)
        self._by_urgency[urgency := line.tickets[0].urgency].remove(line)
        if not self._by_urgency[urgency]:
            del self._by_urgency[urgency]
        for amounts, devices in _parts(line):
            lines = self._by_need[amounts]
            lines[devices].remove(line)
            if not lines[devices]:
                del lines[devices]
            if not lines:
                del self._by_need[amounts]


def needs(state: State, namespace: str, demands: Collection[Demand]) -> tuple[Demand, ...]:
    """These, unless what is freed elsewhere than on the pod's node could help it too."""
    fleet = state.fleet
    is_open = fleet.quotas.limits(namespace) or any(map(fleet.offered_afar, demands))
    return () if is_open else tuple(demands)


def _parts(line: _Line) -> set[tuple[Amounts, Demand]]:
    """An extended resource that a node lacks may come from its devices."""
    return {
        (tuple(each for each in need.requests if "/" not in each[0]), without_amounts(need))
        for need in line.needs
    }
