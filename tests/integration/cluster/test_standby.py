"""An extender that follows the Lease of a real kube-scheduler."""

import socket

import pytest
import yaml

from moorage_client import Client
from moorage_scheduler_extender.lease import Lease
from moorage_store.errors import Unavailable
from tests.infra.cluster import USER, extender_kubeconfig
from tests.infra.processes import free_port
from tests.infra.relay import Relay

LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
IN_CHARGE = "moorage_extender_in_charge"


def extender(cluster, port, lease):
    cell = cluster.cell
    return cell.start(
        *("scheduler-extender", "--cell", cell.name, "--kafka", cell.kafka, "--port", port),
        *("--cluster", extender_kubeconfig(cluster.plane), "--follow-lease", lease),
    )


@pytest.fixture
def standby(cluster, site):
    """In place of the usual extender, while a host with a longer name has the Lease."""
    kubectl = cluster.plane.kubectl
    kubectl("create", "role", site.name, "--verb=get", "--resource=leases")
    kubectl("create", "rolebinding", site.name, "--role", site.name, "--user", USER)
    spec = {"holderIdentity": f"{socket.gethostname()}-2_a", "leaseDurationSeconds": 600}
    cluster.kube.call("POST", LEASE, {"metadata": {"name": site.name}, "spec": spec})
    cluster.extender.kill()
    standby = extender(cluster, cluster.port, f"default/{site.name}")
    yield standby
    standby.stop()
    cluster.extender.start()
    cluster.start_scheduler()
    cluster.extender.wait_for(cluster.is_ready, "the usual extender")


def test_it_is_in_charge_only_while_its_scheduler_leads(cluster, site, standby, tmp_path):
    def hand_to(holder):
        patch = {"spec": {"holderIdentity": holder}}
        cluster.kube.call("PATCH", f"{LEASE}/{site.name}", patch, "application/merge-patch+json")

    election = {"leaderElect": True, "resourceNamespace": "default", "resourceName": site.name}
    settings = yaml.safe_load(cluster.config.read_text())
    settings["leaderElection"] = election | {"retryPeriod": "200ms"}
    (config := tmp_path / "scheduler.yaml").write_text(yaml.safe_dump(settings))
    cluster.plane.start_scheduler(config)
    standby.wait_for(cluster.is_ready, "the standby to be ready")
    node = site.node("n", 1)
    site.pod("p")
    call = {"PodName": "p", "PodNamespace": site.name, "PodUID": "u", "Node": node}
    assert "standing by" in cluster.ask("/bind", call)[1]["Error"]
    assert cluster.metric(IN_CHARGE) == 0
    assert cluster.mirrored("Node", node) is None

    hand_to("")
    standby.wait_for(lambda: '"ready"' in standby.output(), "the standby to take charge")
    cluster.kube.patch("Pod", "p", {"metadata": {"labels": {"try": "now"}}}, site.name)
    assert site.bound("p") == node
    assert cluster.metric(IN_CHARGE) == 1

    hand_to("elsewhere_a")
    assert standby.child.wait(30) == 3
    assert "has lost the lease" in standby.output()


@pytest.mark.anyio
@pytest.mark.parametrize("outage", ["frozen", "refusing"])
async def test_a_lease_that_cannot_be_read_is_given_up(cluster, outage):
    spec = {"holderIdentity": "here_a", "leaseDurationSeconds": 1}
    cluster.kube.call("POST", LEASE, {"metadata": {"name": outage}, "spec": spec})
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    with Relay(cluster.plane.port) as relay:
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{relay.port}"
        async with Client(config) as client:
            lease = Lease(client, "default", outage, "here")
            await lease.won()
            relay.state = outage
            with pytest.raises(Unavailable, match="another may have it"):
                await lease.keep()
            relay.state = "refusing"


@pytest.mark.parametrize(
    ("lease", "cause"), [("moorage", "NAMESPACE/NAME"), ("kube-system/moorage", "forbidden")]
)
def test_a_lease_that_cannot_be_followed_is_bad_input(cluster, lease, cause):
    refused = extender(cluster, free_port(), lease)
    assert refused.child.wait(60) == 2
    assert cause in refused.output()
