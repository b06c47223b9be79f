"""The node's agent, and what a user does and sees."""

import os
from contextlib import contextmanager
from pathlib import Path

from moorage_topology import compute
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from tests.e2e import node
from tests.infra.cell import MOORAGE
from tests.infra.processes import Process, until
from tests.support import agents

ALL = os.sched_getaffinity(0)
CLAIMS = [{"name": "cpu", "resourceClaimName": "cpu"}]
KUBELET_DIR = Path("/var/lib/kubelet")


class Agent(Process):
    """At its default paths, which the sandbox has made private."""

    def __init__(self, moorage, containerd, folder):
        self.qos_file = folder / "qos.yaml"
        self.qos_file.touch()
        cell = moorage.cell
        words = ["node-agent", "--cell", cell.name, "--kafka", cell.kafka]
        words += ["--claim-api", cell.kubeconfig, "--kubelet-dir", KUBELET_DIR]
        words += ["--pod-resources-socket", KUBELET_DIR / "pod-resources/kubelet.sock"]
        words += ["--cpuset", format_cpuset(ALL), "--reserved-cpus", min(ALL)]
        words += ["--blockio-config", containerd.blockio_file, "--qos-config", self.qos_file]
        env = {name: value for name, value in os.environ.items() if name != "MOORAGE_CDI_DIR"}
        super().__init__([*MOORAGE, *words], node.LOGS / "agent.log", env=env)

    @contextmanager
    def rejoining(self, peer):
        self.log.touch()
        before = self.log.read_text().count(f"with the {peer}")
        yield
        self.wait_for(lambda: self.log.read_text().count(f"with the {peer}") > before, peer)

    def start(self):
        # A pod that comes before the agent has registered waits for the kubelet's next sync.
        with self.rejoining("runtime"), self.rejoining("kubelet"):
            return super().start()

    @contextmanager
    def away(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def reading(self, root):
        """Have it take this folder for the machine, whose own CPUs a test must not unplug."""
        usual = self.command
        try:
            with self.away():
                self.command = [*usual, "--root", str(root)]
            yield
        finally:
            with self.away():
                self.command = usual


class Scene:
    def __init__(self, moorage):
        self.moorage = moorage
        self.kube = moorage.kube
        self.kubectl = moorage.plane.kubectl

    def wait_for_offer(self):
        until(lambda: self.kube.items("ResourceSlice"), "the agent's slice")
        until(lambda: self.kube.get("DeviceClass", compute.CPU_CLASS), "the agent's class")

    def claim(self):
        """Gives its UID."""
        claim = agents.claim_of("cpu", agents.ask(cpu=1, memory="64Mi"))
        return self.kube.create(claim)["metadata"]["uid"]

    def claimed(self):
        return agents.cpuset(self.kube.get("ResourceClaim", "cpu")).cpus

    def submit(self, name, **options):
        self.kube.create(node.pod(name, schedulerName="moorage", **options))

    def run(self, name, **options):
        self.submit(name, **options)
        self.running(name)

    def running(self, name):
        try:
            until(
                lambda: self.kube.get("Pod", name)["status"]["phase"] == "Running", f"{name} to run"
            )
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.kubectl('describe', 'pod', name)}") from None

    def inside(self, name, *command):
        return self.kubectl("exec", name, "--", *command)

    def cpus(self, name):
        # Of the container's own process: one that `exec` starts may differ.
        line = self.inside(name, "grep", "Cpus_allowed_list", "/proc/1/status")
        return parse_cpuset(line.split()[1])

    def comes_to_have(self, name, cpus):
        until(lambda: self.cpus(name) == cpus, f"{name} to have CPUs {cpus}")

    def container(self, name):
        """The status of the pod's one container."""
        [status] = self.kube.get("Pod", name)["status"].get("containerStatuses", [{}])
        return status

    def complaint(self, name):
        return self.container(name).get("state", {}).get("waiting", {}).get("message")


def files_of(uid):
    folders = Path("/var/run/cdi"), Path("/var/lib/moorage/drivers", compute.DRIVER)
    return [path for folder in folders for path in folder.glob(f"*{uid}*")]
