import itertools
import random

import pytest

from moorage_schemas.events import Noticed
from tests.support import objects
from tests.support.objects import member, pod, pod_group
from tests.unit.ledger.test_gangs import RACK, fleet, held, in_group, nodes, submit


def evicted(core):
    events = (event for record in core.records for event in record.events)
    notices = (each for each in events if isinstance(each, Noticed) and each.reason == "Preempted")
    return {each.key.name: each.explanation for each in notices}


def lingering(manifest):
    manifest["metadata"]["finalizers"] = ["example.com/running"]
    return manifest


def let_go(core, name):
    manifest = core.get("Pod", name)
    core.update(manifest | {"metadata": manifest["metadata"] | {"finalizers": []}})


def test_the_lowest_priority_goes_and_its_history_names_who_took_its_place():
    core = fleet(2)
    core.create(pod("middling", "gpus-8", priority=5))
    for index in range(2):
        core.create(pod(f"low-{index}", "gpus-4"))
        core.wait(1)
    core.create(pod("urgent", "gpus-3", priority=10))
    assert evicted(core) == {
        "low-1": "Evicted from a1, to make room for pod default/urgent: "
        "its priority is 10, against 0."
    }
    assert (core.node_of("urgent"), core.get("Pod", "low-1")) == ("a1", None)


@pytest.mark.parametrize(
    "spec",
    [{"priority": 5}, {"priority": 9, "preemptionPolicy": "Never"}, {"priority": 7}],
    ids=["no higher", "never", "would not fit"],
)
def test_nobody_is_evicted(spec):
    core = fleet(1)
    core.create(pod("low", "gpus-4", priority=5))
    core.create(pod("high", "gpus-4", priority=8))
    core.create(pod("new", "gpus-8", **spec))
    assert (evicted(core), core.node_of("new")) == ({}, None)


def test_one_that_never_preempts_does_not_hold_up_one_that_does():
    core = fleet(1)
    core.create(pod("low", "gpus-8"))
    core.create(pod("high", "gpus-4", priority=20, preemptionPolicy="Never"))
    assert not evicted(core)
    core.create(pod("middling", "gpus-4", priority=10))
    assert nodes(core, ["high", "middling"]) == ["a0", "a0"]


def test_cpus_and_qos_classes_are_preempted_for():
    core, node = fleet(), objects.node("n", cpu="4")
    gold = [{"name": "cache", "classes": [{"name": "gold", "capacity": 1}]}]
    node["status"]["qosResources"] = {"podQoSResources": gold}
    core.create(node)
    asks = [{"name": "cache", "class": "gold"}]
    core.create(pod("busy", requests={"cpu": "3"}))
    core.create(pod("golden", qosResources=asks))
    core.create(pod("idle"))
    core.create(pod("urgent", requests={"cpu": "2"}, qosResources=asks, priority=1))
    assert (sorted(evicted(core)), core.node_of("urgent")) == (["busy", "golden"], "n")


def test_the_room_is_held_while_victims_linger_and_no_more_are_evicted():
    core = fleet(2)
    core.create(pod("quick", "gpus-4", nodeName="a0"))
    core.create(lingering(pod("slow", "gpus-4", nodeName="a0")))
    core.create(pod("other", "gpus-8", priority=1))
    core.create(pod("thief", "gpus-1"))
    core.create(pod("urgent", "gpus-8", priority=10))
    core.wait(599)
    assert sorted(evicted(core)) == ["quick", "slow"]
    assert "a0 is held for it" in core.why("urgent")
    assert "held for pod default/urgent" in core.why("thief")
    let_go(core, "slow")
    assert (core.node_of("urgent"), core.node_of("thief")) == ("a0", None)
    assert "nominatedNodeName" not in core.get("Pod", "urgent")["status"]


@pytest.mark.parametrize("is_evicted", [True, False])
def test_after_ten_minutes_a_pod_that_never_leaves_is_no_longer_waited_for(is_evicted):
    core = fleet(2)
    core.create(lingering(pod("stuck", "gpus-8", nodeName="a0")))
    core.create(pod("other", "gpus-8", priority=1))
    if not is_evicted:
        core.delete("Pod", "stuck")
    core.create(pod("urgent", "gpus-8", priority=10))
    core.wait(599)
    assert "other" not in evicted(core)
    core.wait(1)
    assert "other" in evicted(core)
    assert core.node_of("urgent") == "a1"


