"""How much of a GPU fleet each policy allocates, on Alibaba's 2023 trace.

The method is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): shuffle the nodes
and the pods, add pods drawn at random until demand is 130% of capacity, and place them one by one.
Pods go through the ledger as any others do, so the policy knows nothing of those yet to come.

    python -m tests.bench.packing [POLICY [SEED...]]
"""

import csv
import gzip
import sys
import time
from random import Random
from statistics import mean

from tests.support import objects
from tests.support.core import Core
from tests.support.data import SHARED

TRACES = SHARED / "traces"
SEEDS = range(42, 52)


def rows(name):
    with gzip.open(TRACES / f"openb_{name}.csv.gz", "rt") as lines:
        return list(csv.DictReader(lines))


def resources(row):
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}


def demand(pod):
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def shareable(node, count):
    gpus = objects.gpus(node, count)
    for gpu in gpus["spec"]["devices"]:
        gpu |= {"allowMultipleAllocations": True, "capacity": {"milli": {"value": "1000"}}}
    return gpus


def templates(pods):
    for count, milli in sorted({(pod["num_gpu"], pod["gpu_milli"]) for pod in pods if demand(pod)}):
        template = objects.template(f"gpu-{count}-{milli}", int(count))
        (request,) = template["spec"]["spec"]["devices"]["requests"]
        request["exactly"]["capacity"] = {"requests": {"milli": milli}}
        yield template


def manifest(index, pod):
    template = f"gpu-{pod['num_gpu']}-{pod['gpu_milli']}" if demand(pod) else None
    return objects.pod(f"pod-{index}", template, requests=resources(pod))


def run(policy, seed):
    """The per cent allocated, and the pods refused before demand reached 90%."""
    rng = Random(seed)
    nodes, pods = rows("node_list_gpu_node"), rows("pod_list_default")
    rng.shuffle(nodes)
    rng.shuffle(pods)
    capacity = 1000 * sum(int(node["gpu"]) for node in nodes)
    listed, asked = pods.copy(), sum(map(demand, pods))
    while asked + demand(pod := rng.choice(listed)) <= capacity * 13 // 10:
        pods.append(pod)
        asked += demand(pod)

    core = Core(objects.device_class(), policy=policy)
    for index, node in enumerate(nodes):
        name = f"node-{index:04}"  # so that their order breaks ties
        core.create(objects.node(name, **resources(node)))
        core.create(shareable(name, int(node["gpu"])))
    for template in templates(pods):
        core.create(template)

    arrived = allocated = refused_early = 0
    ratios = []
    for index, pod in enumerate(pods):
        core.create(manifest(index, pod))
        core.records.clear()
        arrived += demand(pod)
        if core.node_of(f"pod-{index}"):
            allocated += demand(pod)
        else:
            refused_early += 10 * arrived < 9 * capacity
        if round(100 * arrived / capacity) == 130:
            ratios.append(100 * allocated / capacity)
    return mean(ratios), refused_early


def main(policy="pack", *seeds):
    if not TRACES.exists():
        print(f"Skipped: the trace is other people's data, and is not in {TRACES}")
        return
    results = []
    for seed in map(int, seeds or SEEDS):
        start = time.process_time()
        ratio, refused = run(policy, seed)
        results.append((ratio, refused, time.process_time() - start))
        print(f"{policy}, seed {seed}: " + _figures(*results[-1]))
    print(f"{policy}, mean:    " + _figures(*map(mean, zip(*results, strict=True))))


def _figures(ratio, refused, seconds):
    return f"{ratio:.2f}% allocated, {refused:.1f} refused before 90%, {seconds:.0f} s of CPU"


if __name__ == "__main__":
    main(*sys.argv[1:])
