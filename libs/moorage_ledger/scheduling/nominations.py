"""What others owe to a pod or a gang for which nodes are held, beyond keeping off those nodes."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from moorage_ledger.scheduling import waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Member, Placements
from moorage_solver.placer.placer import Waiver
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import claim_keys, nominee_of, priority_of, reserved_node


class _Nominee(NamedTuple):
    key: Key
    members: list[Member]  # each with its held node as the only one
    is_starved: bool


def objection(
    state: State,
    members: Sequence[Member],
    placements: Placements,
    victims: Collection[EvictionUnit] = (),
) -> Unplaced | None:
    """Return why placements would take what a nominee is waiting for, if they would.

    Closing a node keeps neither network-attached devices nor quota for its nominee. This does.
    """
    fleet, pod = state.fleet, members[0].pod
    if not fleet.nominations:
        return None
    allocations = (each for placed in placements.values() for each in placed.allocations)
    results = (result for each in allocations for result in each.devices.results)
    devices = (fleet.published(DeviceId(r.driver, r.pool, r.device)) for r in results)
    network = {each.id for each in devices if each and fleet.is_network_attached(each)}
    limited = pod.metadata.namespace if fleet.quotas.limits(pod.metadata.namespace) else None
    rank = min(priority_of(each.pod) for each in members if each.key in placements)
    if any(nomination.nominee == nominee_of(pod) for nomination in fleet.nominations):
        rank += 1  # nominees of one priority let each other by, or each would wait for the other
    for nominee in _nominees(state, nominee_of(pod), rank) if network or limited else ():
        wanted = any(network & fleet.network_candidates(each) for each in _demands(state, nominee))
        if not (wanted or nominee.key.namespace == limited):
            continue
        if _is_displaced(state, nominee, members, placements, victims, unless_it_fits=wanted):
            why = cause("takes-held-devices" if wanted else "takes-held-quota", nominee=nominee.key)
            return Unplaced(why, None, Category.HELD.value)
    return None


def fits_beside(state: State, key: Key, gang: Gang) -> bool:
    """Tell whether others' victims will leave it room too, so that it need evict nobody itself."""
    fleet, priority = state.fleet, min(priority_of(each.pod) for each in gang.members)
    if any(nomination.nominee == key for nomination in fleet.nominations):
        return False
    nominees = _nominees(state, key, priority)
    if all(each.is_starved for each in nominees):
        return False
    with overlay(fleet, gang.kept) as what_if:
        _see_off(state, what_if, nominees)
        unplaced = (
            each for each in nominees if each.is_starved or not _arrives(state, what_if, each)
        )
        closed = {reserved_node(member.pod) for each in unplaced for member in each.members}
        scope = frozenset(fleet.nodes.keys() - closed) if closed else None
        passing = Gang(state.placer, gang.members, gang.constraints, Waiver(nominations=True))
        return passing.place(scope) is not None


def is_reservation(state: State, pod: Key) -> bool:
    """Tell whether a pod's node is held because its gang is starved, and not for a preemption."""
    why = waiting.recorded(state, pod)
    return why is not None and why.code in ("reserved", "reserved-earlier")


def _nominees(state: State, own: Key, rank: int) -> list[_Nominee]:
    """Return the other nominees of this priority or a higher one."""
    keys = {each.nominee for each in state.fleet.nominations if each.priority >= rank} - {own}
    nominees = []
    for key in sorted(keys):
        pods = sorted(state.gangs[key].waiting) if key in state.gangs else [key]
        views = ((each, state.objects[each].view) for each in pods)
        members = [
            _member(state, k, v) for k, v in views if isinstance(v, Pod) and reserved_node(v)
        ]
        nominees.append(_Nominee(key, members, is_reservation(state, members[0].key)))
    return nominees


def _member(state: State, key: Key, pod: Pod) -> Member:
    views = ((each, state.objects[each].view) for each in claim_keys(pod) if each in state.objects)
    claims = {each: view for each, view in views if isinstance(view, ResourceClaim)}
    return Member(key, pod, claims, frozenset([reserved_node(pod)]))


def _demands(state: State, nominee: _Nominee) -> set[Demand]:
    found = (state.placer.demand(each.pod, list(each.claims.values())) for each in nominee.members)
    return {each for each in found if isinstance(each, Demand)}


def _is_displaced(
    state: State,
    nominee: _Nominee,
    members: Sequence[Member],
    placements: Placements,
    victims: Iterable[EvictionUnit],
    *,
    unless_it_fits: bool,
) -> bool:
    """`unless_it_fits` is the answer for a nominee that would not fit yet in any case."""
    if nominee.is_starved:
        return unless_it_fits
    with overlay(state.fleet) as what_if:
        _see_off(state, what_if, [nominee])
        for unit in victims:
            what_if.depart(unit.pods)
        if not _arrives(state, what_if, nominee):
            return unless_it_fits
        what_if.undo_arrivals()
        by_key = {each.key: each for each in members}
        for key, placement in placements.items():
            what_if.arrive(key, by_key[key].pod, by_key[key].claims, placement)
        return not _arrives(state, what_if, nominee)


def _see_off(state: State, what_if: Overlay, nominees: Iterable[_Nominee]) -> None:
    """Suppose that all pods have gone that are being deleted where a nominee's victims may be."""
    fleet = state.fleet
    pods = fleet.network_users()
    for node in {reserved_node(each.pod) for nominee in nominees for each in nominee.members}:
        pods |= fleet.in_the_way(node)
    leaving = (item for item in pods.items() if item[1].metadata.deletion_timestamp)
    for unit in fleet.placed_pods.units(leaving):
        what_if.depart(unit.pods)


def _arrives(state: State, what_if: Overlay, nominee: _Nominee) -> bool:
    for key, pod, claims, nodes, _ in nominee.members:
        placement = state.placer.place(pod, what_if.laid_over(claims), within=nodes, explains=False)
        if not isinstance(placement, Placement):
            return False
        what_if.arrive(key, pod, claims, placement)
    return True
