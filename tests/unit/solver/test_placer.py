"""What the placer keeps between pods changes no answer, and costs little."""

import gc
import os
import subprocess
import sys
from random import Random

import pytest
from msgspec.structs import astuple, replace

from moorage_solver.fleet.usage import usage
from moorage_solver.placer.placer import Placer
from moorage_solver.pods.placement import Placement
from moorage_solver.ranking import node_choice, node_classes, node_fit, ranking
from moorage_solver.ranking.policies import POLICIES
from tests.support.data import ROOT
from tests.unit.solver.world import DRIVER, World, ask, claim, device, devices_of

GPU, DISK = ask(1, 'a.type == "gpu"'), ask(1, 'a.type == "disk"')
SHAPES = [
    [],
    [claim(g=GPU)],
    [claim(["pcieRoot"], g=ask(2, 'a.type == "gpu"'))],
    [claim(g=[ask(3, 'a.type == "gpu"'), GPU]), claim(d=DISK)],
    [claim(["rack"], g=GPU, d=ask(2, 'a.type == "disk"'))],
    [claim(link=ask(1, 'a.type == "link"', {"m": 3}), more=ask(1, 'a.type == "link"', {"m": 4}))],
]


def add_node(world, name, rack, gpus=4, cpu=8):
    devices = [
        device(f"g{i}", type="gpu", uuid=f"{name}-{i}", pcieRoot=f"{name}-{i // 2}", rack=rack)
        for i in range(gpus)
    ]
    world.node(name, devices, labels={"rack": str(rack)}, cpu=cpu)


def with_network(world, disks):
    for rack in range(2):
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [str(rack)]}]}
        devices = [device(f"d{i}", type="disk", rack=rack) for i in range(disks)]
        world.slice(f"rack-{rack}", devices, nodeSelector={"nodeSelectorTerms": [term]})
    world.slice("links", [device(f"l{i}", {"m": 10}, type="link") for i in range(3)], allNodes=True)
    return world


def churn(seed, policy, inspect=lambda *_: None):
    rng, world = Random(seed), with_network(World(policy=policy), 7)
    running, outcomes = [], []
    for _ in range(250):
        name, roll = f"n{rng.randrange(9)}", rng.randrange(100)
        if roll < 15:
            add_node(world, name, rng.randrange(2), rng.choice([2, 4]), rng.choice([4, 8]))
        elif roll < 18:
            for kind in ("Node", "ResourceSlice"):
                world.store(kind, name, None)
        elif roll < 21:
            taint = {"key": "ill", "effect": rng.choice(["NoSchedule", "None"])}
            spec = {"deviceSelector": {"device": rng.choice(["g0", "d0"])}, "taint": taint}
            world.put("DeviceTaintRule", "rule", spec=spec)
        elif roll < 45 and running:
            world.end(*running.pop(rng.randrange(len(running))))
        else:
            pod = world.pod(*rng.choice(SHAPES), requests={"cpu": rng.choice([1, 2])})
            inspect(world, *pod)
            outcomes.append(world.submit(*pod))
            running += [pod] * isinstance(outcomes[-1], Placement)
    return outcomes


def rebuilt(world):
    fresh = World(policy=world.settings.policy)
    for key, view in sorted(world.objects.items(), reverse=True):
        fresh.store(key.kind, key.name, view)
    fresh.fleet.workload_mix = world.fleet.workload_mix
    return Placer(fresh.fleet, fresh.settings)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("tight", [False, True], ids=["as-shipped", "with-tiny-limits"])
def test_a_placer_with_a_past_answers_as_a_new_one_does(policy, tight, monkeypatch):
    if tight:
        monkeypatch.setattr("moorage_solver.journal._SPARE", 0)
        monkeypatch.setattr(ranking, "MOST_UNDECIDED", 3)
        monkeypatch.setattr(ranking, "QUICK_STEPS", 60)
        monkeypatch.setattr(node_choice, "_MOST_SCORED", 2)
        monkeypatch.setattr(node_choice, "SMALL_FLEET", 0)
        monkeypatch.setattr(node_classes, "_SPARE_GROUPS", 0)

    def compare(world, pod, claims):
        assert world.placer.place(pod, claims) == rebuilt(world).place(pod, claims)

    outcomes = churn(len(policy), policy, compare)
    assert 20 < sum(isinstance(each, Placement) for each in outcomes) < len(outcomes) - 20


