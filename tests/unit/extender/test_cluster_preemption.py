"""Evicting for devices in a cluster, and vetting what kube-scheduler would evict."""

import pytest

from moorage_ledger.cluster import gang_binds, victims
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import rooms, vetting
from moorage_schemas.commands import NoteWaiting, Preempt, Seat
from moorage_schemas.meta import Key
from tests.support.fake_cluster import FakeCluster, Mirrored

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("hurried")]

HIGH = Key("Pod", "default", "high")
TWO = {"a": "r", "b": "r"}


def preempt(core, node, *names):
    uids = tuple(f"Pod-{each}" for each in names)
    return core.submit(Preempt(HIGH, (Seat(HIGH, "Pod-high", node),), uids))


def chosen(core, holder=HIGH, nodes=None):
    gang = gang_binds.ready_members(core.state, holder, lambda pod: nodes and frozenset(nodes))
    found = victims.for_devices(core.state, holder, gang, core.state.time)
    return found and sorted(key.name for unit in found.victims for key in unit.pods)


@pytest.fixture
def core(monkeypatch):
    """Two nodes, whose GPUs are held by pods of priority 1 and 2."""
    core = Mirrored(TWO)
    core.runs("low", "a", 0, priority=1)
    core.runs("mid", "b", 0, priority=2)
    monkeypatch.setattr(rooms, "now", lambda: core.time)
    return core


@pytest.mark.parametrize(
    ("high", "names", "why"),
    [
        ({"priority": 2}, ["low", "mid"], "one of its victims is no less urgent"),
        ({"priority": 5, "preemptionPolicy": "Never"}, ["low"], "it may evict nobody"),
        ({"priority": 5}, ["mid"], "would not fit even so"),
        ({"priority": 5}, ["low", "g-0"], "a gang would be evicted in part"),
    ],
)
def test_the_allocator_records_no_preemption_that_breaks_a_promise(core, high, names, why):
    for name in ("g-0", "g-1"):
        core.runs(name, "a", gang="g", size=2)
    core.pod("high", **high)
    with pytest.raises(Refused, match=why):
        preempt(core, "a", *names)
    assert (core.held(), core.notices()) == ({}, [])


def test_a_hold_outlasts_updates_of_the_pod_and_late_refusals(core):
    core.pod("high", priority=5)
    preempt(core, "a", "low")
    core.manifests["Pod", "high"]["metadata"]["annotations"] = {"moorage.dev/align": "none"}
    core.mirror(core.manifests["Pod", "high"])
    core.submit(NoteWaiting(HIGH, "Pod-high", "busy", "All are busy."))
    assert core.held() == {"high": "a"}
    assert core.state.fleet.nodes["a"].nominations


def test_victims_are_on_nodes_that_were_offered_and_none_while_a_claim_is_about_to_go(core):
    core.pod("high", priority=5)
    assert (chosen(core), chosen(core, nodes=["b"])) == (["low"], ["mid"])
    core.vanish("mid", ["Pod"])
    assert chosen(core) is None


def test_nobody_is_evicted_for_cpus_alone():
    core = Mirrored({"a": "r"}, gpus=3)
    core.runs("low", "a", 0, requests={"cpu": "4"})
    core.gang("g", 2, priority=5, requests={"cpu": "3"})
    assert chosen(core, Key("Gang", "default", "g")) is None
    core.gang("h", 3, priority=5, requests={"cpu": "2"})
    assert chosen(core, Key("Gang", "default", "h")) == ["low"]


async def test_a_pod_that_only_has_its_devices_held_is_no_victim_and_no_member():
    core = Mirrored(TWO, gpus=2)
    core.runs("low", "a", 0, priority=1)
    core.gang("g", 3)
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.filter("g-0")
        assert len(desk.state.fleet.holdings) == 4
        assert (chosen(desk), desk.state.fleet.placed_pods.gangs) == (["low"], {})


async def test_one_victim_is_enough_however_slowly_it_and_its_claim_go(core):
    core.pod("high", priority=5)
    core.pod("lower", priority=0)
    async with FakeCluster(core).open() as desk:
        await desk.schedule("lower", "high")
        await desk.until(lambda: desk.evicted)
        for kinds in ([], ["Pod"]):
            core.vanish("low", kinds)
            assert "a is held for it" in await desk.filter("high")
            await desk.looks()
        desk.touched.clear()
        core.vanish("low")
        await desk.until(lambda: desk.touched)
        assert list(desk.touched) == ["high"]
        assert "held for pod default/high" in await desk.filter("lower")
        await desk.schedule("high")
        await desk.until(lambda: desk.bound)
    assert (desk.evicted, desk.bound, core.held()) == (["low"], {"high": "a"}, {})
    assert core.notices() == [("low", "Preempted")]


