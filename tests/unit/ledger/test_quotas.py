"""What a quota lets a namespace hold."""

import msgspec
import pytest

from moorage_ledger.state.state import State, evolve
from moorage_schemas.quota import ResourceQuota
from tests.support import objects
from tests.support.core import Core
from tests.support.quotas import GPUS, allowed, pod_group, quota

SMALL = "small.deviceclass.resource.k8s.io/devices"


def fleet(*more):
    node = objects.node("a", cpu="8")
    node["status"]["qosResources"] = {
        "containerQoSResources": [allowed("rdt", gold=0, bronze=0), allowed("blockio", slow=0)],
        "podQoSResources": [allowed("net", fast=0)],
    }
    classes = objects.device_class(extendedResourceName="a.io/gpu"), objects.device_class("small")
    return Core(*classes, node, objects.gpus("a", 8), objects.template(), *more)


def used(core, name="team"):
    return core.get("ResourceQuota", name)["status"]["used"]


def asking(core, name, *requests):
    """A pod with a claim of its own name."""
    named = [{"name": f"r{index}", **each} for index, each in enumerate(requests)]
    core.create(objects.claim(name, requests=named))
    core.create(objects.pod(name, claims=[name]))


def first_of(**counts):
    subs = [{"name": n, "deviceClassName": n, "count": count} for n, count in counts.items()]
    return {"firstAvailable": subs}


def in_classes(name, containers=1, **classes):
    pod = objects.pod(name, qosResources=[{"name": r, "class": c} for r, c in classes.items()])
    pod["spec"]["containers"] = [{"name": f"c{index}"} for index in range(containers)]
    return pod


@pytest.mark.parametrize("relief", ["an end", "a raise", "no quota"])
def test_a_pod_over_quota_waits_until_there_is_room_in_it(relief):
    core = fleet(quota(gpus=2), *(objects.pod(name, "one-gpu") for name in "pqr"))
    assert [core.node_of(name) for name in "pqr"] == ["a", "a", None]
    assert f"ResourceQuota team: {GPUS}" in core.why("r")
    assert "asks for 1 device, and the namespace uses 2 of 2" in core.why("r")
    assert core.state.categories[core.key("Pod", "r")] == "quota"
    assert used(core) == {GPUS: "2"}
    if relief == "an end":
        core.finish("p")
    elif relief == "a raise":
        core.update(quota(gpus=3))
        assert used(core) == {GPUS: "3"}
    else:
        core.delete("ResourceQuota", "team")
    assert core.node_of("r") == "a"


def test_a_pod_over_quota_holds_up_no_other_namespace_and_no_smaller_pod():
    other = objects.manifest("Namespace", "other"), objects.template(count=2, namespace="other")
    core = fleet(*other, objects.template("two", 2), objects.template("three", 3))
    core.create(quota(gpus=3))
    for name, template in (("p", "two"), ("q", "three"), ("r", "two")):
        core.create(objects.pod(name, template))
    core.create(objects.pod("s", "one-gpu", namespace="other"))
    assert core.get("Pod", "s", "other")["spec"]["nodeName"] == "a"
    core.update(quota(gpus=4))
    assert [core.node_of(name) for name in "pqr"] == ["a", None, "a"]


def test_a_late_quota_counts_what_is_held_and_takes_nothing_away():
    core = fleet(objects.claim("shared", 3), objects.pod("p", claims=["shared"]), quota(gpus=1))
    core.create(objects.pod("sharer", claims=["shared"]))
    core.create(objects.pod("small", "one-gpu"))
    assert [core.node_of(name) for name in ("p", "sharer", "small")] == ["a", "a", None]
    assert used(core) == {GPUS: "3"}


def test_every_quota_of_a_namespace_applies_except_a_scoped_one():
    core = fleet(quota("a", gpus=5), quota("b", gpus=1), quota("c", gpus=0, scopes=["BestEffort"]))
    for name in "pq":
        core.create(objects.pod(name, "one-gpu"))
    assert core.node_of("p") == "a"
    assert "ResourceQuota b" in core.why("q")
    assert core.get("ResourceQuota", "c")["status"] == {}


