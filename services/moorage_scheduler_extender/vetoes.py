"""Tells the allocator what kube-scheduler has offered a pod, or that it offers nothing."""

import math
from collections.abc import Collection
from typing import NoReturn

import anyio
from anyio.abc import TaskGroup

from moorage_ledger.cluster import offers
from moorage_ledger.lifecycle import pending_writes
from moorage_scheduler_extender import member_order
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePod, LivePods
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.workers import Workers
from moorage_schemas.commands import Offer
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import gang_of

# kube-scheduler makes no call for a pod that it allows on no node. So one that it has marked as
# unschedulable is vetoed if kube-scheduler is idle for so long, or busy with others for so long.
IDLE_SECONDS = 2.0
BUSY_SECONDS = 15.0
_LOOK_SECONDS = 0.5
# kube-scheduler waits up to 10 minutes for a pod's volumes before it calls bind.
UNBOUND_SECONDS = 11 * 60
_LOOKS_PER_SWEEP = 20
# For the ledger to have the pod, and for the answer. The first release's allocator gives none.
_ALLOCATOR_SECONDS = 30


class Vetoes:
    """Reports offers that could change a decision, and assignments that go unclaimed."""

    def __init__(
        self, ledger: Ledger, pods: LivePods, recovery: Recovery, tasks: TaskGroup
    ) -> None:
        self._ledger = ledger
        self._pods = pods
        self._recovery = recovery
        self._last_call = 0.0
        self._unsent: dict[Key, Offer] = {}
        self._sending = Workers(tasks, "report the offer for", self._send)
        self._vetoing = Workers(tasks, "veto the assignment of", self._veto_if_unclaimed)

    def note_call(self) -> None:
        """Note that kube-scheduler has asked about some pod."""
        self._last_call = anyio.current_time()

    def offer(self, pod: Pod, nodes: Collection[str], *, after_evictions: bool = False) -> None:
        """Report what a waiting pod was offered, in the background, if that is news."""
        if offers.learnt(self._ledger.state, pod, nodes, after_evictions=after_evictions):
            key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
            self._unsent[key] = Offer(key, pod.metadata.uid, tuple(nodes), "", after_evictions)
            self._sending.start(key)

    async def veto(self, pod: Pod, nodes: Collection[str]) -> None:
        """End an assignment, since kube-scheduler offers only these other nodes."""
        meta = pod.metadata
        if self._recovery.may_have_written(meta.uid):  # and the next one is vetoed, if need be
            self._recovery.undo(pod, f"kube-scheduler does not allow it on {pod.spec.node_name}")
            return
        key, attempt = Key("Pod", meta.namespace, meta.name), pending_writes.attempt(pod)
        await self._ledger.submit(Offer(key, meta.uid, tuple(nodes), attempt))

    async def run(self) -> NoReturn:
        """Look for assigned pods that kube-scheduler allows on no node, or never binds."""
        while True:
            for _ in range(_LOOKS_PER_SWEEP):
                await anyio.sleep(_LOOK_SECONDS)
                for key, live in self._pods.items():
                    if self._unclaimed(live):
                        self._vetoing.start(key)
            for live in self._pods.values():
                self._undo_if_unbound(live)

    def _undo_if_unbound(self, live: LivePod) -> None:
        pod, time = self._ledger.pod(live.uid), anyio.current_time()
        attempt = pending_writes.assignment(pod) if pod else ""
        if live.unbound[0] != attempt or self._recovery.is_busy(live.uid):
            live.unbound = attempt, time
        elif pod and attempt and time > live.unbound[1] + UNBOUND_SECONDS:
            minutes = UNBOUND_SECONDS // 60
            self._recovery.undo(pod, f"kube-scheduler has not bound it within {minutes} minutes")

    def _unclaimed(self, live: LivePod) -> Pod | None:
        pod = self._ledger.pod(live.uid) if live.is_refused_by_others else None
        attempt = pending_writes.assignment(pod) if pod else ""
        if not (pod and attempt) or live.gates or self._recovery.is_busy(live.uid):
            return None
        state, time = self._ledger.state, anyio.current_time()
        misses_siblings = member_order.misses_siblings(state, self._pods, pod, live)
        is_stuck = misses_siblings and live.stuck == attempt
        is_early = is_stuck or member_order.is_too_early(state, self._pods, pod)
        if is_early or live.unheard[0] != attempt:
            live.unheard = attempt, time
        if time <= self._expected_by(live, pod):
            return None
        if misses_siblings:
            live.stuck, live.unheard = attempt, (attempt, time)
            return None
        return pod

    def _expected_by(self, live: LivePod, pod: Pod) -> float:
        """Return the time by which kube-scheduler asks about the pod, if it allows it anywhere."""
        since, gang = live.unheard[1], gang_of(pod)
        if gang and live.lacks_reason and (members := self._ledger.state.gangs.get(gang)):
            # Such a gang sits out all of its backoff: up to 10 s times the root of its size.
            return since + BUSY_SECONDS * math.sqrt(len(members.running) + len(members.waiting))
        return min(max(since, self._last_call) + IDLE_SECONDS, since + BUSY_SECONDS)

    async def _veto_if_unclaimed(self, key: Key) -> None:
        if (live := self._pods.get(key)) and (pod := self._unclaimed(live)):
            await self.veto(pod, ())

    async def _send(self, key: Key) -> None:
        if offer := self._unsent.pop(key, None):
            with anyio.move_on_after(_ALLOCATOR_SECONDS):
                await self._ledger.until(lambda: self._ledger.pod(offer.uid))
                await self._ledger.submit(offer)
