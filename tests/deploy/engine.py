"""A Docker engine of our own. For use inside the sandbox only."""

import os
import subprocess
from contextlib import contextmanager

from tests.deploy import programs
from tests.e2e.node import LOGS
from tests.e2e.programs import debian
from tests.infra.control_plane import Component


class Docker:
    def __init__(self, folder):
        self.host = f"unix://{folder}/docker.sock"
        self.env = os.environ | {"DOCKER_HOST": self.host, "DOCKER_CONFIG": str(folder / "client")}
        self.env.pop("DOCKER_CONTEXT", None)
        self.program = programs.docker() / "usr/bin/docker"

    def __call__(self, *words):
        return programs.run(self.program, *words, env=self.env)

    def answers(self):
        return not subprocess.run(
            [self.program, "version"], env=self.env, capture_output=True
        ).returncode


@contextmanager
def running(folder):
    """`folder` must have a short path, for the sockets in it."""
    files, docker = programs.docker(), Docker(folder)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/iptables").symlink_to(files / "usr/sbin/xtables-nft-multi")  # for its DNS
    path = [folder / "bin", files / "usr/bin", files / "usr/sbin", debian() / "usr/sbin"]
    env = os.environ | {
        "PATH": ":".join(map(str, [*path, os.environ["PATH"]])),
        "LD_LIBRARY_PATH": ":".join(map(str, files.glob("**/lib/*-linux-gnu"))),
        "XTABLES_LIBDIR": str(next(files.glob("**/xtables"))),
    }
    # Left to itself, dockerd would share the kubelet's containerd.
    socket, config = folder / "containerd.sock", folder / "containerd.toml"
    config.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    containerd = [files / "usr/bin/containerd", "--config", config, "--address", socket]
    containerd += ["--root", folder / "root", "--state", folder / "state"]
    (settings := folder / "daemon.json").write_text("{}")
    dockerd = [files / "usr/sbin/dockerd", "--config-file", settings, "--host", docker.host]
    dockerd += ["--containerd", socket, "--data-root", folder / "data", "--exec-root", folder / "x"]
    dockerd += ["--pidfile", folder / "pid", "--exec-opt", "native.cgroupdriver=cgroupfs"]
    dockerd += ["--iptables=false", "--ip-forward=false"]  # its rules would cut off the pods
    with (
        Component(containerd, LOGS / "docker-containerd.log", socket.exists, env=env),
        Component(dockerd, LOGS / "dockerd.log", docker.answers, env=env),
    ):
        yield docker
