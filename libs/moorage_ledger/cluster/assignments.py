"""An assignment is a placement that the cluster does not show yet. This moves or ends one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import cluster_terms, feedback, placing, pod_turn, waiting
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import PodClaims
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State, view_of
from moorage_objects import refusals
from moorage_schemas.causes import cause, conditions, words
from moorage_schemas.commands import Command, Move, Reconcile, Unbind
from moorage_schemas.core import Pod
from moorage_schemas.events import ClaimReleased, Deleted
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import overlay
from moorage_solver.placer.placer import Verdict
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import claim_keys, gang_of

# Failures after which a pod has its next turn at once, and so keeps its place in the queue.
_FREE_TRIES = 1
_FREE_TRIES_IF_PARTLY_BOUND = 3


def unbind(draft: Draft, action: Unbind) -> None:
    """Take back what is unwritten. The rest is free once the mirror sees it cleared."""
    pod = draft.state.with_uid(action.uid)
    attempt = pending_writes.attempt(pod.view) if pod else ""
    if attempt and attempt != action.attempt:
        return  # it has been placed again since
    if not (pod and attempt):
        _unreserve_all(draft, action.uid)
        return
    document = take_back(draft, pod)
    if cluster_terms.of(draft.state):
        count_failure(draft, pod, document)
    why = cause("bind-undone", details=(words(action.why),))
    waiting.record(draft, pod.key, document, Unplaced(why, category=Category.BINDING.value))


def move(draft: Draft, action: Move) -> None:
    """Assign a pod to another node, if that serves it as well and its room is nobody else's."""
    state, entry = draft.state, draft.state.with_uid(action.uid)
    if not (entry and isinstance(entry.view, Pod)):
        raise refusals.not_found(action.key)
    if pending_writes.assignment(entry.view) != action.attempt or gang_of(entry.view):
        raise refusals.conflict(action.key, "it has no such assignment of its own")
    outcome = None
    if action.node in equally_good(state, entry, [action.node]):
        with _unassigned(draft, entry) as pending_pod:
            nodes = frozenset([action.node])
            outcome = pod_turn.judge(draft, pending_pod.pod, pending_pod.claims, nodes)
    if not isinstance(outcome, Placement):
        raise refusals.conflict(action.key, f"{action.node} no longer has as good a place for it")
    placing.place(draft, [(pending_pod, outcome)])


def equally_good(state: State, entry: Entry, nodes: Collection[str]) -> list[str]:
    """Return those of the nodes that would serve an assigned pod's claims as well as its own."""
    assert isinstance(entry.view, Pod)
    own = entry.view.spec.node_name
    fitting = verdicts(state, entry, {own, *nodes})
    ranks = {node: verdict.rank for verdict, names in fitting.items() for node in names}
    good = {node for node in ranks if own in ranks and ranks[node] <= ranks[own]}
    return [node for node in nodes if node == own or node in good]


def verdicts(state: State, entry: Entry, nodes: Collection[str]) -> dict[Verdict, list[str]]:
    """Return how the nodes would suit an assigned pod if it gave its assignment up."""
    scratch = Draft(state, Command("", "", state.time, Reconcile(entry.key)), state.time)
    with _unassigned(scratch, entry) as (_, pod, _, pod_claims):
        return state.placer.fitting(pod, list(pod_claims.found.values()), nodes, vetted=False)


def take_back(draft: Draft, pod: Entry) -> Json:
    """Release an assigned pod's claims, and return the pod without its assignment, to be put."""
    _unreserve_all(draft, pod.view.metadata.uid)
    document = pod.document()
    del document["spec"]["nodeName"]
    placing.unassign(document)
    document["status"].pop(placing.EXTENDED_STATUS, None)
    pending_writes.annotate(document, pending_writes.BINDING, "")
    pending_writes.annotate(document, pending_writes.UNDOING, "")
    if pending_writes.has(pod.view, pending_writes.EVICTION):  # so it waits again, and lives on
        reprieve(document)
    return document


def reprieve(victim: Json) -> None:
    """Take out of a pod the eviction that is pending for it."""
    del victim["metadata"]["deletionTimestamp"]
    pending_writes.annotate(victim, pending_writes.EVICTION, "")
    others = (c for c in conditions.all_of(victim) if c["type"] != conditions.DISRUPTION_TARGET)
    victim["status"]["conditions"] = list(others)


def count_failure(draft: Draft, pod: Entry, document: Json) -> None:
    """Note that an assignment came to nothing. A pod that keeps failing rests between turns."""
    assert isinstance(pod.view, Pod)
    members = draft.state.gangs.get(gang) if (gang := gang_of(pod.view)) else None
    others = members.running.values() if members else ()
    is_partly_bound = not all(map(pending_writes.attempt, others))
    free = _FREE_TRIES_IF_PARTLY_BOUND if is_partly_bound else _FREE_TRIES
    failures = feedback.of(draft.state, pod.view).failures + 1
    rests_until = draft.time + feedback.pause_after(failures - free)
    feedback.update(document, failures=failures, rests_until=rests_until)


def unreserve(draft: Draft, key: Key, claim: ResourceClaim, uid: str) -> None:
    """Take back a reservation that was never written, and with the last one the allocation."""
    document = draft.document(key)
    if pending_writes.has(claim, pending_writes.CREATION):
        draft.put(Deleted, key, document)
        return
    status = document["status"]
    others = [each for each in pending_writes.consumers(claim) if each != uid]
    pending_writes.annotate(document, pending_writes.CONSUMERS, ",".join(others))
    if consumers := [each for each in status.pop("reservedFor") if each.get("uid") != uid]:
        status["reservedFor"] = consumers
    if not others and pending_writes.has(claim, pending_writes.ALLOCATION):
        del status["allocation"]
        pending_writes.annotate(document, pending_writes.ALLOCATION, "")
    draft.put(ClaimReleased, key, document)


def _unreserve_all(draft: Draft, uid: str) -> None:
    for key, claim in pending_writes.reserved(draft.state, uid).items():
        if uid in pending_writes.consumers(claim):
            unreserve(draft, key, claim, uid)


@contextmanager
def _unassigned(draft: Draft, entry: Entry) -> Iterator[PendingPod]:
    """Take an assignment back in the draft, and suppose meanwhile that the fleet has heard."""
    document = take_back(draft, entry)
    pod = view_of(entry.key, msgspec.json.encode(document))
    assert isinstance(pod, Pod)
    assert isinstance(entry.view, Pod)
    views = ((key, draft.view(key, ResourceClaim)) for key in claim_keys(pod))
    found = {key: claim for key, claim in views if claim}
    kept = frozenset(key for key, claim in found.items() if claim.status.allocation)
    with overlay(draft.state.fleet, kept) as what_if:
        what_if.depart({entry.key: entry.view})
        yield PendingPod(entry.key, pod, document, PodClaims(found, {}, {}, {}, []))
