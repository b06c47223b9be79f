"""Places a pod that has no turns on the node that kube-scheduler has chosen for it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.scheduling import placing
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import PodClaims, existing_claims
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.causes import cause, render, words
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.commands import Bind
from moorage_schemas.core import Pod
from moorage_solver.fleet.overlay import Claims, Overlay
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import gang_of


class Checked(NamedTuple):
    """A bind that the allocator has found to be allowed."""

    action: Bind
    pod: Pod
    claims: Claims
    placement: Placement


def resolve_claims(state: State, pod: Pod) -> Claims | Unplaced:
    """Return the pod's claims in its order, or what is in the way of using them."""
    found = existing_claims(state, pod)
    if found.obstacles:
        return Unplaced(cause("several", reasons=tuple(found.obstacles.values())))
    return found.found


def bind(draft: Draft, action: Bind) -> None:
    """Place a pod that is in no gang."""
    checked = check(draft.state, action)
    if gang := gang_of(checked.pod):
        raise refusals.conflict(action.key, f"it is bound only together with {display_name(gang)}")
    place(draft, [checked])


def check(state: State, action: Bind, what_if: Overlay | None = None) -> Checked:
    """Refuse a bind unless it is allowed. `what_if` has the gang's members that come before."""
    key, entry = action.key, state.objects.get(action.key)
    pod = entry.view if entry else None
    if not isinstance(pod, Pod) or pod.metadata.uid != action.uid:
        raise refusals.not_found(key)
    if not pod.waiting:
        raise refusals.conflict(key, f"it is {pod.standing}")
    claims = resolve_claims(state, pod)
    if isinstance(claims, Unplaced):
        raise refusals.conflict(key, claims.explanation)
    # A claim that is shared may have been allocated since the extender chose devices for it.
    views = what_if.laid_over(claims) if what_if else list(claims.values())
    fresh = [each for each, view in zip(claims, views, strict=True) if not view.status.allocation]
    if missing := [each for each in fresh if each.name not in action.allocations]:
        raise refusals.conflict(key, f"no devices are named for {missing[0]}")
    given = [action.allocations[each.name] for each in fresh]
    placement = state.placer.check(pod, views, action.node, given)
    if isinstance(placement, Unplaced):
        raise refusals.conflict(key, render(placement.cause, [key.namespace]))
    return Checked(action, pod, claims, placement)


def place(draft: Draft, binds: Sequence[Checked]) -> None:
    """Write binds that were checked, in that order."""
    placements = []
    for action, pod, claims, placement in binds:
        pending_pod = PendingPod(
            action.key, pod, draft.document(action.key), PodClaims(claims, {}, {}, {}, [])
        )
        why = words(action.explanation) if action.explanation else placement.cause
        placements.append((pending_pod, replace(placement, cause=why)))
    placing.place(draft, placements)
