"""Shares, borrowing and reclaim."""

import pytest

from moorage_objects.refusals import Refused
from tests.support import objects
from tests.support.queues import GPUS, Teams, queue

QUEUE = "moorage.dev/queue"


def status(teams, name):
    teams.wait(2)
    return teams.get("Queue", name)["status"]


def test_what_was_borrowed_at_a_high_priority_is_taken_back_up_to_the_share():
    teams = Teams(2, queue("a", 4, weight=1), queue("b", 4, weight=3))
    teams.ask("a", 16, priority=1000)
    assert teams.held() == {"a": 16}
    waiting = teams.ask("b", 20)[-1]
    teams.wait(600)
    assert (teams.held(), len(teams.evicted())) == ({"a": 6, "b": 10}, 10)
    assert teams.why(waiting).startswith(f"It waits for the share of queue b: {GPUS}.")
    assert "number 10 of 10 in line for queue b" in teams.explain(waiting)
    own = status(teams, "b")
    shown = [own[each][GPUS] for each in ("guaranteed", "share", "used", "borrowed", "waiting")]
    assert (shown, own["runningPods"], own["waitingPods"]) == (["4", "10", "10", "6", "10"], 10, 10)


def test_a_queue_that_has_the_whole_fleet_waits_for_hardware():
    teams = Teams(1, queue("a", 4), queue("b", 4))
    assert "waits for hardware" in teams.why(teams.ask("a", 9)[-1])


def test_a_guarantee_that_the_fleet_is_too_small_for_shrinks_and_waits_for_hardware():
    teams = Teams(1, queue("a", 12), queue("b", 4))
    last = teams.ask("a", 12)[-1]
    teams.ask("b", 12)
    teams.wait(2)
    assert teams.held() == {"a": 6, "b": 2}
    assert "waits for hardware" in teams.why(last)


def test_a_cordoned_node_counts_for_nobodys_share():
    teams = Teams(2, queue("a"), queue("b"))
    teams.update(teams.get("Node", "n1") | {"spec": {"unschedulable": True}})
    teams.ask("a", 8)
    teams.ask("b", 8)
    assert teams.held() == {"a": 4, "b": 4}


def test_a_freed_device_goes_to_the_queue_that_is_furthest_below_its_share():
    teams = Teams(1, *(queue(name, minRunSeconds=9999) for name in "abc"), gpus=9)
    first = teams.ask("a", 9)
    teams.ask("a", 3, priority=0)
    teams.ask("b", 9)
    teams.ask("c", 9)
    for name in first[:4]:
        teams.finish(name)
    assert (teams.held(), teams.evicted()) == ({"a": 5, "b": 2, "c": 2}, [])


def test_a_pod_is_not_reclaimed_before_it_has_run_its_minimum():
    teams = Teams(1, queue("a", minRunSeconds=300), queue("b", 4))
    teams.ask("a", 8)
    teams.ask("b", 4)
    teams.wait(299)
    assert teams.held() == {"a": 8}
    teams.wait(3)
    assert teams.held() == {"a": 4, "b": 4}


def test_a_borrower_loses_its_least_urgent_pods():
    teams = Teams(1, queue("a"), queue("b"), gpus=4)
    low = teams.ask("a", 1, priority=1) + teams.ask("a", 1, priority=2)
    teams.ask("a", 2, priority=9)
    teams.ask("b", 4)
    assert teams.evicted() == low


def test_priority_evicts_only_within_a_queue_and_up_to_its_cap():
    teams = Teams(1, queue("a", 2, maxPriority=10), queue("b", 2), gpus=4)
    low, _ = teams.ask("a", 1, priority=9) + teams.ask("a", 1, priority=10)
    teams.ask("b", 2, priority=-5)
    teams.ask("a", 3, priority=1000)
    teams.wait(5)
    assert (teams.evicted(), teams.held()) == ([low], {"a": 2, "b": 2})


def test_another_queues_urgent_pod_does_not_take_a_node_that_is_held():
    teams = Teams(1, queue("a"), queue("b", 2), gpus=2)
    for name in teams.ask("a", 2):
        pod = teams.get("Pod", name)
        pod["metadata"]["finalizers"] = ["example.com/slow"]
        teams.update(pod)
    [taker] = teams.ask("b", gpus=2)
    teams.ask("a", 2, priority=1000)
    for name in teams.evicted():
        pod = teams.get("Pod", name)
        pod["metadata"]["finalizers"] = []
        teams.update(pod)
        teams.wait(5)
    assert (teams.node_of(taker), len(teams.evicted())) == ("n0", 2)


