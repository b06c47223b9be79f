"""One demand's verdict on every group of nodes, revisited only where something has changed.

Every group gets a quick search. Those that it leaves undecided get a full one only if no node fits,
the emptiest first, until one fits or a common allowance is spent. If many are undecided, the rest
are not looked at. All of that depends on the fleet as it stands, never on what was asked before.
"""

from collections.abc import Collection, Mapping
from heapq import heapify, heappop, heappush
from itertools import count, filterfalse
from typing import NamedTuple

from moorage_solver.fleet import Fleet
from moorage_solver.hardware import Reads
from moorage_solver.judge import Fit, Judge
from moorage_solver.lens import Group, Lens
from moorage_solver.misses import UNDECIDED, Category, Miss
from moorage_solver.network import StandIn
from moorage_solver.search import FULL_STEPS, QUICK_STEPS
from moorage_solver.shelf import Shelf, Usage

MOST_UNDECIDED = 32  # groups
_FEW = 16  # under one node in so many, it is quicker to look at each


class Choice(NamedTuple):
    node: str
    fit: Fit
    rivals: int  # nodes that fit, with this one; 0 if no other was allowed, -1 if it was given


class Missed(NamedTuple):
    miss: Miss
    nodes: int
    example: str


class _Entry:
    __slots__ = ("name", "size", "verdict")

    def __init__(self, verdict: Fit | Miss, name: str, size: int) -> None:
        self.verdict, self.name, self.size = verdict, name, size


class _Line:
    """Groups with one outcome, the best at the front."""

    __slots__ = ("groups", "heap", "nodes")

    def __init__(self) -> None:
        self.groups: dict[Group, _Entry] = {}
        self.heap: list[tuple[object, str, int, Group, _Entry]] = []
        self.nodes = 0

    def front(self) -> _Entry:
        while self.groups.get(self.heap[0][3]) is not self.heap[0][4]:
            heappop(self.heap)
        return self.heap[0][4]


class _Reach:
    """The groups that reach one shelf of network-attached devices."""

    __slots__ = ("groups", "real", "stand_in", "usage")

    def __init__(self, stand_in: StandIn, real: Usage) -> None:
        self.stand_in, self.real, self.usage = stand_in, real, stand_in.of(real)
        self.groups: dict[Group, None] = {}


_FITS = "fits"


