"""Cards, fabric partitions, switches and links, mostly against brute force."""

import random
from itertools import combinations

import pytest
from msgspec.structs import replace

from moorage_schemas.nrt import NodeResourceTopology, Zone
from moorage_solver.inventory.canonical import canonical_usage
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import Reads, device_view_of
from moorage_topology.nrt import as_attributes
from moorage_topology.wiring import wired, zones_of
from tests.support import links
from tests.unit.solver.world import World, ask, claim, device, devices_of

POLICIES = ("pack", "spread", "first-fit")
ADDRESSES = [f"0000:{bus:02x}:00.0" for bus in range(1, 33)]


def gpus(count):
    return ask(count, 'a.type == "gpu"')


def nics(count):
    return ask(count, 'a.type == "nic"')


def add_node(world, name, wiring, parts=1, busy=(), zones=2):
    """A device is named by its address and its number on the card. A zone has every second GPU."""
    cards, devices = dict(wiring.gpus), []
    for at, address in enumerate([*cards, *sorted(wiring.addresses() - cards.keys())]):
        has = {"type": "gpu" if address in cards else "nic", "numa": at % zones}
        for part in range(parts if address in cards else 1):
            devices.append(device(f"{address}/{part}", pciBusID=address, **has))
    world.node(name, devices)
    listed = (Zone(n, kind, attributes=as_attributes(has)) for n, kind, has in zones_of(wiring))
    world.put("NodeResourceTopology", name)
    [nrt] = (
        v for k, v in world.objects.items() if k.name == name and type(v) is NodeResourceTopology
    )
    world.store("NodeResourceTopology", name, replace(nrt, zones=tuple(listed)))
    for each in busy:
        world.hold(name, each)
    return world


def made_up(count, strength):
    own = ADDRESSES[:count]
    pairs = {a: {b: strength(i, j) for j, b in enumerate(own[:i])} for i, a in enumerate(own)}
    return wired({}, pairs)


def card(name):
    return name.partition("/")[0]


def connection(wiring, names):
    strengths = {gpu: dict(peers) | {gpu: 100} for gpu, peers in wiring.gpus}
    own = [card(name) for name in names if card(name) in strengths]
    pairs = [strengths[a].get(b, 0) for a, b in combinations(own, 2)]
    return min(pairs, default=0), sum(pairs)


def paired(wiring, names):
    cards, is_gpu = set(map(card, names)), dict(wiring.gpus)
    beside = (cards.intersection(below) for _, below in wiring.switches)
    return sum(len(own) for own in beside if own & is_gpu.keys() and own - is_gpu.keys())


def check_every_count(wiring, rng, parts=1, most_free=16, counts=None):
    every = [f"{gpu}/{part}" for gpu, _ in wiring.gpus for part in range(parts)]
    free = rng.sample(every, rng.randint(3, min(most_free, len(every))))
    world = add_node(World(policy=rng.choice(POLICIES)), "n", wiring, parts, set(every) - set(free))
    for count in counts or range(1, len(free) + 1):
        outcome = world.ask(claim(gpus=gpus(count)))
        best = max(connection(wiring, each) for each in combinations(free, count))
        assert set(devices_of(outcome)) <= set(free)
        assert connection(wiring, devices_of(outcome)) == best, (free, count)
        assert "ran out of steps" not in outcome.explanation


@pytest.mark.parametrize(
    "sample", [links.HIVES, links.PARTITIONS, links.RINGS, links.MESH, links.UNLINKED, links.AZURE]
)
def test_gpus_are_as_well_connected_as_brute_force_finds(tmp_path, sample):
    wiring = links.machine_from(tmp_path, sample).wiring
    for seed in range(12):
        parts = 8 if sample == links.PARTITIONS else 1
        check_every_count(wiring, random.Random(seed), parts, most_free=10)


@pytest.mark.parametrize("seed", range(12))
def test_any_matrix_of_links_is_searched_exactly(seed):
    rng = random.Random(seed)
    count, parts = rng.choice([(6, 1), (10, 1), (4, 3)])
    check_every_count(made_up(count, lambda *_: rng.choice([0, 1, 1, 2])), rng, parts)


def test_sixteen_gpus_are_searched_exactly_and_more_are_placed_well():
    rng = random.Random(1)
    wiring = made_up(16, lambda *_: rng.choice([0, 1, 2, 2]))
    taken = devices_of(add_node(World(), "n", wiring).ask(claim(gpus=gpus(5))))
    best = max(connection(wiring, each) for each in combinations(ADDRESSES[:16], 5))
    assert connection(wiring, taken) == best
    world, zones = add_node(World(), "n", wiring), (ADDRESSES[:16:2], ADDRESSES[1:16:2])
    best = max(connection(wiring, each) for zone in zones for each in combinations(zone, 7))
    for outcome in (
        world.ask(claim(gpus=gpus(7)), align="numa"),
        world.ask(claim(match=["numa"], gpus=gpus(7))),
    ):
        assert connection(wiring, devices_of(outcome)) == best
        assert "ran out of steps" not in outcome.explanation
    hives = made_up(32, lambda i, j: int(i % 4 == j % 4))
    taken = devices_of(add_node(World(), "n", hives).ask(claim(gpus=gpus(8))))
    assert connection(hives, taken) == (1, 28)


