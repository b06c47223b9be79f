"""What another scheduler can overdraw without kube-apiserver minding."""

import pytest

from moorage_ledger.cluster.conflicts import conflicts
from moorage_schemas.events import Noticed
from moorage_solver.fleet.overlay import assume_claim
from tests.support import objects
from tests.unit.extender.test_cluster_cell import Mirrored, allocated


def shared_gpu():
    manifest = objects.gpus("n", 1)
    capacity = {"memory": {"value": "8Gi"}, "cores": {"value": "10"}}
    manifest["spec"]["devices"][0] |= {"allowMultipleAllocations": True, "capacity": capacity}
    return Mirrored(manifest)


def share(name, **consumed):
    claim = allocated(name, "gpu-0")
    [result] = claim["status"]["allocation"]["devices"]["results"]
    result |= {"shareID": f"share-{name}", "consumedCapacity": consumed}
    return claim


def partitioned_gpu(**fields):
    """Devices gpu-0 to gpu-2 take a half, a half and the whole."""
    manifest = objects.gpus("n", 3)
    manifest["spec"]["sharedCounters"] = [{"name": "card", "counters": {"mem": {"value": "8Gi"}}}]
    for device, size in zip(manifest["spec"]["devices"], ("4Gi", "4Gi", "8Gi"), strict=True):
        device["consumesCounters"] = [{"counterSet": "card", "counters": {"mem": {"value": size}}}]
        device |= fields
    return Mirrored(manifest)


def notice(core, claim):
    last = core.mirror(claim).events[-1]
    return last.explanation if isinstance(last, Noticed) else None


def test_shares_conflict_only_once_they_are_more_than_the_device_has():
    core = shared_gpu()
    assert notice(core, share("a", memory="5Gi")) is None
    assert notice(core, share("b", memory="3Gi")) is None
    assert notice(core, share("c", memory="1Gi")) == (
        "Another scheduler allocated this claim, but memory of device gpu.example.com/n/gpu-0 is "
        "overdrawn, 9Gi of 8Gi, together with claim default/a and claim default/b."
    )
    assert notice(core, share("d", memory="0", cores="10")) is None  # it adds nothing to that


@pytest.mark.parametrize("order", [1, -1])
def test_a_share_conflicts_with_the_whole_device(order):
    core = shared_gpu()
    first, second = [share("a", memory="1Gi"), allocated("b", "gpu-0")][::order]
    assert notice(core, first) is None
    assert "is also held by" in notice(core, second)


def test_partitions_conflict_only_once_they_overdraw_a_counter():
    core = partitioned_gpu()
    assert notice(core, allocated("a", "gpu-0")) is None
    assert notice(core, allocated("b", "gpu-1")) is None
    said = notice(core, allocated("c", "gpu-2"))
    assert "mem of counter set gpu.example.com/n/card is overdrawn, 16Gi of 8Gi" in said


def test_a_shared_partition_draws_its_counters_once():
    core = partitioned_gpu(allowMultipleAllocations=True)
    assert [notice(core, share(name)) for name in "abc"] == [None] * 3
    assert notice(core, allocated("d", "gpu-1")) is None


def test_a_claim_conflicts_neither_with_itself_nor_with_a_hold():
    core = shared_gpu()
    core.mirror(share("a", memory="8Gi"))
    key = core.key("ResourceClaim", "a")
    claim = core.state.objects[key].view
    assume_claim(core.state.fleet, core.key("Pod", "p"), claim, 1)
    assert conflicts(core.state, key, claim.status.allocation) == []
