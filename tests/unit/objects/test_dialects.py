"""Gangs as other projects declare them, in a cell and in files."""

import json
from functools import partial

import pytest
from click.testing import CliRunner

from moorage_cli.main import main
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_objects.refusals import Refused
from moorage_scheduler_extender.rights import Right, rights_of_the_role
from moorage_schemas.events import Noticed
from tests.support import gangs, objects
from tests.support.core import Core
from tests.support.gangs import foreign, placed, pod, racks, together

coscheduling = partial(foreign, "scheduling.x-k8s.io/v1alpha1", "PodGroup")
volcano = partial(foreign, "scheduling.volcano.sh/v1beta1", "PodGroup")
kai = partial(foreign, "scheduling.run.ai/v2alpha2", "PodGroup")
leader_worker_set = partial(foreign, "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
KOORDINATOR, KUEUE = "gang.scheduling.koordinator.sh/", "kueue.x-k8s.io/"
LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
OF_VOLCANO, OF_KAI = {"scheduling.k8s.io/group-name": "g"}, {"pod-group-name": "g"}


def job_set(*jobs, **spec):
    listed = [
        {"name": name, "replicas": n, "template": {"spec": {"parallelism": pods}}}
        for name, n, pods in jobs
    ]
    return foreign("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": listed, **spec})


def workload(owner, **counts):
    owners = [{"apiVersion": "v1", "kind": owner, "name": "j", "uid": "1"}]
    spec = {"podSets": [{"name": name, "count": count} for name, count in counts.items()]}
    return foreign("kueue.x-k8s.io/v1beta2", "Workload", spec, ownerReferences=owners)


def pods(count, labels=None, annotations=None, name="p"):
    return [pod(f"{name}-{at}", 1, labels, annotations) for at in range(count)]


OF_THREE = {
    "coscheduling": ([coscheduling({"minMember": 3})], {"scheduling.x-k8s.io/pod-group": "g"}, {}),
    "lightweight coscheduling": (
        [],
        {
            f"pod-group.scheduling.sigs.k8s.io/{k}": v
            for k, v in (("name", "g"), ("min-available", "3"))
        },
        {},
    ),
    "volcano": ([volcano({"minMember": 3})], {}, OF_VOLCANO),
    "volcano's pods": (
        [],
        {},
        {"scheduling.volcano.sh/group-name": "g", "scheduling.volcano.sh/group-min-member": "3"},
    ),
    "kai": ([kai({"minMember": 3})], {}, OF_KAI),
    "kai's pods": ([], {}, OF_KAI | {"kai.scheduler/batch-min-member": "3"}),
    "koordinator": ([], {}, {f"{KOORDINATOR}name": "g", f"{KOORDINATOR}min-available": "3"}),
    "kueue's pods": ([], {f"{KUEUE}pod-group-name": "g"}, {f"{KUEUE}pod-group-total-count": "3"}),
    "kueue's workload": (
        [workload("Job", main=3)],
        {f"{KUEUE}podset": "main"},
        {f"{KUEUE}workload": "g"},
    ),
    "jobset": ([job_set(("a", 1, 1), ("b", 2, 1))], {f"{JOBSET}jobset-name": "g"}, {}),
    "lws": ([], {f"{LWS}group-key": "g"}, {f"{LWS}size": "3"}),
}


@pytest.mark.parametrize("comes_first", [True, False], ids=["object first", "pods first"])
@pytest.mark.parametrize("dialect", OF_THREE)
def test_a_gang_of_three_waits_on_two_nodes_and_runs_on_three(dialect, comes_first):
    declaring, labels, annotations = OF_THREE[dialect]
    members = pods(3, labels, annotations)
    core = Core(*racks("aa"), *(declaring + members if comes_first else members + declaring))
    assert (placed(core), core.why("p-0").partition("\n")[0]) == (
        {},
        "The gang default/g needs room for 3 pods, and there is room for 2.",
    )
    core.create(gangs.node("third"))
    assert len(placed(core)) == 3


def test_gangs_of_one_name_in_two_dialects_are_two_gangs():
    core = Core(
        *racks("aaa"), *pods(2, *OF_THREE["lws"][1:]), *pods(1, *OF_THREE["kueue's pods"][1:], "q")
    )
    assert placed(core) == {}


