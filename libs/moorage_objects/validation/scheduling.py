"""Rules for priorities and gangs."""

import re
from collections.abc import Iterator

from moorage_objects.validation import common, names, neighbours
from moorage_objects.validation.path import Path
from moorage_schemas.core import Pod
from moorage_schemas.gangs import MEMBERSHIP, NOT_HONOURED, declaration_of
from moorage_schemas.meta import Object
from moorage_schemas.policy import PodDisruptionBudget
from moorage_schemas.scheduling import (
    GANG,
    GANG_GRACE,
    GANG_PREFER,
    GANG_REQUIRE,
    GANG_SIZE,
    MAX_GANG,
    NEVER,
    PREEMPT_LOWER,
    SYSTEM_PRIORITIES,
    CompositePodGroup,
    PodGroup,
    PriorityClass,
)
from moorage_solver.fleet import budgets

_POLICIES = ("", NEVER, PREEMPT_LOWER)
_LOWEST, _HIGHEST = -(2**31), 1_000_000_000  # of a priority that a user defines
_MAX_GROUP_CLAIMS = 4


def priority_class(view: PriorityClass, path: Path) -> None:
    """Check a PriorityClass."""
    name = view.metadata.name or view.metadata.generate_name
    if name.startswith("system-"):
        if SYSTEM_PRIORITIES.get(name) != view.value or view.global_default:
            known = " and ".join(f"{each} ({value})" for each, value in SYSTEM_PRIORITIES.items())
            (path / "metadata" / "name").forbidden(
                f"priority class names with 'system-' prefix are reserved for {known}"
            )
    elif view.value > _HIGHEST:
        (path / "value").forbidden(
            f"maximum allowed value of a user defined priority is {_HIGHEST}"
        )
    elif view.value < _LOWEST:
        (path / "value").invalid(view.value, f"must be at least {_LOWEST}")
    (path / "preemptionPolicy").one_of(view.preemption_policy, _POLICIES)


def pod_group(group: PodGroup, path: Path) -> None:
    """Check a PodGroup."""
    annotations, annotated = group.metadata.annotations, path / "metadata" / "annotations"
    _gang_annotations(annotations, annotated)
    if GANG_SIZE in annotations:
        annotated[GANG_SIZE].forbidden("a PodGroup's size is spec.schedulingPolicy.gang.minCount")
    spec, path = group.spec, path / "spec"
    policy, at = spec.scheduling_policy, path / "schedulingPolicy"
    if (policy.basic is None) == (policy.gang is None):
        at.invalid("<value omitted>", "must specify exactly one of: `basic`, `gang`")
    elif policy.gang and not 1 <= policy.gang.min_count <= MAX_GANG:
        (at / "gang" / "minCount").invalid(policy.gang.min_count, f"must be from 1 to {MAX_GANG}")
    topology = path / "schedulingConstraints" / "topology"
    for constraint, at in topology.each(spec.scheduling_constraints.topology, 1):
        if not constraint.key:
            (at / "key").required()
        elif annotations.get(GANG_REQUIRE, constraint.key) != constraint.key:
            (at / "key").invalid(constraint.key, f"contradicts the annotation {GANG_REQUIRE}")
        else:
            names.qualified_name(constraint.key, at / "key")
    common.claim_entries(spec.resource_claims, path / "resourceClaims", _MAX_GROUP_CLAIMS)
    (path / "disruptionMode").one_of(spec.disruption_mode, ("", "Pod", "PodGroup"))
    if parent := spec.parent_composite_pod_group_name:
        names.dns_subdomain(parent, path / "parentCompositePodGroupName")
    _priority(group, path)


