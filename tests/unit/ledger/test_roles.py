"""Gangs whose roles have minimums and domains of their own."""

import random
from collections import Counter
from itertools import product

import pytest

from moorage_schemas.commands import Explain
from moorage_schemas.events import PodWaiting
from tests.support import gangs, objects
from tests.support.core import Core
from tests.support.gangs import child, composite, of_group, placed, racks, together


def replicas(count, pods, key="rack", needed=None, within=None):
    groups = [child(f"r{at}", "job", pods, key) for at in range(count)]
    members = [of_group(f"r{at}", index) for at in range(count) for index in range(pods)]
    return [composite("job", needed or count, within), *groups, *members]


def test_replicas_each_take_one_rack_within_one_hall():
    halls = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "y"}
    nodes = [gangs.node(f"{r}{at}", rack=r, hall=halls[r]) for at, r in enumerate("aaabccdee")]
    core = Core(*nodes, *replicas(2, 2, within="hall"))
    assert {(name[:2], node[0]) for name, node in placed(core).items()} == {
        ("r0", "c"),
        ("r1", "e"),
    }


def test_a_role_without_room_is_named():
    core = Core(*racks("aaab"), *replicas(2, 2))
    assert placed(core) == {}
    assert core.why("r0-0") == (
        "The gang default/job needs room for 4 pods. Among them, the role r1 of pod r1-0 needs "
        "room for 2 within one rack, and finds none beside 1 other role."
    )
    core.create(gangs.node("b9", rack="b"))
    assert len(placed(core)) == 4


def test_roles_beyond_the_minimum_come_whole_as_room_allows():
    core = Core(*racks("aabbc"))
    together(core, *replicas(3, 2, needed=2))
    assert len(placed(core)) == 4
    core.create(gangs.node("c9", rack="c"))
    assert len(placed(core)) == 6


def test_a_role_that_lacks_pods_holds_up_the_gang_only_if_it_is_needed():
    core = Core(*racks("aabb"), *replicas(2, 2)[:-1])
    assert (placed(core), core.why("r0-0")) == (
        {},
        "The gang default/job has too few pods for its roles.",
    )
    answer = core.submit(Explain(core.key("Pod", "r0-0")))
    assert b"the role r1 of pod r1-0 lacks pods" in bytes(answer.object)
    core = Core(*racks("aabb"), *replicas(2, 2, needed=1)[:-1])
    assert sorted(placed(core)) == ["r0-0", "r0-1"]


def test_the_members_are_not_told_anew_as_each_role_is_completed():
    core = Core(*racks("a"), *replicas(6, 3)[:-1])
    assert sum(isinstance(e, PodWaiting) for r in core.records for e in r.events) == 17


def test_roles_in_different_racks_share_a_claim():
    fabric = objects.gpus("fabric", 1)
    fabric["spec"] |= {"nodeName": None, "allNodes": True}
    declaring = [each for each in replicas(2, 2) if each["kind"] != "Pod"]
    members = [of_group(f"r{at}", index, claims=["c"]) for at in range(2) for index in range(2)]
    core = Core(
        *racks("abab"), objects.device_class(), fabric, objects.claim("c"), *declaring, *members
    )
    assert (len(placed(core)), len(core.get("ResourceClaim", "c")["status"]["reservedFor"])) == (
        4,
        4,
    )


def test_a_replacement_goes_to_the_rack_of_its_role():
    core = Core(*racks("aabbc"), *replicas(2, 2))
    lost = core.node_of("r1-0")
    core.delete("Node", lost)
    core.delete("Pod", "r1-0")
    core.create(of_group("r1", 9))
    assert core.node_of("r1-9") is None
    core.create(gangs.node("new", rack=lost[0]))
    assert core.node_of("r1-9") == "new"


@pytest.mark.parametrize("seed", range(8))
def test_the_objects_of_a_composite_may_come_in_any_order(seed):
    manifests = replicas(2, 2)
    random.Random(seed).shuffle(manifests)
    core = Core(*racks("aab"), *manifests)
    assert placed(core) == {}
    core.create(gangs.node("b9", rack="b"))
    assert len(placed(core)) == 4


def test_the_children_of_a_basic_composite_are_gangs_of_their_own():
    core = Core(*racks("aab"), composite("job", 0), *replicas(2, 2)[1:])
    assert sorted(placed(core)) == ["r0-0", "r0-1"]


