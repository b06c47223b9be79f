"""Placing a pod where the extender says, undoing that, and why a pod waits."""

import msgspec

from moorage_ledger import qos, unplugs, zones
from moorage_ledger.cluster import owed
from moorage_ledger.draft import Draft, set_condition
from moorage_ledger.state import State
from moorage_objects import refusals
from moorage_schemas._commands import Bind, NoteWaiting, Unbind
from moorage_schemas._core import Pod
from moorage_schemas._events import (
    ClaimAllocated,
    ClaimReleased,
    ClaimReserved,
    PodPlaced,
    PodWaiting,
)
from moorage_schemas._meta import Json, Key, condition
from moorage_schemas._resource import MAX_CONSUMERS, Allocation, ResourceClaim
from moorage_solver.demand import ALIGNED
from moorage_solver.misses import Category
from moorage_solver.placement import Unplaced

UNSUPPORTED = "moorage.dev/unsupported"  # the mirror's note of fields that it had to leave out


def claim_keys(pod: Pod) -> list[Key]:
    return [Key("ResourceClaim", pod.metadata.namespace, n) for n in dict.fromkeys(pod.claim_names)]


def gather(state: State, pod: Pod) -> dict[Key, ResourceClaim] | Unplaced:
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
    key, pod = action.key, draft.view(action.key, Pod)
    if pod is None or pod.metadata.uid != action.uid:
        raise refusals.not_found(key)
    if not pod.waiting:
        raise refusals.conflict(key, f"it is {pod.standing}")
    claims = gather(draft.state, pod)
    if isinstance(claims, Unplaced):
        raise refusals.conflict(key, claims.explanation)
    # A claim that is shared may have been allocated since the extender chose devices for it.
    fresh = [claim_key for claim_key, claim in claims.items() if not claim.status.allocation]
    if missing := [each for each in fresh if each.name not in action.allocations]:
        raise refusals.conflict(key, f"no devices are named for {missing[0]}")
    given = [action.allocations[each.name] for each in fresh]
    placement = draft.state.placer.check(pod, list(claims.values()), action.node, given)
    if isinstance(placement, Unplaced):
        raise refusals.conflict(key, placement.explanation)

    allocations = dict(zip(fresh, placement.allocations, strict=True))
    for claim_key in claims:
        _reserve(draft, claim_key, pod, action.node, allocations.get(claim_key))
    document, text = draft.document(key), action.explanation or placement.explanation
    document["spec"]["nodeName"] = action.node
    zones.assign(document, placement.numa_zones)
    qos.assign(document, placement.classes)
    owed.annotate(document, owed.BINDING, draft.command.id)
    owed.annotate(document, ALIGNED, placement.aligned)
    set_condition(document, draft.now, "PodScheduled", "True", message=text)
    draft.put(
        PodPlaced, key, document, node=action.node, explanation=text, aligned=placement.aligned
    )


def unbind(draft: Draft, action: Unbind) -> None:
    """Take back what is owed. What reached the cluster is free once the mirror sees it cleared."""
    pod = draft.state.with_uid(action.uid)
    attempt = owed.attempt(pod.view) if pod else ""
    if attempt and attempt != action.attempt:
        return  # it has been placed again since
    for key, claim in owed.reserved(draft.state, action.uid).items():
        if action.uid in owed.consumers(claim):
            _unreserve(draft, key, claim, action.uid)
    if pod and attempt:
        document = pod.document()
        del document["spec"]["nodeName"]
        zones.assign(document, ())
        qos.assign(document, None)
        owed.annotate(document, owed.BINDING, "")
        owed.annotate(document, ALIGNED, "")
        text = f"Its bind was undone: {action.why}."
        _put_waiting(draft, pod.key, document, "bind undone", text, Category.BINDING.value)


def note_waiting(draft: Draft, action: NoteWaiting) -> None:
    key, pod = action.key, draft.view(action.key, Pod)
    is_news = action.cause != draft.state.causes.get(key)
    if pod and pod.metadata.uid == action.uid and pod.waiting and is_news:
        document = draft.document(key)
        _put_waiting(draft, key, document, action.cause, action.explanation, action.category)


def why_waiting(state: State, key: Key, pod: Pod) -> str:
    """Judged on all nodes: which of them kube-scheduler would offer is not known here."""
    claims = gather(state, pod)
    if isinstance(claims, Unplaced):
        return claims.explanation
    outcome = state.placer.place(pod, list(claims.values()), state.fleet.machines)
    if isinstance(outcome, Unplaced):
        return outcome.explanation
    if explanation := recorded(state, key)[1]:
        return f"Some node has room for it now. When kube-scheduler last asked:\n{explanation}"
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
    if not claim.status.allocation and (fields := claim.metadata.annotations.get(UNSUPPORTED)):
        return f"asks for what this release of Moorage does not support: {fields}"
    if lost := unplugs.marks(claim):
        return f"has lost hardware: {next(iter(lost.values()))}"
    if len(consumers) >= MAX_CONSUMERS:
        return f"has {MAX_CONSUMERS} consumers, which is the most that a claim can have"
    return ""


def _reserve(draft: Draft, key: Key, pod: Pod, node: str, allocation: Allocation | None) -> None:
    document, meta = draft.document(key), pod.metadata
    status = document.setdefault("status", {})
    consumers = status.setdefault("reservedFor", [])
    if all(consumer.get("uid") != meta.uid for consumer in consumers):
        consumers.append({"resource": "pods", "name": meta.name, "uid": meta.uid})
    elif not allocation:
        return
    uids = dict.fromkeys([*owed.consumers(draft.state.objects[key].view), meta.uid])
    owed.annotate(document, owed.CONSUMERS, ",".join(uids))
    if allocation:
        stamp = {"allocationTimestamp": draft.now}
        status["allocation"] = {"devices": {}} | msgspec.to_builtins(allocation) | stamp
        owed.annotate(document, owed.ALLOCATION, "true")
        draft.put(ClaimAllocated, key, document, node=node)
    else:
        draft.put(ClaimReserved, key, document)


def _unreserve(draft: Draft, key: Key, claim: ResourceClaim, uid: str) -> None:
    document = draft.document(key)
    status = document["status"]
    others = [each for each in owed.consumers(claim) if each != uid]
    owed.annotate(document, owed.CONSUMERS, ",".join(others))
    if consumers := [each for each in status.pop("reservedFor") if each.get("uid") != uid]:
        status["reservedFor"] = consumers
    if not others and owed.ALLOCATION in claim.metadata.annotations:
        del status["allocation"]
        owed.annotate(document, owed.ALLOCATION, "")
    draft.put(ClaimReleased, key, document)


def _put_waiting(
    draft: Draft, key: Key, document: Json, cause: str, text: str, category: str
) -> None:
    set_condition(
        document, draft.now, "PodScheduled", "False", reason="Unschedulable", message=text
    )
    draft.put(PodWaiting, key, document, cause=cause, explanation=text, category=category)
