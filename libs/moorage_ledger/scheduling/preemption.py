"""Making room for a pod or a gang that does not fit, and holding it until it can be used.

A node is held by nominating a waiting pod for it. Nothing is allocated: the node is only closed to
pods of no higher priority, and opens again with the holder's next decision that does not need it.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from moorage_ledger.lifecycle import claims, eviction, pending_writes
from moorage_ledger.scheduling import feedback, nominations, precedence, terms, waiting
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key, condition, milliseconds, timestamp
from moorage_schemas.scheduling import NEVER
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Placements
from moorage_solver.gangs.preemption import PreemptionPlan
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import (
    RESERVED,
    node_of,
    priority_of,
    reserved_node,
)
from moorage_solver.ranking.capacity import Evictable

PREEMPTED = "Preempted"
BY_SCHEDULER = "PreemptionByScheduler"
LONGEST_LEAVING = 10 * 60 * 1000  # for a pod that is being deleted, after its grace period
_SINCE = "lastProbeTime"  # of a nominated pod's condition: when its node was chosen
_MOST_NAMED = 4  # victims


class Held(NamedTuple):
    """The members for which nodes are held, and when to look again at the latest."""

    members: list[Key]
    until: int


class Reservation(NamedTuple):
    """What is to be done about the nodes of a gang that may be starved."""

    held: list[Key]  # the members for which nodes are held from now on
    placements: Placements | None  # None: the nodes that are held, if any, stay so
    until: int  # when to look again


def may_preempt(state: State, pods: Collection[Pod]) -> bool:
    """Tell whether these pods are allowed to evict, and any placed pod could be their victim."""
    return (
        precedence.of(state).may_evict(state, pods)
        and all(pod.spec.preemption_policy != NEVER for pod in pods)
        and terms.allow_eviction(state)
    )


def is_worth_trying(state: State, pods: Collection[Pod]) -> bool:
    """Tell whether `preempt` could do anything. In a cluster a hold outlasts its last victim."""
    return may_preempt(state, pods) or (state.in_cluster and any(map(reserved_node, pods)))


def victims_for(
    state: State, nominee: Key, gang: Gang, time: int, protected: Collection[Key] = ()
) -> PreemptionPlan | None:
    """Return whom a pod or a gang should evict, if anybody. The `protected` pods stay."""
    if nominations.fits_beside(state, nominee, gang):
        return None
    leaving = state.fleet.placed_pods.leaving
    stuck = (key for key, pod in leaving.items() if _given_up_at(pod, gang, time) <= time)
    evictable = precedence.of(state).evictable(state, nominee, gang)
    staying = evictable.protected.union(protected, stuck)
    found = preemption.cheapest_victims(gang, evictable._replace(protected=staying))
    if found and nominations.objection(state, gang.members, found.placements, found.victims):
        return None
    return found


def preempt(draft: Draft, nominee: Key, gang: Gang, pods: Mapping[Key, PendingPod]) -> Held | None:
    """Evict what is in the way and hold the nodes, or return None if that would not help."""
    found = (_plan_in_cluster if draft.state.in_cluster else victims_for)(
        draft.state, nominee, gang, draft.time
    )
    if found is None:
        return None
    if not found.victims:
        held = [each.key for each in gang.members if reserved_node(each.pod)]
        return Held(held, draft.time + LONGEST_LEAVING) if held and draft.state.in_cluster else None
    priority = min(priority_of(each.pod) for each in gang.members)
    overdrawn = list(draft.state.fleet.budgets.overdrawn_by(found.victims))
    for unit in found.victims:
        for key, pod in () if unit.is_leaving else unit.pods.items():
            own = (cause("budget-overdrawn", budget=b.key.name) for b in overdrawn if key in b.pods)
            why = why_evicted(unit, pod, nominee, priority).with_details(*own)
            eviction.evict(draft, key, why, BY_SCHEDULER, PREEMPTED)
    has_new_victims = not all(unit.is_leaving for unit in found.victims)
    for key, placement in found.placements.items():
        why_not = awaiting_victims(placement.node, found.victims)
        if has_new_victims or waiting.is_news(draft.state, key, why_not.cause):
            waiting.record(draft, key, pods[key].document, why_not, RESERVED, placement.node)
    victims = (pod for unit in found.victims for pod in unit.pods.values())
    return Held(list(found.placements), min(_given_up_at(v, gang, draft.time) for v in victims))


def _plan_in_cluster(state: State, nominee: Key, gang: Gang, time: int) -> PreemptionPlan | None:
    """The plan has no victims if claims that are about to be cleared will make room enough."""
    pods = [each.pod for each in gang.members]
    with once_cleared(state, gang.kept) as has_any:
        if has_any and (placed := gang.anew().place()):
            return PreemptionPlan([], placed.placements)
        if not may_preempt(state, pods):
            return None
        members = [feedback.as_preemptor(state, each) for each in gang.members]
        protected = feedback.protected(state, pods, time)
        return victims_for(state, nominee, gang.anew(members), time, protected)


@contextmanager
def once_cleared(state: State, kept: Collection[Key]) -> Iterator[bool]:
    """Suppose that the claims of pods that have ended are cleared. Give whether there are any."""
    if not (deserted := [key for key in claims.deserted(state) if key not in kept]):
        yield False  # with no overlay, under which no count could be reused
        return
    with overlay(state.fleet) as what_if:
        what_if.deallocate(deserted)
        yield True


def _given_up_at(victim: Pod, gang: Gang, time: int) -> int:
    """Return when a preemptor stops counting on a pod to leave, and looks for other victims."""
    told = (condition(member.pod.status.conditions, waiting.SCHEDULED) for member in gang.members)
    times = [c.last_transition_time for c in told if c and c.last_transition_time]
    began = milliseconds(min(times)) if times else time
    deleted = pending_writes.is_deleted(victim) and victim.metadata.deletion_timestamp
    return max(began, milliseconds(deleted) if deleted else time) + LONGEST_LEAVING


def why_evicted(unit: EvictionUnit, pod: Pod, nominee: Key, priority: int) -> Cause:
    """Say for whom a pod is evicted. The extender reads the preemptor back from this."""
    return cause(
        "preempted",
        node=node_of(pod),
        together=cause("with-rest-of", gang=unit.key) if len(unit.pods) > 1 else None,
        preemptor=nominee,
        priority=priority,
        own_priority=priority_of(pod),
    )


def awaiting_victims(node: str, victims: Collection[EvictionUnit]) -> Unplaced:
    """Say that a preemptor has a node, and whom it waits for."""
    keys = [unit.key for unit in victims]
    named = cause("victims", victims=tuple(keys))
    if len(keys) > _MOST_NAMED + 1:
        more = len(keys) - _MOST_NAMED
        named = cause("victims-and-more", victims=tuple(keys[:_MOST_NAMED]), more=more)
    why = cause("preempting", node=node, details=(named,))
    return Unplaced(why, category=Category.PREEMPTING.value)


def starved(
    state: State, nominee: Key, gang: Gang, times: Collection[str]
) -> PreemptionPlan | None:
    """Return where the gang would fit but for pods that came after one of these times."""
    for time in sorted(times, reverse=True):
        evictable = _later_than(state, nominee, gang, time)
        if (found := preemption.plan_without(gang, evictable)) and found.victims:
            return found
    return None


def _later_than(state: State, nominee: Key, gang: Gang, time: str) -> Evictable:
    priority = min(priority_of(each.pod) for each in gang.members)
    spared = nominee if nominee in state.fleet.placed_pods.gangs else None
    return Evictable(priority, priority + 1, time, spared, gang.kept)


def _would_do(state: State, nominee: Key, gang: Gang, complete: int) -> bool:
    """Tell whether the nodes that are held would hold the gang, once later pods have left."""
    evictable = _later_than(state, nominee, gang, timestamp(complete))
    nodes = frozenset(filter(None, (reserved_node(each.pod) for each in gang.members)))
    if any(state.fleet.network_candidates(shape.demand) for shape in gang.shapes):
        # No count covers network-attached devices.
        return all(state.fleet.nodes[each].exists for each in nodes)
    indexes = gang.indexes(evictable)
    return indexes is not None and gang.may_fit(indexes, nodes, gang.constraints.needed)


def reserve_nodes(state: State, nominee: Key, gang: Gang, time: int) -> Reservation:
    """Decide which nodes to close to later pods, so that a gang is not overtaken for ever.

    The nodes are chosen anew each time that the wait has doubled, in case a pod stays.
    """
    patience, needed = state.settings.gang_patience * 1000, gang.constraints.needed
    births = sorted(each.pod.metadata.creation_timestamp for each in gang.members)
    complete = milliseconds(births[needed - 1])
    held = [each.key for each in gang.members if reserved_node(each.pod)]
    since = reserved_since(state, held[0]) if held else None
    due = complete + patience
    if since is not None and len(held) >= needed and _would_do(state, nominee, gang, complete):
        due = since + max(patience, since - complete, 1000)
    else:
        held = []
    if time < due:
        return Reservation(held, None, due)
    found = starved(state, nominee, gang, {timestamp(complete), timestamp(since or complete)})
    placements = found.placements if found else {}
    return Reservation(list(placements), placements, time + max(patience, time - complete, 1000))


def why_reserved(nominee: Key, node: str) -> Unplaced:
    """Say that a node is held for a starved gang."""
    return Unplaced(cause("reserved", node=node, nominee=nominee), category=Category.GANG.value)


def nominate(draft: Draft, key: Key, document: Json, node: str, why: Unplaced) -> None:
    """Hold a node for a waiting pod, and note since when."""
    waiting.record(draft, key, document, why, RESERVED, node, **{_SINCE: draft.now})


def reserved_since(state: State, key: Key) -> int | None:
    """Return when a node was reserved for this member of a starved gang, if one is."""
    return nominated_since(state, key) if nominations.is_reservation(state, key) else None


def nominated_since(state: State, key: Key) -> int:
    """Return when `nominate` last gave this pod a node."""
    conditions = state.objects[key].document()["status"]["conditions"]
    return next(milliseconds(c[_SINCE]) for c in conditions if c["type"] == waiting.SCHEDULED)
