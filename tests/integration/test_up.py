"""`moorage up`, and the commands that talk to it."""

import json
import subprocess

import pytest
import yaml

from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import until
from tests.support import objects
from tests.support.data import ROOT, shared

EXAMPLE = ROOT / "services/moorage_cli/example"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("up")) as cell:
        cell.up("--no-agent", "-f", EXAMPLE)
        cell.wait_until_waiting("train-d")
        yield cell


def test_the_demo_ends_with_the_waiting_pod_placed():
    done = subprocess.run([*MOORAGE, "demo"], capture_output=True, text=True)
    states = [
        line.split()[2]
        for line in done.stdout.splitlines()
        if line.startswith("default   ") and "train-d" in line
    ]
    assert (done.returncode, done.stderr, states) == (0, "", ["Waiting", "Placed"])


def test_status_counts_devices_by_class_and_node(example):
    status = json.loads(example.moorage("status", "-o", "json").stdout)
    assert status["pods"] == {"placed": 4, "waiting": 1}
    gpus = [row for row in status["devices"] if row["deviceClass"] == "gpu"]
    assert sorted((row["total"], row["used"], row["free"]) for row in gpus) == [
        (4, 3, 1),
        (4, 4, 0),
    ]
    assert "CLASS" in example.moorage("status").stdout


def test_explain_says_why_and_exits_by_the_answer(example):
    waiting, placed = (example.moorage("explain", f"pod/{name}") for name in ("train-d", "train-a"))
    assert (waiting.returncode, placed.returncode) == (1, 0)
    assert "has 1 free" in waiting.stdout
    assert "nic.example.com: nic-" in placed.stdout
    claim = example.wait_until_placed("train-a")["status"]["resourceClaimStatuses"][0]
    assert (
        "Pod default/train-a"
        in example.moorage("explain", f"claim/{claim['resourceClaimName']}").stdout
    )
    assert example.moorage("explain", "pod/nobody").returncode == 2


def test_a_second_up_on_the_same_folder_is_refused_and_disturbs_nothing(example):
    second = example.start("up", "--data", example.data, "--port", 0)
    assert second.child.wait(60) == 2
    assert "in use by another process" in second.output()
    assert example.kubeconfig.exists()


def test_state_outlives_the_process_and_edited_files_are_taken_in(tmp_path):
    file = tmp_path / "fleet.yaml"

    def write(gpus):
        pods = (objects.pod(name, "one-gpu") for name in "ab")
        file.write_text(
            yaml.safe_dump_all(
                [objects.device_class(), objects.gpus("node-1", gpus), objects.template(), *pods]
            )
        )

    with Cell(tmp_path) as cell:
        write(gpus=1)
        first = cell.up("--no-agent", "-f", file)
        placed = cell.wait_until_placed("a")
        cell.wait_until_waiting("b")
        first.kill()
        assert cell.moorage("status").returncode == 3
        write(gpus=2)
        second = cell.up("--no-agent", "-f", file)
        cell.wait_until_placed("b")
        assert cell.wait_until_placed("a") == placed
        assert second.stop() == 0


def test_a_bad_file_stops_up_before_it_writes_anything(tmp_path):
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump(objects.claim("c", count=-1)))
    with Cell(tmp_path) as cell:
        up = cell.start("up", "--data", cell.data, "-f", EXAMPLE, "-f", tmp_path / "bad.yaml")
        assert up.child.wait(60) == 2
        assert not cell.data.exists()


@pytest.mark.parametrize(
    ("sequence", "outcome"),
    [
        ("pod-noschedule", {"pod-keeps-running": "Placed", "pod-no-schedule": "Waiting"}),
        ("pod-noexecute", {"pod-no-execute": "Waiting"}),
        ("pod-toleration", {"pod-with-toleration": "Placed", "pod-without-toleration": "Waiting"}),
        (
            "configurable-pod-eviction-time",
            {"pod-with-300s-toleration": "Placed", "pod-with-toleration": "Placed"},
        ),
    ],
)
def test_the_example_drivers_taint_sequences(tmp_path, sequence, outcome):
    driver = shared("manifests/dra-example-driver")

    def standings():
        rows = cell.kubectl("get", "pods", "-A", "--no-headers").splitlines()
        return {row.split()[1]: row.split()[2] for row in rows}

    with Cell(tmp_path) as cell:
        cell.up(
            "--no-agent", "-f", driver / "deviceclass.yaml", "-f", driver / "resourceslice.yaml"
        )
        for step in sorted((driver / "taints" / f"device-taint-{sequence}").iterdir()):
            # Upstream left the apiVersion out of one pod.
            items = [
                {"apiVersion": "v1"} | each for each in yaml.safe_load_all(step.read_text()) if each
            ]
            cell.kubectl("apply", "-f", "-", stdin=objects.as_list(*items))
            cell.kubectl(
                "wait",
                "pods",
                "-A",
                "--all",
                "--for=jsonpath={.status.conditions[0].type}",
                check=False,
            )
        until(lambda: standings() == outcome, f"the pods to be {outcome}")


def test_a_restart_takes_in_edits_and_undoes_nothing_that_was_done_in_the_cell(tmp_path):
    file, pods = tmp_path / "fleet.yaml", "/api/v1/namespaces/default/pods"

    def restart(labels, taint, image="example"):
        if running:
            assert running.pop().stop() == 0
        node = objects.node("node-1", labels, {"taints": [{"key": taint, "effect": "NoSchedule"}]})
        edited = objects.pod("edited", containers=[{"name": "main", "image": image}])
        file.write_text(yaml.safe_dump_all([node, objects.pod("deleted"), edited]))
        running.append(cell.up("--no-agent", "-f", file))
        node = cell.get("/api/v1/nodes/node-1")
        images = {
            p["metadata"]["name"]: p["spec"]["containers"][0]["image"] for p in cell.items(pods)
        }
        taints = {each["key"] for each in node["spec"]["taints"]}
        return node["spec"].get("unschedulable"), taints, node["metadata"]["labels"], images

    with Cell(tmp_path) as cell:
        running, old = [], {"edited": "example"}
        restart({"rack": "a"}, "first")
        cell.kubectl("cordon", "node-1")
        cell.kubectl("taint", "node", "node-1", "broken:NoSchedule")
        cell.kubectl("label", "node", "node-1", "by=hand")
        cell.http("DELETE", f"{pods}/deleted")

        same = restart({"rack": "a"}, "first")
        assert same == (True, {"first", "broken"}, {"rack": "a", "by": "hand"}, old)
        changed = restart({"row": "1"}, "second", "new")
        assert changed == (True, {"second", "broken"}, {"row": "1", "by": "hand"}, old)
        cell.http("DELETE", f"{pods}/edited")
        assert restart({"row": "1"}, "second", "new")[3] == {"edited": "new"}

        running.pop().stop()
        for each in cell.data.glob("moorage.db*"):
            each.unlink()
        assert restart({"row": "1"}, "second")[3].keys() == {"deleted", "edited"}
