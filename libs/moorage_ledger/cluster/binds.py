"""Placing a pod where the extender says, undoing that, and why a pod waits."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from moorage_ledger.cluster import pending_writes
from moorage_ledger.lifecycle import qos
from moorage_ledger.nodes import lost_hardware, zones
from moorage_ledger.scheduling import placing
from moorage_ledger.state.draft import Draft, set_condition
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.commands import Bind, NoteWaiting, Unbind
from moorage_schemas.core import Pod
from moorage_schemas.events import ClaimAllocated, ClaimReleased, ClaimReserved, PodPlaced
from moorage_schemas.meta import Json, Key, condition
from moorage_schemas.resource import MAX_CONSUMERS, Allocation, ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import Claims, Overlay
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import claim_keys, display_name, gang_of, reserved_node


class Checked(NamedTuple):
    action: Bind
    pod: Pod
    claims: Claims
    placement: Placement
    allocations: dict[Key, Allocation]  # for the claims that it is the first to use


def resolve_claims(state: State, pod: Pod) -> dict[Key, ResourceClaim] | Unplaced:
    """The pod's claims in its order, or what is in the way of using them."""
    made = {each.name for each in pod.status.resource_claim_statuses}
    obstacles = [
        f"Its claim {entry.name} has yet to be made from its template."
        for entry in pod.spec.resource_claims
        if not entry.resource_claim_name and entry.name not in made
    ]
    found = {}
    for key in claim_keys(pod):
        entry = state.objects.get(key)
        if not (entry and isinstance(entry.view, ResourceClaim)):
            obstacles.append(f"There is no {key}.")
        elif obstacle := _obstacle(entry.view, pod.metadata.uid):
            obstacles.append(f"{key} {obstacle}.")
        else:
            found[key] = entry.view
    return Unplaced("\n".join(obstacles), "\n".join(obstacles)) if obstacles else found


def bind(draft: Draft, action: Bind) -> None:
    checked = check(draft.state, action)
    if gang := gang_of(checked.pod):
        raise refusals.conflict(action.key, f"it is bound only together with {display_name(gang)}")
    place(draft, [checked])


def check(state: State, action: Bind, what_if: Overlay | None = None) -> Checked:
    """`tried` has the members of its gang that come before it."""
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
        raise refusals.conflict(key, placement.explanation)
    allocations = dict(zip(fresh, placement.allocations, strict=True))
    return Checked(action, pod, claims, placement, allocations)


def place(draft: Draft, placements: Sequence[Checked]) -> None:
    users: dict[Key, list[Checked]] = {}
    for seat in placements:
        for key in seat.claims:
            users.setdefault(key, []).append(seat)
    for key, sharing in users.items():
        _reserve(draft, key, sharing)
    for action, _, _, placement, _ in placements:
        document, text = draft.document(action.key), action.explanation or placement.explanation
        node, aligned = action.node, placement.aligned
        document["spec"]["nodeName"] = node
        zones.assign(document, placement.numa_zones)
        qos.assign(document, placement.classes)
        pending_writes.annotate(document, pending_writes.BINDING, draft.command.id)
        pending_writes.annotate(document, ALIGNED, aligned)
        set_condition(document, draft.now, "PodScheduled", "True", message=text)
        document["status"].pop("nominatedNodeName", None)
        draft.put(PodPlaced, action.key, document, node=node, explanation=text, aligned=aligned)


def unbind(draft: Draft, action: Unbind) -> None:
    """Take back what is owed. What reached the cluster is free once the mirror sees it cleared."""
    pod = draft.state.with_uid(action.uid)
    attempt = pending_writes.attempt(pod.view) if pod else ""
    if attempt and attempt != action.attempt:
        return  # it has been placed again since
    for key, claim in pending_writes.reserved(draft.state, action.uid).items():
        if action.uid in pending_writes.consumers(claim):
            _unreserve(draft, key, claim, action.uid)
    if pod and attempt:
        document = pod.document()
        del document["spec"]["nodeName"]
        zones.assign(document, ())
        qos.assign(document, None)
        pending_writes.annotate(document, pending_writes.BINDING, "")
        pending_writes.annotate(document, ALIGNED, "")
        text = f"Its bind was undone: {action.why}."
        why = Unplaced("bind undone", text, category=Category.BINDING.value)
        put_waiting(draft, pod.key, document, why)


