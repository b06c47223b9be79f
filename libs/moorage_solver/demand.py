"""What a pod asks for. It holds no pod's or claim's name, so pods of one shape share one demand."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from moorage_schemas._core import Pod
from moorage_schemas._resource import DeviceAsk, DeviceClass, ResourceClaim
from moorage_solver.node_rules import NodeRules
from moorage_solver.requests import Amounts, pod_requests


class Unmeetable(Exception):
    """No node can help: the fault is in the pod, a claim or a class."""


class Ask(Struct, frozen=True):
    """One way to meet a request."""

    name: str  # as a result will carry it
    device_class: str
    selectors: tuple[str, ...]  # the class's, then the request's
    count: int | None  # None: all that match


class Constraint(Struct, frozen=True):
    attribute: str
    asks: frozenset[str]


class ClaimDemand(Struct, frozen=True):
    requests: tuple[tuple[Ask, ...], ...]  # each request's alternatives, best first
    constraints: tuple[Constraint, ...]


class Demand(Struct, frozen=True, cache_hash=True):
    claims: tuple[ClaimDemand, ...]  # those not yet allocated, in the pod's order
    requests: Amounts
    rules: NodeRules


def demand_of(
    pod: Pod, claims: Sequence[ResourceClaim], classes: Mapping[str, DeviceClass]
) -> Demand:
    """Raises `Unmeetable`."""
    spec = pod.spec
    allocations = [claim.status.allocation for claim in claims]
    rules = NodeRules(
        spec.node_name,
        tuple(sorted(spec.node_selector.items())),
        spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution,
        spec.tolerations,
        tuple(each.node_selector for each in allocations if each and each.node_selector),
    )
    pending = (_claim(claim, classes) for claim in claims if not claim.status.allocation)
    return Demand(tuple(pending), pod_requests(spec), rules)


def _claim(claim: ResourceClaim, classes: Mapping[str, DeviceClass]) -> ClaimDemand:
    devices = claim.spec.devices
    requests = tuple(
        tuple(_ask(name, ask, classes) for name, ask in request.alternatives.items())
        for request in devices.requests
    )
    names = [ask.name for alternatives in requests for ask in alternatives]
    constraints = []
    for constraint in devices.constraints:
        if not constraint.match_attribute:
            raise Unmeetable("distinctAttribute is not supported")
        scope = set(constraint.requests)
        covered = (n for n in names if not scope or scope & {n, n.partition("/")[0]})
        constraints.append(Constraint(constraint.match_attribute, frozenset(covered)))
    return ClaimDemand(requests, tuple(constraints))


def _ask(name: str, ask: DeviceAsk, classes: Mapping[str, DeviceClass]) -> Ask:
    device_class = classes.get(ask.device_class_name)
    if device_class is None:
        raise Unmeetable(f"request {name}: there is no DeviceClass {ask.device_class_name}")
    if "/" in name or ask.capacity or getattr(ask, "admin_access", None):
        raise Unmeetable("firstAvailable, capacity and adminAccess are not supported")
    selectors = (*device_class.spec.selectors, *ask.selectors)
    expressions = tuple(selector.cel.expression for selector in selectors if selector.cel)
    count = None if ask.allocation_mode == "All" else ask.count or 1
    return Ask(name, ask.device_class_name, expressions, count)
