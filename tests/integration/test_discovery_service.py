"""The discovery service, its client and the PodResources client, over unix sockets."""

import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.server import Server

from moorage_node_agent.discovery_client import Absent, Unusable, Usable, follow
from moorage_node_agent.pod_resources import KubeletUnreachable, ask_kubelet
from moorage_topology.discovery.server import serve
from moorage_topology.discovery.sysfs import Watcher, discover
from moorage_topology.discovery.wire import WATCH_TOPOLOGY, to_message
from moorage_topology.kubelet.usage import Device, Memory, zone_usage
from moorage_topology.machine import machine_of
from moorage_topology.zones import Tree, Zone
from tests.infra.processes import Process
from tests.support.sysfs import Sysfs

pytestmark = pytest.mark.anyio

SOUND = Tree((Zone("node-0", "NUMANode", attributes={"cpu-ids": "0-3"}),))
DISCOVER = [sys.executable, "-m", "moorage_cli", "discover"]


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long for a socket
        yield Path(folder, "s")


@pytest.fixture
def host(tmp_path):
    host = Sysfs(tmp_path / "host", packages=2)
    host.add_pci("0000:01:00.0", numa=1)
    return host


@asynccontextmanager
async def following(path, patience=30):
    """Gives a function that waits for the next answer of a kind that meets a condition."""
    send, receive = anyio.create_memory_object_stream(100)

    async def answer(kind, condition=lambda _: True):
        with anyio.fail_after(30):
            while True:
                found = await receive.receive()
                if isinstance(found, kind) and condition(found):
                    return found

    answer.next = receive.receive
    with send, receive:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(follow, path, send.send, 0.02, patience)
            yield answer
            tasks.cancel_scope.cancel()


class Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    def decode(self, data, message_type):
        return data


@asynccontextmanager
async def other_server(path, calls, cardinality=Cardinality.UNARY_STREAM):
    """Someone else's service, which may send any bytes."""

    class Service:
        def __mapping__(self):
            return {name: Handler(call, cardinality, bytes, bytes) for name, call in calls.items()}

    server = Server([Service()], codec=Bytes())
    await server.start(path=str(path))
    try:
        yield
    finally:
        server.close()
        with anyio.move_on_after(1, shield=True):
            await server.wait_closed()


def encoded(tree):
    return to_message(tree).SerializeToString()


async def test_the_command_streams_changes_and_its_absence_means_sysfs(path, host, tmp_path):
    command = [*DISCOVER, "--root", host, "--serve", path, "--reserved-cpus", "0"]
    async with following(path) as answer:
        assert "no discovery service listens" in (await answer.next()).reason
        with Process(command, tmp_path / "log") as server:
            machine = (await answer(Usable)).machine
            assert machine.supply.offered_cpus == set(range(1, 8))
            assert machine.devices == machine_of(discover(host).tree).devices
            host.set_online(7, False)
            await answer(Usable, lambda found: 7 not in found.machine.supply.cpus)

            second = await anyio.run_process(list(map(str, command)), check=False)
            assert second.returncode == 2
            assert b"another server has that socket" in second.stderr

            server.kill()
            await answer(Absent)
            server.start()
            await answer(Usable)
            assert await anyio.to_thread.run_sync(server.stop) == 0
        await answer(Absent)
    assert not path.exists()
    assert "Traceback" not in server.output()


def test_a_file_in_the_sockets_place_is_kept(path, host):
    path.write_text("mine")
    done = subprocess.run([*DISCOVER, "--root", host, "--serve", path], capture_output=True)
    assert (done.returncode, path.read_text()) == (2, "mine")
    assert b"not a socket" in done.stderr


async def test_a_server_that_loses_its_sysfs_says_so_and_recovers(path, host):
    watcher = Watcher(host)
    async with anyio.create_task_group() as tasks:
        await tasks.start(serve, path, lambda: (found := watcher.poll()) and found.tree, 0.02)
        async with following(path) as answer:
            assert (await answer.next()).tree == discover(host).tree
            away = (host.root / "sys").rename(host.root / "away")
            await answer(Unusable, lambda found: "has no sysfs" in found.reason)
            away.rename(host.root / "sys")
            await answer(Usable, lambda found: found.tree == discover(host).tree)
        tasks.cancel_scope.cancel()


