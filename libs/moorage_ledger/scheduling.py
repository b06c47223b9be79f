"""Placing a pod: its node and all of its claims in one decision, or the reason to wait.

A device with binding conditions splits that in two. The claims are allocated and room is kept on
the node, and the pod is placed once the driver has reported the conditions. If it reports a
failure, or nothing in time, all is let go and the pod is tried again.
"""

from typing import NamedTuple

import msgspec

from moorage_ledger import binding, claims, deletion, eviction, negotiation, qos, unplugs, zones
from moorage_ledger.draft import Draft, Wait, set_condition
from moorage_ledger.negotiation import Managed, Negotiation
from moorage_objects.validation.names import is_subdomain
from moorage_schemas import _managed
from moorage_schemas._core import Pod
from moorage_schemas._events import Noticed, PodPlaced, PodWaiting, Updated
from moorage_schemas._managed import ResourceClass
from moorage_schemas._meta import Json, Key, condition
from moorage_schemas._resource import MAX_CONSUMERS, ResourceClaim
from moorage_solver.demand import ALIGNED
from moorage_solver.extended import EXTENDED_CLAIM
from moorage_solver.fleet import BINDING, binding_node
from moorage_solver.misses import Category
from moorage_solver.placer import ExtendedClaim, Placement, Unplaced

CREATION_FAILED = "FailedResourceClaimCreation"
_EXTENDED = "extended-resources"  # in the name of the claim that is made for them


class _Claims(NamedTuple):
    found: dict[Key, ResourceClaim]  # in the pod's order
    generated: dict[str, str]  # claim names, by the pod's name for them
    obstacles: dict[Key, str]
    managed: dict[Key, Managed]  # those that drivers allocate, which are not among `found`
    failures: list[str]  # to make a claim


def schedule(draft: Draft, key: Key, pod: Pod) -> None:
    gathered = _gather(draft, pod)
    document = draft.document(key)
    status = document["status"]
    statuses = [{"name": n, "resourceClaimName": claim} for n, claim in gathered.generated.items()]
    has_new_claims = statuses != status.get("resourceClaimStatuses", [])
    if has_new_claims:
        status["resourceClaimStatuses"] = statuses

    if node := binding_node(pod):
        _resume(draft, key, pod, document, gathered, node)
        return
    outcome = _judge(draft, pod, gathered)
    if isinstance(outcome, Placement):
        _place(draft, key, pod, document, gathered, outcome)
        return
    # Without a demand, as when a class is missing, pods with one cause still share their fate.
    blocked = gathered.obstacles or pod.spec.scheduling_gates
    room_for = None if blocked else outcome.demand or outcome.cause
    draft.wait = Wait(room_for, (*gathered.found, *gathered.obstacles))
    if gathered.managed:
        steps = len(draft.events)
        draft.wait = _negotiate(draft, key, pod, gathered)
        if len(draft.events) > steps:  # the outcome is stale now, so look again at once
            draft.wait = Wait(until=draft.time)
            if has_new_claims:
                draft.put(Updated, key, document)
            return
    if outcome.cause != draft.state.causes.get(key):
        for failure in gathered.failures:
            draft.put(Noticed, key, document, reason=CREATION_FAILED, explanation=failure)
        reason = "SchedulingGated" if pod.spec.scheduling_gates else "Unschedulable"
        _put_waiting(draft, key, document, reason, outcome)
    elif has_new_claims:
        draft.put(Updated, key, document)


def _negotiate(draft: Draft, key: Key, pod: Pod, gathered: _Claims) -> Wait:
    managed = list(gathered.managed.values())
    classes = (negotiation.class_key(each.claim) for each in managed)
    awaited = (
        *gathered.found,
        *gathered.obstacles,
        *gathered.managed,
        *classes,
        negotiation.scheduling_key(pod),
    )
    if gathered.obstacles or pod.spec.scheduling_gates:
        returning = {each.key for each in managed if each.claim.status.deallocation_requested}
        if gathered.obstacles.keys() <= returning:
            # A rival has given way. If this pod did too, both would start over, perhaps for ever.
            negotiation.unselect(draft, pod)
        else:
            negotiation.step_back(draft, pod, managed)
        return Wait(None, awaited)
    talks = Negotiation(draft, pod, managed, list(gathered.found.values()))
    talks.advance()
    return Wait(key, awaited, talks.until)  # a line of its own: its drivers have a say too


