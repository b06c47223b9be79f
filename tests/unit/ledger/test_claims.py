"""A claim's life, and the choice of node."""

import pytest

from moorage_objects.refusals import Refused
from moorage_schemas.commands import Explain
from moorage_schemas.events import ClaimAllocated, PodPlaced, PodWaiting
from tests.support import objects
from tests.support.core import Core


def fleet(gpus=2):
    return Core(objects.device_class(), objects.gpus("node-1", gpus), objects.template())


def held(core):
    return [device for _, device in objects.held(core.all("ResourceClaim"))]


def test_a_pods_claims_and_node_are_one_decision():
    core = fleet()
    core.create(objects.claim("named"))
    core.create(objects.pod("p", "one-gpu", ["named"]))
    kinds = [type(event) for event in core.records[-1].events]
    assert (kinds.count(ClaimAllocated), kinds[-1]) == (2, PodPlaced)
    assert core.records[-1].command.cause == core.records[-2].command.id


def test_a_pod_gets_all_of_its_claims_or_none():
    core = fleet()
    core.create(objects.claim("two", count=2))
    core.create(objects.pod("p", "one-gpu", ["two"]))
    assert (core.node_of("p"), held(core)) == (None, [])


def test_a_generated_claim_belongs_to_its_pod_and_goes_with_it():
    core = fleet()
    template = objects.template("labelled")
    template["spec"]["metadata"] = {"labels": {"team": "a"}}
    core.create(template)
    core.create(objects.pod("p" * 200, "labelled"))
    (claim,), pod = core.all("ResourceClaim"), core.get("Pod", "p" * 200)
    meta = claim["metadata"]
    assert pod["status"]["resourceClaimStatuses"] == [
        {"name": "own", "resourceClaimName": meta["name"]}
    ]
    assert (meta["labels"], meta["ownerReferences"][0]["uid"]) == (
        {"team": "a"},
        pod["metadata"]["uid"],
    )
    assert len(meta["name"]) <= 63
    core.delete("Pod", "p" * 200)
    assert core.all("ResourceClaim") == []


def test_a_shared_claim_is_released_with_its_last_consumer():
    core = fleet()
    for manifest in (
        objects.claim("shared"),
        *(objects.pod(name, claims=["shared"]) for name in "ab"),
    ):
        core.create(manifest)
    assert [
        each["name"] for each in core.get("ResourceClaim", "shared")["status"]["reservedFor"]
    ] == ["a", "b"]
    core.delete("Pod", "a")
    assert held(core) == ["gpu-0"]
    core.finish("b")
    released = core.get("ResourceClaim", "shared")
    assert (released["status"], released["metadata"].get("finalizers")) == ({}, None)


def test_a_finished_pod_holds_nothing_and_cannot_start_again():
    core = Core(
        objects.device_class(),
        objects.node("node-1", cpu="1"),
        objects.gpus("node-1", 1),
        objects.template(),
    )
    for name in "ab":
        core.create(objects.pod(name, "one-gpu", requests={"cpu": "1"}))
    core.finish("a", "Failed")
    assert (core.node_of("b"), len(core.all("ResourceClaim"))) == ("node-1", 1)
    with pytest.raises(Refused, match="cannot start again"):
        core.finish("a", "Running")


def test_a_claim_in_use_outlives_its_deletion_and_takes_no_new_pod():
    core = fleet()
    core.create(objects.claim("busy"))
    core.create(objects.pod("user", claims=["busy"]))
    core.delete("ResourceClaim", "busy")
    core.create(objects.pod("late", claims=["busy"]))
    assert (held(core), core.why("late")) == (
        ["gpu-0"],
        "ResourceClaim default/busy is being deleted.",
    )
    core.delete("Pod", "user")
    assert core.why("late") == "There is no ResourceClaim default/busy."


def test_replacing_a_claim_in_use_does_not_lift_its_protection():
    core = fleet()
    core.create(objects.claim("busy"))
    core.create(objects.pod("user", claims=["busy"]))
    core.update(objects.claim("busy"))
    core.delete("ResourceClaim", "busy")
    assert held(core) == ["gpu-0"]


@pytest.mark.parametrize("event", ["taint", "withdrawal", "forged node"])
def test_a_pod_that_awaits_binding_conditions_keeps_to_devices_that_are_still_there(event):
    gpus = objects.gpus("node-1", 1)
    gpus["spec"]["devices"][0] |= {
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Lost"],
    }
    core = Core(objects.device_class(), gpus, objects.template(), objects.pod("p", "one-gpu"))
    assert held(core) == ["gpu-0"]
    if event == "taint":
        spec = {"deviceSelector": {}, "taint": {"key": "broken", "effect": "NoExecute"}}
        core.create(objects.manifest("DeviceTaintRule", "rule", spec=spec))
    elif event == "withdrawal":
        core.create(objects.node("node-1"))
        core.delete("ResourceSlice", "node-1-gpus")
    else:
        core.update(
            core.get("Pod", "p") | {"status": {"nominatedNodeName": "elsewhere"}}, status=True
        )
    kept = ("node-1", ["gpu-0"]) if event == "forged node" else (None, [])
    assert (core.get("Pod", "p")["status"].get("nominatedNodeName"), held(core)) == kept