def test_a_borrower_is_not_pushed_below_its_share():
    teams = Teams(2, queue("a"), queue("b"))
    teams.ask("a", 2, gpus=8)
    teams.ask("b", 4)
    teams.wait(5)
    assert teams.held() == {"a": 16}


def test_a_guarantee_is_met_even_from_one_gang_that_has_borrowed_everything():
    teams = Teams(2, queue("a", 4), queue("b", 4))
    teams.ask_gang("a", "g", 2)
    teams.ask("b", 4)
    teams.ask_gang("a", "again", 2)
    teams.wait(600)
    assert (teams.held(), len(teams.evicted())) == ({"b": 4}, 2)


def test_a_gang_that_needs_a_rack_frees_one_rack():
    teams = Teams("xxyyzz", queue("a"), queue("b", 16), queue("c"), policy="spread")
    for _ in range(24):
        teams.ask("a")
        teams.ask("c")
    members = teams.ask_gang("b", "g", 2, require="rack")
    nodes = sorted(int(teams.node_of(each)[1]) for each in members)
    assert (nodes[0] % 2, nodes[1] - nodes[0], len(teams.evicted())) == (0, 1, 16)
    assert teams.held() == {"a": 16, "b": 16, "c": 16}


def test_a_large_gang_takes_from_each_borrower_only_what_it_has_borrowed():
    teams = Teams(60, queue("a"), queue("b", 160), queue("c"))
    teams.ask("a", 30, gpus=8)
    teams.ask("c", 30, gpus=8)
    teams.ask_gang("b", "g", 20)
    assert teams.held() == {"a": 160, "b": 160, "c": 160}


def test_siblings_share_what_their_parent_is_due():
    children = queue("a", parent="p"), queue("b", parent="p", weight=3)
    teams = Teams(2, queue("p", namespaces=[]), queue("c"), *children)
    for team in "cab":
        teams.ask(team, 16)
    teams.wait(5)
    assert teams.held() == {"a": 2, "b": 6, "c": 8}
    assert status(teams, "p")["used"][GPUS] == "8"


def test_a_childs_guarantee_holds_under_a_parent_that_states_none():
    teams = Teams(1, queue("p", namespaces=[]), queue("a", 6, parent="p"), queue("c", weight=99))
    teams.ask("c", 8)
    teams.ask("a", 8)
    assert teams.held() == {"a": 6, "c": 2}


def test_a_parents_limit_is_shared_among_its_children():
    teams = Teams(2, queue("p", limit=4, namespaces=[]), *(queue(n, parent="p") for n in "ab"))
    last = teams.ask("a", 6)[-1]
    assert f"exceed the limit of queue p: {GPUS}" in teams.why(last)
    [first, *_] = teams.ask("b", 6)
    teams.wait(5)
    assert teams.held() == {"a": 2, "b": 2}
    teams.finish(first)
    assert teams.held() == {"a": 2, "b": 2}


def test_a_limit_holds_for_a_gang_and_can_be_raised():
    teams = Teams(3, queue("a", limit=16))
    members = teams.ask_gang("a", "g", 3)
    assert (teams.held(), "limit of queue a" in teams.why(members[0])) == ({}, True)
    teams.update(queue("a", limit=24))
    teams.wait(1)
    assert teams.held() == {"a": 24}


def test_pods_of_no_queue_have_a_share_and_no_guarantee():
    teams = Teams(1, queue("a", 4))
    teams.ask("default", 8)
    teams.ask("a", 8)
    assert teams.held() == {"default": 2, "a": 6}


def test_a_queue_that_comes_later_takes_effect_and_so_does_its_end():
    teams = Teams(1)
    teams.ask("a", 8)
    teams.ask("b", 8)
    teams.create(queue("b", 6))
    teams.wait(2)
    assert teams.held() == {"a": 1, "b": 7}
    teams.delete("Queue", "b")
    [urgent] = teams.ask("a", gpus=8, priority=1)
    assert teams.node_of(urgent)


def test_a_label_chooses_among_the_queues_of_a_namespace():
    teams = Teams(
        1, queue("x", limit=1, namespaces=["a"]), queue("y", namespaces=["a"]), queue("b")
    )
    teams.ask("a", 2)
    teams.ask("a", 2, labels={QUEUE: "y"})
    others, typo = (teams.ask("a", labels={QUEUE: name})[0] for name in ("b", "z"))
    assert teams.held() == {"a": 3}
    assert teams.why(others) == "Queue b does not list the namespace a."
    assert teams.why(typo).startswith("There is no Queue z")


