"""Pod affinity, spread, host ports and disruption budgets, in turns, in gangs and in evictions."""

import random
from collections import Counter
from itertools import combinations, product

import pytest

from moorage_objects.refusals import Refused
from tests.support import gangs, objects
from tests.support.core import Core
from tests.support.gangs import HOST, apart, member, near, placed, pod, racks, spread, together

WEB = {"app": "web"}
PORT = {"containers": [{"name": "main", "image": "x", "ports": [{"hostPort": 80}]}]}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({}, apart("rack", **WEB), "2 nodes: its anti-affinity matches a pod in the same rack."),
        (apart("rack", **WEB), {}, "2 nodes: a pod in the same rack has anti-affinity against it."),
    ],
)
def test_a_pod_that_is_kept_away_goes_once_the_other_has_left(first, second, words):
    core = Core(*racks("aa", 2), pod("one", labels=WEB, **first), pod("two", labels=WEB, **second))
    assert words in core.why("two")
    core.delete("Pod", "one")
    assert core.node_of("two")


def test_a_rule_is_blamed_only_for_nodes_that_would_otherwise_do():
    core = Core(gangs.node("full", 1), gangs.node("roomy", 2), pod("one", 0, WEB, nodeName="roomy"))
    core.create(pod("two", 2, **apart(HOST, **WEB)))
    assert "1 node: its anti-affinity" in core.why("two")
    assert "1 node: not enough example.com/gpu" in core.why("two")


def test_a_pod_follows_one_that_comes_or_is_labelled_later():
    core = Core(
        *racks("abb"),
        pod("follower", **near("rack", **WEB)),
        pod("other", **near("rack", app="db")),
    )
    assert "its pod affinity matches no pod in the same rack" in core.why("follower")
    core.create(pod("leader", 0, WEB, nodeName="b1"))
    assert core.node_of("follower")[0] == "b"
    leader = core.get("Pod", "leader")
    leader["metadata"]["labels"] = {"app": "db"}
    core.update(leader)
    assert core.node_of("other")[0] == "b"


def test_a_label_on_a_namespace_can_bring_its_pods_into_a_rule():
    term = gangs.term("rack", **WEB) | {"namespaceSelector": {"matchLabels": {"team": "x"}}}
    follower = pod("follower", affinity={"podAffinity": {gangs.REQUIRED: [term]}})
    core = Core(*racks("aa"), pod("leader", labels=WEB), follower)
    assert core.node_of("follower") is None
    core.update(objects.manifest("Namespace", "default", labels={"team": "x"}))
    assert core.node_of("follower")


def test_a_spread_lets_a_pod_in_once_the_other_domain_has_caught_up():
    nodes = gangs.node("a", 9, rack="a"), gangs.node("b", 0, rack="b")
    core = Core(*nodes, *(pod(f"p{at}", labels=WEB, **spread("rack", **WEB)) for at in range(3)))
    assert (len(placed(core)), "with a skew above 1" in core.why("p2")) == (1, True)
    core.create(pod("small", 0, WEB, nodeName="b"))
    assert len(placed(core)) == 3


def test_a_pod_that_is_kept_away_does_not_hold_up_one_that_differs_only_in_its_labels():
    core = Core(gangs.node("n", 1), pod("recluse", 0, **apart(HOST, **WEB)), pod("holder"))
    together(core, pod("first", labels=WEB), pod("second"))
    core.delete("Pod", "holder")
    assert core.node_of("second")


@pytest.mark.parametrize("rule", [PORT, apart(HOST, **WEB)], ids=["port", "anti-affinity"])
def test_the_victim_is_the_pod_that_is_in_the_way(rule):
    core = Core(gangs.node("n", 9), pod("bystander", 0), pod("low", 0, WEB, **rule))
    core.create(pod("high", 0, WEB, priority=9, **rule))
    assert sorted(placed(core)) == ["bystander", "high"]


def test_victims_are_found_where_the_affinity_leads_among_many_cheaper_nodes():
    core = Core(*racks("a" * 80 + "b"), pod("leader", 0, WEB, nodeName="b80", priority=9))
    together(core, *(pod(f"low-{at}") for at in range(81)))
    core.create(pod("high", priority=5, **near("rack", **WEB)))
    assert (core.node_of("high"), len(placed(core))) == ("b80", 82)


@pytest.mark.parametrize("size", [3, 40])
def test_a_gang_that_keeps_together_takes_the_clique_that_holds_it(size):
    core = Core(*racks("a" * (size - 1) + "b" * size))
    together(
        core, *(member(f"g-{at}", size, labels=WEB, **near("rack", **WEB)) for at in range(size))
    )
    assert Counter(node[0] for node in placed(core).values()) == {"b": size}


