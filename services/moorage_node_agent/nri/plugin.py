"""Joins the rules of pinning to the runtime's calls."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from google.protobuf.message import Message
from msgspec import Struct

from moorage_node_agent.nri.connection import Connection, Refusal
from moorage_node_agent.nri.pinning import (
    Container,
    Cpuset,
    Grant,
    Ids,
    Pinning,
    PinningError,
    claim_variables,
)
from moorage_schemas._proto import nri_pb2 as nri
from moorage_topology.compute import NRI_PLUGIN
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.discovery.kubelet_files import policy_name

# A plugin that answers late is dropped, and the container is created without it.
SHARE_OF_DEADLINE = 0.6
STATIC_CPUS = "cannot pin CPUs: the kubelet's static CPU manager is on"
EVENTS = (
    nri.CREATE_CONTAINER,
    nri.POST_CREATE_CONTAINER,
    nri.POST_START_CONTAINER,
    nri.UPDATE_CONTAINER,
    nri.STOP_CONTAINER,
    nri.REMOVE_CONTAINER,
)
# From NRI 0.12 each of these events has a call of its own. Before, all came as StateChange.
_EVENT_CALLS = {
    "PostCreateContainer": nri.POST_CREATE_CONTAINER,
    "PostStartContainer": nri.POST_START_CONTAINER,
    "RemoveContainer": nri.REMOVE_CONTAINER,
}

log = logging.getLogger(__name__)


class NewContainer(Struct, frozen=True, kw_only=True):
    name: str
    namespace: str
    pod_name: str
    pod_uid: str
    pod_annotations: Mapping[str, str]


class Classes(Struct, frozen=True, kw_only=True):
    """A container's QoS classes. None leaves one as the runtime chose it, and "" takes it away."""

    rdt: str | None = None
    blockio: str | None = None


