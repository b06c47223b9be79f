"""What others owe to a pod or a gang for which nodes are held, and who may use those meanwhile."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage_ledger.lifecycle.claims import deserted
from moorage_ledger.scheduling import shares, waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, milliseconds
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Member, Placements, both
from moorage_solver.placer.placer import NO_WAIVER, Waiver
from moorage_solver.pods.deadlines import ends_at, lasts
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import claim_keys, nominee_of, priority_of, reserved_node

_STARTING = 10_000  # milliseconds from an assignment until the kubelet counts its deadline


class _Nominee(NamedTuple):
    key: Key
    members: list[Member]  # each with its held node as the only one
    is_starved: bool


def objection(
    state: State,
    members: Sequence[Member],
    placements: Placements,
    victims: Collection[EvictionUnit] = (),
    passed: Container[Key] = (),
) -> Unplaced | None:
    """Return why placements would take what a nominee is waiting for, if they would.

    Closing a node keeps neither network-attached devices nor quota for its nominee. This does,
    unless the nominee is among the `passed`.
    """
    fleet, pod = state.fleet, members[0].pod
    if not fleet.nominations:
        return None
    allocations = (each for placed in placements.values() for each in placed.allocations)
    results = (result for allocation in allocations for result in allocation.devices.results)
    devices = (fleet.published(DeviceId(r.driver, r.pool, r.device)) for r in results)
    network = {device.id for device in devices if device and fleet.is_network_attached(device)}
    priority = min(priority_of(each.pod) for each in members if each.key in placements)
    is_limited = fleet.quotas.restrict(pod)
    nominees = _nominees(state, pod, priority) if network or is_limited else []
    for nominee in (each for each in nominees if each.key not in passed):
        wanted = any(network & fleet.network_candidates(each) for each in _demands(state, nominee))
        if not (wanted or fleet.quotas.are_shared(pod, nominee.members[0].pod)):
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
    nominees = _nominees(state, gang.members[0].pod, priority)
    if all(nominee.is_starved for nominee in nominees):
        return False
    with overlay(fleet, gang.kept) as what_if:
        _see_off(state, what_if, nominees)
        closed = set[str]()
        for nominee in nominees:
            if nominee.is_starved or not _arrives(state, what_if, nominee):
                closed.update(reserved_node(member.pod) for member in nominee.members)
        scope = frozenset(fleet.nodes.keys() - closed) if closed else None
        passing = Waiver(nominations=True)
        if key.kind == "Gang":
            return (
                Gang(state.placer, gang.members, gang.constraints, passing).place(scope) is not None
            )
        [(_, pod, claims, nodes, _)] = gang.members  # a gang's search would count every node anew
        within, own = both(scope, nodes), list(claims.values())
        found = state.placer.place(pod, own, within=within, explains=False, waiver=passing)
        return isinstance(found, Placement)


def waiver(state: State, members: Sequence[Member], needed: int, time: int) -> Waiver:
    """Return whose held nodes some pods may use all the same.

    Those are the reserved ones that they will have left in time. With queues, a request that is
    within its guarantee also passes every nominee that is not.
    """
    fleet = state.fleet
    if not (fleet.nominations and members):
        return NO_WAIVER
    lengths = [lasts(each.pod, in_cluster=state.in_cluster) or 0 for each in members]
    start = time + _STARTING if state.in_cluster else time
    end = start + max(lengths) if all(lengths) else None
    is_guaranteed = _is_guaranteed(state, members, needed)
    if not (end or is_guaranteed):
        return NO_WAIVER
    passed = set()
    for nominee in {each.nominee for each in fleet.nominations}:
        told = waiting.gist(state, _first_held(state, nominee))
        if end and told and end <= idle_until(told):
            passed.add(nominee)
        elif is_guaranteed and nominee != nominee_of(members[0].pod):
            others = _nominee(state, nominee).members
            if not _is_guaranteed(state, others, len(others)):
                passed.add(nominee)
    return Waiver(nominees=frozenset(passed))


def is_reservation(state: State, pod: Key) -> bool:
    """Tell whether a pod's node is held because it is starved, and not for a preemption."""
    why = waiting.gist(state, pod)
    return why is not None and why.code in ("reserved", "reserved-earlier", "promised")


def promised_start(state: State, pod: Key) -> int:
    """Return the time by which a waiting pod has been told that it starts, or 0."""
    why = waiting.gist(state, pod) if pod in state.causes else None
    return idle_until(why) if why and why.code == "promised" else 0


def has_rival_promise(state: State, pod: Pod) -> bool:
    """Tell whether a time has been promised to another that is under the same quota or limit."""
    if not state.fleet.quotas.restrict(pod):
        return False
    for nominee in {each.nominee for each in state.fleet.nominations} - {nominee_of(pod)}:
        key = _first_held(state, nominee)
        rival = state.objects[key].view
        assert isinstance(rival, Pod)
        if promised_start(state, key) and state.fleet.quotas.are_shared(pod, rival):
            return True
    return False


