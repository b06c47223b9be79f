"""Numeric tolerations, pods that are resized in place, and claims that strand their pod."""

import pytest

from moorage_objects.refusals import Refused
from tests.support import objects
from tests.support.core import Core


@pytest.mark.parametrize(
    ("operator", "bound", "value", "is_tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "10", "9", True),
        ("Lt", "-1", "0", False),
        ("Gt", "1", "007", False),
        ("Lt", "5", "", False),
    ],
)
def test_a_toleration_compares_numbers(operator, bound, value, is_tolerated):
    taints = [{"key": "sla", "value": value, "effect": "NoSchedule"}]
    tolerations = [{"key": "sla", "operator": operator, "value": bound}]
    core = Core(
        objects.node("a", spec={"taints": taints}), objects.pod("p", tolerations=tolerations)
    )
    assert (core.node_of("p") == "a") == is_tolerated


@pytest.mark.parametrize("bound", ["high", "+5", "05", str(2**63)])
def test_a_toleration_that_compares_needs_a_number(bound):
    with pytest.raises(Refused, match="must be a 64-bit whole number"):
        Core(objects.pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": bound}]))


def resized(asked, allocated, actual, reason=None):
    pod = objects.pod("resized", requests={"cpu": asked}, nodeName="a")
    container = {"name": "main", "allocatedResources": {"cpu": allocated}}
    container["resources"] = {"requests": {"cpu": actual}}
    conditions = (
        [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    )
    status = {"phase": "Running", "containerStatuses": [container], "conditions": conditions}
    return pod | {"status": status}


@pytest.mark.parametrize(
    ("pod", "free"),
    [
        (resized(2, 6, 6), 2),
        (resized(2, 2, 5), 3),
        (resized(7, 3, 3, "Deferred"), 1),
        (resized(64, 3, 3, "Infeasible"), 5),
    ],
)
def test_a_pod_that_is_being_resized_takes_the_most_that_it_has_or_may_get(pod, free):
    core = Core(objects.node("a", cpu="8"))
    core.load(pod)
    core.create(objects.pod("new", requests={"cpu": "8"}))
    assert f"needs 8; has {free} free" in core.why("new")


def test_a_waiting_pod_is_placed_when_another_has_shrunk():
    core = Core(objects.node("a", cpu="8"))
    core.load(resized(2, 6, 6))
    core.create(objects.pod("new", requests={"cpu": "4"}))
    assert core.node_of("new") is None
    core.update(resized(2, 2, 2), status=True)
    assert core.node_of("new") == "a"


def test_a_status_write_cannot_hide_a_pods_requests():
    core = Core(objects.node("a", cpu="8"), objects.pod("resized", requests={"cpu": "8"}))
    core.update(resized(8, 1, 1, "Infeasible"), status=True)
    core.create(objects.pod("new", requests={"cpu": "1"}))
    assert core.node_of("new") is None


def allocated(name, node, device="gpu-0", users=()):
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": node, "device": device}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    consumers = [{"resource": "pods", "name": each, "uid": each} for each in users]
    return objects.claim(name) | {"status": {"allocation": allocation, "reservedFor": consumers}}


def with_a_cordoned(*claims, gpus_on_b=1):
    core = Core(
        objects.device_class(),
        objects.template(),
        objects.gpus("a", 2),
        objects.gpus("b", gpus_on_b),
    )
    core.create(objects.node("a", spec={"unschedulable": True}))
    for claim in claims:
        core.load(claim)
    return core


def test_an_unused_claim_on_a_node_that_its_pod_cannot_use_is_allocated_anew():
    core = with_a_cordoned(allocated("c", "a"))
    core.create(objects.pod("p", claims=["c"]))
    assert core.node_of("p") == "b"
    assert objects.held(core.all("ResourceClaim")) == [("b", "gpu-0")]


def test_a_claim_that_another_pod_uses_is_left_alone():
    core = with_a_cordoned(allocated("c", "a", users=["other"]))
    core.create(objects.pod("p", claims=["c"]))
    assert core.node_of("p") is None


def test_a_claim_that_a_running_pod_names_is_left_alone_though_it_is_not_reserved():
    core = with_a_cordoned(allocated("c", "a"))
    core.load(objects.pod("running", claims=["c"], nodeName="a") | {"status": {"phase": "Running"}})
    core.create(objects.pod("p", claims=["c"]))
    assert core.node_of("p") is None
    assert objects.held(core.all("ResourceClaim")) == [("a", "gpu-0")]


def test_a_claim_whose_status_is_not_understood_is_left_alone():
    claim = allocated("c", "a")
    claim["metadata"]["annotations"] = {"moorage.dev/unsupported": "status.reservedForGroups"}
    core = with_a_cordoned(claim)
    core.create(objects.pod("p", claims=["c"]))
    assert objects.held(core.all("ResourceClaim")) == [("a", "gpu-0")]


def test_a_stranding_claim_is_named_and_kept_until_freeing_it_helps():
    core = with_a_cordoned(allocated("c", "a"))
    core.create(objects.pod("busy", "one-gpu"))
    core.create(objects.pod("p", claims=["c"]))
    assert "Claim c is allocated on a, and no pod uses it" in core.why("p")
    assert ("a", "gpu-0") in objects.held(core.all("ResourceClaim"))
    core.delete("Pod", "busy")
    assert core.node_of("p") == "b"


def test_a_stranded_pod_may_preempt_elsewhere():
    core = with_a_cordoned(allocated("c", "a"))
    core.create(objects.pod("low", "one-gpu"))
    core.create(objects.pod("p", claims=["c"], priority=9))
    assert (core.get("Pod", "low"), core.node_of("p")) == (None, "b")


def test_only_the_claim_that_is_in_the_way_is_deallocated():
    core = with_a_cordoned(allocated("far", "a"), allocated("near", "b", "gpu-2"), gpus_on_b=3)
    core.create(objects.pod("p", "one-gpu", claims=["near", "far"]))
    assert core.node_of("p") == "b"
    assert objects.held([core.get("ResourceClaim", "near")]) == [("b", "gpu-2")]


def test_a_gang_is_not_stranded_by_a_members_unused_claim():
    core = with_a_cordoned(allocated("c", "a"), gpus_on_b=2)
    core.create(objects.member("w-0", "g", 2, claims=["c"]))
    core.create(objects.member("w-1", "g", 2, "one-gpu"))
    assert (core.node_of("w-0"), core.node_of("w-1")) == ("b", "b")
