"""What a pod asks for. It holds no pod's or claim's name, so pods of one shape share one demand."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from moorage_schemas import pod_limits
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod, Toleration
from moorage_schemas.meta import UNKNOWN_FIELDS, Key
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import DeviceClass, ExactRequest, RequestedDevices, ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId
from moorage_solver.levels import REQUIREMENTS
from moorage_solver.pods.extended import EXTENDED_CLAIM, IMPLICIT_PREFIX, extended_requests
from moorage_solver.pods.node_rules import NodeRules
from moorage_solver.pods.qos import QosRequest, qos_requests
from moorage_solver.pods.requests import Amounts, is_extended, pod_requests
from moorage_solver.pods.standing import Nomination
from moorage_solver.selectors.derived import PUBLISHED, Sources
from moorage_solver.selectors.selection import Selectors, expressions
from moorage_solver.spelling import closest
from moorage_topology.kubelet.needs import PodNeeds
from moorage_topology.qos import is_qos_annotation, request_of

ALIGN = "moorage.dev/align"
ALIGNED = "moorage.dev/aligned"
ALIGN_VALUES = ("prefer", "none", *REQUIREMENTS)
POLICY = "moorage.dev/policy"
ABOVE_ALL, BELOW_ALL = 2**63, -(2**63)  # priorities
_MOST_DEMANDS = 4096


class Unmeetable(Exception):
    """No node can help: the fault is in the pod, a claim or a class."""

    def __init__(self, why: Cause, category: Category = Category.BAD_POD) -> None:
        super().__init__(why.code)
        self.cause, self.category = why, category


class Subrequest(Struct, frozen=True, cache_hash=True):
    """One way to meet a request."""

    name: str  # as a result will carry it
    device_class: str
    selectors: Selectors  # the class's, then the request's
    count: int | None  # None: all that match
    capacity: Amounts = ()
    tolerations: tuple[Toleration, ...] = ()
    admin: bool = False
    only: int = -1  # a mask of one node's devices, for a part of a span
    derived: tuple[tuple[str, str], ...] = ()  # attributes, each with its expression
    refusal: Cause | None = None  # why it can have no device at all


class Constraint(Struct, frozen=True):
    """A claim's `matchAttribute` or `distinctAttribute`, with the subrequests that it covers."""

    attribute: str
    distinct: bool
    subrequests: frozenset[str]
    sources: Sources | None = None  # if any of those derives the attribute


class ClaimDemand(Struct, frozen=True, cache_hash=True):
    """What one claim asks for."""

    requests: tuple[tuple[Subrequest, ...], ...]  # each request's alternatives, best first
    constraints: tuple[Constraint, ...] = ()
    containers: int = 0  # that use it; left at 0 if no device takes its node's CPU or memory


class Demand(Struct, frozen=True, cache_hash=True):
    """All that placement reads of a pod and its claims. Equal demands get equal answers."""

    claims: tuple[ClaimDemand, ...]  # those not yet allocated, in the pod's order
    requests: Amounts
    rules: NodeRules
    align: str = "prefer"
    # One more claim: for each of these resources that a node does not offer itself.
    extended: tuple[tuple[str, Subrequest], ...] = ()
    anchors: tuple[DeviceId, ...] = ()  # what the pod has already, and is aligned with
    checks_requests: bool = True  # False where kube-scheduler has
    needs: PodNeeds = PodNeeds()  # what a kubelet may pin; left empty if no node has an NRT
    qos: tuple[QosRequest, ...] = ()  # kube-scheduler knows nothing of these
    # What its devices may take of its pod-level requests; left empty if no device takes any.
    pod_level: Amounts = ()
    policy: str = ""  # if the pod has chosen another than the cell's
    # Left at their defaults while no node is held.
    priority: int = 0
    nominee: Key | None = None  # the pod or its gang, if nodes are held for it
    passed: frozenset[Key] = frozenset()  # nominees whose nodes it may use, whatever its priority

    def passes(self, nomination: Nomination) -> bool:
        """Tell whether the pod may use a node that has this nomination."""
        is_open = nomination.nominee == self.nominee or nomination.nominee in self.passed
        return is_open or nomination.priority < self.priority

    def subrequests(self) -> list[Subrequest]:
        """Return every alternative of every request, with those for extended resources."""
        own = [
            subrequest
            for claim in self.claims
            for request in claim.requests
            for subrequest in request
        ]
        return own + [subrequest for _, subrequest in self.extended]


