"""A pod can choose its own policy."""

import pytest

from tests.support import objects
from tests.support.core import Core


def fleet(nodes, gpus, **settings):
    inventory = (each for n in nodes for each in (objects.node(n), objects.gpus(n, gpus)))
    return Core(objects.device_class(), objects.template(), *inventory, **settings)


def with_policy(name, policy):
    pod = objects.pod(name, "one-gpu")
    pod["metadata"]["annotations"] = {"moorage.dev/policy": policy}
    return pod


@pytest.mark.parametrize("cell", ["pack", "spread", "first-fit"])
def test_replicas_spread_while_jobs_pack_whatever_the_cells_policy(cell):
    core = fleet("abcd", 8, policy=cell)
    for index in range(4):
        core.create(with_policy(f"web-{index}", "spread"))
    for index in range(4):
        core.create(with_policy(f"job-{index}", "pack"))
    assert len({core.node_of(f"web-{index}") for index in range(4)}) == 4
    assert len({core.node_of(f"job-{index}") for index in range(4)}) == 1
    assert "is the least used" in core.why("web-1")


def test_an_unknown_policy_is_named():
    core = fleet("a", 1)
    core.create(with_policy("p", "sprad"))
    assert "moorage.dev/policy is 'sprad', not one of pack, spread, first-fit" in core.why("p")
