"""What a tenant sees of Queues: those that list a namespace of its own, without other teams."""

from collections.abc import Set

import msgspec

from moorage_schemas.queues import Queue

_QUEUES = msgspec.json.Decoder(Queue)


def is_open_to(namespaces: Set[str], queue: str) -> bool:
    """Tell whether pods of any of these namespaces may use the Queue with this JSON."""
    return not namespaces.isdisjoint(_QUEUES.decode(queue).spec.namespaces)


def as_seen_from(namespaces: Set[str], queue: str) -> str:
    """Return a Queue's JSON without other namespaces, or annotations, which may repeat them."""
    document = msgspec.json.decode(queue)
    document["metadata"].pop("annotations", None)
    spec = document.setdefault("spec", {})
    spec["namespaces"] = [name for name in spec.get("namespaces", ()) if name in namespaces]
    return msgspec.json.encode(document).decode()
