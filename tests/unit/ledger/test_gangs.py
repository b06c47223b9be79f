import itertools
import random

import pytest

from moorage_schemas.commands import Explain
from moorage_schemas.events import PodPlaced
from tests.support import managed, objects
from tests.support.core import Core
from tests.support.objects import member, pod, pod_group

RACK = "example.com/rack"


def fleet(*racks, gpus=8, cpu="16", **settings):
    """Each rack is given as its number of nodes, which are named a0, a1, b0 and so on."""
    templates = (objects.template(f"gpus-{count}", count) for count in (1, 2, 3, 4, 8))
    core = Core(objects.device_class(), *templates, **settings)
    for rack, size in zip("abcdefgh", racks, strict=False):
        for name in (f"{rack}{index}" for index in range(size)):
            core.create(objects.node(name, {RACK: rack}, cpu=cpu))
            core.create(objects.gpus(name, gpus))
    return core


def submit(core, name, size, template="gpus-8", count=None, **more):
    names = [f"{name}-{index}" for index in range(count or size)]
    for each in names:
        core.create(member(each, name, size, template, **more))
    return names


def nodes(core, names):
    return sorted(filter(None, map(core.node_of, names)))


def held(core):
    return objects.held(core.all("ResourceClaim"))


def in_group(name, group, template=None, **more):
    return pod(name, template, schedulingGroup={"podGroupName": group}, **more)


def explain(core, name):
    return bytes(core.submit(Explain(core.key("Pod", name))).object).decode()


def test_of_two_interleaved_gangs_one_is_placed_whole_and_the_other_holds_nothing():
    core = fleet(8)
    for index, gang in itertools.product(range(6), ("first", "second")):
        core.create(member(f"{gang}-{index}", gang, 6, "gpus-8"))
    first, second = ([f"{gang}-{index}" for index in range(6)] for gang in ("first", "second"))
    assert len(set(nodes(core, first))) == 6
    assert (nodes(core, second), len(held(core))) == ([], 48)
    assert "default/second needs room for 6 pods, and there is room for 2" in core.why("second-0")
    [decision] = [r for r in core.records if any(isinstance(e, PodPlaced) for e in r.events)]
    assert sum(isinstance(event, PodPlaced) for event in decision.events) == 6

    core.wait(3600)
    core.create(pod("small", "gpus-8"))
    assert core.node_of("small")
    for name in first:
        core.finish(name)
    assert len(set(nodes(core, second))) == 6


def test_members_wait_for_the_rest_and_are_told_once():
    core = fleet(4)
    submit(core, "job", 4, count=3)
    assert core.why("job-0") == "The gang default/job needs 4 pods, and has fewer."
    assert "and has 3." in explain(core, "job-0")
    assert core.get("Pod", "job-0")["metadata"]["resourceVersion"] == str(
        core.state.objects[core.key("Pod", "job-0")].created + 1
    )
    assert not held(core)


def test_members_beyond_the_minimum_follow_as_room_allows_and_stay_in_the_domain():
    core = fleet(3, 4)
    names = submit(core, "job", 2, count=5, require=RACK)
    assert nodes(core, names) == ["a0", "a1", "a2"]
    assert "1 more pod within one example.com/rack" in core.why("job-3")
    core.delete("Pod", "job-0")
    assert nodes(core, names[1:]) == ["a0", "a1", "a2"]


def test_a_late_member_keeps_to_the_domain_even_if_it_does_not_ask_or_the_nodes_are_gone():
    core = fleet(2, 3)
    submit(core, "job", 2, require=RACK)
    core.create(member("late", "job", 2, "gpus-8"))
    assert not core.node_of("late")
    for name in ("a0", "a1"):
        core.delete("Node", name)
    assert not core.node_of("late")


def test_a_gang_starts_anew_once_none_of_it_runs():
    core = fleet(2)
    for name in submit(core, "job", 2):
        core.finish(name)
    core.create(member("again", "job", 2, "gpus-8"))
    assert not core.node_of("again")


@pytest.mark.parametrize(("size", "rack"), [(1, "c"), (2, "c"), (3, "a"), (5, "b")])
@pytest.mark.parametrize("wish", ["require", "prefer"])
def test_the_smallest_domain_that_fits_is_taken(wish, size, rack):
    core = fleet(4, 6, 2)
    names = submit(core, "job", size, **{wish: RACK})
    assert [node[0] for node in nodes(core, names)] == [rack] * size
    assert f"within {RACK}={rack}, the smallest that fits" in core.why(names[0])


def test_a_domain_is_as_small_as_its_free_room():
    core = fleet(3, 6)
    for index in range(4):
        core.create(pod(f"tenant-{index}", "gpus-8", nodeName=f"b{index}"))
    assert nodes(core, submit(core, "job", 2, require=RACK)) == ["b4", "b5"]