def test_held_room_opens_when_its_holder_goes():
    core = fleet(1)
    core.create(lingering(pod("slow", "gpus-4")))
    core.create(pod("urgent", "gpus-8", priority=10))
    core.create(pod("small", "gpus-1"))
    core.delete("Pod", "urgent")
    assert core.node_of("small")


def test_preemptors_share_what_one_victim_will_leave():
    core = fleet(4)
    for index in range(4):
        core.create(lingering(pod(f"large-{index}", "gpus-8")))
    names = [f"small-{index}" for index in range(9)]
    for name in names:
        core.create(pod(name, "gpus-1", priority=1))
    [first] = evicted(core)
    let_go(core, first)
    assert (len(nodes(core, names)), len(evicted(core))) == (8, 2)


def test_a_holder_that_loses_its_node_to_a_higher_priority_looks_elsewhere():
    core = fleet(2)
    core.create(lingering(pod("lowest", "gpus-8")))
    core.create(lingering(pod("low", "gpus-8", priority=1)))
    core.create(pod("middling", "gpus-8", priority=5))
    core.create(pod("top", "gpus-8", priority=10))
    assert "a0 is held" in core.why("top")
    assert "a1 is held" in core.why("middling")


def test_quota_is_held_for_a_preemptor():
    core, limit = fleet(2), {"gpu.deviceclass.resource.k8s.io/devices": "9"}
    core.create(objects.manifest("ResourceQuota", "q", spec={"hard": limit}) | {"apiVersion": "v1"})
    for name in ("quick", "slow"):
        core.create(lingering(pod(name, "gpus-4", nodeName="a0")))
    core.create(pod("urgent", "gpus-8", nodeName="a0", priority=1))
    let_go(core, "quick")
    for name in ("harmless", "harmful"):
        core.create(pod(name, "gpus-1"))
    assert core.node_of("harmless")
    assert core.why("harmful") == "It would take quota held for pod default/urgent."
    let_go(core, "slow")
    assert core.node_of("urgent") == "a0"


def on_a_fabric(devices):
    core, shared = fleet(), objects.gpus("fabric", devices)
    del shared["spec"]["nodeName"]
    shared["spec"]["allNodes"] = True
    for manifest in (shared, *(objects.node(name) for name in ("a", "b", "c"))):
        core.create(manifest)
    return core


def test_a_network_attached_device_is_taken_from_a_pod_on_the_same_node():
    core = on_a_fabric(1)
    core.create(pod("low", "gpus-1"))
    core.create(pod("urgent", "gpus-1", priority=1))
    assert (list(evicted(core)), core.node_of("urgent")) == (["low"], "a")


def test_network_attached_devices_that_a_holder_can_spare_are_not_held():
    core = on_a_fabric(4)
    core.create(lingering(pod("slow", "gpus-3", nodeName="b")))
    core.create(pod("urgent", "gpus-2", nodeName="c", priority=1))
    core.create(pod("modest", "gpus-1"))
    assert core.node_of("modest")


def test_network_attached_devices_are_taken_from_any_node_and_held():
    core = on_a_fabric(2)
    core.create(pod("quick", "gpus-1", nodeName="a"))
    core.create(lingering(pod("slow", "gpus-1", nodeName="b")))
    core.create(pod("thief", "gpus-1", nodeName="a"))
    core.create(pod("urgent", "gpus-2", nodeName="c", priority=1))
    assert (sorted(evicted(core)), core.node_of("thief")) == (["quick", "slow"], None)
    let_go(core, "slow")
    assert core.node_of("urgent") == "c"


def test_a_shared_claim_is_freed_only_with_all_of_its_pods():
    core = fleet(1)
    core.create(objects.claim("shared", 8))
    for name, priority in (("low", 0), ("high", 9)):
        core.create(pod(name, claims=["shared"], priority=priority))
    core.create(pod("new", "gpus-1", priority=5))
    assert not evicted(core)
    core.delete("Pod", "high")
    assert (list(evicted(core)), core.node_of("new")) == (["low"], "a0")


