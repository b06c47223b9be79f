"""With NRI's validator on, containers wait for the agent instead of starting unpinned."""

import pytest

from tests.e2e.scene import CLAIMS
from tests.infra.processes import until

TOLERANT = {"tolerate-missing-nri-plugins.noderesource.dev": "true"}
# It tells its CPUs before the agent could set them right.
TELLS_ITS_CPUS = "grep Cpus_allowed_list /proc/1/status; exec sleep 2147483647"


def waits_for_the_agent(scene, name):
    until(
        lambda: 'required plugin "moorage" not present' in (scene.complaint(name) or ""),
        f"{name} to wait for the agent",
    )


def cpus_at_start(scene, name):
    until(lambda: "running" in scene.container(name).get("state", ()), f"{name} to start")
    return until(lambda: scene.kubectl("logs", name), f"{name} to tell its CPUs").split()[1]


def test_a_claims_container_waits_while_the_agent_is_down_and_then_starts_pinned(
    scene, agent, containerd
):
    scene.claim()
    scene.run("holder", claims=CLAIMS, script=TELLS_ITS_CPUS)
    [cpu] = scene.claimed()

    with agent.away():
        task = scene.container("holder")["containerID"].removeprefix("containerd://")
        containerd.ctr("tasks", "kill", "--signal", "SIGKILL", task)
        waits_for_the_agent(scene, "holder")
        scene.run("neighbour")
        assert "waiting" in scene.container("holder")["state"]

    assert cpus_at_start(scene, "holder") == str(cpu)
    assert scene.container("holder")["restartCount"] == 1


@pytest.fixture
def required_of_all(agent, containerd):
    def configure(text):
        containerd.config_file.write_text(text)
        with agent.rejoining("runtime"):
            containerd.restart()

    usual = containerd.config_file.read_text()
    configure(usual.replace("required_plugins = []", 'required_plugins = ["moorage"]'))
    yield
    configure(usual)


@pytest.mark.usefixtures("required_of_all")
def test_neighbours_wait_too_if_the_runtime_says_so_unless_they_tolerate_it(scene, agent):
    with agent.away():
        scene.submit("neighbour")
        scene.run("tolerant", annotations=TOLERANT)
        waits_for_the_agent(scene, "neighbour")
    scene.running("neighbour")
