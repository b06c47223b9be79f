"""The how-to pages about a cluster, run as they are written against a real control plane."""

import json
import shutil

import pytest

from tests.infra import kubernetes
from tests.infra.control_plane import ControlPlane
from tests.support import dumps, manual, objects
from tests.support.data import ROOT


@pytest.fixture(scope="module")
def plane():
    """The reader's cluster: the example's nodes, and a pod that is too large for either."""
    claim = objects.manifest("ResourceClaim", "train", spec=dumps.asking(8, "gpu"))
    pod = objects.pod("train", None, ["train"])
    with ControlPlane() as plane:
        plane.kubectl("create", "-f", ROOT / "services/moorage_cli/example/fleet.yaml")
        plane.kubectl("create", "-f", "-", stdin=json.dumps(objects.as_list(claim, pod)))
        plane.start_controller_manager()
        yield plane


@pytest.mark.parametrize("page", manual.ON_A_CLUSTER)
def test_a_page_does_what_it_shows_twice_in_a_row(page, plane, tmp_path):
    (tmp_path / ".kube").mkdir()
    shutil.copy(plane.kubeconfig, tmp_path / ".kube/config")
    manual.follow(page, tmp_path, map(kubernetes.program, ["kubectl", "kube-scheduler"]))
