"""Pods with ordinary requests on nodes that have a NodeResourceTopology."""

import json
import subprocess

import pytest
import yaml

from moorage_objects import versions
from moorage_objects.refusals import Refused
from moorage_schemas.kinds import KINDS
from moorage_schemas.nrt import REPORTED_USE
from moorage_topology.kubelet.usage import Device, Holding, KubeletReport, fingerprint
from tests.infra.cell import MOORAGE
from tests.support.agents import attribute, available, guaranteed, observation
from tests.support.core import Core
from tests.support.data import shared
from tests.support.objects import node
from tests.support.sysfs import Sysfs

NRT = "NodeResourceTopology"
FINGERPRINT = "nodeTopologyPodsFingerprint"
EXAMPLES = "manifests/noderesourcetopology"


def exported(name, policy, *zones, resource="cpu", pods=None):
    """Each zone is its allocatable and its available amount."""
    stated = {"topologyManagerPolicy": policy}
    stated |= {} if pods is None else {FINGERPRINT: fingerprint(("default", p) for p in pods)}
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": NRT,
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in stated.items()],
        "zones": [
            {
                "name": f"node-{numa}",
                "type": "Node",
                "resources": [
                    {"name": resource, "capacity": whole, "allocatable": whole, "available": free}
                ],
            }
            for numa, (whole, free) in enumerate(zones)
        ],
    }


def zones_of(core, name):
    shares = core.get("Pod", name)["status"].get("numaZones", ())
    return [share.get("numaNode", 0) for share in shares]


def test_a_pod_that_fits_the_totals_but_no_one_zone_waits_until_one_has_room():
    core = Core(node("a", cpu="8"), exported("a", "single-numa-node", (4, 3), (4, 3)))
    core.create(guaranteed("job", 4))
    assert "single-numa-node policy would refuse it" in core.why("job")
    assert "node-0 has 3; node-1 has 3" in core.why("job")
    core.update(exported("a", "single-numa-node", (4, 3), (4, 4)))
    assert zones_of(core, "job") == [1]
    assert available(core.get(NRT, "a")) == ["3", "0"]


def test_a_pod_whose_init_container_would_tie_it_to_a_full_zone_is_not_sent_there():
    core = Core(exported("a", "single-numa-node", (32, 32), (32, 32)))
    for name in "first", "second":
        core.create(guaranteed(name, 26, init=1))
    assert (core.node_of("first"), core.node_of("second")) == ("a", None)
    core.finish("first")
    assert core.node_of("second") == "a"


def test_restricted_is_not_sent_what_only_fragments_can_hold():
    core = Core(exported("a", "restricted", *[(6, 2)] * 3), guaranteed("job", 4))
    assert not core.node_of("job")
    core.create(exported("b", "best-effort", *[(6, 2)] * 3))
    assert core.node_of("job") == "b"


def test_a_node_with_34_numa_nodes_is_answered():
    zones = [(1, 1)] * 2 + [(0, 0)] * 32
    core = Core(exported("a", "restricted", *zones, resource="example.com/nic"))
    for n in range(3):
        core.create(guaranteed(f"p{n}", 1, **{"example.com/nic": 1}))
    assert [zones_of(core, f"p{n}") for n in range(3)] == [[0], [1], []]


@pytest.mark.parametrize(("policy", "chosen"), [("pack", "b"), ("spread", "c"), ("first-fit", "a")])
def test_policies_compare_the_zones_that_the_kubelets_would_choose(policy, chosen):
    frees = {"a": (6, 6), "b": (4, 8), "c": (8, 4)}
    nrts = [exported(n, "single-numa-node", *((8, f) for f in free)) for n, free in frees.items()]
    core = Core(
        *(node(name, cpu="16") for name in frees), *nrts, guaranteed("job", 3), policy=policy
    )
    assert core.node_of("job") == chosen