class Ranking:
    def __init__(self, fleet: Fleet, lens: Lens, reads: Reads, judge: Judge) -> None:
        self.lens, self.judge = lens, judge
        self._fleet, self._reads = fleet, reads
        self._serial = count()
        self._tick = 0
        self._network_version = fleet.network_version
        self._reset()

    def _reset(self) -> None:
        self._lines: dict[object, _Line] = {}
        self._line_of: dict[Group, object] = {}
        self._pending: dict[Group, None] = {}
        self._reaches: dict[Shelf, _Reach] = {}

    def best(self) -> Choice | list[Missed]:
        self._catch_up()
        if self._undecided() >= MOST_UNDECIDED:
            return self.best_among({group: group.names for group in self.lens.groups.values()})
        fitting = self._lines.get(_FITS)
        missed = []
        for key, line in self._lines.items():
            if not isinstance(key, tuple) or key[0] is Category.UNDECIDED:
                continue
            if key[0] is Category.SELECTOR or not fitting:
                entry = line.front()
                assert isinstance(entry.verdict, Miss)
                missed.append(Missed(entry.verdict, line.nodes, entry.name))
        if broken := [each for each in missed if each.miss.category is Category.SELECTOR]:
            return broken
        if fitting:
            entry = fitting.front()
            assert isinstance(entry.verdict, Fit)
            return Choice(entry.name, entry.verdict, fitting.nodes)
        hard = self._lines.get(_key(UNDECIDED))
        rest = self.best_among({group: group.names for group in hard.groups}) if hard else []
        return rest if isinstance(rest, Choice) else missed + rest

    def best_of(self, names: Collection[str]) -> Choice | list[Missed]:
        """As `best_among`, but where all is decided it looks no further down than it must."""
        self._catch_up()
        fitting, offered = self._lines.get(_FITS), set(names)
        doubts = (Category.UNDECIDED, Category.SELECTOR)
        is_in_doubt = any(isinstance(key, tuple) and key[0] in doubts for key in self._lines)
        if not fitting or is_in_doubt or len(offered) * _FEW < len(self.lens.group_of):
            return self.best_among(self.members(offered))
        heap, best = fitting.heap.copy(), None
        while heap and not (best and heap[0][:2] > (best.fit.score, best.node)):
            *_, group, entry = heappop(heap)
            if fitting.groups.get(group) is entry and isinstance(entry.verdict, Fit):
                name = next(filter(offered.__contains__, group.names), None)
                if name is not None and not (best and best.node < name):
                    best = Choice(name, entry.verdict, 0)
        if best is None:
            return self.best_among(self.members(offered))
        others = map(self.lens.group_of.get, filterfalse(offered.__contains__, self.lens.group_of))
        return best._replace(rivals=fitting.nodes - sum(map(fitting.groups.__contains__, others)))

    def members(self, names: Collection[str]) -> dict[Group, list[str]]:
        """Those of these nodes that exist, by group, each list sorted."""
        self._catch_up()
        offered = set(names)
        if len(offered) > len(self.lens.groups):  # then no step is taken for each name
            groups = self.lens.groups.values()
            shared = ((group, list(filter(offered.__contains__, group.names))) for group in groups)
            return dict(sorted((each for each in shared if each[1]), key=lambda each: each[1][0]))
        members: dict[Group, list[str]] = {}
        for name in sorted(offered):
            if group := self.lens.group_of.get(name):
                members.setdefault(group, []).append(name)
        return members

    def best_among(self, members: Mapping[Group, list[str]]) -> Choice | list[Missed]:
        judged = [
            (v, members[group]) for group, v in self.verdicts(members, one_will_do=True).items()
        ]
        missed = [Missed(v, len(names), names[0]) for v, names in judged if isinstance(v, Miss)]
        if broken := [each for each in missed if each.miss.category is Category.SELECTOR]:
            return broken
        fits = [(v.score, names[0], v, len(names)) for v, names in judged if isinstance(v, Fit)]
        if not fits:
            return missed
        _, name, fit, _ = min(fits)
        return Choice(name, fit, sum(each[3] for each in fits))

    def verdicts(
        self, members: Mapping[Group, list[str]], *, one_will_do: bool
    ) -> dict[Group, Fit | Miss]:
        def emptiest_first(group: Group) -> tuple[int, str]:
            hardware = group.state.hardware
            return -hardware.spare(hardware.local, group.state.usage), members[group][0]

        crowded = self._undecided() >= MOST_UNDECIDED
        verdicts: dict[Group, Fit | Miss] = dict.fromkeys(members, UNDECIDED)
        hard = []
        for group in sorted(members, key=emptiest_first) if crowded else members:
            verdicts[group] = self._entry(group).verdict
            if verdicts[group] is UNDECIDED:
                hard.append(group)
                if len(hard) == MOST_UNDECIDED:
                    break
        if not hard or (one_will_do and any(isinstance(v, Fit) for v in verdicts.values())):
            return verdicts
        allowance = FULL_STEPS
        searched = set()
        for group in sorted(hard, key=emptiest_first):
            state = group.state
            devices = state.hardware, state.usage, state.reach
            if allowance <= 0 and devices not in searched:
                continue
            verdicts[group], spent = self.judge.verdict(state, self._afar(group), FULL_STEPS)
            allowance -= spent * (devices not in searched)
            searched.add(devices)
            if one_will_do and isinstance(verdicts[group], Fit):
                break
        return verdicts

    def uses_network(self, reach: Shelf) -> bool:
        """Whether verdicts on nodes with this reach were given on a stand-in."""
        return reach in self._reaches and self._reaches[reach].stand_in.matters

    def _undecided(self) -> int:
        line = self._lines.get(_key(UNDECIDED))
        return len(line.groups) if line else 0

    def _catch_up(self) -> None:
        lens = self.lens
        lens.refresh()
        changed = lens.changed.since(self._tick)
        self._tick = lens.changed.tick
        if changed is None:
            self._reset()
            changed = list(lens.groups.values())
        if self._network_version != self._fleet.network_version:
            self._network_version = self._fleet.network_version
            self._follow_network()
        for group in changed:
            key = self._line_of.get(group)
            if not group.names:
                self._forget(group)
            elif key is None:
                self._pending[group] = None
            elif (entry := self._lines[key].groups[group]).name == group.names[0]:
                self._lines[key].nodes += len(group.names) - entry.size
                entry.size = len(group.names)
            else:
                self._unfile(group)
                self._file(group, entry.verdict)
        while self._pending and self._undecided() < MOST_UNDECIDED:
            self._entry(self._pending.popitem()[0])

    def _follow_network(self) -> None:
        for shelf, reach in self._reaches.items():
            if reach.stand_in.matters and (real := shelf.usage(self._fleet.holdings)) != reach.real:
                reach.real, before = real, reach.usage
                reach.usage = reach.stand_in.of(real)
                for group in reach.groups if reach.usage != before else ():
                    self._unfile(group)
                    self._pending[group] = None

    def _afar(self, group: Group) -> Usage:
        shelf = group.state.reach
        if not shelf.devices:
            return _NO_USAGE
        if shelf not in self._reaches:
            stand_in = StandIn(self.judge.demand, shelf, self._reads)
            self._reaches[shelf] = _Reach(stand_in, shelf.usage(self._fleet.holdings))
        self._reaches[shelf].groups[group] = None
        return self._reaches[shelf].usage

    def _entry(self, group: Group) -> _Entry:
        if (key := self._line_of.get(group)) is not None:
            return self._lines[key].groups[group]
        self._pending.pop(group, None)
        return self._file(group, self.judge.verdict(group.state, self._afar(group), QUICK_STEPS)[0])

    def _file(self, group: Group, verdict: Fit | Miss) -> _Entry:
        key, merit = (
            (_FITS, verdict.score) if isinstance(verdict, Fit) else (_key(verdict), verdict.gap)
        )
        line = self._lines.get(key) or self._lines.setdefault(key, _Line())
        entry = line.groups[group] = _Entry(verdict, group.names[0], len(group.names))
        line.nodes += entry.size
        self._line_of[group] = key
        heappush(line.heap, (merit, entry.name, next(self._serial), group, entry))
        if len(line.heap) > 2 * len(line.groups) + 64:
            line.heap = [item for item in line.heap if line.groups.get(item[3]) is item[4]]
            heapify(line.heap)
        return entry

    def _unfile(self, group: Group) -> None:
        if (key := self._line_of.pop(group, None)) is not None:
            line = self._lines[key]
            line.nodes -= line.groups.pop(group).size
            if not line.groups:
                del self._lines[key]

    def _forget(self, group: Group) -> None:
        self._unfile(group)
        self._pending.pop(group, None)
        if reach := self._reaches.get(group.state.reach):
            reach.groups.pop(group, None)
            if not reach.groups:
                del self._reaches[group.state.reach]


_NO_USAGE = Usage()


def _key(miss: Miss) -> tuple[Category, str, int | None]:
    return miss.category, miss.cause, miss.claim
