"""filter, prioritize, bind and preempt."""

import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple, NoReturn

import anyio

from moorage_client import ClientError
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import preemption
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import asked, wire
from moorage_scheduler_extender.api import Api, retry_api
from moorage_scheduler_extender.choosing import Chooser, has_preferences
from moorage_scheduler_extender.gangs import Gangs
from moorage_scheduler_extender.holds import Hold
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.rooms import Rooms
from moorage_scheduler_extender.vetting import Vetting
from moorage_scheduler_extender.waiting import Waiting
from moorage_scheduler_extender.write_back import WRITE_SECONDS, Abandoned, WriteBack
from moorage_schemas.causes import render
from moorage_schemas.commands import Bind
from moorage_schemas.core import Pod
from moorage_schemas.events import ClaimAllocated, Deleted, PodPlaced, Record
from moorage_schemas.meta import Json, Key
from moorage_service.lifecycle import first_error
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import claim_keys, gang_of

HOLD_SECONDS = 5
_FILTER_WAIT = 2  # for the mirror to show a pod's claims; every other pod waits meanwhile
_BIND_WAIT = 10  # for the mirror to show the pod, and then for the allocator's word

logger = logging.getLogger(__name__)


class _Visit(NamedTuple):
    """What filter leaves for bind."""

    pod: Pod
    version: str
    expires: float


