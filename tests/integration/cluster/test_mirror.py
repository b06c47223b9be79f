"""What of the cluster reaches the ledger, and what of the ledger reaches the cluster."""

import json
import subprocess
import uuid

from moorage_topology import compute
from tests.infra.cell import MOORAGE
from tests.infra.cluster import extender_kubeconfig, path_of
from tests.infra.processes import until
from tests.support import agents, objects
from tests.support.sysfs import Sysfs


def allocate(site, name, node, device, **share):
    """As another scheduler would."""
    site.claim(name)
    result = {"request": "gpu", "driver": site.driver, "pool": node, "device": device} | share
    status = {"status": {"allocation": {"devices": {"results": [result]}}}}
    site.kube.patch("ResourceClaim", name, status, site.name, "status")


def reported_conflicts(site):
    """Waits for the extender's Events, which show that it has read of the other allocation."""

    def events():
        return [e for e in site.kube.items("Event", site.name) if e["reason"] == "DeviceConflict"]

    return until(events, "an Event")


def hold_finalizer(cluster, site):
    return cluster.proxy.hold("PATCH", rf"/{site.name}/resourceclaims/[^/]+$")


def test_the_ledger_gets_only_what_placement_needs_and_only_when_that_changes(cluster, kube, site):
    node = site.node("n", devices=1)
    pod = site.manifest("private")
    pod["metadata"] |= {"annotations": {"note": "hush"}, "labels": {"team": "vision"}}
    pod["spec"]["containers"][0] |= {"command": ["hush"], "env": [{"name": "A", "value": "hush"}]}
    uid = kube.create(pod)["metadata"]["uid"]
    site.pod("elsewhere", None, schedulerName="other")
    site.bound("private")
    cluster.wait_until_agreed()
    before = cluster.mirrored("Pod", "private", site.name), cluster.mirrored("Node", node)
    assert before[0]["metadata"]["uid"] == uid
    assert before[0]["metadata"]["labels"] == {"team": "vision"}  # other pods' rules select by them
    assert "hush" not in json.dumps(before)
    assert cluster.mirrored("Pod", "elsewhere", site.name) is None

    kube.patch("Pod", "private", {"status": {"phase": "Running"}}, site.name, "status")
    beat = {"type": "MemoryPressure", "status": "False"}
    kube.patch("Node", node, {"status": {"conditions": [beat]}}, subresource="status")
    later = site.node("later")
    site.pod("later", None)
    until(
        lambda: cluster.mirrored("Node", later) and cluster.mirrored("Pod", "later", site.name),
        "the mirror",
    )
    assert (cluster.mirrored("Pod", "private", site.name), cluster.mirrored("Node", node)) == before


def test_claim_api_shows_the_objects_and_refuses_to_change_them(cluster, site):
    node = site.node("n")
    until(lambda: cluster.mirrored("Node", node), "the mirror")
    for words in (["delete", "node", node], ["label", "node", node, "a=b"], ["create", "ns", "x"]):
        assert "kube-apiserver owns the objects" in cluster.cell.kubectl(*words, check=False).stderr


def test_another_schedulers_allocation_is_respected_and_a_double_one_reported(cluster, kube, site):
    node = site.node("n", devices=2)
    allocate(site, "theirs", node, "gpu-0")
    claims = path_of("ResourceClaim", site.name)
    # Or the allocator might choose gpu-0 first, and that conflict would be reported as well.
    until(lambda: objects.held(cluster.cell.items(claims)), "the mirror")
    site.pod("ours")
    site.bound("ours")
    assert objects.held(kube.claims_of("ours", site.name)) == [(node, "gpu-1")]

    allocate(site, "raced", node, "gpu-1")
    [event] = reported_conflicts(site)
    assert event["involvedObject"]["name"] == "raced"
    assert f"gpu-1 is also held by claim {site.name}/ours-own-" in event["message"]
    kube.delete("ResourceClaim", "theirs", site.name)
    kube.delete("ResourceClaim", "raced", site.name)


def test_a_bind_gives_way_to_another_scheduler_that_wrote_first(cluster, kube, site):
    node = site.node("n", devices=2)
    claims = path_of("ResourceClaim", site.name)
    trap = hold_finalizer(cluster, site)
    site.pod("ours")
    trap.wait()
    # claim-api and the extender each read the ledger at their own pace.
    [(_, chosen)] = until(lambda: objects.held(cluster.cell.items(claims)), "the choice")
    allocate(site, "theirs", node, chosen)
    reported_conflicts(site)
    trap.release()
    site.bound("ours")
    assert site.held() == [(node, "gpu-0"), (node, "gpu-1")]
    kube.delete("ResourceClaim", "theirs", site.name)


