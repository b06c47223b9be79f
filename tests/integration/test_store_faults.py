"""Stores that were restored, lost or half filled, and Kafka and Postgres as others set them up."""

import asyncio
import json
import signal
import subprocess
import sys

import msgspec
import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import CreateAclsRequest

from moorage_schemas.commands import Command
from moorage_service.clock import now
from moorage_store.errors import OutcomeUnknown
from moorage_store.kafka import Connection, KafkaLog
from tests.infra import servers, tools
from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port, until
from tests.infra.sql import query
from tests.integration.test_failures import MAPS, config_map, wait_until_writable
from tests.integration.test_succession import creating
from tests.support import ledgers
from tests.support.core import Core

KILLED_AT_THE_THIRD_RECORD = """
import itertools, os, runpy
from moorage_cli.commands import import_
pack, count = import_.pack, itertools.count(1)
import_.BATCH_BYTES = 0
import_.pack = lambda record: os._exit(9) if next(count) == 3 else pack(record)
runpy.run_module("moorage_cli", run_name="__main__")
"""


def send(kafka, cell, stream, payload):
    async def store():
        async with KafkaLog(Connection(kafka), cell) as log:
            await log.send(stream, payload)

    asyncio.run(store())


def admin(kafka, call, *arguments):
    async def ask():
        client = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await client.start()
        try:
            return await getattr(client, call)(*arguments)
        finally:
            await client.close()

    return asyncio.run(ask())


def attempt(*words):
    return subprocess.run([*MOORAGE, *map(str, words)], capture_output=True, text=True)


def names(cell):
    """Those of its ConfigMaps, less the probes, or None while they are not served."""
    answer = cell.http("GET", MAPS)
    found = (each["metadata"]["name"] for each in answer.body.get("items", ()))
    return {name for name in found if "probe" not in name} if answer.status == 200 else None


def create(cell, *wanted):
    for name in wanted:
        assert cell.http("POST", MAPS, config_map(name)).status == 201


def test_read_models_restored_under_claim_api_never_show_the_past(kafka, postgres, tmp_path):
    programs, dump = tools.postgres_bin(), tmp_path / "dump"
    with Cell(tmp_path, kafka, postgres) as cell:
        _, api = cell.apart()
        create(cell, "deleted")
        schema = f"--schema=moorage_{cell.name.replace('-', '_')}"
        subprocess.run([programs / "pg_dump", "-Fc", schema, "-f", dump, postgres], check=True)
        assert cell.http("DELETE", f"{MAPS}/deleted").status == 200
        create(cell, "later")

        api.child.send_signal(signal.SIGSTOP)  # so that a new record is the first thing it sees
        restore = [programs / "pg_restore", "--clean", "--dbname", postgres, dump]
        subprocess.run(restore, check=True)
        last = Command("last", "test", now(), creating("last"))
        send(kafka, cell.name, "commands", msgspec.json.encode(last))
        api.child.send_signal(signal.SIGCONT)

        def is_whole():
            seen = names(cell)
            assert seen in (None, {"later"}, {"later", "last"})
            return seen == {"later", "last"}

        until(is_whole, "the read models to catch up")


def test_a_deleted_topic_is_named_and_made_anew(kafka, postgres, tmp_path):
    with Cell(tmp_path, kafka, postgres) as cell:
        services = cell.apart()
        create(cell, "before")
        said = f"there was no topic moorage.{cell.name}.commands"

        def mentions():
            return sum(service.log.read_text().count(said) for service in services)

        assert mentions() == 1
        admin(kafka, "delete_topics", [f"moorage.{cell.name}.commands"])
        until(lambda: mentions() == 2, "a log to name it")
        wait_until_writable(cell)
        assert names(cell) == {"before"}


def test_a_lost_ledger_is_not_begun_again_and_its_last_copy_is_kept(kafka, postgres, tmp_path):
    with Cell(tmp_path, kafka, postgres) as cell:
        source, backup = ("--kafka", kafka, "--cell", cell.name), tmp_path / "backup"
        allocator, api = cell.apart()
        create(cell, "backed-up")
        ledgers.moorage("export", *source, "--file", backup)
        create(cell, "later")
        admin(kafka, "delete_topics", [f"moorage.{cell.name}.ledger"])
        assert (allocator.child.wait(60), api.child.wait(60)) == (2, 2)
        again = cell.allocator()
        assert again.child.wait(60) == 2
        for each in allocator, again:
            assert f"topic moorage.{cell.name}.ledger has been deleted" in each.output()

        ledgers.moorage("import", *source, "--file", backup)
        refused = attempt("rebuild", *source, "--postgres", postgres)
        assert (refused.returncode, "the last copy" in refused.stderr) == (2, True)
        assert query(postgres, "SELECT 1 FROM objects WHERE name = 'later'", cell=cell.name)
        ledgers.moorage("rebuild", *source, "--postgres", postgres, "--discard-history")
        cell.apart()
        wait_until_writable(cell)
        assert "backed-up" in names(cell)