def test_parents_in_a_circle_are_named():
    core = Core(*racks("a"), composite("job", 1, parent="job"), *replicas(1, 1)[1:])
    assert "form a circle" in core.why("r0-0")


def test_a_gang_with_roles_evicts_for_all_of_them_or_nobody():
    for layout, left in (("aabb", 0), ("aaab", 4)):
        core = Core(*racks(layout), *(gangs.pod(f"low-{at}", priority=-1) for at in range(4)))
        together(core, *replicas(2, 2))
        assert sum(name.startswith("low") for name in placed(core)) == left


@pytest.mark.parametrize(("mode", "left"), [({"single": {}}, 3), ({"all": {}}, 0)])
def test_a_role_spares_a_member_unless_its_composite_goes_whole(mode, left):
    groups = child("a", "job", 1), child("b", "job", 2, disruptionMode="Pod")
    members = of_group("a", 0), *(of_group("b", at) for at in range(3))
    core = Core(*racks("aaaa"), composite("job", 2, disruptionMode=mode), *groups, *members)
    core.create(gangs.pod("urgent", priority=9))
    assert (len(placed(core)) - 1, "a-0" in placed(core)) == (left, bool(left))


def test_many_like_replicas_are_refused_for_want_of_one_rack_and_not_left_undecided():
    rng = random.Random(0)
    nodes = [gangs.node(f"n{at}", rng.randint(2, 3), rack=f"r{at}") for at in range(40)]
    core = Core(*nodes)
    together(core, *replicas(41, 2))
    assert (placed(core), "Undecided" in core.why("r0-0")) == ({}, False)


def random_case(rng):
    nodes = [
        (rng.randint(1, 4), {"rack": f"r{rack}", "hall": f"h{rack // 2}", "row": rng.choice("xy")})
        for rack in (rng.randrange(3) for _ in range(rng.randint(3, 5)))
    ]
    roles = []
    for _ in range(rng.randint(2, 3)):
        sizes = [rng.choice((1, 2))] * rng.randint(1, 2) + [rng.choice((1, 2, 3))] * rng.randint(
            0, 1
        )
        minimum = len(sizes) - (len(set(sizes)) == 1 < len(sizes) and rng.random() < 0.4)
        role = sizes, minimum, rng.choice(("rack", "rack", "row", gangs.HOST, None))
        roles.append(roles[-1] if roles and rng.random() < 0.3 else role)
    return nodes, roles, len(roles) - (rng.random() < 0.3), rng.choice(("hall", None))


def is_valid(case, chosen):
    """`chosen` has for each role the node of each member, or None."""
    nodes, roles, needed, key = case
    used = Counter()

    def is_within(label, taken):
        return not label or len({(nodes[at][1] | {gangs.HOST: at})[label] for at in taken}) < 2

    for (sizes, minimum, own), where in zip(roles, chosen, strict=True):
        taken = [at for at in where if at is not None]
        if (taken and len(taken) < minimum) or not is_within(own, taken):
            return False
        for at, size in zip(where, sizes, strict=True):
            used[at] += size
    del used[None]
    whole = sum(any(at is not None for at in where) for where in chosen)
    return (
        whole >= needed
        and is_within(key, used)
        and all(n <= nodes[at][0] for at, n in used.items())
    )


def fits_by_brute_force(case):
    nodes, roles, _, key = case
    options = [
        [
            w
            for w in product([None, *range(len(nodes))], repeat=len(role[0]))
            if is_valid((nodes, [role], 0, key), [w])
        ]
        for role in roles
    ]
    return any(is_valid(case, chosen) for chosen in product(*options))


def check_against_brute_force(seed):
    nodes, roles, needed, key = case = random_case(random.Random(seed))
    core = Core(*(gangs.node(f"n{at}", gpus, **labels) for at, (gpus, labels) in enumerate(nodes)))
    groups = [child(f"r{at}", "job", least, own) for at, (_, least, own) in enumerate(roles)]
    pods = [[of_group(f"r{at}", i, n) for i, n in enumerate(r[0])] for at, r in enumerate(roles)]
    together(core, composite("job", needed, key), *groups, *(pod for own in pods for pod in own))
    found = {name: int(node[1:]) for name, node in placed(core).items()}
    if found:
        assert is_valid(case, [[found.get(pod["metadata"]["name"]) for pod in own] for own in pods])
    else:
        assert not fits_by_brute_force(case), core.why("r0-0")
        assert "Undecided" not in core.why("r0-0")
    return bool(found)


