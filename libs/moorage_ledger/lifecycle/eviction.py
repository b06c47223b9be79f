"""Pods leave devices that have a NoExecute taint, once their tolerations run out."""

from collections.abc import Iterator

from moorage_ledger.lifecycle import claims, deletion, pending_writes
from moorage_ledger.state.draft import Draft, Wait, set_condition
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause, conditions
from moorage_schemas.core import Pod, Taint, Toleration
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.meta import Key, Object, milliseconds
from moorage_schemas.resource import DeviceResult, ResourceClaim
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.footprints import results_of
from moorage_solver.pods.node_rules import tolerates


def reconcile(draft: Draft, key: Key, pod: Pod) -> None:
    """Evict a placed pod if its time has come, or else set a timer for it."""
    state = draft.state
    if state.in_cluster:  # a cluster's own controller does this
        return
    ends = [
        (end, str(device), taint.key)
        for claim_key in claims.held_by(state, pod)
        if claim_key in state.fleet.claims
        for device, taint, tolerations in _tainted(state, state.fleet.claims[claim_key])
        if (end := _tolerated_until(taint, tolerations)) is not None
    ]
    if not ends:
        return
    end, device_name, taint_key = min(ends)
    if end > draft.time:
        draft.wait = Wait(until=end)
        return
    why = cause(
        "evicted-by-taint", reason=cause("no-execute-taint", device=device_name, key=taint_key)
    )
    evict(draft, key, why, "DeletionByDeviceTaintManager", "DeviceTaintManagerEviction")


def mark(draft: Draft, key: Key, why: Cause, reason: str, event_reason: str) -> None:
    """Record that a pod is to be evicted, and why, and tell its owner."""
    document, told = draft.document(key), conditions.fields(why)
    set_condition(document, draft.now, conditions.DISRUPTION_TARGET, "True", reason=reason, **told)
    text = told["message"]
    draft.put(Noticed, key, document, reason=event_reason, explanation=text, why=why.to_json())


def evict(draft: Draft, key: Key, why: Cause, reason: str, event_reason: str) -> None:
    """Mark a pod for eviction, and delete it. In a cluster it counts as leaving from now on."""
    mark(draft, key, why, reason, event_reason)
    if draft.state.in_cluster:
        document = draft.document(key)
        document["metadata"]["deletionTimestamp"] = draft.now
        pending_writes.annotate(document, pending_writes.EVICTION, "true")
        draft.put(Updated, key, document)
    elif entry := draft.get(key):
        deletion.delete(draft, entry)


def lost_device(state: State, claim: ResourceClaim, now: int) -> Cause | None:
    """Return why a pod that has not started should let go of this claim's devices, if so."""
    for device, taint, tolerations in _tainted(state, claim):
        if (end := _tolerated_until(taint, tolerations)) is not None and end <= now:
            return cause("no-execute-taint", device=str(device), key=taint.key)
    for result in results_of(claim):
        if (result.driver, result.pool) not in state.fleet.pools:
            return cause("device-unpublished", device=result.device)
    return None


def threatened(state: State, key: Key, changed: Object) -> Iterator[Key]:
    """Yield the pods on tainted devices that this object, as it now is, has a say in."""
    fleet = state.fleet
    if not fleet.may_evict:
        return
    for claim_key in [key] if key in fleet.claims else fleet.claims_near(changed):
        claim = fleet.claims[claim_key]
        if any(_tainted(state, claim)):
            yield from claims.users_of(state, claim)


def _tainted(
    state: State, claim: ResourceClaim
) -> Iterator[tuple[DeviceId, Taint, tuple[Toleration, ...]]]:
    for result in results_of(claim):
        device = DeviceId(result.driver, result.pool, result.device)
        for taint in state.fleet.taints_of(device):
            if taint.effect == "NoExecute":
                yield device, taint, result.tolerations or _asked_for(claim, result)


def _asked_for(claim: ResourceClaim, result: DeviceResult) -> tuple[Toleration, ...]:
    """Kubernetes 1.34 leaves a request's tolerations out of its results."""
    asks = (request.alternatives.get(result.request) for request in claim.spec.devices.requests)
    return next((ask.tolerations for ask in asks if ask), ())


def _tolerated_until(taint: Taint, tolerations: tuple[Toleration, ...]) -> int | None:
    """Return until when a taint is tolerated, counted from its addition, or None if for ever."""
    limits = [each.toleration_seconds for each in tolerations if tolerates(each, taint)]
    if None in limits:
        return None
    if not limits or not taint.time_added:
        return 0
    return milliseconds(taint.time_added) + 1000 * max(0, min(each or 0 for each in limits))
