"""What follows when kube-apiserver refuses to evict a victim, or to take a pod's claim."""

from moorage_ledger.cluster import assignments, turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import feedback, waiting
from moorage_ledger.state.draft import Draft
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.causes.value import from_json
from moorage_schemas.commands import ClaimRefused, Spare
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.meta import Json, Key
from moorage_solver.pods.standing import reserved_node

FAILED = "PreemptionFailed"
CALLED_OFF = "PreemptionCalledOff"
_LONGEST_ERROR = 500  # characters


def spare(draft: Draft, action: Spare) -> None:
    """Let victims stay, open the nodes, and have the preemptor look past the protected pods."""
    state, spared = draft.state, cause("spared", nominee=action.key)
    for entry in filter(None, map(state.with_uid, dict.fromkeys(action.spared))):
        if pending_writes.has(entry.view, pending_writes.EVICTION):
            document = entry.document()
            assignments.reprieve(document)
            notice = {"explanation": render(spared), "why": spared.to_json(), "warning": False}
            draft.put(Noticed, entry.key, document, reason=CALLED_OFF, **notice)
    members = turns.waiting_of(state, action.key)
    held = sorted(key for key, pod in members.items() if reserved_node(pod))
    if not (held and (obstacle := from_json(action.obstacle))):
        return
    for key in held:
        document = draft.document(key)
        if key == held[0]:  # one member's word holds for the gang
            _protect(draft, members[key], document, action.protected)
        waiting.record(draft, key, document, feedback.obstructed(None, obstacle))
    if action.is_partial:
        _notice_failure(draft, held[0], obstacle)


def note_claim(draft: Draft, action: ClaimRefused) -> None:
    """Keep the reason why a waiting pod's claim is not made, so that its next turn can give it."""
    pod, error = draft.view(action.key, Pod), action.error[:_LONGEST_ERROR].rstrip(".")
    is_its = pod and pod.metadata.uid == action.uid and pod.waiting
    if pod and is_its and feedback.of(draft.state, pod).claim_error != error:
        document = draft.document(action.key)
        feedback.update(document, claim_error=error)
        draft.put(Updated, action.key, document)


def _protect(draft: Draft, pod: Pod, document: Json, uids: tuple[str, ...]) -> None:
    """Pods are added until a plan works or none is left. After a pause all are tried again."""
    known = feedback.of(draft.state, pod)
    is_same_round = known.protected_until > draft.time
    failures = known.failures if is_same_round else known.failures + 1
    feedback.update(
        document,
        protected=known.protected.union(uids) if is_same_round else frozenset(uids),
        protected_until=draft.time + feedback.pause_after(failures),
        failures=failures,
    )


def _notice_failure(draft: Draft, key: Key, why: Cause) -> None:
    notice = {"explanation": render(why), "why": why.to_json()}
    draft.put(Noticed, key, draft.document(key), reason=FAILED, **notice)
