"""Following a discovery service. Its absence means falling back to sysfs; bad data never does."""

import errno
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

import anyio
from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryStreamMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from msgspec import Struct

from moorage_schemas._proto.discovery_pb2 import WatchTopologyRequest, WatchTopologyResponse
from moorage_topology.discovery.wire import WATCH_TOPOLOGY, from_message
from moorage_topology.machine import Machine, UnusableTree, machine_of
from moorage_topology.zones import Tree

_NO_SERVER = (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTDIR)
# A grpclib server refuses an unknown call without this header, so the status is lost.
_GRPCLIB_UNIMPLEMENTED = "Missing content-type header"


class Absent(Struct, frozen=True):
    """Nothing listens, or what listens lacks the call: take everything from sysfs."""

    reason: str


class Usable(Struct, frozen=True):
    tree: Tree
    machine: Machine


class Unusable(Struct, frozen=True):
    """The service is there, but what it says cannot be used: the node is not ready."""

    reason: str


Answer = Absent | Usable | Unusable
Report = Callable[[Answer], Awaitable[None]]


async def follow(socket: Path, report: Report, retry: float = 1, patience: float = 5) -> NoReturn:
    """Report the service's answer, and each change to it, until cancelled.

    When a stream ends the last tree stands for `retry` seconds, so a quick restart changes nothing.
    A service has `patience` seconds to send its first tree.
    """
    # Reporting happens outside the call, so that its errors are not taken for the service's.
    send, receive = anyio.create_memory_object_stream[Answer]()

    async def listen() -> None:
        while True:
            if failure := await _watch(socket, send.send, patience):
                await send.send(failure)
            await anyio.sleep(retry)

    with send, receive:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            last = None
            while True:
                if (answer := await receive.receive()) != last:
                    await report(last := answer)
    raise AssertionError("the loop ends only by an exception")


async def _watch(socket: Path, report: Report, patience: float) -> Absent | Unusable | None:
    """Follow one call to its end, and return why it failed, unless the next call will tell."""
    answered = False
    try:
        with anyio.fail_after(patience) as deadline:
            async with Channel(path=str(socket)) as channel:
                messages = WatchTopologyRequest, WatchTopologyResponse
                async with UnaryStreamMethod(channel, WATCH_TOPOLOGY, *messages).open() as stream:
                    await stream.send_message(WatchTopologyRequest(), end=True)
                    async for message in stream:
                        answered, deadline.deadline = True, float("inf")
                        await report(_judge(from_message(message)))
        problem = "it ended the call without sending a tree"
    except TimeoutError:
        problem = f"it sent no tree within {patience:g} s"
    except GRPCError as error:
        if error.status == Status.UNIMPLEMENTED or error.message == _GRPCLIB_UNIMPLEMENTED:
            return Absent(f"the service at {socket} does not implement discovery")
        problem = f"{error.status.name}: {(error.message or '')[:500]}"
    except OSError as error:
        if error.errno in _NO_SERVER:
            return Absent(f"no discovery service listens at {socket}")
        problem = error.strerror or str(error)
    except (DecodeError, NotImplementedError, AssertionError):
        # grpclib raises the last two for a compressed message and one that is cut short.
        return Unusable(f"the discovery service at {socket} sent a message that cannot be parsed")
    except (StreamTerminatedError, ProtocolError) as error:
        problem = f"the connection broke: {error}"
    return None if answered else Unusable(f"the discovery service at {socket} failed: {problem}")


def _judge(tree: Tree) -> Usable | Unusable:
    try:
        return Usable(tree, machine_of(tree))
    except UnusableTree as error:
        return Unusable(f"the discovery service sent an unusable tree: {error}")
