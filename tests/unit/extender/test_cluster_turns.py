"""Turns, vetoes and assignments in a cell where the allocator leads."""

import copy
import json

import pytest

from moorage_ledger.cluster import assignments
from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_schemas.cluster import FEEDBACK, GATE, Terms
from moorage_schemas.commands import ClaimRefused, Move, Vanish
from moorage_schemas.events import Record
from tests.support import ledgers, objects
from tests.support.mirrored import Led
from tests.unit.ledger.test_node_fit import allocated

TWO = {"a": "r", "b": "r"}
RACKS = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b"}
NEVER = {"preemptionPolicy": "Never"}


def test_a_freed_device_goes_to_the_most_urgent_pod_and_then_the_oldest():
    core = Led({"a": "r"})
    core.runs("first", "a", 0, priority=9)
    for name, priority in (("old", 0), ("young", 0), ("urgent", 5)):
        core.pod(name, priority=priority, **NEVER)
    for leaving, coming in (("first", "urgent"), ("urgent", "old"), ("old", "young")):
        core.vanish(leaving)
        assert core.assigned() == {coming: "a"}
        core.confirm(coming)


def test_pods_that_came_while_the_allocator_did_not_lead_have_their_turns_in_order():
    core = Led({"a": "r"})
    core.lead(None)
    core.pod("early")
    core.pod("urgent", priority=5)
    assert core.assigned() == {}
    core.lead(Terms())
    assert (core.assigned(), core.victims()) == ({"urgent": "a"}, [])


def test_a_pod_without_devices_has_turns_only_once_the_extender_has_refused_it():
    core = Led({"a": "r"})
    core.pod("plain", 0)
    assert (core.assigned(), core.explained("plain")[:27]) == ({}, "It waits for kube-scheduler")
    core.offer("plain", "a")
    assert core.assigned() == {"plain": "a"}


def test_only_the_gates_of_others_keep_a_pod_from_its_turn():
    core = Led(TWO)
    core.pod("ours", schedulingGates=[{"name": GATE}])
    core.pod("theirs", schedulingGates=[{"name": GATE}, {"name": "example.com/hold"}])
    assert list(core.assigned()) == ["ours"]
    assert core.why("theirs") == "It has scheduling gates: example.com/hold."


def test_a_slice_that_has_outlived_its_node_offers_nothing():
    core = Led(TWO)
    core.submit(Vanish(core.key("Node", "a"), "Node-a"))
    core.pod("p")
    core.pod("q")
    assert core.assigned() == {"p": "b"}
    core.mirror(core.manifests["Node", "a"])
    assert core.assigned() == {"p": "b", "q": "a"}


def test_after_a_veto_a_pod_keeps_to_what_was_offered_until_more_is():
    core = Led(TWO | {"c": "r"})
    core.runs("holder", "c", 0)
    core.pod("p")
    core.offer("p", "c")
    assert (core.assigned(), core.holdings()) == ({}, [("c", "gpu-0")])
    assert "keep it off 2 nodes" in core.why("p")
    assert not isinstance(core.offer("p", "c"), Record)
    core.offer("p", "b", "c")
    assert core.assigned() == {"p": "b"}
    core.confirm("p")
    assert FEEDBACK not in core.view("p").metadata.annotations


def test_a_node_that_was_withheld_for_its_cpus_is_not_barred():
    core = Led(TWO | {"c": "r"})
    core.runs("busy", "b", requests={"cpu": "8"})
    core.runs("holder", "c", 0)
    core.pod("p", requests={"cpu": "1"})
    core.offer("p", "c")
    core.vanish("busy", ["Pod"])
    assert core.assigned() == {"p": "b"}


def test_a_pod_that_is_allowed_nowhere_holds_nothing_and_keeps_no_like_pod_waiting():
    core = Led({"a": "r"})
    core.pod("stuck")
    core.pod("like")
    core.offer("stuck")
    assert core.assigned() == {"like": "a"}
    core.unbind("like")
    core.vanish("like")
    core.wait(3600)
    assert (core.holdings(), "allows it on no node" in core.why("stuck")) == ([], True)
    core.offer("stuck", "a")
    assert core.assigned() == {"stuck": "a"}


