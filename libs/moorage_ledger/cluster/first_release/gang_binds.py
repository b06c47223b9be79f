"""Binds the members of a gang in one decision, where the extender has chosen."""

from collections.abc import Collection

from moorage_ledger.cluster import binds
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import waiting
from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.causes import cause
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.commands import BindGang
from moorage_schemas.meta import Key
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs.members import GangConstraints
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, reserved_node


def constraints_of(state: State, nominee: Key) -> GangConstraints | Unplaced:
    """Return a gang's constraints, unless it is too small or an earlier bind has yet to end."""
    if (members := state.gangs.get(nominee)) is None:
        return GangConstraints()
    gang_spec = GangTerms(state, nominee).spec()
    if isinstance(gang_spec, Unplaced):
        return gang_spec
    # Those may yet be undone, and whoever had counted on them would be left alone.
    if any(map(pending_writes.attempt, members.running.values())):
        return being_bound(nominee)
    return gang_spec.constraints


def being_bound(gang: Key) -> Unplaced:
    """Say that a member waits for the binds of others."""
    return Unplaced(cause("gang-being-bound", gang=gang), category=Category.BINDING.value)


def bind_gang(draft: Draft, action: BindGang) -> None:
    """Place enough members of a gang in one decision, or refuse them all."""
    state, key = draft.state, action.key
    if key not in state.gangs:
        raise refusals.refused(404, "NotFound", f"there is no {display_name(key)}")
    constraints = constraints_of(state, key)
    if isinstance(constraints, Unplaced):
        raise _conflict(key, constraints.explanation)
    named = {each.key for each in action.members}
    if len(named) < len(action.members):
        raise _conflict(key, "a pod is named twice")
    if not constraints.needed <= len(named) <= MAX_GANG:
        raise _conflict(
            key, f"it takes from {constraints.needed} to {MAX_GANG} pods, not {len(named)}"
        )
    if constraints.require:
        _check_domain(state, key, constraints, {each.node for each in action.members})
    checked = []
    with overlay(state.fleet) as what_if:
        for member in action.members:
            checked.append(bind := binds.check(state, member, what_if))
            if gang_of(bind.pod) != key:
                raise _conflict(key, f"{member.key} is not one of its pods")
            what_if.arrive(member.key, bind.pod, bind.claims, bind.placement)
    for other, pod in state.gangs[key].waiting.items():
        if reserved_node(pod) and other not in named:
            waiting.record(draft, other, draft.document(other), being_bound(key))
    binds.place(draft, checked)


def _check_domain(
    state: State, gang: Key, constraints: GangConstraints, nodes: Collection[str]
) -> None:
    def values(names: Collection[str]) -> set[str | None]:
        node_infos = map(state.fleet.nodes.get, names)
        return {each.labels.get(constraints.require) if each else None for each in node_infos}

    taken = values(nodes) | (values(constraints.beside) - {None})
    if len(taken) > 1 or None in taken:
        raise _conflict(gang, f"its nodes are not within one {constraints.require}")


def _conflict(gang: Key, why: str) -> refusals.Refused:
    return refusals.refused(409, "Conflict", f"{display_name(gang)} cannot be bound: {why}")
