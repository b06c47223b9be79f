"""Services killed, stores taken away, and bad records on the streams."""

import asyncio
import http.client
import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import msgspec
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from moorage_schemas.commands import Command, Create, Delete
from moorage_schemas.meta import Key
from moorage_service.clock import now
from tests.infra import servers
from tests.infra.cell import Cell
from tests.infra.processes import free_port, until
from tests.infra.relay import Relay
from tests.infra.sql import query
from tests.support import objects

PODS = "/api/v1/namespaces/default/pods"
MAPS = "/api/v1/namespaces/default/configmaps"
RESOURCES = "/apis/resource.k8s.io/v1"
TABLES = ("object_versions", "latest_versions", "allocations", "reservations", "checkpoint")


def add_fleet(cell, gpus):
    for path, manifest in (
        ("deviceclasses", objects.device_class()),
        ("resourceslices", objects.gpus("node-1", gpus)),
        ("namespaces/default/resourceclaimtemplates", objects.template()),
    ):
        assert cell.http("POST", f"{RESOURCES}/{path}", manifest).status == 201


def config_map(name):
    return objects.manifest("ConfigMap", name, "default")


def wait_until_writable(cell):
    names = (f"probe-{uuid.uuid4().hex}" for _ in itertools.count())
    until(lambda: cell.http("POST", MAPS, config_map(next(names))).status == 201, "a write", 120)


def contents(cell):
    sql = "SELECT t::text FROM {} t ORDER BY 1"
    return {table: query(cell.postgres, sql.format(table), cell=cell.name) for table in TABLES}


class Churn:
    """Clients that create and delete pods, and note what was acknowledged."""

    def __init__(self, cell):
        self.cell, self.stop = cell, threading.Event()
        self.present, self.absent, self.acknowledged = set(), set(), 0

    def run(self, client):
        for number in range(2000):
            if self.stop.is_set():
                return
            name = f"pod-{client}-{number}"
            if self.answer("POST", PODS, objects.pod(name, "one-gpu")) != 201:
                self.stop.wait(0.05)
            elif number % 3 == 0:
                self.present.add(name)
            elif self.answer("DELETE", f"{PODS}/{name}") == 200:
                self.absent.add(name)

    def answer(self, *request):
        try:
            status = self.cell.http(*request).status
        except (OSError, http.client.HTTPException):
            return None
        self.acknowledged += status < 300
        return status

    def go_on(self):
        target = self.acknowledged + 40
        until(lambda: self.acknowledged >= target, "more writes", 120)


def test_kill_9_loses_nothing_and_a_dropped_database_is_rebuilt(kafka, postgres, tmp_path):
    database = f"dropped_{uuid.uuid4().hex[:8]}"
    with Cell(tmp_path, kafka, f"{postgres.rpartition('/')[0]}/{database}") as cell:
        allocator, api = cell.apart()
        add_fleet(cell, 16)
        churn = Churn(cell)
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(churn.run, client) for client in range(4)]
            try:
                for victim in (allocator, api):
                    churn.go_on()
                    victim.kill()
                    victim.start()
                churn.go_on()
            finally:
                churn.stop.set()
        assert [client.result() for client in clients] == [None] * 4

        def settled():
            pods = cell.items(PODS)
            claims = cell.items(f"{RESOURCES}/resourceclaims")
            placed = sum("nodeName" in pod["spec"] for pod in pods)
            return len(claims) == len(pods) and placed == len(objects.held(claims)) == min(
                16, len(pods)
            )

        wait_until_writable(cell)  # so every command that was in doubt has been decided
        until(settled, "every free device to be given out")
        names = {pod["metadata"]["name"] for pod in cell.items(PODS)}
        assert churn.present <= names
        assert churn.absent
        assert not churn.absent & names
        overlaps = """SELECT a.device FROM allocations a JOIN allocations b
            ON a.device = b.device AND a.claim_uid <> b.claim_uid
            AND a.allocated_seq <= b.allocated_seq
            AND b.allocated_seq < coalesce(a.released_seq, 1e18)"""
        assert query(cell.postgres, overlaps, cell=cell.name) == []

        assert allocator.stop() == 0
        assert api.stop() == 0
        cell.claim_api()
        before, listed = contents(cell), cell.items(PODS)
        assert len(before["allocations"]) >= 16
        query(postgres, f"DROP DATABASE {database} WITH (FORCE)")

        def served_again():
            answer = cell.http("GET", PODS)
            assert answer.status == 503 or answer.body["items"] == listed  # never the past
            return answer.status == 200

        until(served_again, "the read models to be rebuilt")
        assert contents(cell) == before


