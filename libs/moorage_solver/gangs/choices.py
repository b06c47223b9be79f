"""Goes back on the devices that a member would take alone, for the sake of other members."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from moorage_schemas.causes import cause
from moorage_schemas.core import Pod
from moorage_schemas.resource import ResourceClaim
from moorage_solver.devices import DeviceId
from moorage_solver.effort import PLACING
from moorage_solver.fleet.overlay import Overlay
from moorage_solver.gangs.members import Member, Placements
from moorage_solver.placer.completion import over_quota
from moorage_solver.placer.placer import Placer, Waiver
from moorage_solver.pods.demand import Demand, Subrequest
from moorage_solver.pods.placement import Placement

_MOST_WAYS = 64  # sets of devices that are left out, for one pod on one node


def together(
    placer: Placer, what_if: Overlay, members: Sequence[Member], node: str, waiver: Waiver
) -> Placements | None:
    """Place members on one node, with one search for all of their claims, which none shares.

    Those that fit have arrived in the overlay, even if the rest do not.
    """
    claims = [what_if.laid_over(member.claims) for member in members]
    found = (
        placer.demand(m.pod, own, waiver=waiver) for m, own in zip(members, claims, strict=True)
    )
    demands = [each for each in found if isinstance(each, Demand) and not each.extended]
    if len(demands) < len(members):
        return None
    asked = tuple(chain.from_iterable(demand.claims for demand in demands))
    joint = replace(demands[0], claims=asked, align="none", anchors=())
    if (all_of_them := placer.place_as(joint, members[0].pod, [*chain(*claims)], node)) is None:
        return None
    allocations, placements = iter(all_of_them.allocations), {}
    for member, own, demand in zip(members, claims, demands, strict=True):
        share = [*islice(allocations, len(demand.claims))]
        placement = placer.check(member.pod, own, node, share, vetted=False)
        if not isinstance(placement, Placement):
            return None
        if over_quota(placer.fleet, member.pod, own, placement):
            return None
        what_if.arrive(member.key, member.pod, member.claims, placement)
        placements[member.key] = placement
    return placements


def each_way(
    placer: Placer, pod: Pod, claims: Sequence[ResourceClaim], node: str, waiver: Waiver
) -> Iterator[Placement]:
    """Yield a pod's placement on a node, and then those without some devices that others may need.

    These are the devices that other nodes reach too, or in a claim that has alternatives. The
    fleet must be as it was whenever the next is asked for.
    """
    best = placer.place(pod, claims, within=(node,), explains=False, waiver=waiver)
    demand = placer.demand(pod, claims, waiver=waiver)
    if not isinstance(best, Placement) or not isinstance(demand, Demand):
        return
    fleet = placer.fleet
    devices = fleet.devices_of(fleet.nodes[node])
    has_choice = any(len(request) > 1 for claim in demand.claims for request in claim.requests)
    bit_of = {
        device.id: 1 << at
        for at, device in enumerate(devices)
        if has_choice or fleet.is_network_attached(device)
    }
    waiting, tried, given = deque([(0, best)]), {0}, set[frozenset[DeviceId]]()
    while waiting:
        left_out, placement = waiting.popleft()
        results = (each for one in placement.allocations for each in one.devices.results)
        taken = frozenset(DeviceId(each.driver, each.pool, each.device) for each in results)
        if taken not in given and not over_quota(fleet, pod, claims, placement):
            given.add(taken)
            yield as_chosen(placement)
        for mask in sorted({left_out | bit_of.get(device, 0) for device in taken} - tried):
            tried.add(mask)
            if len(tried) > _MOST_WAYS or not placer.effort.spend(PLACING):
                return
            other = placer.place_as(_without(demand, mask), pod, claims, node)
            if other:
                waiting.append((mask, other))


def as_chosen(placement: Placement) -> Placement:
    """Return a placement on a node that was chosen for the gang, which is not its only one."""
    why = placement.cause
    if why.code != "placed-on-only-node":
        return placement
    chosen = cause("placed-as-chosen", node=placement.node, details=why.details)
    return replace(placement, cause=chosen)


def _without(demand: Demand, devices: int) -> Demand:
    def narrowed(request: tuple[Subrequest, ...]) -> tuple[Subrequest, ...]:
        # One that asks for all devices would otherwise make do with the rest.
        return tuple(replace(each, only=~devices) if each.count else each for each in request)

    claims = (replace(c, requests=tuple(map(narrowed, c.requests))) for c in demand.claims)
    return replace(demand, claims=tuple(claims))
