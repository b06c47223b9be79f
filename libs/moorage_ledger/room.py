"""Making room for a pod or a gang that does not fit, and holding it until it can be used.

A node is held by nominating a waiting pod for it. Nothing is allocated: the node is only closed to
pods of no higher priority, and opens again with the holder's next decision that does not need it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from moorage_ledger import eviction, holders, placing
from moorage_ledger.draft import Draft
from moorage_ledger.placing import Applicant
from moorage_ledger.state import State
from moorage_schemas._core import Pod
from moorage_schemas._meta import Json, Key, condition, milliseconds, timestamp
from moorage_schemas._resource import ResourceClaim
from moorage_schemas._scheduling import NEVER
from moorage_solver import preemption
from moorage_solver.gang import Gang, Member, Seats
from moorage_solver.misses import Category, listed
from moorage_solver.placement import Placement, Unplaced
from moorage_solver.preemption import Room
from moorage_solver.survey import Evictable
from moorage_solver.tenants import (
    HELD,
    Unit,
    held_node,
    node_of,
    priority_of,
    spoken,
)

PREEMPTED = "Preempted"
_SINCE = "lastProbeTime"  # of a holder's condition: when its node was chosen


class Draining(NamedTuple):
    held: list[Key]  # the members for which nodes are held from now on
    seats: Seats | None  # None: the nodes that are held, if any, stay so
    until: int  # when to look again


def may_preempt(state: State, pods: Collection[Pod]) -> bool:
    lowest = min(map(priority_of, pods))
    return any(each < lowest for each in state.fleet.tenants.priorities) and all(
        pod.spec.preemption_policy != NEVER for pod in pods
    )


def victims_for(state: State, holder: Key, gang: Gang) -> Room | None:
    if holders.fits_beside(state, holder, gang):
        return None
    spared = holder if holder in state.fleet.tenants.gangs else None
    found = preemption.preempt(gang, Evictable(spared=spared, kept=gang.kept))
    is_in_vain = found and holders.objection(state, gang.members, found.seats, found.victims)
    return None if is_in_vain else found


def preempt(draft: Draft, holder: Key, gang: Gang, pods: Mapping[Key, Applicant]) -> Seats:
    """Evict what is in the way, and hold the nodes. Gives the seats, or none if nothing helps."""
    found = victims_for(draft.state, holder, gang)
    if found is None or not found.victims:
        return {}
    priority = min(priority_of(each.pod) for each in gang.members)
    for unit in found.victims:
        for key, pod in () if unit.is_leaving else unit.pods.items():
            why = why_evicted(unit, pod, holder, priority)
            eviction.evict(draft, key, why, "PreemptionByScheduler", PREEMPTED)
    for key, seat in found.seats.items():
        why_not = awaiting_victims(seat.node, found.victims)
        if why_not.cause != draft.state.causes.get(key) or _has_new_victims(found):
            placing.put_waiting(draft, key, pods[key].document, HELD, why_not, seat.node)
    return found.seats


def why_evicted(unit: Unit, pod: Pod, holder: Key, priority: int) -> str:
    together = f", with the rest of {spoken(unit.key)}" if len(unit.pods) > 1 else ""
    ranks = f"its priority is {priority}, against {priority_of(pod)}"
    return f"Evicted from {node_of(pod)}{together}, to make room for {spoken(holder)}: {ranks}."


def awaiting_victims(node: str, victims: Collection[Unit]) -> Unplaced:
    names = listed(spoken(each.key) for each in victims)
    text = f"{node} is held for it, and it waits for {names} to leave."
    return Unplaced(f"preempting on {node}", text, category=Category.PREEMPTING.value)


def overtaken(state: State, holder: Key, gang: Gang, times: Collection[str]) -> Room | None:
    """Where the gang would fit but for pods that came after one of these times."""
    for time in sorted(times, reverse=True):
        evictable = _later_than(state, holder, gang, time)
        if (found := preemption.room_without(gang, evictable)) and found.victims:
            return found
    return None


def _later_than(state: State, holder: Key, gang: Gang, time: str) -> Evictable:
    priority = min(priority_of(each.pod) for each in gang.members)
    spared = holder if holder in state.fleet.tenants.gangs else None
    return Evictable(priority, priority + 1, time, spared, gang.kept)


def _would_do(state: State, holder: Key, gang: Gang, complete: int) -> bool:
    """Whether the nodes that are held would still hold the gang, once they have drained."""
    evictable = _later_than(state, holder, gang, timestamp(complete))
    nodes = frozenset(filter(None, (held_node(each.pod) for each in gang.members)))
    if any(state.fleet.offered_afar(kind.demand) for kind in gang.kinds):  # no count covers those
        return all(state.fleet.machines[each].exists for each in nodes)
    surveys = [state.placer.survey(kind.own, evictable) for kind in gang.kinds]
    return gang.may_hold(surveys, nodes, gang.terms.needed)


def drain(state: State, holder: Key, gang: Gang, time: int) -> Draining:
    """The nodes are chosen anew each time that the wait has doubled, in case a pod stays."""
    patience, needed = state.settings.gang_patience * 1000, gang.terms.needed
    births = sorted(each.pod.metadata.creation_timestamp for each in gang.members)
    complete = milliseconds(births[needed - 1])
    held = [each.key for each in gang.members if held_node(each.pod)]
    since = draining_since(state, held[0]) if held else None
    due = complete + patience
    if since is not None and len(held) >= needed and _would_do(state, holder, gang, complete):
        due = since + max(patience, since - complete, 1000)
    else:
        held = []
    if time < due:
        return Draining(held, None, due)
    found = overtaken(state, holder, gang, {timestamp(complete), timestamp(since or complete)})
    seats = found.seats if found else {}
    return Draining(list(seats), seats, time + max(patience, time - complete, 1000))


def draining(holder: Key, node: str) -> Unplaced:
    text = (
        f"{node} is held for it: {spoken(holder)} would fit but for pods that came after it, so "
        "no more of those are let onto the nodes that it needs."
    )
    return Unplaced(holders.DRAINING + node, text, category=Category.GANG.value)


def hold_while_draining(
    draft: Draft, holder: Key, seats: Seats, pods: Mapping[Key, Applicant]
) -> None:
    for key, seat in seats.items():
        hold(draft, key, pods[key].document, seat.node, draining(holder, seat.node))


def hold(draft: Draft, key: Key, document: Json, node: str, why: Unplaced) -> None:
    placing.put_waiting(draft, key, document, HELD, why, node, **{_SINCE: draft.now})


def draining_since(state: State, key: Key) -> int | None:
    """When the node that drains for this pod was chosen."""
    return (
        held_since(state, key) if state.causes.get(key, "").startswith(holders.DRAINING) else None
    )


def held_since(state: State, key: Key) -> int:
    """For a pod that was given its node by `hold`."""
    conditions = state.objects[key].document()["status"]["conditions"]
    return next(milliseconds(each[_SINCE]) for each in conditions if each["type"] == "PodScheduled")


def why_held(pod: Pod) -> str:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    return scheduled.message if scheduled else ""


def objection(state: State, pod: Pod, placement: Placement) -> Unplaced | None:
    """As `holders.objection`, where there are no quotas and the claims are not at hand."""
    key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
    names = (f"{key.name} {index}" for index in range(len(placement.allocations)))
    claims = {Key("ResourceClaim", key.namespace, name): ResourceClaim() for name in names}
    return holders.objection(state, [Member(key, pod, claims)], {key: placement})


def _has_new_victims(found: Room) -> bool:
    return not all(each.is_leaving for each in found.victims)
