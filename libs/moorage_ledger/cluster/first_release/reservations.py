"""Nodes that are held for a pod or a gang of the cluster, and who is evicted from them.

A victim's condition `DisruptionTarget` is the decision. The extender makes the Eviction afterwards.
"""

from collections.abc import Sequence

from moorage_ledger.cluster import binds, turns
from moorage_ledger.cluster.first_release import gang_binds
from moorage_ledger.cluster.refused import CALLED_OFF, FAILED
from moorage_ledger.lifecycle import claims, eviction
from moorage_ledger.scheduling import preemption, reservations, waiting
from moorage_ledger.state.draft import Draft, set_condition
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.causes import Cause, cause, conditions, released, render, words
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.causes.value import from_json
from moorage_schemas.commands import Drain, NoteWaiting, Preempt, ReleaseRoom, Seat
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed
from moorage_schemas.meta import Key, condition
from moorage_schemas.scheduling import GROUP_GANG
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.members import Member
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import priority_of, reserved_node

_TARGET = conditions.DISRUPTION_TARGET


def preempt(draft: Draft, action: Preempt) -> None:
    """Check the victims that the extender chose, mark them, and hold the nodes."""
    state, nominee = draft.state, action.key
    members = _members(state, nominee, action.seats)
    if not preemption.may_preempt(state, [each.pod for each in members]):
        raise _conflict(nominee, "it may evict nobody")
    priority = min(priority_of(each.pod) for each in members)
    units = _units(state, nominee, action.victims, priority)
    _check_fit(state, nominee, members, units)
    for unit in units:
        if unit.is_leaving:
            continue
        for key, pod in unit.pods.items():
            why = preemption.why_evicted(unit, pod, nominee, priority)
            eviction.mark(draft, key, why, preemption.BY_SCHEDULER, preemption.PREEMPTED)
    _hold(
        draft,
        nominee,
        {s.key: (s.node, preemption.awaiting_victims(s.node, units)) for s in action.seats},
    )


def drain(draft: Draft, action: Drain) -> None:
    """Reserve nodes for a starved gang, and evict nobody."""
    nominee = action.key
    if nominee not in draft.state.gangs:
        raise _conflict(nominee, "nodes drain only for a gang")
    _members(draft.state, nominee, action.seats)
    _hold(
        draft,
        nominee,
        {s.key: (s.node, reservations.why_reserved(nominee, s.node)) for s in action.seats},
    )


def release(draft: Draft, action: ReleaseRoom) -> None:
    """Open the nodes that are held for a pod or a gang, and spare the victims that still run."""
    state, nominee = draft.state, action.key
    for entry in filter(None, map(state.with_uid, dict.fromkeys(action.spared))):
        if _is_victim(state, entry.key, nominee):
            why, document = cause("spared", nominee=nominee), entry.document()
            told = conditions.fields(why)
            set_condition(document, draft.now, _TARGET, "False", reason=CALLED_OFF, **told)
            notice = {"explanation": told["message"], "why": why.to_json(), "warning": False}
            draft.put(Noticed, entry.key, document, reason=CALLED_OFF, **notice)
    why = from_json(action.cause) or words(action.why)
    held = [key for key, pod in turns.waiting_of(state, nominee).items() if reserved_node(pod)]
    for key in sorted(held):
        _open(draft, key, why)
    if held and action.spared:
        notice = {"explanation": render(why), "why": why.to_json()}
        draft.put(Noticed, min(held), draft.document(min(held)), reason=FAILED, **notice)


def note_waiting(draft: Draft, action: NoteWaiting) -> None:
    """Record why the extender refused a pod. A node that is held for the pod stays so."""
    key, pod = action.key, draft.view(action.key, Pod)
    if not (pod and pod.metadata.uid == action.uid and pod.waiting) or reserved_node(pod):
        return
    why = from_json(action.why) or released.why_waiting(action.cause, action.explanation)
    if waiting.is_news(draft.state, key, why):
        waiting.record(draft, key, draft.document(key), Unplaced(why, category=action.category))


