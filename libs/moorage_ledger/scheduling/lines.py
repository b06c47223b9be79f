"""Waiting pods in lines by their shape, and which lines some freed nodes could help."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator

from msgspec.structs import replace

from moorage_ledger.scheduling.precedence import Position
from moorage_ledger.scheduling.queue_order import QueueOrder
from moorage_ledger.state.draft import Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.overlay import overlay
from moorage_solver.pods.demand import ABOVE_ALL, Demand, without_amounts
from moorage_solver.pods.pod_selectors import BySelector, PodSelector
from moorage_solver.pods.requests import Amounts
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.neighbour_bars import Relations

# A line that cannot be helped may yet wait for another cause by now. A few are asked in turn.
_RECHECKS_AT_ONCE = 8
_RECHECK_EVERY = 250  # milliseconds
_MOST_REMEMBERED = 32  # freed nodes


class _Line:
    """Pods that share their fate. Each queue's stand in their own order."""

    __slots__ = ("limit", "needs", "neighbours", "positions", "priority")

    def __init__(self, wait: Wait) -> None:
        self.neighbours = wait.neighbours  # the pods whose coming or going could help
        self.needs = wait.needs  # only a node that would hold one of these can help; if none, any
        self.limit = wait.limit
        self.positions: dict[str, list[Position]] = {}  # by the account
        self.priority = 0  # of the first in line, in a cell without queues


