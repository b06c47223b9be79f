"""The chart on the real kubelet, under its own RBAC, with Kafka and Postgres outside."""

import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import yaml

from moorage_topology.cpuset import parse_cpuset
from tests.deploy import cluster, images, programs, stores
from tests.e2e import node
from tests.e2e.sandbox import ADDRESS, HOSTNAME
from tests.infra import kubernetes
from tests.infra.cluster import Kube
from tests.infra.processes import until
from tests.support import agents
from tests.support.data import ROOT

CHART = ROOT / "deploy/chart"
NAMESPACE = "moorage"
TENANT = {"name": "team", "role": "tenant", "namespaces": ["default"], "token": "t" * 32}
KUBECONFIG = "/etc/moorage/kafka/kubeconfig"
ALL = os.sched_getaffinity(0)


class Release:
    def __init__(self, plane, folder):
        self.plane = plane
        self.kube = Kube(plane)
        self.values = folder / "values.json"

    def helm(self, *words):
        flags = "--kubeconfig", self.plane.kubeconfig, "-n", NAMESPACE, "-f", self.values
        env = os.environ | {"HOME": str(self.values.parent)}
        return programs.run(programs.helm(), *words, *flags, env=env)

    def kubectl(self, *words):
        return self.plane.kubectl("-n", NAMESPACE, *words)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def install(self, *flags):
        try:
            self.helm("upgrade", "--install", "moorage", CHART, "--wait", "--timeout=150s", *flags)
        except RuntimeError as error:
            pytest.fail(f"{error}\n{self.kubectl('get', 'pods,events')}\n{self.logs()}", False)

    def logs(self):
        files = sorted(Path("/var/log/pods").glob(f"{NAMESPACE}_*/*/*.log"))
        return "\n".join(f"{file}\n{file.read_text()[-2500:]}" for file in files)

    def claim_api(self):
        [found] = self.get("endpointslices")["items"]
        ready = [each for each in found["endpoints"] or () if each["conditions"]["ready"]]
        return ready[0]["addresses"][0], found["ports"][0]["port"]

    def leader(self):
        return self.get("lease/moorage-scheduler")["spec"]["holderIdentity"].partition("_")[0]

    def runs_a_pinned_pod(self, name):
        self.kube.create(agents.claim_of(name, agents.ask(cpu=1, memory="64Mi")))
        claims = [{"name": "cpu", "resourceClaimName": name}]
        self.kube.create(node.pod(name, claims=claims, schedulerName="moorage"))
        try:
            until(lambda: self.kube.get("Pod", name)["status"]["phase"] == "Running", name, 120)
        except TimeoutError:
            pytest.fail(f"{self.plane.kubectl('describe', 'pod', name)}\n{self.logs()}", False)
        line = self.plane.kubectl("exec", name, "--", "grep", "Cpus_allowed_list", "/proc/1/status")
        claimed = agents.cpuset(self.kube.get("ResourceClaim", name)).cpus
        assert parse_cpuset(line.split()[1]) == claimed != ALL
        self.plane.kubectl("delete", f"pod/{name}", f"resourceclaim/{name}")


