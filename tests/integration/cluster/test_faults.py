"""The files in `faults`, each on an empty cluster, and the chart's admission policy."""

import json
import os
from pathlib import Path

import pytest

from tests.deploy import programs
from tests.infra import kubernetes
from tests.infra.cell import scheduled
from tests.infra.cluster import Cluster, path_of
from tests.infra.control_plane import CONTROLLERS, ControlPlane
from tests.infra.processes import until
from tests.integration.cluster import manifests
from tests.integration.cluster.conftest import GATES
from tests.integration.cluster.test_chart import CHART, REQUIRED
from tests.integration.cluster.waits import until_inventory_is_mirrored
from tests.support import objects

FAULTS = Path(__file__).parent / "faults"
POD_GROUP_GATES = (
    "GenericWorkload",
    "TopologyAwareWorkloadScheduling",
    "DRAWorkloadResourceClaims",
    "DRANodeAllocatableResources",
)
GROUPS = "/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups"
since_1_37 = pytest.mark.skipif(kubernetes.minor() < 37, reason="it needs Kubernetes 1.37")


@pytest.fixture(scope="module")
def running(kafka, postgres, tmp_path_factory):
    gates = kubernetes.switching_on(*GATES, *POD_GROUP_GATES, "MutatingAdmissionPolicy")
    with (
        ControlPlane(gates) as plane,
        Cluster(plane, tmp_path_factory.mktemp("cell"), kafka, postgres, proxied=False) as cluster,
    ):
        plane.start_controller_manager([*CONTROLLERS, "resourcequota-controller"])
        cluster.start_scheduler()
        yield cluster
        cluster.verify()


@pytest.fixture
def cluster(running):
    yield running
    kube, kinds = running.kube, ["ResourceSlice", "Node", "DeviceClass"]
    for kind in ("Pod", "ResourceClaim", "ResourceClaimTemplate", "ResourceQuota", *kinds):
        kube.delete(kind)
    if kubernetes.minor() >= 37:
        for group in kube.call("GET", GROUPS)["items"]:
            path = f"{GROUPS}/{group['metadata']['name']}"
            kube.call(
                "PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json"
            )
            kube.call("DELETE", path)
    for each in kube.items("PriorityClass"):
        if not each["metadata"]["name"].startswith("system-"):
            kube.delete("PriorityClass", each["metadata"]["name"])
    kinds += ["Pod", "ResourceClaim"]
    until(lambda: not any(running.cell.items(path_of(k, None)) for k in kinds), "an empty ledger")


def apply(cluster, fault, change=lambda manifest: None, victims=()):
    """Each pod comes once the one before has a verdict, or if a victim a node. Gives the names."""
    kube, names = cluster.kube, []
    for manifest in manifests.read(FAULTS / f"{fault}.yaml"):
        change(manifest)
        if manifest["kind"] == "PodGroup":
            kube.call("POST", GROUPS, manifest)
            continue
        if manifest["kind"] in ("Pod", "Deployment") and not names:
            until_inventory_is_mirrored(cluster)
        for name, _ in manifests.create(kube, [manifest]):
            names.append(name)
            until(lambda name=name: has_verdict(kube.get("Pod", name)), f"a verdict on {name}")
            if name in victims:
                kube.bound(name)  # or it would lose only its assignment, and not be evicted
        if manifest["kind"] == "ResourceQuota":
            until(lambda: kube.items("ResourceQuota")[0]["status"].get("used"), "the quota's use")
    return names


def has_verdict(pod):
    """A gang's member may be told before its claim is made, and the next could take its quota."""
    is_unmade = "resourceClaims" in pod["spec"] and "resourceClaimStatuses" not in pod["status"]
    return "exceeded quota" in scheduled(pod).get("message", "") if is_unmade else scheduled(pod)


def bound(kube):
    running = (pod for pod in kube.items("Pod") if pod["status"]["phase"] == "Pending")
    return {
        p["metadata"]["name"]: p["spec"]["nodeName"] for p in running if "nodeName" in p["spec"]
    }


def leaving(kube):
    return [
        p["metadata"]["name"] for p in kube.items("Pod") if "deletionTimestamp" in p["metadata"]
    ]


def nominated(kube, name):
    return kube.get("Pod", name)["status"].get("nominatedNodeName")


def group_conditions(kube):
    conditions = kube.call("GET", f"{GROUPS}/g")["status"].get("conditions", ())
    return {each["type"]: each for each in conditions}


