"""Queues and quotas through the services, on Kafka and Postgres."""

import json
import subprocess
import urllib.request

import pytest

from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port, until
from tests.support import objects
from tests.support.agents import ask, claiming
from tests.support.queues import GPUS, queue
from tests.support.quotas import quota
from tests.support.sysfs import Sysfs

QUEUES = "/apis/moorage.dev/v1alpha1/queues"
PLUGIN, BACKED = "example.com/fpga", "example.com/gpu"


def create(cell, *manifests):
    cell.kubectl("create", "-f", "-", stdin=objects.as_list(*manifests))


def asking(team, numbers, **spec):
    return [objects.pod(f"{team}-{n}", "one-gpu", namespace=team, **spec) for n in numbers]


def ends_at(cell, **gpus):
    """Wait until the claims hold so many GPUs, and the queues' statuses say so."""

    def is_so():
        claims = cell.items("/apis/resource.k8s.io/v1/resourceclaims")
        held = [c["metadata"]["namespace"] for c in claims if "allocation" in c["status"]]
        told = {q["metadata"]["name"]: q["status"].get("used", {}) for q in cell.items(QUEUES)}
        return all(held.count(t) == n == int(told[t].get(GPUS, 0)) for t, n in gpus.items())

    until(is_so, f"the queues to hold {gpus}")


def metrics(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        return response.read().decode().splitlines()


def verify(cell):
    command = [*MOORAGE, "replay", "--verify", "--kafka", cell.kafka, "--cell", cell.name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_is_borrowed_is_taken_back_under_each_leader(tmp_path, kafka, postgres):
    def weigh(name, weight):
        """Only the review, a second later, lets the pods that wait know of this."""
        patch = json.dumps({"spec": {"weight": weight}})
        cell.kubectl("patch", "queue", name, "--type=merge", "-p", patch)

    with Cell(tmp_path, kafka, postgres) as cell:
        first = cell.allocator("--metrics-port", port := free_port())
        cell.claim_api()
        first.wait_for(lambda: cell.items("/api/v1/namespaces"), "a leader")
        fleet = [objects.device_class(), objects.gpus("n0", 8), objects.gpus("n1", 8)]
        for team in "ab":
            fleet += objects.manifest("Namespace", team), objects.template(namespace=team)
        create(cell, *fleet, queue("a", 4), queue("b", 4, weight=3))
        create(cell, *asking("a", range(16), priority=1000))
        ends_at(cell, a=16, b=0)
        create(cell, *asking("b", range(20)))
        ends_at(cell, a=6, b=10)
        labels = f'{{parent="",queue="b",resource="{GPUS}"}}'
        gauges = {"guarantee": 4, "share": 10, "used": 10, "borrowed": 6, "waiting": 10}
        lines = {f"moorage_queue_{name}{labels} {value}.0" for name, value in gauges.items()}
        until(lambda: lines <= set(metrics(port)), "the gauges")
        steps = cell.get("/moorage/v1/history?limit=2000")["steps"]
        assert [step["event"] for step in steps if step["kind"] == "Queue"] == ["created"] * 2

        standby = cell.allocator("--snapshot-every", 1)
        first.stop()
        standby.wait_for(lambda: "saved a snapshot" in standby.output(), "a new leader")
        weigh("b", 7)
        ends_at(cell, a=5, b=11)

        create(cell, *asking("a", range(16, 20)))
        standby.stop()
        last = cell.allocator()
        last.wait_for(
            lambda: "from a snapshot" in last.output() and "leading" in last.output(), "it"
        )
        weigh("a", 7)
        ends_at(cell, a=8, b=8)
        verify(cell)


@pytest.fixture(scope="module")
def cell(tmp_path_factory, kafka, postgres):
    """Its node `host` has 8 CPUs, and `old` has devices of a plugin and of a class."""
    with Cell(tmp_path_factory.mktemp("quotas"), kafka, postgres) as cell:
        cell.up("--root", Sysfs(cell.folder / "host", cores=4), "--node-name", "host")
        old = objects.node("old", memory="64Gi", **{PLUGIN: "4"})
        create(cell, old, objects.device_class(extendedResourceName=BACKED), objects.gpus("old", 4))
        yield cell
        verify(cell)


def requesting(key, amount):
    def manifests(name):
        pod = objects.pod(name, requests={key: amount})
        pod["spec"]["containers"][0]["resources"]["limits"] = {key: amount}
        return [pod]

    return manifests


def two_cpus(name):
    return claiming(name, ask(cpu=2))


def submit(cell, namespace, manifests):
    for each in manifests:
        each["metadata"]["namespace"] = namespace
    create(cell, *manifests)


@pytest.mark.parametrize(
    ("team", "key", "manifests", "shown", "row"),
    [
        ("memory", "memory", requesting("memory", "2Gi"), "2Gi/3Gi", ("bytes", 2**31, 3 * 2**30)),
        ("claimed", "cpu", two_cpus, "2/2500m", ("millicores", 2000, 2500)),
        ("plugin", PLUGIN, requesting(PLUGIN, "2"), "2/3", ("devices", 2, 3)),
        ("class", BACKED, requesting(BACKED, "2"), "2/3", ("devices", 2, 3)),
    ],
    ids=["memory", "claimed", "plugin", "class"],
)
def test_a_quota_has_room_for_one_pod_at_a_time(cell, team, key, manifests, shown, row):
    key = f"requests.{key}"
    limits = quota(namespace=team, hard={key: shown.partition("/")[2]})
    create(cell, objects.manifest("Namespace", team), limits)
    submit(cell, team, manifests("first"))
    cell.wait_until_placed("first", team)
    submit(cell, team, manifests("second"))
    assert f"ResourceQuota team: {key}." in cell.wait_until_waiting("second", team)
    until(lambda: f"{key}: {shown}" in cell.kubectl("get", "quota", "-n", team), "its status")
    (use,) = json.loads(cell.moorage("status", "-n", team, "-o", "json").stdout)["quotas"]
    assert [use[name] for name in ("resource", "unit", "used", "limit")] == [key, *row]
    cell.kubectl("delete", "pod", "first", "-n", team)
    cell.wait_until_placed("second", team)


def test_claimed_cpus_are_a_queues_cpu(cell):
    create(cell, objects.manifest("Namespace", "pinned"), queue("pinned", limit={"cpu": "3"}))
    submit(cell, "pinned", two_cpus("first"))
    cell.wait_until_placed("first", "pinned")
    submit(cell, "pinned", two_cpus("second"))
    assert "limit of queue pinned: requests.cpu." in cell.wait_until_waiting("second", "pinned")

    def used_and_waiting():
        status = cell.get(f"{QUEUES}/pinned")["status"]
        return [status.get(field) for field in ("used", "waiting")]

    until(lambda: used_and_waiting() == [{"requests.cpu": "2"}] * 2, "its status")
