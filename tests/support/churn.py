"""Pods that come and go on nodes of 8 GPUs and 8 NICs, in two NUMA nodes and four PCIe roots."""

import heapq
import random
import statistics
from typing import NamedTuple

from moorage_schemas.events import PodPlaced
from tests.support import objects
from tests.support.core import Core

LIFE = 3600  # seconds, on average


class Outcome(NamedTuple):
    whole_nodes: float  # on average, once the fleet has filled
    large_waits: list  # of the pods of 8 GPUs, in seconds
    aligned: set  # the levels that smaller pods reached


def _slice(node, kind):
    manifest = objects.gpus(node, 8)
    manifest["metadata"]["name"] = f"{node}-{kind}"
    manifest["spec"]["driver"] = f"{kind}.example.com"
    for at, device in enumerate(manifest["spec"]["devices"]):
        root = {"string": f"pci0000:{at // 2}0"}
        device["attributes"] = {
            "numaNode": {"int": at // 4},
            "resource.kubernetes.io/pcieRoot": root,
        }
    return manifest


def _template(gpus, nics):
    manifest = objects.template(f"g{gpus}n{nics}", gpus)
    if nics:
        request = {"name": "nic", "exactly": {"deviceClassName": "nic", "count": nics}}
        manifest["spec"]["spec"]["devices"]["requests"].append(request)
    return manifest


def run(policy, seed, nodes, load, sizes, arrivals, ceiling=None):
    """Three pods in four take a NIC for each two GPUs. Lives and arrivals are exponential.

    A pod that would bring the use of GPUs above the `ceiling` does not come.
    """
    rng, selector = (
        random.Random(seed),
        {"cel": {"expression": 'device.driver == "nic.example.com"'}},
    )
    nics = objects.manifest("DeviceClass", "nic", spec={"selectors": [selector]})
    templates = (_template(size, n) for size in set(sizes) for n in (0, -(-size // 2)))
    core = Core(objects.device_class(), nics, *templates, policy=policy)
    for name in (f"node-{index:03}" for index in range(nodes)):
        for each in objects.node(name, cpu="128"), _slice(name, "gpu"), _slice(name, "nic"):
            core.create(each)
    pods, due, now = {}, [], 0
    for name in (f"pod-{index}" for index in range(arrivals)):
        now += rng.expovariate(load * 8 * nodes / statistics.mean(sizes) / LIFE)
        pods[name] = now, rng.choice(sizes), rng.random() < 0.75, rng.expovariate(1 / LIFE)
        due.append((now, name, True))
    on, whole, waits, aligned, end = {}, [], [], set(), now
    while due and due[0][0] <= end:
        now, name, is_arrival = heapq.heappop(due)
        if is_arrival:
            _, size, has_nics, _ = pods[name]
            if ceiling and size + sum(pods[each][1] for each in on) > ceiling * 8 * nodes:
                continue
            template = f"g{size}n{has_nics * -(-size // 2)}"
            core.create(objects.pod(name, template, requests={"cpu": str(8 * size)}))
            whole += [nodes - len(set(on.values()))] * (now > 3 * LIFE)
        else:
            core.delete("Pod", name)
            del on[name]
        events = (event for record in core.records for event in record.events)
        for event in (each for each in events if isinstance(each, PodPlaced)):
            born, size, _, life = pods[event.key.name]
            heapq.heappush(due, (now + life, event.key.name, False))
            on[event.key.name] = event.node
            waits += [now - born] * (size == 8)
            aligned |= {event.aligned} if size < 8 else set()
        core.records.clear()
    waits += (
        end - born for name, (born, size, *_) in pods.items() if size == 8 and _waits(core, name)
    )
    return Outcome(statistics.mean(whole), waits, aligned)


def _waits(core, name):
    return core.get("Pod", name) and not core.node_of(name)
