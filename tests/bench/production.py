"""Failover of the allocator, and what a flood from one tenant does to another and to a node."""

import asyncio
import multiprocessing
import ssl
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager

import aiohttp

from tests.infra import servers
from tests.infra.cell import Cell, token_of
from tests.support import objects

FLOODERS, SECONDS, SETTLE = 200, 20, 12
USERS = [
    {"name": "flood", "role": "tenant", "namespaces": ["flood"]},
    {"name": "quiet", "role": "tenant", "namespaces": ["quiet"]},
    {"name": "node-1", "role": "node"},
]


@contextmanager
def cell_with_tenants():
    """A cell on Kafka and Postgres that admits `USERS`. Its services are not started yet."""
    with (
        servers.kafka() as kafka,
        servers.postgres() as postgres,
        tempfile.TemporaryDirectory() as folder,
        Cell(folder, kafka, postgres) as cell,
    ):
        cell.admit(USERS)
        yield cell


def write(cell):
    body = objects.manifest("ConfigMap", "", generateName="m-")
    return cell.http("POST", "/api/v1/namespaces/default/configmaps", body).status == 201


def failover(cell, first):
    allocators, seconds = [first, cell.allocator()], []
    for turn in range(5):
        leader, standby = allocators[turn % 2], allocators[1 - turn % 2]
        time.sleep(4)  # for the standby to have joined
        assert write(cell)
        started = time.perf_counter()
        leader.kill()
        while not write(cell):
            assert time.perf_counter() - started < 120, standby.tail()
        seconds.append(time.perf_counter() - started)
        leader.start()
    print(f"writes resume after kill -9 of the leader: {min(seconds):.1f} to {max(seconds):.1f} s")


async def load(cell, name, method, path, *, clients=1, pause=0.0, seconds=SECONDS):
    """Gives the times of the answers that succeeded, and how often each status came."""
    context = ssl.create_default_context(cafile=cell.data / "ca.crt")
    body = objects.manifest("ConfigMap", "", generateName="m-") if method == "POST" else None
    times, statuses, end = [], Counter(), time.perf_counter() + seconds

    async def client(session):
        while (started := time.perf_counter()) < end:
            async with session.request(method, path, json=body) as response:
                await response.read()
            statuses[response.status] += 1
            times.append(time.perf_counter() - started)
            await asyncio.sleep(pause)

    headers = {"Authorization": f"Bearer {token_of(name)}"}
    connector = aiohttp.TCPConnector(ssl=context, limit=0)
    async with aiohttp.ClientSession(
        f"https://127.0.0.1:{cell.port}", connector=connector, headers=headers
    ) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return times, statuses


def flood(cell):
    path, seconds = "/api/v1/namespaces/flood/configmaps", SETTLE + SECONDS
    _, statuses = asyncio.run(load(cell, "flood", "POST", path, clients=FLOODERS, seconds=seconds))
    print(f"the flood, {FLOODERS} writers: {dict(statuses)} in {seconds} s", flush=True)


async def others(cell):
    maps = "/api/v1/namespaces/quiet/configmaps"
    loads = {
        "another tenant's writes": load(cell, "quiet", "POST", maps, pause=0.03),
        "another tenant's reads": load(
            cell, "quiet", "GET", "/api/v1/namespaces/quiet", pause=0.03
        ),
        "a node's reads": load(cell, "node-1", "GET", "/api/v1/nodes/node-1", pause=0.03),
    }
    p99 = {}
    for what, (times, statuses) in zip(loads, await asyncio.gather(*loads.values()), strict=True):
        assert max(statuses) < 300, (what, statuses)
        p99[what] = statistics.quantiles(times, n=100)[98] * 1000
    return p99


def main():
    with cell_with_tenants() as cell:
        allocator, _ = cell.apart()
        namespaces = (objects.manifest("Namespace", name) for name in ("flood", "quiet"))
        cell.kubectl(
            "create", "-f", "-", stdin=objects.as_list(objects.node("node-1"), *namespaces)
        )
        asyncio.run(
            load(cell, "quiet", "POST", "/api/v1/namespaces/quiet/configmaps", seconds=5)
        )  # warms Kafka

        quiet = asyncio.run(others(cell))
        flooding = multiprocessing.get_context("fork").Process(target=flood, args=(cell,))
        flooding.start()
        time.sleep(SETTLE)  # until the seats have been lent
        busy = asyncio.run(others(cell))
        flooding.join()
        for what in quiet:
            print(f"{what}: p99 {quiet[what]:.1f} ms, and in the flood {busy[what]:.1f} ms")
        failover(cell, allocator)