def test_cpu_is_shared_too_and_a_backlog_of_it_does_not_keep_gpus_from_their_queue():
    teams = Teams(1, queue("a"), queue("b"))
    teams.ask("a", 8, gpus=0, requests={"cpu": "8"})
    teams.ask("b", 8, gpus=0, requests={"cpu": "8"})
    assert len(teams.evicted()) == 4
    teams = Teams(1, queue("a"), queue("b", 4))
    teams.ask("a", 8, requests={"cpu": "1"})
    teams.ask("b", 100, requests={"cpu": "12"})
    assert teams.held() == {"a": 3, "b": 5}


def test_an_extended_resource_and_its_class_are_one_resource():
    teams = Teams(1, queue("a", limit={"requests.example.com/gpu": "3"}))
    teams.update(objects.device_class(extendedResourceName="example.com/gpu"))
    teams.ask("a", 2)
    teams.ask("a", 2, gpus=0, requests={"example.com/gpu": "1"})
    assert teams.held() == {"a": 3}


def test_a_share_of_a_device_counts_as_its_part():
    teams = Teams(0, queue("a", limit="1500m"))
    shareable = objects.gpus("n", 2)
    for device in shareable["spec"]["devices"]:
        device |= {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "8Gi"}}}
    teams.create(shareable)
    quarter = objects.template(teams.template("a", 1), 1, "a")
    teams.delete("ResourceClaimTemplate", "gpus-1", "a")
    [request] = quarter["spec"]["spec"]["devices"]["requests"]
    request["exactly"]["capacity"] = {"requests": {"memory": "2Gi"}}
    teams.create(quarter)
    teams.ask("a", 8)
    assert (teams.held(), status(teams, "a")["used"][GPUS]) == ({"a": 6}, "1500m")


def test_past_use_decides_who_gets_freed_devices_and_evicts_nobody_more():
    teams = Teams(1, queue("a"), queue("b"), usage_half_life=3600)
    first = teams.ask("a", 12)
    teams.wait(3601)
    assert 3.9 < float(status(teams, "a")["pastUse"][GPUS].rstrip("n")) / 1e9 < 4.1
    teams.ask("b", 8)
    assert teams.held() == {"a": 4, "b": 4}
    for name in [each for each in first[:8] if teams.get("Pod", each)][:2]:
        teams.finish(name)
    teams.wait(5)
    assert (teams.held(), len(teams.evicted())) == ({"a": 2, "b": 6}, 4)


def test_a_queue_whose_parents_form_a_circle_says_so_and_is_served():
    teams = Teams(1, queue("a", parent="b"), queue("b", parent="a"))
    teams.ask("a")
    assert (teams.held(), status(teams, "a")["conditions"][0]["reason"]) == (
        {"a": 1},
        "NoSuchParent",
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"guaranteed": {"gpus": "1"}}, "must be CLASS.deviceclass"),
        ({"guaranteed": 4, "limit": 2}, "must not be below the guarantee"),
        ({"limit": {"cpu": "1", "requests.cpu": "2"}}, "Duplicate"),
        ({"weight": -1}, "must be from 0"),
        ({"parent": "a"}, "its own parent"),
    ],
)
def test_a_mistake_in_a_queue_is_named(spec, words):
    with pytest.raises(Refused, match=words):
        Teams(0, queue("a", **spec))


def quota(team, **hard):
    return objects.manifest("ResourceQuota", "q", team, {"hard": hard})


def test_an_urgent_pod_evicts_within_its_own_quota_and_only_what_it_must():
    teams = Teams(2)
    teams.ask("b", 4, priority=-1)
    [low, *_] = teams.ask("a", 1, gpus=2, priority=1) + teams.ask("a", 2, priority=2)
    teams.create(quota("a", **{GPUS: "4"}))
    [urgent] = teams.ask("a", gpus=2, priority=5)
    assert (teams.evicted(), bool(teams.node_of(urgent))) == ([low], True)
    teams.ask("a", gpus=5, priority=9)
    assert teams.evicted() == [low]


def test_an_urgent_gang_evicts_within_its_queues_limit():
    teams = Teams(4, queue("a", limit=16))
    teams.ask("a", 2, gpus=8)
    members = teams.ask_gang("a", "g", 2, priority=5)
    assert (teams.held(), all(map(teams.node_of, members))) == ({"a": 16}, True)