def why_waiting(draft: Draft, pod: Pod) -> str:
    """With the numbers as they are now, which may have moved since the cause was recorded."""
    gathered = _gather(draft, pod)
    if node := binding_node(pod):
        return _awaiting(node, binding.readiness(gathered.found.values(), draft.time))
    outcome = _judge(draft, pod, gathered)
    return outcome.explanation if isinstance(outcome, Unplaced) else "It fits, and is next in line."


def _put_waiting(draft: Draft, key: Key, document: Json, reason: str, why: Unplaced) -> None:
    text = why.explanation
    set_condition(document, draft.now, "PodScheduled", "False", reason=reason, message=text)
    draft.put(PodWaiting, key, document, cause=why.cause, explanation=text, category=why.category)


def _judge(draft: Draft, pod: Pod, gathered: _Claims) -> Placement | Unplaced:
    obstacles = list(gathered.obstacles.values())
    if gates := pod.spec.scheduling_gates:
        obstacles.append(f"It has scheduling gates: {', '.join(gate.name for gate in gates)}.")
    if obstacles:
        return Unplaced("\n".join(obstacles), "\n".join(obstacles))
    found = list(gathered.found.values())
    if gathered.managed:
        return Negotiation(draft, pod, list(gathered.managed.values()), found).judge()
    return draft.state.placer.place(pod, found)


def _gather(draft: Draft, pod: Pod) -> _Claims:
    """The pod's claims, with those that it lacks made from their templates."""
    gathered = _Claims({}, {}, {}, {}, [])
    for entry in pod.spec.resource_claims:
        key = claims.claim_of(draft.state, pod, entry)
        if key is None:
            name = entry.resource_claim_template_name or ""
            source = Key("ResourceClaimTemplate", pod.metadata.namespace, name)
            if source not in draft.state.objects:
                gathered.obstacles[source] = f"There is no {source}."
                continue
            template = draft.document(source)["spec"]
            if "resourceClassName" in template["spec"] and (
                failure := _name_fault(draft, pod, entry.name)
            ):
                gathered.obstacles[claims.managed_key(pod, entry.name)] = failure
                gathered.failures.append(failure)
                continue
            key = claims.generate(draft, pod, entry.name, template)
        if not entry.resource_claim_name:
            gathered.generated[entry.name] = key.name
        claim = draft.view(key, ResourceClaim)
        if claim is None:
            gathered.obstacles[key] = f"There is no {key}."
            continue
        obstacle = _obstacle(claim, pod, draft.time)
        if claim.spec.managed:
            resource_class = draft.view(negotiation.class_key(claim), ResourceClass)
            gathered.managed.setdefault(key, Managed(key, entry.name, claim, resource_class))
            obstacle = obstacle or negotiation.obstacle(draft, claim, pod)
        if obstacle:
            gathered.obstacles[key] = f"{key} {obstacle}."
        elif not claim.spec.managed:
            gathered.found[key] = claim
    if extended := pod.status.extended_resource_claim_status:
        key = Key("ResourceClaim", pod.metadata.namespace, extended.resource_claim_name)
        if (claim := draft.view(key, ResourceClaim)) and claim.status.allocation:
            gathered.found[key] = claim
    return gathered


def _name_fault(draft: Draft, pod: Pod, name: str) -> str | None:
    """Why the pod's driver-managed claim cannot be made. Another's claim is never adopted."""
    key = claims.managed_key(pod, name)
    if not is_subdomain(key.name):
        return f"Its claim {name} cannot be made: {key.name} is too long for a name."
    if draft.get(key):
        return f"Its claim {name} cannot be made: {key} exists, and was not made for this pod."
    return None


def _obstacle(claim: ResourceClaim, pod: Pod, now: int) -> str | None:
    consumers = claim.status.reserved_for
    if any(consumer.uid == pod.metadata.uid for consumer in consumers):
        return None
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if len(consumers) >= (_managed.MAX_CONSUMERS if claim.spec.managed else MAX_CONSUMERS):
        return f"has {len(consumers)} consumers, which is the most that a claim can have"
    if lost := unplugs.marks(claim):
        return f"has lost hardware: {next(iter(lost.values()))}"
    if consumers and (failure := binding.readiness([claim], now).failure):
        return f"must first be released: {failure}"
    return None


