"""kube-scheduler's calls, and what comes of them in the cluster."""

import json
import re
from pathlib import Path

import pytest

from tests.infra.cluster import Site
from tests.infra.processes import until
from tests.integration.cluster.waits import until_inventory_is_mirrored, until_once_refused
from tests.support import objects

CAPTURED = Path(__file__).parent / "captured"


def test_a_pod_that_is_one_nic_short_is_refused_with_its_cause(cluster, site):
    site.short_of_a_nic()
    until_inventory_is_mirrored(cluster, site.name)
    site.pod("hard", "hard")
    assert re.search(r"request nic: too few .*8.*7", site.refused("hard", saying="request nic"))


def test_a_waiting_pod_is_explained_and_a_new_slice_wakes_it(cluster, kube, site):
    node = site.node("n")
    site.pod("waits")

    def shows_what_is_recorded():
        recorded = cluster.cell.wait_until_waiting("waits", site.name)
        return " ".join(recorded.split()).rstrip(".") in site.refused("waits")

    site.refused("waits", saying="request gpu")
    until(lambda: cluster.mirrored("Pod", "waits", site.name), "the mirror")
    until(shows_what_is_recorded, "the pod to show the ledger's cause")
    explained = cluster.cell.moorage("explain", "pod/waits", "-n", site.name)
    assert explained.returncode == 1
    assert "request gpu" in explained.stdout

    kube.create(site.slice(node, 1))  # of which kube-scheduler takes no notice for minutes
    assert site.bound("waits") == node


def test_pods_that_have_waited_longest_get_new_devices(cluster, kube, site):
    node = site.node("n")
    for index in (3, 1, 4, 0, 5, 2):
        site.pod(f"pod-{index}")
        site.refused(f"pod-{index}", saying="request gpu")
    kube.create(site.slice(node, 2))
    until(lambda: len(site.held()) == 2, "two pods to be bound")
    cluster.wait_until_agreed()
    assert sorted(site.nodes_of_pods()) == ["pod-1", "pod-3"]


def test_pods_share_a_claim_whose_parameters_json_would_respell(cluster, kube, site):
    node = site.node("n", devices=1)
    config = [{"opaque": {"driver": site.driver, "parameters": {"z": "<é>", "a": 1.0}}}]
    site.claim("shared", {"devices": site.claim_spec()["devices"] | {"config": config}})
    kube.create_at_once([site.manifest(name, None, claims=["shared"]) for name in "abcd"])
    assert {site.bound(name) for name in "abcd"} == {node}
    [claim] = kube.claims_of("a", site.name)
    assert len(claim["status"]["reservedFor"]) == 4
    assert claim["status"]["allocation"]["devices"]["config"][0]["opaque"] == config[0]["opaque"]
    cluster.wait_until_agreed()


def test_kube_schedulers_hard_rules_come_before_the_best_node(site):
    site.node("a", devices=1, cpu="1")  # which `pack` would fill first
    large = site.node("b", devices=8, cpu="8")
    site.pod("large", requests={"cpu": "4"})
    assert site.bound("large") == large


def test_a_pod_with_preferences_of_its_own_has_them_weighed(cluster, site):
    tight, liked = site.node("a", devices=1), site.node("b", devices=8, labels={"liked": "yes"})
    term = {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}
    preferred = [{"weight": 100, "preference": term}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    until_inventory_is_mirrored(cluster, site.name)
    site.pod("choosy", affinity=affinity)
    assert site.bound("choosy") == liked
    site.pod("plain")
    assert site.bound("plain") == tight


def test_prioritize_ranks_the_nodes_as_the_policy_does(cluster, site):
    nodes = [site.node("a", devices=8), site.node("b", devices=1), site.node("c")]
    site.claim("own")
    pod = site.manifest("unseen", None, claims=["own"])
    pod["metadata"]["uid"] = "unseen"

    def scores():
        """There are none until the extender, too, has read of the claim and of both slices."""
        status, answer = cluster.ask("/prioritize", {"Pod": pod, "NodeNames": nodes})
        return status == 200 and answer

    assert until(scores, "scores") == [{"Host": nodes[1], "Score": 10}]


def test_a_pod_that_the_allocator_has_not_seen_is_given_nothing(cluster, site):
    node = site.node("n", devices=1)
    site.claim("own")
    pod = site.manifest("unseen", None, claims=["own"])
    pod["metadata"]["uid"] = "never-mirrored"
    answer = cluster.ask("/filter", {"Pod": pod, "NodeNames": [node]})[1]
    assert "has yet to give it its turn" in answer["FailedAndUnresolvableNodes"][node]


def test_one_namespaces_failing_writes_keep_no_device_from_another(cluster, kube, site):
    node, other = site.node("n"), Site(kube)
    other.template("theirs", site.claim_spec())
    for index in range(32):
        site.pod(f"broken-{index}")
    site.refused("broken-31", saying="request gpu")
    other.pod("sound", "theirs", nodeSelector={"site": site.name})
    other.refused("sound", saying="request gpu")
    trap = cluster.proxy.refuse("PATCH", f"/namespaces/{site.name}/", 500, "broken", always=True)
    kube.create(site.slice(node, 1))
    until(lambda: other.nodes_of_pods(), "the sound pod to be bound", 180)
    trap.release()
    other.delete()
    until(site.nodes_of_pods, "one of the others to be bound", 180)


def test_preemption_spares_victims_whose_devices_would_not_help(kube, site):
    priority = {"metadata": {"name": site.name}, "value": 1000}
    kube.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
    nodes = {name: site.node(name, devices, cpu="4") for name, devices in (("a", 1), ("b", 0))}
    # Left to itself, kube-scheduler would take the victim that started last.
    for name, template in (("a", "one"), ("b", None)):
        here = {"kubernetes.io/hostname": nodes[name]}
        site.pod(name, template, requests={"cpu": "3"}, nodeSelector=here)
        site.bound(name)
    started = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    kube.patch("Pod", "a", started, site.name, "status")
    site.pod("urgent", requests={"cpu": "3"}, priorityClassName=site.name)

    def victims():
        pods = kube.items("Pod", site.name)
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]]

    assert until(victims, "a victim") == ["a"]
    site.delete("a")
    assert site.bound("urgent") == nodes["a"]


