"""A gang of the cluster: who is there to be seated, and binding them in one decision."""

from collections import Counter
from collections.abc import Callable, Collection

from moorage_ledger.cluster import binds, pending_writes
from moorage_ledger.scheduling import gang_turn
from moorage_ledger.state import gang_members
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.commands import BindGang
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import MAX_CONSUMERS
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs import explain
from moorage_solver.gangs.gang import Gang, GangConstraints, Member, Scope
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import claim_keys, display_name, gang_of, reserved_node

Offers = Callable[[Pod], Scope]  # the nodes that kube-scheduler would let a pod have


def anywhere(pod: Pod) -> Scope:
    return None


def waiting_of(state: State, nominee: Key) -> dict[Key, Pod]:
    """The members of a gang that wait, or a pod if it does."""
    if membership := state.gangs.get(nominee):
        return membership.waiting
    pod = entry.view if (entry := state.objects.get(nominee)) else None
    return {nominee: pod} if isinstance(pod, Pod) and pod.waiting else {}


def ready_members(state: State, nominee: Key, offers: Offers = anywhere) -> Gang | Unplaced:
    """The members that could be seated now, if they are enough. A pod is a gang of one."""
    constraints, waiting = constraints_of(state, nominee), waiting_of(state, nominee)
    if isinstance(constraints, Unplaced):
        return constraints
    members, blocked = [], {}
    users: Counter[Key] = Counter()
    for key in gang_turn.in_order(state, waiting, waiting)[:MAX_GANG]:
        pod = waiting[key]
        claims = binds.resolve_claims(state, pod)
        if pod.spec.scheduling_gates:
            blocked[key] = Unplaced("gated", "It has scheduling gates.")
        elif not isinstance(claims, Unplaced):
            users.update(claims.keys())
            sizes = ((k, users[k] + len(each.status.reserved_for)) for k, each in claims.items())
            if full := next((k for k, size in sizes if size > MAX_CONSUMERS), None):
                blocked[key] = Unplaced("shared", f"{full} can serve only {MAX_CONSUMERS} pods.")
            else:
                members.append(Member(key, pod, claims, offers(pod)))
        elif not _is_being_made(state, pod):
            blocked[key] = claims
    gang = Gang(state.placer, members, constraints)
    if len(members) - len(gang.blocked) >= constraints.needed:
        return gang
    for key, why in (blocked | gang.blocked).items():
        return gang_turn.lacking(nominee, key, why)
    return gang_members.incomplete(nominee, constraints.needed + _counted(state, nominee))


def constraints_of(state: State, nominee: Key) -> GangConstraints | Unplaced:
    """Unless the gang is too small, or must first see how an earlier bind ends."""
    if (membership := state.gangs.get(nominee)) is None:
        return GangConstraints()
    gang_spec = gang_turn.gang_spec_of(state, nominee)
    if isinstance(gang_spec, Unplaced):
        return gang_spec
    # Those may yet be undone, and whoever had counted on them would be left alone.
    if any(map(pending_writes.attempt, membership.running.values())):
        return being_bound(nominee)
    if len(membership.waiting) < gang_spec.constraints.needed:
        return gang_members.incomplete(nominee, gang_spec.size)
    return gang_spec.constraints


def being_bound(gang: Key) -> Unplaced:
    text = f"It waits while other pods of {display_name(gang)} are being bound."
    return Unplaced("gang is being bound", text, category=Category.BINDING.value)


def bind_gang(draft: Draft, action: BindGang) -> None:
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
            checked.append(seat := binds.check(state, member, what_if))
            if gang_of(seat.pod) != key:
                raise _conflict(key, f"{member.key} is not one of its pods")
            what_if.arrive(member.key, seat.pod, seat.claims, seat.placement)
    for other, pod in state.gangs[key].waiting.items():
        if reserved_node(pod) and other not in named:
            binds.put_waiting(draft, other, draft.document(other), being_bound(key))
    binds.place(draft, checked)


def why_waiting(state: State, key: Key, pod: Pod) -> str:
    if reserved_node(pod) or state.categories.get(key) == Category.PREEMPTING:
        return binds.recorded(state, key)[1]
    gang = gang_of(pod)
    return _why_gang_waits(state, gang, key) if gang else binds.why_waiting(state, key, pod)


def _why_gang_waits(state: State, gang: Key, key: Key) -> str:
    """Judged on all nodes, with the numbers as they are now."""
    membership, found = state.gangs[gang], ready_members(state, gang)
    gang_spec = gang_turn.gang_spec_of(state, gang)
    if (
        not isinstance(gang_spec, Unplaced)
        and len(membership.waiting) < gang_spec.constraints.needed
    ):
        return gang_members.incomplete(
            gang, gang_spec.size, len(membership.waiting) + membership.counted
        ).explanation
    if isinstance(found, Unplaced):
        return found.explanation
    if found.place() is None:
        return explain.why_not(gang, found).explanation
    return binds.despite_room(state, key, "There is room for its gang now.")


def _check_domain(
    state: State, gang: Key, constraints: GangConstraints, nodes: Collection[str]
) -> None:
    def values(names: Collection[str]) -> set[str | None]:
        node_infos = map(state.fleet.nodes.get, names)
        return {each.labels.get(constraints.require) if each else None for each in node_infos}

    taken = values(nodes) | (values(constraints.beside) - {None})
    if len(taken) > 1 or None in taken:
        raise _conflict(gang, f"its nodes are not within one {constraints.require}")


def _counted(state: State, nominee: Key) -> int:
    return membership.counted if (membership := state.gangs.get(nominee)) else 0


def _is_being_made(state: State, pod: Pod) -> bool:
    """Its claims, from their templates. To name each such pod in turn would only be noise."""
    named = {each.resource_claim_name for each in pod.spec.resource_claims}
    made = [key for key in claim_keys(pod) if key.name not in named]
    wanted = sum(not each.resource_claim_name for each in pod.spec.resource_claims)
    return len(made) < wanted or not all(key in state.objects for key in made)


def _conflict(gang: Key, why: str) -> refusals.Refused:
    return refusals.refused(409, "Conflict", f"{display_name(gang)} cannot be bound: {why}")
