"""Which objects are worth a look, and in what order.

Chores come first, so that devices are free before pods are tried. Pods then go by priority and age.
Waiting pods of one shape stand in one line: when room appears only its first pod is tried, and
the next only if that changed something. A gang has one turn for all of its pods.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from moorage_ledger import eviction, quotas, zones
from moorage_ledger.draft import Wait
from moorage_ledger.state import State
from moorage_schemas._core import Pod
from moorage_schemas._custom import CustomResourceDefinition
from moorage_schemas._meta import Key, Object
from moorage_schemas._quota import ResourceQuota
from moorage_schemas._resource import ResourceClaim
from moorage_solver.tenants import (
    claim_keys,
    gang_of,
    held_node,
    node_of,
    priority_of,
)

_INVENTORY = (
    "Node",
    "ResourceSlice",
    "DeviceClass",
    "DeviceTaintRule",
    "NodeResourceTopology",
    "ResourceQuota",
)


class _Ticket(NamedTuple):
    urgency: int  # the priority, negated
    created: int
    key: Key


class Agenda:
    def __init__(self, state: State) -> None:
        """Everything is due at first: the last leader may have stopped halfway."""
        self._state = state
        self._chores: OrderedDict[Key, str] = OrderedDict()  # with the command that caused each
        self._pods: list[_Ticket] = []
        self._due_pods: dict[Key, str] = {}
        self._room: str | None = None
        self._waits: dict[Key, tuple[Wait, _Ticket]] = {}
        self._lines: dict[Hashable, list[_Ticket]] = {}
        self._watchers: dict[Key, set[Key]] = {}
        self._timers: list[tuple[int, Key]] = []
        self.add(state.objects, "")

    @property
    def next_timer(self) -> int | None:
        while self._timers:
            time, key = self._timers[0]
            if key in self._waits and self._waits[key][0].until == time:
                return time
            heappop(self._timers)
        return None

    @property
    def depth(self) -> int:
        return len(self._chores) + len(self._due_pods)

    def pop(self, now: int) -> tuple[Key, str] | None:
        """The next object to reconcile, and the id of the command that made it due."""
        while (time := self.next_timer) is not None and time <= now:
            self.add([heappop(self._timers)[1]], "")
        if self._chores:
            return self._chores.popitem(last=False)
        if self._room is not None:
            self.add([line[0].key for line in self._lines.values()], self._room)
            self._room = None
        while self._pods:
            key = heappop(self._pods).key
            if key in self._due_pods:
                return key, self._due_pods.pop(key)
        return None

    def add(self, keys: Iterable[Key], cause: str) -> None:
        for key in keys:
            entry = self._state.objects.get(key)
            pod = entry.view if entry and isinstance(entry.view, Pod) else None
            if pod and pod.waiting and (gang := gang_of(pod)):
                self._queue(gang, cause)
            elif key.kind == "Gang" or (pod and pod.waiting):
                self._queue(key, cause)
                continue
            if entry:
                self._chores.setdefault(key, cause)

    def _queue(self, key: Key, cause: str) -> None:
        if key not in self._due_pods and (ticket := _ticket(self._state, key)):
            self._due_pods[key] = cause
            heappush(self._pods, ticket)

    def room_appeared(self, cause: str) -> None:
        self._room = cause

    def changed(self, key: Key, old: Object | None, cause: str) -> None:
        """Note all that one object's change, already applied, may lead to."""
        state = self._state
        entry = state.objects.get(key)
        new = entry.view if entry else None
        self._stop_waiting(key, cause)
        self._due_pods.pop(key, None)
        self.add([key, *sorted(self._watchers.get(key, ()))], cause)
        is_inventory = key.kind in _INVENTORY and not zones.is_bookkeeping(old, new)
        if isinstance(old, ResourceQuota) and isinstance(new, ResourceQuota):
            is_inventory = old.spec != new.spec
        if is_inventory or ((held := _room_held(old)) and held != _room_held(new)):
            self.room_appeared(cause)
        if isinstance(old, Pod) and (gang := gang_of(old)):
            self._stop_waiting(gang, cause)
            self.add([gang], cause)
            if node_of(old) and not (isinstance(new, Pod) and node_of(new)):
                self.add(claim_keys(old), cause)  # its group may have held them for it
        self.add(quotas.affected(state, key, old, new), cause)
        if new is not None and key.kind != "Pod":
            self.add(eviction.threatened(state, key, new), cause)

        self.add(zones.affected(old, new), cause)

        if (view := new or old) is None:
            return
        meta = view.metadata
        if new is None or meta.deletion_timestamp or (isinstance(new, Pod) and new.finished):
            self.add(sorted(state.reservations.get(meta.uid, ())), cause)
            self.add(sorted(state.dependants.get(meta.uid, ())), cause)
        if isinstance(old, CustomResourceDefinition) and new is None:
            self.add([each for each in state.objects if each.kind == old.defines], cause)
        if key.kind == "Namespace" and meta.deletion_timestamp:
            self.add(sorted(state.contents.get(key.name, ())), cause)
        if old is not None:
            above = [state.with_uid(owner.uid) for owner in old.metadata.owner_references]
            above.append(state.objects.get(Key("Namespace", "", key.namespace)))
            self.add((e.key for e in above if e and e.view.metadata.deletion_timestamp), cause)

    def reconciled(self, key: Key, wait: Wait | None) -> None:
        """Park the object until what it waits for happens."""
        before = self._waits.get(key)
        # A timer that is not in the future may have been used up, and must be set again.
        if before and before[0] == wait and (wait.until or math.inf) > self._state.time:
            return
        self._stop_waiting(key, "")
        if wait is None or (ticket := _ticket(self._state, key)) is None:
            return
        self._due_pods.pop(key, None)  # its own decision is no news to it
        self._waits[key] = wait, ticket
        if wait.room_for is not None:
            insort(self._lines.setdefault(wait.room_for, []), ticket)
        for awaited in wait.objects:
            self._watchers.setdefault(awaited, set()).add(key)
        if wait.until is not None:
            heappush(self._timers, (wait.until, key))

    def _stop_waiting(self, key: Key, cause: str) -> None:
        if key not in self._waits:
            return
        wait, ticket = self._waits.pop(key)
        for awaited in set(wait.objects):
            self._watchers[awaited].remove(key)
            if not self._watchers[awaited]:
                del self._watchers[awaited]
        if wait.room_for is not None:
            line = self._lines[wait.room_for]
            del line[bisect_left(line, ticket)]
            self.add(_behind(line, ticket), cause)  # its turn passes on
            if not line:
                del self._lines[wait.room_for]


def _ticket(state: State, key: Key) -> _Ticket | None:
    """None if there is no such object, or no pod of such a gang waits."""
    if entry := state.objects.get(key):
        priority = priority_of(entry.view) if isinstance(entry.view, Pod) else 0
        return _Ticket(-priority, entry.created, key)
    if not ((roll := state.rolls.get(key)) and roll.waiting):
        return None
    created = min([state.objects[each].created for each in roll.waiting])
    return _Ticket(-min([pod.spec.priority or 0 for pod in roll.waiting.values()]), created, key)


def _behind(line: Sequence[_Ticket], ticket: _Ticket) -> list[Key]:
    index = bisect_right(line, ticket)
    return [each.key for each in line[index : index + 1]]


def _room_held(view: Object | None) -> str:
    """Empty if it holds none. Otherwise it changes when some may have been given up."""
    if isinstance(view, ResourceClaim):
        return "allocated" if view.status.allocation else ""
    if isinstance(view, Pod):
        return node_of(view) or (f"{node}, closed" if (node := held_node(view)) else "")
    return ""
