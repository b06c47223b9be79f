"""`moorage audit` of a dump of 5,000 nodes with 30,000 pods, and of a tenth of that fleet.

The nodes are of six kinds, in racks of 20. Half of the GPUs are held by pods that got them at
random. One pod in a hundred waits, among them a gang that needs six whole nodes in one rack. The
other pods take only CPUs and memory.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench import _fleets
from tests.support import objects

RACK = "example.com/rack"
MOST_SECONDS, MOST_MEBIBYTES = 60, 1024


def dump(nodes, pods):
    case, chance = _fleets.mixed(nodes, pods // 100), random.Random(1)
    found = [*case.fleet, *case.templates, *case.pods]
    found.append(objects.template("eight", 8))
    found += (objects.member(f"gang-{n}", "gang", 6, "eight", require=RACK) for n in range(6))
    machines = [each["metadata"] for each in found if each["kind"] == "Node"]
    for index, metadata in enumerate(machines):
        metadata["labels"][RACK] = f"rack-{index // 20}"
    for index in range(pods - sum(each["kind"] == "Pod" for each in found)):
        asks = {"cpu": chance.choice(("100m", "500m", "1")), "memory": "1Gi"}
        node = machines[index % nodes]["name"]
        found.append(objects.pod(f"service-{index}", requests=asks, nodeName=node))
    for index, pod in enumerate(each for each in found if each["kind"] == "Pod"):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"set-{index // 10}"}
        pod["metadata"]["ownerReferences"] = [owner | {"uid": owner["name"], "controller": True}]
    return objects.as_list(*found)


def write(path, nodes, pods):
    Path(path).write_text(json.dumps(dump(nodes, pods)))


def audited(nodes, pods):
    """Return the report, the seconds on the clock and of CPU, and the most MiB."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        # A child's peak counts its parent's, so this process never holds the dump.
        writing = f"from {__name__} import write; write({file.name!r}, {nodes}, {pods})"
        subprocess.run([sys.executable, "-c", writing], check=True)
        command = [sys.executable, "-m", "moorage_cli", "audit", "--on", file.name, "-o", "json"]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            report = json.load(child.stdout)
            used = os.wait4(child.pid, 0)[2]
    return report, time.monotonic() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main():
    for nodes, pods in (500, 3000), (5000, 30_000):
        report, seconds, cpu_seconds, mebibytes = audited(nodes, pods)
        waiting = sum(len(each["pods"]) for each in report["waiting"])
        assert (report["nodes"], report["pods"] + waiting) == (nodes, pods)
        print(
            f"{nodes:,} nodes, {pods:,} pods: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), "
            f"{mebibytes:.0f} MiB",
            flush=True,
        )
    print(f"The bounds are {MOST_SECONDS} s and {MOST_MEBIBYTES} MiB.")
