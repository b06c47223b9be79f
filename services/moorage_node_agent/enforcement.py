"""Prepares the claims of the agent's own driver, so that containers get what was allocated.

Beside a kubelet, NRI pins. Standalone there is no NRI, and a CDI hook does.
"""

import sys
from abc import ABC, abstractmethod
from pathlib import Path

import anyio
import anyio.abc
import msgspec
from msgspec import Struct

from moorage_client import Client, Resource
from moorage_driver import Claim, DriverError, Edits, Prepared
from moorage_driver._health import Faults
from moorage_driver._node import AgentPlugin
from moorage_node_agent import health, hook
from moorage_node_agent.nri import (
    Classes,
    Grant,
    NewContainer,
    Pinner,
    PinningError,
    claim_variable,
)
from moorage_schemas.core import Container, Pod, PodSpec, QosOffer
from moorage_schemas.meta import ObjectMeta
from moorage_schemas.quantity import UNIT
from moorage_schemas.resource import ResourceClaim
from moorage_topology import compute, qos
from moorage_topology.cpuset import format_cpuset
from moorage_topology.machine import Machine
from moorage_topology.zones import CPU

_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")


class _Given(Struct, frozen=True):
    """A claim's state in the checkpoint: a stored format."""

    cpus: frozenset[int]
    mems: frozenset[int]


class Enforcer(ABC):
    def __init__(self, client: Client, state_dir: Path, cdi_dir: Path) -> None:
        """Read what an earlier agent has prepared. Raises `CheckpointError`."""
        self._client = client
        self._plugin = AgentPlugin(
            compute.DRIVER,
            client,
            prepare=self._prepare,
            unprepare=self._unprepare,
            state_dir=state_dir,
            cdi_dir=cdi_dir,
        )
        self._machine: Machine | None = None
        self._classes = QosOffer()
        self._has_machine = anyio.Event()

    def follow(self, machine: Machine, classes: QosOffer) -> None:
        self._machine, self._classes = machine, classes
        self._has_machine.set()

    def problem(self) -> str | None:
        """Return why no claim could be prepared now, or None."""
        return None

    async def run(self) -> None:
        async with self._client:
            await self._has_machine.wait()
            await self._serve()

    @abstractmethod
    async def _serve(self) -> None: ...

    @abstractmethod
    async def _enforce(self, grant: Grant) -> list[dict[str, object]]:
        """Put a grant into effect, and return its CDI hooks. Raises `PinningError`."""

    @abstractmethod
    async def _unprepare(self, claim: Claim, prepared: Prepared | None) -> None: ...

    async def _prepare(self, claim: Claim) -> Prepared:
        given = await self._given(claim)
        try:
            hooks = await self._enforce(_grant(claim, given))
        except PinningError as error:
            raise DriverError(str(error)) from None
        env = {claim_variable(claim.uid): format_cpuset(given.cpus)}
        return Prepared(edits=Edits(env=env, hooks=hooks), state=given)

    async def _given(self, claim: Claim) -> _Given:
        # A device's config does not say which entry is the allocator's, so read the allocation.
        found = await self._client.get(_CLAIMS, claim.name, namespace=claim.namespace)
        view = msgspec.convert(found, ResourceClaim)
        if view.metadata.uid != claim.uid or not (allocation := view.status.allocation):
            raise DriverError("the claim is no longer allocated")
        cpuset = compute.cpuset_of(allocation)
        wanted = sum(share.amounts.get(CPU, 0) for share in compute.shares_of(allocation))
        if len(cpuset.cpus) * UNIT < wanted:
            raise DriverError("its allocation names no exact CPUs: let Moorage schedule the pod")
        assert self._machine
        if gone := cpuset.cpus - self._machine.supply.cpus:
            raise DriverError(f"CPUs {format_cpuset(gone)} are not online")
        return _Given(cpuset.cpus, cpuset.memory_numa)

    def _grants(self) -> list[Grant]:
        prepared = self._plugin.prepared
        return [_grant(claim, msgspec.convert(done.state, _Given)) for claim, done in prepared]


