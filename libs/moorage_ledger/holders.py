"""What others owe to a pod or a gang for which nodes are held, beyond keeping off those nodes."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.state import State
from moorage_schemas._core import Pod
from moorage_schemas._meta import Key
from moorage_schemas._resource import ResourceClaim
from moorage_solver.demand import Demand
from moorage_solver.devices import DeviceId
from moorage_solver.gang import Gang, Member, Seats
from moorage_solver.misses import Category
from moorage_solver.placement import Placement, Unplaced
from moorage_solver.tenants import Unit, claim_keys, held_node, holder_of, priority_of, spoken
from moorage_solver.trial import Trial, trial

DRAINING = "draining "  # starts the cause of a pod whose node is held with no eviction

_HIGHEST = 2**31


class _Holder(NamedTuple):
    key: Key
    members: list[Member]  # each with its held node as the only one
    is_draining: bool


def objection(
    state: State, members: Sequence[Member], seats: Seats, victims: Collection[Unit] = ()
) -> Unplaced | None:
    """Closing a node keeps neither network-attached devices nor quota for its holder. This does."""
    fleet, pod = state.fleet, members[0].pod
    if not fleet.fences:
        return None
    allocations = (each for seat in seats.values() for each in seat.allocations)
    results = (result for each in allocations for result in each.devices.results)
    devices = (fleet.published(DeviceId(r.driver, r.pool, r.device)) for r in results)
    afar = {each.id for each in devices if each and fleet.is_afar(each)}
    limited = pod.metadata.namespace if fleet.quotas.limits(pod.metadata.namespace) else None
    # Holders of one priority let each other by, or each would wait for the other.
    holds = any(fence.holder == holder_of(pod) for fence in fleet.fences)
    rank = min(priority_of(each.pod) for each in members if each.key in seats) + holds
    for holder in _holders(state, holder_of(pod), rank) if afar or limited else ():
        wanted = any(afar & fleet.offered_afar(each) for each in _demands(state, holder))
        if not (wanted or holder.key.namespace == limited):
            continue
        if _is_displaced(state, holder, members, seats, victims, unless_seated=wanted):
            what = "network-attached devices" if wanted else "quota"
            cause = f"{what} held for {spoken(holder.key)}"
            return Unplaced(cause, f"It would take {cause}.", None, Category.HELD.value)
    return None


def fits_beside(state: State, key: Key, gang: Gang) -> bool:
    """Whether others' victims will leave it room too, so that it need evict nobody itself."""
    fleet, priority = state.fleet, min(priority_of(each.pod) for each in gang.members)
    if any(fence.holder == key for fence in fleet.fences):
        return False
    holders = _holders(state, key, priority)
    if all(each.is_draining for each in holders):
        return False
    with trial(fleet, gang.kept) as tried:
        _see_off(state, tried, holders)
        unseated = (each for each in holders if each.is_draining or not _seat(state, tried, each))
        closed = {held_node(member.pod) for each in unseated for member in each.members}
        scope = frozenset(fleet.machines.keys() - closed) if closed else None
        passing = [each._replace(pod=_unstoppable(each.pod)) for each in gang.members]
        return Gang(state.placer, passing, gang.terms).seat(scope) is not None


def _holders(state: State, own: Key, rank: int) -> list[_Holder]:
    """The others, of this priority or a higher one."""
    keys = {each.holder for each in state.fleet.fences if each.priority >= rank} - {own}
    holders = []
    for key in sorted(keys):
        pods = sorted(state.rolls[key].waiting) if key in state.rolls else [key]
        views = ((each, state.objects[each].view) for each in pods)
        members = [_member(state, k, v) for k, v in views if isinstance(v, Pod) and held_node(v)]
        is_draining = state.causes.get(members[0].key, "").startswith(DRAINING)
        holders.append(_Holder(key, members, is_draining))
    return holders


def _member(state: State, key: Key, pod: Pod) -> Member:
    views = ((each, state.objects[each].view) for each in claim_keys(pod) if each in state.objects)
    claims = {each: view for each, view in views if isinstance(view, ResourceClaim)}
    return Member(key, pod, claims, frozenset([held_node(pod)]))


def _demands(state: State, holder: _Holder) -> set[Demand]:
    found = (state.placer.demand(each.pod, list(each.claims.values())) for each in holder.members)
    return {each for each in found if isinstance(each, Demand)}


def _is_displaced(
    state: State,
    holder: _Holder,
    members: Sequence[Member],
    seats: Seats,
    victims: Iterable[Unit],
    *,
    unless_seated: bool,
) -> bool:
    """`unless_seated` is the answer for a holder that would not fit yet in any case."""
    if holder.is_draining:
        return unless_seated
    with trial(state.fleet) as tried:
        _see_off(state, tried, [holder])
        for unit in victims:
            tried.depart(unit.pods)
        if not _seat(state, tried, holder):
            return unless_seated
        tried.undo_arrivals()
        by_key = {each.key: each for each in members}
        for key, seat in seats.items():
            tried.arrive(key, by_key[key].pod, by_key[key].claims, seat)
        return not _seat(state, tried, holder)


def _see_off(state: State, tried: Trial, holders: Iterable[_Holder]) -> None:
    """All that are being deleted, wherever a holder's victims may be."""
    fleet = state.fleet
    pods = fleet.users_afar()
    for node in {held_node(each.pod) for holder in holders for each in holder.members}:
        pods |= fleet.in_the_way(node)
    leaving = (item for item in pods.items() if item[1].metadata.deletion_timestamp)
    for unit in fleet.tenants.units(leaving):
        tried.depart(unit.pods)


def _seat(state: State, tried: Trial, holder: _Holder) -> bool:
    for key, pod, claims, nodes in holder.members:
        seat = state.placer.place(pod, tried.laid_over(claims), within=nodes, explains=False)
        if not isinstance(seat, Placement):
            return False
        tried.arrive(key, pod, claims, seat)
    return True


def _unstoppable(pod: Pod) -> Pod:
    return replace(pod, spec=replace(pod.spec, priority=_HIGHEST))
