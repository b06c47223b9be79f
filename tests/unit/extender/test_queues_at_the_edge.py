"""What the mirror keeps for queues, and how other projects' markers choose one."""

import json

import msgspec
import pytest

from moorage_objects.manifests import read_manifests
from moorage_scheduler_extender import gating
from moorage_scheduler_extender.trim import Unreadable, trim
from moorage_schemas.commands import Mirror
from moorage_schemas.meta import Key
from moorage_schemas.queues import QUEUE, QUEUE_HINT
from tests.support import gangs, objects
from tests.support.core import Core
from tests.support.ledgers import moorage
from tests.support.mirrored import Led
from tests.support.queues import queue

CLOSED = queue("closed", limit={f"requests.{gangs.GPU}": "0"}, namespaces=["default"])
FLEET = [*gangs.racks("a"), queue("all", namespaces=["default"]), CLOSED]
REFUSAL = "exceed the limit of queue closed"
GROUPS = {
    "volcano": ("scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/group-name"),
    "kai": ("scheduling.run.ai/v2alpha2", "pod-group-name"),
}


def planned(tmp_path, *manifests, on=(), status=1):
    for name, items in ("fleet", [*FLEET, *on]), ("asked", manifests):
        (tmp_path / name).write_text(json.dumps(objects.as_list(*items)))
    return moorage("plan", "--on", tmp_path / "fleet", "-f", tmp_path / "asked", status=status)


def test_a_pods_lifetime_is_mirrored_only_if_it_has_a_deadline():
    status = {"status": {"startTime": "2027-01-01T00:00:00Z"}}
    endless = objects.pod("p", terminationGracePeriodSeconds=0) | status
    cut = trim("Pod", endless)
    assert ("terminationGracePeriodSeconds" in cut["spec"], cut["status"]) == (False, {})
    endless["spec"]["activeDeadlineSeconds"] = 60
    cut = trim("Pod", endless)
    assert (cut["spec"]["activeDeadlineSeconds"], cut["status"]) == (60, status["status"])
    assert cut["spec"]["terminationGracePeriodSeconds"] == 0


@pytest.mark.parametrize("spec", [{"weight": -1}, {"limit": {"cpu": "many"}}, {"namespaces": 1}])
def test_a_queue_that_an_edited_crd_lets_through_is_not_mirrored(spec):
    with pytest.raises(Unreadable):
        trim("Queue", queue("q") | {"spec": spec}, "v1alpha1")


def test_the_ledgers_status_outlasts_an_edit_in_the_cluster():
    core = Led({"a": "1"})
    core.mirror(queue("q", 1, namespaces=["default"], weight=0))
    core.pod("p")
    core.wait(1)
    core.wait(1)
    core.mirror(queue("q", 1, namespaces=["default"], weight=0) | {"status": {"runningPods": 9}})
    stored = core.get("Queue", "q")
    assert (stored["spec"]["weight"], stored["status"]["runningPods"]) == (0, 1)
    assert stored["status"]["summary"] == {
        "resources": "gpu",
        **dict.fromkeys(("guarantee", "share", "used"), "1"),
        **dict.fromkeys(("borrowed", "waiting"), "0"),
    }


def test_a_pod_with_a_volume_leaves_the_gate_only_if_it_may_evict():
    core = Led({"n": "1"}, gpus=4)
    core.mirror(*(queue(name, namespaces=["default"]) for name in "ab"))
    for device in range(4):
        core.runs(f"runs-{device}", "n", device, labels={QUEUE: "a" if device else "b"})

    def leaves(name, **more):
        volumes = [{"name": "data", "persistentVolumeClaim": {}}]
        core.pod(name, labels={QUEUE: name[0]}, volumes=volumes, **more)
        core.wait(2)
        return gating.needs_kube_scheduler(core.state, core.key("Pod", name), core.view(name))

    assert not leaves("a-over-its-share")
    assert leaves("a-urgent", priority=1)
    assert not leaves("b-0", gang="g", size=2)
    core.vanish("b-0")
    assert leaves("b-within-its-share")
    core.offer("b-within-its-share", "n")
    core.wait(1)  # the search for victims comes with the next review
    [victim] = core.victims()
    assert victim != "runs-0"


@pytest.mark.parametrize(
    "marker",
    [
        "kueue.x-k8s.io/queue-name",
        "kueue.x-k8s.io/local-queue-name",
        "scheduling.volcano.sh/queue-name",
        "volcano.sh/queue-name",
        "kai.scheduler/queue",
        "runai/queue",
    ],
)
def test_a_marker_chooses_a_queue_if_there_is_one_of_that_name(marker):
    pod = gangs.pod("p", labels={marker: "closed"})
    assert trim("Pod", pod)["metadata"]["annotations"][QUEUE_HINT] == "closed"
    core = Core(*FLEET, pod, gangs.pod("q", labels={marker: "unknown"}))
    assert (REFUSAL in core.why("p"), list(gangs.placed(core))) == (True, ["q"])
    core = Core(*FLEET, gangs.pod("p", labels={marker: "closed", QUEUE: "all"}))
    assert gangs.placed(core)


