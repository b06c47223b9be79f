"""Which of kube-scheduler's own victims may go. It knows neither devices nor gangs. No I/O.

It evicts for a pod that has no turns, and where a victim may be in the way by a rule that only it
reads, such as a host port. All other victims are the allocator's to choose.
"""

from collections.abc import Mapping
from itertools import islice

from moorage_ledger.cluster import binds, turns
from moorage_ledger.scheduling import feedback, gang_turn, preemption
from moorage_ledger.state.state import State
from moorage_scheduler_extender import choosing
from moorage_schemas.cluster import OtherRule
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangConstraints, Member
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import gang_of, node_of, nominee_of, other_rules, priority_of

_MOST_NODES = 8  # on which both would have to evict

Candidates = Mapping[str, list[str]]  # the uids of the victims on each node


def is_for_the_allocator(state: State, pod: Pod, victims: list[str]) -> bool:
    """Tell whether these victims are in the pod's way only by what they take of their node."""
    if not turns.has_turns(state, pod) or OtherRule.NEIGHBOURS in other_rules(pod):
        return False
    return not any(map(other_rules, _placed(state, victims).values()))


def could_use_any(state: State, pod: Pod, candidates: Candidates, time: int) -> bool:
    """Tell whether the allocator could make room for the pod on one of these nodes."""
    if any(_fits(state, pod, node, uids) for node, uids in candidates.items()):
        return True
    first = islice(candidates.items(), _MOST_NODES)
    return any(_could_then_evict(state, pod, node, uids, time) for node, uids in first)


def kept(state: State, pod: Pod, candidates: Candidates, time: int) -> Candidates:
    """Return the nodes where evictions would help, each with the rest of its victims' gangs."""
    if gang := gang_of(pod):
        useful = _nodes_for_gang(state, gang, time)
        candidates = {node: uids for node, uids in candidates.items() if node in useful}
    found = ((node, _with_gangs(state, pod, node, uids)) for node, uids in candidates.items())
    whole = {node: uids for node, uids in found if uids}
    enough = {node: uids for node, uids in whole.items() if _fits(state, pod, node, uids)}
    if enough or not turns.has_turns(state, pod):
        return enough
    for node, uids in islice(whole.items(), _MOST_NODES):
        if gang or _could_then_evict(state, pod, node, uids, time):
            return {node: uids}
    return {}


def _placed(state: State, uids: list[str]) -> dict[Key, Pod]:
    pods = state.fleet.placed_pods.pods
    keys = (state.by_uid[uid] for uid in uids if uid in state.by_uid)
    return {key: pods[key] for key in keys if key in pods}


def _with_gangs(state: State, pod: Pod, node: str, victims: list[str]) -> list[str]:
    """Return no victims if kube-scheduler could evict only part of a gang there."""
    found = dict.fromkeys(victims)
    placed_pods, pods = state.fleet.placed_pods, _placed(state, victims).items()
    for unit in placed_pods.units(pods, placed_pods.broken_by(placed_pods.units(pods))):
        is_here = all(node_of(each) == node for each in unit.pods.values())
        if len(unit.pods) > 1 and not (is_here and unit.priority < priority_of(pod)):
            return []
        found |= dict.fromkeys(each.metadata.uid for each in unit.pods.values())
    return list(found)


def _fits(state: State, pod: Pod, node: str, victims: list[str]) -> bool:
    with overlay(state.fleet) as what_if:
        what_if.depart(_placed(state, victims))
        return isinstance(choosing.place(state, pod, [node]), Placement)


def _could_then_evict(state: State, pod: Pod, node: str, victims: list[str], time: int) -> bool:
    """Tell whether the allocator would find victims for the devices once these have left."""
    key, claims = nominee_of(pod), binds.resolve_claims(state, pod)
    if isinstance(claims, Unplaced):
        return False
    known = turns.waiting_of(state, key).values()
    with overlay(state.fleet) as what_if:
        what_if.depart(_placed(state, victims))
        alone = Gang(state.placer, [Member(key, pod, claims, frozenset([node]))], GangConstraints())
        protected = feedback.protected(state, known, time)
        return preemption.victims_for(state, key, alone, time, protected) is not None


def _nodes_for_gang(state: State, key: Key, time: int) -> frozenset[str]:
    """Return where a whole gang could go, with or without evictions."""
    pods = turns.waiting_of(state, key)
    gang_spec = gang_turn.gang_spec_of(state, key) if pods else None
    if gang_spec is None or isinstance(gang_spec, Unplaced):
        return frozenset()
    members = []
    for each in gang_turn.in_order(state, pods, pods):
        pod = feedback.forgotten(pods[each])
        if not isinstance(claims := binds.resolve_claims(state, pod), Unplaced):
            members.append(Member(each, pod, claims))
    if len(members) < gang_spec.constraints.needed:
        return frozenset()
    gang = Gang(state.placer, members, gang_spec.constraints)
    if gang.place():
        return frozenset(state.fleet.nodes)
    plan = preemption.victims_for(state, key, gang.anew(), time)
    return frozenset(each.node for each in plan.placements.values()) if plan else frozenset()
