"""Holds pods to the ResourceQuotas of their namespaces, and to the limits of their queues."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_

from msgspec.structs import replace

from moorage_schemas.causes import Cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.quantity import UNIT
from moorage_schemas.quota import DEVICES, ResourceQuota, ResourceQuotaStatus
from moorage_schemas.resource import Allocation, DeviceClaim, RequestedDevices, ResourceClaim
from moorage_solver.fleet import quota_accounts
from moorage_solver.fleet.quota_accounts import Charge, QuotaAccount, Requested, charge_of
from moorage_solver.pods.demand import Classes
from moorage_solver.queues.amounts import Tally, asked_by
from moorage_solver.queues.books import Books
from moorage_topology.compute import CPU_CLASS, MEMORY_CLASS

Contents = Callable[[str], Iterable[tuple[Key, Object]]]  # a namespace's objects as they stand
_Options = list[RequestedDevices]  # the ways that are left to meet one request, best first


class Quotas:
    """Each namespace's account. A namespace with no quota is not counted at all."""

    def __init__(self, contents: Contents, classes: Classes, queues: Books) -> None:
        self._contents, self._classes, self._queues = contents, classes, queues
        self._accounts: dict[str, QuotaAccount] = {}

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object."""
        if key.kind == "ResourceQuota":
            account = self._accounts.setdefault(key.namespace, QuotaAccount(self._classes))
            account.limit(key.name, new.spec if isinstance(new, ResourceQuota) else None)
            if not account.terms:
                del self._accounts[key.namespace]
        elif key.namespace in self._accounts and key.kind in ("Pod", "ResourceClaim"):
            self._account(key.namespace).hold(key, charge_of(new))

    def assume(self, view: Object, sign: int, user: Pod | None = None) -> None:
        """Count what a pod or a claim would hold, or with -1 stop counting it.

        A claim counts towards the limits of its `user`'s queue.
        """
        if self.limits(namespace := view.metadata.namespace):
            used = self._account(namespace).used
            for item, count in charge_of(view).items():
                used[item] += sign * count
        user, queues = view if isinstance(view, Pod) else user, self._queues
        if user and queues.has_limits(user):
            if isinstance(view, ResourceClaim) and (allocation := view.status.allocation):
                queues.suppose(
                    user, queues.measurer.of_allocation(view.spec.devices, allocation), sign
                )
            elif view is user:
                queues.suppose(user, queues.measurer.of_pod(user), sign)

    def limits(self, namespace: str) -> bool:
        """Tell whether the namespace has a quota."""
        return namespace in self._accounts

    def restrict(self, pod: Pod) -> bool:
        """Tell whether any quota or limit applies to a pod."""
        return pod.metadata.namespace in self._accounts or self._queues.has_limits(pod)

    def are_shared(self, one: Pod, other: Pod) -> bool:
        """Tell whether two pods count towards the same quota or limit."""
        namespace = one.metadata.namespace
        if namespace == other.metadata.namespace and self.limits(namespace):
            return True
        if not self._queues:
            return False
        ours, theirs = self._queues.account_of(one).path, self._queues.account_of(other).path
        return any(account.limit and account in theirs for account in ours)

    def keys_in(self, namespace: str) -> list[Key]:
        """Return the namespace's quotas."""
        account = self._accounts.get(namespace)
        return [Key("ResourceQuota", namespace, name) for name in account.terms] if account else []

    def narrowed(self, pod: Pod, claims: Sequence[ResourceClaim]) -> list[ResourceClaim] | Cause:
        """Return the claims, less the alternatives that quotas and limits leave no room for."""
        if not self.restrict(pod):
            return list(claims)
        options = _options(claims)
        judge = self._judge(pod, options)
        if found := judge.excess(quota_accounts.of_pod(pod)) or _narrow(judge, options):
            return found
        left = iter(options)
        return [claim if claim.status.allocation else _with_only(claim, left) for claim in claims]

    def shortfall(self, pods: Sequence[Pod], claims: Iterable[ResourceClaim]) -> Cause | None:
        """Return why some pods of one queue could not all be placed, wherever they went."""
        if not self.restrict(pods[0]):
            return None
        options = _options(claims)
        asked = sum(map(quota_accounts.of_pod, pods), _least(options))
        return self._judge(pods[0], options).excess(asked, is_least=True)

    def excess(self, pod: Pod, allocated: Sequence[tuple[DeviceClaim, Allocation]]) -> Cause | None:
        """Return why a pod, as it would be once placed, may not have these allocations."""
        if self.limits(namespace := pod.metadata.namespace):
            devices = (quota_accounts.of_allocation(*each) for each in allocated)
            if found := self._account(namespace).excess(sum(devices, quota_accounts.of_pod(pod))):
                return found
        if not (queues := self._queues).has_limits(pod):
            return None
        amounts = (queues.measurer.of_allocation(*each) for each in allocated)
        return queues.excess(queues.account_of(pod), sum(amounts, queues.measurer.of_pod(pod)))

    def status_of(self, quota: ResourceQuota) -> ResourceQuotaStatus:
        """Return a quota's status."""
        return self._account(quota.metadata.namespace).status_of(quota.spec)

    def _judge(self, pod: Pod, options: list[_Options]) -> "_Judge":
        namespace = pod.metadata.namespace
        account = self._account(namespace) if self.limits(namespace) else None
        return _Judge(pod, options, account, self._queues)

    def _account(self, namespace: str) -> QuotaAccount:
        """Return a namespace's account, which is counted on first use."""
        account = self._accounts[namespace]
        if not account.is_counted:
            account.is_counted = True
            for key, view in self._contents(namespace):
                account.hold(key, charge_of(view))
        return account


