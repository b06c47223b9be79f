"""The order of the queue and the rule for evictions can be replaced, and a pod's policy chosen."""

import pytest

from moorage_ledger.scheduling import precedence
from tests.support import objects
from tests.support.core import Core


class ByName(precedence.ByPriority):
    """Names decide the order, and pods whose names begin with `safe` are nobody's victims."""

    def order(self, state, nominee, priority, created):
        return tuple(nominee.name.encode())

    def evictable(self, state, nominee, gang):
        safe = frozenset(key for key in state.fleet.placed_pods.pods if key.name[:4] == "safe")
        return super().evictable(state, nominee, gang)._replace(protected=safe)


def fleet(nodes, gpus, **settings):
    inventory = (each for n in nodes for each in (objects.node(n), objects.gpus(n, gpus)))
    return Core(objects.device_class(), objects.template(), *inventory, **settings)


def test_another_precedence_decides_who_goes_first_and_who_is_evicted(monkeypatch):
    monkeypatch.setattr(precedence, "of", lambda state: ByName())
    core = fleet("a", 2)
    for name, priority in (("safe", 0), ("dear", 1), ("high", 5), ("z", 0), ("y", 0)):
        core.create(objects.pod(name, "one-gpu", priority=priority))
    assert (core.node_of("safe"), core.get("Pod", "dear")) == ("a", None)
    core.delete("Pod", "high")
    assert (core.node_of("y"), core.node_of("z")) == ("a", None)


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
