"""Taking in the cluster's objects. They are facts, so they are checked only for being readable."""

import msgspec

from moorage_ledger.cluster.conflicts import conflicts
from moorage_ledger.lifecycle import pending_writes, qos
from moorage_ledger.nodes import agents, zones
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State, view_of
from moorage_objects import refusals
from moorage_objects.conform import conform
from moorage_objects.validation import core
from moorage_objects.validation.path import Path
from moorage_schemas.causes import cause, render
from moorage_schemas.commands import Mirror, Vanish
from moorage_schemas.core import RESIZE_PENDING, Pod
from moorage_schemas.events import ClaimAllocated, ClaimReleased, Created, Deleted, Noticed, Updated
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.node_rules import named_node

# It cannot be deleted, so its uid is what names a cluster.
IDENTITY = Key("Namespace", "", "kube-system")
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
    else:
        draft.put(Updated if old else Created, key, document)


def vanish(draft: Draft, action: Vanish) -> None:
    """Remove an object that the cluster no longer has."""
    entry = draft.get(action.key)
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
            _merge_claim(old, old.view, document)
        if old.view.status.devices and "allocation" in document.get("status", ()):
            document["status"]["devices"] = old.document()["status"]["devices"]  # what is unplugged
    return document


def same_devices(one: Allocation, other: Allocation) -> bool:
    """Compare allocations by their devices alone, since kube-apiserver respells the rest."""
    devices = (
        [(each.request, each.driver, each.pool, each.device) for each in allocation.devices.results]
        for allocation in (one, other)
    )
    return next(devices) == next(devices)


def _readable(action: Mirror) -> Json:
    key = action.key
    if key.kind not in KINDS:
        raise refusals.bad_request(f"{key.kind} is not a kind that is mirrored")
    document, findings = conform(msgspec.json.decode(action.object), KINDS[key.kind].view)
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
        if not node and (attempt := pending_writes.attempt(old.view)):
            node = spec["nodeName"] = old.view.spec.node_name
            pending_writes.annotate(document, pending_writes.BINDING, attempt)
            pending_writes.annotate(
                document, ALIGNED, old.view.metadata.annotations.get(ALIGNED, "")
            )
        if node == old.view.spec.node_name and old.view.status.conditions:
            stored = old.document()["status"]
            decided = [each for each in stored["conditions"] if each["type"] != RESIZE_PENDING]
            status["conditions"] = decided + resize
            status |= {n: stored[n] for n in ("nominatedNodeName", "numaZones") if n in stored}
            qos.keep(stored, status)
            return
    if node:
        status["conditions"] = [{"type": "PodScheduled", "status": "True"}, *resize]


def _merge_claim(old: Entry, claim: ResourceClaim, document: Json) -> None:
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
