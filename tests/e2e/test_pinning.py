"""The whole system: from kube-scheduler and the extender to the CPUs that a container has."""

from moorage_node_agent.nri import claim_variable
from tests.e2e.scene import ALL, CLAIMS, files_of
from tests.infra.processes import until


def holds_one_cpu(scene, uid):
    """Gives the CPUs that are left for others."""
    [cpu] = scene.claimed()
    assert scene.inside("holder", "sh", "-c", f"echo ${claim_variable(uid)}") == f"{cpu}\n"
    assert scene.cpus("holder") == {cpu}
    assert len(files_of(uid)) == 2
    return ALL - {cpu}


def deleting_the_holder_undoes_it(scene, uid, *neighbours):
    scene.kubectl("delete", "pod/holder")
    for name in neighbours:
        scene.comes_to_have(name, ALL)
    until(lambda: not files_of(uid), "the claim to be unprepared")
    for read in (scene.kube.get, scene.moorage.mirrored):
        until(
            lambda read=read: "allocation" not in read("ResourceClaim", "cpu").get("status", ()),
            "the claim to be released",
        )


def test_a_claim_takes_its_cpu_from_the_neighbours_until_its_pod_is_deleted(scene):
    scene.run("neighbour")
    assert scene.cpus("neighbour") == ALL

    uid = scene.claim()
    scene.run("holder", claims=CLAIMS)
    rest = holds_one_cpu(scene, uid)
    assert scene.cpus("neighbour") == rest

    scene.run("latecomer")
    assert scene.cpus("latecomer") == rest
    deleting_the_holder_undoes_it(scene, uid, "neighbour", "latecomer")


def test_only_pods_that_the_claim_is_reserved_for_get_its_cpu(scene):
    uid = scene.claim()
    scene.run("holder", claims=CLAIMS)

    scene.submit("copier", env={claim_variable(uid): "0"})
    assert "is not reserved for this pod" in until(lambda: scene.complaint("copier"), "a refusal")

    scene.run("sharer", claims=CLAIMS)
    assert scene.cpus("sharer") == scene.claimed()


def test_pinning_is_set_right_after_restarts(scene, agent, containerd, kubelet):
    uid = scene.claim()
    scene.run("holder", claims=CLAIMS)

    agent.kill()
    scene.run("unseen")
    assert scene.cpus("unseen") == ALL
    agent.start()
    rest = holds_one_cpu(scene, uid)
    scene.comes_to_have("unseen", rest)

    with agent.rejoining("runtime"):
        containerd.restart()
    with agent.rejoining("kubelet"):
        kubelet.restart()
    scene.run("latecomer")
    assert holds_one_cpu(scene, uid) == scene.cpus("unseen") == scene.cpus("latecomer")
    deleting_the_holder_undoes_it(scene, uid, "unseen", "latecomer")

    scene.run("holder", claims=CLAIMS)
    assert holds_one_cpu(scene, uid) == scene.cpus("unseen")


def test_a_burst_of_neighbours_around_the_holder_all_lose_its_cpu(scene):
    names = [f"neighbour-{number}" for number in range(8)]
    uid = scene.claim()
    for name in [*names[:4], "holder", *names[4:]]:
        scene.submit(name, claims=CLAIMS if name == "holder" else None)
    for name in ["holder", *names]:
        scene.running(name)
    rest = holds_one_cpu(scene, uid)
    for name in names:
        scene.comes_to_have(name, rest)
