"""A pod with claimed CPUs is bound with the agent among its required NRI plugins."""

import pytest

from moorage_ledger.lifecycle import pending_writes
from moorage_topology import compute
from tests.infra.processes import until
from tests.integration.cluster.test_recovery import BINDING, STATUS
from tests.support import agents
from tests.support.sysfs import Sysfs

REQUIRED = "required-plugins.noderesource.dev"


@pytest.fixture
def node(cluster, kube, site, tmp_path):
    """A node with a GPU and an agent, and the template `cpu`."""
    name, cell = site.node("n", devices=1), cluster.cell
    words = ["node-agent", "--cell", cell.name, "--kafka", cell.kafka]
    agent = cell.start(*words, "--root", Sysfs(tmp_path), "--node-name", name)
    agent.wait_for(lambda: kube.get("ResourceSlice", compute.slice_name(name, 0)), "the slice")
    site.template("cpu", {"devices": {"requests": [agents.ask(cpu=1)]}})
    yield name
    agent.stop()
    kube.delete("Node", name)


def required(site, name):
    site.bound(name)
    return site.kube.get("Pod", name, site.name)["metadata"].get("annotations", {}).get(REQUIRED)


def test_only_pods_with_cpus_or_memory_to_pin_require_the_agent(kube, site, node):
    site.pod("pinned", "cpu")
    site.pod("gpu")
    site.pod("plain", None)
    member = site.manifest("member", "cpu")
    member["metadata"]["labels"] = {"moorage.dev/gang": "job"}
    member["metadata"]["annotations"] = {"moorage.dev/gang-size": "1", REQUIRED: "[theirs]"}
    kube.create(member)
    assert [required(site, name) for name in ("pinned", "gpu", "plain", "member")] == [
        '["moorage"]',
        None,
        None,
        '["theirs","moorage"]',
    ]


def test_a_plugin_that_is_added_in_mid_bind_is_kept(cluster, kube, site, node):
    trap = cluster.proxy.hold(*BINDING)
    site.pod("pod", "cpu")
    trap.wait()
    kube.patch("Pod", "pod", {"metadata": {"annotations": {REQUIRED: "[late]"}}}, site.name)
    trap.release()
    assert required(site, "pod") == '["late","moorage"]'


@pytest.fixture
def trap(cluster, kube, site, node):
    """Someone else has bound the pod `pod`, while the write of its claim is held up."""
    trap = cluster.proxy.hold(*STATUS)
    site.pod("pod", "cpu")
    trap.wait()
    binding = {"metadata": {"name": "pod"}, "target": {"kind": "Node", "name": node}}
    kube.call("POST", f"/api/v1/namespaces/{site.name}/pods/pod/binding", binding)
    yield trap
    trap.release()
    cluster.wait_until_agreed()


def test_a_pod_that_someone_else_binds_requires_the_agent_before_recovery_writes_its_claim(
    cluster, site, trap
):
    cluster.restart_extender()
    until(site.held, "the claim to be written")
    assert required(site, "pod") == '["moorage"]'


@pytest.mark.parametrize("is_seen_first", [True, False], ids=["binding first", "at once"])
def test_a_pod_that_someone_else_binds_requires_the_agent_when_a_late_write_lands(
    cluster, site, trap, is_seen_first
):
    def is_seen():
        pod = cluster.mirrored("Pod", "pod", site.name)
        return pod and pending_writes.BINDING not in pod["metadata"].get("annotations", {})

    if is_seen_first:
        until(is_seen, "the ledger to show the Binding")
    trap.release()
    assert until(lambda: required(site, "pod"), "the annotation") == '["moorage"]'


def test_a_pod_that_someone_else_binds_while_the_extender_is_down_requires_the_agent(
    cluster, kube, site, node
):
    trap = cluster.proxy.refuse(*BINDING, 503, "not now", always=True)
    site.pod("pod", "cpu")
    trap.wait()
    cluster.extender.kill()
    binding = {"metadata": {"name": "pod"}, "target": {"kind": "Node", "name": node}}
    kube.call("POST", f"/api/v1/namespaces/{site.name}/pods/pod/binding", binding)
    trap.release()
    cluster.extender.start().wait_for(cluster.is_ready, "the extender to be ready")
    assert until(lambda: required(site, "pod"), "the annotation") == '["moorage"]'
