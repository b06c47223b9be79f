"""Lost hardware, from the agent's sysfs through the kubelet to the pod's status."""

from tests.e2e.scene import ALL, CLAIMS
from tests.infra import kubernetes
from tests.infra.processes import until
from tests.support.sysfs import Sysfs


def shown_as(scene, health):
    """Wait until the holder's claim has this health, and return its entry."""

    def entry():
        statuses = scene.container("holder").get("allocatedResourcesStatus", ())
        resources = (resource for status in statuses for resource in status["resources"])
        return next((resource for resource in resources if resource["health"] == health), None)

    return until(entry, f"the claim to be {health}")


def test_a_claimed_cpu_that_goes_offline_shows_in_the_pods_status(scene, agent, tmp_path):
    host = Sysfs(tmp_path, cores=max(ALL) + 1, threads=1)
    with agent.reading(host):
        uid = scene.claim()
        scene.run("holder", claims=CLAIMS)
        assert shown_as(scene, "Healthy")["resourceID"].endswith(uid)

        [cpu] = scene.claimed()
        host.set_online(cpu, False)
        lost = shown_as(scene, "Unhealthy")
        if kubernetes.minor() >= 36:
            assert lost["message"] == f"the claimed CPU {cpu} is offline"

        host.set_online(cpu, True)
        shown_as(scene, "Healthy")
