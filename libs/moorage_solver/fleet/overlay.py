"""The one way to ask "what if?": the fleet with some pods placed, or others gone.

An overlay changes only what is counted: requests, devices, quotas and NUMA accounts. The fleet's
record of pods and claims stays true, so a supposed pod is nobody's victim and has no name of its
own. Counts commute, so a supposition can be taken back after the real fleet has changed.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import to_builtins
from msgspec.structs import replace

from moorage_schemas.core import ExtendedResourceClaimStatus, Pod
from moorage_schemas.meta import Condition, Key
from moorage_schemas.resource import (
    MAX_CONSUMERS,
    Allocation,
    Consumer,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimStatus,
)
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.placement import Placement
from moorage_solver.pods.standing import claim_keys, gang_of, node_of
from moorage_topology.compute import shares_of
from moorage_topology.kubelet.state import Admitted

Claims = dict[Key, ResourceClaim]

_SCHEDULED = (Condition("PodScheduled", "True"),)


class Overlay:
    """Suppositions about a fleet, all of which `undo` takes back.

    Arrivals are undone last first, and departures in any order. A departure frees no quota, and a
    restart does.
    """

    def __init__(self, fleet: Fleet, kept: frozenset[Key]) -> None:
        self._fleet = fleet
        self._kept = kept
        self._arrived: list[tuple[Key, Pod, Claims]] = []
        self._allocated: Claims = {}  # by those arrivals
        self._absent: dict[Key, Pod] = {}
        self._freed: set[Key] = set()  # claims, with their pods
        self._deallocated: list[Key] = []
        # Pods and claims that count against no quota meanwhile, each with the pod that it is for.
        self._uncharged: list[tuple[Pod | ResourceClaim, Pod]] = []

    @property
    def arrivals(self) -> int:
        """How many pods have arrived."""
        return len(self._arrived)

    def laid_over(self, claims: Claims) -> list[ResourceClaim]:
        """Return a pod's claims, with those that an earlier arrival shares as it allocated them."""
        return [self._allocated.get(key, claim) for key, claim in claims.items()]

    def arrive(self, key: Key, pod: Pod, claims: Claims, placement: Placement) -> None:
        """Suppose that a pod is placed. The placement is for its claims as `laid_over` has them."""
        fresh, allocated = iter(placement.allocations), {}
        for claim_key, claim in zip(claims, self.laid_over(claims), strict=True):
            if not claim.status.allocation:
                allocated[claim_key] = as_allocated(claim, next(fresh), pod)
        if made := placement.extended:  # that claim does not exist yet, so the pod stands for it
            claim = ResourceClaim(metadata=pod.metadata, spec=ResourceClaimSpec(made.spec))
            allocated[key] = as_allocated(claim, made.allocation, pod)
        self._arrived.append(arrival := (key, as_placed(pod, placement), allocated))
        self._allocated |= allocated
        self._count(*arrival, 1)

    def undo_arrivals(self, keep: int = 0) -> None:
        """Take back all arrivals but the first `keep`."""
        while len(self._arrived) > keep:
            key, pod, allocated = self._arrived.pop()
            self._count(key, pod, allocated, -1)
            for claim_key in allocated:
                del self._allocated[claim_key]

    def depart(self, pods: Mapping[Key, Pod]) -> None:
        """Suppose that placed pods have gone, and with them the claims that nobody else uses."""
        going = {key: pod for key, pod in pods.items() if key not in self._fleet.absent}
        for key, pod in going.items():
            self._absent[key] = pod
            self._show_pod(key, pod, -1)
        for pod in going.values():
            for key in claim_keys(pod):
                is_held = self._fleet.is_allocated(key) and key not in self._kept
                if is_held and self._is_deserted(self._fleet.claims[key], pod):
                    self._freed.add(key)
                    self._show_claim(key, -1)

    def restart(self, pods: Mapping[Key, Pod]) -> None:
        """Suppose that placed pods have gone to be made anew, and so have their quota back too."""
        going = [pod for key, pod in pods.items() if key not in self._fleet.absent]
        users = {key: pod for pod in going for key in claim_keys(pod) if key not in self._freed}
        self.depart(pods)
        uncharged: list[tuple[Pod | ResourceClaim, Pod]] = [(pod, pod) for pod in going]
        uncharged += ((self._fleet.claims[key], users[key]) for key in users.keys() & self._freed)
        for view, user in uncharged:
            self._fleet.quotas.assume(view, -1, user)
        self._uncharged += uncharged

    def come_back(self, pods: Iterable[Key]) -> None:
        """Take back the departure of these pods, if this overlay supposed it."""
        for key in pods:
            if pod := self._absent.pop(key, None):
                self._show_pod(key, pod, 1)
                for claim_key in claim_keys(pod):
                    if claim_key in self._freed:
                        self._freed.remove(claim_key)
                        self._show_claim(claim_key, 1)

    def deallocate(self, claims: Iterable[Key]) -> None:
        """Suppose that allocated claims are cleared, whoever uses them."""
        for key in filter(self._fleet.is_allocated, claims):
            self._deallocated.append(key)
            self._show_claim(key, -1)
            self._fleet.quotas.assume(self._fleet.claims[key], -1)

    def undo(self) -> None:
        """Take everything back."""
        self.undo_arrivals()
        self.come_back(list(self._absent))
        while self._uncharged:
            view, user = self._uncharged.pop()
            self._fleet.quotas.assume(view, 1, user)
        while self._deallocated:
            self._show_claim(key := self._deallocated.pop(), 1)
            self._fleet.quotas.assume(self._fleet.claims[key], 1)

    def _count(self, key: Key, pod: Pod, allocated: Claims, sign: int) -> None:
        assume_pod(self._fleet, pod, sign)
        for claim in allocated.values():
            assume_claim(self._fleet, key, claim, sign, pod)

    def _show_pod(self, key: Key, pod: Pod, sign: int) -> None:
        fleet = self._fleet
        if sign > 0:
            fleet.absent.remove(key)
        else:
            fleet.absent.add(key)
        if (account := fleet.numa_accounts.of(node_of(pod))).nrt:
            account.set_absent((key.namespace, key.name), is_absent=sign < 0)
        fleet.count_pod(pod, sign)

    def _show_claim(self, key: Key, sign: int) -> None:
        fleet, claim = self._fleet, self._fleet.claims[key]
        if sign > 0:
            fleet.absent.remove(key)
        else:
            fleet.absent.add(key)
        fleet.count_devices(key, claim, sign)
        if fleet.numa_accounts.topologies:
            old, new = (None, claim) if sign > 0 else (claim, None)
            for node in sorted(fleet.numa_accounts.replace(key, old, new)):
                fleet.follow_account(node)

    def _is_deserted(self, claim: ResourceClaim, pod: Pod) -> bool:
        placed, consumers = self._fleet.placed_pods, claim.status.reserved_for
        namespace = pod.metadata.namespace
        users = {
            c.uid: Key("Pod", namespace, c.name) for c in consumers if c.resource != "podgroups"
        }
        # A PodGroup stands for those of its pods that the list has no room for.
        if len(users) < len(consumers) == MAX_CONSUMERS and (gang := gang_of(pod)):
            users |= {member.metadata.uid: key for key, member in placed.gangs[gang].items()}
        return pod.metadata.uid in users and all(
            key in self._fleet.absent and placed.pods[key].metadata.uid == uid
            for uid, key in users.items()
        )


