"""Accepts and refuses objects as kube-apiserver does, naming the same fields."""

from collections.abc import Callable, Iterator
from typing import Any

from moorage_objects.validation import (
    claims,
    common,
    core,
    definitions,
    managed,
    own_names,
    queues,
    quotas,
    scheduling,
    slices,
)
from moorage_objects.validation.path import Path
from moorage_schemas.commands import FieldError
from moorage_schemas.core import Pod
from moorage_schemas.meta import Object
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import ADMIN_ACCESS_LABEL, ResourceClaim, ResourceClaimTemplate

_RULES: dict[str, Callable[[Any, Path], None]] = {
    "CompositePodGroup": scheduling.composite_pod_group,
    "ConfigMap": core.config_map,
    "CustomResourceDefinition": definitions.definition,
    "DeviceClass": claims.device_class,
    "DeviceTaintRule": slices.taint_rule,
    "Node": core.node,
    "NodeResourceTopology": core.topology,
    "Pod": core.pod,
    "PodDisruptionBudget": scheduling.disruption_budget,
    "PodGroup": scheduling.pod_group,
    "PodScheduling": managed.pod_scheduling,
    "PriorityClass": scheduling.priority_class,
    "Queue": queues.queue,
    "ResourceClass": managed.resource_class,
    "ResourceClaim": claims.claim,
    "ResourceClaimTemplate": claims.template,
    "ResourceQuota": quotas.quota,
    "ResourceSlice": slices.resource_slice,
}


def problems(kind: str, view: Object, *, from_file: bool = False) -> list[FieldError]:
    """Return what is wrong with an object of this kind.

    One that is `from_file` may have finalizers without a domain, and owners without a uid.
    """
    path = Path()
    common.metadata(view.metadata, path / "metadata", kind, from_file=from_file)
    if rules := _RULES.get(kind):
        rules(view, path)
    return path.problems


def warnings(view: Object) -> Iterator[str]:
    """Yield a warning for each thing that a valid object asks for and will not get."""
    yield from own_names.misspelt(view.metadata)
    if isinstance(view, Pod) and view.waiting:
        for field in core.ignored_by_placement(view.spec):
            yield f"{field} is not supported: the node is chosen without it"
    yield from scheduling.not_honoured(view)
    if isinstance(view, ResourceQuota):
        yield from quotas.not_enforced(view)


def admin_access_problems(view: Object, namespace: Object) -> list[FieldError]:
    """Return a problem if a claim or a template asks for admin access that its namespace bars."""
    path = Path("spec")
    asked = []
    if isinstance(view, ResourceClaim):
        asked = claims.admin_requests(view.spec, path)
    elif isinstance(view, ResourceClaimTemplate):
        asked = claims.admin_requests(view.spec.spec, path / "spec")
    if asked and namespace.metadata.labels.get(ADMIN_ACCESS_LABEL) != "true":
        asked[0].forbidden(
            f'admin access needs the label {ADMIN_ACCESS_LABEL}: "true" on the namespace'
        )
    return path.problems
