"""Turns in a cluster: the same as standalone, once nothing that the cluster owes is in the way."""

from collections.abc import Collection

from moorage_ledger.cluster import assignments
from moorage_ledger.lifecycle import claims, composites, pending_writes
from moorage_ledger.scheduling import (
    broken_gangs,
    cluster_terms,
    feedback,
    gang_turn,
    pod_claims,
    pod_turn,
    waiting,
)
from moorage_ledger.scheduling.gang_terms import GangSpec, GangTerms
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key, milliseconds
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.requests import is_extended, pod_requests
from moorage_solver.pods.standing import claim_keys, gang_of
from moorage_topology.qos import is_qos_annotation

# From a pod's creation, for its claims to be made before anybody is told that it lacks them.
_CLAIMS_GRACE = 5000


def reconcile(draft: Draft, key: Key) -> None:
    """Do what is due for a pod, a gang or a claim. The cluster's controllers do the rest."""
    state = draft.state
    if (stated := cluster_terms.of(state)) is None:
        return
    schedulers = {pod.spec.scheduler_name for pod in waiting_of(state, key).values()}
    if stated.profiles and not schedulers.issubset(stated.profiles):
        return  # an observer has mirrored it, and nobody may be evicted for another's pod
    view = entry.view if (entry := state.objects.get(key)) else None
    if key in state.gangs:
        _take_gangs_turn(draft, key)
        broken_gangs.reconcile(draft, key)
    elif isinstance(view, ResourceClaim):
        _free_groups_claim(draft, key, view)
    elif isinstance(view, Pod) and view.waiting:
        is_due = has_turns(state, view) and gang_of(view) is None
        if is_due and not _pauses(draft, [view]):
            pod_turn.schedule(draft, key, view)


def has_turns(state: State, pod: Pod) -> bool:
    """Tell whether the allocator chooses the pod's node, and not kube-scheduler."""
    return bool(
        pod.spec.resource_claims
        or gang_of(pod)
        or _has_queue(state, pod)
        or feedback.of(state, pod) is not feedback.NONE
        or any(map(is_qos_annotation, pod.metadata.annotations))
        or any(is_extended(name) for name, _ in pod_requests(pod.spec))
    )


def _has_queue(state: State, pod: Pod) -> bool:
    queues = state.fleet.queues
    return bool(queues and (queues.account_of(pod).queue or queues.refusal(pod)))


def waiting_of(state: State, nominee: Key) -> dict[Key, Pod]:
    """Return the members of a gang that wait, or a pod if it does."""
    if members := state.gangs.get(nominee):
        return members.waiting
    pod = entry.view if (entry := state.objects.get(nominee)) else None
    return {nominee: pod} if isinstance(pod, Pod) and pod.waiting else {}


def _take_gangs_turn(draft: Draft, key: Key) -> None:
    state, members = draft.state, draft.state.gangs[key]
    assigned = {k: pod for k, pod in members.running.items() if pending_writes.attempt(pod)}
    if any(pending_writes.has(pod, pending_writes.UNDOING) for pod in assigned.values()):
        _let_go(draft, key, ())  # the last of those to be undone gives it its next turn
    elif assigned and (short := assigned.keys() & GangTerms(state, key).short()):
        is_resting = _rests_until(draft, members.waiting.values())
        if is_resting or not (members.waiting and gang_turn.complete(draft, key)):
            _let_go(draft, key, short)
    elif not (_is_complete(state, key) and _pauses(draft, members.waiting.values())):
        gang_turn.schedule(draft, key)


def _is_complete(state: State, gang: Key) -> bool:
    return bool(state.gangs[gang].waiting) and isinstance(GangTerms(state, gang).spec(), GangSpec)


def _let_go(draft: Draft, gang: Key, assigned: Collection[Key]) -> None:
    """Have the extender undo a gang's assignments, since they are too few to be bound."""
    state = draft.state
    members = sorted(state.gangs[gang].waiting)
    failure = cause("no-node-for-member", pod=members[0].name) if members else None
    why = cause("gang-let-go", gang=gang, failure=failure or cause("gang-broken-up"))
    for key in sorted(assigned):
        document = draft.document(key)
        pending_writes.annotate(document, pending_writes.UNDOING, render(why).rstrip("."))
        draft.put(Updated, key, document)
    for key in members:
        if not is_told(waiting.recorded(state, key)):
            outcome = Unplaced(why, category=Category.BINDING.value)
            waiting.record(draft, key, draft.document(key), outcome)


def is_told(why: Cause | None) -> bool:
    """Tell whether a waiting pod's cause is the outcome of a turn, and not a call for one."""
    return why is not None and why.code != "vetoed"


def _pauses(draft: Draft, pods: Collection[Pod]) -> bool:
    """Put a turn off while a pod rests after a failure, or its claims are on their way."""
    until, awaited = _rests_until(draft, pods), []
    for pod in pods:
        named = {each.resource_claim_name for each in pod.spec.resource_claims}
        made = (key for key in claim_keys(pod) if key.name not in named)
        missing = [key for key in made if key not in draft.state.objects]
        if not (missing or pod_claims.unmade(pod)) or not pod.metadata.creation_timestamp:
            continue
        grace_ends = milliseconds(pod.metadata.creation_timestamp) + _CLAIMS_GRACE
        if draft.time < grace_ends <= draft.time + 2 * _CLAIMS_GRACE:  # whatever its clock says
            until = max(until, grace_ends)
            awaited += missing
    if until:
        draft.wait = Wait(objects=tuple(awaited), until=until)
    return bool(until)


def _rests_until(draft: Draft, pods: Collection[Pod]) -> int:
    end = max((feedback.of(draft.state, pod).rests_until for pod in pods), default=0)
    return end if end > draft.time else 0


def _free_groups_claim(draft: Draft, key: Key, claim: ResourceClaim) -> None:
    """A PodGroup whose pods were assigned and never bound must not keep its devices."""
    state, consumers = draft.state, claim.status.reserved_for
    is_groups = len(consumers) == 1 and consumers[0].resource == "podgroups"
    if not is_groups or any(claims.users_of(state, claim)):
        return
    members = state.gangs.get(
        composites.lineage(state, Key("PodGroup", key.namespace, consumers[0].name)).gang
    )
    if consumers[0].uid in pending_writes.consumers(claim):
        assignments.unreserve(draft, key, claim, consumers[0].uid)
    elif members and not (members.running or members.succeeded):
        has_failed = any(feedback.of(state, pod).failures for pod in members.waiting.values())
        if has_failed and not pending_writes.has(claim, pending_writes.DEALLOCATION):
            claims.deallocate(draft, key, claim)