def test_a_gang_with_roles_is_placed_just_if_brute_force_finds_room():
    assert 30 < sum(map(check_against_brute_force, range(150))) < 120


@pytest.mark.parametrize("seed", range(12))
def test_replicas_that_were_made_by_filling_the_racks_are_placed(seed):
    rng = random.Random(seed)
    sorts = rng.sample([(8, 2), (4, 3), (4, 2), (2, 4), (8, 1), (6, 1), (2, 3)], rng.randint(2, 3))
    nodes, wanted = [], []
    for rack in range(rng.randint(2, 8)):
        free = [8] * rng.randint(2, 4)
        nodes += [gangs.node(f"n{rack}-{at}", 8, rack=f"r{rack}") for at in range(len(free))]
        for gpus, pods in rng.choices(sorts, k=6):
            left = list(free)
            for _ in range(pods):
                left[left.index(min((n for n in left if n >= gpus), default=left[0]))] -= gpus
            if min(left) >= 0:
                free = left
                wanted.append((gpus, pods))
    core = Core(*nodes)
    groups = [child(f"r{at}", "job", pods, "rack") for at, (_, pods) in enumerate(wanted)]
    members = [of_group(f"r{at}", i, n) for at, (n, pods) in enumerate(wanted) for i in range(pods)]
    together(core, composite("job", len(wanted)), *groups, *members)
    assert len(placed(core)) == len(members), core.why("r0-0")


GRACE = {"moorage.dev/gang-grace-seconds": "30"}


def broken(annotations=None, **settings):
    """A gang of two that has lost a member, whose node another pod has taken."""
    members = (gangs.member(f"g-{at}", 2, annotations=annotations) for at in range(2))
    core = Core(*racks("ab"), *members, gangs.pod("other"), **settings)
    core.delete("Pod", "g-1")
    return core


@pytest.mark.parametrize(("own", "settings"), [(GRACE, {}), (None, {"gang_grace": 30})], ids=str)
def test_a_gang_that_stays_below_its_minimum_lets_go(own, settings):
    core = broken(own, **settings)
    core.wait(20)
    core.create(gangs.member("g-2", 2, annotations=own))
    core.wait(9)
    assert core.node_of("g-0")
    core.wait(3)
    assert core.get("Pod", "g-0") is None


@pytest.mark.parametrize("settings", [{}, {"gang_grace": 30}], ids=str)
def test_it_stays_unless_that_was_asked_for(settings):
    core = broken({"moorage.dev/gang-grace-seconds": "0"} if settings else None, **settings)
    core.wait(3600)
    assert core.node_of("g-0")


def test_a_gang_that_is_whole_again_has_its_time_anew():
    core = broken(GRACE)
    core.wait(25)
    core.delete("Pod", "other")
    core.create(gangs.member("g-2", 2, annotations=GRACE))
    core.wait(3600)
    core.delete("Pod", "g-2")
    core.wait(25)
    assert core.node_of("g-0")
    core.wait(10)
    assert placed(core) == {}


def test_members_that_succeed_do_not_break_a_gang():
    core = Core(*racks("ab"), *(gangs.member(f"g-{at}", 2) for at in range(2)), gang_grace=1)
    core.finish("g-1")
    core.wait(60)
    assert core.node_of("g-0")


def test_only_the_short_role_lets_go_where_the_gang_can_do_without_it():
    core = Core(*racks("aabb"), *replicas(2, 2, needed=1), gang_grace=5)
    core.delete("Pod", "r1-0")
    core.wait(7)
    assert sorted(placed(core)) == ["r0-0", "r0-1"]


def test_a_lower_minimum_ends_the_time():
    core = Core(
        *racks("ab"), objects.pod_group("g", 2), of_group("g", 0), of_group("g", 1), gang_grace=5
    )
    core.delete("Pod", "g-1")
    core.update(objects.pod_group("g", 1))
    core.wait(60)
    assert [each["type"] for each in core.get("Pod", "g-0")["status"]["conditions"]] == [
        "PodScheduled"
    ]
