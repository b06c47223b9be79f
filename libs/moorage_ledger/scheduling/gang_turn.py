"""A gang's turn: enough of its pods are placed in one decision, or none is and all are told why."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import cache, partial

from msgspec.structs import replace

from moorage_ledger.lifecycle import groups
from moorage_ledger.scheduling import (
    binding_conditions,
    nominations,
    placing,
    preemption,
    queue,
    stranding,
)
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import resolve_claims
from moorage_ledger.state import gang_members
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.gang_members import GangSpec
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key
from moorage_schemas.resource import MAX_CONSUMERS
from moorage_schemas.scheduling import MAX_GANG, NEVER
from moorage_solver.categories import Category
from moorage_solver.gangs import explain
from moorage_solver.gangs.gang import Gang, GangPlacement, Member
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import (
    binding_node,
    display_name,
    group_of,
    priority_of,
    reserved_node,
)

_Why = Callable[[], Unplaced]  # worked out only if some member has yet to hear it


def schedule(draft: Draft, key: Key) -> None:
    membership = draft.state.gangs.get(key)
    if membership is None or not membership.waiting:
        return
    group = group_of(key)
    gang_spec = gang_spec_of(draft.state, key)
    pending = [each for each, pod in membership.waiting.items() if binding_node(pod)]
    draft.wait = Wait(None, (group,) if group else ())
    if pending:
        _resume(draft, key, gang_spec, pending)
    elif isinstance(gang_spec, Unplaced):
        _tell_all(draft, key, gang_spec)
    elif len(membership.waiting) < gang_spec.constraints.needed:
        _tell_all(draft, key, gang_members.incomplete(key, gang_spec.size))
    else:
        _Turn(draft, key, gang_spec).take()


def why_waiting(draft: Draft, key: Key, pod_key: Key) -> str:
    """With the numbers as they are now."""
    membership, gang_spec = draft.state.gangs[key], gang_spec_of(draft.state, key)
    pod = membership.waiting[pod_key]
    if node := binding_node(pod):
        found = (
            resolve_claims(draft, each).found
            for each in membership.waiting.values()
            if binding_node(each)
        )
        claims = {key: claim for each in found for key, claim in each.items()}
        return placing.awaiting(node, binding_conditions.readiness(claims.values(), draft.time))
    if isinstance(gang_spec, Unplaced):
        return gang_spec.explanation
    if len(membership.waiting) < gang_spec.constraints.needed:
        return gang_members.incomplete(
            key, gang_spec.size, len(membership.waiting) + membership.counted
        ).explanation
    return (
        preemption.why_nominated(pod)
        if reserved_node(pod)
        else _Turn(draft, key, gang_spec).explain(pod_key)
    )


def gang_spec_of(state: State, key: Key) -> GangSpec | Unplaced:
    entry = state.objects.get(group) if (group := group_of(key)) else None
    return gang_members.gang_spec(key, state.gangs[key], entry.view if entry else None)


def in_order(state: State, keys: Iterable[Key], pods: Mapping[Key, Pod]) -> list[Key]:
    return sorted(keys, key=lambda key: (-priority_of(pods[key]), state.objects[key].created))


def lacking(gang: Key, pod: Key, why: Unplaced) -> Unplaced:
    text = f"The {display_name(gang)} cannot do without pod {pod.name}:\n{why.explanation}"
    return Unplaced(f"gang lacks {pod.name}: {why.cause}", text, category=Category.GANG.value)


class _Turn:
    def __init__(self, draft: Draft, key: Key, gang_spec: GangSpec) -> None:
        self._draft, self._state, self._key, self._gang_spec = draft, draft.state, key, gang_spec
        self._shared = groups.claims_of(draft, gang_spec.group)
        self._pods: dict[Key, PendingPod] = {}
        self._blocked: dict[Key, Unplaced] = {}
        self._unsaved: set[Key] = set()  # whose documents name claims that the ledger's do not
        members = self._members()
        self._gang = Gang(self._state.placer, members, gang_spec.constraints)
        self._blocked |= self._gang.blocked

    def take(self) -> None:
        draft, gang = self._draft, self._gang
        awaited = {k for _, _, _, c in self._pods.values() for k in (*c.found, *c.obstacles)}
        awaited.update(
            draft.wait.objects if draft.wait else (), groups.templates(self._gang_spec.group)
        )
        demands = [shape.own for shape in gang.shapes]
        if stranding.confining(self._state, gang.members):  # room on any node may help it
            demands = []
        needs = queue.needs(self._state, self._key.namespace, demands)
        draft.wait = Wait(self._key, tuple(sorted(awaited)), needs=needs)
        if not self._has_enough():
            self._tell(self._pods, self._lacking)
            return
        held_for: Collection[Key] = ()
        for tier in gang.tiers():
            if gang_placement := tier.place():
                self._place_unless_held(gang_placement)
                return
            if stranding.deallocate(draft, self._key, tier.members, tier.constraints):
                self._save()
                draft.wait = Wait(until=draft.time)
                return
            if not tier.over_quota and (held_for := self._preempt(tier)):
                break
        else:
            is_gang = (
                self._gang_spec.group is None or self._gang_spec.group.spec.scheduling_policy.gang
            )
            held_for = self._drain() if is_gang and not gang.over_quota else ()
        why = partial(explain.why_not, self._key, gang)
        self._tell(self._pods.keys() - held_for, why, explain.cause(gang))

    def explain(self, pod: Key) -> str:
        if pod in self._blocked or not self._has_enough():
            return (self._blocked.get(pod) or self._lacking()).explanation
        if (gang_placement := self._gang.place()) is None:
            return explain.why_not(self._key, self._gang).explanation
        held = nominations.objection(self._state, self._gang.members, gang_placement.placements)
        return held.explanation if held else "Its gang fits, and is next in line."

    def _members(self) -> list[Member]:
        """The first of those that wait. The rest have their turn once these are placed."""
        draft, waiting = self._draft, self._state.gangs[self._key].waiting
        members, groups_own = [], set(self._shared.values())
        users: Counter[Key] = Counter()
        for key in in_order(self._state, waiting, waiting)[:MAX_GANG]:
            pod, document = waiting[key], draft.document(key)
            pod_claims = resolve_claims(draft, pod, self._shared)
            self._pods[key] = PendingPod(key, pod, document, pod_claims)
            self._unsaved.update([key] * pod_claims.note_in(document))
            for claim_key in pod_claims.managed:
                why = "is allocated by its driver, which cannot do so for a whole gang at once"
                pod_claims.obstacles[claim_key] = f"{claim_key} {why}."
            for claim_key, claim in pod_claims.found.items():
                users[claim_key] += claim_key not in groups_own
                if (
                    users[claim_key]
                    and users[claim_key] + len(claim.status.reserved_for) > MAX_CONSUMERS
                ):
                    why = f"can serve {MAX_CONSUMERS} pods, unless it is a PodGroup's"
                    pod_claims.obstacles[claim_key] = f"{claim_key} {why}."
            if blocked := pod_claims.blocked(pod):
                self._blocked[key] = blocked
            else:
                members.append(Member(key, pod, pod_claims.found))
        return members

    def _has_enough(self) -> bool:
        return len(self._pods) - len(self._blocked) >= self._gang_spec.constraints.needed

    def _lacking(self) -> Unplaced:
        key = next(each for each in self._pods if each in self._blocked)
        return lacking(self._key, key, self._blocked[key])

    def _place_unless_held(self, gang_placement: GangPlacement) -> None:
        if held := nominations.objection(
            self._state, self._gang.members, gang_placement.placements
        ):
            self._tell(self._pods, lambda: held)
        else:
            self._place(gang_placement)

    def _place(self, gang_placement: GangPlacement) -> None:
        draft, group = self._draft, self._gang_spec.group
        remark = explain.why_there(self._key, self._gang, gang_placement)
        placements = [
            (self._pods[key], replace(seat, explanation=f"{seat.explanation}\n{remark}".rstrip()))
            for key, seat in gang_placement.placements.items()
        ]
        placing.place(
            draft, placements, dict.fromkeys(self._shared.values(), group) if group else None
        )
        self._save()
        if (first := draft.view(placements[0][0].key, Pod)) and first.placed:
            groups.report(draft, group, None)
        draft.wait = Wait(until=draft.time)  # for those that are left, or that await their devices

    def _preempt(self, gang: Gang) -> Collection[Key]:
        """Gives the members for which nodes are held."""
        willing = [each for each in gang.members if each.pod.spec.preemption_policy != NEVER]
        pods = [each.pod for each in willing]
        if len(willing) < gang.constraints.needed or not preemption.may_preempt(self._state, pods):
            return ()
        if len(willing) < len(gang.members):
            gang = Gang(self._state.placer, willing, gang.constraints)
        return preemption.preempt(self._draft, self._key, gang, self._pods)

    def _drain(self) -> Collection[Key]:
        draft = self._draft
        held, placements, until = preemption.reserve_nodes(
            self._state, self._key, self._gang, draft.time
        )
        preemption.record_reservation(draft, self._key, placements or {}, self._pods)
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
                groups.report(draft, self._gang_spec.group, why())
        self._save()

    def _save(self) -> None:
        for key in self._pods:
            if key in self._unsaved and not self._draft.has_changed(key):
                self._draft.put(Updated, key, self._pods[key].document)


def _tell_all(draft: Draft, key: Key, why: Unplaced) -> None:
    state, waiting = draft.state, draft.state.gangs[key].waiting
    untold = [each for each in waiting if state.causes.get(each) != why.cause]
    for each in in_order(state, untold, waiting)[:MAX_GANG]:
        placing.put_waiting(draft, each, draft.document(each), "Unschedulable", why)
    if untold:
        groups.report(draft, groups.named_by(draft, key), why)
    if len(untold) > MAX_GANG:
        draft.wait = Wait(until=draft.time)


def _resume(draft: Draft, key: Key, gang_spec: GangSpec | Unplaced, pending: list[Key]) -> None:
    waiting, group = draft.state.gangs[key].waiting, groups.named_by(draft, key)
    shared = groups.claims_of(draft, group)
    pods = [
        PendingPod(
            each, waiting[each], draft.document(each), resolve_claims(draft, waiting[each], shared)
        )
        for each in in_order(draft.state, pending, waiting)
    ]
    is_short = isinstance(gang_spec, Unplaced) or len(pods) < gang_spec.constraints.needed
    placing.resume(draft, key, pods, "its gang is no longer complete" if is_short else "")
    if draft.events:
        draft.wait = Wait(until=draft.time)
    if (first := draft.view(pods[0].key, Pod)) and first.placed:
        groups.report(draft, group, None)