@pytest.mark.parametrize("on_kafka", [False, True], ids=["embedded", "kafka"])
def test_an_unfinished_import_is_not_served(kafka, postgres, tmp_path, on_kafka):
    records = Core(*map(config_map, "abcd")).records
    file = ledgers.write(tmp_path / "ledger", records)
    with Cell(tmp_path, *(kafka, postgres) * on_kafka) as cell:
        target = ("--kafka", kafka, "--cell", cell.name) if on_kafka else ("--data", cell.data)
        killed = [sys.executable, "-c", KILLED_AT_THE_THIRD_RECORD, "import", *target]
        early = cell.claim_api() if on_kafka else None
        assert subprocess.run([*map(str, killed), "--file", file]).returncode == 9
        assert not early or early.child.wait(60) == 2
        stores = ("--kafka", kafka, "--postgres", postgres, "--cell", cell.name) * on_kafka
        refused = attempt("up", *stores, "--data", cell.data, "--port", cell.port, "--no-agent")
        assert (refused.returncode, "run `moorage import` again" in refused.stderr) == (2, True)
        ledgers.moorage("import", *target, "--file", file)
        cell.up("--no-agent")
        assert names(cell) == set("abcd")


def test_a_broker_that_makes_topics_on_demand_and_compresses_them(postgres, tmp_path):
    port = free_port()
    eager = {"auto.create.topics.enable": "true", "num.partitions": 3, "compression.type": "lz4"}
    with (
        servers.kafka_broker(port, lambda settings: settings | eager),
        Cell(tmp_path, kafka := f"127.0.0.1:{port}", postgres) as cell,
    ):
        with pytest.raises(OutcomeUnknown, match=f"topic moorage.{cell.name}.topology"):
            send(kafka, cell.name, "topology", b"{}")  # as an agent that starts first would
        assert admin(kafka, "list_topics") == []
        allocator, _ = cell.apart()
        create(cell, "readable")
        assert "the loss of one broker can lose decisions" in allocator.log.read_text()


def test_claim_api_starts_without_the_right_to_read_snapshots(postgres, tmp_path):
    port = free_port()
    guarded = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with (
        servers.kafka_broker(port, lambda settings: settings | guarded),
        Cell(tmp_path, kafka := f"127.0.0.1:{port}", postgres) as cell,
    ):
        file = ledgers.write(tmp_path / "ledger", Core(config_map("a")).records)
        ledgers.moorage("import", "--kafka", kafka, "--cell", cell.name, "--file", file)
        topic, literal, describe, allow = 2, 3, 8, 3  # as Kafka's protocol numbers them
        name = f"moorage.{cell.name}.snapshots"
        only_describe = CreateAclsRequest(topic, name, literal, "User:*", "*", describe, allow)
        admin(kafka, "_send_request", only_describe)
        api = cell.claim_api()
        assert names(cell) == {"a"}
        assert "goes on without snapshots" in api.log.read_text()


def test_the_size_of_a_record_follows_what_kafka_takes(kafka, postgres, tmp_path):
    (config := tmp_path / "kafka.yaml").write_text("maxMessageBytes: 8388608")
    with Cell(tmp_path, kafka, postgres) as cell:
        assert cell.up("--no-agent", "--kafka-config", config).stop() == 0
        [(settings,)] = query(
            postgres, "SELECT body FROM object_versions WHERE kind = 'Settings'", cell=cell.name
        )
        assert json.loads(settings)["maxRecordBytes"] == 7 * 2**20
        unaware = cell.allocator()
        assert unaware.child.wait(60) == 2
        assert "a lower maxMessageBytes" in unaware.output()


def test_two_cells_stay_apart_behind_pgbouncer(kafka, postgres, tmp_path):
    with servers.pgbouncer(postgres) as pooled:
        for name in "one", "two":
            (tmp_path / name).mkdir()
            with Cell(tmp_path / name, kafka, pooled) as cell:
                cell.up("--no-agent")
                create(cell, name)
                source = "--kafka", kafka, "--cell", cell.name
                ledgers.moorage("rebuild", *source, "--postgres", pooled)
                wait_until_writable(cell)
                assert names(cell) == {name}
    assert query(postgres, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
