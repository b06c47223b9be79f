"""Placing a pod: its node and all of its claims in one decision, or the reason to wait."""

from typing import NamedTuple

from moorage_ledger import claims
from moorage_ledger.draft import Draft, Wait, set_condition
from moorage_schemas._core import Pod
from moorage_schemas._events import PodPlaced, PodWaiting, Updated
from moorage_schemas._meta import Json, Key
from moorage_schemas._resource import MAX_CONSUMERS, ResourceClaim
from moorage_solver.placer import Placement, Unplaced


class _Claims(NamedTuple):
    found: dict[Key, ResourceClaim]  # in the pod's order
    generated: dict[str, str]  # claim names, by the pod's name for them
    obstacles: dict[Key, str]


def schedule(draft: Draft, key: Key, pod: Pod) -> None:
    gathered = _gather(draft, pod)
    document = draft.document(key)
    status = document["status"]
    statuses = [{"name": n, "resourceClaimName": claim} for n, claim in gathered.generated.items()]
    has_new_claims = statuses != status.get("resourceClaimStatuses", [])
    if has_new_claims:
        status["resourceClaimStatuses"] = statuses

    outcome = _judge(draft, pod, gathered)
    if isinstance(outcome, Placement):
        _place(draft, key, pod, document, gathered, outcome)
        return
    # Without a demand, as when a class is missing, pods with one cause still share their fate.
    blocked = gathered.obstacles or pod.spec.scheduling_gates
    room_for = None if blocked else outcome.demand or outcome.cause
    draft.wait = Wait(room_for, (*gathered.found, *gathered.obstacles))
    if outcome.cause != draft.state.causes.get(key):
        reason = "SchedulingGated" if pod.spec.scheduling_gates else "Unschedulable"
        message = outcome.explanation
        set_condition(document, draft.now, "PodScheduled", "False", reason=reason, message=message)
        draft.put(PodWaiting, key, document, cause=outcome.cause, explanation=message)
    elif has_new_claims:
        draft.put(Updated, key, document)


def why_waiting(draft: Draft, pod: Pod) -> str:
    """With the numbers as they are now, which may have moved since the cause was recorded."""
    outcome = _judge(draft, pod, _gather(draft, pod))
    return outcome.explanation if isinstance(outcome, Unplaced) else "It fits, and is next in line."


def _judge(draft: Draft, pod: Pod, gathered: _Claims) -> Placement | Unplaced:
    obstacles = list(gathered.obstacles.values())
    if gates := pod.spec.scheduling_gates:
        obstacles.append(f"It has scheduling gates: {', '.join(gate.name for gate in gates)}.")
    if obstacles:
        return Unplaced("\n".join(obstacles), "\n".join(obstacles))
    return draft.state.placer.place(pod, list(gathered.found.values()))


def _gather(draft: Draft, pod: Pod) -> _Claims:
    """The pod's claims, with those that it lacks made from their templates."""
    gathered = _Claims({}, {}, {})
    for entry in pod.spec.resource_claims:
        key = claims.claim_of(draft.state, pod, entry)
        if key is None:
            name = entry.resource_claim_template_name or ""
            source = Key("ResourceClaimTemplate", pod.metadata.namespace, name)
            if source not in draft.state.objects:
                gathered.obstacles[source] = f"There is no {source}."
                continue
            key = claims.generate(draft, pod, entry.name, draft.document(source)["spec"])
        if not entry.resource_claim_name:
            gathered.generated[entry.name] = key.name
        claim = draft.view(key, ResourceClaim)
        if claim is None:
            gathered.obstacles[key] = f"There is no {key}."
        elif obstacle := _obstacle(claim, pod):
            gathered.obstacles[key] = f"{key} {obstacle}."
        else:
            gathered.found[key] = claim
    return gathered


def _obstacle(claim: ResourceClaim, pod: Pod) -> str | None:
    consumers = claim.status.reserved_for
    if any(consumer.uid == pod.metadata.uid for consumer in consumers):
        return None
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if len(consumers) >= MAX_CONSUMERS:
        return f"has {MAX_CONSUMERS} consumers, which is the most that a claim can have"
    return None


def _place(
    draft: Draft, key: Key, pod: Pod, document: Json, gathered: _Claims, placement: Placement
) -> None:
    allocations = iter(placement.allocations)
    for claim_key, claim in gathered.found.items():
        allocation = None if claim.status.allocation else next(allocations)
        claims.reserve(draft, claim_key, pod, placement.node, allocation)
    document["spec"]["nodeName"] = placement.node
    set_condition(document, draft.now, "PodScheduled", "True", message=placement.explanation)
    draft.put(PodPlaced, key, document, node=placement.node, explanation=placement.explanation)
