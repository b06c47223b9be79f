"""What each namespace holds, against what its ResourceQuotas allow.

Each result of an allocation counts as one device of its request's class. That includes a share of
a device and admin access, as in Kubernetes. A namespace with no quota is not counted at all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.causes import Cause, cause, counted
from moorage_schemas.core import Pod, QosClass
from moorage_schemas.meta import Key, Object
from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.quota import (
    DEVICES,
    AllowedClasses,
    QosQuota,
    ResourceQuota,
    ResourceQuotaSpec,
    ResourceQuotaStatus,
)
from moorage_schemas.resource import Allocation, DeviceClaim, RequestedDevices, ResourceClaim
from moorage_solver.pods.qos import Slot, qos_requests
from moorage_solver.pods.standing import node_of
from moorage_topology.qos import canonical, request_of

Charge = Counter[str | Slot]  # devices by their class's name, and assignments by their QoS class
_Options = list[RequestedDevices]  # the ways that are left to meet one request, best first


class _Limits(NamedTuple):
    """One quota's."""

    limits: dict[str | Slot, int | None]  # None: allowed, any number of times
    restricted: frozenset[tuple[str, bool]]  # QoS resources, each with whether it counts pods


class _Account:
    __slots__ = ("held", "is_counted", "terms", "used")

    def __init__(self) -> None:
        self.terms: dict[str, _Limits] = {}  # by the quota's name, in that order
        self.held: dict[Key, Charge] = {}
        self.used = Charge()
        self.is_counted = False

    def hold(self, key: Key, charge: Charge) -> None:
        """In place of what the object held, so hearing of a change twice does no harm."""
        self.used.subtract(self.held.pop(key, ()))
        if charge:
            self.held[key] = charge
            self.used.update(charge)

    def excess(self, asked: Charge, *, is_least: bool = False) -> Cause | None:
        for name, terms in self.terms.items():
            for item, count in sorted(asked.items(), key=str):
                if count and (
                    found := _excess(name, terms, item, count, self.used[item], is_least)
                ):
                    return found
        return None


class Quotas:
    """Each namespace's ResourceQuotas, and what it holds of devices and QoS classes."""

    def __init__(self, contents: Callable[[str], Iterable[tuple[Key, Object]]]) -> None:
        """`contents` gives a namespace's objects as they stand."""
        self._contents = contents
        self._accounts: dict[str, _Account] = {}

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object."""
        if key.kind == "ResourceQuota":
            self._replace_quota(key, new)
        elif key.namespace in self._accounts and key.kind in ("Pod", "ResourceClaim"):
            self._account(key.namespace).hold(key, charge_of(new))

    def assume(self, view: Object, sign: int) -> None:
        """Add what a pod or a claim would hold to its namespace's use, or take it away."""
        if self.limits(namespace := view.metadata.namespace):
            used = self._account(namespace).used
            for item, count in charge_of(view).items():
                used[item] += sign * count

    def limits(self, namespace: str) -> bool:
        """Tell whether the namespace has a quota."""
        return namespace in self._accounts

    def keys_in(self, namespace: str) -> list[Key]:
        """Return the namespace's quotas."""
        account = self._accounts.get(namespace)
        return [Key("ResourceQuota", namespace, name) for name in account.terms] if account else []

    def narrowed(self, pod: Pod, claims: Sequence[ResourceClaim]) -> list[ResourceClaim] | Cause:
        """Return the claims, less the alternatives that the quotas leave no room for."""
        if not self.limits(pod.metadata.namespace):
            return list(claims)
        account = self._account(pod.metadata.namespace)
        pending = (claim for claim in claims if not claim.status.allocation)
        requests = (request for claim in pending for request in claim.spec.devices.requests)
        options = [list(request.alternatives.values()) for request in requests]
        if found := account.excess(_classes_of(pod)) or _narrow(account, options):
            return found
        left = iter(options)
        return [claim if claim.status.allocation else _with_only(claim, left) for claim in claims]

    def excess(self, pod: Pod, allocated: Sequence[tuple[DeviceClaim, Allocation]]) -> Cause | None:
        """Return why the pod may not have its QoS classes and these allocations, if it may not."""
        if not self.limits(pod.metadata.namespace):
            return None
        asked = sum((_devices_of(*each) for each in allocated), _classes_of(pod))
        return self._account(pod.metadata.namespace).excess(asked)

    def status_of(self, quota: ResourceQuota) -> ResourceQuotaStatus:
        """Return a quota's status, which shows the limits that are enforced and no others."""
        spec, used = _enforced(quota.spec), self._account(quota.metadata.namespace).used

        def usage(listed: Iterable[AllowedClasses], per_pod: bool) -> Iterator[AllowedClasses]:
            for each in listed:
                slots = (Slot(canonical(each.name), c.name, per_pod) for c in each.classes)
                yield AllowedClasses(each.name, tuple(QosClass(s.name, used[s]) for s in slots))

        qos = spec.qos_resources
        return ResourceQuotaStatus(
            spec.hard,
            {name: str(used[name.removesuffix(DEVICES)]) for name in spec.hard},
            qos,
            QosQuota(tuple(usage(qos.pod, True)), tuple(usage(qos.container, False))),
        )

    def _replace_quota(self, key: Key, new: Object | None) -> None:
        account = self._accounts.setdefault(key.namespace, _Account())
        account.terms.pop(key.name, None)
        if isinstance(new, ResourceQuota):
            account.terms = dict(sorted((account.terms | {key.name: _limits(new.spec)}).items()))
        if not account.terms:
            del self._accounts[key.namespace]

    def _account(self, namespace: str) -> _Account:
        """Counted on first use."""
        account = self._accounts[namespace]
        if not account.is_counted:
            account.is_counted = True
            for key, view in self._contents(namespace):
                account.hold(key, charge_of(view))
        return account


