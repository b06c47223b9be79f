"""Asking the kubelet what its pods hold."""

from collections.abc import Iterable
from pathlib import Path

import anyio
from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from moorage_schemas._proto import podresources_pb2 as pb
from moorage_topology.kubelet.usage import Device, Holding, KubeletReport, Memory

_SERVICE = "/v1.PodResourcesLister"


class KubeletUnreachable(Exception):
    """What the pods hold is unknown, which is not the same as nothing."""


async def ask_kubelet(socket: Path, timeout: float = 10) -> KubeletReport:
    try:
        with anyio.fail_after(timeout):
            async with Channel(path=str(socket)) as channel:
                allocatable = await UnaryUnaryMethod(
                    channel,
                    f"{_SERVICE}/GetAllocatableResources",
                    pb.AllocatableResourcesRequest,
                    pb.AllocatableResourcesResponse,
                )(pb.AllocatableResourcesRequest())
                listed = await UnaryUnaryMethod(
                    channel,
                    f"{_SERVICE}/List",
                    pb.ListPodResourcesRequest,
                    pb.ListPodResourcesResponse,
                )(pb.ListPodResourcesRequest())
    except TimeoutError:
        raise KubeletUnreachable(f"{socket} gave no answer within {timeout:g} s") from None
    except GRPCError as error:
        raise KubeletUnreachable(f"{socket} said {error.status.name}: {error.message}") from None
    except (OSError, StreamTerminatedError, ProtocolError, DecodeError) as error:
        raise KubeletUnreachable(f"{socket}: {error}") from None
    pods = {(pod.namespace, pod.name): _holding(pod.containers) for pod in listed.pod_resources}
    return KubeletReport(_holding([allocatable]), pods)


def _holding(parts: Iterable[pb.ContainerResources | pb.AllocatableResourcesResponse]) -> Holding:
    cpus: set[int] = set()
    devices: dict[tuple[str, str], set[int]] = {}
    memory = []
    for part in parts:
        cpus.update(part.cpu_ids)
        for entry in part.devices:  # a device on several NUMA nodes has an entry for each
            for device in entry.device_ids:
                devices.setdefault((entry.resource_name, device), set()).update(
                    _ids(entry.topology)
                )
        memory += [Memory(m.memory_type, m.size, _ids(m.topology)) for m in part.memory]
    return Holding(
        frozenset(cpus),
        frozenset(Device(*device, tuple(sorted(numa))) for device, numa in devices.items()),
        tuple(memory),
    )


def _ids(topology: pb.TopologyInfo) -> tuple[int, ...]:
    return tuple(sorted(node.ID for node in topology.nodes if node.ID >= 0))
