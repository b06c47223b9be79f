"""A gang's turn: enough of its pods are placed in one decision, or none is and all are told why."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache, cached_property

from msgspec.structs import replace

from moorage_ledger.lifecycle import groups
from moorage_ledger.scheduling import (
    cluster_terms,
    feedback,
    lines,
    nominations,
    placing,
    preemption,
    reservations,
    shares,
    stranding,
    waiting,
)
from moorage_ledger.scheduling.followers import Leaders
from moorage_ledger.scheduling.gang_terms import GangSpec, GangTerms, lacks_pods
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import resolve_claims
from moorage_ledger.scheduling.preemption import Held
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key
from moorage_schemas.resource import MAX_CONSUMERS
from moorage_schemas.scheduling import MAX_GANG, NEVER, PodGroup
from moorage_solver.categories import Category
from moorage_solver.gangs import explain, roles
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangPlacement, Member
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import binding_node, pod_group_of, priority_of, reserved_node

_Why = Callable[[], Unplaced]  # worked out only if some member has yet to hear it


def schedule(draft: Draft, key: Key) -> None:
    """Take the turn of a gang that has waiting members."""
    members = draft.state.gangs.get(key)
    if members is None or not members.waiting:
        return
    gang_terms = GangTerms(draft.state, key)
    gang_spec = gang_terms.spec()
    pending = [each for each, pod in members.waiting.items() if binding_node(pod)]
    draft.wait = Wait(None, tuple(sorted(gang_terms.sources)))
    if pending:
        _resume(draft, key, gang_spec, pending)
    elif isinstance(gang_spec, Unplaced):
        _tell_all(draft, key, gang_spec)
    else:
        _Turn(draft, key, gang_spec).take()


def complete(draft: Draft, key: Key) -> bool:
    """Place the members that a gang lacks, if they fit now. Nothing else is done for them."""
    gang_spec = GangTerms(draft.state, key).spec()
    return isinstance(gang_spec, GangSpec) and _Turn(draft, key, gang_spec).place_if_it_fits()


def judge(draft: Draft, key: Key, pod: Key) -> Unplaced | None:
    """Return why a member's gang cannot be placed now with no eviction, or None if it can."""
    gang_spec = GangTerms(draft.state, key).spec(counts=True)
    if isinstance(gang_spec, Unplaced):
        return gang_spec
    return _Turn(draft, key, gang_spec).judge(pod)


def in_order(state: State, keys: Iterable[Key], pods: Mapping[Key, Pod]) -> list[Key]:
    """Sort members by priority, and then by age."""
    return sorted(keys, key=lambda key: (-priority_of(pods[key]), state.objects[key].created))


def lacking(gang: Key, pod: Key, why: Unplaced) -> Unplaced:
    """Say that a gang waits because no node could help one of its members."""
    reason = cause(
        "gang-lacks", gang=gang, pod=pod.name, reason=why.cause.gist, details=(why.cause,)
    )
    return Unplaced(reason, category=Category.GANG.value)


