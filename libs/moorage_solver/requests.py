"""A pod's ordinary requests: CPU, memory, and the like."""

from collections import Counter

from moorage_schemas._core import PodSpec, Resources
from moorage_schemas._quantity import UNIT, nanos

Amounts = tuple[tuple[str, int], ...]  # nano-units by resource name, sorted


def pod_requests(spec: PodSpec) -> Amounts:
    """The most that the pod needs at any moment of its life."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += _requests(container.resources)
        else:
            peak |= running + _requests(container.resources)
    for container in spec.containers:
        running += _requests(container.resources)
    total = dict(running | peak)
    # A pod-level request replaces the containers' sum; a pod-level limit only stands in for none.
    total = _amounts(spec.resources.limits) | total | _amounts(spec.resources.requests)
    for name, amount in _amounts(spec.overhead).items():
        total[name] = total.get(name, 0) + amount
    total["pods"] = UNIT
    return tuple(sorted(item for item in total.items() if item[1]))


def is_extended(resource: str) -> bool:
    """Whether only a node that lists this resource has any."""
    return "/" in resource


def _requests(resources: Resources) -> Counter[str]:
    return Counter(_amounts(resources.limits | resources.requests))


def _amounts(quantities: dict[str, str]) -> dict[str, int]:
    return {name: nanos(quantity) for name, quantity in quantities.items()}