async def declines(stream):
    raise GRPCError(Status.UNIMPLEMENTED)


@pytest.mark.parametrize("calls", [{}, {WATCH_TOPOLOGY: declines}])
async def test_a_service_without_the_call_counts_as_absent(path, calls):
    async with other_server(path, calls), following(path) as answer:
        assert await answer.next() == Absent(f"the service at {path} does not implement discovery")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (encoded(Tree(SOUND.zones * 2)), "two zones are called 'node-0'"),
        (b"", "the tree has 0 zones"),
        (b"\xff\xff\xff", "cannot be parsed"),
    ],
)
async def test_bad_data_is_unusable_until_a_good_tree_follows(path, bad, reason):
    repaired = anyio.Event()

    async def watch(stream):
        if not repaired.is_set():
            await stream.send_message(encoded(SOUND))
            await stream.send_message(bad)
            await repaired.wait()
        await stream.send_message(encoded(SOUND))
        await anyio.sleep_forever()

    async with other_server(path, {WATCH_TOPOLOGY: watch}), following(path) as answer:
        assert (await answer.next()).tree == SOUND
        found = await answer.next()
        assert isinstance(found, Unusable)
        assert reason in found.reason
        repaired.set()
        assert (await answer.next()).tree == SOUND


async def fails(stream):
    raise GRPCError(Status.INTERNAL, "no firmware tables")


async def ends(stream):
    await stream.recv_message()


async def hangs(stream):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("watch", "patience", "reason"),
    [
        (fails, 30, "INTERNAL: no firmware tables"),
        (ends, 30, "without sending a tree"),
        (hangs, 0.05, "no tree within 0.05 s"),
    ],
)
async def test_a_service_that_gives_no_tree_is_unusable(path, watch, patience, reason):
    async with other_server(path, {WATCH_TOPOLOGY: watch}), following(path, patience) as answer:
        found = await answer.next()
    assert isinstance(found, Unusable)
    assert reason in found.reason


async def test_a_socket_that_speaks_no_grpc_is_unusable(path):
    async def reply(client):
        async with client:
            await client.send(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with (
        await anyio.create_unix_listener(path) as listener,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(listener.serve, reply)
        async with following(path, patience=0.5) as answer:
            assert isinstance(await answer.next(), Unusable)
        tasks.cancel_scope.cancel()


def field(number, *parts):
    """A length-delimited protobuf field, written out so that our .proto is not its own judge."""
    body = b"".join(parts)
    return bytes([number << 3 | 2, len(body)]) + body


async def test_exclusive_cpus_count_beside_a_container_that_shares(path, host):
    node_0, node_1 = field(3, field(1)), field(3, field(1, b"\x08\x01"))
    gpu = field(1, b"a.io/gpu") + field(2, b"g0")
    memory = field(1, b"memory") + b"\x10\x64" + node_0
    pinned = field(1, b"app") + field(2, gpu, node_1) + field(3, b"\x02\x06") + field(4, memory)
    pod = field(1, b"web") + field(2, b"ns") + field(3, field(1, b"shares")) + field(3, pinned)
    answers = {
        "List": field(1, pod),
        "GetAllocatableResources": field(1, gpu, node_0)
        + field(1, gpu, node_1)
        + field(2, bytes(range(1, 8)))
        + field(3, memory),
    }
    calls = {
        f"/v1.PodResourcesLister/{name}": lambda stream, data=data: stream.send_message(data)
        for name, data in answers.items()
    }
    async with other_server(path, calls, Cardinality.UNARY_UNARY):
        report = await ask_kubelet(path)
    assert report.allocatable.devices == {Device("a.io/gpu", "g0", (0, 1))}
    assert report.pods["ns", "web"].memory == (Memory("memory", 100, (0,)),)
    holds = zone_usage(machine_of(discover(host).tree), report).pods["ns", "web"]
    used = {share.numa_node: share.resources for share in holds.shares()}
    assert used == {0: {"memory": "100"}, 1: {"cpu": "2", "a.io/gpu": "1"}}


async def test_a_kubelet_that_is_away_or_silent_is_an_error(path):
    with pytest.raises(KubeletUnreachable, match="No such file"):
        await ask_kubelet(path)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        with pytest.raises(KubeletUnreachable, match="no answer within"):
            await ask_kubelet(path, timeout=0.05)
