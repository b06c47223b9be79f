"""Standalone, a pod fails once its `activeDeadlineSeconds` are over, as under a kubelet."""

from msgspec.structs import replace

from moorage_ledger.lifecycle import eviction
from moorage_ledger.state.draft import Draft, Wait
from moorage_schemas.causes import cause, render
from moorage_schemas.core import LEASE_HOLDER, Pod
from moorage_schemas.events import Noticed
from moorage_schemas.meta import Json, Key, condition
from moorage_solver.pods.deadlines import deadline_of, ends_at

DEADLINE_EXCEEDED = "DeadlineExceeded"


def ending(seconds: int) -> Json:
    """Return the fields of the status of a pod that has run into a deadline."""
    message = render(cause("deadline-exceeded", seconds=seconds))
    return {"phase": "Failed", "reason": DEADLINE_EXCEEDED, "message": message}


def reconcile(draft: Draft, key: Key, pod: Pod) -> None:
    """End a placed pod if its time has come, or else set a timer for it."""
    scheduled = condition(pod.status.conditions, "PodScheduled")
    # Moorage says why it placed a pod. One from a cluster's dump is as it was at that moment.
    if not (scheduled and scheduled.message) or (end := ends_at(pod, in_cluster=False)) is None:
        return
    if end > draft.time:
        wait = draft.wait or Wait()
        draft.wait = replace(wait, until=min(end, wait.until or end))
        return
    why, document = cause("deadline-exceeded", seconds=deadline_of(pod)), draft.document(key)
    if LEASE_HOLDER in pod.metadata.finalizers:
        # A pod that fails loses its devices at once, and this one's command still has to stop.
        eviction.evict(draft, key, why, DEADLINE_EXCEEDED, DEADLINE_EXCEEDED)
        return
    document["status"] |= ending(deadline_of(pod))
    draft.put(
        Noticed, key, document, reason=DEADLINE_EXCEEDED, explanation=render(why), why=why.to_json()
    )
