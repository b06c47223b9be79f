"""What others owe to a pod or a gang for which nodes are held, beyond keeping off those nodes."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.gang import Gang, Member, Placements
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import (
    claim_keys,
    display_name,
    nominee_of,
    priority_of,
    reserved_node,
)

DRAINING = "draining "  # starts the cause of a pod whose node is held with no eviction

_HIGHEST = 2**31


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
    """Closing a node keeps neither network-attached devices nor quota for its holder. This does."""
    fleet, pod = state.fleet, members[0].pod
    if not fleet.nominations:
        return None
    allocations = (each for seat in placements.values() for each in seat.allocations)
    results = (result for each in allocations for result in each.devices.results)
    devices = (fleet.published(DeviceId(r.driver, r.pool, r.device)) for r in results)
    network = {each.id for each in devices if each and fleet.is_network_attached(each)}
    limited = pod.metadata.namespace if fleet.quotas.limits(pod.metadata.namespace) else None
    # Holders of one priority let each other by, or each would wait for the other.
    holds = any(nomination.nominee == nominee_of(pod) for nomination in fleet.nominations)
    rank = min(priority_of(each.pod) for each in members if each.key in placements) + holds
    for nominee in _nominees(state, nominee_of(pod), rank) if network or limited else ():
        wanted = any(network & fleet.network_candidates(each) for each in _demands(state, nominee))
        if not (wanted or nominee.key.namespace == limited):
            continue
        if _is_displaced(state, nominee, members, placements, victims, unless_seated=wanted):
            what = "network-attached devices" if wanted else "quota"
            cause = f"{what} held for {display_name(nominee.key)}"
            return Unplaced(cause, f"It would take {cause}.", None, Category.HELD.value)
    return None


def fits_beside(state: State, key: Key, gang: Gang) -> bool:
    """Whether others' victims will leave it room too, so that it need evict nobody itself."""
    fleet, priority = state.fleet, min(priority_of(each.pod) for each in gang.members)
    if any(nomination.nominee == key for nomination in fleet.nominations):
        return False
    holders = _nominees(state, key, priority)
    if all(each.is_starved for each in holders):
        return False
    with overlay(fleet, gang.kept) as what_if:
        _see_off(state, what_if, holders)
        unseated = (each for each in holders if each.is_starved or not _seat(state, what_if, each))
        closed = {reserved_node(member.pod) for each in unseated for member in each.members}
        scope = frozenset(fleet.nodes.keys() - closed) if closed else None
        passing = [each._replace(pod=_unstoppable(each.pod)) for each in gang.members]
        return Gang(state.placer, passing, gang.constraints).place(scope) is not None


def _nominees(state: State, own: Key, rank: int) -> list[_Nominee]:
    """The others, of this priority or a higher one."""
    keys = {each.nominee for each in state.fleet.nominations if each.priority >= rank} - {own}
    holders = []
    for key in sorted(keys):
        pods = sorted(state.gangs[key].waiting) if key in state.gangs else [key]
        views = ((each, state.objects[each].view) for each in pods)
        members = [
            _member(state, k, v) for k, v in views if isinstance(v, Pod) and reserved_node(v)
        ]
        is_starved = state.causes.get(members[0].key, "").startswith(DRAINING)
        holders.append(_Nominee(key, members, is_starved))
    return holders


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
    unless_seated: bool,
) -> bool:
    """`unless_seated` is the answer for a holder that would not fit yet in any case."""
    if nominee.is_starved:
        return unless_seated
    with overlay(state.fleet) as what_if:
        _see_off(state, what_if, [nominee])
        for unit in victims:
            what_if.depart(unit.pods)
        if not _seat(state, what_if, nominee):
            return unless_seated
        what_if.undo_arrivals()
        by_key = {each.key: each for each in members}
        for key, seat in placements.items():
            what_if.arrive(key, by_key[key].pod, by_key[key].claims, seat)
        return not _seat(state, what_if, nominee)


def _see_off(state: State, what_if: Overlay, holders: Iterable[_Nominee]) -> None:
    """All that are being deleted, wherever a holder's victims may be."""
    fleet = state.fleet
    pods = fleet.network_users()
    for node in {reserved_node(each.pod) for nominee in holders for each in nominee.members}:
        pods |= fleet.in_the_way(node)
    leaving = (item for item in pods.items() if item[1].metadata.deletion_timestamp)
    for unit in fleet.placed_pods.units(leaving):
        what_if.depart(unit.pods)


def _seat(state: State, what_if: Overlay, nominee: _Nominee) -> bool:
    for key, pod, claims, nodes in nominee.members:
        seat = state.placer.place(pod, what_if.laid_over(claims), within=nodes, explains=False)
        if not isinstance(seat, Placement):
            return False
        what_if.arrive(key, pod, claims, seat)
    return True


def _unstoppable(pod: Pod) -> Pod:
    return replace(pod, spec=replace(pod.spec, priority=_HIGHEST))