async def test_a_gang_evicts_a_gang_whole():
    core = Mirrored(TWO | {"c": "r"})
    for node in "abc":
        core.runs(f"low-{node}", node, 0, gang="low", size=3)
    members = core.gang("g", 2, priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.schedule(*members)
        await desk.until(lambda: len(desk.evicted) == 3)
        assert sorted(core.held()) == members
        for name in desk.evicted:
            core.vanish(name)
        await desk.schedule(*members)
        await desk.until(lambda: len(desk.bound) == 2)


async def test_a_victim_that_its_budget_protects_is_passed_over(core):
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        desk.protected = {"low", "mid"}
        await desk.filter("high")
        await desk.until(lambda: desk.touched)
        assert "pod default/low cannot be evicted: its budget" in await desk.filter("high")
        assert (desk.evicted, core.held(), core.notices()) == ([], {}, [])
        desk.protected = {"low"}
        await desk.until(lambda: desk.evicted)
    assert (desk.evicted, core.held()) == (["mid"], {"high": "b"})


async def test_a_partial_failure_is_reported_and_nobody_else_goes_while_a_victim_is_leaving():
    core = Mirrored(TWO, gpus=2)
    core.runs("one", "a", 0)
    core.runs("two", "a", 1)
    core.runs("dear", "b", 0, 1, priority=1)
    core.pod("high", 2, priority=5)
    async with FakeCluster(core).open() as desk:
        desk.budget = 1
        await desk.filter("high")
        await desk.until(lambda: ("high", "PreemptionFailed") in core.notices())
        [spared] = {"one", "two"} - {*desk.evicted}
        assert (spared, "PreemptionCalledOff") in core.notices()
        assert core.held() == {}
        desk.budget, desk.protected = 2, {spared}
        await desk.looks()
        assert "1 of 2 pods made way for it, but pod" in await desk.filter("high")
        await desk.looks()
        assert len(desk.evicted) == 1
        core.vanish(desk.evicted[0])
        await desk.until(lambda: "dear" in desk.evicted)


async def test_a_new_extender_makes_the_evictions_that_the_last_one_recorded(core):
    core.pod("high", priority=5)
    preempt(core, "b", "mid")
    async with FakeCluster(core).open() as desk:
        await desk.looks()
    assert (desk.evicted, core.held()) == (["mid"], {"high": "b"})


@pytest.mark.parametrize("why", ["have not left in time", "did not take", "no longer fit"])
async def test_no_hold_lasts_for_ever(core, monkeypatch, why):
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.filter("high")
        await desk.until(lambda: desk.evicted)
        if why == "have not left in time":
            core.wait(601)
        else:
            core.vanish("low")
        if why == "did not take":
            monkeypatch.setattr(rooms, "UNUSED_SECONDS", 0)
        elif why == "no longer fit":
            core.runs("highest", "a", 0, priority=9)
        await desk.until(lambda: not core.held())
    assert why in core.why("high")


async def test_kube_scheduler_evicts_nobody_for_a_pod_that_moorage_has_evicted_for(core):
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.filter("high", ["a"])
        await desk.until(lambda: desk.evicted)
        assert await desk.preempt("high", b=["mid"]) == {}


async def test_moorage_evicts_nobody_for_a_pod_that_kube_scheduler_has_evicted_for(core):
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.filter("high", ["a"])
        assert await desk.preempt("high", b=["mid"]) == {"b": ["mid"]}
        await desk.looks()
        core.terminate("mid")
        core.manifests["Pod", "high"]["status"] = {"nominatedNodeName": "b"}
        await desk.filter("high", ["a"])
        await desk.until(core.held)
    assert (desk.evicted, core.held()) == ([], {"high": "b"})


async def test_kube_scheduler_may_evict_a_gang_only_whole():
    core = Mirrored(TWO | {"c": "r"})
    for name, node in (("g-0", "a"), ("g-1", "b"), ("h-0", "c"), ("h-1", "c")):
        core.runs(name, node, gang=name[0], size=2)
    core.pod("high", priority=5)
    async with FakeCluster(core).open() as desk:
        assert await desk.preempt("high", a=["g-0"], c=["h-0"]) == {"c": ["h-0", "h-1"]}


@pytest.mark.parametrize(
    ("size", "count", "kept"), [(2, 2, ["b1", "b2"]), (2, 1, []), (3, 3, [])], ids=str
)
async def test_kube_scheduler_evicts_for_a_gang_only_where_all_of_it_could_go(size, count, kept):
    core = Mirrored(racks := {"a1": "a", "b1": "b", "b2": "b"})
    for node in racks:
        core.runs(f"on-{node}", node, requests={"cpu": "6"})
    core.gang("g", size, count, require="rack", priority=5, requests={"cpu": "6"})
    async with FakeCluster(core).open() as desk:
        assert list(await desk.preempt("g-0", **{n: [f"on-{n}"] for n in racks})) == kept


@pytest.mark.parametrize("gang", [{}, {"gang": "g", "size": 2}], ids=["pods", "gang"])
async def test_victims_that_are_too_many_for_their_budget_are_passed_over(budgets, gang):
    core = Mirrored(TWO, gpus=2)
    core.runs("one", "a", 0, **gang)
    core.runs("two", "a", 1, **gang)
    core.runs("dear", "b", 0, 1, priority=1)
    core.pod("high", 2, priority=5)
    budgets["few"] = 1, ["one", "two"]
    async with FakeCluster(core).open() as desk:
        await desk.filter("high")
        await desk.until(lambda: desk.evicted)
    assert desk.evicted == ["dear"]


@pytest.mark.parametrize("budget_each", [False, True])
async def test_many_protected_pods_do_not_hide_a_dearer_victim(budgets, budget_each):
    names = [f"n{index}" for index in range(20)]
    core = Mirrored(dict.fromkeys([*names, "z"], "r"))
    for name in names:
        core.runs(name, name, 0)
    core.runs("dear", "z", 0, priority=1)
    core.pod("high", priority=5)
    budgets |= {name: (0, [name]) for name in names} if budget_each else {"all": (0, names)}
    async with FakeCluster(core).open() as desk:
        desk.protected = set(names)
        await desk.filter("high")
        await desk.until(lambda: desk.evicted)
    assert desk.evicted == ["dear"]


@pytest.mark.parametrize("meek", [{"priority": 0}, {"priority": 5, "preemptionPolicy": "Never"}])
async def test_members_that_are_enough_evict_whatever_the_others_may_do(core, meek):
    core.pod("meek", gang="g", size=1, **meek)
    core.pod("high", gang="g", size=1, priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.schedule("meek", "high")
        await desk.until(lambda: desk.evicted)
        await desk.looks()
        assert core.held() == {"high": "a"}
        core.vanish("low")
        await desk.schedule("meek", "high")
        await desk.until(lambda: desk.bound)
    assert (desk.evicted, desk.bound) == (["low"], {"high": "a"})


async def test_kube_scheduler_may_evict_for_the_urgent_members_of_a_group():
    core = Mirrored({"a": "r"})
    core.runs("busy", "a", priority=1, requests={"cpu": "6"})
    for name, priority in (("meek", 0), ("high", 5)):
        core.pod(name, gang="g", size=1, priority=priority, requests={"cpu": "6"})
    async with FakeCluster(core).open() as desk:
        assert await desk.preempt("high", a=["busy"]) == {"a": ["busy"]}


async def test_a_holder_whose_cpus_are_enough_goes_instead_of_kube_schedulers_victim():
    core = Mirrored({"a": "r"})
    core.runs("busy", "a", requests={"cpu": "4"})
    core.runs("holder", "a", 0, priority=1, requests={"cpu": "4"})
    core.pod("high", priority=5, requests={"cpu": "4"})
    async with FakeCluster(core).open() as desk:
        assert await desk.preempt("high", a=["busy"]) == {}
        await desk.until(lambda: desk.evicted)
    assert (desk.evicted, core.held()) == (["holder"], {"high": "a"})


async def test_a_pod_gets_one_victims_cpus_and_anothers_devices_or_neither():
    core = Mirrored({"a": "r"})
    core.runs("busy", "a", requests={"cpu": "8"})
    core.runs("holder", "a", 0)
    core.pod("high", priority=5, requests={"cpu": "4"})
    async with FakeCluster(core).open() as desk:
        desk.protected = {"holder"}
        assert await desk.preempt("high", a=["busy"]) == {}
        desk.protected = set()
        assert await desk.preempt("high", a=["busy"]) == {"a": ["busy"]}
        core.vanish("busy", ["Pod"])
        await desk.filter("high")
        await desk.until(lambda: desk.evicted)
    assert (desk.evicted, core.held()) == (["holder"], {"high": "a"})


async def test_kube_scheduler_is_made_to_ask_again_if_a_rehearsal_takes_too_long(monkeypatch):
    monkeypatch.setattr(vetting, "_REHEARSAL_SECONDS", 0)
    core = Mirrored({"a": "r"})
    core.runs("busy", "a", requests={"cpu": "8"})
    core.runs("holder", "a", 0)
    core.pod("high", priority=5, requests={"cpu": "4"})
    async with FakeCluster(core).open() as desk:
        assert await desk.preempt("high", a=["busy"]) == {}
        await desk.until(lambda: desk.touched["high"])


async def test_kube_scheduler_is_made_to_ask_again_if_the_ledger_lacks_the_pod(core):
    core.pod("high", priority=5)
    core.runs("busy", "a", requests={"cpu": "8"})
    async with FakeCluster(core).open() as desk:
        core.vanish("high", ["Pod"])
        assert await desk.preempt("high", a=["busy"]) == {}
        await desk.until(lambda: desk.touched["high"])
