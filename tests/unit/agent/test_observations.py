"""What the ledger makes of an agent's observations, its silence, and unplugged hardware."""

import msgspec
import pytest
from msgspec import Raw
from msgspec.structs import replace

from moorage_ledger.cell import Cell
from moorage_ledger.state.state import State, evolve
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Command, Heartbeat, Mirror, NodeHeard, NodeSilent, Observe
from moorage_schemas.core import UNPLUGGED
from moorage_schemas.events import Noticed, Record
from tests.support.agents import ask, available, condition, cpuset, observation, submit
from tests.support.core import Core
from tests.support.objects import DRIVER, device_class, gpus, node, pod
from tests.support.sysfs import GIB, Sysfs

NRT = "NodeResourceTopology"
SLICE = "host-compute.moorage.dev-0"
GPU = ask("gpu", "gpu")


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path, packages=2, cores=2)  # node 0 has CPUs 0, 1, 4 and 5


@pytest.fixture
def core(host):
    core = Core()
    core.submit(observation(host))
    return core


def notices(core, kind):
    events = (event for record in core.records for event in record.events)
    return [e.reason for e in events if isinstance(e, Noticed) and e.key.kind == kind]


def changed(record):
    return [event.key.kind for event in record.events]


def with_gpus(core, host, count=2):
    published = gpus("host", count)
    for index, device in enumerate(published["spec"]["devices"]):
        host.add_pci(address := f"0000:0{index + 1}:00.0", numa=0)
        device["attributes"]["pciBusID"] = {"string": address}
    core.submit(observation(host))
    core.create(device_class())
    core.create(published)


def test_an_observation_is_one_record_of_only_what_changed(host):
    core = Core()
    first = core.submit(observation(host, cpus=frozenset([0])))
    assert changed(first) == ["DeviceClass", "DeviceClass", "Node", NRT, "ResourceSlice"]
    status = core.get("Node", "host")["status"]
    assert status["capacity"] == {"cpu": "8", "memory": "32Gi"}
    assert status["allocatable"] == {"cpu": "7", "memory": "32Gi"}
    assert status["nodeInfo"]["bootID"] == host.boot_id

    seq = core.state.seq
    core.wait(60)
    core.submit(observation(host, cpus=frozenset([0])))
    assert core.state.seq == seq
    host.add_pci("0000:01:00.0", numa=1)
    assert changed(core.submit(observation(host, cpus=frozenset([0])))) == [NRT]
    assert changed(core.submit(observation(host))) == ["Node", NRT, "ResourceSlice"]
    assert core.get("ResourceSlice", SLICE)["spec"]["pool"]["generation"] == 2


def test_what_users_set_on_the_node_stays(host):
    spec = {"unschedulable": True, "taints": [{"key": "mine", "effect": "NoSchedule"}]}
    given = node("host", {"rack": "a", "kubernetes.io/arch": "mine"}, spec, cpu="99", pods="3")
    given["status"]["capacity"] |= {"example.com/dongle": "2", "hugepages-1Gi": "1Gi"}
    core = Core(given)
    core.submit(observation(host))
    stored = core.get("Node", "host")
    assert stored["spec"] == spec
    assert stored["metadata"]["labels"].items() >= given["metadata"]["labels"].items()
    offer = {"cpu": "8", "memory": "32Gi", "pods": "3", "example.com/dongle": "2"}
    assert stored["status"]["allocatable"] == offer


def test_a_deleted_node_takes_its_objects_along_and_returns_with_the_next_observation(core, host):
    core.delete("Node", "host")
    core.submit(NodeSilent("host"))
    assert not core.all("Node") + core.all(NRT) + core.all("ResourceSlice")
    core.submit(observation(host))
    assert submit(core, "job", ask(cpu=1))


def test_an_observation_is_taken_whatever_the_nodes_clock_says(host):
    cell = Cell(State())
    assert isinstance(cell.submit(Command("a", "node", 0, observation(host)), 10**12), Record)


@pytest.mark.parametrize(
    "action",
    [
        Observe("Not a name", 5, problem="x"),
        Observe("a", 0, problem="x"),
        Observe("a", 5),
        Heartbeat("a"),
    ],
)
def test_what_is_no_observation_is_refused(action):
    with pytest.raises(Refused):
        Core().submit(action)


def swapped(raw, old, new):
    assert old in bytes(raw)
    return Raw(bytes(raw).replace(old, new))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda h: replace(h, node=Raw(b"[]")), "not an object"),
        (lambda h: replace(h, node=swapped(h.node, b'"name":"host"', b'"name":"other"')), "called"),
        (lambda h: replace(h, topology=swapped(h.topology, b'"4"', b'"-4"')), "negative"),
        (lambda h: replace(h, slices=(swapped(h.slices[0], b'Name":"host', b'Name":"b'),)), "pool"),
    ],
)
def test_an_invalid_observation_makes_only_its_own_node_unready(core, host, damage, cause):
    good, before = observation(host), core.all("ResourceSlice")
    core.submit(replace(good, hardware=damage(good.hardware)))
    (stored,) = core.all("Node")
    assert condition(stored, "Ready")["status"] == "False"
    assert cause in condition(stored, "Ready")["message"]
    assert core.all("ResourceSlice") == before


@pytest.mark.parametrize("trouble", [NodeSilent("host"), Observe("host", 5, problem="a loop")])
def test_an_unready_node_keeps_what_it_has_and_takes_nothing_new(core, host, trouble):
    held = submit(core, "old", ask(cpu=1))
    core.submit(trouble)
    assert not submit(core, "new", ask(cpu=1))
    assert not submit(core, "named", ask(cpu=1), nodeName="host")
    assert cpuset(core.get("ResourceClaim", "old")) == held
    core.submit(observation(host))
    assert core.node_of("new") == core.node_of("named") == "host"
    assert notices(core, "Node") == ["NodeNotReady", "NodeReady"]