def pod(pod: Pod, path: Path) -> None:
    """Check what a pod says of its priority and its gang."""
    _priority(pod, path / "spec")
    annotations, annotated = pod.metadata.annotations, path / "metadata" / "annotations"
    _gang_annotations(annotations, annotated)
    gang, group = pod.metadata.labels.get(GANG), pod.spec.scheduling_group
    if gang is None and group is None:
        for name in (GANG_SIZE, GANG_REQUIRE, GANG_PREFER, GANG_GRACE):
            if name in annotations and MEMBERSHIP not in annotations:
                annotated[name].forbidden(f"needs the label {GANG} or spec.schedulingGroup")
        return
    label, size = (path / "metadata" / "labels")[GANG], annotations.get(GANG_SIZE)
    if group is not None:
        at = path / "spec" / "schedulingGroup" / "podGroupName"
        if group.pod_group_name:
            names.dns_subdomain(group.pod_group_name, at)
        else:
            at.required()
        if gang is not None:
            label.forbidden("a pod has either this label or spec.schedulingGroup, not both")
    elif not gang:
        label.required("the gang's name")
    elif size is None:
        annotated[GANG_SIZE].required(f"a pod with the label {GANG} must say its gang's size")
    if size is not None and not _is_size(size):
        annotated[GANG_SIZE].invalid(size, f"must be a whole number from 1 to {MAX_GANG}")


def composite_pod_group(group: CompositePodGroup, path: Path) -> None:
    """Check a CompositePodGroup."""
    _gang_annotations(group.metadata.annotations, path / "metadata" / "annotations")
    spec, path = group.spec, path / "spec"
    policy, at = spec.scheduling_policy, path / "schedulingPolicy"
    if (policy.basic is None) == (policy.gang is None):
        at.invalid("<value omitted>", "must specify exactly one of: `basic`, `gang`")
    elif policy.gang and not 1 <= (count := policy.gang.min_group_count) <= MAX_GANG:
        (at / "gang" / "minGroupCount").invalid(count, f"must be from 1 to {MAX_GANG}")
    topology = path / "schedulingConstraints" / "topology"
    for constraint, at in topology.each(spec.scheduling_constraints.topology, 1):
        names.qualified_name(constraint.key, at / "key")


def disruption_budget(budget: PodDisruptionBudget, path: Path) -> None:
    """Check a PodDisruptionBudget."""
    spec, path = budget.spec, path / "spec"
    neighbours.label_selector(spec.selector, path / "selector")
    given = {"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable}
    if None not in given.values():
        path.invalid("<value omitted>", "minAvailable and maxUnavailable cannot be both set")
    for field, value in given.items():
        if value is not None and budgets.amount(value, 0) is None:
            (path / field).invalid(value, "must be a number of pods, or a percentage such as 50%")


def not_honoured(view: Object) -> Iterator[str]:
    """Yield warnings about those settings of a gang that have no effect."""
    notes = view.metadata.annotations
    if isinstance(view, Pod) and GANG_SIZE in notes:
        if view.spec.scheduling_group:
            yield f"the annotation {GANG_SIZE} has no effect: the PodGroup's minCount counts"
        elif MEMBERSHIP in notes:
            yield f"the annotation {GANG_SIZE} has no effect without the label {GANG}"
    declaration = declaration_of(view)
    markers = declaration.not_honoured if declaration else notes.get(NOT_HONOURED, "").split(",")
    for marker in filter(None, markers) if not isinstance(view, Pod) or view.waiting else ():
        yield f"{marker} is not supported: pods are placed without it"


def _is_size(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_GANG


def _gang_annotations(annotations: dict[str, str], path: Path) -> None:
    """Check the annotations that give a gang's grace period and its topology keys."""
    if not re.fullmatch("[0-9]{1,8}", grace := annotations.get(GANG_GRACE, "0")):
        path[GANG_GRACE].invalid(grace, "must be a whole number of seconds")
    for name in (GANG_REQUIRE, GANG_PREFER):
        if name in annotations:
            names.qualified_name(annotations[name], trial := Path())
            if trial.problems:
                why = "must be the key of a node label, such as topology.kubernetes.io/zone"
                path[name].invalid(annotations[name], why)


def _priority(view: Pod | PodGroup, path: Path) -> None:
    spec, is_new = view.spec, not view.metadata.resource_version
    if is_new and not _LOWEST <= (spec.priority or 0) < -_LOWEST:
        (path / "priority").invalid(spec.priority, "must fit in 32 bits")
    if spec.priority_class_name:
        names.dns_subdomain(spec.priority_class_name, path / "priorityClassName")
    if spec.preemption_policy:
        (path / "preemptionPolicy").one_of(spec.preemption_policy, _POLICIES)
