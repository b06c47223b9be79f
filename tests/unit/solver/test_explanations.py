from moorage_schemas.causes import summary
from moorage_solver.fleet.usage import left_out, usage
from tests.support.core import Core
from tests.support.objects import claim as claim_manifest
from tests.support.objects import device_class, gpus, node, pod, template
from tests.unit.solver.world import World, ask, claim, device


def test_causes_are_counted_with_the_nearest_miss_and_its_holders():
    core = Core(device_class(), template("one"), template("three", 3))
    for name, count in (("a", 3), ("b", 4), ("c", 2)):
        core.create(node(name, cpu="8"))
        core.create(gpus(name, count))
    core.create(node("d", spec={"unschedulable": True}))
    for index, name in enumerate("aabb"):
        core.create(pod(f"p{index}", "one", nodeName=name))
    core.create(claim_manifest("big", 3))
    core.create(pod("late", claims=["big"]))
    assert core.why("late").splitlines() == [
        "No node fits.",
        "2 nodes: claim big, request gpu: too few gpu devices are free.",
        "  b: needs 3; has 2 free of 4.",
        "  Held by pod default/p2 (gpu-0) and pod default/p3 (gpu-1).",
        "1 node: claim big, request gpu: too few gpu devices match.",
        "  c: needs 3; has 2.",
        "1 node: cordoned.",
        "The fleet has 5 gpu devices free, which would be enough, but in the wrong places: "
        "no node has 3 free.",
    ]


def test_a_failed_constraint_or_requirement_gives_the_numbers():
    world = World().node("node-7", [device(f"d{i}", pcieRoot=f"p{i}") for i in range(3)])
    numbers = "node-7: needs 2 gpus on one PCIe root; has 3 free, on 3 PCIe roots."
    matched = world.ask(claim(["pcieRoot"], gpus=ask(2)))
    required = world.ask(claim(gpus=ask(2)), align="pcie-root")
    assert (matched.category, required.category) == ("constraint", "alignment")
    assert numbers in matched.explanation
    assert numbers in required.explanation


def test_only_the_requests_that_clash_are_named():
    world = World().node("n", [device(f"d{i}", id=i) for i in range(6)])
    outcome = world.ask(claim(a=ask(2, "a.id < 3"), fine=ask(1), b=ask(2, "a.id < 3")))
    assert summary(outcome.cause) == "too few devices are free for requests a and b together"
    assert "needs 4 in all; has 3 free" in outcome.explanation


def test_claims_that_clash_are_named():
    world = World().node("n", [device(f"d{i}") for i in range(8)])
    explanation = world.ask(claim(r=ask(5)), claim(r=ask(4))).explanation
    assert "1 node: claims pod-1-0 and pod-1-1, too few devices are free" in explanation


def test_constraints_are_named_even_when_the_one_at_fault_is_not_found():
    world = World().node("n", [device(f"d{i}", rack=i // 5) for i in range(60)])
    explanation = world.ask(*[claim(["rack"], r=ask(3))] * 13).explanation
    assert "lab.example.com/rack" in explanation


def test_a_capacity_that_differs_only_in_its_domain_is_pointed_out():
    short, long = "memory", "lab.example.com/memory"
    for published, asked in ((short, long), (long, short)):
        world = World().node("n", [device("d", {published: 8})])
        explanation = world.ask(claim(r=ask(capacity={asked: 1}))).explanation
        assert f"ask for {published}, not {asked}." in explanation
        assert "as written" not in world.ask(claim(r=ask(capacity={published: 9}))).explanation


def test_a_pool_that_is_not_counted_is_reported():
    world = World().node("whole", [device("d")])
    world.slice("s", [device("d")], pool={"resourceSliceCount": 2}, nodeName="n")
    assert [row.node for row in usage(world.fleet)] == ["whole"]
    assert left_out(world.fleet) == ["pool lab.example.com/s is incomplete: it has 1 of 2 slices"]


def test_a_share_that_does_not_fit_says_what_is_left():
    world = World().node("n", [device("d", {"memory": "80Gi"})])
    world.hold("n", "d", memory="70Gi")
    explanation = world.ask(claim(r=ask(capacity={"memory": "20Gi"}))).explanation
    assert "needs 1 with memory 20Gi" in explanation
    assert "the next best has memory 10Gi" in explanation


def test_names_that_nothing_publishes_get_the_closest_real_one():
    world = World().node("n", [device("d", {"memory": 1}, numaNode=0)])
    for spec, hint in (
        (claim(r=ask(device_class="anny")), "no DeviceClass anny. The closest is any."),
        (claim(["numanode"], r=ask()), "numanode; the closest is lab.example.com/numaNode."),
        (claim(r=ask(capacity={"mem": 1})), "capacity mem; the closest is memory."),
        (claim(r=ask(1, 'device.driver == "lab.com"')), "lab.com; the closest is lab.example.com."),
    ):
        assert hint in world.ask(spec).explanation


def test_a_pool_that_cannot_be_used_is_named():
    world = World()
    world.slice("s", [device("d")], pool={"resourceSliceCount": 2}, nodeName="n")
    assert (
        "Pool lab.example.com/s is incomplete: it has 1 of 2"
        in world.ask(claim(r=ask())).explanation
    )


def test_the_cause_stays_while_numbers_and_holders_move():
    world = World()
    for name in "ab":
        world.node(name, [device(f"d{i}") for i in range(4)])
        world.hold(name, "d0")
    before = world.ask(claim(r=ask(4)))
    world.hold("a", "d1")
    world.node("c", [device(f"d{i}") for i in range(5)])
    for name in ("d1", "d2", "d3"):
        world.hold("c", name)
    after = world.ask(claim(r=ask(4)))
    assert after.cause.gist == before.cause.gist
    assert after.explanation != before.explanation


def test_a_placed_pod_says_why_there_and_how_well_aligned():
    core = Core(device_class(), template("two", 2))
    for name in "ab":
        published = gpus(name, 2)
        for each in published["spec"]["devices"]:
            each["attributes"]["pcieRoot"] = {"string": "pci0000:10"}
        core.create(published)
    core.create(pod("p", "two"))
    assert core.why("p").startswith("Placed on a. 2 nodes fit; of those that serve its claims best")
    assert core.why("p").endswith("Its devices are on one PCIe root (pci0000:10).")
    assert core.get("Pod", "p")["metadata"]["annotations"] == {"moorage.dev/aligned": "pcie-root"}
    assert core.records[-1].events[-1].aligned == "pcie-root"