class Pinner:
    """The NRI plugin, which keeps every container on the CPUs and NUMA nodes that it is due.

    `pool` is every CPU that containers may use. `grants` are those from before a restart.

    `consumers(claim_uid)` is asked when a pod that is not a known consumer names a claim.
    `classes(container)` may raise `PinningError` to refuse it. Together they have about a second.
    """

    def __init__(
        self,
        pool: Ids,
        *,
        grants: Iterable[Grant] = (),
        socket: Path = Path("/var/run/nri/nri.sock"),
        kubelet_dir: Path = Path("/var/lib/kubelet"),
        consumers: Callable[[str], Awaitable[frozenset[str]]] | None = None,
        classes: Callable[[NewContainer], Awaitable[Classes]] | None = None,
    ) -> None:
        self._pool = pool
        self._pinning = Pinning(pool, grants)
        self._kubelet_dir = kubelet_dir
        self._consumers = consumers
        self._classes = classes
        self._listing = nri.SynchronizeRequest()
        self._connection = Connection(
            socket,
            name=NRI_PLUGIN,
            index="50",
            events=EVENTS,
            on_connect=self._listing.Clear,
            handle=self._handle,
            out_of_step=lambda: bool(self._pinning.pending()),
        )

    async def run(self) -> None:
        """Stay connected until cancelled."""
        await self._connection.run()

    @property
    def connected(self) -> bool:
        return self._connection.connected

    @property
    def synchronised(self) -> bool:
        return self._connection.problem is None

    @property
    def problem(self) -> str | None:
        """Why it is not synchronised."""
        return self._connection.problem

    @property
    def taken(self) -> Ids:
        """The CPUs that a new claim cannot have."""
        return self._pinning.taken

    def set_pool(self, pool: Ids) -> None:
        self._pool = pool
        self._follow_kubelet()
        self._connection.check_step()

    async def grant(self, grant: Grant, *, patience: float = 5) -> None:
        """Call this to prepare a claim. Raises `PinningError` if it could not be enforced."""
        with anyio.move_on_after(patience):  # either side may just have restarted
            while not self.synchronised:  # noqa: ASYNC110
                await anyio.sleep(0.02)
        if self._follow_kubelet():
            raise PinningError(STATIC_CPUS)
        if grant.mems and self._is_static("memory"):
            raise PinningError("cannot bind memory: the kubelet's static memory manager is on")
        if problem := self._connection.problem:
            raise PinningError(f"cannot pin without the container runtime's NRI ({problem})")
        self._pinning.grant(grant)

    def revoke(self, claim_uid: str) -> None:
        """Call this to unprepare a claim. Containers that still run keep its CPUs."""
        self._pinning.revoke(claim_uid)

    def _follow_kubelet(self) -> bool:
        """Tell whether the kubelet owns the cpusets, and if so leave them alone from now on."""
        static = self._is_static("cpu")
        self._pinning.pool = frozenset() if static else self._pool
        return static

    def _is_static(self, manager: str) -> bool:
        with suppress(OSError, msgspec.DecodeError):
            state = (self._kubelet_dir / f"{manager}_manager_state").read_bytes()
            return policy_name(state).lower() == "static"
        return False

    async def _handle(self, method: str, payload: bytes, seconds: float) -> Message | None:
        self._follow_kubelet()
        deadline = anyio.current_time() + seconds * SHARE_OF_DEADLINE
        match method:
            case "Synchronize":
                return await self._synchronize(nri.SynchronizeRequest.FromString(payload), deadline)
            case "CreateContainer":
                return await self._create(nri.ContainerRequest.FromString(payload), deadline)
            case "UpdateContainer":
                container_id = nri.ContainerRequest.FromString(payload).container.id
                own = {container_id: self._pinning.restate(container_id)}
                return nri.UpdatesResponse(update=_updates(self._pinning.take_updates() | own))
            case "StopContainer":
                self._pinning.stop(nri.ContainerRequest.FromString(payload).container.id)
                return nri.UpdatesResponse(update=_updates(self._pinning.take_updates()))
            case "StateChange":
                change = nri.StateChangeEvent.FromString(payload)
                self._note(change.event, change.container, change.pod)
                return nri.Empty()
            case _ if method in _EVENT_CALLS:
                request = nri.ContainerRequest.FromString(payload)
                self._note(_EVENT_CALLS[method], request.container, request.pod)
                return nri.Empty()
        return None

    def _note(self, event: int, container: nri.Container, pod: nri.PodSandbox) -> None:
        if event == nri.REMOVE_CONTAINER:
            self._pinning.stop(container.id)
        elif container.state != nri.CONTAINER_STOPPED:
            # containerd drops updates to a container that it has not finished creating.
            started = event == nri.POST_START_CONTAINER
            self._pinning.report(_container(container, pod.uid, started))

    async def _synchronize(
        self, part: nri.SynchronizeRequest, deadline: float
    ) -> nri.SynchronizeResponse:
        self._listing.MergeFrom(part)
        if part.more:
            return nri.SynchronizeResponse(more=True)
        pods = {pod.id: pod.uid for pod in self._listing.pods}
        containers = [
            _container(
                container,
                pods.get(container.pod_sandbox_id, ""),
                container.state != nri.CONTAINER_CREATED,
            )
            for container in self._listing.containers
            if container.state != nri.CONTAINER_STOPPED
        ]
        self._listing.Clear()
        await self._settle_doubts(containers, deadline)
        self._pinning.synchronize(containers)
        for container in filter(self._pinning.doubtful, containers):
            log.warning("container %s names a claim that its pod may not use", container.id)
        return nri.SynchronizeResponse(update=_updates(self._pinning.take_updates()))

    async def _create(
        self, request: nri.ContainerRequest, deadline: float
    ) -> nri.CreateContainerResponse:
        container = _container(request.container, request.pod.uid, started=False)
        try:
            if container.variables and not self._pinning.pool:
                raise PinningError(STATIC_CPUS)
            classes = await self._classes_of(request, deadline)
            await self._settle_doubts([container], deadline)
            resources = _resources(self._pinning.create(container))
        except PinningError as error:
            raise Refusal(f"moorage: {error}") from None
        if classes.rdt is not None:
            resources.rdt_class.value = classes.rdt
        if classes.blockio is not None:
            resources.blockio_class.value = classes.blockio
        return nri.CreateContainerResponse(
            adjust=nri.ContainerAdjustment(linux=nri.LinuxContainerAdjustment(resources=resources)),
            update=_updates(self._pinning.take_updates()),
        )

    async def _classes_of(self, request: nri.ContainerRequest, deadline: float) -> Classes:
        if self._classes is None:
            return Classes()
        container = NewContainer(
            name=request.container.name,
            namespace=request.pod.namespace,
            pod_name=request.pod.name,
            pod_uid=request.pod.uid,
            pod_annotations=dict(request.pod.annotations),
        )
        with anyio.CancelScope(deadline=deadline):
            return await self._classes(container)
        raise PinningError("the container's QoS classes were not known in time")

    async def _settle_doubts(self, containers: list[Container], deadline: float) -> None:
        """Read again who may use the claims that these containers name without a known right.

        A pod may have joined a shared claim since that was prepared.
        """
        if self._consumers is None:
            return
        claims = {grant.claim for each in containers for grant in self._pinning.doubtful(each)}
        with anyio.CancelScope(deadline=deadline):
            for claim in sorted(claims):
                try:
                    self._pinning.set_consumers(claim, await self._consumers(claim))
                except Exception as error:  # the known consumers stand
                    log.warning("cannot read the consumers of the claim %s: %s", claim, error)


def _container(container: nri.Container, pod_uid: str, started: bool) -> Container:
    return Container(
        id=container.id,
        pod=pod_uid,
        variables=claim_variables(container.env),
        cpuset=_cpuset(container),
        started=started,
    )


def _cpuset(container: nri.Container) -> Cpuset:
    cpu = container.linux.resources.cpu
    return Cpuset(parse_cpuset(cpu.cpus), parse_cpuset(cpu.mems))


def _resources(cpuset: Cpuset) -> nri.LinuxResources:
    cpus, mems = format_cpuset(cpuset.cpus), format_cpuset(cpuset.mems)
    return nri.LinuxResources(cpu=nri.LinuxCPU(cpus=cpus, mems=mems))


def _updates(cpusets: Mapping[str, Cpuset]) -> list[nri.ContainerUpdate]:
    return [
        nri.ContainerUpdate(
            container_id=container_id, linux=nri.LinuxContainerUpdate(resources=_resources(cpuset))
        )
        for container_id, cpuset in cpusets.items()
    ]
