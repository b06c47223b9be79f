"""What the mirror keeps of resizes and declared features, and what a cluster is refused by name."""

import pytest

from tests.support import objects
from tests.support.fake_cluster import FakeCluster, Mirrored
from tests.unit.ledger.test_node_fit import allocated, resized

pytestmark = pytest.mark.anyio


def free_cpus(core):
    return dict(core.state.fleet.nodes["a"].free())["cpu"] // 10**9


def test_a_resize_counts_until_it_is_applied_and_a_settled_pod_is_no_news():
    core = Mirrored({"a": "r1"})
    core.mirror(objects.pod("resized", requests={"cpu": 6}, nodeName="a"))
    seq = core.state.seq
    core.mirror(resized(6, 6, 6))
    assert core.state.seq == seq
    for pod, free in (
        (resized(2, 6, 6), 2),
        (resized(2, 2, 2), 6),
        (resized(64, 2, 2, "Infeasible"), 6),
        (resized(3, 3, 3), 5),
    ):
        core.mirror(pod)
        assert free_cpus(core) == free
    assert core.get("Pod", "resized")["status"].keys() == {"conditions"}


async def test_a_device_that_skips_node_operations_goes_to_a_node_that_declares_it():
    core = Mirrored({"a": "r1", "b": "r1"})
    for name in "ab":
        core.manifests["ResourceSlice", f"{name}-gpus"]["spec"]["skipNodeOperations"] = ["*"]
    core.manifests["Node", "b"]["status"]["declaredFeatures"] = ["DRAOptionalNodeOperations"]
    core.mirror(*core.manifests.values())
    core.pod("p")
    async with FakeCluster(core).open() as desk:
        assert await desk.filter("p") == "b"


async def test_a_device_that_takes_its_nodes_cpus_is_refused_by_name():
    core = Mirrored({"a": "r1"})
    gpus = core.manifests["ResourceSlice", "a-gpus"]
    mapped = {"cpu": {"mapping": {"deviceMultiplier": "2"}}}
    gpus["spec"]["devices"][0]["nodeAllocatableResources"] = mapped
    core.mirror(gpus)
    core.pod("p")
    async with FakeCluster(core).open() as desk:
        assert "nodeAllocatableResources" in await desk.filter("p")


async def test_an_unused_claim_that_strands_its_pod_is_named():
    core = Mirrored({"a": "r1", "b": "r1"})
    core.pod("p")
    core.mirror(allocated("p", "a"))
    async with FakeCluster(core).open() as desk:
        assert "Claim p is allocated on a, and no pod uses it" in await desk.filter("p", ["b"])