def test_a_preference_falls_back_on_the_fewest_domains_and_a_requirement_waits():
    core = fleet(1, 4, 1, 3)
    assert not nodes(core, submit(core, "strict", 7, require=RACK))
    assert "and b, the roomiest, has room for 4" in core.why("strict-0")
    assert {node[0] for node in nodes(core, submit(core, "loose", 7, prefer=RACK))} == {"b", "d"}
    assert f"No single {RACK} had room" in core.why("loose-0")


def test_a_label_that_no_node_has_is_named():
    core = fleet(2)
    submit(core, "job", 2, require="example.com/row")
    assert "within one example.com/row, and no node has that label" in core.why("job-0")


def test_members_that_disagree_or_cannot_run_hold_the_gang_back():
    core = fleet(4)
    core.create(member("one", "job", 2, "gpus-1"))
    core.create(member("two", "job", 3, "gpus-1"))
    assert "disagree on moorage.dev/gang-size: 2 and 3" in core.why("one")
    core.delete("Pod", "two")
    core.create(member("two", "job", 2, "later"))
    assert "cannot do without pod two:\nThere is no ResourceClaimTemplate" in core.why("one")
    assert not held(core)
    core.create(objects.template("later"))
    assert len(nodes(core, ["one", "two"])) == 2


def test_a_driver_managed_claim_is_refused_by_name():
    core = fleet(1)
    core.create(managed.resource_class())
    core.create(managed.template())
    submit(core, "job", 1, "managed")
    assert "is allocated by its driver" in core.why("job-0")


def test_a_pod_waits_for_its_group_and_the_group_says_how_it_stands():
    def scheduled():
        return core.get("PodGroup", "job")["status"]["conditions"][0]["status"]

    core = fleet(3, 2)
    core.create(in_group("one", "job", "gpus-8"))
    assert core.why("one") == "There is no PodGroup default/job."
    core.create(pod_group("job", 2, schedulingConstraints={"topology": [{"key": RACK}]}))
    assert scheduled() == "False"
    core.create(in_group("two", "job", "gpus-8"))
    assert (nodes(core, ["one", "two"]), scheduled()) == (["b0", "b1"], "True")


def test_a_groups_claim_goes_where_all_fit_and_is_freed_with_the_last_pod():
    core = fleet(2)
    core.create(pod("tenant", "gpus-4", requests={"cpu": "10"}))
    shared = [{"name": "own", "resourceClaimTemplateName": "gpus-1"}]
    core.create(pod_group("job", 2, resourceClaims=shared))
    for name in ("one", "two"):
        core.create(in_group(name, "job", "gpus-1", requests={"cpu": "4"}))
    assert (nodes(core, ["one", "two"]), len(held(core))) == (["a1", "a1"], 5)
    [status] = core.get("PodGroup", "job")["status"]["resourceClaimStatuses"]
    assert core.get("Pod", "two")["status"]["resourceClaimStatuses"] == [status]
    core.finish("one")
    assert len(held(core)) == 5
    core.delete("Pod", "two")
    assert len(held(core)) == 4
    core.delete("PodGroup", "job")
    assert not core.get("ResourceClaim", status["resourceClaimName"])


def test_a_groups_claim_serves_more_pods_than_it_can_list():
    core = fleet(1)
    core.create(objects.claim("shared"))
    entry = {"name": "shared", "resourceClaimName": "shared"}
    core.create(pod_group("job", 260, resourceClaims=[entry]))
    names = [f"pod-{index}" for index in range(261)]
    for name in names:
        core.create(in_group(name, "job", claims=["shared"]), settle=name >= "pod-259")
    assert len(nodes(core, names)) == 261
    for name in names[:-1]:
        core.delete("Pod", name)
    [consumer] = core.get("ResourceClaim", "shared")["status"]["reservedFor"]
    assert consumer["resource"] == "podgroups"
    core.finish(names[-1])
    assert not held(core)


def test_binding_conditions_are_met_by_all_or_let_go_by_all():
    def report(name, condition):
        [status] = core.get("Pod", name)["status"]["resourceClaimStatuses"]
        claim = core.get("ResourceClaim", status["resourceClaimName"])
        [result] = claim["status"]["allocation"]["devices"]["results"]
        device = {field: result[field] for field in ("driver", "pool", "device")}
        met = {"type": condition, "status": "True", "reason": "Test", "message": ""}
        met["lastTransitionTime"] = "2027-01-01T00:00:00Z"
        claim["status"]["devices"] = [device | {"conditions": [met]}]
        core.update(claim, status=True)

    core, late = fleet(), objects.gpus("late", 2)
    for device in late["spec"]["devices"]:
        device |= {"bindingConditions": ["Ready"], "bindingFailureConditions": ["Broken"]}
    core.create(late)
    names = submit(core, "job", 2, "gpus-1")
    report("job-0", "Ready")
    assert (nodes(core, names), len(held(core))) == ([], 2)
    report("job-1", "Broken")
    assert not any("devices" in claim["status"] for claim in core.all("ResourceClaim"))
    for name in names:
        report(name, "Ready")
    assert nodes(core, names) == ["late", "late"]


