"""The kubelet's policy options, from the agent to the placement."""

import json

import anyio
import msgspec
import pytest

from moorage_node_agent.observer import AgentSettings, Observer
from moorage_schemas.commands import Mirror
from moorage_schemas.events import Noticed
from moorage_topology.discovery.kubelet_files import KubeletConfig
from moorage_topology.kubelet.usage import Holding, KubeletReport
from tests.support import ledgers
from tests.support.agents import attribute, guaranteed, observation
from tests.support.core import Core
from tests.support.objects import as_list, node, pod
from tests.support.sysfs import NODE, Sysfs

WHOLE_CORES = {"cpu_options": {"full-pcpus-only": "true"}}
CLOSEST = {"topology_options": {"prefer-closest-numa-nodes": "true"}}
FULL_PCPUS_ONLY = "cpuManagerOptionFullPcpusOnly"


def cell(host, **settings):
    core = Core()
    core.submit(observation(host, **settings))
    return core


def zones(core, manifest):
    """Create the pod, and return the zones that are predicted for it."""
    core.create(manifest)
    shares = core.get("Pod", manifest["metadata"]["name"])["status"].get("numaZones", ())
    return [share.get("numaNode", 0) for share in shares]


def exported(*allocatable, **attributes):
    """Return another exporter's object, which has no cores and no costs."""
    stock = [dict.fromkeys(("capacity", "allocatable", "available"), str(n)) for n in allocatable]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": "host"},
        "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
        "zones": [
            {"name": f"node-{numa}", "type": "Node", "resources": [{"name": "cpu", **amounts}]}
            for numa, amounts in enumerate(stock)
        ],
    }


@pytest.mark.parametrize("policy", ["none", "best-effort", "restricted", "single-numa-node"])
def test_full_pcpus_only_refuses_what_is_not_whole_cores(tmp_path, policy):
    core = cell(Sysfs(tmp_path, cores=8), policy=policy, options=WHOLE_CORES)
    assert not zones(core, guaranteed("odd", 3))
    assert "full-pcpus-only option would refuse it" in core.why("odd")
    assert "needs 3 cpu, which is not whole cores of 2 threads" in core.why("odd")
    assert not zones(core, guaranteed("odd-init", 2, init=1))
    assert zones(core, guaranteed("even", 4)) == [0]
    core.create(guaranteed("fraction", "1500m"))
    core.create(pod("burstable", requests={"cpu": "3"}))
    assert core.node_of("fraction") == core.node_of("burstable") == "host"

    core.submit(observation(Sysfs(tmp_path, cores=8), policy=policy))
    assert core.node_of("odd") == "host"


@pytest.mark.parametrize(("threads", "fits"), [(1, [2, 3, 4]), (2, [2, 4]), (4, [4])])
def test_a_core_has_as_many_threads_as_the_machine_says(tmp_path, threads, fits):
    core = cell(Sysfs(tmp_path, cores=12, threads=threads), options=WHOLE_CORES)
    assert [n for n in (2, 3, 4) if zones(core, guaranteed(f"pod-{n}", n))] == fits


@pytest.mark.parametrize("told_by", ["flag", "kubelet"])
@pytest.mark.parametrize(("reserved", "fits"), [({0, 4}, True), ({0, 1}, False)])
def test_a_core_with_a_reserved_thread_does_not_count(tmp_path, told_by, reserved, fits):
    report = KubeletReport(Holding(frozenset(range(8)) - reserved), {})
    told = {"cpus": frozenset(reserved)} if told_by == "flag" else {"kubelet": report}
    core = cell(Sysfs(tmp_path, cores=4), options=WHOLE_CORES, **told)
    assert bool(zones(core, guaranteed("six", 6))) == fits
    assert fits or "whole cores have 4 free" in core.why("six")


def test_the_cores_of_an_init_container_do_not_count_as_free(tmp_path):
    host, job = Sysfs(tmp_path), guaranteed("job", 4, init=2)
    assert zones(cell(host), job) == [0]
    assert not zones(cell(host, options=WHOLE_CORES), job)


def test_plan_follows_another_exporters_attributes():
    nrt = exported(3, 3, **{FULL_PCPUS_ONLY: "true"})
    pods = [guaranteed(f"pod-{n}", n) for n in (6, 1, 2)]
    question = json.dumps(as_list(node("host", cpu="8", memory="8Gi"), nrt, *pods))
    answer = ledgers.moorage("plan", "-f", "-", "-o", "json", stdin=question, status=1)
    items = json.loads(answer)["items"]
    placed = [each["metadata"]["name"] for each in items if each.get("spec", {}).get("nodeName")]
    assert placed == ["pod-2"]


