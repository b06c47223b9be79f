"""`moorage run --gpus`, on a made-up machine whose cards the agent offers."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import until
from tests.support.sysfs import Sysfs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SHOW = 'echo "${CUDA_VISIBLE_DEVICES-unset}/$MOORAGE_ALLOCATED_NUMA_NODES"; read line'
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def host(tmp_path):
    host = Sysfs(tmp_path / "host", packages=2)
    host.cards = [host.add_nvidia(f"0000:{numa + 3}b:00.0", numa) for numa in range(2)]
    return host


@pytest.fixture
def cell(tmp_path, host):
    with Cell(tmp_path) as cell:
        cell.up("--root", host, "--offer-gpus")
        yield cell


@pytest.fixture
def run(cell):
    with ExitStack() as stack:

        def start(*flags):
            own = "--kubeconfig", cell.kubeconfig, "--node-name", "host"
            words = [*MOORAGE, "run", *own, *flags, "--", "sh", "-c", SHOW]
            inherited = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1"}
            process = subprocess.Popen(words, text=True, env=inherited, **PIPES)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def line(stream):
    return stream.readline().strip()


def test_two_get_different_cards_and_a_third_waits(host, run):
    first, second = run("--gpus", "1"), run("--gpus", "1")
    got = [line(first.stdout), line(second.stdout)]
    assert set(got) == {f"{card}/{numa}" for numa, card in enumerate(host.cards)}
    third = run("--gpus", "1")
    assert line(third.stderr).startswith("Waiting")

    second.communicate("\n")
    assert line(third.stdout) == got[1]
    for each in first, third:
        each.communicate("\n")
    assert run("--gpus", "2").communicate("\n")[0] == f"{','.join(host.cards)}/0-1\n"


@pytest.mark.parametrize(
    ("align", "place"),
    [("pcie-switch", "PCIe switch"), ("pcie-root", "PCIe root"), ("package", "package")],
)
def test_it_does_not_wait_for_cards_that_are_never_that_close(run, align, place):
    said = run("--gpus", "2", "--align", align, "--wait", "0").communicate()[1]
    assert f"it asks for 2 GPUs on one {place}, and none has over 1" in said


def test_a_command_that_claimed_no_card_sees_none(run):
    assert run("--memory", "1Mi").communicate("\n")[0] == "/0\n"


def test_a_card_that_is_unplugged_is_missed_and_offered_no_more(cell, host, run):
    def cards():
        slices = cell.items("/apis/resource.k8s.io/v1/resourceslices")
        return [d for s in slices for d in s["spec"]["devices"] if d["name"].startswith("gpu")]

    holder = run("--gpus", "2")
    line(holder.stdout)
    host.remove_pci("0000:3b:00.0")
    assert any("gpu-0000-3b-00-0 is unplugged" in each for each in holder.stderr)
    until(lambda: len(cards()) == 1, "the card to go")
    assert "it asks for 2 GPUs, and host has 1" in run("--gpus", "2").communicate()[1]
