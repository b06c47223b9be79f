"""Deadlines, the nodes that are reserved by them, and the pods that fill those meanwhile."""

import pytest

from moorage_objects.refusals import Refused
from moorage_schemas.meta import timestamp
from tests.support.core import START
from tests.support.queues import Teams, queue


def test_a_pod_fails_at_its_deadline_and_frees_its_devices():
    teams = Teams(1)
    [first] = teams.ask("a", gpus=8, activeDeadlineSeconds=100)
    [second] = teams.ask("a", activeDeadlineSeconds=100)
    teams.wait(99)
    assert teams.node_of(second) is None
    teams.wait(1)
    assert teams.get("Pod", first)["status"]["reason"] == "DeadlineExceeded"
    teams.wait(99)
    assert teams.held() == {"a": 1}


def test_a_deadline_can_only_be_lowered():
    teams = Teams(1)
    [name] = teams.ask("a", activeDeadlineSeconds=100)
    pod = teams.get("Pod", name)
    with pytest.raises(Refused, match="only be lowered"):
        teams.update(pod | {"spec": pod["spec"] | {"activeDeadlineSeconds": 101}})
    teams.update(pod | {"spec": pod["spec"] | {"activeDeadlineSeconds": 5}})
    teams.wait(5)
    assert teams.held() == {}


@pytest.mark.parametrize("queues", [[], [queue("a"), queue("b")]], ids=["no queues", "queues"])
def test_reserved_nodes_take_only_pods_that_end_in_time(queues):
    teams = Teams(2, *queues)
    teams.ask("a", gpus=8, activeDeadlineSeconds=1000)
    members = teams.ask_gang("a", "g", 2)
    teams.wait(100)
    assert f"starts by {timestamp(START + 1_000_000)} at the latest" in teams.explain(members[0])
    endless, late = teams.ask("a") + teams.ask("a", activeDeadlineSeconds=901)
    short = teams.ask("a", 9, activeDeadlineSeconds=400)
    assert (teams.node_of(endless), teams.node_of(late), teams.held()) == (None, None, {"a": 16})
    teams.wait(400)
    assert teams.node_of(short[-1])
    teams.wait(500)
    assert (all(map(teams.node_of, members)), teams.evicted()) == (True, [])


def test_the_nodes_that_are_free_soonest_are_reserved():
    teams = Teams(3)
    teams.ask("a", gpus=8, activeDeadlineSeconds=5000)
    teams.ask("a", gpus=8, activeDeadlineSeconds=500)
    members = teams.ask_gang("a", "g", 2)
    teams.wait(61)
    [long] = teams.ask("a", activeDeadlineSeconds=1000)
    teams.wait(439)
    assert (all(map(teams.node_of, members)), teams.node_of(long)) == (True, None)


def test_nothing_is_promised_or_filled_behind_a_pod_without_a_deadline():
    teams = Teams(2, queue("a"))
    [first] = teams.ask("a", gpus=8)
    members = teams.ask_gang("a", "g", 2)
    teams.wait(1)
    teams.ask("a")
    teams.finish(first)
    teams.wait(100)
    [short] = teams.ask("a", activeDeadlineSeconds=1)
    assert teams.node_of(short) is None
    assert "number 1 of 2 in line for queue a. No time can be promised" in teams.explain(members[0])


def test_with_queues_a_large_pod_is_not_overtaken_for_ever():
    teams = Teams(1, queue("a"))
    running = teams.ask("a", 8)
    [large] = teams.ask("a", gpus=8)
    for _ in range(40):
        teams.wait(10)
        running += teams.ask("a")
        if teams.node_of(running[0]):
            teams.finish(running.pop(0))
    assert teams.node_of(large)


def test_a_reservation_does_not_keep_another_queue_from_its_guarantee():
    teams = Teams(2, queue("a"), queue("b", 2))
    teams.ask("a", gpus=8, activeDeadlineSeconds=1000)
    teams.ask_gang("a", "g", 2)
    teams.wait(100)
    teams.ask("b", 2)
    assert teams.held() == {"a": 8, "b": 2}