def test_a_freed_gpu_goes_to_the_most_urgent_pod_and_then_the_oldest(cluster, kube):
    names = apply(cluster, "priority-inversion")
    for name in names[:6]:
        assert list(until(lambda: bound(kube), "the next pod")) == [name]
        kube.patch("Pod", name, {"status": {"phase": "Succeeded"}}, subresource="status")


def test_an_extended_resource_that_a_class_backs_is_given(cluster, kube):
    apply(cluster, "extended")
    assert (kube.bound("p"), len(manifests.results(kube, ("p", "default")))) == ("dra", 1)


def test_a_services_replicas_can_be_spread(cluster, kube):
    def spread(manifest):
        if manifest["kind"] == "Deployment":
            manifest["metadata"]["annotations"] = {"moorage.dev/policy": "spread"}

    assert len({kube.bound(name) for name in apply(cluster, "deployment-packed", spread)}) == 4


def test_gangs_whose_claims_a_quota_keeps_back_are_told_so(cluster, kube):
    for name in apply(cluster, "quota-deadlock"):
        kube.refused(name, saying="cannot be made: exceeded quota: q,")


def test_a_wait_for_binding_conditions_shows(cluster, kube):
    kube.create(*manifests.read(FAULTS / "binding-conditions-silent.yaml"))

    def told():
        return [
            e["message"] for e in kube.items("Event") if e["reason"] == "BindingConditionsPending"
        ]

    assert "to report Attached" in until(told, "the Event")[0]
    assert until(lambda: nominated(kube, "p"), "a nomination") == "n0"


def test_a_preemptor_stays_nominated_while_its_victim_terminates(cluster, kube):
    apply(cluster, "nominated", victims=["low"])
    kube.refused("urgent", saying="not eligible due to a terminating pod on the nominated node")
    assert (leaving(kube), nominated(kube, "urgent")) == (["low"], "n0")
    kube.delete("Pod", "low")
    assert kube.bound("urgent") == "n0"


@pytest.fixture
def stock(cluster):
    """The cluster's own scheduler runs too."""
    plane, ours = cluster.plane, cluster.plane.scheduler
    plane.scheduler = None
    yield (theirs := plane.start_scheduler())
    theirs.stop()
    plane.scheduler = ours


def two_schedulers(kube):
    """32 pods for 32 GPUs, every other one for the cluster's own scheduler."""
    kube.create(objects.device_class(), objects.template())
    for node in ("n0", "n1", "n2", "n3"):
        kube.create(objects.node(node, pods="99"), objects.gpus(node, 8))
    schedulers = ["moorage", "default-scheduler"] * 16
    kube.create(
        *(objects.pod(f"p{i}", "one-gpu", schedulerName=s) for i, s in enumerate(schedulers))
    )
    until(lambda: len(bound(kube)) == 32, "all pods to be bound", 180)
    return objects.held(kube.items("ResourceClaim"))


def test_beside_another_scheduler_it_gives_way_and_warns(cluster, kube, stock):
    assert len(set(two_schedulers(kube))) == 32
    warning = "ANOTHER SCHEDULER IS ALLOCATING DEVICES ON THE SAME NODES (default-scheduler)"
    until(lambda: warning in cluster.cell.moorage("status").stderr, "a warning in `status`")
    assert warning in cluster.extender.log.read_text()


@pytest.fixture
def policy(cluster, kube, tmp_path):
    """The chart routes and gates."""
    version = f"--kube-version={kube.call('GET', '/version')['gitVersion']}"
    values = "admission.route=true,admission.gate=true,admission.namespaces={kube-public}"
    flags = f"--set={values}", "--show-only=templates/admission.yaml"
    words = "template", "m", CHART, "-n", "moorage", *REQUIRED, version, *flags
    text = programs.run(programs.helm(), *words, env=os.environ | {"HOME": str(tmp_path)})

    def is_in_force():
        return "schedulingGates" in kube.admitted(objects.pod("probe", "one-gpu"))["spec"]

    cluster.plane.kubectl("apply", "-f", "-", stdin=text)
    until(is_in_force, "the policy")
    yield
    cluster.plane.kubectl("delete", "-f", "-", stdin=text)
    until(lambda: not is_in_force(), "the policy to go")


