"""Following the machine and the kubelet. Each source keeps only its latest word."""

import logging
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import anyio
from msgspec import structs

from moorage_node_agent import metrics
from moorage_node_agent.gpus import GpuWatcher
from moorage_node_agent.observation import hardware_of
from moorage_node_agent.qos import QosFiles, QosReader
from moorage_schemas.commands import Observe
from moorage_schemas.core import QosOffer
from moorage_topology.discovery import nccl, sysfs
from moorage_topology.discovery.kubelet_files import KubeletConfig, UnreadableConfig
from moorage_topology.discovery.offer import Reservation, misfits, reserve
from moorage_topology.gpus import Gpu
from moorage_topology.kubelet.policy_options import options_of
from moorage_topology.kubelet.usage import KubeletReport, Usage, zone_usage
from moorage_topology.machine import Machine, UnusableTree, machine_of
from moorage_topology.nrt import Managers, nrt_of
from moorage_topology.wiring import Wiring

if TYPE_CHECKING:
    from moorage_node_agent.discovery_client import Answer

_SYSFS_SECONDS = 0.5
_KUBELET_SECONDS = 2.0
_QOS_SECONDS = 1.0
_OPTIONS_UNKNOWN = (
    "the kubelet pins CPUs, and its policy options are taken to be off: give --kubelet-config"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentSettings:
    node: str
    root: Path = Path("/")
    reservation: Reservation = field(default_factory=Reservation)
    manager: KubeletConfig = field(default_factory=KubeletConfig)
    discovery_socket: Path | None = None
    pod_resources_socket: Path | None = None
    heartbeat_seconds: float = 5
    qos_files: QosFiles = field(default_factory=QosFiles)
    offers_gpus: bool = False
    wiring: Wiring = field(default_factory=Wiring)  # from NCCL's topology file


class Observer:
    def __init__(self, settings: AgentSettings, on_change: Callable[[Observe], None]) -> None:
        """Take a function to call with each observation, once every source has had its say."""
        self.machine: Machine | None = None  # the last usable one, with its offer
        self.classes = QosOffer()
        self._qos = QosReader(settings.root, settings.qos_files)
        self._settings = settings
        self._on_change = on_change
        self._source = "service" if settings.discovery_socket else "sysfs"
        self._watcher = sysfs.Watcher(settings.root)
        # Of these three, text is the reason why there is nothing to use.
        self._found: Machine | str | None = None
        self._report: KubeletReport | str | None = None
        self._managers: Managers | str | None = None
        self._gpus: tuple[Gpu, ...] | None = None
        self._warnings: dict[str, frozenset[str]] = {}
        self._last: Observe | None = None

    async def run(self) -> None:
        await self._read_classes()
        await self._read_config()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_classes)
            tasks.start_soon(self._follow_sysfs)
            if self._settings.offers_gpus:
                tasks.start_soon(self._follow_gpus)
            if self._settings.manager.paths:
                tasks.start_soon(self._follow_config)
            if socket := self._settings.discovery_socket:
                from moorage_node_agent.discovery_client import follow  # gRPC is heavy

                tasks.start_soon(follow, socket, self._hear_service)
            if socket := self._settings.pod_resources_socket:
                tasks.start_soon(self._follow_kubelet, socket)

    async def _follow_classes(self) -> NoReturn:
        while True:
            await anyio.sleep(_QOS_SECONDS)
            await self._read_classes()

    async def _read_classes(self) -> None:
        classes, warnings = await anyio.to_thread.run_sync(self._qos.read, abandon_on_cancel=True)
        self._warn("qos", warnings)
        if classes != self.classes:
            self.classes = classes
            self._update()

    async def _follow_gpus(self) -> NoReturn:
        poll = GpuWatcher(self._settings.root).poll
        while True:
            if isinstance(machine := self._found, Machine):
                found = await anyio.to_thread.run_sync(
                    poll, machine.devices, abandon_on_cancel=True
                )
                self._warn("gpus", found.warnings)
                if found.gpus != self._gpus:
                    self._gpus = found.gpus
                    self._update()
            await anyio.sleep(_SYSFS_SECONDS)

    async def _follow_config(self) -> NoReturn:
        while True:
            await anyio.sleep(_KUBELET_SECONDS)
            await self._read_config()

    async def _read_config(self) -> None:
        before, read = self._managers, self._settings.manager.read
        try:
            self._managers = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
            self._warn("config", ())
        except UnreadableConfig as error:
            self._warn("config", [str(error)])
            # No kubelet starts on such a file, so the one that runs has the last good settings.
            if not isinstance(before, Managers):
                self._managers = str(error)
        if self._managers != before:
            self._update()

    async def _follow_sysfs(self) -> NoReturn:
        while True:
            if self._source == "sysfs":
                watcher = self._watcher
                found = await anyio.to_thread.run_sync(self._poll, watcher, abandon_on_cancel=True)
                if found and self._source == "sysfs" and watcher is self._watcher:
                    self._found = found
                    self._update()
            await anyio.sleep(_SYSFS_SECONDS)

    def _poll(self, watcher: sysfs.Watcher) -> Machine | str | None:
        try:
            if (found := watcher.poll()) is None:
                return None
            self._warn("sysfs", found.warnings)
            return machine_of(found.tree)
        except (sysfs.NoSysfs, UnusableTree) as error:
            return str(error)

    async def _hear_service(self, answer: "Answer") -> None:
        from moorage_node_agent.discovery_client import Absent, Usable

        metrics.FALLBACK.set(isinstance(answer, Absent))
        if isinstance(answer, Absent):
            logger.warning("%s; reading sysfs instead", answer.reason)
            if self._source != "sysfs":
                self._source, self._found = "sysfs", None
                self._watcher = sysfs.Watcher(self._settings.root)
            return
        self._source = "service"
        if isinstance(answer, Usable):
            ids = sysfs.identity(self._settings.root) | answer.machine.ids
            self._found = structs.replace(answer.machine, ids=ids)
        else:
            self._found = answer.reason
        self._update()

    async def _follow_kubelet(self, socket: Path) -> NoReturn:
        from moorage_node_agent.pod_resources import KubeletUnreachable, ask_kubelet

        while True:
            before = self._report
            try:
                self._report = await ask_kubelet(socket)
                self._warn("kubelet", ())
            except KubeletUnreachable as error:
                metrics.KUBELET_ERRORS.inc()
                why = f"cannot ask the kubelet what its pods hold: {error}"
                self._warn("kubelet", [why])
                # A kubelet that is away moves nothing, so its last report stands.
                if not isinstance(before, KubeletReport):
                    self._report = why
            if self._report != before:
                self._update()
            await anyio.sleep(_KUBELET_SECONDS)

    def _update(self) -> None:
        settings, found, report = self._settings, self._found, self._report
        managers = self._managers
        if found is None or managers is None or (settings.pod_resources_socket and report is None):
            return
        if settings.offers_gpus and self._gpus is None and isinstance(found, Machine):
            return
        metrics.USABLE.set(not isinstance(found, str))
        hardware, problem = None, ""
        if isinstance(found, str):
            problem = found
        elif isinstance(report, str):
            problem = report
        elif isinstance(managers, str):
            problem = managers
        else:
            self.machine = machine = reserve(
                nccl.applied(found, settings.wiring), settings.reservation
            )
            usage = zone_usage(machine, report) if report else None
            self._warn("offer", misfits(found, settings.reservation))
            self._warn("wiring", nccl.misfits(found, settings.wiring))
            self._warn("usage", usage.warnings if usage else ())
            self._warn_of_options(machine, managers, usage)
            hardware = hardware_of(
                settings.node,
                self._source,
                machine,
                platform.machine(),
                managers,
                usage,
                self.classes,
                self._gpus,
            )
        observation = Observe(settings.node, settings.heartbeat_seconds, hardware, problem)
        if observation != self._last:
            self._warn("readiness", [f"the node is not ready: {problem}"] if problem else [])
            self._last = observation
            self._on_change(observation)

    def _warn_of_options(self, machine: Machine, managers: Managers, usage: Usage | None) -> None:
        caveat = options_of(nrt_of(machine, self._settings.node, *managers)).caveat
        if usage and usage.pins_cpus and not self._settings.manager.tells_options:
            caveat = _OPTIONS_UNKNOWN
        self._warn("options", filter(None, [caveat]))

    def _warn(self, topic: str, warnings: Iterable[str]) -> None:
        """Log those of a topic's warnings that are new since the last call."""
        current = frozenset(warnings)
        for warning in sorted(current - self._warnings.get(topic, frozenset())):
            logger.warning("%s", warning)
        self._warnings[topic] = current
