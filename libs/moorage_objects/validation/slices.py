"""Rules for what offers devices. Where Kubernetes versions differ, the wider limit holds."""

import re

import msgspec

from moorage_objects.validation import claims, common, names
from moorage_objects.validation.path import Path
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import (
    Counter,
    Device,
    DeviceAttribute,
    DeviceCapacity,
    DeviceTaintRule,
    NodeAllocatableResource,
    ResourceSlice,
    ResourceSliceSpec,
    ValidRange,
)
from moorage_solver.selectors.semver import is_semver

_MAX_DEVICES = 128
_MAX_ITEMS = 32
_MAX_ATTRIBUTE_VALUES = 48
_MAX_VALUE_BYTES = 64
_MAX_TAINTS = 16
_MAX_VALID_VALUES = 10
_MAX_BINDING_CONDITIONS = 4
_MAX_COMPATIBILITY_GROUPS = 2
_PREPARE, _UNPREPARE, _EVERY_OPERATION = "NodePrepareResources", "NodeUnprepareResources", "*"
_NODE_ALLOCATABLE = re.compile(r"cpu|memory|hugepages-.+")


def resource_slice(resource_slice: ResourceSlice, path: Path) -> None:
    """Check a ResourceSlice and each of its devices."""
    spec, path = resource_slice.spec, path / "spec"
    names.driver_name(spec.driver, path / "driver")
    names.pool_name(spec.pool.name, path / "pool" / "name")
    if (count := spec.pool.resource_slice_count) <= 0:
        (path / "pool" / "resourceSliceCount").invalid(count, "must be greater than zero")
    if spec.pool.generation < 0:
        (path / "pool" / "generation").invalid(spec.pool.generation, "must not be negative")
    _node_selection(spec, path)
    for device, at in (path / "devices").each(spec.devices, _MAX_DEVICES, unique="name"):
        _device(device, at)
        if spec.per_device_node_selection:
            _node_selection(device, at)
        elif (device.node_name, device.node_selector, device.all_nodes) != (None, None, None):
            fields = "`nodeName`, `nodeSelector` and `allNodes`"
            at.invalid(None, f"{fields} can only be set if `perDeviceNodeSelection` is true")
    sets = path / "sharedCounters"
    for counter_set, at in sets.each(spec.shared_counters, _MAX_ITEMS, unique="name"):
        _counters(counter_set.name, at / "name", counter_set.counters, at / "counters")
    _skipped_operations(spec.skipped_operations, path / "skipNodeOperations")
    if spec.partition_type_attribute is not None:
        at = path / "partitionTypeAttribute"
        names.attribute_name(spec.partition_type_attribute, at, needs_domain=True)


def _skipped_operations(skipped: tuple[str, ...], path: Path) -> None:
    for operation, at in path.each(skipped, unique=str):
        at.one_of(operation, (_PREPARE, _UNPREPARE, _EVERY_OPERATION))
    if _PREPARE in skipped and not {_UNPREPARE, _EVERY_OPERATION} & set(skipped):
        path.invalid(skipped, f"{_PREPARE} cannot be skipped unless {_UNPREPARE} is also skipped")


def taint_rule(rule: DeviceTaintRule, path: Path) -> None:
    """Check a DeviceTaintRule."""
    path /= "spec"
    common.taint(rule.spec.taint, path / "taint", claims.DEVICE_EFFECTS)
    if (selector := rule.spec.device_selector) is None:
        return
    path /= "deviceSelector"
    if selector.driver is not None:
        names.driver_name(selector.driver, path / "driver")
    if selector.pool is not None:
        names.pool_name(selector.pool, path / "pool")
    if selector.device is not None:
        names.dns_label(selector.device, path / "device")
    if selector.device_class_name is not None:
        names.dns_subdomain(selector.device_class_name, path / "deviceClassName")
    claims.selectors(selector.selectors, path / "selectors")


