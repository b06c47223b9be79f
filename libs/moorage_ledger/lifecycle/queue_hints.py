"""Passes the queue that another project's PodGroup or Workload names on to its pods.

A pod's queue is read from the pod alone. One that has a hint already keeps it.
"""

from itertools import islice

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_schemas.gangs import declaration_of, membership_of
from moorage_schemas.meta import Key, Object
from moorage_schemas.queues import QUEUE_HINT
from moorage_schemas.scheduling import MAX_GANG


def pass_on(draft: Draft, key: Key, view: Object) -> bool:
    """Give the hint to a pod, or to the pods of a declaring object. Tell whether any lacked it."""
    state, pods = draft.state, dict[Key, Pod]()
    if isinstance(view, Pod):
        pods = {key: view}
    elif (declaration := declaration_of(view)) and declaration.queue:
        members = state.gangs.get(Key("Gang", key.namespace, declaration.gang))
        pods = members.waiting | members.running if members else {}
    due = ((each, queue) for each in sorted(pods) if (queue := _inherited(state, pods[each])))
    hints = dict(islice(due, MAX_GANG))
    for each, queue in hints.items():
        document = draft.document(each)
        pending_writes.annotate(document, QUEUE_HINT, queue)
        draft.put(Updated, each, document)
    return bool(hints)


def _inherited(state: State, pod: Pod) -> str:
    """Return the hint that a pod lacks, or ""."""
    if QUEUE_HINT in pod.metadata.annotations or pod.finished:
        return ""
    if not ((membership := membership_of(pod)) and (named := membership.declared_by)):
        return ""
    entry = state.objects.get(Key(named[0], pod.metadata.namespace, named[1]))
    declaration = declaration_of(entry.view if entry else None)
    return declaration.queue if declaration else ""
