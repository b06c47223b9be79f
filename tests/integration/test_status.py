"""`status`, `usage`, `history` and `explain` on a cell of 60 nodes that two teams share."""

import json
import subprocess

import pytest

from tests.infra.cell import MOORAGE, Cell, token_of
from tests.support import objects

PLUGIN = "nvidia.com/gpu"
QOS = {"podQoSResources": [{"name": "net", "classes": [{"name": "fast", "capacity": 2}]}]}


def fleet():
    yield objects.device_class()
    for number in range(60):
        node = objects.node(f"node-{number:02}", cpu="8")
        node["status"]["qosResources"] = QOS
        yield from (node, objects.gpus(f"node-{number:02}", 4))
    yield objects.node("old", **{PLUGIN: "8"})
    yield objects.gpus("only-a-slice", 2)
    for team in ("ours", "rivals"):
        yield objects.template(namespace=team)
        fast = [{"name": "net", "class": "fast"}]
        yield objects.pod(
            f"{team}-a", "one-gpu", namespace=team, nodeName="node-00", qosResources=fast
        )
    plugin = objects.pod("rivals-b", namespace="rivals", requests={PLUGIN: "3"})
    plugin["spec"]["containers"][0]["resources"]["limits"] = {PLUGIN: "3"}
    yield plugin
    yield objects.pod("rivals-c", "one-gpu", namespace="rivals", nodeName="node-59")


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def cell(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("status")
    (folder / "fleet.json").write_text(json.dumps(list(fleet())))
    names = ("kafka", "postgres") if request.param == "kafka" else ()
    with Cell(folder, *map(request.getfixturevalue, names)) as cell:
        cell.admit([{"name": "ours", "role": "tenant", "namespaces": ["ours"]}])
        cell.up("--no-agent", "-f", folder / "fleet.json")
        for name in ("ours-a", "rivals-a", "rivals-b", "rivals-c"):
            cell.wait_until_placed(name, name.partition("-")[0])
        cell.http("DELETE", "/apis/resource.k8s.io/v1/resourceslices/node-59-gpus")
        admins = (cell.data / "token").read_text()
        (folder / "ours").write_text(cell.kubeconfig.read_text().replace(admins, token_of("ours")))
        yield cell


def as_tenant(cell, *words, status=0):
    command = [*MOORAGE, *words, "--kubeconfig", str(cell.folder / "ours")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr * bool(status)


def test_status_is_short_and_has_totals_plugins_qos_classes_and_what_is_unpublished(cell):
    lines = [" ".join(line.split()) for line in cell.moorage("status").stdout.splitlines()]
    assert [line for line in lines if line and line.upper() != line] == [
        f"{PLUGIN} 8 3 5 5",
        "gpu 238 2 236 236",
        "gpu node-59 gpu-0",
        "net fast 60 nodes 120 2 118",
        "Nodes: 62, of which 59 wholly free. --all-nodes lists each.",
        "Pods: 4 placed, 0 waiting.",
    ]
    assert cell.moorage("status", "--all-nodes").stdout.count("node-07") == 2


def test_the_totals_are_those_of_the_audit(cell):
    status, audit = (json.loads(cell.moorage(c, "-o", "json").stdout) for c in ("status", "audit"))
    for field in ("classes", "nodes", "wholeNodesFree"):
        assert status[field] == audit[field]
    row = {"deviceClass": "gpu", "node": "node-00", "total": 4, "used": 2, "free": 2}
    assert status["devices"][0] == row


@pytest.mark.parametrize("flags", [(), ("-n", "ours")])
def test_a_tenant_gets_the_same_counts_and_its_own_pods(cell, flags):
    admins = json.loads(cell.moorage("status", "-n", "ours", "-o", "json").stdout)
    told = as_tenant(cell, "status", *flags, "-o", "json")
    assert json.loads(told) == admins
    assert admins["pods"] == {"placed": 1, "waiting": 0}
    assert "rivals" not in told


def test_a_tenant_sees_nothing_of_another_team(cell):
    assert "cannot list" in as_tenant(cell, "status", "-n", "rivals", status=2)
    assert "only its own" in as_tenant(cell, "history", "-n", "rivals", status=2)
    assert "only its own" in as_tenant(cell, "history", "gang/x", "-n", "rivals", status=2)
    for words in (
        "usage",
        "history",
        "explain node node-00 -n ours",
        "explain device node-00/gpu-0 -n ours",
    ):
        told = as_tenant(cell, *words.split())
        assert "rivals" not in told
        assert "ours" in told or "device" in words
    assert PLUGIN not in as_tenant(cell, "usage", "--by", "class")


def test_the_cell_and_its_ledger_give_the_same_answers(cell):
    ledger = ["--kafka", cell.kafka, "--cell", cell.name] if cell.kafka else ["--data", cell.data]
    last = cell.get("/api/v1/pods")["metadata"]["resourceVersion"]
    for words in (
        f"usage --until {last} -o json",
        f"history --since 100 --until {last} -n rivals",
        "history gang/none --since 1",
        "explain node node-00",
    ):
        asked = cell.moorage(*words.split())
        assert asked.returncode == 0, asked.stderr
        read = subprocess.run([*MOORAGE, *words.split(), *ledger], capture_output=True, text=True)
        assert read.stdout == asked.stdout
