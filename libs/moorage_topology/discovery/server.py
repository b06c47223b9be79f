"""The reference discovery service: sysfs, streamed on a unix socket. Importing this loads gRPC."""

import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import anyio
from anyio.abc import TaskStatus
from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.server import Server, Stream

from moorage_schemas._proto.discovery_pb2 import WatchTopologyRequest, WatchTopologyResponse
from moorage_topology.discovery.sysfs import NoSysfs
from moorage_topology.discovery.wire import WATCH_TOPOLOGY, to_message
from moorage_topology.machine import UnusableTree
from moorage_topology.zones import Tree

POLL_SECONDS = 0.5


class _Service:
    def __init__(self) -> None:
        self._latest: Tree | str = "discovery has not run yet"
        self._changed = anyio.Event()

    def publish(self, latest: Tree | str) -> None:
        if latest != self._latest:
            self._latest = latest
            self._changed.set()
            self._changed = anyio.Event()

    async def _watch(self, stream: Stream[WatchTopologyRequest, WatchTopologyResponse]) -> None:
        await stream.recv_message()
        while True:  # a slow client skips trees; it never holds up the others
            latest, changed = self._latest, self._changed
            if isinstance(latest, str):
                raise GRPCError(Status.FAILED_PRECONDITION, latest)
            await stream.send_message(to_message(latest))
            await changed.wait()

    def __mapping__(self) -> dict[str, Handler]:
        messages = WatchTopologyRequest, WatchTopologyResponse
        return {WATCH_TOPOLOGY: Handler(self._watch, Cardinality.UNARY_STREAM, *messages)}


async def serve(
    path: Path,
    poll: Callable[[], Tree | None],
    interval: float = POLL_SECONDS,
    *,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> NoReturn:
    """Serve until cancelled. `poll` gives the tree at its first call and after each change."""
    service = _Service()

    async def refresh() -> None:
        try:
            if tree := await anyio.to_thread.run_sync(poll):
                service.publish(tree)
        except (NoSysfs, UnusableTree) as error:
            service.publish(str(error))

    await refresh()
    with _bound(path) as listener:
        server = Server([service])
        await server.start(sock=listener)
        try:
            task_status.started()
            while True:
                await anyio.sleep(interval)
                await refresh()
        finally:
            server.close()
            with anyio.move_on_after(1, shield=True):
                await server.wait_closed()


@contextmanager
def _bound(path: Path) -> Iterator[socket.socket]:
    """Bind a socket. It replaces a dead server's, but not a live one's or any other file."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
                raise OSError(errno.EADDRINUSE, "another server has that socket")
        path.unlink()
    elif path.exists():
        raise OSError(errno.EEXIST, "that file is not a socket")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        try:
            path.chmod(0o660)
            yield listener
        finally:
            path.unlink(missing_ok=True)
