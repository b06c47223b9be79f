"""Inputs of one tenant that must cost the others little. tests/bench/heavy.py times them."""

import pytest

from moorage_ledger.scheduling import pod_turn
from moorage_objects.admission import admit
from moorage_objects.refusals import Refused
from moorage_schemas.kinds import KINDS
from moorage_solver import effort
from moorage_solver.gangs.gang import Gang
from tests.support import ledgers, objects
from tests.support.core import Core
from tests.support.mirrored import Led

TOLERATIONS = [{"key": f"k{n}", "operator": "Exists"} for n in range(1025)]


def affinity(terms, values):
    term = {"matchExpressions": [{"key": "k", "operator": "In", "values": ["v"] * values}]}
    required = {"nodeSelectorTerms": [term] * terms}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"claims": [f"c{n}" for n in range(257)]}, "spec.resourceClaims: Too many: 257"),
        ({"tolerations": TOLERATIONS}, "spec.tolerations: Too many: 1025"),
        ({"affinity": affinity(1025, 1)}, "at most 1024 terms"),
        ({"affinity": affinity(2, 5001)}, "at most 10000 values"),
        ({"volumes": [{"name": "v"}] * 10_001}, "spec.volumes: Too many: 10001"),
        ({"priority": 2**31}, "spec.priority: Invalid value: 2147483648: must fit in 32 bits"),
    ],
)
def test_a_pod_over_a_limit_is_refused(spec, said):
    with pytest.raises(Refused, match=said):
        Core().create(objects.pod("p", **spec))


def test_a_stored_pod_over_the_limits_can_still_be_edited():
    pod = objects.pod("p", tolerations=TOLERATIONS, priority=2**31)
    pod["metadata"]["resourceVersion"] = "7"
    assert admit(pod, KINDS["Pod"], "v1", "default").key.name == "p"


def test_a_clusters_pod_over_a_limit_is_told_so():
    core = Led({"a": "r"})
    core.pod("p", tolerations=TOLERATIONS)
    assert core.why("p") == "Its spec.tolerations has 1025 items, and Moorage takes at most 1024."


def test_a_release_wakes_only_the_urgent_pods_that_it_could_help(monkeypatch):
    core = Core(objects.device_class(), objects.template(), objects.template("three", 3))
    for node in "ab":
        core.create(objects.node(node, {"name": node}, cpu="8"))
        core.create(objects.gpus(node, 4))
        for index, priority in enumerate([0, 20, 20, 20]):
            on = {"nodeSelector": {"name": node}, "priority": priority}
            core.create(objects.pod(f"{node}-{index}", "one-gpu", **on))
    for index in range(50):
        core.create(
            objects.pod(f"p-{index}", "three", priority=10, requests={"cpu": f"{index + 1}m"})
        )
    schedule, turns = pod_turn.schedule, []
    monkeypatch.setattr(pod_turn, "schedule", lambda *each: turns.append(schedule(*each)))

    core.delete("Pod", "a-1")
    assert len(turns) <= 8  # a few are asked in turn anyway
    core.delete("Pod", "a-2")
    assert (core.get("Pod", "a-0"), core.node_of("p-0")) == (None, "a")


def test_a_preemptor_is_woken_when_a_gang_loses_the_member_that_protected_it():
    nodes = (objects.node(name, {"name": name}, cpu="8") for name in "ab")
    core = Core(objects.device_class(), objects.template(), *nodes, objects.gpus("a", 1))
    core.create(objects.member("worker", "g", 2, "one-gpu"))
    core.create(objects.member("launcher", "g", 2, priority=20, nodeSelector={"name": "b"}))
    for index in range(20):  # so that its line is not among those that are asked anyway
        core.create(objects.pod(f"large-{index}", requests={"cpu": str(100 + index)}))
    core.create(objects.pod("urgent", "one-gpu", priority=10))
    core.finish("launcher")
    assert core.node_of("urgent") == "a"


@pytest.mark.parametrize("steps", [0, 300, 3000, 8000, 20_000, effort.DECISION_STEPS])
def test_a_gang_that_spends_its_decisions_steps_is_undecided_and_replays_so(
    steps, monkeypatch, tmp_path
):
    monkeypatch.setattr(effort, "DECISION_STEPS", steps)
    core = Core(objects.device_class(), objects.template())
    for index in range(12):
        core.create(objects.node(f"node-{index}", cpu="64"))
        core.create(objects.gpus(f"node-{index}", 1))
        core.create(objects.pod(f"run-{index}", "one-gpu", priority=index))
    for index in range(6):
        asks = {"requests": {"cpu": f"{index + 1}m"}, "priority": 100}
        core.create(objects.member(f"p-{index}", "g", 6, "one-gpu", **asks))
    placed = {bool(core.node_of(f"p-{index}")) for index in range(6)}
    if placed == {True}:
        assert steps > 3000
    else:
        assert (placed, steps < 10**6, "Undecided" in core.why("p-0")) == ({False}, True, True)
        assert all(core.get("Pod", f"run-{index}") for index in range(12))
    file = ledgers.write(tmp_path / "ledger", core.records)
    assert "come out as recorded" in ledgers.moorage("replay", "--file", file, "--verify")


def test_the_lowest_priorities_that_will_do_are_found_among_many_in_few_passes(monkeypatch):
    core = Core(objects.device_class(), objects.template())
    for index in range(64):
        core.create(objects.node(f"node-{index}", cpu="64"))
        core.create(objects.gpus(f"node-{index}", 1))
        core.create(objects.pod(f"run-{index}", "one-gpu", priority=index))
    passes, indexes = [], Gang.indexes
    monkeypatch.setattr(Gang, "indexes", lambda *given: passes.append(1) or indexes(*given))
    for index in range(40):
        core.create(objects.member(f"p-{index}", "g", 40, "one-gpu", priority=100))
    assert [index for index in range(64) if core.get("Pod", f"run-{index}")] == [*range(40, 64)]
    assert len(passes) < 24