def test_a_report_that_lags_or_is_repeated_does_not_free_what_was_placed():
    report = exported("a", "single-numa-node", (40, 30))
    core = Core(report, guaranteed("job", 8))
    for each in report, exported("a", "single-numa-node", (40, 22)), core.get(NRT, "a"):
        each["metadata"].pop("resourceVersion", None)
        core.update(each)
        assert available(core.get(NRT, "a")) == ["22"]
    core.update(core.get(NRT, "a") | {"zones": report["zones"]})  # as `kubectl apply` would
    assert available(core.get(NRT, "a")) == ["22"]
    core.delete("Pod", "job")
    assert available(core.get(NRT, "a")) == ["30"]


def test_a_fingerprint_proves_that_a_report_counts_every_pod():
    core = Core(exported("a", "single-numa-node", (40, 30), pods=["stranger"]))
    assert attribute(core.get(NRT, "a"), FINGERPRINT) == fingerprint([("default", "stranger")])
    core.create(guaranteed("job", 8))
    core.update(exported("a", "single-numa-node", (40, 32), pods=[]))
    assert available(core.get(NRT, "a")) == ["24"]
    core.update(exported("a", "single-numa-node", (40, 32), pods=["job"]))
    assert available(core.get(NRT, "a")) == ["32"]
    core.delete("Pod", "job")
    assert attribute(core.get(NRT, "a"), FINGERPRINT) == fingerprint([])


def test_neither_a_pods_zones_nor_the_reported_use_can_be_written():
    core = Core(exported("a", "single-numa-node", (8, 6)), guaranteed("job", 4))
    core.update(core.get("Pod", "job") | {"status": {}}, status=True)
    edited = core.get(NRT, "a")
    edited["metadata"]["annotations"][REPORTED_USE] = "{}"
    core.update(edited)
    assert available(core.get(NRT, "a")) == ["2"]
    edited["metadata"]["annotations"][REPORTED_USE] = '{"other": [{"resources": {"cpu": "x"}}]}'
    with pytest.raises(Refused, match="not a quantity"):
        core.update(edited)


def test_a_dump_of_a_cell_loads_with_nothing_counted_twice():
    first = Core(exported("a", "single-numa-node", (8, 6)), guaranteed("job", 4))
    second = Core()
    for kind, name in (NRT, "a"), ("Pod", "job"):
        second.load(first.get(kind, name))
    assert available(second.get(NRT, "a")) == ["2"]


def test_the_kubelets_word_replaces_the_prediction_and_a_finished_pod_holds_nothing(tmp_path):
    host, core = Sysfs(tmp_path, packages=2), Core()
    gpu = Device("example.com/gpu", "gpu0", (1,))

    def report(**pods):
        listed = {("default", name): Holding(frozenset(cpus)) for name, cpus in pods.items()}
        kubelet = KubeletReport(Holding(frozenset(range(8)), frozenset([gpu])), listed)
        core.submit(observation(host, policy="single-numa-node", kubelet=kubelet))

    def state():
        nrt = core.get(NRT, "host")
        return available(nrt), attribute(nrt, FINGERPRINT)

    both = fingerprint([("default", "job"), ("default", "static")])
    report(static=[0])
    assert core.get("Node", "host")["status"]["allocatable"]["example.com/gpu"] == "1"
    core.create(guaranteed("job", 2))
    assert state() == (["1", "4"], both)
    report(static=[0], job=[])
    assert state() == (["1", "4"], both)
    report(static=[0], job=[2, 6])
    assert state() == (["3", "2"], both)
    core.finish("job")
    assert state() == (["3", "4"], fingerprint([("default", "static")]))


def test_a_node_without_an_nrt_costs_no_event_and_one_with_it_only_one_a_change():
    core = Core(node("plain", cpu="4"))
    core.create(guaranteed("first", 4))
    core.create(exported("a", "single-numa-node", (8, 8)))
    start = len(core.records)
    core.create(guaranteed("second", 4))
    assert [e.key.kind for r in core.records[start:] for e in r.events] == ["Pod", "Pod", NRT]
    assert "numaZones" not in core.get("Pod", "first")["status"]


@pytest.mark.parametrize("version", ["v1alpha1", "v1alpha2", "v1"])
def test_every_version_is_taken_and_served(version):
    given = exported("a", "none", (4, 3), (4, 3)) | {"topologyPolicies": ["SingleNUMANodePodLevel"]}
    del given["attributes"]
    core = Core(given | {"apiVersion": f"topology.node.k8s.io/{version}"}, guaranteed("job", 4))
    assert "the pod needs 4 cpu" in core.why("job")
    old = versions.from_stored(core.get(NRT, "a"), KINDS[NRT], "v1alpha1")
    assert (old["topologyPolicies"], "attributes" in old) == (["SingleNUMANodePodLevel"], False)


