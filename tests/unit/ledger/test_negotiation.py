"""Driver-managed claims in the core, with the test playing the drivers."""

import json

import pytest

from moorage_objects.refusals import Refused
from moorage_schemas.events import Noticed
from tests.support import ledgers, managed, objects
from tests.support.core import Core


class Talks(Core):
    def __init__(self, *manifests, nodes=("node-1", "node-2")):
        super().__init__(
            managed.resource_class(), managed.template(), *map(objects.node, nodes), *manifests
        )

    def offer(self, pod="p"):
        return self.get("PodScheduling", pod)["spec"]

    def answer(self, pod="p", **unsuitable):
        answers = [{"name": name, "unsuitableNodes": nodes} for name, nodes in unsuitable.items()]
        self.update(
            self.get("PodScheduling", pod) | {"status": {"resourceClaims": answers}}, status=True
        )

    def write_status(self, claim, status):
        self.update(self.get("ResourceClaim", claim) | {"status": status}, status=True)

    def allocate(self, claim, *nodes, pod=None, shareable=False):
        self.write_status(claim, managed.allocated(nodes, shareable, pod and self.get("Pod", pod)))

    def status(self, claim):
        return self.get("ResourceClaim", claim)["status"]


def test_one_claim_is_allocated_on_a_node_that_its_driver_accepts():
    pod = objects.pod(
        "p", resourceClaims=[{"name": "own", "source": {"resourceClaimTemplateName": "managed"}}]
    )
    core = Talks(pod)
    assert core.offer() == {"potentialNodes": ["node-1", "node-2"], "selectedNode": "node-1"}
    assert f"Driver {managed.DRIVER} is to allocate claim p-own on node-1" in core.why("p")
    core.answer(own=["node-1", "node-2"])
    assert "selectedNode" not in core.offer()
    assert "2 nodes, such as node-1: claim p-own: driver" in core.why("p")
    core.answer(own=["node-1"])
    core.allocate("p-own", core.offer()["selectedNode"], pod="p")
    assert (core.node_of("p"), core.all("PodScheduling")) == ("node-2", [])


def test_with_two_claims_a_node_is_selected_only_when_both_are_judged():
    core = Talks(managed.claim("a"), managed.claim("b"), objects.pod("p", claims="ab"))
    core.answer(a=[])
    assert "selectedNode" not in core.offer()
    assert core.why("p").endswith("is to say which nodes suit claim b.")
    core.answer(a=[], b=["node-1"])
    assert core.offer()["selectedNode"] == "node-2"


def test_of_two_claims_on_different_nodes_one_is_allocated_anew():
    core = Talks(managed.claim("a"), managed.claim("b"))
    core.allocate("a", "node-1")
    core.allocate("b", "node-2")
    core.create(objects.pod("p", claims="ab"))
    assert (
        core.status("a").get("deallocationRequested"),
        core.status("b")["deallocationRequested"],
    ) == (None, True)
    assert "resourceclaim must be reallocated" in core.why("p")
    core.write_status("b", {})
    core.allocate("b", core.offer()["selectedNode"], pod="p")
    assert core.node_of("p") == "node-1"


def test_a_mixed_pod_holds_no_device_while_it_waits_and_hands_back_if_it_loses_them():
    core = Talks(
        objects.device_class(), objects.gpus("node-2", 1), objects.template(), managed.claim("seat")
    )
    core.create(objects.pod("p", "one-gpu", ["seat"]))
    assert core.offer() == {"potentialNodes": ["node-2"], "selectedNode": "node-2"}
    core.create(objects.pod("quick", "one-gpu"))
    assert core.node_of("quick") == "node-2"
    core.allocate("seat", "node-2", pod="p")
    assert (
        core.status("seat")["deallocationRequested"],
        core.status("seat").get("reservedFor"),
    ) == (True, None)
    core.write_status("seat", {})
    core.delete("Pod", "quick")
    core.allocate("seat", core.offer()["selectedNode"], pod="p")
    assert (
        core.node_of("p"),
        objects.held(c for c in core.all("ResourceClaim") if "devices" in c["spec"]),
    ) == ("node-2", [("node-2", "gpu-0")])


@pytest.mark.parametrize("shareable", [True, False])
def test_an_immediate_claim_is_waited_for_and_shared_if_it_can_be(shareable):
    core = Talks(
        managed.claim("c", allocationMode="Immediate"),
        *(objects.pod(name, claims="c") for name in "pq"),
    )
    assert "unallocated immediate resourceclaim" in core.why("p")
    assert core.all("PodScheduling") == []
    core.allocate("c", "node-2", shareable=shareable)
    assert core.node_of("p") == "node-2"
    assert core.node_of("q") == "node-2" if shareable else "resourceclaim in use" in core.why("q")
    core.delete("Pod", "p")
    assert core.node_of("q") == "node-2"


def test_a_reservation_for_a_pod_that_has_just_gone_is_dropped():
    core = Talks(managed.claim("c"), objects.pod("p", claims="c"))
    status = managed.allocated(["node-1"], pod=core.get("Pod", "p"))
    core.delete("Pod", "p")
    core.write_status("c", status)
    assert set(core.status("c")) == {"driverName", "allocation"}


