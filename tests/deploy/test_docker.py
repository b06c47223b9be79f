"""The compose file, and the integration tests' servers as containers."""

import json
import sys
import time

import pytest

from tests.deploy import programs
from tests.infra import kubernetes
from tests.infra.processes import free_port, until
from tests.support import agents
from tests.support.data import ROOT


@pytest.fixture
def compose(docker, image, kafka_image, postgres_image):
    env = docker.env | {
        "MOORAGE_IMAGE": image,
        "KAFKA_IMAGE": kafka_image,
        "POSTGRES_IMAGE": postgres_image,
        "POSTGRES_PASSWORD": "p@ss/word",
        "MOORAGE_PORT": str(free_port()),
    }

    def compose(*words):
        return programs.run(programs.compose(), "-f", ROOT / "deploy/compose.yaml", *words, env=env)

    yield compose
    compose("down", "--volumes", "--timeout=0")


def test_compose_allocates_a_claim_and_keeps_it(compose, tmp_path):
    def up():
        try:
            compose("up", "--wait", "--wait-timeout=150")
        except RuntimeError as error:
            pytest.fail(f"{error}\n{compose('logs', '--tail=20')}")

    def kubectl(*words, **options):
        flags = "--kubeconfig", tmp_path / "kubeconfig", "--cache-dir", tmp_path
        return programs.run(kubernetes.program("kubectl"), *flags, *words, **options)

    def allocation():
        claim = json.loads(kubectl("get", "resourceclaim/one", "-o", "json"))
        return claim.get("status", {}).get("allocation")

    def containers():
        listed = compose("ps", "--all", "--format=json").splitlines()
        return {each["Service"]: each for each in map(json.loads, listed)}

    up()
    (tmp_path / "kubeconfig").write_text(
        compose("exec", "-T", "claim-api", "cat", "/data/kubeconfig")
    )
    for each in agents.claiming("one", agents.ask(cpu=1, memory="64Mi")):
        kubectl("create", "-f", "-", input=json.dumps(each))
    allocated = until(allocation, "the claim to be allocated")
    assert [each["pool"] for each in allocated["devices"]["results"]] == ["local"]
    assert compose("exec", "-T", "allocator", "id", "-u") == "65532\n"
    ports = [port for each in containers().values() for port in each["Publishers"] or ()]
    assert [port["URL"] for port in ports if port["PublishedPort"]] == ["127.0.0.1"]

    services = "allocator", "claim-api", "node-agent"
    compose("stop", *services)
    assert [containers()[name]["ExitCode"] for name in services] == [0, 0, 0]
    compose("down")
    up()
    assert allocation() == allocated


@pytest.mark.timeout(1800)
def test_integration_tests_run_on_containers(docker, kafka_image, postgres_image):
    env = docker.env | {
        "MOORAGE_TEST_KAFKA_IMAGE": kafka_image,
        "MOORAGE_TEST_POSTGRES_IMAGE": postgres_image,
        "TESTCONTAINERS_RYUK_DISABLED": "true",  # its image would have to be pulled
    }
    since = time.time()
    suite = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/integration"
    print(programs.run(*suite, env=env, cwd=ROOT))
    window = f"--since={since}", f"--until={time.time()}"
    started = docker("events", *window, "--filter=event=start", "--format={{.From}}")
    assert set(started.split()) == {kafka_image, postgres_image}
