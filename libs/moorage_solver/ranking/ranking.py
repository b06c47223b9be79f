"""The verdict of one demand on every class of nodes, whatever CPU and memory its pods ask for.

Every class gets a quick search. Those that it leaves undecided get a full one only if no node fits,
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

MOST_UNDECIDED = 32  # classes

_NO_USAGE = DeviceUsage()


class _NetworkUse:
    """The classes that reach one set of network-attached devices, and the usage of that set."""

    __slots__ = ("node_classes", "real", "usage", "usage_class")

    def __init__(self, usage_class: NetworkUsageClass, real: DeviceUsage) -> None:
        self.usage_class = usage_class
        self.real = real
        self.usage = usage_class.of(real)  # the stand-in on which verdicts were given
        self.node_classes: dict[NodeClass, None] = {}


class Ranking:
    """Keeps one demand's verdict on each node class, with the classes that fit in order."""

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
        self._network_uses: dict[DeviceSet, _NetworkUse] = {}
        # The classes that fit, the best first, in three columns.
        self._scores: list[Score] = []
        self._fitting: list[NodeClass] = []
        self._names: list[list[str]] = []

    def catch_up(self) -> None:
        """Bring the verdicts up to date with the fleet. Call it before reading them."""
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
        """Tell whether every node has had a quick search, and no selector has failed on one."""
        return not (self._is_crowded() or any(node_class.names for node_class in self._broken))

    def fitting(self) -> Iterator[NodeClass]:
        """Return the classes that have nodes and fit by a quick search, the best first."""
        return compress(self._fitting, self._names)

    def fitting_nodes(self) -> int:
        """Return the number of nodes that fit by a quick search."""
        return sum(map(len, self._names))

    def verdicts(
        self, members: Mapping[NodeClass, list[str]], *, one_will_do: bool
    ) -> dict[NodeClass, Fit | Miss]:
        """Return a verdict on each of these classes, with full searches where quick ones fail.

        With `one_will_do`, no more full searches are run once some class fits.
        """

        def emptiest_first(node_class: NodeClass) -> tuple[int, str]:
            device_view = node_class.state.device_view
            spare = device_view.spare(device_view.local, node_class.state.usage)
            return -spare, members[node_class][0]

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
            if devices not in searched:  # a repeat is answered from the search's cache
                allowance -= spent
                searched.add(devices)
            if one_will_do and isinstance(verdicts[node_class], Fit):
                break
        return verdicts

    def uses_network(self, device_set: DeviceSet) -> bool:
        """Tell whether verdicts on nodes that reach these devices rest on a stand-in usage."""
        return (
            device_set in self._network_uses and self._network_uses[device_set].usage_class.matters
        )

    def _is_crowded(self) -> bool:
        hard = self._undecided
        return (
            len(hard) >= MOST_UNDECIDED
            and sum(1 for node_class in hard if node_class.names) >= MOST_UNDECIDED
        )

    def _follow_network(self) -> None:
        for device_set, use in self._network_uses.items():
            if not use.usage_class.matters:
                continue
            real = device_set.usage(self._fleet.holdings)
            if real == use.real:
                continue
            use.real = real
            if (stand_in := use.usage_class.of(real)) != use.usage:
                use.usage = stand_in
                for node_class in use.node_classes:
                    self._unfile(node_class)
                    self._pending[node_class] = None

    def _network_devices(self, node_class: NodeClass) -> DeviceUsage:
        device_set = node_class.state.network_devices
        if not device_set.devices:
            return _NO_USAGE
        if device_set not in self._network_uses:
            usage_class = NetworkUsageClass(self.fitter.demand, device_set, self._reads)
            self._network_uses[device_set] = _NetworkUse(
                usage_class, device_set.usage(self._fleet.holdings)
            )
        self._network_uses[device_set].node_classes[node_class] = None
        return self._network_uses[device_set].usage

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
        if use := self._network_uses.get(node_class.state.network_devices):
            use.node_classes.pop(node_class, None)
            if not use.node_classes:
                del self._network_uses[node_class.state.network_devices]
