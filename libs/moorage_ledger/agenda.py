"""Which objects are worth a look, and in what order.

Chores come first, so that devices are free before pods are tried. Pods then go queue by queue as
`queue_order` has it, and within each in the order of `precedence`. Waiting pods of one shape stand
in one line: when room appears that could help it only its first pod is tried, and the next only if
that changed something. A gang has one turn for all of its pods.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from heapq import heappop, heappush

from msgspec.structs import replace

from moorage_ledger.cluster import observing
from moorage_ledger.lifecycle import composites, eviction, pending_writes, quotas
from moorage_ledger.nodes import zones
from moorage_ledger.scheduling import cluster_terms, nominations, precedence
from moorage_ledger.scheduling.due import Call, DueTurns
from moorage_ledger.scheduling.gang_terms import GangSpec, GangTerms
from moorage_ledger.scheduling.lines import Lines
from moorage_ledger.scheduling.precedence import Position
from moorage_ledger.scheduling.queue_order import QueueOrder
from moorage_ledger.scheduling.review import Review
from moorage_ledger.state.draft import Wait
from moorage_ledger.state.state import State
from moorage_schemas.commands import Reconcile
from moorage_schemas.core import Pod
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.gangs import declaration_of
from moorage_schemas.meta import Key, Object
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.pods.deadlines import deadline_of
from moorage_solver.pods.node_rules import named_node
from moorage_solver.pods.requests import held_requests
from moorage_solver.pods.standing import (
    claim_keys,
    gang_of,
    node_of,
    priority_of,
    reserved_node,
)

_AHEAD = 2**62  # more than any seq
_INVENTORY = (
    "Node",
    "ResourceSlice",
    "DeviceClass",
    "DeviceTaintRule",
    "NodeResourceTopology",
    "ResourceQuota",
    "PodDisruptionBudget",
)


class Agenda:
    """The queue of objects to reconcile. It is only advice: no decision reads it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._chores: OrderedDict[Key, str] = OrderedDict()  # with the command that caused each
        # The last gang found to need no turn, and the seq then. Each member would ask again.
        self._needs_no_turn: tuple[Key, int] | None = None
        self._room: str | None = None  # the id of the command that last freed room
        self._freed: set[str] | None = set()  # the nodes with that room; None: any
        self._waits: dict[Key, tuple[Wait, Position]] = {}
        self._order, self._review = QueueOrder(state), Review(state)
        self._lines, self._due = Lines(state, self._order), DueTurns(self._order)
        self._shape = state.fleet.queues.shape  # of the queues, when the pods got their positions
        self._gave_way: dict[Key, int] = {}  # when each last let another queue's pod go first
        self._watchers: dict[Key, set[Key]] = {}
        self._timers: list[tuple[int, Key]] = []
        self._now = 0  # the time up to which the timers have fired

    @property
    def next_timer(self) -> int | None:
        """The time at which something is next due, if anything has a timer."""
        return min(filter(None, (self._first_timer, self._review.due)), default=None)

    @property
    def _first_timer(self) -> int | None:
        while self._timers:
            time, key = self._timers[0]
            if key in self._waits and self._waits[key][0].until == time:
                return time
            heappop(self._timers)
        return None

    @property
    def depth(self) -> int:
        """How many objects are due now."""
        return len(self._chores) + len(self._due.calls)

    def pop(self, now: int) -> tuple[Reconcile, str] | None:
        """Return what to reconcile next, and the id of the command that made it due."""
        has_queues, self._now = bool(self._state.fleet.queues), now
        while self._timers and (time := self._first_timer) is not None and time <= now:
            self._call([heappop(self._timers)[1]], Call("", is_thorough=has_queues))
        self._review.watch(now)
        if self._review.due and self._review.due <= now:
            self.review()
        if self._chores:
            key, cause = self._chores.popitem(last=False)
            return Reconcile(key), cause
        if self._room is not None:
            self._call(sorted(self._lines.firsts(self._freed)), Call(self._room, has_queues))
            self.add(self._lines.rechecks(now), self._room)
            self._room, self._freed = None, set()
        while position := self._due.first():
            key = position.key
            line = self._waits[key][0].room_for if has_queues and key in self._waits else None
            has_room = line is not None and self._lines.may_have_room(line)
            if has_room and self._gives_way(position, line):
                continue
            self._gave_way.pop(key, None)
            call = self._due.take(position)
            if has_room or line is None or not call.is_for_room:
                return Reconcile(key, call.is_thorough), call.cause
        self._lines.forget_room()
        self._review.watch(now)
        return None

    def review(self) -> bool:
        """Look over the queues now, if that is pending. Tell whether it was."""
        if self._review.due is None:
            return False
        self._order.forget()
        if self._shape != (shape := self._state.fleet.queues.shape):
            self._shape, waiting = shape, _unbound(self._state)
            for key in waiting:
                self._stop_waiting(key, "")
            self.add(waiting, "")
            self._review.due = None  # it is done anew, once those have had their turns
            return True
        heads = ((each, self._waits[each.key][0]) for each in self._lines.heads())
        others, searchers = self._review.run(heads)
        self.add(others, "")
        self._call(searchers, Call("", is_thorough=True))
        return True

    def _gives_way(self, position: Position, line: Hashable) -> bool:
        """Make another queue's pod due, if one is ahead in the same line. Tell whether one is."""
        key, seq = position.key, self._state.seq
        first = None if self._gave_way.get(key) == seq else self._lines.first_of(line)
        if first is None or first.account == position.account:
            return False
        self._gave_way[key] = seq
        self._queue(first.key, Call(self._due.calls[key].cause, is_for_room=True))
        return True

    def add(self, keys: Iterable[Key], cause: str) -> None:
        """Make these objects due. `cause` is the id of the command that led to it."""
        self._call(keys, Call(cause))

    def _call(self, keys: Iterable[Key], call: Call) -> None:
        for key in keys:
            if (entry := self._state.objects.get(key)) is None:
                if key.kind == "Gang":
                    self._queue(key, call)
            elif not (isinstance(entry.view, Pod) and entry.view.waiting):
                self._chores.setdefault(key, call.cause)
            elif gang := gang_of(entry.view):
                self._chores.setdefault(key, call.cause)
                self._queue(gang, call)
            else:
                self._queue(key, call)

    def _queue(self, key: Key, call: Call) -> None:
        if self._due.renew(key, call) or self._needs_no_turn == (key, self._state.seq):
            return
        if position := _position(self._state, key):
            self._due.add(position, call)
        else:
            self._needs_no_turn = key, self._state.seq

    def room_appeared(self, cause: str, node: str | None = None) -> None:
        """Note that waiting pods may fit now, on this node or with None anywhere."""
        self._room = cause
        if node and self._freed is not None:
            self._freed |= self._state.fleet.near(node)
        else:
            self._freed = None

    def changed(self, key: Key, old: Object | None, cause: str, *, is_done: bool = False) -> None:
        """Note all that one object's change, already applied, may lead to.

        `is_done` says that the object itself needs nothing more.
        """
        state = self._state
        entry = state.objects.get(key)
        new = entry.view if entry else None
        self._stop_waiting(key, cause)
        self._due.calls.pop(key, None)
        # A Queue's status waits for the review, so that many can be created cheaply.
        is_put_off = key.kind == "Queue" and new and not new.metadata.deletion_timestamp
        if not (is_done or is_put_off) or (isinstance(new, Pod) and deadline_of(new)):
            self.add((key,), cause)
        if key in self._watchers:
            self.add(sorted(self._watchers[key]), cause)
        self._note_room(key, old, new, cause)
        if state.fleet.nominations and isinstance(new, Pod):
            self._note_intruder(new, cause)
        self._note_neighbour(key, old, new, cause)
        if isinstance(old, Pod) and (gang := gang_of(old)):
            self._stop_waiting(gang, cause)
            self.add([gang], cause)
            if node_of(old) and not (isinstance(new, Pod) and node_of(new)):
                self.add(claim_keys(old), cause)  # its group may have held them for it
        elif isinstance(new, Pod) and new.placed and (gang := gang_of(new)):
            self.add([gang], cause)  # it may be short, or have been until now
        if state.fleet.quotas.limits(key.namespace):
            self.add(quotas.affected(state, key, old, new), cause)
        if state.fleet.may_evict and new is not None and key.kind != "Pod":
            self.add(eviction.threatened(state, key, new), cause)
        if state.numa_accounts.topologies:
            self.add(zones.affected(old, new), cause)
        if key.namespace and key.kind != "Pod" and (gang := _declared_by(state, key, new)):
            self.add([gang], cause)
        if key == cluster_terms.IDENTITY and cluster_terms.of(state):
            self.add(_unbound(state), cause)
            if cluster_terms.only_observe(state):
                entries = state.objects.values()
                self.add([e.key for e in entries if observing.has_leftovers(e.view)], cause)
        if not is_done and (view := new or old):
            self._note_ends(key, view, old, new, cause)

    def _note_room(self, key: Key, old: Object | None, new: Object | None, cause: str) -> None:
        if isinstance(old, Pod):
            if (node := node_of(old)) and not _keeps_its_room(old, new):
                self.room_appeared(cause, node)
                self._note_exposed(old, cause)
            elif (node := reserved_node(old)) and not (
                isinstance(new, Pod) and reserved_node(new) == node
            ):
                self.room_appeared(cause, node if self._state.fleet.queues else None)
            elif node and nominations.is_open_meanwhile(self._state, key):
                self.room_appeared(cause, node)
            if old.metadata.deletion_timestamp and new and not new.metadata.deletion_timestamp:
                self.room_appeared(cause)  # a victim is spared, and others may have counted on it
        elif isinstance(old, ResourceClaim):
            allocation = old.status.allocation
            is_held = isinstance(new, ResourceClaim) and new.status.allocation
            if allocation and not (is_held and new and new.unknown_fields == old.unknown_fields):
                self.room_appeared(cause, named_node(allocation.node_selector))
        elif isinstance(old, ResourceQuota) and isinstance(new, ResourceQuota):
            if old.spec != new.spec:
                self.room_appeared(cause)
        elif key.kind in _INVENTORY and not zones.is_bookkeeping(old, new):
            self.room_appeared(cause)

    def _note_neighbour(self, key: Key, old: Object | None, new: Object | None, cause: str) -> None:
        """Labels decide which pods the rules of others are about, and what a domain is."""
        if old and new and old.metadata.labels != new.metadata.labels:
            if key.kind == "Namespace" or (isinstance(new, Pod) and node_of(new)):
                self.room_appeared(cause)
        elif not key.namespace and declaration_of(old) != declaration_of(new):
            self.room_appeared(cause)
        elif self._lines.mind_neighbours and _presence(old) != _presence(new):
            for pod in (each for each in (old, new) if isinstance(each, Pod) and node_of(each)):
                self.add(sorted(self._lines.firsts_minding(pod)), cause)

    def _note_exposed(self, member: Pod, cause: str) -> None:
        """A gang is as hard to evict as its most urgent member, which may be the one that left."""
        gang = gang_of(member)
        siblings = self._state.fleet.placed_pods.gangs.get(gang) if gang else None
        if siblings and all(priority_of(each) < priority_of(member) for each in siblings.values()):
            for node in {node_of(each) for each in siblings.values()}:
                self.room_appeared(cause, node)

    def _note_intruder(self, pod: Pod, cause: str) -> None:
        """Wake the less urgent nominees of a held node that this pod has come onto."""
        if node_info := self._state.fleet.nodes.get(node_of(pod) or reserved_node(pod)):
            self.add(
                sorted(f.nominee for f in node_info.nominations if f.priority < priority_of(pod)),
                cause,
            )

    def _note_ends(
        self, key: Key, view: Object, old: Object | None, new: Object | None, cause: str
    ) -> None:
        """Make due the objects that may end with this one, or that have waited for its end."""
        state, meta = self._state, view.metadata
        if new is None or meta.deletion_timestamp or (isinstance(new, Pod) and new.finished):
            self.add(sorted(state.reserved_claims.get(meta.uid, ())), cause)
            self.add(sorted(state.dependants.get(meta.uid, ())), cause)
        if isinstance(old, CustomResourceDefinition) and new is None:
            self.add([each for each in state.objects if each.kind == old.defines], cause)
        if key.kind == "Namespace" and meta.deletion_timestamp:
            self.add(sorted(state.contents.get(key.name, ())), cause)
        if old is not None:
            above = [state.with_uid(owner.uid) for owner in old.metadata.owner_references]
            above.append(state.objects.get(Key("Namespace", "", key.namespace)))
            self.add([e.key for e in above if e and e.view.metadata.deletion_timestamp], cause)

    def reconciled(self, key: Key, wait: Wait | None) -> None:
        """Park the object until what it waits for happens."""
        before = self._waits.get(key)
        if not (before or wait):
            return
        if before and wait and wait.share and (before[0].until or 0) > self._now:
            # A turn that did not search for victims knows nothing of when to search again.
            wait = replace(wait, until=min(filter(None, (wait.until, before[0].until))))
        # A timer that is not in the future may have been used up, and must be set again.
        if before and before[0] == wait and (wait.until or math.inf) > self._state.time:
            return
        self._stop_waiting(key, "")
        if wait is None or (position := _position(self._state, key)) is None:
            return
        self._due.calls.pop(key, None)  # its own decision is no news to it
        self._waits[key] = wait, position
        if wait.room_for is not None:
            self._lines.join(wait, position)
        for awaited in wait.objects:
            self._watchers.setdefault(awaited, set()).add(key)
        if wait.until is not None:
            heappush(self._timers, (wait.until, key))

    def _stop_waiting(self, key: Key, cause: str) -> None:
        if key not in self._waits:
            return
        wait, position = self._waits.pop(key)
        for awaited in set(wait.objects):
            self._watchers[awaited].remove(key)
            if not self._watchers[awaited]:
                del self._watchers[awaited]
        if wait.room_for is not None:
            behind = self._lines.leave(wait.room_for, position)  # its turn passes on
            has_evicted = self._state.categories.get(key) == Category.PREEMPTING
            is_placed = key in self._state.fleet.placed_pods.pods
            self._call(behind, Call(cause, is_placed, has_evicted) if wait.share else Call(cause))


