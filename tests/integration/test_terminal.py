"""Text that a user wrote can neither drive a reader's terminal nor pass for a line of Moorage's."""

import json
import subprocess

import pytest

from tests.infra.cell import MOORAGE, Cell
from tests.support import objects

TEXT = "before\u009b2J\u202e\x1b[31m\r\nFORGED"


def selecting(name, expression):
    claim = objects.claim(name)
    request = claim["spec"]["devices"]["requests"][0]["exactly"]
    request["selectors"] = [{"cel": {"expression": expression}}]
    return [claim, objects.pod(name, claims=[name])]


def manifests():
    """The text is in an error that a selector gives, a dumped condition and a zone's name."""
    dumped = objects.pod("dumped", nodeName="node-1")
    scheduled = {"type": "PodScheduled", "status": "True", "message": TEXT}
    dumped["status"] = {"phase": "Running", "conditions": [scheduled]}
    amounts = {"name": "cpu", "capacity": "4", "allocatable": "4", "available": "4"}
    topology = objects.manifest("NodeResourceTopology", "node-2") | {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "zones": [{"name": TEXT, "type": "Socket", "resources": [amounts]}],
    }
    failing = selecting("failing", f'device.attributes["d"][{json.dumps(TEXT)}] == 1')
    return [objects.device_class(), objects.gpus("node-1", 1), topology, dumped, *failing]


def check(done):
    """Moorage indents all that it quotes, so a line at the margin would pass for its own."""
    shown = done.stdout + done.stderr
    assert "before" in shown, shown
    assert not set("\u009b\u202e\x1b\r") & set(shown)
    assert not any(line.startswith("FORGED") for line in shown.splitlines()), shown


def run(*words):
    """Without newline translation, which would hide a carriage return."""
    done = subprocess.run([*MOORAGE, *map(str, words)], capture_output=True)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("files") / "all.json").write_text(json.dumps(manifests()))
    return path


@pytest.fixture(scope="module")
def cell(file, tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("cell")) as cell:
        cell.up("--no-agent", "-f", file)
        cell.wait_until_waiting("failing")
        yield cell


@pytest.mark.parametrize("form", ["table", "json", "yaml"])
def test_plan(file, form):
    check(run("plan", "-f", file, "-o", form))


@pytest.mark.parametrize(
    "manifest",
    [
        objects.pod(TEXT),
        objects.pod("p", **{TEXT: 1}),
        objects.manifest("Widget", "w") | {"apiVersion": f"example.com/{TEXT}"},
    ],
    ids=["a-fault", "a-note-on-a-field", "a-note-on-a-kind"],
)
def test_what_plan_says_of_a_file(manifest, tmp_path):
    (file := tmp_path / "one.json").write_text(json.dumps(manifest))
    check(run("plan", "-f", file))


@pytest.mark.parametrize(
    "words",
    [
        "explain pod/failing",
        "explain pod/dumped",
        "explain claim/failing",
        "history pod/failing",
        "history pod/failing -o json",
        "history pod/failing -o yaml",
        "status",
        "status -o json",
        "status -o yaml",
    ],
)
def test_a_command_that_asks_a_cell(cell, words):
    check(run(*words.split(), "--kubeconfig", cell.kubeconfig))


def test_what_status_says_of_a_slice_that_is_left_out(tmp_path):
    later = objects.gpus("node-1", 1)
    later["metadata"]["uid"], later["spec"][TEXT] = "from-a-server", 1
    (file := tmp_path / "later.json").write_text(json.dumps([objects.device_class(), later]))
    with Cell(tmp_path) as cell:
        cell.up("--no-agent", "-f", file)
        check(run("status", "--kubeconfig", cell.kubeconfig))
