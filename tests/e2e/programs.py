"""What a node needs, installed into the cache. Nothing is installed on the machine itself."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.infra import control_plane, kubernetes, tools

CONTAINERD_VERSION = "2.3.8"
DEBIAN_PACKAGES = ["busybox-static", "containernetworking-plugins", "runc", "tini"]
PODMAN_PACKAGES = """podman conmon libassuan0 libdevmapper1.02.1 libglib2.0-0 libgpg-error0
    libgpgme11 libsubid4""".split()


def containerd():
    """The folder of containerd, its shim and ctr. Debian's is too old for CDI and NRI."""

    def build(folder):
        print(f"Building containerd {CONTAINERD_VERSION}. This takes minutes, once.", flush=True)
        go = shutil.which("go") or tools.conda("go-nocgo=1") / "bin" / "go"
        module = f"github.com/containerd/containerd/v2@v{CONTAINERD_VERSION}"
        found = subprocess.check_output([go, "mod", "download", "-json", module], cwd=folder)
        # Its go.mod has directives that Go accepts only in the main module, so build from inside.
        flags = ["-mod=readonly", "-buildvcs=false", "-tags=no_btrfs,no_devmapper,no_zfs"]
        commands = ["./cmd/containerd", "./cmd/containerd-shim-runc-v2", "./cmd/ctr"]
        subprocess.run(
            [go, "install", *flags, "-ldflags=-s", *commands],
            cwd=json.loads(found)["Dir"],
            env=os.environ | {"GOBIN": str(folder), "CGO_ENABLED": "0"},
            check=True,
        )

    return tools.cached(f"containerd-{CONTAINERD_VERSION}", build)


def kubelet():
    return kubernetes.program("kubelet")


def debian(packages=DEBIAN_PACKAGES):
    """A folder with these packages unpacked in it."""

    def unpack(folder):
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            (scratch / "partial").mkdir()
            for path in (scratch, scratch / "partial"):
                shutil.chown(path, "_apt")  # apt downloads as this user
            apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}"]
            apt += ["-o", f"Dir::Cache={scratch}"]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "download", *packages], cwd=scratch, check=True)
            for package in scratch.glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, folder], check=True)

    return tools.cached("+".join(packages), unpack)


def busybox():
    return next(debian().glob("**/bin/busybox"))


def install_all():
    """The sandbox has no network, so whatever a test may start is fetched beforehand."""
    debian()
    debian(PODMAN_PACKAGES)
    containerd()
    kubelet()
    control_plane.etcd_bin()
    kubernetes.program("kube-apiserver")
    kubernetes.program("kubectl")
    tools.kafka_jars()
    tools.java()
    tools.postgres_bin()
