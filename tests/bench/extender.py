"""The scheduler-extender beside a real control plane: how soon it answers.

python -m tests.bench.extender [NODES]
"""

import json
import sys
import tempfile
import time

from tests.bench._usage import cpu_seconds
from tests.infra import servers
from tests.infra.cell import scheduled
from tests.infra.cluster import Cluster, Kube, Site
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until

FILTER_CALLS = 200


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def hard_pod(cluster):
    """8 GPUs and 8 NICs, on a node with 7 NICs."""
    site = Site(cluster.kube)
    site.short_of_a_nic()
    ours = timed(lambda: (site.pod("ours", "hard"), site.refused("ours", saying="request nic")))
    print(f"A pod that cannot fit is refused with its cause after {ours:.2f} s")
    site.delete()
    cluster.plane.start_scheduler()

    def stock():
        site.pod("stock", "hard", schedulerName="default-scheduler")
        return until(lambda: scheduled(site.kube.get("Pod", "stock", site.name)), "a condition")

    print(f"  kube-scheduler alone gives up on it after {timed(stock):.2f} s")


def waking(cluster):
    site = Site(cluster.kube)
    node = site.node("n")
    site.pod("first")
    site.refused("first")
    seconds = timed(lambda: (site.kube.create(site.slice(node, 1)), site.bound("first")))
    print(f"From a new slice to the waiting pod's Binding: {seconds:.2f} s")
    site.pod("second")
    site.refused("second")
    seconds = timed(lambda: (site.delete("first"), site.bound("second")))
    print(f"From a pod's deletion to the waiting pod's Binding: {seconds:.2f} s")


def filtering(cluster, site, nodes):
    """No kube-scheduler runs yet, so the pod with a claim keeps its assignment."""
    site.claim("probe")
    pod = site.pod("probe", None, claims=["probe"])
    foreign = pod | {"spec": pod["spec"] | {"schedulerName": "other"}}
    for what, asked, offered in (
        ("only parsed", foreign, nodes),
        ("with an assignment", pod, nodes),
        ("with no claim", site.pod("plain", None), nodes),
    ):
        call = json.dumps({"Pod": asked, "NodeNames": offered}).encode()
        assert cluster.ask("/filter", call)[1]["NodeNames"]
        before = cpu_seconds(cluster.extender)
        for _ in range(FILTER_CALLS):
            cluster.ask("/filter", call)
        spent = (cpu_seconds(cluster.extender) - before) / FILTER_CALLS
        print(f"A filter call with {len(offered):,} names, {what}: {1000 * spent:.2f} ms of CPU")


def main(node_count=5000):
    with (
        servers.kafka() as kafka,
        servers.postgres() as postgres,
        ControlPlane() as plane,
        tempfile.TemporaryDirectory() as folder,
    ):
        site = Site(Kube(plane))
        nodes = site.nodes(node_count, devices=8)
        started = time.monotonic()
        with Cluster(plane, folder, kafka, postgres, proxied=False) as cluster:
            seconds = time.monotonic() - started
            spent = [cpu_seconds(each) for each in (cluster.extender, cluster.allocator)]
            print(f"First sync of {node_count:,} nodes of 8 devices: {seconds:.1f} s", end=" ")
            print(f"(CPU: extender {spent[0]:.1f} s, allocator {spent[1]:.1f} s)")
            plane.start_controller_manager()
            filtering(cluster, site, nodes)
            cluster.start_scheduler()
            waking(cluster)
            hard_pod(cluster)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
