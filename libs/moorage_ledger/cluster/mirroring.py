"""Taking in the cluster's objects. They are facts, so they are checked only for being readable."""

import msgspec

from moorage_ledger.cluster.conflicts import conflicts
from moorage_ledger.lifecycle import pending_writes, qos, queue_hints
from moorage_ledger.nodes import agents, zones
from moorage_ledger.scheduling.cluster_terms import IDENTITY, only_observe
from moorage_ledger.scheduling.placing import EXTENDED_STATUS
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State, view_of
from moorage_objects import refusals
from moorage_objects.conform import conform
from moorage_objects.validation import core
from moorage_objects.validation.path import Path
from moorage_schemas.causes import cause, render
from moorage_schemas.cluster import FEEDBACK
from moorage_schemas.commands import Mirror, Vanish
from moorage_schemas.core import NODE_ALLOCATABLE, RESIZE_PENDING, Pod
from moorage_schemas.custom import CustomObject
from moorage_schemas.events import (
    ClaimAllocated,
    ClaimReleased,
    Created,
    Deleted,
    Noticed,
    PodPlaced,
    Updated,
)
from moorage_schemas.gangs import MEMBERSHIP
from moorage_schemas.kinds import KINDS, is_custom
from moorage_schemas.meta import Json, Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.queues import QUEUE_HINT
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.node_rules import named_node

DEVICE_CONFLICT = "DeviceConflict"


def mirror(draft: Draft, action: Mirror) -> None:
    """Store the cluster's version of an object."""
    key, document = action.key, _readable(action)
    uid, old = document["metadata"]["uid"], draft.get(key)
    if agents.is_agents(old):
        return  # sent just before its agent first spoke
    if draft.state.by_uid.get(uid, key) != key:
        raise refusals.conflict(key, f"its uid is that of {draft.state.by_uid[uid]}")
    if old and old.view.metadata.uid != uid:
        if key == IDENTITY:
            ours = f"this cell mirrors the cluster whose {key} has the uid {old.view.metadata.uid}"
            why = f"{ours}, not {uid}: give each cluster a cell of its own"
            raise refusals.refused(409, "Conflict", why)
        if _is_ours_made_real(old, document):
            _merge_claim(old, document)
        draft.put(Deleted, key, old.document())
        old = None
    if key.kind == "NodeResourceTopology":
        path = Path()
        core.topology(msgspec.convert(document, NodeResourceTopology), path)
        if path.problems:  # its CRD lets through what cannot be read
            raise refusals.invalid(key, path.problems)
        zones.complete(draft, key, document, is_dump=False)
    document = merged(key, old, document)
    if old and document == old.document():
        return
    if key.kind == "ResourceClaim":
        _put_claim(draft, key, old, document)
    elif key.kind == "Pod" and only_observe(draft.state):
        _put_observed_pod(draft, key, old, document)
    else:
        draft.put(Updated if old else Created, key, document)


def vanish(draft: Draft, action: Vanish) -> None:
    """Remove an object that the cluster no longer has."""
    entry = draft.get(action.key)
    if entry and pending_writes.has(entry.view, pending_writes.CREATION):
        return  # the cluster has never had it
    if entry and entry.view.metadata.uid == action.uid and action.key != IDENTITY:
        draft.put(Deleted, action.key, entry.document())
        if action.key.kind == "Node":
            agents.forget_if_gone(draft, action.key.name)


def is_news(state: State, key: Key, body: bytes) -> bool:
    """Tell whether mirroring this could change anything."""
    old, document = state.objects.get(key), msgspec.json.decode(body)
    if old is None or old.view.metadata.uid != document["metadata"]["uid"]:
        return True
    return merged(key, old, document) != old.document()


def merged(key: Key, old: Entry | None, document: Json) -> Json:
    """Return the cluster's version, with what the ledger knows and the cluster does not."""
    if old:
        document["metadata"]["resourceVersion"] = str(old.seq)
    if key.kind == "Pod":
        _merge_pod(old, document)
    elif old and isinstance(old.view, ResourceClaim):
        if pending_writes.consumers(old.view):
            _merge_claim(old, document)
        elif pending_writes.has(old.view, pending_writes.DEALLOCATION):
            _keep_deallocation(old.view, document)
        if old.view.status.devices and "allocation" in document.get("status", ()):
            document["status"]["devices"] = old.document()["status"]["devices"]  # what is unplugged
    elif old and key.kind in ("PodGroup", "Queue") and (status := old.document().get("status")):
        document["status"] = status
    return document


def same_devices(one: Allocation, other: Allocation) -> bool:
    """Compare allocations by their devices alone, since kube-apiserver respells the rest."""

    def devices(allocation: Allocation) -> list[tuple[str, str, str, str]]:
        return [(r.request, r.driver, r.pool, r.device) for r in allocation.devices.results]

    return devices(one) == devices(other)


def _readable(action: Mirror) -> Json:
    key = action.key
    if key.kind not in KINDS and not is_custom(key.kind):
        raise refusals.bad_request(f"{key.kind} is not a kind that is mirrored")
    view = KINDS[key.kind].view if key.kind in KINDS else CustomObject
    document, findings = conform(msgspec.json.decode(action.object), view)
    if findings.wrong:
        raise refusals.invalid(key, findings.wrong)
    metadata = document.get("metadata", {})
    if not metadata.get("uid") or key[1:] != (metadata.get("namespace", ""), metadata.get("name")):
        raise refusals.bad_request(f"the object has no uid, or is not {key}")
    return document