class _Turn:
    """One look at a gang that has enough members."""

    def __init__(self, draft: Draft, key: Key, gang_spec: GangSpec) -> None:
        self._draft, self._state, self._key, self._gang_spec = draft, draft.state, key, gang_spec
        standalone = {} if self._state.in_cluster else gang_spec.groups
        self._shared = {name: groups.claims_of(draft, group) for name, group in standalone.items()}
        self._groups_own = {  # the claims that are a PodGroup's
            key: standalone[name] for name, own in self._shared.items() for key in own.values()
        }
        self._pods: dict[Key, PendingPod] = {}
        self._blocked: dict[Key, Unplaced] = {}
        self._unsaved: set[Key] = set()  # whose documents name claims that the ledger's do not
        members = self._members()
        needed = gang_spec.constraints.needed
        waiver = nominations.waiver(self._state, members, needed, draft.time)
        self._gang = Gang(self._state.placer, members, gang_spec.constraints, waiver)
        self._timers: list[int] = []  # when it may find more to evict
        self._blocked |= self._gang.blocked
        taken = {member.key for member in self._gang.members}
        for member in members:
            if self._gang.has_enough and member.key not in taken:
                why = Unplaced(lacks_pods(key, "", member.key), category=Category.GANG.value)
                self._blocked.setdefault(member.key, why)

    def take(self) -> None:
        draft, gang = self._draft, self._gang
        pod_claims = (pending_pod.claims for pending_pod in self._pods.values())
        awaited = {key for claims in pod_claims for key in (*claims.found, *claims.obstacles)}
        awaited.update(draft.wait.objects if draft.wait else ())
        awaited.update(*map(groups.templates, self._gang_spec.groups.values()))
        demands = [shape.own for shape in gang.shapes]
        if stranding.confining(self._state, gang.members):  # room on any node may help it
            demands = []
        relations = [shape.relations for shape in gang.shapes]
        needs = lines.needs(self._state, self._key.namespace, demands, relations)
        draft.wait = Wait(self._key, tuple(sorted(awaited)), None, needs, lines.awaited(relations))
        if not gang.has_enough:
            is_over_quota = any(why.category == Category.QUOTA for why in gang.blocked.values())
            has_all = len(gang.members) >= self._gang_spec.constraints.needed
            held = (self._preempt(gang) or self._promise()) if is_over_quota and has_all else None
            self._tell(self._wait(held), self._lacking)
            return
        for tier in gang.tiers():
            if gang_placement := tier.place():
                self._place_unless_held(gang_placement)
                return
            if stranding.deallocate(draft, self._key, tier.members, tier.constraints):
                self._save()
                draft.wait = Wait(until=draft.time)
                return
            if held := self._preempt(tier):
                break
        else:
            held = self._reserve_nodes()
        if retry_at := feedback.retry_at(self._state, (m.pod for m in gang.members), draft.time):
            self._timers.append(retry_at)
        others = self._wait(held)
        if gang.over_quota and draft.wait:  # what is freed on any node may help it
            draft.wait = replace(draft.wait, needs=())
        if retry_at and (obstacle := feedback.obstacle(self._state, self._pods)):
            self._tell(others, lambda: feedback.obstructed(self._why_not(), obstacle))
        else:
            self._tell(others, self._why_not, self._gist())

    @cached_property
    def _request(self) -> shares.Request | None:
        return shares.request_of(self._state, self._gang.members, self._gang.constraints.needed)

    def _why_not(self) -> Unplaced:
        why = explain.why_not(self._key, self._gang)
        return self._request.told(why) if self._request else why

    def _wait(self, held: Held | None) -> set[Key]:
        """Note what else the gang waits for, and return the members for which no node is held."""
        assert self._draft.wait
        holding = held.members if held else []
        self._draft.wait = replace(
            self._draft.wait,
            until=min([*self._timers, *([held.until] if held else [])], default=None),
            share=self._request.as_wait(is_holding=bool(holding)) if self._request else None,
        )
        return self._pods.keys() - holding

    def place_if_it_fits(self) -> bool:
        gang_placement = self._gang.place() if self._gang.has_enough else None
        if gang_placement is None or self._objection(gang_placement):
            return False
        self._place(gang_placement)
        return True

    def judge(self, pod: Key) -> Unplaced | None:
        if pod in self._blocked or not self._gang.has_enough:
            return self._blocked.get(pod) or self._lacking()
        if (gang_placement := self._gang.place()) is None:
            return feedback.with_bars(self._state, self._pods[pod].pod, self._why_not())
        return self._objection(gang_placement)

    def _objection(self, gang_placement: GangPlacement) -> Unplaced | None:
        state, placements = self._state, gang_placement.placements
        passed = self._gang.waiver.nominees
        held = nominations.objection(state, self._gang.members, placements, (), passed)
        return held or cluster_terms.objection(state, placements.values())

    def _members(self) -> list[Member]:
        """Return the first `MAX_GANG` waiting members that can be tried, and note the blocked."""
        draft, pods = self._draft, self._state.gangs[self._key].waiting
        members = []
        users: Counter[Key] = Counter()
        complete = self._gang_spec.constraints.members
        running = self._state.gangs[self._key].running.values()
        leaders = Leaders(self._state, self._gang_spec.followers, running)
        order = sorted(in_order(self._state, pods, pods), key=lambda key: key not in complete)
        for key in order[:MAX_GANG]:
            pod, document = pods[key], draft.document(key)
            name = pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else ""
            pod_claims = resolve_claims(draft, pod, self._shared.get(name))
            self._pods[key] = PendingPod(key, pod, document, pod_claims)
            if self._state.in_cluster and (group := self._gang_spec.groups.get(name)):
                self._groups_own |= dict.fromkeys(groups.claims_named(group, pod), group)
            if pod_claims.note_in(draft, document):
                self._unsaved.add(key)
            for claim_key in pod_claims.managed:
                why = cause("managed-claim-in-gang", claim=str(claim_key))
                pod_claims.obstacles[claim_key] = why
            for claim_key, claim in pod_claims.found.items():
                if claim_key in self._groups_own:
                    continue
                users[claim_key] += 1
                if users[claim_key] + len(claim.status.reserved_for) > MAX_CONSUMERS:
                    why = cause("claim-too-shared", claim=str(claim_key), most=MAX_CONSUMERS)
                    pod_claims.obstacles[claim_key] = why
            member = Member(key, pod, pod_claims.found, feedback.allowed_nodes(self._state, pod))
            outcome = pod_claims.blocked(pod) or leaders.confined(member)
            if isinstance(outcome, Unplaced):
                self._blocked[key] = outcome
            else:
                members.append(outcome)
        return members

    def _lacking(self) -> Unplaced:
        if key := next((each for each in self._pods if each in self._blocked), None):
            return lacking(self._key, key, self._blocked[key])
        size = len(self._gang_spec.constraints.members)
        why = cause("gang-too-large", gang=self._key, size=size, most=MAX_GANG)
        return Unplaced(why, category=Category.GANG.value)

    def _place_unless_held(self, gang_placement: GangPlacement) -> None:
        if objection := self._objection(gang_placement):
            self._tell(self._pods, lambda: objection)
        else:
            self._place(gang_placement)

    def _place(self, gang_placement: GangPlacement) -> None:
        draft = self._draft
        remarks = explain.why_there(self._key, self._gang, gang_placement)
        placements = [
            (self._pods[key], replace(placed, cause=placed.cause.with_details(*remarks)))
            for key, placed in gang_placement.placements.items()
        ]
        placing.place(draft, placements, self._groups_own)
        self._save()
        if (first := draft.view(placements[0][0].key, Pod)) and first.placed:
            groups.report(draft, (each.pod for each, _ in placements), None)
        draft.wait = Wait(until=draft.time)  # for those that are left, or that await their devices

    def _preempt(self, gang: Gang) -> Held | None:
        willing = [each for each in gang.members if each.pod.spec.preemption_policy != NEVER]
        pods = [each.pod for each in willing]
        is_news = bool(self._request) and self._is_news(gang)
        search = preemption.victim_search(self._draft, pods, is_news=is_news) if pods else None
        if len(willing) < gang.constraints.needed or search is None:
            return None
        if len(willing) < len(gang.members):
            gang = gang.anew(willing)
        held = preemption.preempt(self._draft, self._key, gang, self._pods, search)
        self._timers += search.retry_times
        return held

    def _is_news(self, gang: Gang) -> bool:
        """Tell whether the gang waits for another cause than it was last given."""
        first = gang.members[0].key
        gist = self._gist() if gang.has_enough else self._blocked.get(first, self._lacking()).cause
        return not reserved_node(gang.members[0].pod) and waiting.is_news(self._state, first, gist)

    def _gist(self) -> Cause:
        gist = explain.gist(self._gang)
        return self._request.gist(gist) if self._request and not self._gang.over_quota else gist

    def _promise(self) -> Held | None:
        kept = reservations.despite_quota(self._state, self._gang.members, self._draft.time)
        return Held(kept.held, kept.until) if kept else None

    def _reserve_nodes(self) -> Held | None:
        draft, named = self._draft, self._gang_spec.groups.values()
        if self._gang.over_quota:
            return self._promise()
        if named and not any(g.spec.scheduling_policy.gang for g in named):
            return None
        if self._request and not reservations.is_allowed(self._state, self._request):
            return None
        reservation = reservations.for_gang(self._state, self._key, self._gang, draft.time)
        documents = {key: each.document for key, each in self._pods.items()}
        reservations.record(draft, self._key, reservation, documents)
        return Held(reservation.held, reservation.until)

    def _tell(self, keys: Container[Key], why: _Why, gist: Cause | None = None) -> None:
        """Tell those members that have not heard it. With `gist`, `why` is called only for them."""
        draft, why, told = self._draft, cache(why), []
        for key in [each for each in self._pods if each in keys]:
            own = self._blocked.get(key)
            if waiting.is_news(self._state, key, own.cause if own else gist or why().cause):
                waiting.record(draft, key, self._pods[key].document, own or why())
                told.append(self._pods[key].pod)
        if told:
            groups.report(draft, told, why())
        self._save()

    def _save(self) -> None:
        for key in self._pods:
            if key in self._unsaved and not self._draft.has_changed(key):
                self._draft.put(Updated, key, self._pods[key].document)


