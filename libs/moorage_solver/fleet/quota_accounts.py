"""What one namespace holds, against what its ResourceQuotas allow.

Each result of an allocation counts as one device of its request's class. That includes a share of
a device and admin access, as in Kubernetes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.causes import Cause, cause, counted
from moorage_schemas.core import Pod, QosClass
from moorage_schemas.meta import Key, Object
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.quota import (
    DEVICES,
    REQUESTS,
    AllowedClasses,
    QosQuota,
    ResourceQuotaSpec,
    ResourceQuotaStatus,
    resource_of,
)
from moorage_schemas.resource import Allocation, DeviceClaim, ResourceClaim
from moorage_solver.pods.demand import Classes
from moorage_solver.pods.qos import Slot, qos_requests
from moorage_solver.pods.standing import node_of
from moorage_solver.queues.amounts import of_zone, requests_of
from moorage_topology.compute import DRIVER
from moorage_topology.qos import canonical, request_of


class Requested(NamedTuple):
    """CPU, memory or an extended resource, which is counted in nano-units."""

    key: str  # as a quota spells it in full


Item = str | Slot | Requested  # a text is the name of a class of devices
Charge = Counter[Item]


class _Limits(NamedTuple):
    """The limits of one ResourceQuota."""

    limits: dict[Item, int | None]  # None: allowed, any number of times
    restricted: frozenset[tuple[str, bool]]  # QoS resources, each with whether it counts pods


class QuotaAccount:
    """The quotas of one namespace, and what its pods and claims hold."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self.terms: dict[str, _Limits] = {}  # by the quota's name, in that order
        self.used = Charge()
        self.is_counted = False
        self._held: dict[Key, Charge] = {}

    def limit(self, name: str, spec: ResourceQuotaSpec | None) -> None:
        """Take in a quota that is new, changed or gone."""
        self.terms.pop(name, None)
        if spec is not None:
            self.terms = dict(sorted((self.terms | {name: _limits(spec)}).items()))

    def hold(self, key: Key, charge: Charge) -> None:
        """Replace what an object held, so that hearing of a change twice does no harm."""
        self.used.subtract(self._held.pop(key, ()))
        if charge:
            self._held[key] = charge
            self.used.update(charge)

    def excess(self, asked: Charge, *, is_least: bool = False) -> Cause | None:
        """Return why the namespace may not have so much more, if it may not."""
        for name, terms in self.terms.items():
            resources = (item for item in terms.limits if isinstance(item, Requested))
            for item in sorted({*asked, *resources}, key=str):
                count, used = self._amount(asked, item), self._amount(self.used, item)
                if count and (found := _excess(name, terms, item, count, used, is_least)):
                    return found
        return None

    def status_of(self, spec: ResourceQuotaSpec) -> ResourceQuotaStatus:
        """Return a quota's status, which shows the limits that are enforced and no others."""
        spec = _enforced(spec)

        def usage(listed: Iterable[AllowedClasses], per_pod: bool) -> Iterator[AllowedClasses]:
            for allowed in listed:
                slots = (Slot(canonical(allowed.name), c.name, per_pod) for c in allowed.classes)
                classes = tuple(QosClass(slot.name, self.used[slot]) for slot in slots)
                yield AllowedClasses(allowed.name, classes)

        def used(key: str) -> str:
            amount = self._amount(self.used, item := _item_of(key))
            return quantity(amount) if isinstance(item, Requested) else str(amount)

        qos = spec.qos_resources
        return ResourceQuotaStatus(
            spec.hard,
            {key: used(key) for key in spec.hard},
            qos,
            QosQuota(tuple(usage(qos.pod, True)), tuple(usage(qos.container, False))),
        )

    def _amount(self, charge: Charge, item: Item) -> int:
        """An extended resource includes the devices of the class that backs it."""
        if not isinstance(item, Requested):
            return charge[item]
        backing = self._classes.by_resource.get(item.key.removeprefix(REQUESTS), "")
        return charge[item] + UNIT * charge[backing]