def _keeps_its_room(old: Pod, new: Object | None) -> bool:
    if not (isinstance(new, Pod) and node_of(new) == node_of(old)):
        return False
    return held_requests(old) == held_requests(new)


def _unbound(state: State) -> list[Key]:
    """Return every waiting pod and every gang, for when the terms of their turns have changed."""
    views = ((key, entry.view) for key, entry in state.objects.items())
    waiting = [key for key, view in views if isinstance(view, Pod) and view.waiting]
    return [*waiting, *state.gangs]


def _declared_by(state: State, key: Key, view: Object | None) -> Key | None:
    """Return the gang whose terms an object gives, which does not wait for it while it runs."""
    if key.kind == "PodGroup":
        return composites.lineage(state, key).gang
    declaration = declaration_of(view)
    return Key("Gang", key.namespace, declaration.gang) if declaration else None


def _presence(view: Object | None) -> tuple[str, bool] | None:
    node = node_of(view) if isinstance(view, Pod) else ""
    return (node, bool(view.metadata.deletion_timestamp)) if view and node else None


def _may_let_go(state: State, gang: Key) -> bool:
    """Tell whether a gang may have lost a member before it was bound, or has a time for that."""
    running = state.gangs[gang].running.values()
    if state.in_cluster and any(map(pending_writes.attempt, running)):
        return True
    return bool(running and GangTerms(state, gang).grace)


def _position(state: State, key: Key) -> Position | None:
    """Return where a pod or a gang stands in line, or None if it is gone or needs no turn."""
    if entry := state.objects.get(key):
        if not isinstance(pod := entry.view, Pod):
            return Position((0, entry.created), key, 0)
        priority, created = priority_of(pod), entry.created
    elif (members := state.gangs.get(key)) is None:
        return None
    elif members.waiting:
        created = min([state.objects[each].created for each in members.waiting])
        if members.running and GangTerms(state, key).short():
            created -= _AHEAD  # what it holds is of no use until it is whole again
        ranks = sorted(map(priority_of, members.waiting.values()), reverse=True)
        gang_spec = GangTerms(state, key).spec() if ranks[0] != ranks[-1] else None
        needed = gang_spec.constraints.needed if isinstance(gang_spec, GangSpec) else len(ranks)
        priority, pod = ranks[:needed][-1], next(iter(members.waiting.values()))
    elif _may_let_go(state, key):
        priority, created = max(map(priority_of, members.running.values())), 0
        pod = next(iter(members.running.values()))
    else:
        return None
    return precedence.of(state).position(state, key, pod, priority, created)
