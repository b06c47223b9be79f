"""Each vendor's workloads on its own slices, one fleet after another in a cluster of their own."""

import pytest

from tests.infra import kubernetes
from tests.infra.cell import Cell, scheduled
from tests.infra.cluster import Kube, extender_kubeconfig, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.integration.cluster import manifests
from tests.support import objects
from tests.support.data import shared

# Kubernetes 1.37 has all of these on, so it runs with its default gates.
GATES = "DRAConsumableCapacity", "DRADeviceTaints", "DRAPartitionableDevices"
CLEARED = "Pod", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass", "Node"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with (
        ControlPlane(kubernetes.switching_on(*GATES)) as plane,
        Cell(tmp_path_factory.mktemp("vendors")) as cell,
    ):
        plane.start_controller_manager()
        cell.up("--cluster", extender_kubeconfig(plane), "--no-agent")
        plane.start_scheduler(cell.data / "scheduler.yaml")
        yield Kube(plane), cell


class Vendor:
    """One folder of manifests, which are named by patterns."""

    def __init__(self, kube, cell, folder):
        self.kube = kube
        self._cell = cell
        self._folder = shared(f"manifests/{folder}")

    def read(self, *patterns):
        found = [sorted(self._folder.glob(f"{pattern}.yaml")) for pattern in patterns]
        assert all(found), patterns
        return manifests.read(*(path for paths in found for path in paths))

    def publish(self, inventory):
        """Create these classes and slices with their nodes, and wait until Moorage has them."""
        slices = [each for each in inventory if each["kind"] == "ResourceSlice"]
        if kubernetes.minor() < 35 and any("sharedCounters" in each["spec"] for each in slices):
            pytest.skip("Kubernetes 1.34 wants counters in the slice of their devices")
        names = {each["spec"]["nodeName"] for each in slices}
        nodes = [objects.node(name, cpu="96", memory="1Ti", pods="110") for name in names]
        self.kube.create(*nodes, *inventory)
        paths = [
            path_of(each["kind"], None, each["metadata"]["name"]) for each in nodes + inventory
        ]
        until(lambda: all(self._cell.http("GET", p).status == 200 for p in paths), "the mirror")

    def run(self, *patterns, refused=0):
        """Wait until all pods but `refused` are bound, and return each bound one's devices."""
        pods = manifests.create(self.kube, self.read(*patterns))

        def settled():
            states = {pod: scheduled(self.kube.get("Pod", *pod)) for pod in pods}
            bound = [pod for pod, state in states.items() if state.get("status") == "True"]
            told = [s for s in states.values() if "refusal by Moorage" in s.get("message", "")]
            return (len(bound), len(told)) == (len(pods) - refused, refused) and [bound]

        [bound] = until(settled, f"all but {refused} of {pods} to be bound")
        return {
            pod: [each["device"] for each in manifests.results(self.kube, pod)] for pod in bound
        }


@pytest.fixture
def vendor(trial):
    kube, cell = trial
    yield lambda folder: Vendor(kube, cell, folder)
    for kind in CLEARED:
        for namespace in {each["metadata"].get("namespace") for each in kube.items(kind)}:
            kube.delete(kind, namespace=namespace)
    mirrored = [path_of(kind, None) for kind in CLEARED]
    until(lambda: not any(map(cell.items, mirrored)), "the fleet to be gone")


def distinct(placed):
    return {device for devices in placed.values() for device in devices}


def test_nvidias_quickstart_takes_seven_of_eight_gpus(vendor):
    nvidia = vendor("nvidia")
    nvidia.publish(nvidia.read("deviceclasses", "slices/a100x8"))
    placed = nvidia.run("workloads/gpu-test[1235]", "workloads/gpu-test-mps")
    assert (len(placed), len(distinct(placed))) == (7, 7)
    assert nvidia.run("workloads/gpu-test[46]", refused=8) == {}


def test_each_replica_gets_the_four_mig_devices_of_one_gpu(vendor):
    nvidia = vendor("nvidia")
    nvidia.publish(nvidia.read("deviceclasses", "slices/a100x8-static-mig"))
    placed = nvidia.run("workloads/gpu-test4")
    parents = [{device.split("-")[1] for device in devices} for devices in placed.values()]
    assert sorted(map(sorted, parents)) == [["0"], ["1"], ["2"], ["3"]]
    assert len(distinct(placed)) == 16


def test_dynamic_mig_cuts_each_gpu_for_one_replica(vendor):
    nvidia = vendor("nvidia")
    nvidia.publish(nvidia.read("deviceclasses", "slices/a100x2-dynamic-mig"))
    placed = nvidia.run("workloads/gpu-test4", refused=2)
    parents = [{device.split("-")[1] for device in devices} for devices in placed.values()]
    assert sorted(map(sorted, parents)) == [["0"], ["1"]]


@pytest.mark.parametrize(
    ("slices", "workload", "counts"),
    [
        ("resourceslice", "initcontainer-shared-gpu", [1]),
        ("resourceslice", "binding-conditions", [1]),
        ("variants/resourceslice-shared", "gpu-allow-multiple-allocations", [1, 1]),
        ("variants/resourceslice-partitioned", "partitionable-devices", [2]),
        ("variants/*-partitioned-shared", "gpu-allow-multiple-allocations-partitionable", [1, 1]),
        ("variants/net", "net-consumable-capacity", [1, 1]),
    ],
)
def test_the_example_drivers_workloads(vendor, slices, workload, counts):
    example = vendor("dra-example-driver")
    example.publish(example.read("deviceclass", slices))
    assert [len(devices) for devices in example.run(f"workloads/{workload}").values()] == counts


def test_only_the_pod_that_tolerates_a_rules_taint_is_bound(vendor, trial):
    kube, cell = trial
    example, folder = vendor("dra-example-driver"), "taints/device-taint-pod-toleration"
    example.publish(example.read("deviceclass", "resourceslice"))
    [rule] = example.read(f"{folder}/1-*")
    rule["apiVersion"], rules = kube.taint_rules()
    kube.call("POST", rules, rule)
    until(lambda: cell.items(path_of("DeviceTaintRule", None)), "the mirror")
    try:
        [pod] = example.run(f"{folder}/2-*", refused=1)
    finally:
        kube.call("DELETE", rules)
    assert pod[0] == "pod-with-toleration"
    assert manifests.results(kube, pod)[0]["tolerations"]


@pytest.mark.parametrize(
    ("slices", "workload", "counts"),
    [
        ("grouped-2numa", "resource_claim_grouped_mode", [1]),
        ("grouped-kind-ci", "pod_level_resources", [2]),
        ("grouped-kind-ci", "resource_claim_node_allocatable", [1, 1]),
        ("individual-16cpu", "resource_claim_individual_mode", [10]),
    ],
)
def test_the_cpu_drivers_workloads(vendor, slices, workload, counts):
    cpu = vendor("dra-driver-cpu")
    [device_class, cpus] = cpu.read("deviceclass", f"slices/{slices}")
    for device in cpus["spec"]["devices"]:
        # It is a list, which no version takes with its default gates.
        device["attributes"].pop("resource.kubernetes.io/pcieRoot", None)
    cpu.publish([device_class, cpus])
    assert [
        len(devices) for devices in cpu.run(f"workloads/pod_with_{workload}").values()
    ] == counts
