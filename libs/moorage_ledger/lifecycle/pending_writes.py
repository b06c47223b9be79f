"""What the ledger has decided and the cluster does not show yet, kept in the objects themselves."""

from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.resource import ResourceClaim

# Annotations of the ledger's copies only. The mirror never lets one in.
PREFIX = "moorage.dev/owed-"
BINDING = PREFIX + "binding"  # on a pod: the id of the command that placed it
UNDOING = PREFIX + "undoing"  # on such a pod: why the allocator wants its assignment back
EVICTION = PREFIX + "eviction"  # on a victim, whose deletionTimestamp is only the ledger's
ALLOCATION = PREFIX + "allocation"  # on a claim, as are the rest
CONSUMERS = PREFIX + "consumers"  # uids of pods and PodGroups, with commas between
CREATION = PREFIX + "creation"  # it is for extended resources, and the cluster lacks it
DEALLOCATION = PREFIX + "deallocation"  # it keeps its devices until the cluster shows that


def attempt(pod: Object) -> str:
    """Return the id of the command whose Binding is yet to be written, or ""."""
    return pod.metadata.annotations.get(BINDING, "")


def has(view: Object, mark: str) -> bool:
    """Tell whether an object has one of these annotations."""
    return mark in view.metadata.annotations


def assignment(pod: Pod) -> str:
    """Return the attempt of a pod that is to be bound, and not being deleted or taken back."""
    is_over = has(pod, UNDOING) or pod.metadata.deletion_timestamp or pod.finished
    return "" if is_over else attempt(pod)


def is_deleted(pod: Pod) -> bool:
    """Tell whether a pod has begun to leave, which a victim has not until it is evicted."""
    return bool(pod.metadata.deletion_timestamp) and not has(pod, EVICTION)


def consumers(claim: Object) -> list[str]:
    """Return the uids of the consumers whose reservation of this claim is yet to be written."""
    uids = claim.metadata.annotations.get(CONSUMERS)
    return uids.split(",") if uids else []


def pods_awaiting_write(view: Object) -> list[str]:
    """Return the uids of the pods for which something of this object is yet to be written."""
    if isinstance(view, Pod):
        return [view.metadata.uid] if attempt(view) else []
    if not isinstance(view, ResourceClaim) or not (uids := consumers(view)):
        return []
    return [c.uid for c in view.status.reserved_for if c.resource == "pods" and c.uid in uids]


def reserved(state: State, uid: str) -> dict[Key, ResourceClaim]:
    """Return the claims that are reserved for a pod, whether the cluster shows that or not."""
    views = ((key, state.objects[key].view) for key in sorted(state.reserved_claims.get(uid, ())))
    return {key: view for key, view in views if isinstance(view, ResourceClaim)}


def is_pending(state: State, uid: str) -> bool:
    """Tell whether anything is yet to be written for this pod."""
    pod = state.with_uid(uid)
    claims = reserved(state, uid).values()
    return bool(pod and attempt(pod.view)) or any(uid in consumers(claim) for claim in claims)


def annotate(document: Json, name: str, value: str) -> None:
    """Set an annotation. An empty value removes it, and leaves no empty mapping behind."""
    annotations = document["metadata"].pop("annotations", {})
    annotations.pop(name, None)
    if annotations := annotations | ({name: value} if value else {}):
        document["metadata"]["annotations"] = annotations


def note_reservation(claim: Json, uids: list[str], *, is_allocated: bool) -> None:
    """Note that these consumers of a claim, and perhaps its allocation, are yet to be written."""
    earlier = claim["metadata"].get("annotations", {}).get(CONSUMERS, "").split(",")
    annotate(claim, CONSUMERS, ",".join(dict.fromkeys(filter(None, [*earlier, *uids]))))
    if is_allocated:
        annotate(claim, ALLOCATION, "true")
