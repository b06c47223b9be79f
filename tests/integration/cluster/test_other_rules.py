"""Rules about other pods, and volumes, which the allocator learns of only by vetoes."""

import pytest

from tests.infra.processes import until

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"


def volume_in(site, zone):
    """Gives the fields of a pod that mounts a new volume, which only that zone reaches."""
    name = f"{site.name}-{zone}"
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = shared | {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claim = shared | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    site.kube.call(
        "POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": volume}
    )
    claims = f"/api/v1/namespaces/{site.name}/persistentvolumeclaims"
    site.kube.call("POST", claims, {"metadata": metadata, "spec": claim})
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def three(site, in_gang, **fields):
    """Gives three manifests with the label `app`."""
    pods = [
        site.member("p", index, 3, **fields) if in_gang else site.manifest(f"p-{index}", **fields)
        for index in range(3)
    ]
    for pod in pods:
        pod["metadata"].setdefault("labels", {})["app"] = "p"
    return pods


def keep_apart(pod, rule):
    selector = {"labelSelector": {"matchLabels": {"app": "p"}}, "topologyKey": HOST}
    if rule == "anti-affinity":
        pod["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [selector]}}
    elif rule == "spread":
        hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        pod["spec"]["topologySpreadConstraints"] = [selector | hard]
    else:
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return pod


def holds_nothing(cluster, site):
    """kube-scheduler has refused it, and neither the cluster nor the ledger holds a device."""
    until(lambda: "nodeName" not in cluster.mirrored("Pod", "p-0", site.name)["spec"], "a veto")
    cluster.wait_until_agreed()
    return not (site.held() or site.nodes_of_pods())


@pytest.mark.parametrize("in_gang", [False, True], ids=["alone", "gang"])
def test_pods_go_to_the_zone_of_their_volume(cluster, kube, site, in_gang):
    site.node("tight", 3, labels={"zone": "a"})  # which `pack` would fill first
    near = site.node("roomy", 8, labels={"zone": "b"})
    kube.create(*three(site, in_gang, **volume_in(site, "b")))
    assert {site.bound(f"p-{index}") for index in range(3)} == {near}
    cluster.wait_until_agreed()


@pytest.mark.parametrize("in_gang", [False, True], ids=["alone", "gang"])
@pytest.mark.parametrize("rule", ["anti-affinity", "spread", "host port"])
def test_pods_keep_apart(cluster, kube, site, rule, in_gang):
    nodes = site.nodes(3, devices=4)
    kube.create(*(keep_apart(pod, rule) for pod in three(site, in_gang)))
    assert {site.bound(f"p-{index}") for index in range(3)} == set(nodes)
    cluster.wait_until_agreed()


@pytest.mark.parametrize("in_gang", [False, True], ids=["alone", "gang"])
def test_pods_that_are_allowed_nowhere_hold_nothing_until_they_are(cluster, kube, site, in_gang):
    node = site.node("n", 3, labels={"zone": "a"})
    kube.create(*three(site, in_gang, **volume_in(site, "b")))
    for index in range(3):
        site.refused(f"p-{index}", saying="node affinity")
    site.template("all", {"devices": {"requests": [all_three(site)]}})
    site.pod("other", "all")
    assert site.bound("other") == node
    site.delete("other")
    assert until(lambda: holds_nothing(cluster, site), "the devices to be free")
    later = site.node("later", 3, labels={"zone": "b"})
    assert {site.bound(f"p-{index}") for index in range(3)} == {later}
    cluster.verify()


def all_three(site):
    return {"name": "gpu", "exactly": {"deviceClassName": site.name, "count": 3}}


@pytest.mark.parametrize("cpus", ["1", "8"], ids=["for a device", "for CPUs too"])
def test_nobody_is_evicted_where_the_preemptor_could_not_go(site, cpus):
    nodes = {zone: site.node(zone, 1, cpu="8", labels={"zone": zone}) for zone in "bac"}
    for zone in "bac":
        site.pod(zone, nodeSelector={HOST: nodes[zone]}, requests={"cpu": cpus})
        site.bound(zone)
    site.pod("high", priorityClassName=site.urgent(), requests={"cpu": "1"}, **volume_in(site, "b"))
    assert until(site.leaving, "a victim") == ["b"]
    site.delete("b")
    assert (site.bound("high"), site.leaving()) == (nodes["b"], [])


def test_an_urgent_pod_evicts_for_a_host_port(kube, site):
    node = site.node("n", 2)
    kube.create(keep_apart(site.manifest("low"), "host port"))
    site.bound("low")
    kube.create(keep_apart(site.manifest("high", priorityClassName=site.urgent()), "host port"))
    assert until(site.leaving, "a victim") == ["low"]
    site.delete("low")
    assert site.bound("high") == node
