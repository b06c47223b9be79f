"""Pods that name their devices, as by a UUID, cost little, and get the answers of a full look."""

from collections import Counter
from itertools import count
from random import Random

import pytest

from moorage_solver.fleet.evictable import NOBODY
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.masks import mask_of
from moorage_solver.placer.placer import Placer
from moorage_solver.pods.placement import Placement
from moorage_solver.ranking import named_devices, node_choice, node_classes, node_fit
from moorage_solver.ranking.named_devices import NamedDevices
from moorage_solver.ranking.policies import POLICIES
from moorage_solver.selectors import cel, naming, selection
from tests.support import objects
from tests.support.core import Core
from tests.unit.solver.world import DRIVER, World, ask, claim, device

UUID = f'device.attributes["{DRIVER}"].uuid'
_fleets = count()


@pytest.mark.parametrize(
    ("expression", "required"),
    [
        (f'{UUID} == "a"', {"a"}),
        (f"'a' == device.attributes['{DRIVER}']['uuid']", {"a"}),
        (f'device.driver == "d" && ({UUID} == "a" || {UUID} in ["b", "c"])', {"a", "b", "c"}),
        ('cel.bind(g, device.attributes.d, g.size > 1 && g.uuid == "a")', {"a"}),
        (f'{UUID} == "a" || device.driver == "d"', None),
        (f'{UUID} != "a"', None),
        (f'!({UUID} == "a")', None),
        (f'{UUID} in ["a", device.driver]', None),
        (f'{UUID} == "a" ? false : true', None),
        ('cel.bind(device, {"attributes": {"d": {"uuid": "a"}}}, [1].all(n, n == 1))', None),
    ],
)
def test_what_a_selector_requires_of_an_attribute(expression, required):
    assert cel.selector(expression).required.get("uuid") == required


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{UUID} == 'a'", f'{UUID} == "{naming.NOBODY}"'),
        (f'{UUID} == "\\x61"', None),
        (f'{UUID} == "a" && device.driver != "a"', None),
    ],
)
def test_a_stand_in_differs_in_nothing_but_the_names(expression, expected):
    assert naming.stand_in(expression, "uuid") == expected


def odd_uuid(rng, uuid, faults):
    """Return the UUID, or what a device may have in its place."""
    if rng.random() < faults:
        return None
    return rng.choice([uuid] * 20 + ["twin", "", 7, [uuid], naming.NOBODY])


