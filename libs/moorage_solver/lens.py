"""The fleet as one kind of demand sees it. Nodes that look the same form a group."""

from bisect import bisect_left, insort
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage_schemas._core import Taint
from moorage_solver.devices import Published, Traits
from moorage_solver.fleet import Fleet, Machine
from moorage_solver.journal import Journal
from moorage_solver.requests import Amounts


class Reads(Struct, frozen=True):
    attributes: frozenset[str] | None  # names less their domains; None: all
    labels: frozenset[str]


class Hardware:
    """The traits of a node's devices, in order. Interned, so identity is equality."""

    __slots__ = ("__weakref__", "devices")

    def __init__(self, devices: tuple[Traits, ...]) -> None:
        self.devices = devices


class NodeState(Struct, frozen=True, cache_hash=True):
    """All that a demand can see of a node."""

    hardware: Hardware
    busy: int  # a bit for each device
    free: Amounts  # a resource that is not listed has no limit, unless it is an extended one
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]


class Group:
    __slots__ = ("names", "state")

    def __init__(self, state: NodeState) -> None:
        self.state = state
        self.names: list[str] = []  # sorted; once empty, the group is never used again


class Lens:
    def __init__(self, fleet: Fleet, reads: Reads) -> None:
        self.groups: dict[NodeState, Group] = {}
        self.led_anew: Journal[Group] = Journal()  # groups whose first node has changed
        self._fleet = fleet
        self._reads = reads
        self._seen = 0
        self._group_of: dict[str, Group] = {}
        self._hardware: WeakValueDictionary[tuple[Traits, ...], Hardware] = WeakValueDictionary()
        self._hardware_of: dict[str, tuple[list[Published], Hardware]] = {}

    def refresh(self) -> None:
        """Regroup the nodes that have changed."""
        for name in self._fleet.changed.since(self._seen):
            machine = self._fleet.machines.get(name)
            state = self.state_of(machine) if machine and machine.exists else None
            group = self._group_of.get(name)
            if group and group.state == state:
                continue
            if group:
                self._leave(name, group)
            if state:
                self._join(name, state)
            else:
                self._hardware_of.pop(name, None)
        self._seen = self._fleet.changed.tick

    def state_of(self, machine: Machine) -> NodeState:
        devices = self._fleet.devices_of(machine)
        known, hardware = self._hardware_of.get(machine.name, (None, None))
        if hardware is None or known != devices:
            traits = tuple(device.traits(self._reads.attributes) for device in devices)
            hardware = self._hardware.setdefault(traits, Hardware(traits))
            self._hardware_of[machine.name] = devices, hardware
        holders, requested, labels = self._fleet.holders, machine.requested, machine.labels
        return NodeState(
            hardware,
            sum(1 << index for index, device in enumerate(devices) if device.id in holders),
            tuple(sorted((n, total - requested[n]) for n, total in machine.allocatable.items())),
            tuple(sorted((key, labels[key]) for key in self._reads.labels if key in labels)),
            machine.taints,
        )

    def _join(self, name: str, state: NodeState) -> None:
        group = self.groups.get(state) or self.groups.setdefault(state, Group(state))
        self._group_of[name] = group
        insort(group.names, name)
        if group.names[0] == name:
            self.led_anew.touch(group)

    def _leave(self, name: str, group: Group) -> None:
        del self._group_of[name]
        index = bisect_left(group.names, name)
        del group.names[index]
        if not group.names:
            del self.groups[group.state]
            self.led_anew.forget(group)
        elif index == 0:
            self.led_anew.touch(group)
