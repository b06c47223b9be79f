"""Standalone Moorage from HTTP through Kafka to Postgres: pods a second, and the time for one.

A pod counts when a watch, which claim-api feeds from Postgres, shows it placed. The checker then
goes through every allocation that Postgres holds. Each backlog meets a new cell with cold caches.
The steady load is an open loop, and follows the backlog of `aligned` in its cell.
"""

import argparse
import asyncio
import gc
import json
import os
import statistics
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import uvloop

from moorage_objects.manifests import read_manifests
from moorage_schemas.commands import Command, Load
from moorage_service.clock import now
from moorage_store.kafka import Connection, KafkaLog
from tests.bench import _fleets, _http
from tests.infra import servers, sql
from tests.infra.cell import Cell
from tests.infra.processes import free_port
from tests.support import objects

WORKLOADS = (*_fleets.WORKLOADS, "mixed")
PODS = f"/api/v1/namespaces/{_fleets.NAMESPACE}/pods"
NODES = 5000
CLIENTS = 200  # each sends its next request when the last is answered
STEADY_RATE = 50  # pods a second
LONGEST_RUN = 30  # seconds; a backlog that takes longer counts for what was placed by then
LONGEST_LOAD = 300


class Figures(NamedTuple):
    pods: int  # placed and checked
    rate: float  # a second
    p50: float  # ms from when a pod's POST was due until the watch showed it placed
    p99: float
    first: float  # the same for the first pod
    cpu: dict  # ms a pod, by process


class Stores(NamedTuple):
    kafka: str
    postgres: str
    pids: dict


def measure(nodes=NODES, pods=5000, steady_pods=1000, workloads=WORKLOADS):
    """`Figures` for a backlog of each workload, and for the steady load as "steady"."""
    figures = {}
    with _stores() as stores:
        for workload in workloads:
            figures |= _run(stores, workload, nodes, pods, steady_pods * (workload == "aligned"))
    return figures


def _run(stores, workload, nodes, pods, steady_pods):
    if workload == "mixed":
        case = _fleets.mixed(nodes, pods)
    else:
        case = _fleets.uniform(nodes, workload, pods + steady_pods)
    split = len(case.pods) - steady_pods
    assert split > 1, f"{nodes} nodes have no room for {steady_pods} steady pods and a backlog"
    backlog, steady = case.pods[:split], case.pods[split:]
    with (
        tempfile.TemporaryDirectory() as folder,
        Cell(folder, stores.kafka, stores.postgres) as cell,
    ):
        allocator, api = cell.apart()
        _load(cell, case.fleet + case.templates)
        pids = {"claim-api": api.child.pid, "allocator": allocator.child.pid} | stores.pids
        gc.freeze()  # or walking the fleet would stall the load
        figures = {workload: uvloop.run(_drive(cell, backlog, case.leaving, None, pids))}
        if steady:
            figures["steady"] = uvloop.run(_drive(cell, steady, {}, STEADY_RATE, pids))
        gc.unfreeze()
        assert _checked(cell, case) >= sum(each.pods for each in figures.values())
        return figures


@contextmanager
def _stores():
    kafka, postgres = free_port(), free_port()
    with servers.kafka_broker(kafka) as broker, servers.postgres_server(postgres) as server:
        pids = {"Kafka": broker.child.pid, "Postgres": server.child.pid}
        yield Stores(f"127.0.0.1:{kafka}", servers.postgres_url(postgres), pids)


def _load(cell, documents):
    """As `up -f` does it, since a POST would drop each status."""
    file = cell.folder / "fleet.json"
    file.write_text(json.dumps(objects.as_list(*documents)))
    loads = [
        Load(each.key, msgspec.Raw(msgspec.json.encode(each.document)))
        for each in read_manifests([str(file)]).objects
    ]

    async def send():
        async with KafkaLog(Connection(cell.kafka), cell.name) as log:
            for start in range(0, len(loads), 500):
                batch = loads[start : start + 500]
                commands = (Command(uuid.uuid4().hex, "admin", now(), each) for each in batch)
                await asyncio.gather(
                    *(log.send("commands", msgspec.json.encode(each)) for each in commands)
                )

    def has_loaded():
        counts = """SELECT (SELECT count(*) FROM latest_versions WHERE kind <> 'Namespace'),
            (SELECT count(*) FROM object_versions WHERE event = 'pod-placed')"""
        pods = sum(each.key.kind == "Pod" for each in loads)
        return sql.query(cell.postgres, counts, cell=cell.name) == [(len(loads), pods)]

    uvloop.run(send())
    deadline = time.monotonic() + LONGEST_LOAD
    while not has_loaded():
        assert time.monotonic() < deadline, "the fleet did not load"
        time.sleep(0.5)
    # Answered once claim-api has read all of that back.
    marker = objects.manifest("Namespace", "loaded")
    assert cell.http("POST", "/api/v1/namespaces", marker).status == 201