def _tell_all(draft: Draft, key: Key, why: Unplaced) -> None:
    state, pods = draft.state, draft.state.gangs[key].waiting
    untold = [member for member in pods if waiting.is_news(state, member, why.cause)]
    for member in in_order(state, untold, pods)[:MAX_GANG]:
        waiting.record(draft, member, draft.document(member), why, "Unschedulable")
    groups.report(draft, (pods[member] for member in untold), why)
    if len(untold) > MAX_GANG:
        draft.wait = Wait(until=draft.time)


def _resume(draft: Draft, key: Key, gang_spec: GangSpec | Unplaced, pending: list[Key]) -> None:
    members = draft.state.gangs[key].waiting
    named = sorted({group for member in pending if (group := pod_group_of(members[member]))})
    shared = {group: groups.claims_of(draft, draft.view(group, PodGroup)) for group in named}
    pods = []
    for member in in_order(draft.state, pending, members):
        group = pod_group_of(pod := members[member])
        pod_claims = resolve_claims(draft, pod, shared[group] if group else None)
        pods.append(PendingPod(member, pod, draft.document(member), pod_claims))
    is_short = isinstance(gang_spec, Unplaced) or not roles.feasible(
        gang_spec.constraints, {*pending}
    )
    placing.resume(draft, key, pods, cause("gang-broken-up") if is_short else None)
    if draft.events:
        draft.wait = Wait(until=draft.time)
    if (first := draft.view(pods[0].key, Pod)) and first.placed:
        groups.report(draft, (each.pod for each in pods), None)
