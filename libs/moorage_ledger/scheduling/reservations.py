"""Holds nodes for a gang or a large pod that smaller ones keep overtaking. Nobody is evicted.

Where the deadlines of the pods in its way say when it can start, pods that will have ended by then
may use those nodes meanwhile. That is backfill.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from moorage_ledger.scheduling import candidates, nominations, precedence, waiting
from moorage_ledger.scheduling.shares import Request
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.causes import cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key, milliseconds, timestamp
from moorage_schemas.quantity import UNIT
from moorage_solver.categories import Category
from moorage_solver.fleet.evictable import Candidates, Evictable
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Member, Placements
from moorage_solver.gangs.victims import PreemptionPlan
from moorage_solver.placer.placer import NO_WAIVER
from moorage_solver.pods.deadlines import ends_at
from moorage_solver.pods.demand import ABOVE_ALL
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import RESERVED, priority_of, reserved_node
from moorage_solver.queues.amounts import is_device
from moorage_solver.queues.tree import Standing

_SINCE = "lastProbeTime"  # of a nominated pod's condition: when its node was chosen
_CLEARING = 5000  # milliseconds between looks at claims that are about to be cleared
_MOST_PODS = 16  # outside gangs, that hold a node at once
_NODES_PER_POD = 16  # of the fleet, for each such pod after the first
_MOST_NODES = 16  # that are compared for one pod
_LONGEST_PAUSE = 10  # between one pod's searches, as a multiple of the patience


class Reservation(NamedTuple):
    """What is to be done about the nodes of a gang or a pod that may be starved."""

    held: list[Key]  # the members for which nodes are held from now on
    until: int  # when to look again
    placements: Placements | None = None  # None: the nodes that are held, if any, stay so
    idle_until: int = 0  # before which it cannot count on starting
    is_promised: bool = False  # that it starts by then


def is_allowed(state: State, request: Request) -> bool:
    """Tell whether a queue may reserve so much. A promise holds even if its share has shrunk."""
    promises = (nominations.promised_start(state, each.key) for each in request.members)
    return request.fits_in_share or any(promises)


def despite_quota(state: State, members: Sequence[Member], time: int) -> Reservation | None:
    """Keep a promise to pods that are over a quota for now: what fills it will end in time."""
    starts = {each.key: nominations.promised_start(state, each.key) for each in members}
    held = [key for key, start in starts.items() if start > time]
    return Reservation(held, starts[held[0]]) if held else None


def for_gang(state: State, nominee: Key, gang: Gang, time: int) -> Reservation:
    """Decide which nodes to close to later pods, so that a gang is not overtaken for ever.

    The nodes are chosen anew each time that the wait has doubled, in case a pod stays.
    """
    held = [each.key for each in gang.members if reserved_node(each.pod)]
    if not held:
        return _chosen(state, nominee, gang, held, time)
    # In a cluster a claim outlives its pod for a moment, which must not cost the gang its nodes.
    with nominations.once_cleared(state, gang.kept) as has_any:
        if has_any and (gang := gang.anew()).place():
            return Reservation(held, time + _CLEARING)
        return _chosen(state, nominee, gang, held, time)


def _chosen(state: State, nominee: Key, gang: Gang, held: list[Key], time: int) -> Reservation:
    search = _Search(state, nominee, gang)
    patience, complete = state.settings.gang_patience * 1000, search.complete
    since = _reserved_since(state, held[0]) if held else None
    due = complete + patience
    if since is not None and len(held) >= gang.constraints.needed and search.would_do(held[0]):
        due = since + max(patience, since - complete, 1000)
    else:
        held = []
    if time < due:
        return Reservation(held, due)
    return search.reservation(since or complete, time + max(patience, time - complete, 1000))


def for_pod(draft: Draft, as_gang: Callable[[], Gang], request: Request) -> Reservation | None:
    """Do as `for_gang` does for a pod of several devices, if it is the first such of its queue.

    Any number of pods may be starved, so each looks for a node only in a thorough turn.
    """
    state, time = draft.state, draft.time
    [(key, pod, *_)] = request.members
    devices = sum(amount for each, amount in request.asked.items() if is_device(each))
    if devices < 2 * UNIT or not is_allowed(state, request):
        return None
    if reserved_node(pod):
        if (gang := as_gang()).has_enough:
            return for_gang(state, key, gang, time)
        return despite_quota(state, request.members, time)
    if not _is_first(state, key, request):
        return None
    born = milliseconds(pod.metadata.creation_timestamp)
    patience = 1000 * state.settings.gang_patience
    if time < born + patience:
        return Reservation([], born + patience)
    due = time + min(time - born, _LONGEST_PAUSE * patience)
    if draft.is_thorough and _has_slot(state, request) and (gang := as_gang()).has_enough:
        found = _Search(state, key, gang, devices).reservation(born, due)
        if found.held:
            return found
    return Reservation([], due)


def record(
    draft: Draft, nominee: Key, reservation: Reservation, documents: dict[Key, Json]
) -> None:
    """Nominate the members for the nodes that have been chosen anew, if any have."""
    for key, placement in (reservation.placements or {}).items():
        why = cause(
            "promised" if reservation.is_promised else "reserved",
            node=placement.node,
            nominee=nominee,
            idle_until=timestamp(reservation.idle_until) if reservation.idle_until else None,
        )
        told = Unplaced(why, category=Category.GANG.value)
        nominate(draft, key, documents[key], placement.node, told)


def why_reserved(nominee: Key, node: str) -> Unplaced:
    """Say that a node is held for a starved gang."""
    return Unplaced(cause("reserved", node=node, nominee=nominee), category=Category.GANG.value)


def nominate(draft: Draft, key: Key, document: Json, node: str, why: Unplaced) -> None:
    """Hold a node for a waiting pod, and note since when."""
    waiting.record(draft, key, document, why, RESERVED, node, **{_SINCE: draft.now})


class _Search:
    """Looks for the nodes to hold for one gang, or for one pod of so many devices."""

    def __init__(self, state: State, nominee: Key, gang: Gang, devices: int = 0) -> None:
        self._state, self._fleet, self._devices = state, state.fleet, devices
        # It may use others' reserved nodes for a while, and that gives it no right to reserve them.
        self._gang = gang = gang.anew(waiver=NO_WAIVER) if gang.waiver != NO_WAIVER else gang
        births = sorted(each.pod.metadata.creation_timestamp for each in gang.members)
        self.complete = milliseconds(births[gang.constraints.needed - 1])
        spared = nominee if nominee in state.fleet.placed_pods.gangs else None
        self._own = Evictable(spared=spared, kept=gang.kept)

    def reservation(self, since: int, until: int) -> Reservation:
        """Return the nodes that are free soonest, or else those that only later pods keep."""
        may_promise = not nominations.has_rival_promise(self._state, self._gang.members[0].pod)
        if may_promise and (plan := self._soonest(counts_endless=False)):
            end = self._end_of(plan)
            return Reservation(list(plan.placements), until, plan.placements, end, is_promised=True)
        if (plan := self._but_for_later({self.complete, since})) is None:
            return Reservation([], until, {})
        # Pods without a deadline may end at any time, so it may start once the others have.
        has_ends = any(self._ends(pod) for unit in plan.victims for pod in unit.pods.values())
        soonest = self._soonest(counts_endless=True) if has_ends else None
        end = self._end_of(soonest) if soonest else 0
        return Reservation(list(plan.placements), until, plan.placements, end)

    def would_do(self, member: Key) -> bool:
        """Tell whether the nodes that are held would hold the gang, once it has been waited for."""
        gang, fleet = self._gang, self._fleet
        nodes = frozenset(filter(None, (reserved_node(each.pod) for each in gang.members)))
        if any(fleet.network_candidates(shape.demand) for shape in gang.shapes):
            return all(fleet.nodes[each].exists for each in nodes)  # no count covers those devices
        evictable = self._later_than(self.complete)
        if end := nominations.promised_start(self._state, member):

            def in_time(key: Key, pod: Pod) -> tuple[int] | None:
                return (0,) if 0 < self._ends(pod) <= end else None

            only = candidates.on_nodes(fleet, nodes, in_time)
            evictable = self._own._replace(ceiling=0, leaving_below=ABOVE_ALL, only=only)
        else:
            evictable = evictable._replace(only=self._on(nodes))
        indexes = gang.indexes(evictable)
        return indexes is not None and gang.may_fit(indexes, nodes, gang.constraints.needed)

    def _soonest(self, *, counts_endless: bool) -> PreemptionPlan | None:
        """Return the pods with the earliest deadlines that would make room."""
        placed = self._fleet.placed_pods
        ends = sorted((self._ends(pod), key) for key, pod in placed.with_deadlines.items())
        endless = placed.pods.keys() - placed.with_deadlines if counts_endless else set()
        size = 0
        while size < len(ends):
            size = 8 * size if size else 64 * len(self._gang.members)
            ranks = dict.fromkeys(endless, (0,)) | {key: (end,) for end, key in ends[:size]}
            evictable = self._own._replace(only=candidates.listed(self._fleet, ranks))
            if plan := preemption.of_lowest_priorities(self._gang.anew(), evictable):
                return plan if self._end_of(plan) else None
        return None

    def _but_for_later(self, times: Collection[int]) -> PreemptionPlan | None:
        """Return where the gang would fit but for pods that came after one of these times."""
        for time in sorted({each - each % 1000 for each in times}, reverse=True):
            evictable = self._later_than(time)
            if self._devices:
                nodes = list(islice(self._overtaken_on(evictable), _MOST_NODES))
                evictable = evictable._replace(only=self._on(nodes))
            if (found := preemption.plan_without(self._gang, evictable)) and found.victims:
                return found
        return None

    def _overtaken_on(self, later: Evictable) -> Iterator[str]:
        """Yield the nodes that may hold the pod without later ones, the fewest of those first."""
        [shape] = self._gang.shapes
        index = self._state.placer.capacity_index(shape.own, later._replace(born_after=""))
        order = []
        for node, capacity in index.open.items():
            if units := [each for each in capacity.units if each.born > later.born_after]:
                freed = sum(each.devices for each in units) * UNIT + capacity.spare * UNIT // 1000
                if freed >= self._devices:
                    order.append((len(units), node))
        return (node for _, node in sorted(order) if index.count(node))

    def _on(self, nodes: Collection[str]) -> Candidates:
        """Return all pods of some nodes with their own priorities, so that no other is judged."""
        listed = candidates.on_nodes(self._fleet, nodes, lambda key, pod: (0,))
        pods = self._fleet.placed_pods.pods
        return Candidates({key: priority_of(pods[key]) for key in listed.ranks}, listed.nodes)

    def _later_than(self, time: int) -> Evictable:
        ceiling = precedence.of(self._state).ceiling([each.pod for each in self._gang.members])
        own, born_after = self._own, timestamp(time)
        return own._replace(ceiling=ceiling, leaving_below=ceiling + 1, born_after=born_after)

    def _ends(self, pod: Pod) -> int:
        return ends_at(pod, in_cluster=self._state.in_cluster) or 0

    def _end_of(self, plan: PreemptionPlan) -> int:
        going = (unit for unit in plan.victims if not unit.is_leaving)
        return max((self._ends(pod) for unit in going for pod in unit.pods.values()), default=0)


def _is_first(state: State, key: Key, request: Request) -> bool:
    """Tell whether no pod of the same queue that asks for the same is ahead of this one."""
    books, precede = state.fleet.queues, precedence.of(state)

    def place(key: Key, pod: Pod) -> tuple[int, int]:
        age = state.objects[key].created
        return precede.position(state, key, pod, priority_of(pod), age).order

    own = place(key, request.members[0].pod)
    ahead = (other for other, pod in books.waiting(request.account) if place(other, pod) < own)
    wanted = (books.charged_for([other], Standing.WAITING) for other in ahead)
    devices = {each: amount for each, amount in request.asked.items() if is_device(each)}
    return not any(devices.items() <= each.items() for each in wanted)


def _has_slot(state: State, request: Request) -> bool:
    """Tell whether one more pod may reserve a node: one of each queue may, and few in all."""
    held = (each for each in state.fleet.nominations if each.nominee.kind == "Pod")
    teams = [each.team for each in held if nominations.is_reservation(state, each.nominee)]
    is_taken = any(request.tree.account_for(*team) is request.account for team in teams)
    most = min(_MOST_PODS, len(state.fleet.domains) // _NODES_PER_POD)
    return not is_taken and len(teams) <= most


def _reserved_since(state: State, key: Key) -> int | None:
    """Return when a node was reserved for this member of a starved gang, if one is."""
    if not nominations.is_reservation(state, key):
        return None
    conditions = state.objects[key].document()["status"]["conditions"]
    return next(milliseconds(c[_SINCE]) for c in conditions if c["type"] == waiting.SCHEDULED)
