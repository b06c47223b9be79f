"""Compatibility groups, derived attributes, skipped node operations and a node's own resources."""

import copy
from random import Random

import pytest

from moorage_objects.refusals import Refused
from tests.support import objects
from tests.support.core import Core
from tests.unit.solver import small_nodes

FEATURE = "DRAOptionalNodeOperations"


def gpus(node, *devices, **spec):
    manifest = objects.gpus(node, 0)
    named = [{"name": f"gpu-{index}"} | device for index, device in enumerate(devices)]
    manifest["spec"] |= {"devices": named, **spec}
    return manifest


def claim(name, *alternatives, constraints=()):
    asks = [{"deviceClassName": "gpu"} | each for each in alternatives]
    request = {"exactly": asks[0]}
    if len(asks) > 1:
        request = {"firstAvailable": [ask | {"name": f"a{i}"} for i, ask in enumerate(asks)]}
    devices = {"requests": [{"name": "gpu", **request}], "constraints": list(constraints)}
    return objects.manifest("ResourceClaim", name, "default", {"devices": devices})


def user(name, *claims, **more):
    pod = objects.pod(name, claims=claims, **more)
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": each} for each in claims]
    return pod


def results(core, name):
    return core.get("ResourceClaim", name)["status"]["allocation"]["devices"]["results"]


@pytest.mark.parametrize("policy", ["pack", "spread", "first-fit"])
def test_small_nodes_get_a_valid_choice_exactly_when_one_exists(policy):
    outcomes = []
    for seed in range(200):
        devices, cpus, asked = case = small_nodes.case(Random(f"{policy} {seed}"))
        core = Core(*copy.deepcopy(small_nodes.manifests(*case)), policy=policy)
        outcomes.append(is_placed := core.node_of("p") is not None)
        assert is_placed == small_nodes.can_be_met(*case), (seed, core.why("p"))
        assert "ndecided" not in core.why("p")
        if is_placed:
            named = {each["name"]: each for each in (*devices, *asked["requests"])}
            picks = [(named[r["request"]], named[r["device"]]) for r in results(core, "c")]
            assert small_nodes.is_valid(picks, cpus, asked), seed
    assert 50 < sum(outcomes) < 150


def test_a_partition_waits_until_those_of_another_compatibility_group_have_gone():
    def partition(group):
        use = {"counterSet": "card", "counters": {"slots": {"value": "1"}}}
        use["compatibilityGroups"] = [group]
        return {"attributes": {"mode": {"string": group}}, "consumesCounters": [use]}

    def of(mode):
        text = f'device.attributes["{objects.DRIVER}"].mode == "{mode}"'
        return {"selectors": [{"cel": {"expression": text}}]}

    card = [{"name": "card", "counters": {"slots": {"value": "8"}}}]
    core = Core(
        objects.device_class(), gpus("a", *map(partition, ["mig", "vgpu"]), sharedCounters=card)
    )
    for each in (claim("m", of("mig")), claim("v", of("vgpu")), user("m", "m"), user("v", "v")):
        core.create(each)
    assert "share no compatibility group" in core.why("v")
    assert "Held by pod default/m" in core.why("v")
    core.delete("Pod", "m")
    assert core.node_of("v") == "a"


def test_a_derived_attribute_that_fails_on_a_candidate_is_named():
    derived = [
        {"name": "example.com/x", "expression": f'device.attributes["{objects.DRIVER}"].nil'}
    ]
    asked = claim(
        "c", {"derivedAttributes": derived}, constraints=[{"matchAttribute": "example.com/x"}]
    )
    core = Core(objects.device_class(), objects.gpus("a", 1), asked, user("p", "c"))
    assert "the derived attribute example.com/x fails: no such key: nil" in core.why("p")


def test_two_shares_of_a_device_are_distinct_if_their_requests_derive_different_values():
    def request(name):
        derived = [{"name": "example.com/x", "expression": f'"{name}"'}]
        return {"name": name, "exactly": {"deviceClassName": "gpu", "derivedAttributes": derived}}

    asked = claim("c", {}, constraints=[{"distinctAttribute": "example.com/x"}])
    asked["spec"]["devices"]["requests"] = [request("one"), request("other")]
    shareable = gpus("a", {"allowMultipleAllocations": True})
    assert Core(objects.device_class(), shareable, asked, user("p", "c")).node_of("p") == "a"


