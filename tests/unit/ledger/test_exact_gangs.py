"""Gangs of unlike members are placed whenever they fit, and refused only when they do not."""

import random
from functools import cache
from itertools import product
from operator import sub

import pytest

from moorage_solver.effort import Effort
from moorage_solver.gangs.covering import Failure, cover
from moorage_solver.gangs.loads import fullest
from tests.support import objects
from tests.support.core import Core


def roles(rng):
    """Two to four sorts of member, each as its GPUs and CPUs."""
    sorts = [(gpus, cpus) for gpus in (0, 1, 2, 3, 4, 5, 8) for cpus in (4, 6, 10, 16, 24, 30)]
    return rng.sample(sorts, rng.randint(2, 4))


def machines(rng, count):
    sorts = [(rng.choice((4, 8, 8)), rng.choice((32, 48, 64))) for _ in range(rng.randint(1, 4))]
    return [rng.choice(sorts) for _ in range(count)]


def fits(load, sorts, machine):
    used = [sum(n * sort[at] for n, sort in zip(load, sorts, strict=True)) for at in (0, 1)]
    return used[0] <= machine[0] and used[1] <= machine[1]


def filled(rng, sorts, fleet):
    """How many of each sort there are, once every machine is as full as it could be made."""
    total = [0] * len(sorts)
    for machine in fleet:
        loads = fullest((16,) * len(sorts), lambda v, m=machine: fits(v, sorts, m), Effort())
        worth = [sum(n * (8 * g + c) for n, (g, c) in zip(v, sorts, strict=True)) for v in loads]
        best = [load for load, each in zip(loads, worth, strict=True) if each >= 0.9 * max(worth)]
        total = [old + more for old, more in zip(total, rng.choice(best), strict=True)]
    return total


def by_brute_force(sorts, counts, fleet, spare=0):
    @cache
    def loads(machine):
        every = product(*(range(min(count, 16) + 1) for count in counts))
        return [load for load in every if fits(load, sorts, machine)]

    lefts = {tuple(counts)}
    for machine in fleet:
        lefts = {tuple(map(sub, left, load)) for left in lefts for load in loads(machine)}
        lefts = {left for left in lefts if min(left) >= 0}
    return min(map(sum, lefts)) <= spare


def submitted(sorts, counts, fleet, spare=0):
    """Return how many members were placed, and what the first is told."""
    core = Core(objects.device_class(), *(objects.template(f"g{n}", n) for n in range(1, 9)))
    for at, (gpus, cpus) in enumerate(fleet):
        core.create(objects.node(f"n{at}", cpu=str(cpus)), settle=False)
        core.create(objects.gpus(f"n{at}", gpus), settle=False)
    members = [sort for sort, count in zip(sorts, counts, strict=True) for _ in range(count)]
    for at, (gpus, cpus) in enumerate(members):
        template, asks = f"g{gpus}" if gpus else None, {"cpu": str(cpus)}
        member = objects.member(f"p{at}", "g", len(members) - spare, template, requests=asks)
        core.create(member, settle=False)
    core.wait(0)
    held = objects.held(core.all("ResourceClaim"))
    assert len(held) == len(set(held))
    return sum(bool(core.node_of(f"p{at}")) for at in range(len(members))), core.why("p0")


@pytest.mark.parametrize("seed", range(20))
def test_a_gang_that_was_made_by_filling_the_nodes_is_placed(seed):
    rng = random.Random(seed)
    sorts, fleet = roles(rng), machines(rng, rng.choice((6, 9, 16, 33, 64)))
    counts = filled(rng, sorts, fleet)
    placed, why = submitted(sorts, counts, fleet)
    assert placed == sum(counts), why


@pytest.mark.parametrize("seed", range(60))
def test_a_small_gang_is_placed_just_if_brute_force_finds_room(seed):
    rng = random.Random(seed)
    sorts, fleet = roles(rng), machines(rng, rng.randint(2, 4))
    counts, spare = filled(rng, sorts, fleet), rng.choice((0, 0, 1))
    counts[rng.randrange(len(sorts))] += rng.randint(1, 2)
    at = rng.randrange(len(sorts))
    counts[at] = max(0, counts[at] - rng.randint(0, 1))
    placed, why = submitted(sorts, counts, fleet, spare)
    if by_brute_force(sorts, counts, fleet, spare):
        assert placed >= sum(counts) - spare, why
    else:
        assert (placed, "Undecided" in why) == (0, False), why


@pytest.mark.parametrize("seed", range(150))
def test_a_cover_is_found_just_if_there_is_one(seed):
    rng = random.Random(seed)
    sorts, fleet = roles(rng), machines(rng, rng.randint(1, 3))
    need = tuple(max(0, n + rng.randint(-1, 1)) for n in filled(rng, sorts, fleet))
    nodes = [fullest(need, lambda v, m=each: fits(v, sorts, m), Effort()) for each in fleet]
    chosen = cover(need, nodes, Effort())
    if by_brute_force(sorts, need, fleet):
        assert tuple(map(sum, zip(*chosen, strict=True))) == need
        assert all(map(fits, chosen, [sorts] * len(fleet), fleet))
    else:
        assert chosen is Failure.IMPOSSIBLE


