"""The facts of one event, whatever the kind of its object."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from moorage_ledger.facts import claims, hardware, pods
from moorage_schemas.core import Node
from moorage_schemas.events import Change, Configured, Deleted
from moorage_schemas.facts import Fact
from moorage_schemas.meta import Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.resource import DeviceTaintRule, ResourceSlice

Body = str | bytes | msgspec.Raw

# For each kind, how to read a body, and how to compare two versions of which either may be None.
_COMPARISONS: dict[str, tuple[Callable[[Body], Any], Callable[[Key, Any, Any], Iterator[Fact]]]] = {
    "ResourceClaim": (claims.read, claims.compare),
    "Pod": (pods.read, pods.compare),
    "Node": (msgspec.json.Decoder(Node).decode, hardware.compare_nodes),
    "ResourceSlice": (msgspec.json.Decoder(ResourceSlice).decode, hardware.compare_slices),
    "DeviceTaintRule": (msgspec.json.Decoder(DeviceTaintRule).decode, hardware.compare_rules),
    "NodeResourceTopology": (
        msgspec.json.Decoder(NodeResourceTopology).decode,
        hardware.compare_topologies,
    ),
}
KINDS_WITH_FACTS = frozenset(_COMPARISONS)


def facts(before: Body | None, event: Change | Configured) -> list[Fact]:
    """Return what happened in an event, given its object's previous body, or None for a new one."""
    if not isinstance(event, Change):
        return []
    key, body = event.key, event.object
    if not isinstance(event, Deleted):
        return facts_between(key, before, body)
    if key.kind == "Pod":  # the write that removes a pod may also be the one that ends it
        return facts_between(key, before, body) + facts_between(key, body, None)
    return facts_between(key, before, None)


def facts_between(key: Key, before: Body | None, after: Body | None) -> list[Fact]:
    """Return the net facts between two bodies of one object, where None means that it is absent."""
    if key.kind not in _COMPARISONS:
        return []
    read, compare = _COMPARISONS[key.kind]
    old = None if before is None else read(before)
    new = None if after is None else read(after)
    return list(compare(key, old, new))
