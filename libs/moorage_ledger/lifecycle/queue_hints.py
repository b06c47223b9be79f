"""Passes the queue that another project's PodGroup or Workload names on to its pods.

A pod's queue is read from the pod alone. One that has a hint already keeps it, and one that has
a node keeps its queue.
"""

from collections.abc import Mapping
from itertools import islice

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.gangs import MEMBERSHIP, Membership, declaration_of, decoded
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.queues import QUEUE, QUEUE_HINT
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.pods.standing import node_of


def pass_on(draft: Draft, key: Key, view: Object) -> bool:
    """Give the hint to a pod, or to the pods of a declaring object. Tell whether any lacked it."""
    state, pods = draft.state, dict[Key, Pod]()
    if isinstance(view, Pod):
        pods = {key: view} if MEMBERSHIP in view.metadata.annotations else {}
    elif (declaration := declaration_of(view)) and declaration.queue:
        members = state.gangs.get(Key("Gang", key.namespace, declaration.gang))
        pods = members.waiting | members.running if members else {}
    if not pods:
        return False
    found = (
        (pod_key, inherited(state, pod_key.namespace, pods[pod_key].metadata.annotations))
        for pod_key in sorted(pods)
    )
    hints = dict(islice(((pod_key, queue) for pod_key, queue in found if queue), MAX_GANG))
    for pod_key, queue in hints.items():
        document = draft.document(pod_key)
        pending_writes.annotate(document, QUEUE_HINT, queue)
        draft.put(Updated, pod_key, document)
    return bool(hints)


def inherited(state: State, namespace: str, annotations: Mapping[str, str]) -> str:
    """Return the hint that a pod with these annotations lacks, or ""."""
    text = "" if QUEUE_HINT in annotations else annotations.get(MEMBERSHIP)
    membership = decoded(text, Membership) if text else None
    if not (membership and (named := membership.declared_by)):
        return ""
    entry = state.objects.get(Key(named[0], namespace, named[1]))
    declaration = declaration_of(entry.view if entry else None)
    return declaration.queue if declaration else ""


def keep_queue(old: Pod, document: Json) -> None:
    """Keep a pod that has a node in its queue, or it could be moved from under a limit."""
    if not node_of(old):
        return
    metadata = document["metadata"]
    for field, known, name in (
        ("labels", old.metadata.labels, QUEUE),
        ("annotations", old.metadata.annotations, QUEUE_HINT),
    ):
        if name in known:
            metadata.setdefault(field, {})[name] = known[name]
        elif name in metadata.get(field, ()):
            del metadata[field][name]