def test_the_policy_routes_and_gates_just_the_pods_that_take_devices(cluster, kube, policy):
    def admitted(*template, limits=None, **spec):
        pod = objects.pod("p", *template, **spec)
        pod["spec"]["containers"][0]["resources"] = {"limits": limits or {}}
        stored = kube.admitted(pod)["spec"]
        return stored["schedulerName"], sorted(g["name"] for g in stored.get("schedulingGates", ()))

    ours, untouched = ("moorage", ["moorage.dev/turn"]), ("default-scheduler", [])
    assert admitted("one-gpu") == admitted(limits={"nvidia.com/gpu": "1"}) == ours
    assert admitted(limits={"deviceclass.resource.kubernetes.io/gpu": "1"}) == ours
    assert admitted(limits={"cpu": "1"}) == admitted("one-gpu", nodeName="n") == untouched
    assert admitted("one-gpu", schedulerName="volcano") == ("volcano", [])
    assert admitted("one-gpu", schedulingGates=[{"name": "a.io/b"}])[1] == ["a.io/b", *ours[1]]
    assert kube.admitted(objects.member("launcher", "g", 2))["spec"]["schedulerName"] == "moorage"
    assert admitted(namespace="kube-public") == ours
    queued = objects.pod("queued")
    queued["metadata"]["labels"] = {"moorage.dev/queue": "q"}
    assert kube.admitted(queued)["spec"]["schedulerName"] == "moorage"
    if kubernetes.minor() >= 37:
        assert admitted(schedulingGroup={"podGroupName": "g"}) == ours
    assert len(set(two_schedulers(kube))) == 32

    kube.create(objects.pod("waits", "one-gpu"))
    kube.refused("waits", saying="too few gpu devices are free")
    pod = kube.get("Pod", "waits")
    assert (scheduled(pod)["reason"], len(pod["spec"]["schedulingGates"])) == ("Unschedulable", 1)
    kube.delete("Pod", "p0")
    kube.bound("waits")


@since_1_37
def test_a_pod_group_that_does_not_fit_is_unschedulable_with_the_cause(cluster, kube):
    for name in apply(cluster, "podgroup-postfilter"):
        kube.refused(name, saying="needs room for 3 pods")
        assert scheduled(kube.get("Pod", name))["reason"] == "Unschedulable"
    until(lambda: "room for 3" in json.dumps(group_conditions(kube)), "the PodGroup's status")
    assert {each["status"] for each in group_conditions(kube).values()} == {"False"}


@since_1_37
def test_a_pod_group_evicts_for_cpus(cluster, kube):
    apply(cluster, "podgroup-cpu-preempt", victims=["low0", "low1"])
    until(lambda: leaving(kube) == ["low0", "low1"], "the victims")
    for name in ("low0", "low1"):
        kube.delete("Pod", name)
    assert {kube.bound("g0"), kube.bound("g1")} == {"n0", "n1"}
    until(
        lambda: [each["status"] for each in group_conditions(kube).values()] == ["True", "True"],
        "the PodGroup's status",
    )


@since_1_37
def test_a_pod_group_is_bound_within_one_rack(cluster, kube):
    nodes = {kube.bound(name) for name in apply(cluster, "podgroup-topology")}
    assert nodes in ({"n0", "n1"}, {"n2", "n3"})


@since_1_37
def test_a_pod_groups_claim_is_reserved_for_the_group(cluster, kube):
    kube.create(objects.device_class(), objects.template(), objects.node("n", pods="9"))
    kube.create(objects.gpus("n", 1))
    entries = [{"name": "own", "resourceClaimTemplateName": "one-gpu"}]
    spec = {"schedulingPolicy": {"gang": {"minCount": 2}}, "resourceClaims": entries}
    kube.call("POST", GROUPS, {"metadata": {"name": "g"}, "spec": spec})
    member = {"schedulerName": "moorage", "schedulingGroup": {"podGroupName": "g"}}
    for names in ("ab", "c"):
        kube.create(*(objects.pod(name, "one-gpu", **member) for name in names))
        assert {kube.bound(name) for name in names} == {"n"}
    [claim] = kube.items("ResourceClaim")
    assert [(c["resource"], c["name"]) for c in claim["status"]["reservedFor"]] == [
        ("podgroups", "g")
    ]


@since_1_37
def test_the_cpus_that_a_device_takes_are_written_on_its_pod(cluster, kube):
    gpus = objects.gpus("n", 1)
    mapped = {"cpu": {"mapping": {"deviceMultiplier": "2"}}}
    gpus["spec"]["devices"][0]["nodeAllocatableResources"] = mapped
    node = objects.node("n", cpu="4", pods="9")
    node["status"]["declaredFeatures"] = ["DRANodeAllocatableResources"]
    kube.create(objects.device_class(), objects.template(), node, gpus)
    kube.create(objects.pod("p", "one-gpu", schedulerName="moorage"))
    kube.bound("p")
    [status] = kube.get("Pod", "p")["status"]["nodeAllocatableResourceClaimStatuses"]
    assert status["mapping"] == [{"name": "cpu", "quantity": "2"}]
