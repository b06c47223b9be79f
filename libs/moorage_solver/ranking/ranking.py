"""The verdict of one demand on every group of nodes, whatever CPU and memory its pods ask for.

Every group gets a quick search. Those that it leaves undecided get a full one only if no node fits,
the emptiest first, until one fits or a common allowance is spent. If many are undecided, the rest
are not looked at. All of that depends on the fleet as it stands, never on what was asked before.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import compress

from moorage_solver.categories import Category
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage
from moorage_solver.inventory.device_view import Reads
from moorage_solver.ranking.network import NetworkUsageClass
from moorage_solver.ranking.node_classes import NodeClass, NodeClassIndex
from moorage_solver.ranking.node_fit import Fit, NodeFitter
from moorage_solver.ranking.policies import Score
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.search import FULL_STEPS, QUICK_STEPS

MOST_UNDECIDED = 32  # groups

_NO_USAGE = DeviceUsage()


class _Reach:
    """The groups that reach one shelf of network-attached devices."""

    __slots__ = ("node_classes", "real", "usage", "usage_class")

    def __init__(self, usage_class: NetworkUsageClass, real: DeviceUsage) -> None:
        self.usage_class, self.real, self.usage = usage_class, real, usage_class.of(real)
        self.node_classes: dict[NodeClass, None] = {}


class Ranking:
    def __init__(
        self, fleet: Fleet, class_index: NodeClassIndex, reads: Reads, fitter: NodeFitter
    ) -> None:
        self.class_index, self.fitter = class_index, fitter
        self._fleet, self._reads = fleet, reads
        self._tick = 0
        self._network_version = fleet.network_version
        self._reset()

    def _reset(self) -> None:
        self.quick: dict[NodeClass, Fit | Miss] = {}
        self._pending: dict[NodeClass, None] = {}
        self._undecided: set[NodeClass] = set()
        self._broken: set[NodeClass] = set()  # a selector fails there
        self._reaches: dict[DeviceSet, _Reach] = {}
        # The groups that fit, the best first, in three columns.
        self._scores: list[Score] = []
        self._fitting: list[NodeClass] = []
        self._names: list[list[str]] = []

    def catch_up(self) -> None:
        class_index = self.class_index
        class_index.refresh()
        changed = class_index.changed.since(self._tick)
        self._tick = class_index.changed.tick
        if changed is None:
            self._reset()
            changed = list(class_index.node_classes.values())
        if self._network_version != self._fleet.network_version:
            self._network_version = self._fleet.network_version
            self._follow_network()
        for node_class in changed:
            if node_class.names:
                if node_class not in self.quick:
                    self._pending[node_class] = None
            elif class_index.node_classes.get(node_class.state) is not node_class:
                self._forget(node_class)
        while self._pending and not self._is_crowded():
            if (node_class := self._pending.popitem()[0]).names:
                self._judged(node_class)

    @property
    def is_plain(self) -> bool:
        """Whether every node has had a quick search, and no selector has failed on one."""
        return not (self._is_crowded() or any(node_class.names for node_class in self._broken))

    def fitting(self) -> Iterator[NodeClass]:
        """By the quick searches, the best first."""
        return compress(self._fitting, self._names)

    def fitting_nodes(self) -> int:
        return sum(map(len, self._names))

    def verdicts(
        self, members: Mapping[NodeClass, list[str]], *, one_will_do: bool
    ) -> dict[NodeClass, Fit | Miss]:
        def emptiest_first(node_class: NodeClass) -> tuple[int, str]:
            device_view = node_class.state.device_view
            return -device_view.spare(device_view.local, node_class.state.usage), members[
                node_class
            ][0]

        verdicts: dict[NodeClass, Fit | Miss] = dict.fromkeys(members, UNDECIDED)
        hard = []
        for node_class in sorted(members, key=emptiest_first) if self._is_crowded() else members:
            verdicts[node_class] = verdict = self.quick.get(node_class) or self._judged(node_class)
            if verdict is UNDECIDED:
                hard.append(node_class)
                if len(hard) == MOST_UNDECIDED:
                    break
        if not hard or (one_will_do and any(isinstance(v, Fit) for v in verdicts.values())):
            return verdicts
        allowance = FULL_STEPS
        searched = set()
        for node_class in sorted(hard, key=emptiest_first):
            state = node_class.state
            devices = state.device_view, state.usage, state.network_devices
            if allowance <= 0 and devices not in searched:
                continue
            verdicts[node_class], spent = self.fitter.verdict(
                state, self._network_devices(node_class), FULL_STEPS
            )
            allowance -= spent * (devices not in searched)
            searched.add(devices)
            if one_will_do and isinstance(verdicts[node_class], Fit):
                break
        return verdicts

    def uses_network(self, reach: DeviceSet) -> bool:
        """Whether verdicts on nodes with this reach were given on a stand-in."""
        return reach in self._reaches and self._reaches[reach].usage_class.matters

    def _is_crowded(self) -> bool:
        hard = self._undecided
        return len(hard) >= MOST_UNDECIDED and sum(1 for g in hard if g.names) >= MOST_UNDECIDED

    def _follow_network(self) -> None:
        for device_set, reach in self._reaches.items():
            if (
                reach.usage_class.matters
                and (real := device_set.usage(self._fleet.holdings)) != reach.real
            ):
                reach.real, before = real, reach.usage
                reach.usage = reach.usage_class.of(real)
                for node_class in reach.node_classes if reach.usage != before else ():
                    self._unfile(node_class)
                    self._pending[node_class] = None

    def _network_devices(self, node_class: NodeClass) -> DeviceUsage:
        device_set = node_class.state.network_devices
        if not device_set.devices:
            return _NO_USAGE
        if device_set not in self._reaches:
            usage_class = NetworkUsageClass(self.fitter.demand, device_set, self._reads)
            self._reaches[device_set] = _Reach(usage_class, device_set.usage(self._fleet.holdings))
        self._reaches[device_set].node_classes[node_class] = None
        return self._reaches[device_set].usage

    def _judged(self, node_class: NodeClass) -> Fit | Miss:
        self._pending.pop(node_class, None)
        verdict = self.fitter.verdict(
            node_class.state, self._network_devices(node_class), QUICK_STEPS
        )[0]
        self.quick[node_class] = verdict
        if isinstance(verdict, Fit):
            self._scores.insert(at := bisect_right(self._scores, verdict.score), verdict.score)
            self._fitting.insert(at, node_class)
            self._names.insert(at, node_class.names)
        elif verdict is UNDECIDED:
            self._undecided.add(node_class)
        elif verdict.category is Category.SELECTOR:
            self._broken.add(node_class)
        return verdict

    def _unfile(self, node_class: NodeClass) -> None:
        if isinstance(verdict := self.quick.pop(node_class, None), Fit):
            at = self._fitting.index(node_class, bisect_left(self._scores, verdict.score))
            del self._scores[at], self._fitting[at], self._names[at]
        self._undecided.discard(node_class)
        self._broken.discard(node_class)

    def _forget(self, node_class: NodeClass) -> None:
        self._unfile(node_class)
        self._pending.pop(node_class, None)
        if reach := self._reaches.get(node_class.state.network_devices):
            reach.node_classes.pop(node_class, None)
            if not reach.node_classes:
                del self._reaches[node_class.state.network_devices]
