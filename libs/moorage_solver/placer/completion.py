"""Turns the choice of a node and devices into all that is written down about a placement."""

from collections.abc import Iterable, Sequence

from moorage_schemas.causes import Cause
from moorage_schemas.core import ContainerExtendedResourceRequest, NodeAllocatableClaimStatus, Pod
from moorage_schemas.resource import (
    Allocation,
    DeviceClaim,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
)
from moorage_solver.fleet import node_claims
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.overlay import as_placed
from moorage_solver.inventory.device_view import localities
from moorage_solver.inventory.locality import Locality
from moorage_solver.numa import admission
from moorage_solver.placer import why_there
from moorage_solver.placer.allocation import allocation
from moorage_solver.pods import qos
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.extended import extended_requests
from moorage_solver.pods.placement import ExtendedClaim, Placement
from moorage_solver.ranking.node_choice import Choice
from moorage_solver.search.search import Pick
from moorage_topology.qos import overlaid


def placement(
    fleet: Fleet,
    pod: Pod,
    claims: Sequence[ResourceClaim],
    demand: Demand,
    choice: Choice,
    *,
    aliases: tuple[str, ...],
    policy: str,
    given: Sequence[Allocation] = (),
) -> Placement:
    """Return the placement for a choice. `given` are allocations that somebody else wrote."""
    node, fit, _ = choice
    node_info, classes = fleet.nodes[node], fleet.classes.by_name
    devices = fleet.devices_of(node_info)
    chosen = [(pick, devices[pick.device]) for pick in fit.option.picks]
    allocations = []
    for index, claim in enumerate(claim for claim in claims if not claim.status.allocation):
        own = [(pick, device) for pick, device in chosen if pick.claim == index]
        allocations.append(allocation(claim.spec.devices, claim.metadata.uid, own, node, classes))
    made = None
    if own := [(pick, device) for pick, device in chosen if pick.claim == len(allocations)]:
        made = _extended_claim(fleet, pod, [pick for pick, _ in own])
        allocations.append(allocation(made[0], pod.metadata.uid, own, node, classes))
    account = fleet.numa_accounts.of(node)
    allocations = admission.with_cpus(given or allocations, account)

    details = list(why_there.devices(choice, _places(fleet, demand, choice, aliases)))
    if usage := account.usage():
        details += why_there.zones(allocations, fit.pinned, usage)
    assigned = qos.assigned(pod, overlaid(*node_info.qos_offers)) if demand.qos else None
    if assigned:
        details += why_there.classes(assigned)
    charged: tuple[NodeAllocatableClaimStatus, ...] = ()
    if fleet.has_node_charges:
        fresh = iter(allocations)
        own_claims = [*claims, ResourceClaim()]  # the last is for extended resources
        met = [(claim, claim.status.allocation or next(fresh, None)) for claim in own_claims]
        charged = tuple(node_claims.statuses(fleet, pod, met))
    extended = made and ExtendedClaim(made[0], allocations.pop(), made[1])
    return Placement(
        node,
        tuple(allocations),
        why_there.headline(choice, policy, tuple(details)),
        str(fit.found.alignment.level) if chosen or demand.anchors else "",
        extended,
        fit.pinned.shares() if fit.pinned.taken else (),
        assigned,
        charged,
    )


def over_quota(
    fleet: Fleet, pod: Pod, claims: Sequence[ResourceClaim], placed: Placement
) -> Cause | None:
    """Return why a placement would exceed a quota or a queue's limit, if it would."""
    if not fleet.quotas.restrict(pod):
        return None
    return fleet.quotas.excess(as_placed(pod, placed), allocated(claims, placed))


def allocated(
    claims: Iterable[ResourceClaim], placed: Placement
) -> list[tuple[DeviceClaim, Allocation]]:
    """Return each allocation that a placement makes, with what its claim asks for."""
    specs = (each.spec.devices for each in claims if not each.status.allocation)
    found = list(zip(specs, placed.allocations, strict=True))
    return [*found, (made.spec, made.allocation)] if (made := placed.extended) else found


def _places(
    fleet: Fleet, demand: Demand, choice: Choice, aliases: tuple[str, ...]
) -> list[Locality]:
    """Return where the devices are that count for the pod's alignment."""
    if not choice.fit.found.alignment.level:
        return []
    node_info = fleet.nodes[choice.node]
    own, devices = fleet.device_sets(node_info)[0], fleet.devices_of(node_info)
    every = localities(own, aliases, node_info.layout)
    counted = {devices[p.device].id for p in choice.fit.option.picks if not p.subrequest.admin}
    counted.update(demand.anchors)
    return [every[index] for index, device in enumerate(own.devices) if device.id in counted]


def _extended_claim(
    fleet: Fleet, pod: Pod, picks: Sequence[Pick]
) -> tuple[DeviceClaim, tuple[ContainerExtendedResourceRequest, ...]]:
    subrequests = {pick.subrequest.name: pick.subrequest for pick in picks}
    requests = (
        DeviceRequest(name, ExactRequest(asked.device_class, (), "ExactCount", asked.count or 1))
        for name, asked in subrequests.items()
    )
    mappings = (
        ContainerExtendedResourceRequest(container, request.resource, request.name)
        for request in extended_requests(pod.spec, fleet.classes.by_resource)
        if request.name in subrequests
        for container in request.containers
    )
    return DeviceClaim(tuple(requests)), tuple(mappings)
