"""The fleet as it would be with some pods placed, or others gone. All of it is undone."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import to_builtins
from msgspec.structs import replace

from moorage_schemas.core import Pod
from moorage_schemas.meta import Condition, Key, Object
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
from moorage_solver.pods.standing import claim_keys, gang_of

Claims = dict[Key, ResourceClaim]

_SCHEDULED = (Condition("PodScheduled", "True"),)


class Overlay:
    """Arrivals are undone last first. Departures are undone in any order, once no arrival is left.

    A departure frees no quota: nobody is evicted so that another pod gets under one.
    """

    def __init__(self, fleet: Fleet, kept: frozenset[Key]) -> None:
        self._fleet = fleet
        self._kept = kept
        self._arrived: list[list[tuple[Key, Object]]] = []
        self._allocated: Claims = {}  # by the made-up key
        self._absent: dict[str, tuple[Key, Pod]] = {}  # by uid
        self._freed: Claims = {}  # with their pods
        self._deallocated: Claims = {}

    def laid_over(self, claims: Claims) -> list[ResourceClaim]:
        """A pod that shares a claim goes where an earlier arrival has had it allocated."""
        return [self._allocated.get(_made_up(key), claim) for key, claim in claims.items()]

    def arrive(self, key: Key, pod: Pod, claims: Claims, placement: Placement) -> None:
        """The placement is one for the claims as `laid_over` gives them."""
        added: list[tuple[Key, Object]] = [(_made_up(key), as_placed(pod, placement))]
        fresh = iter(placement.allocations)
        for claim_key, claim in zip(claims, self.laid_over(claims), strict=True):
            if not claim.status.allocation:
                self._allocated[_made_up(claim_key)] = view = as_allocated(claim, next(fresh), pod)
                added.append((_made_up(claim_key), view))
        if made := placement.extended:
            claim = ResourceClaim(metadata=pod.metadata, spec=ResourceClaimSpec(made.spec))
            own = Key("ResourceClaim", key.namespace, f"{key.name} (extended, tried)")
            added.append((own, as_allocated(claim, made.allocation, pod)))
        for each, arrival in added:
            self._fleet.replace(each, None, arrival)
            self._fleet.quotas.replace(each, None, arrival)
        self._arrived.append(added)

    def undo_arrivals(self, keep: int = 0) -> None:
        while len(self._arrived) > keep:
            for key, view in self._arrived.pop():
                self._fleet.replace(key, view, None)
                self._fleet.quotas.replace(key, view, None)
                self._allocated.pop(key, None)

    def depart(self, pods: Mapping[Key, Pod]) -> list[Key]:
        """With the claims that nobody else uses. Gives the pods that were not absent already."""
        going = {
            key: pod for key, pod in pods.items() if pod.metadata.uid not in self._fleet.absent
        }
        for key, pod in going.items():
            self._absent[pod.metadata.uid] = key, pod
            self._fleet.absent.add(pod.metadata.uid)
            self._fleet.replace(key, pod, None)
        for pod in going.values():
            for key in claim_keys(pod):
                claim = self._fleet.claims.get(key)
                if claim and key not in self._kept and self._is_deserted(claim, pod):
                    self._freed[key] = claim
                    self._fleet.replace(key, claim, None)
        return list(going)

    def deallocate(self, claims: Claims) -> None:
        """Free these allocated claims until the trial ends."""
        for key, claim in claims.items():
            self._deallocated[key] = claim
            self._fleet.replace(key, claim, None)
            self._fleet.quotas.replace(key, claim, None)

    def come_back(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if absent := self._absent.pop(pod.metadata.uid, None):
                self._fleet.absent.remove(pod.metadata.uid)
                self._fleet.replace(absent[0], None, pod)
                for key in claim_keys(pod):
                    if claim := self._freed.pop(key, None):
                        self._fleet.replace(key, None, claim)

    def undo(self) -> None:
        self.undo_arrivals()
        self.come_back([pod for _, pod in self._absent.values()])
        while self._deallocated:
            key, claim = self._deallocated.popitem()
            self._fleet.replace(key, None, claim)
            self._fleet.quotas.replace(key, None, claim)

    def _is_deserted(self, claim: ResourceClaim, pod: Pod) -> bool:
        consumers = claim.status.reserved_for
        uids = [each.uid for each in consumers if each.resource != "podgroups"]
        # A PodGroup stands for those of its pods that the list has no room for.
        if len(uids) < len(consumers) == MAX_CONSUMERS and (gang := gang_of(pod)):
            uids += (each.metadata.uid for each in self._fleet.placed_pods.gangs[gang].values())
        return pod.metadata.uid in uids and self._fleet.absent.issuperset(uids)


@contextmanager
def overlay(fleet: Fleet, kept: frozenset[Key] = frozenset()) -> Iterator[Overlay]:
    """`kept` are claims that stay allocated whoever departs."""
    what_if = Overlay(fleet, kept)
    fleet.overlays += 1
    try:
        yield what_if
    finally:
        what_if.undo()
        fleet.overlays -= 1


def as_placed(pod: Pod, placement: Placement) -> Pod:
    status = replace(
        pod.status,
        conditions=_SCHEDULED,
        numa_zones=placement.numa_zones,
        node_allocatable_resource_claim_statuses=to_builtins(placement.node_allocatable) or None,
    )
    return replace(pod, spec=replace(pod.spec, node_name=placement.node), status=status)


def as_allocated(claim: ResourceClaim, allocation: Allocation, pod: Pod) -> ResourceClaim:
    consumer = Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)
    return replace(claim, status=ResourceClaimStatus(allocation, (consumer,)))


def _made_up(key: Key) -> Key:
    return Key(key.kind, key.namespace, f"{key.name} (tried)")
