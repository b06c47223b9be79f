"""JobSets, run through Moorage by the real JobSet controller and Kubernetes' job controller."""

import pytest

from tests.infra import kubernetes
from tests.infra.cell import scheduled
from tests.infra.cluster import Cluster, path_of
from tests.infra.control_plane import CONTROLLERS, ControlPlane
from tests.infra.controllers import EXCLUSIVE, JOBSET_API, jobset_controller, jobsets_path
from tests.infra.processes import until
from tests.integration.cluster.waits import until_inventory_is_mirrored

pytestmark = pytest.mark.skipif(kubernetes.minor() < 37, reason="it needs Kubernetes 1.37")

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
SUCCEEDED = {"phase": "Succeeded"}


@pytest.fixture(scope="module")
def cluster(kafka, postgres, tmp_path_factory):
    """A cluster apart, so that no other test meets the webhooks or the job controller."""
    folder = tmp_path_factory.mktemp("controllers")
    with (
        ControlPlane() as plane,
        jobset_controller(plane),
        Cluster(plane, folder, kafka, postgres, proxied=False) as cluster,
    ):
        plane.start_controller_manager((*CONTROLLERS, "job-controller"))
        cluster.start_scheduler()
        yield cluster


def replicated_job(site, name, replicas, pods, **more):
    """Jobs whose pods each want one device."""
    template = {"spec": site.manifest(name, restartPolicy="Never")["spec"]}
    job = {"spec": {"parallelism": pods, "completions": pods, "template": template}}
    return {"name": name, "replicas": replicas, "template": job, **more}


def submit(site, *jobs, annotations=None, **spec):
    manifest = {
        "apiVersion": JOBSET_API,
        "kind": "JobSet",
        "metadata": {"name": "train", "annotations": annotations or {}},
        "spec": {"replicatedJobs": jobs, **spec},
    }
    site.kube.call("POST", jobsets_path(site.name), manifest)


def pods_of(site, job=""):
    pods = site.kube.items("Pod", site.name)
    return [pod for pod in pods if pod["metadata"]["name"].startswith(f"train-{job}")]


def until_pods(site, job, count, condition):
    """Wait until a replicated Job has this many pods that meet a condition, and give them."""

    def found():
        pods = [pod for pod in pods_of(site, job) if condition(pod)]
        return len(pods) == count and pods

    try:
        return until(found, f"{count} pods of train-{job}", 120)
    except TimeoutError as error:
        seen = {pod["metadata"]["name"]: scheduled(pod) for pod in pods_of(site)}
        raise TimeoutError(f"{error}: {seen}") from None


def until_bound(site, job, count):
    return until_pods(site, job, count, lambda pod: "nodeName" in pod["spec"])


def until_refused(site, job, count, saying):
    return until_pods(site, job, count, lambda pod: saying in scheduled(pod).get("message", ""))


def report(site, pods, status):
    """Say what a kubelet would of these pods."""
    for pod in pods:
        path = path_of("Pod", site.name, pod["metadata"]["name"]) + "/status"
        site.kube.call("PATCH", path, {"status": status}, "application/strategic-merge-patch+json")


def test_a_jobset_is_bound_whole_or_not_at_all(cluster, site):
    site.nodes(2, devices=2)
    until_inventory_is_mirrored(cluster, site.name)
    submit(site, replicated_job(site, "driver", 1, 1), replicated_job(site, "workers", 2, 2))
    until_refused(site, "", 5, "needs room for 5 pods")
    assert (site.nodes_of_pods(), site.held()) == ({}, [])

    site.node("c", 1)
    pods = until_bound(site, "", 5)
    assert len(set(site.held())) == 5

    report(site, pods, SUCCEEDED)
    path = f"{jobsets_path(site.name)}/train"
    until(
        lambda: site.kube.call("GET", path).get("status", {}).get("terminalState") == "Completed",
        "the JobSet to complete",
    )


@pytest.mark.parametrize(
    ("waits_for", "spec", "status"),
    [
        ("Ready", {}, READY),
        ("Complete", {}, SUCCEEDED),
        (None, {"startupPolicy": {"startupPolicyOrder": "InOrder"}}, READY),
    ],
    ids=["depends-on-ready", "depends-on-complete", "in-order"],
)
def test_jobs_that_start_in_turn_are_each_bound_whole(cluster, site, waits_for, spec, status):
    site.node("a", 3)
    until_inventory_is_mirrored(cluster, site.name)
    depends = {"dependsOn": [{"name": "driver", "status": waits_for}]} if waits_for else {}
    workers = replicated_job(site, "workers", 2, 2, **depends)
    submit(site, replicated_job(site, "driver", 1, 1), workers, **spec)
    [driver] = until_bound(site, "driver", 1)

    report(site, [driver], status)
    until_refused(site, "workers", 4, "needs room for 4")
    assert list(site.nodes_of_pods()) == [driver["metadata"]["name"]]

    site.node("b", 2)
    until_bound(site, "workers", 4)


def test_exclusive_topology_gives_each_job_a_rack_of_its_own(cluster, site):
    racks = {
        site.node(f"{rack}{index}", 2, labels={"rack": f"{site.name}-{rack}"}): rack
        for rack in "ab"
        for index in range(2)
    }
    until_inventory_is_mirrored(cluster, site.name)
    submit(site, replicated_job(site, "workers", 2, 3), annotations={EXCLUSIVE: "rack"})
    by_job = (until_bound(site, f"workers-{index}", 3) for index in range(2))
    used = [sorted({racks[pod["spec"]["nodeName"]] for pod in pods}) for pods in by_job]
    assert sorted(used) == [["a"], ["b"]]
