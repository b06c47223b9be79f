"""Which of kube-scheduler's own victims may go. It knows neither devices nor gangs. No I/O.

It evicts only for a pod that has no turns. All other victims are the allocator's to choose.
"""

from collections.abc import Mapping

from moorage_ledger.state.state import State
from moorage_scheduler_extender import choosing
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.overlay import overlay
from moorage_solver.pods.placement import Placement
from moorage_solver.pods.standing import node_of, priority_of

Candidates = Mapping[str, list[str]]  # the uids of the victims on each node


def kept(state: State, pod: Pod, candidates: Candidates) -> Candidates:
    """Return the nodes where evictions would help, each with the rest of its victims' gangs."""
    found = ((node, _with_gangs(state, pod, node, uids)) for node, uids in candidates.items())
    return {node: uids for node, uids in found if uids and _fits(state, pod, node, uids)}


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
