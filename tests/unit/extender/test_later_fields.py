"""What the mirror keeps of resizes and declared features, and what devices take of a node."""

from tests.support import objects
from tests.support.mirrored import Led, Mirrored
from tests.unit.ledger.test_node_fit import resized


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


def test_a_device_that_skips_node_operations_goes_to_a_node_that_declares_it():
    core = Led({"a": "r1", "b": "r1"})
    for name in "ab":
        core.manifests["ResourceSlice", f"{name}-gpus"]["spec"]["skipNodeOperations"] = ["*"]
    core.manifests["Node", "b"]["status"]["declaredFeatures"] = ["DRAOptionalNodeOperations"]
    core.mirror(*core.manifests.values())
    core.pod("p")
    assert core.assigned() == {"p": "b"}


def test_what_a_device_takes_of_its_nodes_cpus_counts_from_the_assignment_on():
    core = Led({"a": "r1"})
    gpus = core.manifests["ResourceSlice", "a-gpus"]
    mapped = {"cpu": {"mapping": {"deviceMultiplier": "2"}}}
    gpus["spec"]["devices"][0]["nodeAllocatableResources"] = mapped
    core.mirror(gpus)
    core.pod("p")
    core.mirror(core.manifests["Pod", "p"])  # from before the write-back
    assert free_cpus(core) == 6
    core.unbind("p")
    core.unbind("p")
    assert free_cpus(core) == 8
