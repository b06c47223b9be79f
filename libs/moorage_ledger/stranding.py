"""Deallocates an unused claim that keeps its pod off the nodes where it could run.

kube-scheduler does so for any pod that it cannot place. Here it is done only when that helps.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage_ledger import claims, room
from moorage_ledger.draft import Draft
from moorage_ledger.state import State
from moorage_schemas._meta import Key
from moorage_schemas._resource import ResourceClaimStatus
from moorage_solver.gang import Gang, Member, Terms
from moorage_solver.tenants import confines
from moorage_solver.trial import Claims, trial


def confining(members: Sequence[Member]) -> Claims:
    """Return the unused claims that limit these pods to some nodes."""
    return {k: claim for m in members for k, claim in m.claims.items() if confines(claim, m.pod)}


def deallocate(draft: Draft, holder: Key, members: Sequence[Member], terms: Terms) -> bool:
    """Free as few claims as let a pod or a gang be placed, and tell whether there were such."""
    freed = confining(members)
    if not (freed and _helps(draft.state, holder, members, terms, freed)):
        return False
    for key in list(freed):
        others = {other: claim for other, claim in freed.items() if other != key}
        if others and _helps(draft.state, holder, members, terms, others):
            freed = others
    for key, claim in freed.items():
        claims.release(draft, key, {consumer.uid for consumer in claim.status.reserved_for})
    return True


def _helps(
    state: State, holder: Key, members: Sequence[Member], terms: Terms, freed: Claims
) -> bool:
    cleared = {key: replace(claim, status=ResourceClaimStatus()) for key, claim in freed.items()}
    members = [
        each._replace(claims={key: cleared.get(key, claim) for key, claim in each.claims.items()})
        for each in members
    ]
    with trial(state.fleet) as tried:
        tried.deallocate(freed)
        if Gang(state.placer, members, terms).seat():
            return True
        may_evict = room.may_preempt(state, [each.pod for each in members])
        return may_evict and bool(
            room.victims_for(state, holder, Gang(state.placer, members, terms))
        )
