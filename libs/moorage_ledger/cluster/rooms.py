"""Nodes that are held for a pod or a gang of the cluster, and who is evicted from them.

A victim's condition `DisruptionTarget` is the decision. The extender makes the Eviction afterwards.
"""

from collections.abc import Sequence

from moorage_ledger import room
from moorage_ledger.cluster import binds, musters, victims
from moorage_ledger.draft import Draft, set_condition
from moorage_ledger.state import State
from moorage_objects import refusals
from moorage_schemas._commands import Drain, Preempt, ReleaseRoom, Seat
from moorage_schemas._core import Pod
from moorage_schemas._events import Noticed
from moorage_schemas._meta import Key, condition
from moorage_solver.gang import Member
from moorage_solver.misses import Category
from moorage_solver.placement import Unplaced
from moorage_solver.tenants import Unit, held_node, priority_of, spoken
from moorage_solver.trial import trial

FAILED = "PreemptionFailed"
_SPARED = "PreemptionCalledOff"
_TARGET = "DisruptionTarget"


def preempt(draft: Draft, action: Preempt) -> None:
    state, holder = draft.state, action.key
    members = _members(state, holder, action.seats)
    if not room.may_preempt(state, [each.pod for each in members]):
        raise _conflict(holder, "it may evict nobody")
    priority = min(priority_of(each.pod) for each in members)
    units = _units(state, holder, action.victims, priority)
    _check_fit(state, holder, members, units)
    for unit in units:
        for key, pod in () if unit.is_leaving else unit.pods.items():
            why, document = room.why_evicted(unit, pod, holder, priority), draft.document(key)
            reason = "PreemptionByScheduler"
            set_condition(document, draft.now, _TARGET, "True", reason=reason, message=why)
            draft.put(Noticed, key, document, reason=room.PREEMPTED, explanation=why)
    _hold(
        draft, holder, {s.key: (s.node, room.awaiting_victims(s.node, units)) for s in action.seats}
    )


def drain(draft: Draft, action: Drain) -> None:
    holder = action.key
    if holder not in draft.state.rolls:
        raise _conflict(holder, "nodes drain only for a gang")
    _members(draft.state, holder, action.seats)
    _hold(draft, holder, {s.key: (s.node, room.draining(holder, s.node)) for s in action.seats})


def release(draft: Draft, action: ReleaseRoom) -> None:
    state, holder = draft.state, action.key
    for entry in filter(None, map(state.with_uid, dict.fromkeys(action.spared))):
        if isinstance(entry.view, Pod) and is_doomed(entry.view, holder):
            why, document = f"It stays: {spoken(holder)} has given up.", entry.document()
            set_condition(document, draft.now, _TARGET, "False", reason=_SPARED, message=why)
            draft.put(Noticed, entry.key, document, reason=_SPARED, explanation=why, warning=False)
    held = [key for key, pod in musters.waiting_of(state, holder).items() if held_node(pod)]
    for key in sorted(held):
        _open(draft, key, action.why)
    if held and action.spared:
        first = min(held)
        draft.put(Noticed, first, draft.document(first), reason=FAILED, explanation=action.why)


def is_doomed(pod: Pod, holder: Key) -> bool:
    """Whether it is to be evicted for this pod or gang, and has not been yet."""
    target = condition(pod.status.conditions, _TARGET)
    if target is None or target.status != "True" or pod.metadata.deletion_timestamp:
        return False
    return f" for {spoken(holder)}: " in target.message


def _members(state: State, holder: Key, seats: Sequence[Seat]) -> list[Member]:
    terms, waiting = musters.terms_of(state, holder), musters.waiting_of(state, holder)
    if isinstance(terms, Unplaced):
        raise _conflict(holder, terms.explanation)
    members = {}
    for seat in seats:
        pod, machine = waiting.get(seat.key), state.fleet.machines.get(seat.node)
        if pod is None or pod.metadata.uid != seat.uid:
            raise _conflict(holder, f"{seat.key} does not wait as part of it")
        if not (machine and machine.exists):
            raise _conflict(holder, f"there is no node {seat.node}")
        claims = binds.gather(state, pod)
        if isinstance(claims, Unplaced):
            raise _conflict(holder, claims.explanation)
        members[seat.key] = Member(seat.key, pod, claims, frozenset([seat.node]))
    if len(members) < terms.needed:
        raise _conflict(holder, f"it needs room for {terms.needed}, not {len(members)}")
    return list(members.values())


def _units(state: State, holder: Key, uids: Sequence[str], priority: int) -> list[Unit]:
    """A victim that has gone since it was chosen is no reason to refuse."""
    tenants, named = state.fleet.tenants, set(uids)
    keys = (state.by_uid[uid] for uid in uids if uid in state.by_uid)
    units = tenants.units((key, tenants.pods[key]) for key in keys if key in tenants.pods)
    for unit in units:
        if unit.priority >= priority or unit.key == holder:
            raise _conflict(holder, f"{spoken(unit.key)} is no less urgent")
        if any(pod.metadata.uid not in named for pod in unit.pods.values()):
            raise _conflict(holder, f"{spoken(unit.key)} would be evicted in part")
    if not units:
        raise _conflict(holder, "its victims have gone")
    return units


def _check_fit(state: State, holder: Key, members: Sequence[Member], units: list[Unit]) -> None:
    kept = frozenset(key for each in members for key in each.claims)
    with victims.once_deallocated(state, kept), trial(state.fleet, kept) as tried:
        for unit in units:
            tried.depart(unit.pods)
        for key, pod, claims, nodes in members:
            outcome = state.placer.place(pod, tried.laid_over(claims), within=nodes)
            if isinstance(outcome, Unplaced):
                raise _conflict(holder, f"{key} would not fit even so: {outcome.cause}")
            tried.arrive(key, pod, claims, outcome)


def _hold(draft: Draft, holder: Key, seats: dict[Key, tuple[str, Unplaced]]) -> None:
    for key, pod in sorted(musters.waiting_of(draft.state, holder).items(), key=lambda e: e[0]):
        if key in seats:
            room.hold(draft, key, draft.document(key), *seats[key])
        elif held_node(pod):
            _open(draft, key, f"Nodes are held for other pods of {spoken(holder)}.")


def _open(draft: Draft, key: Key, text: str) -> None:
    why = Unplaced("room released", text, category=Category.HELD.value)
    binds.put_waiting(draft, key, draft.document(key), why)


def _conflict(holder: Key, why: str) -> refusals.Refused:
    return refusals.refused(409, "Conflict", f"no room is made for {spoken(holder)}: {why}")
