"""The two sockets of a kubelet plugin: registration, and prepare and unprepare."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskStatus
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from moorage_client import ApiError, Client, TooManyRequests, Unreachable
from moorage_driver._claim import Claim, part_for
from moorage_driver._errors import DriverError
from moorage_driver._health import SERVICES, HealthService
from moorage_driver._pods import reserved_groups
from moorage_driver._preparer import Preparer, log, read_claim, report
from moorage_schemas._proto import dra_pb2 as dra
from moorage_schemas._proto import registration_pb2 as registration

SHARE_OF_DEADLINE = 0.9  # the rest is for our answer to reach the kubelet


class _Service:
    """Unary methods for grpclib, from a service's descriptor."""

    def __init__(
        self, module: Any, name: str, **methods: Callable[[Any, float | None], Awaitable[Any]]
    ) -> None:
        service = module.DESCRIPTOR.services_by_name[name]
        self._mapping = {
            f"/{service.full_name}/{method.name}": Handler(
                self._unary(methods[method.name]),
                Cardinality.UNARY_UNARY,
                getattr(module, method.input_type.name),
                getattr(module, method.output_type.name),
            )
            for method in service.methods
        }

    def __mapping__(self) -> dict[str, Handler]:
        return self._mapping

    @staticmethod
    def _unary(method: Callable[[Any, float | None], Awaitable[Any]]) -> Callable[..., Any]:
        async def handle(stream: Stream[Any, Any]) -> None:
            request = await stream.recv_message()
            seconds = stream.deadline.time_remaining() if stream.deadline else None
            await stream.send_message(await method(request, seconds))

        return handle


@asynccontextmanager
async def _listening(path: Path, *services: _Service | HealthService | None) -> AsyncIterator[None]:
    socket = anyio.Path(path)
    await socket.parent.mkdir(parents=True, exist_ok=True)
    server = Server([service for service in services if service])
    try:
        await server.start(path=str(path))
    except OSError as error:
        raise OSError(f"cannot listen on {path}: {error}") from None
    try:
        yield
    finally:
        server.close()
        with anyio.move_on_after(1, shield=True):
            await socket.unlink(missing_ok=True)
            await server.wait_closed()


