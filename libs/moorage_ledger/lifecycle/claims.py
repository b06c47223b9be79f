"""A claim's life: made from a template, allocated, reserved, released."""

from collections.abc import Iterator, Sequence

import msgspec

from moorage_ledger.lifecycle import deletion, pending_writes
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects import refusals, unknown_fields
from moorage_objects.validation.path import Path
from moorage_schemas.core import Pod, PodResourceClaim
from moorage_schemas.events import ClaimAllocated, ClaimReleased, ClaimReserved, Updated
from moorage_schemas.meta import UNKNOWN_FIELDS, Json, Key, Object
from moorage_schemas.resource import (
    DELETE_PROTECTION,
    MAX_CONSUMERS,
    POD_CLAIM_NAME,
    Allocation,
    Consumer,
    ResourceClaim,
)
from moorage_schemas.scheduling import GROUP, GROUP_CLAIM_NAME, PodGroup
from moorage_solver.pods.extended import EXTENDED_CLAIM
from moorage_solver.pods.node_rules import named_node
from moorage_solver.pods.standing import claim_keys, gang_of_group, node_of


def claim_of(state: State, pod: Pod, entry: PodResourceClaim) -> Key | None:
    """Return the claim behind an entry of the pod's `resourceClaims`, once it is made."""
    namespace = pod.metadata.namespace
    if entry.resource_claim_name:
        return Key("ResourceClaim", namespace, entry.resource_claim_name)
    for status in pod.status.resource_claim_statuses:
        key = Key("ResourceClaim", namespace, status.resource_claim_name or "")
        if status.name == entry.name and (found := state.objects.get(key)):
            is_managed = isinstance(found.view, ResourceClaim) and found.view.spec.managed
            if not is_managed or key in state.dependants.get(pod.metadata.uid, ()):
                return key
    # A dump may hold the claim and not the pod's status.
    for key in sorted(state.dependants.get(pod.metadata.uid, ())):
        made_for = state.objects[key].view.metadata.annotations.get(POD_CLAIM_NAME)
        if key.kind == "ResourceClaim" and made_for == entry.name:
            return key
    return None


def managed_key(pod: Object, name: str) -> Key:
    """Return the fixed name of a driver-managed claim that is made from a template."""
    return Key("ResourceClaim", pod.metadata.namespace, f"{pod.metadata.name}-{name}")


def owned_by(owner: Object) -> Json:
    """Return the owner reference that makes this object the controller of another."""
    meta = owner.metadata
    named = {"apiVersion": owner.api_version, "kind": owner.kind, "name": meta.name}
    return named | {"uid": meta.uid, "controller": True, "blockOwnerDeletion": True}


def template_of(draft: Draft, key: Key) -> Json:
    """Return a template's `spec`, whose claims are marked if it has unknown fields."""
    document = draft.document(key)
    template: Json = document["spec"]
    if fields := document["metadata"].get("annotations", {}).get(UNKNOWN_FIELDS):
        annotations = template.setdefault("metadata", {}).setdefault("annotations", {})
        annotations[UNKNOWN_FIELDS] = fields.replace("spec.spec.", "spec.")
    return template


def generate(draft: Draft, pod: Pod, name: str, template: Json) -> Key:
    """Make the pod's own claim from a template's `spec`."""
    metadata = template.get("metadata", {})
    if EXTENDED_CLAIM not in metadata.setdefault("annotations", {}):
        metadata["annotations"][POD_CLAIM_NAME] = name
    if draft.state.in_cluster:
        metadata["annotations"][pending_writes.CREATION] = "true"
    return _create(draft, template["spec"], metadata, pod, name)


def generate_for_group(draft: Draft, group: PodGroup, name: str, template: Json) -> Key:
    """Make a PodGroup's claim from a template, and return its key."""
    metadata = template.get("metadata", {})
    metadata.setdefault("annotations", {})[GROUP_CLAIM_NAME] = name
    return _create(draft, template["spec"], metadata, group, name)


