"""The ledger's pending writes that are no part of a bind: deallocations, and PodGroups' status."""

from functools import partial

from anyio.abc import TaskGroup

from moorage_ledger.lifecycle import groups, pending_writes
from moorage_scheduler_extender.api import Api
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.workers import Workers
from moorage_scheduler_extender.write_back import WriteBack
from moorage_schemas.causes import conditions
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Record
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.pods.standing import gang_of_group, pod_group_of

# Kubernetes' own condition. kube-scheduler writes it too, without the cause, if it knows PodGroups.
_INITIALLY_SCHEDULED = "PodGroupInitiallyScheduled"
_FIELDS = ("status", "reason", "lastTransitionTime")


class Chores:
    """Follows the ledger's claims and PodGroups, and writes what is due for them."""

    def __init__(self, api: Api, ledger: Ledger, write_back: WriteBack, tasks: TaskGroup) -> None:
        self._api = api
        self._state = ledger.state
        self._write_back = write_back
        self._reported: dict[Key, Json] = {}  # the condition that was last written
        self._deallocating = Workers(tasks, "deallocate", self._deallocate)
        self._reporting = Workers(tasks, "write the status of", self._report)
        for key in self._state.objects:
            self._look_at(key)
        ledger.listeners.append(self._folded)

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change):
                self._look_at(event.key)

    def _look_at(self, key: Key) -> None:
        view = entry.view if (entry := self._state.objects.get(key)) else None
        if isinstance(view, ResourceClaim) and pending_writes.has(
            view, pending_writes.DEALLOCATION
        ):
            self._deallocating.start(key)
        elif key.kind == "PodGroup":
            self._reporting.start(key)
        elif isinstance(view, Pod) and (group := pod_group_of(view)):
            self._reporting.start(group)

    async def _deallocate(self, key: Key) -> None:
        claim = self._state.fleet.claims.get(key)
        if claim and pending_writes.has(claim, pending_writes.DEALLOCATION):
            clear = partial(self._write_back.deallocate, key, claim)
            await self._api.write(key.namespace, "undoing", clear)

    async def _report(self, key: Key) -> None:
        if (entry := self._state.objects.get(key)) is None or key.kind not in self._api.resources:
            self._reported.pop(key, None)
            return
        stored = next(iter(conditions.all_of(entry.document())), None)
        if stored is None or stored == self._reported.get(key):
            return
        members = self._state.fleet.placed_pods.gangs.get(gang_of_group(key), {}).values()
        if stored["status"] == "True" and all(map(pending_writes.attempt, members)):
            return  # until one is bound
        shown = {name: stored[name] for name in _FIELDS}
        shown["message"] = conditions.told(stored, [key.namespace])
        write = partial(self._write_conditions, key, entry.view.metadata.uid, shown)
        await self._api.write(key.namespace, "telling", write)
        self._reported[key] = stored

    async def _write_conditions(self, key: Key, uid: str, shown: Json) -> None:
        if (live := await self._api.read(key, uid)) is None:
            return
        met = {each["type"] for each in conditions.all_of(live) if each["status"] == "True"}
        names = [groups.SCHEDULED]
        if _INITIALLY_SCHEDULED not in met:  # once it is true, it is never unsaid
            names.insert(0, _INITIALLY_SCHEDULED)
        based_on = {"resourceVersion": live["metadata"]["resourceVersion"]}
        status = {"conditions": [shown | {"type": name} for name in names]}
        await self._api.patch(key, {"metadata": based_on, "status": status}, "status")
