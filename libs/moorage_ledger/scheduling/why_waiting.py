"""Answers `moorage explain`: why a pod waits, with the numbers as they are now, in every mode."""

from moorage_ledger.scheduling import (
    binding_conditions,
    feedback,
    gang_turn,
    pod_turn,
    terms,
    waiting,
)
from moorage_ledger.scheduling.pod_claims import resolve_claims
from moorage_ledger.state.draft import Draft
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import binding_node, gang_of, reserved_node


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
        outcome = pod_turn.judge(
            scratch, pod, resolve_claims(scratch, pod), feedback.allowed_nodes(state, pod)
        )
    if isinstance(outcome, Unplaced):
        is_making_room = reserved_node(pod) or state.categories.get(key) == Category.PREEMPTING
        return told if told and is_making_room else outcome.cause
    if not state.in_cluster:
        return cause("gang-next-in-line" if gang else "next-in-line")
    if terms.only_observe(state):
        return fits_and_waits(pod)
    # It rests after a failure, or has no turns because it takes no devices.
    return told or cause("waits-for-kube-scheduler")


def fits_and_waits(pod: Pod) -> Cause:
    """Return the cause for an observed pod that Moorage could place, and its scheduler has not."""
    return cause("fits-and-waits", scheduler=pod.spec.scheduler_name or "default-scheduler")
