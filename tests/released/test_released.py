"""Each folder here holds what one release stored. None of them is ever made anew."""

import gzip
import json
from pathlib import Path

import pytest

from tests.infra.cell import Cell
from tests.support import ledgers, objects

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/moorage.db.gz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def state(release, mode):
    return json.loads(gzip.decompress((release / f"{mode}.json.gz").read_bytes()))


def test_the_first_format_is_among_them():
    assert "format-1" in [each.name for each in RELEASES]


@pytest.mark.parametrize("file", ["standalone", "standalone.part", "in-cluster"])
def test_an_export_opens_whole_and_verifies(release, file):
    words = ("replay", "--file", release / f"{file}.ledger", "--verify", "-o", "json")
    assert json.loads(ledgers.moorage(*words))["items"] == state(release, file.partition(".")[0])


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
