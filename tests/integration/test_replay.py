"""The ledger as a debugger: history, replay, export, import, rebuild and snapshots."""

import asyncio
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema_rs
import pytest
import zstandard
from aiokafka import AIOKafkaProducer

from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.infra.sql import query
from tests.support import objects, tally
from tests.support.data import ROOT
from tests.support.ledgers import moorage

EXAMPLE = ROOT / "services/moorage_cli/example"
PODS = "/api/v1/namespaces/default/pods"
MAPS = "/api/v1/namespaces/default/configmaps"
SECRET = "hunter2"


def source(cell):
    return ["--kafka", cell.kafka, "--cell", cell.name] if cell.kafka else ["--data", cell.data]


def state(*flags):
    return json.loads(moorage("replay", *flags, "-o", "json"))["items"]


@pytest.fixture(scope="module", params=["kafka", "embedded"])
def cell(request, tmp_path_factory, kafka, postgres):
    """The example, where train-d waited (at the seq `waiting`) until train-a was deleted."""
    servers = (kafka, postgres) if request.param == "kafka" else ()
    with Cell(tmp_path_factory.mktemp("replay"), *servers) as cell:
        cell.up("--no-agent", "-f", EXAMPLE)
        cell.wait_until_waiting("train-d")
        cell.waiting = int(cell.get(PODS)["metadata"]["resourceVersion"])
        cell.http("DELETE", f"{PODS}/train-a")
        cell.wait_until_placed("train-d")
        pod = objects.pod("private")
        pod["spec"]["containers"][0] |= {"args": [SECRET], "env": [{"name": "A", "value": SECRET}]}
        cell.kubectl("apply", "-f", "-", stdin=pod)
        cell.wait_until_placed("private")
        cell.http("POST", MAPS, objects.manifest("ConfigMap", "m") | {"data": {"k": SECRET}})
        cell.http(
            "PUT", f"{MAPS}/m", objects.manifest("ConfigMap", "m") | {"data": {"k": SECRET * 2}}
        )
        yield cell


def test_history_tells_who_did_what_and_what_caused_it(cell):
    told = cell.moorage("history", "pod/train-d").stdout
    assert "system:allocator  waits" in told
    assert "placed on node-1 with gpu.example.com: gpu-2, gpu-3" in told
    assert "Pod default/train-a deleted, by admin" in told

    def summaries(*words):
        return [
            each["summary"]
            for each in json.loads(cell.moorage("history", *words, "-o", "json").stdout)["steps"]
        ]

    assert summaries("pod/train-a")[-1] == "deleted"
    assert summaries("configmap/m") == ["created", "updated data.k"]
    assert [each.split(" ", 1)[1] for each in summaries("device/node-1/gpu-2")] == [
        "allocated for pod train-a",
        "freed",
        "allocated for pod train-d",
    ]
    assert len(summaries("device/gpu.example.com/node-1/gpu-2", "--at", cell.waiting)) == 1
    created, *placed = summaries("node/node-2", "--at", cell.waiting)
    assert (created, len(placed)) == ("created", 2)
    assert cell.moorage("history", "pod/nobody").returncode == 2


def test_explain_at_gives_the_explanation_of_that_moment(cell):
    then, now = (
        cell.moorage("explain", "pod/train-d", "--at", cell.waiting),
        cell.moorage("explain", "pod/train-d", "--at", "0s"),
    )
    assert (then.returncode, now.returncode) == (1, 0)
    assert "pod default/train-a" in then.stdout
    assert cell.moorage("explain", "pod/train-d", "--at", "2020-01-01").returncode == 2


def test_a_past_state_equals_the_apis_and_can_be_planned_on(cell, tmp_path):
    past = state(*source(cell), "--at", cell.waiting)
    listed = cell.items(f"{PODS}?resourceVersion={cell.waiting}&resourceVersionMatch=Exact")
    assert (
        sorted(
            (each for each in past if each["kind"] == "Pod"),
            key=lambda each: each["metadata"]["name"],
        )
        == listed
    )

    dump = json.dumps(objects.as_list(*past))
    assert "train-d waits" in moorage("plan", "-f", "-", stdin=dump, status=1)
    (tmp_path / "node.yaml").write_text(
        (EXAMPLE / "fleet.yaml").read_text().replace("node-2", "node-3")
    )
    assert "node-3" in moorage("plan", "-f", "-", "-f", tmp_path / "node.yaml", stdin=dump)


def test_an_export_replays_and_verifies_with_no_server_also_redacted_and_in_part(cell, tmp_path):
    whole, part = tmp_path / "whole", tmp_path / "part"
    assert "come out as recorded" in moorage("replay", *source(cell), "--verify")
    moorage("export", *source(cell), "--file", whole)
    assert state("--file", whole) == state(*source(cell))

    for flags in ([], ["--since", cell.waiting], ["--since", "0s"]):
        moorage("export", *source(cell), "--file", part, "--redact", *flags)
        assert SECRET.encode() not in zstandard.open(part).read()
        assert len(state("--file", part, "--verify")) == len(state("--file", whole))
    assert "starts later" in moorage("replay", "--file", part, "--at", 3, status=2)
    moorage("import", "--data", tmp_path / "copy", "--file", part)
    assert state("--data", tmp_path / "copy") == state("--file", part)


def test_an_export_follows_a_link_and_refuses_a_range_that_is_not_there(cell, tmp_path):
    (link := tmp_path / "latest").symlink_to(backup := tmp_path / "backup")
    export = "export", *source(cell), "--file", link
    moorage(*export)
    assert link.is_symlink()
    whole = backup.read_bytes()
    assert "--since is after --until" in moorage(*export, "--since", 5, "--until", 3, status=2)
    for flag in ("--since", "--until"):
        assert "the ledger ends at seq" in moorage(*export, flag, 10**9, status=2)
    assert backup.read_bytes() == whole


