"""The verdict of one demand on every group of nodes, whatever CPU and memory its pods ask for.

Every group gets a quick search. Those that it leaves undecided get a full one only if no node fits,
the emptiest first, until one fits or a common allowance is spent. If many are undecided, the rest
are not looked at. All of that depends on the fleet as it stands, never on what was asked before.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import compress

from moorage_solver.fleet import Fleet
from moorage_solver.hardware import Reads
from moorage_solver.judge import Fit, Judge
from moorage_solver.lens import Group, Lens
from moorage_solver.misses import UNDECIDED, Category, Miss
from moorage_solver.network import StandIn
from moorage_solver.policies import Score
from moorage_solver.search import FULL_STEPS, QUICK_STEPS
from moorage_solver.shelf import Shelf, Usage

MOST_UNDECIDED = 32  # groups

_NO_USAGE = Usage()


class _Reach:
    """The groups that reach one shelf of network-attached devices."""

    __slots__ = ("groups", "real", "stand_in", "usage")

    def __init__(self, stand_in: StandIn, real: Usage) -> None:
        self.stand_in, self.real, self.usage = stand_in, real, stand_in.of(real)
        self.groups: dict[Group, None] = {}


class Ranking:
    def __init__(self, fleet: Fleet, lens: Lens, reads: Reads, judge: Judge) -> None:
        self.lens, self.judge = lens, judge
        self._fleet, self._reads = fleet, reads
        self._tick = 0
        self._network_version = fleet.network_version
        self._reset()

    def _reset(self) -> None:
        self.quick: dict[Group, Fit | Miss] = {}
        self._pending: dict[Group, None] = {}
        self._undecided: set[Group] = set()
        self._broken: set[Group] = set()  # a selector fails there
        self._reaches: dict[Shelf, _Reach] = {}
        # The groups that fit, the best first, in three columns.
        self._scores: list[Score] = []
        self._fitting: list[Group] = []
        self._names: list[list[str]] = []

    def catch_up(self) -> None:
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
            if group.names:
                if group not in self.quick:
                    self._pending[group] = None
            elif lens.groups.get(group.state) is not group:
                self._forget(group)
        while self._pending and not self._is_crowded():
            if (group := self._pending.popitem()[0]).names:
                self._judged(group)

    @property
    def is_plain(self) -> bool:
        """Whether every node has had a quick search, and no selector has failed on one."""
        return not (self._is_crowded() or any(group.names for group in self._broken))

    def fitting(self) -> Iterator[Group]:
        """By the quick searches, the best first."""
        return compress(self._fitting, self._names)

    def fitting_nodes(self) -> int:
        return sum(map(len, self._names))

    def verdicts(
        self, members: Mapping[Group, list[str]], *, one_will_do: bool
    ) -> dict[Group, Fit | Miss]:
        def emptiest_first(group: Group) -> tuple[int, str]:
            hardware = group.state.hardware
            return -hardware.spare(hardware.local, group.state.usage), members[group][0]

        verdicts: dict[Group, Fit | Miss] = dict.fromkeys(members, UNDECIDED)
        hard = []
        for group in sorted(members, key=emptiest_first) if self._is_crowded() else members:
            verdicts[group] = verdict = self.quick.get(group) or self._judged(group)
            if verdict is UNDECIDED:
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

    def _is_crowded(self) -> bool:
        hard = self._undecided
        return len(hard) >= MOST_UNDECIDED and sum(1 for g in hard if g.names) >= MOST_UNDECIDED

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

    def _judged(self, group: Group) -> Fit | Miss:
        self._pending.pop(group, None)
        verdict = self.judge.verdict(group.state, self._afar(group), QUICK_STEPS)[0]
        self.quick[group] = verdict
        if isinstance(verdict, Fit):
            self._scores.insert(at := bisect_right(self._scores, verdict.score), verdict.score)
            self._fitting.insert(at, group)
            self._names.insert(at, group.names)
        elif verdict is UNDECIDED:
            self._undecided.add(group)
        elif verdict.category is Category.SELECTOR:
            self._broken.add(group)
        return verdict

    def _unfile(self, group: Group) -> None:
        if isinstance(verdict := self.quick.pop(group, None), Fit):
            at = self._fitting.index(group, bisect_left(self._scores, verdict.score))
            del self._scores[at], self._fitting[at], self._names[at]
        self._undecided.discard(group)
        self._broken.discard(group)

    def _forget(self, group: Group) -> None:
        self._unfile(group)
        self._pending.pop(group, None)
        if reach := self._reaches.get(group.state.reach):
            reach.groups.pop(group, None)
            if not reach.groups:
                del self._reaches[group.state.reach]
