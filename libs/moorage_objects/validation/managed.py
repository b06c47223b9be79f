"""Rules for driver-managed claims, their classes, and the negotiation over nodes."""

from moorage_objects.validation import common, names
from moorage_objects.validation.path import Path
from moorage_schemas.managed import (
    DELAYED,
    IMMEDIATE,
    MAX_CONSUMERS,
    MAX_HANDLE_BYTES,
    MAX_NODES,
    PodScheduling,
    ResourceClass,
)
from moorage_schemas.resource import (
    DeviceAllocation,
    DeviceClaim,
    ParametersReference,
    ResourceClaim,
    ResourceClaimSpec,
)


def resource_class(resource_class: ResourceClass, path: Path) -> None:
    """Check a ResourceClass."""
    names.driver_name(resource_class.driver_name, path / "driverName")
    if reference := resource_class.parameters_ref:
        _parameters(reference, path / "parametersRef")
        if reference.namespace:
            names.dns_label(reference.namespace, path / "parametersRef" / "namespace")
    if resource_class.suitable_nodes:
        common.node_selector(resource_class.suitable_nodes, path / "suitableNodes")


def claim_spec(spec: ResourceClaimSpec, path: Path) -> None:
    """Check the spec of a driver-managed claim."""
    if spec.resource_class_name:
        names.dns_subdomain(spec.resource_class_name, path / "resourceClassName")
    else:
        (path / "resourceClassName").required()
    if spec.parameters_ref:
        _parameters(spec.parameters_ref, path / "parametersRef")
    (path / "allocationMode").one_of(spec.allocation_mode, (IMMEDIATE, DELAYED))
    if spec.devices != DeviceClaim():
        (path / "devices").forbidden("a claim has either devices or a resourceClassName")


def pod_scheduling(scheduling: PodScheduling, path: Path) -> None:
    """Check a PodScheduling."""
    if scheduling.spec.selected_node:
        names.dns_subdomain(scheduling.spec.selected_node, path / "spec" / "selectedNode")
    _nodes(scheduling.spec.potential_nodes, path / "spec" / "potentialNodes")
    answers = path / "status" / "resourceClaims"
    for answer, at in answers.each(scheduling.status.resource_claims, unique="name"):
        _nodes(answer.unsuitable_nodes, at / "unsuitableNodes")


def claim_status(old: ResourceClaim, new: ResourceClaim, path: Path) -> None:
    """Check a change to the status of a driver-managed claim."""
    before, after = old.status, new.status
    if after.driver_name:
        names.driver_name(after.driver_name, path / "driverName")
    if allocation := after.allocation:
        at = path / "allocation"
        if not after.driver_name:
            (path / "driverName").required("must be specified when `allocation` is set")
        if before.allocation and before.allocation != allocation:
            at.invalid("<value omitted>", "field is immutable; it can only be cleared")
        if allocation.devices != DeviceAllocation():
            (at / "devices").forbidden("only the allocator allocates devices")
        (at / "resourceHandle").short_enough(allocation.resource_handle, MAX_HANDLE_BYTES)
        if allocation.available_on_nodes:
            common.node_selector(allocation.available_on_nodes, at / "availableOnNodes")
        if len(after.reserved_for) > 1 and not allocation.shareable:
            (path / "reservedFor").forbidden("may not be reserved more than once")
    (path / "reservedFor").few_enough(after.reserved_for, MAX_CONSUMERS)
    if after.deallocation_requested and set(after.reserved_for) - set(before.reserved_for):
        (path / "reservedFor").forbidden(
            "new entries may not be added while deallocation is requested"
        )

    flag = path / "deallocationRequested"
    if after.deallocation_requested and not before.deallocation_requested and after.reserved_for:
        flag.forbidden("deallocation cannot be requested while `reservedFor` is set")
    if after.deallocation_requested and not allocation:
        flag.forbidden("`allocation` must be set when `deallocationRequested` is set")
    if before.deallocation_requested and not after.deallocation_requested and allocation:
        flag.forbidden("may not be cleared while `allocation` is set")


def _parameters(reference: ParametersReference, path: Path) -> None:
    for field, value in (("kind", reference.kind), ("name", reference.name)):
        if not value:
            (path / field).required()
    if reference.name:
        names.dns_subdomain(reference.name, path / "name")
    if reference.api_group:
        names.dns_subdomain(reference.api_group, path / "apiGroup")


def _nodes(nodes: tuple[str, ...], path: Path) -> None:
    for node, at in path.each(nodes, MAX_NODES, unique=str):
        names.dns_subdomain(node, at)