def test_a_bind_gives_way_rather_than_overdraw_a_shared_device(cluster, kube, site):
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "8Gi"}}}
    node = site.node("n", [{"name": "gpu-0", **shared}])
    spec = site.claim_spec()
    spec["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": "5Gi"}}
    site.template("share", spec)
    trap = hold_finalizer(cluster, site)
    site.pod("ours", "share")
    trap.wait()
    share = {"shareID": str(uuid.uuid4()), "consumedCapacity": {"memory": "4Gi"}}
    allocate(site, "theirs", node, "gpu-0", **share)
    reported_conflicts(site)
    trap.release()
    site.refused("ours")
    assert site.held() == [(node, "gpu-0")]
    kube.delete("ResourceClaim", "theirs", site.name)
    assert site.bound("ours") == node


def test_a_taint_rule_keeps_pods_off_its_devices(cluster, kube, site):
    _, rules = kube.taint_rules()
    spec = {
        "deviceSelector": {"driver": site.driver},
        "taint": {"key": "a", "effect": "NoSchedule"},
    }
    kube.call("POST", rules, {"metadata": {"name": site.name}, "spec": spec})
    until(lambda: cluster.mirrored("DeviceTaintRule", site.name), "the mirror")
    node = site.node("n", devices=1)
    site.pod("pod")
    site.refused("pod", saying="taint")
    kube.call("DELETE", f"{rules}/{site.name}")
    assert site.bound("pod") == node


def test_a_pod_is_not_sent_to_a_kubelet_that_would_refuse_it(cluster, kube, site):
    node = site.node("n", cpu="8")
    cpus = {"name": "cpu", "capacity": 4, "allocatable": 4, "available": 4}
    topology = {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": node},
        "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
        "zones": [{"name": f"node-{i}", "type": "Node", "resources": [cpus]} for i in (0, 1)],
    }
    kube.create(topology)
    until(lambda: cluster.mirrored("NodeResourceTopology", node), "the mirror")
    for name, count in (("first", "3"), ("second", "3"), ("third", "2")):
        pod = site.manifest(name, None)
        pod["spec"]["containers"][0]["resources"] = {"limits": {"cpu": count, "memory": "1Gi"}}
        kube.create(pod)
        if name != "third":
            assert site.bound(name) == node
    # Two CPUs are free, but one in each zone.
    assert "refusal by Moorage" in site.refused("third", saying="NUMA")
    site.delete("first")
    assert site.bound("third") == node
    kube.delete("NodeResourceTopology", node)


def test_an_agents_objects_are_published_and_again_after_a_wipe(cluster, kube, site, tmp_path):
    node = site.node("n")
    host = Sysfs(tmp_path)
    cell = cluster.cell
    agent = cell.start(
        *("node-agent", "--cell", cell.name, "--kafka", cell.kafka),
        *("--root", host.root, "--node-name", node),
    )
    name = compute.slice_name(node, 0)
    first = agent.wait_for(lambda: kube.get("ResourceSlice", name), "the slice")
    assert first["metadata"]["ownerReferences"][0]["name"] == node
    assert until(lambda: kube.get("NodeResourceTopology", node), "the topology")["zones"]

    kube.delete("ResourceSlice", name)  # as a kubelet does when it starts
    again = until(lambda: kube.get("ResourceSlice", name), "the slice again")
    assert again["spec"] == first["spec"]
    kube.patch("ResourceSlice", name, {"spec": {"devices": []}})
    until(
        lambda: kube.get("ResourceSlice", name)["spec"] == first["spec"], "the slice to be mended"
    )

    ask = {"deviceClassName": compute.CPU_CLASS, "capacity": {"requests": {"cpu": "2"}}}
    site.template("cpus", {"devices": {"requests": [{"name": "cpus", "exactly": ask}]}})
    site.pod("pinned", "cpus")
    assert site.bound("pinned") == node
    [claim] = kube.claims_of("pinned", site.name)
    devices = claim["status"]["allocation"]["devices"]
    assert devices["results"][0]["consumedCapacity"]["cpu"] == "2"
    cluster.wait_until_agreed()

    host.set_online(max(agents.cpuset(claim).cpus), False)

    def told():
        events = (e for e in kube.items("Event", site.name) if e["reason"] == "HardwareUnplugged")
        return {event["involvedObject"]["kind"] for event in events} == {"Pod", "ResourceClaim"}

    until(told, "the pod and its claim to be told")
    agent.stop()


def test_an_extender_will_not_run_on_a_standalone_cell(cluster):
    cell = cluster.cell
    flags = ["--cell", f"{cell.name}-alone", "--kafka", cell.kafka]
    allocator = cell.start("allocator", *flags)
    kubeconfig = extender_kubeconfig(cluster.plane)
    words = ["scheduler-extender", *flags, "--cluster", kubeconfig, "--port", "0"]
    done = subprocess.run([*MOORAGE, *words], capture_output=True, text=True, timeout=60)
    allocator.stop()
    assert done.returncode == 2
    assert "--mode in-cluster" in done.stderr