class Classes:
    """The DeviceClasses, and the demands that were read under them."""

    def __init__(self) -> None:
        self.by_name: dict[str, DeviceClass] = {}
        self.selectors: dict[str, Selectors] = {}
        self.by_resource: dict[str, str] = {}  # the class behind each extended resource
        self.demands: dict[bytes, Demand] = {}  # by all that each was read from

    def replace(self, name: str, new: DeviceClass | None) -> None:
        """Take in a class that is new, changed or gone."""
        self.demands.clear()
        if new:
            self.by_name[name], self.selectors[name] = new, expressions(new.spec.selectors)
        else:
            del self.by_name[name], self.selectors[name]
        self.by_resource = {IMPLICIT_PREFIX + name: name for name in self.by_name}
        # Of two with one resource name the newer wins, and then the first by name.
        by_name = sorted(self.by_name.items(), reverse=True)
        for each, known in sorted(by_name, key=lambda item: item[1].metadata.creation_timestamp):
            if known.spec.extended_resource_name:
                self.by_resource[known.spec.extended_resource_name] = each


def demand_of(
    pod: Pod,
    claims: Sequence[ResourceClaim],
    classes: Classes,
    *,
    as_new: bool = False,
    vetted: bool = False,
) -> Demand:
    """Return what the pod asks for. Raises `Unmeetable`.

    `as_new` disregards what is allocated. `vetted` leaves out what kube-scheduler has checked.
    """
    spec, notes, node_affinity = pod.spec, pod.metadata.annotations, pod.spec.affinity.node_affinity
    # Encoding what a demand is read from is far cheaper than reading it.
    key = encode(
        (
            (spec.containers, spec.init_containers, spec.resources, spec.overhead),
            vetted or (spec.node_name, spec.node_selector, node_affinity, spec.tolerations),
            (spec.qos_resources, pod.status.extended_resource_claim_status),
            [each for each in notes.items() if each[0] == ALIGN or is_qos_annotation(each[0])],
            [
                (
                    c.spec,
                    not as_new and c.status.allocation,
                    EXTENDED_CLAIM in c.metadata.annotations,
                    c.metadata.annotations.get(UNKNOWN_FIELDS),
                )
                for c in claims
            ],
        )
    )
    if (demand := classes.demands.get(key)) is None:
        if len(classes.demands) >= _MOST_DEMANDS:
            del classes.demands[next(iter(classes.demands))]  # the oldest
        demand = classes.demands[key] = _read(pod, claims, classes, as_new=as_new, vetted=vetted)
    return demand


@lru_cache(maxsize=_MOST_DEMANDS)
def without_amounts(demand: Demand) -> Demand:
    """Return the demand without its CPU, memory and the like."""
    return _first_seen(replace(demand, requests=tuple(r for r in demand.requests if "/" in r[0])))


@lru_cache(maxsize=_MOST_DEMANDS)
def _first_seen(demand: Demand) -> Demand:
    """Equal demands compare slowly unless they are one object."""
    return demand


def _read(
    pod: Pod, claims: Sequence[ResourceClaim], classes: Classes, *, as_new: bool, vetted: bool
) -> Demand:
    spec = pod.spec
    # A cluster's pods have not been validated.
    if exceeded := pod_limits.exceeded(spec):
        field, items, found, most = exceeded[0]
        raise Unmeetable(cause("too-many", field=field, items=items, found=found, most=most))
    align = pod.metadata.annotations.get(ALIGN, "prefer")
    if align not in ALIGN_VALUES:
        why = cause("bad-annotation", name=ALIGN, value=repr(align), choices=ALIGN_VALUES)
        raise Unmeetable(why)
    wishes = request_of(pod)
    if wishes.faults:
        field, value, fault = wishes.faults[0]
        raise Unmeetable(cause("bad-qos-request", field=field, value=repr(value), fault=fault))
    held = [] if as_new else [c.status.allocation for c in claims if c.status.allocation]
    allocated = tuple(each.node_selector for each in held if each.node_selector)
    skips = any(result.skip_node_operations for each in held for result in each.devices.results)
    rules = NodeRules(allocated=allocated, heeds_taints=False, skips_operations=skips)
    if not vetted:
        rules = NodeRules(
            spec.node_name,
            tuple(sorted(spec.node_selector.items())),
            spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution,
            spec.tolerations,
            allocated,
            skips_operations=skips,
        )
    pending = tuple(_claim(c, classes) for c in claims if as_new or not c.status.allocation)
    results = (r for each in held for r in each.devices.results if not r.admin_access)
    anchors = tuple(DeviceId(r.driver, r.pool, r.device) for r in results)
    requests = pod_requests(spec)
    extended: tuple[tuple[str, Subrequest], ...] = ()
    if any(is_extended(name) for name, _ in requests):
        requests, extended = _extended(pod, claims, requests, classes)
    qos = qos_requests(pod, wishes)
    return Demand(pending, requests, rules, align, extended, anchors, not vetted, qos=qos)


