"""Where pods end up, with and without Moorage, as they come and go on a real control plane.

python -m tests.bench.placement [SEED…]

Each scheduler gets the same arrivals, in real time, on a control plane of its own. A pod runs from
its Binding until its life is over. No claim has a constraint, and no pod has a priority.
"""

import json
import queue
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from heapq import heappop, heappush
from typing import NamedTuple

from tests.bench import _fleets
from tests.bench._drain import load, watching
from tests.infra import servers
from tests.infra.cluster import Cluster, Kube, path_of
from tests.infra.control_plane import ControlPlane

NODES, LOAD = 32, 0.75
SIZES = (1,) * 8 + (2,) * 6 + (4,) * 4 + (8,)  # in GPUs
LIFE, WARM_UP, SECONDS = 15, 30, 100  # the mean life, the time that is not counted, and all

_PODS = path_of("Pod", _fleets.NAMESPACE)
_CONTROLLERS = ("resourceclaim-controller", "garbage-collector-controller")
# What an operator who wants whole nodes sets. A pod's CPUs go with its GPUs, so it packs those too.
_PACKING = {
    "schedulerName": "default-scheduler",
    "pluginConfig": [
        {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    ],
}


class Job(NamedTuple):
    arrival: float
    gpus: int
    life: float


def arrivals(seed):
    """Jobs by name. The times between them and their lives are exponential."""
    chance, jobs, now = random.Random(seed), {}, 0
    rate = LOAD * 8 * NODES / statistics.mean(SIZES) / LIFE
    while (now := now + chance.expovariate(rate)) < SECONDS:
        jobs[f"pod-{len(jobs):05}"] = Job(now, chance.choice(SIZES), chance.expovariate(1 / LIFE))
    return jobs


def stock(plane, _):
    plane.start_scheduler()
    return "default-scheduler"


def most_allocated(plane, _):
    config = plane.folder / "packing.json"
    config.write_text(json.dumps({"profiles": [_PACKING]}))
    plane.start_scheduler(config)
    return "default-scheduler"


def moorage(plane, stack):
    kafka = stack.enter_context(servers.kafka())
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    stack.enter_context(Cluster(plane, folder, kafka, None, proxied=False)).start_scheduler()
    return "moorage"


class Run:
    """One scheduler's pass over the jobs, and what was seen of it after the warm-up."""

    def __init__(self, kube, fleet, jobs, profile):
        self._kube, self._jobs, self._profile = kube, jobs, profile
        self._checker = _fleets.Checker(fleet)
        self._running = {}  # name: node
        self._due = [(job.arrival, name) for name, job in jobs.items()]
        self._started = {}  # name: when
        self._aligned, self._whole, self._used = Counter(), [], []

    def play(self):
        bindings, zero = queue.SimpleQueue(), time.monotonic()
        bound = f"{_PODS}?watch=true&resourceVersion=0&fieldSelector=spec.nodeName!%3D"

        def clock():
            return time.monotonic() - zero

        with watching(self._kube, bound, lambda line: bindings.put((clock(), line))):
            while clock() < SECONDS:
                next_due = self._due[0][0] if self._due else SECONDS
                try:
                    seen, line = bindings.get(timeout=max(0, min(next_due, SECONDS) - clock()))
                except queue.Empty:
                    self._do_what_is_due(clock())
                    continue
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                if event["type"] == "ADDED":
                    self._start(event["object"], seen)

    def _do_what_is_due(self, now):
        if self._due and self._due[0][0] <= now:
            _, name = heappop(self._due)
            if name in self._running:
                self._leave(name)
            else:
                self._arrive(name)

    def _arrive(self, name):
        job = self._jobs[name]
        pod = _fleets.pod(name, f"gpus-{job.gpus}", str(15 * job.gpus), f"{120 * job.gpus}Gi")
        pod["spec"]["schedulerName"] = self._profile
        self._kube.create(pod)
        if job.arrival > WARM_UP:  # random arrivals see the average over time
            self._whole.append(NODES - len(set(self._running.values())))
            self._used.append(sum(self._jobs[other].gpus for other in self._running))

    def _start(self, pod, now):
        name = pod["metadata"]["name"]
        [made] = pod["status"]["resourceClaimStatuses"]
        self._checker.placed(pod, [self._kube.get("ResourceClaim", made["resourceClaimName"])])
        job = self._jobs[name]
        self._running[name], self._started[name] = pod["spec"]["nodeName"], now
        heappush(self._due, (now + job.life, name))
        if job.arrival > WARM_UP and 1 < job.gpus < 8:
            self._aligned[len(self._checker.numa_nodes_of(name)) == 1] += 1

    def _leave(self, name):
        self._checker.left(name)
        del self._running[name]
        self._kube.delete("Pod", name)

    def summary(self):
        """A pod that never started counts as waiting until the end."""
        counted = {name: job for name, job in self._jobs.items() if job.arrival > WARM_UP}
        waits = {name: self._started.get(name, SECONDS) - j.arrival for name, j in counted.items()}
        large = [name for name, job in counted.items() if job.gpus == 8]
        return (
            f"{self._aligned[True]} of {self._aligned.total()} pods aligned; "
            f"{statistics.mean(self._whole):.1f} whole nodes free; "
            f"{statistics.mean(self._used) / (8 * NODES):.0%} of GPUs in use; "
            f"pods of 8 wait {statistics.mean(waits[name] for name in large):.1f} s, "
            f"and {sum(name in self._started for name in large)} of {len(large)} start; "
            f"others wait {statistics.mean(waits[n] for n in counted.keys() - large):.1f} s"
        )


def main(*seeds):
    fleet = _fleets.fleet(NODES)
    for seed in map(int, seeds or (1, 2, 3)):
        for start in (stock, most_allocated, moorage):
            with ControlPlane() as plane, ExitStack() as stack:
                load(kube := Kube(plane), [*fleet, *map(_fleets.unconstrained, set(SIZES))])
                plane.start_controller_manager(_CONTROLLERS)
                run = Run(kube, fleet, arrivals(seed), start(plane, stack))
                run.play()
                print(f"Seed {seed}, {start.__name__}: {run.summary()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
