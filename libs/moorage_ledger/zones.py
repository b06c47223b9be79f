"""Keeping a NodeResourceTopology's `available` and fingerprint current.

Placement reads the node's books, never these fields, so nothing waits for them to be written.
"""

import msgspec

from moorage_ledger.draft import Draft
from moorage_schemas._events import Updated
from moorage_schemas._meta import Json, Key
from moorage_schemas._nrt import AGENT_STATUS, REPORTED_USE, NodeResourceTopology
from moorage_topology.books import with_use
from moorage_topology.nrt import FINGERPRINT, attributes_of


def key_of(node: str) -> Key:
    return Key("NodeResourceTopology", "", node)


def tend(draft: Draft, key: Key, nrt: NodeResourceTopology) -> None:
    if (current := draft.state.fleet.books_of(key.name).current()) != nrt:
        document = draft.document(key)
        set_content(document, current)
        draft.put(Updated, key, document)


def complete(draft: Draft, key: Key, document: Json, *, is_dump: bool) -> None:
    """Take in what another exporter or a user wrote. Moorage's annotations are not theirs to set.

    A dump of another cell comes with its pods and claims, so what it says of use still holds.
    """
    books, stored = draft.state.fleet.books_of(key.name), draft.view(key, NodeResourceTopology)
    annotations = document["metadata"].get("annotations", {})
    annotations.pop(AGENT_STATUS, None)
    if stored and AGENT_STATUS in stored.metadata.annotations:
        annotations[AGENT_STATUS] = stored.metadata.annotations[AGENT_STATUS]
        document["metadata"]["annotations"] = annotations
    given = msgspec.convert(document, NodeResourceTopology)
    if not (is_dump and REPORTED_USE in annotations):
        is_echo = stored is not None and _report(stored) == _report(given)
        given = with_use(given, books.reported if is_echo else books.explain(given))
    set_content(document, books.describing(given).current())


def set_content(document: Json, nrt: NodeResourceTopology) -> None:
    """All but the metadata, of which only the reported use."""
    content = msgspec.json.decode(msgspec.json.encode(nrt))
    for field in ("topologyPolicies", "attributes"):
        document.pop(field, None)
        document |= {field: content[field]} if field in content else {}
    document["zones"] = content.get("zones", [])
    annotations = document["metadata"].pop("annotations", {})
    annotations.pop(REPORTED_USE, None)
    if use := nrt.metadata.annotations.get(REPORTED_USE):
        annotations[REPORTED_USE] = use
    if annotations:
        document["metadata"]["annotations"] = annotations


def _report(nrt: NodeResourceTopology) -> object:
    return nrt.zones, attributes_of(nrt).get(FINGERPRINT)
