"""How long a pod's lists may be. Kubernetes has no such limits, and placement reads them often."""

from typing import NamedTuple

from moorage_schemas.core import PodSpec

_AFFINITY = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"


class Length(NamedTuple):
    """How many items of some sort a field of a pod's spec has, and how many it may have."""

    field: str
    items: str
    found: int
    most: int


def exceeded(spec: PodSpec) -> list[Length]:
    """Return the limits that a pod is over."""
    required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = required.node_selector_terms if required else ()
    requirements = [each for t in terms for each in (*t.match_expressions, *t.match_fields)]
    affinity = spec.affinity
    about_pods = affinity.pod_affinity.required, affinity.pod_anti_affinity.required
    ports = sum(len(each.ports) for each in (*spec.containers, *spec.init_containers))
    lengths = (
        Length("affinity", "required terms about pods", sum(map(_items, about_pods)), 64),
        Length("topologySpreadConstraints", "items", _items(spec.topology_spread_constraints), 64),
        Length("containers", "ports", ports, 4096),
        Length("resourceClaims", "items", len(spec.resource_claims), 256),
        Length("containers", "items", len(spec.containers), 256),
        Length("initContainers", "items", len(spec.init_containers), 256),
        Length("tolerations", "items", len(spec.tolerations), 1024),
        Length("nodeSelector", "labels", len(spec.node_selector), 1024),
        Length(_AFFINITY, "terms", len(terms), 1024),
        Length(_AFFINITY, "requirements", len(requirements), 1024),
        Length(_AFFINITY, "values", sum(len(each.values) for each in requirements), 10_000),
    )
    return [each for each in lengths if each.found > each.most]


def _items(given: object) -> int:
    return len(given) if isinstance(given, list) else 0
