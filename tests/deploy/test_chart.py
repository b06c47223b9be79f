"""The chart on the real kubelet, under its own RBAC, with Kafka and Postgres outside."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from moorage_scheduler_extender.scheduler_config import scheduler_config
from moorage_topology.cpuset import parse_cpuset
from tests import agents
from tests.data import ROOT
from tests.deploy import cluster, images, programs
from tests.e2e import node
from tests.e2e.sandbox import ADDRESS
from tests.infra import servers
from tests.infra.cluster import Kube
from tests.infra.processes import free_port, until

CHART = ROOT / "deploy/chart"
NAMESPACE = "moorage"
LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_moorage="secret";'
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

    def install(self):
        try:
            self.helm("upgrade", "--install", "moorage", CHART, "--wait", "--timeout=150s")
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


def with_sasl(port):
    """Adds a listener on the node's address."""

    def edit(settings):
        for name in ("listeners", "advertised.listeners"):
            settings[name] += f",PODS://{ADDRESS}:{port}"
        settings["listener.security.protocol.map"] += ",PODS:SASL_PLAINTEXT"
        settings["listener.name.pods.sasl.enabled.mechanisms"] = "PLAIN"
        return settings | {"listener.name.pods.plain.sasl.jaas.config": LOGIN}

    return edit


@pytest.fixture(scope="module")
def release(docker, image, tmp_path_factory):
    if len(ALL) < 2:
        pytest.skip("pinning needs two CPUs")
    folder, kafka, postgres = tmp_path_factory.mktemp("chart"), free_port(), free_port()
    with ExitStack() as stack:
        stack.enter_context(servers.kafka_broker(free_port(), with_sasl(kafka)))
        stack.enter_context(servers.postgres_server(postgres))
        plane, containerd = stack.enter_context(cluster.running(folder))
        release = Release(plane, folder)
        stack.enter_context(
            cluster.forwarding((ADDRESS, postgres), lambda: ("127.0.0.1", postgres))
        )
        stack.enter_context(cluster.forwarding((ADDRESS, 7443), release.claim_api))
        scheduler = images.scheduler(docker)
        docker("save", "--output", folder / "images.tar", image, scheduler)
        containerd.ctr("images", "import", "--local", folder / "images.tar")
        (folder / "images.tar").unlink()

        plane.kubectl("create", "namespace", NAMESPACE)
        for name, entry in {
            "kafka": "kafka.yaml=sasl: {mechanism: PLAIN, username: moorage, password: secret}",
            "postgres": f"url=postgresql://moorage@{ADDRESS}:{postgres}/postgres",
        }.items():
            release.kubectl("create", "secret", "generic", name, f"--from-literal={entry}")
        discovery = json.loads(plane.kubectl("get", "--raw", "/.well-known/openid-configuration"))
        keys = plane.kubectl("get", "--raw", "/openid/v1/jwks")
        small = {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
        values = {
            "image": named(image) | {"pullPolicy": "Never"},
            "hostAliases": [{"ip": ADDRESS, "hostnames": [f"moorage-claim-api.{NAMESPACE}.svc"]}],
            "kafka": {"brokers": f"{ADDRESS}:{kafka}", "secret": "kafka"},
            "postgres": {"secret": "postgres"},
            "allocator": small,
            "claimApi": small | {"nodeTokens": {"issuer": discovery["issuer"], "jwks": keys}},
            "scheduler": small | {"image": named(scheduler)},
            "extender": small,
            "nodeAgent": {"reservedCpus": str(min(ALL))},
        }
        release.values.write_text(json.dumps(values))
        release.install()
        yield release
        release.kubectl("delete", "deployments,daemonsets", "--all", "--cascade=foreground")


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
    config = release.kubectl("exec", "deploy/moorage-claim-api", "--", "cat", "/data/kubeconfig")
    assert before["ca.crt"] in config


def test_the_schedulers_configuration_is_the_extenders_with_an_election(release):
    installed = yaml.safe_load(release.get("configmap/moorage-scheduler")["data"]["config.yaml"])
    written = yaml.safe_load(scheduler_config("http://127.0.0.1:7444", ["moorage"], None))
    assert installed | {"leaderElection": None} == written | {"leaderElection": None}


def test_it_lints_and_names_what_is_missing(release):
    release.helm("lint", "--strict", "--kube-version=1.34.0", CHART)
    with pytest.raises(RuntimeError, match=r"claimApi\.secret needs claimApi\.ca"):
        release.helm("upgrade", "moorage", CHART, "--dry-run=server", "--set=claimApi.secret=own")
