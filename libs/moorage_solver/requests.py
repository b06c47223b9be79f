"""A pod's ordinary requests: CPU, memory, and the like."""

from msgspec.json import encode

from moorage_schemas._core import PodSpec, Resources
from moorage_schemas._quantity import UNIT, nanos

Amounts = tuple[tuple[str, int], ...]  # nano-units by resource name, sorted

_MOST_KNOWN = 4096
_known: dict[bytes, Amounts] = {}


def pod_requests(spec: PodSpec) -> Amounts:
    """The most that the pod needs at any moment of its life."""
    asked = spec.containers, spec.init_containers, spec.resources, spec.overhead
    if (found := _known.get(key := encode(asked))) is None:  # far cheaper than adding them up
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        found = _known[key] = _added_up(spec)
    return found


def _added_up(spec: PodSpec) -> Amounts:
    total: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        running = _plus(total, container.resources)
        if container.restart_policy == "Always":
            total = running
        else:
            peak |= {name: max(amount, peak.get(name, 0)) for name, amount in running.items()}
    for container in spec.containers:
        total = _plus(total, container.resources)
    for name, amount in peak.items():
        total[name] = max(amount, total.get(name, 0))
    # A pod-level request replaces the containers' sum; a pod-level limit only stands in for none.
    if spec.resources.limits or spec.resources.requests:
        total = _amounts(spec.resources.limits) | total | _amounts(spec.resources.requests)
    for name, quantity in spec.overhead.items():
        total[name] = total.get(name, 0) + nanos(quantity)
    total["pods"] = UNIT
    return tuple(sorted([item for item in total.items() if item[1]]))


def is_extended(resource: str) -> bool:
    """Whether only a node that lists this resource has any."""
    return "/" in resource


def _plus(amounts: dict[str, int], resources: Resources) -> dict[str, int]:
    total = amounts.copy()
    for name, quantity in (resources.limits | resources.requests).items():
        total[name] = total.get(name, 0) + nanos(quantity)
    return total


def _amounts(quantities: dict[str, str]) -> dict[str, int]:
    return {name: nanos(quantity) for name, quantity in quantities.items()}
