"""Where a habit of kubectl or Helm cannot work standalone, the error's advice does work."""

import os
import subprocess

import pytest
import yaml

from tests.deploy.programs import helm
from tests.infra.cell import Cell
from tests.support import objects
from tests.support.dumps import controlled


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("habits")) as cell:
        cell.up("--no-agent")
        pods = controlled(objects.pod("daemon"), "DaemonSet"), objects.pod("plain")
        pods[0]["metadata"]["labels"] = {"app": "logs"}
        cell.kubectl("create", "-f", "-", stdin=objects.as_list(objects.node("n"), *pods))
        cell.wait_until_placed("daemon")
        cell.wait_until_placed("plain")
        yield cell


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        ("create job j --image=example", "moorage up -f"),
        ("create deployment d --image=example", "moorage up -f"),
        ("create secret generic s", "keeps no Secrets"),
        ("logs daemon", "moorage history"),
        ("exec daemon -- true", "moorage run"),
    ],
)
def test_kubectl_is_told_what_to_do_instead(cell, habit, advice):
    assert advice in cell.kubectl(*habit.split(), check=False).stderr


def test_a_drain_can_spare_the_pods_of_a_daemonset(cell):
    refused = cell.kubectl("drain", "n", "--ignore-daemonsets", check=False)
    assert "Drain with --force" in refused.stderr

    cell.kubectl("drain", "n", "--force", "--pod-selector=app!=logs")
    assert cell.kubectl("get", "pods", "-o", "name") == "pod/daemon\n"


def test_helm_is_told_where_to_keep_its_release(cell, tmp_path):
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 0.1.0}")
    (tmp_path / "chart/templates/class.yaml").write_text(yaml.safe_dump(objects.device_class()))

    def install(**variables):
        command = [helm(), "install", "r", tmp_path / "chart", "--kubeconfig", cell.kubeconfig]
        environment = os.environ | {"HOME": str(tmp_path)} | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "HELM_DRIVER=configmap" in install().stderr
    assert install(HELM_DRIVER="configmap").returncode == 0
    applied = cell.kubectl(
        "apply", "--server-side", "-f", tmp_path / "chart/templates", check=False
    )
    assert "--server-side=false" in applied.stderr