def test_a_derived_attribute_reads_each_nodes_own_serial_numbers():
    def node(name, *serials):
        return gpus(name, *({"attributes": {"serial": {"string": each}}} for each in serials))

    batch = f'device.attributes["{objects.DRIVER}"].serial.substring(0, 1)'
    ask = {"count": 2, "derivedAttributes": [{"name": "example.com/batch", "expression": batch}]}
    asked = claim("c", ask, constraints=[{"matchAttribute": "example.com/batch"}])
    core = Core(
        objects.device_class(), node("a", "x1", "y2"), node("b", "z3", "z4"), asked, user("p", "c")
    )
    assert core.node_of("p") == "b"


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ({"name": "example.com/other", "expression": "1"}, "must be the attribute of a constraint"),
        ({"name": "example.com/x", "expression": "1.5"}, "must evaluate to a string"),
        ({"name": "example.com/x"}, "expression: Required value"),
    ],
)
def test_a_derived_attribute_that_could_not_work_is_refused(attribute, cause):
    asked = claim(
        "c", {"derivedAttributes": [attribute]}, constraints=[{"matchAttribute": "example.com/x"}]
    )
    with pytest.raises(Refused, match=cause):
        Core(asked)


def test_devices_that_skip_node_operations_need_a_node_that_declares_it():
    core = Core(objects.device_class(), objects.node("a"), gpus("a", {}, skipNodeOperations=["*"]))
    core.create(claim("c", {}))
    core.create(user("p", "c"))
    assert f"no declared feature {FEATURE}" in core.why("p")
    core.update(core.get("Node", "a") | {"status": {"declaredFeatures": [FEATURE]}}, status=True)
    assert core.node_of("p") == "a"
    assert results(core, "c")[0]["skipNodeOperations"] == ["*"]


def test_an_allocated_claim_that_skips_node_operations_keeps_later_pods_off_other_nodes():
    able = objects.node("b") | {"status": {"declaredFeatures": [FEATURE]}}
    shared = gpus("fabric", {}, skipNodeOperations=["*"], allNodes=True, nodeName=None)
    core = Core(
        objects.device_class(), objects.node("a"), able, shared, claim("c", {}), policy="first-fit"
    )
    for name in ("first", "second"):
        core.create(user(name, "c"))
        assert core.node_of(name) == "b"


def cpu_pool(size="8", multiplier="1"):
    mapping = {"capacityKey": "cores", "capacityMultiplier": multiplier}
    return {
        "allowMultipleAllocations": True,
        "capacity": {"cores": {"value": size}},
        "nodeAllocatableResources": {"cpu": {"mapping": mapping}},
    }


def cores(count):
    return {"capacity": {"requests": {"cores": str(count)}}}


def test_claimed_and_requested_cpus_keep_each_other_off_a_node():
    core = Core(objects.device_class(), objects.node("a", cpu="8"), gpus("a", cpu_pool("4", "2")))
    core.create(objects.pod("plain", requests={"cpu": "4"}))
    core.create(claim("c", cores(3)))
    core.create(user("p", "c"))
    assert "its devices need 6; has 4 free" in core.why("p")
    core.delete("Pod", "plain")
    assert core.get("Pod", "p")["status"]["nodeAllocatableResourceClaimStatuses"] == [
        {
            "resourceClaimName": "c",
            "containers": ["main"],
            "mapping": [{"name": "cpu", "quantity": "6"}],
        }
    ]
    core.create(objects.pod("plain", requests={"cpu": "4"}))
    assert "needs 4; has 2 free" in core.why("plain")
    core.finish("p")
    assert core.node_of("plain") == "a"