def test_a_node_is_offered_exactly_when_the_pod_would_fit_there_alone():
    def compare(world, pod, claims):
        names = list(world.fleet.nodes)
        grouped = world.placer.fitting(pod, claims, names)
        verdicts = {name: verdict for verdict, alike in grouped.items() for name in alike}
        for name in names:
            bare = replace(pod, spec=replace(pod.spec, node_name=name, containers=()))
            alone = world.placer.place(bare, claims)
            assert isinstance(alone, Placement) == (name in verdicts), alone.explanation
        for offered in (names, names[::2], names[1::3], names[-2:]):
            fitting = sorted((verdicts[name], name) for name in offered if name in verdicts)
            among = world.placer.place(pod, claims, offered)
            assert getattr(among, "node", None) == (fitting[0][1] if fitting else None)
            if len(fitting) > 1:
                assert f" {len(fitting)} nodes fit" in among.explanation

    churn(1, "pack", compare)


@pytest.mark.parametrize("policy", POLICIES)
def test_scoring_few_nodes_costs_no_fit_and_no_alignment(policy, monkeypatch):
    """Only `pack` may then choose another node."""

    def compare(world, pod, claims):
        thorough = world.placer.place(pod, claims)
        with monkeypatch.context() as patch:
            patch.setattr(node_choice, "_MOST_SCORED", 1)
            patch.setattr(node_choice, "SMALL_FLEET", 0)
            hasty = world.placer.place(pod, claims)
        if policy == "pack" and isinstance(thorough, Placement):
            assert hasty.aligned == thorough.aligned
            assert hasty.explanation.split()[3:5] == thorough.explanation.split()[3:5]  # how many
        else:
            assert hasty == thorough

    churn(3, policy, compare)


