import msgspec

from moorage_solver.fleet import workload_mix
from moorage_solver.pods.placement import Placement
from tests.support import objects
from tests.support.core import Core
from tests.unit.solver.world import World, ask, claim, device, devices_of

ONE, FOUR = claim(r=ask()), claim(r=ask(4))


def two_zones(policy, nodes="ab", **capacity):
    world = World(policy=policy)
    for name in nodes:
        world.node(name, [device(f"d{i}", numa=i % 2) for i in range(8)], **capacity)
    return world


def test_each_policy_has_its_way_with_nodes_and_zones():
    def taken(policy):
        world = two_zones(policy)
        return " ".join(
            f"{each.node}{devices_of(each)[0][1]}" for each in map(world.run, [ONE] * 4)
        )

    assert taken("first-fit") == "a0 a1 a2 a3"
    assert taken("pack") == "a0 a2 a4 a6"
    assert taken("spread") == "a0 b0 a1 b1"


def test_pack_breaks_up_no_zone_that_a_known_shape_could_use():
    world = two_zones("pack")
    for name, held in (("a", "d0 d2 d4 d6"), ("b", "d0 d1")):
        for each in held.split():
            world.hold(name, each)
    assert world.ask(ONE).node == "a"  # the fuller one, while nothing larger is known
    world.fleet.note_demand(*world.pod(FOUR))
    assert world.ask(ONE).node == "b"


def test_pack_strands_no_device_for_want_of_cpu():
    world = World().node("a", [device("d")], cpu=8).node("b", [device("d")], cpu=16)
    assert world.ask(requests={"cpu": 4}).node == "a"
    world.fleet.note_demand(*world.pod(ONE, requests={"cpu": 8}))
    assert world.ask(requests={"cpu": 4}).node == "b"


def test_pack_leaves_a_rest_that_other_shares_can_use():
    world = World().node("n", [device(f"d{i}", {"m": 100}) for i in range(2)])
    world.hold("n", "d0", m=50)
    world.hold("n", "d1", m=30)
    small = claim(r=ask(capacity={"m": 20}))
    assert devices_of(world.ask(small)) == ["d0"]
    world.fleet.note_demand(*world.pod(claim(r=ask(capacity={"m": 50}))))
    assert devices_of(world.ask(small)) == ["d1"]


def test_pack_keeps_a_scarce_model_for_the_pods_that_need_it():
    world = World().node("n", [device("rare", model="H"), device("common", model="L")])
    world.fleet.note_demand(*world.pod(claim(r=ask(1, 'a.model == "H"'))))
    assert devices_of(world.ask(ONE)) == ["common"]


def test_the_summary_is_bounded_and_changes_its_weights_rarely():
    world, epochs = World(), []
    for index in range(3000):
        world.fleet.note_demand(*world.pod(ONE, requests={"cpu": 1 + index % 1500}))
        if not epochs or world.fleet.workload_mix.weights is not epochs[-1]:
            epochs.append(world.fleet.workload_mix.weights)
    assert len(epochs) < 25
    assert len(epochs[-1]) <= workload_mix.MAX_WEIGHTS
    assert len(world.fleet.workload_mix.saved().counts) <= workload_mix.MAX_SHAPES


def test_light_shapes_that_take_the_same_devices_are_merged_into_their_mean():
    world = World()
    for index in range(256):
        asked, cpus = (FOUR, 200 + index) if index % 2 else (ONE, 1 + index)
        world.fleet.note_demand(*world.pod(asked, requests={"cpu": cpus}))
    weights = world.fleet.workload_mix.weights
    [(single, count)] = [each for each in weights if each[0].size == 1]
    assert (dict(single.requests)["cpu"], count) == (128_000, 128)


def test_a_summary_that_was_saved_goes_on_as_the_original_does():
    world = two_zones("pack", cpu=64)
    pods = [world.pod([ONE, FOUR][i % 2], requests={"memory": f"{i % 7 + 1}Ti"}) for i in range(70)]
    for each in pods[:20]:
        world.fleet.note_demand(*each)
    stored = msgspec.msgpack.encode(world.fleet.workload_mix.saved())
    other = World()
    other.fleet.workload_mix = workload_mix.WorkloadMix(
        msgspec.msgpack.decode(stored, type=workload_mix.SavedWorkloadMix)
    )
    for each in pods[20:]:
        world.fleet.note_demand(*each)
        other.fleet.note_demand(*each)
    assert other.fleet.workload_mix.saved() == world.fleet.workload_mix.saved()
    assert isinstance(world.ask(ONE), Placement)


def test_the_ledger_counts_each_pod_once():
    core = Core(objects.device_class(), objects.template(), objects.pod("waits", "one-gpu"))
    core.create(objects.gpus("n", 2))
    core.create(objects.pod("at-once", "one-gpu"))
    assert core.node_of("waits") == core.node_of("at-once") == "n"
    assert [count for _, count in core.state.fleet.workload_mix.saved().counts] == [2]
