"""Whatever breaks during a bind, the cluster and the ledger come to agree."""

import signal

import pytest

from tests.infra.processes import until
from tests.integration.cluster.waits import until_inventory_is_mirrored, until_once_refused

FINALIZER = "PATCH", r"/resourceclaims/[^/]+$"
STATUS = "PUT", r"/resourceclaims/[^/]+/status$"
NOMINATION = "PATCH", r"/pods/pod/status$"
UNGATING = "PATCH", r"/pods/pod$"
BINDING = "POST", r"/binding$"


@pytest.mark.parametrize("victim", ["extender", "allocator"])
@pytest.mark.parametrize(
    ("request_", "after"),
    [
        pytest.param(NOMINATION, False, id="the assignment"),
        pytest.param(NOMINATION, True, id="the nomination"),
        pytest.param(UNGATING, True, id="the gate is lifted"),
        pytest.param(FINALIZER, False, id="the bind call"),
        pytest.param(FINALIZER, True, id="the finalizer"),
        pytest.param(STATUS, True, id="the status"),
        pytest.param(BINDING, True, id="the Binding"),
    ],
)
def test_it_is_killed_after(cluster, site, request_, after, victim):
    node = site.node("n", devices=1)
    until_inventory_is_mirrored(cluster, site.name)  # or a cause is written before the nomination
    trap = cluster.proxy.hold(*request_, after=after)
    site.pod("pod", schedulingGates=[{"name": "moorage.dev/turn"}])
    trap.wait()
    if victim == "extender":
        cluster.restart_extender()
    else:
        cluster.restart_allocator()
        trap.release()
    assert site.bound("pod") == node
    trap.release()
    cluster.wait_until_agreed()
    assert site.held() == [(node, "gpu-0")]


def test_a_bind_is_undone_from_the_ledger_and_its_late_binding_cannot_land(cluster, kube, site):
    node = site.node("n", devices=1)
    trap = cluster.proxy.hold(*BINDING)
    site.pod("pod")
    trap.wait()
    assert site.held()
    kube.patch("Node", node, {"spec": {"unschedulable": True}})  # so it is not simply bound again
    cluster.restart_extender()
    cluster.wait_until_agreed()
    [claim] = kube.items("ResourceClaim", site.name)
    assert (claim["status"], claim["metadata"].get("finalizers")) == ({}, None)

    trap.release()
    assert until(lambda: trap.status, "the server's answer") == 409
    assert "nodeName" not in kube.get("Pod", "pod", site.name)["spec"]


@pytest.mark.parametrize("request_", [FINALIZER, STATUS, BINDING], ids=lambda each: each[0])
def test_a_pod_that_is_deleted_in_mid_bind_leaves_its_devices_to_the_next(cluster, site, request_):
    node = site.node("n", devices=1)
    site.claim("lasting")  # which, unlike one from a template, does not go with its pod
    trap = cluster.proxy.hold(*request_)
    site.pod("doomed", None, claims=["lasting"])
    trap.wait()
    site.pod("next")
    site.refused("next")
    site.delete("doomed")
    trap.release()
    assert site.bound("next") == node
    cluster.wait_until_agreed()
    lasting = cluster.kube.get("ResourceClaim", "lasting", site.name)
    assert lasting["status"] == {}
    assert site.held() == [(node, "gpu-0")]


def test_a_binding_that_the_server_refuses_is_undone_and_its_reason_is_shown(cluster, site):
    node = site.node("n", devices=1)
    cluster.proxy.refuse(*BINDING, 403, "denied by a webhook")
    until_once_refused(cluster.kube, site.pod("pod"), "denied by a webhook")
    assert site.bound("pod") == node
    cluster.wait_until_agreed()
    events = cluster.cell.items(f"/api/v1/namespaces/{site.name}/events")
    assert "Its bind was undone: denied by a webhook." in [each["message"] for each in events]


def test_the_api_server_restarts_in_mid_bind(cluster, kube, site):
    node = site.node("n", devices=2)
    site.pod("leaves")
    site.bound("leaves")
    site.claim("own")
    trap = cluster.proxy.hold(*STATUS, after=True)
    site.pod("interrupted", None, claims=["own"])
    trap.wait()
    cluster.plane.apiserver.kill()
    trap.release()
    until(lambda: "cannot be watched" in cluster.ask("/readyz")[1], "the extender to notice")
    call = {"Pod": site.manifest("any"), "NodeNames": [node]}
    assert "not ready" in cluster.ask("/filter", call)[1]["Error"]

    cluster.extender.child.send_signal(signal.SIGSTOP)  # so that it has to learn this by listing
    cluster.plane.apiserver.start()
    site.delete("leaves")
    cluster.extender.child.send_signal(signal.SIGCONT)
    # After a long outage, Kubernetes' own clients pause for up to a minute before each of two
    # tries to watch a kind again. Only kube-scheduler must come through that, for its open call.
    cluster.plane.start_controller_manager()
    site.pod("later")
    until(lambda: len(site.nodes_of_pods()) == 2, "both pods to be bound", 180)
    cluster.start_scheduler()  # so that no later test meets a watch that is still pausing
    assert site.nodes_of_pods() == {"interrupted": node, "later": node}
    cluster.wait_until_agreed()
    assert site.held() == [(node, "gpu-0"), (node, "gpu-1")]


def test_it_refuses_its_own_pods_only_while_the_allocator_is_behind(cluster, kube, site):
    cluster.allocator.child.send_signal(signal.SIGSTOP)
    try:
        node = site.node("n", devices=1)
        until(lambda: "behind" in cluster.ask("/readyz")[1], "the extender to notice")
        call = {"Pod": site.manifest("any"), "NodeNames": [node]}
        assert "behind" in cluster.ask("/filter", call)[1]["Error"]
        assert cluster.ask("/prioritize", call)[0] == 503

        def bind(pod):
            name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
            named = {"PodName": name, "PodNamespace": site.name, "PodUID": uid}
            return cluster.ask("/bind", named | {"Node": node})[1]

        assert "behind" in bind(site.pod("ours", None))["Error"]
        theirs = site.pod("theirs", None, schedulerName="other")
        assert cluster.ask("/filter", call | {"Pod": theirs})[1] == {"NodeNames": [node]}
        assert bind(theirs) == {}
        assert kube.get("Pod", "theirs", site.name)["spec"]["nodeName"] == node
    finally:
        cluster.allocator.child.send_signal(signal.SIGCONT)
    site.pod("pod")
    assert site.bound("pod") == node
