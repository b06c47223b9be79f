"""The pod that stands for a local command.

Its finalizer keeps the claims until the command has stopped. Its lease frees them if we die.
"""

import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple, NoReturn

import anyio
import msgspec

from moorage_cli import output
from moorage_cli.connecting import resource
from moorage_cli.exits import BadInput
from moorage_client import Changed, Client, ClientError, Conflict, Deleted, Listed, NotFound
from moorage_schemas.causes.conditions import DISRUPTION_TARGET
from moorage_schemas.core import LEASE_HOLDER, LEASE_SECONDS, UNPLUGGED, Pod
from moorage_schemas.endings import ending_of
from moorage_schemas.meta import Json, condition
from moorage_schemas.resource import ResourceClaim
from moorage_topology import gpus
from moorage_topology.compute import CPU_CLASS, MEMORY_CLASS
from moorage_topology.zones import CPU

_PODS, _CLAIMS = resource("Pod"), resource("ResourceClaim")
_RENEWALS_PER_LEASE = 5
_RELEASE_SECONDS = 10
_INSTANCE = "app.kubernetes.io/instance"  # tells our pod from another of the same name


class Ask(NamedTuple):
    """What `moorage run` requests for its command."""

    node: str
    program: str
    capacity: Mapping[str, str]  # of Moorage's own driver
    templates: Sequence[str]
    annotations: Mapping[str, str]
    lease_seconds: int
    gpus: int = 0
    name: str | None = None
    priority_class: str | None = None
    time_limit: int | None = None  # in seconds

    @property
    def requests(self) -> list[Json]:
        """The requests of the claim that is made for the command, if it needs one."""
        found: list[Json] = []
        if self.gpus:
            exactly: Json = {"deviceClassName": gpus.CLASS, "count": self.gpus}
            found.append({"name": "gpus", "exactly": exactly})
        if self.capacity:
            device_class = CPU_CLASS if CPU in self.capacity else MEMORY_CLASS
            exactly = {"deviceClassName": device_class, "capacity": {"requests": self.capacity}}
            found.append({"name": "compute", "exactly": exactly})
        return found


