"""`plan --on` answers about the question, and about nobody else's pods."""

import json
from pathlib import Path

import pytest

from moorage_cli.progress import Progress
from tests.support import dumps, objects

RACK = "example.com/rack"
SCATTERED = Path(__file__).with_name("scattered-gpus-need-a-move.yaml")


def machine(name, **spec):
    return [objects.node(name, {RACK: name[0]}, spec, cpu="8"), objects.gpus(name, 2)]


FLEET = [objects.device_class(), objects.template("two", 2), *machine("a1"), *machine("b1")]


def running(name, node):
    own = {"driver": objects.DRIVER, "device_class": "gpu", "cpu": "1"}
    return dumps.holding(f"other/{name}", node, ["gpu-0", "gpu-1"], **own)


@pytest.fixture
def plan(tmp_path):
    def run(fleet, question, *flags):
        files = ["-f", "-"] if question else []
        path = dumps.write(tmp_path / "fleet.json", *fleet)
        return dumps.run("plan", "--on", path, *files, *flags, stdin=question)

    return run


def test_another_teams_stuck_pod_is_no_part_of_the_answer(plan):
    stuck = objects.pod("stuck", namespace="other", requests={"cpu": "99"})
    done = plan([*FLEET, *running("old", "a1"), stuck], [objects.pod("mine", "two")])

    assert done.exit_code == 0
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "NAMESPACE POD STATUS NODE DEVICES",
        "default mine Placed b1 gpu.example.com: gpu-0, gpu-1",
        "",
        "1 of 1 fit.",
    ]


def test_with_f_alone_every_pod_is_listed_and_counts():
    stuck = objects.pod("stuck", namespace="other", requests={"cpu": "99"})
    manifests = [*FLEET, *running("old", "a1"), stuck, objects.pod("mine", "two")]
    done = dumps.run("plan", "-f", "-", stdin=manifests)
    table, why = done.stdout.split("\n\n")

    assert [line.split()[1] for line in table.splitlines()] == ["POD", "old", "stuck", "mine"]
    assert (done.exit_code, why.splitlines()[0]) == (1, "other/stuck waits:")


@pytest.mark.parametrize("form", ["table", "json", "yaml", "verdict"])
def test_an_eviction_shows_in_every_form(plan, form):
    fleet = [*FLEET, *running("old", "a1"), *running("older", "b1")]
    urgent = objects.pod("mine", "two", priority=9, nodeSelector={RACK: "b"})
    done = plan(fleet, [urgent], "-o", form)

    assert (done.exit_code, "other/older" in done.stdout) == (0, True)


def test_the_verdict_has_what_a_ci_job_needs(plan):
    done = plan(FLEET, [objects.pod(f"p{n}", "two") for n in range(3)], "-o", "verdict")
    verdict = json.loads(done.stdout)

    assert [each["pods"] for each in verdict.pop("waiting")] == [["default/p2"]]
    assert (done.exit_code, verdict) == (
        1,
        {"asked": 3, "placed": 2, "evicted": [], "moves": [], "nodesAdded": 0, "howMany": None},
    )


def test_a_node_that_is_cut_from_a_dump_takes_no_pods_though_its_slices_are_left(plan):
    fleet = [*FLEET, objects.gpus("c1", 2)]
    done = plan(fleet, [objects.pod(f"p{n}", "two") for n in range(3)])

    assert "2 of 3 fit." in done.stdout
    assert "there is no Node: c1" in done.stderr


def test_a_node_that_is_only_labelled_keeps_its_cpus(plan):
    labelled = objects.manifest("Node", "a1", labels={"new": "yes"})
    pods = [objects.pod(n, requests={"cpu": "5"}, nodeSelector={"new": "yes"}) for n in "pq"]

    assert "1 of 2 fit." in plan(FLEET, [labelled, *pods]).stdout


@pytest.mark.parametrize("status", [{}, {"phase": "Pending"}])
def test_a_pod_that_has_a_node_takes_its_room_before_it_runs(plan, status):
    bound = objects.pod("bound", requests={"cpu": "8"}, nodeName="a1") | {"status": status}

    assert (
        "1 copy fits"
        in plan([*FLEET, bound], [objects.pod("p", requests={"cpu": "8"})], "--how-many").stdout
    )


def test_scattered_gpus_need_a_move():
    assert dumps.run("plan", "--on", SCATTERED).exit_code == 1
    done = dumps.run("plan", "--on", SCATTERED, "--allow-moves", "-o", "verdict")
    moves = json.loads(done.stdout)["moves"]

    assert done.exit_code == 0
    assert moves in (
        [{"pod": "default/small-a", "from": "a", "to": "b"}],
        [{"pod": "default/small-b", "from": "b", "to": "a"}],
    )


def test_the_nodes_that_make_up_for_a_lost_rack(plan):
    fleet = [*FLEET, *running("old", "a1"), *running("older", "b1")]

    assert "0 of 1 fit, without 1 node." in plan(fleet, [], "--drain", f"{RACK}=a").stdout
    done = plan(fleet, [objects.pod("p", "two")], "--drain=a1", "--add-nodes=auto", "--like=a1")
    assert "2 of 2 fit, without 1 node, with 2 more nodes like a1." in done.stdout


def test_no_number_of_nodes_helps_a_pod_that_is_too_large(plan):
    done = plan(FLEET, [objects.pod("p", requests={"cpu": "9"})], "--add-nodes=auto", "--like=a1")

    assert (done.exit_code, "No number of nodes like a1" in done.stdout) == (1, True)


