"""Searches stay short, and one that cannot says so."""

import pytest

from moorage_solver.pods.placement import Placement
from moorage_solver.ranking import ranking
from moorage_solver.search import search
from tests.unit.solver import hard
from tests.unit.solver.world import World, ask, claim, device, devices_of

# With no two of them equal, no argument short of trying shows that these fit, or do not.
KNOTTY = [1_000_003 * (i * i * 7919 % 17 + 25) + i**3 for i in range(48)]
ROOM = -(-sum(KNOTTY) // 8)


def knotty_devices(extra=0):
    return [device(f"d{i}", {"m": ROOM + extra}) for i in range(8)]


@pytest.mark.parametrize("name", hard.CASES)
def test_a_hard_pod_is_decided(name):
    build, fits = hard.CASES[name]
    world, specs = build()
    outcome = world.ask(*specs)
    assert isinstance(outcome, Placement) == fits, outcome.explanation
    assert fits or outcome.category != "undecided"


def test_a_search_that_runs_out_says_undecided_and_holds_up_no_other_pod():
    world = World().node("n", knotty_devices())
    outcome = world.run(*hard.shares(KNOTTY))
    assert outcome.category == "undecided"
    assert outcome.explanation.startswith("Undecided")
    assert devices_of(world.run(*hard.shares([1]))) == ["d0"]


def test_many_different_hard_nodes_do_not_multiply_the_budget(monkeypatch):
    steps = []

    def counted(*arguments):
        result = search.search(*arguments)
        steps.append(result.steps)
        return result

    monkeypatch.setattr("moorage_solver.ranking.node_fit.search", counted)
    world = World()
    for index in range(300):
        world.node(f"n{index}", knotty_devices(index))
    assert world.ask(*hard.shares(KNOTTY)).category == "undecided"
    quick = 2 * ranking.MOST_UNDECIDED * search.QUICK_STEPS
    assert sum(steps) < 1.1 * (quick + 2 * search.FULL_STEPS)


def test_an_easy_node_is_found_among_many_hard_ones():
    world = World()
    for index in range(2 * ranking.MOST_UNDECIDED):
        world.node(f"n{index}", knotty_devices(index))
    world.node("roomy", [device(f"d{i}", {"m": ROOM}) for i in range(12)])
    assert world.ask(*hard.shares(KNOTTY)).node == "roomy"


def test_a_later_alternative_is_taken_when_the_first_cannot_be_decided():
    world = World().node("n", knotty_devices())
    last = [claim(r=[ask(capacity={"m": size}), ask(capacity={"m": 1})]) for size in KNOTTY[-6:]]
    outcome = world.ask(*hard.shares(KNOTTY[:-6]), *last)
    assert outcome.allocations[-6].devices.results[0].request == "r/s0"
    assert outcome.allocations[-1].devices.results[0].request == "r/s1"
    assert "a better choice may exist" in outcome.explanation


def test_running_out_of_steps_for_alignment_still_places_the_pod(monkeypatch):
    monkeypatch.setattr(search, "_TIGHTENING_STEPS", 0)
    outcome = hard.rooted(1, 1, 5).ask(claim(r=ask(3)))
    assert len(devices_of(outcome)) == 3
    assert "a better choice may exist" in outcome.explanation
    search.search.cache_clear()
