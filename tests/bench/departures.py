"""Whole nodes free, and how long large pods wait, for each policy while pods come and go.

python -m tests.bench.departures [mixes] [trace]
"""

import heapq
import statistics
import sys
from collections import Counter

from moorage_schemas.events import PodPlaced
from tests.bench import packing
from tests.support import churn, objects
from tests.support.core import Core

POLICIES = ("pack", "first-fit", "spread")
MIXES = {
    "1, 2 and 4 GPUs on 16 nodes at 65%": (16, 0.65, (1, 1, 2, 4)),
    "1 GPU on 16 nodes at 65%": (16, 0.65, (1,)),
    "1 to 8 GPUs on 64 nodes at 85%": (64, 0.85, (1,) * 12 + (2,) * 6 + (4,) * 4 + (8,)),
}


def mixes():
    for name, (nodes, load, sizes) in MIXES.items():
        for policy in POLICIES:
            runs = [
                churn.run(policy, seed, nodes, load, sizes, arrivals=60 * nodes)
                for seed in range(3)
            ]
            whole = statistics.mean(each.whole_nodes for each in runs)
            waits = [wait for each in runs for wait in each.large_waits]
            waited = f"; pods of 8 wait {statistics.mean(waits):.0f} s" if waits else ""
            print(f"{name}, {policy}: {whole:.1f} whole nodes free{waited}", flush=True)


def trace(nodes=8):
    """Few of the trace's pods run at once, so they get a few of its most common 8-GPU nodes."""
    if not packing.TRACES.exists():
        print(f"Skipped: the trace is other people's data, and is not in {packing.TRACES}")
        return
    sizes = Counter(
        tuple(packing.resources(row).items())
        for row in packing.rows("node_list_gpu_node")
        if row["gpu"] == "8"
    )
    machine = dict(sizes.most_common(1)[0][0])
    pods = [
        row
        for row in packing.rows("pod_list_default")
        if int(row["cpu_milli"]) <= int(machine["cpu"][:-1])
        and int(row["memory_mib"]) <= int(machine["memory"][:-2])
    ]
    for policy in POLICIES:
        whole, waits = _replayed(policy, [machine] * nodes, pods)
        waited = f"a mean of {statistics.mean(waits):,.0f} s"
        print(f"The trace on {nodes} nodes, {policy}: {whole:.2f} whole; pods of 8 wait {waited}")


def _replayed(policy, machines, pods):
    """Each pod comes at its own time, and once it is placed runs for as long as it did there."""
    core = Core(objects.device_class(), *packing.templates(pods), policy=policy)
    for index, machine in enumerate(machines):
        core.create(objects.node(f"node-{index}", **machine))
        core.create(packing.shareable(f"node-{index}", 8))
    due = [(int(pod["creation_time"]), True, index) for index, pod in enumerate(pods)]
    heapq.heapify(due)
    on, whole, waits = {}, [], []
    while due:
        now, is_arrival, index = heapq.heappop(due)
        if is_arrival:
            core.create(packing.manifest(index, pods[index]))
            whole.append(len(machines) - len(set(on.values())))
        else:
            core.delete("Pod", f"pod-{index}")
            on.pop(index, None)
        events = (event for record in core.records for event in record.events)
        for event in (each for each in events if isinstance(each, PodPlaced)):
            pod = pods[index := int(event.key.name.partition("-")[2])]
            born = int(pod["creation_time"])
            heapq.heappush(due, (now + int(pod["deletion_time"]) - born, False, index))
            on |= {index: event.node} if packing.demand(pod) else {}
            waits += [now - born] * (pod["num_gpu"] == "8")
        core.records.clear()
    return statistics.mean(whole), waits


def main(*names):
    for name in names or ("mixes", "trace"):
        {"mixes": mixes, "trace": trace}[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