def test_a_pod_waits_for_its_group_and_says_so():
    core = Core(*racks("a"), *pods(1, annotations=OF_KAI))
    assert core.why("p-0") == "There is no PodGroup of scheduling.run.ai named default/g."


def test_the_extender_may_watch_every_kind_of_the_table():
    kinds = (each.kind for each in DECLARING_KINDS.values())
    wanted = {Right(kind.group, kind.plural, verb) for kind in kinds for verb in ("list", "watch")}
    assert wanted <= set(rights_of_the_role())


def lws_pods(**annotations):
    labels = {f"{LWS}name": "g", f"{LWS}group-index": "0"}
    notes = {f"{LWS}size": "3"} | annotations
    return [pod(f"p-{at}", 1, labels | {f"{LWS}worker-index": str(at)}, notes) for at in range(3)]


def test_a_leader_that_must_be_ready_first_goes_alone_and_its_workers_together():
    leader, *workers = lws_pods()
    core = Core(*racks("aa"), leader)
    assert placed(core) == {}
    core.create(leader_worker_set({"startupPolicy": "LeaderReady"}))
    together(core, *workers)
    assert list(placed(core)) == ["p-0"]


def test_the_minimum_that_a_controller_gives_its_pod_group_prevails_over_the_size():
    core = Core(*racks("a"), volcano({"minMember": 1}), lws_pods(**OF_VOLCANO)[0])
    assert core.node_of("p-0")


def test_a_submitter_that_comes_later_is_not_waited_for():
    notes = {f"{KUEUE}workload": "g"}
    sets = ({f"{KUEUE}podset": name} for name in ("head", "workers"))
    members = [pod(f"p-{at}", 1, labels, notes) for at, labels in enumerate(sets)]
    core = Core(*racks("aaa"), workload("RayJob", head=1, workers=1, submitter=1), members[0])
    assert placed(core) == {}
    core.create(members[1])
    core.create(pod("submitter", 1, {f"{KUEUE}podset": "submitter"}, notes))
    assert len(placed(core)) == 3


def test_a_minimum_that_is_rewritten_counts_at_once():
    core = Core(*racks("aa"), volcano({"minMember": 3}), *pods(3, annotations=OF_VOLCANO))
    core.update(volcano({"minMember": 2}))
    assert len(placed(core)) == 2
    core.update(volcano({"minMember": 1}))
    core.create(pod("urgent", priority=9))
    assert len(placed(core)) == 2


def test_jobs_that_start_in_order_do_not_wait_for_the_later_ones():
    declaring = job_set(("a", 1, 2), ("b", 1, 2), startupPolicy={"startupPolicyOrder": "InOrder"})
    first, second = (
        pods(2, {f"{JOBSET}jobset-name": "g", f"{JOBSET}replicatedjob-name": job}, name=job)
        for job in "ab"
    )
    core = Core(*racks("aaa"), declaring, *first, *second)
    assert sorted(placed(core)) == ["a-0", "a-1"]


def test_the_last_wave_of_a_job_need_not_be_full():
    declaring, labels, _ = OF_THREE["jobset"]
    core = Core(*racks("aaa"), *declaring, *pods(3, labels))
    for at in range(3):
        core.finish(f"p-{at}")
    core.create(pod("last", 1, labels))
    assert core.node_of("last")


def hyper_node(name, tier, *members, **spec):
    listed = [{"type": kind, "selector": selector} for kind, selector in members]
    return foreign(
        "topology.volcano.sh/v1alpha1", "HyperNode", {"tier": tier, "members": listed, **spec}, name
    )


SWITCHES = [
    hyper_node("s-a", 1, ("Node", {"regexMatch": {"pattern": "^a"}}), tierName="leaf"),
    hyper_node("s-b", 1, ("Node", {"labelMatch": {"matchLabels": {"rack": "b"}}})),
    hyper_node("s-c", 1, ("Node", {"exactMatch": {"name": "c0"}})),
    hyper_node("spine", 2, *(("HyperNode", {"exactMatch": {"name": f"s-{n}"}}) for n in "ab")),
]
LAYERS = foreign(
    "scheduling.koordinator.sh/v1alpha1",
    "ClusterNetworkTopology",
    {"networkTopologySpec": [{"topologyLayer": "BlockLayer", "labelKey": ["rack"]}]},
)


