import pytest

from tests.infra import kubernetes
from tests.infra.cluster import Cluster, Site
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until

# Kubernetes 1.37 has all of these on, so it runs with its default gates.
GATES = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
)


@pytest.fixture(scope="package")
def cluster(kafka, postgres, tmp_path_factory):
    """One for all tests here. Each leaves it running, and uses nodes and devices of its own."""
    with (
        ControlPlane(kubernetes.switching_on(*GATES)) as plane,
        Cluster(plane, tmp_path_factory.mktemp("cell"), kafka, postgres) as cluster,
    ):
        plane.start_controller_manager()
        cluster.start_scheduler()
        yield cluster


@pytest.fixture
def kube(cluster):
    return cluster.kube


@pytest.fixture
def site(cluster):
    cluster.extender.wait_for(cluster.is_ready, "the extender to be ready")
    site = Site(cluster.kube)
    # Each kind has a watch of its own, so a pod could be refused for a class that is on its way.
    until(lambda: cluster.mirrored("DeviceClass", site.name), "the mirror")
    yield site
    site.delete()
