"""Evicts the victims that the allocator has chosen, or tells it that the cluster will not."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup

from moorage_client import ClientError
from moorage_ledger.cluster import turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import broken_gangs, cluster_terms, preemption
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api
from moorage_scheduler_extender.evictions import Evictions
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.workers import Workers
from moorage_schemas.causes import Cause, cause, conditions, render
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.commands import Spare
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Record
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import nominee_of, reserved_node

# The reasons of a victim's condition and of its Event.
_PREEMPTING = preemption.BY_SCHEDULER, preemption.PREEMPTED
_LETTING_GO = broken_gangs.REASON, broken_gangs.LET_GO

logger = logging.getLogger(__name__)


class Evictor:
    """Carries out pending evictions. `listeners` hear of a preemptor's pods when that is over."""

    def __init__(self, api: Api, ledger: Ledger, mirror: ClusterMirror, tasks: TaskGroup) -> None:
        self.listeners: list[Callable[[Key], None]] = []
        self._api = api
        self._ledger = ledger
        self._state = ledger.state
        self._mirror = mirror
        self._evictions = Evictions(api)
        self._victims: dict[Key, set[Key]] = {}  # by the preemptor
        self._evicted: set[Key] = set()  # that the mirror has yet to show as leaving
        self._evicting = Workers(tasks, "evict for", self._evict_for)
        for key in self._state.fleet.placed_pods.leaving:
            self._look_at(key)
        ledger.listeners.append(self._folded)

    def is_evicting(self, nominee: Key) -> bool:
        """Tell whether it is still open if a pod's or a gang's victims will go."""
        return nominee in self._victims

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change) and event.key.kind == "Pod":
                self._look_at(event.key)

    def _look_at(self, key: Key) -> None:
        if (pod := self._marked(key)) is None:
            self._evicted.discard(key)
        elif key not in self._evicted:
            preemptor = conditions.preemptor_of(self._state.objects[key].document())
            nominee = preemptor or nominee_of(pod)  # with no preemptor, its own gang lets go
            self._victims.setdefault(nominee, set()).add(key)
            self._evicting.start(nominee)

    def _marked(self, key: Key) -> Pod | None:
        """Return a pod if it is bound and is to be evicted.

        A victim that is not bound yet loses only its assignment, which `recovery` sees to.
        """
        pod = self._state.fleet.placed_pods.leaving.get(key)
        is_victim = pod and pending_writes.has(pod, pending_writes.EVICTION)
        return pod if pod and is_victim and not pending_writes.attempt(pod) else None

    def _due(self, nominee: Key) -> dict[Key, Pod]:
        keys = sorted(self._victims.get(nominee, set()) - self._evicted)
        return {key: pod for key in keys if (pod := self._marked(key))}

    async def _evict_for(self, nominee: Key) -> None:
        await self._mirror.caught_up()
        if victims := self._due(nominee):
            await self._carry_out(nominee, victims)
        if not self._due(nominee):
            self._victims.pop(nominee, None)
            for key in turns.waiting_of(self._state, nominee):
                for listener in self.listeners:
                    listener(key)

    async def _carry_out(self, nominee: Key, victims: dict[Key, Pod]) -> None:
        units: dict[Key, dict[Key, Pod]] = {}
        for key, pod in victims.items():
            units.setdefault(nominee_of(pod), {})[key] = pod
        if refused := await self._evictions.rehearse(list(units.values())):
            why = cause("nobody-evicted", reason=_first_of(refused))
            await self._spare(nominee, victims, refused, why)
            return
        is_wanted = any(map(reserved_node, turns.waiting_of(self._state, nominee).values()))
        lets_go = nominee in units
        if not ((is_wanted or lets_go) and cluster_terms.allow_eviction(self._state)):
            await self._spare(nominee, victims, {}, None)
            return
        whys = {key: self._why_evicted(key) for key in victims}
        evicted, refused = await self._evictions.carry_out(victims)
        self._evicted.update(key for key in evicted if self._marked(key))
        metrics.EVICTED.inc(len(evicted))
        async with anyio.create_task_group() as tasks:
            for key in evicted:
                tasks.start_soon(self._tell, key, victims[key].metadata.uid, whys[key], lets_go)
        if refused:
            reason = _first_of(refused)
            why = cause(
                "evicted-in-part", evicted=len(evicted), victims=len(victims), reason=reason
            )
            metrics.PREEMPTIONS_FAILED.inc()
            logger.error("%s: %s", display_name(nominee), render(why))
            left = {key: pod for key, pod in victims.items() if key not in evicted}
            await self._spare(nominee, left, refused, why, is_partial=True)

    def _why_evicted(self, key: Key) -> str:
        entry = self._state.objects.get(key)
        why = conditions.cause_of(entry.document(), conditions.DISRUPTION_TARGET) if entry else None
        return render(why, [key.namespace]) if why else ""

    async def _tell(self, key: Key, uid: str, message: str, lets_go: bool) -> None:
        """Give an evicted pod the condition DisruptionTarget, and an Event.

        kube-scheduler keeps a nomination only while a pod that is marked so is terminating.
        """
        condition = {"type": conditions.DISRUPTION_TARGET, "status": "True", "message": message}
        reason, event = _LETTING_GO if lets_go else _PREEMPTING
        status = {"conditions": [condition | {"reason": reason}]}
        patch = partial(
            self._api.patch, key, {"metadata": {"uid": uid}, "status": status}, "status"
        )
        with suppress(ClientError):  # it may have gone already
            await self._api.write(key.namespace, "nominating", patch)
        await self._api.tell(key, uid, event, message, is_warning=True)

    async def _spare(
        self,
        nominee: Key,
        victims: Mapping[Key, Pod],
        refused: Mapping[Key, str],
        why: Cause | None,
        *,
        is_partial: bool = False,
    ) -> None:
        entries = filter(None, map(self._state.objects.get, refused))
        protected = tuple(entry.view.metadata.uid for entry in entries)
        spared = tuple(pod.metadata.uid for pod in victims.values())
        obstacle = why.to_json() if why else None
        await self._ledger.submit(Spare(nominee, spared, protected, obstacle, is_partial))


def _first_of(refused: Mapping[Key, str]) -> Cause:
    key = next(iter(refused))
    return cause("eviction-refused", victim=key, error=refused[key].rstrip("."))
