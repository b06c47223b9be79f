"""Real machines, against what hwloc and lscpu read from them."""

import json
import subprocess

import pytest

from moorage_node_agent.observation import hardware_of
from moorage_schemas.commands import Observe
from moorage_topology.cpuset import parse_cpuset
from moorage_topology.discovery.slurm import slurm_line
from moorage_topology.discovery.sysfs import discover
from moorage_topology.layout import layout_of
from moorage_topology.machine import machine_of
from moorage_topology.nrt import Scope, TopologyPolicy, nrt_of, problems
from tests.support.agents import ask, submit
from tests.support.core import Core
from tests.support.data import shared

MACHINES = """xeon-2s-smt-ib xeon-l5640-nics epyc-7451 xeon-snc kunpeng-920 power9-gpu-nodes
xeon-cpuless-nodes opteron-sparse-nodes xeon-offline-cpu0 intel-hybrid nvidia-gpu-1s""".split()


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    listed = json.loads(shared("machines/expected.json").read_text())["machines"]
    read = {}

    def load(name):
        if name not in read:
            expected = next(machine for machine in listed if machine["id"] == name)
            folder = tmp_path_factory.mktemp(name)
            archive = shared(f"machines/{expected['archive']}")
            subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
            read[name] = discover(folder / expected["root"]).tree, expected
        return read[name]

    return load


def cpu_ids(tree, kind):
    return [zone.attributes["cpu-ids"] for zone in tree.zones if zone.type == kind]


@pytest.mark.parametrize("name", MACHINES)
def test_the_tree_matches_other_tools(dump, name):
    tree, expected = dump(name)
    assert cpu_ids(tree, "Machine") == [expected["online_cpus"]]
    assert cpu_ids(tree, "Package") == expected["package_cpus"]
    assert cpu_ids(tree, "Core") == expected["core_cpus"]
    assert cpu_ids(tree, "CacheGroup") == expected["l3_groups"]
    nodes = {z.name.removeprefix("node-"): z for z in tree.zones if z.type == "NUMANode"}
    assert {
        numa: {
            "cpulist": zone.attributes["cpu-ids"],
            "memory_bytes": {r.name: int(r.capacity) for r in zone.resources}.get("memory"),
        }
        for numa, zone in nodes.items()
    } == expected["numa_nodes"]
    if "distances" not in expected["do_not_assert"]:
        assert {
            numa: {cost.name.removeprefix("node-"): cost.value for cost in zone.costs}
            for numa, zone in nodes.items()
            if zone.costs
        } == (expected["distances"] or {})
    if "pci" not in expected["do_not_assert"]:
        fields = "kind", "class", "vendor", "device", "numa-node"
        assert {
            zone.name: tuple(zone.attributes[field] for field in fields)
            for zone in tree.zones
            if zone.attributes.get("kind") in ("gpu", "nic", "accelerator")
        } == {
            d["address"]: (d["kind"], d["pci_class"], d["vendor"], d["device"], str(locality(d)))
            for d in expected["pci"]
        }


def locality(device):
    """Where firmware says nothing, a device that is near one node only is on that node."""
    near = device["hwloc_local_nodes"]
    return near[0] if device["numa_node"] < 0 and len(near) == 1 else device["numa_node"]


@pytest.mark.parametrize("name", MACHINES)
def test_the_nrt_keeps_what_the_solver_needs(dump, name):
    tree, expected = dump(name)
    machine = machine_of(tree)
    nrt = nrt_of(machine, name)
    assert not list(problems(nrt))
    layout = layout_of(nrt)
    assert [str(node.id) for node in layout.numa] == list(expected["numa_nodes"])
    for node in layout.numa:
        cpus = parse_cpuset(expected["numa_nodes"][str(node.id)]["cpulist"])
        assert node.cpus == cpus
        assert set(node.cores) == {c for c in map(parse_cpuset, expected["core_cpus"]) if c & cpus}
        assert set(node.caches) == {
            cache & cpus for cache in map(parse_cpuset, expected["l3_groups"]) if cache & cpus
        }
    for device in machine.devices:
        assert layout.locate(device.address) == (device.root, device.numa)


def test_a_cache_may_be_above_or_below_a_numa_node(dump):
    assert {z.name: z.parent for z in dump("xeon-snc")[0].zones}["node-2"] == "cache-0"
    assert {z.name: z.parent for z in dump("epyc-7451")[0].zones}["cache-1"] == "node-0"


def test_memory_without_cpus_belongs_to_the_nearest_package_if_one_is_nearest(dump):
    packages = [node.package for node in machine_of(dump("xeon-cpuless-nodes")[0]).numa]
    assert packages == [0, 1, 0, 1, 0, 0, 1, 1]
    assert machine_of(dump("power9-gpu-nodes")[0]).numa[-1].package is None


def test_core_types_and_clusters(dump):
    tree, _ = dump("intel-hybrid")
    types = [zone.attributes["core-type"] for zone in tree.zones if zone.type == "Core"]
    assert types == ["performance"] * 6 + ["efficiency"] * 8
    assert cpu_ids(tree, "Cluster") == ["12-15", "16-19"]
    tree, _ = dump("kunpeng-920")
    assert len(cpu_ids(tree, "Cluster")) == 32
    assert not cpu_ids(tree, "Die")
    assert not any("core-type" in zone.attributes for zone in tree.zones)


@pytest.mark.parametrize("name", MACHINES)
def test_slurms_grid_multiplies_to_the_cpu_count(dump, name):
    tree, expected = dump(name)
    line, warning = slurm_line(machine_of(tree), "n1")
    has = {key: int(value) for key, value in (word.split("=") for word in line.split()[1:])}
    grid = has["SocketsPerBoard"] * has["CoresPerSocket"] * has["ThreadsPerCore"]
    assert grid == has["CPUs"] == expected["online_cpu_count"]
    assert bool(warning) == (name in ("intel-hybrid", "xeon-offline-cpu0"))
    assert warning or has["SocketsPerBoard"] * has["CoresPerSocket"] == expected["cores"]


@pytest.mark.parametrize("name", MACHINES)
def test_every_cpu_of_a_numa_node_can_be_claimed(dump, name):
    machine = machine_of(dump(name)[0])
    core = Core()
    hardware = hardware_of(
        "n", "sysfs", machine, "x86_64", (TopologyPolicy.NONE, Scope.CONTAINER), None
    )
    core.submit(Observe("n", 5, hardware))
    zoned = frozenset().union(*(zone.supply.cpus for zone in machine.numa))
    first = submit(core, "first", ask(cpu=1)).cpus
    assert first | submit(core, "rest", ask(cpu=len(zoned) - 1)).cpus == zoned