def _place(
    draft: Draft, key: Key, pod: Pod, document: Json, gathered: _Claims, placement: Placement
) -> None:
    node, fresh = placement.node, iter(placement.allocations)
    allocations = {
        claim_key: claim.status.allocation or next(fresh)
        for claim_key, claim in gathered.found.items()
    }
    if extended := placement.extended:
        allocations[_extended_claim(draft, pod, document, extended)] = extended.allocation
    for claim_key, allocation in allocations.items():
        known = gathered.found.get(claim_key)
        is_new = not (known and known.status.allocation)
        claims.reserve(draft, claim_key, pod, node, allocation if is_new else None)
    for claim_key in gathered.managed:
        claims.reserve(draft, claim_key, pod, node, None)
    if gathered.managed:
        negotiation.conclude(draft, pod)
    zones.assign(document, placement.numa_zones)
    qos.assign(document, placement.classes)
    if placement.aligned:
        document["metadata"].setdefault("annotations", {})[ALIGNED] = placement.aligned
    else:
        document["metadata"].get("annotations", {}).pop(ALIGNED, None)

    if any(r.binding_conditions for each in allocations.values() for r in each.devices.results):
        views = filter(None, (draft.view(claim_key, ResourceClaim) for claim_key in allocations))
        ready = binding.readiness(views, draft.time)
        if ready.awaited or ready.failure:
            document["status"]["nominatedNodeName"] = node
            text = "\n".join([_awaiting(node, ready), *placement.explanation.splitlines()[1:]])
            why = Unplaced("binding conditions", text, category=Category.BINDING.value)
            _put_waiting(draft, key, document, BINDING, why)
            return
    _bind(draft, key, document, node, placement.explanation)


def _bind(draft: Draft, key: Key, document: Json, node: str, explanation: str) -> None:
    document["spec"]["nodeName"] = node
    document["status"].pop("nominatedNodeName", None)
    aligned = document["metadata"].get("annotations", {}).get(ALIGNED, "")
    set_condition(document, draft.now, "PodScheduled", "True", message=explanation)
    draft.put(PodPlaced, key, document, node=node, explanation=explanation, aligned=aligned)


def _extended_claim(draft: Draft, pod: Pod, document: Json, extended: ExtendedClaim) -> Key:
    template = {
        "metadata": {"annotations": {EXTENDED_CLAIM: "true"}},
        "spec": {"devices": msgspec.to_builtins(extended.spec)},
    }
    key = claims.generate(draft, pod, _EXTENDED, template)
    document["status"]["extendedResourceClaimStatus"] = {
        "resourceClaimName": key.name,
        "requestMappings": msgspec.to_builtins(extended.mappings),
    }
    return key


def _awaiting(node: str, ready: binding.Readiness) -> str:
    awaited = "; ".join(ready.awaited) or "its turn"
    return f"Its devices are allocated on {node}, and it waits for {awaited}."


def _resume(draft: Draft, key: Key, pod: Pod, document: Json, gathered: _Claims, node: str) -> None:
    """For a pod whose devices are allocated, and have binding conditions."""
    held = sorted(draft.state.reservations.get(pod.metadata.uid, ()))
    ready = binding.readiness(gathered.found.values(), draft.time)
    losses = (
        eviction.lost_device(draft.state, each, draft.time) for each in gathered.found.values()
    )
    failure = ready.failure or next(filter(None, losses), "")
    machine = draft.state.fleet.machines.get(node)
    if not (machine and machine.exists):
        failure = f"node {node} is gone"
    elif gathered.obstacles or not gathered.found.keys() <= set(held):
        failure = "one of its claims has been released"
    if failure:
        _let_go(draft, key, pod, document, held, failure)
    elif ready.awaited:
        draft.wait = Wait(key, tuple(held), ready.deadline)
    else:
        scheduled = condition(pod.status.conditions, "PodScheduled")
        details = scheduled.message.splitlines()[1:] if scheduled else []
        first = f"Placed on {node}, where its devices have met their binding conditions."
        _bind(draft, key, document, node, "\n".join([first, *details]))


def _let_go(
    draft: Draft, key: Key, pod: Pod, document: Json, held: list[Key], failure: str
) -> None:
    extended = document["status"].pop("extendedResourceClaimStatus", {}).get("resourceClaimName")
    for claim_key in held:
        claims.release(draft, claim_key, {pod.metadata.uid})
        if claim_key.name == extended and (entry := draft.get(claim_key)):
            deletion.delete(draft, entry)
    del document["status"]["nominatedNodeName"]
    zones.assign(document, ())
    qos.assign(document, None)
    document["metadata"].get("annotations", {}).pop(ALIGNED, None)
    text = f"Its devices were released, and it will be tried again: {failure}."
    why = Unplaced("binding failed", text, category=Category.BINDING.value)
    _put_waiting(draft, key, document, "Unschedulable", why)
