"""Standalone: `moorage up` prepares a claim, and `podman run --device` is pinned by it."""

import os
import subprocess
from pathlib import Path

import pytest

from moorage_node_agent.nri import claim_variable
from tests.e2e import images, node, programs
from tests.e2e.scene import ALL
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.support import agents

CDI = Path("/var/run/cdi")


@pytest.fixture
def podman(tmp_path):
    files = programs.debian(programs.PODMAN_PACKAGES)
    libraries = ":".join(map(str, files.glob("**/lib/*-linux-gnu")))
    conf = tmp_path / "containers.conf"
    conf.write_text(
        f'[containers]\ndefault_ulimits = []\n[engine]\nconmon_env_vars = ["PATH=/usr/bin:/bin", '
        f'"LD_LIBRARY_PATH={libraries}"]\nevents_logger = "none"\ncgroup_manager = "cgroupfs"\n'
    )
    (policy := tmp_path / "policy.json").write_text(
        '{"default":[{"type":"insecureAcceptAnything"}]}'
    )
    command = [files / "usr/bin/podman", "--conmon", files / "usr/bin/conmon"]
    command += ["--runtime", programs.debian() / "usr/sbin/runc", "--storage-driver", "vfs"]
    command += ["--root", tmp_path / "root", "--runroot", "/run/podman"]
    env = os.environ | {"LD_LIBRARY_PATH": libraries, "CONTAINERS_CONF": str(conf)}

    def podman(*words):
        done = subprocess.run([*command, *words], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (image := tmp_path / "image.tar").write_bytes(images.archive(node.BUSYBOX))
    podman("load", "--signature-policy", policy, "--input", image)
    yield podman
    podman("rm", "--all", "--force", "--time=0")


def test_a_container_is_pinned_and_keeps_its_cpu_from_the_next_claim(tmp_path, podman):
    def submit(name):
        for each in agents.claiming(name, agents.ask(cpu=1, memory="64Mi")):
            cell.kubectl("create", "-f", "-", stdin=each)
        cell.wait_until_placed(name)
        claim = cell.get(f"/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/{name}")
        return claim["metadata"]["uid"], *agents.cpuset(claim).cpus

    def is_prepared(uid):
        return any(CDI.glob(f"*{uid}.json"))

    def run(uid, *words):
        device = f"k8s.compute.moorage.dev/claim={uid}"
        return podman("run", "--pull=never", "--network=none", "--device", device, *words)

    with Cell(tmp_path) as cell:
        up = cell.up("--cdi-dir", CDI, "--cpuset", max(ALL))
        uid, cpu = submit("old")
        until(lambda: is_prepared(uid), "the CDI spec")
        script = f"echo ${claim_variable(uid)}; grep Cpus_allowed_list /proc/self/status"
        seen = run(uid, "--rm", node.BUSYBOX, "sh", "-c", script)
        assert seen.split() == [str(cpu), "Cpus_allowed_list:", str(cpu)]

        run(uid, "--detach", "--name=old", node.BUSYBOX, "sleep", "600")
        cell.kubectl("delete", "pod/old")
        until(lambda: not is_prepared(uid), "the claim to be unprepared")
        uid, _ = submit("new")
        up.wait_for(lambda: "still belong to the container" in up.output(), "a refusal")
        assert not is_prepared(uid)
        podman("rm", "--force", "--time=0", "old")
        until(lambda: is_prepared(uid), "the CDI spec")