def _extended(
    pod: Pod, claims: Sequence[ResourceClaim], requests: Amounts, classes: Classes
) -> tuple[Amounts, tuple[tuple[str, Subrequest], ...]]:
    status = pod.status.extended_resource_claim_status
    if status and any(EXTENDED_CLAIM in claim.metadata.annotations for claim in claims):
        served = {mapping.resource_name for mapping in status.request_mappings}
        return tuple(each for each in requests if each[0] not in served), ()
    for resource, _ in requests:
        if resource.startswith(IMPLICIT_PREFIX) and resource not in classes.by_resource:
            name = resource.removeprefix(IMPLICIT_PREFIX)
            hint = _closest_class(name, classes)
            why = cause("no-class-for-resource", resource=resource, name=name, hint=hint)
            raise Unmeetable(why, Category.NO_CLASS)
    subrequests = []
    for request in extended_requests(pod.spec, classes.by_resource):
        name = classes.by_resource[request.resource]
        refusal = _not_understood(classes.by_name[name])
        subrequest = Subrequest(
            request.name, name, classes.selectors[name], request.count, refusal=refusal
        )
        subrequests.append((request.resource, subrequest))
    return requests, tuple(subrequests)


def _claim(claim: ResourceClaim, classes: Classes) -> ClaimDemand:
    if claim.unknown_fields:
        raise Unmeetable(cause("claim-not-understood", fields=tuple(claim.unknown_fields)))
    devices = claim.spec.devices
    requests = tuple(
        tuple(
            _subrequest(name, subrequest, classes)
            for name, subrequest in request.alternatives.items()
        )
        for request in devices.requests
    )
    constraints = []
    for constraint in devices.constraints:
        scope = set(constraint.requests)
        subrequests = (subrequest for alternatives in requests for subrequest in alternatives)
        covered = [
            a for a in subrequests if not scope or scope & {a.name, a.name.partition("/")[0]}
        ]
        attribute = constraint.match_attribute or constraint.distinct_attribute or ""
        ways = {dict(subrequest.derived).get(attribute, PUBLISHED) for subrequest in covered}
        sources = Sources(attribute, tuple(sorted(ways))) if ways - {PUBLISHED} else None
        names = frozenset(subrequest.name for subrequest in covered)
        constraints.append(Constraint(attribute, not constraint.match_attribute, names, sources))
    return ClaimDemand(requests, tuple(constraints))


def _subrequest(name: str, subrequest: RequestedDevices, classes: Classes) -> Subrequest:
    selectors = classes.selectors.get(subrequest.device_class_name)
    if selectors is None:
        missing = subrequest.device_class_name
        hint = _closest_class(missing, classes)
        why = cause("no-class-for-request", request=name, name=missing, hint=hint)
        raise Unmeetable(why, Category.NO_CLASS)
    if subrequest.allocation_mode not in ("", "All", "ExactCount"):
        mode = repr(subrequest.allocation_mode)
        raise Unmeetable(cause("mode-not-understood", request=name, mode=mode))
    amounts = subrequest.capacity.requests if subrequest.capacity else None
    return Subrequest(
        name,
        subrequest.device_class_name,
        selectors + expressions(subrequest.selectors) if subrequest.selectors else selectors,
        None if subrequest.allocation_mode == "All" else subrequest.count or 1,
        tuple(sorted((n, nanos(amount)) for n, amount in amounts.items())) if amounts else (),
        subrequest.tolerations,
        isinstance(subrequest, ExactRequest) and bool(subrequest.admin_access),
        derived=tuple(
            sorted((each.name, each.expression) for each in subrequest.derived_attributes)
        ),
        refusal=_not_understood(classes.by_name[subrequest.device_class_name]),
    )


def _not_understood(device_class: DeviceClass) -> Cause | None:
    if fields := tuple(device_class.unknown_fields):
        return cause("class-not-understood", name=device_class.metadata.name, fields=fields)
    return None


def _closest_class(name: str, classes: Classes) -> Cause | None:
    near = closest(name, classes.by_name)
    return cause("closest-class", name=near) if near else None
