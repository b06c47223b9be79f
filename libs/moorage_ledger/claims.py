"""A claim's life: made from a template, allocated, reserved, released."""

import msgspec

from moorage_ledger import deletion
from moorage_ledger.draft import Draft
from moorage_ledger.state import State
from moorage_objects import refusals
from moorage_objects.validation.path import Path
from moorage_schemas._core import Pod, PodResourceClaim
from moorage_schemas._events import ClaimAllocated, ClaimReleased, ClaimReserved
from moorage_schemas._meta import Json, Key
from moorage_schemas._resource import (
    DELETE_PROTECTION,
    POD_CLAIM_NAME,
    Allocation,
    Consumer,
    ResourceClaim,
)
from moorage_solver.extended import EXTENDED_CLAIM


def claim_of(state: State, pod: Pod, entry: PodResourceClaim) -> Key | None:
    """The claim behind an entry of the pod's `resourceClaims`. None: it has yet to be made."""
    namespace = pod.metadata.namespace
    if entry.resource_claim_name:
        return Key("ResourceClaim", namespace, entry.resource_claim_name)
    for status in pod.status.resource_claim_statuses:
        key = Key("ResourceClaim", namespace, status.resource_claim_name or "")
        if status.name == entry.name and key in state.objects:
            return key
    # A dump may hold the claim and not the pod's status.
    for key in sorted(state.dependants.get(pod.metadata.uid, ())):
        made_for = state.objects[key].view.metadata.annotations.get(POD_CLAIM_NAME)
        if key.kind == "ResourceClaim" and made_for == entry.name:
            return key
    return None


def generate(draft: Draft, pod: Pod, name: str, template: Json) -> Key:
    """Make the pod's own claim from a template's `spec`."""
    meta = pod.metadata
    metadata = template.get("metadata", {})
    if EXTENDED_CLAIM not in metadata.setdefault("annotations", {}):
        metadata["annotations"][POD_CLAIM_NAME] = name
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    metadata |= {
        "generateName": f"{meta.name[: max(30, 56 - len(name))].rstrip('.')}-{name}"[:57] + "-",
        "namespace": meta.namespace,
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata}
    key = Key("ResourceClaim", meta.namespace, "")
    return draft.create(key, claim | {"spec": template["spec"], "status": {}})


def reserve(draft: Draft, key: Key, pod: Pod, node: str, allocation: Allocation | None) -> None:
    """Add the pod to the claim's consumers, with the allocation if the claim has none yet."""
    document = draft.document(key)
    consumers = document["status"].setdefault("reservedFor", [])
    is_new = all(consumer.get("uid") != pod.metadata.uid for consumer in consumers)
    if is_new:
        consumers.append({"resource": "pods", "name": pod.metadata.name, "uid": pod.metadata.uid})
    protect(document)
    if allocation:
        stamp = {"allocationTimestamp": draft.now}
        document["status"]["allocation"] = {"devices": {}} | msgspec.to_builtins(allocation) | stamp
        draft.put(ClaimAllocated, key, document, node=node)
    elif is_new:
        draft.put(ClaimReserved, key, document)


def protect(document: Json) -> None:
    finalizers = document["metadata"].setdefault("finalizers", [])
    if DELETE_PROTECTION not in finalizers:
        finalizers.append(DELETE_PROTECTION)


def tend(draft: Draft, key: Key, claim: ResourceClaim) -> None:
    """Let go of consumers that have ended, and of a finished pod's own claim."""
    state, meta = draft.state, claim.metadata
    ended = {each.uid for each in claim.status.reserved_for if _has_ended(state, each.uid)}
    unused = not claim.status.reserved_for
    if ended or (unused and meta.deletion_timestamp and DELETE_PROTECTION in meta.finalizers):
        release(draft, key, ended)
    owner = next((owner for owner in meta.owner_references if owner.controller), None)
    is_made = POD_CLAIM_NAME in meta.annotations or EXTENDED_CLAIM in meta.annotations
    is_spent = owner and is_made and _is_finished_pod(state, owner.uid)
    if is_spent and (entry := draft.get(key)):
        deletion.delete(draft, entry)


def release(draft: Draft, key: Key, uids: set[str]) -> None:
    """Drop these consumers. With the last one the devices are free."""
    document = draft.document(key)
    status = document["status"]
    status["reservedFor"] = [c for c in status.get("reservedFor", ()) if c.get("uid") not in uids]
    if not status["reservedFor"]:
        _deallocate(document)
    deletion.put_or_finish(draft, ClaimReleased, key, document)


def follow_consumers(
    draft: Draft, key: Key, old: ResourceClaim, new: ResourceClaim, document: Json
) -> None:
    """Check and complete a user's edit of `reservedFor`."""
    kept = {consumer.uid for consumer in new.status.reserved_for}
    path = Path("status.reservedFor")
    for consumer in old.status.reserved_for:
        if consumer.uid not in kept and _is_placed_pod(draft.state, consumer):
            path.forbidden(f"pod {consumer.name} is using the devices; delete or finish it instead")
    if path.problems:
        raise refusals.invalid(key, path.problems)
    if old.status.reserved_for and not kept:
        _deallocate(document)


def _deallocate(document: Json) -> None:
    document["status"] = {}
    metadata = document["metadata"]
    if finalizers := [name for name in metadata.pop("finalizers", ()) if name != DELETE_PROTECTION]:
        metadata["finalizers"] = finalizers


def _has_ended(state: State, uid: str) -> bool:
    """A consumer that was never seen has not ended."""
    return uid in state.gone or _is_finished_pod(state, uid)


def _is_finished_pod(state: State, uid: str) -> bool:
    entry = state.with_uid(uid)
    return bool(entry and isinstance(entry.view, Pod) and entry.view.finished)


def _is_placed_pod(state: State, consumer: Consumer) -> bool:
    entry = state.with_uid(consumer.uid)
    return bool(
        entry and isinstance(entry.view, Pod) and entry.view.placed and not entry.view.finished
    )