def _is_victim(state: State, key: Key, nominee: Key) -> bool:
    """Tell whether a pod is to be evicted for this pod or gang, and has not been yet."""
    entry = state.objects[key]
    if not isinstance(pod := entry.view, Pod) or pod.metadata.deletion_timestamp:
        return False
    if condition(pod.status.conditions, _TARGET) is None:  # which spares decoding most pods
        return False
    preemptor = conditions.preemptor_of(entry.document())
    # A released record does not tell a PodGroup's gang from one that a label names.
    return preemptor in (nominee, nominee._replace(name=nominee.name.removeprefix(GROUP_GANG)))


def _members(state: State, nominee: Key, placements: Sequence[Seat]) -> list[Member]:
    constraints = gang_binds.constraints_of(state, nominee)
    pods = turns.waiting_of(state, nominee)
    if isinstance(constraints, Unplaced):
        raise _conflict(nominee, constraints.explanation)
    members = {}
    for seat in placements:
        pod, node_info = pods.get(seat.key), state.fleet.nodes.get(seat.node)
        if pod is None or pod.metadata.uid != seat.uid:
            raise _conflict(nominee, f"{seat.key} does not wait as part of it")
        if not (node_info and node_info.exists):
            raise _conflict(nominee, f"there is no node {seat.node}")
        own = binds.resolve_claims(state, pod)
        if isinstance(own, Unplaced):
            raise _conflict(nominee, own.explanation)
        members[seat.key] = Member(seat.key, pod, own, frozenset([seat.node]))
    if len(members) < constraints.needed:
        raise _conflict(nominee, f"it needs room for {constraints.needed}, not {len(members)}")
    return list(members.values())


def _units(state: State, nominee: Key, uids: Sequence[str], priority: int) -> list[EvictionUnit]:
    """A victim that has gone since it was chosen is no reason to refuse."""
    placed_pods, named = state.fleet.placed_pods, set(uids)
    keys = (state.by_uid[uid] for uid in uids if uid in state.by_uid)
    units = placed_pods.units(
        (key, placed_pods.pods[key]) for key in keys if key in placed_pods.pods
    )
    for unit in units:
        if unit.priority >= priority or unit.key == nominee:
            raise _conflict(nominee, "one of its victims is no less urgent")
        if any(pod.metadata.uid not in named for pod in unit.pods.values()):
            raise _conflict(nominee, "a gang would be evicted in part")
    if not units:
        raise _conflict(nominee, "its victims have gone")
    return units


def _check_fit(
    state: State, nominee: Key, members: Sequence[Member], units: list[EvictionUnit]
) -> None:
    kept = frozenset(key for each in members for key in each.claims)
    with overlay(state.fleet, kept) as what_if:
        what_if.deallocate(key for key in claims.deserted(state) if key not in kept)
        for unit in units:
            what_if.depart(unit.pods)
        for key, pod, own, nodes, _ in members:
            outcome = state.placer.place(pod, what_if.laid_over(own), within=nodes)
            if isinstance(outcome, Unplaced):
                why = render(outcome.cause, [key.namespace])
                raise _conflict(nominee, f"{key} would not fit even so: {why}")
            what_if.arrive(key, pod, own, outcome)


def _hold(draft: Draft, nominee: Key, placements: dict[Key, tuple[str, Unplaced]]) -> None:
    for key, pod in sorted(turns.waiting_of(draft.state, nominee).items(), key=lambda e: e[0]):
        if key in placements:
            reservations.nominate(draft, key, draft.document(key), *placements[key])
        elif reserved_node(pod):
            _open(draft, key, cause("held-for-others", nominee=nominee))


def _open(draft: Draft, key: Key, reason: Cause) -> None:
    why = Unplaced(cause("room-released", details=(reason,)), category=Category.HELD.value)
    waiting.record(draft, key, draft.document(key), why)


def _conflict(nominee: Key, why: str) -> refusals.Refused:
    return refusals.refused(409, "Conflict", f"no room is made for {display_name(nominee)}: {why}")
