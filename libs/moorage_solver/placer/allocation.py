"""Turns chosen devices into a claim's `status.allocation`."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

from moorage_schemas.core import NodeSelector, NodeSelectorTerm
from moorage_schemas.quantity import quantity
from moorage_schemas.resource import (
    Allocation,
    AllocationConfig,
    DeviceAllocation,
    DeviceClaim,
    DeviceClass,
    DeviceResult,
)
from moorage_solver.devices import Published
from moorage_solver.pods.node_rules import only
from moorage_solver.search.search import Pick


def allocation(
    claim: DeviceClaim,
    uid: str,
    chosen: Sequence[tuple[Pick, Published]],
    node: str,
    classes: Mapping[str, DeviceClass],
) -> Allocation:
    """Write the devices that were picked for one claim as its `status.allocation`."""
    results = tuple([_result(uid, pick, device) for pick, device in chosen])
    config = _config(
        claim, {pick.subrequest.name: pick.subrequest.device_class for pick, _ in chosen}, classes
    )
    selector = _node_selector([device for _, device in chosen], node)
    return Allocation(DeviceAllocation(results, config), selector)


def _result(uid: str, pick: Pick, device: Published) -> DeviceResult:
    subrequest, spec = pick.subrequest, device.spec
    share_id, consumed = None, {}
    if pick.charge is not None:
        share_id = _uuid(f"{uid} {subrequest.name} {device.id}")
        consumed = dict(zip(sorted(spec.capacity), map(quantity, pick.charge), strict=True))
    return DeviceResult(
        subrequest.name,
        *device.id,
        admin_access=subrequest.admin or None,
        tolerations=subrequest.tolerations,
        binding_conditions=spec.binding_conditions,
        binding_failure_conditions=spec.binding_failure_conditions,
        share_id=share_id,
        consumed_capacity=consumed,
        skip_node_operations=list(device.skipped_operations) or None,
    )


def _uuid(seed: str) -> str:
    digits = blake2b(seed.encode(), digest_size=16).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def _config(
    claim: DeviceClaim, used: dict[str, str], classes: Mapping[str, DeviceClass]
) -> tuple[AllocationConfig, ...]:
    """Return the classes' configuration and then the claim's, since later entries win."""
    entries = [
        AllocationConfig(
            "FromClass",
            tuple(subrequest for subrequest in used if used[subrequest] == name),
            entry.opaque,
        )
        for name in dict.fromkeys(used.values())
        for entry in classes[name].spec.config
    ]
    if claim.config:
        served = {*used, *(name.partition("/")[0] for name in used)}
        entries += (
            AllocationConfig("FromClaim", entry.requests, entry.opaque)
            for entry in claim.config
            if not entry.requests or served.intersection(entry.requests)
        )
    return tuple(entries)


def _node_selector(devices: list[Published], node: str) -> NodeSelector | None:
    """Return the selector of the nodes that reach all of the devices."""
    if any(device.node_name or device.spec.binds_to_node for device in devices):
        return only(node)
    terms = [t for d in devices if d.node_selector for t in d.node_selector.node_selector_terms]
    if not terms:
        return None
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeSelectorTerm(expressions, fields),))
