"""An extender that lacks a right of its role is not ready, and says which."""

import json
import urllib.error
import urllib.request
import uuid

import anyio
import pytest
import yaml

from moorage_client import Client
from moorage_scheduler_extender.rights import Rights
from tests.infra import kubernetes
from tests.infra.api_proxy import ApiProxy
from tests.infra.cell import Cell
from tests.infra.cluster import Kube, bind_role
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import free_port
from tests.support.data import ROOT

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        yield plane


class User:
    """A user with a ClusterRole of its own, which is that of deploy/rbac without some resources."""

    def __init__(self, plane, *without):
        self.plane = plane
        self.name = f"u{uuid.uuid4().hex[:8]}"
        self.kubeconfig = plane.kubeconfig_for(self.name)
        self.grant(*without)
        bind_role(plane, self.name, self.name)

    def grant(self, *without):
        role = yaml.safe_load((ROOT / "deploy/rbac/scheduler-extender.yaml").read_text())
        for rule in role["rules"]:
            rule["resources"] = [name for name in rule["resources"] if name not in without]
        role["rules"] = [rule for rule in role["rules"] if rule["resources"]]
        role["metadata"]["name"] = self.name
        self.plane.kubectl("apply", "-f", "-", stdin=json.dumps(role))


def readiness(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz", timeout=60) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


async def problem(kubeconfig):
    async with Client(kubeconfig) as client:
        rights = Rights(client)
        await rights.check()
    assert rights.granted.is_set() == (rights.problem is None)
    return rights.problem or ""


def test_up_names_the_right_and_is_ready_once_it_is_granted(plane, tmp_path):
    user, port, lack = User(plane, "pods/binding"), free_port(), "right to create pods/binding:"
    with Cell(tmp_path) as cell:
        up = cell.start(
            *("up", "--data", cell.data, "--port", 0, "--no-agent", "--log-level", "error"),
            *("--cluster", user.kubeconfig, "--metrics-port", port),
        )
        up.wait_for(lambda: lack in up.output(), "the right to be named")
        status, text = readiness(port)
        assert (status, lack in text) == (503, True)
        assert not (cell.data / "scheduler.yaml").exists()
        assert not cell.kubeconfig.exists()
        user.grant()
        up.wait_for(cell.kubeconfig.exists, "Moorage to be ready")
        assert readiness(port) == (200, "ok")


def test_a_standby_that_could_not_take_over_is_not_ready(plane, kafka, tmp_path):
    user, port = User(plane, "poddisruptionbudgets"), free_port()
    plane.kubectl("create", "clusterrole", "lease-reader", "--verb=get", "--resource=leases")
    bind_role(plane, "lease-reader", user.name)
    with Cell(tmp_path, kafka) as cell:
        standby = cell.start(
            *("scheduler-extender", "--cell", cell.name, "--kafka", kafka, "--port", port),
            *("--cluster", user.kubeconfig, "--follow-lease", "default/scheduler"),
        )
        lack = "right to list poddisruptionbudgets in policy:"
        standby.wait_for(lambda: lack in readiness(port)[1], "the right to be named")
        assert lack in standby.output()
        user.grant()
        standby.wait_for(lambda: readiness(port) == (200, "ok"), "the standby to be ready")


async def test_the_right_to_bind_claims_is_demanded_only_where_kubernetes_asks_for_it(plane):
    user = User(plane, "resourceclaims/binding")
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    claim = {"kind": "ResourceClaim", "metadata": {"name": user.name}, "spec": spec}
    claim = Kube(plane).create(claim)
    result = {"request": "gpu", "driver": "gpu.example.com", "pool": "n", "device": "gpu-0"}
    claim["status"] = {"allocation": {"devices": {"results": [result]}}}
    allocate = "replace", "--subresource=status", "-f", "-", "--validate=false", "--as", user.name
    if kubernetes.minor() < 36:
        plane.kubectl(*allocate, stdin=json.dumps(claim))
        assert await problem(user.kubeconfig) == ""
    else:
        with pytest.raises(RuntimeError, match="resourceclaims/binding"):
            plane.kubectl(*allocate, stdin=json.dumps(claim))
        assert "to update resourceclaims/binding in resource" in await problem(user.kubeconfig)


async def test_the_rights_to_a_kind_matter_from_when_the_cluster_serves_it(plane):
    user = User(plane, "podgroups", "noderesourcetopologies")
    async with Client(user.kubeconfig) as client:
        rights = Rights(client)
        await rights.check()
        assert rights.problem is None
        plane.kubectl("apply", "-f", ROOT / "deploy/crds")
        # The check during which the kind begins to be served names only the last of its rights.
        lack = "watch noderesourcetopologies in topology.node.k8s.io"
        with anyio.fail_after(60):
            while lack not in (rights.problem or ""):
                await rights.check()
    assert "podgroups" not in rights.problem


async def test_a_user_with_no_role_is_told_of_the_first_few_rights(plane):
    told = await problem(plane.kubeconfig_for("nobody"))
    assert told.startswith("it lacks the right to get namespaces, list namespaces, ")
    assert " more: bind the ClusterRole" in told


async def test_an_outage_is_waited_out_and_a_refused_review_demands_nothing(plane, caplog):
    user = User(plane, "events")
    with ApiProxy(plane, user.name) as proxy:
        proxy.refuse("POST", "/selfsubjectaccessreviews$", 500, "etcd is away")
        assert "right to create events:" in await problem(proxy.kubeconfig)
        proxy.refuse("POST", "/selfsubjectaccessreviews$", 403, "no reviews here")
        assert await problem(proxy.kubeconfig) == ""
    assert "cannot check its rights in the cluster: no reviews here" in caplog.text
