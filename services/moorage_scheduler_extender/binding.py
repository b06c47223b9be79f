"""Answers bind: writes an assignment into the cluster while kube-scheduler keeps the node's room.

No claim of a gang is written until enough members have come, and no Binding until all of their
claims are ready. Whatever a call leaves unfinished falls to `recovery`.
"""

import logging
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

import anyio

from moorage_client import ClientError
from moorage_ledger.cluster import turns
from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import asked, wire
from moorage_scheduler_extender.api import Api, retry_api
from moorage_scheduler_extender.barriers import Barrier
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePod, LivePods
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.write_back import Abandoned, WriteBack
from moorage_schemas.causes import Cause, render
from moorage_schemas.commands import Bind, Move
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Record
from moorage_schemas.meta import Key
from moorage_service.lifecycle import first_error
from moorage_solver.pods.standing import BINDING, claim_keys

GATHERING_SECONDS = 300.0  # for a gang's other calls; well within kube-scheduler's httpTimeout
_ALLOCATOR_SECONDS = 10  # for the mirror to show a pod, and for the allocator's word
_LOOK_SECONDS = 1

logger = logging.getLogger(__name__)


class _Call(NamedTuple):
    pod: Pod  # with the assignment that is being written
    scope: anyio.CancelScope


class Binder:
    """Carries out the calls of kube-scheduler's bind verb."""

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        mirror: ClusterMirror,
        pods: LivePods,
        write_back: WriteBack,
        recovery: Recovery,
        schedulers: Collection[str],
    ) -> None:
        self._api = api
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._pods = pods
        self._write_back = write_back
        self._recovery = recovery
        self._schedulers = schedulers
        self._calls: dict[Key, _Call] = {}  # that have not begun their Binding
        self._arrived, self._ready = Barrier(self._state, pods), Barrier(self._state, pods)
        ledger.listeners.append(self._folded)

    async def bind(self, call: wire.BindCall) -> wire.Outcome:
        """Bind a pod, or raise `Unanswerable` with why not."""
        key = Key("Pod", call.pod_namespace, call.pod_name)
        try:
            try:
                await self._bind(key, call.pod_uid, call.node)
            except* (Abandoned, ClientError, Refused) as errors:
                raise Abandoned(str(first_error(errors))) from None
        except Abandoned as error:
            logger.warning("cannot bind %s: %s", key, error)
            raise wire.Unanswerable(f"Moorage cannot bind the pod: {error}") from None
        return wire.Outcome()

    async def run(self) -> NoReturn:
        """Let parked calls go on if their gang has become complete in another way."""
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            self._arrived.look_again()
            self._ready.look_again()

    async def _bind(self, key: Key, uid: str, node: str) -> None:
        if (live := self._pods.of(key, uid)) is None:
            document = await retry_api(partial(self._api.read, key, uid))
            if document is None:
                raise Abandoned("it has been deleted")
            (live := LivePod(key, uid)).see(document)
            if document["spec"].get("schedulerName") not in self._schedulers:
                await self._bind_foreign(asked.view(document), node, live)
                return
        if self._mirror.problem:
            raise Abandoned(f"it is not ready: {self._mirror.problem}")
        pod = await self._assigned(key, uid, node)
        async with self._recovery.standing_by(pod, live):
            await self._prepare(key, pod, live)
            await self._write_back.bind(pod, node, live)

    async def _assigned(self, key: Key, uid: str, node: str) -> Pod:
        """Return the pod with an assignment to the node, which the allocator may have to record."""
        ledger = self._ledger
        with anyio.move_on_after(_ALLOCATOR_SECONDS) as waiting:
            await ledger.until(
                lambda: ledger.pod(uid) and Key("Node", "", node) in self._state.objects
            )
            pod = ledger.pod(uid) or Pod()
            attempt = pending_writes.assignment(pod)
            if pod.waiting and not turns.has_turns(self._state, pod):
                await ledger.submit(Bind(key, uid, node))
            elif (
                attempt and pod.spec.node_name != node and not self._recovery.may_have_written(uid)
            ):
                await ledger.submit(Move(key, uid, attempt, node))
        if waiting.cancelled_caught:
            raise Abandoned(f"the allocator did not record it within {_ALLOCATOR_SECONDS} s")
        pod = ledger.pod(uid) or Pod()
        if not pending_writes.attempt(pod) or pod.spec.node_name != node:
            raise Abandoned(f"it is no longer assigned to {node}")
        return pod

    async def _prepare(self, key: Key, pod: Pod, live: LivePod) -> None:
        """Do all that comes before the Binding, unless the assignment ends meanwhile."""
        with anyio.CancelScope() as scope:
            self._calls[key] = _Call(pod, scope)
            try:
                self._stop_if_over(key)
                await self._gather(pod)
                self._recovery.note_writing(pod)
                async with anyio.create_task_group() as tasks:
                    for claim in claim_keys(pod):
                        tasks.start_soon(self._deliver, claim, pod, live)
                await self._write_back.describe_claims(pod, live)
                await self._ready.reach(pod)
            finally:
                del self._calls[key]
        if scope.cancel_called:
            notes = (self._ledger.pod(pod.metadata.uid) or Pod()).metadata.annotations
            raise Abandoned(notes.get(pending_writes.UNDOING, "its assignment has ended"))

    async def _gather(self, pod: Pod) -> None:
        with anyio.move_on_after(GATHERING_SECONDS) as gathering:
            await self._arrived.reach(pod)
        if gathering.cancelled_caught:
            raise Abandoned("kube-scheduler did not accept the rest of its gang in time")

    async def _deliver(self, claim: Key, pod: Pod, live: LivePod) -> None:
        await self._write_back.allocate(claim, pod)
        await self._write_back.await_conditions(claim, pod, partial(self._show_wait, pod, live))

    async def _show_wait(self, pod: Pod, live: LivePod, why: Cause) -> None:
        """Leave the Event and the nominated node that kube-scheduler's own allocator would."""
        await self._api.tell(live.key, live.uid, BINDING, render(why), is_warning=False)
        if live.nominated != pod.spec.node_name:
            patch = {"metadata": {"uid": live.uid}}
            patch |= {"status": {"nominatedNodeName": pod.spec.node_name}}
            with suppress(ClientError):  # it only informs
                live.see(await self._api.patch(live.key, patch, "status"))

    async def _bind_foreign(self, pod: Pod, node: str, live: LivePod) -> None:
        """Bind a pod of another profile, which must have allocated the pod's claims itself."""
        for key in claim_keys(pod):
            get = partial(self._api.client.get, self._api.resources[key.kind], key.name)
            claim = await retry_api(partial(get, namespace=key.namespace))
            consumers = (claim.get("status") or {}).get("reservedFor") or ()
            if all(consumer["uid"] != pod.metadata.uid for consumer in consumers):
                served = f"--scheduler-name {', '.join(self._schedulers)}"
                theirs = f"the profile {pod.spec.scheduler_name} has not allocated {key}"
                raise Abandoned(f"{theirs}, and Moorage serves only {served}")
        await self._write_back.bind(pod, node, live)

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change) and event.key in self._calls:
                self._stop_if_over(event.key)

    def _stop_if_over(self, key: Key) -> None:
        pod, scope = self._calls[key]
        now = self._ledger.pod(pod.metadata.uid) or Pod()
        if pending_writes.assignment(now) != pending_writes.attempt(pod):
            scope.cancel()
