import random
import shutil

import pytest

from moorage_topology.discovery.drawing import draw
from moorage_topology.discovery.offer import Reservation, reserve, with_offer
from moorage_topology.discovery.slurm import slurm_line
from moorage_topology.discovery.sysfs import NoSysfs, Watcher, discover, probe
from moorage_topology.layout import layout_of
from moorage_topology.machine import machine_of
from moorage_topology.nrt import nrt_of, problems
from tests.support.sysfs import CPU, GIB, NODE, PCI, VMBUS, Sysfs


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path / "host", packages=2)


def read(host):
    found = discover(host)
    return machine_of(found.tree), "\n".join(found.warnings)


def test_a_sound_machine_gives_no_warning(host):
    machine, warnings = read(host)
    assert not warnings
    assert machine.ids.keys() == {"machine-id", "boot-id", "system-uuid"}
    assert machine.ids["boot-id"] == host.boot_id
    assert machine.supply.capacity == {"cpu": 8, "memory": 32 * GIB, "swap": 0}
    assert machine.cores == ({0, 4}, {1, 5}, {2, 6}, {3, 7})


def test_a_node_without_a_hugepages_folder_has_zero_hugepages(host):
    host.set_hugepages(0, 3, size=GIB)
    machine, _ = read(host)
    assert [node.supply.capacity["hugepages-1Gi"] for node in machine.numa] == [3 * GIB, 0]
    assert [node.supply.offered_memory for node in machine.numa] == [13 * GIB, 16 * GIB]


def test_a_device_on_a_numa_node_that_is_not_there_has_unknown_locality(tmp_path):
    host = Sysfs(tmp_path)
    host.add_pci("0000:01:00.0", numa=1)
    host.add_pci("0000:02:00.0", numa=-1)
    machine, warnings = read(host)
    assert [device.numa for device in machine.devices] == [None, 0]
    assert "0000:01:00.0: names NUMA node 1" in warnings
    assert layout_of(nrt_of(machine, "n")).locate("0000:01:00.0", "pci0000:00").numa is None


def test_threads_are_grouped_by_their_siblings_when_core_ids_repeat(host):
    host.remove(f"{NODE}/node1")
    host.write(f"{NODE}/node0/cpulist", "0-7")
    for cpu in range(8):
        host.write(f"{CPU}/cpu{cpu}/topology/core_id", cpu % 2)
    machine, _ = read(host)
    assert machine.cores == ({0, 4}, {1, 5}, {2, 6}, {3, 7})
    assert len(machine.packages) == 2
    assert [node.package for node in machine.numa] == [None]


def test_dies_and_core_types_that_the_kernel_names(tmp_path):
    host = Sysfs(tmp_path, cores=4, threads=1)
    for cpu in range(4):
        host.write(f"{CPU}/cpu{cpu}/topology/die_cpus", "3" if cpu < 2 else "0000000c")
    host.write("sys/devices/cpu_atom/cpus", "3")
    zones = discover(host).tree.zones
    assert [zone.attributes["cpu-ids"] for zone in zones if zone.type == "Die"] == ["0-1", "2-3"]
    assert [z.name for z in zones if z.attributes.get("core-type") == "efficiency"] == ["core-3"]


@pytest.mark.parametrize(
    ("under", "root", "address"),
    [
        ("", "pci0000:3a", "0000:3d:00.0"),
        (VMBUS, "pci0101:00", "0101:00:00.0"),
        ("platform/soc/fd500000.pcie", "pci0000:00", "0000:01:00.0"),
    ],
)
def test_the_root_is_found_wherever_it_hangs(host, under, root, address):
    host.add_pci(address, numa=1, root=root, under=under)
    machine, _ = read(host)
    assert (machine.devices[0].root, machine.roots) == (root, {root: 1})


def test_behind_a_volume_management_device_the_outer_root_counts(host):
    host.add_pci("10000:01:00.0", numa=0, under="pci0000:00/0000:00:0e.0")
    assert read(host)[0].devices[0].root == "pci0000:00"


def test_a_root_whose_devices_disagree_has_no_numa_node(host):
    host.add_pci("0000:01:00.0", numa=0)
    host.add_pci("0000:02:00.0", numa=1)
    host.add_pci("0000:03:00.0", numa=-1)
    machine, _ = read(host)
    assert machine.roots == {"pci0000:00": None}
    assert [device.numa for device in machine.devices] == [0, 1, None]


