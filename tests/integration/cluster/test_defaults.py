"""A fresh cluster, the role of deploy/rbac, and the configuration that Moorage writes."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from moorage_scheduler_extender.features import FEATURES
from tests.infra import kubernetes
from tests.infra.cell import Cell
from tests.infra.cluster import Kube, Site, extender_kubeconfig, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.integration.cluster import manifests

FAULTS = Path(__file__).parent / "faults"
POD_GROUP_GATES = "GenericWorkload", "TopologyAwareWorkloadScheduling", "CompositePodGroup"


@contextmanager
def trial(folder, feature_gates=None, flags=()):
    with ControlPlane(feature_gates) as plane, Cell(folder) as cell:
        plane.start_controller_manager()
        up = cell.up("--cluster", extender_kubeconfig(plane), "--no-agent", *flags)
        plane.start_scheduler(cell.data / "scheduler.yaml")
        yield plane, cell, up


def devices_by_pod(kube, fault):
    pods = manifests.apply(kube, FAULTS / f"{fault}.yaml")
    for pod in pods:
        kube.bound(*pod)
    return {pod[0]: len(manifests.results(kube, pod)) for pod in pods}


def test_pods_with_a_choice_of_nodes_are_bound(tmp_path):
    with trial(tmp_path) as (plane, _, _):
        assert devices_by_pod(Kube(plane), "score") == {"claim": 1, "no-claim": 0, "soft-spread": 1}


def test_a_claim_is_allocated_and_the_gates_that_are_off_are_named(tmp_path):
    with trial(tmp_path) as (plane, _, up):
        assert devices_by_pod(Kube(plane), "rbac") == {"claim": 1}
        gates = [feature.gate for feature in FEATURES]
        assert "cannot tell" not in up.output()
        assert [gate for gate in gates if gate in up.output()] == [*kubernetes.switching_on(*gates)]


def test_with_no_evict_an_urgent_pod_waits_for_devices_and_for_cpus(tmp_path):
    with trial(tmp_path, flags=["--no-evict"]) as (plane, _, _):
        site = Site(Kube(plane))
        node, urgent = site.node("n", devices=1, cpu="4"), site.urgent()
        site.pod("low", requests={"cpu": "3"})
        site.bound("low")
        site.pod("for-devices", priorityClassName=urgent)
        site.pod("for-cpus", None, priorityClassName=urgent, requests={"cpu": "3"})
        site.refused("for-devices", saying="Held by")
        site.refused("for-cpus", saying="Insufficient cpu")
        assert site.leaving() == []
        site.delete("low")
        assert site.bound("for-devices") == site.bound("for-cpus") == node


@pytest.mark.parametrize("gates", [POD_GROUP_GATES[:1], POD_GROUP_GATES], ids=["beta", "alpha"])
def test_pods_are_bound_in_a_cluster_that_serves_pod_groups(tmp_path, gates):
    if kubernetes.minor() < 37:
        pytest.skip("PodGroups are beta from Kubernetes 1.37 on")
    with trial(tmp_path, kubernetes.switching_on(*gates)) as (plane, cell, _):
        kube, groups = Kube(plane), "/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups"
        spec = {"schedulingPolicy": {"gang": {"minCount": 2}}}
        kube.call("POST", groups, {"metadata": {"name": "idle"}, "spec": spec})
        assert len(devices_by_pod(kube, "score")) == 3
        until(lambda: cell.items(path_of("PodGroup", None)), "the PodGroup to be mirrored")
