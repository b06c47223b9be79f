"""CPUs and memory as claims, and other drivers' devices aligned through the PCI tree."""

import json
import random
import subprocess

import msgspec
import pytest
import yaml
from msgspec.structs import replace

from moorage_ledger.replay.verify import Verifier
from moorage_ledger.state.state import State
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.pods.placement import Placement
from moorage_topology.compute import DRIVER, MEMORY_CLASS, cpuset_of, shares_of
from tests.infra.cell import MOORAGE
from tests.support import objects
from tests.support.agents import ask, available, claim_of, claiming, guaranteed, observation, submit
from tests.support.core import Core
from tests.support.data import shared
from tests.support.objects import as_list, manifest, pod
from tests.support.sysfs import GIB, VMBUS, Sysfs

GB300 = "manifests/dranet/azure-gb300"
GPU, NIC = ask("gpu", "gpu.nvidia.com"), ask("nic", "dranet.net")


def cell(host, *, policy="pack", manager="none"):
    core = Core(policy=policy)
    core.submit(observation(host, policy=manager))
    return core


def results(claim):
    return claim["status"]["allocation"]["devices"]["results"]


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path, packages=2, cores=4, caches=2)  # CPU n and n + 8 share a core


def test_a_claim_gets_whole_cores_behind_one_cache(host):
    core = cell(host)
    assert submit(core, "odd", ask(cpu=1)).cpus == {0}
    assert submit(core, "even", ask(cpu=4, memory="1Gi")) == ({2, 3, 10, 11}, {0}, {0})
    devices = core.get("ResourceClaim", "even")["status"]["allocation"]["devices"]
    assert devices["results"][0]["consumedCapacity"] == {"cpu": "4", "memory": "1Gi"}
    assert devices["config"][0]["opaque"]["parameters"]["cpus"] == {"compute": "2-3,10-11"}
    assert available(core.get("NodeResourceTopology", "host")) == ["3", "8"]
    assert "CPUs 2-3,10-11" in core.why("even")


def test_each_request_has_its_own_cpus_and_a_user_cannot_name_them(host):
    forged = {"apiVersion": f"{DRIVER}/v1", "kind": "CpuAssignment", "cpus": {"a": "0-15"}}
    config = [{"opaque": {"driver": DRIVER, "parameters": forged}}]
    core = cell(host)
    submit(core, "job", ask("a", cpu=2), ask("b", cpu="1500m"), devices={"config": config})
    allocation = core.state.objects[core.key("ResourceClaim", "job")].view.status.allocation
    assert [cpuset_of(allocation, name).cpus for name in "ab"] == [{0, 8}, {1, 9}]
    unassigned = replace(allocation.devices, config=allocation.devices.config[:-1])
    assert not cpuset_of(replace(allocation, devices=unassigned)).cpus


@pytest.mark.parametrize(("policy", "zones"), [("pack", [0, 0, 1]), ("spread", [0, 1, 0])])
def test_pack_and_spread_apply_to_zones(host, policy, zones):
    core = cell(host, policy=policy)
    assert [min(submit(core, f"p{n}", ask(cpu=4)).numa) for n in range(3)] == zones


def test_a_request_that_no_zone_can_hold_spans_the_fewest_and_nearest(tmp_path):
    core = cell(Sysfs(tmp_path, packages=2, nodes=2, cores=2))
    assert submit(core, "small", ask(cpu=3)).numa == {0}
    found = submit(core, "wide", ask(cpu=7, memory="20Gi"))
    assert (len(found.cpus), found.numa) == (7, {2, 3})
    parts = results(core.get("ResourceClaim", "wide"))
    assert [(part["request"], part["device"]) for part in parts] == [
        ("compute", "node-2"),
        ("compute", "node-3"),
    ]
    assert sum(nanos(part["consumedCapacity"]["memory"]) for part in parts) == 20 * GIB * UNIT
    assert submit(core, "rest", ask(cpu=6)).cpus.isdisjoint(found.cpus)
    assert not submit(core, "none", ask(cpu=1))


def test_a_node_that_needs_no_span_is_preferred(host, tmp_path):
    core = cell(host)
    core.submit(observation(Sysfs(tmp_path / "large", cores=16), "large"))
    assert len(submit(core, "job", ask(cpu=10)).numa) == 1


def test_alignment_or_a_constraint_forbids_a_span(host):
    core = cell(host)
    assert not submit(core, "aligned", ask(cpu=10), align="numa")
    constraints = [{"matchAttribute": f"{DRIVER}/numaNode"}]
    assert not submit(core, "matched", ask(cpu=10), devices={"constraints": constraints})
    assert submit(core, "free", ask(cpu=10))


