"""Kubernetes' own gangs, with their alpha parts switched on."""

import pytest

from tests.infra import kubernetes
from tests.infra.cluster import Cluster, path_of
from tests.infra.control_plane import CONTROLLERS, ControlPlane
from tests.infra.processes import until
from tests.integration.cluster.test_gangs import beside_the_leader, leader_of
from tests.integration.cluster.waits import told, until_inventory_is_mirrored

GATES = "GenericWorkload", "TopologyAwareWorkloadScheduling", "CompositePodGroup", "WorkloadWithJob"
pytestmark = pytest.mark.skipif(kubernetes.minor() < 37, reason="it needs Kubernetes 1.37")


@pytest.fixture(scope="module")
def cluster(kafka, postgres, tmp_path_factory):
    with (
        ControlPlane(kubernetes.switching_on(*GATES)) as plane,
        Cluster(plane, tmp_path_factory.mktemp("cell"), kafka, postgres, proxied=False) as cluster,
    ):
        plane.start_controller_manager([*CONTROLLERS, "job-controller"])
        cluster.start_scheduler()
        yield cluster
        cluster.verify()


def pod_group(site, name, min_count, **spec):
    spec["schedulingPolicy"] = {"gang": {"minCount": min_count}}
    path = f"/apis/scheduling.k8s.io/v1beta1/namespaces/{site.name}/podgroups"
    site.kube.call("POST", path, {"metadata": {"name": name}, "spec": spec})


def in_group(name):
    return {"schedulingGroup": {"podGroupName": name}}


def test_a_group_that_may_be_disrupted_singly_loses_one_member(cluster, site):
    node = site.node("n", 4)
    pod_group(site, "g", 2, disruptionMode={"single": {}})
    for name in "abcd":
        site.pod(name, **in_group("g"))
    for name in "abcd":
        site.bound(name)
    cluster.wait_until_agreed()
    site.pod("urgent", priorityClassName=site.urgent())
    victim = until(site.leaving, "a victim")[0]
    assert "with the rest of" not in told(site, victim, "Preempted")
    site.delete(victim)
    assert (site.bound("urgent"), site.leaving()) == (node, [])


def test_a_composites_groups_are_bound_together_each_in_a_rack(cluster, kube, site):
    racks = {"a": 3, "b": 1}
    rack_of = {site.node(rack, gpus, labels={"rack": rack}): rack for rack, gpus in racks.items()}
    until_inventory_is_mirrored(cluster, site.name)
    template = {"workloadName": "w", "templateName": "t"}
    spec = {"schedulingPolicy": {"gang": {"minGroupCount": 2}}, "workloadRef": template}
    composites = path_of("CompositePodGroup", site.name)
    kube.call("POST", composites, {"metadata": {"name": "both"}, "spec": spec})
    child = {"parentCompositePodGroupName": "both", "workloadRef": template}
    child["schedulingConstraints"] = {"topology": [{"key": "rack"}]}
    groups = {group: [f"{group}-0", f"{group}-1"] for group in ("left", "right")}
    for group, names in groups.items():
        pod_group(site, group, 2, **child)
        for name in names:
            site.pod(name, **in_group(group))
    for name in groups["left"] + groups["right"]:
        told(site, name, "FailedScheduling", saying="needs room for 4 pods")
    assert (site.nodes_of_pods(), site.held()) == ({}, [])
    # After two more tries, kube-scheduler backs off for longer than a veto waits on other pods.
    filters = 'moorage_extender_verb_seconds_count{verb="filter"}'
    before = cluster.metric(filters)
    until(lambda: cluster.metric(filters) >= before + 2 * 4, "two more tries")

    rack_of[site.node("b-more", 1, labels={"rack": "b"})] = "b"
    used = [[rack_of[site.bound(name)] for name in names] for names in groups.values()]
    assert sorted(used) == [["a", "a"], ["b", "b"]]
    assert not [e for e in kube.items("Event", site.name) if "on no node" in e["message"]]


def test_a_job_that_asks_to_be_a_gang_is_one(cluster, kube, site):
    site.node("n", 2)
    until_inventory_is_mirrored(cluster, site.name)
    template = {"spec": site.manifest("any", restartPolicy="Never")["spec"]}
    spec = {"parallelism": 3, "completions": 3, "completionMode": "Indexed", "template": template}
    spec["scheduling"] = {"schedulingPolicy": {"gang": {}}}
    jobs = f"/apis/batch/v1/namespaces/{site.name}/jobs"
    kube.call("POST", f"{jobs}?fieldValidation=Strict", {"metadata": {"name": "j"}, "spec": spec})
    until(lambda: len(kube.items("Pod", site.name)) == 3, "the Job's pods")
    names = [pod["metadata"]["name"] for pod in kube.items("Pod", site.name)]
    for name in names:
        site.refused(name, saying="needs room for 3 pods")
    assert site.nodes_of_pods() == {}
    site.node("more", 1)
    for name in names:
        site.bound(name)
    kube.call("DELETE", f"{jobs}/j")


def test_a_groups_members_that_need_their_leader_are_bound_beside_it(cluster, kube, site):
    site.node("small", 2)
    large = site.node("large", 3)
    until_inventory_is_mirrored(cluster, site.name)
    pod_group(site, "g", 3)
    for name in "ab":
        site.pod(name, affinity=beside_the_leader("g"), **in_group("g"))
        site.refused(name, saying="pod affinity")
    kube.create(leader_of("g", site.manifest("leader", **in_group("g"))))
    assert {site.bound(name) for name in ("leader", "a", "b")} == {large}
