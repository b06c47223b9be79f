"""Undoes assignments that will not be bound: first in the cluster, and then in the ledger.

It needs nothing but the ledger's objects and the cluster, so it is the same after a failed write
and after a crash. A pod that turns out to be bound keeps its claims. An assignment that outlives
its extender stands, and the next bind call takes up its writes where they were left.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from moorage_client import Invalid
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.state.state import view_of
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePod
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.required_plugins import must_be_pinned
from moorage_scheduler_extender.workers import Workers
from moorage_scheduler_extender.write_back import Abandoned, WriteBack
from moorage_schemas.commands import Reconcile, Unbind
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Deleted, Record
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_service.lifecycle import first_error
from moorage_solver.pods.node_rules import selects
from moorage_solver.pods.standing import claim_keys

_INTERRUPTED = "the call from kube-scheduler ended before it was finished"
_CONFIRMATION_SECONDS = 2  # that the mirror is given to show the claims of a pod that is bound

logger = logging.getLogger(__name__)


class Recovery:
    """Settles what the ledger owes the cluster for a pod, when no bind call will."""

    def __init__(
        self, api: Api, ledger: Ledger, mirror: ClusterMirror, writes: WriteBack, tasks: TaskGroup
    ) -> None:
        self._api = api
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._write_back = writes
        self._failures: dict[str, tuple[str, str]] = {}  # the attempt and why, by the pod's uid
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._settling = Workers(tasks, "settle the bind of pod", self._settle)
        self._requiring = Workers(tasks, "require the agent of pod", self._require_agent)
        views = (entry.view for entry in self._state.objects.values())
        # The uids of pods for which something may have reached the cluster.
        self._written = {uid for view in views for uid in pending_writes.pods_awaiting_write(view)}
        self._in_doubt = set(self._written)  # and for which a Binding may be on its way there
        for uid in list(self._written):
            self._look_at(uid)
        for pod in self._state.fleet.placed_pods.pods.values():
            if must_be_pinned(self._state, pod):  # it may have been bound while we were away
                self._requiring.start(pod.metadata.uid)
        ledger.listeners.append(self._folded)

    @asynccontextmanager
    async def standing_by(self, pod: Pod, live: LivePod) -> AsyncIterator[None]:
        """Leave an assignment to a bind call, and undo it if that fails."""
        async with self._lock(pod.metadata.uid):
            if self.is_undoing(pod):
                raise Abandoned("an earlier bind of the pod is being undone")
            try:
                yield
            except BaseException as error:
                if live.unanswered_bindings:
                    self._in_doubt.add(live.uid)
                cause = first_error(error)
                self.undo(pod, str(cause) if isinstance(cause, Exception) else _INTERRUPTED)
                raise

    def note_writing(self, pod: Pod) -> None:
        """Note that a bind call is about to write for the pod."""
        self._written.add(pod.metadata.uid)

    def may_have_written(self, uid: str) -> bool:
        """Tell whether the pod's assignment can end only after a look at the cluster."""
        return uid in self._written or self.is_busy(uid)

    def is_busy(self, uid: str) -> bool:
        """Tell whether a bind call is open for the pod, or one is being undone."""
        return (lock := self._locks.get(uid)) is not None and lock.locked()

    def is_undoing(self, pod: Pod) -> bool:
        """Tell whether the pod has an assignment that is going to be undone."""
        return bool(pending_writes.attempt(pod) and self._why_over(pod))

    def undo(self, pod: Pod, why: str) -> None:
        """Have the pod's assignment undone."""
        self._failures[pod.metadata.uid] = pending_writes.attempt(pod), why
        self._look_at(pod.metadata.uid)

    def _lock(self, uid: str) -> anyio.Lock:
        return self._locks.setdefault(uid, anyio.Lock(fast_acquire=True))

    def _folded(self, record: Record) -> None:
        changes = [event for event in record.events if isinstance(event, Change)]
        for change in changes:
            if change.key.kind == "Pod":
                entry = None if isinstance(change, Deleted) else self._state.objects.get(change.key)
                pod = entry.view if entry else view_of(change.key, change.object)
                self._look_at(pod.metadata.uid)
        if isinstance(record.command.action, Reconcile):
            entries = filter(None, (self._state.objects.get(change.key) for change in changes))
            if any(pending_writes.has(entry.view, pending_writes.UNDOING) for entry in entries):
                metrics.GANGS_LET_GO.inc()

    def _look_at(self, uid: str) -> None:
        if not pending_writes.is_pending(self._state, uid):
            if uid in self._written:
                self._requiring.start(uid)
            self._written.discard(uid)
            self._in_doubt.discard(uid)
            self._failures.pop(uid, None)
        elif self._why_over(self._ledger.pod(uid)):
            self._settling.start(uid)

    def _why_over(self, pod: Pod | None) -> str:
        """Say why no bind call will finish what is owed for a pod, if none will."""
        if pod is None or pending_writes.is_deleted(pod) or pod.finished:
            return "the pod has been deleted"
        if not (attempt := pending_writes.attempt(pod)):
            return "the pod has been bound by someone else"
        if pending_writes.has(pod, pending_writes.EVICTION):
            return "a more urgent pod needs its place"
        if why := pod.metadata.annotations.get(pending_writes.UNDOING):
            return why
        failed, why = self._failures.get(pod.metadata.uid, ("", ""))
        return why if failed == attempt else ""

    async def _settle(self, uid: str) -> None:
        state, pod = self._state, self._ledger.pod(uid)
        if pod and not pending_writes.attempt(pod):  # each kind has a watch of its own
            await self._ledger.until(
                lambda: not pending_writes.is_pending(state, uid), _CONFIRMATION_SECONDS
            )
        async with self._lock(uid):
            pod = self._ledger.pod(uid)
            if pending_writes.is_pending(state, uid) and (why := self._why_over(pod)):
                key = state.by_uid.get(uid) or _consumer(pending_writes.reserved(state, uid), uid)
                attempt = pending_writes.attempt(pod) if pod else ""
                is_untouched = uid not in self._written and (attempt or not pod)
                clear = partial(self._clear, key, uid, attempt)
                if is_untouched or await self._api.write(key.namespace, "undoing", clear):
                    self._written.discard(uid)
                    await self._ledger.submit(Unbind(key, uid, attempt, why))
                    metrics.UNDONE.inc()
                    logger.warning("undid the bind of %s: %s", key, why)
        self._look_at(uid)

    async def _require_agent(self, uid: str) -> None:
        """See to the annotation of our Binding, since another's may have bound the pod."""
        pod = self._ledger.pod(uid)
        if not (pod and pod.spec.node_name and must_be_pinned(self._state, pod)):
            return
        key = self._state.by_uid[uid]

        async def require() -> None:
            live = await self._api.read(key, uid)
            if live and live["spec"].get("nodeName"):
                await self._write_back.require_agent(pod, live)

        await self._api.write(key.namespace, "telling", require)

    async def _clear(self, key: Key, uid: str, attempt: str) -> bool:
        """Take an attempt's writes out of the cluster. Tell whether the ledger must follow."""
        pod, claims = self._ledger.pod(uid), pending_writes.reserved(self._state, uid)
        live = await self._write_back.fence(key, uid, attempt, is_in_doubt=uid in self._in_doubt)
        if live and (node := live["spec"].get("nodeName")):
            await self._mirror.reach("Pod", live)
            if pod:
                # First, for the kubelet starts the pod as soon as its claims are written.
                await self._write_back.require_agent(pod, live)
            claims = await self._finish(uid, node)
            if not claims:
                return False
        for claim_key, claim in claims.items():
            await self._shown(await self._write_back.retract(claim_key, claim, uid))
        # Whether its PodGroup keeps a claim is the allocator's to say, once it has seen that claim.
        for claim_key in set(claim_keys(pod) if pod else ()) - claims.keys():
            if entry := self._state.objects.get(claim_key):
                await self._shown(await self._api.read(claim_key, entry.view.metadata.uid))
        return True

    async def _finish(self, uid: str, node: str) -> dict[Key, ResourceClaim]:
        """Write what is owed to a pod that is bound. Return the claims that cannot be written."""
        pod, node_info = self._ledger.pod(uid), self._state.fleet.nodes.get(node)
        failed = {}
        for key, claim in pending_writes.reserved(self._state, uid).items():
            if uid not in pending_writes.consumers(claim) or not claim.status.allocation:
                continue
            failed[key] = claim
            reaches = node_info and selects(claim.status.allocation.node_selector, node_info.labels)
            if pod and reaches and not pod.finished and key in claim_keys(pod):
                with suppress(Abandoned, Invalid):
                    await self._shown(await self._write_back.reserve(key, pod))
                    del failed[key]
        return failed

    async def _shown(self, claim: Json | None) -> None:
        if claim:
            await self._mirror.reach("ResourceClaim", claim)


def _consumer(claims: dict[Key, ResourceClaim], uid: str) -> Key:
    key, claim = next(iter(claims.items()))
    name = next(each.name for each in claim.status.reserved_for if each.uid == uid)
    return Key("Pod", key.namespace, name)
