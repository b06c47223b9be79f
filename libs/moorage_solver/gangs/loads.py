"""What one node could hold of a gang: so many members of each shape, all at once.

Requests are added up, and one search takes the claims of all those members together. Rules that
hold for each pod alone, such as a required alignment, are counted for each shape by itself. So a
load may promise too much, and one that turns out to is struck out. None promises too little.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, combinations_with_replacement
from operator import ge, mul
from typing import NamedTuple

from msgspec.structs import replace

from moorage_solver.effort import COUNTING, Effort
from moorage_solver.gangs import kinship
from moorage_solver.gangs.covering import Load, Loads
from moorage_solver.gangs.members import MOST_COUNTED, MemberShape
from moorage_solver.placer.placer import Placer
from moorage_solver.pods.demand import ClaimDemand
from moorage_solver.pods.node_rules import HOSTNAME
from moorage_solver.ranking.capacity import PodCounter
from moorage_solver.ranking.node_classes import NodeState

LISTING_STEPS = 2_000_000  # for all the loads of one gang
_TRYING = 15  # steps, for one vector
_SEARCHING = 100  # steps, beyond those of the search itself


class _Room(NamedTuple):
    """All that decides a node's loads."""

    most: Load  # of each shape, if it came alone
    free: tuple[tuple[Load, int], ...]  # what each shape asks of a resource, and what is left of it
    devices: NodeState
    network: Hashable  # the use of its network-attached devices
    clashes: tuple[tuple[int, int], ...]  # the shapes whose members cannot be there together


class NodeLoads:
    """Finds the loads of nodes for some shapes, under whatever overlay is open."""

    def __init__(self, placer: Placer, shapes: Sequence[MemberShape]) -> None:
        self._placer, self._shapes = placer, shapes
        self.effort = Effort(LISTING_STEPS, placer.effort)
        demands = [shape.own for shape in shapes]
        claims = tuple(chain.from_iterable(demand.claims for demand in demands))
        extended = tuple(chain.from_iterable(demand.extended for demand in demands))
        # It sees of a node's devices all that any of the shapes does.
        self._together = placer.pod_counter(replace(demands[0], claims=claims, extended=extended))
        self._counters = [placer.pod_counter(demand) for demand in demands]
        asked = [dict(demand.requests) for demand in demands]
        self._asked = {name: tuple(a.get(name, 0) for a in asked) for name in sorted(chain(*asked))}
        self._clashes = {named: _clashes(shapes, has_host_name=named) for named in (False, True)}
        self._closed: list[set[str]] = []
        self._loads: dict[_Room, Loads] = {}
        self._struck: dict[Hashable, list[Load]] = {}
        self._searched: dict[tuple[Hashable, ...], bool] = {}
        self._rooms: dict[str, _Room] = {}

    def survey(self, nodes: frozenset[str] | None) -> None:
        """Look at those of some nodes that could hold a member, in the policy's order."""
        for counter in self._together, *self._counters:
            counter.class_index.refresh()
        class_index, fleet = self._together.class_index, self._placer.fleet
        self._closed = [kinship.closed_nodes(fleet, shape, self._shapes) for shape in self._shapes]
        names = class_index.seen.keys() if nodes is None else class_index.seen.keys() & nodes
        rooms = ((node, self._room(node)) for node in sorted(names, key=class_index.order_of))
        self._rooms = {node: room for node, room in rooms if any(room.most)}
        self._placer.effort.spend(COUNTING * len(self._shapes) * len(self._rooms))

    def lack_resources(self, needed: int) -> bool:
        """Tell whether those nodes together have less of a resource than so many members ask."""
        seen = self._together.class_index.seen
        free = [dict(seen[node].state.free) for node in self._rooms]
        for name, asked in self._asked.items():
            amounts = (n for n, s in zip(asked, self._shapes, strict=True) for _ in s.members)
            least = sum(sorted(amounts)[:needed])
            if all(name in each for each in free) and least > sum(max(0, f[name]) for f in free):
                return True
        return False

    def listed(self) -> dict[str, Loads] | None:
        """Return the loads of those nodes, or None if they are too many to list."""
        for room in self._rooms.values():
            if room not in self._loads:
                loads = fullest(room.most, partial(self._fits, room), self.effort)
                if self.effort.is_spent:
                    return None
                self._loads[room] = loads
        return {node: self._loads[room] for node, room in self._rooms.items()}

    @property
    def has_struck(self) -> bool:
        """Whether any load has been struck out, which may have been for another node's fault."""
        return bool(self._struck)

    def strike(self, node: str, load: Load) -> None:
        """Note that a surveyed node does not hold a load, and so neither does its like."""
        self._struck.setdefault(room := self._rooms[node], []).append(load)
        self._loads.pop(room, None)

    def _room(self, node: str) -> _Room:
        most = tuple(
            0 if node in closed else _most(shape, counter, node)
            for shape, counter, closed in zip(
                self._shapes, self._counters, self._closed, strict=True
            )
        )
        class_index = self._together.class_index
        free, devices = dict(class_index.seen[node].state.free), class_index.class_of[node].state
        limits = [(asked, free[name]) for name, asked in self._asked.items() if name in free]
        # Nodes that have plenty of a resource are alike, however much that is.
        scarce = (each for each in limits if _sum(each[0], most) > each[1])
        network = devices.network_devices.usage(self._placer.fleet.holdings)
        clashes = self._clashes[self._placer.fleet.domains.value(node, HOSTNAME) is not None]
        return _Room(most, tuple(scarce), devices, network, clashes)

    def _fits(self, room: _Room, load: Load) -> bool:
        if any(_sum(asked, load) > max(0, left) for asked, left in room.free):
            return False
        if any(load[a] > 1 if a == b else load[a] and load[b] for a, b in room.clashes):
            return False
        if any(all(map(ge, load, struck)) for struck in self._struck.get(room, ())):
            return False
        claims = [counter.claims_on(room.devices) for counter in self._counters]
        takers = tuple(members if own else 0 for members, own in zip(load, claims, strict=True))
        if sum(map(bool, takers)) < 2:
            return True  # `most` has seen to that
        if (key := (room.devices, room.network, takers)) not in self._searched:
            together: list[ClaimDemand] = [*chain.from_iterable(map(mul, claims, takers))]
            self._searched[key], steps = self._together.may_hold(room.devices, tuple(together))
            self.effort.spend(_SEARCHING + steps)
        return self._searched[key]


