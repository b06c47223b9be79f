import msgspec
import pytest
import yaml

from moorage_schemas.nrt import NodeResourceTopology
from moorage_topology.discovery.offer import Reservation, reserve
from moorage_topology.discovery.sysfs import discover
from moorage_topology.layout import layout_of
from moorage_topology.machine import machine_of
from moorage_topology.nrt import convert, nrt_of, policy_of, problems
from tests.support.data import shared
from tests.support.sysfs import VMBUS, Sysfs


def nrt_for(host, name="n", **reservation):
    return nrt_of(reserve(machine_of(discover(host).tree), Reservation(**reservation)), name)


def typed(fields):
    return msgspec.convert(fields, NodeResourceTopology)


def test_only_numa_zones_are_visible_to_the_upstream_plugin(tmp_path):
    host = Sysfs(tmp_path, packages=2)
    host.add_pci("0000:01:00.0", numa=1)
    zones = msgspec.to_builtins(nrt_for(host, cpus=frozenset([0])))["zones"]
    assert [(z["name"], z["type"], z.get("parent"), "resources" in z) for z in zones] == [
        ("node-0", "Node", "package-0", True),
        ("node-1", "Node", "package-1", True),
        ("package-0", "Package", None, False),
        ("package-1", "Package", None, False),
        ("pci0000:00", "PCIeRoot", "node-1", False),
    ]
    cpu = {"name": "cpu", "capacity": "4", "allocatable": "3", "available": "3"}
    assert zones[0]["resources"][0] == cpu
    assert all(attribute["value"] for z in zones for attribute in z.get("attributes", ()))


def test_machines_built_alike_have_one_layout(tmp_path):
    first = nrt_for(Sysfs(tmp_path / "a", packages=2, memory=8 << 30), "a")
    second = nrt_for(Sysfs(tmp_path / "b", packages=2, memory=9 << 30), "b")
    shuffled = msgspec.structs.replace(second, zones=second.zones[::-1])
    layouts = [layout_of(nrt) for nrt in (first, second, shuffled)]
    assert layouts[0].distance(0, 1) == 32
    assert len(set(layouts)) == 1
    assert layout_of(nrt_for(Sysfs(tmp_path / "c", packages=2, cores=3))) not in layouts


def test_a_core_with_a_reserved_thread_is_not_shown_as_whole(tmp_path):
    node = layout_of(nrt_for(Sysfs(tmp_path, cores=3), cpus=frozenset([0, 1, 4]))).node(0)
    assert (node.cpus, node.cores, node.caches) == ({2, 3, 5}, ({0, 3}, {2, 5}), ({2, 3, 5},))


def test_gb300_gpus_are_located_by_root_and_its_nics_by_address(tmp_path):
    host = Sysfs(tmp_path, packages=2)
    for n, domain in enumerate(["0008", "0009", "0018", "0019"]):
        host.add_pci(f"{domain}:06:00.0", numa=n // 2)
        host.add_pci(f"010{n + 1}:00:00.0", numa=n // 2, kind="nic", under=VMBUS)
    layout = layout_of(nrt_for(host))
    assert layout.locate(root="pci0018:00").numa == 1
    assert layout.locate("0102:00:00.0") == ("pci0102:00", 0)
    assert layout.locate("00000019:06:00.0") == ("pci0019:00", 1)
    assert layout.locate("0019:06:00.3", "pci0019:00").numa == 1
    assert layout.locate("nonsense", "pci0020:00").numa is None


def test_another_exporters_object_gives_nodes_and_distances():
    path = shared("manifests/noderesourcetopology/openshift/two-workers.yaml")
    nrt = typed(convert(yaml.safe_load(path.read_text())["items"][0], "v1alpha2"))
    assert not list(problems(nrt))
    assert layout_of(nrt).node(1).distances == ((0, 21), (1, 10))
    assert policy_of(nrt) == ("single-numa-node", "container")


@pytest.mark.parametrize(
    ("old", "policy", "scope"),
    [
        ("None", "none", "container"),
        ("SingleNUMANodePodLevel", "single-numa-node", "pod"),
        ("RestrictedContainerLevel", "restricted", "container"),
        ("BestEffortPodLevel", "best-effort", "pod"),
    ],
)
def test_policies_survive_a_trip_through_both_versions(old, policy, scope):
    original = {"apiVersion": "topology.node.k8s.io/v1alpha1", "topologyPolicies": [old]}
    new = convert(original, "v1alpha2")
    assert policy_of(typed(original)) == (policy, scope)
    del new["topologyPolicies"]
    assert policy_of(typed(new)) == (policy, scope)
    assert convert(new, "v1alpha1") == original


def test_attributes_override_the_old_policies():
    scope = {"name": "topologyManagerScope", "value": "pod"}
    fields = {"topologyPolicies": ["Restricted"], "attributes": [scope]}
    assert policy_of(typed(fields)) == policy_of(typed(convert(fields, "v1alpha2")))
    assert policy_of(typed(fields)) == ("restricted", "pod")


@pytest.mark.parametrize("junk", [5, "x", [5], [[]], {"a": 1}, [{"name": []}], None])
@pytest.mark.parametrize("field", ["attributes", "topologyPolicies"])
def test_conversion_leaves_junk_for_validation_to_name(field, junk):
    assert convert({field: junk}, "v1alpha2")[field] == junk


def numa(name="node-0", **attributes):
    listed = [{"name": k.replace("_", "-"), "value": v} for k, v in attributes.items()]
    return {"name": name, "type": "Node", "attributes": listed}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"topologyPolicies": ["Strict"]}, "topologyPolicies[0]"),
        ({"attributes": [{"name": "topologyManagerPolicy", "value": "x"}]}, "attributes[0].value"),
        ({"zones": [numa(), numa("numa-node-0")]}, "zones[1].name"),
        ({"zones": [numa("left")]}, "zones[0].name"),
        ({"zones": [numa(cores="0-1;1-2")]}, "zones[0].attributes[0].value"),
        ({"zones": [numa(pci_devices="gpu")]}, "zones[0].attributes[0].value"),
        (
            {"zones": [numa(cpu_ids="0"), numa("node-1", cpu_ids="0")]},
            "zones[1].attributes[0].value",
        ),
        ({"zones": [numa() | {"resources": [{"name": "cpu"}]}]}, "zones[0].resources[0].capacity"),
    ],
)
def test_a_field_that_cannot_be_read_is_named(fields, path):
    assert next(problems(typed(fields)))[0] == path
