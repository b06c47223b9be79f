"""Settles what the ledger owes the cluster and no open bind call is working on.

It needs nothing but the ledger's objects and the cluster, so it is the same after a failed write
and after a crash. A pod that turns out to be bound keeps its claims. For any other the bind is
undone: kube-scheduler has stopped keeping the node's room for it, and will ask again.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio

from moorage_client import ClientError, Invalid
from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import retry_api
from moorage_scheduler_extender.ledger import Condition, Ledger
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.write_back import Abandoned, WriteBack
from moorage_schemas.commands import Unbind
from moorage_schemas.core import Pod
from moorage_schemas.events import PodPlaced, Record
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.pods.node_rules import selects

_INTERRUPTED = "the call from kube-scheduler ended before it was finished"
_CONFIRMATION_SECONDS = 2  # that the mirror is given to show a finished bind
_SETTLING_SECONDS = 30
_LOOK_SECONDS = 0.1
_PAUSE_SECONDS = 1
_AT_ONCE = 64

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(self, ledger: Ledger, mirror: ClusterMirror, write_back: WriteBack) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._write_back = write_back
        self._due: dict[str, float] = {}  # when to look at each pod for which something may be owed
        self._busy: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._news = Condition()
        self._settling = anyio.Semaphore(_AT_ONCE)
        ledger.listeners.append(self._folded)

    @contextmanager
    def standing_by(self, uid: str) -> Iterator[None]:
        """Leaves the pod to a bind call, and takes over when that ends. Raises `Abandoned`."""
        if uid in self._busy:
            raise Abandoned("an earlier bind of the pod is still being settled")
        self._busy.add(uid)
        self._reasons.pop(uid, None)
        pause = 0
        try:
            yield
            pause = _CONFIRMATION_SECONDS
        except Abandoned as error:
            self._reasons[uid] = str(error)
            raise
        finally:
            self._busy.remove(uid)
            self._look_at(uid, pause)

    async def run(self) -> None:
        for entry in self._state.objects.values():
            for uid in pending_writes.pods_awaiting_write(entry.view):
                self._due.setdefault(uid, 0)
        async with anyio.create_task_group() as tasks:
            while True:
                await self._news.until(lambda: self._due)
                time = anyio.current_time()
                for uid in [
                    u for u, due in self._due.items() if due <= time and u not in self._busy
                ]:
                    del self._due[uid]
                    why = self._reasons.pop(uid, _INTERRUPTED)
                    if pending_writes.is_pending(self._state, uid):
                        self._busy.add(uid)
                        tasks.start_soon(self._try_to_settle, uid, why)
                await anyio.sleep(_LOOK_SECONDS)

    def _look_at(self, uid: str, seconds: float) -> None:
        self._due[uid] = anyio.current_time() + seconds
        self._news.beat()

    def _folded(self, record: Record) -> None:
        """A bind may be recorded after its call has ended, or by an extender that has died."""
        for placed in (each for each in record.events if isinstance(each, PodPlaced)):
            uid = self._state.objects[placed.key].view.metadata.uid
            if uid not in self._busy and pending_writes.is_pending(self._state, uid):
                self._look_at(uid, 0)

    async def _try_to_settle(self, uid: str, why: str) -> None:
        async with self._settling:
            try:
                with anyio.move_on_after(_SETTLING_SECONDS):
                    await retry_api(partial(self._settle, uid, why))
            except (ClientError, Refused) as error:
                logger.warning("cannot settle the bind of pod %s yet: %s", uid, error)
        self._busy.remove(uid)
        self._reasons[uid] = why
        self._look_at(uid, _PAUSE_SECONDS)  # in case it is owed still

    async def _settle(self, uid: str, why: str) -> None:
        if not pending_writes.is_pending(self._state, uid):
            return
        entry, claims = self._state.with_uid(uid), pending_writes.reserved(self._state, uid)
        key = entry.key if entry else _consumer(claims, uid)
        attempt = pending_writes.attempt(entry.view) if entry else ""
        live = await self._write_back.fence(key, uid, attempt)
        if live and (node := live["spec"].get("nodeName")):
            await self._mirror.reach("Pod", live)
            if entry and isinstance(entry.view, Pod):
                # First, for the kubelet starts the pod as soon as its claims are written.
                await self._write_back.require_agent(entry.view, live)
            claims = await self._finish(uid, node)
            if not claims:
                return
        for claim_key, claim in claims.items():
            await self._shown(await self._write_back.retract(claim_key, claim, uid))
        await self._ledger.submit(Unbind(key, uid, attempt, why))
        metrics.UNDONE.inc()
        logger.warning("undid the bind of %s: %s", key, why)

    async def _finish(self, uid: str, node: str) -> dict[Key, ResourceClaim]:
        """Write what is owed to a pod that is bound. Gives the claims that cannot be written."""
        pod, machine = self._state.with_uid(uid), self._state.fleet.nodes.get(node)
        runs = pod and not getattr(pod.view, "finished", True)
        failed = {}
        for key, claim in pending_writes.reserved(self._state, uid).items():
            if uid not in pending_writes.consumers(claim) or not claim.status.allocation:
                continue
            failed[key] = claim
            if runs and machine and selects(claim.status.allocation.node_selector, machine.labels):
                with suppress(Abandoned, Invalid):
                    await self._shown(await self._write_back.reserve(key, uid))
                    del failed[key]
        return failed

    async def _shown(self, claim: Json | None) -> None:
        if claim:
            await self._mirror.reach("ResourceClaim", claim)


def _consumer(claims: dict[Key, ResourceClaim], uid: str) -> Key:
    key, claim = next(iter(claims.items()))
    name = next(each.name for each in claim.status.reserved_for if each.uid == uid)
    return Key("Pod", key.namespace, name)
