"""What the chart renders, and what a control plane makes of it. tests/deploy runs its pods."""

import base64
import json
import os
import shutil

import pytest
import yaml

from moorage_ledger.scheduling import binding_conditions
from moorage_scheduler_extender.scheduler_config import scheduler_config
from tests.deploy import programs
from tests.infra.cluster import Kube
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.support import objects
from tests.support.data import ROOT

CHART = ROOT / "deploy/chart"
REQUIRED = [
    "--set=image.repository=moorage.invalid/moorage,kafka.brokers=kafka:9092,postgres.secret=pg",
    "--set=scheduler.image.repository=moorage.invalid/kube-scheduler",
    "--set=claimApi.nodeTokens.issuer=https://issuer.invalid/id/1",
]
VERSION = "--kube-version=1.37.2"
OBSERVING = "--set=image.repository=moorage.invalid/moorage,observe.enabled=true"
CRITICAL = ["system-cluster-critical", "system-node-critical"]


@pytest.fixture
def helm(tmp_path):
    env = os.environ | {"HOME": str(tmp_path)}
    program = programs.helm()
    return lambda *words: programs.run(program, *words, env=env)


@pytest.fixture
def render(helm):
    """Gives the chart's objects by KIND/NAME."""

    def render(*flags, chart=CHART, required=REQUIRED):
        text = helm("template", "m", chart, "-n", "moorage", *required, *flags)
        found = filter(None, yaml.safe_load_all(text))
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}

    return render


def scheduler_tag(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]