def test_a_copy_without_links_or_with_windows_line_ends_reads_the_same(host, tmp_path):
    host.add_pci("0000:3d:00.0", numa=1, root="pci0000:3a")
    copy = shutil.copytree(host, tmp_path / "copy")
    for path in filter(lambda path: path.is_file(), copy.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert discover(copy) == discover(host)
    shutil.rmtree(copy / PCI)
    assert discover(copy) == discover(host)


@pytest.mark.parametrize(
    ("gone", "warning", "shape"),
    [
        (f"{CPU}/online", "each CPU is asked", (8, 4, 2, 2)),
        (NODE, "counts as one", (8, 4, 2, 1)),
        (f"{NODE}/*/cpulist", "the first gets them all", (8, 4, 2, 2)),
        (f"{NODE}/*/meminfo", "memory is unknown", (8, 4, 2, 2)),
        (f"{NODE}/*/distance", "distances are unknown", (8, 4, 2, 2)),
        (f"{CPU}/*/topology", "each counts as a core", (8, 8, 1, 2)),
        (f"{CPU}/*/cache", "no caches", (8, 4, 2, 2)),
        (f"{CPU}/cpu7", "online but absent", (7, 4, 2, 2)),
        ("etc", "id is unknown", (8, 4, 2, 2)),
    ],
)
def test_missing_files_give_a_warning_and_a_usable_tree(host, gone, warning, shape):
    host.remove(gone)
    machine, warnings = read(host)
    assert warning in warnings
    parts = machine.supply.cpus, machine.cores, machine.packages, machine.numa
    assert tuple(map(len, parts)) == shape
    assert machine.supply.capacity["memory"] == 32 * GIB


def test_a_cpu_that_lost_its_files_is_placed_by_its_siblings(host):
    before, _ = read(host)
    host.remove(f"{CPU}/cpu0/topology")
    host.remove(f"{CPU}/cpu0/cache")
    assert read(host)[0] == before


JUNK = [
    b"",
    b"-1",
    b"0",
    b"7",
    b"2-5",
    b"0-99999999999",
    b"5-2",
    b"\xff\xfe\0",
    b"9" * 5000,
    b"1 2",
]


@pytest.mark.parametrize("seed", range(8))
def test_any_damage_leaves_a_tree_that_every_output_can_use(host, seed):
    host.add_pci("0000:3d:00.0", numa=1)
    host.set_hugepages(1, 8)
    files = sorted(path for path in host.root.rglob("*") if path.is_file())
    rng = random.Random(seed)
    for _ in range(25):
        saved = {path: path.read_bytes() for path in rng.sample(files, rng.choice([2, 10, 40]))}
        for path in saved:
            path.unlink()
            if rng.random() < 0.7:
                path.write_bytes(rng.choice(JUNK))
        try:
            tree = discover(host).tree
        except NoSysfs:
            assert host.root / CPU / "online" in saved
        else:
            machine = reserve(machine_of(tree), Reservation(frozenset([0]), GIB))
            assert sorted(cpu for core in machine.cores for cpu in core) == sorted(
                machine.supply.cpus
            )
            assert not list(problems(nrt_of(machine, "n")))
            assert draw(with_offer(tree, machine)).count("core-") == len(machine.cores)
            assert f"CPUs={len(machine.supply.cpus)} " in slurm_line(machine, "n")[0]
        for path, content in saved.items():
            path.write_bytes(content)


def test_a_folder_that_is_no_sysfs_is_refused(tmp_path):
    with pytest.raises(NoSysfs, match="has no sysfs"):
        discover(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda host: host.set_online(3, False),
        lambda host: host.set_online(5, True),
        lambda host: host.set_memory(1, 20 * GIB),
        lambda host: host.set_hugepages(0, 4),
        lambda host: host.add_pci("0000:02:00.0"),
        lambda host: host.remove_pci("0000:01:00.0"),
        lambda host: host.reboot(),
    ],
)
def test_the_next_poll_shows_a_hot_plug(host, change):
    host.set_online(5, False)
    host.add_pci("0000:01:00.0")
    watcher = Watcher(host)
    first, *later = (watcher.poll() for _ in range(3))
    assert later == [None, None]
    change(host)
    assert first != watcher.poll() == discover(host)


def test_memory_in_use_is_no_change(host):
    before = probe(host)
    host.write(f"{NODE}/node0/meminfo", f"Node 0 MemTotal: {16 << 20} kB\nNode 0 MemFree: 5 kB")
    assert probe(host) == before


def test_a_change_that_the_probe_misses_shows_within_a_minute_of_polls(host):
    watcher = Watcher(host)
    watcher.poll(), watcher.poll()
    host.write(f"{NODE}/node0/distance", "10 20")
    assert list(filter(None, (watcher.poll() for _ in range(61)))) == [discover(host)]


def test_a_watcher_reports_the_machine_again_after_sysfs_was_gone(host):
    watcher = Watcher(host)
    first = watcher.poll()
    away = (host.root / "sys").rename(host.root / "away")
    for _ in range(2):
        with pytest.raises(NoSysfs):
            watcher.poll()
    away.rename(host.root / "sys")
    assert watcher.poll() == first
