"""Deallocates an unused claim that keeps its pod off the nodes where it could run.

kube-scheduler does so for any pod that it cannot place. Here it is done only when that helps.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims
from moorage_ledger.scheduling import preemption
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaimStatus
from moorage_solver.fleet.overlay import Claims, overlay
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangConstraints, Member


def confining(state: State, members: Sequence[Member]) -> Claims:
    """Return the unused claims that limit these pods to some nodes."""
    confines = state.fleet.placed_pods.confines
    return {k: claim for m in members for k, claim in m.claims.items() if confines(claim, m.pod)}


def deallocate(
    draft: Draft, nominee: Key, members: Sequence[Member], constraints: GangConstraints
) -> bool:
    """Free as few claims as let a pod or a gang be placed, and tell whether there were such."""
    freed = confining(draft.state, members)
    if not (freed and _helps(draft, nominee, members, constraints, freed)):
        return False
    for key in list(freed):
        others = {other: claim for other, claim in freed.items() if other != key}
        if others and _helps(draft, nominee, members, constraints, others):
            freed = others
    for key, claim in freed.items():
        claims.deallocate(draft, key, claim)
    return True


def _helps(
    draft: Draft,
    nominee: Key,
    members: Sequence[Member],
    constraints: GangConstraints,
    freed: Claims,
) -> bool:
    state = draft.state
    cleared = {key: replace(claim, status=ResourceClaimStatus()) for key, claim in freed.items()}
    members = [
        each._replace(claims={key: cleared.get(key, claim) for key, claim in each.claims.items()})
        for each in members
    ]
    with overlay(state.fleet) as what_if:
        what_if.deallocate(freed)
        if Gang(state.placer, members, constraints).place():
            return True
        may_evict = preemption.may_preempt(state, [each.pod for each in members])
        return may_evict and bool(
            preemption.victims_for(
                state, nominee, Gang(state.placer, members, constraints), draft.time
            )
        )
