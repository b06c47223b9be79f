"""Gangs in a cluster: what the allocator checks, and how the extender gathers the members."""

import anyio
import msgspec
import pytest

from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import rooms, sitting
from moorage_scheduler_extender.write_back import Abandoned
from moorage_schemas.commands import Bind, BindGang, Explain, Unbind
from moorage_schemas.events import PodPlaced
from moorage_schemas.meta import Key
from moorage_schemas.resource import Allocation
from tests.support import objects
from tests.support.fake_cluster import FakeCluster, Mirrored

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("hurried")]

GANG = Key("Gang", "default", "g")
RACKS = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b"}


def seat(name, node, device="gpu-0"):
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": node, "device": device}
    given = msgspec.convert({"devices": {"results": [result]}}, Allocation)
    return Bind(Key("Pod", "default", name), f"Pod-{name}", node, {name: given})


def explained(core, name):
    reply = core.submit(Explain(core.key("Pod", name)))
    return msgspec.json.decode(reply.object)["explanation"]


def decisions(core):
    """The pods that each placed."""
    placed = ([e.key.name for e in r.events if isinstance(e, PodPlaced)] for r in core.records)
    return [sorted(each) for each in placed if each]


@pytest.mark.parametrize(
    ("seats", "why"),
    [
        ([("g-0", "a1")], "it takes from 2 to 2048 pods, not 1"),
        ([("g-0", "a1"), ("g-0", "a2")], "named twice"),
        ([("g-0", "a1"), ("g-1", "b1")], "not within one rack"),
        ([("g-0", "a1"), ("g-1", "a1")], "a1: .*gpu-0"),
        ([("g-0", "a1"), ("other", "a2")], "not one of its pods"),
    ],
)
def test_the_allocator_binds_no_member_of_a_gang_that_is_not_right(seats, why):
    core = Mirrored(RACKS)
    core.gang("g", 2, require="rack")
    core.pod("other")
    with pytest.raises(Refused, match=why):
        core.submit(BindGang(GANG, tuple(seat(*each) for each in seats)))
    assert not core.state.fleet.holdings


def test_no_member_is_bound_alone_or_beside_members_that_may_yet_be_undone():
    core = Mirrored(RACKS)
    core.gang("g", 2, 3)
    with pytest.raises(Refused, match="only together with gang default/g"):
        core.submit(seat("g-0", "a1"))
    attempt = core.submit(BindGang(GANG, (seat("g-0", "a1"), seat("g-1", "a2")))).command.id
    core.submit(Unbind(core.key("Pod", "g-0"), "Pod-g-0", attempt, "it failed"))
    with pytest.raises(Refused, match="are being bound"):
        core.submit(BindGang(GANG, (seat("g-0", "a1"),)))
    core.confirm("g-1")
    core.submit(BindGang(GANG, (seat("g-0", "a1"),)))


def test_explain_has_the_numbers_of_the_moment():
    core = Mirrored(RACKS)
    core.gang("g", 4, 3, require="rack")
    assert explained(core, "g-0") == "The gang default/g needs 4 pods, and has 3."
    core.pod("g-3", 0, "g", 4, claims=["late"], require="rack")
    assert "without pod g-3:\nThere is no" in explained(core, "g-0")
    core.mirror(objects.claim("late"))
    assert "b, the roomiest, has room for 3" in explained(core, "g-0")


async def test_binds_are_parked_until_all_have_come_and_are_then_one_decision():
    core = Mirrored(RACKS)
    core.gang("g", 2, 1, require="rack")
    core.pod("other")
    async with FakeCluster(core).open() as desk:
        assert "needs 2 pods, and has fewer" in await desk.filter("g-0")
        core.pod("g-1", gang="g", size=2, require="rack")
        await desk.schedule("g-1")
        await desk.until(lambda: desk.touched["g-0"])
        assert (desk.answers, decisions(core)) == ({}, [])
        assert "refusal" in await desk.filter("other", ["a1", "a2"])
        await desk.schedule("g-0")
        await desk.until(lambda: len(desk.bound) == 2)
    assert sorted(desk.bound.values()) == ["a1", "a2"]
    assert decisions(core) == [["g-0", "g-1"]]


