"""One pod's turn: its node and all of its claims in one decision, or why it waits.

The agenda says whose turn it is. In it, the pod is placed if it fits. If not, it may free an unused
claim of its own, preempt, or take a step with its drivers, and otherwise it is told why it waits.
"""

from collections.abc import Hashable

import msgspec

from moorage_ledger.scheduling import (
    feedback,
    negotiation,
    nominations,
    placing,
    preemption,
    queue,
    stranding,
    terms,
    waiting,
)
from moorage_ledger.scheduling.negotiation import Negotiation
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import PodClaims, resolve_claims
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import render
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangConstraints, Member, Scope
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import binding_node, gates_of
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
    awaited = *pod_claims.found, *pod_claims.obstacles
    alone = [Member(key, pod, pod_claims.found, nodes)]
    blocked = pod_claims.obstacles or gates_of(pod)
    is_stranded = not (blocked or pod_claims.managed) and stranding.confining(draft.state, alone)
    if is_stranded and stranding.deallocate(draft, key, alone, GangConstraints()):
        if has_new_claims:
            draft.put(Updated, key, document)
        draft.wait = Wait(until=draft.time)
        return
    if outcome.demand and not pod_claims.managed and preemption.is_worth_trying(draft.state, [pod]):
        gang = Gang(draft.state.placer, alone, GangConstraints())
        if held := preemption.preempt(draft, key, gang, {key: pending_pod}):
            draft.wait = Wait(key, awaited, held.until)
            return
    relations = relations_of(draft.state.fleet, pod)
    demands = [outcome.demand] if outcome.demand else []
    needs = queue.needs(draft.state, key.namespace, demands, [relations])
    line = None if blocked else (_line(draft.state, key, pod, pod_claims, outcome), relations)
    retry_at = feedback.retry_at(draft.state, [pod], draft.time)
    draft.wait = Wait(line, awaited, retry_at, needs, queue.awaited([relations]))
    if retry_at and (obstacle := feedback.obstacle(draft.state, [key])):
        outcome = feedback.obstructed(outcome, obstacle)
    if is_stranded:  # room on any node may help it
        draft.wait = Wait(key, awaited, retry_at, (), queue.awaited([relations]))
    if pod_claims.managed:
        steps = len(draft.events)
        draft.wait = _negotiate(draft, key, pod, pod_claims)
        if len(draft.events) > steps:  # the outcome is stale now, so look again at once
            draft.wait = Wait(until=draft.time)
            if has_new_claims:
                draft.put(Updated, key, document)
            return
    if waiting.is_news(draft.state, key, outcome.cause):
        for failure in pod_claims.failures:
            draft.put(Noticed, key, document, reason=CREATION_FAILED, explanation=render(failure))
        waiting.record(draft, key, document, outcome)
    elif has_new_claims:
        draft.put(Updated, key, document)


def _line(state: State, key: Key, pod: Pod, pod_claims: PodClaims, why: Unplaced) -> Hashable:
    """Pods of one line share their fate. The first has the highest priority, so may evict most."""
    if feedback.of(state, pod) is not feedback.NONE:
        return key
    if why.category == Category.QUOTA or (why.category == Category.HELD and not why.demand):
        # A smaller pod may get by.
        asked = pod.spec, pod.metadata.annotations, [c.spec for c in pod_claims.found.values()]
        return pod.metadata.namespace, why.cause.gist, msgspec.json.encode(asked)
    return (
        why.demand or why.cause.gist,
        pod.spec.preemption_policy,
        feedback.needs_offer(state, pod),
    )


def judge(draft: Draft, pod: Pod, pod_claims: PodClaims, nodes: Scope) -> Placement | Unplaced:
    """Return where a pod would go now with no eviction, or why nowhere. Nothing is written."""
    if blocked := pod_claims.blocked(pod):
        return blocked
    found = list(pod_claims.found.values())
    if pod_claims.managed:
        return Negotiation(draft, pod, list(pod_claims.managed.values()), found).judge()
    state = draft.state
    outcome = state.placer.place(pod, found, within=nodes)
    if isinstance(outcome, Unplaced):
        return feedback.with_bars(state, pod, outcome)
    if state.fleet.nominations:
        key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
        alone = [Member(key, pod, pod_claims.found)]
        if objection := nominations.objection(state, alone, {key: outcome}):
            return objection
    return terms.objection(state, [outcome]) or outcome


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
    neighbours = queue.awaited([relations_of(draft.state.fleet, pod)])
    # It has a line of its own, since its drivers have a say too.
    return Wait(key, awaited, talks.until, (), neighbours)
