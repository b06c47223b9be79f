"""Device taints: which devices a DeviceTaintRule reaches, and which taints keep a request off."""

from collections.abc import Iterable, Mapping

from moorage_schemas.core import Taint, Toleration
from moorage_schemas.resource import DeviceClass, DeviceTaintRule
from moorage_solver.devices import DeviceId, PoolId, Published
from moorage_solver.pods.node_rules import tolerates
from moorage_solver.selectors import selection

_BLOCKING = ("NoSchedule", "NoExecute")


def reaches_pool(rule: DeviceTaintRule, pool: PoolId) -> bool:
    """Tell whether a taint rule may apply to some device of a pool.

    A rule with no selector applies to nothing, and one with an empty selector to everything.
    """
    if (chosen := rule.spec.device_selector) is None:
        return bool(rule.unknown_fields)  # which might be another way to select
    return chosen.driver in (None, pool[0]) and chosen.pool in (None, pool[1])


def sets_aside(rule: DeviceTaintRule, pool: PoolId) -> bool:
    """Tell whether the rule may taint the pool's devices in a way that Moorage cannot follow."""
    return (
        bool(rule.unknown_fields) and rule.spec.taint.effect != "None" and reaches_pool(rule, pool)
    )


def reaches(
    rule: DeviceTaintRule,
    device_id: DeviceId,
    device: Published | None,
    classes: Mapping[str, DeviceClass],
) -> bool:
    """Tell whether a taint rule applies to a device, which is None if no slice has it."""
    chosen = rule.spec.device_selector
    if rule.unknown_fields:  # nobody is evicted on a guess
        return False
    if not (
        chosen and reaches_pool(rule, device_id[:2]) and chosen.device in (None, device_id.name)
    ):
        return False
    selectors = chosen.selectors
    if chosen.device_class_name is not None:
        if chosen.device_class_name not in classes:
            return False
        selectors = classes[chosen.device_class_name].spec.selectors + selectors
    if not selectors:
        return True
    return device is not None and selection.passes(selection.expressions(selectors), device)


def blocking(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    """Return the taints that matter to allocation, less times that set like devices apart."""
    return tuple(Taint(t.key, t.value, t.effect) for t in taints if t.effect in _BLOCKING)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """Return the first of the taints that no toleration covers, if there is one."""
    for taint in taints:
        if not any(tolerates(toleration, taint) for toleration in tolerations):
            return taint
    return None
