"""Real drivers' manifests, scheduled by kube-scheduler through Moorage."""

import re

import pytest

from tests.infra.cell import scheduled
from tests.infra.cluster import Site, consumers
from tests.infra.processes import until
from tests.integration.cluster.manifests import apply, results
from tests.support import objects
from tests.support.data import shared

WORKER = "dra-example-driver-cluster-worker"


@pytest.fixture(scope="module")
def example_node(cluster):
    folder = shared("manifests/dra-example-driver")
    cluster.kube.create(objects.node(WORKER, cpu="64", memory="1Ti", pods="110"))
    apply(cluster.kube, folder / "deviceclass.yaml", folder / "resourceslice.yaml")
    return folder / "workloads"


@pytest.fixture
def run(cluster, example_node):
    """Applies workloads by pattern, and waits until their pods are bound."""
    started = []

    def run(pattern, wait=True):
        pods = apply(cluster.kube, *sorted(example_node.glob(f"{pattern}.yaml")))
        started.extend(pods)
        assert not wait or {cluster.kube.bound(*pod) for pod in pods} == {WORKER}
        return pods

    yield run
    for pod in started:
        cluster.kube.delete("Pod", *pod)
    cluster.wait_until_agreed()


def test_the_basic_workloads_fill_the_node_and_a_deleted_pod_makes_room(cluster, kube, run):
    pods = run("basic-*")
    devices = {pod: [result["device"] for result in results(kube, pod)] for pod in pods}
    by_workload = {}
    for (_, namespace), own in devices.items():
        by_workload.setdefault(namespace, []).append(own)
    assert len(pods) == 7
    assert {device for own in devices.values() for device in own} == {f"gpu-{i}" for i in range(8)}
    assert {name: [len(own) for own in each] for name, each in by_workload.items()} == {
        "basic-multiple-requests": [2],
        "basic-resourceclaim-opaque-config": [2],
        "basic-resourceclaimtemplate": [1, 1],
        "basic-shared-claim-across-containers": [1],
        "basic-shared-claim-across-pods": [1, 1],
    }
    [shared_claim] = kube.items("ResourceClaim", "basic-shared-claim-across-pods")
    assert len(consumers(shared_claim)) == 2
    [configured] = kube.items("ResourceClaim", "basic-resourceclaim-opaque-config")
    entries = configured["status"]["allocation"]["devices"]["config"]
    assert [(e["requests"], e["opaque"]["parameters"]["sharing"]["strategy"]) for e in entries] == [
        (["ts-gpu"], "TimeSlicing"),
        (["sp-gpu"], "SpacePartitioning"),
    ]

    [admin] = run("admin-access")
    assert [result["adminAccess"] for result in results(kube, admin)] == [True] * 8

    [late] = run("cel-selector", wait=False)
    assert "refusal by Moorage" in kube.refused(*late, saying="Held by another team")
    leaving = "pod0", "basic-resourceclaimtemplate"
    kube.delete("Pod", *leaving)
    assert kube.bound(*late) == WORKER
    assert [result["device"] for result in results(kube, late)] == devices[leaving]
    cluster.wait_until_agreed()


def test_the_first_alternative_that_can_be_met_is_taken(kube, run):
    pods = run("prioritized-alternatives")
    assert {pod[0]: [result["request"] for result in results(kube, pod)] for pod in pods} == {
        "pod0": ["gpu/older-gpu"],
        "pod1": ["gpu/latest-gpu"],
    }


def test_each_gpu_gets_the_nic_of_its_pcie_root_until_the_nics_run_out(cluster, kube):
    folder = shared("manifests/dranet/aws-p4d")
    kube.create(objects.node("p4d-node-0", cpu="96", memory="1Ti", pods="110"))
    apply(kube, *folder.glob("device-class*"), *folder.glob("resource*.yaml"))
    pods = apply(kube, folder / "pods.yaml")

    def outcomes():
        conditions = {pod: scheduled(kube.get("Pod", *pod)) for pod in pods}
        bound = [pod for pod in pods if conditions[pod].get("status") == "True"]
        return len(bound) == 4 and bound

    bound = until(outcomes, "four pods to be bound")
    roots = {"10": (0, 1), "20": (2, 3), "90": (4, 5), "a0": (6, 7)}
    for pod in bound:
        given = {result["request"]: result["device"] for result in results(kube, pod)}
        assert int(given["gpu"].removeprefix("gpu-")) in roots.pop(given["efa"].split("-")[2])
        assert (
            kube.get("Pod", *pod)["metadata"]["annotations"]["moorage.dev/aligned"] == "pcie-root"
        )
    [last] = set(pods) - set(bound)
    assert "request efa" in kube.refused(*last, saying="Held by")
    cluster.wait_until_agreed()
    kube.delete("Pod")


# Last, because it leaves its 400 pods behind.
def test_400_pods_at_once_get_300_devices_and_none_twice(cluster, kube):
    site = Site(kube)
    site.nodes(30, devices=10)
    binds = 'moorage_extender_verb_seconds_count{verb="bind"}'
    before, logged = cluster.metric(binds), len(cluster.extender.log.read_text())
    kube.create_at_once([site.manifest(f"pod-{index}") for index in range(400)])
    until(lambda: cluster.metric(binds) >= before + 300, "300 binds", 180)

    def settled():
        states = [scheduled(pod) for pod in kube.items("Pod", site.name)]
        bound = sum(each.get("status") == "True" for each in states)
        refused = sum("refusal by Moorage" in each.get("message", "") for each in states)
        return (bound, refused) == (300, 100)

    until(settled, "300 pods to be bound and 100 refused", 180)
    cluster.wait_until_agreed()
    held = site.held()
    assert len(held) == len(set(held)) == 300
    # No bind failed because two pods chose the same device. On a busy machine some come too late,
    # and one that the allocator records after its time is up can be in the way of one other.
    calls = cluster.metric(binds) - before
    failed = re.findall(r"cannot bind (.*)", cluster.extender.log.read_text()[logged:])
    assert calls == 300 + len(failed)
    late = "s behind the cluster|did not record it within|did not answer within"
    clashes = [why for why in failed if not re.search(late, why)]
    assert len(clashes) <= sum("did not record it within" in why for why in failed), clashes

    verified = cluster.cell.start(
        "replay", "--verify", "--kafka", cluster.cell.kafka, "--cell", cluster.cell.name
    )
    assert verified.child.wait() == 0, verified.tail()
