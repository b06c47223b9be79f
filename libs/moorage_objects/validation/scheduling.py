"""Rules for priorities and gangs."""

from collections.abc import Iterator

from moorage_objects.validation import common, names
from moorage_objects.validation.path import Path
from moorage_schemas.core import Pod
from moorage_schemas.scheduling import (
    GANG,
    GANG_PREFER,
    GANG_REQUIRE,
    GANG_SIZE,
    MAX_GANG,
    NEVER,
    PREEMPT_LOWER,
    SYSTEM_PRIORITIES,
    PodGroup,
    PriorityClass,
)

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
    _domains(annotations, annotated)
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
    _priority(group, path)


def pod(pod: Pod, path: Path) -> None:
    """Check what a pod says of its priority and its gang."""
    _priority(pod, path / "spec")
    annotations, annotated = pod.metadata.annotations, path / "metadata" / "annotations"
    gang, group = pod.metadata.labels.get(GANG), pod.spec.scheduling_group
    if gang is None and group is None:
        for name in (GANG_SIZE, GANG_REQUIRE, GANG_PREFER):
            if name in annotations:
                annotated[name].forbidden(f"needs the label {GANG} or spec.schedulingGroup")
        return
    _domains(annotations, annotated)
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


def not_honoured(view: Pod | PodGroup) -> Iterator[str]:
    """Yield warnings about those settings of a gang that have no effect."""
    is_in_group = isinstance(view, Pod) and view.spec.scheduling_group
    if is_in_group and GANG_SIZE in view.metadata.annotations:
        yield f"the annotation {GANG_SIZE} has no effect: the PodGroup's minCount counts"


def _is_size(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_GANG


def _domains(annotations: dict[str, str], path: Path) -> None:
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
