"""Writes, deletion, and the ledger's own rules."""

import msgspec
import pytest

from moorage_ledger.cell import Cell
from moorage_ledger.decide import decide
from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Reply
from tests.support import objects
from tests.support.core import Core


def config_map(name, *owners, **metadata):
    references = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": "owner",
            "uid": uid,
            "blockOwnerDeletion": True,
        }
        for uid in owners
    ]
    return objects.manifest("ConfigMap", name, "default", ownerReferences=references, **metadata)


def add(core, name, *owners, **metadata):
    core.create(config_map(name, *owners, **metadata))
    return core.get("ConfigMap", name)["metadata"]["uid"]


def left(core):
    return [each["metadata"]["name"] for each in core.all("ConfigMap")]


def drop_finalizers(core, name):
    document = core.get("ConfigMap", name)
    document["metadata"]["finalizers"] = []
    core.update(document)


def test_an_update_of_an_old_version_conflicts_and_one_that_changes_nothing_is_not_recorded():
    core = Core(config_map("m"))
    first = core.get("ConfigMap", "m")
    assert isinstance(core.update(first), Reply)
    core.update(first | {"data": {"a": "1"}})
    with pytest.raises(Refused, match="has been modified"):
        core.update(first | {"data": {"a": "2"}})


def test_an_object_needs_a_living_namespace():
    core = Core(objects.manifest("Namespace", "team", finalizers=["example.com/hold"]))
    with pytest.raises(Refused, match='namespaces "none" not found'):
        core.create(objects.claim("c", namespace="none"))
    core.delete("Namespace", "team")
    with pytest.raises(Refused, match="being terminated"):
        core.create(objects.claim("c", namespace="team"))


def test_a_cascade_is_one_decision_for_each_object_and_waits_for_the_last_owner():
    core = Core()
    parent, other = add(core, "parent"), add(core, "other")
    add(core, "grandchild", add(core, "child", parent))
    add(core, "shared", parent, other)
    add(core, "stranger", "never-seen")
    before = len(core.records)
    core.delete("ConfigMap", "parent")
    assert (left(core), len(core.records) - before) == (["other", "shared", "stranger"], 3)
    core.delete("ConfigMap", "other")
    assert (left(core), core.state.gone) == (["stranger"], set())


def test_foreground_deletion_ends_after_the_dependants():
    core = Core()
    add(
        core, "grandchild", add(core, "child", add(core, "parent")), finalizers=["example.com/hold"]
    )
    core.delete("ConfigMap", "parent", propagation="Foreground")
    assert left(core) == ["parent", "child", "grandchild"]
    drop_finalizers(core, "grandchild")
    assert left(core) == []


def test_a_pod_deleted_in_the_foreground_does_not_wait_for_the_claim_that_waits_for_it():
    core = Core(
        objects.device_class(),
        objects.gpus("node-1", 1),
        objects.template(),
        objects.pod("p", "one-gpu"),
    )
    core.delete("Pod", "p", propagation="Foreground")
    assert core.all("Pod") == core.all("ResourceClaim") == []


def test_orphans_stay_without_their_owner():
    core = Core()
    add(core, "child", add(core, "parent"))
    core.delete("ConfigMap", "parent", propagation="Orphan")
    assert left(core) == ["child"]
    assert "ownerReferences" not in core.get("ConfigMap", "child")["metadata"]


def test_a_posted_event_expires_after_an_hour():
    core = Core(objects.manifest("Event", "seen", "default"))
    core.wait(3599)
    assert core.all("Event")
    core.wait(1)
    assert not core.all("Event")


def busy_core():
    core = Core(objects.device_class(), objects.gpus("node-1", 2), objects.template())
    for name in "abcd":
        core.create(objects.pod(name, "one-gpu"))
    core.delete("Pod", "a")
    core.finish("b")
    return core


def test_every_decision_comes_out_the_same_from_the_ledger_alone():
    core, state = busy_core(), State()
    for stored in map(msgspec.json.encode, core.records):
        record = msgspec.json.decode(stored, type=type(core.records[0]))
        assert msgspec.json.encode(decide(state, record.command, record.time).outcome) == stored
        evolve(state, record)
    assert state.objects == core.state.objects


def test_a_leader_that_takes_over_at_any_point_finishes_what_was_begun():
    core = busy_core()
    last_command = max(i for i, record in enumerate(core.records) if not record.command.cause)
    for cut in range(last_command + 1, len(core.records)):
        state = State()
        for record in core.records[:cut]:
            evolve(state, record)
        Cell(state).settle(core.time)
        assert state.objects.keys() == core.state.objects.keys()
        assert state.objects[core.key("Pod", "d")].view.placed


def test_a_gap_in_the_ledger_stops_the_fold():
    records, state = busy_core().records, State()
    evolve(state, records[0])
    with pytest.raises(BrokenLedger, match="follows"):
        evolve(state, records[2])


def test_a_command_takes_effect_once():
    core = Core()
    command = core.create(config_map("m")).command
    core.delete("ConfigMap", "m")
    assert core.cell.submit(command, core.time) is None
    assert left(core) == []


def test_a_decision_over_16_mib_is_refused_before_it_is_applied():
    core = Core(objects.device_class(), objects.gpus("node-1", 1))
    template = objects.template("heavy")
    template["spec"]["metadata"] = {"annotations": {"note": "x" * 250_000}}
    core.create(template)
    entries = [{"name": f"c{n}", "resourceClaimTemplateName": "heavy"} for n in range(70)]
    core.create(objects.pod("p", resourceClaims=entries))
    assert core.all("ResourceClaim") == []
    assert "16 MiB" in core.why("p")


def test_a_pod_that_the_allocator_fails_on_is_told_and_tried_again(monkeypatch):
    core = Core(objects.node("node-1"))
    core.create(objects.pod("p"), settle=False)
    with monkeypatch.context() as broken:
        broken.setattr(core.state.placer, "place", lambda *_, **__: 1 / 0)
        command = core.cell.follow_up("follow-up", core.time)
        core.cell.apply(command, decide(core.state, command, core.time))
    assert "ZeroDivisionError" in core.why("p")
    core.create(objects.node("node-2"))
    assert core.node_of("p") == "node-1"
