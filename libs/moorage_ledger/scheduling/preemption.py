"""Making room for a pod or a gang that does not fit, and holding it until it can be used.

A node is held by nominating a waiting pod for it. Nothing is allocated: the node is only closed to
pods that do not outrank it, and opens again with the holder's next decision that does not need it.
"""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import NamedTuple

from moorage_ledger.lifecycle import eviction, pending_writes
from moorage_ledger.scheduling import (
    cluster_terms,
    feedback,
    nominations,
    over_quota,
    precedence,
    shares,
    waiting,
)
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.precedence import VictimSearch
from moorage_ledger.scheduling.reclaim import SYSTEM
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, condition, milliseconds
from moorage_schemas.scheduling import NEVER
from moorage_solver.categories import Category
from moorage_solver.fleet.evictable import Evictable
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.victims import PreemptionPlan
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import (
    RESERVED,
    node_of,
    pod_key,
    priority_of,
    reserved_node,
)

PREEMPTED = "Preempted"
BY_SCHEDULER = "PreemptionByScheduler"
LONGEST_LEAVING = 10 * 60 * 1000  # for a pod that is being deleted, after its grace period
_MOST_NAMED = 4  # victims


class Held(NamedTuple):
    """The members for which nodes are held, and when to look again at the latest."""

    members: list[Key]
    until: int


def may_preempt(state: State, pods: Collection[Pod]) -> bool:
    """Tell whether these pods are allowed to evict, and any placed pod could be their victim."""
    return (
        precedence.of(state).may_evict(state, pods)
        and all(pod.spec.preemption_policy != NEVER for pod in pods)
        and cluster_terms.allow_eviction(state)
    )


def is_worth_trying(state: State, pods: Collection[Pod]) -> bool:
    """Tell whether `preempt` could do anything. In a cluster a hold outlasts its last victim."""
    return may_preempt(state, pods) or (state.in_cluster and any(map(reserved_node, pods)))


def victim_search(draft: Draft, pods: Collection[Pod], *, is_news: bool) -> VictimSearch | None:
    """Return how far this turn looks for victims, or None if it does not.

    With queues any pod may have victims, and most turns only ask whether freed room fits. So one
    glances at them if its pods wait for a new cause, and leaves the rest to `review`.
    """
    if not is_worth_trying(draft.state, pods):
        return None
    is_holding = any(
        reserved_node(pod) and not nominations.is_reservation(draft.state, pod_key(pod))
        for pod in pods
    )
    if draft.is_thorough or is_holding or not draft.state.fleet.queues:
        return VictimSearch()
    return VictimSearch(is_thorough=False) if is_news else None


def victims_for(
    state: State,
    nominee: Key,
    gang: Gang,
    time: int,
    protected: Collection[Key] = (),
    search: VictimSearch | None = None,
) -> PreemptionPlan | None:
    """Return whom a pod or a gang should evict, if anybody. The `protected` pods stay."""
    scopes = precedence.of(state).victim_scopes(state, gang, time, search or VictimSearch())
    if (first := next(scopes, None)) is None or nominations.fits_beside(state, nominee, gang):
        return None
    placed_pods = state.fleet.placed_pods
    stuck = (
        key for key, pod in placed_pods.leaving.items() if _given_up_at(pod, gang, time) <= time
    )
    spared = nominee if nominee in placed_pods.gangs else None
    own = Evictable(spared=spared, kept=gang.kept, protected=frozenset([*protected, *stuck]))
    is_over_quota = over_quota.shortfall(state, gang) is not None
    for scope in chain([first], scopes):
        evictable = own._replace(only=scope.only)
        if is_over_quota:
            found = over_quota.victims_for(state, gang, evictable)
        else:
            found = preemption.cheapest_victims(gang if scope is first else gang.anew(), evictable)
        if found and scope.allows(found.placements):
            victims, placements = found
            passed = gang.waiver.nominees
            held = nominations.objection(state, gang.members, placements, victims, passed)
            return None if held else found
    return None


def preempt(
    draft: Draft, nominee: Key, gang: Gang, pods: Mapping[Key, PendingPod], search: VictimSearch
) -> Held | None:
    """Evict what is in the way and hold the nodes, or return None if that would not help."""
    plan = _plan_in_cluster if draft.state.in_cluster else victims_for
    found = plan(draft.state, nominee, gang, draft.time, search=search)
    if found is None:
        return None
    if not found.victims:
        held = [each.key for each in gang.members if reserved_node(each.pod)]
        return Held(held, draft.time + LONGEST_LEAVING) if held and draft.state.in_cluster else None
    priority = min(priority_of(each.pod) for each in gang.members)
    overdrawn = list(draft.state.fleet.budgets.overdrawn_by(found.victims))
    for unit in found.victims:
        if unit.is_leaving:
            continue
        for key, pod in unit.pods.items():
            own = (cause("budget-overdrawn", budget=b.key.name) for b in overdrawn if key in b.pods)
            why = _why_reclaimed(draft.state, unit, pod, nominee, gang.members[0].pod)
            why = (why or why_evicted(unit, pod, nominee, priority)).with_details(*own)
            eviction.evict(draft, key, why, BY_SCHEDULER, PREEMPTED)
    has_new_victims = not all(unit.is_leaving for unit in found.victims)
    for key, placement in found.placements.items():
        why_not = awaiting_victims(placement.node, found.victims)
        if has_new_victims or waiting.is_news(draft.state, key, why_not.cause):
            waiting.record(draft, key, pods[key].document, why_not, RESERVED, placement.node)
    victims = (pod for unit in found.victims for pod in unit.pods.values())
    return Held(list(found.placements), min(_given_up_at(v, gang, draft.time) for v in victims))


def _plan_in_cluster(
    state: State, nominee: Key, gang: Gang, time: int, search: VictimSearch
) -> PreemptionPlan | None:
    """Return whom to evict, which is nobody if claims about to be cleared make room enough."""
    pods = [each.pod for each in gang.members]
    with nominations.once_cleared(state, gang.kept) as has_any:
        if has_any and (placed := gang.anew().place()):
            return PreemptionPlan([], placed.placements)
        if not may_preempt(state, pods):
            return None
        members = [feedback.as_preemptor(state, each) for each in gang.members]
        protected = feedback.protected(state, pods, time)
        return victims_for(state, nominee, gang.anew(members), time, protected, search)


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


def _why_reclaimed(
    state: State, unit: EvictionUnit, pod: Pod, nominee: Key, taker: Pod
) -> Cause | None:
    queues = state.fleet.queues
    if not queues or nominee.namespace == SYSTEM:
        return None
    if (account := queues.account_of(pod)) is queues.account_of(taker):
        return None
    return cause(
        "reclaimed",
        node=node_of(pod),
        together=cause("with-rest-of", gang=unit.key) if len(unit.pods) > 1 else None,
        preemptor=nominee,
        queue=shares.named(account),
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