def test_being_heard_again_does_not_cure_an_unusable_tree():
    core = Core()
    for action in Observe("host", 5, problem="a loop"), NodeSilent("host"), NodeHeard("host"):
        core.submit(action)
    ready = condition(core.get("Node", "host"), "Ready")
    assert (ready["status"], ready["reason"], ready["message"]) == (
        "False",
        "UnusableTopology",
        "a loop",
    )


def test_in_a_cluster_the_node_is_left_alone_and_an_unready_agents_devices_are_tainted(host):
    core, kubelets = Core(mode="in-cluster"), node("host", cpu="1")
    kubelets["metadata"]["uid"] = "a"
    core.submit(Mirror(core.key("Node", "host"), Raw(msgspec.json.encode(kubelets))))
    before = core.all("Node")
    assert changed(core.submit(observation(host))) == [NRT, "ResourceSlice"]

    def taints():
        devices = core.get("ResourceSlice", SLICE)["spec"]["devices"]
        return [taint["effect"] for device in devices for taint in device.get("taints", ())]

    core.submit(NodeSilent("host"))
    assert taints() == ["NoSchedule"] * 2
    core.submit(NodeHeard("host"))
    assert not taints()
    assert notices(core, NRT) == ["NodeNotReady", "NodeReady"]
    assert core.all("Node") == before


def test_a_reboot_is_noticed_once(core, host):
    host.reboot()
    core.submit(observation(host))
    core.submit(observation(host))
    assert notices(core, "Node") == ["Rebooted"]


def test_a_hot_plug_wakes_a_waiting_pod(core, host):
    assert not submit(core, "job", ask(memory="40Gi"))
    host.set_memory(1, 48 * GIB)
    core.submit(observation(host))
    assert cpuset(core.get("ResourceClaim", "job")).memory_numa == {1}


def test_an_unplugged_cpu_marks_its_claim_and_is_given_to_no_one_else(core, host):
    assert submit(core, "job", ask(cpu=2)).cpus == {0, 4}
    host.set_online(4, False)
    core.submit(observation(host))
    (device,) = core.get("ResourceClaim", "job")["status"]["devices"]
    assert condition(device, UNPLUGGED)["message"] == "CPU 4 is offline or no longer offered"
    assert "Claim job: CPU 4" in condition(core.get("Pod", "job"), UNPLUGGED)["message"]
    core.create(pod("joiner", claims=["job"]))
    assert "has lost hardware" in core.why("joiner")
    assert submit(core, "rest", ask(cpu=6)).cpus == {1, 2, 3, 5, 6, 7}

    host.set_online(4, True)
    core.submit(observation(host))
    assert not submit(core, "late", ask(cpu=1))
    assert condition(core.get("Pod", "job"), UNPLUGGED)["status"] == "False"
    assert (
        notices(core, "Pod")
        == notices(core, "ResourceClaim")
        == ["HardwareUnplugged", "HardwareRestored"]
    )
    assert core.node_of("joiner")


def test_unplugged_memory_marks_claims_only_once_the_zone_is_short(core, host):
    (zone,) = submit(core, "job", ask(memory="10Gi")).memory_numa
    host.set_memory(zone, 12 * GIB)
    core.submit(observation(host))
    assert not notices(core, "Pod")
    host.set_memory(zone, 8 * GIB)
    core.submit(observation(host))
    assert "2Gi less memory" in condition(core.get("Pod", "job"), UNPLUGGED)["message"]
    assert available(core.get(NRT, "host"), "memory")[zone] == "0"


def test_an_unplugged_device_is_withheld_though_its_driver_still_lists_it(core, host):
    with_gpus(core, host)
    submit(core, "job", GPU)
    (result,) = core.get("ResourceClaim", "job")["status"]["allocation"]["devices"]["results"]
    address = f"0000:0{int(result['device'][-1]) + 1}:00.0"
    host.remove_pci("0000:01:00.0")
    host.remove_pci("0000:02:00.0")
    core.submit(observation(host))
    core.delete("ResourceSlice", "host-gpus")  # the mark outlasts the driver's own withdrawal
    (device,) = core.get("ResourceClaim", "job")["status"]["devices"]
    assert device["driver"] == DRIVER
    assert condition(device, UNPLUGGED)["status"] == "True"
    assert address in condition(core.get("Pod", "job"), UNPLUGGED)["message"]


def test_a_device_that_is_plugged_in_again_wakes_a_pod(core, host):
    with_gpus(core, host, 1)
    host.remove_pci("0000:01:00.0")
    core.submit(observation(host))
    assert not submit(core, "job", GPU)
    host.add_pci("0000:01:00.0", numa=0)
    core.submit(observation(host))
    assert core.node_of("job")


def test_a_service_that_lists_no_devices_has_not_unplugged_them(core, host):
    with_gpus(core, host, 1)
    host.remove_pci("0000:01:00.0")
    core.submit(observation(host, source="service"))
    assert submit(core, "job", GPU)


def test_a_state_folded_from_the_records_goes_on_as_the_first(core, host):
    submit(core, "first", ask(cpu=3, memory="1Gi"))
    host.set_online(0, False)
    core.submit(observation(host))
    state = State()
    for record in core.records:
        evolve(state, msgspec.json.decode(msgspec.json.encode(record), type=Record))
    assert not Cell(state).settle(core.time)
    assert state.numa_accounts.of("host").usage() == core.state.numa_accounts.of("host").usage()