@pytest.mark.parametrize("key", ["requests.cpu", "cpu"])
def test_a_quota_limits_cpu(key):
    teams = Teams(1)
    teams.template("a", 0)
    teams.create(quota("a", **{key: "2500m"}))
    first, _, last = teams.ask("a", 3, gpus=0, requests={"cpu": "1"})
    assert "It asks for 1, and the namespace uses 2 of 2500m." in teams.why(last)
    assert teams.get("ResourceQuota", "q", "a")["status"]["used"] == {key: "2"}
    teams.finish(first)
    assert teams.node_of(last)


def test_gangs_that_could_start_again_within_their_shares_do_not_evict_each_other_in_turn():
    teams = Teams(2, queue("a", 8), queue("b", 8))
    for team in "ab":
        for at in range(12):
            name, template = f"{team}-{at}", teams.template(team, 1)
            teams.create(objects.member(name, "g", 4, template, namespace=team))
    teams.wait(60)
    assert (teams.held(), teams.evicted()) == ({"a": 12, "b": 4}, [])


@pytest.mark.parametrize("users", [1, 2, 4])
def test_a_claim_that_pods_share_is_reclaimed_as_one(users):
    teams = Teams(2, queue("a", 8), queue("b", 8))
    teams.template("a", 0)
    for claim in "xy":
        teams.create(objects.claim(claim, 8, "a"))
        teams.ask("a", users, gpus=0, claims=[claim])
    teams.ask("b", gpus=8)
    assert (teams.held(), len(teams.evicted())) == ({"a": 8, "b": 8}, users)


def test_a_running_pod_cannot_be_moved_from_under_a_limit():
    teams = Teams(1, *(queue(name, limit=1, namespaces=["a"]) for name in "xy"))
    pod = teams.get("Pod", *teams.ask("a"))
    pod["metadata"]["labels"] = {QUEUE: "y"}
    with pytest.raises(Refused, match="cannot change once a pod has a node"):
        teams.update(pod)


@pytest.mark.parametrize(("guaranteed", "evicted"), [(None, 1), (4, 0)])
def test_a_pod_with_gpus_is_taken_for_cpu_unless_its_gpus_are_guaranteed(guaranteed, evicted):
    teams = Teams(1, queue("a", {GPUS: "4", "cpu": "32"}), queue("b", guaranteed))
    teams.ask("b", 4, requests={"cpu": "16"})
    teams.ask("a", requests={"cpu": "8"})
    teams.wait(5)
    assert len(teams.evicted()) == evicted


def test_a_critical_pod_of_the_system_evicts_from_any_queue():
    teams = Teams(1, queue("a", 8))
    teams.ask("a", 8, requests={"cpu": "8"})
    teams.template("kube-system", 0)
    asks = {"requests": {"cpu": "1"}, "priorityClassName": "system-node-critical"}
    teams.create(objects.pod("dns", namespace="kube-system", **asks))
    assert teams.held() == {"a": 7}


def test_pods_that_no_room_would_help_earn_no_share():
    teams = Teams(2, queue("a", weight=10), queue("b"), queue("c"))
    teams.template("a", 1)
    teams.create(quota("a", **{GPUS: "0"}))
    teams.ask("a", 8)
    teams.ask("a", 8, labels={QUEUE: "typo"})
    teams.ask("b", 16)
    teams.ask("c", 16)
    assert (teams.held(), status(teams, "a")["waitingPods"]) == ({"b": 8, "c": 8}, 16)


def test_a_cordon_costs_no_running_pod():
    teams = Teams(2, queue("a"), queue("b", 8), queue("c"))
    [first], _ = teams.ask("a", gpus=8), teams.ask("b", 8)
    teams.ask("c", 8)
    teams.update(teams.get("Node", teams.node_of(first)) | {"spec": {"unschedulable": True}})
    assert (status(teams, "c")["share"][GPUS], teams.evicted()) == ("4", [])


def test_a_gang_cannot_be_in_two_queues():
    teams = Teams(1, *(queue(name, namespaces=["a"]) for name in "xy"))
    for name in "xy":
        member = objects.member(f"a-{name}", "g", 2, teams.template("a", 1), namespace="a")
        member["metadata"]["labels"][QUEUE] = name
        teams.create(member)
    assert teams.why("a-x") == "The gang a/g has members in queue x and in queue y."


def test_a_queue_that_runs_nothing_gets_a_gang_started_that_is_larger_than_its_share():
    teams = Teams(2, queue("a"), queue("b"))
    running = teams.ask("b", 2)
    members = teams.ask_gang("a", "g", 2)
    for _ in range(20):
        teams.wait(30)
        running += teams.ask("b")
        if teams.node_of(running[0]):
            teams.finish(running.pop(0))
    assert all(map(teams.node_of, members))
