"""What happened, in the domain's terms, whatever the events are called."""

import msgspec
import pytest

from moorage_ledger.facts import FactReader, facts, facts_between
from moorage_ledger.state.state import BrokenLedger, State
from moorage_schemas.causes import cause, conditions
from moorage_schemas.events import Deleted
from moorage_schemas.facts import (
    DeviceReplugged,
    DeviceUnplugged,
    GangPlaced,
    PodPlaced,
    PodPreempted,
    Preemptor,
)
from moorage_schemas.meta import Key
from tests.support import objects
from tests.support.agents import observation
from tests.support.core import Core
from tests.support.mirrored import Mirrored
from tests.support.sysfs import Sysfs

POD, CLAIM = Key("Pod", "default", "p"), Key("ResourceClaim", "default", "c")
OLD_SENTENCE = "Evicted from n, to make room for gang team/job: its priority is 1, against 0."


class Told(Core):
    def __init__(self, *manifests):
        super().__init__(
            objects.device_class(), objects.node("n"), objects.gpus("n", 2), *manifests
        )
        self._reader, self._read = FactReader(State()), 0
        self.at_first = self.news()

    def news(self):
        """The facts since the last call."""
        records, self._read = self.records[self._read :], len(self.records)
        return [line.fact for record in records for line in self._reader.read(record)]


def names(found):
    return [type(fact).__name__ for fact in found]


def between(key, before, after):
    return facts_between(key, *(body and msgspec.json.encode(body) for body in (before, after)))


def allocated(*devices, **fields):
    results = [
        {"request": "gpu", "driver": objects.DRIVER, "pool": "n", "device": name, **fields}
        for name in devices
    ]
    return objects.claim("c") | {"status": {"allocation": {"devices": {"results": results}}}}


def victim(target, phase="Running", **metadata):
    marks = [{"type": "DisruptionTarget", "status": "True", "message": OLD_SENTENCE} | target]
    pod = objects.manifest("Pod", "p", "default", {"nodeName": "n"}, **metadata)
    return pod | {"status": {"phase": phase, "conditions": marks}}


def test_a_pods_life():
    core = Told(objects.claim("c"))
    assert names(core.at_first) == ["NodeAdded", "DevicesPublished"]
    core.create(objects.pod("p", claims=["c"]))
    given, reserved, placed = core.news()
    (device,) = given.devices
    assert (given.claim.name, given.node, device.device_class) == ("c", "n", "gpu")
    assert (reserved.consumer, placed.node) == (placed.pod, "n")
    core.finish("p")
    finished, released, freed = core.news()
    assert (finished.phase, released.consumer, freed.devices) == (
        "Succeeded",
        placed.pod,
        (device,),
    )
    core.delete("Pod", "p")
    assert names(core.news()) == ["PodGone"]


def test_devices_are_freed_with_the_last_consumer_also_of_a_claim_that_was_deleted_first():
    core = Told(objects.claim("c"), *(objects.pod(name, claims=["c"]) for name in "ab"))
    core.delete("ResourceClaim", "c")
    core.delete("Pod", "a")
    assert names(core.news()) == ["PodGone", "ConsumerReleased"]
    core.delete("Pod", "b")
    assert names(core.news()) == ["PodGone", "ConsumerReleased", "DevicesFreed"]


def test_a_claim_that_is_loaded_allocated_takes_its_devices():
    core = Told()
    core.load(allocated("gpu-1"))
    assert core.news()[0].devices[0].device == "gpu-1"


def test_a_claim_that_vanishes_while_allocated_frees_its_devices():
    body = msgspec.json.encode(allocated("gpu-0"))
    assert names(facts(body, Deleted(2, 1, CLAIM, msgspec.Raw(body)))) == ["DevicesFreed"]


def test_an_allocation_is_replaced_only_if_what_it_holds_differs():
    freed, given = between(CLAIM, allocated("gpu-0"), allocated("gpu-1", adminAccess=True))
    assert (freed.devices[0].device, given.devices[0].admin_access) == ("gpu-0", True)
    one, respelt, more = (
        allocated("gpu-0", consumedCapacity={"memory": text}) for text in ("1024Mi", "1Gi", "2Gi")
    )
    assert between(CLAIM, one, respelt) == []
    assert names(between(CLAIM, one, more)) == ["DevicesFreed", "DevicesAllocated"]