def picking(name, *choices):
    """A claim for one GPU, whose index is in the first of these lists that has a free one."""
    test = 'device.attributes["%s"].index in %s'
    alternatives = [
        {"name": f"c{at}", "deviceClassName": "gpu"}
        | {"selectors": [{"cel": {"expression": test % (objects.DRIVER, list(indexes))}}]}
        for at, indexes in enumerate(choices)
    ]
    requests = [{"name": "gpu", "firstAvailable": alternatives}]
    return objects.manifest("ResourceClaim", name, spec={"devices": {"requests": requests}})


@pytest.mark.parametrize("is_shared", [False, True], ids=["own devices", "multi-host devices"])
@pytest.mark.parametrize("seed", range(40))
def test_members_give_up_their_first_choices_just_if_that_seats_them_all(seed, is_shared):
    rng, gpus = random.Random(seed), objects.gpus("n0", 5)
    wishes = [[rng.sample(range(5), 1), rng.sample(range(5), rng.randint(1, 2))] for _ in range(5)]
    if is_shared:
        del gpus["spec"]["nodeName"]
        gpus["spec"]["allNodes"] = True
    nodes = [
        objects.node(f"n{at}", cpu="2" if is_shared else "9") for at in range(1 + 2 * is_shared)
    ]
    core = Core(objects.device_class(), *nodes, gpus)
    for at, choices in enumerate(wishes):
        core.create(picking(f"c{at}", *choices))
        core.create(objects.member(f"p{at}", "g", 5, claims=[f"c{at}"], requests={"cpu": "1"}))
    is_possible = any(len(set(each)) == 5 for each in product(*(a + b for a, b in wishes)))
    held = objects.held(core.all("ResourceClaim"))
    assert len(set(held)) == len(held) == 5 * is_possible, core.why("p0")


def halves(node):
    """One card, as a whole or as two halves."""
    parts = {"whole": 2, "half-0": 1, "half-1": 1}
    devices = [
        {"name": name, "attributes": {"index": {"int": size}}}
        | {"consumesCounters": [{"counterSet": "card", "counters": {"m": {"value": str(size)}}}]}
        for name, size in parts.items()
    ]
    spec = objects.gpus(node, 0)["spec"]
    del spec["devices"]
    spec["pool"]["resourceSliceCount"] = 2
    counters = [{"name": "card", "counters": {"m": {"value": "2"}}}]
    return [
        objects.manifest(
            "ResourceSlice", f"{node}-counters", spec=spec | {"sharedCounters": counters}
        ),
        objects.manifest("ResourceSlice", f"{node}-parts", spec=spec | {"devices": devices}),
    ]


@pytest.mark.parametrize(("cards", "members"), [(1, 2), (20, 40), (20, 31)])
def test_members_take_halves_of_cards_before_anyone_is_evicted(cards, members):
    core = Core(objects.device_class())
    for name in (f"n{at}" for at in range(cards + 1)):
        for manifest in objects.node(name, cpu="9"), *halves(name):
            core.create(manifest)
    core.create(picking("low", [2]))
    core.create(objects.pod("low", claims=["low"]))
    for at in range(members):
        core.create(picking(f"c{at}", [2], [1]))
        core.create(objects.member(f"p{at}", "g", members, claims=[f"c{at}"], priority=9))
    assert all(map(core.node_of, ["low", *(f"p{at}" for at in range(members))]))
    assert "only node" not in core.why("p0")


def test_a_shared_multi_host_device_is_chosen_where_the_other_members_can_follow():
    def between(one, other):
        hosts = {"key": "host", "operator": "In", "values": [one, other]}
        reach = {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}
        return {"name": f"{one}-{other}", "nodeSelector": reach}

    links = objects.gpus("a", 0)
    del links["spec"]["nodeName"]
    devices = [between(*pair) for pair in ("ab", "cd", "ac", "bd")]
    links["spec"] |= {"perDeviceNodeSelection": True, "devices": devices}
    nodes = (
        objects.node(name, {"host": name}, cpu="1" if name in "ac" else "8") for name in "abcd"
    )
    core = Core(objects.device_class(), *nodes, links, objects.claim("link"))
    for name in "pq":
        core.create(objects.member(name, "g", 2, claims=["link"], requests={"cpu": "8"}))
    assert objects.held(core.all("ResourceClaim")) == [("a", "b-d")]


def test_a_gang_that_asks_for_more_than_all_nodes_have_is_refused_without_a_search(monkeypatch):
    monkeypatch.setattr("moorage_solver.gangs.loads.fullest", None)
    sorts = [(0, cpus) for cpus in range(1, 9)]
    placed, why = submitted(sorts, [12] * 8, [(1, 107)] * 4)
    assert (placed, "needs room for 96 pods" in why, "Undecided" in why) == (0, True, False)
