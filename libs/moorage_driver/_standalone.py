"""With no kubelet: prepare the claims of the pods on a node, and unprepare them afterwards."""

from collections.abc import Iterator
from contextlib import aclosing

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from moorage_client import Changed, Client, Deleted, Interrupted, Listed, Object
from moorage_driver._claim import Claim, consumers, part_for
from moorage_driver._pods import PODS, claim_names, group_of, members
from moorage_driver._preparer import Preparer, log, read_claim, report

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 5.0


class Standalone:
    def __init__(self, driver: str, client: Client, preparer: Preparer, timeout: float) -> None:
        self._driver = driver
        self._client = client
        self._preparer = preparer
        self._timeout = timeout
        self._pods: dict[str, dict[str, anyio.CancelScope]] = {}  # UID, then claim name
        self._grouped: dict[str, Object] = {}  # those of them that belong to a PodGroup
        self._sweep_due = anyio.Event()

    async def serve(self, node: str, task_status: TaskStatus[None]) -> None:
        pods = self._client.watch(PODS, field_selector=f"spec.nodeName={node}")
        listed = False
        async with anyio.create_task_group() as self._tasks, aclosing(pods):
            async for event in pods:
                match event:
                    case Changed(pod) if not _finished(pod):
                        self._follow(pod)
                    case Changed(pod) | Deleted(pod):
                        self._forget(pod["metadata"]["uid"])
                    case Listed(present):
                        for uid in self._pods.keys() - present.values():
                            self._forget(uid)
                        if not listed:  # until now, every claim would have looked unused
                            listed = True
                            self._tasks.start_soon(self._sweep_for_ever)
                            task_status.started()
                    case Interrupted(error):
                        log.warning("cannot watch the pods of %s: %s", node, error)

    def _follow(self, pod: Object) -> None:
        namespace, uid = pod["metadata"]["namespace"], pod["metadata"]["uid"]
        started = self._pods.setdefault(uid, {})
        if group_of(pod):
            self._grouped[uid] = pod
        for name in claim_names(pod):
            if name not in started:
                started[name] = anyio.CancelScope()
                self._tasks.start_soon(self._prepare, uid, namespace, name, started[name])

    def _forget(self, pod_uid: str) -> None:
        self._grouped.pop(pod_uid, None)
        for scope in self._pods.pop(pod_uid, {}).values():
            scope.cancel()
            self._sweep_due.set()

    async def _prepare(
        self, pod_uid: str, namespace: str, name: str, scope: anyio.CancelScope
    ) -> None:
        with scope:
            for pause in _pauses():
                try:
                    found = await read_claim(self._client, namespace, name)
                    if found and pod_uid in self._consumers(found):
                        if claim := self._part(found):
                            with anyio.fail_after(self._timeout):
                                await self._preparer.prepare(claim)
                        break
                except Exception as error:
                    report(error, f"prepare claim {namespace}/{name}")
                await anyio.sleep(pause)
        if scope.cancel_called:  # it may have been recorded after the sweep for its pod
            self._sweep_due.set()

    def _consumers(self, found: Object) -> frozenset[str]:
        return consumers(found) | members(found, self._grouped.values())

    def _part(self, found: Object) -> Claim | None:
        claim = part_for(self._driver, found)
        return replace(claim, consumers=self._consumers(found)) if claim else None

    async def _sweep_for_ever(self) -> None:
        while True:
            for pause in _pauses():
                self._sweep_due = anyio.Event()
                if await self._sweep():
                    break
                with anyio.move_on_after(pause):
                    await self._sweep_due.wait()
            await self._sweep_due.wait()

    async def _sweep(self) -> bool:
        """Unprepare what no pod here uses. False if some of that failed."""
        clean = True
        records = self._preparer.checkpoint.records.values()
        for claim in [record.claim for record in records if not self._in_use(record.claim)]:
            try:
                with anyio.fail_after(self._timeout):
                    if not await self._passed_on(claim):
                        await self._preparer.unprepare(claim.uid, unless=self._in_use)
            except Exception as error:
                report(error, f"unprepare claim {claim.namespace}/{claim.name}")
                clean = False
        return clean

    async def _passed_on(self, claim: Claim) -> bool:
        """Tell whether a claim is reserved for a pod here that the checkpoint lacks."""
        if not any(claim.name in names for names in self._pods.values()):
            return False
        found = await read_claim(self._client, claim.namespace, claim.name)
        now = self._part(found) if found else None
        return now is not None and now.uid == claim.uid and self._in_use(now)

    def _in_use(self, claim: Claim) -> bool:
        return any(uid in self._pods for uid in claim.consumers)


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 2, LONGEST_PAUSE)


def _finished(pod: Object) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
