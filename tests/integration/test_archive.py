"""A cell whose ledger is cut: it goes on serving, starts, fails over and is rebuilt."""

import gc
import json
import os
import signal
import subprocess
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from moorage_store.kafka import Connection, KafkaLog
from moorage_store.log import message_at
from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import until
from tests.infra.sql import query
from tests.integration.test_failures import MAPS, config_map, wait_until_writable
from tests.integration.test_replay import EXAMPLE, PODS, source
from tests.integration.test_store_faults import admin, attempt, create, names
from tests.support.ledgers import moorage


def seq(cell):
    return int(cell.get(MAPS)["metadata"]["resourceVersion"])


def archive(cell, before):
    moorage("archive", *source(cell), "--before", before, "--to", cell.folder / "archive")


def wait_until_pruned(cell):
    sql = "SELECT 1 FROM checkpoint WHERE base_seq > 0 AND pruned_seq = base_seq"
    until(lambda: query(cell.postgres, sql, cell=cell.name), "the read models to be pruned")


def first_event(cell, path):
    with cell.open("GET", path) as response:
        return json.loads(response.readline())


@pytest.mark.parametrize("on_kafka", [False, True], ids=["embedded", "kafka"])
def test_a_cell_goes_on_from_its_base_and_its_past_is_in_the_archive(
    kafka, postgres, tmp_path, on_kafka
):
    def steps(*words):
        done = cell.moorage("history", *words, "-o", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["steps"]

    with Cell(tmp_path, *(kafka, postgres) * on_kafka) as cell:
        up, folder = cell.up("--no-agent", "-f", EXAMPLE), ("--archive", tmp_path / "archive")
        cell.wait_until_waiting("train-d")
        old = seq(cell)
        create(cell, "gone")
        cell.http("DELETE", f"{MAPS}/gone")
        base, pods = seq(cell), cell.items(PODS)
        span = "--until", base, "-o", "json"
        used = cell.moorage("usage", *span).stdout
        told = {
            target: steps(target) for target in ("configmap/gone", "pod/train-a", "node/node-1")
        }
        if not on_kafka:
            refused = attempt("archive", *source(cell), "--before", base, "--to", folder[1])
            assert (refused.returncode, "in use" in refused.stderr) == (2, True)
            up.stop()
        archive(cell, base + 1)
        if on_kafka:
            wait_until_pruned(cell)
            up.stop()
        cell.up("--no-agent")

        assert cell.items(PODS) == pods
        cell.http("DELETE", f"{PODS}/train-a")
        cell.wait_until_placed("train-d")
        exact = f"{PODS}?resourceVersionMatch=Exact&resourceVersion="
        assert cell.items(f"{exact}{base}") == pods
        assert cell.http("GET", f"{exact}{old}").status == 410
        watch = f"{PODS}?watch=1&resourceVersion="
        assert first_event(cell, f"{watch}{old}")["object"]["code"] == 410
        assert first_event(cell, f"{watch}{base}")["object"]["metadata"]["name"] == "train-a"
        view = cell.get(f"/moorage/v1/console/view?at={base}")
        assert (view["first"], len(view["tiles"])) == (base, 2)

        assert "add --archive" in cell.moorage("history", "configmap/gone").stderr
        assert "archived" in cell.moorage("explain", "pod/train-d", "--at", old).stderr
        then = cell.moorage("explain", "pod/train-d", "--at", old, *folder)
        assert (then.returncode, "Waiting" in then.stdout) == (1, True)
        assert "archived" in cell.moorage("usage", "--since", old).stderr
        assert attempt("usage", *source(cell), *folder, *span).stdout == used != ""
        assert "gpu" in cell.moorage("usage").stdout
        assert [step["seq"] for step in steps("--since", old, *folder)][:3] == [
            old + 1,
            base,
            base + 1,
        ]
        assert steps("pod/train-a")[0]["seq"] > base
        for target, earlier in told.items():
            assert steps(target, *folder, "--at", base) == earlier
        (tmp_path / "empty").mkdir()
        foreign = cell.moorage("history", "pod/train-a", "--archive", tmp_path / "empty")
        assert (foreign.returncode, "this cell's history" in foreign.stderr) == (2, True)
        whole = steps("pod/train-a", *folder)
        assert (whole[0]["summary"], whole[-1]["summary"]) == ("created", "deleted")
        assert steps("pod/train-a", *folder, "--limit", 2) == whole[-2:]
        assert "come out as recorded" in moorage("replay", *source(cell), *folder, "--verify")


def test_writes_go_on_while_it_is_cut_and_a_standby_that_slept_through_it_takes_over(
    kafka, postgres, tmp_path
):
    with Cell(tmp_path, kafka, postgres) as cell, ThreadPoolExecutor() as threads:
        leader, _ = cell.apart()
        written, command = set(), [*MOORAGE, "archive", *source(cell), "--before", "0s"]
        create(cell, "first")
        run = threads.submit(subprocess.run, [*command, "--to", tmp_path / "archive"], check=True)
        for name in (f"m{number}" for number in count()):
            create(cell, name)
            written.add(name)
            if run.done():
                break
        run.result()

        standby = cell.allocator()
        standby.wait_for(lambda: "starting from a snapshot" in standby.output(), "the base")
        standby.child.send_signal(signal.SIGSTOP)
        for name in "abcd":  # more than the fetches that it has under way can bring
            create(cell, name)
        archive(cell, seq(cell) + 1)
        leader.stop()
        standby.child.send_signal(signal.SIGCONT)
        wait_until_writable(cell)
        assert names(cell) == {"first", *written, *"abcd"}
        moorage("replay", *source(cell), "--archive", tmp_path / "archive", "--verify")


def test_read_models_that_are_behind_the_cut_or_lost_start_from_the_base(kafka, postgres, tmp_path):
    (tmp_path / "other").mkdir()
    with (
        Cell(tmp_path, kafka, postgres) as cell,
        Cell(tmp_path / "other", kafka, postgres) as other,
    ):
        _, api = cell.apart()
        create(cell, "kept", "gone")
        schema = f"moorage_{cell.name.replace('-', '_')}"
        api.stop()
        query(postgres, f"ALTER SCHEMA {schema} RENAME TO {schema}_old")
        api = cell.claim_api()
        until(lambda: names(cell), "new read models")
        cell.http("DELETE", f"{MAPS}/gone")
        create(cell, "later")
        expected = cell.items(MAPS)
        archive(cell, seq(cell) + 1)
        moorage("rebuild", *source(cell), "--postgres", postgres)
        assert until(lambda: names(cell) and cell.items(MAPS), "the rebuilt tables") == expected

        for old in None, f"{schema}_old":
            api.stop()
            query(postgres, f"DROP SCHEMA {schema} CASCADE")
            if old:
                query(postgres, f"ALTER SCHEMA {old} RENAME TO {schema}")
            api = cell.claim_api()
            assert until(lambda: names(cell) and cell.items(MAPS), "the tables") == expected

        # Tables of another history end before the base too, and may be its last copy.
        for service in api, *other.apart():
            service.stop()
        query(postgres, f"DROP SCHEMA {schema} CASCADE")
        query(postgres, f"ALTER SCHEMA moorage_{other.name.replace('-', '_')} RENAME TO {schema}")
        stores = *source(cell), "--postgres", postgres
        refused = attempt("claim-api", *stores, "--data", cell.data, "--port", cell.port)
        assert (refused.returncode, "of another ledger" in refused.stderr) == (2, True)
        assert "the last copy" in moorage("rebuild", *stores, status=2)


def test_a_lost_ledger_is_restored_from_a_backup_that_starts_at_the_base(kafka, postgres, tmp_path):
    with Cell(tmp_path, kafka, postgres) as cell:
        services = cell.apart()
        create(cell, "archived")
        archive(cell, seq(cell) + 1)
        create(cell, "later")
        expected = cell.items(MAPS)
        moorage("export", *source(cell), "--file", tmp_path / "backup")
        for service in services:
            service.stop()
        admin(kafka, "delete_topics", [f"moorage.{cell.name}.base"])
        refused = cell.allocator()
        assert (refused.child.wait(60), "its base is missing" in refused.output()) == (2, True)

        cell.name += "-2"
        moorage("import", *source(cell), "--file", tmp_path / "backup")
        cell.apart()
        assert cell.items(MAPS) == expected
        assert cell.http("POST", MAPS, config_map("new")).status == 201
        archive(cell, seq(cell) + 1)
        wait_until_pruned(cell)
        moorage("replay", *source(cell), "--archive", tmp_path / "archive", "--verify")


def test_a_watch_on_a_replica_that_slept_through_the_cut_misses_nothing_in_silence(
    kafka, postgres, tmp_path
):
    (tmp_path / "other").mkdir()
    with (
        Cell(tmp_path, kafka, postgres) as cell,
        Cell(tmp_path / "other", kafka, postgres) as other,
    ):
        other.name = cell.name
        cell.apart()
        create(cell, "x", "y")
        sleeper = other.claim_api()
        until(lambda: names(other) == {"x", "y"}, "the second replica")
        watch = f"{MAPS}?watch=1&resourceVersion={seq(cell)}"
        with other.open("GET", watch) as response:
            create(cell, "probe")
            assert json.loads(response.readline())["type"] == "ADDED"
            sleeper.child.send_signal(signal.SIGSTOP)
            cell.http("PUT", f"{MAPS}/y", config_map("y") | {"data": {"a": "b"}})
            cell.http("DELETE", f"{MAPS}/x")
            archive(cell, seq(cell) + 1)
            moorage("rebuild", *source(cell), "--postgres", postgres)
            sleeper.child.send_signal(signal.SIGCONT)
            assert [json.loads(line)["type"] for line in response] in ([], ["ERROR"])
        until(lambda: names(other) == {"y"}, "it to serve again")
        assert first_event(other, watch)["object"]["code"] == 410


@pytest.mark.anyio
async def test_a_look_at_the_ledgers_start_keeps_nothing_until_a_full_collection(kafka):
    async with KafkaLog(Connection(kafka), f"test-{uuid.uuid4().hex[:8]}") as log:
        await log.prepare()
        async with log.lead() as writer:
            await writer.commit([os.urandom(1024) for _ in range(2000)], [])
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(10):
                await message_at(log, 0)
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert kept < 10 * 2**20  # half of what was fetched
