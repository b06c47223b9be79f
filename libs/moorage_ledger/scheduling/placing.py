"""The one writer of placements: where pods go, with all of their claims.

A device with binding conditions splits that in two. The claims are allocated and room is kept on
the nodes, and the pods are placed once the drivers have reported the conditions. If one reports a
failure, or nothing in time, all is let go and the pods are tried again. In a cluster the extender
waits for the conditions, and what it has yet to write there is noted on the objects.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage_ledger.lifecycle import claims, deletion, eviction, pending_writes, qos
from moorage_ledger.nodes import zones
from moorage_ledger.scheduling import binding_conditions, feedback, markers, negotiation, waiting
from moorage_ledger.scheduling.pod_claims import PodClaims
from moorage_ledger.state.draft import Draft, Wait, set_condition
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.core import NODE_ALLOCATABLE, NodeAllocatableClaimStatus, Pod
from moorage_schemas.events import PodPlaced
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.extended import EXTENDED_CLAIM
from moorage_solver.pods.neighbour_rules import neighbour_rules
from moorage_solver.pods.placement import ExtendedClaim, Placement, Unplaced
from moorage_solver.pods.standing import BINDING, binding_node, gang_of, node_of

EXTENDED_STATUS = "extendedResourceClaimStatus"  # a field of a pod's status
_EXTENDED = "extended-resources"  # in the name of the claim that is made for them


class PendingPod(NamedTuple):
    """A waiting pod, in the course of one decision."""

    key: Key
    pod: Pod
    document: Json  # to edit
    claims: PodClaims


def place(
    draft: Draft,
    placements: Sequence[tuple[PendingPod, Placement]],
    groups: Mapping[Key, Object] | None = None,
) -> None:
    """Write placements, which come in the order in which they were made.

    `groups` has the PodGroup for each claim that is a group's.
    """
    allocations: dict[Key, Allocation] = {}
    new: dict[Key, str] = {}  # with the node of its first pod
    users: dict[Key, list[Object]] = {}
    for (_, pod, document, pod_claims), placement in placements:
        fresh = iter(placement.allocations)
        for key, claim in pod_claims.found.items():
            if key not in allocations:
                allocations[key] = claim.status.allocation or next(fresh)
                users[key] = [groups[key]] if groups and key in groups else []
                if not claim.status.allocation:
                    new[key] = placement.node
            # In a cluster a PodGroup stands for all of its pods, as it does with kube-scheduler.
            if not (draft.state.in_cluster and groups and key in groups):
                users[key].append(pod)
        if extended := placement.extended:
            key = _extended_claim(draft, pod, document, extended)
            allocations[key], new[key], users[key] = extended.allocation, placement.node, [pod]
        elif draft.state.in_cluster and _names_no_claim(pod, pod_claims):
            del document["status"][EXTENDED_STATUS]
    for key, allocation in allocations.items():
        claims.reserve(draft, key, users[key], new.get(key, ""), allocation if key in new else None)

    ready = binding_conditions.Readiness()
    results = (result for each in allocations.values() for result in each.devices.results)
    if not draft.state.in_cluster and any(result.binding_conditions for result in results):
        views = filter(None, (draft.view(key, ResourceClaim) for key in allocations))
        ready = binding_conditions.readiness(views, draft.time)
    for pending_pod, placement in placements:
        _assign(draft, pending_pod, placement, ready)


def resume(
    draft: Draft, key: Key, pods: Sequence[PendingPod], failure: Cause | None = None
) -> None:
    """Go on with a pod, or a gang, whose devices are allocated and have binding conditions."""
    found = {key: claim for each in pods for key, claim in each.claims.found.items()}
    ready = binding_conditions.readiness(found.values(), draft.time)
    losses = (eviction.lost_device(draft.state, each, draft.time) for each in found.values())
    failure = failure or ready.failure or next(filter(None, losses), None)
    held: dict[Key, set[str]] = {}
    for _, pod, _, pod_claims in pods:
        own = claims.held_by(draft.state, pod)
        for claim_key in own:
            held.setdefault(claim_key, set()).add(pod.metadata.uid)
        node_info = draft.state.fleet.nodes.get(node := node_of(pod))
        if not (node_info and node_info.exists):
            failure = cause("node-gone", node=node)
        elif pod_claims.obstacles or not pod_claims.found.keys() <= set(own):
            failure = cause("claim-released")
    if failure:
        _let_go(draft, pods, held, failure)
    elif ready.awaited:
        draft.wait = Wait(key, tuple(held), ready.deadline)
    else:
        for pending_pod in pods:
            told = waiting.recorded(draft.state, pending_pod.key)
            node = binding_node(pending_pod.pod)
            why = cause("placed-when-ready", node=node, details=told.details[1:] if told else ())
            _bind(draft, pending_pod, node, render(why))


def unassign(pod: Json) -> None:
    """Take out of a pod all that a placement gave it besides its node and its claims."""
    zones.assign(pod, ())
    qos.assign(pod, None)
    _charge_node(pod, ())
    pending_writes.annotate(pod, ALIGNED, "")


def _assign(
    draft: Draft, pending_pod: PendingPod, placement: Placement, ready: binding_conditions.Readiness
) -> None:
    (key, pod, document, pod_claims), node = pending_pod, placement.node
    if unheeded := markers.notice(draft, key, pod, document):
        placement = replace(placement, cause=placement.cause.with_details(unheeded))
    for claim_key in pod_claims.managed:
        claims.reserve(draft, claim_key, [pod], node, None)
    if pod_claims.managed:
        negotiation.conclude(draft, pod)
    zones.assign(document, placement.numa_zones)
    qos.assign(document, placement.classes)
    _charge_node(document, placement.node_allocatable)
    if draft.state.in_cluster:
        pending_writes.annotate(document, pending_writes.BINDING, draft.command.id)
        if gang_of(pod) and neighbour_rules(pod).depend_on_order:
            feedback.update(document, turn=draft.next_seq)
    pending_writes.annotate(document, ALIGNED, placement.aligned)
    if ready.awaited or ready.failure:
        lines = binding_conditions.awaiting(node, ready), *placement.cause.details
        why = Unplaced(cause("binding-conditions", details=lines), category=Category.BINDING.value)
        waiting.record(draft, key, document, why, BINDING, node)
    else:
        _bind(draft, pending_pod, node, placement.explanation)


def _charge_node(pod: Json, statuses: Sequence[NodeAllocatableClaimStatus]) -> None:
    """Record what the pod's claims take of its node's CPU and memory."""
    status = pod["status"]
    status.pop(NODE_ALLOCATABLE, None)
    if statuses:
        extended = status.get(EXTENDED_STATUS, {}).get("resourceClaimName")
        entries = msgspec.json.decode(msgspec.json.encode(statuses))
        status[NODE_ALLOCATABLE] = [{"resourceClaimName": extended} | each for each in entries]


def _bind(draft: Draft, pending_pod: PendingPod, node: str, explanation: str) -> None:
    key, document = pending_pod.key, pending_pod.document
    document["spec"]["nodeName"] = node
    document["status"].pop("nominatedNodeName", None)
    aligned = document["metadata"].get("annotations", {}).get(ALIGNED, "")
    set_condition(document, draft.now, "PodScheduled", "True", message=explanation)
    draft.put(PodPlaced, key, document, node=node, explanation=explanation, aligned=aligned)


def _names_no_claim(pod: Pod, pod_claims: PodClaims) -> bool:
    """Tell whether an attempt that came to nothing has left its claim in the pod's status."""
    status = pod.status.extended_resource_claim_status
    return status is not None and all(
        k.name != status.resource_claim_name for k in pod_claims.found
    )


def _extended_claim(draft: Draft, pod: Pod, document: Json, extended: ExtendedClaim) -> Key:
    template = {
        "metadata": {"annotations": {EXTENDED_CLAIM: "true"}},
        "spec": {"devices": msgspec.to_builtins(extended.spec)},
    }
    key = claims.generate(draft, pod, _EXTENDED, template)
    document["status"][EXTENDED_STATUS] = {
        "resourceClaimName": key.name,
        "requestMappings": msgspec.to_builtins(extended.mappings),
    }
    return key


def _let_go(
    draft: Draft, pods: Collection[PendingPod], held: Mapping[Key, set[str]], failure: Cause
) -> None:
    statuses = (each.document["status"].pop(EXTENDED_STATUS, {}) for each in pods)
    extended = {each.get("resourceClaimName") for each in statuses}
    for claim_key, uids in held.items():
        claims.release(draft, claim_key, uids)
        if claim_key.name in extended and (entry := draft.get(claim_key)):
            deletion.delete(draft, entry)
    why = Unplaced(cause("binding-failed", details=(failure,)), category=Category.BINDING.value)
    for key, _, document, _ in pods:
        del document["status"]["nominatedNodeName"]
        unassign(document)
        waiting.record(draft, key, document, why)
