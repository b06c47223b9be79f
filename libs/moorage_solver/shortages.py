"""Which nodes have too little CPU, memory or the like for a pod, without a look at the others.

Hardly two nodes have the same amounts free, so these are kept out of a lens's groups. Nodes with
NUMA zones are not here: what they have free takes part in the choice of their devices.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter

from moorage_solver.fleet import Fleet
from moorage_solver.requests import Amounts, is_extended

_NAME = itemgetter(1)


class Shortages:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._tick = 0
        self._free: dict[str, Amounts] = {}  # by node
        self._sorted: dict[str, list[tuple[int, str]]] = {}  # by resource, the least free first

    def nodes(self, requests: Amounts) -> set[str]:
        short: set[str] = set()
        for _, _, lacking in self.by_resource(requests):
            short.update(map(_NAME, lacking))
        return short

    def by_resource(self, requests: Amounts) -> Iterator[tuple[str, int, list[tuple[int, str]]]]:
        """Each request that some nodes cannot meet, with what those have, the least first."""
        self._refresh()
        for resource, amount in requests:
            if (nodes := self._sorted.get(resource)) and nodes[0][0] < amount:
                yield resource, amount, nodes[: bisect_left(nodes, (amount,))]

    def _refresh(self) -> None:
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        names = fleet.changed.since(self._tick)
        for name in [*self._free, *fleet.machines] if names is None else names:
            machine = fleet.machines.get(name)
            before = self._free.pop(name, ())
            after = machine.free() if machine and machine.layout is None else ()
            if after:
                self._free[name] = after
            if before == after:
                continue
            for resource, left in before:
                if not is_extended(resource):
                    nodes = self._sorted[resource]
                    del nodes[bisect_left(nodes, (left, name))]
            for resource, left in after:
                if not is_extended(resource):
                    insort(self._sorted.setdefault(resource, []), (left, name))
        self._tick = fleet.changed.tick
