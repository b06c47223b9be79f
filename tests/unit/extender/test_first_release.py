"""The first release's extender chose by itself, and its commands are still checked and taken."""

import msgspec
import pytest

from moorage_objects.refusals import Refused
from moorage_schemas.commands import (
    Bind,
    BindGang,
    Drain,
    NoteWaiting,
    Preempt,
    ReleaseRoom,
    Seat,
    Unbind,
)
from moorage_schemas.meta import Key
from moorage_schemas.resource import Allocation
from tests.support import objects
from tests.support.mirrored import Mirrored

HIGH = Key("Pod", "default", "high")
GANG = Key("Gang", "default", "g")
RACKS = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b"}


def seat(name, node, device="gpu-0"):
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": node, "device": device}
    given = msgspec.convert({"devices": {"results": [result]}}, Allocation)
    return Bind(Key("Pod", "default", name), f"Pod-{name}", node, {name: given})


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
    assert core.explained("g-0") == "The gang default/g needs 4 pods, and has 3."
    core.pod("g-3", 0, "g", 4, claims=["late"], require="rack")
    assert "without pod g-3:\nThere is no" in core.explained("g-0")
    core.mirror(objects.claim("late"))
    assert "b, the roomiest, has room for 3" in core.explained("g-0")


def preempt(core, node, *names):
    uids = tuple(f"Pod-{each}" for each in names)
    return core.submit(Preempt(HIGH, (Seat(HIGH, "Pod-high", node),), uids))


@pytest.fixture
def core():
    """Two nodes, whose GPUs are held by pods of priority 1 and 2."""
    core = Mirrored({"a": "r", "b": "r"})
    core.runs("low", "a", 0, priority=1)
    core.runs("mid", "b", 0, priority=2)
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


def test_nodes_are_drained_for_a_gang_and_opened_again(core):
    [member] = core.gang("g", 1)
    core.submit(Drain(GANG, (Seat(core.key("Pod", member), f"Pod-{member}", "a"),)))
    assert core.held() == {member: "a"}
    core.submit(ReleaseRoom(GANG, "It took too long."))
    assert (core.held(), core.why(member)) == ({}, "It took too long.")