@pytest.mark.parametrize("sample", [links.AZURE, links.RINGS])
def test_nics_are_paired_as_well_as_brute_force_finds(tmp_path, sample):
    wiring = links.machine_from(tmp_path, sample).wiring
    every = [f"{address}/0" for address in sorted(wiring.addresses())]
    for seed in range(30):
        rng = random.Random(seed)
        busy = rng.sample(every, rng.randint(0, len(every) // 2))
        free = [[], []]
        for name in sorted(set(every) - set(busy)):
            free[card(name) not in dict(wiring.gpus)].append(name)
        if not all(free):
            continue
        counts = [rng.randint(1, len(each)) for each in free]
        world = add_node(World(policy=rng.choice(POLICIES)), "n", wiring, busy=busy)
        taken = devices_of(world.ask(claim(gpus=gpus(counts[0])), claim(nics=nics(counts[1]))))
        assert (connection(wiring, taken), paired(wiring, taken)) == max(
            (connection(wiring, some), paired(wiring, some + others))
            for some in combinations(free[0], counts[0])
            for others in combinations(free[1], counts[1])
        ), seed


def test_each_gpu_of_an_azure_machine_gets_the_nic_on_its_switch(tmp_path):
    wiring = links.machine_from(tmp_path, links.AZURE).wiring
    world = add_node(World(), "n", wiring)
    two = world.ask(claim(gpus=gpus(2), nics=nics(2)))
    assert "Its NICs share a PCIe switch with 2 of its 2 GPUs." in two.explanation
    apart = world.ask(claim(gpus=gpus(2)), align="pcie-switch")
    assert (apart.category, "on 8 PCIe switches" in apart.explanation) == ("alignment", True)
    for align in [None, "pcie-switch", "pcie-root", "numa"] * 2:
        outcome = world.run(claim(gpu=gpus(1), nic=nics(1)), align=align)
        assert (paired(wiring, devices_of(outcome)), outcome.aligned) == (2, "pcie-switch")


def test_a_required_level_comes_before_links_and_none_ignores_them():
    bridged = made_up(4, lambda i, j: int(i + j == 3))  # each bridge joins two zones
    world = add_node(World(policy="first-fit"), "n", bridged)
    linked, close = (world.ask(claim(gpus=gpus(2)), align=each) for each in (None, "numa"))
    assert (connection(bridged, devices_of(linked)), linked.aligned) == ((1, 1), "node")
    assert "All of its GPUs are linked directly." in linked.explanation
    assert (close.aligned, "no direct link" in close.explanation) == ("numa", True)
    careless = world.ask(claim(gpus=gpus(2)), align="none")
    assert list(map(card, devices_of(careless))) == ADDRESSES[:2]


@pytest.mark.parametrize("policy", POLICIES)
def test_small_pods_leave_linked_sets_whole(policy):
    hives = made_up(8, lambda i, j: int(i // 4 == j // 4))
    world = add_node(World(policy=policy), "n", hives, busy=[f"{ADDRESSES[6]}/0"], zones=1)
    for count in (1, 2):
        world.run(claim(gpus=gpus(count)))
    assert connection(hives, devices_of(world.run(claim(gpus=gpus(4))))) == (1, 6)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("align", [None, "numa"])
def test_one_gpu_with_another_device_takes_the_card_whose_partner_is_busy(policy, align):
    bridged = made_up(4, lambda i, j: int(i // 2 == j // 2))
    world = add_node(World(policy=policy), "n", bridged, busy=[f"{ADDRESSES[2]}/0"], zones=1)
    world.slice("more", [device("cpus", type="cpu", numa=0)], nodeName="n")
    both = claim(gpu=gpus(1), cpus=ask(1, 'a.type == "cpu"'))
    assert devices_of(world.ask(both, align=align)) == [f"{ADDRESSES[3]}/0", "cpus"]


def test_new_devices_are_connected_to_those_that_the_pod_has_already():
    gpus_only = {ADDRESSES[0]: {ADDRESSES[2]: 1}, ADDRESSES[1]: {ADDRESSES[3]: 1}}
    wiring = wired({f"s{i}": [ADDRESSES[i], ADDRESSES[7 - i]] for i in range(4)}, gpus_only)
    world = add_node(World(), "n", wiring, zones=1)
    pod, (shared, own) = world.pod(claim(gpu=gpus(1)), claim(gpu=gpus(1), nics=nics(2)))
    first = world.submit(pod, [shared])
    shared = replace(shared, status=replace(shared.status, allocation=first.allocations[0]))
    taken = devices_of(first) + devices_of(world.placer.place(pod, [shared, own]))
    assert (connection(wiring, taken), paired(wiring, taken)) == ((1, 1), 4)


def test_nodes_with_and_without_links_compare():
    ring = made_up(4, lambda i, j: int(i ^ j != 3))
    world = World(policy="first-fit").node("a", [device(f"g{i}", type="gpu") for i in range(4)])
    assert add_node(world, "b", ring).ask(claim(gpus=gpus(4))).node == "b"
    add_node(world, "c", made_up(4, lambda *_: 18))
    assert [world.ask(claim(gpus=gpus(count))).node for count in (1, 2, 4)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("strength", "kinds"),
    [
        (lambda i, j: 1, 9),
        (lambda i, j: int(i // 4 == j // 4), 15),
        (lambda i, j: int(i ^ j in (1, 2)), 21),
    ],
    ids=["nvswitch", "hives", "rings"],
)
def test_folding_keeps_every_link(strength, kinds):
    fleet = add_node(World(), "n", made_up(8, strength), zones=1).fleet
    node_info = fleet.nodes["n"]
    view = device_view_of(*fleet.device_sets(node_info), Reads(), (), node_info.layout, True)
    assert bool(view.topology.links.strengths) == (kinds > 9)
    folded = [canonical_usage(view, DeviceUsage(busy)) for busy in range(256)]
    assert len({each.usage for each in folded}) == kinds
    for real in filter(None, (each.devices for each in folded)):
        assert all(
            strength(i, j) == strength(real[i], real[j]) for i, j in combinations(range(8), 2)
        )


def test_partitions_keep_to_the_fewest_cards():
    parts = [
        device(f"{name}{part}", type="gpu", pciBusID=address, pcieRoot="r")
        for part in range(2)
        for name, address in zip("abc", ADDRESSES, strict=False)
    ]
    world = World(policy="first-fit").node("n", [*parts, device("nic", type="nic", pcieRoot="r")])
    two = world.ask(claim(gpus=gpus(2)), align="card")
    assert (devices_of(two), two.aligned) == (["a0", "a1"], "card")
    assert devices_of(world.ask(claim(gpus=gpus(2), nic=nics(1)))) == ["a0", "a1", "nic"]
    assert "on one card" in world.ask(claim(gpus=gpus(3)), align="card").explanation


def fabric(world, name="n", busy=()):
    """GPUs 0 and 2 are a partition, although 0 and 1 share a root."""
    has = (
        {"partition2": i // 4 * 2 + i % 2, "partition4": i // 4, "partition8": 0} for i in range(8)
    )
    devices = [device(str(i), type="gpu", pcieRoot=i // 2, **each) for i, each in enumerate(has)]
    world.node(name, [*devices, device("nic", type="nic", pcieRoot=0)])
    for each in busy:
        world.hold(name, str(each))
    return world


FILLED = [{0, 2}, {1, 3}, {4, 6}, {5, 7}, {0, 1, 2, 3}, {4, 5, 6, 7}, set(range(8))]


@pytest.mark.parametrize("align", [None, "none", "fabric-partition"])
def test_a_claims_gpus_are_exactly_one_fabric_partition(align):
    for seed in range(20):
        rng = random.Random(seed)
        busy = set(rng.sample(range(8), rng.randint(0, 4)))
        world = fabric(World(policy=rng.choice(POLICIES)), busy=busy)
        for count in range(2, 9 - len(busy)):
            outcome = world.ask(claim(gpus=gpus(count), nic=nics(1)), align=align)
            if any(len(each) == count and not each & busy for each in FILLED):
                assert set(map(int, devices_of(outcome)[:-1])) in FILLED
                assert "exactly one fabric partition" in outcome.explanation
            else:
                assert "fabric partition" in outcome.explanation
                assert hasattr(outcome, "node") == (align != "fabric-partition")


def test_each_claim_fills_a_partition_of_its_own():
    taken = devices_of(fabric(World(), busy=[5]).ask(*(claim(gpus=gpus(n)) for n in (2, 4, 1))))
    assert taken == ["4", "6", "0", "1", "2", "3", "7"]
    either = [gpus(1), gpus(2)]
    assert len(devices_of(fabric(World()).ask(claim(a=gpus(2), b=either, c=either)))) == 4


def test_a_partition_comes_before_alternatives_and_other_nodes():
    world = fabric(World(policy="first-fit"), "a", busy=[0, 7])
    assert len(devices_of(world.ask(claim(gpus=[gpus(4), gpus(2)])))) == 2
    world.node("b", [device(str(i), type="gpu") for i in range(4)])
    assert world.ask(claim(gpus=gpus(4))).node == "b"
    waiting = world.ask(claim(gpus=gpus(4)), align="fabric-partition")
    assert "no device is in a fabric partition" in waiting.explanation


def test_a_numa_list_starts_with_the_devices_own_node_and_the_rest_are_near():
    others = [device(f"nic{numa}", type="nic", numaNode=numa) for numa in (2, 1, 0)]
    world = World().node("n", [device("gpu", type="gpu", numaNode=[0, 1]), *others])
    pair = claim(gpu=gpus(1), nic=nics(1))
    assert devices_of(world.ask(pair)) == ["gpu", "nic0"]
    world.hold("n", "nic0")
    assert devices_of(world.ask(pair)) == ["gpu", "nic1"]
    assert world.ask(pair, align="numa").category == "alignment"
