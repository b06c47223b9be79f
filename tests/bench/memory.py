"""The allocator's memory on Kafka: with 5,000 nodes full of 40,000 claims, and as pods come and go.

python -m tests.bench.memory [LIVES [NODES]]
"""

import random
import re
import sys
import tempfile
import urllib.request
import uuid

import anyio
import msgspec
from anyio.to_thread import run_sync

from moorage_schemas.commands import Command, Create, Delete, Load
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_store.kafka import Connection, KafkaLog
from tests.bench import _fleets
from tests.bench._usage import peak_mebibytes, resident_mebibytes
from tests.bench.core import command
from tests.infra import servers
from tests.infra.cell import Cell
from tests.infra.processes import free_port, until

_BATCH = 1000  # commands
_READINGS = 10


def placed(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as answer:
        counts = re.findall(r"^moorage_placements_total\S* (\S+)", answer.read().decode(), re.M)
    return sum(map(float, counts))


async def drive(log, allocator, port, lives, nodes):
    """Gives the resident memory once the fleet is full, and after each tenth of the lives."""
    model = command(Create, _fleets.pod("unnamed", "one-gpu")).object
    choose, living, latest, created = random.Random(1), [], [], 0

    async def send(actions):
        for start in range(0, len(actions), _BATCH):
            async with anyio.create_task_group() as tasks:
                for each in actions[start : start + _BATCH]:
                    payload = msgspec.json.encode(Command(uuid.uuid4().hex, "admin", now(), each))
                    tasks.start_soon(log.send, "commands", payload)

    def is_done():
        return placed(port) >= created - _BATCH

    async def run(count, replacing):
        nonlocal created
        for _ in range(count // _BATCH):
            leaving = [living.pop(choose.randrange(len(living))) for _ in range(_BATCH * replacing)]
            names = [f"pod-{number:07}" for number in range(created, created + _BATCH)]
            bodies = (msgspec.Raw(bytes(model).replace(b"unnamed", n.encode())) for n in names)
            keys = [Key("Pod", "default", name) for name in names]
            await send([*map(Delete, leaving), *map(Create, keys, bodies)])
            created += _BATCH
            await run_sync(until, is_done, "the batch before", 300)
            living.extend(latest)
            latest[:] = keys
        await run_sync(until, lambda: placed(port) == created, "the last batch", 300)
        return resident_mebibytes(allocator)

    await send(
        [command(Load, each) for each in [*_fleets.fleet(nodes), _fleets.template("one-gpu")]]
    )
    readings = [await run(8 * nodes, replacing=False)]
    print(f"{nodes:,} nodes, {created:,} pods with a claim each: {readings[0]:.0f} MiB", flush=True)
    for _ in range(_READINGS):
        readings.append(await run(lives // _READINGS, replacing=True))
        print(f"After {created - 8 * nodes:,} more lives: {readings[-1]:.0f} MiB", flush=True)
    return readings


def main(lives=1_000_000, nodes=5000):
    with (
        servers.kafka() as kafka,
        tempfile.TemporaryDirectory() as folder,
        Cell(folder, kafka) as cell,
    ):
        allocator = cell.allocator("--metrics-port", port := free_port())
        until(lambda: '"leading"' in allocator.output(), "the lead")

        async def measure():
            async with KafkaLog(Connection(kafka), cell.name) as log:
                return await drive(log, allocator, port, lives, nodes)

        readings = anyio.run(measure)
        print(f"Its peak: {peak_mebibytes(allocator):.0f} MiB")
        return readings


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
