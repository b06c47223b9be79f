"""Records why a pod waits, and reads that back. A pod is told anew only when the cause changes."""

from typing import Any

from moorage_ledger.scheduling import markers
from moorage_ledger.state.draft import Draft, set_condition
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, conditions, released, summary
from moorage_schemas.core import Pod
from moorage_schemas.events import PodWaiting
from moorage_schemas.meta import Json, Key, condition
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gates_of, reserved_node

SCHEDULED = "PodScheduled"


def record(
    draft: Draft,
    key: Key,
    document: Json,
    why: Unplaced,
    reason: str = "",
    node: str = "",
    **more: Any,
) -> None:
    """Write why a pod waits. `node` is nominated for it, and any other nomination ends."""
    pod, status = draft.view(key, Pod), document.setdefault("status", {})
    assert pod is not None
    if key not in draft.state.causes and not pod.placed:
        markers.notice(draft, key, pod, document)
    if node:
        status["nominatedNodeName"] = node
    elif reserved_node(pod):
        del status["nominatedNodeName"]
    reason = reason or ("SchedulingGated" if gates_of(pod) else "Unschedulable")
    told = conditions.fields(why.cause)
    set_condition(document, draft.now, SCHEDULED, "False", reason=reason, **told, **more)
    short, text = summary(why.cause), told["message"]
    draft.put(PodWaiting, key, document, cause=short, explanation=text, category=why.category)


def recorded(state: State, key: Key) -> Cause | None:
    """Return why a pod was last said to wait, or None if it has not been told."""
    if key not in state.causes:
        return None
    entry = state.objects[key]
    if found := conditions.cause_of(entry.document(), SCHEDULED):
        return found
    assert isinstance(entry.view, Pod)
    scheduled = condition(entry.view.status.conditions, SCHEDULED)
    return released.why_waiting(state.causes[key], scheduled.message if scheduled else "")


def gist(state: State, key: Key) -> Cause | None:
    """Return what `recorded` does without the details, and quickly."""
    if key not in state.gists:  # each new member of a gang has all the others asked
        state.gists[key] = told.gist if (told := recorded(state, key)) else None
    return state.gists[key]


def is_news(state: State, key: Key, why: Cause) -> bool:
    """Tell whether this is another cause than the pod was last given, details apart."""
    return gist(state, key) != why.gist