def test_the_allocator_checks_a_span_and_picks_the_cpus_itself(host):
    core = cell(host)
    claim, user = claiming("job", ask(cpu=10), schedulingGates=[{"name": "hold"}])
    core.create(claim)
    core.create(user)
    views = [core.state.objects[core.key(kind, "job")].view for kind in ("Pod", "ResourceClaim")]
    (offered,) = core.state.placer.place(views[0], views[1:]).allocations
    selectors = [{"cel": {"expression": f'device.attributes["{DRIVER}"].numaNode == 1'}}]
    rival = ask(cpu=2)
    rival["exactly"]["selectors"] = selectors
    taken = submit(core, "rival", rival).cpus
    assert taken & cpuset_of(offered).cpus

    checked = core.state.placer.check(views[0], views[1:], "host", [offered])
    assert len(cpuset_of(checked.allocations[0]).cpus - taken) == 10
    assert len(checked.allocations[0].devices.config) == 1
    first, second = offered.devices.results
    short = (first, replace(second, consumed_capacity=second.consumed_capacity | {"cpu": "1"}))
    cheat = replace(offered, devices=replace(offered.devices, results=short))
    assert not isinstance(core.state.placer.check(views[0], views[1:], "host", [cheat]), Placement)


def test_hugepages_go_out_in_whole_pages_from_the_zones_that_have_them(host):
    host.set_hugepages(1, 4)
    core = cell(host)
    assert submit(core, "job", ask("pages", MEMORY_CLASS, hugepages_2Mi="3Mi")).memory_numa == {1}
    assert available(core.get("NodeResourceTopology", "host"), "hugepages-2Mi") == ["0", "4Mi"]
    core.create(pod("ordinary", requests={"hugepages-2Mi": "6Mi"}))
    assert "not enough hugepages-2Mi" in core.why("ordinary")


def test_capacity_is_given_by_claim_or_by_request_but_not_both(host):
    core = cell(host)
    submit(core, "claimed", ask(cpu=8))
    core.create(pod("large", requests={"cpu": "8100m"}))
    assert "not enough cpu" in core.why("large")
    core.create(pod("small", requests={"cpu": "5500m"}))
    assert not submit(core, "three", ask(cpu=3))
    assert not submit(core, "both", ask(cpu=2), requests={"cpu": "1"})
    assert submit(core, "two", ask(cpu=2))
    core.delete("Pod", "claimed")
    assert core.node_of("large") or core.node_of("three")


def test_claims_on_several_zones_do_not_add_up_to_more_than_the_node_has(host):
    core = cell(host)
    core.create(pod("ordinary", requests={"cpu": "7"}))
    assert not submit(core, "pair", ask("a", cpu=5), ask("b", cpu=5))
    assert not submit(core, "span", ask(cpu=10))
    assert submit(core, "nine", ask(cpu=9))


def test_claims_and_the_kubelet_keep_out_of_each_others_zones(host):
    core = cell(host, manager="single-numa-node")
    core.create(guaranteed("pinned", 6))
    assert submit(core, "job", ask(cpu=7)).numa == {1}
    core.delete("Pod", "pinned")
    core.create(guaranteed("again", 7))
    core.create(guaranteed("misled", 2))  # the kubelet believes that node 1 is empty
    assert "held by claims" in core.why("misled")


@pytest.mark.parametrize("seed", range(8))
def test_no_cpu_or_byte_is_given_twice_whatever_comes_and_goes(tmp_path, seed):
    rng, host = random.Random(seed), Sysfs(tmp_path, packages=2, nodes=2, cores=2)
    core, live, placed = cell(host, policy=rng.choice(["pack", "spread"])), {}, 0
    for step in range(60):
        if (roll := rng.random()) < 0.5:
            name = f"p{step}"
            live[name] = wanted = rng.randint(1, 7), rng.randint(0, 24)
            placed += bool(submit(core, name, ask(cpu=wanted[0], memory=f"{wanted[1]}Gi")))
        elif roll < 0.85 and live:
            del live[name := rng.choice(sorted(live))]
            core.delete("Pod", name)
        else:
            cpu = rng.randrange(4, 16)
            host.set_online(cpu, cpu not in host.online)
            core.submit(observation(host))
        cpus, memory = [], [0] * 4
        for key, claim in core.state.fleet.claims.items():
            own = cpuset_of(claim.status.allocation).cpus
            assert len(own) == live[key.name][0]
            cpus += own
            for share in shares_of(claim.status.allocation):
                memory[share.numa] += share.amounts.get("memory", 0) // UNIT // GIB
        assert len(cpus) == len(set(cpus))
        assert max(memory) <= 16
        free = len(host.online - set(cpus))
        assert sum(map(int, available(core.get("NodeResourceTopology", "host")))) == free
        for name, (count, size) in live.items():
            assert core.node_of(name) or count > free or size > 64 - sum(memory), core.why(name)
    assert placed
    verifier = Verifier(State())
    for record in core.records:
        verifier.step(record)


