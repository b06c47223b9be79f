"""What a pod's claims add to its requests, where their devices take a node's CPU or memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage_schemas.causes import cause
from moorage_schemas.core import NodeAllocatableClaimStatus, Pod
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.demand import Demand, Unmeetable
from moorage_solver.pods.node_allocatable import amounts_of, claim_status, containers_using
from moorage_solver.pods.requests import spare_at_pod_level


def completed(demand: Demand, fleet: Fleet, pod: Pod, claims: Sequence[ResourceClaim]) -> Demand:
    """Add what the allocated claims take, and what the others' amounts depend on.

    Raises `Unmeetable`.
    """
    requests, spare = Counter(dict(demand.requests)), dict(spare_at_pod_level(pod.spec))
    for claim in claims:
        for status in statuses(fleet, pod, [(claim, claim.status.allocation)]):
            users = {each.uid for each in claim.status.reserved_for if each.resource == "pods"}
            if status.mapping and users - {pod.metadata.uid}:
                resource = status.mapping[0].name
                why = cause("claim-not-shareable", claim=claim.metadata.name, resource=resource)
                raise Unmeetable(why, Category.BLOCKED)
            for name, amount in amounts_of([status]):
                if name not in spare:
                    requests[name] += amount
                elif (left := spare[name] - amount) >= 0:
                    spare[name] = left
                else:
                    raise Unmeetable(cause("pod-level-exceeded", resource=name))
    unallocated = (claim for claim in claims if not claim.status.allocation)
    pending = tuple(
        replace(asked, containers=len(containers_using(pod, claim)))
        for asked, claim in zip(demand.claims, unallocated, strict=True)
    )
    amounts = tuple(sorted(requests.items()))
    return replace(demand, claims=pending, requests=amounts, pod_level=tuple(spare.items()))


def statuses(
    fleet: Fleet, pod: Pod, allocations: Iterable[tuple[ResourceClaim, Allocation | None]]
) -> Iterator[NodeAllocatableClaimStatus]:
    """Yield the entries of `nodeAllocatableResourceClaimStatuses` for these allocations."""
    for claim, allocation in sorted(allocations, key=lambda each: each[0].metadata.name):
        results = allocation.devices.results if allocation else ()
        devices = ((r, fleet.published(DeviceId(r.driver, r.pool, r.device))) for r in results)
        specs = [(result, device.spec) for result, device in devices if device]
        if status := claim_status(claim.metadata.name, containers_using(pod, claim), specs):
            yield status
