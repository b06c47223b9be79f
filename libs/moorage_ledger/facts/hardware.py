"""The facts of the inventory: nodes, published devices, taints and unplugs."""

from collections.abc import Iterator

from moorage_schemas import facts
from moorage_schemas.core import Node
from moorage_schemas.facts import Fact
from moorage_schemas.meta import Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.resource import DeviceTaintRule, ResourceSlice
from moorage_solver.devices import Published
from moorage_topology.nrt import UNPLUGGED, attributes_of

_Listing = dict[tuple[str, str, str], list[str]]  # devices' names, by driver, pool and node
_Taints = set[tuple[str, str, str, str, str, str]]  # driver, pool, device, key, value and effect


def compare_nodes(key: Key, before: Node | None, after: Node | None) -> Iterator[Fact]:
    """Yield that a node has been added or removed, if it has."""
    if before and not after:
        yield facts.NodeRemoved(key.name)
    if after and not before:
        yield facts.NodeAdded(key.name)


def compare_slices(
    key: Key, before: ResourceSlice | None, after: ResourceSlice | None
) -> Iterator[Fact]:
    """Yield the devices that a slice has dropped or gained, and the changes to their taints."""
    old, new = _published(before), _published(after)
    for place, names in _only_in(old, new).items():
        yield facts.DevicesWithdrawn(key.name, *place, tuple(names))
    for place, names in _only_in(new, old).items():
        yield facts.DevicesPublished(key.name, *place, tuple(names))
    yield from _compare_taints(_own_taints(old), _own_taints(new), rule="")


def compare_rules(
    key: Key, before: DeviceTaintRule | None, after: DeviceTaintRule | None
) -> Iterator[Fact]:
    """Yield the taint that a DeviceTaintRule has lifted, and the one that it has put on."""
    return _compare_taints(_ruled_taints(before), _ruled_taints(after), rule=key.name)


def compare_topologies(
    key: Key, before: NodeResourceTopology | None, after: NodeResourceTopology | None
) -> Iterator[Fact]:
    """Yield the PCI addresses at which a node's agent has lost a device, or found it again."""
    if after is None:
        return
    was_missing, is_missing = _unplugged(before), _unplugged(after)
    for address in sorted(was_missing - is_missing):
        yield facts.DeviceReplugged(key.name, address)
    for address in sorted(is_missing - was_missing):
        yield facts.DeviceUnplugged(key.name, address)


def _published(found: ResourceSlice | None) -> list[Published]:
    return [Published.of(device, found.spec) for device in found.spec.devices] if found else []


def _only_in(devices: list[Published], others: list[Published]) -> _Listing:
    shared = {(device.id, device.node_name) for device in others}
    listing: _Listing = {}
    for device in devices:
        if (device.id, device.node_name) not in shared:
            place = device.id.driver, device.id.pool, device.node_name or ""
            listing.setdefault(place, []).append(device.id.name)
    return listing


def _own_taints(devices: list[Published]) -> _Taints:
    return {
        (*device.id, taint.key, taint.value, taint.effect)
        for device in devices
        for taint in device.taints
    }


def _ruled_taints(rule: DeviceTaintRule | None) -> _Taints:
    if rule is None or (selector := rule.spec.device_selector) is None:
        return set()  # a rule with no selector reaches nothing
    taint = rule.spec.taint
    selected = selector.driver or "", selector.pool or "", selector.device or ""
    return {(*selected, taint.key, taint.value, taint.effect)}


def _compare_taints(old: _Taints, new: _Taints, rule: str) -> Iterator[Fact]:
    for taint in sorted(old - new):
        yield facts.DeviceUntainted(*taint, rule)
    for taint in sorted(new - old):
        yield facts.DeviceTainted(*taint, rule)


def _unplugged(topology: NodeResourceTopology | None) -> set[str]:
    listed = attributes_of(topology).get(UNPLUGGED, "") if topology else ""
    return set(filter(None, listed.split(",")))