def test_alternatives_are_charged_as_chosen_and_give_way_to_the_quota():
    core = fleet(quota(hard={GPUS: 3, SMALL: 3}))
    asking(core, "p", first_of(gpu=2, small=1))
    assert used(core) == {GPUS: "2", SMALL: "0"}
    asking(core, "q", first_of(gpu=2, small=1))
    assert used(core) == {GPUS: "2", SMALL: "1"}
    asking(core, "both", first_of(gpu=1, small=1), first_of(gpu=1, small=1))
    assert used(core) == {GPUS: "3", SMALL: "2"}
    asking(core, "neither", first_of(gpu=1, small=2))
    assert "ResourceQuota team" in core.why("neither")


def test_all_devices_and_extended_resources_count_as_many_as_they_take():
    core = fleet(quota(gpus=7))
    asking(core, "all", {"exactly": {"deviceClassName": "gpu", "allocationMode": "All"}})
    assert "asks for 8 devices" in core.why("all")
    for name in "pq":
        core.create(objects.pod(name, requests={"a.io/gpu": "4"}))
    assert "asks for 4 devices, and the namespace uses 4 of 7" in core.why("q")


def test_a_gang_is_within_the_quota_as_a_whole_or_holds_nothing():
    core = fleet(quota(gpus=2), pod_group(size=3))
    for name in "pqr":
        core.create(objects.pod(name, "one-gpu", schedulingGroup={"podGroupName": "group"}))
    assert used(core) == {GPUS: "0"}
    assert "ResourceQuota team" in core.why("r")
    core.update(quota(gpus=3))
    assert used(core) == {GPUS: "3"}


def test_only_the_listed_classes_of_a_listed_qos_resource_may_be_used_and_only_so_often():
    limits = {"container": [allowed("k8s.io/rdt", bronze=3)], "pod": [allowed("net", fast=1)]}
    core = fleet(quota(qosResources=limits))
    core.create(in_classes("gold", rdt="gold"))
    core.create(in_classes("first", 2, rdt="bronze", net="fast", blockio="slow"))
    core.create(in_classes("wide", 2, rdt="bronze"))
    core.create(in_classes("fast", net="fast"))
    assert "not allow class gold of QoS resource k8s.io/rdt. It allows bronze." in core.why("gold")
    assert "2 containers, and the namespace uses 2 of 3" in core.why("wide")
    assert "1 pod, and the namespace uses 1 of 1" in core.why("fast")
    assert core.get("ResourceQuota", "team")["status"] == {
        "qosResources": limits,
        "qosResourcesUsage": limits | {"container": [allowed("k8s.io/rdt", bronze=2)]},
    }
    core.finish("first")
    assert [core.node_of(name) for name in ("gold", "wide", "fast")] == [None, "a", "a"]


def test_the_status_is_the_allocators_alone():
    forged = quota(hard={GPUS: 1, "pods": 9}) | {"status": {"used": {GPUS: "7Ki"}}}
    core = fleet()
    core.load(forged)
    core.update(forged, status=True)
    assert core.get("ResourceQuota", "team")["status"] == {"hard": {GPUS: "1"}, "used": {GPUS: "0"}}
    assert b"7Ki" not in msgspec.json.encode([record.events for record in core.records])


def test_a_long_fold_counts_the_same():
    core = fleet(objects.pod("gone", "one-gpu"), objects.pod("p", "one-gpu"), quota(gpus=5))
    core.delete("Pod", "gone")
    core.create(objects.pod("q", "one-gpu"))
    with (state := State()).catching_up():
        for record in core.records:
            evolve(state, record)
    view = msgspec.convert(core.get("ResourceQuota", "team"), ResourceQuota)
    assert state.fleet.quotas.status_of(view).used == {GPUS: "2"}