async def _drive(cell, pods, leaving, rate, pids):
    """Without a rate, as fast as the cell answers."""
    bodies = {pod["metadata"]["name"]: json.dumps(pod).encode() for pod in pods}
    due, placed, untried = {}, {}, set(bodies)

    def used():
        others = {name: _cpu_seconds(pid) for name, pid in pids.items()}
        return others | {"the load": time.process_time()}

    async def create(name, at):
        due[name] = at
        await api.request("POST", PODS, bodies[name])

    async def client(names):
        for name in names:
            await create(name, time.perf_counter())

    async def steadily(names):
        for index, name in enumerate(names):
            at = started + index / rate
            while (left := at - time.perf_counter()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(max(left, 0.001))  # uvloop's timers count in ms
            tasks.create_task(create(name, at))

    async def follow(watch):
        async for name, is_placed in _outcomes(watch):
            if is_placed and name in due and name not in placed:
                placed[name] = time.perf_counter()
                if name in leaving:
                    tasks.create_task(api.request("DELETE", f"{PODS}/{leaving[name]}"))
            untried.discard(name)  # one that has to wait counts only if its turn comes
            if not untried:
                return
        raise AssertionError("the watch ended early")

    async with _http.connected(cell, 2 * CLIENTS + 1) as api:
        version = cell.get(f"{PODS}?limit=1")["metadata"]["resourceVersion"]
        watch = await api.watch(f"{PODS}?watch=1&resourceVersion={version}")
        before, started, names = used(), time.perf_counter(), iter(bodies)
        limit = asyncio.timeout(LONGEST_RUN + (len(pods) / rate if rate else 0))
        with suppress(TimeoutError):
            async with limit, asyncio.TaskGroup() as tasks:
                for sender in [steadily] if rate else [client] * CLIENTS:
                    tasks.create_task(sender(names))
                await follow(watch)
        seconds, after = time.perf_counter() - started, used()
    assert len(placed) == len(pods) if rate else len(placed) > 1, f"{len(placed)} pods were placed"
    waits = [1000 * (at - due[name]) for name, at in placed.items()]
    cuts = statistics.quantiles(waits, n=100, method="inclusive")
    cpu = {name: 1000 * (after[name] - before[name]) / len(placed) for name in after}
    return Figures(len(placed), len(placed) / seconds, cuts[49], cuts[98], waits[0], cpu)


def _cpu_seconds(pid):
    """With its children, living or ended: Postgres has one for each connection."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):  # it has just ended
            seconds += _cpu_seconds(child)
    return seconds


async def _outcomes(watch):
    """Each pod that has been tried, and whether it is placed."""
    async for line in watch:
        if b"PodScheduled" in line:
            pod = msgspec.json.decode(line)["object"]
            yield pod["metadata"]["name"], "nodeName" in pod["spec"]


def _checked(cell, case):
    """How many placements the checker passes, as it is told all that followed the loading."""
    history = """SELECT kind, name, event, body FROM object_versions
        WHERE seq > (SELECT seq FROM objects WHERE kind = 'Namespace' AND name = 'loaded')
        ORDER BY seq"""
    checker, claims = _fleets.Checker(case.fleet), {}
    for kind, name, event, body in sql.query(cell.postgres, history, cell=cell.name):
        document = msgspec.json.decode(body)
        if kind == "ResourceClaim":
            claims[name] = document
            if event == "claim-allocated":
                checker.allocated(document)
            elif event == "deleted" or "allocation" not in document.get("status", {}):
                checker.released(name)
        elif event == "pod-placed":
            made = document["status"]["resourceClaimStatuses"]
            checker.bound(document, [claims[each["resourceClaimName"]] for each in made])
        elif event == "deleted" and "nodeName" in document["spec"]:
            checker.unbound(name)
    return checker.count


def show(name, figures):
    if name == "steady":
        result = f"p50 {figures.p50:.1f} ms, p99 {figures.p99:.1f} ms at {STEADY_RATE} a second"
    else:
        result = f"{figures.rate:.0f} a second, the first after {figures.first:.0f} ms"
    shares = ", ".join(f"{process} {ms:.2f}" for process, ms in figures.cpu.items())
    print(f"{name}: {figures.pods} pods placed, {result}")
    print(f"  CPU ms a pod: {sum(figures.cpu.values()):.2f} ({shares})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--pods", type=int, default=5000, help="in each backlog")
    parser.add_argument("--steady-pods", type=int, default=1000, help="0 for none")
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS)
    for name, figures in measure(**vars(parser.parse_args())).items():
        show(name, figures)


if __name__ == "__main__":
    main()
