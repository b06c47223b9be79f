"""The GPUs that an agent finds and offers, and the variables that name them to a command."""

import shutil
import tarfile

import pytest

from moorage_cli.running.host import Host
from moorage_cli.running.visibility import variables
from moorage_node_agent.gpus import GpuWatcher
from moorage_schemas.quantity import nanos
from moorage_topology.discovery.gpus import find_gpus
from moorage_topology.discovery.sysfs import discover
from moorage_topology.gpus import CLASS, DRIVER, Gpu, gpu_of, slice_of
from moorage_topology.machine import machine_of
from tests.support import dumps
from tests.support.agents import ask, condition, observation, submit
from tests.support.core import Core
from tests.support.data import shared
from tests.support.sysfs import KFD, Sysfs

NO_UUID = "GPU-????????-????-????-????-????????????"


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path / "host", packages=2)


def found(root):
    return find_gpus(root, machine_of(discover(root).tree).devices)


def shown(*cards):
    names = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
    return tuple(map(variables(cards).get, names))


def unpacked(relative, folder):
    with tarfile.open(shared(relative)) as archive:
        archive.extraction_filter = getattr(tarfile, "fully_trusted_filter", None)
        archive.extractall(folder)
    return folder


def offered(core):
    specs = (each["spec"] for each in core.all("ResourceSlice"))
    return [[d["name"] for d in s.get("devices", ())] for s in specs if s["driver"] == DRIVER]


def test_an_nvidia_card_has_its_model_and_place_and_is_named_by_its_uuid(host):
    name = host.add_nvidia("0000:3b:00.0", numa=1)
    host.add_pci("0000:02:00.0", kind="gpu")  # another vendor's
    card = Gpu("0000:3b:00.0", "nvidia", "NVIDIA L40S", "pci0000:3b", 1, name)

    assert found(host) == ((card,), ())
    assert gpu_of(slice_of([card], "host").spec.devices[0]) == card
    assert (shown(card), shown()) == ((name, "", ""), ("", "", ""))