def charge_of(view: Object | None) -> Charge:
    """Return what a pod or a claim holds that a quota can limit."""
    if isinstance(view, ResourceClaim) and view.status.allocation:
        return _devices_of(view.spec.devices, view.status.allocation)
    if isinstance(view, Pod) and node_of(view):
        return _classes_of(view)
    return Charge()


def _devices_of(claim: DeviceClaim, allocation: Allocation) -> Charge:
    subrequests = {
        name: subrequest
        for request in claim.requests
        for name, subrequest in request.alternatives.items()
    }
    names = (result.request for result in allocation.devices.results)
    return Charge(subrequests[name].device_class_name for name in names if name in subrequests)


def _classes_of(pod: Pod) -> Charge:
    """At both levels, so that asking at the other level is no way round a quota."""
    charge = Charge()
    for subrequest in qos_requests(pod, request_of(pod)):
        for name, count in subrequest.containers:
            charge[Slot(subrequest.resource, name, False)] = count
            charge[Slot(subrequest.resource, name, True)] = 1
    return charge


def _enforced(spec: ResourceQuotaSpec) -> ResourceQuotaSpec:
    if spec.scoped:
        return ResourceQuotaSpec()
    return replace(spec, hard={n: most for n, most in spec.hard.items() if n.endswith(DEVICES)})


def _limits(spec: ResourceQuotaSpec) -> _Limits:
    spec = _enforced(spec)
    limits: dict[str | Slot, int | None] = {
        name.removesuffix(DEVICES): nanos(most) // UNIT for name, most in spec.hard.items()
    }
    restricted = set()
    for listed, per_pod in ((spec.qos_resources.pod, True), (spec.qos_resources.container, False)):
        for each in listed:
            restricted.add((resource := canonical(each.name), per_pod))
            limits |= {Slot(resource, c.name, per_pod): c.capacity or None for c in each.classes}
    return _Limits(limits, frozenset(restricted))


def _excess(
    quota: str, terms: _Limits, item: str | Slot, count: int, used: int, is_least: bool
) -> Cause | None:
    limit = terms.limits.get(item)
    is_restricted = isinstance(item, Slot) and (item.resource, item.per_pod) in terms.restricted
    is_forbidden = is_restricted and item not in terms.limits
    if not is_forbidden and (limit is None or used + count <= limit):
        return None
    what: str | Cause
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


def _fewest(subrequest: RequestedDevices) -> Charge:
    return Charge(
        {
            subrequest.device_class_name: 1
            if subrequest.allocation_mode == "All"
            else subrequest.count or 1
        }
    )


def _least(options: Iterable[_Options]) -> Charge:
    """What these requests take, whichever of their alternatives are chosen."""
    total = Charge()
    for subrequests in options:
        if subrequests:
            total += reduce(and_, map(_fewest, subrequests))
    return total


def _narrow(account: _Account, options: list[_Options]) -> Cause | None:
    """Drop alternatives, in place."""
    is_open = any(
        len(subrequests) > 1 or subrequests[0].allocation_mode == "All"
        for subrequests in options
        if subrequests
    )
    if found := account.excess(_least(options), is_least=is_open):
        return found
    for index, subrequests in enumerate(options):
        if len(subrequests) > 1:
            others = _least(options[:index] + options[index + 1 :])
            excesses = [
                account.excess(others + _fewest(subrequest), is_least=True)
                for subrequest in subrequests
            ]
            if all(excesses):
                return excesses[0]
            subrequests[:] = (
                subrequest
                for subrequest, over in zip(subrequests, excesses, strict=True)
                if not over
            )
    # The search takes first choices where it can. If they exceed a quota together, the later
    # requests give theirs up.
    for subrequests in reversed(options):
        while len(subrequests) > 1:
            firsts, name = _least(each[:1] for each in options), subrequests[0].device_class_name
            if not account.excess(Charge({name: firsts[name]})):
                break
            del subrequests[0]
    return None


def _with_only(claim: ResourceClaim, options: Iterator[_Options]) -> ResourceClaim:
    """Takes the options of the claim's own requests from the iterator."""
    devices = claim.spec.devices
    requests = tuple(
        replace(request, first_available=tuple(s for s in request.first_available if s in left))
        for request, left in zip(devices.requests, options, strict=False)
    )
    if requests == devices.requests:
        return claim
    return replace(claim, spec=replace(claim.spec, devices=replace(devices, requests=requests)))
