"""Each folder here holds what one release stored. None of them is ever made anew."""

import asyncio
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import asyncpg
import pytest

from moorage_client import Client
from moorage_driver import Device, NodePlugin, _preparer
from moorage_service import snapshots
from moorage_store.sqlite import EmbeddedFile
from tests.infra.cell import Cell
from tests.infra.sql import query
from tests.support import ledgers, objects, tally

HERE = Path(__file__).parent
RELEASES = sorted(each.parent for each in HERE.glob("*/moorage.db.gz"))
EXPORTS = sorted(HERE.glob("*/*.ledger"))
# The first folder is from before releases kept more than exports and an embedded file.
COMPLETE = [folder for folder in RELEASES if folder.name != "format-1"]
DRIVER = "widget.example.com"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=COMPLETE, ids=lambda folder: folder.name)
def complete(request):
    return request.param


def named(file):
    return f"{file.parent.name}/{file.stem}"


def state(release, mode):
    return json.loads(gzip.decompress((release / f"{mode}.json.gz").read_bytes()))


def test_no_release_has_been_dropped():
    assert {"format-1", "e57a0e7"} <= {each.name for each in RELEASES}


@pytest.mark.parametrize("file", EXPORTS, ids=named)
def test_an_export_opens_and_folds_to_the_same_objects(file):
    folded = json.loads(ledgers.moorage("replay", "--file", file, "-o", "json"))["items"]
    assert folded == state(file.parent, file.name.partition(".")[0])


@pytest.mark.parametrize("file", sorted(HERE.glob("format-1/*.ledger")), ids=named)
def test_an_export_of_the_first_rules_keeps_the_invariants(file):
    assert "every decision keeps" in ledgers.moorage("replay", "--file", file, "--verify")


@pytest.mark.parametrize("file", sorted(HERE.glob("e57a0e7/*.ledger")), ids=named)
def test_every_decision_of_the_first_release_comes_out_the_same(file):
    *_, kept, same = ledgers.moorage("replay", "--file", file, "--verify").splitlines()
    assert "every decision keeps" in kept
    assert same.endswith("come out as recorded.")


@pytest.mark.parametrize("mode", ["standalone", "in-cluster"])
def test_the_facts_add_up_to_the_devices_that_are_held(release, mode):
    lines = ledgers.moorage("facts", "--file", release / f"{mode}.ledger").splitlines()
    tally.check_adds_up(lines, state(release, mode))


@pytest.mark.parametrize("mode", ["standalone", "in-cluster"])
def test_the_facts_tell_of_gangs_and_preemptions_also_after_a_snapshot(complete, mode):
    whole, part = (
        ledgers.moorage("facts", "--file", complete / f"{name}.ledger")
        for name in (mode, f"{mode}.part")
    )
    assert '"gang-placed.v1"' in whole
    assert '"pod-preempted.v1"' in whole
    assert whole.endswith(part)


@pytest.mark.anyio
async def test_the_snapshot_in_the_embedded_file_is_used(complete, tmp_path):
    path = tmp_path / "moorage.db"
    path.write_bytes(gzip.decompress((complete / "moorage.db.gz").read_bytes()))
    async with EmbeddedFile(path) as file:
        loaded = await snapshots.load(file.log)
    entries = sorted(loaded.state.objects.values(), key=lambda entry: entry.created)
    assert [entry.document() for entry in entries] == state(complete, "standalone")


def test_the_postgres_dump_is_served_and_written_on(complete, kafka, postgres, tmp_path):
    async def restore():
        connection = await asyncpg.connect(postgres)
        await connection.execute(dump)
        await connection.close()

    def held():
        sql = "SELECT pool, device FROM allocations WHERE released_seq IS NULL"
        return sorted(query(postgres, sql, cell=cell.name))

    dump = gzip.decompress((complete / "postgres.sql.gz").read_bytes()).decode()
    asyncio.run(restore())
    expected = state(complete, "standalone")
    pods = [each for each in expected if each["kind"] == "Pod"]
    with Cell(tmp_path, kafka, postgres) as cell:
        cell.name = complete.name
        source = "--kafka", kafka, "--cell", cell.name
        ledgers.moorage("import", *source, "--file", complete / "standalone.ledger")
        assert held() == objects.held(e for e in expected if e["kind"] == "ResourceClaim") != []
        api = cell.claim_api()
        assert cell.items("/api/v1/pods") == sorted(pods, key=lambda each: each["metadata"]["name"])

        cell.allocator()
        before = held()
        api.wait_for(
            lambda: cell.http("POST", "/api/v1/nodes", objects.node("new")).status in (201, 409),
            "a write",
        )
        for pod in pods:
            cell.http("DELETE", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}")
        api.wait_for(lambda: len(held()) < len(before), "the release's rows to be closed")
        claims = "/apis/resource.k8s.io/v1/resourceclaims"
        api.wait_for(lambda: held() == objects.held(cell.items(claims)), "the tables to agree")