def is_open_meanwhile(state: State, pod: Key) -> bool:
    """Tell whether a node is reserved for a pod, and takes others that end in time."""
    why = waiting.gist(state, pod) if pod in state.causes else None
    return why is not None and idle_until(why) > 0


def idle_until(reservation: Cause) -> int:
    """Return the time before which a reserved node is not needed, or 0."""
    text = reservation.get("idle_until")
    return milliseconds(text) if isinstance(text, str) else 0


@contextmanager
def once_cleared(state: State, kept: Collection[Key]) -> Iterator[bool]:
    """Suppose that the claims of pods that have ended are cleared. Give whether there are any."""
    if not (cleared := [key for key in deserted(state) if key not in kept]):
        yield False  # with no overlay, under which no count could be reused
        return
    with overlay(state.fleet) as what_if:
        what_if.deallocate(cleared)
        yield True


def _is_guaranteed(state: State, members: Sequence[Member], needed: int) -> bool:
    request = shares.request_of(state, members, needed)
    return bool(request and request.is_guaranteed(request.account, request.decisive))


def _nominees(state: State, pod: Pod, priority: int) -> list[_Nominee]:
    """Return the other nominees that a pod, or its gang of this priority, must heed.

    Equal nominees let each other by, or each would wait for the other. Only a promise of a time
    binds them too, and one quota or limit has at most one promise.
    """
    fleet, own = state.fleet, nominee_of(pod)
    if fleet.queues:
        equals = {held.nominee for held in fleet.nominations}
        equals -= fleet.queues.outranked(pod, fleet.nominations)
        above = set()
    else:
        equals = {held.nominee for held in fleet.nominations if held.priority == priority}
        above = {held.nominee for held in fleet.nominations if held.priority > priority}
    if any(held.nominee == own for held in fleet.nominations):
        is_promised = promised_start(state, _first_held(state, own))
        promised = {each for each in equals if promised_start(state, _first_held(state, each))}
        equals = set() if is_promised else promised
    return [_nominee(state, key) for key in sorted((equals | above) - {own})]


def _first_held(state: State, nominee: Key) -> Key:
    """Return a nominee that is a pod, or else a member for which a node is held."""
    pods = state.gangs[nominee].waiting.items() if nominee in state.gangs else ()
    return next((key for key, pod in pods if reserved_node(pod)), nominee)


def _nominee(state: State, key: Key) -> _Nominee:
    pods = sorted(state.gangs[key].waiting) if key in state.gangs else [key]
    views = ((each, state.objects[each].view) for each in pods)
    members = [_member(state, k, v) for k, v in views if isinstance(v, Pod) and reserved_node(v)]
    return _Nominee(key, members, is_reservation(state, members[0].key))


def _member(state: State, key: Key, pod: Pod) -> Member:
    entries = filter(None, map(state.objects.get, claim_keys(pod)))
    claims = {entry.key: entry.view for entry in entries if isinstance(entry.view, ResourceClaim)}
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
    """Tell whether a nominee would fit without these placements, and not with them.

    `unless_it_fits` is the answer for a nominee that would not fit yet in any case.
    """
    promise = promised_start(state, nominee.members[0].key)
    if nominee.is_starved and not promise:
        return unless_it_fits
    with overlay(state.fleet) as what_if:
        _see_off(state, what_if, [nominee])
        dated = state.fleet.placed_pods.with_deadlines if promise else {}
        ends = {key: ends_at(pod, in_cluster=state.in_cluster) or 0 for key, pod in dated.items()}
        what_if.restart({key: dated[key] for key, end in ends.items() if end <= promise})
        for unit in victims:
            what_if.restart(unit.pods)
        if not _arrives(state, what_if, nominee):
            return unless_it_fits
        what_if.undo_arrivals()
        by_key = {each.key: each for each in members}
        for key, placement in placements.items():
            what_if.arrive(key, by_key[key].pod, by_key[key].claims, placement)
        return not _arrives(state, what_if, nominee)


def _see_off(state: State, what_if: Overlay, nominees: Collection[_Nominee]) -> None:
    """Suppose that all pods have gone that are being deleted where a nominee's victims may be."""
    fleet = state.fleet
    pods = fleet.network_users()
    for node in {reserved_node(each.pod) for nominee in nominees for each in nominee.members}:
        pods |= fleet.in_the_way(node)
    leaving = fleet.placed_pods.leaving
    for user in (nominee.members[0].pod for nominee in nominees):
        if fleet.quotas.restrict(user):
            pods |= {key: pod for key, pod in leaving.items() if fleet.quotas.are_shared(user, pod)}
    for unit in fleet.placed_pods.units(each for each in pods.items() if each[0] in leaving):
        what_if.restart(unit.pods)


def _arrives(state: State, what_if: Overlay, nominee: _Nominee) -> bool:
    for key, pod, claims, nodes, _ in nominee.members:
        placement = state.placer.place(pod, what_if.laid_over(claims), within=nodes, explains=False)
        if not isinstance(placement, Placement):
            return False
        what_if.arrive(key, pod, claims, placement)
    return True