@pytest.fixture(scope="module")
def release(docker, image, tmp_path_factory):
    if len(ALL) < 2:
        pytest.skip("pinning needs two CPUs")
    folder = tmp_path_factory.mktemp("chart")
    with ExitStack() as stack:
        brokers, kafka = stack.enter_context(stores.kafka(folder))
        postgres = stack.enter_context(stores.postgres("/etc/moorage/postgres"))
        plane, containerd = stack.enter_context(cluster.running(folder))
        release = Release(plane, folder)
        stack.enter_context(cluster.forwarding((ADDRESS, 7443), release.claim_api))
        scheduler = images.scheduler(docker)
        docker("save", "--output", folder / "images.tar", image, scheduler)
        containerd.ctr("images", "import", "--local", folder / "images.tar")
        (folder / "images.tar").unlink()

        plane.kubectl("create", "namespace", NAMESPACE)
        extender = kafka | {"kubeconfig": kubeconfig_of_the_extender_alone(plane)}
        for name, files in {"kafka": kafka, "postgres": postgres, "extender": extender}.items():
            secret = {"metadata": {"name": name}, "stringData": files}
            release.kube.call("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)
        discovery = json.loads(plane.kubectl("get", "--raw", "/.well-known/openid-configuration"))
        keys = plane.kubectl("get", "--raw", "/openid/v1/jwks")
        tokens = {"issuer": discovery["issuer"], "jwks": keys}
        small = {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
        values = {
            "image": named(image) | {"pullPolicy": "Never"},
            "hostAliases": [{"ip": ADDRESS, "hostnames": [f"moorage-claim-api.{NAMESPACE}.svc"]}],
            "kafka": {"brokers": brokers, "secret": "kafka"},
            "postgres": {"secret": "postgres"},
            "allocator": small,
            "claimApi": small | {"nodeTokens": tokens, "users": [TENANT]},
            "scheduler": small | {"image": named(scheduler)},
            "extender": small | {"kafkaSecret": "extender", "args": [f"--cluster={KUBECONFIG}"]},
            "nodeAgent": {"reservedCpus": str(min(ALL))},
        }
        release.values.write_text(json.dumps(values))
        release.install()
        yield release
        release.kubectl("delete", "deployments,daemonsets", "--all", "--cascade=foreground")


def kubeconfig_of_the_extender_alone(plane):
    """It has the chart's roles for the extender and the Lease, and none of kube-scheduler's.

    The pod's service account has both, so it would hide a right that the extender's role lacks.
    """
    kubectl = partial(plane.kubectl, "-n", NAMESPACE, "create")
    account = f"--serviceaccount={NAMESPACE}:extender"
    kubectl("serviceaccount", "extender")
    kubectl(
        "clusterrolebinding", "extender", f"--clusterrole={NAMESPACE}:moorage-extender", account
    )
    kubectl("rolebinding", "extender", "--role=moorage-scheduler", account)
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{cluster.KUBERNETES_SERVICE}"
    config["users"][0]["user"] = {"token": kubectl("token", "extender", "--duration=24h").strip()}
    return yaml.safe_dump(config)


def named(image):
    return dict(zip(("repository", "tag"), image.split(":"), strict=True))


def test_a_pod_with_a_claim_runs_on_its_cpu(release):
    release.runs_a_pinned_pod("first")
    for pod in release.get("pods")["items"]:
        status = pod["status"]
        for each in status["containerStatuses"] + status.get("initContainerStatuses", []):
            assert each["restartCount"] == 0, release.logs()
    assert "forbidden" not in release.logs()


def test_the_standby_takes_over(release):
    old = release.leader()
    release.kubectl("delete", "pod", old)
    release.runs_a_pinned_pod("second")
    assert release.leader() != old


def test_an_upgrade_keeps_the_credentials(release):
    before = release.get("secret/moorage-claim-api")["data"]
    release.install()
    assert release.get("secret/moorage-claim-api")["data"] == before


def test_claim_api_knows_its_admin_and_the_users_in_the_values(release, tmp_path):
    config = release.kubectl("exec", "deploy/moorage-claim-api", "--", "cat", "/data/kubeconfig")
    (kubeconfig := tmp_path / "kubeconfig").write_text(config)
    admin = kubernetes.program("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", tmp_path
    tenant = *admin, "--token", TENANT["token"]
    with cluster.forwarding(("127.0.0.1", 7443), release.claim_api):
        assert "moorage-allocator" in programs.run(*admin, "get", "pods", "-n", NAMESPACE)
        assert HOSTNAME in programs.run(*tenant, "get", "nodes")
        with pytest.raises(RuntimeError, match="Forbidden"):
            programs.run(*tenant, "get", "pods", "-n", NAMESPACE)


def test_the_extender_runs_on_the_pods_service_account(release):
    """As the chart installs it by default."""
    release.install("--set=extender.args=null,extender.kafkaSecret=")
    release.kubectl("rollout", "status", "deployment/moorage-scheduler", "--timeout=150s")

    def old_pods():
        return "--cluster=" in json.dumps(release.get("pods"))

    until(lambda: not old_pods(), "the old extenders to end", 120)
    release.runs_a_pinned_pod("third")


def test_it_lints_and_names_what_is_missing(release):
    release.helm("lint", "--strict", "--kube-version=1.34.0", CHART)
    with pytest.raises(RuntimeError, match=r"claimApi\.secret needs claimApi\.ca"):
        release.helm("upgrade", "moorage", CHART, "--dry-run=server", "--set=claimApi.secret=own")
