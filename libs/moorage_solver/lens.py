"""The fleet as one kind of demand sees it. Nodes that look the same form a group."""

from bisect import bisect_left, insort
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas._core import Taint
from moorage_solver import zoning
from moorage_solver.fleet import Fleet
from moorage_solver.hardware import Hardware, Reads, hardware_of
from moorage_solver.journal import Journal
from moorage_solver.machine import Machine
from moorage_solver.qos import Slots
from moorage_solver.requests import Amounts
from moorage_solver.shelf import Shelf, Usage
from moorage_solver.tenants import Fence


class NodeState(Struct, frozen=True, cache_hash=True):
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


class Group:
    __slots__ = ("names", "state")

    def __init__(self, state: NodeState) -> None:
        self.state = state
        self.names: list[str] = []  # sorted; once empty, the group is never used again


class _Seen(NamedTuple):
    inputs: tuple[Shelf, Shelf, object]
    hardware: Hardware


class Lens:
    def __init__(self, fleet: Fleet, reads: Reads, aliases: tuple[str, ...]) -> None:
        self.groups: dict[NodeState, Group] = {}
        self.group_of: dict[str, Group] = {}
        self.changed: Journal[Group] = Journal()  # groups that a node has joined or left
        self._fleet = fleet
        self._reads = reads
        self._aliases = aliases
        self._tick = 0
        self._seen: dict[str, _Seen] = {}

    def refresh(self) -> None:
        """Regroup the nodes that have changed."""
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        names = fleet.changed.since(self._tick)
        for name in [*self.group_of, *fleet.machines] if names is None else names:
            machine = fleet.machines.get(name)
            state = self.state_of(machine) if machine and machine.exists else None
            group = self.group_of.get(name)
            if group and group.state == state:
                continue
            if group:
                self._leave(name, group)
            if state:
                self._join(name, state)
            else:
                self._seen.pop(name, None)
        self._tick = fleet.changed.tick

    def state_of(self, machine: Machine) -> NodeState:
        own, reach = self._fleet.shelves(machine)
        inputs = own, reach, machine.layout
        seen = self._seen.get(machine.name)
        if seen is None or seen.inputs != inputs:
            hardware = hardware_of(own, reach, self._reads, self._aliases, machine.layout)
            if len(self._seen) > 2 * len(self._fleet.machines):
                self._seen.clear()  # a lens that is asked only for named nodes is never refreshed
            seen = self._seen[machine.name] = _Seen(inputs, hardware)
        books, usage = self._fleet.books.of(machine.name), own.usage(self._fleet.holdings)
        zones, usage = zoning.view(machine.name, books, own, usage, self._aliases)
        requested, labels = machine.requested, machine.labels
        if zones and zones.balance.claimed:
            requested = zones.claimed + Counter(requested)
        totals = machine.allocatable if machine.described else machine.zoned
        return NodeState(
            seen.hardware,
            usage,
            reach,
            tuple([(name, total - requested.get(name, 0)) for name, total in totals]),
            totals,
            tuple([(key, labels[key]) for key in self._reads.labels if key in labels]),
            machine.taints,
            zones,
            tuple([(slot, n and n - machine.qos_held.get(slot, 0)) for slot, n in machine.qos]),
            tuple(sorted(machine.fences)) if machine.fences else (),
        )

    def _join(self, name: str, state: NodeState) -> None:
        group = self.groups.get(state) or self.groups.setdefault(state, Group(state))
        self.group_of[name] = group
        insort(group.names, name)
        self.changed.touch(group)

    def _leave(self, name: str, group: Group) -> None:
        del self.group_of[name]
        del group.names[bisect_left(group.names, name)]
        if group.names:
            self.changed.touch(group)
        else:
            del self.groups[group.state]
            self.changed.retire(group)
