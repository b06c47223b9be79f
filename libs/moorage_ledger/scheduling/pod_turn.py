"""One pod's turn: its node and all of its claims in one decision, or why it waits.

The agenda says whose turn it is. In it, the pod is placed if it fits. If not, it may free an unused
claim of its own, preempt, or take a step with its drivers, and otherwise it is told why it waits.
"""

from collections.abc import Hashable

import msgspec
from msgspec.structs import replace

from moorage_ledger.scheduling import (
    cluster_terms,
    feedback,
    lines,
    negotiation,
    nominations,
    placing,
    preemption,
    reservations,
    shares,
    stranding,
    waiting,
)
from moorage_ledger.scheduling.negotiation import Negotiation
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import PodClaims, resolve_claims
from moorage_ledger.scheduling.precedence import VictimSearch
from moorage_ledger.scheduling.preemption import Held
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import render
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangConstraints, Member, Scope
from moorage_solver.pods.deadlines import deadline_of
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import binding_node, gates_of, pod_key
from moorage_solver.ranking.neighbour_bars import relations_of

CREATION_FAILED = "FailedResourceClaimCreation"


def schedule(draft: Draft, key: Key, pod: Pod) -> None:
    """Take the turn of a waiting pod that is in no gang."""
    pod_claims, document = resolve_claims(draft, pod), draft.document(key)
    pending_pod = PendingPod(key, pod, document, pod_claims)
    has_new_claims = pod_claims.note_in(draft, document)
    if binding_node(pod):
        placing.resume(draft, key, [pending_pod])
        return
    nodes = feedback.allowed_nodes(draft.state, pod)
    outcome = judge(draft, pod, pod_claims, nodes)
    if isinstance(outcome, Placement):
        placing.place(draft, [(pending_pod, outcome)])
        return
    alone = [Member(key, pod, pod_claims.found, nodes)]
    is_blocked = pod_claims.obstacles or gates_of(pod) or pod_claims.managed
    is_stranded = not is_blocked and bool(stranding.confining(draft.state, alone))
    told = None
    if is_stranded and stranding.deallocate(draft, key, alone, GangConstraints()):
        draft.wait = Wait(until=draft.time)
    elif (told := _wait_for_room(draft, pending_pod, alone, outcome, is_stranded)) is None:
        return
    if told and pod_claims.managed:
        steps = len(draft.events)
        draft.wait = _negotiate(draft, key, pod, pod_claims)
        if len(draft.events) > steps:  # the outcome is stale now, so look again at once
            draft.wait, told = Wait(until=draft.time), None
    if told and waiting.is_news(draft.state, key, told.cause):
        for failure in pod_claims.failures:
            draft.put(Noticed, key, document, reason=CREATION_FAILED, explanation=render(failure))
        waiting.record(draft, key, document, told)
    elif has_new_claims:
        draft.put(Updated, key, document)


def _wait_for_room(
    draft: Draft, pending_pod: PendingPod, alone: list[Member], why: Unplaced, is_stranded: bool
) -> Unplaced | None:
    """Note what the pod waits for, and return what to tell it. None: a node is held for it."""
    state, (key, pod, _, pod_claims) = draft.state, pending_pod
    awaited, relations = (*pod_claims.found, *pod_claims.obstacles), relations_of(state.fleet, pod)
    needs = lines.needs(state, key.namespace, [why.demand] if why.demand else [], [relations])
    is_blocked = pod_claims.obstacles or gates_of(pod)
    is_hopeful = why.demand or (why.category == Category.QUOTA and not is_blocked)
    request = shares.request_of(state, alone) if is_hopeful else None
    told, timers = request.told(why) if request else why, list[int]()
    if is_hopeful and not pod_claims.managed:
        is_news = bool(request) and waiting.is_news(state, key, told.cause)
        search = preemption.victim_search(draft, [pod], is_news=is_news)
        if held := _make_room(draft, pending_pod, alone, request, search, timers):
            share = request.as_wait(is_holding=True) if request else None
            is_reserved = request and nominations.is_reservation(state, key)
            draft.wait = Wait(key, awaited, held.until, needs if is_reserved else (), share=share)
            return None
    retry_at = feedback.retry_at(state, [pod], draft.time)
    draft.wait = Wait(
        None if is_blocked else (_line(state, key, pod, pod_claims, why), relations),
        awaited,
        min(filter(None, [retry_at, *timers]), default=None),
        needs,
        lines.awaited([relations]),
        lines.limit_in(why.cause),
        request.as_wait() if request else None,
    )
    if is_stranded:  # room on any node may help it
        draft.wait = replace(draft.wait, room_for=key, needs=())
    obstacle = feedback.obstacle(state, [key]) if retry_at else None
    return feedback.obstructed(told, obstacle) if obstacle else told