def test_of_like_nodes_a_claim_for_cpus_gets_the_one_that_has_them_free():
    core = Core(objects.device_class())
    for name in "abc":
        core.create(objects.node(name, cpu="8"))
        core.create(gpus(name, cpu_pool()))
    for name in "ac":
        core.create(objects.pod(name, requests={"cpu": "4"}, nodeName=name))
    core.create(claim("c", cores(6)))
    core.create(user("p", "c"))
    assert core.node_of("p") == "b"


def test_a_smaller_alternative_is_taken_where_the_node_lacks_the_cpus_for_the_first():
    core = Core(objects.device_class(), objects.node("a", cpu="4"), gpus("a", cpu_pool()))
    core.create(claim("c", cores(6), cores(3)))
    core.create(user("p", "c"))
    assert [each["request"] for each in results(core, "c")] == ["gpu/a1"]


def test_a_gang_is_not_placed_on_cpus_that_its_own_members_have_claimed():
    template = objects.manifest(
        "ResourceClaimTemplate", "t", "default", {"spec": claim("", cores(3))["spec"]}
    )
    core = Core(objects.device_class(), objects.node("a", cpu="5"), gpus("a", cpu_pool()), template)
    for name in ("w-0", "w-1"):
        core.create(objects.member(name, "g", 2, "t"))
    assert (core.node_of("w-0"), core.node_of("w-1")) == (None, None)


def test_an_urgent_pod_evicts_for_the_cpus_that_its_devices_take():
    core = Core(objects.device_class(), objects.node("a", cpu="8"), gpus("a", cpu_pool()))
    for each in (
        objects.pod("low", requests={"cpu": "4"}),
        claim("c", cores(6)),
        user("p", "c", priority=9),
    ):
        core.create(each)
    assert (core.get("Pod", "low"), core.node_of("p")) == (None, "a")


def test_a_claim_that_holds_a_nodes_cpus_serves_one_pod_at_a_time():
    core = Core(objects.device_class(), objects.node("a", cpu="8"), gpus("a", cpu_pool()))
    for each in (claim("c", cores(1)), user("first", "c"), user("second", "c")):
        core.create(each)
    assert "cannot be shared" in core.why("second")
    core.delete("Pod", "first")
    assert core.node_of("second") == "a"


def test_an_overhead_counts_for_each_pod_and_container_that_uses_a_claim():
    overhead = {"memory": {"overhead": {"perPod": "1Gi", "perContainer": "2Gi"}}}
    core = Core(objects.device_class(), objects.node("a", memory="8Gi"), claim("c", {}))
    core.create(gpus("a", {"nodeAllocatableResources": overhead}))
    for name in ("first", "second", "third"):
        core.create(user(name, "c"))
    assert core.node_of("second") == "a"
    assert "needs 3Gi; has 2Gi free" in core.why("third")


def test_a_pod_level_request_must_cover_the_devices_and_is_all_that_the_pod_takes():
    core = Core(objects.device_class(), objects.node("a", cpu="8"), gpus("a", cpu_pool()))
    for name, count in (("over", 5), ("within", 4)):
        core.create(claim(name, cores(count)))
        core.create(user(name, name, requests={"cpu": "2"}, resources={"requests": {"cpu": "6"}}))
    assert core.node_of("within") == "a"
    core.create(objects.pod("plain", requests={"cpu": "2"}))
    assert core.node_of("plain") == "a"
    core.delete("Pod", "within")
    assert "pod-level request for cpu does not cover" in core.why("over")


@pytest.mark.parametrize(
    ("amount", "policy", "cause"),
    [
        ("-5", None, "is negative"),
        ("1e19", {"default": "1", "validRange": {"min": "1", "step": "1"}}, "too large to round"),
    ],
)
def test_a_bad_capacity_ends_the_attempt_without_a_fallback(amount, policy, cause):
    device = {
        "allowMultipleAllocations": True,
        "capacity": {"cores": {"value": "8", "requestPolicy": policy}},
    }
    core = Core(
        objects.device_class(),
        gpus("a", device),
        claim("c", cores(amount), cores(1)),
        user("p", "c"),
    )
    assert core.node_of("p") is None
    assert cause in core.why("p")