class Lease:
    """Holds resources for a local command, through a pod that it keeps renewing."""

    def __init__(self, client: Client, namespace: str, ask: Ask) -> None:
        self._id = f"run-{secrets.token_hex(5)}"  # which names the claim
        self.name = ask.name or self._id
        self.ending = ""  # what the status of its pod says, once that is evicted or has finished
        self._client = client
        self._namespace = namespace
        self._ask = ask
        self._pod: Pod | None = None  # None once it has gone
        self._changed = anyio.Event()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Create the pod and its claim, keep them alive within the block, and then delete them."""
        await self._check()
        try:
            if self._ask.requests:  # before the pod, which would be told that it is missing
                await self._client.create(_CLAIMS, self._new_claim())
            self._pod = msgspec.convert(await self._client.create(_PODS, self._new_pod()), Pod)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._renew)
                if self._ask.requests:
                    await self._own_claim(self._pod)
                tasks.start_soon(self._follow)
                yield
                tasks.cancel_scope.cancel()
        finally:
            await self._release()

    async def placed(self, wait: float) -> list[ResourceClaim] | None:
        """Wait until the pod is placed, and return its claims.

        Return None if the pod is ended, or still waits after `wait` seconds.
        """
        said = ""
        with anyio.CancelScope() as waiting:
            while (pod := self._live()) and not pod.placed:
                scheduled = condition(pod.status.conditions, "PodScheduled")
                if scheduled and scheduled.message != said:
                    output.note(f"Waiting, as pod {self.name}: {(said := scheduled.message)}")
                    waiting.deadline = min(waiting.deadline, anyio.current_time() + wait)
                await self._changed.wait()
        if not (pod and pod.placed):
            return None
        get, namespace = self._client.get, self._namespace
        found = [await get(_CLAIMS, name, namespace=namespace) for name in pod.claim_names]
        return msgspec.convert(found, list[ResourceClaim])

    @property
    def is_live(self) -> bool:
        """Tell whether the pod still exists and has not been ended."""
        return self._live() is not None

    async def ended(self) -> None:
        """Wait until someone deletes or finishes the pod, and tell of lost hardware meanwhile."""
        said = ""
        while pod := self._live():
            if (told := condition(pod.status.conditions, UNPLUGGED)) and told.message != said:
                output.note(f"warning: {(said := told.message)}")
            await self._changed.wait()

    def _live(self) -> Pod | None:
        pod = self._pod
        return None if not pod or pod.metadata.deletion_timestamp or pod.finished else pod

    def _is_ours(self, metadata: Json) -> bool:
        """Tell our pod by its uid, or by its label if the answer to its creation never came."""
        if self._pod:
            return bool(metadata["uid"] == self._pod.metadata.uid)
        return bool(metadata.get("labels", {}).get(_INSTANCE) == self._id)

    async def _check(self) -> None:
        """Refuse a name that is taken, and one for which the pod would wait for ever."""
        if self._ask.name:
            with suppress(NotFound):
                await self._client.get(_PODS, self.name, namespace=self._namespace)
                raise BadInput(f"there is a pod {self.name} already: give another --name")
        for name in self._ask.templates:
            templates = resource("ResourceClaimTemplate")
            await self._client.get(templates, name, namespace=self._namespace)

    def _new_pod(self) -> Json:
        ask = self._ask
        claims = [{"name": "compute", "resourceClaimName": self._id}] if ask.requests else []
        claims += (
            {"name": f"devices-{index}", "resourceClaimTemplateName": name}
            for index, name in enumerate(ask.templates)
        )
        named = {"key": "metadata.name", "operator": "In", "values": [ask.node]}
        here = {"nodeSelectorTerms": [{"matchFields": [named]}]}
        # The ledger is for ever, and arguments may be secret.
        container = {"name": "command", "image": "host", "command": [ask.program]}
        resources = {"claims": [{"name": each["name"]} for each in claims]}
        terms = {"priorityClassName": ask.priority_class, "activeDeadlineSeconds": ask.time_limit}
        return {
            "metadata": {
                "name": self.name,
                "namespace": self._namespace,
                "labels": {_INSTANCE: self._id},
                "annotations": {**ask.annotations, LEASE_SECONDS: str(ask.lease_seconds)},
                "finalizers": [LEASE_HOLDER],
            },
            "spec": {
                # A `nodeName` would pass over cordons and taints.
                "affinity": {
                    "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": here}
                },
                "restartPolicy": "Never",
                "containers": [container | {"resources": resources}],
                "resourceClaims": claims,
                **{field: value for field, value in terms.items() if value},
            },
        }

    def _new_claim(self) -> Json:
        devices = {"requests": self._ask.requests}
        if self._ask.gpus > 1:  # no program can use two vendors' cards together
            devices["constraints"] = [{"requests": ["gpus"], "matchAttribute": gpus.VENDOR}]
        return {
            "metadata": {"name": self._id, "namespace": self._namespace},
            "spec": {"devices": devices},
        }

    async def _own_claim(self, pod: Pod) -> None:
        """Make the pod its claim's owner, so that the claim goes with it if we are killed."""
        owner = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": pod.metadata.uid}
        patch = {"metadata": {"ownerReferences": [owner]}}
        await self._client.patch(_CLAIMS, self._id, patch, namespace=self._namespace)

    async def _renew(self) -> NoReturn:
        """Keep renewing the lease, even in an outage: only the allocator says that it has ended."""
        path = f"/moorage/v1/namespaces/{self._namespace}/pods/{self.name}/lease"
        pause, is_failing = self._ask.lease_seconds / _RENEWALS_PER_LEASE, False
        while True:
            await anyio.sleep(min(pause, 0.5) if is_failing else pause)
            try:
                await self._client.request("POST", path, timeout=max(2 * pause, 2))
                is_failing = False
            except ClientError as error:
                if not is_failing:
                    output.note(f"warning: cannot renew the lease, and will keep trying: {error}")
                is_failing = True

    async def _follow(self) -> None:
        selector = f"metadata.name={self.name}"
        events = self._client.watch(_PODS, namespace=self._namespace, field_selector=selector)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Changed):
                    self._see(event.object)
                elif isinstance(event, Deleted) or (
                    isinstance(event, Listed) and not event.present
                ):
                    self._pod = None
                self._changed.set()
                self._changed = anyio.Event()

    def _see(self, document: Json) -> None:
        pod = msgspec.convert(document, Pod)
        if not (self._pod and self._pod.metadata.uid == pod.metadata.uid):
            self._pod = None  # ours has gone, and another has its name
            return
        evicted = condition(pod.status.conditions, DISRUPTION_TARGET)
        self._pod = pod
        self.ending = str(ending_of(document)) or (
            f"{evicted.reason}: {evicted.message}" if evicted else ""
        )

    async def _release(self) -> None:
        client, namespace = self._client, self._namespace
        try:
            with anyio.fail_after(_RELEASE_SECONDS, shield=True), suppress(NotFound):
                if self._ask.requests:  # it may have no owner yet. It stays while it is in use
                    with suppress(NotFound):
                        await client.delete(_CLAIMS, self._id, namespace=namespace)
                while True:
                    pod = await client.get(_PODS, self.name, namespace=namespace)
                    metadata = pod["metadata"]
                    if not self._is_ours(metadata):
                        return
                    if "deletionTimestamp" not in metadata:
                        await client.delete(
                            _PODS, self.name, namespace=namespace, uid=metadata["uid"]
                        )
                        continue
                    kept = [each for each in metadata.get("finalizers", ()) if each != LEASE_HOLDER]
                    metadata["finalizers"] = kept
                    with suppress(Conflict):
                        await client.update(_PODS, pod)
                        return
        except (ClientError, TimeoutError) as error:
            if self._pod:
                why = str(error) or "claim-api did not answer"
                output.note(f"warning: pod {self.name} stays until its lease runs out: {why}")
