"""From a pod's deletion to the Binding of the right one among those that wait behind the gate.

python -m tests.bench.handover [NODES] [PODS]
"""

import json
import random
import statistics
import sys
import tempfile
import time

from moorage_schemas.cluster import GATE
from tests.bench import _fleets
from tests.bench._drain import load
from tests.bench._usage import peak_mebibytes
from tests.infra import servers
from tests.infra.cell import scheduled
from tests.infra.cluster import Cluster, Kube, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.support import objects

RELEASES = 200
PRIORITIES = (0, 10, 20)
_PODS = path_of("Pod", _fleets.NAMESPACE)


def fleet(nodes):
    """One GPU of one node is free, and all others are held."""
    held = [_fleets.holding(index, range(not index, 8)) for index in range(nodes)]
    case = _fleets.Case(_fleets.fleet(nodes) + held, [], [], {})
    return [*_fleets.in_one_slice(case).fleet, _fleets.template("one-gpu")]


def queue(kube, count):
    """Makes the pods one by one, and gives their names in the order in which they are due."""
    for value in PRIORITIES:
        named = {"metadata": {"name": f"p{value}"}, "value": value, "preemptionPolicy": "Never"}
        kube.call("POST", path_of("PriorityClass", None), named)
        kube.admitted(objects.pod("probe", priorityClassName=f"p{value}"))
    priorities = random.Random(1).choices(PRIORITIES, [97, 2, 1], k=count)
    for index, value in enumerate(priorities):
        pod = _fleets.pod(f"pod-{index:05}", "one-gpu")
        pod["spec"] |= {"schedulerName": "moorage", "priorityClassName": f"p{value}"}
        pod["spec"]["schedulingGates"] = [{"name": GATE}]
        kube.create(pod)
    return [f"pod-{i:05}" for i in sorted(range(count), key=lambda i: -priorities[i])]


def all_are_told(kube):
    time.sleep(5)  # a listing is dear, and takes from those that are telling them
    return all(scheduled(pod).get("reason") != "SchedulingGated" for pod in kube.items("Pod"))


def main(nodes=5000, pods=5000):
    with servers.kafka() as kafka, ControlPlane() as plane, tempfile.TemporaryDirectory() as folder:
        load(kube := Kube(plane), fleet(nodes))
        plane.start_controller_manager(("resourceclaim-controller", "garbage-collector-controller"))
        with Cluster(plane, folder, kafka, None, proxied=False) as cluster:
            scheduler = cluster.start_scheduler()
            kube.create(objects.pod(holder := "first", "one-gpu", schedulerName="moorage"))
            kube.bound(holder)
            due = queue(kube, pods)[:RELEASES]
            until(lambda: all_are_told(kube), "every pod to show its cause", 600)
            version = kube.call("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]
            bound = f"watch=true&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
            response, _ = kube.watch(f"{_PODS}?{bound}")
            events = (each for each in map(json.loads, response) if each["type"] == "ADDED")
            seconds = []
            for name in due:
                started = time.monotonic()
                kube.delete("Pod", holder)
                holder = next(events)["object"]["metadata"]["name"]
                seconds.append(time.monotonic() - started)
                assert holder == name, f"{holder} was bound, and {name} was due"
            cuts = statistics.quantiles(seconds, n=100)
            print(f"{nodes:,} nodes and {pods:,} pods behind the gate, {len(due)} releases:")
            print(f"  to the right pod's Binding: p50 {cuts[49]:.2f} s, p99 {cuts[98]:.2f} s")
            own = {"allocator": cluster.allocator, "extender": cluster.extender}
            peaks = (own | {"kube-scheduler": scheduler}).items()
            print("  peak MiB:", ", ".join(f"{n} {peak_mebibytes(p):.0f}" for n, p in peaks))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
