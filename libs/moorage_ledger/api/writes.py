"""Users' writes. The objects were validated on their way in; here they meet the state."""

import msgspec

from moorage_ledger.api import priorities
from moorage_ledger.lifecycle import claims, deletion, pending_writes, qos, queue_hints
from moorage_ledger.nodes import zones
from moorage_ledger.state.draft import Draft, set_condition
from moorage_ledger.state.state import Entry, view_of
from moorage_objects import refusals
from moorage_objects.validation import admin_access_problems
from moorage_objects.validation.updates import update_problems
from moorage_schemas.causes import conditions
from moorage_schemas.commands import Configure, Create, Delete, Load, Update
from moorage_schemas.core import NODE_ALLOCATABLE, RESIZE_PENDING, Pod
from moorage_schemas.events import Configured, Updated
from moorage_schemas.gangs import DECLARATION, MEMBERSHIP
from moorage_schemas.kinds import KINDS, defined_by, is_custom
from moorage_schemas.meta import Json, Key
from moorage_schemas.queues import QUEUE
from moorage_schemas.resource import ResourceClaim

DEFAULT_NAMESPACE = Key("Namespace", "", "default")

_SERVER_SET = (
    "uid",
    "creationTimestamp",
    "generation",
    "resourceVersion",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_KEPT_ON_LOAD = ("Pod", "ResourceClaim", "ResourceClaimTemplate")  # their specs cannot change
_MODIFIED = (
    "the object has been modified; please apply your changes to the latest version and try again"
)


def configure(draft: Draft, action: Configure) -> None:
    """Record the cell's settings. A cell cannot change its mode."""
    state = draft.state
    if state.configured and state.settings.mode != action.settings.mode:
        modes = f"this cell is {state.settings.mode}, and cannot become {action.settings.mode}"
        raise refusals.refused(409, "Conflict", modes)
    if not state.configured or state.settings != action.settings:
        draft.events.append(Configured(draft.next_seq, action.settings))
    if action.settings.mode == "standalone":
        _imply_namespace(draft, DEFAULT_NAMESPACE.name)


def create(draft: Draft, action: Create) -> None:
    """Store a new object as the API server would, without a status of the client's making."""
    key, document = action.key, msgspec.json.decode(action.object)
    view = view_of(key, action.object)
    if view.metadata.resource_version:
        raise refusals.bad_request("resourceVersion should not be set on objects to be created")
    if key.namespace and (problems := admin_access_problems(view, _namespace(draft, key).view)):
        raise refusals.invalid(key, problems)
    if draft.get(key):
        raise refusals.already_exists(key)
    for field in _SERVER_SET:
        document["metadata"].pop(field, None)
    # A node registers with its capacity.
    if key.kind != "Node" and _has_status(draft, key, document):
        document.pop("status", None)
    _complete(draft, key, document, None)
    draft.create(key, document)


def load(draft: Draft, action: Load) -> None:
    """Store an object from a file, with its status. Most kinds replace one that exists."""
    key, document = action.key, msgspec.json.decode(action.object)
    view = view_of(key, action.object)
    if old := draft.get(key):
        if key.kind in _KEPT_ON_LOAD:
            raise refusals.already_exists(key)
        _replace(draft, old, document)
        return
    if key.namespace:
        _imply_namespace(draft, key.namespace)
        _namespace(draft, key)
    if key.kind == "Namespace":  # or all that the files put in it would be deleted
        document["metadata"].pop("deletionTimestamp", None)
        document.pop("status", None)
    if isinstance(view, ResourceClaim) and view.status.reserved_for and not view.spec.managed:
        claims.protect(document)
    if isinstance(view, Pod):
        zones.attribute(draft, view, document)
    _complete(draft, key, document, None)
    draft.create(key, document)


def update(draft: Draft, action: Update) -> None:
    """Replace an object or its status, if the uid and version that were given still hold."""
    given = view_of(action.key, action.object).metadata
    old = _current(draft, action.key, given.uid, given.resource_version)
    document, stored = msgspec.json.decode(action.object), old.document()
    if action.status:
        document = stored | {"status": document.get("status", {})}
        if isinstance(old.view, Pod):
            _keep_placement(old.document().get("status", {}), document["status"])
    elif _has_status(draft, old.key, document):
        document["status"] = stored.get("status", {})
    _replace(draft, old, document)


def delete(draft: Draft, action: Delete) -> None:
    """Delete an object, if the uid and version that were given still hold."""
    entry = _current(draft, action.key, action.uid, action.resource_version)
    if entry.key == DEFAULT_NAMESPACE:
        raise refusals.forbidden(entry.key, "this namespace may not be deleted")
    draft.answer = entry.body
    deletion.delete(draft, entry, action.propagation)


def _current(draft: Draft, key: Key, uid: str, version: str) -> Entry:
    entry = draft.get(key)
    if entry is None:
        raise refusals.not_found(key)
    if uid and uid != (actual := entry.view.metadata.uid):
        failed = f"Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"
        raise refusals.conflict(key, failed)
    if version not in ("", "0", str(entry.seq)):
        raise refusals.conflict(key, _MODIFIED)
    return entry


def _replace(draft: Draft, old: Entry, document: Json) -> None:
    key, stored, metadata = old.key, old.document(), document["metadata"]
    for field in _SERVER_SET:
        metadata.pop(field, None)
        if field in stored["metadata"]:
            metadata[field] = stored["metadata"][field]
    _complete(draft, key, document, stored)
    if isinstance(old.view, Pod) and draft.state.fleet.queues:
        given = metadata.get("labels", {}).get(QUEUE)
        queue_hints.keep_queue(old.view, document)
        if given != metadata.get("labels", {}).get(QUEUE):
            raise refusals.forbidden(key, f"the label {QUEUE} cannot change once a pod has a node")
    if isinstance(old.view, ResourceClaim) and claims.is_in_use(draft.state, old.view):
        claims.protect(document)  # `kubectl replace` sends no finalizers
    if document == stored:
        draft.answer = old.body
        return
    new = view_of(key, msgspec.json.encode(document))
    specs = stored.get("spec", {}), document.get("spec", {})
    if problems := update_problems(old.view, new, *specs):
        raise refusals.invalid(key, problems)
    if specs[0] != specs[1]:
        metadata["generation"] = metadata.get("generation", 0) + 1
    if isinstance(old.view, ResourceClaim) and isinstance(new, ResourceClaim):
        claims.put_edited(draft, key, old.view, new, document)
    else:
        deletion.put_or_finish(draft, Updated, key, document)


def _complete(draft: Draft, key: Key, document: Json, stored: Json | None) -> None:
    """Fill in the parts of an object that are the server's."""
    if _has_status(draft, key, document):
        document.setdefault("status", {})
    match key.kind:
        case "Namespace":
            metadata = document["metadata"]
            if key.name:
                metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = key.name
            document["spec"] = {"finalizers": ["kubernetes"]}
            document["status"]["phase"] = (
                "Terminating" if "deletionTimestamp" in metadata else "Active"
            )
        case "CustomResourceDefinition":
            _establish(draft, key, document, stored)
        case "Pod":
            document["status"].setdefault("phase", "Pending")
            priorities.complete(draft, key, document["spec"], stored)
            if stored:  # a pod cannot join, leave or change a gang
                kept = stored["metadata"].get("annotations", {}).get(MEMBERSHIP, "")
                if kept != document["metadata"].get("annotations", {}).get(MEMBERSHIP, ""):
                    pending_writes.annotate(document, MEMBERSHIP, kept)
        case "PodGroup":
            priorities.complete(draft, key, document["spec"], stored)
            if stored:  # the allocator's, though a dump's tells which claims are the group's
                document["status"] = stored.get("status", {})
        case "ResourceQuota" | "Queue":
            document["status"] = stored.get("status", {}) if stored else {}
        case "PriorityClass":
            priorities.check_default(draft, key, document)
        case "NodeResourceTopology":
            zones.complete(draft, key, document, is_dump=isinstance(draft.command.action, Load))
        case "ResourceSlice" | "DeviceTaintRule":
            # Eviction counts from timeAdded, so publishing the same taint again must not reset it.
            before = {name: taint.get("timeAdded") for name, taint in _taints(stored or {})}
            for name, taint in _taints(document):
                taint["timeAdded"] = taint.get("timeAdded") or before.get(name) or draft.now


def _has_status(draft: Draft, key: Key, document: Json) -> bool:
    """Raises `Refused` for a custom kind that nothing defines, unless the object declares gangs."""
    if not is_custom(key.kind):
        return KINDS[key.kind].has_status
    if definition := draft.state.definitions.get(key.kind):
        return defined_by(definition).has_status
    if DECLARATION not in document["metadata"].get("annotations", ()):
        raise refusals.refused(404, "NotFound", f"nothing defines the kind {key.kind}")
    return False


def _establish(draft: Draft, key: Key, document: Json, stored: Json | None) -> None:
    spec = document["spec"]
    rival = draft.state.definitions.get(f"{spec['names']['kind']}.{spec['group']}")
    if rival and rival.metadata.name != key.name:
        raise refusals.conflict(key, f"{rival.metadata.name} defines that kind already")
    versions = [version["name"] for version in spec["versions"] if version.get("storage")]
    conditions = list(stored["status"]["conditions"]) if stored else []
    document["status"] = {
        "acceptedNames": spec["names"],
        "storedVersions": versions,
        "conditions": conditions,
    }
    for name in ("NamesAccepted", "Established"):
        set_condition(document, draft.now, name, "True")


def _taints(document: Json) -> list[tuple[tuple[str, ...], Json]]:
    spec = document.get("spec", {})
    devices = spec.get("devices", ())
    found = [(d.get("name", ""), taint) for d in devices for taint in d.get("taints", ())]
    if "taint" in spec:
        found.append(("", spec["taint"]))
    fields = ("key", "value", "effect")  # an object of a later Kubernetes may lack any
    return [((device, *(t.get(field, "") for field in fields)), t) for device, t in found]


def _keep_placement(old: Json, new: Json) -> None:
    """Keep a write to a pod's status from undoing or forging what the allocator decided."""
    for field in (
        "resourceClaimStatuses",
        "extendedResourceClaimStatus",
        "numaZones",
        "nominatedNodeName",
        NODE_ALLOCATABLE,
    ):
        new.pop(field, None)
        if field in old:
            new[field] = old[field]
    qos.keep(old, new)
    # No spec is resized here, and to call a resize infeasible would hide the pod's requests.
    for name in (RESIZE_PENDING, "PodScheduled"):
        decided = [entry for entry in old.get("conditions", ()) if entry.get("type") == name]
        given = new.get("conditions", [])
        if [entry for entry in given if entry.get("type") == name] != decided:
            new["conditions"] = [entry for entry in given if entry.get("type") != name] + decided
    _keep_causes(old, new)
    if new.get("phase", "Pending") == "Pending" and "phase" in old:
        new["phase"] = old["phase"]


def _keep_causes(old: Json, new: Json) -> None:
    """Clients never see a condition's cause, so one that they send back unchanged lacks it."""
    stored = {(each.get("type"), each.get("message")): each for each in old.get("conditions", ())}
    for given in new.get("conditions", ()):
        known = stored.get((given.get("type"), given.get("message")), {})
        if conditions.FIELD in known:
            given[conditions.FIELD] = known[conditions.FIELD]


def _namespace(draft: Draft, key: Key) -> Entry:
    """Return the namespace of an object that is to be created, if it takes new objects."""
    name = Key("Namespace", "", key.namespace)
    namespace = draft.get(name)
    if namespace is None:
        raise refusals.not_found(name)
    if namespace.view.metadata.deletion_timestamp:
        why = f"namespace {key.namespace} is being terminated, and takes no new content"
        raise refusals.forbidden(key, why)
    return namespace


def _imply_namespace(draft: Draft, name: str) -> None:
    key = Key("Namespace", "", name)
    if not draft.get(key):
        document: Json = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        _complete(draft, key, document, None)
        draft.create(key, document)