def gathering(strategy):
    text = json.dumps({"gatherStrategy": [{"layer": "BlockLayer", "strategy": strategy}]})
    return [LAYERS], {}, OF_THREE["koordinator"][2] | {f"{KOORDINATOR}network-topology-spec": text}


def in_tier(**topology):
    return [*SWITCHES, volcano({"minMember": 3, "networkTopology": topology})], {}, OF_VOLCANO


def at_level(**levels):
    return [kai({"minMember": 3, "topologyConstraint": levels})], {}, OF_KAI


def with_kueue(way):
    _, labels, annotations = OF_THREE["kueue's pods"]
    return [], labels, annotations | {f"{KUEUE}podset-{way}-topology": "rack"}


@pytest.mark.parametrize(
    ("given", "is_required"),
    [
        (in_tier(highestTierAllowed=1), True),
        (in_tier(mode="hard", highestTierName="leaf"), True),
        (in_tier(mode="soft", highestTierAllowed=1), False),
        (in_tier(highestTierAllowed=2), False),
        (in_tier(highestTierAllowed=3), False),
        (at_level(requiredTopologyLevel="rack"), True),
        (at_level(preferredTopologyLevel="rack"), False),
        (gathering("MustGather"), True),
        (gathering("PreferGather"), False),
        (with_kueue("required"), True),
        (with_kueue("preferred"), False),
    ],
)
def test_a_gang_keeps_to_one_rack_if_it_can_or_must(given, is_required):
    declaring, labels, annotations = given
    core = Core(*racks("caabbb"), *declaring, *pods(3, labels, annotations))
    assert {node[0] for node in placed(core).values()} == {"b"}
    core = Core(*racks("caabb"), *declaring, *pods(3, labels, annotations))
    assert len(placed(core)) == (0 if is_required else 3)


def test_a_switch_that_is_listed_later_lets_the_gang_in():
    declaring, _, annotations = in_tier(highestTierAllowed=1)
    core = Core(*racks("ddd"), *declaring, *pods(3, annotations=annotations))
    assert placed(core) == {}
    core.create(hyper_node("s-d", 1, ("Node", {"regexMatch": {"pattern": "d"}})))
    assert len(placed(core)) == 3


