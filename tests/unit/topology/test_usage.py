import pytest

from moorage_schemas.nrt import ReportedUse
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology.account import NumaAccount, with_use
from moorage_topology.discovery.sysfs import discover
from moorage_topology.kubelet.state import kubelet_state
from moorage_topology.kubelet.usage import (
    Device,
    Holding,
    KubeletReport,
    Memory,
    fingerprint,
    with_limits,
    zone_usage,
)
from moorage_topology.machine import machine_of
from moorage_topology.nrt import attributes_of, nrt_of, problems
from tests.support.sysfs import GIB, Sysfs

GPUS = [Device("example.com/gpu", f"gpu{n}", (n // 2,)) for n in range(4)]
ALLOCATABLE = Holding(
    frozenset(range(1, 8)),
    frozenset(GPUS),
    (Memory("memory", 15 * GIB, (0,)), Memory("memory", 16 * GIB, (1,))),
)
JOB = Holding(frozenset([1, 2]), frozenset(GPUS[3:]), (Memory("memory", 20 * GIB, (0, 1)),))


@pytest.fixture
def machine(tmp_path):
    return machine_of(discover(Sysfs(tmp_path, packages=2)).tree)


def amounts(nrt, numa):
    resources = nrt.zones[numa].resources
    return {r.name: (int(r.allocatable), nanos(r.available) // UNIT) for r in resources}


def current(machine, report, finished=()):
    usage, books = zone_usage(machine, report), NumaAccount()
    listed = {"/".join(name): holds.shares() for name, holds in usage.pods.items()}
    use = ReportedUse(listed, fingerprinted=True)
    books.describe(with_use(with_limits(nrt_of(machine, "n"), usage), use))
    for name in finished:
        books.enter_pod(name, None)
    return books.current()


def test_upstreams_fingerprint():
    pods = [("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1"), ("ns3", "n2")]
    assert fingerprint(pods) == fingerprint(pods[::-1]) == "pfp0v001b92008c14168b3a6"


def test_the_nrt_shows_the_kubelets_limits_and_use(machine):
    nrt = current(machine, KubeletReport(ALLOCATABLE, {("ns", "job"): JOB}))
    assert not list(problems(nrt))
    assert amounts(nrt, 0) == {"cpu": (3, 2), "memory": (15 * GIB, 0), GPUS[0].resource: (2, 2)}
    assert amounts(nrt, 1) == {
        "cpu": (4, 3),
        "memory": (16 * GIB, 11 * GIB),
        GPUS[0].resource: (2, 1),
    }
    assert attributes_of(nrt)["nodeTopologyPodsFingerprint"] == fingerprint([("ns", "job")])
    assert [zone.memory_group for zone in kubelet_state(nrt).zones] == [(0, 1), (0, 1)]


def test_a_finished_pod_holds_nothing(machine):
    listed = current(machine, KubeletReport(ALLOCATABLE, {("ns", "job"): JOB}), [("ns", "job")])
    deleted = current(machine, KubeletReport(ALLOCATABLE, {}))
    assert (listed.zones, listed.attributes) == (deleted.zones, deleted.attributes)


def test_without_static_managers_the_offer_stands_and_nothing_is_pinned(machine):
    nrt = current(machine, KubeletReport(Holding(), {}))
    assert amounts(nrt, 0) == {"cpu": (4, 4), "memory": (16 * GIB, 16 * GIB)}
    assert not any(zone.stock for zone in kubelet_state(nrt).zones)


def test_a_plugins_device_on_a_numa_node_that_is_not_there_is_in_no_zone(machine):
    stray = Holding(devices=frozenset([Device("example.com/nic", "a", (7,))]))
    usage = zone_usage(machine, KubeletReport(stray, {}))
    assert not any("example.com/nic" in zone for zone in usage.allocatable.values())
    assert "names NUMA node 7" in usage.warnings[0]
