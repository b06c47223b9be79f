"""A gang of the cluster: who is there to be placed, and binding them in one decision."""

from collections import Counter
from collections.abc import Callable, Collection

from moorage_ledger.cluster import binds
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import gang_turn, waiting
from moorage_ledger.state import gang_members
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.causes import cause
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.commands import BindGang
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import MAX_CONSUMERS
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs.gang import Gang, GangConstraints, Member, Scope
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import claim_keys, gang_of, reserved_node

Offers = Callable[[Pod], Scope]  # the nodes that kube-scheduler would let a pod have


def anywhere(pod: Pod) -> Scope:
    """Offer every node."""
    return None


def waiting_of(state: State, nominee: Key) -> dict[Key, Pod]:
    """Return the members of a gang that wait, or a pod if it does."""
    if membership := state.gangs.get(nominee):
        return membership.waiting
    pod = entry.view if (entry := state.objects.get(nominee)) else None
    return {nominee: pod} if isinstance(pod, Pod) and pod.waiting else {}


def ready_members(state: State, nominee: Key, offers: Offers = anywhere) -> Gang | Unplaced:
    """Return the members that could be placed now, if they are enough. A pod is a gang of one."""
    constraints, pods = constraints_of(state, nominee), waiting_of(state, nominee)
    if isinstance(constraints, Unplaced):
        return constraints
    members, blocked = [], {}
    users: Counter[Key] = Counter()
    for key in gang_turn.in_order(state, pods, pods)[:MAX_GANG]:
        pod = pods[key]
        claims = binds.resolve_claims(state, pod)
        if gates := pod.spec.scheduling_gates:
            blocked[key] = Unplaced(cause("gated", gates=tuple(gate.name for gate in gates)))
        elif not isinstance(claims, Unplaced):
            users.update(claims.keys())
            sizes = ((k, users[k] + len(each.status.reserved_for)) for k, each in claims.items())
            if full := next((k for k, size in sizes if size > MAX_CONSUMERS), None):
                blocked[key] = Unplaced(
                    cause("claim-too-shared-in-cluster", claim=str(full), most=MAX_CONSUMERS)
                )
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
    """Return a gang's constraints, unless it is too small or an earlier bind has yet to end."""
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