def test_an_nrt_that_cannot_be_read_is_refused_with_the_field():
    with pytest.raises(Refused, match=r"attributes\[0\].value.*one of none, best-effort"):
        Core(exported("a", "single-numa", (4, 4)))


def plan(*paths, stdin):
    command = [*MOORAGE, "plan", "-o", "json", "-f", *paths, "-"]
    done = subprocess.run(command, input=json.dumps(stdin), capture_output=True, text=True)
    return [each for each in json.loads(done.stdout)["items"] if each["kind"] == "Pod"]


def test_the_scheduler_plugins_example():
    folder = shared(f"{EXAMPLES}/scheduler-plugins")
    deployment = yaml.safe_load((folder / "test-deployment.yaml").read_text())
    deployment["spec"]["replicas"] = 3
    pods = plan(*folder.glob("worker-*"), stdin=deployment)
    assert [each["spec"].get("nodeName") for each in pods] == ["worker-node-a"] * 2 + [None]
    assert [each["status"]["numaZones"][0].get("numaNode", 0) for each in pods[:2]] == [0, 1]


@pytest.mark.parametrize(
    ("cpus", "hugepages", "zones"),
    [(39, 0, [1]), (40, 0, [1]), (41, 0, []), (1, 2, [0]), (39, 2, [])],
)
def test_the_openshift_example(cpus, hugepages, zones):
    core = Core()
    for each in yaml.safe_load(shared(f"{EXAMPLES}/openshift/two-workers.yaml").read_text())[
        "items"
    ]:
        core.load(each)
    core.create(guaranteed("job", cpus, **{"hugepages-1Gi": f"{hugepages}Gi"}))
    assert (zones_of(core, "job"), bool(core.node_of("job"))) == (zones, bool(zones))


def pinned(name, cpus, priority, **spec):
    pod = guaranteed(name, cpus)
    pod["spec"] |= {"priority": priority, **spec}
    return pod


def test_a_pinned_pod_that_the_kubelet_lists_is_evicted_for_an_urgent_one(tmp_path):
    host = Sysfs(tmp_path, packages=2)
    core = Core()
    core.submit(observation(host, policy="single-numa-node"))
    core.create(pinned("low", 3, 1))
    core.create(pinned("middling", 3, 5))
    cpus = {0: [0, 1, 4], 1: [2, 3, 6]}
    listed = {
        ("default", n): Holding(frozenset(cpus[zones_of(core, n)[0]])) for n in ("low", "middling")
    }
    kubelet = KubeletReport(Holding(frozenset(range(8))), listed)
    core.submit(observation(host, policy="single-numa-node", kubelet=kubelet))
    zone = zones_of(core, "low")
    core.create(pinned("urgent", 3, 10))
    assert (core.get("Pod", "low"), core.node_of("middling")) == (None, "host")
    core.submit(observation(host, policy="single-numa-node", kubelet=kubelet))  # which lags
    assert available(core.get(NRT, "host")) == ["1", "1"]
    assert (zones_of(core, "urgent"), core.node_of("middling")) == (zone, "host")


@pytest.mark.parametrize(("frees", "evicted"), [((3, 3), ["low"]), ((0, 0), [])])
def test_a_dumps_running_pods_are_given_the_use_that_the_exporter_reports(frees, evicted):
    core = Core(node("a", cpu="32"))
    core.load(exported("a", "single-numa-node", *((8, free) for free in frees)))
    for name, priority in (("middling", 5), ("low", 1)):
        core.load(pinned(name, 5, priority, nodeName="a") | {"status": {"phase": "Running"}})
    assert available(core.get(NRT, "a")) == [str(free) for free in frees]
    core.create(pinned("urgent", 6, 10))
    assert [name for name in ("middling", "low") if not core.get("Pod", name)] == evicted
    assert bool(core.node_of("urgent")) == bool(evicted)