async def test_a_pod_group_is_a_gang_and_its_pods_may_share_its_claim():
    core = Mirrored(RACKS, gpus=3)
    for name in ("p", "q"):
        core.pod(name, claims=["shared"], schedulingGroup={"podGroupName": "group"})
    core.mirror(objects.claim("shared"))
    async with FakeCluster(core).open() as desk:
        assert "There is no PodGroup" in await desk.filter("p")
        core.mirror(objects.pod_group("group", 2))
        await desk.schedule("q", "p")
        await desk.until(lambda: len(desk.bound) == 2)
    assert desk.bound["p"] == desk.bound["q"]
    assert len(core.get("ResourceClaim", "shared")["status"]["reservedFor"]) == 2
    assert decisions(core) == [["p", "q"]]


async def test_members_change_seats_if_kube_scheduler_does_not_offer_one_its_own():
    core = Mirrored({"a": "r", "b": "r", "c": "r"})
    core.gang("g", 3)
    async with FakeCluster(core).open() as desk:
        assert await desk.schedule("g-0") == ["a"]
        core.manifests["Pod", "g-1"]["status"] = {"nominatedNodeName": "c"}
        assert await desk.schedule("g-1", nodes=["c"]) == ["c"]
        assert await desk.schedule("g-2") == ["b"]
        await desk.until(lambda: len(desk.bound) == 3)


async def test_after_a_member_is_refused_its_domain_the_gang_tries_another():
    core = Mirrored(RACKS)
    core.gang("g", 2, require="rack")
    async with FakeCluster(core).open() as desk:
        assert await desk.schedule("g-0") == ["a1"]
        assert "has let go" in await desk.filter("g-1", ["b1", "b2", "b3"])
        await desk.until(lambda: desk.answers)
        assert "g-1 fits on no node" in desk.answers["g-0"]
        await desk.filter("g-1")  # with its fellow gone, it is offered every node again
        await desk.until(lambda: desk.touched["g-0"])
        assert await desk.schedule("g-0", "g-1") == ["b1", "b2"]


@pytest.mark.parametrize("why", ["accepted no node for pod g-1 in time", "g-1 no longer waits"])
async def test_a_gang_lets_go_if_a_member_never_comes_or_is_deleted(monkeypatch, caplog, why):
    core = Mirrored({"a": "r", "b": "r"})
    core.gang("g", 2)
    async with FakeCluster(core).open() as desk:
        await desk.schedule("g-0")
        assert len(desk.state.fleet.holdings) == 2
        monkeypatch.setattr("moorage_scheduler_extender.gangs.pause_after", lambda failures: 60)
        if "in time" in why:
            monkeypatch.setattr(sitting, "ARRIVAL_SECONDS", 0)
        else:
            core.vanish("g-1")
        await desk.until(lambda: desk.answers and "gang default/g has let go" in caplog.text)
        assert not desk.state.fleet.holdings
        assert why in desk.answers["g-0"]
        assert why in await desk.filter("g-0")
        await desk.until(lambda: "conditions" in core.get("Pod", "g-0")["status"])
    assert why in core.why("g-0")
    assert decisions(core) == []


async def test_enough_members_do_not_wait_for_the_rest_which_follow_in_their_domain():
    core = Mirrored(RACKS)
    core.gang("g", 2, 3, require="rack")
    async with FakeCluster(core).open() as desk:
        await desk.schedule("g-0", "g-2")
        await desk.until(lambda: len(desk.bound) == 2 == len(desk.state.fleet.holdings))
        await desk.schedule("g-1")
        await desk.until(lambda: len(desk.bound) == 3)
    assert sorted(desk.bound.values()) == ["b1", "b2", "b3"]