def add_node(rng, world, name, faults):
    owner = name if rng.random() < 0.9 else f"n{rng.randrange(12)}"  # cards are moved
    devices = [
        device(f"g{i}", type="gpu", uuid=odd_uuid(rng, f"{owner}-{i}", faults), pcieRoot=i // 2)
        for i in range(rng.choice([2, 4]))
    ]
    devices += [device("nic", type="nic", uuid=f"{name}-nic", speed=1)] * rng.randrange(2)
    world.node(name, devices, labels={"rack": str(rng.randrange(3))}, cpu=rng.choice([2, 8]))


def naming_claim(rng):
    node, other = (f"n{rng.randrange(13)}" for _ in range(2))
    one, two = (f'"{name}-{rng.randrange(4)}"' for name in (node, other))
    named, nic = ask(1, f"a.uuid == {one}"), ask(1, 'a.type == "nic"')
    shapes = [
        claim(g=named),
        claim(g=ask(1, f"has(a.uuid) && a.uuid == {one}")),
        claim(g=ask(1, f"a.uuid == {one} && a.speed == 1")),
        claim(g=ask(1, f'a.uuid == {one} && string(a.uuid).startsWith("n1")')),
        claim(g=ask(1, f'a.type == "gpu" && (a.uuid == {one} || a.uuid == {two})')),
        claim(g=ask(2, f'a.uuid in ["{node}-0", "{node}-1", {two}]')),
        claim(g=ask(None, 'a.uuid == "twin"')),
        claim(g=ask(1, 'a.uuid == ""')),
        claim(g=ask(1, 'a.uuid == "disk"')),
        claim(g=[named, ask(1, f"a.uuid == {two}")]),
        claim(g=[named, nic]),
        claim(n=nic, g=named),
        claim(["pcieRoot"], more=ask(2, 'a.type == "gpu"'), g=named),
        claim(more=ask(1, f"a.uuid != {two}"), g=named),
    ]
    return rng.choice(shapes)


def answers(placer, pod, claims, some):
    demand = placer.demand(pod, claims)
    index, nodes = placer.capacity_index(demand, NOBODY), sorted(placer.fleet.nodes)
    return (
        [index.count(node, 2) for node in nodes],
        placer.place(pod, claims),
        placer.place(pod, claims, some),
        placer.place(pod, claims, within=some, explains=False),
        {verdict: sorted(names) for verdict, names in placer.fitting(pod, claims, some).items()},
        list(placer.nodes_for(pod, claims)),
        [placer.might_fit(demand, node) for node in nodes],
        placer.wrong_places(demand, 2),
    )


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_index_changes_no_answer(policy, seed, monkeypatch):
    monkeypatch.setattr(named_devices, "_SMALL_FLEET", 0)
    monkeypatch.setattr(named_devices, "_MOST_NODES", 5)
    monkeypatch.setattr(node_choice, "SMALL_FLEET", 10)
    monkeypatch.setattr("moorage_solver.journal._SPARE", 0)
    rng, world, faults = Random(f"{policy} {seed}"), World(policy=policy), 0.02 * (seed % 3 == 0)
    for index in range(12):
        add_node(rng, world, f"n{index}", faults)
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["0"]}]}
    disks = [device("disk", type="disk", uuid="disk")]
    world.slice("disks", disks, nodeSelector={"nodeSelectorTerms": [term]})
    running, seen = [], Counter()
    for _ in range(150):
        name, roll = f"n{rng.randrange(12)}", rng.randrange(100)
        if roll < 12:
            add_node(rng, world, name, faults)
        elif roll < 15:
            for kind in ("Node", "ResourceSlice"):
                world.store(kind, name, None)
        elif roll < 30 and running:
            world.end(*running.pop(rng.randrange(len(running))))
        else:
            rules = {"nodeSelector": {"rack": "1"}} if roll % 5 == 0 else {}
            pod = world.pod(naming_claim(rng), requests={"cpu": rng.choice([1, 3])}, **rules)
            some = [node for node in sorted(world.fleet.nodes) if rng.random() < 0.7]
            with monkeypatch.context() as patch:
                patch.setattr(NamedDevices, "narrowed", lambda self, demand: None)
                expected = answers(Placer(world.fleet, world.settings), *pod, some)
            assert answers(world.placer, *pod, some) == expected
            is_narrowed = world.placer._rankings.narrowed(world.placer.demand(*pod)) is not None
            is_placed = isinstance(world.submit(*pod), Placement)
            running += [pod] * is_placed
            seen[is_narrowed, is_placed] += 1
    assert {(True, True), (True, False)} <= seen.keys()


@pytest.mark.parametrize("seed", range(3))
def test_the_devices_that_pass_are_those_on_which_the_selector_is_true(seed):
    rng, world = Random(seed), World()
    for index in range(12):
        add_node(rng, world, f"n{index}", 0.1)
    for _ in range(40):
        for subrequest in world.placer.demand(*world.pod(naming_claim(rng))).subrequests():
            for node_info in world.fleet.nodes.values():
                devices = DeviceSet(list(node_info.parts.values()))
                true = (selection.passes(subrequest.selectors, each) for each in devices.devices)
                assert devices.passing(subrequest.selectors) == mask_of(true)