def test_of_two_pods_that_each_got_one_of_two_claims_only_one_hands_back():
    core = Talks(managed.claim("a"), managed.claim("b"))
    for pod, claims in (("p", "ab"), ("q", "ba")):
        core.create(objects.pod(pod, claims=claims))
        core.answer(pod, a=[], b=[])
    core.allocate("a", "node-1", pod="p")
    core.allocate("b", "node-1", pod="q")
    assert [core.status(claim).get("deallocationRequested") for claim in "ab"] == [True, None]
    core.write_status("a", {})
    assert "selectedNode" not in core.offer("p")
    core.allocate("a", core.offer("q")["selectedNode"], pod="q")
    assert core.node_of("q") == "node-1"


@pytest.mark.parametrize("end", ["fails", "is deleted"])
def test_drivers_are_not_asked_to_allocate_for_a_pod_that_no_longer_waits(end):
    pod = objects.pod("p", claims="c")
    pod["metadata"]["finalizers"] = ["example.com/keep"]
    core = Talks(managed.claim("c"), pod)
    assert "selectedNode" in core.offer()
    core.finish("p", "Failed") if end == "fails" else core.delete("Pod", "p")
    assert core.get("Pod", "p")
    assert core.all("PodScheduling") == []


def test_another_policy_takes_the_drivers_answers_as_they_were(tmp_path):
    core = Talks(objects.pod("p", "managed"), managed.claim("c"), objects.pod("q", claims="c"))
    core.wait(10)
    core.allocate("p-own", "node-1", pod="p")
    core.allocate("c", "node-1", pod="q")
    core.delete("Pod", "q")
    core.create(objects.pod("r", claims="c", nodeName="node-2"))
    core.wait(10)
    core.write_status("c", {})
    core.allocate("c", "node-2", pod="r")
    file = ledgers.write(tmp_path / "ledger", core.records)
    both = json.loads(ledgers.moorage("replay", "--file", file, "--policy", "spread", "-o", "json"))
    figures = [(each["placed"], each["meanWaitSeconds"]) for each in both.values()]
    assert figures == [(3, 10), (3, 10)]


def test_a_claim_of_the_generated_name_is_never_adopted():
    core = Talks(managed.claim("p-own"), objects.pod("p", "managed"))
    notices = [
        event.reason
        for record in core.records
        for event in record.events
        if isinstance(event, Noticed)
    ]
    assert (notices, core.all("PodScheduling")) == (["FailedResourceClaimCreation"], [])
    core.delete("ResourceClaim", "p-own")
    assert core.get("ResourceClaim", "p-own")["metadata"]["ownerReferences"][0]["name"] == "p"


def test_a_large_fleet_is_offered_in_turn_with_a_rest_after_each_round():
    nodes = [f"node-{number:03}" for number in range(300)]
    core, offered = Talks(objects.pod("p", "managed"), nodes=nodes), set()
    while "selectedNode" in core.offer():
        offered.update(window := core.offer()["potentialNodes"])
        core.answer(own=window)
    assert offered == set(nodes)
    core.wait(300)
    assert core.offer()["selectedNode"] == "node-000"


ALLOCATED = managed.allocated(["node-1"])
ONE, TWO = ([{"resource": "jobs", "name": n, "uid": n} for n in names] for names in ("a", "ab"))
REQUESTED = ALLOCATED | {"deallocationRequested": True}


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        ({}, ALLOCATED | {"driverName": ""}, "driverName"),
        (ALLOCATED, managed.allocated(["node-2"]), "allocation"),
        ({}, {"reservedFor": ONE}, "reservedFor"),
        (ALLOCATED, ALLOCATED | {"reservedFor": TWO}, "reservedFor"),
        (REQUESTED, REQUESTED | {"reservedFor": ONE}, "reservedFor"),
        (ALLOCATED, REQUESTED | {"reservedFor": ONE}, "deallocationRequested"),
        ({}, {"deallocationRequested": True}, "deallocationRequested"),
        (REQUESTED, ALLOCATED, "deallocationRequested"),
    ],
)
def test_the_status_rules(before, after, field):
    core = Talks(managed.claim("c"))
    core.write_status("c", before)
    with pytest.raises(Refused, match=f"status.{field}: "):
        core.write_status("c", after)


def test_the_generations_share_names_and_keep_their_fields_apart():
    core = Talks(managed.claim("c"))
    with pytest.raises(Refused, match="already exists"):
        core.create(objects.claim("c"))
    with pytest.raises(Refused, match=r'unknown field "spec\.resourceClassName"'):
        core.create(managed.claim("d") | {"apiVersion": "resource.k8s.io/v1"})
    with pytest.raises(Refused, match=r'unknown field "spec\.devices"'):
        core.create(objects.claim("d") | managed.ALPHA)


def test_a_volume_cannot_have_claims():
    volume = {
        "name": "v",
        "ephemeral": {
            "volumeClaimTemplate": {"spec": {"resources": {"claims": [{"name": "own"}]}}}
        },
    }
    with pytest.raises(Refused, match=r"volumeClaimTemplate\.spec\.resources\.claims: Forbidden"):
        Talks(objects.pod("p", "managed", volumes=[volume]))