def test_a_pod_keeps_its_place_after_one_failure_and_then_rests_longer_each_time():
    core = Led({"a": "r"})
    core.pod("p")
    core.unbind("p")
    for seconds in (1, 2, 4, 8, 16, 32, 60, 60):
        assert core.assigned() == {"p": "a"}
        core.unbind("p")
        core.wait(seconds - 1)
        assert core.assigned() == {}
        core.wait(1)


def test_a_vetoed_member_is_assigned_beside_the_others():
    core = Led(RACKS, gpus=2)
    core.gang("g", 2, require="rack")
    assert core.assigned() == {"g-0": "a1", "g-1": "a1"}
    core.offer("g-1", "a2", "b1")
    assert core.assigned() == {"g-0": "a1", "g-1": "a2"}


def test_a_gang_lets_go_of_a_domain_that_a_member_is_barred_from_and_takes_another():
    core = Led(RACKS)
    core.gang("g", 2, require="rack")
    core.offer("g-1", "b1", "b2", "b3")
    assert core.marked(pending_writes.UNDOING) == ["g-0"]
    core.offer("g-1", *RACKS)  # as kube-scheduler does once its sibling is out of the way
    core.unbind("g-0")
    assert {node[0] for node in core.assigned().values()} == {"b"}
    assert len(core.holdings()) == 2


@pytest.mark.parametrize("loss", ["deleted", "allowed nowhere"])
def test_a_gang_that_loses_a_member_before_it_is_bound_holds_nothing(loss):
    core = Led(RACKS)
    core.gang("g", 3)
    core.vanish("g-2") if loss == "deleted" else core.offer("g-2")
    assert core.marked(pending_writes.UNDOING) == ["g-0", "g-1"]
    core.unbind("g-0", "g-1")
    core.wait(3600)
    assert core.holdings() == []


def test_a_spare_member_that_is_allowed_nowhere_does_not_hold_up_its_gang():
    core = Led(RACKS)
    core.gang("g", 2, 3)
    core.offer("g-2")
    assert (list(core.assigned()), core.marked(pending_writes.UNDOING)) == (["g-0", "g-1"], [])


def test_the_rest_of_a_gang_that_is_bound_in_part_keeps_its_place_through_three_failures():
    core = Led(TWO)
    core.gang("g", 2)
    core.pod("other")
    core.confirm("g-0")
    for _ in range(3):
        core.unbind("g-1")
        assert list(core.assigned()) == ["g-1"]
    core.unbind("g-1")
    assert list(core.assigned()) == ["other"]


def test_nodes_are_reserved_for_a_gang_that_is_being_overtaken():
    core = Led(TWO, gang_patience=10)
    core.runs("early", "a", 0)
    members = core.gang("g", 2)
    core.wait(1)
    core.pod("late")
    core.confirm("late")
    core.vanish("early")
    core.wait(10)
    core.pod("later")
    assert (sorted(core.held()), core.assigned()) == (members, {})
    core.vanish("late")
    assert list(core.assigned()) == members


def test_an_assignment_moves_only_to_room_that_is_nobody_elses():
    core = Led(TWO | {"c": "r"})
    core.pod("p")
    core.pod("q")
    key = core.key("Pod", "p")
    assert assignments.equally_good(core.state, core.state.objects[key], "abc") == ["a", "c"]
    with pytest.raises(Refused, match="b no longer has as good a place"):
        core.submit(Move(key, "Pod-p", pending_writes.attempt(core.view("p")), "b"))
    core.submit(Move(key, "Pod-p", pending_writes.attempt(core.view("p")), "c"))
    assert core.assigned() == {"p": "c", "q": "b"}
    assert core.holdings() == [("b", "gpu-0"), ("c", "gpu-0")]


def test_an_assignment_does_not_move_to_a_node_that_would_align_it_worse():
    core = Led(TWO, gpus=2)
    for node, zones in (("a", (0, 0)), ("b", (0, 1))):
        gpus = core.manifests["ResourceSlice", f"{node}-gpus"]
        for device, zone in zip(gpus["spec"]["devices"], zones, strict=True):
            device["attributes"]["resource.kubernetes.io/numaNode"] = {"int": zone}
        core.mirror(gpus)
    core.pod("p", 2)
    entry = core.state.objects[core.key("Pod", "p")]
    assert assignments.equally_good(core.state, entry, "ab") == ["a"]