def _create(draft: Draft, spec: Json, metadata: Json, owner: Object, name: str) -> Key:
    meta = owner.metadata
    metadata |= {"namespace": meta.namespace, "ownerReferences": [owned_by(owner)]}
    key = Key("ResourceClaim", meta.namespace, "")
    if "resourceClassName" in spec:
        key = managed_key(owner, name)
    else:
        prefix = f"{meta.name[: max(30, 56 - len(name))].rstrip('.')}-{name}"
        metadata["generateName"] = prefix[:57] + "-"
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata}
    return draft.create(key, claim | {"spec": spec, "status": {}})


def reserve(
    draft: Draft, key: Key, users: Sequence[Object], node: str, allocation: Allocation | None
) -> None:
    """Add consumers to the claim, with the allocation if it has none yet.

    A PodGroup comes before its pods, and stands for those that the list has no room for.
    """
    document = draft.document(key)
    consumers = document.setdefault("status", {}).setdefault("reservedFor", [])
    known = {consumer.get("uid") for consumer in consumers}
    new = [_consumer(each) for each in users if each.metadata.uid not in known]
    if draft.state.in_cluster and len(consumers) + len(new) > MAX_CONSUMERS:
        raise refusals.conflict(key, f"it can serve only {MAX_CONSUMERS} pods")
    new = new[: MAX_CONSUMERS - len(consumers)]
    consumers += new
    if draft.state.in_cluster:
        uids = [user.metadata.uid for user in users] if allocation else [c["uid"] for c in new]
        pending_writes.note_reservation(document, uids, is_allocated=allocation is not None)
    elif "resourceClassName" not in document["spec"]:  # or its driver's finalizer protects it
        protect(document)
    if allocation:
        stamp = {"allocationTimestamp": draft.now}
        document["status"]["allocation"] = {"devices": {}} | msgspec.to_builtins(allocation) | stamp
        draft.put(ClaimAllocated, key, document, node=node)
    elif new:
        draft.put(ClaimReserved, key, document)


def _consumer(user: Object) -> Json:
    named = {"name": user.metadata.name, "uid": user.metadata.uid}
    if isinstance(user, PodGroup):
        return {"apiGroup": GROUP, "resource": "podgroups"} | named
    return {"resource": "pods"} | named


def is_held_by_group(claim: ResourceClaim, pod: Pod) -> bool:
    """Tell whether the claim is reserved for the pod's PodGroup."""
    group = pod.spec.scheduling_group
    named = ((each.resource, each.name) for each in claim.status.reserved_for)
    return group is not None and ("podgroups", group.pod_group_name) in named


def held_by(state: State, pod: Pod) -> list[Key]:
    """Return the claims that are reserved for a pod, by its own name or by its group's."""
    held = state.reserved_claims.get(pod.metadata.uid, set())
    if pod.spec.scheduling_group and node_of(pod):
        allocated = ((key, state.fleet.claims.get(key)) for key in claim_keys(pod))
        held = held | {key for key, claim in allocated if claim and is_held_by_group(claim, pod)}
    return sorted(held)


def users_of(state: State, claim: ResourceClaim) -> Iterator[Key]:
    """Yield the pods for which a claim is reserved, by their own name or by their group's."""
    for consumer in claim.status.reserved_for:
        if consumer.resource == "podgroups":
            yield from _members_using(state, claim, consumer)
        elif consumer.uid in state.by_uid:
            yield state.by_uid[consumer.uid]


def _members_using(state: State, claim: ResourceClaim, group: Consumer) -> Iterator[Key]:
    meta = claim.metadata
    members = state.fleet.placed_pods.gangs.get(
        gang_of_group(Key("", meta.namespace, group.name)), {}
    )
    return (key for key, pod in members.items() if meta.name in pod.claim_names)


def protect(document: Json) -> None:
    """Give a claim the finalizer that keeps it while its devices are in use."""
    finalizers = document["metadata"].setdefault("finalizers", [])
    if DELETE_PROTECTION not in finalizers:
        finalizers.append(DELETE_PROTECTION)


