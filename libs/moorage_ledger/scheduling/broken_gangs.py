"""A gang that stays below its minimum lets go, if its owner or the cell has asked for that.

Its members carry a condition from the moment that it was first seen to be short.
"""

from msgspec.structs import replace

from moorage_ledger.lifecycle import eviction, pending_writes
from moorage_ledger.scheduling import cluster_terms, waiting
from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_ledger.state.draft import Draft, Wait, set_condition
from moorage_ledger.state.state import State
from moorage_schemas.causes import cause, render
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.meta import Key, condition, milliseconds
from moorage_schemas.scheduling import MAX_GANG

BELOW_MINIMUM = "moorage.dev/GangBelowMinimum"
REASON = "GangBelowMinimum"
LET_GO = "GangLetGo"


def reconcile(draft: Draft, gang: Key) -> None:
    """Start or end a gang's time below its minimum, or let go. Call it after the gang's turn."""
    state = draft.state
    if not ((members := state.gangs.get(gang)) and members.running):
        return
    if draft.events:  # the state does not show them yet
        if GangTerms(state, gang).grace:
            draft.wait = Wait(until=draft.time)
        return
    gang_terms = GangTerms(state, gang)
    seconds = gang_terms.grace if cluster_terms.allow_eviction(state) else 0
    is_ours = any(_was_placed_here(state, pod) for pod in members.running.values())
    short = sorted(gang_terms.short()) if seconds and is_ours else []
    if any(pending_writes.attempt(members.running[key]) for key in short):
        return
    found = {k: condition(p.status.conditions, BELOW_MINIMUM) for k, p in members.running.items()}
    since = {
        key: milliseconds(each.last_transition_time)
        for key, each in found.items()
        if each and each.last_transition_time
    }
    began = min((since[key] for key in short if key in since), default=draft.time)
    # A condition's time is in whole seconds, so the gang may have up to one more.
    ends = began + 1000 * (seconds + 1)
    if mended := sorted(since.keys() - set(short)):
        for key in mended[:MAX_GANG]:
            _unmark(draft, key)
    elif short and ends <= draft.time:
        for key in short[:MAX_GANG]:
            why = cause(
                "gang-stayed-short",
                node=members.running[key].spec.node_name,
                gang=gang,
                seconds=seconds,
            )
            if key in since:
                _unmark(draft, key)  # so that it has its time anew if the eviction is refused
            eviction.evict(draft, key, why, REASON, LET_GO)
    elif short and not since:
        told = render(cause("gang-short", gang=gang, seconds=seconds))
        for key in short[:MAX_GANG]:
            set_condition(document := draft.document(key), draft.now, BELOW_MINIMUM, "True")
            draft.put(Noticed, key, document, reason=REASON, explanation=told)
    if seconds:
        wait = draft.wait or Wait()
        until = min(filter(None, [wait.until, ends if short else None]), default=None)
        objects = tuple(sorted(gang_terms.sources.union(wait.objects)))
        draft.wait = replace(wait, until=until, objects=objects)


def _was_placed_here(state: State, pod: Pod) -> bool:
    """Another scheduler's pods are mirrored without an explanation, and its gangs are its own."""
    scheduled = condition(pod.status.conditions, waiting.SCHEDULED)
    return not state.in_cluster or bool(scheduled and scheduled.message)


def _unmark(draft: Draft, key: Key) -> None:
    status = (document := draft.document(key))["status"]
    status["conditions"] = [
        each for each in status["conditions"] if each.get("type") != BELOW_MINIMUM
    ]
    draft.put(Updated, key, document)