class Lines:
    """Every line of waiting pods, indexed by what could help each."""

    def __init__(self, state: State, order: QueueOrder) -> None:
        self._state, self._order = state, order
        # The next to be rechecked comes first.
        self._lines: OrderedDict[Hashable, _Line] = OrderedDict()
        self._open: set[_Line] = set()  # that have no needs
        self._by_need: dict[Amounts, dict[Demand, set[_Line]]] = {}
        self._by_priority: dict[int, set[_Line]] = {}
        self._by_neighbour: BySelector[set[_Line]] = BySelector()
        self._by_limit: dict[str, set[_Line]] = {}
        self._rechecked = self._tick = 0
        self._room: set[str] | None = None  # nodes that were freed while turns were due; None: any

    def join(self, wait: Wait, position: Position) -> None:
        """Put a pod or a gang into the line in which it waits for room."""
        if line := self._lines.get(wait.room_for):
            self._unfile(line)
            line.needs = wait.needs if wait.needs == line.needs else ()
        else:
            line = self._lines[wait.room_for] = _Line(wait)
        insort(line.positions.setdefault(position.account, []), position)
        self._file(line)

    def leave(self, name: Hashable, position: Position) -> list[Key]:
        """Take a pod or a gang out of its line, and return those to whom its turn passes."""
        self._unfile(line := self._lines[name])
        own = line.positions[position.account]
        del own[at := bisect_left(own, position)]
        if not own:
            del line.positions[position.account]
        if not line.positions:
            del self._lines[name]
            return []
        self._file(line)
        behind = [each.key for each in own[at : at + 1]]
        # The one behind it gives way to any of another queue that is ahead.
        if behind or line.positions.keys() == {position.account}:
            return behind
        return [self._first(line)]

    def first_of(self, name: Hashable) -> Position | None:
        """Return the first of a line, if pods of several queues stand in it."""
        positions = self._lines[name].positions
        return self._order.first(positions) if len(positions) > 1 else None

    def heads(self) -> list[Position]:
        """Return the first of each queue in each line."""
        return [own[0] for line in self._lines.values() for own in line.positions.values()]

    def firsts(self, freed: Collection[str] | None) -> list[Key]:
        """Return the first of each line that is worth a try, given the nodes `freed`.

        None says that anything may have changed.
        """
        fleet, limited = self._state.fleet, self._under_limits()
        is_few = freed is not None and self._room is not None and len(self._room) < _MOST_REMEMBERED
        self._room = {*(self._room or ()), *(freed or ())} if is_few else None
        if freed is None or (fleet.nominations and not fleet.queues):
            return list(map(self._first, self._lines.values()))
        lines = self._open.union(limited, *map(self._helped_by, freed))
        if not fleet.queues:  # with queues, the review finds those that may evict
            lines.update(*map(self._helped_by_evictions, freed))
        held = (fleet.nodes[node].nominations for node in freed if node in fleet.nodes)
        return [*map(self._first, lines), *(each.nominee for own in held for each in own)]

    def may_have_room(self, name: Hashable) -> bool:
        """Tell whether any of the nodes that have lately been freed could still help a line."""
        if self._room is None or not (line := self._lines[name]).needs:
            return True
        nodes = (self._state.fleet.nodes.get(node) for node in self._room)
        return any(
            _has(dict(node_info.free()), amounts) and self._might_fit(devices, node_info)
            for node_info in filter(None, nodes)
            for amounts, devices in _parts(line)
        )

    def forget_room(self) -> None:
        """Note that every line has had its chance at what has been freed."""
        self._room = set()

    def rechecks(self, now: int) -> list[Key]:
        """Return the firsts of a few lines, in turn, which may wait for another cause by now."""
        self._rechecked, found = max(self._rechecked, now - _RECHECKS_AT_ONCE * _RECHECK_EVERY), []
        for _ in range(min(len(self._lines), (now - self._rechecked) // _RECHECK_EVERY)):
            self._rechecked += _RECHECK_EVERY
            self._lines.move_to_end(name := next(iter(self._lines)))
            found.append(self._first(self._lines[name]))
        return found

    @property
    def mind_neighbours(self) -> bool:
        """Whether any line has rules about other pods."""
        return bool(self._by_neighbour.items)

    def firsts_minding(self, pod: Pod) -> set[Key]:
        """Return the first of each line whose rules are about this pod."""
        found = self._by_neighbour.matching(pod, self._state.fleet.neighbours.namespace_labels(pod))
        return {self._first(line) for _, lines in found for line in lines}

    def _first(self, line: _Line) -> Key:
        return self._order.first(line.positions).key

    def _under_limits(self) -> set[_Line]:
        """Return the lines that wait for the limit of a queue whose pods have changed."""
        if not (books := self._state.fleet.queues):
            return set()
        accounts, changed = books.tree.accounts, books.changed.since(self._tick) or ()
        self._tick = books.changed.tick
        above = {each.queue for name in changed if name in accounts for each in accounts[name].path}
        return set().union(*(self._by_limit.get(name, ()) for name in above))

    def _helped_by_evictions(self, node: str) -> set[_Line]:
        """Return the lines that the node could help without its less urgent pods."""
        fleet, helped = self._state.fleet, set[_Line]()
        if (most_urgent := max(self._by_priority, default=None)) is None:
            return helped
        pods = fleet.in_the_way(node)
        lower = sorted(each for each in set(map(priority_of, pods.values())) if each < most_urgent)
        with overlay(fleet) as what_if:
            for ceiling in lower:
                what_if.depart({k: pod for k, pod in pods.items() if priority_of(pod) == ceiling})
                helped.update(each for each in self._helped_by(node) if each.priority > ceiling)
        return helped

    def _helped_by(self, node: str) -> Iterator[_Line]:
        if not self._by_need or (node_info := self._state.fleet.nodes.get(node)) is None:
            return
        free, holds = dict(node_info.free()), dict[Demand, bool]()
        for amounts, lines in self._by_need.items():
            if not _has(free, amounts):
                continue
            for devices in lines:
                if devices not in holds:
                    holds[devices] = self._might_fit(devices, node_info)
                if holds[devices]:
                    yield from lines[devices]

    def _might_fit(self, devices: Demand, node_info: NodeInfo) -> bool:
        """Tell whether the devices may fit, whoever the node is held for: the turn settles that."""
        own = replace(devices, priority=ABOVE_ALL) if node_info.nominations else devices
        return self._state.placer.might_fit(own, node_info.name)

    def _file(self, line: _Line) -> None:
        line.priority = next(iter(line.positions.values()))[0].priority
        self._by_priority.setdefault(line.priority, set()).add(line)
        for amounts, devices in _parts(line):
            self._by_need.setdefault(amounts, {}).setdefault(devices, set()).add(line)
        if line.limit:
            self._by_limit.setdefault(line.limit, set()).add(line)
        elif not line.needs:
            self._open.add(line)
        for selector in line.neighbours:
            if selector not in self._by_neighbour.items:
                self._by_neighbour.put(selector, set())
            self._by_neighbour.items[selector].add(line)

    def _unfile(self, line: _Line) -> None:
        self._open.discard(line)
        if line.limit:
            self._by_limit[line.limit].remove(line)
            if not self._by_limit[line.limit]:
                del self._by_limit[line.limit]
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
    if fleet.queues:  # no priority gets past a node that is held, and `_might_fit` allows for that
        demands = [replace(each, priority=0, nominee=None, passed=frozenset()) for each in demands]
    is_open = fleet.quotas.limits(namespace) or any(map(fleet.network_candidates, demands))
    if is_open or any(each.matched_by or each.rules.selectors() for each in relations):
        return ()
    return tuple(demands)


def awaited(relations: Collection[Relations]) -> tuple[PodSelector, ...]:
    """Return the pods that may open nodes to these by coming. Any that goes makes room anyway."""
    rules = (rule for each in relations for rule in (each.rules.affinity, *each.rules.spreads))
    return tuple(dict.fromkeys(rule.selector for rule in rules if rule))


def limit_in(why: Cause) -> str:
    """Return the queue whose limit a cause names, or ""."""
    return str(why.get("queue")) if why.code == "queue-limit" else ""


def _has(free: dict[str, int], amounts: Amounts) -> bool:
    for name, amount in amounts:  # noqa: SIM110 (a generator costs too much here)
        if free.get(name, amount) < amount:
            return False
    return True


def _parts(line: _Line) -> set[tuple[Amounts, Demand]]:
    """Split a line's needs into CPU, memory and the like, and the rest, which devices may meet."""
    return {
        (tuple(each for each in need.requests if "/" not in each[0]), without_amounts(need))
        for need in line.needs
    }
