"""Whether an edit to a workload would replace a running pod with one that is placed differently."""

from collections.abc import Iterator, Mapping
from operator import eq, le

from msgspec.structs import replace

from moorage_objects.workloads import labels
from moorage_objects.workloads.built_in import DaemonSet, Job, Replicated
from moorage_objects.workloads.pod_sets import Workload
from moorage_schemas.core import NodeSelector, Pod
from moorage_schemas.meta import Object, ObjectMeta
from moorage_schemas.quantity import nanos
from moorage_solver.pods.neighbour_rules import NeighbourRules, neighbour_rules
from moorage_solver.pods.pod_selectors import PodSelector

_REVISIONS = {labels.TEMPLATE_HASH, labels.REVISION_HASH}


def is_outdated(
    pod: Pod, workload: Workload, wanted: Object, replica_sets: Mapping[str, Object]
) -> bool:
    """Tell whether a pod is of an earlier template. `wanted` is a pod of the present one."""
    if not (isinstance(wanted, Pod) and _follows_template(pod, workload)):
        return False
    for owner in pod.metadata.owner_references:
        made_from = replica_sets.get(owner.name) if owner.kind == "ReplicaSet" else None
        if isinstance(made_from, Pod):
            return _placed_by(made_from) != _placed_by(wanted)
    # Admission and resizing change a pod. So in a dump, only a template that asks more is new.
    is_met = le if workload.metadata.uid else eq
    own, is_daemon = _amounts(pod), isinstance(workload, DaemonSet)  # which sets the affinity
    return not (
        all(is_met(amount, own.get(key, 0)) for key, amount in _amounts(wanted).items())
        and wanted.spec.node_selector.items() <= pod.spec.node_selector.items()
        and all(claim in pod.spec.resource_claims for claim in wanted.spec.resource_claims)
        and (is_daemon or node_affinity(wanted) in (None, node_affinity(pod)))
        and _has_all(_rules(pod), _rules(wanted))
    )


def _follows_template(pod: Pod, workload: Workload) -> bool:
    """Tell whether a new template would be the end of a pod."""
    if isinstance(workload, Replicated | DaemonSet):
        return workload.spec.is_rolled_out and bool(_REVISIONS & pod.metadata.labels.keys())
    return isinstance(workload, Job)  # whose template cannot change, so it would be made anew


def node_affinity(pod: Pod) -> NodeSelector | None:
    """Return the nodes that a pod requires, if it says."""
    return pod.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution


def _amounts(pod: Pod) -> dict[tuple[str, str], int]:
    """Return what a pod and each container ask for. A limit stands for a missing request."""
    parts = {each.name: each.resources for each, _ in pod.spec.in_start_order()}
    return {
        (part, name): nanos(text)
        for part, resources in (parts | {"": pod.spec.resources}).items()
        for name, text in (resources.limits | resources.requests).items()
    }


def _placed_by(pod: Pod) -> object:
    spec = pod.spec
    nodes = spec.node_name, spec.node_selector, node_affinity(pod), spec.tolerations
    return _amounts(pod), spec.resource_claims, nodes, spec.priority_class_name, _rules(pod)


def _rules(pod: Pod) -> NeighbourRules:
    """Return a pod's rules about other pods, with the values of its own labels left open."""
    blank = dict.fromkeys(pod.metadata.labels.keys() | _REVISIONS, "")
    metadata = ObjectMeta(namespace=pod.metadata.namespace, labels=blank)
    return neighbour_rules(replace(pod, metadata=metadata))


def _has_all(own: NeighbourRules, wanted: NeighbourRules) -> bool:
    """Tell whether a pod has each rule of a template. kube-apiserver narrows their selectors."""
    return set(wanted.ports) <= set(own.ports) and all(
        any(kind == other and _narrows(given, selector) for other, given in _selecting(own))
        for kind, selector in _selecting(wanted)
    )


def _narrows(given: PodSelector, wanted: PodSelector) -> bool:
    settled = {each for each in wanted.labels if each.values != frozenset([""])}
    return settled <= set(given.labels) and set(wanted.namespaces) <= set(given.namespaces)


def _selecting(rules: NeighbourRules) -> Iterator[tuple[object, PodSelector]]:
    """Yield what each rule asks for, and of which pods."""
    if rules.affinity:
        yield from ((("near", key), rules.affinity.selector) for key in rules.affinity.keys)
    for selector, key in rules.anti_affinity:
        yield ("apart", key), selector
    for spread in rules.spreads:
        yield ("spread", spread.key, spread.max_skew, spread.min_domains), spread.selector
