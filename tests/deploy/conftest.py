from pathlib import Path

import pytest

from tests.deploy import engine, images
from tests.e2e import sandbox
from tests.e2e.conftest import _in_sandbox, pytest_runtest_makereport  # noqa: F401

if not sandbox.inside():
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def docker():
    with engine.running(Path("/run/engine")) as docker:
        yield docker


@pytest.fixture(scope="session")
def image(docker):
    return images.moorage(docker)


@pytest.fixture(scope="session")
def kafka_image(docker):
    return images.kafka(docker)


@pytest.fixture(scope="session")
def postgres_image(docker):
    return images.postgres(docker)
