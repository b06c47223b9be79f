"""One pod's turn: its node and all of its claims in one decision, or why it waits."""

from collections.abc import Hashable

import msgspec

from moorage_ledger import binding, holders, lines, negotiation, placing, room, stranding
from moorage_ledger.draft import Draft, Wait
from moorage_ledger.gathering import Gathered, gather
from moorage_ledger.negotiation import Negotiation
from moorage_ledger.placing import Applicant
from moorage_schemas._core import Pod
from moorage_schemas._events import Noticed, Updated
from moorage_schemas._meta import Key
from moorage_solver.gang import Gang, Member, Terms
from moorage_solver.misses import Category
from moorage_solver.placement import Placement, Unplaced
from moorage_solver.tenants import binding_node, held_node

CREATION_FAILED = "FailedResourceClaimCreation"


def schedule(draft: Draft, key: Key, pod: Pod) -> None:
    gathered, document = gather(draft, pod), draft.document(key)
    applicant, has_new_claims = Applicant(key, pod, document, gathered), gathered.note_in(document)
    if binding_node(pod):
        placing.resume(draft, key, [applicant])
        return
    outcome = _judge(draft, pod, gathered)
    if isinstance(outcome, Placement):
        placing.place(draft, [(applicant, outcome)])
        return
    awaited, alone = (*gathered.found, *gathered.obstacles), [Member(key, pod, gathered.found)]
    is_stranded = bool(outcome.demand and not gathered.managed and stranding.confining(alone))
    if is_stranded and stranding.deallocate(draft, key, alone, Terms()):
        if has_new_claims:
            draft.put(Updated, key, document)
        draft.wait = Wait(until=draft.time)
        return
    if outcome.demand and not gathered.managed and room.may_preempt(draft.state, [pod]):
        gang = Gang(draft.state.placer, alone, Terms())
        if room.preempt(draft, key, gang, {key: applicant}):
            draft.wait = Wait(key, awaited)
            return
    blocked = gathered.obstacles or pod.spec.scheduling_gates
    needs = lines.needs(draft.state, key.namespace, [outcome.demand] if outcome.demand else [])
    draft.wait = Wait(None if blocked else _line(pod, gathered, outcome), awaited, needs=needs)
    if is_stranded:  # room on any node may help it
        draft.wait = Wait(key, awaited)
    if gathered.managed:
        steps = len(draft.events)
        draft.wait = _negotiate(draft, key, pod, gathered)
        if len(draft.events) > steps:  # the outcome is stale now, so look again at once
            draft.wait = Wait(until=draft.time)
            if has_new_claims:
                draft.put(Updated, key, document)
            return
    if outcome.cause != draft.state.causes.get(key):
        for failure in gathered.failures:
            draft.put(Noticed, key, document, reason=CREATION_FAILED, explanation=failure)
        reason = "SchedulingGated" if pod.spec.scheduling_gates else "Unschedulable"
        placing.put_waiting(draft, key, document, reason, outcome)
    elif has_new_claims:
        draft.put(Updated, key, document)


def why_waiting(draft: Draft, pod: Pod) -> str:
    """With the numbers as they are now, which may have moved since the cause was recorded."""
    gathered = gather(draft, pod)
    if node := binding_node(pod):
        return placing.awaiting(node, binding.readiness(gathered.found.values(), draft.time))
    outcome = _judge(draft, pod, gathered)
    if isinstance(outcome, Placement):
        return "It fits, and is next in line."
    return room.why_held(pod) if held_node(pod) else outcome.explanation


def _line(pod: Pod, gathered: Gathered, why: Unplaced) -> Hashable:
    """Pods of one line share their fate. The first has the highest priority, so may evict most."""
    if why.category == Category.QUOTA or (why.category == Category.HELD and not why.demand):
        # A smaller pod may get by.
        asked = pod.spec, pod.metadata.annotations, [c.spec for c in gathered.found.values()]
        return pod.metadata.namespace, why.cause, msgspec.json.encode(asked)
    return why.demand or why.cause, pod.spec.preemption_policy


def _judge(draft: Draft, pod: Pod, gathered: Gathered) -> Placement | Unplaced:
    if blocked := gathered.blocked(pod):
        return blocked
    found = list(gathered.found.values())
    if gathered.managed:
        return Negotiation(draft, pod, list(gathered.managed.values()), found).judge()
    outcome = draft.state.placer.place(pod, found)
    if isinstance(outcome, Placement) and draft.state.fleet.fences:
        key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
        alone = [Member(key, pod, gathered.found)]
        return holders.objection(draft.state, alone, {key: outcome}) or outcome
    return outcome


def _negotiate(draft: Draft, key: Key, pod: Pod, gathered: Gathered) -> Wait:
    managed = list(gathered.managed.values())
    classes = (negotiation.class_key(each.claim) for each in managed)
    awaited = (
        *gathered.found,
        *gathered.obstacles,
        *gathered.managed,
        *classes,
        negotiation.scheduling_key(pod),
    )
    if gathered.obstacles or pod.spec.scheduling_gates:
        returning = {each.key for each in managed if each.claim.status.deallocation_requested}
        if gathered.obstacles.keys() <= returning:
            # A rival has given way. If this pod did too, both would start over, perhaps for ever.
            negotiation.unselect(draft, pod)
        else:
            negotiation.step_back(draft, pod, managed)
        return Wait(None, awaited)
    talks = Negotiation(draft, pod, managed, list(gathered.found.values()))
    talks.advance()
    return Wait(key, awaited, talks.until)  # a line of its own: its drivers have a say too
