"""Turns chosen devices into a claim's `status.allocation`."""

from collections.abc import Mapping, Sequence

from moorage_schemas._core import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage_schemas._resource import (
    Allocation,
    AllocationConfig,
    DeviceAllocation,
    DeviceClass,
    DeviceResult,
    ResourceClaim,
)
from moorage_solver.devices import Published


def allocation(
    claim: ResourceClaim,
    chosen: Sequence[tuple[str, Published]],
    node: str,
    classes: Mapping[str, DeviceClass],
) -> Allocation:
    results = tuple(DeviceResult(ask, *device.id) for ask, device in chosen)
    config = _config(claim, {ask for ask, _ in chosen}, classes)
    selector = _node_selector([device for _, device in chosen], node)
    return Allocation(DeviceAllocation(results, config), selector)


def _config(
    claim: ResourceClaim, used: set[str], classes: Mapping[str, DeviceClass]
) -> tuple[AllocationConfig, ...]:
    """The classes' configuration, then the claim's: a driver lets later entries win."""
    asks_by_class: dict[str, list[str]] = {}
    for request in claim.spec.devices.requests:
        for name, ask in request.alternatives.items():
            if name in used:
                asks_by_class.setdefault(ask.device_class_name, []).append(name)
    entries = [
        AllocationConfig("FromClass", tuple(asks), entry.opaque)
        for name, asks in asks_by_class.items()
        for entry in classes[name].spec.config
    ]
    served = used | {name.partition("/")[0] for name in used}
    entries += (
        AllocationConfig("FromClaim", entry.requests, entry.opaque)
        for entry in claim.spec.devices.config
        if not entry.requests or served.intersection(entry.requests)
    )
    return tuple(entries)


def _node_selector(devices: list[Published], node: str) -> NodeSelector | None:
    """The nodes that reach all of the devices."""
    if any(device.node_name or device.spec.binds_to_node for device in devices):
        here = NodeSelectorRequirement("metadata.name", "In", (node,))
        return NodeSelector((NodeSelectorTerm(match_fields=(here,)),))
    terms = [t for d in devices if d.node_selector for t in d.node_selector.node_selector_terms]
    if not terms:
        return None
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeSelectorTerm(expressions, fields),))