@pytest.mark.parametrize(("priority", "first"), [(0, "old"), (1, "young")])
async def test_room_goes_to_the_more_urgent_gang_and_then_the_older(priority, first):
    core = Mirrored({"a": "r", "b": "r"})
    core.runs("tenant", "a", 0, priority=9)
    gangs = {"old": core.gang("old", 2), "young": core.gang("young", 2, priority=priority)}
    async with FakeCluster(core).open() as desk:
        await desk.schedule(*gangs["young"], *gangs["old"])
        assert len(desk.state.fleet.holdings) == 1
        members, (others,) = gangs.pop(first), gangs.values()
        core.vanish("tenant")
        assert "needs room for 2" in await desk.filter(others[0])
        await desk.until(lambda: sorted(desk.touched) == members)
        await desk.schedule(*others, *members)
        await desk.until(lambda: sorted(desk.bound) == members)


async def test_a_gang_leaves_room_for_a_more_urgent_pod_that_waits():
    core = Mirrored({"a": "r", "b": "r"})
    core.runs("one", "a", 0, priority=9)
    core.runs("two", "b", 0, priority=9)
    members = core.gang("g", 2)
    core.pod("urgent", priority=5)
    async with FakeCluster(core).open() as desk:
        await desk.schedule(*members, "urgent")
        core.vanish("one")
        core.vanish("two")
        await desk.until(lambda: desk.touched)
        assert (list(desk.touched), desk.state.fleet.holdings) == (["urgent"], {})


async def test_nodes_are_closed_for_a_starved_gang_until_it_is_bound_or_incomplete(monkeypatch):
    core = Mirrored({"a": "r", "b": "r"}, gang_patience=30)
    monkeypatch.setattr(rooms, "now", lambda: core.time)
    members = core.gang("g", 2)
    core.wait(5)
    core.runs("younger", "a", 0)
    core.pod("small")
    async with FakeCluster(core).open() as desk:
        await desk.schedule(*members)
        core.wait(25)
        await desk.until(core.held)
        assert sorted(core.held().values()) == ["a", "b"]
        assert "held for gang default/g" in await desk.filter("small")
        assert "would fit but for pods that came after it" in await desk.filter("g-0")
        core.vanish("g-1")
        await desk.until(lambda: not core.held())

        core.pod("g-1", gang="g", size=2)
        core.wait(5)
        core.vanish("younger")
        core.runs("youngest", "b", 0)
        await desk.schedule(*members)
        core.wait(25)
        await desk.until(core.held)
        core.vanish("youngest")
        await desk.schedule(*members)
        await desk.until(lambda: len(desk.bound) == 2)
    assert not core.held()


class Denying(FakeCluster):
    """The first Binding of g-0 fails, before any other is made."""

    def __init__(self, core):
        super().__init__(core)
        self._denied = anyio.Event()

    async def _post(self, pod, node, version):
        if pod.metadata.name == "g-0" and not self._denied.is_set():
            self._denied.set()
            raise Abandoned("denied")
        await self._denied.wait()
        await anyio.lowlevel.checkpoint()
        await super()._post(pod, node, version)


async def test_a_binding_that_fails_does_not_stop_the_others():
    core = Mirrored(RACKS)
    members = core.gang("g", 3)
    async with Denying(core).open() as desk:
        await desk.schedule(*members)
        await desk.until(lambda: len(desk.answers) == 3)
    assert sorted(desk.bound) == ["g-1", "g-2"]


async def test_no_gang_takes_the_room_of_one_that_is_bound_in_part(monkeypatch):
    monkeypatch.setattr("moorage_scheduler_extender.gangs._FINISHING_SECONDS", 600)
    core = Mirrored({"a": "r", "b": "r", "c": "r"})
    members, others = core.gang("g", 2), core.gang("h", 2)
    async with Denying(core).open() as desk:
        await desk.schedule(*members, *others)
        await desk.until(lambda: len(desk.answers) == 2)
        attempt = pending_writes.attempt(core.state.with_uid("Pod-g-0").view)
        core.submit(Unbind(core.key("Pod", "g-0"), "Pod-g-0", attempt, "denied"))
        await desk.until(lambda: desk.touched[others[0]])
        assert "waits a moment for another" in await desk.filter(others[0])
        desk.touched.clear()
        if (await desk.schedule("g-0"))[0].startswith("refusal"):  # it rests
            await desk.until(lambda: desk.touched["g-0"])
            await desk.schedule("g-0")
        await desk.until(lambda: len(desk.bound) == 2)
    assert sorted(desk.bound) == members
