"""The driver kit and the NRI plugin under the real kubelet and containerd."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from moorage_node_agent.nri import claim_variable
from moorage_topology.cpuset import parse_cpuset
from tests.e2e import cpu_driver, node
from tests.infra.processes import Process, until

ALL = os.sched_getaffinity(0)
CPU = max(ALL)
REST = ALL - {CPU}
CLAIMS = [{"name": "cpu", "resourceClaimName": "cpu"}]

pytestmark = pytest.mark.skipif(len(ALL) < 2, reason="pinning needs two CPUs")


class Scene:
    """Does by hand what a scheduler would."""

    def __init__(self, cluster):
        self.kubectl = cluster.kubectl

    def create(self, manifest):
        created = self.kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(manifest))
        return json.loads(created)["metadata"]["uid"]

    def get(self, name):
        return json.loads(self.kubectl("get", name, "-o", "json"))

    def claim(self):
        request = {"name": "cpu", "exactly": {"deviceClassName": "cpu"}}
        return self.create(
            {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceClaim",
                "metadata": {
                    "name": "cpu",
                    "finalizers": ["resource.kubernetes.io/delete-protection"],
                },
                "spec": {"devices": {"requests": [request]}},
            }
        )

    def place(self, name, **options):
        self.create(node.pod(name, nodeName=node.Kubelet.name, **options))

    def place_with_claim(self, name):
        consumer = {
            "resource": "pods",
            "name": name,
            "uid": self.create(node.pod(name, claims=CLAIMS, schedulerName="nobody")),
        }
        result = {"request": "cpu", "driver": cpu_driver.NAME, "pool": "p", "device": f"cpu-{CPU}"}
        status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
        patch = json.dumps({"status": status})
        self.kubectl("patch", "resourceclaim/cpu", "--subresource=status", "-p", patch)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name},
            "target": {"name": node.Kubelet.name},
        }
        self.kubectl("create", "-f", "-", stdin=json.dumps(binding))

    def running(self, name):
        until(lambda: self.get(f"pod/{name}")["status"]["phase"] == "Running", f"{name} to run")

    def inside(self, name, *command):
        return self.kubectl("exec", name, "--", *command)

    def cpus(self, name):
        # Of the container's own process: one that `exec` starts may differ.
        line = self.inside(name, "grep", "Cpus_allowed_list", "/proc/1/status")
        return parse_cpuset(line.split()[1])

    def comes_to_have(self, name, cpus):
        until(lambda: self.cpus(name) == cpus, f"{name} to have CPUs {cpus}")

    def complaint(self, name):
        [status] = self.get(f"pod/{name}")["status"].get("containerStatuses", [{}])
        return status.get("state", {}).get("waiting", {}).get("message")


class Driver(Process):
    @contextmanager
    def rejoining(self, peer):
        self.log.touch()
        before = self.log.read_text().count(f"with the {peer}")
        yield
        self.wait_for(lambda: self.log.read_text().count(f"with the {peer}") > before, peer)

    def start(self):
        # A pod that comes before the driver has registered is not retried for a minute.
        with self.rejoining("runtime"), self.rejoining("kubelet"):
            return super().start()


@pytest.fixture
def driver(cluster, kubelet):
    command = [sys.executable, "-m", cpu_driver.__name__, cluster.kubeconfig]
    with Driver(command, node.LOGS / "driver.log") as driver:
        yield driver


@pytest.fixture
def scene(cluster, driver):
    yield Scene(cluster)
    cluster.kubectl("delete", "pods,resourceclaims", "--all", "--timeout=60s")


def files_of(uid):
    folders = Path("/var/run/cdi"), Path("/var/lib/moorage/drivers", cpu_driver.NAME)
    return [path for folder in folders for path in folder.glob(f"*{uid}*")]


def test_a_claim_takes_its_cpu_from_the_neighbours_until_its_pod_is_deleted(scene):
    scene.place("neighbour")
    scene.running("neighbour")
    assert scene.cpus("neighbour") == ALL

    uid = scene.claim()
    scene.place_with_claim("holder")
    scene.running("holder")
    assert scene.inside("holder", "sh", "-c", f"echo ${claim_variable(uid)}") == f"cpu-{CPU}\n"
    assert scene.cpus("holder") == {CPU}
    assert scene.cpus("neighbour") == REST
    assert len(files_of(uid)) == 2

    scene.place("latecomer")
    scene.running("latecomer")
    assert scene.cpus("latecomer") == REST

    scene.kubectl("delete", "pod/holder")
    scene.comes_to_have("neighbour", ALL)
    scene.comes_to_have("latecomer", ALL)
    until(lambda: not files_of(uid), "the claim to be unprepared")


def test_only_pods_that_the_claim_is_reserved_for_get_its_cpu(scene):
    uid = scene.claim()
    scene.place_with_claim("holder")
    scene.running("holder")

    scene.place("copier", env={claim_variable(uid): f"cpu-{CPU}"})
    assert "is not reserved for this pod" in until(lambda: scene.complaint("copier"), "a refusal")

    scene.place_with_claim("sharer")
    scene.running("sharer")
    assert scene.cpus("sharer") == {CPU}


def test_pinning_is_set_right_after_restarts(scene, driver, containerd, kubelet):
    uid = scene.claim()
    scene.place_with_claim("holder")
    scene.running("holder")

    driver.kill()
    scene.place("unseen")
    scene.running("unseen")
    assert scene.cpus("unseen") == ALL
    driver.start()
    scene.comes_to_have("unseen", REST)
    assert scene.cpus("holder") == {CPU}

    with driver.rejoining("runtime"):
        containerd.restart()
    with driver.rejoining("kubelet"):
        kubelet.restart()
    scene.place("latecomer")
    scene.running("latecomer")
    assert [scene.cpus(name) for name in ("holder", "unseen", "latecomer")] == [{CPU}, REST, REST]

    scene.kubectl("delete", "pod/holder")
    scene.comes_to_have("unseen", ALL)
    until(lambda: not files_of(uid), "the claim to be unprepared")


def test_a_burst_of_neighbours_around_the_holder_all_lose_its_cpu(scene):
    names = [f"neighbour-{number}" for number in range(8)]
    scene.claim()
    for name in names[:4]:
        scene.place(name)
    scene.place_with_claim("holder")
    for name in names[4:]:
        scene.place(name)
    for name in ["holder", *names]:
        scene.running(name)
    assert scene.cpus("holder") == {CPU}
    for name in names:
        scene.comes_to_have(name, REST)


def test_a_block_io_class_reaches_the_container(scene, driver, containerd):
    disks = [path for path in sorted(Path("/dev").iterdir()) if path.is_block_device()]
    if not disks:
        pytest.skip("there is no block device to throttle")
    slow = [{"Devices": [str(disks[0])], "ThrottleReadBps": "50M"}]
    containerd.blockio_file.write_text(json.dumps({"Classes": {"slow": slow}}))
    with driver.rejoining("runtime"):
        containerd.restart()

    scene.place("slow", annotations={cpu_driver.BLOCKIO_ANNOTATION: "slow"})
    scene.running("slow")
    files = "/sys/fs/cgroup/io.max /sys/fs/cgroup/blkio/blkio.throttle.read_bps_device"
    assert "50000000" in scene.inside("slow", "sh", "-c", f"cat {files} || true")
