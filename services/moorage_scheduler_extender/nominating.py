"""Makes unbound pods show what the ledger has decided, and has kube-scheduler ask about them.

A nomination is only a shortcut. If it is lost, the pod is offered every node, with the same answer.
"""

import logging
import uuid
from collections.abc import Awaitable, Callable
from functools import partial

from anyio.abc import TaskGroup

from moorage_client import ApiError, ClientError, Resource
from moorage_ledger.cluster import turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import pod_claims, waiting
from moorage_scheduler_extender import gating, member_order
from moorage_scheduler_extender.api import RETRY, Api, is_gone, is_transient
from moorage_scheduler_extender.evictor import Evictor
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePod, LivePods, refusal
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.workers import Workers
from moorage_schemas.causes import Cause
from moorage_schemas.cluster import GATE, OtherRule
from moorage_schemas.commands import ClaimRefused
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Record
from moorage_schemas.meta import Json, Key, timestamp
from moorage_service.clock import now
from moorage_solver.pods.neighbour_rules import neighbour_rules
from moorage_solver.pods.standing import (
    gang_of,
    nominee_of,
    other_rules,
)

# kube-scheduler clears a nomination whenever it fails, and writing one makes it try again.
_MOST_NOMINATIONS = 3

_Step = Callable[[], Awaitable[None]]

logger = logging.getLogger(__name__)


