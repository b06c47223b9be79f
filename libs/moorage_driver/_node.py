import os
import re
from collections.abc import Callable
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from moorage_client import Client, Forbidden, Object
from moorage_driver._cdi import Specs
from moorage_driver._checkpoint import Checkpoint
from moorage_driver._claim import Claim, Prepared, consumers
from moorage_driver._health import Faults, HealthService
from moorage_driver._kubelet import KubeletPlugin
from moorage_driver._pods import PODS, members, reserved_groups
from moorage_driver._preparer import Prepare, Preparer, Unprepare, log, read_claim
from moorage_driver._standalone import Standalone

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DRIVER_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*", re.IGNORECASE | re.ASCII)


class NodePlugin:
    """The part of a driver that runs on each node.

    `prepare(claim)` readies a claim and says how to change its containers, and
    `unprepare(claim, prepared)` undoes that. They never run at the same time, and each has
    `timeout` seconds. After a failure or a crash either may be called again, and `prepared` is
    None if `prepare` never finished.
    """

    def __init__(
        self,
        driver: str,
        client: Client,
        *,
        prepare: Prepare,
        unprepare: Unprepare,
        state_dir: str | os.PathLike[str] = "/var/lib/moorage/drivers",
        cdi_dir: str | os.PathLike[str] = "/var/run/cdi",
        timeout: float = 45,
    ) -> None:
        if len(driver) > 63 or not _DRIVER_NAME.fullmatch(driver):
            raise ValueError(f"{driver!r} is not a DNS subdomain of at most 63 characters")
        checkpoint = Checkpoint(Path(state_dir, driver))
        self._driver = driver
        self._client = client
        self._timeout = timeout
        self._pod_selector: str | None = None
        self._preparer = Preparer(checkpoint, Specs(driver, Path(cdi_dir)), prepare, unprepare)
        self._kubelet = KubeletPlugin(driver, client, self._preparer, timeout)

    @property
    def prepared(self) -> list[tuple[Claim, Prepared]]:
        """What is prepared now. Read it before serving to restore your own books."""
        return list(filter(None, map(self._preparer.finished, self._preparer.checkpoint.records)))

    @property
    def registered(self) -> bool:
        """Whether the kubelet has accepted the plugin."""
        return self._kubelet.registered

    async def serve_kubelet(
        self,
        *,
        kubelet_dir: str | os.PathLike[str] = "/var/lib/kubelet",
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Answer the kubelet until cancelled. Started once the sockets listen."""
        async with self._preparer.serving():
            await self._kubelet.serve(Path.cwd() / kubelet_dir, task_status)

    async def serve_standalone(
        self, *, node: str, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        """Follow the pods placed on `node` until cancelled. Started once they are listed."""
        async with self._preparer.serving():
            standalone = Standalone(self._driver, self._client, self._preparer, self._timeout)
            await standalone.serve(node, task_status)

    async def refresh_consumers(self, uid: str) -> frozenset[str]:
        """Read again, and remember, which pods may use a prepared claim.

        The kubelet does not say when a second pod joins a claim that is already prepared, nor
        which pods use a claim that is reserved for a PodGroup. For those, pods are listed.
        Do not call this from `prepare` or `unprepare`.
        """
        if (done := self._preparer.finished(uid)) is None:
            return frozenset()
        claim = done[0]
        found = await read_claim(self._client, claim.namespace, claim.name)
        if found is None or found["metadata"]["uid"] != uid:
            return claim.consumers
        # A pod that was deleted by force loses its reservation while it still runs.
        allowed = claim.consumers | consumers(found) | await self._members(found)
        await self._preparer.set_consumers(uid, allowed)
        return allowed

    async def _members(self, claim: Object) -> frozenset[str]:
        if not reserved_groups(claim):
            return frozenset()
        namespace = claim["metadata"]["namespace"]
        try:
            pods = await self._client.list(
                PODS, namespace=namespace, field_selector=self._pod_selector
            )
        except Forbidden as error:
            log.warning("cannot find the pods of a PodGroup in %s: %s", namespace, error)
            return frozenset()
        return members(claim, pods)


class AgentPlugin(NodePlugin):
    """A plugin with what the node agent needs, and the kit does not promise to other drivers."""

    def confine_to(self, node: str) -> None:
        """List only this node's pods, which is all that claim-api allows a node."""
        self._pod_selector = f"spec.nodeName={node}"

    def report_health(self, faults: Callable[[], Faults]) -> None:
        """Offer the kubelet the health service, which polls `faults`. Call this before serving."""
        self._kubelet.health = HealthService(faults)