def test_a_claim_that_is_late_is_named_only_after_a_while_and_then_with_its_cause():
    core = Led(TWO)
    core.mirror(objects.pod("p", "one-gpu"))
    assert core.key("Pod", "p") not in core.state.causes
    core.wait(5)
    assert "has yet to be made" in core.why("p")
    core.submit(ClaimRefused(core.key("Pod", "p"), "Pod-p", "exceeded quota: q"))
    assert core.why("p") == "Its claim own cannot be made: exceeded quota: q."


def extended(core):
    core.mirror(objects.device_class(extendedResourceName="example.com/gpu"))
    core.pod("p", 0, requests={"example.com/gpu": "1"})
    [claim] = core.all("ResourceClaim")
    return claim


def test_the_claim_for_an_extended_resource_keeps_its_device_when_the_cluster_makes_it():
    core = Led({"a": "r"})
    claim = extended(core)
    name = claim["metadata"]["name"]
    core.submit(Vanish(core.key("ResourceClaim", name), claim["metadata"]["uid"]))  # in a listing
    core.pod("rival")
    core.mirror(copy.deepcopy(claim) | {"status": {}}, core.manifests["Pod", "p"])
    assert core.get("ResourceClaim", name)["metadata"]["uid"] == f"ResourceClaim-{name}"
    assert (core.assigned(), core.view("p").claim_names) == ({"p": "a"}, [name])
    assert core.marked(pending_writes.CREATION, "ResourceClaim") == []


def test_the_claim_for_an_extended_resource_goes_with_its_assignment():
    core = Led({"a": "r"})
    extended(core)
    core.offer("p")
    assert (core.all("ResourceClaim"), core.view("p").claim_names) == ([], [])


def test_an_unused_claim_that_strands_its_pod_is_free_only_once_the_cluster_shows_that():
    core = Led(TWO)
    core.runs("busy", "a", requests={"cpu": "8"})
    core.mirror(allocated("own", "a"))
    core.pod("p", 0, claims=["own"], requests={"cpu": "1"})
    core.mirror(core.manifests["ResourceClaim", "own"])
    assert core.marked(pending_writes.DEALLOCATION, "ResourceClaim") == ["own"]
    assert (core.assigned(), core.holdings()) == ({}, [("a", "gpu-0")])
    core.mirror(objects.claim("own"))
    assert core.assigned() == {"p": "b"}


def group(core):
    entries = [{"name": "shared", "resourceClaimName": "shared"}]
    core.mirror(objects.claim("shared"), objects.pod_group("g", 2, resourceClaims=entries))
    for name in "pq":
        core.pod(name, 0, claims=["shared"], schedulingGroup={"podGroupName": "g"})


def test_a_pod_groups_claim_is_reserved_for_the_group_alone_and_its_status_is_kept():
    core = Led(TWO)
    group(core)
    [consumer] = core.get("ResourceClaim", "shared")["status"]["reservedFor"]
    assert (consumer["resource"], consumer["name"]) == ("podgroups", "g")
    core.mirror(core.manifests["PodGroup", "g"])
    assert core.get("PodGroup", "g")["status"]["conditions"][0]["status"] == "True"


@pytest.mark.parametrize("is_written", [False, True])
def test_a_pod_group_that_is_never_bound_gives_its_claim_up(is_written):
    core = Led(TWO)
    group(core)
    if is_written:
        core.mirror(
            objects.claim("shared") | {"status": core.get("ResourceClaim", "shared")["status"]}
        )
    core.offer("p")
    core.unbind("q")
    assert core.marked(pending_writes.DEALLOCATION, "ResourceClaim") == ["shared"] * is_written
    assert len(core.holdings()) == is_written


def test_a_users_annotation_cannot_stand_for_feedback():
    core, pod = Led({"a": "r"}), objects.pod("p", claims=["c"])
    pod["metadata"]["annotations"] = {FEEDBACK: '{"nowhere": true}'}
    core.mirror(objects.claim("c"), pod)
    assert core.assigned() == {"p": "a"}


def test_a_pod_that_was_vetoed_counts_as_placed_once_and_as_waiting_until_then(tmp_path):
    core = Led(TWO)
    core.pod("p")
    core.offer("p")
    core.wait(30)
    core.offer("p", "a")
    core.offer("p", "b")
    file = ledgers.write(tmp_path / "ledger", core.records)
    words = "replay", "--file", file, "--policy", "spread", "-o", "json"
    recorded = json.loads(ledgers.moorage(*words))["recorded"]
    assert (recorded["placed"], recorded["longestWaitSeconds"]) == (1, 30)