def grouped(dialect, name="p", **spec):
    version, marker = GROUPS[dialect]
    group = gangs.foreign(version, "PodGroup", {"minMember": 1, "queue": "closed"})
    return group, gangs.pod(name, annotations={marker: "g"}, **spec)


@pytest.mark.parametrize("order", [1, -1], ids=["group first", "pod first"])
@pytest.mark.parametrize("dialect", GROUPS)
def test_a_pod_is_in_the_queue_of_its_group(dialect, order, tmp_path):
    manifests = grouped(dialect)[::order]
    assert REFUSAL in Core(*FLEET, *manifests).why("p")
    assert REFUSAL in planned(tmp_path, *manifests)


def test_a_dumps_running_pod_counts_for_the_queue_of_its_group(tmp_path):
    group, running = grouped("kai", nodeName="a0")
    running["status"] = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
    one = CLOSED | {"spec": CLOSED["spec"] | {"limit": {f"requests.{gangs.GPU}": "1"}}}
    asked = gangs.pod("next", labels={QUEUE: "closed"})
    assert REFUSAL in planned(tmp_path, one, asked, on=[gangs.node("spare"), group, running])


def test_the_mirror_does_not_take_away_the_hint_that_a_group_gave():
    core, (group, pod) = Led({"a": "1"}), grouped("volcano", nodeName="a")
    kind = "PodGroup.scheduling.volcano.sh"
    group["metadata"] |= {"namespace": "default", "uid": "g"}
    core.mirror(pod)
    body = json.dumps(trim(kind, group, "v1beta1")).encode()
    core.submit(Mirror(Key(kind, "default", "g"), msgspec.Raw(body)))
    assert core.view("p").metadata.annotations[QUEUE_HINT] == "closed"
    seq = core.state.seq
    core.mirror(pod)
    assert core.state.seq == seq


def workloads():
    template = {"spec": gangs.pod("p")["spec"]}
    kueues = {"kueue.x-k8s.io/queue-name": "closed"}
    job = {"template": template}
    yield gangs.foreign("batch/v1", "Job", job, labels=kueues)
    yield gangs.foreign("apps/v1", "Deployment", job, labels={"kai.scheduler/queue": "closed"})
    run = {"metadata": {"labels": kueues}, "spec": job}
    yield gangs.foreign("batch/v1", "CronJob", {"jobTemplate": run})
    tasks = [job | {"replicas": 1}]
    yield gangs.foreign("batch.volcano.sh/v1alpha1", "Job", {"queue": "closed", "tasks": tasks})
    policy = {"runPolicy": {"schedulingPolicy": {"queue": "closed"}}}
    yield gangs.foreign("kubeflow.org/v1", "TFJob", policy | {"tfReplicaSpecs": {"Worker": job}})


@pytest.mark.parametrize("workload", list(workloads()), ids=lambda each: each["kind"])
def test_a_workload_in_a_file_passes_its_queue_on(workload, tmp_path):
    assert REFUSAL in planned(tmp_path, workload)


@pytest.mark.parametrize(("own", "lasts"), [(None, 60), (30, 30), (90, 60)])
def test_a_jobs_pods_in_a_file_end_by_its_deadline(own, lasts, tmp_path):
    template = {"spec": gangs.pod("p", activeDeadlineSeconds=own)["spec"]}
    job = gangs.foreign("batch/v1", "Job", {"activeDeadlineSeconds": 60, "template": template})
    (file := tmp_path / "job.json").write_text(json.dumps(job))
    [pod] = read_manifests([str(file)]).objects
    assert pod.document["spec"]["activeDeadlineSeconds"] == lasts


@pytest.mark.parametrize("first", ["short", "runs"])
@pytest.mark.parametrize("is_gang", [False, True])
def test_a_reservation_outlasts_the_moment_between_a_pod_and_its_claim(first, is_gang):
    core = Led({"n": "1"}, gpus=2, gang_patience=1)
    core.mirror(queue("a", namespaces=["default"]))
    core.pod("runs", activeDeadlineSeconds=3600)
    core.confirm("runs")
    large = ["large-0", "large-1"] if is_gang else ["large"]
    for name in large:
        core.pod(name, 2 // len(large), gang="large" if is_gang else None, size=2)
    for _ in range(4):
        core.wait(1)
    core.pod("endless")
    core.pod("short", activeDeadlineSeconds=60)
    core.confirm("short")
    for name in first, {"short": "runs", "runs": "short"}[first]:
        assert core.held() == dict.fromkeys(large, "n")
        for kind in "Pod", "ResourceClaim":
            core.vanish(name, [kind])
            core.wait(3)
    assert core.assigned() == dict.fromkeys(large, "n")
