"""A pod whose lease has run out is deleted, without waiting for the holder that has gone."""

from moorage_ledger.lifecycle import deletion
from moorage_ledger.state.draft import Draft
from moorage_schemas.commands import LeaseExpired
from moorage_schemas.core import LEASE_HOLDER, LEASE_SECONDS, Pod
from moorage_schemas.events import Noticed


def expire(draft: Draft, action: LeaseExpired) -> None:
    """End a pod whose holder has stopped renewing its lease."""
    key, pod = action.key, draft.view(action.key, Pod)
    if not (pod and pod.metadata.uid == action.uid and pod.lease_seconds):
        return
    document = draft.document(key)
    metadata = document["metadata"]
    del metadata["annotations"][LEASE_SECONDS]  # other finalizers may keep the pod for a while
    metadata["finalizers"] = [name for name in pod.metadata.finalizers if name != LEASE_HOLDER]
    why = f"Its lease was not renewed for {pod.lease_seconds} s, so it is deleted."
    draft.put(Noticed, key, document, reason="LeaseExpired", explanation=why)
    if entry := draft.get(key):
        deletion.delete(draft, entry)
