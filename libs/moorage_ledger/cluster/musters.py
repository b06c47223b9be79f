"""A gang of the cluster: who is there to be seated, and binding them in one decision."""

from collections import Counter
from collections.abc import Callable, Collection

from moorage_ledger import gangs, rolls
from moorage_ledger.cluster import binds, owed
from moorage_ledger.draft import Draft
from moorage_ledger.state import State
from moorage_objects import refusals
from moorage_schemas._commands import BindGang
from moorage_schemas._core import Pod
from moorage_schemas._meta import Key
from moorage_schemas._resource import MAX_CONSUMERS
from moorage_schemas._scheduling import MAX_GANG
from moorage_solver import gang_words
from moorage_solver.gang import Gang, Member, Scope, Terms
from moorage_solver.misses import Category
from moorage_solver.placement import Unplaced
from moorage_solver.tenants import claim_keys, gang_of, held_node, spoken
from moorage_solver.trial import trial

Offers = Callable[[Pod], Scope]  # the nodes that kube-scheduler would let a pod have


def anywhere(pod: Pod) -> Scope:
    return None


def waiting_of(state: State, holder: Key) -> dict[Key, Pod]:
    """The members of a gang that wait, or a pod if it does."""
    if roll := state.rolls.get(holder):
        return roll.waiting
    pod = entry.view if (entry := state.objects.get(holder)) else None
    return {holder: pod} if isinstance(pod, Pod) and pod.waiting else {}


def muster(state: State, holder: Key, offers: Offers = anywhere) -> Gang | Unplaced:
    """The members that could be seated now, if they are enough. A pod is a gang of one."""
    terms, waiting = terms_of(state, holder), waiting_of(state, holder)
    if isinstance(terms, Unplaced):
        return terms
    members, blocked = [], {}
    users: Counter[Key] = Counter()
    for key in gangs.in_order(state, waiting, waiting)[:MAX_GANG]:
        pod = waiting[key]
        claims = binds.gather(state, pod)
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
    gang = Gang(state.placer, members, terms)
    if len(members) - len(gang.blocked) >= terms.needed:
        return gang
    for key, why in (blocked | gang.blocked).items():
        return gangs.lacking(holder, key, why)
    return rolls.incomplete(holder, terms.needed + _counted(state, holder))


def terms_of(state: State, holder: Key) -> Terms | Unplaced:
    """Unless the gang is too small, or must first see how an earlier bind ends."""
    if (roll := state.rolls.get(holder)) is None:
        return Terms()
    charter = gangs.charter_of(state, holder)
    if isinstance(charter, Unplaced):
        return charter
    # Those may yet be undone, and whoever had counted on them would be left alone.
    if any(map(owed.attempt, roll.running.values())):
        return being_bound(holder)
    if len(roll.waiting) < charter.terms.needed:
        return rolls.incomplete(holder, charter.size)
    return charter.terms


def being_bound(gang: Key) -> Unplaced:
    text = f"It waits while other pods of {spoken(gang)} are being bound."
    return Unplaced("gang is being bound", text, category=Category.BINDING.value)


def bind_gang(draft: Draft, action: BindGang) -> None:
    state, key = draft.state, action.key
    if key not in state.rolls:
        raise refusals.refused(404, "NotFound", f"there is no {spoken(key)}")
    terms = terms_of(state, key)
    if isinstance(terms, Unplaced):
        raise _conflict(key, terms.explanation)
    named = {each.key for each in action.members}
    if len(named) < len(action.members):
        raise _conflict(key, "a pod is named twice")
    if not terms.needed <= len(named) <= MAX_GANG:
        raise _conflict(key, f"it takes from {terms.needed} to {MAX_GANG} pods, not {len(named)}")
    if terms.require:
        _check_domain(state, key, terms, {each.node for each in action.members})
    checked = []
    with trial(state.fleet) as tried:
        for member in action.members:
            checked.append(seat := binds.check(state, member, tried))
            if gang_of(seat.pod) != key:
                raise _conflict(key, f"{member.key} is not one of its pods")
            tried.arrive(member.key, seat.pod, seat.claims, seat.placement)
    for other, pod in state.rolls[key].waiting.items():
        if held_node(pod) and other not in named:
            binds.put_waiting(draft, other, draft.document(other), being_bound(key))
    binds.place(draft, checked)


def why_waiting(state: State, key: Key, pod: Pod) -> str:
    if held_node(pod) or state.categories.get(key) == Category.PREEMPTING:
        return binds.recorded(state, key)[1]
    gang = gang_of(pod)
    return _why_gang_waits(state, gang, key) if gang else binds.why_waiting(state, key, pod)


def _why_gang_waits(state: State, gang: Key, key: Key) -> str:
    """Judged on all nodes, with the numbers as they are now."""
    roll, found = state.rolls[gang], muster(state, gang)
    charter = gangs.charter_of(state, gang)
    if not isinstance(charter, Unplaced) and len(roll.waiting) < charter.terms.needed:
        return rolls.incomplete(gang, charter.size, len(roll.waiting) + roll.counted).explanation
    if isinstance(found, Unplaced):
        return found.explanation
    if found.seat() is None:
        return gang_words.why_not(gang, found).explanation
    return binds.despite_room(state, key, "There is room for its gang now.")


def _check_domain(state: State, gang: Key, terms: Terms, nodes: Collection[str]) -> None:
    def values(names: Collection[str]) -> set[str | None]:
        machines = map(state.fleet.machines.get, names)
        return {each.labels.get(terms.require) if each else None for each in machines}

    taken = values(nodes) | (values(terms.beside) - {None})
    if len(taken) > 1 or None in taken:
        raise _conflict(gang, f"its nodes are not within one {terms.require}")


def _counted(state: State, holder: Key) -> int:
    return roll.counted if (roll := state.rolls.get(holder)) else 0


def _is_being_made(state: State, pod: Pod) -> bool:
    """Its claims, from their templates. To name each such pod in turn would only be noise."""
    named = {each.resource_claim_name for each in pod.spec.resource_claims}
    made = [key for key in claim_keys(pod) if key.name not in named]
    wanted = sum(not each.resource_claim_name for each in pod.spec.resource_claims)
    return len(made) < wanted or not all(key in state.objects for key in made)


def _conflict(gang: Key, why: str) -> refusals.Refused:
    return refusals.refused(409, "Conflict", f"{spoken(gang)} cannot be bound: {why}")
