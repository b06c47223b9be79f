"""`pack` keeps racks, nodes and cards whole before anybody asks for them."""

import random

import pytest

from moorage_solver.placer.placer import Placer
from tests.bench import _fleets
from tests.support import churn
from tests.support.core import Core
from tests.support.queues import Teams


@pytest.mark.parametrize("seed", range(2))
def test_it_keeps_as_many_nodes_whole_as_first_fit_while_pods_come_and_go(seed):
    pack, first_fit = (
        churn.run(policy, seed, 16, 0.65, (1, 1, 2, 4), 500, ceiling=0.75)
        for policy in ("pack", "first-fit")
    )
    assert pack.whole_nodes >= first_fit.whole_nodes > 2
    assert pack.aligned <= {"single-device", "pcie-root", "numa"}


def test_a_small_pod_takes_the_last_free_zone_of_a_node_before_it_opens_another():
    teams = Teams(2)
    [first], [second] = teams.ask("a", gpus=4), teams.ask("a")
    assert teams.node_of(first) == teams.node_of(second)


@pytest.mark.parametrize("nodes", ["xyxy", "xyz" * 20])
def test_a_rack_is_filled_before_another_is_broken_into(nodes):
    teams = Teams(nodes)
    teams.ask("a", nodeName="n1")
    names = teams.ask("a", nodes.count("y") - 1, gpus=8)
    assert {nodes[int(teams.node_of(name)[1:])] for name in names} == {"y"}


def pinned_story(seed):
    """Return a cell that has been given more pinned pods than fit."""
    rng, case = random.Random(seed), _fleets.mixed(40, 150, seed=seed)
    nodes = [each for each in case.fleet if each["kind"] == "Node"]
    core = Core()
    for manifest in [*map(_fleets.topology, nodes), *case.fleet, *case.templates]:
        core.load(manifest)
    for pod in case.pods:
        resources = pod["spec"]["containers"][0]["resources"]
        resources["requests"]["cpu"] = str(rng.choice([2, 8, 20, 30, 44]))
        resources["limits"] = resources["requests"]
        core.create(pod)
    return core


def test_asking_only_the_best_nodes_kubelets_loses_no_fit_and_no_alignment(monkeypatch):
    lazily, compared = Placer._best_pinned, []

    def both(placer, demand, among):
        quick, exact = lazily(placer, demand, among), placer._chooser(demand, among, None).best()
        if quick:
            ranks = [each.fit.score[: len(each.fit.found.rank) + 1] for each in (quick, exact)]
            compared.append(ranks[0] == ranks[1])
        return quick

    monkeypatch.setattr(Placer, "_best_pinned", both)
    core = pinned_story(1)
    assert (set(compared), len(compared) > 30, len(core.state.causes) > 10) == ({True}, True, True)