def _clashes(shapes: Sequence[MemberShape], *, has_host_name: bool) -> tuple[tuple[int, int], ...]:
    return tuple(
        (a, b)
        for (a, one), (b, other) in combinations_with_replacement(enumerate(shapes), 2)
        if kinship.exclude_each_other(one.relations, other.relations, has_host_name=has_host_name)
    )


def _most(shape: MemberShape, counter: PodCounter, node: str) -> int:
    state, members = counter.class_index.seen[node].state, len(shape.members)
    counted = counter.count(state, min(members, MOST_COUNTED)) if shape.allows(node) else 0
    return members if counted == MOST_COUNTED else counted


def fullest(most: Load, fits: Callable[[Load], bool], effort: Effort) -> Loads:
    """Return the vectors up to `most` that fit and cannot grow. All lesser ones must fit too."""
    tops: dict[Load, int] = {}  # the most of the last shape, for each vector of the others

    def extend(start: Load) -> bool:
        if len(start) < len(most) - 1:
            members = 0
            while members <= most[len(start)] and extend((*start, members)):
                members += 1
            return members > 0
        lesser = (tops.get(_changed(start, at, -1), -1) for at, n in enumerate(start) if n)
        top = min([most[-1], *lesser])
        while top >= 0 and effort.spend(_TRYING) and not fits((*start, top)):
            top -= 1
        if top >= 0 and not effort.is_spent:
            tops[start] = top
        return start in tops

    extend(())
    if effort.is_spent:
        return ()
    return tuple(
        (*start, top)
        for start, top in tops.items()
        if all(tops.get(_changed(start, at, 1), -1) < top for at in range(len(start)))
    )


def _changed(vector: Load, at: int, by: int) -> Load:
    return (*vector[:at], vector[at] + by, *vector[at + 1 :])


def _sum(amounts: Load, load: Load) -> int:
    return sum(map(mul, amounts, load))