def _node_selection(owner: ResourceSliceSpec | Device, path: Path) -> None:
    """Check that exactly one field says which nodes reach the devices."""
    fields: dict[str, object] = {
        "nodeName": owner.node_name,
        "nodeSelector": owner.node_selector,
        "allNodes": owner.all_nodes,
    }
    if isinstance(owner, ResourceSliceSpec):
        fields["perDeviceNodeSelection"] = owner.per_device_node_selection
    for name, value in fields.items():
        if value is not None and not value:
            (path / name).invalid(value, "must be left out instead")
    if owner.node_name:
        names.dns_subdomain(owner.node_name, path / "nodeName")
    if selector := owner.node_selector:
        common.node_selector(selector, path / "nodeSelector")
        if (terms := len(selector.node_selector_terms)) > 1:
            at = path / "nodeSelector" / "nodeSelectorTerms"
            at.invalid(terms, "must have exactly one node selector term")
    given = [name for name, value in fields.items() if value]
    rule = f"exactly one of {', '.join(f'`{name}`' for name in fields)} is required"
    if not given:
        path.required(rule)
    elif len(given) > 1:
        path.invalid(given, f"{rule}, but multiple fields are set")


def _device(device: Device, path: Path) -> None:
    names.dns_label(device.name, path / "name")
    if (entries := len(device.attributes) + len(device.capacity)) > _MAX_ITEMS:
        path.invalid(entries, f"a device has at most {_MAX_ITEMS} attributes and capacities")
        return
    values = 0
    for name, attribute in device.attributes.items():
        names.attribute_name(name, at := (path / "attributes")[name])
        values += _attribute(attribute, at)
    if values > _MAX_ATTRIBUTE_VALUES:
        path.invalid(values, f"a device has at most {_MAX_ATTRIBUTE_VALUES} attribute values")
    for name, capacity in device.capacity.items():
        names.attribute_name(name, at := (path / "capacity")[name])
        if capacity.request_policy and not device.allow_multiple_allocations:
            (at / "requestPolicy").forbidden("allowMultipleAllocations must be true")
        else:
            _policy(capacity, at / "requestPolicy")
    for taint, at in (path / "taints").each(device.taints, _MAX_TAINTS):
        common.taint(taint, at, claims.DEVICE_EFFECTS)
    used = set()
    for use, at in (path / "consumesCounters").each(device.consumes_counters, _MAX_ITEMS):
        _counters(use.counter_set, at / "counterSet", use.counters, at / "counters")
        if use.counter_set in used:
            (at / "counterSet").duplicate(use.counter_set)
        used.add(use.counter_set)
        groups = at / "compatibilityGroups"
        for group, where in groups.each(use.compatibility_groups, _MAX_COMPATIBILITY_GROUPS, str):
            names.dns_label(group, where)
    for name, resource in device.node_allocatable.items():
        _node_allocatable(device, name, resource, (path / "nodeAllocatableResources")[name])
    _binding_conditions(device, path)


def _node_allocatable(
    device: Device, name: str, resource: NodeAllocatableResource, path: Path
) -> None:
    if not _NODE_ALLOCATABLE.fullmatch(name):
        path.invalid(name, "must be cpu, memory or a size of hugepages")
    if not (resource.mapping or resource.overhead):
        path.required("at least one of mapping or overhead must be set")
    if mapping := resource.mapping:
        at = path / "mapping"
        if (mapping.capacity_key is None) == (mapping.device_multiplier is None):
            at.invalid(None, "exactly one of `capacityKey` or `deviceMultiplier` is required")
        if (mapping.capacity_key is None) != (mapping.capacity_multiplier is None):
            at.required("`capacityKey` and `capacityMultiplier` are only used together")
        if mapping.capacity_key is not None and mapping.capacity_key not in device.capacity:
            (at / "capacityKey").not_found(mapping.capacity_key, "must be a capacity of the device")
        for field, factor in msgspec.to_builtins(mapping).items():
            if field.endswith("Multiplier") and nanos(factor) <= 0:
                (at / field).invalid(factor, "must be positive")
    if resource.overhead:
        amounts = msgspec.to_builtins(resource.overhead)
        if not amounts:
            (path / "overhead").required("at least one of perPod or perContainer must be set")
        for field, amount in amounts.items():
            if nanos(amount) < 0:
                (path / "overhead" / field).invalid(amount, "must be non-negative")