class KubeletPlugin:
    def __init__(self, driver: str, client: Client, preparer: Preparer, timeout: float) -> None:
        self.registered = False
        self.health: HealthService | None = None
        self._driver = driver
        self._client = client
        self._preparer = preparer
        self._timeout = timeout

    async def serve(self, root: Path, task_status: TaskStatus[None]) -> None:
        self._endpoint = root / "plugins" / self._driver / "dra.sock"
        plugin = _Service(
            dra,
            "DRAPlugin",
            NodePrepareResources=self._prepare_all,
            NodeUnprepareResources=self._unprepare_all,
        )
        registrar = _Service(
            registration, "Registration", GetInfo=self._info, NotifyRegistrationStatus=self._notify
        )
        try:
            # Registration comes last, for the kubelet calls as soon as it sees that socket.
            async with (
                _listening(self._endpoint, plugin, self.health),
                _listening(root / "plugins_registry" / f"{self._driver}-reg.sock", registrar),
                anyio.create_task_group() as self._tasks,
            ):
                task_status.started()
                await anyio.sleep_forever()
        finally:
            self.registered = False

    async def _info(self, *_: object) -> registration.PluginInfo:
        return registration.PluginInfo(
            type="DRAPlugin",
            name=self._driver,
            endpoint=str(self._endpoint),
            supported_versions=["v1.DRAPlugin", *(SERVICES if self.health else ())],
        )

    async def _notify(
        self, status: registration.RegistrationStatus, _: object
    ) -> registration.RegistrationStatusResponse:
        self.registered = status.plugin_registered
        if self.registered:
            log.info("registered %s with the kubelet", self._driver)
        else:
            log.error("the kubelet refused to register %s: %s", self._driver, status.error)
        return registration.RegistrationStatusResponse()

    async def _prepare_all(
        self, request: dra.NodePrepareResourcesRequest, seconds: float | None
    ) -> dra.NodePrepareResourcesResponse:
        response = dra.NodePrepareResourcesResponse()

        async def prepare(named: dra.Claim, deadline: float) -> None:
            done = self._preparer.finished(named.uid)
            claim = done[0] if done else await self._wait_for(named, deadline)
            with anyio.fail_after(deadline - anyio.current_time()):
                prepared = await self._preparer.prepare(claim)
            devices = response.claims[named.uid].devices
            for device in claim.devices:
                devices.add(
                    request_names=[device.request],
                    pool_name=device.pool,
                    device_name=device.name,
                    cdi_device_ids=self._preparer.specs.device_ids(claim, prepared, device.request),
                    share_id=device.share_id,
                )
            if not claim.devices:
                devices.add(cdi_device_ids=self._preparer.specs.device_ids(claim, prepared, ""))

        for uid, error in (await self._each("prepare", prepare, request.claims, seconds)).items():
            response.claims[uid].error = error
        return response

    async def _unprepare_all(
        self, request: dra.NodeUnprepareResourcesRequest, seconds: float | None
    ) -> dra.NodeUnprepareResourcesResponse:
        async def unprepare(named: dra.Claim, deadline: float) -> None:
            with anyio.fail_after(deadline - anyio.current_time()):
                await self._preparer.unprepare(named.uid)

        response = dra.NodeUnprepareResourcesResponse()
        errors = await self._each("unprepare", unprepare, request.claims, seconds)
        for uid, error in errors.items():
            response.claims[uid].error = error
        return response

    async def _each(
        self,
        verb: str,
        action: Callable[[dra.Claim, float], Awaitable[None]],
        claims: Iterable[dra.Claim],
        seconds: float | None,
    ) -> dict[str, str]:
        """Run an action for all claims at once, and return each one's error or "", by its uid."""
        allowed = min(self._timeout, seconds * SHARE_OF_DEADLINE if seconds else self._timeout)
        deadline = anyio.current_time() + allowed
        errors = {}

        async def attempt(named: dra.Claim, done: anyio.Event) -> None:
            try:
                await action(named, deadline)
                errors[named.uid] = ""
            except Exception as error:
                errors[named.uid] = report(error, f"{verb} claim {named.namespace}/{named.name}")
            done.set()

        # Not in the call's own task: a kubelet that hangs up must not cut a driver short.
        waits = [(named, anyio.Event()) for named in claims]
        for named, done in waits:
            self._tasks.start_soon(attempt, named, done)
        for _, done in waits:
            await done.wait()
        return errors

    async def _wait_for(self, named: dra.Claim, deadline: float) -> Claim:
        """Return a claim once the API shows it allocated and reserved. Raises `DriverError`.

        The kubelet may know of an allocation before the API that we read does.
        """
        why, pause = "the API did not answer", 0.02
        with anyio.CancelScope(deadline=deadline):
            while True:
                try:
                    found = await read_claim(self._client, named.namespace, named.name)
                except (Unreachable, ApiError) as error:
                    if not _passing(error):
                        raise
                    why = str(error)
                else:
                    if found is None:
                        why = "the API does not show it"
                    elif found["metadata"]["uid"] != named.uid:
                        why = "the API shows another claim of that name"
                    elif (claim := part_for(self._driver, found)) is None:
                        why = f"nothing in it is allocated from {self._driver}"
                    elif not (claim.consumers or reserved_groups(found)):
                        why = "it is reserved for no pod"
                    else:
                        return claim
                await anyio.sleep(pause)
                pause = min(pause * 2, 1)
        raise DriverError(f"gave up waiting for claim {named.namespace}/{named.name}: {why}")


def _passing(error: Unreachable | ApiError) -> bool:
    return isinstance(error, Unreachable | TooManyRequests) or error.code >= 500