class _Judge:
    """Judges what a pod asks for, before its devices are known."""

    def __init__(
        self, pod: Pod, options: list[_Options], account: QuotaAccount | None, queues: Books
    ) -> None:
        self._pod, self._account, self._queues = pod, account, queues
        # A queue counts these by parts, or not at all, so only a placement tells.
        self._unknown = {CPU_CLASS, MEMORY_CLASS} | {
            each.device_class_name
            for alternatives in options
            for each in alternatives
            if asked_by(each).total() < UNIT
        }

    def excess(self, asked: Charge, *, is_least: bool = False) -> Cause | None:
        if self._account and (found := self._account.excess(asked, is_least=is_least)):
            return found
        if not self._queues.has_limits(self._pod):
            return None
        amounts = Tally()
        for item, count in asked.items():
            if isinstance(item, Requested):
                amounts[self._queues.measurer.resource(item.key)] += count
            elif isinstance(item, str) and item not in self._unknown:
                amounts[item + DEVICES] += count * UNIT
        return self._queues.excess(self._queues.account_of(self._pod), amounts)


def _options(claims: Iterable[ResourceClaim]) -> list[_Options]:
    pending = (claim for claim in claims if not claim.status.allocation)
    requests = (request for claim in pending for request in claim.spec.devices.requests)
    return [list(request.alternatives.values()) for request in requests]


def _fewest(subrequest: RequestedDevices) -> Charge:
    count = 1 if subrequest.allocation_mode == "All" else subrequest.count or 1
    charge = Charge({subrequest.device_class_name: count})
    if subrequest.device_class_name in (CPU_CLASS, MEMORY_CLASS):
        charge.update({Requested(key): amount for key, amount in asked_by(subrequest).items()})
    return charge


def _least(options: Iterable[_Options]) -> Charge:
    """Return what these requests take, whichever of their alternatives are chosen."""
    total = Charge()
    for subrequests in options:
        if subrequests:
            total += reduce(and_, map(_fewest, subrequests))
    return total


def _narrow(judge: _Judge, options: list[_Options]) -> Cause | None:
    """Drop from `options` the alternatives that exceed a quota. Return why if none is left."""
    is_open = any(
        len(subrequests) > 1 or subrequests[0].allocation_mode == "All"
        for subrequests in options
        if subrequests
    )
    if found := judge.excess(_least(options), is_least=is_open):
        return found
    for index, subrequests in enumerate(options):
        if len(subrequests) > 1:
            others = _least(options[:index] + options[index + 1 :])
            excesses = [
                judge.excess(others + _fewest(subrequest), is_least=True)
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
            if not judge.excess(Charge({name: firsts[name]})):
                break
            del subrequests[0]
    return None


def _with_only(claim: ResourceClaim, options: Iterator[_Options]) -> ResourceClaim:
    """Return the claim with only the alternatives that are left, taken next from `options`."""
    devices = claim.spec.devices
    requests = tuple(
        replace(request, first_available=tuple(s for s in request.first_available if s in left))
        for request, left in zip(devices.requests, options, strict=False)
    )
    if requests == devices.requests:
        return claim
    return replace(claim, spec=replace(claim.spec, devices=replace(devices, requests=requests)))
