import os

import pytest

from tests.e2e import node, sandbox
from tests.e2e.scene import Agent, Scene
from tests.infra import kubernetes
from tests.infra.cluster import Cluster
from tests.infra.control_plane import ControlPlane

if not sandbox.inside():
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def _in_sandbox():
    if not sandbox.inside():
        pytest.fail("run these tests with `python -m tests.e2e`", pytrace=False)
    node.LOGS.mkdir()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The logs vanish with the sandbox, so a failure shows their ends."""
    report = yield
    if report.failed:
        for log in sorted(node.LOGS.glob("*.log")):
            report.sections.append((log.name, log.read_text(errors="replace")[-4000:]))
    return report


@pytest.fixture(scope="session")
def feature_gates():
    """Those that pinning and health need, where they are not on by default."""
    on_since = {"DRAConsumableCapacity": 36, "ResourceHealthStatus": 36}
    return {gate: True for gate, minor in on_since.items() if kubernetes.minor() < minor}


@pytest.fixture(scope="session")
def cluster(feature_gates):
    """etcd, kube-apiserver and kube-controller-manager."""
    with ControlPlane(feature_gates) as cluster:
        cluster.start_controller_manager()
        yield cluster


@pytest.fixture(scope="session")
def containerd(tmp_path_factory):
    with node.Containerd(tmp_path_factory.mktemp("containerd")) as containerd:
        containerd.build_image(node.PAUSE, ["/bin/sleep", "2147483647"])
        containerd.build_image(node.BUSYBOX)
        yield containerd


@pytest.fixture(scope="session")
def kubelet(tmp_path_factory, cluster, containerd, feature_gates):
    with node.Kubelet(tmp_path_factory.mktemp("kubelet"), cluster, feature_gates) as kubelet:
        yield kubelet


@pytest.fixture(scope="session")
def moorage(cluster, kafka, postgres):
    """The allocator, claim-api and the extender, and kube-scheduler calling it."""
    with Cluster(cluster, node.LOGS, kafka, postgres, proxied=False) as moorage:
        moorage.start_scheduler()
        yield moorage


@pytest.fixture(scope="session")
def agent(moorage, containerd, kubelet, tmp_path_factory):
    with Agent(moorage, containerd, tmp_path_factory.mktemp("agent")) as agent:
        yield agent


@pytest.fixture
def scene(moorage, agent):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("pinning needs two CPUs")
    scene = Scene(moorage)
    scene.wait_for_offer()
    yield scene
    scene.kubectl("delete", "pods,resourceclaims", "--all", "--timeout=60s")