def test_in_a_cluster_the_node_is_not_offered(tmp_path):
    core = Core(mode="in-cluster")
    for each in (node("host", cpu="4", memory="8Gi"), guaranteed("odd", 3), guaranteed("even", 2)):
        name = each["metadata"]["uid"] = each["metadata"]["name"]
        core.submit(Mirror(core.key(each["kind"], name), msgspec.Raw(msgspec.json.encode(each))))
    core.submit(observation(Sysfs(tmp_path), options=WHOLE_CORES))
    odd, even = (
        core.state.placer.place(core.state.objects[core.key("Pod", name)].view, [], ["host"])
        for name in ("odd", "even")
    )
    assert "full-pcpus-only" in odd.explanation
    assert even.node == "host"


def interleaved(folder, count):
    """Return a machine of 4 CPUs to a zone, where zones of equal parity are near each other."""
    host = Sysfs(folder, nodes=count)
    for one in range(count):
        row = (10 if one == other else 32 if (one - other) % 2 else 12 for other in range(count))
        host.write(f"{NODE}/node{one}/distance", " ".join(map(str, row)))
    return host


@pytest.mark.parametrize("policy", ["restricted", "best-effort"])
@pytest.mark.parametrize(("count", "width"), [(4, 2), (16, 8)])
def test_prefer_closest_numa_nodes_changes_the_zones(tmp_path, policy, count, width):
    host, job = interleaved(tmp_path, count), guaranteed("job", 4 * width)
    report = KubeletReport(Holding(frozenset(range(4 * count))), {})  # it pins no memory
    assert zones(cell(host, policy=policy, kubelet=report), job) == list(range(width))
    core = cell(host, policy=policy, kubelet=report, options=CLOSEST)
    assert zones(core, job) == list(range(0, 2 * width, 2))
    assert "does not predict" not in core.why("job")


def test_other_options_are_named_once_on_the_node_and_to_each_pinned_pod(tmp_path):
    options = {
        "cpu_options": {"distribute-cpus-across-numa": "true", "align-by-socket": "false"},
        "topology_options": {"max-allowable-numa-nodes": "16"},
    }
    named = "does not predict: distribute-cpus-across-numa, max-allowable-numa-nodes=16"
    core = cell(host := Sysfs(tmp_path), options=options)
    host.set_online(3, False)
    core.submit(observation(host, options=options))
    (notice,) = (e for record in core.records for e in record.events if isinstance(e, Noticed))
    assert (notice.key.kind, notice.reason) == ("Node", "UnpredictedPolicyOptions")
    assert notice.explanation.endswith(named)
    assert zones(core, guaranteed("job", 1))
    assert named in core.why("job")


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("topologyManagerOptionPreferClosestNumaNodes", "true", "prefer-closest-numa-nodes."),
        (FULL_PCPUS_ONLY, "perhaps", "full-pcpus-only=perhaps."),
    ],
)
def test_so_is_an_option_that_lacks_what_its_prediction_needs(name, value, named):
    core = Core(node("host", cpu="8", memory="8Gi"), exported(4, 4, **{name: value}))
    assert zones(core, guaranteed("job", 1))
    assert core.why("job").endswith(f"does not predict: {named}")


@pytest.mark.anyio
async def test_the_agent_follows_the_configuration_and_keeps_the_last_good_one(tmp_path, caplog):
    def configure(text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(tmp_path / "config")

    async def logged(text):
        while text not in caplog.text:  # noqa: ASYNC110
            await anyio.sleep(0.05)

    head = "kind: KubeletConfiguration\ncpuManagerPolicyOptions: "
    configure(head + "{full-pcpus-only: 'true'}")
    config, observed = KubeletConfig((tmp_path / "config",)), []
    settings = AgentSettings("host", Sysfs(tmp_path / "host").root, manager=config)
    started = anyio.Event()
    observer = Observer(settings, lambda observe: (observed.append(observe), started.set()))
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(observer.run)
            await started.wait()
            configure("[")
            await logged("cannot read")
            configure(head + "{align-by-socket: 'true'}")
            await logged("does not predict: align-by-socket")
            tasks.cancel_scope.cancel()
    topologies = [json.loads(bytes(each.hardware.topology)) for each in observed]
    assert [attribute(each, FULL_PCPUS_ONLY) for each in topologies] == ["true", None]
