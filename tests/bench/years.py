"""Memory and disk over 1,000,000 pod lives, with an archive after every 50,000.

The allocator and claim-api are real processes, on Kafka and Postgres. 800 pods of one GPU run on
200 nodes, and each new one replaces the oldest. Commands go straight to their topic, to save time.
`MOORAGE_BENCH_LIVES` sets another number.
"""

import asyncio
import os
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import msgspec
from aiokafka import AIOKafkaProducer

from moorage_objects.admission import admit
from moorage_schemas.commands import Command, Create, Delete
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key
from moorage_service.clock import now
from tests.bench._usage import resident_mebibytes
from tests.infra import servers
from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port, until
from tests.infra.sql import query
from tests.support import objects

LIVES = int(os.environ.get("MOORAGE_BENCH_LIVES", 1_000_000))
ROUNDS, NODES, LIVING, AT_ONCE = 20, 200, 800, 250
PODS = "/api/v1/namespaces/default/pods"


def creation(manifest):
    version = manifest["apiVersion"].rpartition("/")[2]
    admitted = admit(manifest, KINDS[manifest["kind"]], version, "default")
    return Create(admitted.key, msgspec.Raw(msgspec.json.encode(admitted.document)))


def fleet():
    yield from map(creation, (objects.device_class(), objects.template()))
    for name in (f"node-{number}" for number in range(NODES)):
        yield creation(objects.node(name, cpu="96", memory="768Gi", pods="110"))
        yield creation(objects.gpus(name, 8))


def lives(numbers):
    first = creation(objects.pod("pod-x", "one-gpu", requests={"cpu": "4", "memory": "32Gi"}))
    for number in numbers:
        body = bytes(first.object).replace(b"pod-x", b"pod-%d" % number)
        yield Create(Key("Pod", "default", f"pod-{number}"), msgspec.Raw(body))
        if number >= LIVING:
            yield Delete(Key("Pod", "default", f"pod-{number - LIVING}"))


async def send(cell, actions):
    async with AIOKafkaProducer(bootstrap_servers=cell.kafka, max_batch_size=2**19) as producer:
        for action in actions:
            command = Command(uuid.uuid4().hex, "admin", now(), action)
            await producer.send(f"moorage.{cell.name}.commands", msgspec.json.encode(command))


def wait_until_placed(cell, number):
    path = f"{PODS}/pod-{number}"
    until(lambda: cell.http("GET", path).body.get("spec", {}).get("nodeName"), path, 300)


def mebibytes(folder, pattern):
    files = (file for file in folder.glob(pattern) if file.suffix != ".deleted")
    return sum(file.stat().st_blocks * 512 for file in files) / 2**20


def tables_mebibytes(cell):
    sql = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"""
    return query(cell.postgres, sql, cell=cell.name)[0][0] / 2**20


def measure(cell, logs):
    allocator, api = cell.apart()
    asyncio.run(send(cell, fleet()))
    archive = [*MOORAGE, "archive", "--kafka", cell.kafka, "--cell", cell.name]
    archive += ["--before", "0s", "--to", cell.folder / "archive"]
    print("lives, seconds, and MiB of: allocator, claim-api, ledger, base, tables, archive")
    started, archiver, each = time.monotonic(), None, LIVES // ROUNDS
    for first in range(0, LIVES, each):
        for number in range(first, first + each, AT_ONCE):
            asyncio.run(send(cell, lives(range(number, number + AT_ONCE))))
            wait_until_placed(cell, number)
        assert not archiver or archiver.wait() == 0
        sizes = [
            *map(resident_mebibytes, (allocator, api)),
            *(mebibytes(logs, f"*.{stream}-0/*") for stream in ("ledger", "base")),
            tables_mebibytes(cell),
            mebibytes(cell.folder, "archive/*"),
        ]
        row = first + each, time.monotonic() - started, *sizes
        print("".join(f"{figure:>11,.0f}" for figure in row), flush=True)
        archiver = subprocess.Popen(archive, stderr=subprocess.DEVNULL)  # beside the next round
    assert archiver.wait() == 0


def main():
    logs = []

    def prompt_to_delete(settings):
        logs.append(Path(settings["log.dirs"]))
        return settings | {"log.retention.check.interval.ms": 5000}

    with (
        servers.kafka_broker(port := free_port(), prompt_to_delete),
        servers.postgres() as postgres,
        tempfile.TemporaryDirectory() as folder,
        Cell(folder, f"127.0.0.1:{port}", postgres) as cell,
    ):
        measure(cell, logs[0])
