import pytest
from msgspec.structs import replace

from moorage_solver.inventory.locality import check_aliases
from tests.unit.solver.world import World, ask, claim, device, devices_of

GPU, NIC, CPU = (ask(1, f'a.?type.orValue("") == "{kind}"') for kind in ("gpu", "nic", "cpu"))
PAIR = claim(gpu=GPU, nic=NIC)


def gpu(name, **attributes):
    return device(name, type="gpu", **attributes)


def nic(name, **attributes):
    return device(name, type="nic", **attributes)


def topology(world, distances, addresses=()):
    zones = [
        {
            "name": f"node-{numa}",
            "type": "Node",
            "costs": [{"name": f"node-{other}", "value": far} for other, far in enumerate(row)],
            "attributes": [{"name": "pci-devices", "value": each} for each in addresses[numa:][:1]],
        }
        for numa, row in enumerate(distances)
    ]
    world.put("NodeResourceTopology", "n", zones=zones)


@pytest.mark.parametrize(
    "said",
    [
        {"resource.kubernetes.io/numaNode": 1},
        {"dra.net/numaNode": 1},
        {"dra.cpu/numaNodeID": 1},
        {"numa": "1"},
        {"numaNode": [1, 2]},
    ],
)
def test_drivers_names_for_a_numa_node_are_joined(said):
    world = World().node("n", [gpu("far", numa=0), gpu("near", numa=1), nic("nic", **said)])
    outcome = world.ask(PAIR)
    assert (devices_of(outcome), outcome.aligned) == (["near", "nic"], "numa")
    assert "on one NUMA node (1)" in outcome.explanation


def test_an_alias_adds_a_name():
    devices = [gpu("far", numa=0), gpu("near", numa=1), nic("nic", cell=1)]
    assert World().node("n", devices).ask(PAIR).aligned == "unknown"
    aliased = World(locality_aliases=("numa=lab.example.com/cell",)).node("n", devices)
    assert devices_of(aliased.ask(PAIR)) == ["near", "nic"]


@pytest.mark.parametrize("alias", ["numa", "rack=a", "numa=", "numa=a b", "=a"])
def test_a_bad_alias_is_refused(alias):
    check_aliases(["numa=example.com/cell", "pci-address=bdf"])
    with pytest.raises(ValueError, match="is not an alias"):
        check_aliases([alias])


def test_a_gpu_learns_its_numa_node_from_a_nic_on_its_root():
    devices = [gpu(f"g{i}", pcieRoot=f"p{i}") for i in range(2)]
    devices += [nic(f"n{i}", pcieRoot=f"p{i}", numa=i) for i in range(2)]
    outcome = (
        World().node("n", [*devices, device("c", type="cpu", numa=1)]).ask(claim(g=GPU, c=CPU))
    )
    assert (devices_of(outcome), outcome.aligned) == (["g1", "c"], "numa")


def test_an_address_alone_finds_the_root_of_its_bus():
    devices = [gpu(f"g{i}", pcieRoot=f"pci0000:{i}0") for i in (1, 2)]
    outcome = World().node("n", [*devices, nic("nic", pciAddress="0000:20:1b.0")]).ask(PAIR)
    assert (devices_of(outcome), outcome.aligned) == (["g2", "nic"], "pcie-root")


def test_the_nodes_pci_tree_places_a_device_that_gives_only_its_address():
    devices = [gpu(f"g{i}", pciBusID=f"0000000{i}:06:00.0") for i in range(2)]
    world = World().node("n", [*devices, nic("nic", numa=1)])
    assert world.ask(PAIR).aligned == "unknown"
    topology(world, [[10, 20], [20, 10]], ["0000:06:00.0", "0001:06:00.0"])
    assert devices_of(world.ask(PAIR)) == ["g1", "nic"]


def test_of_the_fewest_zones_the_nearest_are_taken():
    world = World().node("n", [gpu(f"g{i}", numa=i) for i in range(4)])
    topology(world, [[10, 32, 32, 21], [32, 10, 32, 12], [32, 32, 10, 32], [21, 12, 32, 10]])
    outcome = world.ask(claim(r=ask(2)))
    assert (devices_of(outcome), outcome.aligned) == (["g1", "g3"], "node")


def test_within_a_numa_node_gpu_and_nic_still_share_a_root():
    devices = [gpu("g0", pcieRoot="a", numa=0), gpu("g1", pcieRoot="b", numa=0)]
    devices += [nic("n1", pcieRoot="b", numa=0), device("c", type="cpu", numa=0)]
    outcome = World(policy="first-fit").node("n", devices).ask(claim(g=GPU, n=NIC, c=CPU))
    assert (devices_of(outcome), outcome.aligned) == (["g1", "n1", "c"], "numa")


def test_one_root_is_not_one_numa_node_where_the_devices_say_otherwise():
    world = World().node("n", [gpu("g", pcieRoot="a", numa=0), nic("n", pcieRoot="a", numa=1)])
    assert world.ask(PAIR, align="numa").category == "alignment"


@pytest.mark.parametrize("policy", ["pack", "spread", "first-fit"])
def test_the_better_aligned_node_wins_unless_the_pod_does_not_care(policy):
    world = World(policy=policy).node("a", [gpu("g", numa=0), nic("n", numa=1)])
    world.node("b", [gpu("g", numa=0), nic("n", numa=0)])
    assert world.ask(claim(gpu=GPU), claim(nic=NIC)).node == "b"
    careless = world.ask(PAIR, align="none")
    assert (careless.node, careless.aligned) == ("a", "node")


def test_the_order_of_alternatives_outranks_alignment_on_a_node_and_among_nodes():
    first = claim(gpu=[ask(1, "has(a.fast)"), GPU], nic=NIC)
    near = [gpu("slow", numa=0), nic("n", numa=0)]
    world = World().node("a", near).node("b", [*near, gpu("fast", numa=1, fast=True)])
    outcome = world.ask(first)
    assert (outcome.node, devices_of(outcome)) == ("b", ["fast", "n"])
    assert devices_of(world.ask(first, align="numa")) == ["slow", "n"]


def test_new_claims_are_aligned_with_those_that_the_pod_has_already():
    world = World().node("n", [nic("n0", numa=0), nic("n1", numa=1), gpu("g", numa=1)])
    pod, (shared, own) = world.pod(claim(gpu=GPU), claim(nic=NIC), align="numa")
    (allocation,) = world.submit(pod, [shared]).allocations
    shared = replace(shared, status=replace(shared.status, allocation=allocation))
    outcome = world.placer.place(pod, [shared, own])
    assert (devices_of(outcome), outcome.aligned) == (["n1"], "numa")


def test_a_network_attached_device_does_not_count_against_a_requirement():
    world = World().node("n", [gpu("g"), nic("own")])
    assert world.ask(PAIR, align="pcie-root").category == "alignment"
    world.slice("fabric", [nic("afar")], allNodes=True)
    assert devices_of(world.ask(PAIR, align="pcie-root")) == ["g", "afar"]


def test_an_unknown_value_of_the_annotation_is_named():
    assert "'nuam', not one of prefer" in World().ask(align="nuam").explanation