@contextmanager
def overlay(fleet: Fleet, kept: frozenset[Key] = frozenset()) -> Iterator[Overlay]:
    """Open an overlay, during which the real fleet must not change. Overlays may nest.

    `kept` are claims that stay allocated whoever departs.
    """
    what_if = Overlay(fleet, kept)
    fleet.overlays += 1
    try:
        yield what_if
    finally:
        what_if.undo()
        fleet.overlays -= 1


def assume_pod(fleet: Fleet, pod: Pod, sign: int) -> None:
    """Count a pod from `as_placed`, or with -1 stop counting it. The fleet may change between."""
    if pod.status.numa_zones:
        fleet.numa_accounts.assume(node_of(pod), Admitted.of(pod.status.numa_zones), sign)
    fleet.count_pod(pod, sign)
    fleet.quotas.assume(pod, sign)


def assume_claim(
    fleet: Fleet, pod: Key, claim: ResourceClaim, sign: int, user: Pod | None = None
) -> None:
    """Count a claim from `as_allocated` in its pod's name, or with -1 stop counting it."""
    assert claim.status.allocation
    for share in shares_of(claim.status.allocation):
        fleet.numa_accounts.assume(share.result.pool, share, sign)
        fleet.follow_account(share.result.pool)
    fleet.count_devices(pod, claim, sign)
    fleet.quotas.assume(claim, sign, user)


def as_placed(pod: Pod, placement: Placement) -> Pod:
    """Return the pod as it will be once the placement is written."""
    status = replace(
        pod.status,
        conditions=_SCHEDULED,
        numa_zones=placement.numa_zones,
        node_allocatable_resource_claim_statuses=to_builtins(placement.node_allocatable) or None,
    )
    if made := placement.extended:
        served = ExtendedResourceClaimStatus(request_mappings=made.mappings)
        status = replace(status, extended_resource_claim_status=served)
    return replace(pod, spec=replace(pod.spec, node_name=placement.node), status=status)


def as_allocated(claim: ResourceClaim, allocation: Allocation, pod: Pod) -> ResourceClaim:
    """Return the claim as it will be once it is allocated for the pod."""
    consumer = Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)
    return replace(claim, status=ResourceClaimStatus(allocation, (consumer,)))