def test_a_gang_goes_whole_and_a_group_that_is_no_gang_goes_pod_by_pod():
    core = fleet(2)
    names = submit(core, "job", 2)
    core.create(pod("urgent", "gpus-8", priority=5))
    assert sorted(evicted(core)) == names
    assert "with the rest of gang default/job" in evicted(core)["job-1"]
    core.create(pod_group("loose"))
    for name in ("one", "two"):
        core.create(in_group(name, "loose", "gpus-4"))
    core.create(pod("next", "gpus-4", priority=5))
    assert len(evicted(core)) == 3


def test_a_gang_evicts_within_one_domain_or_not_at_all():
    core = fleet(2, 3)
    for node, priority in (("a0", 0), ("a1", 9), ("b0", 1), ("b1", 2), ("b2", 1)):
        core.create(pod(f"on-{node}", "gpus-8", nodeName=node, priority=priority))
    assert not nodes(core, submit(core, "large", 4, priority=5, require=RACK))
    assert not evicted(core)
    assert nodes(core, submit(core, "job", 2, priority=5, require=RACK)) == ["b0", "b2"]
    assert sorted(evicted(core)) == ["on-b0", "on-b2"]


def test_a_gang_evicts_in_the_domain_that_it_prefers_if_that_costs_no_more():
    core = fleet(1, 2)
    for node in ("a0", "b0", "b1"):
        core.create(pod(f"on-{node}", "gpus-8", nodeName=node))
    assert nodes(core, submit(core, "job", 2, priority=1, prefer=RACK)) == ["b0", "b1"]


@pytest.mark.parametrize("spec", [{"priority": 0}, {"priority": 9, "preemptionPolicy": "Never"}])
def test_a_member_that_is_not_needed_does_not_keep_the_others_from_evicting(spec):
    core = fleet(2)
    for index in range(2):
        core.create(pod(f"tenant-{index}", "gpus-8", priority=5))
    core.create(member("optional", "job", 2, "gpus-8", **spec))
    names = submit(core, "job", 2, priority=9)
    assert (len(evicted(core)), len(nodes(core, ["optional", *names]))) == (2, 2)


def test_a_large_gang_spares_all_that_it_can():
    core = fleet(40, gpus=4)
    for index in range(140):
        core.create(pod(f"small-{index}", "gpus-1"))
    assert len(nodes(core, submit(core, "job", 25, "gpus-4", priority=1))) == 25
    assert (len(evicted(core)), len(held(core))) == (80, 160)


def test_a_pod_over_quota_evicts_nobody_who_is_as_urgent():
    core, limit = fleet(2), {"gpu.deviceclass.resource.k8s.io/devices": "8"}
    core.create(objects.manifest("ResourceQuota", "q", spec={"hard": limit}) | {"apiVersion": "v1"})
    core.create(pod("equal", "gpus-8", priority=1))
    core.create(pod("low"))
    core.create(pod("urgent", "gpus-1", priority=1))
    submit(core, "job", 2, "gpus-1", priority=1)
    assert not evicted(core)


