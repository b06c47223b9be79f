"""What the allocator does while it only observes: it says why pods wait, and decides nothing.

Other schedulers place the pods, so there is no queue to keep, and room that appears is no news: it
will be taken in a moment. A waiting pod is judged by the clock instead, less often as it ages.
"""

from collections.abc import Mapping

from moorage_ledger.cluster import assignments, turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import gang_turn, pod_turn, waiting
from moorage_ledger.scheduling.pod_claims import existing_claims
from moorage_ledger.scheduling.why_waiting import fits_and_waits
from moorage_ledger.state.draft import Draft, Wait
from moorage_schemas.causes import cause
from moorage_schemas.cluster import FEEDBACK
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key, Object, milliseconds
from moorage_schemas.resource import ResourceClaim
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, reserved_node

# In milliseconds. Most pods are bound within the first, and so are never judged.
_GRACE = 3000
_LONGEST_PAUSE = 300_000


def reconcile(draft: Draft, key: Key) -> None:
    """Drop what is left from allocating, or else say why a pod or a gang waits."""
    entry = draft.state.objects.get(key)
    view = entry.view if entry else None
    if view and has_leftovers(view):
        _drop_leftovers(draft, key, view)
        return
    is_member = isinstance(view, Pod) and gang_of(view)
    if not is_member and (pods := turns.waiting_of(draft.state, key)):
        _look_at(draft, key, pods)


def has_leftovers(view: Object) -> bool:
    """Tell whether an object shows a decision that no extender will now carry out."""
    if isinstance(view, Pod) and (reserved_node(view) or pending_writes.has(view, FEEDBACK)):
        return True
    return any(name.startswith(pending_writes.PREFIX) for name in view.metadata.annotations)


def _drop_leftovers(draft: Draft, key: Key, view: Object) -> None:
    if isinstance(view, Pod):
        _reset_pod(draft, key, view)
        return
    for uid in pending_writes.consumers(view):
        if claim := draft.view(key, ResourceClaim):
            assignments.unreserve(draft, key, claim, uid)
    if pending_writes.has(view, pending_writes.DEALLOCATION) and draft.get(key):
        document = draft.document(key)
        pending_writes.annotate(document, pending_writes.DEALLOCATION, "")
        draft.put(Updated, key, document)


def _reset_pod(draft: Draft, key: Key, pod: Pod) -> None:
    if pending_writes.attempt(pod):
        document = assignments.take_back(draft, draft.state.objects[key])
    else:
        document = draft.document(key)
        if pending_writes.has(pod, pending_writes.EVICTION):
            assignments.reprieve(document)
    pending_writes.annotate(document, FEEDBACK, "")
    if document["spec"].get("nodeName") or pod.finished:
        draft.put(Updated, key, document)
    else:
        waiting.record(draft, key, document, Unplaced(cause("assignments-dropped"), category=""))


def _look_at(draft: Draft, nominee: Key, pods: Mapping[Key, Pod]) -> None:
    stamp = max(pod.metadata.creation_timestamp for pod in pods.values())
    age = draft.time - (milliseconds(stamp) if stamp else 0)
    if -_GRACE < age < _GRACE:  # a pod from further in the future has a wrong clock
        draft.wait = Wait(until=draft.time + _GRACE - age)
        return
    draft.wait = Wait(until=draft.time + min(max(_GRACE, abs(age) // 2), _LONGEST_PAUSE))
    for key, why in _judged(draft, nominee, pods).items():
        if waiting.is_news(draft.state, key, why.cause):
            waiting.record(draft, key, draft.document(key), why)


def _judged(draft: Draft, nominee: Key, pods: Mapping[Key, Pod]) -> dict[Key, Unplaced]:
    """Return why each pod waits. A gang is searched for once, on behalf of all its members."""
    state = draft.state
    claims = {
        key: existing_claims(state, pods[key])
        for key in gang_turn.in_order(state, pods, pods)[:MAX_GANG]
    }
    blocked = {key: why for key, own in claims.items() if (why := own.blocked(pods[key]))}
    if not (others := [key for key in claims if key not in blocked]):
        return blocked
    first = others[0]
    if nominee.kind == "Gang":
        outcome: object = gang_turn.judge(draft, nominee, first)
    else:
        outcome = pod_turn.judge(draft, pods[first], claims[first], None)
    if not isinstance(outcome, Unplaced):
        outcome = Unplaced(fits_and_waits(pods[first]), category="")
    return blocked | dict.fromkeys(others, outcome)