def test_the_packaged_chart_configures_its_scheduler_with_an_election(helm, render, tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    [package] = tmp_path.glob("*.tgz")
    rendered = render(VERSION, "--set=scheduler.name=gpus", chart=package)
    config = yaml.safe_load(rendered["ConfigMap/m-scheduler"]["data"]["config.yaml"])
    [profile] = config["profiles"]
    assert profile["schedulerName"] == "gpus"
    assert {"name": "DynamicResources"} in profile["plugins"]["multiPoint"]["disabled"]
    lease = {"resourceNamespace": "moorage", "resourceName": "m-scheduler"}
    assert config["leaderElection"] == lease | {"leaderElect": True}
    assert "resourceclaims/binding" in json.dumps(rendered["ClusterRole/moorage:m-extender"])


def test_kube_scheduler_waits_for_a_bind_longer_than_the_extender_waits_for_conditions():
    [extender] = yaml.safe_load(scheduler_config("", ["moorage"], None))["extenders"]
    assert 1000 * int(extender["httpTimeout"].removesuffix("s")) > binding_conditions.TIMEOUT


@pytest.mark.parametrize(
    ("flag", "tag"),
    [
        ("--kube-version=v1.34.1-eks-3cfe0ce", "v1.34.1"),
        ("--kube-version=v1.35.2-gke.100", "v1.35.2"),
        ("--kube-version=v1.37.2+k3s1", "v1.37.2"),
    ],
)
def test_kube_schedulers_tag_is_the_version_without_a_vendors_suffix(render, flag, tag):
    assert scheduler_tag(render(flag)["Deployment/m-scheduler"]) == tag


def test_helms_guess_of_the_version_is_not_taken_for_a_tag(render):
    with pytest.raises(RuntimeError, match=r"scheduler\.image\.tag is required.*Helm's guess"):
        render()
    assert scheduler_tag(render("--set=scheduler.image.tag=v9")["Deployment/m-scheduler"]) == "v9"


def test_keys_must_be_pasted_only_for_an_issuer_that_is_not_public(render):
    def node_tokens(*flags):
        access = render(VERSION, *flags)["Secret/m-access"]["data"]["access.yaml"]
        return yaml.safe_load(base64.b64decode(access))["nodeTokens"]

    private = "--set=claimApi.nodeTokens.issuer=https://kubernetes.default.svc.cluster.local"
    pasted = '--set-literal=claimApi.nodeTokens.jwks={"keys": [{"kid": "a"}]}'
    assert "jwks" not in node_tokens()
    assert node_tokens(pasted)["jwks"] == {"keys": [{"kid": "a"}]}
    assert node_tokens(private, pasted)["jwks"] == {"keys": [{"kid": "a"}]}
    with pytest.raises(RuntimeError, match=r"nodeTokens\.jwks is required"):
        node_tokens(private)


def test_by_default_pods_may_be_evicted_and_none_is_routed(render):
    default, off = (
        json.dumps(render(VERSION, f"--set=scheduler.evict={on}")) for on in ("true", "false")
    )
    for word in ("--no-evict", "DefaultPreemption"):
        assert (word in default, word in off) == (False, True)
    assert "MutatingAdmissionPolicy" not in default


def test_the_writers_can_be_held_back(render):
    rendered = render(VERSION, "--set=allocator.imageTag=old,nodeAgent.imageTag=old")
    behind = {name for name, each in rendered.items() if "moorage:old" in json.dumps(each)}
    assert behind == {"Deployment/m-allocator", "DaemonSet/m-node-agent"}
    assert "moorage:old" in json.dumps(render(VERSION, "--set=extender.imageTag=old"))


def test_there_is_no_quota_without_a_system_priority_class(render):
    parts = "allocator", "claimApi", "scheduler", "nodeAgent"
    assert "ResourceQuota/m-critical-pods" in render(VERSION)
    plain = render(VERSION, *(f"--set={part}.priorityClassName=" for part in parts))
    assert "ResourceQuota/m-critical-pods" not in plain


@pytest.mark.parametrize(
    ("stores", "command", "workloads"),
    [
        ("cell=c", "up", {"m-observer"}),
        (
            "kafka.brokers=kafka:9092,postgres.secret=pg",
            "scheduler-extender",
            {"m-observer", "m-allocator", "m-claim-api"},
        ),
    ],
)
def test_to_observe_takes_only_reads_and_no_scheduler_agent_or_policy(
    render, stores, command, workloads
):
    others = "--set=admission.route=true,networkPolicy.enabled=true"
    rendered = render(f"--set={stores}", others, required=[OBSERVING])

    def named(*kinds):
        return {each["metadata"]["name"] for each in rendered.values() if each["kind"] in kinds}

    assert named("Deployment", "DaemonSet") == named("NetworkPolicy") == workloads
    assert not named("MutatingAdmissionPolicy", "Role", "RoleBinding")
    assert named("ClusterRole") == named("ClusterRoleBinding") == {"moorage:m-observer"}
    role = yaml.safe_load((ROOT / "deploy/rbac/observer.yaml").read_text())
    assert rendered["ClusterRole/moorage:m-observer"]["rules"] == role["rules"]
    [container] = rendered["Deployment/m-observer"]["spec"]["template"]["spec"]["containers"]
    assert container["args"][:2] == [command, "--observe"]
    is_embedded = command == "up"
    assert bool(named("PersistentVolumeClaim")) == is_embedded
    assert ("MOORAGE_KAFKA" in json.dumps(container)) != is_embedded


def test_stores_are_required_together_and_only_an_observer_does_without(render):
    with pytest.raises(RuntimeError, match=r"postgres\.secret needs kafka\.brokers"):
        render("--set=postgres.secret=pg", required=[OBSERVING])
    with pytest.raises(RuntimeError, match=r"postgres\.secret is required"):
        render("--set=kafka.brokers=kafka:9092", required=[OBSERVING])
    with pytest.raises(RuntimeError, match=r"kafka\.brokers is required"):
        render(VERSION, "--set=kafka.brokers=")


def test_values_that_were_stored_before_observing_existed_still_render(render, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    del values["observe"]
    (chart / "values.yaml").write_text(yaml.safe_dump(values))
    assert render(VERSION, chart=chart).keys() == render(VERSION).keys()
    assert "PersistentVolumeClaim/m-observer" in render(chart=chart, required=[OBSERVING])


def test_an_install_takes_the_clusters_version_and_its_pods_pass_gkes_admission(helm, tmp_path):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": CRITICAL}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limits = version | {"kind": "ResourceQuotaConfiguration"}
    limits["limitedResources"] = [{"resource": "pods", "matchScopes": [scope]}]
    admission = version | {"kind": "AdmissionConfiguration"}
    admission["plugins"] = [{"name": "ResourceQuota", "configuration": limits}]
    (config := tmp_path / "admission.json").write_text(json.dumps(admission))
    with ControlPlane(apiserver_flags=[f"--admission-control-config-file={config}"]) as plane:
        kube = Kube(plane)
        plane.start_controller_manager(
            [
                f"{name}-controller"
                for name in ("daemonset", "deployment", "replicaset", "resourcequota")
            ]
        )
        kube.create(objects.node("n", {"kubernetes.io/os": "linux"}))
        own = "--kubeconfig", plane.kubeconfig, "-n", "moorage", "--create-namespace"
        helm("install", "m", CHART, *own, *REQUIRED)
        until(lambda: len(kube.items("Pod", "moorage")) == 7, "all pods to be admitted", 120)
        with pytest.raises(AssertionError, match="insufficient quota to match these scopes"):
            kube.create(objects.pod("elsewhere", priorityClassName=CRITICAL[0]))
        scheduler = kube.call("GET", "/apis/apps/v1/namespaces/moorage/deployments/m-scheduler")
        assert scheduler_tag(scheduler) == kube.call("GET", "/version")["gitVersion"]

        # The same release goes to observing, and back with its volume kept.
        def deployments():
            found = kube.call("GET", "/apis/apps/v1/namespaces/moorage/deployments")["items"]
            return [each["metadata"]["name"] for each in found]

        def has_observer():
            return any("observer" in p["metadata"]["name"] for p in kube.items("Pod", "moorage"))

        helm("upgrade", "m", CHART, *own, OBSERVING)
        until(lambda: deployments() == ["m-observer"] and has_observer(), "only the observer")
        helm("upgrade", "m", CHART, *own, *REQUIRED)
        until(lambda: deployments() == ["m-allocator", "m-claim-api", "m-scheduler"], "the rest")
        claim = kube.call("GET", "/api/v1/namespaces/moorage/persistentvolumeclaims/m-observer")
        assert "deletionTimestamp" not in claim["metadata"]