class KubeletEnforcer(Enforcer):
    """Prepares claims for a kubelet, and pins their containers through NRI.

    Containers with no claim share all of `cpuset` that no claim has, reserved CPUs included.
    """

    def __init__(
        self,
        client: Client,
        state_dir: Path,
        cdi_dir: Path,
        *,
        kubelet_dir: Path,
        nri_socket: Path,
        cpuset: frozenset[int] | None = None,
        node: str | None = None,
    ) -> None:
        super().__init__(client, state_dir, cdi_dir)
        if node:
            self._plugin.confine_to(node)
        self._plugin.report_health(self._faults)
        self._reported: Faults = {}
        self._kubelet_dir = kubelet_dir
        self._cpuset = cpuset
        self._pinner = Pinner(
            frozenset(),
            grants=self._grants(),
            socket=nri_socket,
            kubelet_dir=kubelet_dir,
            consumers=self._plugin.refresh_consumers,
            classes=self._classes_of,
        )

    def follow(self, machine: Machine, classes: QosOffer) -> None:
        super().follow(machine, classes)
        online = machine.supply.cpus
        self._pinner.set_pool(online & (self._cpuset or online))

    def problem(self) -> str | None:
        problem = self._pinner.problem
        return problem and f"cannot pin without the container runtime's NRI ({problem})"

    async def _serve(self) -> None:
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve_kubelet)  # first, for it proves that we are alone
            await self._pinner.run()

    async def _serve_kubelet(self, task_status: anyio.abc.TaskStatus[None]) -> None:
        await self._plugin.serve_kubelet(kubelet_dir=self._kubelet_dir, task_status=task_status)

    async def _enforce(self, grant: Grant) -> list[dict[str, object]]:
        await self._pinner.grant(grant)
        return []

    async def _unprepare(self, claim: Claim, prepared: Prepared | None) -> None:
        self._pinner.revoke(claim.uid)

    def _faults(self) -> Faults:
        assert self._machine
        prepared = [
            (claim, msgspec.convert(done.state, _Given).cpus)
            for claim, done in self._plugin.prepared
        ]
        # A device that is merely left out keeps its fault for 30 s, and its next claim shows that.
        healthy = dict.fromkeys(self._reported, "")
        self._reported = healthy | health.faults(self._machine, prepared)
        return self._reported

    async def _classes_of(self, container: NewContainer) -> Classes:
        return runtime_classes(container, self._classes)


class StandaloneEnforcer(Enforcer):
    def __init__(self, client: Client, state_dir: Path, cdi_dir: Path, *, node: str) -> None:
        super().__init__(client, state_dir, cdi_dir)
        self._node = node
        self._holders = state_dir.absolute() / compute.DRIVER / "containers"

    async def _serve(self) -> None:
        await self._plugin.serve_standalone(node=self._node)

    async def _enforce(self, grant: Grant) -> list[dict[str, object]]:
        for other in self._grants():
            if both := grant.cpus & other.cpus:
                cpus = format_cpuset(both)
                raise PinningError(f"CPUs {cpus} still belong to the claim {other.claim}")
        running = await anyio.to_thread.run_sync(list, hook.holders(self._holders))
        # One that has this very claim is left from an earlier allocation of it.
        if why := hook.conflict(running, grant.cpus):
            raise PinningError(why)
        words = [sys.executable, "-I", "-S", hook.__file__, str(self._holders), grant.claim]
        words += map(hook.listed, (grant.cpus, grant.mems))
        return [{"hookName": "createRuntime", "path": sys.executable, "args": words}]

    async def _unprepare(self, claim: Claim, prepared: Prepared | None) -> None:
        """Do nothing: by the hook's own record, a container that still runs keeps its CPUs."""


def runtime_classes(container: NewContainer, offer: QosOffer) -> Classes:
    """Return the RDT and block I/O classes that the runtime is to give a container.

    Raises `PinningError` for a class that was asked of Moorage and is not offered here.

    One that is asked for in the runtime's own annotations is the runtime's to judge.
    """

    def asked(annotations: dict[str, str]) -> qos.Classes:
        spec = PodSpec(containers=(Container(container.name),))
        pod = Pod(metadata=ObjectMeta(annotations=annotations), spec=spec)
        return qos.request_of(pod).of(container.name)

    annotations = dict(container.pod_annotations)
    theirs = asked({key: name for key, name in annotations.items() if qos.is_runtimes(key)})
    offered, wanted = qos.resources_of(offer), asked(annotations)
    chosen = dict.fromkeys(theirs.keys() - wanted.keys(), "")
    for resource, name in wanted.items():
        if resource not in (qos.RDT, qos.BLOCKIO) or theirs.get(resource) == name:
            continue
        if resource not in offered or all(c.name != name for c in offered[resource][0].classes):
            raise PinningError(f"this node offers no class {name} of QoS resource {resource}")
        chosen[resource] = name
    return Classes(rdt=chosen.get(qos.RDT), blockio=chosen.get(qos.BLOCKIO))


def _grant(claim: Claim, given: _Given) -> Grant:
    return Grant(claim=claim.uid, consumers=claim.consumers, cpus=given.cpus, mems=given.mems)
