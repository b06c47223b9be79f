"""Devices kept for a pod between filter and bind, so that the next pod does not choose them too.

A hold is assumed in this process's fleet, as an overlay's arrivals are. Nothing of it is recorded.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.overlay import Claims, as_allocated, as_placed, assume_claim, assume_pod
from moorage_solver.pods.placement import Placement


@dataclass(frozen=True)
class Hold:
    placement: Placement
    pod: Pod  # as if it were placed
    allocations: dict[Key, Allocation]  # for the claims that the ledger has none for


@dataclass
class _HeldClaim:
    beneath: ResourceClaim
    view: ResourceClaim
    first: Key  # the pod in whose name its devices are held
    pods: set[str] = field(default_factory=set)


class Holds:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._holds: dict[str, Hold] = {}  # by the pod's uid
        self._claims: dict[Key, _HeldClaim] = {}

    def get(self, uid: str) -> Hold | None:
        return self._holds.get(uid)

    def laid_over(self, claims: Claims) -> list[ResourceClaim]:
        """A pod that shares a claim goes where that claim is held."""
        return [self._claims[key].view if key in self._claims else c for key, c in claims.items()]

    def beneath(self, claims: Claims) -> Claims:
        """The reverse: as the ledger has them."""
        return {k: self._claims[k].beneath if k in self._claims else c for k, c in claims.items()}

    def take(self, pod: Pod, claims: Claims, placement: Placement) -> Hold:
        """The placement is one for the claims as `laid_over` gives them."""
        chosen = iter(placement.allocations)
        return self._take(pod, claims, placement, lambda key: next(chosen))

    def restore(self, hold: Hold, claims: Claims) -> None:
        """One that was released a moment ago."""
        self._take(hold.pod, claims, hold.placement, hold.allocations.__getitem__)

    def _take(
        self, pod: Pod, claims: Claims, placement: Placement, chosen: Callable[[Key], Allocation]
    ) -> Hold:
        meta, allocations = pod.metadata, {}
        for key, claim in claims.items():
            if claim.status.allocation:
                continue
            if key not in self._claims:
                view = as_allocated(claim, chosen(key), pod)
                self._claims[key] = _HeldClaim(
                    claim, view, first := Key("Pod", meta.namespace, meta.name)
                )
                assume_claim(self._fleet, first, view, 1)
            held = self._claims[key]
            held.pods.add(meta.uid)
            assert held.view.status.allocation
            allocations[key] = held.view.status.allocation
        assume_pod(self._fleet, placed := as_placed(pod, placement), 1)
        hold = self._holds[meta.uid] = Hold(placement, placed, allocations)
        return hold

    def release(self, uid: str) -> bool:
        """Tells whether the pod had a hold."""
        hold = self._holds.pop(uid, None)
        if hold is None:
            return False
        assume_pod(self._fleet, hold.pod, -1)
        for key in hold.allocations:
            if held := self._claims.get(key):
                held.pods.discard(uid)
                if not held.pods:
                    self.drop_claim(key)
        return True

    def drop_claim(self, key: Key) -> None:
        """For a claim that the ledger has allocated or lost, whoever holds it."""
        if held := self._claims.pop(key, None):
            assume_claim(self._fleet, held.first, held.view, -1)