class Named:
    """A cell whose GPUs have UUIDs that no other test has, so that no cache knows them."""

    def __init__(self, nodes):
        self.prefix, self.pods = f"GPU-{next(_fleets)}", count()
        self.core = Core(objects.device_class(), objects.template())
        for index in range(nodes):
            devices = objects.gpus(f"node-{index}", 4)
            for each in devices["spec"]["devices"]:
                each["attributes"]["uuid"] = {"string": f"{self.prefix}-{index}-{each['name']}"}
            self.core.create(objects.node(f"node-{index}", cpu="64"), settle=False)
            self.core.create(devices, settle=False)
        self.core.wait(0)

    def submit(self, index, gang=None, **spec):
        name = f"p-{next(self.pods)}"
        test = f'device.attributes["{objects.DRIVER}"].uuid == "{self.prefix}-{index}-gpu-3"'
        made = objects.claim(name)
        made["spec"]["devices"]["requests"][0]["exactly"]["selectors"] = [
            {"cel": {"expression": test}}
        ]
        self.core.create(made)
        spec["claims"] = [name]
        self.core.create(objects.member(name, *gang, **spec) if gang else objects.pod(name, **spec))
        return name


@pytest.fixture
def work(monkeypatch):
    """Counts the runs of selectors, the verdicts, and the looks at nodes."""
    done = Counter()

    def counted(owner, name):
        def method(*arguments):
            done[name] += 1
            return real(*arguments)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, method)

    counted(cel.Selector, "matches")
    counted(node_fit.NodeFitter, "verdict")
    counted(node_classes.NodeClassIndex, "state_of")
    return done


@pytest.mark.parametrize(("nodes", "earlier"), [(40, 4), (200, 4), (200, 126)])
def test_a_pod_that_names_a_uuid_costs_the_same_whatever_came_before(nodes, earlier, work):
    cell = Named(nodes)
    for index in range(earlier):
        cell.submit(index)
    cell.core.create(objects.pod("ordinary", "one-gpu", nodeSelector={"no": "node"}))
    cell.core.delete("Pod", "ordinary")
    for index in range(earlier, earlier + 4):  # `pack` renews its weights among these
        work.clear()
        assert cell.core.node_of(cell.submit(index)) == f"node-{index}"
        assert max(work.values()) <= 15, work


def test_it_costs_as_little_to_wait_for_a_named_device_or_to_take_it_from_another(work):
    cell = Named(200)
    first, *_ = [cell.submit(index, priority=5) for index in range(3)]
    cell.submit(2)
    work.clear()
    why = cell.core.why(cell.submit(1))
    assert "199 nodes" in why
    assert "p-1" in why
    assert max(work.values()) <= 15, work
    work.clear()
    assert cell.core.node_of(cell.submit(0, priority=10)) == "node-0"
    assert cell.core.get("Pod", first) is None
    assert max(work.values()) <= 60, work


def gang_on(cell, indexes):
    """Return the node of each member of a gang that names these nodes' GPUs, or why it waits."""
    names = [cell.submit(index, (f"gang-{indexes[0]}", len(indexes))) for index in indexes]
    return [cell.core.node_of(name) or cell.core.why(name) for name in names]


@pytest.mark.parametrize("indexes", [(1, 2, 3), (1, 2, 2), (1, 2, 0)], ids=str)
def test_a_gang_that_names_uuids_gets_the_same_answer_from_far_fewer_verdicts(
    indexes, work, monkeypatch
):
    cell, unindexed = Named(100), Named(100)
    cell.submit(0)
    work.clear()
    answer = gang_on(cell, indexes)
    assert max(work["matches"], work["verdict"]) < 100, work
    monkeypatch.setattr(NamedDevices, "narrowed", lambda self, demand: None)
    unindexed.submit(0)
    assert gang_on(unindexed, indexes) == answer


def test_a_selector_that_fails_on_another_node_still_ends_the_attempt():
    cell = Named(40)
    assert cell.core.node_of(cell.submit(0)) == "node-0"
    cell.core.create(objects.node("old"))
    cell.core.create(objects.gpus("old", 1))
    assert "no such key: uuid" in cell.core.why(cell.submit(1))
