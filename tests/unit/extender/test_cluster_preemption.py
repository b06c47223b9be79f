"""Whom the allocator evicts in a cluster, and which of kube-scheduler's victims may go."""

import pytest

from moorage_ledger.facts.records import FactReader
from moorage_ledger.state.state import State
from moorage_scheduler_extender import vetting
from moorage_schemas.causes import cause
from moorage_schemas.cluster import Terms
from moorage_schemas.commands import Spare
from moorage_schemas.facts import PodPreempted
from moorage_schemas.meta import Key
from tests.support import objects
from tests.support.mirrored import Led, Mirrored

HIGH = Key("Pod", "default", "high")
TWO = {"a": "r", "b": "r"}
VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
APART = {
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
            ]
        }
    }
}


@pytest.fixture
def core():
    """Two nodes, whose GPUs are held by pods of priority 1 and 2."""
    core = Led(TWO)
    core.runs("low", "a", 0, priority=1)
    core.runs("mid", "b", 0, priority=2)
    return core


def refuse(core, *protected, nominee=HIGH, **more):
    why = cause("eviction-refused", victim=core.key("Pod", protected[0]), error="its budget")
    spared, uids = (tuple(f"Pod-{name}" for name in each) for each in (core.victims(), protected))
    core.submit(Spare(nominee, spared, uids, why.to_json(), **more))


def preempted(core):
    reader = FactReader(State())
    found = (line.fact for record in core.records for line in reader.read(record))
    return [fact.pod.name for fact in found if isinstance(fact, PodPreempted)]


def test_one_victim_is_enough_however_slowly_it_and_its_claim_go(core):
    core.pod("high", priority=5)
    core.pod("lower")
    core.mirror(core.manifests["Pod", "low"])  # from before its eviction
    assert (core.victims(), preempted(core)) == (["low"], [])
    core.terminate("low")
    core.vanish("low", ["Pod"])
    assert (core.victims(), core.held(), core.assigned()) == ([], {"high": "a"}, {})
    core.vanish("low")
    assert (core.assigned(), preempted(core)) == ({"high": "a"}, ["low"])


def test_the_room_is_kept_until_the_last_claim_of_the_last_victim_is_cleared():
    core = Led({"a": "r"}, gpus=2)
    core.runs("one", "a", 0)
    core.runs("two", "a", 1)
    core.pod("high", 2, priority=5)
    core.pod("small")
    core.vanish("one", ["Pod"])
    core.vanish("two")
    assert (core.held(), core.assigned()) == ({"high": "a"}, {})


@pytest.mark.parametrize("end", ["deleted", "finished"])
def test_nobody_is_evicted_while_a_claim_is_about_to_be_cleared(core, end):
    if end == "deleted":
        core.vanish("mid", ["Pod"])
    else:
        core.mirror(core.manifests["Pod", "mid"] | {"status": {"phase": "Succeeded"}})
    core.pod("high", priority=5)
    assert core.victims() == []


def test_a_gang_evicts_for_cpus_and_for_devices_and_takes_a_gang_whole():
    core = Led(TWO | {"c": "r"})
    core.runs("busy", "a", requests={"cpu": "8"})
    for node in "bc":
        core.runs(f"low-{node}", node, 0, gang="low", size=2)
    core.gang("g", 3, priority=5, requests={"cpu": "1"})
    assert core.victims() == ["busy", "low-b", "low-c"]


def test_with_eviction_off_an_urgent_pod_only_goes_first(core):
    core.lead(Terms(evicts=False))
    core.pod("early")
    core.pod("high", priority=5)
    assert (core.victims(), core.held()) == ([], {})
    core.vanish("mid")
    assert core.assigned() == {"high": "b"}


def test_a_victim_that_is_not_bound_yet_only_loses_its_assignment():
    core = Led({"a": "r"})
    core.pod("low")
    core.pod("high", priority=5)
    core.unbind("low")
    assert (core.assigned(), core.view("low").waiting, preempted(core)) == ({"high": "a"}, True, [])


def test_a_pod_with_rules_of_kube_schedulers_evicts_only_where_it_was_offered(core):
    core.pod("high", priority=5, **VOLUME)
    assert core.victims() == []
    core.offer("high", "b")
    assert core.victims() == ["mid"]


def test_nobody_is_evicted_beside_a_pod_whose_anti_affinity_bars_the_preemptor(core):
    for name in TWO:
        core.mirror(objects.node(name, {"kubernetes.io/hostname": name}, cpu="8"))
    core.runs("recluse", "a", priority=9, **APART)
    core.pod("high", priority=5)
    assert core.victims() == ["mid"]


