"""What an update may change."""

from typing import Any

from msgspec.structs import replace

from moorage_objects.validation import managed
from moorage_objects.validation.path import Path
from moorage_schemas.commands import FieldError
from moorage_schemas.core import ConfigMap, Pod
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.managed import ResourceClass
from moorage_schemas.meta import Json, Object
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import (
    MAX_CONSUMERS,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from moorage_schemas.scheduling import (
    GANG,
    CompositePodGroup,
    GangPolicy,
    PodGroup,
    PodGroupSpec,
    PriorityClass,
)
from moorage_solver.pods.deadlines import deadline_of
from moorage_topology import qos

_MUTABLE_IN_POD = (
    "activeDeadlineSeconds",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "tolerations",
)
_PHASES = ("", "Pending", "Running", "Succeeded", "Failed", "Unknown")


def update_problems(old: Object, new: Object, old_spec: Json, new_spec: Json) -> list[FieldError]:
    """Return all that an update changes and may not.

    The specs are given whole as well, since a pod's view leaves fields out.
    """
    path = Path()
    added = set(new.metadata.finalizers) - set(old.metadata.finalizers)
    if added and old.metadata.deletion_timestamp:
        at = path / "metadata" / "finalizers"
        at.forbidden("no new finalizers can be added if the object is being deleted")
    match old, new:
        case Pod() as before, Pod() as after:
            _pod(before, after, old_spec, new_spec, path)
        case ResourceClaim() as before, ResourceClaim() as after:
            _immutable(before.spec, after.spec, path / "spec")
            _claim_status(before, after, path / "status")
        case ResourceClaimTemplate() as before, ResourceClaimTemplate() as after:
            _immutable(before.spec, after.spec, path / "spec")
        case ResourceSlice() as before, ResourceSlice() as after:
            _immutable(before.spec.driver, after.spec.driver, path / "spec" / "driver")
            _immutable(before.spec.pool.name, after.spec.pool.name, path / "spec" / "pool" / "name")
            _immutable(before.spec.node_name, after.spec.node_name, path / "spec" / "nodeName")
        case ResourceClass() as before, ResourceClass() as after:
            _immutable(before.driver_name, after.driver_name, path / "driverName")
        case PodGroup() as before, PodGroup() as after:
            _immutable(_but_for_size(before), _but_for_size(after), path / "spec")
        case CompositePodGroup() as before, CompositePodGroup() as after:
            _immutable(before.spec, after.spec, path / "spec")
        case PriorityClass() as before, PriorityClass() as after:
            _immutable(before.value, after.value, path / "value")
            _immutable(before.preemption_policy, after.preemption_policy, path / "preemptionPolicy")
        case ResourceQuota() as before, ResourceQuota() as after:
            _immutable({*before.spec.scopes}, {*after.spec.scopes}, path / "spec" / "scopes")
        case CustomResourceDefinition() as before, CustomResourceDefinition() as after:
            _immutable(before.spec.scope, after.spec.scope, path / "spec" / "scope")
            _immutable(before.defines, after.defines, path / "spec" / "names" / "kind")
        case ConfigMap(immutable=True) as before, ConfigMap() as after:
            _immutable(before.immutable, after.immutable, path / "immutable")
            _immutable(before.data, after.data, path / "data")
            _immutable(before.binary_data, after.binary_data, path / "binaryData")
    return path.problems


def _immutable(before: object, after: object, path: Path) -> None:
    if before != after:
        path.invalid("<value omitted>", "field is immutable")


def _pod(old: Pod, new: Pod, old_spec: Json, new_spec: Json, path: Path) -> None:
    before, after = _fixed_part(old_spec), _fixed_part(new_spec)
    if changed := sorted(name for name in before | after if before.get(name) != after.get(name)):
        mutable = ", ".join(("container images", *_MUTABLE_IN_POD))
        (path / "spec").forbidden(
            f"pod updates may not change fields other than {mutable}; this changes {changed[0]}"
        )
    if old.metadata.labels.get(GANG) != new.metadata.labels.get(GANG):
        (path / "metadata" / "labels")[GANG].forbidden("a pod cannot join, leave or change a gang")
    kept = {(t.key, t.operator, t.value, t.effect) for t in new.spec.tolerations}
    if any((t.key, t.operator, t.value, t.effect) not in kept for t in old.spec.tolerations):
        (path / "spec" / "tolerations").forbidden("an existing toleration cannot be removed")
    if deadline_of(old) and not 0 < deadline_of(new) <= deadline_of(old):
        (path / "spec" / "activeDeadlineSeconds").forbidden("it can only be lowered")
    if set(new.spec.scheduling_gates) - set(old.spec.scheduling_gates):
        (path / "spec" / "schedulingGates").forbidden("gates can only be removed")
    has_room = old.placed or old.status.nominated_node_name
    if has_room and not changed and qos.request_of(old) != qos.request_of(new):
        at = path / "metadata" / "annotations"
        at.forbidden("the QoS classes of a pod cannot change once it has a node")
    phase = path / "status" / "phase"
    phase.one_of(new.status.phase, _PHASES)
    if old.finished and new.status.phase != old.status.phase:
        phase.forbidden("a finished pod has given up its resources, and cannot start again")


def _fixed_part(spec: Json) -> Json:
    fixed = {name: value for name, value in spec.items() if name not in _MUTABLE_IN_POD}
    for field in ("containers", "initContainers"):
        fixed[field] = [container | {"image": ""} for container in spec.get(field, ())]
    pruned: Json = without_empty_fields(fixed)
    return pruned


def without_empty_fields(value: object) -> Any:
    """Return a value without empty fields, which typed clients add and drop on a round trip."""
    if isinstance(value, dict):
        items = ((name, without_empty_fields(item)) for name, item in value.items())
        return {name: item for name, item in items if item not in ({}, [], "", None)}
    return [without_empty_fields(item) for item in value] if isinstance(value, list) else value


def _claim_status(old: ResourceClaim, new: ResourceClaim, path: Path) -> None:
    before, after = old.status, new.status
    if old.spec.managed:
        managed.claim_status(old, new, path)
    elif after.driver_name or after.deallocation_requested:
        path.forbidden("only a driver-managed claim has `driverName` and `deallocationRequested`")
    elif after.allocation and after.allocation != before.allocation:
        (path / "allocation").forbidden(
            "only the allocator allocates, so that no device is held twice"
        )
    consumers = path / "reservedFor"
    if after.reserved_for != before.reserved_for:
        for consumer, at in consumers.each(after.reserved_for, MAX_CONSUMERS, unique="uid"):
            for field in ("resource", "name", "uid"):
                if not getattr(consumer, field) and consumer not in before.reserved_for:
                    (at / field).required()
    if after.reserved_for and not after.allocation:
        consumers.forbidden("may not be specified when `allocation` is not set")
    if new.metadata.deletion_timestamp and set(after.reserved_for) - set(before.reserved_for):
        consumers.forbidden("new entries may not be added while the claim is being deleted")
    results = after.allocation.devices.results if after.allocation else ()
    allocated = {(each.driver, each.pool, each.device, each.share_id) for each in results}
    for status, at in (path / "devices").each(after.devices):
        device = (status.driver, status.pool, status.device, status.share_id)
        if device not in allocated and status not in before.devices:
            at.invalid("/".join(filter(None, device)), "must be an allocated device in the claim")


def _but_for_size(group: PodGroup) -> PodGroupSpec:
    """Return a PodGroup's spec without its `minCount`, which alone may change."""
    policy = group.spec.scheduling_policy
    return replace(group.spec, scheduling_policy=replace(policy, gang=policy.gang and GangPolicy()))