def _attribute(attribute: DeviceAttribute, path: Path) -> int:
    """Check a device's attribute, and return the number of its values."""
    given: dict[str, object] = msgspec.to_builtins(attribute)
    if not given:
        path.required("exactly one value must be specified")
    elif len(given) > 1:
        path.invalid(given, "exactly one value must be specified")
    count = 0
    for field, content in given.items():
        at = path / field
        items = list(at.each(content)) if isinstance(content, tuple | list) else [(content, at)]
        if not items:
            at.required("a list must have at least one value")
        count += len(items)
        for value, where in items:
            if not (isinstance(value, str) and where.short_enough(value, _MAX_VALUE_BYTES)):
                continue
            if field.startswith("version") and not is_semver(value):
                where.invalid(value, "must be a string compatible with semver.org spec 2.0.0")
            elif "\0" in value:  # CEL would see only the part before it
                where.invalid(value, "must not hold a NUL character")
    return count


def _counters(name: str, name_path: Path, counters: dict[str, Counter], path: Path) -> None:
    if name:
        names.dns_label(name, name_path)
    else:
        name_path.required()
    if not counters:
        path.required()
    if path.few_enough(counters, _MAX_ITEMS):
        for counter in counters:
            names.dns_label(counter, path[counter])


def _policy(capacity: DeviceCapacity, path: Path) -> None:
    policy = capacity.request_policy
    if policy is None or not (policy.valid_values or policy.valid_range):
        return
    if policy.valid_values and policy.valid_range:
        path.forbidden("only one of `validValues` and `validRange` can be specified")
    elif policy.default is None:
        (path / "default").required("required with `validValues` or `validRange`")
    elif policy.valid_range:
        _range(policy.valid_range, policy.default, capacity.value, path / "validRange")
    else:
        path /= "validValues"
        before = None
        for value, at in path.each(policy.valid_values, _MAX_VALID_VALUES, unique=nanos):
            if before is not None and nanos(value) < before:
                at.invalid(value, "values must be sorted in ascending order")
            if nanos(value) > nanos(capacity.value):
                at.invalid(value, f"option is larger than capacity value: {capacity.value}")
            before = nanos(value)
        if nanos(policy.default) not in map(nanos, policy.valid_values):
            path.invalid(
                policy.default, "default value is not valid according to the requestPolicy"
            )


def _range(bounds: ValidRange, default: str, capacity: str, path: Path) -> None:
    if bounds.min is None:
        (path / "min").required("required when validRange is defined")
        return
    low, top = nanos(bounds.min), nanos(capacity)
    if low > top:
        (path / "min").invalid(bounds.min, f"min is larger than capacity value: {capacity}")
    if nanos(default) < low:
        (path / "min").invalid(default, f"default is less than min: {bounds.min}")
    if bounds.max is not None:
        high, at = nanos(bounds.max), path / "max"
        if low > high:
            at.invalid(bounds.min, f"min is larger than max: {bounds.max}")
        if high > top:
            at.invalid(bounds.max, f"max is larger than capacity value: {capacity}")
        if nanos(default) > high:
            at.invalid(default, f"default is more than max: {bounds.max}")
    if bounds.step is not None:
        step, at = nanos(bounds.step), path / "step"
        if step <= 0:
            at.invalid(bounds.step, "must be greater than zero")
            return
        if low + step > top:
            at.invalid(bounds.step, f"one step from min is larger than capacity value: {capacity}")
        for value in filter(None, (default, bounds.max)):
            if (nanos(value) - low) % step:
                at.invalid(value, f"is not min plus a multiple of the step {bounds.step}")


def _binding_conditions(device: Device, path: Path) -> None:
    awaited, failures = device.binding_conditions, device.binding_failure_conditions
    fields = {"bindingConditions": awaited, "bindingFailureConditions": failures}
    for field, conditions in fields.items():
        if not conditions and (awaited or failures):
            (path / field).invalid([], f"{' and '.join(fields)} are only used together")
        for condition, at in (path / field).each(conditions, _MAX_BINDING_CONDITIONS, unique=str):
            names.qualified_name(condition, at)
            if conditions is failures and condition in awaited:
                at.invalid(condition, "must not also be one of the bindingConditions")