def test_a_pod_that_waits_for_an_offer_does_not_keep_a_like_one_from_evicting():
    core = Led({"a": "r"})
    core.runs("equal", "a", 0, priority=5)
    core.pod("first", priority=5, **VOLUME)
    core.pod("second", priority=5)
    core.runs("low", "a", 1)
    core.mirror(objects.gpus("a", 2))
    assert core.held() == {"second": "a"}


def test_protected_victims_are_passed_over_and_tried_again_later(core):
    core.pod("high", priority=5)
    refuse(core, "low")
    assert core.victims() == ["mid"]
    for pause in (1, 2, 4):
        refuse(core, "low", "mid")
        assert (core.victims(), core.held()) == ([], {})
        assert "pod default/low cannot be evicted: its budget" in core.why("high")
        assert not core.view("low").metadata.deletion_timestamp
        core.wait(pause - 1)
        assert core.victims() == []
        core.wait(1)
        assert core.victims() == ["low"]


def test_a_gang_is_told_what_protects_its_victims(core):
    core.gang("g", 2, priority=5)
    refuse(core, "low", nominee=Key("Gang", "default", "g"))
    assert (core.victims(), core.held()) == ([], {})
    assert all("low cannot be evicted" in core.why(name) for name in ("g-0", "g-1"))
    core.wait(1)
    assert core.victims() == ["low", "mid"]


def test_a_preemption_that_fails_halfway_is_noticed():
    core = Led({"a": "r"}, gpus=2)
    core.runs("one", "a", 0)
    core.runs("two", "a", 1)
    core.pod("high", 2, priority=5)
    core.terminate("one")
    refuse(core, "two", is_partial=True)
    assert core.notices()[-2:] == [("two", "PreemptionCalledOff"), ("high", "PreemptionFailed")]


def test_a_victim_that_stays_is_given_up_on_but_not_one_that_was_never_evicted(core):
    core.pod("high", priority=5)
    core.wait(3600)
    assert core.victims() == ["low"]
    core.terminate("low")
    core.wait(601)
    assert (core.victims(), core.held()) == (["mid"], {"high": "b"})


def kept(core, name, **victims):
    named = {node: [f"Pod-{each}" for each in names] for node, names in victims.items()}
    found = vetting.kept(core.state, core.view(name), named)
    return {node: [uid.removeprefix("Pod-") for uid in uids] for node, uids in found.items()}


def test_kube_scheduler_may_evict_a_gang_only_whole():
    core = Mirrored(TWO | {"c": "r"})
    for name, node in (("g-0", "a"), ("g-1", "b"), ("h-0", "c"), ("h-1", "c")):
        core.runs(name, node, gang=name[0], size=2)
    core.pod("high", 0, priority=5)
    assert kept(core, "high", a=["g-0"], c=["h-0"]) == {"c": ["h-0", "h-1"]}


PORT = {"containers": [{"name": "main", "image": "x", "ports": [{"hostPort": 80}]}]}


def test_a_node_that_is_no_longer_offered_loses_nobody():
    core = Led(TWO, gpus=2)
    core.runs("top-a", "a", 0, priority=9)
    core.runs("low", "a", 1)
    core.runs("top-b", "b", 0, 1, priority=9)
    core.pod("high", 2, priority=5, **VOLUME)
    core.offer("high", "a", "b")
    core.offer("high", "b")
    core.vanish("top-a")
    assert core.victims() == []
    core.offer("high", "a", "b")
    assert core.victims() == ["low"]


def test_a_node_that_was_withheld_for_its_cpus_can_be_offered_for_evictions():
    core = Led(TWO)
    core.runs("top", "b", 0, priority=9)
    core.pod("high", priority=5, requests={"cpu": "4"})
    core.runs("filler", "a", requests={"cpu": "7"})
    core.offer("high", "b")
    assert core.victims() == []
    core.offer("high", "a", after_evictions=True)
    assert core.victims() == ["filler"]


@pytest.mark.parametrize(("on_b", "evicted"), [(9, 0), (1, 2)])
def test_members_with_a_host_port_evict_for_a_node_each(on_b, evicted):
    core = Led(TWO, gpus=2)
    for gpu in range(2):
        core.runs(f"a-{gpu}", "a", gpu)
        core.runs(f"b-{gpu}", "b", gpu, priority=on_b)
    core.gang("g", 2, priority=5, **PORT)
    assert len({name[0] for name in core.victims()}) == len(core.victims()) == evicted
