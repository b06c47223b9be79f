"""Real drivers' slices and workloads give the outcomes that they do on a cluster."""

import json

import pytest

from moorage_ledger.planning.plan import plan
from moorage_objects.manifests import read_manifests
from moorage_schemas.commands import Settings
from moorage_schemas.core import Pod
from moorage_schemas.quantity import nanos
from tests.support import objects
from tests.support.data import shared


class Outcome:
    def __init__(self, folder, *names):
        root = shared(f"manifests/{folder}")
        paths = [str(root / f"{name}.yaml") for name in names]
        self.state = state = plan(read_manifests(paths).objects, Settings(), 0)
        pods = [entry for entry in state.objects.values() if isinstance(entry.view, Pod)]
        self.waiting = [state.causes[pod.key] for pod in pods if pod.view.waiting]
        self.claims = list(state.fleet.claims.values())
        self.results = [r for claim in self.claims for r in claim.status.allocation.devices.results]
        self.by_pod = [self._results_of(pod.view) for pod in pods if pod.view.placed]
        self.devices = [sorted(result.device for result in each) for each in self.by_pod]
        self.used = {result.device for result in self.results if not result.admin_access}

    def _results_of(self, pod):
        keys = sorted(self.state.reserved_claims.get(pod.metadata.uid, ()))
        claims = (self.state.fleet.claims[key] for key in keys)
        return [result for claim in claims for result in claim.status.allocation.devices.results]

    @property
    def counts(self):
        """The devices of each placed pod, those used in all, and the pods that wait."""
        return [len(each) for each in self.devices], len(self.used), len(self.waiting)

    def consumed(self, capacity):
        return sum(nanos(result.consumed_capacity[capacity]) for result in self.results)

    def attribute(self, result, name):
        pool = self.state.fleet.pools[result.driver, result.pool]
        (device,) = (each for each in pool.devices if each.id.name == result.device)
        return device.values(name)[0][1]


def example(*workloads, published="resourceslice"):
    names = (f"workloads/{each}" for each in workloads)
    return Outcome("dra-example-driver", "deviceclass", published, *names)


BASIC = {
    "basic-resourceclaimtemplate": ([1, 1], 2, 0),
    "basic-multiple-requests": ([2], 2, 0),
    "basic-shared-claim-across-containers": ([1], 1, 0),
    "basic-shared-claim-across-pods": ([1, 1], 1, 0),
    "basic-resourceclaim-opaque-config": ([2], 2, 0),
}
EXAMPLES = BASIC | {
    "initcontainer-shared-gpu": ([1], 1, 0),
    "cel-selector": ([1], 1, 0),
    "prioritized-alternatives": ([1, 1], 2, 0),
    "admin-access": ([8], 0, 0),
    "extended-resource-request": ([1], 1, 1),
    "binding-conditions": ([1], 1, 0),
    "native-resource-request": ([], 0, 1),
}


@pytest.mark.parametrize("workload", EXAMPLES)
def test_example_driver_workload(workload):
    assert example(workload).counts == EXAMPLES[workload]


def test_the_basic_examples_fill_the_node_and_leave_room_only_for_admin_access():
    outcome = example(*BASIC, "cel-selector", "admin-access")
    assert outcome.counts == ([1, 1, 2, 1, 1, 1, 2, 8], 8, 1)


def test_each_config_goes_with_its_request():
    (claim,) = example("basic-resourceclaim-opaque-config").claims
    allocated = claim.status.allocation.devices
    strategies = {c.requests: c.opaque.parameters["sharing"]["strategy"] for c in allocated.config}
    assert strategies == {("ts-gpu",): "TimeSlicing", ("sp-gpu",): "SpacePartitioning"}


def test_each_pod_gets_its_first_alternative_that_exists():
    outcome = example("prioritized-alternatives")
    assert [each[0].request for each in outcome.by_pod] == ["gpu/older-gpu", "gpu/latest-gpu"]


def test_two_pods_share_a_gpu():
    outcome = example("gpu-allow-multiple-allocations", published="variants/resourceslice-shared")
    assert outcome.devices == [["gpu-0"], ["gpu-0"]]
    assert (outcome.consumed("memory"), outcome.consumed("compute")) == (nanos("32Gi"), nanos("40"))


def test_a_whole_gpu_never_goes_with_its_own_partition():
    outcome = example("partitionable-devices", published="variants/resourceslice-partitioned")
    assert outcome.counts == ([2], 2, 0)
    for whole in (name for name in outcome.used if name.endswith("-full")):
        assert sum(name.startswith(whole.removesuffix("full")) for name in outcome.used) == 1


def test_two_pods_share_a_partition():
    published = "variants/resourceslice-partitioned-shared"
    outcome = example("gpu-allow-multiple-allocations-partitionable", published=published)
    assert outcome.counts == ([1, 1], 1, 0)
    assert outcome.consumed("memory") == nanos("16Gi")


def test_two_pods_share_a_nic():
    outcome = Outcome("dra-example-driver", "variants/net", "workloads/net-consumable-capacity")
    assert outcome.devices == [["nic-0"], ["nic-0"]]
    totals = [outcome.consumed(name) for name in ("ingressBandwidth", "egressBandwidth", "vfs")]
    assert totals == [nanos("15G"), nanos("10G"), nanos("2")]


