"""What the ledger does around the solver: extended resources, binding conditions, eviction."""

import pytest

from moorage_ledger.state.state import State, evolve
from tests.support.core import Core
from tests.support.objects import (
    DRIVER,
    claim,
    device_class,
    gpus,
    held,
    manifest,
    node,
    pod,
    template,
)

RESOURCE = "example.com/gpu"


def wanting(name, *counts, init=()):
    def containers(prefix, amounts):
        return [
            {
                "name": f"{prefix}{i}",
                "image": "example",
                "resources": {"limits": {RESOURCE: str(n)}},
            }
            for i, n in enumerate(amounts)
        ]

    return pod(name, containers=containers("main", counts), initContainers=containers("init", init))


def test_an_extended_resource_gets_a_claim_that_ends_with_the_pod():
    core = Core(device_class(extendedResourceName=RESOURCE), gpus("n", 4))
    core.create(wanting("p", 1, 2, init=[4]))
    (made,) = core.all("ResourceClaim")
    status = core.get("Pod", "p")["status"]["extendedResourceClaimStatus"]
    assert status["resourceClaimName"] == made["metadata"]["name"]
    assert made["metadata"]["annotations"] == {
        "resource.kubernetes.io/extended-resource-claim": "true"
    }
    counts = {r["name"]: r["exactly"]["count"] for r in made["spec"]["devices"]["requests"]}
    given = {"init0": 0, "main0": 0, "main1": 0}
    for mapping in status["requestMappings"]:
        given[mapping["containerName"]] += counts[mapping["requestName"]]
    assert given == {"init0": 4, "main0": 1, "main1": 2}
    assert len(held([made])) == 4

    core.create(wanting("next", 1))
    assert core.node_of("next") is None
    core.finish("p")
    assert core.node_of("next") == "n"
    assert len(core.all("ResourceClaim")) == 1


def test_a_node_with_a_device_plugin_serves_the_resource_itself():
    core = Core(device_class(extendedResourceName=RESOURCE), node("plugin", **{RESOURCE: "1"}))
    core.create(wanting("first", 1))
    assert (core.node_of("first"), core.all("ResourceClaim")) == ("plugin", [])
    core.create(wanting("second", 1))
    assert f"not enough {RESOURCE}" in core.why("second")
    core.create(gpus("dra", 1))
    assert core.node_of("second") == "dra"


def attachable(count=1):
    published = gpus("n", count)
    published["spec"]["devices"][0] |= {
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Broken"],
    }
    return published


def report(core, name, condition):
    document = core.get("ResourceClaim", name)
    stated = {"type": condition, "status": "True", "reason": "Seen", "message": ""}
    stated["lastTransitionTime"] = "2027-01-15T08:00:00Z"
    device = {"driver": DRIVER, "pool": "n", "device": "gpu-0", "conditions": [stated]}
    document["status"]["devices"] = [device]
    core.update(document, status=True)


@pytest.fixture
def binding():
    core = Core(device_class(), node("n", cpu="2"), attachable(), claim("c"))
    core.create(pod("p", claims=["c"], requests={"cpu": "2"}))
    return core


def explanations(core):
    return [getattr(event, "explanation", "") for each in core.records for event in each.events]


def test_a_pod_keeps_its_room_and_waits_until_its_device_is_ready(binding):
    assert binding.node_of("p") is None
    assert "waits for device gpu-0 of claim c to report Attached" in binding.why("p")
    assert held(binding.all("ResourceClaim")) == [("n", "gpu-0")]
    binding.create(pod("other", requests={"cpu": "1"}))
    assert "not enough cpu" in binding.why("other")
    report(binding, "c", "Attached")
    assert binding.node_of("p") == "n"
    assert "nominatedNodeName" not in binding.get("Pod", "p")["status"]

    replayed = State()
    for record in binding.records:
        evolve(replayed, record)
    assert replayed.fleet.nodes["n"].requested == binding.state.fleet.nodes["n"].requested


@pytest.mark.parametrize("ending", ["reports Broken", "did not report Attached within 10 minutes"])
def test_a_device_that_fails_or_is_late_is_released_and_the_pod_tried_again(binding, ending):
    binding.create(pod("sharer", claims=["c"]))
    binding.update(attachable(2))
    binding.wait(599)
    assert not any("released" in each for each in explanations(binding))
    if "Broken" in ending:
        report(binding, "c", "Broken")
    else:
        binding.wait(1)
    assert any(ending in each for each in explanations(binding))
    assert binding.node_of("p") == binding.node_of("sharer") == "n"
    assert held(binding.all("ResourceClaim")) == [
        ("n", "gpu-1")
    ]  # it has no conditions to wait for


def test_a_pod_that_is_deleted_while_it_waits_frees_its_room(binding):
    binding.create(pod("other", requests={"cpu": "1"}))
    binding.delete("Pod", "p")
    assert binding.node_of("other") == "n"
    assert held(binding.all("ResourceClaim")) == []


def rule(effect="NoExecute", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": "ill", "effect": effect}}
    return manifest("DeviceTaintRule", "rule", spec=spec)


@pytest.fixture
def tolerant():
    core = Core(device_class(), gpus("n", 3))
    exists = {"key": "ill", "operator": "Exists", "effect": "NoExecute"}
    for name, given in (
        ("not", []),
        ("briefly", [exists | {"tolerationSeconds": 60}]),
        ("ever", [exists]),
    ):
        made = template(name)
        made["spec"]["spec"]["devices"]["requests"][0]["exactly"]["tolerations"] = given
        core.create(made)
        core.create(pod(name, name))
    return core


def pods(core):
    return [each["metadata"]["name"] for each in core.all("Pod")]


@pytest.mark.parametrize("source", ["rule", "slice"])
def test_no_execute_evicts_each_pod_when_its_toleration_ends(tolerant, source):
    tolerant.wait(1000)
    if source == "rule":
        tolerant.create(rule(driver=DRIVER))
    else:
        published = gpus("n", 3)
        for each in published["spec"]["devices"]:
            each["taints"] = [{"key": "ill", "effect": "NoExecute"}]
        tolerant.update(published)
    assert pods(tolerant) == ["briefly", "ever"]
    assert f"Evicted: device {DRIVER}/n/gpu-0 has the NoExecute taint ill." in explanations(
        tolerant
    )
    tolerant.wait(59)
    assert pods(tolerant) == ["briefly", "ever"]
    tolerant.wait(1)
    assert pods(tolerant) == ["ever"]
    assert held(tolerant.all("ResourceClaim")) == [("n", "gpu-2")]


def test_a_taint_that_is_lifted_in_time_evicts_nobody(tolerant):
    tolerant.create(rule(device="gpu-1"))
    tolerant.wait(30)
    tolerant.delete("DeviceTaintRule", "rule")
    tolerant.wait(60)
    assert len(pods(tolerant)) == 3


@pytest.mark.parametrize("harmless", [rule("NoSchedule"), rule("None"), rule(pool="other")])
def test_other_taints_evict_nobody(tolerant, harmless):
    tolerant.create(harmless)
    assert len(pods(tolerant)) == 3


def test_a_rule_reaches_a_device_that_is_no_longer_published(tolerant):
    tolerant.delete("ResourceSlice", "n-gpus")
    tolerant.create(rule(pool="n"))
    assert pods(tolerant) == ["briefly", "ever"]
