"""Which of kube-scheduler's victims may go: it weighs CPU and memory, and knows no devices."""

from functools import partial
from itertools import islice

import anyio

from moorage_ledger.cluster import gang_binds, victims
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import preemption
from moorage_ledger.state.state import State
from moorage_scheduler_extender import plans, wire
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.gangs import Gangs
from moorage_scheduler_extender.rooms import Rooms
from moorage_scheduler_extender.waiting import Waiting
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_solver.gangs.preemption import PreemptionPlan
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, nominee_of

_MOST_NODES = 8  # on which both would have to evict
_REHEARSAL_SECONDS = 2  # every other pod waits meanwhile

_Candidates = dict[str, wire.Victims]  # by node


class Vetting:
    def __init__(
        self, state: State, chooser: Chooser, waiting: Waiting, rooms: Rooms, gangs: Gangs
    ) -> None:
        self._state = state
        self._chooser = chooser
        self._waiting = waiting
        self._rooms = rooms
        self._gangs = gangs

    async def kept(self, pod: Pod, candidates: _Candidates) -> _Candidates:
        if self._rooms.is_evicting(holder := nominee_of(pod)):
            return {}
        if gang := gang_of(pod):
            helps = self._gangs.preemptible(gang, pod)
            candidates = {node: each for node, each in candidates.items() if helps(node)}
        whole, kept = {}, {}
        for node, each in candidates.items():
            named = [victim.uid for victim in each.pods or ()]
            if (uids := self._chooser.with_their_gangs(pod, node, named)) is not None:
                whole[node] = wire.Victims(list(map(wire.Victim, uids)), each.budget_violations)
                if self._chooser.fits_without(pod, node, set(uids)):
                    kept[node] = whole[node]
        if candidates and not (kept or gang) and preemption.may_preempt(self._state, [pod]):
            nodes = self._waiting.offered(pod).union(candidates)
            if self._plan(holder, nodes, set()):  # a holder's own CPUs will do
                self._rooms.want(holder, self._waiting.rank(pod), lambda _: nodes)
            elif self._is_unsettled(pod, whole):  # nothing else would make kube-scheduler ask again
                self._waiting.touch(pod)
            else:
                kept = await self._with_moorages_help(pod, whole)
        if kept:
            self._rooms.give_way(holder)
        return kept

    async def _with_moorages_help(self, pod: Pod, candidates: _Candidates) -> _Candidates:
        """A node on which Moorage could evict for the devices once these victims have left."""
        key, immune = nominee_of(pod), set[Key]()

        def plan(node: str) -> PreemptionPlan | None:
            with self._chooser.without({each.uid for each in candidates[node].pods or ()}):
                return self._plan(key, frozenset([node]), immune)

        with anyio.move_on_after(_REHEARSAL_SECONDS) as rehearsing:
            for node in islice(candidates, _MOST_NODES):
                found = await plans.rehearsed(self._rooms.evictions, partial(plan, node), immune)
                if isinstance(found, PreemptionPlan):
                    return {} if self._rooms.is_evicting(key) else {node: candidates[node]}
        if rehearsing.cancelled_caught:  # or kube-scheduler would not ask again for minutes
            self._waiting.touch(pod)
        return {}

    def _is_unsettled(self, pod: Pod, candidates: _Candidates) -> bool:
        """The ledger has yet to see the pod as it is, or the end of a bind on each of the nodes."""
        key, on = nominee_of(pod), self._state.fleet.placed_pods.on
        known = gang_binds.waiting_of(self._state, key).get(key)
        if known is None or known.claim_names != pod.claim_names:
            return True
        owing = (any(map(pending_writes.attempt, on.get(node, {}).values())) for node in candidates)
        return bool(candidates) and all(owing)

    def _plan(self, key: Key, nodes: frozenset[str], immune: set[Key]) -> PreemptionPlan | None:
        alone = gang_binds.ready_members(self._state, key, lambda _: nodes)
        if isinstance(alone, Unplaced):
            return None
        return victims.for_devices(self._state, key, alone, now(), immune)
