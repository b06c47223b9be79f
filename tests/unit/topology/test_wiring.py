import anyio
import msgspec
import pytest
from msgspec.structs import replace

from moorage_node_agent.observer import AgentSettings, Observer
from moorage_schemas.nrt import Attribute, NodeResourceTopology, Zone
from moorage_topology.discovery import drawing, nccl, sysfs
from moorage_topology.discovery._kfd import KFD_DIR
from moorage_topology.layout import layout_of
from moorage_topology.machine import machine_of
from moorage_topology.nrt import nrt_of, problems
from moorage_topology.wiring import Wiring, overlaid, wired
from tests.support import links
from tests.support.sysfs import Sysfs

A, B, C, D = (f"0000:{bus}0:00.0" for bus in "abcd")


def read(tmp_path, text):
    (path := tmp_path / "topo.xml").write_text(text)
    return nccl.read(path)


def gpu(address, *inside):
    return f'<pci busid="{address}" class="0x030200"><gpu>{"".join(inside)}</gpu></pci>'


def system(*inside):
    return f"<system><cpu>{''.join(inside)}</cpu></system>"


@pytest.mark.parametrize(
    ("sample", "peers", "switches"),
    [
        (links.HIVES, 3, 0),
        (links.PARTITIONS, 7, 0),
        (links.RINGS, 2, 2),
        (links.MESH, 6, 0),
        (links.UNLINKED, 0, 2),
        (links.AZURE, 0, 8),
    ],
)
def test_real_samples_reach_the_layout(tmp_path, sample, peers, switches):
    machine = links.machine_from(tmp_path, sample)
    nrt = nrt_of(machine, "n")
    assert not list(problems(nrt))
    assert layout_of(nrt).wiring == machine.wiring
    assert [len(own) for _, own in machine.wiring.gpus] == [peers] * 8
    assert len(machine.wiring.switches) == switches


def test_switches_come_from_the_paths_in_sysfs(tmp_path):
    host, above = Sysfs(tmp_path), ("0000:00:01.0", "0000:01:00.0")
    built_in = (*above, "0000:02:00.0", "0000:03:00.0", "0000:04:00.0")
    host.add_pci(A, ports=built_in)
    host.add_pci("0000:a0:00.1", kind="storage", ports=built_in)
    host.add_pci(B, kind="nic", ports=(*above, "0000:02:01.0"))
    host.add_pci(C, ports=("0000:00:02.0",))
    tree = sysfs.discover(host).tree
    wiring = machine_of(tree).wiring
    assert wiring == Wiring((("0000:01:00.0", (A, "0000:a0:00.1", B)),), ((A, ()), (C, ())))
    assert f"PCIe switch 0000:01:00.0\n├─ {A}  gpu\n" in drawing.draw(tree)


def test_a_machine_with_no_switch_or_link_has_no_zones_for_them(tmp_path):
    (host := Sysfs(tmp_path)).add_pci(A)
    assert machine_of(sysfs.discover(host).tree).wiring == Wiring()


def test_links_are_drawn_and_a_garbled_kfd_node_is_named(tmp_path):
    host = links.host_with_kfd(tmp_path, links.HIVES)
    assert " 0 0000:03:00.0  x  1  1  1  .  .  .  ." in drawing.draw(sysfs.discover(host).tree)
    host.write(f"{KFD_DIR}/2/properties", "\0junk")
    found = sysfs.discover(host)
    assert len(machine_of(found.tree).wiring.gpus) == 7
    assert "2/properties: cannot be read" in found.warnings[0]


def test_nvswitches_link_all_pairs_and_links_to_cpus_do_not_count(tmp_path):
    to_switch = '<nvlink target="fffffff:ff:ff.0" count="9" tclass="0x068000"/>'
    to_cpu = '<nvlink target="0000:00:00.0" count="3" tclass="0x068001"/>'
    wiring = read(tmp_path, system(*(gpu(each, to_switch * 2, to_cpu) for each in (A, B, C))))
    assert dict(wiring.gpus)[A] == ((B, 18), (C, 18))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "is not XML"),
        ("<graphs/>", "starts with <system>, not <graphs>"),
        ("<system/>", "describes no device"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><system/>', "no DOCTYPE"),
        ('<?xml version="1.0" encoding="nonsense"?><system/>', "encoding"),
        (system("\n", gpu("3b")), "line 2: the busid of <pci> is '3b'"),
        (system(gpu(A), gpu(A)), "listed twice"),
        (system(gpu(A, f'<xgmi target="{B}" count="-1"/>')), "the count of <xgmi> is '-1'"),
        (system(gpu(A, "<nvlink/>")), "the target of <nvlink>"),
        (system("<gpu/>"), "outside any <pci>"),
        (system("<a>" * 40), "nested more than"),
        (system(*(gpu(f"0000:{n:02x}:00.0") for n in range(200))), "more than 128 GPUs"),
        (" " * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, why):
    with pytest.raises(nccl.UnreadableTopology, match=why):
        read(tmp_path, text)


def test_a_file_replaces_only_what_it_speaks_of():
    found = wired({"s": [A, B], "t": [C, D]}, {A: {C: 1}})
    both = overlaid(found, wired({"u": [A, B]}, {A: {}, C: {}}))
    assert (dict(both.switches).keys(), both.gpus) == ({"t", "u"}, found.gpus)
    assert overlaid(found, wired({}, {A: {C: 4}})).gpus == ((A, ((C, 4),)), (C, ((A, 4),)))


@pytest.mark.parametrize(("name", "value"), [(f"gpu-{A}", f"{B}=fast"), ("first", f"{B}=1")])
def test_a_node_resource_topology_with_bad_links_has_a_problem(tmp_path, name, value):
    nrt = nrt_of(machine_of(sysfs.discover(Sysfs(tmp_path)).tree), "n")
    nrt = replace(nrt, zones=(Zone(name, "GPU", attributes=(Attribute("gpu-links", value),)),))
    [(field, why)] = problems(nrt)
    assert (field, "gpu-links" in why) == ("zones[0].attributes", True)


@pytest.mark.anyio
async def test_the_agent_reports_a_files_links_and_names_absent_devices(tmp_path, caplog):
    (host := Sysfs(tmp_path / "host")).add_pci(A)
    given = read(tmp_path, system(gpu(A, f'<nvlink target="{B}" count="4"/>'), gpu(B)))
    observed, started = [], anyio.Event()
    settings = AgentSettings("host", host.root, wiring=given)
    observer = Observer(settings, lambda observe: (observed.append(observe), started.set()))
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(observer.run)
            await started.wait()
            tasks.cancel_scope.cancel()
    nrt = msgspec.json.decode(observed[0].hardware.topology, type=NodeResourceTopology)
    assert layout_of(nrt).links(A) == ((B, 4),)
    assert f"this machine lacks: {B}" in caplog.text
