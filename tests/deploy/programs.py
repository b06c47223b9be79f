"""What these tests need besides a node, installed into the cache."""

import hashlib
import subprocess

from tests.e2e import programs
from tests.infra import tools
from tests.support.data import ROOT

DOCKER_PACKAGES = """docker.io iptables libip4tc2 libip6tc2 libxtables12 libmnl0 libnftnl11
    libnetfilter-conntrack3 libnfnetlink0 libdevmapper1.02.1 containerd""".split()


def docker():
    return programs.debian(DOCKER_PACKAGES)


def compose():
    return tools.conda("docker-compose=5") / "bin" / "docker-compose"


def helm():
    return tools.conda("kubernetes-helm=3") / "bin" / "helm"


def python():
    """The prefix of the base image's Python."""
    return tools.conda("python=3.11", "pip")


def wheels():
    """All that the Dockerfile installs."""
    pins = ROOT / "requirements.txt"

    def download(folder):
        pip = [python() / "bin" / "python3", "-m", "pip", "download", "--quiet"]
        subprocess.run([*pip, "--dest", folder, "-r", pins, "hatchling"], check=True)

    return tools.cached(f"wheels-{hashlib.sha256(pins.read_bytes()).hexdigest()[:12]}", download)


def install_all():
    programs.install_all()
    for install in (docker, compose, helm, wheels):
        install()


def run(*command, **options):
    """What the command prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-6000:]}{done.stderr[-6000:]}")
    return done.stdout
