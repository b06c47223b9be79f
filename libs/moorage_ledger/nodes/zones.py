"""Keeping a NodeResourceTopology's `available` and fingerprint current.

Placement reads the node's NUMA account, never these fields, so nothing waits for them.
"""

from collections.abc import Sequence

import msgspec

from moorage_ledger.state.draft import Draft
from moorage_schemas.core import Pod, ZoneShare
from moorage_schemas.events import Updated
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.nrt import AGENT_STATUS, REPORTED_USE, NodeResourceTopology
from moorage_schemas.resource import ResourceClaim, ResourceSlice
from moorage_solver.pods.node_rules import named_node
from moorage_topology.account import reported_use, with_use
from moorage_topology.accounts import accounted_node
from moorage_topology.kubelet.needs import pod_needs
from moorage_topology.nrt import FINGERPRINT, FINGERPRINT_METHOD, MEMORY_GROUP, attributes_of


def key_of(node: str) -> Key:
    """Return the key of a node's NodeResourceTopology."""
    return Key("NodeResourceTopology", "", node)


def assign(pod: Json, shares: Sequence[ZoneShare]) -> None:
    """Record where the kubelet will pin a pod."""
    pod.setdefault("status", {}).pop("numaZones", None)
    if shares:
        pod["status"]["numaZones"] = msgspec.json.decode(msgspec.json.encode(shares))


def attribute(draft: Draft, pod: Pod, document: Json) -> None:
    """Give a running pod of a dump its part of what the exporter reports as used.

    No exporter will follow the dump, so otherwise nothing would be freed when the pod goes.
    """
    account, meta = draft.state.numa_accounts.of(pod.spec.node_name), pod.metadata
    is_known = pod.status.numa_zones or f"{meta.namespace}/{meta.name}" in account.reported.pods
    if is_known or pod.finished or not (pod.placed and account.nrt):
        return
    if found := account.attribute(pod_needs(pod.spec)):
        assign(document, found[0].shares())
        topology = draft.document(key := key_of(pod.spec.node_name))
        set_content(topology, with_use(account.nrt, found[1]))
        draft.put(Updated, key, topology)


def affected(old: Object | None, new: Object | None) -> list[Key]:
    """Return the NRTs, if there are such, that this change may have left behind."""
    nodes: set[str | None] = set()
    for view in (old, new):
        if isinstance(view, Pod):
            nodes.add(accounted_node(view))
        elif isinstance(view, ResourceSlice):
            nodes.add(view.spec.node_name)
        elif isinstance(view, ResourceClaim) and view.status.allocation:
            nodes.add(named_node(view.status.allocation.node_selector))
    return [key_of(node) for node in sorted(filter(None, nodes))]


def is_bookkeeping(old: Object | None, new: Object | None) -> bool:
    """Tell whether an NRT has only caught up with its account, which can help no waiting pod."""
    if not (isinstance(old, NodeResourceTopology) and isinstance(new, NodeResourceTopology)):
        return False
    return _premises(old) == _premises(new)


def _premises(nrt: NodeResourceTopology) -> object:
    use, stated = reported_use(nrt), attributes_of(nrt)
    settings = {n: v for n, v in stated.items() if n not in (FINGERPRINT, FINGERPRINT_METHOD)}
    zones = [
        (
            (zone.name, zone.type, zone.parent, zone.costs),
            [each for each in zone.attributes if each.name != MEMORY_GROUP],
            [(each.name, each.capacity, each.allocatable) for each in zone.resources],
        )
        for zone in nrt.zones
    ]
    return use.pods, use.other, nrt.topology_policies, settings, zones


def reconcile(draft: Draft, key: Key, nrt: NodeResourceTopology) -> None:
    """Bring a stored NRT up to date with its node's account."""
    if (current := draft.state.numa_accounts.of(key.name).current()) != nrt:
        document = draft.document(key)
        set_content(document, current)
        draft.put(Updated, key, document)


def complete(draft: Draft, key: Key, document: Json, *, is_dump: bool) -> None:
    """Take in what another exporter or a user wrote. Moorage's annotations are not theirs to set.

    A dump of another cell comes with its pods and claims, so what it says of use still holds.
    """
    account, stored = draft.state.numa_accounts.of(key.name), draft.view(key, NodeResourceTopology)
    annotations = document["metadata"].get("annotations", {})
    annotations.pop(AGENT_STATUS, None)
    if stored and AGENT_STATUS in stored.metadata.annotations:
        annotations[AGENT_STATUS] = stored.metadata.annotations[AGENT_STATUS]
        document["metadata"]["annotations"] = annotations
    given = msgspec.convert(document, NodeResourceTopology)
    if not (is_dump and REPORTED_USE in annotations):
        is_echo = stored is not None and _report(stored) == _report(given)
        given = with_use(given, account.reported if is_echo else account.explain(given))
    set_content(document, account.describing(given).current())


def set_content(document: Json, nrt: NodeResourceTopology) -> None:
    """Write an NRT into its document. Of the metadata, only the reported use is written."""
    content = msgspec.json.decode(msgspec.json.encode(nrt))
    for field in ("topologyPolicies", "attributes"):
        document.pop(field, None)
        if field in content:
            document[field] = content[field]
    document["zones"] = content.get("zones", [])
    annotations = document["metadata"].pop("annotations", {})
    annotations.pop(REPORTED_USE, None)
    if use := nrt.metadata.annotations.get(REPORTED_USE):
        annotations[REPORTED_USE] = use
    if annotations:
        document["metadata"]["annotations"] = annotations


def _report(nrt: NodeResourceTopology) -> object:
    return nrt.zones, attributes_of(nrt).get(FINGERPRINT)
