"""The chart's alerts, dashboard and NetworkPolicy, against what the services really do."""

import json
import os
import re
import urllib.request

import pytest
import yaml

from tests.deploy import programs
from tests.infra import tools
from tests.infra.cell import Cell
from tests.infra.processes import Process, free_port, until
from tests.integration.cluster.test_chart import CHART, REQUIRED, VERSION

ALL_ON = "--set=monitoring.prometheusOperator=true,monitoring.dashboard=true,cell=gpus"


def rendered(folder, template, *flags):
    words = "template", "m", CHART, "-n", "default", *REQUIRED, VERSION, *flags
    only = f"--show-only=templates/{template}.yaml"
    text = programs.run(programs.helm(), *words, only, env=os.environ | {"HOME": str(folder)})
    return list(filter(None, yaml.safe_load_all(text)))


@pytest.fixture
def monitoring(tmp_path):
    """The rule groups, and the dashboard's queries as rules."""
    found = rendered(tmp_path, "monitoring", ALL_ON, "--set=monitoring.labels.a=b")
    dashboard, _, rule = sorted(found, key=lambda each: each["kind"])
    assert rule["metadata"]["labels"]["a"] == "b"
    panels = json.loads(dashboard["data"]["moorage.json"])["panels"]
    queries = (each["expr"] for panel in panels for each in panel["targets"])
    rules = [
        {"record": "panel", "expr": each.replace("$__rate_interval", "1m")} for each in queries
    ]
    return [*rule["spec"]["groups"], {"name": "dashboard", "rules": rules}]


def test_every_metric_that_is_asked_for_is_exported(cluster, monitoring, tmp_path):
    with Cell(tmp_path) as cell:
        cell.up("--metrics-port", port := free_port())
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            pages = response.read().decode() + cluster.ask("/metrics")[1]
    exported = set()
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", pages, re.MULTILINE):
        exported |= {f"{name}_bucket", f"{name}_count"} if kind == "histogram" else {name}
    queries = " ".join(rule["expr"] for group in monitoring for rule in group["rules"])
    asked = set(re.findall(r"\b(?:moorage|apiserver|process)_\w+", queries))
    assert len(asked) > 15
    assert asked - exported == set()


def test_prometheus_runs_the_queries_and_notices_that_the_leader_has_gone(monitoring, tmp_path):
    def rules():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/rules") as response:
            return [
                rule for group in json.load(response)["data"]["groups"] for rule in group["rules"]
            ]

    def raised():
        return {rule["name"] for rule in rules() if rule.get("alerts")}

    port, scraped = free_port(), free_port()
    target = {"targets": [f"127.0.0.1:{scraped}"], "labels": {"cell": "gpus"}}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "moorage", "static_configs": [target]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": monitoring}))
    command = [
        tools.conda("prometheus") / "bin/prometheus",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    (home := tmp_path / "cell").mkdir()
    with Cell(home) as cell, Process(command, tmp_path / "log", cwd=tmp_path) as prometheus:
        up = cell.up("--metrics-port", scraped, "--no-agent")
        prometheus.wait_for(lambda: "ready to receive" in prometheus.output(), "Prometheus")
        until(lambda: {rule["health"] for rule in rules()} == {"ok"}, "every query to have run")
        until(lambda: raised() == {"MoorageHasNoExtender"}, "the first scrape")
        up.stop()
        until(lambda: "MoorageHasNoLeader" in raised(), "an alert")


def test_the_network_policies_open_just_what_is_named(cluster, tmp_path):
    def opened(*flags):
        policies = rendered(tmp_path, "network-policy", "--set=networkPolicy.enabled=true", *flags)
        text = yaml.safe_dump_all(policies)
        cluster.plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", stdin=text)
        return {
            (policy["metadata"]["name"], port["port"]): len(rule["from"])
            for policy in policies
            for rule in policy["spec"]["ingress"] or ()
            for port in rule["ports"]
        }

    peer = '[{"namespaceSelector": {}}]'
    assert opened() == {("m-claim-api", 7443): 1}
    assert opened(f"--set-json=networkPolicy.claimApiFrom={peer}") == {("m-claim-api", 7443): 2}
    scraped = opened(f"--set-json=networkPolicy.metricsFrom={peer}")
    assert sorted(port for _, port in scraped) == [7443, 9090, 9090, 9090, 9090, 10259]