def charge_of(view: Object | None) -> Charge:
    """Return what a pod or a claim holds that a quota can limit."""
    if isinstance(view, ResourceClaim) and view.status.allocation:
        return of_allocation(view.spec.devices, view.status.allocation)
    if isinstance(view, Pod) and node_of(view):
        return of_pod(view)
    return Charge()


def of_allocation(claim: DeviceClaim, allocation: Allocation) -> Charge:
    """Return an allocation's devices, and the CPUs and memory that it claims."""
    asked = {name: each for r in claim.requests for name, each in r.alternatives.items()}
    charge = Charge()
    for result in allocation.devices.results:
        if result.request in asked:
            charge[asked[result.request].device_class_name] += 1
        if result.driver == DRIVER and not result.admin_access:
            for key, amount in of_zone(result.consumed_capacity).items():
                charge[Requested(key)] += amount
    return charge


def of_pod(pod: Pod) -> Charge:
    """Return a pod's requests, and its QoS classes at both levels, so neither is a way round."""
    charge = Charge({Requested(REQUESTS + name): amount for name, amount in requests_of(pod)})
    for subrequest in qos_requests(pod, request_of(pod)):
        for name, count in subrequest.containers:
            charge[Slot(subrequest.resource, name, False)] = count
            charge[Slot(subrequest.resource, name, True)] = 1
    return charge


def _item_of(key: str) -> Item:
    return (
        key.removesuffix(DEVICES) if key.endswith(DEVICES) else Requested(resource_of(key) or key)
    )


def _enforced(spec: ResourceQuotaSpec) -> ResourceQuotaSpec:
    if spec.scoped:
        return ResourceQuotaSpec()
    return replace(spec, hard={key: most for key, most in spec.hard.items() if resource_of(key)})


def _limits(spec: ResourceQuotaSpec) -> _Limits:
    spec = _enforced(spec)
    limits: dict[Item, int | None] = {}
    for key, text in sorted(spec.hard.items(), key=lambda item: -nanos(item[1])):  # the lowest last
        limits[_item_of(key)] = nanos(text) // UNIT if key.endswith(DEVICES) else nanos(text)
    restricted = set()
    for listed, per_pod in ((spec.qos_resources.pod, True), (spec.qos_resources.container, False)):
        for allowed in listed:
            restricted.add((resource := canonical(allowed.name), per_pod))
            limits |= {Slot(resource, c.name, per_pod): c.capacity or None for c in allowed.classes}
    return _Limits(limits, frozenset(restricted))


def _excess(
    quota: str, terms: _Limits, item: Item, count: int, used: int, is_least: bool
) -> Cause | None:
    limit = terms.limits.get(item)
    is_restricted = isinstance(item, Slot) and (item.resource, item.per_pod) in terms.restricted
    is_forbidden = is_restricted and item not in terms.limits
    if not is_forbidden and (limit is None or used + count <= limit):
        return None
    what: str | Cause
    if isinstance(item, Requested):
        use = cause("quota-amounts", asked=count, used=used, limit=limit)
        return cause("quota-exceeded", quota=quota, what=item.key, details=(use,))
    if isinstance(item, str):
        what, unit = item + DEVICES, "device"
    else:
        what = cause("qos-class", name=item.name, resource=item.resource)
        unit = "pod" if item.per_pod else "container"
        if is_forbidden:
            others = (s for s in terms.limits if isinstance(s, Slot))
            allowed = tuple(s.name for s in others if s._replace(name=item.name) == item)
            return cause("quota-forbids", quota=quota, what=what, allowed=allowed or ("none",))
    code = "quota-use-at-least" if is_least else "quota-use"
    use = cause(code, asked=counted(count, unit), used=used, limit=limit)
    return cause("quota-exceeded", quota=quota, what=what, details=(use,))
