"""From a command to its events."""

from typing import assert_never

import msgspec
from msgspec import Raw, Struct

from moorage_ledger.api import writes
from moorage_ledger.cluster import assignments, binds, mirroring, offers, refused
from moorage_ledger.cluster.first_release import gang_binds, reservations
from moorage_ledger.lifecycle import leases
from moorage_ledger.nodes import topology
from moorage_ledger.reconcile import reconcile
from moorage_ledger.scheduling import cluster_terms, waiting
from moorage_ledger.scheduling.why_waiting import why_waiting
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.causes import cause, conditions, render
from moorage_schemas.commands import (
    Bind,
    BindGang,
    ClaimRefused,
    ClusterAction,
    Command,
    Configure,
    Create,
    Delete,
    Drain,
    Explain,
    Heartbeat,
    LeaseExpired,
    Load,
    Mirror,
    Move,
    NodeHeard,
    NodeSilent,
    NoteWaiting,
    Observe,
    Offer,
    Preempt,
    Reconcile,
    ReleaseRoom,
    Renew,
    Reply,
    Spare,
    Unbind,
    Update,
    Vanish,
)
from moorage_schemas.core import Pod
from moorage_schemas.events import MAX_RECORD_BYTES, Change, Record
from moorage_schemas.meta import Json, Key, condition
from moorage_schemas.scheduling import MAX_GANG
from moorage_solver.pods.placement import Unplaced

# Raise this with any release that can decide the same input on the same state differently.
# Wording does not count.
RULES = 3


class Decision(Struct, frozen=True):
    """What comes of one command."""

    outcome: Record | Reply | None  # None: a repeat, which has had its answer
    wait: Wait | None = None
    fault: Exception | None = None  # the bug that kept it from being decided


def decide(state: State, command: Command, time: int) -> Decision:
    """Decide a command on a state, which is left as it is. It never raises."""
    if command.id in state.recent:
        return Decision(None)
    draft = Draft(state, command, max(time, state.time))
    try:
        with state.effort.of_a_decision():
            _act(draft)
        record = Record(1, RULES, draft.time, command, tuple(draft.events))
        limit = state.settings.max_record_bytes or MAX_RECORD_BYTES
        if draft.events and len(msgspec.json.encode(record)) > limit:
            raise refusals.too_large(f"the decision is larger than {limit // 2**20} MiB")
    except refusals.Refused as error:
        return Decision(_refusal(Draft(state, command, draft.time), error))
    except Exception as fault:  # one input must never stop the stream
        why = f"the allocator failed on it ({type(fault).__name__}); its log says more"
        outcome = _refusal(
            Draft(state, command, draft.time), refusals.refused(500, "InternalError", why)
        )
        return Decision(outcome, Wait(room_for=getattr(command.action, "key", None)), fault)
    if draft.events and not command.dry_run:
        return Decision(record, draft.wait)
    return Decision(Reply(command.id, state.seq, object=_answer(draft)), draft.wait)


def _refusal(draft: Draft, error: refusals.Refused) -> Record | Reply:
    """Nobody reads the replies to the allocator's own commands, so a pod is told in its status."""
    command, why = draft.command, Unplaced(cause("cannot-be-placed", error=str(error)), category="")
    if isinstance(command.action, Reconcile):
        members = draft.state.gangs.get(command.action.key)
        for key in sorted(members.waiting)[:MAX_GANG] if members else [command.action.key]:
            pod = draft.view(key, Pod)
            if pod and pod.waiting and waiting.is_news(draft.state, key, why.cause):
                waiting.record(draft, key, draft.document(key), why, "SchedulerError")
        if draft.events:
            return Record(1, RULES, draft.time, command, tuple(draft.events))
    return Reply(command.id, draft.state.seq, error.refusal)


def _check_mode(draft: Draft) -> None:
    action, in_cluster = draft.command.action, draft.state.in_cluster
    if in_cluster and isinstance(action, Create | Load | Update | Delete):
        why = "this cell mirrors a cluster, and kube-apiserver owns the objects: change them there"
        raise refusals.forbidden(action.key, why)
    if not in_cluster and isinstance(action, ClusterAction):
        why = "this cell is standalone: a cluster needs one of its own, with --mode in-cluster"
        raise refusals.refused(403, "Forbidden", why)
    is_allocating = isinstance(action, ClusterAction) and not isinstance(action, Mirror | Vanish)
    if is_allocating and cluster_terms.only_observe(draft.state):
        why = "this cell only observes: stop the extender that runs with --observe, and start anew"
        raise refusals.refused(403, "Forbidden", why)


def _act(draft: Draft) -> None:
    if not isinstance(action := draft.command.action, Reconcile):
        _check_mode(draft)
    match action:
        case Reconcile():
            reconcile(draft, action.key)
        case Create():
            writes.create(draft, action)
        case Update():
            writes.update(draft, action)
        case Delete():
            writes.delete(draft, action)
        case Load():
            writes.load(draft, action)
        case Configure():
            writes.configure(draft, action)
        case Explain():
            draft.answer = msgspec.json.encode(_explanation(draft, action.key))
        case Observe():
            topology.observe(draft, action)
        case NodeSilent() | NodeHeard():
            topology.set_silent(draft, action.node, silent=isinstance(action, NodeSilent))
        case LeaseExpired():
            leases.expire(draft, action)
        case Mirror():
            mirroring.mirror(draft, action)
        case Vanish():
            mirroring.vanish(draft, action)
        case Bind():
            binds.bind(draft, action)
        case Unbind():
            assignments.unbind(draft, action)
        case Move():
            assignments.move(draft, action)
        case Offer():
            offers.decide(draft, action)
        case Spare():
            refused.spare(draft, action)
        case ClaimRefused():
            refused.note_claim(draft, action)
        case BindGang():
            gang_binds.bind_gang(draft, action)
        case Preempt():
            reservations.preempt(draft, action)
        case Drain():
            reservations.drain(draft, action)
        case ReleaseRoom():
            reservations.release(draft, action)
        case NoteWaiting():
            reservations.note_waiting(draft, action)
        case Heartbeat() | Renew():
            raise refusals.bad_request("a sign of life is not decided")
        case _:
            assert_never(action)


def _explanation(draft: Draft, key: Key) -> Json:
    """Return the answer to `Explain`, with the cause from which claim-api renders it for a team."""
    pod = draft.view(key, Pod)
    if pod is None:
        raise refusals.not_found(key)
    if pod.waiting:
        why = why_waiting(Draft(draft.state, draft.command, draft.time), key, pod)
        return {"explanation": render(why), conditions.FIELD: why.to_json()}
    scheduled = condition(pod.status.conditions, waiting.SCHEDULED)
    return {"explanation": scheduled.message if scheduled else ""}


def _answer(draft: Draft) -> Raw:
    """Return what a command with no record shows: the object as it is, or as it would be."""
    change = draft.events[-1] if draft.events else None
    if not isinstance(change, Change):
        return Raw(draft.answer or b"null")
    document = draft.document(change.key)
    del document["metadata"]["resourceVersion"]  # that number will be another event's
    if change.previous:
        document["metadata"]["resourceVersion"] = str(change.previous)
    return Raw(msgspec.json.encode(document))