def is_in_use(state: State, claim: ResourceClaim) -> bool:
    """Tell whether a pod of this cell holds devices through the claim."""
    return not claim.spec.managed and any(users_of(state, claim))


def reconcile(draft: Draft, key: Key, claim: ResourceClaim) -> None:
    """Let go of consumers that have ended, and of a finished pod's own claim."""
    state, meta = draft.state, claim.metadata
    ended = {user.uid for user in claim.status.reserved_for if _has_ended(state, claim, user)}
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
    if not status["reservedFor"] and "resourceClassName" in document["spec"]:
        del status["reservedFor"]  # only its driver can deallocate it
    elif not status["reservedFor"]:
        _deallocate(document)
    deletion.put_or_finish(draft, ClaimReleased, key, document)


def deallocate(draft: Draft, key: Key, claim: ResourceClaim) -> None:
    """Free the devices of a claim that no pod uses. In a cluster, have the extender do so."""
    if draft.state.in_cluster:
        document = draft.document(key)
        pending_writes.annotate(document, pending_writes.DEALLOCATION, "true")
        draft.put(Updated, key, document)
    else:
        release(draft, key, {consumer.uid for consumer in claim.status.reserved_for})


def deserted(state: State) -> list[Key]:
    """Return the claims that kube-controller-manager is about to clear: their pods have ended."""
    ended = (state.gone | state.finished) & state.reserved_claims.keys()
    keys = {key for uid in ended for key in state.reserved_claims[uid] if key in state.fleet.claims}
    return sorted(
        key
        for key in keys
        if all(consumer.uid in ended for consumer in state.fleet.claims[key].status.reserved_for)
    )


def put_edited(
    draft: Draft, key: Key, old: ResourceClaim, new: ResourceClaim, document: Json
) -> None:
    """Check and store a user's or a driver's edit."""
    kept = {consumer.uid for consumer in new.status.reserved_for}
    path = Path("status.reservedFor")
    for consumer in old.status.reserved_for:
        if consumer.uid in kept:
            continue
        if consumer.resource == "podgroups" and any(_members_using(draft.state, old, consumer)):
            path.forbidden(f"pods of {consumer.name} are using the devices; delete or finish them")
        elif _is_placed_pod(draft.state, consumer):
            path.forbidden(f"pod {consumer.name} is using the devices; delete or finish it instead")
    if old.status.allocation and new.unknown_fields and not old.unknown_fields:
        why = "would let the claim's shares count as whole devices"
        Path(f"metadata.annotations[{UNKNOWN_FIELDS}]", path.problems).forbidden(why)
    if path.problems:
        raise refusals.invalid(key, path.problems)
    if old.status.reserved_for and not kept and not old.spec.managed:
        _deallocate(document)
    if new.status.allocation and not old.status.allocation:
        node = named_node(new.status.allocation.available_on_nodes) or ""
        deletion.put_or_finish(draft, ClaimAllocated, key, document, node=node)
    else:
        deletion.put_or_finish(draft, Updated, key, document)


def _deallocate(document: Json) -> None:
    document["status"] = {}
    unknown_fields.forget_status(document)
    metadata = document["metadata"]
    if finalizers := [name for name in metadata.pop("finalizers", ()) if name != DELETE_PROTECTION]:
        metadata["finalizers"] = finalizers


def _has_ended(state: State, claim: ResourceClaim, consumer: Consumer) -> bool:
    """A consumer that was never seen has not ended. A group has, once none of its pods needs it."""
    uid = consumer.uid
    if consumer.resource == "podgroups":
        is_known = uid in state.gone or uid in state.by_uid
        return is_known and not any(_members_using(state, claim, consumer))
    return uid in state.gone or _is_finished_pod(state, uid)


def _is_finished_pod(state: State, uid: str) -> bool:
    entry = state.with_uid(uid)
    return bool(entry and isinstance(entry.view, Pod) and entry.view.finished)


def _is_placed_pod(state: State, consumer: Consumer) -> bool:
    entry = state.with_uid(consumer.uid)
    return bool(
        entry and isinstance(entry.view, Pod) and entry.view.placed and not entry.view.finished
    )