def test_a_gang_preempts_and_is_placed_once():
    core = Told(objects.template(), objects.pod("low", "one-gpu"))
    for name in "ab":
        core.create(objects.member(name, "job", 2, "one-gpu", priority=5))
    found = core.news()
    (preempted,) = (fact for fact in found if isinstance(fact, PodPreempted))
    assert (preempted.pod.name, preempted.by) == ("low", Preemptor("Gang", "default", "job"))
    pods = tuple(fact.pod for fact in found if isinstance(fact, PodPlaced))
    assert len(pods) == 2
    assert [f for f in found if isinstance(f, GangPlaced)] == [GangPlaced("default", "job", pods)]


def test_members_that_another_scheduler_binds_were_not_placed_as_a_gang():
    core, reader = Mirrored({"n": "r1"}), FactReader(State())
    for name in core.gang("job", 2, gpus=0):
        core.manifests["Pod", name]["spec"]["nodeName"] = "n"
        core.mirror(core.manifests["Pod", name])
    found = names(line.fact for record in core.records for line in reader.read(record))
    assert (found.count("PodPlaced"), found.count("GangPlaced")) == (2, 0)


@pytest.mark.parametrize("has_cause", [False, True])
def test_a_victim_in_a_cluster_is_preempted_once_when_it_begins_to_leave(has_cause):
    why = cause("preempted", preemptor=Key("Gang", "team", "podgroup/job"))
    target = conditions.fields(why) | {"message": "reworded"} if has_cause else {}
    chosen, leaving = victim(target), victim(target, deletionTimestamp="2027-01-01T00:00:00Z")
    assert between(POD, victim({"status": "False"}), chosen) == []
    (fact,) = between(POD, chosen, leaving)
    assert fact.by == Preemptor("Gang", "team", "job")
    assert names(between(POD, leaving, None)) == ["PodGone"]
    assert names(between(POD, chosen, None)) == ["PodPreempted", "PodGone"]


@pytest.mark.parametrize("pod", [victim({"status": "False"}), victim({}, "Succeeded")])
def test_a_victim_that_was_spared_or_finished_first_was_not_preempted(pod):
    assert names(between(POD, pod, None)) == ["PodGone"]


def test_devices_are_published_tainted_and_withdrawn():
    core, changed = Told(), objects.gpus("n", 3)
    taint = {"key": "example.com/hot", "effect": "NoSchedule"}
    del changed["spec"]["devices"][0]
    changed["spec"]["devices"][0]["taints"] = [taint]
    core.update(changed)
    withdrawn, published, tainted = core.news()
    assert (withdrawn.devices, published.devices, tainted.device) == (
        ("gpu-0",),
        ("gpu-2",),
        "gpu-1",
    )
    spec = {"deviceSelector": {"pool": "n"}, "taint": taint}
    core.create(objects.manifest("DeviceTaintRule", "hot", spec=spec))
    core.delete("DeviceTaintRule", "hot")
    core.delete("Node", "n")
    assert names(core.news())[:3] == ["DeviceTainted", "DeviceUntainted", "NodeRemoved"]


def test_a_device_is_unplugged_and_comes_back(tmp_path):
    core, address = Told(), "0000:11:00.0"
    with_it, without = Sysfs(tmp_path / "with"), Sysfs(tmp_path / "without")
    with_it.add_pci(address, 0)
    core.submit(observation(with_it, "host"))
    core.news()
    core.submit(observation(without, "host"))
    assert core.news() == [DeviceUnplugged("host", address)]
    core.submit(observation(with_it, "host"))
    assert core.news() == [DeviceReplugged("host", address)]


def test_a_reader_stops_at_a_gap():
    with pytest.raises(BrokenLedger):
        FactReader(State()).read(Told().records[1])
