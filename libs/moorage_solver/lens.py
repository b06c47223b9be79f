"""The fleet as one kind of demand sees it. Nodes whose devices look the same form a group."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas._core import Taint
from moorage_solver import zoning
from moorage_solver.fleet import Fleet
from moorage_solver.folding import fold
from moorage_solver.hardware import Hardware, Reads, hardware_of
from moorage_solver.journal import Journal
from moorage_solver.machine import Machine
from moorage_solver.node_rules import SKIPS_OPERATIONS
from moorage_solver.qos import Slots
from moorage_solver.requests import Amounts
from moorage_solver.shelf import Shelf, Usage
from moorage_solver.tenants import Fence

_SPARE_GROUPS = 512


class NodeState(Struct, frozen=True, cache_hash=True, gc=False):
    """All that a demand can see of a node, but for the use of network-attached devices."""

    hardware: Hardware
    usage: Usage  # of its own devices
    reach: Shelf
    free: Amounts  # a resource that is not listed has no limit, unless it is an extended one
    totals: Amounts
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    zones: zoning.Zones | None = None  # if it has an NRT
    qos: Slots = ()  # what is free in each class
    fences: tuple[Fence, ...] = ()


def without_amounts(state: NodeState) -> NodeState:
    """With no limit on CPU, memory and the like."""
    return replace(state, free=tuple([each for each in state.free if "/" in each[0]]))


class Group:
    """Unless zones matter, its state has none, is folded, and has no limit on CPU and memory."""

    __slots__ = ("is_exact", "names", "state")

    def __init__(self, state: NodeState, is_exact: bool) -> None:
        self.state = state
        self.is_exact = is_exact  # whether that is the very state of each of its nodes
        self.names: list[str] = []  # in the policy's order


class Seen(NamedTuple):
    """One node."""

    state: NodeState
    devices: tuple[int, ...] | None  # behind each of its group's; None: the same


class Lens:
    def __init__(
        self,
        fleet: Fleet,
        reads: Reads,
        aliases: tuple[str, ...],
        order: Callable[[NodeState], tuple[int, ...]],
        *,
        folds: bool,
    ) -> None:
        self.groups: dict[NodeState, Group] = {}  # with some empty ones, which tend to fill again
        self.group_of: dict[str, Group] = {}
        self.seen: dict[str, Seen] = {}
        self.changed: Journal[Group] = Journal()  # groups that have got a first node, or are gone
        self._fleet, self._reads, self._aliases = fleet, reads, aliases
        self._order, self._folds = order, folds
        self._orders: dict[str, tuple[tuple[int, ...], str]] = {}
        self.order_of = self._orders.__getitem__
        self._tick = 0
        self._empty: OrderedDict[Group, None] = OrderedDict()

    def refresh(self) -> None:
        """Regroup the nodes that have changed."""
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        names = fleet.changed.since(self._tick)
        for name in [*self.group_of, *fleet.machines] if names is None else names:
            machine = fleet.machines.get(name)
            if name in self.seen:
                self._leave(name)
            if machine and machine.exists:
                self._join(machine)
        self._tick = fleet.changed.tick
        while len(self._empty) > _SPARE_GROUPS + (len(self.groups) - len(self._empty)) // 2:
            group = self._empty.popitem(last=False)[0]
            del self.groups[group.state]
            self.changed.retire(group)

    def state_of(self, machine: Machine) -> NodeState:
        own, reach = self._fleet.shelves(machine)
        may_skip = SKIPS_OPERATIONS in machine.labels
        hardware = hardware_of(own, reach, self._reads, self._aliases, machine.layout, may_skip)
        books, usage = self._fleet.books.of(machine.name), own.usage(self._fleet.holdings)
        zones, usage = zoning.view(machine.name, books, own, usage, self._aliases)
        free, labels, read = machine.free(), machine.labels, self._reads.labels
        if zones and zones.balance.claimed:
            claimed: Counter[str] = zones.claimed
            free = tuple([(name, left - claimed[name]) for name, left in free])
        classes, held = machine.qos, machine.qos_held
        return NodeState(
            hardware,
            usage,
            reach,
            free,
            machine.totals,
            tuple([(key, labels[key]) for key in read if key in labels]) if read else (),
            machine.taints,
            zones,
            tuple([(slot, n and n - held.get(slot, 0)) for slot, n in classes]) if classes else (),
            tuple(sorted(machine.fences)) if machine.fences else (),
        )

    def _join(self, machine: Machine) -> None:
        name, devices = machine.name, None
        common = state = self.state_of(machine)
        is_exact = self._reads.zones and bool(machine.layout or state.hardware.charging)
        if not is_exact:
            common = without_amounts(replace(state, zones=None) if state.zones else state)
            if self._folds:
                usage, devices = fold(state.hardware, state.usage)
                common = replace(common, usage=usage) if devices else common
        if (group := self.groups.get(common)) is None:
            group = self.groups[common] = Group(common, is_exact)
        if not group.names:
            self._empty.pop(group, None)
            self.changed.touch(group)
        self.group_of[name] = group
        self.seen[name], self._orders[name] = Seen(state, devices), (self._order(state), name)
        insort(group.names, name, key=self.order_of)

    def _leave(self, name: str) -> None:
        group = self.group_of.pop(name)
        del group.names[bisect_left(group.names, self._orders[name], key=self.order_of)]
        del self.seen[name], self._orders[name]
        if not group.names:
            self._empty[group] = None
