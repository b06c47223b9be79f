"""Making room for a pod or a gang that does not fit, and holding it until it can be used.

A node is held by nominating a waiting pod for it. Nothing is allocated: the node is only closed to
pods of no higher priority, and opens again with the holder's next decision that does not need it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from moorage_ledger.lifecycle import eviction
from moorage_ledger.scheduling import nominations, placing
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key, condition, milliseconds, timestamp
from moorage_schemas.resource import ResourceClaim
from moorage_schemas.scheduling import NEVER
from moorage_schemas.text import listed
from moorage_solver.categories import Category
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import preemption
from moorage_solver.gangs.gang import Gang, Member, Placements
from moorage_solver.gangs.preemption import PreemptionPlan
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import RESERVED, display_name, node_of, priority_of, reserved_node
from moorage_solver.ranking.capacity import Evictable

PREEMPTED = "Preempted"
_SINCE = "lastProbeTime"  # of a holder's condition: when its node was chosen


class Reservation(NamedTuple):
    held: list[Key]  # the members for which nodes are held from now on
    placements: Placements | None  # None: the nodes that are held, if any, stay so
    until: int  # when to look again


def may_preempt(state: State, pods: Collection[Pod]) -> bool:
    lowest = min(map(priority_of, pods))
    return any(each < lowest for each in state.fleet.placed_pods.priorities) and all(
        pod.spec.preemption_policy != NEVER for pod in pods
    )


def victims_for(state: State, nominee: Key, gang: Gang) -> PreemptionPlan | None:
    if nominations.fits_beside(state, nominee, gang):
        return None
    spared = nominee if nominee in state.fleet.placed_pods.gangs else None
    found = preemption.preempt(gang, Evictable(spared=spared, kept=gang.kept))
    is_in_vain = found and nominations.objection(
        state, gang.members, found.placements, found.victims
    )
    return None if is_in_vain else found


def preempt(draft: Draft, nominee: Key, gang: Gang, pods: Mapping[Key, PendingPod]) -> Placements:
    """Evict what is in the way, and hold the nodes. Gives the seats, or none if nothing helps."""
    found = victims_for(draft.state, nominee, gang)
    if found is None or not found.victims:
        return {}
    priority = min(priority_of(each.pod) for each in gang.members)
    for unit in found.victims:
        for key, pod in () if unit.is_leaving else unit.pods.items():
            why = why_evicted(unit, pod, nominee, priority)
            eviction.evict(draft, key, why, "PreemptionByScheduler", PREEMPTED)
    for key, seat in found.placements.items():
        why_not = awaiting_victims(seat.node, found.victims)
        if why_not.cause != draft.state.causes.get(key) or _has_new_victims(found):
            placing.put_waiting(draft, key, pods[key].document, RESERVED, why_not, seat.node)
    return found.placements


def why_evicted(unit: EvictionUnit, pod: Pod, nominee: Key, priority: int) -> str:
    together = f", with the rest of {display_name(unit.key)}" if len(unit.pods) > 1 else ""
    ranks = f"its priority is {priority}, against {priority_of(pod)}"
    return (
        f"Evicted from {node_of(pod)}{together}, to make room for {display_name(nominee)}: {ranks}."
    )


def awaiting_victims(node: str, victims: Collection[EvictionUnit]) -> Unplaced:
    names = listed(display_name(each.key) for each in victims)
    text = f"{node} is held for it, and it waits for {names} to leave."
    return Unplaced(f"preempting on {node}", text, category=Category.PREEMPTING.value)


def starved(
    state: State, nominee: Key, gang: Gang, times: Collection[str]
) -> PreemptionPlan | None:
    """Where the gang would fit but for pods that came after one of these times."""
    for time in sorted(times, reverse=True):
        evictable = _later_than(state, nominee, gang, time)
        if (found := preemption.plan_without(gang, evictable)) and found.victims:
            return found
    return None


def _later_than(state: State, nominee: Key, gang: Gang, time: str) -> Evictable:
    priority = min(priority_of(each.pod) for each in gang.members)
    spared = nominee if nominee in state.fleet.placed_pods.gangs else None
    return Evictable(priority, priority + 1, time, spared, gang.kept)


def _would_do(state: State, nominee: Key, gang: Gang, complete: int) -> bool:
    """Whether the nodes that are held would still hold the gang, once they have drained."""
    evictable = _later_than(state, nominee, gang, timestamp(complete))
    nodes = frozenset(filter(None, (reserved_node(each.pod) for each in gang.members)))
    if any(
        state.fleet.network_candidates(shape.demand) for shape in gang.shapes
    ):  # no count covers those
        return all(state.fleet.nodes[each].exists for each in nodes)
    capacity_indexes = [state.placer.capacity_index(shape.own, evictable) for shape in gang.shapes]
    return gang.may_fit(capacity_indexes, nodes, gang.constraints.needed)


def reserve_nodes(state: State, nominee: Key, gang: Gang, time: int) -> Reservation:
    """The nodes are chosen anew each time that the wait has doubled, in case a pod stays."""
    patience, needed = state.settings.gang_patience * 1000, gang.constraints.needed
    births = sorted(each.pod.metadata.creation_timestamp for each in gang.members)
    complete = milliseconds(births[needed - 1])
    held = [each.key for each in gang.members if reserved_node(each.pod)]
    since = reserved_since(state, held[0]) if held else None
    due = complete + patience
    if since is not None and len(held) >= needed and _would_do(state, nominee, gang, complete):
        due = since + max(patience, since - complete, 1000)
    else:
        held = []
    if time < due:
        return Reservation(held, None, due)
    found = starved(state, nominee, gang, {timestamp(complete), timestamp(since or complete)})
    placements = found.placements if found else {}
    return Reservation(list(placements), placements, time + max(patience, time - complete, 1000))


def why_reserved(nominee: Key, node: str) -> Unplaced:
    text = (
        f"{node} is held for it: {display_name(nominee)} would fit but for pods that came after "
        "it, so no more of those are let onto the nodes that it needs."
    )
    return Unplaced(nominations.DRAINING + node, text, category=Category.GANG.value)


def record_reservation(
    draft: Draft, nominee: Key, placements: Placements, pods: Mapping[Key, PendingPod]
) -> None:
    for key, seat in placements.items():
        nominate(draft, key, pods[key].document, seat.node, why_reserved(nominee, seat.node))


def nominate(draft: Draft, key: Key, document: Json, node: str, why: Unplaced) -> None:
    placing.put_waiting(draft, key, document, RESERVED, why, node, **{_SINCE: draft.now})


def reserved_since(state: State, key: Key) -> int | None:
    """When the node that drains for this pod was chosen."""
    return (
        nominated_since(state, key)
        if state.causes.get(key, "").startswith(nominations.DRAINING)
        else None
    )


def nominated_since(state: State, key: Key) -> int:
    """For a pod that was given its node by `hold`."""
    conditions = state.objects[key].document()["status"]["conditions"]
    return next(milliseconds(each[_SINCE]) for each in conditions if each["type"] == "PodScheduled")


def why_nominated(pod: Pod) -> str:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    return scheduled.message if scheduled else ""


def objection(state: State, pod: Pod, placement: Placement) -> Unplaced | None:
    """As `holders.objection`, where there are no quotas and the claims are not at hand."""
    key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
    names = (f"{key.name} {index}" for index in range(len(placement.allocations)))
    claims = {Key("ResourceClaim", key.namespace, name): ResourceClaim() for name in names}
    return nominations.objection(state, [Member(key, pod, claims)], {key: placement})


def _has_new_victims(found: PreemptionPlan) -> bool:
    return not all(each.is_leaving for each in found.victims)
