"""Which zones the kubelet is told are unhealthy, and why."""

import pytest

from moorage_driver import Claim, Device
from moorage_node_agent.health import faults
from moorage_topology.discovery.offer import Reservation, reserve
from moorage_topology.discovery.sysfs import discover
from moorage_topology.machine import machine_of
from tests.support.sysfs import GIB, Sysfs


@pytest.fixture
def host(tmp_path):
    """NUMA node 0 has CPUs 0-1 and 4-5, and node 1 has the others. Each has 16Gi."""
    return Sysfs(tmp_path, packages=2)


def share(numa, admin_access=False, **capacity):
    return Device(
        request="compute",
        pool="host",
        name=f"node-{numa}",
        admin_access=admin_access,
        consumed_capacity={"cpu": "0", "memory": "0"} | capacity,
    )


def claim(*devices, cpus=()):
    return Claim(namespace="default", name="c", uid="1", devices=devices), frozenset(cpus)


def told(host, *claims, **reserved):
    machine = reserve(machine_of(discover(host).tree), Reservation(**reserved))
    return {name: text for (_, name), text in faults(machine, claims).items()}


def test_only_the_loss_of_a_claimed_cpu_is_a_fault(host):
    claims = claim(share(0), cpus=[0]), claim(share(0), cpus=[1]), claim(share(1), cpus=[2])
    host.set_online(4, False)
    assert told(host, *claims) == {"node-0": "", "node-1": ""}
    host.set_online(0, False)
    assert told(host, *claims) == {"node-0": "the claimed CPU 0 is offline", "node-1": ""}
    host.set_online(1, False)
    assert told(host, *claims)["node-0"] == "the claimed CPUs 0-1 are offline"


def test_a_zone_is_short_when_its_claims_together_have_more_than_it_offers(host):
    claims = claim(share(0, memory="6Gi")), claim(share(0, memory="6Gi"))
    watcher = claim(share(0, admin_access=True, memory="16Gi"))
    host.set_memory(0, 12 * GIB)
    assert told(host, *claims, watcher) == {"node-0": ""}
    short = "NUMA node 0 has 1Gi less memory than was given out"
    assert told(host, *claims, memory={0: GIB}) == {"node-0": short}


def test_hugepages_that_are_taken_away_are_a_fault(host):
    pages = claim(share(1, hugepages_2Mi="8Mi"))
    host.set_hugepages(1, 4)
    assert told(host, pages) == {"node-1": ""}
    host.set_hugepages(1, 0)
    assert "8Mi less hugepages-2Mi" in told(host, pages)["node-1"]


def test_a_loss_shows_on_every_zone_of_its_claim_even_if_a_whole_zone_has_gone(tmp_path):
    wide = claim(share(0), share(1, memory="1Gi"), cpus=[0, 9])
    text = "the claimed CPU 9 is offline, and NUMA node 1 has 1Gi less memory than was given out"
    assert told(Sysfs(tmp_path), wide) == {"node-0": text, "node-1": text}