def test_without_a_uuid_cards_are_counted_by_address_among_those_that_cuda_sees(host):
    host.add_card("0000:01:00.0", "0x10de", "vfio-pci")
    host.add_nvidia("0000:02:00.0", excluded="Yes")
    host.add_card("0000:03:00.0", "0x10de", None)
    host.add_nvidia("0000:04:00.0")
    host.add_nvidia("0000:05:00.0", name=NO_UUID)
    (first, second), warnings = found(host)

    assert (shown(second)[0], shown(second, first)[0]) == ("1", "0,1")
    assert variables([second])["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert "0000:01:00.0: not offered, since its driver is vfio-pci" in warnings


def test_cards_are_offered_before_nvidias_module_is_loaded(host):
    host.add_card("0000:03:00.0", "0x10de", None)
    assert [card.model for card in found(host).gpus] == ["10de:0001"]


def test_amd_cards_go_by_their_unique_id_or_else_by_kfds_order(host):
    host.write(f"{KFD}/0/properties", "simd_count 0")
    host.add_amd(0x03, kfd_node=10, unique_id=0)
    host.add_amd(0x83, kfd_node=2, unique_id=0xABC)
    host.add_card("0000:90:00.0", "0x1002", "radeon")
    (first, second), warnings = found(host)

    assert shown(second) == ("", "GPU-0000000000000abc", "0")
    assert (shown(first), shown(first, second)) == (("", "1", "0"), ("", "0,1", "0,1"))
    assert warnings == ("0000:90:00.0: not offered, since KFD does not list it",)


def test_the_dump_of_a_machine_with_a_p100(tmp_path):
    (card,) = found(unpacked("machines/linux-amd64-accel-nvidia.tar.gz", tmp_path)).gpus
    assert (card.address, card.model, card.numa) == ("0000:06:00.0", "10de:15f8", 0)


@pytest.mark.parametrize(
    ("sample", "bus", "names"),
    [
        ("mi210-xgmi-pcie", "43", f"GPU-{5847760019078012339:016x}"),
        ("mi300-cpx", "27", "8,9,10,11,12,13,14,15"),  # its partitions share one id
    ],
)
def test_kfds_files_from_real_machines(host, tmp_path, sample, bus, names):
    nodes = next(unpacked(f"links/topo-{sample}.tar.gz", tmp_path / "kfd").rglob("nodes"))
    shutil.copytree(nodes, host.root / KFD)
    host.add_card(f"0000:{bus}:00.0", "0x1002", "amdgpu")
    assert shown(*found(host).gpus)[1] == names


def test_the_watcher_sees_a_driver_that_comes_late(host):
    host.add_card("0000:03:00.0", "0x1002", "amdgpu")
    watcher, devices = GpuWatcher(host.root), machine_of(discover(host).tree).devices
    assert not watcher.poll(devices).gpus
    host.write(f"{KFD}/1/properties", "simd_count 4\nlocation_id 768")
    assert len(watcher.poll(devices).gpus) == 1


def test_a_claim_gets_cpus_beside_its_gpu_and_is_told_when_that_goes(host):
    host.add_nvidia("0000:3b:00.0", numa=1)
    core = Core()
    core.submit(observation(host, offers_gpus=True))
    assert submit(core, "job", ask("gpu", CLASS), ask(cpu=2)).numa == {1}

    host.remove_pci("0000:3b:00.0")
    core.submit(observation(host, offers_gpus=True))
    assert offered(core) == [[]]
    assert "is unplugged" in condition(core.get("Pod", "job"), "moorage.dev/Unplugged")["message"]

    host.add_nvidia("0000:3b:00.0", numa=1)
    core.submit(observation(host, offers_gpus=True))
    assert condition(core.get("Pod", "job"), "moorage.dev/Unplugged")["status"] == "False"


def test_gpus_are_offered_only_while_the_flag_is_given(host):
    host.add_nvidia("0000:3b:00.0")
    core = Core()
    core.submit(observation(host))
    assert CLASS not in [each["metadata"]["name"] for each in core.all("DeviceClass")]
    core.submit(observation(host, offers_gpus=True))
    assert offered(core) == [["gpu-0000-3b-00-0"]]
    core.submit(observation(host))
    assert offered(core) == []


def test_a_clusters_cell_refuses_them(host):
    host.add_nvidia("0000:3b:00.0")
    core = Core(mode="in-cluster")
    core.submit(observation(host, offers_gpus=True))
    assert offered(core) == []
    assert "without --offer-gpus" in str(core.get("NodeResourceTopology", "host"))


def test_the_flag_is_refused_where_it_cannot_work(tmp_path):
    (config := tmp_path / "kubeconfig").touch()
    up, agent = ["up", "--data", tmp_path], ["node-agent", "--kafka", "127.0.0.1:1"]
    for words, cause in [
        ([*up, "--cluster", config], "not for a cluster"),
        ([*up, "--no-agent"], "needs the agent"),
        ([*agent, "--pod-resources-socket", tmp_path / "socket"], "not for a cluster"),
    ]:
        done = dumps.run(*words, "--offer-gpus")
        assert (done.exit_code, cause in done.stderr) == (2, True)


def lab(cpus, *places):
    zone = {"cpu": nanos(str(cpus)), "memory": nanos("64Gi")}
    cards = {str(n): Gpu(str(n), vendor, "", numa=numa) for n, (vendor, numa) in enumerate(places)}
    return Host("lab", {0: zone, 1: zone}, cards)


def test_what_goes_with_a_card_leaves_room_for_every_other_card():
    assert lab(32, *[("amd", 0)] * 4).beside(2) == {"cpu": "12", "memory": "24Gi"}
    assert lab(32, *[("amd", None)] * 4).beside(1) == {"cpu": "12", "memory": "24Gi"}
    assert lab(2, *[("amd", 0)] * 4).beside(1) == {"memory": "12Gi"}


@pytest.mark.parametrize("align", ["card", "fabric-partition", "pcie-switch", "pcie-root"])
def test_nothing_comes_with_a_card_that_would_rule_its_alignment_out(align):
    host = lab(32, ("amd", 0))
    assert (host.beside(1, align), host.shortage({}, 1, align)) == ({}, "")
    assert host.beside(1, "numa") == host.beside(1) != {}


@pytest.mark.parametrize(
    ("capacity", "cards", "align", "cause"),
    [
        ({}, 3, None, "3 GPUs, and lab has 2 of one vendor"),
        ({"cpu": "1"}, 1, "pcie-switch", "are on no PCIe switch, so --align pcie-switch cannot"),
        ({"memory": "1Gi"}, 1, "card", "CPUs and memory are on no card"),
        ({}, 2, "card", "each GPU is a whole card"),
        ({}, 2, "fabric-partition", "are in no fabric partition"),
        ({}, 2, "numa", "2 GPUs on one NUMA node, and none has over 1"),
        ({"cpu": "5"}, 0, "numa", "5 CPUs on one NUMA node, and none has over 4"),
        ({"cpu": "1"}, 1, "pcie-root", "--align pcie-root cannot be met"),
    ],
)
def test_what_can_never_be_met_is_named(capacity, cards, align, cause):
    host = lab(4, ("amd", 0), ("amd", 1), ("nvidia", 1))
    assert cause in host.shortage(capacity, cards, align)
    assert not host.shortage({"cpu": "8"}, 2, None)


def test_cards_of_one_switch_count_as_on_one_root_and_unknown_places_refuse_nothing():
    cards = {name: Gpu(name, "amd", "", f"root-{name}", numa) for numa, name in enumerate("ab")}
    host = lab(4)._replace(gpus=cards)
    for align in ("pcie-switch", "pcie-root", "package"):
        assert not host.shortage({}, 2, align)
        known = host._replace(packages={0: 0, 1: 1}, switches=[])
        assert "none has over 1" in known.shortage({}, 2, align)
        assert not host._replace(packages={0: 0, 1: 0}, switches=[{"a", "b"}]).shortage(
            {}, 2, align
        )
    assert "5 CPUs on one package" in known.shortage({"cpu": "5"}, 0, "package")
