"""The kubelet's DRA health service, which shows in pods' `allocatedResourcesStatus`."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from grpclib.const import Cardinality, Handler
from grpclib.server import Stream

from moorage_schemas._proto import drahealth_pb2 as health

# Both have the same messages. The kubelet of 1.37 prefers the first; 1.34 knows only the second.
SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
LOOK_SECONDS = 0.5
REPEAT_SECONDS = 10  # the kubelet takes a device for Unknown after 30 s without a report

Faults = Mapping[tuple[str, str], str]
"""What is wrong with each device, by its pool and name. A healthy one has an empty text."""


class HealthService:
    """Streams what `faults` returns to the kubelet, on each change and at intervals."""

    def __init__(self, faults: Callable[[], Faults]) -> None:
        self._faults = faults

    def __mapping__(self) -> dict[str, Handler]:
        messages = health.NodeWatchResourcesRequest, health.NodeWatchResourcesResponse
        handler = Handler(self._watch, Cardinality.UNARY_STREAM, *messages)
        return {f"/{service}/NodeWatchResources": handler for service in SERVICES}

    async def _watch(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        while True:
            sent = self._faults()
            await stream.send_message(_response(sent))
            with anyio.move_on_after(REPEAT_SECONDS):
                while self._faults() == sent:  # noqa: ASYNC110
                    await anyio.sleep(LOOK_SECONDS)


def _response(faults: Faults) -> health.NodeWatchResourcesResponse:
    return health.NodeWatchResourcesResponse(
        devices=[
            health.DeviceHealth(
                device=health.DeviceIdentifier(pool_name=pool, device_name=name),
                health=health.UNHEALTHY if fault else health.HEALTHY,
                last_updated_time=int(time.time()),
                message=fault,
            )
            for (pool, name), fault in sorted(faults.items())
        ]
    )