def test_copies_that_only_fit_by_evicting_are_said_to(plan):
    done = plan(
        [*FLEET, *running("old", "a1")], [objects.pod("p", "two", priority=9)], "--how-many"
    )

    assert done.stdout.splitlines()[-2:] == ["2 copies fit in all.", "That evicts 1 pod."]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--add-nodes", "2"], "go together"),
        (["--add-nodes", "-1", "--like", "a1"], "must be auto"),
        (["--add-nodes", "1", "--like", "z"], "no node z"),
        (["--drain", f"{RACK}=z"], "no node matches"),
        (["--drain", "a in ("], "--drain: "),
        (["--drain", ""], "no node matches"),
    ],
)
def test_a_bad_flag_is_named(plan, flags, said):
    done = plan(FLEET, [objects.pod("p")], *flags)

    assert (done.exit_code, said in done.stderr) == (2, True), done.stderr


def test_progress_hears_of_each_pod(plan, monkeypatch):
    heard = []
    monkeypatch.setattr(Progress, "__call__", lambda _, done: heard.append(done))
    plan(FLEET, [objects.pod(f"p{n}") for n in range(4)])

    assert sorted(set(heard) - {0}) == [0.25, 0.5, 0.75, 1]


def test_moves_are_made_for_the_most_urgent_pod_first(plan):
    pods = [objects.pod("low", "two"), objects.pod("high", "two", priority=9)]
    pinned = running("old", "a1")
    pinned[1]["spec"]["priority"] = 10
    verdict = json.loads(plan([*FLEET, *pinned], pods, "--allow-moves", "-o", "verdict").stdout)

    assert (verdict["evicted"], verdict["waiting"][0]["pods"]) == ([], ["default/low"])


def test_a_dump_without_its_claims_is_said_to_seem_emptier_than_it_is(plan):
    claim, pod = running("old", "a1")
    note = "so their devices count as free: other/old"

    assert note in plan([*FLEET, pod], [objects.pod("p", "two")]).stderr
    assert note in dumps.run("audit", "--on", "-", stdin=[*FLEET, pod]).stderr
    assert plan([*FLEET, claim, pod], [objects.pod("p", "two")]).stderr == ""


def test_a_pod_that_replaces_one_of_its_name_does_not_inherit_its_claim(plan):
    claim, pod = running("old", "a1")
    claim["metadata"] |= {
        "annotations": {"resource.kubernetes.io/pod-claim-name": "own"},
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "Pod", "name": "old", "uid": "uid-old", "controller": True}
        ],
    }

    def fits(gpus):
        edited = objects.pod("old", "new", namespace="other", nodeSelector={RACK: "a"})
        done = plan([*FLEET, claim, pod], [objects.template("new", gpus, "other"), edited])
        return done.exit_code == 0

    assert (fits(2), fits(3)) == (True, False)


def test_what_stops_the_next_copy_is_named(plan):
    quota = objects.manifest("ResourceQuota", "q", "default", {"hard": {"requests.cpu": "3"}})
    quota["apiVersion"] = "v1"
    done = plan([*FLEET, quota], [objects.pod("p", requests={"cpu": "1"})], "--how-many")

    assert "One more copy would wait:\n  It would exceed ResourceQuota q" in done.stdout
    assert done.stdout.endswith("3 copies fit in all.\n")


def test_why_new_nodes_would_not_help_is_named(plan):
    large = [objects.pod("p", requests={"cpu": "9"})]
    done = plan(machine("a1", unschedulable=True), large, "--add-nodes=auto", "--like=a1")

    assert "a1-new-1: needs 9; has 8 free" in done.stdout


def test_copies_of_nothing_are_not_counted(plan):
    done = plan([*FLEET, *running("old", "a1")], [], "--drain=a1", "--how-many", "-o", "verdict")

    assert (json.loads(done.stdout)["howMany"], "nothing to copy" in done.stderr) == (None, True)


def test_a_new_node_loses_the_devices_that_a_daemonset_takes(plan):
    claim, pod = dumps.holding(
        "other/daemon", "a1", ["gpu-0"], driver=objects.DRIVER, device_class="gpu", cpu="1"
    )
    fleet = [*FLEET, objects.template(), claim, dumps.controlled(pod, "DaemonSet")]
    done = plan(fleet, [objects.pod("p", "one-gpu")], "--add-nodes=2", "--like=a1", "--how-many")

    assert (done.stdout.splitlines()[-1], done.stderr) == ("5 copies fit in all.", "")


def test_a_new_node_is_not_about_to_be_scaled_down(plan):
    going = machine("a1", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])
    done = plan(going, [objects.pod("p")], "--add-nodes=auto", "--like=a1")

    assert "1 of 1 fit, with 1 more node like a1." in done.stdout


@pytest.mark.parametrize(
    ("cpu", "flags", "said"),
    [
        ("1", ["--drain=a1"], "1 of 1 fit"),
        ("1", ["--add-nodes=2", "--like=a1"], "4 of 4 fit"),
        ("1", ["--drain=a1", "--add-nodes=1", "--like=a1"], "2 of 2 fit"),
        ("9", ["--add-nodes=auto", "--like=a1"], "No number of nodes"),
    ],
)
def test_a_daemonset_that_is_asked_about_follows_the_nodes(plan, cpu, flags, said):
    labels = {"app": "logs"}
    pod = {"metadata": {"labels": labels}, "spec": objects.pod("", requests={"cpu": cpu})["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    daemons = objects.manifest("DaemonSet", "logs", spec=spec) | {"apiVersion": "apps/v1"}

    assert said in plan(FLEET, [daemons], *flags).stdout