def _merge_pod(old: Entry | None, document: Json) -> None:
    spec, status = document.setdefault("spec", {}), document.setdefault("status", {})
    node = spec.get("nodeName", "")
    resize = [each for each in status.get("conditions", ()) if each.get("type") == RESIZE_PENDING]
    if old and isinstance(old.view, Pod):
        _keep_eviction(old.view, document)
        queue_hints.keep_queue(old.view, document)
        if old.view.spec.scheduling_group:  # which may be a role of a composite's gang
            pending_writes.annotate(
                document, MEMBERSHIP, old.view.metadata.annotations.get(MEMBERSHIP, "")
            )
        notes = document["metadata"].get("annotations", {})
        if MEMBERSHIP in notes and QUEUE_HINT not in notes:  # it may have one from its group
            hint = old.view.metadata.annotations.get(QUEUE_HINT, "")
            pending_writes.annotate(document, QUEUE_HINT, hint)
        if not node:
            _keep_assignment(old, old.view, document)
            node = spec.get("nodeName", "")
        if node == old.view.spec.node_name and old.view.status.conditions:
            stored = old.document()["status"]
            decided = [each for each in stored["conditions"] if each["type"] != RESIZE_PENDING]
            status["conditions"] = decided + resize
            status |= {n: stored[n] for n in ("nominatedNodeName", "numaZones") if n in stored}
            qos.keep(stored, status)
            return
    if node:
        status["conditions"] = [{"type": "PodScheduled", "status": "True"}, *resize]


def _keep_assignment(old: Entry, pod: Pod, document: Json) -> None:
    """Keep all that the ledger has of a pod until the cluster shows its node."""
    notes = pod.metadata.annotations
    pending_writes.annotate(document, FEEDBACK, notes.get(FEEDBACK, ""))
    if not pending_writes.attempt(pod):
        return
    document["spec"]["nodeName"] = pod.spec.node_name
    for name in (pending_writes.BINDING, pending_writes.UNDOING, ALIGNED):
        pending_writes.annotate(document, name, notes.get(name, ""))
    stored = old.document()["status"]
    for field in (EXTENDED_STATUS, NODE_ALLOCATABLE):
        document["status"].pop(field, None)
        if field in stored:
            document["status"][field] = stored[field]


def _keep_eviction(pod: Pod, document: Json) -> None:
    metadata = document["metadata"]
    if pending_writes.has(pod, pending_writes.EVICTION) and "deletionTimestamp" not in metadata:
        metadata["deletionTimestamp"] = pod.metadata.deletion_timestamp
        pending_writes.annotate(document, pending_writes.EVICTION, "true")


def _keep_deallocation(claim: ResourceClaim, document: Json) -> None:
    """Keep a claim's pending deallocation, unless somebody has begun to use the claim."""
    status = document.get("status", {})
    consumers = {each.get("uid") for each in status.get("reservedFor", ())}
    if "allocation" in status and consumers <= {each.uid for each in claim.status.reserved_for}:
        pending_writes.annotate(document, pending_writes.DEALLOCATION, "true")


def _is_ours_made_real(old: Entry, document: Json) -> bool:
    """Tell whether this is the allocator's own claim, to which kube-apiserver gave a new uid."""
    owners = [each.get("uid") for each in document["metadata"].get("ownerReferences", ())]
    is_same_pods = owners == [each.uid for each in old.view.metadata.owner_references]
    return pending_writes.has(old.view, pending_writes.CREATION) and is_same_pods


def _merge_claim(old: Entry, document: Json) -> None:
    claim = old.view
    assert isinstance(claim, ResourceClaim)
    status, stored = document.setdefault("status", {}), old.document()["status"]
    if "allocation" not in status:
        # Not written yet, or cleared with its last consumer while the next was on its way.
        status["allocation"] = stored["allocation"]
        pending_writes.annotate(document, pending_writes.ALLOCATION, "true")
    elif not (
        claim.status.allocation
        and same_devices(claim.status.allocation, msgspec.convert(status["allocation"], Allocation))
    ):
        return  # another scheduler came first, and the binds that were owed will be undone
    seen = {each.get("uid") for each in status.get("reservedFor", ())}
    if unseen := [uid for uid in pending_writes.consumers(claim) if uid not in seen]:
        kept = [each for each in stored["reservedFor"] if each["uid"] in unseen]
        status["reservedFor"] = status.get("reservedFor", []) + kept
        pending_writes.annotate(document, pending_writes.CONSUMERS, ",".join(unseen))


def _put_observed_pod(draft: Draft, key: Key, old: Entry | None, document: Json) -> None:
    """Record another scheduler's binding as a placement, even if the pod was never seen to wait."""
    node = document["spec"].get("nodeName")
    if not old:
        draft.put(Created, key, document)
    if node and not (old and isinstance(old.view, Pod) and old.view.spec.node_name == node):
        draft.put(PodPlaced, key, document, node=node, explanation="")
    elif old:
        draft.put(Updated, key, document)


def _put_claim(draft: Draft, key: Key, old: Entry | None, document: Json) -> None:
    new = view_of(key, msgspec.json.encode(document))
    assert isinstance(new, ResourceClaim)
    before = old.view.status.allocation if old and isinstance(old.view, ResourceClaim) else None
    after = new.status.allocation
    is_adopted = after and not (before and same_devices(before, after))
    if not old:
        draft.put(Created, key, document)
    elif after and is_adopted:
        draft.put(ClaimAllocated, key, document, node=named_node(after.node_selector) or "")
    else:
        draft.put(ClaimReleased if before and not after else Updated, key, document)
    if after and is_adopted and (clashes := conflicts(draft.state, key, after)):
        why = cause("allocated-in-conflict", clashes=tuple(clashes[:3]))
        text = render(why, [key.namespace])  # no condition has this cause for claim-api to render
        draft.put(
            Noticed, key, document, reason=DEVICE_CONFLICT, explanation=text, why=why.to_json()
        )