def test_a_claim_takes_256_consumers_and_the_next_waits_for_a_seat():
    core = fleet()
    core.create(objects.claim("popular"))
    for number in range(257):
        core.create(objects.pod(f"p{number}", claims=["popular"]))
    assert core.node_of("p256") is None
    core.delete("Pod", "p7")
    assert core.node_of("p256") == "node-1"


def test_configuration_is_copied_class_first():
    def opaque(origin):
        return {"opaque": {"driver": objects.DRIVER, "parameters": {"from": origin}}}

    core = Core(objects.device_class(config=[opaque("class")]), objects.gpus("node-1", 1))
    core.create(objects.claim("c", config=[opaque("claim")]))
    core.create(objects.pod("p", claims=["c"]))
    assert core.get("ResourceClaim", "c")["status"]["allocation"]["devices"]["config"] == [
        {"source": "FromClass", "requests": ["gpu"], **opaque("class")},
        {"source": "FromClaim", **opaque("claim")},
    ]


@pytest.mark.parametrize("last", range(3))
def test_a_pod_is_placed_whichever_of_its_needs_arrives_last(last):
    needs = [objects.device_class(), objects.gpus("node-1", 1), objects.template()]
    core = Core(objects.pod("p", "one-gpu"), *needs[:last], *needs[last + 1 :])
    assert core.node_of("p") is None
    core.create(needs[last])
    assert core.node_of("p") == "node-1"


def test_freed_room_goes_to_the_oldest_pod_and_only_the_head_of_the_line_is_tried(monkeypatch):
    core = fleet(gpus=1)
    for number in range(50):
        core.create(objects.pod(f"p{number}", "one-gpu"))
    tried, place = [], core.state.placer.place
    monkeypatch.setattr(
        core.state.placer,
        "place",
        lambda pod, *a, **k: tried.append(pod.metadata.name) or place(pod, *a, **k),
    )
    core.delete("Pod", "p0")
    assert (core.node_of("p1"), tried) == ("node-1", ["p1", "p2"])


def test_a_wait_is_recorded_when_its_cause_changes_and_explained_afresh_on_request():
    core = fleet(gpus=3)
    core.create(objects.template("three", 3))
    for manifest in (
        objects.pod("a", "one-gpu"),
        objects.pod("b", "one-gpu"),
        objects.pod("big", "three"),
    ):
        core.create(manifest)
    core.delete("Pod", "a")
    assert sum(isinstance(e, PodWaiting) for record in core.records for e in record.events) == 1
    assert "has 1 free" in core.why("big")
    assert b"has 2 free" in bytes(core.submit(Explain(core.key("Pod", "big"))).object)


def test_a_status_write_can_neither_allocate_nor_take_devices_from_a_pod():
    core = fleet()
    for manifest in (
        objects.claim("used"),
        objects.claim("idle"),
        objects.pod("p", claims=["used"]),
    ):
        core.create(manifest)
    used = core.get("ResourceClaim", "used")
    with pytest.raises(Refused, match="only the allocator allocates"):
        core.update(objects.claim("idle") | {"status": used["status"]}, status=True)
    with pytest.raises(Refused, match="pod p is using the devices"):
        core.update(used | {"status": {}}, status=True)
    core.update(core.get("Pod", "p") | {"status": {}}, status=True)
    assert core.node_of("p") == "node-1"


def affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
        }
    }


@pytest.mark.parametrize(
    ("spec", "node"),
    [
        ({"nodeSelector": {"size": "2"}}, "small"),
        ({"affinity": affinity("size", "Gt", "2")}, "large"),
        ({"requests": {"cpu": "2001m"}}, "large"),
        ({"requests": {"cpu": "9"}}, None),
        (
            {"requests": {"cpu": "9"}, "tolerations": [{"key": "lab", "operator": "Exists"}]},
            "tainted",
        ),
        ({"nodeName": "cordoned"}, "cordoned"),
        ({"nodeName": "small", "requests": {"cpu": "3"}}, None),
        ({"nodeName": "nowhere"}, None),
        ({"requests": {"example.com/dongle": "1"}}, None),
        ({"initContainers": [{"name": "i", "resources": {"limits": {"cpu": "3"}}}]}, "large"),
        ({"schedulingGates": [{"name": "later"}]}, None),
    ],
)
def test_the_node_is_chosen_within_the_pods_rules(spec, node):
    down = objects.node("down", cpu="64")
    down["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    core = Core(
        down,
        objects.node("cordoned", spec={"unschedulable": True}, cpu="64"),
        objects.node(
            "tainted", spec={"taints": [{"key": "lab", "effect": "NoSchedule"}]}, cpu="64"
        ),
        objects.node("small", {"size": "2"}, cpu="2"),
        objects.node("large", {"size": "8"}, cpu="8"),
        objects.pod("p", **spec),
    )
    assert core.node_of("p") == node