class Nominator:
    """Writes nominated nodes, lifts gates, and says why a pod waits."""

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        mirror: ClusterMirror,
        pods: LivePods,
        recovery: Recovery,
        evictor: Evictor,
        tasks: TaskGroup,
    ) -> None:
        self._api = api
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._pods = pods
        self._recovery = recovery
        self._evictor = evictor
        # Apart, so that thousands of pods that wait to be told never delay one that has a node.
        self._nominating = Workers(tasks, "nominate", self._nominate)
        self._telling = Workers(tasks, "give its cause to", self._tell)
        self._early: set[Key] = set()  # gangs with a member that waits for those before it
        ledger.listeners.append(self._folded)
        pods.listeners.append(self.look_at)
        evictor.listeners.append(self.look_at)
        for key in pods:
            self.look_at(key)

    def look_at(self, key: Key) -> None:
        """Start the writes that are due for a pod, if any are."""
        if self._next_to_nominate(key):
            self._nominating.start(key)
        elif self._next_to_tell(key):
            self._telling.start(key)

    def look_at_siblings(self, pod: Pod) -> None:
        """Start the writes that have waited for kube-scheduler to accept this member of a gang."""
        if gang_of(pod) in self._early and (
            key := member_order.next_after(self._state, self._pods, pod)
        ):
            self.look_at(key)

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change) and event.key in self._pods:
                self.look_at(event.key)
        for gang in list(self._early):  # a sibling may have lost its assignment
            members = self._state.gangs[gang].running.values() if gang in self._state.gangs else ()
            if member := next(filter(pending_writes.assignment, members), None):
                self.look_at_siblings(member)
            else:
                self._early.remove(gang)

    def _both(self, key: Key) -> tuple[Pod, LivePod] | None:
        pod = self._ledger.pod(live.uid) if (live := self._pods.get(key)) else None
        return (pod, live) if pod and live else None

    def _next_to_nominate(self, key: Key) -> _Step | None:
        if (both := self._both(key)) is None or self._evictor.is_evicting(nominee_of(both[0])):
            return None
        pod, live = both
        attempt = pending_writes.assignment(pod)
        if attempt and attempt == live.accepted:
            return None
        if attempt and member_order.is_too_early(self._state, self._pods, pod):
            self._early.add(nominee_of(pod))
            return None
        node = gating.shown_node(self._state, key, pod)
        # Nominated siblings could bar each other, and one node leaves no preference to weigh.
        if attempt and not (
            neighbour_rules(pod).spreads or OtherRule.PREFERENCES in other_rules(pod)
        ):
            node = pod.spec.node_name
        is_new = live.nominating != (node, attempt)
        # One that kube-scheduler has made for its own preemption is left alone.
        is_ours = node or live.nominated == live.nominating[0] or attempt or live.gates
        if live.nominated != node and is_ours and (is_new or live.nominations < _MOST_NOMINATIONS):
            return partial(self._write_nomination, live, node, attempt)
        if live.is_gated and (attempt or gating.needs_kube_scheduler(self._state, key, pod)):
            return partial(self._lift_gate, live, attempt)
        if attempt and live.woken != attempt and (live.told or live.verdict):
            return partial(self._wake, live, attempt)
        is_due = attempt and live.relabelled != attempt
        if is_due and member_order.misses_siblings(self._state, self._pods, pod, live):
            return partial(self._relabel, live, attempt)
        return None

    def _next_to_tell(self, key: Key) -> _Step | None:
        if (both := self._both(key)) is None or key not in self._state.causes:
            return None
        pod, live = both
        why = waiting.recorded(self._state, key)
        if why is None or not turns.is_told(why) or self._evictor.is_evicting(nominee_of(pod)):
            return None
        if pod_claims.unmade(pod) and not live.lacks_claims:
            # The ledger is behind, and kube-scheduler's verdict must not be overwritten.
            return None
        if pod_claims.unmade(pod) and not live.is_probed:
            return partial(self._probe_claims, pod, live)
        if live.lacks_reason and live.noted != why.gist:
            return partial(self._leave_event, live, why)
        if live.told == why.gist:
            return None
        if live.is_gated or (pod_claims.unmade(pod) and not live.gates):
            # kube-scheduler does not look at such a pod, so it would never say why it waits.
            is_shown = live.verdict == refusal(key, why)
            return None if is_shown else partial(self._write_cause, live, why)
        is_stale = live.told or (live.verdict and not live.is_refused_by_others)
        return partial(self._have_asked, live, why) if is_stale and not live.gates else None

    async def _nominate(self, key: Key) -> None:
        try:
            while self._next_to_nominate(key):
                step = partial(self._take, self._next_to_nominate, key)
                await self._api.write(key.namespace, "nominating", step)
        except ClientError as error:
            if is_gone(error) or (both := self._both(key)) is None:
                return
            pod, live = both
            if self._mirror.problem:
                raise  # kube-apiserver is away for everyone
            attempt = pending_writes.assignment(pod)
            live.nominations = _MOST_NOMINATIONS
            if live.is_gated and not attempt:
                raise  # it holds nothing, and only another try lifts its gate
            logger.warning("cannot nominate %s: %s", key, error)
            if attempt and attempt != live.accepted and (live.gates or live.told or live.verdict):
                # kube-scheduler may not come for minutes, and others could use its devices.
                self._recovery.undo(pod, f"the pod cannot be edited: {error}")
        else:
            self.look_at(key)

    async def _tell(self, key: Key) -> None:
        try:
            while self._next_to_tell(key):
                step = partial(self._take, self._next_to_tell, key)
                await self._api.write(key.namespace, "telling", step)
        except ClientError as error:
            if not is_gone(error):
                raise

    async def _take(self, next_step: Callable[[Key], _Step | None], key: Key) -> None:
        """Make the write that is due now, which may not be the one that has waited for its turn."""
        if step := next_step(key):
            await step()

    async def _write_nomination(self, live: LivePod, node: str, attempt: str) -> None:
        patch = live.edit() | {"status": {"nominatedNodeName": node or None}}
        live.see(await self._api.patch(live.key, patch, "status"))
        live.nominations = live.nominations + 1 if live.nominating == (node, attempt) else 1
        live.nominating, live.woken = (node, attempt), attempt

    async def _lift_gate(self, live: LivePod, attempt: str) -> None:
        gates = [{"name": GATE, "$patch": "delete"}]
        patch = {"metadata": {"uid": live.uid}, "spec": {"schedulingGates": gates}}
        live.see(await self._api.patch(live.key, patch))
        live.woken = attempt

    async def _wake(self, live: LivePod, attempt: str) -> None:
        await self._touch(live)
        live.woken = attempt

    async def _relabel(self, live: LivePod, attempt: str) -> None:
        live.see(await self._api.patch(live.key, live.edit(labels={RETRY: uuid.uuid4().hex})))
        live.relabelled = attempt

    async def _have_asked(self, live: LivePod, why: Cause) -> None:
        await self._touch(live)
        live.told = why.gist

    async def _touch(self, live: LivePod) -> None:
        live.see(await self._api.patch(live.key, live.edit(annotations={RETRY: uuid.uuid4().hex})))

    async def _write_cause(self, live: LivePod, why: Cause) -> None:
        """Autoscalers look for the reason Unschedulable, whether a pod has a gate or not."""
        is_hidden = live.is_gated and gating.is_held_by_queue(why)
        reason = "SchedulingGated" if is_hidden else "Unschedulable"
        condition = {"type": waiting.SCHEDULED, "status": "False", "reason": reason}
        condition |= {"message": refusal(live.key, why), "lastTransitionTime": timestamp(now())}
        patch = live.edit() | {"status": {"conditions": [condition]}}
        live.see(await self._api.patch(live.key, patch, "status"))
        live.told = why.gist

    async def _leave_event(self, live: LivePod, why: Cause) -> None:
        """kube-scheduler would write over the condition at its next try."""
        message = refusal(live.key, why)
        await self._api.tell(live.key, live.uid, "FailedScheduling", message, is_warning=True)
        live.noted = why.gist

    async def _probe_claims(self, pod: Pod, live: LivePod) -> None:
        """Learn by a dry run why kube-controller-manager has not made a claim, such as a quota."""
        claims, namespace = self._api.resources["ResourceClaim"], live.key.namespace
        templates = Resource(claims.api_version, "resourceclaimtemplates")
        for entry in pod_claims.unmade(pod):
            name = entry.resource_claim_template_name or ""
            try:
                template = await self._api.client.get(templates, name, namespace=namespace)
                metadata: Json = {"name": f"dry-run-{live.uid}", "namespace": namespace}
                claim = {"metadata": metadata, "spec": template["spec"]["spec"]}
                await self._api.client.create(claims, claim, dry_run=True)
            except ApiError as error:
                if is_transient(error):
                    raise
                why = error.message.removeprefix(_forbidden(live))
                await self._ledger.submit(ClaimRefused(live.key, live.uid, why))
                break
        live.is_probed = True


def _forbidden(live: LivePod) -> str:
    """Return how kube-apiserver's refusal of the dry run begins, which would only mislead."""
    return f'resourceclaims.resource.k8s.io "dry-run-{live.uid}" is forbidden: '
