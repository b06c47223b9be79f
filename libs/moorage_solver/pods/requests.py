"""A pod's ordinary requests: CPU, memory, and the like."""

from collections import Counter
from collections.abc import Callable, Mapping

from msgspec.json import encode

from moorage_schemas.core import RESIZE_PENDING, Container, ContainerStatus, Pod, PodSpec
from moorage_schemas.meta import condition
from moorage_schemas.peaks import peak
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.pods.node_allocatable import amounts_of

Amounts = tuple[tuple[str, int], ...]  # nano-units by resource name, sorted

_MOST_KNOWN = 4096
_known: dict[bytes, Amounts] = {}


def pod_requests(spec: PodSpec) -> Amounts:
    """Return the most that the pod needs at any moment of its life."""
    asked = spec.containers, spec.init_containers, spec.resources, spec.overhead
    if (found := _known.get(key := encode(asked))) is None:  # far cheaper than adding them up
        if len(_known) >= _MOST_KNOWN:
            del _known[next(iter(_known))]  # the oldest
        containers = _peak(spec, _requests_of)
        found = _known[key] = _of_whole_pod(spec, containers, _pod_level(spec))
    return found


def held_requests(pod: Pod) -> Amounts:
    """Return what a pod that has a node takes of it, as kube-scheduler counts that.

    Claims may add to its requests. While it is resized in place, it takes the largest of its spec,
    what the kubelet has admitted and what has been applied, but never an infeasible spec.
    """
    spec, status = pod.spec, pod.status
    statuses = {e.name: e for e in (*status.init_container_statuses, *status.container_statuses)}
    is_reported = any(e.allocated_resources or e.resources for e in (status, *statuses.values()))
    if not (is_reported or status.node_allocatable_resource_claim_statuses):
        return pod_requests(spec)
    pending = condition(status.conditions, RESIZE_PENDING)
    is_infeasible = pending is not None and pending.reason == "Infeasible"

    def admitted(container: Container) -> Mapping[str, str]:
        allocated = statuses.get(container.name, ContainerStatus()).allocated
        return allocated or ({} if is_infeasible else _requests_of(container))

    def applied(container: Container) -> Mapping[str, str]:
        return statuses.get(container.name, ContainerStatus()).actual or admitted(container)

    claimed: Counter[str] = Counter()
    for name, amount in amounts_of(status.node_allocatable_claims):
        claimed[name] += amount
    reported = _amounts(status.allocated or {}) | _amounts(status.actual or {})
    if status.allocated and status.actual:  # these include the claims
        containers = reported.copy()
    else:
        containers = (_peak(spec, admitted) + claimed) | _peak(spec, applied)
    if not is_infeasible:
        containers |= _peak(spec, _requests_of) + claimed
    pod_level = _pod_level(spec)
    if pod_level and status.actual:
        pod_level = reported if is_infeasible else reported | pod_level
    return _of_whole_pod(spec, containers, pod_level)


def spare_at_pod_level(spec: PodSpec) -> Amounts:
    """Return by how much each pod-level request exceeds the containers'. Claims must fit in it."""
    containers, pod_level = _peak(spec, _requests_of), _pod_level(spec)
    return tuple(sorted((name, amount - containers[name]) for name, amount in pod_level.items()))


def is_extended(resource: str) -> bool:
    """Tell whether only a node that lists this resource has any."""
    return "/" in resource


def _peak(spec: PodSpec, requests: Callable[[Container], Mapping[str, str]]) -> Counter[str]:
    stages = spec.in_start_order()
    return peak((_amounts(requests(container)), exits_first) for container, exits_first in stages)


def _pod_level(spec: PodSpec) -> Counter[str]:
    """A pod-level limit stands in for a request, unless a container asks for that resource."""
    containers = (*spec.init_containers, *spec.containers)
    named = {name for container in containers for name in _requests_of(container)}
    limits = {name: amount for name, amount in spec.resources.limits.items() if name not in named}
    return _amounts(limits | spec.resources.requests)


def _of_whole_pod(spec: PodSpec, containers: Counter[str], pod_level: Counter[str]) -> Amounts:
    total = Counter({**containers, **pod_level})  # a pod-level request replaces the containers' sum
    total.update(_amounts(spec.overhead))
    total["pods"] = UNIT
    return tuple(sorted([item for item in total.items() if item[1]]))


def _requests_of(container: Container) -> Mapping[str, str]:
    return container.resources.limits | container.resources.requests


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: nanos(quantity) for name, quantity in quantities.items()})


def plugin_devices(pod: Pod) -> dict[str, int]:
    """Return how many of each extended resource a placed pod has from device plugins."""
    status = pod.status.extended_resource_claim_status
    claimed = {each.resource_name for each in status.request_mappings} if status else ()
    asked = pod_requests(pod.spec)
    return {name: n // UNIT for name, n in asked if is_extended(name) and name not in claimed}
