"""The pods that `plan` makes of workloads, and their gangs."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

from moorage_cli.main import main
from tests.support import objects

RACK = "example.com/rack"
GPU = {"nvidia.com/gpu": "8"}


def template(limits=GPU, annotations=None, **spec):
    container = {"name": "main", "image": "example", "resources": {"limits": limits}}
    return {"metadata": {"annotations": annotations}, "spec": {"containers": [container], **spec}}


def of(api_version, kind, spec, **metadata):
    return objects.manifest(kind, "j", spec=spec, **metadata) | {"apiVersion": api_version}


def role(replicas, **more):
    return {"replicas": replicas, "template": template(**more)}


def job_set(*jobs, **metadata):
    listed = [
        {"name": name, "replicas": replicas, "template": {"spec": {"parallelism": pods, **role(1)}}}
        for name, replicas, pods in jobs
    ]
    return of("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": listed}, **metadata)


def leader_workers(replicas, size, **metadata):
    spec = {
        "replicas": replicas,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": template()},
    }
    return of("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, **metadata)


def torch(workers, **more):
    specs = {"Master": {"template": template()}, "Worker": role(workers, **more)}
    return of(
        "kubeflow.org/v1",
        "PyTorchJob",
        {"pytorchReplicaSpecs": specs, "runPolicy": {"suspend": True}},
    )


def ray(**more):
    group = {"groupName": "g", "minReplicas": 1, "numOfHosts": 2, **role(2)}
    return {"headGroupSpec": {"template": template({})}, "workerGroupSpecs": [group], **more}


def batch_job(pods, **spec):
    return {"parallelism": pods, "suspend": True, "template": template(), **spec}


def planned(*manifests, racks="aab", flags=()):
    nodes = [
        objects.node(f"{rack}{at}", {RACK: rack}, cpu="16", **GPU) for at, rack in enumerate(racks)
    ]
    text = json.dumps(objects.as_list(*nodes, *manifests))
    done = CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json", *flags], text)
    pods = json.loads(done.stdout)["items"] if done.stdout else []
    return done, {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}


MPI = {"mpiReplicaSpecs": {"Launcher": {"template": template({})}, "Worker": role(4)}}
TASKS = [{"name": "ps", **role(1)}, {"name": "worker", **role(3)}]
GANG = {"schedulingPolicy": {"gang": {}}}
QUEUED = {"kueue.x-k8s.io/queue-name": "q"}


@pytest.mark.parametrize(
    ("workload", "pods", "placed"),
    [
        (job_set(("leader", 1, 1), ("worker", 1, 3)), 4, 0),
        (torch(3), 4, 0),
        (
            of("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": {"PS": role(2), "Worker": role(2)}}),
            4,
            0,
        ),
        (of("kubeflow.org/v2beta1", "MPIJob", MPI), 5, 0),
        (leader_workers(2, 2), 4, 2),
        (of("ray.io/v1", "RayCluster", ray()), 5, 0),
        (of("ray.io/v1", "RayCluster", ray(enableInTreeAutoscaling=True)), 5, 4),
        (of("ray.io/v1", "RayJob", {"rayClusterSpec": ray()}), 6, 1),
        (of("ray.io/v1", "RayService", {"rayClusterConfig": ray()}), 5, 0),
        (of("batch.volcano.sh/v1alpha1", "Job", {"tasks": TASKS}), 4, 0),
        (of("batch.volcano.sh/v1alpha1", "Job", {"tasks": TASKS, "minAvailable": 2}), 4, 3),
        (of("batch/v1", "Job", batch_job(4)), 4, 3),
        (of("batch/v1", "Job", batch_job(4, scheduling=GANG)), 4, 0),
        (of("batch/v1", "Job", batch_job(4), labels=QUEUED), 4, 0),
        (of("batch/v1", "CronJob", {"jobTemplate": {"spec": batch_job(4)}}), 4, 3),
        (of("apps/v1", "ReplicaSet", role(4)), 4, 3),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_a_workload_that_needs_four_nodes_waits_on_three_and_runs_on_four(workload, pods, placed):
    done, nodes = planned(workload)
    assert (done.exit_code, len(nodes), sum(map(bool, nodes.values()))) == (1, pods, placed)
    assert planned(workload, racks="aabb")[0].exit_code == 0


@pytest.mark.parametrize(
    "workload",
    [
        job_set(("w", 2, 2), annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}),
        leader_workers(2, 2, annotations={"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}),
    ],
    ids=["JobSet", "LeaderWorkerSet"],
)
def test_each_replica_keeps_to_one_domain(workload):
    nodes = planned(workload, racks="abab")[1]
    racks = Counter((name.rpartition("-")[0], node[0]) for name, node in nodes.items())
    assert sorted(racks.values()) == [2, 2]
    assert planned(workload, racks="abac")[0].exit_code == 1
    assert planned(workload, racks="aaaa")[0].exit_code == 1  # and has it to itself


SLICES = {
    "kueue.x-k8s.io/podset-slice-required-topology": RACK,
    "kueue.x-k8s.io/podset-slice-size": "2",
}
SEGMENTS = {
    "kai.scheduler/segment-topology-required-placement": RACK,
    "kai.scheduler/segment-size": "2",
}


def with_subgroups():
    workload = leader_workers(
        1, 4, annotations={"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": RACK}
    )
    workload["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    return workload


@pytest.mark.parametrize(
    "workload",
    [
        of(
            "batch/v1",
            "Job",
            batch_job(4) | {"template": template(annotations=SLICES)},
            labels=QUEUED,
        ),
        of(
            "kubeflow.org/v1",
            "PyTorchJob",
            {"pytorchReplicaSpecs": {"Worker": role(4, annotations=SEGMENTS)}},
        ),
        with_subgroups(),
    ],
    ids=["slices", "segments", "subgroups"],
)
def test_each_pair_keeps_to_one_rack(workload):
    nodes = planned(workload, racks="abcab")[1]
    first, second, third, fourth = (nodes[name][0] for name in sorted(nodes))
    assert (first, third) == (second, fourth)
    assert not any(planned(workload, racks="aaabc")[1].values())


def test_each_task_of_a_volcano_job_has_its_minimum():
    tasks = [
        {"name": "worker", "minAvailable": 1, **role(3)},
        {"name": "ps", "minAvailable": 2, **role(2)},
    ]
    nodes = planned(of("batch.volcano.sh/v1alpha1", "Job", {"tasks": tasks}))[1]
    assert sorted(name for name in nodes if nodes[name]) == ["j-ps-0", "j-ps-1", "j-worker-0"]


@pytest.mark.parametrize(
    "name", ["scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member"]
)
def test_a_marker_on_a_workload_makes_a_gang_of_it(name):
    assert not any(
        planned(of("apps/v1", "Deployment", role(5), annotations={name: "4"}))[1].values()
    )


def test_a_role_keeps_to_the_domain_that_kueue_would_give_it():
    workload = torch(2, annotations={"kueue.x-k8s.io/podset-required-topology": RACK})
    assert planned(workload, racks="abc")[0].exit_code == 1


def test_a_daemon_set_has_a_pod_on_each_node_that_allows_it_and_lacks_one():
    daemons = of("apps/v1", "DaemonSet", {"template": template({}, nodeSelector={RACK: "a"})})
    cordoned = objects.node("closed", {RACK: "a"}, {"unschedulable": True})
    taint = {"key": "other", "effect": "NoSchedule"}
    tainted = objects.node("tainted", {RACK: "a"}, {"taints": [taint]})
    running = owned(objects.pod("there", nodeName="a0"), "apps/v1", "DaemonSet", "j")
    nodes = planned(cordoned, tainted, running, daemons)[1]
    assert nodes == {"there": "a0", "j-0": "a1", "j-1": "closed"}


def owned(manifest, api_version, kind, name, **labels):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": "1"}
    manifest["metadata"] |= {"ownerReferences": [owner], "labels": labels}
    return manifest


def running(name, node, limits=GPU):
    spec = template(limits, nodeName=node)["spec"]
    return objects.manifest("Pod", name, spec=spec) | {"status": {"phase": "Running"}}


def test_a_dump_of_a_job_set_with_its_jobs_and_pods_asks_only_for_the_missing_pod():
    known = {"jobset-name": "j", "replicatedjob-name": "w", "job-index": "0"}
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in known.items()}
    job = owned(of("batch/v1", "Job", batch_job(2)), "jobset.x-k8s.io/v1alpha2", "JobSet", "j")
    pod = owned(running("j-w-0-0-x", "b2"), "batch/v1", "Job", "j-w-0", **labels)
    done, nodes = planned(job_set(("w", 1, 2)), job, pod)
    assert (done.exit_code, nodes) == (0, {"j-w-0-0-x": "b2", "j-w-0-0": "a0"})


@pytest.mark.parametrize("has_replica_set", [False, True])
@pytest.mark.parametrize(
    ("edit", "status", "names"),
    [
        ({}, 0, ["old"]),
        ({"limits": GPU | {"cpu": "8"}}, 0, ["j-0"]),
        ({"limits": GPU | {"cpu": "64"}}, 1, ["j-0"]),
        (
            {"initContainers": [template({"cpu": "64"})["spec"]["containers"][0] | {"name": "i"}]},
            1,
            ["j-0"],
        ),
    ],
)
def test_an_edited_deployment_is_tried_in_place_of_its_pods(edit, status, names, has_replica_set):
    replicas = owned(of("apps/v1", "ReplicaSet", role(1)), "apps/v1", "Deployment", "j")
    replicas["metadata"]["name"] = "j-5d9f"
    edited = of("apps/v1", "Deployment", role(1, **edit))
    done, nodes = planned(
        replica(GPU | {"memory": "1Gi"}), *[replicas] * has_replica_set, edited, racks="a"
    )
    assert (done.exit_code, list(nodes)) == (status, names)


def replica(limits):
    hashed = {"pod-template-hash": "5d9f"}
    return owned(running("old", "a0", limits), "apps/v1", "ReplicaSet", "j-5d9f", **hashed)


def test_a_pod_that_was_resized_keeps_what_it_has():
    stored = of("apps/v1", "Deployment", role(1, limits={"cpu": "1"}), uid="1")
    asking = objects.pod("new", requests={"cpu": "8"})
    assert planned(replica({"cpu": "16"}), stored, asking, racks="a")[1] == {
        "old": "a0",
        "new": None,
    }


def test_a_cron_jobs_run_is_asked_about_as_it_was_made():
    cron = of("batch/v1", "CronJob", {"jobTemplate": {"spec": batch_job(1)}})
    run = owned(of("batch/v1", "Job", batch_job(4)), "batch/v1", "CronJob", "j")
    done, nodes = planned(cron, run)
    assert (done.exit_code, len(nodes)) == (1, 4)


def test_jobs_of_two_kinds_with_one_name_are_two_gangs():
    other = of("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": {"PS": role(2)}})
    nodes = planned(torch(1), other)[1]
    assert [bool(node) for node in nodes.values()] == [True, True, False, False]


@pytest.mark.parametrize(
    "workload",
    [
        of("example.com/v1", "Training", {"roles": [role(800)]}),
        of("trainer.kubeflow.org/v1alpha1", "TrainJob", {}),
        of("serving.kserve.io/v1beta1", "InferenceService", {"predictor": {}}),
        of("example.com/v1", "Model", {"server": {"resources": {"limits": GPU}}}),
    ],
)
def test_plan_never_succeeds_about_pods_that_it_did_not_look_at(workload):
    done, _ = planned(workload)
    assert (done.exit_code, f"{workload['kind']} j: Moorage cannot tell" in done.stderr) == (
        2,
        True,
    )
    assert planned(workload, flags=["--skip-unknown-workloads"])[0].exit_code == 0


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        (
            of("kubeflow.org/v1", "PyTorchJob", {"pyTorchReplicaSpecs": {"Worker": role(9)}}),
            "Required",
        ),
        (job_set(("w", 1000, 1000)), "at most 100,000 pods"),
        (job_set(("w", -1, 1)), "spec.replicatedJobs[0].replicas: must be between"),
        (leader_workers(1, 0), "negative"),
        (torch("two"), "spec.pytorchReplicaSpecs"),
        (torch(2, nodeSelector=[]), "spec.pytorchReplicaSpecs.Worker.template"),
    ],
)
def test_a_faulty_workload_is_refused_with_the_field(workload, said):
    done, _ = planned(workload)
    assert (done.exit_code, said in done.stderr) == (2, True), done.stderr


def test_two_jobs_of_one_name_are_refused():
    twice = json.dumps(job_set(("w", 1, 1), ("w", 1, 2)))
    result = CliRunner().invoke(main, ["plan", "-f", "-"], input=twice)
    assert (result.exit_code, 'Duplicate value: "w"' in result.stderr) == (2, True)


def test_a_refusal_calls_a_role_what_the_user_does():
    workload = job_set(("trainers", 1, 2), ("server", 1, 1))
    pods = workload["spec"]["replicatedJobs"][0]["template"]["spec"]
    pods["template"] = template(annotations={"kueue.x-k8s.io/podset-required-topology": RACK})
    assert "the role trainers of pod" in planned(workload, racks="abc")[0].stdout


@pytest.mark.parametrize(
    "own",
    [
        {"spec": {"schedulingGroup": {"podGroupName": "g"}}},
        {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}},
        {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}},
    ],
    ids=["Kubernetes", "coscheduling", "Volcano"],
)
@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet"])
def test_exclusive_topology_holds_for_a_template_that_names_its_own_gang(kind, own):
    if kind == "JobSet":
        notes = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
        workload = job_set(("w", 1, 3), annotations=notes)
        pod = workload["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    else:
        notes = {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}
        workload = leader_workers(1, 3, annotations=notes)
        pod = workload["spec"]["leaderWorkerTemplate"]["workerTemplate"]
    for part, fields in own.items():
        pod[part] |= fields
    group = objects.pod_group("g", 3)
    assert not any(planned(workload, group, racks="aabb")[1].values())
    assert sorted(planned(workload, group, racks="ababb")[1].values()) == ["b1", "b3", "b4"]


def test_a_domain_that_is_lost_to_a_templates_own_gang_is_named():
    spec = batch_job(2, scheduling={"schedulingConstraints": {"topology": [{"key": RACK}]}})
    spec["template"] = template(annotations={"scheduling.k8s.io/group-name": "g"})
    assert f"one {RACK} is not asked for" in planned(of("batch/v1", "Job", spec))[0].stderr


HERE = {"labelSelector": {"matchLabels": {"app": "j"}}, "topologyKey": RACK}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SPREAD = HERE | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
PORT = {"name": "main", "image": "example", "ports": [{"containerPort": 9, "hostPort": 9}]}


@pytest.mark.parametrize("has_replica_set", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        {"affinity": {"podAffinity": {REQUIRED: [HERE]}}},
        {"affinity": {"podAntiAffinity": {REQUIRED: [HERE]}}},
        {"topologySpreadConstraints": [SPREAD]},
        {"topologySpreadConstraints": [SPREAD | {"matchLabelKeys": ["pod-template-hash"]}]},
        {"containers": [PORT]},
    ],
)
def test_a_new_rule_about_other_pods_is_an_edit(edit, has_replica_set):
    def pods_after(old):
        pod = replica({})
        pod["spec"] |= old
        made = of("apps/v1", "ReplicaSet", role(1, limits={}, **old))
        made = owned(made, "apps/v1", "Deployment", "j")
        made["metadata"]["name"] = "j-5d9f"
        edited = of("apps/v1", "Deployment", role(1, limits={}, **edit), uid="1")
        return list(planned(pod, *[made] * has_replica_set, edited)[1])

    assert (pods_after({}), pods_after(edit)) == (["j-0"], ["old"])


def test_an_autoscaling_ray_cluster_needs_its_head_and_each_groups_minimum():
    spare = {"groupName": "spare", **role(5, limits={"cpu": "1"})}
    headless = ray(
        enableInTreeAutoscaling=True, headGroupSpec={"template": template({"cpu": "99"})}
    )
    short = ray(enableInTreeAutoscaling=True)
    for spec, racks in (headless, "aabb"), (short, "a"):
        spec["workerGroupSpecs"].append(spare)
        assert not any(planned(of("ray.io/v1", "RayCluster", spec), racks=racks)[1].values())


def test_a_training_jobs_priority_class_is_its_pods():
    urgent = objects.manifest("PriorityClass", "urgent") | {"value": 9}
    workload = torch(0)
    workload["spec"]["runPolicy"] = {"schedulingPolicy": {"priorityClass": "urgent"}}
    known = urgent | {"apiVersion": "scheduling.k8s.io/v1"}
    assert planned(known, running("low", "a0"), workload, racks="a")[1] == {"j-master-0": "a0"}


@pytest.mark.parametrize(("least", "placed"), [("3", 3), ("4", 0)])
def test_kueue_may_admit_a_job_in_part(least, placed):
    notes = {"kueue.x-k8s.io/job-min-parallelism": least}
    nodes = planned(of("batch/v1", "Job", batch_job(5), labels=QUEUED, annotations=notes))[1]
    assert sum(map(bool, nodes.values())) == placed


ELASTIC = {"elasticPolicy": {"minReplicas": 1}, "pytorchReplicaSpecs": {"Worker": role(2)}}
IN_TURN = {"tasks": [TASKS[0], TASKS[1] | {"dependsOn": {"name": ["ps"]}}]}
CLOSE = {"networkTopology": {"highestTierAllowed": 1}}


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        (of("kubeflow.org/v1", "PyTorchJob", ELASTIC), "elasticPolicy.minReplicas"),
        (of("batch.volcano.sh/v1alpha1", "Job", IN_TURN), "dependsOn"),
        (of("batch.volcano.sh/v1alpha1", "Job", {"tasks": TASKS} | CLOSE), "has a HyperNode"),
        (of("scheduling.volcano.sh/v1beta1", "PodGroup", CLOSE), "has a HyperNode"),
    ],
)
def test_what_is_not_honoured_is_named(workload, said):
    assert said in planned(workload)[0].stderr


def test_a_volumes_resources_do_not_make_it_a_workload():
    volume = of("v1", "PersistentVolumeClaim", {"resources": {"requests": {"storage": "1Gi"}}})
    assert planned(volume)[0].exit_code == 0
