"""Which nodes have too little CPU, memory or the like for a pod, without a look at the others.

Hardly two nodes have the same amounts free, so these are kept out of the node classes.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter

from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.demand import Demand

_AMPLE = 4  # times the largest request, so that all nodes are seldom sorted anew
_NAME = itemgetter(1)
_Column = tuple[str, bool]  # a resource, and whether claims hold some of it on the node


class Shortages:
    """Keeps nodes sorted by how much they have free of each ordinary resource.

    Those that have far more than any pod has asked for are left out, to spare the sorting.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._tick = 0
        self._plenty: dict[str, int] = {}  # for each resource that a node has had
        self._free: dict[str, list[tuple[_Column, int]]] = {}  # by node
        self._sorted: dict[_Column, list[tuple[int, str]]] = {}  # the least free first

    def nodes(self, demand: Demand) -> set[str]:
        """Return the nodes that have too little of some resource for the demand."""
        short: set[str] = set()
        for _, _, lacking in self.by_resource(demand):
            short.update(map(_NAME, lacking))
        return short

    def by_resource(self, demand: Demand) -> Iterator[tuple[str, int, list[tuple[int, str]]]]:
        """Yield each resource and amount that some nodes lack, with what they have, least first."""
        self._refresh()
        plenty = self._plenty
        if larger := {name: _AMPLE * n for name, n in demand.requests if n > plenty.get(name, n)}:
            plenty |= larger
            self._sort_all()
        # kube-scheduler has checked all but what claims have taken.
        sorts = (False, True) if demand.checks_requests else (True,)
        for resource, amount in demand.requests:
            for is_claimed in sorts:
                if (nodes := self._sorted.get((resource, is_claimed))) and nodes[0][0] < amount:
                    yield resource, amount, nodes[: bisect_left(nodes, (amount,))]

    def _refresh(self) -> None:
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        if (names := fleet.changed.since(self._tick)) is None:
            self._sort_all()
            return
        for name in names:
            before, after = self._free.pop(name, []), self._free_on(name)
            if after:
                self._free[name] = after
            if before != after:
                for column, left in before:
                    del (nodes := self._sorted[column])[bisect_left(nodes, (left, name))]
                for column, left in after:
                    insort(self._sorted.setdefault(column, []), (left, name))
        self._tick = fleet.changed.tick

    def _sort_all(self) -> None:
        self._free = {name: free for name in self._fleet.nodes if (free := self._free_on(name))}
        self._sorted = {}
        for name, free in self._free.items():
            for column, left in free:
                self._sorted.setdefault(column, []).append((left, name))
        for nodes in self._sorted.values():
            nodes.sort()
        self._tick = self._fleet.changed.tick

    def _free_on(self, node: str) -> list[tuple[_Column, int]]:
        if (node_info := self._fleet.nodes.get(node)) is None:
            return []
        claimed: dict[str, int] = {}
        if node_info.layout and (numa_usage := self._fleet.numa_accounts.of(node).usage()):
            for _, name, amount in numa_usage.claimed:
                claimed[name] = claimed.get(name, 0) + amount
        return [
            ((name, name in claimed), left)
            for name, free in node_info.free()
            if "/" not in name
            and (left := free - claimed.get(name, 0)) < self._plenty.setdefault(name, 0)
        ]
