"""A gang's turn: enough of its pods are placed in one decision, or none is and all are told why."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import cache, partial

from msgspec.structs import replace

from moorage_ledger import binding, groups, holders, lines, placing, rolls, room, stranding
from moorage_ledger.draft import Draft, Wait
from moorage_ledger.gathering import gather
from moorage_ledger.placing import Applicant
from moorage_ledger.rolls import Charter
from moorage_ledger.state import State
from moorage_schemas._core import Pod
from moorage_schemas._events import Updated
from moorage_schemas._meta import Key
from moorage_schemas._resource import MAX_CONSUMERS
from moorage_schemas._scheduling import MAX_GANG, NEVER
from moorage_solver import gang_words
from moorage_solver.gang import Gang, Member, Seating
from moorage_solver.misses import Category
from moorage_solver.placement import Unplaced
from moorage_solver.tenants import binding_node, group_of, held_node, priority_of, spoken

_Why = Callable[[], Unplaced]  # worked out only if some member has yet to hear it


def schedule(draft: Draft, key: Key) -> None:
    roll = draft.state.rolls.get(key)
    if roll is None or not roll.waiting:
        return
    group = group_of(key)
    charter = charter_of(draft.state, key)
    pending = [each for each, pod in roll.waiting.items() if binding_node(pod)]
    draft.wait = Wait(None, (group,) if group else ())
    if pending:
        _resume(draft, key, charter, pending)
    elif isinstance(charter, Unplaced):
        _tell_all(draft, key, charter)
    elif len(roll.waiting) < charter.terms.needed:
        _tell_all(draft, key, rolls.incomplete(key, charter.size))
    else:
        _Turn(draft, key, charter).take()


def why_waiting(draft: Draft, key: Key, pod_key: Key) -> str:
    """With the numbers as they are now."""
    roll, charter = draft.state.rolls[key], charter_of(draft.state, key)
    pod = roll.waiting[pod_key]
    if node := binding_node(pod):
        found = (gather(draft, each).found for each in roll.waiting.values() if binding_node(each))
        claims = {key: claim for each in found for key, claim in each.items()}
        return placing.awaiting(node, binding.readiness(claims.values(), draft.time))
    if isinstance(charter, Unplaced):
        return charter.explanation
    if len(roll.waiting) < charter.terms.needed:
        return rolls.incomplete(key, charter.size, len(roll.waiting) + roll.counted).explanation
    return room.why_held(pod) if held_node(pod) else _Turn(draft, key, charter).explain(pod_key)


def charter_of(state: State, key: Key) -> Charter | Unplaced:
    entry = state.objects.get(group) if (group := group_of(key)) else None
    return rolls.charter(key, state.rolls[key], entry.view if entry else None)


def in_order(state: State, keys: Iterable[Key], pods: Mapping[Key, Pod]) -> list[Key]:
    return sorted(keys, key=lambda key: (-priority_of(pods[key]), state.objects[key].created))


def lacking(gang: Key, pod: Key, why: Unplaced) -> Unplaced:
    text = f"The {spoken(gang)} cannot do without pod {pod.name}:\n{why.explanation}"
    return Unplaced(f"gang lacks {pod.name}: {why.cause}", text, category=Category.GANG.value)


class _Turn:
    def __init__(self, draft: Draft, key: Key, charter: Charter) -> None:
        self._draft, self._state, self._key, self._charter = draft, draft.state, key, charter
        self._shared = groups.claims_of(draft, charter.group)
        self._pods: dict[Key, Applicant] = {}
        self._blocked: dict[Key, Unplaced] = {}
        self._unsaved: set[Key] = set()  # whose documents name claims that the ledger's do not
        members = self._members()
        self._gang = Gang(self._state.placer, members, charter.terms)
        self._blocked |= self._gang.blocked

    def take(self) -> None:
        draft, gang = self._draft, self._gang
        awaited = {k for _, _, _, c in self._pods.values() for k in (*c.found, *c.obstacles)}
        awaited.update(
            draft.wait.objects if draft.wait else (), groups.templates(self._charter.group)
        )
        demands = [kind.own for kind in gang.kinds]
        if stranding.confining(gang.members):  # room on any node may help it
            demands = []
        needs = lines.needs(self._state, self._key.namespace, demands)
        draft.wait = Wait(self._key, tuple(sorted(awaited)), needs=needs)
        if not self._has_enough():
            self._tell(self._pods, self._lacking)
            return
        held_for: Collection[Key] = ()
        for tier in gang.tiers():
            if seating := tier.seat():
                self._place_unless_held(seating)
                return
            if stranding.deallocate(draft, self._key, tier.members, tier.terms):
                self._save()
                draft.wait = Wait(until=draft.time)
                return
            if not tier.over_quota and (held_for := self._preempt(tier)):
                break
        else:
            is_gang = self._charter.group is None or self._charter.group.spec.scheduling_policy.gang
            held_for = self._drain() if is_gang and not gang.over_quota else ()
        why = partial(gang_words.why_not, self._key, gang)
        self._tell(self._pods.keys() - held_for, why, gang_words.cause(gang))

    def explain(self, pod: Key) -> str:
        if pod in self._blocked or not self._has_enough():
            return (self._blocked.get(pod) or self._lacking()).explanation
        if (seating := self._gang.seat()) is None:
            return gang_words.why_not(self._key, self._gang).explanation
        held = holders.objection(self._state, self._gang.members, seating.seats)
        return held.explanation if held else "Its gang fits, and is next in line."

    def _members(self) -> list[Member]:
        """The first of those that wait. The rest have their turn once these are placed."""
        draft, waiting = self._draft, self._state.rolls[self._key].waiting
        members, groups_own = [], set(self._shared.values())
        users: Counter[Key] = Counter()
        for key in in_order(self._state, waiting, waiting)[:MAX_GANG]:
            pod, document = waiting[key], draft.document(key)
            gathered = gather(draft, pod, self._shared)
            self._pods[key] = Applicant(key, pod, document, gathered)
            self._unsaved.update([key] * gathered.note_in(document))
            for claim_key in gathered.managed:
                why = "is allocated by its driver, which cannot do so for a whole gang at once"
                gathered.obstacles[claim_key] = f"{claim_key} {why}."
            for claim_key, claim in gathered.found.items():
                users[claim_key] += claim_key not in groups_own
                if (
                    users[claim_key]
                    and users[claim_key] + len(claim.status.reserved_for) > MAX_CONSUMERS
                ):
                    why = f"can serve {MAX_CONSUMERS} pods, unless it is a PodGroup's"
                    gathered.obstacles[claim_key] = f"{claim_key} {why}."
            if blocked := gathered.blocked(pod):
                self._blocked[key] = blocked
            else:
                members.append(Member(key, pod, gathered.found))
        return members

    def _has_enough(self) -> bool:
        return len(self._pods) - len(self._blocked) >= self._charter.terms.needed

    def _lacking(self) -> Unplaced:
        key = next(each for each in self._pods if each in self._blocked)
        return lacking(self._key, key, self._blocked[key])

    def _place_unless_held(self, seating: Seating) -> None:
        if held := holders.objection(self._state, self._gang.members, seating.seats):
            self._tell(self._pods, lambda: held)
        else:
            self._place(seating)

    def _place(self, seating: Seating) -> None:
        draft, group = self._draft, self._charter.group
        remark = gang_words.why_there(self._key, self._gang, seating)
        seats = [
            (self._pods[key], replace(seat, explanation=f"{seat.explanation}\n{remark}".rstrip()))
            for key, seat in seating.seats.items()
        ]
        placing.place(draft, seats, dict.fromkeys(self._shared.values(), group) if group else None)
        self._save()
        if (first := draft.view(seats[0][0].key, Pod)) and first.placed:
            groups.report(draft, group, None)
        draft.wait = Wait(until=draft.time)  # for those that are left, or that await their devices

    def _preempt(self, gang: Gang) -> Collection[Key]:
        """Gives the members for which nodes are held."""
        willing = [each for each in gang.members if each.pod.spec.preemption_policy != NEVER]
        pods = [each.pod for each in willing]
        if len(willing) < gang.terms.needed or not room.may_preempt(self._state, pods):
            return ()
        if len(willing) < len(gang.members):
            gang = Gang(self._state.placer, willing, gang.terms)
        return room.preempt(self._draft, self._key, gang, self._pods)

    def _drain(self) -> Collection[Key]:
        draft = self._draft
        held, seats, until = room.drain(self._state, self._key, self._gang, draft.time)
        room.hold_while_draining(draft, self._key, seats or {}, self._pods)
        assert draft.wait
        draft.wait = replace(draft.wait, until=until)
        return held

    def _tell(self, keys: Container[Key], why: _Why, cause: str = "") -> None:
        draft, why, causes = self._draft, cache(why), self._state.causes
        for key in [each for each in self._pods if each in keys]:
            own = self._blocked.get(key)
            if (own.cause if own else cause or why().cause) != causes.get(key):
                _, pod, document, _ = self._pods[key]
                reason = "SchedulingGated" if pod.spec.scheduling_gates else "Unschedulable"
                placing.put_waiting(draft, key, document, reason, own or why())
                groups.report(draft, self._charter.group, why())
        self._save()

    def _save(self) -> None:
        for key in self._pods:
            if key in self._unsaved and not self._draft.has_changed(key):
                self._draft.put(Updated, key, self._pods[key].document)


def _tell_all(draft: Draft, key: Key, why: Unplaced) -> None:
    state, waiting = draft.state, draft.state.rolls[key].waiting
    untold = [each for each in waiting if state.causes.get(each) != why.cause]
    for each in in_order(state, untold, waiting)[:MAX_GANG]:
        placing.put_waiting(draft, each, draft.document(each), "Unschedulable", why)
    if untold:
        groups.report(draft, groups.named_by(draft, key), why)
    if len(untold) > MAX_GANG:
        draft.wait = Wait(until=draft.time)


def _resume(draft: Draft, key: Key, charter: Charter | Unplaced, pending: list[Key]) -> None:
    waiting, group = draft.state.rolls[key].waiting, groups.named_by(draft, key)
    shared = groups.claims_of(draft, group)
    pods = [
        Applicant(each, waiting[each], draft.document(each), gather(draft, waiting[each], shared))
        for each in in_order(draft.state, pending, waiting)
    ]
    is_short = isinstance(charter, Unplaced) or len(pods) < charter.terms.needed
    placing.resume(draft, key, pods, "its gang is no longer complete" if is_short else "")
    if draft.events:
        draft.wait = Wait(until=draft.time)
    if (first := draft.view(pods[0].key, Pod)) and first.placed:
        groups.report(draft, group, None)
