import os

import pytest

from tests.infra import kubernetes, servers

# No test may reach a real cluster or take settings from the shell that started it.
os.environ["KUBECONFIG"] = os.devnull
for name in list(os.environ):
    if name.startswith("MOORAGE_") and not name.startswith("MOORAGE_TEST_"):
        del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def _own_cdi_folder(tmp_path_factory):
    """No agent that a test starts may write to the machine's."""
    os.environ["MOORAGE_CDI_DIR"] = str(tmp_path_factory.mktemp("cdi"))


@pytest.fixture(scope="session", autouse=True)
def _kubernetes_is_built():
    """The build takes longer than a test may, and a fixture's time does not count."""
    if kubernetes.chosen() == kubernetes.BUILT:
        kubernetes.program("kube-apiserver")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def kafka():
    with servers.kafka() as address:
        yield address


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as url:
        yield url