def nvidia(published, *tests):
    workloads = (f"workloads/gpu-test{each}" for each in tests)
    return Outcome("nvidia", "deviceclasses", f"slices/{published}", *workloads)


def test_nvidia_whole_gpus():
    assert nvidia("a100x8", 1, 2, 3, 5, "-mps").counts == ([1, 1, 1, 1, 1, 2, 1], 7, 0)
    assert nvidia("a100x8", 4).counts == ([], 0, 4)
    broken = nvidia("a100x8", 6)
    assert not broken.devices
    assert all(cause.endswith("no such key: index") for cause in broken.waiting)


@pytest.mark.parametrize(
    ("published", "placed"), [("a100x8-static-mig", 4), ("a100x2-dynamic-mig", 2)]
)
def test_each_mig_replica_has_a_gpu_to_itself(published, placed):
    outcome = nvidia(published, 4)
    assert outcome.counts == ([4] * placed, 4 * placed, 4 - placed)
    parents = [
        {outcome.attribute(r, "gpu.nvidia.com/parentUUID") for r in e} for e in outcome.by_pod
    ]
    assert all(len(each) == 1 for each in parents)
    assert len(set().union(*parents)) == placed


def test_whole_gpus_beside_static_partitions():
    assert nvidia("a100x8-static-mig", 4, 1, 2, 3, 5).counts == ([4] * 4 + [1] * 5, 20, 1)


def test_a_gpu_is_either_whole_or_partitioned():
    assert nvidia("a100x2-dynamic-mig", 4, 1).counts == ([4, 4], 8, 4)
    assert nvidia("a100x2-dynamic-mig", 1, 4).counts == ([1, 1], 2, 4)


def dranet(cloud):
    names = "device-class device-class-gpu resourceslice-gpu resourceslice-dranet"
    return Outcome(f"dranet/{cloud}", *names.split(), "resource-claim-template", "pods")


def test_each_aws_pod_gets_the_efa_of_its_gpus_root():
    outcome = dranet("aws-p4d")
    assert outcome.counts == ([2] * 4, 8, 1)
    for results in outcome.by_pod:
        assert len({outcome.attribute(r, "resource.kubernetes.io/pcieRoot") for r in results}) == 1
    assert outcome.waiting[0].startswith("request efa: ")


def test_azure_pods_get_the_nics_that_they_ask_for():
    outcome = dranet("azure-gb300")
    two_nics, same_fabric = (
        {outcome.attribute(r, "dra.net/rdmaDevice") for r in each if r.driver == "dra.net"}
        for each in outcome.by_pod
    )
    assert two_nics == {"mlx5_0", "mlx5_1"}
    assert same_fabric in ({"mlx5_2"}, {"mlx5_3"})
    assert "gpu-0" in outcome.devices[0]


def cpus(outcome):
    return [
        sorted(nanos(result.consumed_capacity["dra.cpu/cpu"]) // 10**9 for result in each)
        for each in outcome.by_pod
    ]


@pytest.mark.parametrize("published", ["grouped-kind-ci", "grouped-2numa"])
@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("resource_claim_grouped_mode", [[10]]),
        ("pod_level_resources", [[4, 10]]),
        ("resource_claim_node_allocatable", [[10], [4]]),
    ],
)
def test_grouped_cpus(published, workload, expected):
    names = "deviceclass", f"slices/{published}", f"workloads/pod_with_{workload}"
    assert cpus(Outcome("dra-driver-cpu", *names)) == expected


@pytest.mark.parametrize(
    ("published", "counts"), [("16cpu", ([10], 10, 0)), ("excerpt", ([], 0, 1))]
)
def test_individual_cpus(published, counts):
    workload = "workloads/pod_with_resource_claim_individual_mode"
    outcome = Outcome("dra-driver-cpu", "deviceclass", f"slices/individual-{published}", workload)
    assert outcome.counts == counts


@pytest.mark.parametrize(
    ("claim", "published", "expected"),
    [
        ("cpus-on-numa0", "grouped-2numa", {"cpudevnuma000": 8}),
        ("cpus-on-numa0", "individual-16cpu", "offer the capacity"),
        ("same-socket-cpus", "grouped-kind-ci", {"cpudevnuma000": 8}),
        ("numa-spread-cpus", "grouped-2numa", {"cpudevnuma000": 8, "cpudevnuma001": 8}),
        ("numa-spread-cpus", "grouped-kind-ci", "too few"),
        ("performance-cores", "individual-16cpu", "devices match"),
        ("performance-cores", "grouped-2numa", "no such key: coreType"),
    ],
)
def test_the_cpu_drivers_documented_claims(claim, published, expected, tmp_path):
    (tmp_path / "pod.yaml").write_text(json.dumps(objects.pod("p", claims=[claim])))
    names = "deviceclass", f"slices/{published}", "workloads/claims-from-docs", tmp_path / "pod"
    outcome = Outcome("dra-driver-cpu", *names)
    if isinstance(expected, str):
        assert expected in outcome.waiting[0]
    else:
        assert outcome.used == expected.keys()
        assert sum(cpus(outcome)[0]) == sum(expected.values())