def test_without_postgres_requests_are_refused_in_time(kafka, postgres, tmp_path):
    port = urlsplit(postgres).port
    with (
        Relay(port) as relay,
        Cell(tmp_path, kafka, postgres.replace(str(port), str(relay.port))) as cell,
    ):
        cell.apart("--request-timeout", "2")

        relay.state = "frozen"
        assert cell.http("GET", MAPS).status == 504
        in_doubt = cell.http("POST", MAPS, config_map("in-doubt"))
        assert in_doubt.status == 504
        assert "outcome is unknown" in in_doubt.body["message"]

        relay.state = "refusing"
        until(lambda: cell.http("GET", "/readyz").status == 503, "the outage to be noticed")
        refused = cell.http("POST", MAPS, config_map("refused"))
        assert refused.status == 503
        assert "Postgres" in refused.body["message"]

        relay.state = "open"
        wait_until_writable(cell)
        assert cell.http("GET", f"{MAPS}/in-doubt").status == 200
        assert cell.http("GET", f"{MAPS}/refused").status == 404


def test_without_kafka_writes_fail_in_time_and_reads_go_on(postgres, tmp_path):
    port = free_port()
    with (
        servers.kafka_broker(port) as broker,
        Cell(tmp_path, f"127.0.0.1:{port}", postgres) as cell,
    ):
        cell.apart("--request-timeout", "2")
        wait_until_writable(cell)
        before = cell.items(MAPS)

        broker.kill()
        answer = cell.http("POST", MAPS, config_map("in-doubt"))
        assert (answer.status, "outcome is unknown" in answer.body["message"]) in (
            (504, True),
            (503, False),
        )
        assert cell.items(MAPS) == before

        broker.start()
        wait_until_writable(cell)
        assert all(each in cell.items(MAPS) for each in before)


def test_unreadable_repeated_and_undecidable_inputs_do_not_stop_the_stream(
    kafka, postgres, tmp_path
):
    def command(name, action):
        return msgspec.json.encode(Command(name, "test", now(), action))

    def creating(manifest):
        key = Key(manifest["kind"], "default", manifest["metadata"]["name"])
        return Create(key, msgspec.Raw(msgspec.json.encode(manifest)))

    once = command("once", creating(config_map("once")))
    too_early = command("too-early", Delete(Key("ConfigMap", "default", "kept")))
    stale = Command("stale", "test", now() - 11 * 60 * 1000, creating(config_map("stale")))
    broken = objects.node("broken", cpu="lots")
    inputs = [
        b"\xff not JSON",
        b'{"id": "no action"}',
        once,
        command("gone", Delete(Key("ConfigMap", "default", "once"))),
        once,
        msgspec.json.encode(stale),
        too_early,
        command("kept", creating(config_map("kept"))),
        too_early,
        command("unknown-kind", creating(config_map("x") | {"kind": "Gadget"})),
        command(
            "poison", Create(Key("Node", "", "broken"), msgspec.Raw(msgspec.json.encode(broken)))
        ),
    ]

    async def send(topic):
        async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
            for payload in inputs:
                await producer.send_and_wait(topic, payload)

    with Cell(tmp_path, kafka, postgres) as cell:
        cell.apart()
        asyncio.run(send(f"moorage.{cell.name}.commands"))
        wait_until_writable(cell)
        names = {each["metadata"]["name"] for each in cell.items(MAPS)}
        assert {name for name in names if not name.startswith("probe")} == {"kept"}
        assert cell.items("/api/v1/nodes") == []


@pytest.mark.parametrize(
    ("partitions", "settings", "complaint"),
    [
        (1, {}, "retention.ms=604800000"),
        (1, {"retention.ms": "-1", "cleanup.policy": "compact"}, "cleanup.policy=compact"),
        (2, {"retention.ms": "-1"}, "2 partitions"),
        (1, {"retention.ms": "-1", "compression.type": "lz4"}, "compression.type=lz4"),
    ],
)
def test_a_ledger_topic_that_could_lose_records_is_refused(
    kafka, tmp_path, partitions, settings, complaint
):
    async def create(name):
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await admin.start()
        await admin.create_topics([NewTopic(name, partitions, 1, topic_configs=settings)])
        await admin.close()

    with Cell(tmp_path, kafka) as cell:
        asyncio.run(create(f"moorage.{cell.name}.ledger"))
        allocator = cell.allocator()
        assert allocator.child.wait(60) == 2
        assert complaint in allocator.output()


def test_read_models_of_another_ledger_are_refused_and_kept(kafka, postgres, tmp_path):
    with Cell(tmp_path, kafka, postgres) as cell:
        assert cell.up("--no-agent").stop() == 0
        schema, other = (f"moorage_{cell.name.replace('-', '_')}{end}" for end in ("", "x"))
        query(postgres, f"ALTER SCHEMA {schema} RENAME TO {other}")
        stores = "--kafka", kafka, "--postgres", postgres, "--cell", f"{cell.name}x"
        api = cell.start("claim-api", *stores, "--data", cell.data, "--port", 0)
        assert api.child.wait(60) == 2
        assert "another ledger" in api.output()
        assert query(postgres, f"SELECT name FROM {other}.objects") == [("default",)]