def _make_room(
    draft: Draft,
    pending_pod: PendingPod,
    alone: list[Member],
    request: shares.Request | None,
    search: VictimSearch | None,
    timers: list[int],
) -> Held | None:
    """Evict others, or else reserve a node. Times at which either may work go into `timers`."""
    state, (key, _, document, _) = draft.state, pending_pod

    def gang() -> Gang:
        waiver = nominations.waiver(state, alone, 1, draft.time)
        return Gang(state.placer, alone, GangConstraints(), waiver)

    if search and (held := preemption.preempt(draft, key, gang(), {key: pending_pod}, search)):
        return held
    timers += search.retry_times if search else ()
    if not (reservation := request and reservations.for_pod(draft, gang, request)):
        return None
    reservations.record(draft, key, reservation, {key: document})
    timers.append(reservation.until)
    return Held(reservation.held, min(timers)) if reservation.held else None


def _line(state: State, key: Key, pod: Pod, pod_claims: PodClaims, why: Unplaced) -> Hashable:
    """Return the name of the line in which a pod waits. Pods of one line share their fate.

    Priority need not set them apart: the first has the highest, and so may evict the most.
    """
    if feedback.of(state, pod) is not feedback.NONE:
        return key
    if why.category == Category.QUOTA or (why.category == Category.HELD and not why.demand):
        # A smaller pod may get by.
        asked = pod.spec, pod.metadata.annotations, [c.spec for c in pod_claims.found.values()]
        return pod.metadata.namespace, why.cause.gist, msgspec.json.encode(asked)
    demand = why.demand
    if demand and state.fleet.queues and not demand.passed:  # whether or not any node is held
        demand = replace(demand, priority=0)
    return (
        demand or why.cause.gist,
        pod.spec.preemption_policy,
        feedback.needs_offer(state, pod),
        deadline_of(pod),  # which decides what reserved nodes it may use
    )


def judge(draft: Draft, pod: Pod, pod_claims: PodClaims, nodes: Scope) -> Placement | Unplaced:
    """Return where a pod would go now with no eviction, or why nowhere. Nothing is written."""
    if blocked := pod_claims.blocked(pod):
        return blocked
    found = list(pod_claims.found.values())
    if pod_claims.managed:
        return Negotiation(draft, pod, list(pod_claims.managed.values()), found).judge()
    state = draft.state
    key = pod_key(pod)
    alone = [Member(key, pod, pod_claims.found)]
    waiver = nominations.waiver(state, alone, 1, draft.time)
    outcome = state.placer.place(pod, found, within=nodes, waiver=waiver)
    if isinstance(outcome, Unplaced):
        return feedback.with_bars(state, pod, outcome)
    if objection := nominations.objection(state, alone, {key: outcome}, (), waiver.nominees):
        return objection
    return cluster_terms.objection(state, [outcome]) or outcome


def _negotiate(draft: Draft, key: Key, pod: Pod, pod_claims: PodClaims) -> Wait:
    managed = list(pod_claims.managed.values())
    classes = (negotiation.class_key(each.claim) for each in managed)
    awaited = (
        *pod_claims.found,
        *pod_claims.obstacles,
        *pod_claims.managed,
        *classes,
        negotiation.scheduling_key(pod),
    )
    if pod_claims.obstacles or gates_of(pod):
        returning = {each.key for each in managed if each.claim.status.deallocation_requested}
        if pod_claims.obstacles.keys() <= returning:
            # A rival has given way. If this pod did too, both would start over, perhaps for ever.
            negotiation.unselect(draft, pod)
        else:
            negotiation.step_back(draft, pod, managed)
        return Wait(None, awaited)
    talks = Negotiation(draft, pod, managed, list(pod_claims.found.values()))
    talks.advance()
    neighbours = lines.awaited([relations_of(draft.state.fleet, pod)])
    # It has a line of its own, since its drivers have a say too.
    return Wait(key, awaited, talks.until, (), neighbours)
