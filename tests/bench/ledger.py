"""A ledger of 1,000,000 events on Kafka and Postgres: folding, restarting, and `history`.

The fleet has 5,000 nodes of 8 GPUs. 20,000 pods of one GPU fill half of it, and then pods come and
go, seven events to a life.
"""

import random
import statistics
import tempfile
import time

import anyio
import msgspec

from moorage_allocator.snapshotter import EVERY
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State, evolve
from moorage_service import snapshots
from moorage_service.clock import now
from moorage_service.lifecycle import tune_collector
from moorage_store.kafka import Connection, KafkaLog
from moorage_store.log import Message, pack, unpack
from tests.bench._usage import peak_mebibytes
from tests.infra import servers
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.support import objects
from tests.support.core import Core

EVENTS, NODES, LIVING = 1_000_000, 5000, 20_000


def lives(core, events, nodes=NODES, living=LIVING):
    """Yields after each step, until the ledger is that long."""
    choose, pods = random.Random(1), []
    for manifest in (objects.device_class(), objects.template()):
        core.create(manifest)
    for number in range(nodes):
        core.create(objects.node(f"node-{number}", cpu="96", memory="768Gi", pods="110"))
        core.create(objects.gpus(f"node-{number}", 8))
    while core.state.seq < events:
        pods.append(f"pod-{core.state.seq}")
        core.create(objects.pod(pods[-1], "one-gpu", requests={"cpu": "4", "memory": "32Gi"}))
        if len(pods) > living:
            core.delete("Pod", pods.pop(choose.randrange(len(pods))))
        yield


async def write(log):
    """With the last snapshot as far behind as the allocator ever lets it be."""
    core, packed, is_saved = Core(), [], False
    core.time = now() - 1000
    core.records[0] = msgspec.structs.replace(core.records[0], time=core.time)
    core.state.time = core.time
    await log.prepare()
    async with log.lead() as writer:
        for _ in lives(core, EVENTS):
            is_due = not is_saved and core.state.seq >= EVENTS - EVERY
            if len(core.records) > 2000 or is_due or core.state.seq >= EVENTS:
                batch = [pack(record) for record in core.records]
                mark = snapshots.Mark(await writer.commit(batch, []), core.records[-1].command.id)
                packed += batch
                core.records.clear()
                if is_due:
                    await snapshots.save(log, mark, *snapshot.capture(core.state))
                    is_saved = True
    return packed


def fold(packed):
    """In batches, as readers do. Gives events a second: folded, and unpacked and folded."""
    state, started, unpacking = State(), time.perf_counter(), 0
    with state.catching_up():
        for first in range(0, len(packed), 500):
            before = time.perf_counter()
            records = [unpack(Message(0, payload)) for payload in packed[first : first + 500]]
            unpacking += time.perf_counter() - before
            for record in records:
                evolve(state, record)
    seconds = time.perf_counter() - started
    return state.seq / (seconds - unpacking), state.seq / seconds


def main():
    tune_collector()
    with (
        servers.kafka() as kafka,
        servers.postgres() as postgres,
        tempfile.TemporaryDirectory() as folder,
        Cell(folder, kafka, postgres) as cell,
    ):

        async def make():
            async with KafkaLog(Connection(kafka), cell.name) as log:
                return await write(log)

        packed = anyio.run(make)
        print(f"ledger: {sum(map(len, packed)) / EVENTS:.0f} bytes an event")
        print("folding: {:,.0f} events a second, {:,.0f} with unpacking".format(*fold(packed)))
        del packed

        started, allocator = time.perf_counter(), cell.allocator()
        allocator.wait_for(lambda: '"leading"' in allocator.output(), "the lead")
        print(f"allocator, from start to leading: {time.perf_counter() - started:.1f} s")
        print(f"its peak memory: {peak_mebibytes(allocator):.0f} MiB")
        allocator.stop()

        started = time.perf_counter()
        cell.start(
            "claim-api",
            "--kafka",
            kafka,
            "--postgres",
            postgres,
            "--cell",
            cell.name,
            "--data",
            cell.data,
            "--port",
            cell.port,
        )
        until(cell.kubeconfig.exists, "the read models", 3600)
        print(f"projecting: {EVENTS / (time.perf_counter() - started):,.0f} events a second")
        for query in (
            "kind=Pod&namespace=default&name=pod-10004",
            "kind=Node&name=node-1",
            "kind=Device&name=node-1/gpu-0",
        ):
            seconds = []
            for _ in range(5):
                started = time.perf_counter()
                steps = cell.get(f"/moorage/v1/history?{query}")["steps"]
                seconds.append(time.perf_counter() - started)
            assert steps, query
            times = f"median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s"
            print(f"history {query}: {len(steps)} steps, {times}")
