"""Answers `moorage explain`: why a pod waits, with the numbers as they are now, in every mode."""

from moorage_ledger.scheduling import (
    binding_conditions,
    cluster_terms,
    feedback,
    gang_turn,
    pod_turn,
    shares,
    waiting,
)
from moorage_ledger.scheduling.pod_claims import resolve_claims
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.gangs.members import Member
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import (
    binding_node,
    gang_of,
    nominee_of,
    priority_of,
    reserved_node,
)


def why_waiting(scratch: Draft, key: Key, pod: Pod) -> Cause:
    """Judge a waiting pod again. Claims may be made in `scratch`, so throw that away afterwards."""
    state, gang = scratch.state, gang_of(pod)
    if node := binding_node(pod):
        members = state.gangs[gang].waiting.values() if gang else [pod]
        found = (
            resolve_claims(scratch, member).found for member in members if binding_node(member)
        )
        claims = {claim_key: claim for own in found for claim_key, claim in own.items()}
        ready = binding_conditions.readiness(claims.values(), scratch.time)
        return binding_conditions.awaiting(node, ready)
    told = waiting.recorded(state, key)
    if gang:
        outcome: object = gang_turn.judge(scratch, gang, key)
    else:
        pod_claims = resolve_claims(scratch, pod)
        outcome = pod_turn.judge(scratch, pod, pod_claims, feedback.allowed_nodes(state, pod))
        request = shares.request_of(state, [Member(key, pod, pod_claims.found)])
        if request and isinstance(outcome, Unplaced) and outcome.demand:
            outcome = request.told(outcome)
    if isinstance(outcome, Unplaced):
        is_making_room = reserved_node(pod) or state.categories.get(key) == Category.PREEMPTING
        why = told if told and is_making_room else outcome.cause
        is_in_line = state.fleet.queues and why.code not in ("promised", "preempting", "gated")
        return why.with_details(_place_in_line(state, key, pod)) if is_in_line else why
    if not state.in_cluster:
        return cause("gang-next-in-line" if gang else "next-in-line")
    if cluster_terms.only_observe(state):
        return fits_and_waits(pod)
    # It rests after a failure, or has no turns because it takes no devices.
    return told or cause("waits-for-kube-scheduler")


def _place_in_line(state: State, key: Key, pod: Pod) -> Cause:
    """Count the pods and gangs of its queue that have their turns first."""
    books = state.fleet.queues
    account = books.account_of(pod)
    orders: dict[Key, tuple[int, int]] = {}
    for other_key, other in (*books.waiting(account), (key, pod)):
        order = -account.capped(priority_of(other)), state.objects[other_key].created
        orders[nominee_of(other)] = min(order, orders.get(nominee_of(other), order))
    place = 1 + sum(order < orders[nominee_of(pod)] for order in orders.values())
    return cause("place-in-line", place=place, of=len(orders), queue=shares.named(account))


def fits_and_waits(pod: Pod) -> Cause:
    """Return the cause for an observed pod that Moorage could place, and its scheduler has not."""
    return cause("fits-and-waits", scheduler=pod.spec.scheduler_name or "default-scheduler")