def gb300(tmp_path):
    host = Sysfs(tmp_path / "host", packages=2, cores=16, threads=1, memory=128 * GIB)
    for n, domain in enumerate(["0008", "0009", "0018", "0019"]):
        host.add_pci(f"{domain}:06:00.0", numa=n // 2)
        host.add_pci(f"010{n + 1}:00:00.0", numa=n // 2, kind="nic", under=VMBUS)
        host.set_hugepages(n // 2, 2, GIB)
    return host


def gb300_objects(seed):
    names = "device-class-gpu", "device-class", "resourceslice-gpu", "resourceslice-dranet"
    read = [yaml.safe_load(shared(f"{GB300}/{name}.yaml").read_text()) for name in names]
    objects = [each for document in read for each in document.get("items", [document])]
    for each in objects:
        random.Random(f"{seed} {each['metadata']['name']}").shuffle(each["spec"].get("devices", []))
    return objects


def zones_of(claim):
    zones = {"gpu-0": 0, "gpu-1": 0, "gpu-2": 1, "gpu-3": 1, "node-0": 0, "node-1": 1}
    zones |= {f"pci-010{n + 1}-00-00-0": n // 2 for n in range(4)}
    return [zones[result["device"]] for result in results(claim)]


@pytest.mark.parametrize("policy", ["pack", "spread", "first-fit"])
@pytest.mark.parametrize("seed", range(4))
def test_each_gb300_pod_gets_everything_on_one_numa_node(tmp_path, policy, seed):
    core = Core(policy=policy)
    core.submit(observation(gb300(tmp_path), "gb300-node-0"))
    for each in gb300_objects(seed):
        core.load(each)
    compute = [ask(cpu=8, memory="32Gi", hugepages_1Gi="1Gi")] * (seed % 2)
    for n in range(4):
        submit(core, f"p{n}", *compute, GPU, NIC)
        zones = zones_of(core.get("ResourceClaim", f"p{n}"))
        assert zones == zones[:1] * (2 + len(compute))


@pytest.mark.parametrize("seed", range(2))
def test_plan_aligns_the_gb300_from_what_discover_prints(tmp_path, seed):
    def moorage(*words, stdin=None):
        return subprocess.run(
            [*MOORAGE, *words], input=stdin, capture_output=True, check=True
        ).stdout

    nrt = moorage("discover", "--root", gb300(tmp_path), "-o", "nrt", "--node-name", "gb300-node-0")
    spec = {"spec": claim_of("any", GPU, NIC)["spec"]}
    objects = [
        json.loads(nrt),
        *gb300_objects(seed),
        manifest("ResourceClaimTemplate", "t", spec=spec),
    ]
    objects += [pod(f"p{n}", template="t") for n in range(4)]
    planned = moorage("plan", "-f", "-", "-o", "json", stdin=msgspec.json.encode(as_list(*objects)))
    claims = [each for each in json.loads(planned)["items"] if each["kind"] == "ResourceClaim"]
    assert sorted(map(zones_of, claims)) == [[0, 0], [0, 0], [1, 1], [1, 1]]


def test_a_request_that_could_span_is_told_what_all_zones_have_left(tmp_path):
    core = Core()
    core.submit(observation(Sysfs(tmp_path, packages=2)))
    assert submit(core, "first", ask(cpu=3))
    assert not submit(core, "wide", ask(cpu=6, memory="1Gi"))
    assert "Its 2 NUMA zones together have cpu 5, memory 32Gi free." in core.why("wide")


def test_a_misspelt_capacity_is_given_a_spelling_that_works(tmp_path):
    core = Core()
    core.submit(observation(Sysfs(tmp_path)))
    assert not submit(core, "typo", ask(cpus=1))
    assert core.why("typo").endswith("No device has the capacity cpus; the closest is cpu.")


@pytest.mark.parametrize("value", [{"int": 1}, {"ints": [1, 2]}], ids=["number", "list"])
def test_the_standard_numa_attribute_ties_cpus_to_a_gpu(host, value):
    core, standard = cell(host), "resource.kubernetes.io/numaNode"
    published = objects.gpus("host", 1)
    published["spec"]["devices"][0]["attributes"] = {standard: value}
    core.create(objects.device_class())
    core.create(published)
    same_zone = {"constraints": [{"matchAttribute": standard}]}
    assert not submit(core, "wide", ask(cpu=9), ask("gpu", "gpu"), devices=same_zone)
    assert submit(core, "job", ask(cpu=2), ask("gpu", "gpu"), devices=same_zone).numa == {1}