@pytest.mark.anyio
async def test_a_drivers_checkpoint_is_read_and_its_claim_unprepared(
    complete, tmp_path, monkeypatch
):
    async def unprepare(claim, prepared):
        undone.append((claim, prepared))
        is_undone.set()

    async def serve():
        await plugin.serve_standalone(node="node-1")

    undone, is_undone = [], anyio.Event()
    state_dir = shutil.copytree(complete / "checkpoint", tmp_path / "state")
    (record,) = (state_dir / DRIVER).glob("*.json")
    # As after an upgrade in place: the machine has not been restarted since.
    monkeypatch.setattr(_preparer, "boot_id", lambda: json.loads(record.read_text())["boot_id"])
    with Cell(tmp_path) as cell:
        cell.up("--no-agent")
        async with Client(cell.kubeconfig) as client, anyio.create_task_group() as tasks:
            folders = {"state_dir": state_dir, "cdi_dir": cell.cdi}
            plugin = NodePlugin(DRIVER, client, prepare=None, unprepare=unprepare, **folders)
            ((claim, prepared),) = plugin.prepared
            tasks.start_soon(serve)
            await is_undone.wait()
            tasks.cancel_scope.cancel()
    device = Device(request="one", pool="node-1", name="widget-0", config=({"speed": "high"},))
    assert (claim.devices, prepared.state) == ((device,), {"slot": 7})
    assert prepared.requests["one"].env == {"POOL": "node-1"}
    assert undone == [(claim, prepared)]


def test_a_program_on_the_client_and_the_driver_kit_still_runs(complete, tmp_path):
    with Cell(tmp_path) as cell:
        cell.up("--no-agent")
        command = [sys.executable, complete / "program.py", cell.kubeconfig, tmp_path / "driver"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "All is as it was.\n"), done.stderr


def test_the_embedded_file_keeps_its_history_and_takes_more(release, tmp_path):
    with Cell(tmp_path) as cell:
        cell.data.mkdir()
        database = gzip.decompress((release / "moorage.db.gz").read_bytes())
        (cell.data / "moorage.db").write_bytes(database)
        cell.up("--no-agent")
        expected = state(release, "standalone")
        last = max(int(each["metadata"]["resourceVersion"]) for each in expected)
        then = f"/api/v1/pods?resourceVersion={last}&resourceVersionMatch=Exact"
        pods = [each for each in expected if each["kind"] == "Pod"]
        assert cell.items(then) == sorted(pods, key=lambda each: each["metadata"]["name"])
        cell.kubectl("create", "-f", "-", stdin=objects.node("another"))
    assert "every decision keeps" in ledgers.moorage("replay", "--data", cell.data, "--verify")


def test_a_cell_that_a_custom_object_had_stopped_starts_again(tmp_path):
    """Its ledger has an object with `spec: {nodeName: 5}`, which its read models never took."""
    stuck = Path(__file__).parent / "format-1/stuck.db.gz"
    with Cell(tmp_path) as cell:
        cell.data.mkdir()
        (cell.data / "moorage.db").write_bytes(gzip.decompress(stuck.read_bytes()))
        cell.up("--no-agent")
        (widget,) = cell.items("/apis/example.com/v1alpha1/widget")
        assert widget["spec"] == {"nodeName": 5}
        assert cell.http("POST", "/api/v1/nodes", objects.node("another")).status == 201
    ledgers.moorage("rebuild", "--data", cell.data)