def test_workers_that_follow_a_leader_draw_it_to_where_they_fit():
    core = Core(*racks("a" * 29 + "b" * 30))
    workers = (member(f"w-{at}", 31, **near("rack", **WEB)) for at in range(30))
    together(core, *workers, member("leader", 31, 0, WEB))
    assert Counter(node[0] for node in placed(core).values()) == {"b": 31}


@pytest.mark.parametrize("key", [HOST, "rack"])
@pytest.mark.parametrize("rule", [apart, spread])
def test_a_large_gang_that_its_own_rule_keeps_out_is_not_undecided(rule, key):
    nodes = [gangs.node(f"n{at}", 2 * bool(at), rack=f"r{at}") for at in range(30)]
    core = Core(*nodes)
    together(core, *(member(f"g-{at}", 30, labels=WEB, **rule(key, **WEB)) for at in range(30)))
    assert (placed(core), "Undecided" in core.why("g-0")) == ({}, False)
    assert "there is room for 29" in core.why("g-0")


def test_unlike_members_that_keep_apart_are_placed_just_if_brute_force_finds_room():
    outcomes = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        nodes = [(rng.randint(1, 4), rng.choice("abc")) for _ in range(rng.randint(3, 5))]
        sorts = [
            (rng.randint(1, 3), rng.choice((HOST, HOST, "rack", None)), rng.randrange(3))
            for _ in range(3)
        ]
        members = [rng.randrange(3) for _ in range(rng.randint(3, 5))]

        def is_valid(where, nodes=nodes, sorts=sorts, members=members):
            used = Counter()
            for sort, at in zip(members, where, strict=True):
                used[at] += sorts[sort][0]
            for pair in combinations(zip(members, where, strict=True), 2):
                for (sort, at), (other, there) in (pair, pair[::-1]):
                    _, key, shunned = sorts[sort]
                    is_near = at == there if key == HOST else nodes[at][1] == nodes[there][1]
                    if key and shunned == other and is_near:
                        return False
            return all(n <= nodes[at][0] for at, n in used.items())

        core = Core(
            *(gangs.node(f"n{at}", gpus, rack=rack) for at, (gpus, rack) in enumerate(nodes))
        )
        for at, sort in enumerate(members):
            gpus, key, shunned = sorts[sort]
            rule = apart(key, sort=str(shunned)) if key else {}
            core.create(member(f"g-{at}", len(members), gpus, {"sort": str(sort)}, **rule))
        if found := [int(node[1:]) for node in placed(core).values()]:
            assert is_valid(found), seed
        else:
            assert not any(map(is_valid, product(range(len(nodes)), repeat=len(members)))), seed
        outcomes[bool(found)] += 1
    assert min(outcomes[True], outcomes[False]) > 25


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (apart("", app="x"), "topologyKey"),
        (near("rack", **{"no label": "x"}), "matchLabels"),
        (
            {
                "topologySpreadConstraints": [
                    gangs.term("rack") | {"whenUnsatisfiable": "DoNotSchedule"}
                ]
            },
            "maxSkew",
        ),
        ({"affinity": {"podAffinity": {gangs.REQUIRED: [gangs.term("rack")] * 65}}}, "at most 64"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(spec, field):
    with pytest.raises(Refused, match=field):
        Core(pod("p", **spec))


def budget(**spec):
    return gangs.foreign(
        "policy/v1", "PodDisruptionBudget", {"selector": {"matchLabels": WEB}} | spec
    )


@pytest.mark.parametrize(
    ("spec", "evicted"),
    [
        ({"minAvailable": 3}, 0),
        ({"maxUnavailable": 1}, 1),
        ({"minAvailable": "50%"}, 1),
        ({"maxUnavailable": "50%"}, 2),
    ],
    ids=str,
)
def test_no_more_pods_are_evicted_than_their_budget_allows_while_others_would_do(spec, evicted):
    webs = (pod(f"web-{at}", labels=WEB) for at in range(3))
    core = Core(
        *racks("aaaaa"), budget(**spec), *webs, *(pod(f"mid-{at}", priority=5) for at in range(2))
    )
    together(core, *(member(f"g-{at}", 2, priority=9) for at in range(2)))
    left = Counter(name.partition("-")[0] for name in placed(core))
    assert (left["g"], 3 - left["web"]) == (2, evicted)


def test_a_budget_is_overdrawn_before_a_daemon_is_evicted_and_the_victim_is_told():
    daemon = pod("daemon", priority=-5)
    daemon["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}
    ]
    core = Core(
        *racks("aa"),
        budget(minAvailable=1),
        pod("web", labels=WEB),
        daemon,
        pod("high", priority=9),
    )
    assert sorted(placed(core)) == ["daemon", "high"]
    told = (getattr(event, "explanation", "") for record in core.records for event in record.events)
    assert any("without overdrawing disruption budget g." in each for each in told)


def test_a_budget_with_a_negative_amount_is_refused():
    with pytest.raises(Refused, match="minAvailable"):
        Core(budget(minAvailable=-1))
