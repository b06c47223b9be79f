"""Reads the pod and the nodes that kube-scheduler asks about. Raises `Unanswerable`."""

import msgspec

from moorage_objects.validation.names import is_subdomain
from moorage_scheduler_extender import wire
from moorage_scheduler_extender.trim import Unreadable, trim
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key

_NAMES = msgspec.json.Decoder(list[str] | None)
NOT_CACHED = "kube-scheduler must send node names: set nodeCacheCapable: true for this extender"


def nodes(offer: wire.Offer) -> list[str]:
    names: list[str] | None = _NAMES.decode(offer.node_names)
    if names is None:
        raise wire.Unanswerable(NOT_CACHED)
    return names


def nominated(pod: Json) -> str:
    return str((pod.get("status") or {}).get("nominatedNodeName") or "")


def view(pod: Json) -> Pod:
    """Return a pod as the ledger has it, or will have."""
    try:
        found = msgspec.convert(trim("Pod", pod), Pod)
    except Unreadable as error:
        raise wire.Unanswerable(f"Moorage cannot read the pod: {error}") from None
    meta = found.metadata
    if not (meta.uid and is_subdomain(meta.name) and is_subdomain(meta.namespace)):
        raise wire.Unanswerable("Moorage cannot read the pod: it needs a name, namespace and uid")
    return found


def key(pod: Pod) -> Key:
    return Key("Pod", pod.metadata.namespace, pod.metadata.name)
