"""Rules for pod affinity, spread, host ports and label selectors."""

from moorage_objects.validation import common, names
from moorage_objects.validation.path import Path
from moorage_schemas.core import PodSpec
from moorage_schemas.loose import read
from moorage_schemas.neighbours import (
    HARD_SPREAD,
    AffinityTerms,
    LabelSelector,
    SpreadConstraint,
    SpreadConstraints,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_POLICIES = ("", "Honor", "Ignore")


def pod(spec: PodSpec, path: Path) -> None:
    """Check what a pod's spec says of other pods."""
    for field, affinity in (
        ("podAffinity", spec.affinity.pod_affinity),
        ("podAntiAffinity", spec.affinity.pod_anti_affinity),
    ):
        terms = read(affinity.required, AffinityTerms, ())
        for term, at in (path / "affinity" / field / _REQUIRED).each(terms):
            label_selector(term.label_selector, at / "labelSelector")
            label_selector(term.namespace_selector, at / "namespaceSelector")
            _topology_key(term.topology_key, at / "topologyKey")
    spreads = read(spec.topology_spread_constraints, SpreadConstraints, ())
    for spread, at in (path / "topologySpreadConstraints").each(spreads):
        if spread.when_unsatisfiable != "ScheduleAnyway":  # placement ignores a soft one
            _spread(spread, at)
    for field, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for container, where in (path / field).each(containers):
            for port, at in (where / "ports").each(container.ports):
                if not 0 <= port.host_port < 2**16:
                    (at / "hostPort").invalid(port.host_port, "must be between 1 and 65535")
                (at / "protocol").one_of(port.protocol or "TCP", ("TCP", "UDP", "SCTP"))


def label_selector(selector: LabelSelector | None, path: Path) -> None:
    """Check a label selector, if there is one."""
    if selector is None:
        return
    names.labels(selector.match_labels, path / "matchLabels")
    for requirement, at in (path / "matchExpressions").each(selector.match_expressions):
        if requirement.operator in ("Gt", "Lt"):
            (at / "operator").invalid(requirement.operator, "not a valid selector operator")
        else:
            common.label_requirement(requirement, at)


def _spread(spread: SpreadConstraint, path: Path) -> None:
    (path / "whenUnsatisfiable").one_of(spread.when_unsatisfiable, (HARD_SPREAD, "ScheduleAnyway"))
    _topology_key(spread.topology_key, path / "topologyKey")
    label_selector(spread.label_selector, path / "labelSelector")
    for field, number in (("maxSkew", spread.max_skew), ("minDomains", spread.min_domains)):
        if number is not None and number <= 0:
            (path / field).invalid(number, "must be greater than zero")
    (path / "nodeAffinityPolicy").one_of(spread.node_affinity_policy, _POLICIES)
    (path / "nodeTaintsPolicy").one_of(spread.node_taints_policy, _POLICIES)


def _topology_key(key: str, path: Path) -> None:
    if key:
        names.qualified_name(key, path)
    else:
        path.required("can not be empty")