RACKED = {"minMember": 2, "parent": "all", "topologyConstraint": {"requiredTopologyLevel": "rack"}}
POLICY = {"name": "pair", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["pair"]}
POLICY |= {"networkTopology": {"highestTierAllowed": 1}}
IN_PAIRS = {
    "kai": (
        [kai({"subGroups": [{"name": "all"}, RACKED | {"name": "0"}, RACKED | {"name": "1"}]})],
        lambda at: ({"kai.scheduler/subgroup-name": str(at // 2)}, OF_KAI),
    ),
    "volcano": (
        [*SWITCHES, volcano({"minMember": 1, "subGroupPolicy": [POLICY]})],
        lambda at: ({"pair": str(at // 2)}, OF_VOLCANO),
    ),
    "kueue": (
        [],
        lambda at: (
            {f"{KUEUE}pod-group-name": "g", f"{KUEUE}pod-group-pod-index": str(at)},
            {
                f"{KUEUE}pod-group-total-count": "4",
                f"{KUEUE}podset-slice-required-topology": "rack",
                f"{KUEUE}podset-slice-size": "2",
            },
        ),
    ),
}


@pytest.mark.parametrize("dialect", IN_PAIRS)
def test_each_pair_needs_a_rack_and_the_gang_needs_both(dialect):
    declaring, markers = IN_PAIRS[dialect]
    core = Core(*racks("aaab"), *declaring, *(pod(f"p-{at}", 1, *markers(at)) for at in range(4)))
    assert placed(core) == {}
    core.create(gangs.node("b9", rack="b"))
    first, second, third, fourth = (node[0] for node in placed(core).values())
    assert (first, third) == (second, fourth)


def test_each_task_has_its_minimum():
    group = volcano({"minMember": 2, "minTaskMember": {"ps": 1, "worker": 1}})
    workers, servers = (
        pods(2, {"volcano.sh/task-spec": t}, OF_VOLCANO, t) for t in ("worker", "ps")
    )
    assert sorted(placed(Core(*racks("aa"), group, *workers, *servers))) == ["ps-0", "worker-0"]


def test_gangs_that_koordinator_bundles_are_placed_together():
    def of(name):
        given = {"name": name, "min-available": "2", "groups": '["default/a", "default/b"]'}
        return pods(
            2, annotations={KOORDINATOR + key: value for key, value in given.items()}, name=name
        )

    core = Core(*racks("aaa"), *of("a"), *of("b"))
    assert placed(core) == {}
    core.create(gangs.node("fourth"))
    assert len(placed(core)) == 4


def test_a_marker_that_is_not_honoured_is_named_on_the_pod():
    marked = pod("p", 1, annotations=OF_KAI | {"gpu-fraction": "0.5"})
    core = Core(*racks("a"), kai({"minMember": 1, "preemptibility": "non-preemptible"}), marked)
    words = "Moorage does not honour gpu-fraction and preemptibility"
    events = (event for record in core.records for event in record.events)
    assert [words in each.explanation for each in events if isinstance(each, Noticed)] == [True]
    assert words in core.why("p")


def test_a_pod_stays_in_the_gang_that_it_was_made_in():
    core = Core(*racks("a"), *pods(1, annotations=OF_KAI))
    core.update(pod("p-0"))
    assert core.node_of("p-0") is None


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (volcano({"minMember": "three"}), "spec.minMember: expected a 64-bit whole number"),
        (kai({"subGroups": [{"name": "a", "parent": "b"}]}), "the parents of a are missing"),
        (kai({"subGroups": [{"name": "a"}, {"name": "a"}]}), "a name of its own"),
    ],
)
def test_a_group_that_cannot_be_read_is_refused(manifest, words):
    with pytest.raises(Refused, match=words):
        Core(manifest)


def test_a_gang_beyond_the_limit_is_told_so():
    core = Core(volcano({"minMember": 3000}), *pods(1, annotations=OF_VOLCANO))
    assert "needs 3000 pods, and Moorage places at most 2048" in core.why("p-0")


@pytest.mark.parametrize(("layout", "status"), [("aa", 1), ("aaa", 0)])
def test_pods_in_files_without_their_group_are_placed_together(layout, status):
    text = json.dumps(objects.as_list(*racks(layout), *pods(3, annotations=OF_KAI)))
    done = CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json"], text)
    nodes = [each["spec"].get("nodeName") for each in json.loads(done.stdout)["items"]]
    assert (done.exit_code, sum(map(bool, nodes))) == (status, 0 if status else 3)
    assert "no file has PodGroup default/g of scheduling.run.ai" in done.stderr


def test_a_leader_goes_only_where_its_workers_would_fit():
    exclusive = {f"{LWS}exclusive-topology": "rack"}
    leader, *workers = lws_pods(**exclusive)
    group = leader_worker_set({"leaderWorkerTemplate": {"size": 3}})
    group["metadata"]["annotations"] = exclusive
    core = Core(*racks("abb"), group, leader)
    assert "makes 2 more pods like it once it has a node" in core.why("p-0")
    core.create(racks("abbb")[3])
    together(core, *workers)
    assert sorted(placed(core).values()) == ["b1", "b2", "b3"]


def test_a_job_sets_leaders_pass_over_a_rack_that_is_too_small():
    prefix = "jobset.sigs.k8s.io/"
    jobs = [{"name": "w", "replicas": 1, "template": {"spec": {"parallelism": 2}}}]
    notes = {f"alpha.{prefix}exclusive-topology": "rack"}
    job_set = foreign("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})
    job_set["metadata"]["annotations"] = notes
    labels = {f"{prefix}jobset-name": "g", f"{prefix}replicatedjob-name": "w"}
    leader = pod("p", 1, labels | {"batch.kubernetes.io/job-completion-index": "0"})
    core = Core(*racks("abb"), job_set, leader)
    assert core.node_of("p")[0] == "b"


def test_workers_that_come_after_their_leader_are_told_how_many_they_are():
    leader, *workers = lws_pods()
    core = Core(*racks("aa"), leader_worker_set({"startupPolicy": "LeaderReady"}), leader)
    together(core, *workers)
    assert "needs room for 2 more pods, and there is room for 1" in core.why("p-1")


def test_a_member_above_the_minimum_is_told_that_its_gang_runs():
    core = Core(*racks("aa"), volcano({"minMember": 2}), *pods(3, annotations=OF_VOLCANO))
    assert "has its minimum. To grow it needs room for 1 more pod" in core.why("p-2")
