"""The labels that controllers give their pods, and the rules that select on them."""

import json
from hashlib import sha1

import pytest

from tests.support import gangs
from tests.unit.objects.test_workloads import (
    MPI,
    RACK,
    TASKS,
    batch_job,
    job_set,
    leader_workers,
    of,
    owned,
    planned,
    ray,
    role,
    running,
    template,
    torch,
)

JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
KUBEFLOW, BATCH = "training.kubeflow.org/", "batch.kubernetes.io/"
WORKERS_ONLY = of("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": {"Worker": role(2)}})


def hashed(text):
    return sha1(text.encode()).hexdigest()


def labels_of(*manifests):
    pods = json.loads(planned(*manifests)[0].stdout)["items"]
    return {pod["metadata"]["name"]: pod["metadata"].get("labels", {}) for pod in pods}


@pytest.mark.parametrize(
    ("workload", "pod", "expected"),
    [
        (
            of("batch/v1", "Job", batch_job(2, completions=2, completionMode="Indexed"), uid="7"),
            "j-1",
            {"job-name": "j", f"{BATCH}controller-uid": "7", f"{BATCH}job-completion-index": "1"},
        ),
        (
            of("batch/v1", "CronJob", {"jobTemplate": {"spec": batch_job(1)}}),
            "j-0",
            {f"{BATCH}job-name": "j", f"{BATCH}job-completion-index": None},
        ),
        (
            of("apps/v1", "StatefulSet", role(1) | {"ordinals": {"start": 3}}),
            "j-3",
            {"statefulset.kubernetes.io/pod-name": "j-3", "apps.kubernetes.io/pod-index": "3"},
        ),
        (
            job_set(("a", 2, 1), ("b", 2, 2)),
            "j-b-1-1",
            {
                f"{JOBSET}job-key": hashed("default/j-b-1"),
                f"{JOBSET}job-global-index": "3",
                f"{BATCH}job-name": "j-b-1",
                f"{BATCH}job-completion-index": "1",
            },
        ),
        (
            leader_workers(2, 3),
            "j-1-2",
            {f"{LWS}group-key": hashed("default/j-1"), f"{LWS}worker-index": "2"},
        ),
        (torch(1), "j-master-0", {f"{KUBEFLOW}job-role": "master"}),
        (torch(1), "j-worker-0", {f"{KUBEFLOW}job-role": None, f"{KUBEFLOW}replica-index": "0"}),
        (WORKERS_ONLY, "j-worker-0", {f"{KUBEFLOW}job-role": "master"}),
        (WORKERS_ONLY, "j-worker-1", {f"{KUBEFLOW}job-role": None}),
        (
            of("kubeflow.org/v2beta1", "MPIJob", MPI),
            "j-launcher-0",
            {f"{KUBEFLOW}job-role": "launcher", "job-name": "j-launcher"},
        ),
        (of("ray.io/v1", "RayCluster", ray()), "j-head-0", {"ray.io/group": "headgroup"}),
        (
            of("ray.io/v1", "RayCluster", ray()),
            "j-g-2",
            {"ray.io/worker-group-replica-index": "1", "ray.io/replica-host-index": "0"},
        ),
        (
            of("batch.volcano.sh/v1alpha1", "Job", {"tasks": TASKS}),
            "j-worker-2",
            {"volcano.sh/task-index": "2", "volcano.sh/job-namespace": "default"},
        ),
    ],
)
def test_a_pod_has_the_labels_that_its_controller_gives(workload, pod, expected):
    labels = labels_of(workload)[pod]
    assert {key: labels.get(key) for key in expected} == expected


def test_a_job_whose_name_is_too_long_for_a_label_is_still_placed():
    job = of("batch/v1", "Job", batch_job(1))
    job["metadata"]["name"] = "j" * 100
    assert planned(job)[0].exit_code == 0


def test_a_missing_pod_fills_the_gap_and_has_the_revision_of_the_others():
    def there(number):
        labels = {"controller-revision-hash": "j-1a", "apps.kubernetes.io/pod-index": str(number)}
        return owned(running(f"j-{number}", "a0", {}), "apps/v1", "StatefulSet", "j", **labels)

    made = labels_of(there(0), there(2), of("apps/v1", "StatefulSet", role(3, limits={})))["j-1"]
    assert (made["controller-revision-hash"], made["apps.kubernetes.io/pod-index"]) == ("j-1a", "1")


def one_in_each_rack(pods):
    apart = gangs.apart(RACK, **{"job-name": "j"})
    return of("batch/v1", "Job", {"parallelism": pods, "template": template({}, **apart)})


def test_a_rule_that_selects_a_jobs_name_holds_among_its_pods():
    assert sum(map(bool, planned(one_in_each_rack(3), racks="aab")[1].values())) == 2


def test_a_copy_of_a_job_has_a_name_of_its_own():
    job = one_in_each_rack(2)
    job["spec"]["template"]["spec"]["containers"] = template()["spec"]["containers"]
    done, _ = planned(job, racks="aaaaabb", flags=["--how-many"])
    assert "2 copies fit" in done.stderr


def test_each_deployment_has_a_template_hash_of_its_own():
    first, second = of("apps/v1", "Deployment", role(1)), of("apps/v1", "Deployment", role(1))
    second["metadata"]["name"] = "k"
    assert len({each["pod-template-hash"] for each in labels_of(first, second).values()}) == 2