def test_a_quota_that_fits_only_some_members_holds_back_all():
    core, limit = fleet(2), "gpu.deviceclass.resource.k8s.io/devices"
    quota = objects.manifest("ResourceQuota", "team", spec={"hard": {limit: "3"}})
    core.create(quota | {"apiVersion": "v1"})
    names = submit(core, "job", 2, "gpus-2")
    assert not held(core)
    assert "exceed ResourceQuota team" in core.why("job-0")
    core.update(core.get("ResourceQuota", "team") | {"spec": {"hard": {limit: "4"}}})
    assert len(nodes(core, names)) == 2


@pytest.mark.parametrize("stayer", [False, True], ids=["all leave", "one stays for ever"])
@pytest.mark.parametrize("policy", ["pack", "spread"])
def test_a_stream_of_small_pods_does_not_starve_a_gang(policy, stayer):
    """The stream alone keeps every node in use: each pod is replaced before it goes."""
    core, choose, running = fleet(4, policy=policy), random.Random(1), []
    arrivals = (f"small-{number}" for number in itertools.count())

    def arrive():
        core.create(pod(name := next(arrivals), "gpus-1"))
        running.append(name)

    for _ in range(36):
        arrive()
    names = submit(core, "job", 3)
    for _ in range(400):
        core.wait(2)
        arrive()
        placed = [each for each in running if core.node_of(each)]
        running.remove(ended := choose.choice(placed))
        core.delete("Pod", ended)
        doomed = core.get("Pod", "job-0")["status"].get("nominatedNodeName")
        if stayer and doomed and (there := [e for e in running if core.node_of(e) == doomed]):
            stayer = running.remove(there[0])
        if nodes(core, names):
            break
    assert len(nodes(core, names)) == 3
    assert not core.state.fleet.nominations
    assert not stayer


@pytest.mark.parametrize(
    "end",
    [
        lambda core: core.delete("Pod", "job-0"),
        lambda core: core.delete("ResourceSlice", "a1-gpus"),
        lambda core: core.create(pod("urgent", "gpus-1", priority=1)),
    ],
    ids=["a member goes", "devices go", "a higher priority comes"],
)
def test_nodes_that_drain_for_a_gang_say_so_and_open_when_that_is_of_no_use(end):
    core = fleet(2)
    core.create(pod("elder", "gpus-1", nodeName="a0"))
    submit(core, "job", 2)
    core.wait(5)
    core.create(pod("later", "gpus-1", nodeName="a0"))
    core.wait(100)
    assert not core.state.fleet.nominations
    core.delete("Pod", "elder")
    assert "is held for it" in core.why("job-0")
    core.create(pod("latest", "gpus-1"))
    assert "2 nodes: held for gang default/job" in core.why("latest")
    end(core)
    assert core.node_of("latest")


@pytest.mark.parametrize("seed", range(60))
def test_unlike_members_are_seated_whenever_some_assignment_exists(seed):
    choose, core = random.Random(seed), fleet()
    room = {f"n{index}": (choose.randint(2, 6), choose.randint(3, 9)) for index in range(3)}
    for name, (gpus, cpus) in room.items():
        core.create(objects.node(name, cpu=str(cpus)))
        core.create(objects.gpus(name, gpus))
    asks = [(choose.randint(1, 4), choose.randint(1, 4)) for _ in range(choose.randint(3, 5))]
    size = len(asks) - choose.randint(0, 1)
    for index, (gpus, cpus) in enumerate(asks):
        manifest = member(f"p{index}", "job", size, f"gpus-{gpus}", requests={"cpu": str(cpus)})
        core.create(manifest, settle=index == len(asks) - 1)

    def fits(homes):
        used = ((home, ask) for home, ask in zip(homes, asks, strict=True) if home)
        left = {name: list(amounts) for name, amounts in room.items()}
        for home, (gpus, cpus) in used:
            left[home] = [left[home][0] - gpus, left[home][1] - cpus]
        return sum(map(bool, homes)) >= size and min(map(min, left.values())) >= 0

    homes = [core.node_of(f"p{index}") for index in range(len(asks))]
    is_possible = any(map(fits, itertools.product([None, *room], repeat=len(asks))))
    assert fits(homes) if is_possible else not any(homes)


def test_a_gang_that_has_lost_a_member_is_first_in_line():
    core = fleet(3)
    core.create(pod("long", "gpus-8"))
    names = submit(core, "job", 2)
    for name in "first", "second":
        core.create(pod(name, "gpus-8"))
    core.delete("Pod", names[1])
    core.create(member("again", "job", 2, "gpus-8"))
    core.delete("Pod", "long")
    assert [bool(core.node_of(name)) for name in ("first", "again", "second")] == [
        True,
        True,
        False,
    ]


def test_a_gang_is_placed_once_its_minimum_is_lowered():
    core = fleet(2)
    core.create(pod_group("job", 3))
    for name in "abc":
        core.create(in_group(name, "job", "gpus-8"))
    assert not nodes(core, "abc")
    group = core.get("PodGroup", "job")
    group["spec"]["schedulingPolicy"]["gang"]["minCount"] = 2
    core.update(group)
    assert nodes(core, "abc") == ["a0", "a1"]