def test_a_pod_is_bound_only_when_its_devices_report_their_conditions(cluster, kube, site):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    node = site.node("n", [{"name": "far", **conditions}])
    site.claim("own")
    patient = site.pod("patient", None, claims=["own"])

    def report(name):
        until(site.held, "the allocation")
        assert not kube.get("Pod", "patient", site.name)["spec"].get("nodeName")
        met = {"type": name, "status": "True", "reason": name, "message": ""}
        met["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        device = {"driver": site.driver, "pool": node, "device": "far", "conditions": [met]}
        kube.patch("ResourceClaim", "own", {"status": {"devices": [device]}}, site.name, "status")

    report("Broken")
    until_once_refused(kube, patient, "device far of claim own reports Broken")
    until(lambda: "devices" not in kube.get("ResourceClaim", "own", site.name)["status"], "undoing")
    report("Attached")
    assert site.bound("patient") == node
    cluster.wait_until_agreed()


def test_an_extended_resource_comes_from_a_class_or_a_device_plugin(cluster, kube, site):
    resource = f"{site.driver}/gpu"
    kube.patch("DeviceClass", site.name, {"spec": {"extendedResourceName": resource}})
    dra, plugin = site.node("dra", devices=1), f"{site.name}-plugin"
    kube.create(objects.node(plugin, {"site": site.name}, pods="9", **{resource: "1"}))
    cluster.proxy.refuse("POST", f"{site.name}/pods/first/binding$", 403, "denied once")
    for name, node in (("first", dra), ("second", plugin), ("third", None)):
        here = {"kubernetes.io/hostname": dra} if node == dra else {"site": site.name}
        pod = site.manifest(name, None, nodeSelector=here)
        pod["spec"]["containers"][0]["resources"] = {"limits": {resource: "1"}}
        kube.create(pod)
        assert site.bound(name) == node if node else site.refused(name)
    cluster.wait_until_agreed()
    [claim] = kube.items("ResourceClaim", site.name)
    status = kube.get("Pod", "first", site.name)["status"]["extendedResourceClaimStatus"]
    [mapping] = status["requestMappings"]
    assert (status["resourceClaimName"], mapping["resourceName"]) == (
        claim["metadata"]["name"],
        resource,
    )
    site.delete("first")
    assert site.bound("third") == dra


def test_an_unused_claim_is_deallocated_if_its_pod_cannot_follow_it(cluster, kube, site):
    small, large = site.node("small", devices=1, cpu="1"), site.node("large", devices=1)
    site.claim("own")
    result = {"request": "gpu", "driver": site.driver, "pool": small, "device": "gpu-0"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [small]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    kube.patch("ResourceClaim", "own", {"status": {"allocation": allocation}}, site.name, "status")
    site.pod("pod", None, claims=["own"], requests={"cpu": "4"})
    assert (site.bound("pod"), site.held()) == (large, [(large, "gpu-0")])


def test_pods_of_other_profiles_pass_and_are_never_bound_without_their_claims(cluster, kube, site):
    node = site.node("n", devices=1)
    site.claim("own")
    for name, claims in (("plain", []), ("claiming", ["own"])):
        pod = site.pod(name, None, claims=claims, schedulerName="other")
        assert cluster.ask("/filter", {"Pod": pod, "NodeNames": [node]})[1] == {"NodeNames": [node]}
        uid = pod["metadata"]["uid"]
        call = {"PodName": name, "PodNamespace": site.name, "PodUID": uid, "Node": node}
        answer = cluster.ask("/bind", call)[1]
        assert ("has not allocated" in answer.get("Error", "")) == bool(claims)
        assert ("nodeName" in kube.get("Pod", name, site.name)["spec"]) != bool(claims)


@pytest.mark.parametrize(
    ("verb", "answer"),
    [
        ("filter", {"NodeNames": ["n1", "n2", "n0"]}),
        ("prioritize", []),
        ("bind", {"Error": "Moorage cannot bind the pod: it has been deleted"}),
    ],
)
def test_captured_calls_are_understood(cluster, verb, answer):
    assert cluster.ask(f"/{verb}", _captured(verb)) == (200, answer)


def test_preempt_gives_back_the_victims_as_they_came(cluster):
    call = _captured("preempt")
    victims = cluster.ask("/preempt", call)[1]["NodeNameToMetaVictims"]
    assert {node: each["Pods"] for node, each in victims.items()} == {
        node: each["Pods"] for node, each in call["NodeNameToMetaVictims"].items()
    }


def test_calls_that_are_not_kube_schedulers_are_refused_with_the_reason(cluster):
    call = _captured("filter")
    assert cluster.ask("/filter", b"{")[0] == 400
    assert "PodName" in cluster.ask("/bind", {})[1]["Error"]
    assert "nodeCacheCapable" in cluster.ask("/filter", call | {"NodeNames": None})[1]["Error"]
    assert cluster.ask("/filter", call, Origin="http://example.com")[0] == 403
    call["Pod"]["spec"] |= {"schedulerName": "moorage", "containers": 7}
    assert "cannot read the pod" in cluster.ask("/filter", call)[1]["Error"]


def _captured(verb):
    return json.loads((CAPTURED / f"{verb}.request.json").read_text())
