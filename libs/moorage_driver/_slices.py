"""Publishes a node's devices as ResourceSlices, and keeps them published."""

import copy
import hashlib
import logging
from collections.abc import Iterable
from contextlib import aclosing, suppress

import anyio
from anyio.abc import TaskStatus

from moorage_client import (
    Client,
    ClientError,
    Interrupted,
    Invalid,
    Listed,
    NotFound,
    Object,
    Resource,
)

_SLICES = Resource("resource.k8s.io/v1", "resourceslices")
_NODES = Resource("v1", "nodes")
_DEVICES_PER_SLICE = 64  # Kubernetes allows 128, but only 64 if any of them has taints
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0

logger = logging.getLogger("moorage_driver")


class SlicePublisher:
    """Offers one driver's devices on one node, as a pool that is named after the node.

    Call `publish` whenever the devices change, and keep `run` going beside it. The slices belong
    to the Node, and stay when the driver stops.
    """

    def __init__(self, driver: str, client: Client, *, node: str) -> None:
        self._driver = driver
        self._client = client
        self._node = node
        self._selector = f"spec.driver={driver},spec.nodeName={node}"
        self._devices: list[Object] | None = None
        # A server adds defaults and drops gated fields, so drift is judged by what it stored.
        self._stored: dict[str, Object] | None = None
        self._generation = 0
        self._writing = anyio.Lock()
        self._check_due = anyio.Event()

    async def publish(self, devices: Iterable[Object]) -> None:
        """Make these the pool's devices, each as in a ResourceSlice's `spec.devices`.

        It returns once they are stored, or raises the client's error. After `Invalid`, `run` keeps
        to the earlier devices. After any other error, it goes on trying the new ones.
        """
        wanted = copy.deepcopy(list(devices))
        names = [device.get("name") for device in wanted]
        if len(set(names)) < len(names):  # a server sees a repeat only within one slice
            raise ValueError("each device needs a name of its own")
        async with self._writing:
            earlier = self._devices
            if wanted != earlier:
                self._devices, self._stored = wanted, None
            try:
                await self._write(wanted)
            except Invalid:
                self._devices, self._stored = earlier, None
                raise
            finally:
                self._check_due.set()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Restore slices that are deleted or edited, until cancelled. Started once they are listed.

        A kubelet deletes its node's slices when it restarts.
        """
        events = self._client.watch(_SLICES, field_selector=self._selector)
        is_started = False
        async with anyio.create_task_group() as tasks, aclosing(events):
            tasks.start_soon(self._restore_for_ever)
            async for event in events:
                if isinstance(event, Interrupted):
                    logger.warning("cannot watch the slices of %s: %s", self._node, event.error)
                    continue
                self._check_due.set()
                if isinstance(event, Listed) and not is_started:
                    is_started = True
                    task_status.started()

    async def _restore_for_ever(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            await self._check_due.wait()
            self._check_due = anyio.Event()
            try:
                async with self._writing:
                    if self._devices is not None:
                        await self._write(self._devices)
                pause = _FIRST_PAUSE
            except ClientError as error:
                logger.warning("cannot publish the slices of %s: %s", self._node, error)
                pause = min(2 * pause, _LONGEST_PAUSE)
                self._check_due.set()
            await anyio.sleep(pause)

    async def _write(self, devices: list[Object]) -> None:
        """Write a new generation of the pool, unless the server has these devices already."""
        listed = await self._client.list(_SLICES, field_selector=self._selector)
        found = {
            item["metadata"]["name"]: item
            for item in listed
            if item["spec"]["pool"]["name"] == self._node
        }
        specs = {name: item["spec"] for name, item in found.items()}
        newest = max((spec["pool"].get("generation", 0) for spec in specs.values()), default=0)
        self._generation = max(self._generation, newest)
        if specs in (self._stored, self._specs(devices, newest)):
            return
        node = await self._client.get(_NODES, self._node)
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "controller": True}
        owner["uid"] = node["metadata"]["uid"]
        self._generation += 1
        stored = {}
        for name, spec in self._specs(devices, self._generation).items():
            metadata = found[name]["metadata"] if name in found else {"name": name}
            body = {
                "apiVersion": _SLICES.api_version,
                "kind": "ResourceSlice",
                "metadata": metadata | {"ownerReferences": [owner]},
                "spec": spec,
            }
            write = self._client.update if name in found else self._client.create
            stored[name] = (await write(_SLICES, body))["spec"]
        for name in found.keys() - stored.keys():
            with suppress(NotFound):
                await self._client.delete(_SLICES, name)
        self._stored = stored

    def _specs(self, devices: list[Object], generation: int) -> dict[str, Object]:
        """Return the pool's specs by slice name. A pool with no devices has one empty slice."""
        starts = range(0, max(len(devices), 1), _DEVICES_PER_SLICE)
        pool = {"name": self._node, "generation": generation, "resourceSliceCount": len(starts)}
        # The digest keeps names apart when a long one is cut, or two pairs join to the same text.
        digest = hashlib.sha256(self._selector.encode()).hexdigest()[:8]
        prefix = f"{self._node}-{self._driver}".lower()[:200].rstrip(".-")
        specs: dict[str, Object] = {}
        for number, start in enumerate(starts):
            spec: Object = {"driver": self._driver, "nodeName": self._node, "pool": pool}
            if devices:
                spec["devices"] = devices[start : start + _DEVICES_PER_SLICE]
            specs[f"{prefix}-{digest}-{number}"] = spec
        return specs