class Verbs:
    """Each raises `Unanswerable`. Pods of other profiles come here too, and are let through.

    Those pass even when the ledger is behind: the allocator's next pod may be one of them.
    """

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        mirror: ClusterMirror,
        chooser: Chooser,
        waiting: Waiting,
        rooms: Rooms,
        gangs: Gangs,
        write_back: WriteBack,
        recovery: Recovery,
        schedulers: Collection[str],
    ) -> None:
        self._api = api
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._chooser = chooser
        self._holds = chooser.holds
        self._waiting = waiting
        self._rooms = rooms
        self._gangs = gangs
        self._vetting = Vetting(ledger.state, chooser, waiting, rooms, gangs)
        self._write_back = write_back
        self._recovery = recovery
        self._schedulers = schedulers
        self._visits: dict[str, _Visit] = {}  # by uid, the first to expire first
        ledger.listeners.append(self._folded)

    @property
    def problem(self) -> str:
        """Why no answer about a pod of ours could be trusted just now."""
        return self._mirror.problem

    async def filter(self, offer: wire.Offer) -> wire.Filtered:
        nodes = asked.nodes(offer)
        if not (nodes and self._is_ours(offer.pod)):
            return wire.Filtered(offer.node_names)
        self._refuse_if_behind()
        pod, state = asked.view(offer.pod), self._state
        key, uid, claims = asked.key(pod), pod.metadata.uid, claim_keys(pod)
        await self._ledger.until(
            lambda: (
                all(map(state.objects.__contains__, claims))
                and not pending_writes.is_pending(state, uid)
            ),
            _FILTER_WAIT,
        )
        if pending_writes.is_pending(state, uid):
            raise wire.Unanswerable("an earlier bind of the pod is still being settled")
        if gang := gang_of(pod):
            return await self._filter_member(gang, pod, offer.pod, nodes)
        self._end_visit(uid)
        outcome: Hold | list[str] | Unplaced
        if claims and not has_preferences(offer.pod):
            outcome = self._chooser.hold(pod, nodes)
        else:
            outcome = self._chooser.best_nodes(pod, nodes)
        if isinstance(outcome, Unplaced):
            if outcome.demand and preemption.may_preempt(state, [pod]):
                # kube-scheduler's own victims may be making room on a node that it cannot offer.
                offered = self._waiting.shared(
                    frozenset(filter(None, [*nodes, asked.nominated(offer.pod)]))
                )
                self._rooms.want(key, self._waiting.rank(pod), lambda _: offered)
            return self._refusal(pod, nodes, outcome)
        self._waiting.forget(key)
        version = offer.pod["metadata"].get("resourceVersion", "")
        self._visits[uid] = _Visit(pod, version, anyio.current_time() + HOLD_SECONDS)
        return wire.Filtered([outcome.placement.node] if isinstance(outcome, Hold) else outcome)

    async def prioritize(self, offer: wire.Offer) -> list[wire.Score]:
        if not self._is_ours(offer.pod):
            return []
        self._refuse_if_behind()
        scores = self._chooser.scores(asked.view(offer.pod), asked.nodes(offer))
        return [wire.Score(node, score) for node, score in scores.items()]

    async def preempt(self, call: wire.PreemptCall) -> wire.Preempted:
        candidates = call.node_name_to_meta_victims
        if candidates is None:
            raise wire.Unanswerable(asked.NOT_CACHED)
        if not self._is_ours(call.pod):
            return wire.Preempted(candidates)
        self._refuse_if_behind()
        pod, objects = asked.view(call.pod), self._state.objects
        claims = claim_keys(pod)
        await self._ledger.until(lambda: all(map(objects.__contains__, claims)), _FILTER_WAIT)
        if not gang_of(pod):  # whose sitting keeps the holds
            self._end_visit(pod.metadata.uid)
        return wire.Preempted(await self._vetting.kept(pod, candidates))

    async def bind(self, call: wire.BindCall) -> wire.Outcome:
        key, uid = Key("Pod", call.pod_namespace, call.pod_name), call.pod_uid
        gang = None if uid in self._visits else self._gang_of(uid)
        try:
            with self._recovery.standing_by(uid):
                try:
                    if gang:
                        await self._bind_member(gang, uid, call.node)
                    else:
                        await self._bind(key, uid, call.node)
                except* (Abandoned, ClientError, Refused) as errors:
                    raise Abandoned(str(first_error(errors))) from None
                finally:
                    if not gang:  # whose sitting keeps the holds
                        self._end_visit(uid)
        except Abandoned as error:
            logger.warning("cannot bind %s: %s", key, error)
            raise wire.Unanswerable(f"Moorage cannot bind the pod: {error}") from None
        return wire.Outcome()

    async def run(self) -> NoReturn:
        """Lets go of holds whose bind has not come."""
        while True:
            time = anyio.current_time()
            while self._visits and (first := next(iter(self._visits.values()))).expires <= time:
                self._end_visit(first.pod.metadata.uid)
            await anyio.sleep(0.25)

    async def _filter_member(
        self, gang: Key, pod: Pod, live: Json, nodes: list[str]
    ) -> wire.Filtered:
        uid = pod.metadata.uid

        def is_mirrored() -> bool:
            known = self._mirrored(uid)
            return bool(known and (gang_of(known), known.claim_names) == (gang, pod.claim_names))

        if not await self._ledger.until(is_mirrored, _FILTER_WAIT):
            raise wire.Unanswerable("the ledger does not have the pod yet")
        version = live["metadata"].get("resourceVersion", "")
        offered = self._waiting.shared(frozenset(nodes))
        outcome = self._gangs.seat(gang, pod, version, offered, asked.nominated(live))
        if isinstance(outcome, Unplaced):
            return self._refusal(pod, nodes, outcome)
        self._waiting.forget(asked.key(pod))
        return wire.Filtered([outcome])

    def _refusal(self, pod: Pod, nodes: list[str], why: Unplaced) -> wire.Filtered:
        told = self._waiting.refuse(pod, nodes, self._rooms.amended(asked.key(pod), pod, why))
        text = " ".join(told.split()).rstrip(".")
        # kube-scheduler counts the nodes with each text, and one node says it all.
        return wire.Filtered([], {nodes[0]: f"refusal by Moorage: {text}"})

    async def _bind_member(self, gang: Key, uid: str, node: str) -> None:
        if self.problem:
            raise Abandoned(f"it is not ready: {self.problem}")
        if (sitting := self._gangs.sitting_of(gang)) is None:
            raise Abandoned("its gang is not being bound")
        await sitting.bind(uid, node, partial(self._reserve, uid), self._write_back.bind)

    async def _bind(self, key: Key, uid: str, node: str) -> None:
        self._waiting.forget(key)
        if visit := self._visits.pop(uid, None):  # from here on its hold does not expire
            pod, version = visit.pod, visit.version
        else:
            live = await retry_api(partial(self._api.read, key, uid), WRITE_SECONDS)
            if live is None:
                raise Abandoned("it has been deleted")
            pod, version = asked.view(live), live["metadata"]["resourceVersion"]
            if not self._is_ours(live):
                await self._bind_foreign(pod, node, version)
                return
        if self.problem:
            raise Abandoned(f"it is not ready: {self.problem}")
        with anyio.move_on_after(_BIND_WAIT) as waiting:
            await self._decide(key, pod, node, is_late=not visit)
        if waiting.cancelled_caught:
            raise Abandoned(f"the allocator did not record it within {_BIND_WAIT} s")
        await self._write_back.bind(await self._reserve(uid), node, version)

    async def _reserve(self, uid: str) -> Pod:
        """Write the claims of a pod that has been placed. Gives the pod as the ledger has it."""
        if (placed := self._mirrored(uid)) is None:
            raise Abandoned("it has been deleted")
        if claims := claim_keys(placed):
            async with anyio.create_task_group() as tasks:
                for claim in claims:
                    tasks.start_soon(self._deliver, claim, uid)
        return placed

    async def _decide(self, key: Key, pod: Pod, node: str, *, is_late: bool) -> None:
        """Have the allocator record the placement."""
        state, uid = self._state, pod.metadata.uid

        def is_mirrored() -> bool:
            known = self._mirrored(uid)
            is_whole = known is not None and known.claim_names == pod.claim_names
            return is_whole and Key("Node", "", node) in state.objects

        await self._ledger.until(is_mirrored)
        hold: Hold | Unplaced | None = self._holds.get(uid)
        if not (isinstance(hold, Hold) and hold.placement.node == node):
            self._end_visit(uid)
            hold = self._chooser.hold(pod, (node,))
            explanation = ""  # the allocator's will do, for a node that kube-scheduler chose
        else:
            explanation = hold.placement.explanation
        if isinstance(hold, Unplaced):
            late = f"its devices were held for only {HOLD_SECONDS} s. " * is_late
            raise Abandoned(late + " ".join(render(hold.cause, [key.namespace]).split()))
        allocations = {claim.name: allocation for claim, allocation in hold.allocations.items()}
        await self._ledger.submit(Bind(key, uid, node, allocations, explanation))

    async def _deliver(self, claim: Key, uid: str) -> None:
        await self._write_back.reserve(claim, uid)
        await self._write_back.await_conditions(claim, uid)

    async def _bind_foreign(self, pod: Pod, node: str, version: str) -> None:
        """Its own profile must have allocated its claims."""
        for key in claim_keys(pod):
            get = partial(self._api.client.get, self._api.resources[key.kind], key.name)
            claim = await retry_api(partial(get, namespace=key.namespace), WRITE_SECONDS)
            consumers = (claim.get("status") or {}).get("reservedFor") or ()
            if all(consumer["uid"] != pod.metadata.uid for consumer in consumers):
                served = f"--scheduler-name {', '.join(self._schedulers)}"
                theirs = f"the profile {pod.spec.scheduler_name} has not allocated {key}"
                raise Abandoned(f"{theirs}, and Moorage serves only {served}")
        await self._write_back.bind(pod, node, version)

    def _mirrored(self, uid: str) -> Pod | None:
        entry = self._state.with_uid(uid)
        return entry.view if entry and isinstance(entry.view, Pod) else None

    def _gang_of(self, uid: str) -> Key | None:
        return gang_of(pod) if (pod := self._mirrored(uid)) else None

    def _refuse_if_behind(self) -> None:
        if self.problem:
            raise wire.NotReady(self.problem)

    def _is_ours(self, pod: Json) -> bool:
        spec = pod.get("spec")
        return isinstance(spec, dict) and spec.get("schedulerName") in self._schedulers

    def _end_visit(self, uid: str) -> None:
        self._visits.pop(uid, None)
        if self._holds.release(uid):
            self._waiting.room_may_have_appeared()

    def _folded(self, record: Record) -> None:
        """What the ledger holds needs holding no longer."""
        for event in record.events:
            if isinstance(event, ClaimAllocated | Deleted):
                self._holds.drop_claim(event.key)
            elif isinstance(event, PodPlaced):
                self._holds.release(self._state.objects[event.key].view.metadata.uid)