def note_waiting(draft: Draft, action: NoteWaiting) -> None:
    """A node that is held for the pod stays so: that ends only with `ReleaseRoom` or a bind."""
    key, pod = action.key, draft.view(action.key, Pod)
    is_news = action.cause != draft.state.causes.get(key)
    if (
        pod
        and pod.metadata.uid == action.uid
        and pod.waiting
        and is_news
        and not reserved_node(pod)
    ):
        why = Unplaced(action.cause, action.explanation, category=action.category)
        put_waiting(draft, key, draft.document(key), why)


def put_waiting(draft: Draft, key: Key, document: Json, why: Unplaced) -> None:
    document.setdefault("status", {})
    placing.put_waiting(draft, key, document, "Unschedulable", why)


def why_waiting(state: State, key: Key, pod: Pod) -> str:
    """Judged on all nodes: which of them kube-scheduler would offer is not known here."""
    claims = resolve_claims(state, pod)
    if isinstance(claims, Unplaced):
        return claims.explanation
    outcome = state.placer.place(pod, list(claims.values()), state.fleet.nodes)
    if isinstance(outcome, Unplaced):
        return outcome.explanation
    return despite_room(state, key, "Some node has room for it now.")


def despite_room(state: State, key: Key, room: str) -> str:
    if explanation := recorded(state, key)[1]:
        return f"{room} When kube-scheduler last asked:\n{explanation}"
    return "It waits for kube-scheduler, not for devices: `kubectl describe pod` says why."


def recorded(state: State, key: Key) -> tuple[str, str]:
    """The cause for which a pod was last said to wait, and the explanation of that time."""
    entry = state.objects.get(key)
    pod = entry.view if entry and key in state.causes else None
    scheduled = condition(pod.status.conditions, "PodScheduled") if isinstance(pod, Pod) else None
    return (state.causes[key], scheduled.message) if scheduled else ("", "")


def _obstacle(claim: ResourceClaim, uid: str) -> str:
    consumers = claim.status.reserved_for
    if any(consumer.uid == uid for consumer in consumers):
        return ""
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if lost := lost_hardware.marks(claim):
        return f"has lost hardware: {next(iter(lost.values()))}"
    if len(consumers) >= MAX_CONSUMERS:
        return f"has {MAX_CONSUMERS} consumers, which is the most that a claim can have"
    return ""


def _reserve(draft: Draft, key: Key, users: Sequence[Checked]) -> None:
    document, allocation = draft.document(key), users[0].allocations.get(key)
    status = document.setdefault("status", {})
    consumers = status.setdefault("reservedFor", [])
    known, metas = {each.get("uid") for each in consumers}, [each.pod.metadata for each in users]
    new = [meta for meta in metas if meta.uid not in known]
    if not (new or allocation):
        return
    if len(consumers) + len(new) > MAX_CONSUMERS:
        raise refusals.conflict(key, f"it can serve only {MAX_CONSUMERS} pods")
    consumers += ({"resource": "pods", "name": meta.name, "uid": meta.uid} for meta in new)
    owing = (meta.uid for meta in (metas if allocation else new))
    uids = dict.fromkeys([*pending_writes.consumers(draft.state.objects[key].view), *owing])
    pending_writes.annotate(document, pending_writes.CONSUMERS, ",".join(uids))
    if allocation:
        stamp = {"allocationTimestamp": draft.now}
        status["allocation"] = {"devices": {}} | msgspec.to_builtins(allocation) | stamp
        pending_writes.annotate(document, pending_writes.ALLOCATION, "true")
        draft.put(ClaimAllocated, key, document, node=users[0].action.node)
    else:
        draft.put(ClaimReserved, key, document)


def _unreserve(draft: Draft, key: Key, claim: ResourceClaim, uid: str) -> None:
    document = draft.document(key)
    status = document["status"]
    others = [each for each in pending_writes.consumers(claim) if each != uid]
    pending_writes.annotate(document, pending_writes.CONSUMERS, ",".join(others))
    if consumers := [each for each in status.pop("reservedFor") if each.get("uid") != uid]:
        status["reservedFor"] = consumers
    if not others and pending_writes.ALLOCATION in claim.metadata.annotations:
        del status["allocation"]
        pending_writes.annotate(document, pending_writes.ALLOCATION, "")
    draft.put(ClaimReleased, key, document)
