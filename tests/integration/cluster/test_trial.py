"""`moorage up --cluster` beside a cluster that lacks consumable capacity, and what is refused."""

import http.client
import socket
import ssl
import subprocess
from contextlib import closing
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from moorage_scheduler_extender.server import is_trusted
from moorage_topology import compute
from tests.infra.cell import MOORAGE, Cell
from tests.infra.cluster import Kube, Site, extender_kubeconfig
from tests.infra.control_plane import Authority, ControlPlane
from tests.infra.processes import free_port, listening
from tests.support.data import ROOT
from tests.support.sysfs import Sysfs


@pytest.fixture(scope="module")
def plain():
    with ControlPlane({"DRAConsumableCapacity": False}) as plane:
        yield plane


@pytest.fixture(scope="module")
def kubeconfig(plain):
    return extender_kubeconfig(plain)


def moorage(*words):
    return subprocess.run([*MOORAGE, *map(str, words)], capture_output=True, text=True, timeout=60)


def test_up_places_pods_names_what_the_cluster_lacks_and_restarts_under_its_scheduler(
    plain, kubeconfig, tmp_path
):
    site = Site(Kube(plain))
    node = site.node("n", devices=2)
    flags = ["--cluster", kubeconfig, "--root", Sysfs(tmp_path / "host").root]
    with Cell(tmp_path) as cell:
        up = cell.up(*flags, "--node-name", node)
        assert f"kubeconfig: {kubeconfig}" in (cell.data / "scheduler.yaml").read_text()
        plain.start_scheduler(cell.data / "scheduler.yaml")
        site.claim("first")
        site.pod("first", None, claims=["first"])
        assert site.bound("first") == node
        assert "lacks consumable capacity (feature gate DRAConsumableCapacity)" in up.output()
        up.wait_for(lambda: "lacks the CRD noderesourcetopologies" in up.output(), "a warning")
        plain.kubectl("apply", "-f", ROOT / "deploy/crds")
        up.wait_for(lambda: site.kube.get("NodeResourceTopology", node), "the topology")

        ask = {"deviceClassName": compute.CPU_CLASS, "capacity": {"requests": {"cpu": "2"}}}
        spec = {"devices": {"requests": [{"name": "cpus", "exactly": ask}]}}
        site.claim("cpus", spec)
        site.pod("pinned", None, claims=["cpus"])
        site.refused("pinned", saying="DRAConsumableCapacity")

        assert up.stop() == 0
        cell.up(*flags, "--no-agent")
        site.claim("second")
        site.pod("second", None, claims=["second"])
        assert site.bound("second") == node
        assert site.held() == [(node, "gpu-0"), (node, "gpu-1")]
    plain.scheduler.stop()
    standalone = moorage("up", "--data", cell.data, "--port", 0, "--no-agent")
    assert (standalone.returncode, "in-cluster" in standalone.stderr) == (2, True)


def test_an_extender_will_not_mirror_a_second_cluster_into_a_cell(cluster, kubeconfig):
    stores = ["--cell", cluster.cell.name, "--kafka", cluster.cell.kafka]
    done = moorage("scheduler-extender", *stores, "--cluster", kubeconfig, "--port", 0)
    assert done.returncode == 2
    assert "give each cluster a cell of its own" in done.stderr


def test_it_listens_beyond_loopback_only_with_tls(kubeconfig):
    flags = ["--kafka", f"127.0.0.1:{free_port()}", "--cluster", kubeconfig]
    done = moorage("scheduler-extender", *flags, "--host", "0.0.0.0")
    assert (done.returncode, "--client-ca" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("peer", "certificate", "trusted"),
    [
        ("127.0.0.1", None, True),
        ("::ffff:127.0.0.1", None, True),
        ("192.0.2.1", None, False),
        ("192.0.2.1", {"subject": "kube-scheduler"}, True),
    ],
)
def test_a_caller_is_on_loopback_or_has_a_certificate(peer, certificate, trusted):
    transport = Mock(get_extra_info={"peername": (peer, 1), "peercert": certificate}.get)
    assert is_trusted(make_mocked_request("POST", "/filter", transport=transport)) == trusted


def test_only_a_certificate_of_the_client_ca_counts(plain, kubeconfig, tmp_path):
    port, stranger = free_port(), Authority()
    tls = ["--tls-cert", plain.folder / "server.crt", "--tls-key", plain.folder / "server.key"]

    def call(authority):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(plain.ca_file)
        if authority:
            (tmp_path / "caller.pem").write_bytes(b"".join(authority.issue("kube-scheduler")))
            context.load_cert_chain(tmp_path / "caller.pem")
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=context)) as connection:
            # With an Origin, being on loopback is not enough.
            connection.request("POST", "/filter", '{"Pod": {}}', {"Origin": "https://example.com"})
            response = connection.getresponse()
            return response.status, response.read().decode()

    with Cell(tmp_path) as cell, socket.create_server(("127.0.0.1", 0)) as silent_kafka:
        cell.start(
            *("scheduler-extender", "--kafka", f"127.0.0.1:{silent_kafka.getsockname()[1]}"),
            *("--cluster", kubeconfig, "--port", port, *tls, "--client-ca", plain.ca_file),
        ).wait_for(lambda: listening(port), "the port")
        status, answer = call(plain.authority)
        assert (status, "not ready: it is reading the ledger" in answer) == (200, True)
        assert call(None)[0] == 403
        with pytest.raises(OSError):  # noqa: PT011 - an alert or a reset, whichever comes first
            call(stranger)
