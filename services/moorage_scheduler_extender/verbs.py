"""filter, prioritize and preempt, which look up what the allocator has decided."""

from collections.abc import Collection

import anyio

from moorage_ledger.cluster import assignments, turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import cluster_terms, waiting
from moorage_scheduler_extender import asked, choosing, member_order, vetting, wire
from moorage_scheduler_extender.binding import Binder
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePods, refusal
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.nominating import Nominator
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.vetoes import Vetoes
from moorage_schemas.causes import Cause, cause
from moorage_schemas.cluster import OtherRule
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, other_rules, reserved_node

_TURN_SECONDS = 2  # that a call waits for the allocator; every other pod waits meanwhile
_CYCLE_SECONDS = 1  # within which `preempt` follows the `filter` of the same scheduling cycle


class Verbs:
    """Answers the calls of kube-scheduler. Each verb may raise `Unanswerable`.

    Pods of other profiles come here too, and are let through.

    They pass even when the ledger is behind: the allocator's next pod may be one of them.
    """

    def __init__(
        self,
        ledger: Ledger,
        mirror: ClusterMirror,
        pods: LivePods,
        recovery: Recovery,
        vetoes: Vetoes,
        nominator: Nominator,
        binder: Binder,
        schedulers: Collection[str],
    ) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._pods = pods
        self._recovery = recovery
        self._vetoes = vetoes
        self._nominator = nominator
        self._binder = binder
        self._schedulers = schedulers
        self._last_refusal = ("", 0.0)  # the pod's uid, and when

    @property
    def problem(self) -> str:
        """Why no answer about a pod of ours could be trusted just now."""
        return self._mirror.problem

    async def filter(self, offer: wire.Offer) -> wire.Filtered:
        """Give a pod its assigned node, or say why it waits."""
        nodes = asked.nodes(offer)
        self._vetoes.note_call()
        if not (nodes and self._is_ours(offer.pod)):
            return wire.Filtered(offer.node_names)
        self._refuse_if_behind()
        pod = self._known(offer.pod)
        if not (pending_writes.attempt(pod) or turns.has_turns(self._state, pod)):
            admitting = choosing.admitting(self._state, pod, nodes)
            if not isinstance(admitting, Unplaced):
                return wire.Filtered(admitting)
            self._vetoes.offer(pod, nodes)  # so that the allocator wakes it when there is room
            return self._refusal(pod, nodes, admitting.cause)
        with anyio.move_on_after(_TURN_SECONDS):
            return await self._look_up(pod.metadata.uid, nodes, asked.nominated(offer.pod))
        return self._refusal(pod, nodes, cause("not-reached"))

    async def prioritize(self, offer: wire.Offer) -> list[wire.Score]:
        """Score the nodes in the order of the pod's policy."""
        if not self._is_ours(offer.pod):
            return []
        self._refuse_if_behind()
        pod, nodes = self._known(offer.pod), asked.nodes(offer)
        if pending_writes.attempt(pod):
            fitting = assignments.verdicts(self._state, self._state.objects[asked.key(pod)], nodes)
        else:
            fitting = choosing.verdicts(self._state, pod, nodes)
        return [wire.Score(node, score) for node, score in choosing.scores(fitting).items()]

    async def preempt(self, call: wire.PreemptCall) -> wire.Preempted:
        """Strike out the nodes on which kube-scheduler should evict nobody."""
        candidates = call.node_name_to_meta_victims
        if candidates is None:
            raise wire.Unanswerable(asked.NOT_CACHED)
        if not self._is_ours(call.pod):
            return wire.Preempted(candidates)
        self._refuse_if_behind()
        state, pod = self._state, asked.view(call.pod)
        known = await self._left_waiting(pod)
        if known is None or reserved_node(known) or not cluster_terms.allow_eviction(state):
            return wire.Preempted({})
        named = {node: [v.uid for v in each.pods or ()] for node, each in candidates.items()}
        if turns.has_turns(state, known):  # so the allocator chooses its victims
            self._vetoes.offer(known, named, after_evictions=True)
            return wire.Preempted({})
        kept = vetting.kept(state, pod, named)
        return wire.Preempted(
            {
                node: wire.Victims(list(map(wire.Victim, uids)), candidates[node].budget_violations)
                for node, uids in kept.items()
            }
        )

    async def bind(self, call: wire.BindCall) -> wire.Outcome:
        """Write a pod's claims and its Binding."""
        return await self._binder.bind(call)

    async def _look_up(self, uid: str, nodes: list[str], nominated: str) -> wire.Filtered:
        while True:
            pod = await self._decided(uid)
            if self._recovery.is_undoing(pod):  # which may take long, and all pods would wait
                return self._refusal(pod, nodes, cause("not-reached"))
            if not pending_writes.attempt(pod):
                self._vetoes.offer(pod, nodes)
                why = waiting.recorded(self._state, asked.key(pod))
                return self._refusal(pod, nodes, why or cause("not-reached"))
            if member_order.is_too_early(self._state, self._pods, pod):
                return self._refusal(pod, nodes, cause("after-siblings"))
            if pod.spec.node_name in nodes:
                return self._acceptance(pod, nodes)
            if nodes == [nominated]:  # which is outdated, and the other nodes are offered next
                return self._refusal(
                    pod, nodes, cause("assigned-elsewhere", node=pod.spec.node_name)
                )
            await self._vetoes.veto(pod, nodes)

    async def _decided(self, uid: str) -> Pod:
        """Return the ledger's pod once it has an assignment, or has had its turn."""

        def outcome() -> Pod | None:
            if (pod := self._ledger.pod(uid)) is None:
                return None
            is_open = pod.waiting and not turns.is_told(
                waiting.recorded(self._state, asked.key(pod))
            )
            return None if is_open else pod

        while (pod := outcome()) is None:
            await self._ledger.until(outcome)
        return pod

    async def _left_waiting(self, pod: Pod) -> Pod | None:
        """Return the pod if it waits, given that kube-scheduler has just found no node for it."""
        uid = pod.metadata.uid
        if not turns.has_turns(self._state, self._ledger.pod(uid) or pod):
            return pod
        refused, when = self._last_refusal
        was_asked = refused == uid and anyio.current_time() < when + _CYCLE_SECONDS
        with anyio.move_on_after(_TURN_SECONDS):
            known = await self._decided(uid)
            while pending_writes.attempt(known):
                is_early = member_order.is_too_early(self._state, self._pods, known)
                if was_asked or is_early or self._recovery.is_undoing(known):
                    break
                await self._vetoes.veto(known, ())
                known = await self._decided(uid)
            return known if known.waiting else None
        return None

    def _acceptance(self, pod: Pod, nodes: list[str]) -> wire.Filtered:
        key = asked.key(pod)
        if live := self._pods.of(key, pod.metadata.uid):
            live.accepted, live.outdated_verdict = pending_writes.attempt(pod), live.verdict
        self._nominator.look_at_siblings(pod)
        may_move = not (gang_of(pod) or self._recovery.may_have_written(pod.metadata.uid))
        if may_move and OtherRule.PREFERENCES in other_rules(pod):
            entry = self._state.objects[key]
            return wire.Filtered(assignments.equally_good(self._state, entry, nodes))
        return wire.Filtered([pod.spec.node_name])

    def _refusal(self, pod: Pod, nodes: list[str], why: Cause) -> wire.Filtered:
        key, uid = asked.key(pod), pod.metadata.uid
        self._last_refusal = uid, anyio.current_time()
        if live := self._pods.of(key, uid):
            live.told, live.woken, live.accepted, live.outdated_verdict = why.gist, "", "", ""
            self._nominator.look_at(key)
        # One node says it all. kube-scheduler keeps a nomination only if that node may yet do.
        if (held := reserved_node(pod)) in nodes:
            return wire.Filtered([], failed_nodes={held: refusal(key, why)})
        return wire.Filtered([], {nodes[0]: refusal(key, why)})

    def _known(self, document: Json) -> Pod:
        """Return the ledger's pod, or else the pod as the ledger will have it."""
        metadata = document.get("metadata")
        uid = metadata.get("uid") if isinstance(metadata, dict) else None
        return (self._ledger.pod(uid) if isinstance(uid, str) else None) or asked.view(document)

    def _refuse_if_behind(self) -> None:
        if self.problem:
            raise wire.NotReady(self.problem)

    def _is_ours(self, pod: Json) -> bool:
        spec = pod.get("spec")
        return isinstance(spec, dict) and spec.get("schedulerName") in self._schedulers