@pytest.mark.parametrize("seed", range(150))
def test_the_victims_are_the_cheapest_that_brute_force_finds(seed):
    choose, core = random.Random(seed), fleet(2, 1, gpus=4, cpu="8")
    homes, tenants, units = ["a0", "a1", "b0"], {}, {}
    for index in range(choose.randint(4, 7)):
        priority, size = choose.randint(0, 3), choose.choice([1, 1, 1, 2])
        gpus, cpus = choose.randint(1, 3), choose.randint(1, 4)
        spec = {"priority": priority, "preemptionPolicy": "Never", "requests": {"cpu": str(cpus)}}
        names = submit(core, f"t{index}", size, f"gpus-{gpus}", **spec)
        if nodes(core, names):
            tenants |= {name: (core.node_of(name), gpus, cpus, priority) for name in names}
            units[index] = names
        for name in () if index in units else names:
            core.delete("Pod", name)
    asks = [(choose.randint(1, 4), choose.randint(1, 6)) for _ in range(choose.randint(1, 3))]
    asks = asks[:1] * len(asks) if choose.random() < 0.5 else asks
    require = choose.choice([None, RACK])
    for index, (gpus, cpus) in enumerate(asks):
        spec = {"priority": 3, "requests": {"cpu": str(cpus)}}
        manifest = member(f"p{index}", "new", len(asks), f"gpus-{gpus}", require=require, **spec)
        core.create(manifest if len(asks) > 1 else pod("p0", f"gpus-{gpus}", **spec))

    def fits_without(victims):
        for seats in itertools.product(homes, repeat=len(asks)):
            loads = [each[:3] for name, each in tenants.items() if name not in victims]
            loads += ((home, *ask) for home, ask in zip(seats, asks, strict=True))
            is_together = not require or len({home[0] for home in seats}) == 1
            if is_together and all(
                sum(load[column] for load in loads if load[0] == home) <= limit
                for home in homes
                for column, limit in ((1, 4), (2, 8))
            ):
                return True
        return False

    def cost(victims):
        priorities = sorted((tenants[name][3] for name in victims), reverse=True)
        return priorities, sum(tenants[name][1] for name in victims)

    lower = [names for names in units.values() if tenants[names[0]][3] < 3]
    subsets = (each for n in range(len(lower) + 1) for each in itertools.combinations(lower, n))
    enough = [each for each in (list(itertools.chain(*s)) for s in subsets) if fits_without(each)]
    placed = nodes(core, [f"p{index}" for index in range(len(asks))])
    assert len(placed) == len(asks) * bool(enough)
    assert cost(evicted(core)) == min(map(cost, enough), default=([], 0))
    assert not enough or sorted(evicted(core)) in map(sorted, enough)


def of_daemon_set(manifest):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


@pytest.mark.parametrize(("asks", "victims"), [("gpus-4", {"web"}), ("gpus-8", {"web", "agent"})])
def test_a_daemon_sets_pod_is_the_last_choice(asks, victims):
    core = fleet(1)
    core.create(pod("web", "gpus-4", priority=5))
    core.wait(1)
    core.create(of_daemon_set(pod("agent", "gpus-4")))
    core.create(pod("urgent", asks, priority=10))
    assert (evicted(core).keys(), core.node_of("urgent")) == (victims, "a0")


@pytest.mark.parametrize(
    ("mode", "wanted", "lost"), [("Pod", 1, 1), ("Pod", 2, 2), ("Pod", 3, 4), ("PodGroup", 1, 4)]
)
def test_a_gang_that_says_single_gives_up_only_its_members_above_the_minimum(mode, wanted, lost):
    core = fleet(4)
    core.create(pod_group("train", 2, disruptionMode=mode))
    for index in range(4):
        core.create(in_group(f"w-{index}", "train", "gpus-8"))
    names = submit(core, "urgent", wanted, priority=10)
    assert (len(nodes(core, names)), len(evicted(core))) == (wanted, lost)


def test_a_member_does_not_evict_its_own_gangs_spare_members():
    core = fleet(3)
    core.create(pod_group("train", 1, disruptionMode="Pod"))
    for index in range(4):
        core.create(in_group(f"w-{index}", "train", "gpus-8", priority=index))
    assert not evicted(core)


@pytest.mark.parametrize("gangs", [1, 6])
def test_spare_members_and_other_pods_go_before_a_whole_gang(gangs):
    core = fleet(3 * gangs + 1)
    for name in (f"g{number}" for number in range(gangs)):
        core.create(pod_group(name, 2, disruptionMode="Pod"))
        for index in range(3):
            core.create(in_group(f"{name}-{index}", name, "gpus-8"))
    core.wait(1)
    core.create(pod("solo", "gpus-8"))
    names = submit(core, "urgent", gangs + 1, priority=10)
    assert len(nodes(core, names)) == len(evicted(core)) == gangs + 1
    assert len({name.partition("-")[0] for name in evicted(core)}) == gangs + 1