def test_a_ledger_moves_between_the_embedded_file_and_kafka(cell, tmp_path, kafka, postgres):
    moorage("export", *source(cell), "--file", file := tmp_path / "ledger")
    with Cell(tmp_path, *(() if cell.kafka else (kafka, postgres))) as copy:
        moorage("import", *source(copy), "--file", file)
        assert "Imported 0 events" in moorage("import", *source(copy), "--file", file)
        up = copy.up("--no-agent")
        assert copy.items(PODS) == cell.items(PODS)
        assert copy.http("DELETE", f"{PODS}/train-b").status == 200
        up.stop()
        assert "not empty" in moorage("import", *source(copy), "--file", file, status=2)


def test_facts_keep_their_schema_add_up_and_can_be_resumed(cell):
    lines = moorage("facts", *source(cell)).splitlines()
    schema = jsonschema_rs.validator_for(json.loads((ROOT / "schemas/fact.v1.json").read_text()))
    for line in lines:
        schema.validate(json.loads(line))
    tally.check_adds_up(lines, state(*source(cell)))
    later = [line for line in lines if json.loads(line)["seq"] > cell.waiting]
    assert moorage("facts", *source(cell), "--since", cell.waiting).splitlines() == later
    assert moorage("facts", *source(cell), "--since", "1d").splitlines() == lines
    for flags in ([], ["--follow"]):
        assert "ends at seq" in moorage("facts", *source(cell), "--since", 10**9, *flags, status=2)
    assert "does not grow" in moorage("facts", "--file", "any", "--follow", status=2)


def test_facts_are_followed_as_they_happen(cell):
    follower = cell.start("facts", *source(cell), "--since", cell.waiting, "--follow")
    follower.wait_for(lambda: "pod-gone" in follower.log.read_text(), "the past")
    cell.http("POST", "/api/v1/nodes", objects.node("passing"))
    cell.http("DELETE", "/api/v1/nodes/passing")
    follower.wait_for(lambda: "node-removed" in follower.output(), "the present")
    assert follower.stop() == 0
    assert follower.log.read_text() == moorage("facts", *source(cell), "--since", cell.waiting)


def test_rebuild_mends_the_read_models_while_writes_and_a_watch_go_on(cell):
    path, stop, answers = "/api/v1/namespaces/busy/configmaps", threading.Event(), []
    cell.http("POST", "/api/v1/namespaces", objects.manifest("Namespace", "busy"))
    damage = "DELETE FROM latest_versions WHERE name = 'train-b'"
    if cell.kafka:
        query(cell.postgres, damage, cell=cell.name)
    else:
        with closing(sqlite3.connect(cell.data / "moorage.db")) as file, file:
            file.execute(damage)
    assert cell.http("GET", f"{PODS}/train-b").status == 404

    def write():
        while not stop.wait(0.02) and len(answers) < 1000:
            name = f"m{len(answers)}"
            answers.append(
                (
                    cell.http("POST", path, objects.manifest("ConfigMap", name)).status,
                    cell.http("GET", f"{path}/{name}").status,
                )
            )

    with cell.open("GET", f"{path}?watch=1") as watch, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            until(lambda: answers or writing.done(), "the first write")
            moorage(
                "rebuild", *source(cell), *(["--postgres", cell.postgres] if cell.kafka else [])
            )
        finally:
            stop.set()
        writing.result()
        assert set(answers) == {(201, 200)}
        assert (
            cell.http("POST", path, objects.manifest("ConfigMap", f"m{len(answers)}")).status == 201
        )
        seen = [
            json.loads(watch.readline())["object"]["metadata"]["name"]
            for _ in range(len(answers) + 1)
        ]
    assert seen == [f"m{number}" for number in range(len(answers) + 1)]
    assert cell.http("GET", f"{PODS}/train-b").status == 200


def test_replay_creates_nothing(kafka, tmp_path):
    assert "no cell named" in moorage("replay", "--kafka", kafka, "--cell", "never-made", status=2)
    assert "there is no" in moorage("replay", "--data", tmp_path, status=2)
    assert list(tmp_path.iterdir()) == []


def test_the_allocator_restarts_from_a_snapshot_and_passes_over_a_bad_one(
    kafka, postgres, tmp_path
):
    async def spoil():
        async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
            label = (9).to_bytes(8) + (0).to_bytes(4) + (1).to_bytes(4)
            await producer.send_and_wait(
                f"moorage.{cell.name}.snapshots", label + b"rubbish", b"1-0"
            )

    with Cell(tmp_path, kafka, postgres) as cell:
        first, _ = cell.apart()
        cell.kubectl("create", "-f", EXAMPLE)
        cell.wait_until_waiting("train-d")
        assert first.stop() == 0
        # The cell is at rest, so this one saves once, and is not stopped halfway through another.
        saver = cell.allocator("--snapshot-every", 10)
        saver.wait_for(lambda: "saved a snapshot" in saver.output(), "a snapshot")
        assert saver.stop() == 0
        asyncio.run(spoil())

        again = cell.allocator()
        assert cell.http("DELETE", f"{PODS}/train-a").status == 200
        cell.wait_until_placed("train-d")
        again.wait_for(lambda: "starting from a snapshot" in again.output(), "the good snapshot")
        assert "passed over a snapshot" in again.output()
        assert "come out as recorded" in moorage("replay", *source(cell), "--verify")
