"""Deletion: finalizers, owners and their dependants, namespaces, and Events that have expired.

Each function looks at one object. A cascade is the agenda bringing each of them here in turn.
"""

from typing import Any

from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import Entry, State
from moorage_schemas.core import EVENT_LIFETIME, KubernetesEvent
from moorage_schemas.events import Change, Deleted, Updated
from moorage_schemas.gangs import DECLARATION
from moorage_schemas.kinds import is_custom
from moorage_schemas.meta import Json, Key, milliseconds

_FINALIZERS = {"Foreground": "foregroundDeletion", "Orphan": "orphan"}


def delete(draft: Draft, entry: Entry, propagation: str = "Background") -> None:
    """Remove the object, or mark it if something must happen first."""
    document = entry.document()
    metadata = document["metadata"]
    if (
        not metadata.get("finalizers")
        and propagation not in _FINALIZERS
        and entry.key.kind != "Namespace"
    ):
        draft.put(Deleted, entry.key, document)
        return
    finalizer = _FINALIZERS.get(propagation)
    if finalizer and finalizer not in metadata.setdefault("finalizers", []):
        metadata["finalizers"].append(finalizer)
    elif "deletionTimestamp" in metadata:
        return
    metadata.setdefault("deletionTimestamp", draft.now)
    metadata["deletionGracePeriodSeconds"] = 0
    if entry.key.kind == "Namespace":
        document["status"]["phase"] = "Terminating"
    draft.put(Updated, entry.key, document)


def put_or_finish(
    draft: Draft, event: type[Change], key: Key, document: Json, **fields: Any
) -> None:
    """Store the new version, or remove the object if nothing holds its deletion back any more."""
    metadata = document["metadata"]
    held = metadata.get("finalizers") or (
        key.kind == "Namespace" and key.name in draft.state.contents
    )
    if "deletionTimestamp" in metadata and not held:
        draft.put(Deleted, key, document)
    else:
        draft.put(event, key, document, **fields)


def collect(draft: Draft, entry: Entry) -> None:
    """Take the next step, if any, towards this object's end."""
    state, meta = draft.state, entry.view.metadata
    namespace = state.objects.get(Key("Namespace", "", entry.key.namespace))
    is_known = entry.key.kind in state.definitions or DECLARATION in meta.annotations
    is_undefined = is_custom(entry.key.kind) and not is_known
    orphaned_by = {o.uid for o in meta.owner_references if _deleted_with(state, o.uid, "Orphan")}
    if orphaned_by:
        document = entry.document()
        owners = document["metadata"].pop("ownerReferences")
        if kept := [owner for owner in owners if owner.get("uid") not in orphaned_by]:
            document["metadata"]["ownerReferences"] = kept
        draft.put(Updated, entry.key, document)
    elif is_undefined:
        draft.put(Deleted, entry.key, entry.document())  # no route is left to lift a finalizer
    elif meta.deletion_timestamp:
        _finalize(draft, entry)
    elif namespace and namespace.view.metadata.deletion_timestamp:
        delete(draft, entry)
    elif meta.owner_references and all(_has_left(state, o.uid) for o in meta.owner_references):
        waited_for = any(owner.uid not in state.gone for owner in meta.owner_references)
        cascades = waited_for and meta.uid in state.dependants
        delete(draft, entry, "Foreground" if cascades else "Background")
    elif isinstance(entry.view, KubernetesEvent):
        expiry = milliseconds(meta.creation_timestamp) + EVENT_LIFETIME
        if expiry <= draft.time:
            delete(draft, entry)
        else:
            draft.wait = Wait(until=expiry)


def _finalize(draft: Draft, entry: Entry) -> None:
    state, meta = draft.state, entry.view.metadata
    dependants = (state.objects[key] for key in state.dependants.get(meta.uid, ()))
    done = set()
    if meta.uid not in state.dependants:
        done.add(_FINALIZERS["Orphan"])
    if not any(_blocks(state, dependant, meta.uid) for dependant in dependants):
        done.add(_FINALIZERS["Foreground"])
    emptied = entry.key.kind == "Namespace" and entry.key.name not in state.contents
    if done.intersection(meta.finalizers) or (emptied and not meta.finalizers):
        document = entry.document()
        document["metadata"]["finalizers"] = [each for each in meta.finalizers if each not in done]
        put_or_finish(draft, Updated, entry.key, document)


def _blocks(state: State, dependant: Entry, uid: str) -> bool:
    """Tell whether an owner that is deleted in the foreground must wait for this dependant."""
    view = dependant.view
    owners = view.metadata.owner_references
    # A claim stays for as long as its pod does, so the pod cannot also wait for the claim.
    if dependant.key in state.reserved_claims.get(uid, ()):
        return False
    in_a_cycle = state.by_uid[uid] in state.dependants.get(view.metadata.uid, ())
    return (
        not in_a_cycle
        and all(_has_left(state, owner.uid) for owner in owners)
        and any(owner.uid == uid and owner.block_owner_deletion for owner in owners)
    )


def _has_left(state: State, uid: str) -> bool:
    """An owner that was never seen has not left."""
    return uid in state.gone or _deleted_with(state, uid, "Foreground")


def _deleted_with(state: State, uid: str, propagation: str) -> bool:
    owner = state.with_uid(uid)
    meta = owner.view.metadata if owner else None
    return bool(meta and meta.deletion_timestamp and _FINALIZERS[propagation] in meta.finalizers)