@pytest.mark.parametrize("policy", ["pack", "spread"])
def test_folded_states_give_what_each_node_alone_would(policy):
    rng, world, running = Random(4), World(policy=policy), []
    for name in "abc":
        places = [{"pcieRoot": f"root-{i // 2}", "numa": i // 4} for i in range(8)]
        devices = [device(f"g{i}", type="gpu", uuid=name + str(i), **places[i]) for i in range(8)]
        links = [device(f"l{i}", {"m": 10}, type="link", **places[i]) for i in range(0, 8, 2)]
        world.node(name, devices + links)
    link = ask(1, 'a.type == "link"', {"m": 4})
    shapes = [*SHAPES[1:3], [claim(g=ask(3, 'a.type == "gpu"'))], [claim(["numa"], g=GPU, l=link)]]
    for _ in range(300):
        pod, claims = world.pod(*rng.choice(shapes))
        named = (replace(pod, spec=replace(pod.spec, node_name=name)) for name in "abc")
        alone = {each.spec.node_name: world.placer.place(each, claims) for each in named}
        outcome = world.placer.place(pod, claims)
        if isinstance(outcome, Placement):
            checked = world.placer.check(pod, claims, outcome.node, outcome.allocations)
            assert checked.aligned == outcome.aligned == alone[outcome.node].aligned
            world.submit(pod, claims)
            running.append((pod, claims))
        else:
            assert not any(isinstance(each, Placement) for each in alone.values())
        if len(running) > 10:
            world.end(*running.pop(rng.randrange(len(running))))


def test_answers_do_not_depend_on_the_hash_seed():
    code = "from tests.unit.solver.test_placer import churn\n"
    code += "print([(e.explanation, getattr(e, 'allocations', 0)) for e in churn(2, 'pack')])"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    "spec", [claim(["pcieRoot"], g=ask(2, 'a.type == "gpu"')), claim(g=GPU, d=DISK)]
)
def test_a_placement_judges_only_what_changed(spec, monkeypatch):
    world = with_network(World(), 100)
    for index in range(200):
        add_node(world, f"n{index}", index % 2, cpu=8 + index)
    world.run(spec)
    world.run(spec)
    judged, verdict = [], node_fit.NodeFitter.verdict
    monkeypatch.setattr(
        node_fit.NodeFitter, "verdict", lambda *given: judged.append(1) or verdict(*given)
    )
    for _ in range(50):
        assert isinstance(world.run(spec), Placement)
    assert len(judged) <= 2 * 50


def test_unread_attributes_do_not_set_nodes_apart(monkeypatch):
    world = World()
    for index in range(50):
        add_node(world, f"n{index}", index)
    judged, verdict = [], node_fit.NodeFitter.verdict
    monkeypatch.setattr(
        node_fit.NodeFitter, "verdict", lambda *given: judged.append(1) or verdict(*given)
    )
    assert "50 nodes fit" in world.ask(claim(["pcieRoot"], g=GPU)).explanation
    assert len(judged) == 1


def test_a_change_that_placement_does_not_read_touches_nothing():
    world = World()
    add_node(world, "n", 0)
    world.run(claim(g=GPU))
    tick = world.fleet.changed.tick
    for key, view in list(world.objects.items()):
        world.store(key.kind, key.name, replace(view, metadata=replace(view.metadata, uid="new")))
    assert world.fleet.changed.tick == tick


def test_memory_does_not_grow_with_nodes_and_pods_that_are_gone():
    world, names = World(), iter(range(10**6))

    def objects_after(lives):
        for _ in range(lives):
            add_node(world, name := f"n{next(names)}", 0, gpus=1)
            pod = world.pod(claim(g=GPU))
            assert isinstance(world.submit(*pod), Placement)
            for kind in ("Node", "ResourceSlice"):
                world.store(kind, name, None)
            world.end(*pod)
        gc.collect()
        return len(gc.get_objects())

    assert -objects_after(600) + objects_after(600) < 300
    assert world.fleet.nodes == world.fleet.holdings == world.fleet.names == {}
    assert len(world.fleet.changed) < 300


def test_among_given_nodes_the_pods_own_rules_are_left_to_kube_scheduler():
    world = World()
    for name in "abc":
        add_node(world, name, 0, cpu=1)
    pod, claims = world.pod(claim(g=GPU), requests={"cpu": 2}, nodeSelector={"no": "such"})
    assert world.placer.place(pod, claims).category == "node-rules"
    assert world.placer.place(pod, claims, ["c", "b", "unknown"]).node == "b"
    assert world.placer.fitting(pod, claims, ["unknown"]) == {}


def test_given_allocations_are_checked_against_the_node_as_it_is_now():
    world = with_network(World(), 1)
    for name in "ab":
        add_node(world, name, 0)
    pod, claims = world.pod(
        claim([("pcieRoot", ["g"])], g=ask(2, 'a.type == "gpu"'), s=ask(1, "", {"m": 3}))
    )
    (good,) = world.placer.place(pod, claims).allocations
    first, second, share = good.devices.results

    def verdict(*results, node="a"):
        given = replace(good, devices=replace(good.devices, results=results))
        outcome = world.placer.check(pod, claims, node, [given])
        return "valid" if isinstance(outcome, Placement) else outcome.explanation

    assert verdict(replace(first, device="g2"), replace(second, device="g3"), share) == "valid"
    assert "break a constraint" in verdict(first, replace(second, device="g3"), share)
    assert "exactly 2 different" in verdict(first, first, share)
    assert "must be met" in verdict(first, second)
    assert "not on offer" in verdict(first, replace(second, pool="b"), share)
    assert "does not match" in verdict(first, replace(second, pool="rack-0", device="d0"), share)
    assert "consumedCapacity" in verdict(
        first, second, replace(share, consumed_capacity={"m": "1"})
    )
    assert "nodeSelector excludes" in verdict(first, second, share, node="b")
    world.hold("a", "g0")
    assert verdict(first, second, share) == f"a: request g: {DRIVER}/a/g0 is not free."


def test_counters_may_span_nodes_and_sit_in_a_slice_of_their_own():
    world, pool, one = World(), {"name": "p", "resourceSliceCount": 3}, {"set": {"c": 1}}
    world.slice("counters", [], one, pool, nodeName="a")
    for name in "ab":
        world.slice(name, [device(f"on-{name}", draws=one)], pool=pool, nodeName=name)
    assert devices_of(world.run(claim(r=ask()))) == ["on-a"]
    assert world.run(claim(r=ask())).category == "devices-busy"
    assert [astuple(row)[:6] for row in usage(world.fleet)] == [
        ("any", "a", 1, 1, 0, 0),
        ("any", "b", 1, 0, 0, 0),
    ]


def test_share_ids_follow_from_the_claim():
    world = World().node("n", [device("d", {"m": 9})])
    pods = [world.pod(claim(a=ask(1, "", {"m": 1}), b=ask(1, "", {"m": 1}))) for _ in range(2)]
    ids = [
        [result.share_id for result in world.placer.place(*pod).allocations[0].devices.results]
        for pod in (*pods, pods[0])
    ]
    assert ids[0] == ids[2]
    assert len({*ids[0], *ids[1]}) == 4
