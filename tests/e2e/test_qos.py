"""QoS classes, from the node's files through kube-scheduler to the container."""

import json
from pathlib import Path

import pytest


def test_a_full_class_holds_a_pod_back_until_another_goes(scene, agent):
    gold = {"name": "network", "classes": [{"name": "gold", "capacity": 2}]}
    agent.qos_file.write_text(json.dumps({"containerQoSResources": [gold]}))
    wish = {"qos.moorage.dev/network": "gold"}
    for name in ("first", "second"):
        scene.run(name, annotations=wish)
    [status] = scene.moorage.mirrored("Pod", "first")["status"]["containerStatuses"]
    assert status["qosResources"] == [{"name": "network", "class": "gold"}]

    scene.submit("third", annotations=wish)
    scene.kube.refused("third", saying="not enough room in class gold of QoS resource network")
    scene.kubectl("delete", "pod/first")
    scene.running("third")


def test_a_block_io_class_reaches_the_container(scene, agent, containerd):
    disks = [path for path in sorted(Path("/dev").iterdir()) if path.is_block_device()]
    if not disks:
        pytest.skip("there is no block device to throttle")
    slow = [{"Devices": [str(disks[0])], "ThrottleReadBps": "50M"}]
    containerd.blockio_file.write_text(json.dumps({"Classes": {"slow": slow}}))
    with agent.rejoining("runtime"):
        containerd.restart()

    files = "/sys/fs/cgroup/io.max /sys/fs/cgroup/blkio/blkio.throttle.read_bps_device"
    annotations = {
        "by-runtime": "blockio.resources.beta.kubernetes.io/pod",
        "by-nri": "qos.moorage.dev/blockio",
    }
    for name, annotation in annotations.items():
        scene.run(name, annotations={annotation: "slow"})
        assert "50000000" in scene.inside(name, "sh", "-c", f"cat {files} || true")

    scene.submit("misspelt", annotations={"qos.moorage.dev/blockio": "sloow"})
    assert "no class sloow" in scene.kube.refused("misspelt", saying="the closest is slow")
