"""Secured Kafka, standby allocators, and what the services tell a monitor."""

import json
import re
import urllib.error
import urllib.request

from cryptography.hazmat.primitives import serialization

from tests.infra import servers
from tests.infra.cell import Cell
from tests.infra.control_plane import Authority
from tests.infra.processes import free_port, until
from tests.support import objects
from tests.support.data import ROOT

EXAMPLE = ROOT / "services/moorage_cli/example"
PASSWORD = "kafka-knows-this"


def fetch(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()
    except (urllib.error.URLError, ConnectionError):
        return ""


def metric(port, sample):
    found = re.search(rf"^{re.escape(sample)} (\S+)$", fetch(port, "/metrics"), re.MULTILINE)
    return found and float(found[1])


def test_a_standby_takes_over_and_the_metrics_go_with_the_lead(kafka, postgres, tmp_path):
    first, second, api = (free_port() for _ in range(3))
    with Cell(tmp_path, kafka, postgres) as cell:
        leader = cell.allocator("--metrics-port", first, "--log-level", "debug")
        front = cell.claim_api("--metrics-port", api, "--log-level", "debug")
        cell.kubectl("create", "-f", EXAMPLE)
        cell.wait_until_waiting("train-d")
        cell.allocator("--metrics-port", second)
        until(lambda: fetch(second, "/readyz") == fetch(api, "/readyz") == "ok", "the standby")
        assert (metric(first, "moorage_leading"), metric(second, "moorage_leading")) == (1, 0)
        assert metric(first, 'moorage_placements_total{aligned="pcie-root"}') == 3
        assert (
            metric(api, 'apiserver_flowcontrol_nominal_limit_seats{priority_level="node-high"}')
            == 7
        )

        sent, decided = (
            {json.loads(line).get("command") for line in p.log.read_text().splitlines()}
            for p in (front, leader)
        )
        assert len(sent) > 10
        assert sent <= decided

        assert leader.stop() == 0
        until(lambda: metric(second, "moorage_leading"), "the standby to lead")
        until(
            lambda: metric(second, 'moorage_waiting_pods{cause="devices-busy"}') == 1, "its metrics"
        )
        assert metric(second, "moorage_stranded_devices") == 2
        cell.kubectl("delete", "pod", "train-a")
        cell.wait_until_placed("train-d")
        assert metric(second, "moorage_stranded_devices") == 0


def test_kafka_with_tls_and_sasl(postgres, tmp_path):
    authority, port, inner = Authority(), free_port(), free_port()
    certificate, key = authority.issue("broker")
    key = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "broker.pem").write_bytes(key + certificate)
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{module} required user_moorage="{PASSWORD}";'

    def secured(settings):
        protocols = settings["listener.security.protocol.map"]
        return settings | {
            "listeners": f"{settings['listeners']},SASL_SSL://127.0.0.1:{port}",
            "advertised.listeners": f"{settings['advertised.listeners']},SASL_SSL://127.0.0.1:{port}",
            "listener.security.protocol.map": protocols + ",SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": tmp_path / "broker.pem",
        }

    def config(password):
        file = tmp_path / f"{len(password)}.yaml"
        sasl = {"mechanism": "PLAIN", "username": "moorage", "password": password}
        file.write_text(json.dumps({"tls": {"ca": "ca.pem"}, "sasl": sasl}))
        return file

    with (
        servers.kafka_broker(inner, secured),
        Cell(tmp_path, f"127.0.0.1:{port}", postgres) as cell,
    ):
        up = cell.up("--no-agent", "--kafka-config", config(PASSWORD), "--log-level", "debug")
        cell.kubectl(
            "create", "-f", "-", stdin=objects.as_list(objects.node("n"), objects.pod("p"))
        )
        cell.wait_until_placed("p")
        wrong = cell.allocator("--kafka-config", config("not-this"))
        wrong.wait_for(lambda: "will keep trying" in wrong.output(), "a complaint")
        assert PASSWORD not in up.log.read_text()
        assert "not-this" not in wrong.output()
