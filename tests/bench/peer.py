"""kube-scheduler with its own allocator, and then with Moorage's, on the same backlogs.

    python -m tests.bench.peer [--pods N] [--seconds S] [--claim-api] [CASE...]

A case is NODES:FLEET or NODES:FLEET:WORKLOAD, such as 500:empty, 5000:full:aligned or 500:mixed.
Nodes have one slice each in the fleets `empty` and `full`, and two in `two-slice` and `mixed`.

Neither scheduler has a client limit. The peer samples nodes, as it does by default. Moorage is
the extender, the allocator and Kafka, none of which runs while the peer is measured. claim-api and
Postgres take no part in a bind, and run only with `--claim-api`. A backlog is mirrored before the
clock starts, as the peer's is listed. But the allocator leads only once kube-scheduler is ready, or
it would have assigned every pod by then.
"""

import argparse
import asyncio
import tempfile
import uuid
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaProducer

from moorage_ledger.scheduling.cluster_terms import IDENTITY
from moorage_scheduler_extender.trim import trim
from moorage_schemas.cluster import TERMS, Terms
from moorage_schemas.commands import Command, Mirror
from moorage_service.clock import now
from tests.bench import _fleets
from tests.bench._drain import Drained, backlog, drain, load
from tests.bench._usage import child_with, cpu_seconds
from tests.infra import servers
from tests.infra.cluster import Cluster, Kube
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until

CASES = ("500:empty", "5000:empty", "5000:full", "5000:two-slice", "500:mixed", "5000:mixed")
PODS = 500
SECONDS = 15

_FLEETS = dict.fromkeys(("empty", "full", "two-slice"), _fleets.WORKLOADS) | {"mixed": ("mixed",)}
_CONTROLLERS = ("resourceclaim-controller", "garbage-collector-controller")


class Trial(NamedTuple):
    nodes: int
    fleet: str
    workload: str

    def case(self, pods):
        if self.fleet == "mixed":
            return _fleets.mixed(self.nodes, pods)
        case = _fleets.uniform(self.nodes, self.workload, pods, self.fleet == "full")
        return case if self.fleet == "two-slice" else _fleets.in_one_slice(case)


class Comparison(NamedTuple):
    trial: Trial
    version: str  # of Kubernetes
    peer: Drained
    moorage: Drained

    @property
    def ratio(self):
        return self.moorage.rate / self.peer.rate


def main(cases=CASES, pods=PODS, seconds=SECONDS, claim_api=False):
    """Prints each comparison as it is made, and gives them all."""
    comparisons = []
    for each in compare(cases, pods, seconds, claim_api):
        _print(each)
        comparisons.append(each)
    return comparisons


def compare(cases=CASES, pods=PODS, seconds=SECONDS, claim_api=False):
    trials = [trial for text in cases for trial in _trials(text)]
    fleets = [
        {trial: trial.case(pods) for trial in alike}
        for _, alike in groupby(trials, lambda trial: (trial.nodes, trial.fleet))
    ]
    while fleets:
        with ControlPlane() as plane:
            kube, loaded = Kube(plane), {}
            plane.start_controller_manager(_CONTROLLERS)
            # A fleet that only adds to the last is built on it.
            while fleets and loaded.items() <= (wanted := _objects(fleets[0])).items():
                load(kube, [each for key, each in wanted.items() if key not in loaded])
                loaded = wanted
                yield from _on_one_fleet(plane, kube, fleets.pop(0), seconds, claim_api)


def _on_one_fleet(plane, kube, cases, seconds, claim_api):
    version = kube.call("GET", "/version")["gitVersion"]
    shared = {
        "kube-apiserver": plane.apiserver,
        "etcd": plane.etcd,
        "kube-controller-manager": plane.controller_manager,
    }

    def drained(case, profile, start_scheduler, processes):
        with backlog(kube, case, profile):
            _wait_until_quiet(processes.values())
            return drain(kube, case, start_scheduler, processes, seconds)

    peers = [drained(c, "default-scheduler", plane.start_scheduler, shared) for c in cases.values()]
    with _moorage(plane, claim_api) as (cluster, own):
        for (trial, case), peer in zip(cases.items(), peers, strict=True):
            _lead(cluster, None)
            ours = drained(case, "moorage", partial(_start_together, cluster), shared | own)
            yield Comparison(trial, version, peer, ours)


def _start_together(cluster):
    scheduler = cluster.start_scheduler()
    _lead(cluster, Terms())
    return scheduler


def _lead(cluster, terms):
    """States the terms in the extender's name, or with None takes them back."""
    namespace = trim("Namespace", cluster.kube.get("Namespace", IDENTITY.name))
    notes = {TERMS: msgspec.json.encode(terms).decode()} if terms else {}
    namespace["metadata"]["annotations"] = notes
    action = Mirror(IDENTITY, msgspec.Raw(msgspec.json.encode(namespace)))
    command = msgspec.json.encode(Command(uuid.uuid4().hex, "benchmark", now(), action))

    async def send():
        producer = AIOKafkaProducer(bootstrap_servers=cluster.cell.kafka)
        async with producer:
            await producer.send_and_wait(f"moorage.{cluster.cell.name}.commands", command)

    asyncio.run(send())


@contextmanager
def _moorage(plane, claim_api):
    with (
        servers.kafka() as kafka,
        servers.postgres() if claim_api else nullcontext() as postgres,
        tempfile.TemporaryDirectory() as folder,
        Cluster(plane, folder, kafka, postgres, proxied=False) as cluster,
    ):
        processes = {"extender": cluster.extender, "allocator": cluster.allocator}
        broker = child_with("kafka.Kafka")  # not found if it is in a container
        yield cluster, processes | ({"Kafka": broker} if broker else {})


def _wait_until_quiet(processes):
    """So that no drain pays for the making of its backlog."""
    readings = []

    def is_quiet():
        readings.append(sum(map(cpu_seconds, processes)))
        return len(readings) > 10 and readings[-1] - readings[-11] < 0.1

    until(is_quiet, "the processes to be idle", 120)


def _objects(cases):
    manifests = (each for case in cases.values() for each in (*case.fleet, *case.templates))
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests}


def _trials(text):
    nodes, fleet, *chosen = [*text.split(":"), ""] if ":" not in text else text.split(":")
    if not (nodes.isdecimal() and int(nodes) >= 10 and fleet in _FLEETS):
        raise SystemExit(f"{text}: a case is NODES:FLEET, with 10 nodes or more, of {[*_FLEETS]}")
    if not set(chosen) <= set(_FLEETS[fleet]):
        raise SystemExit(f"{text}: the workloads of that fleet are {', '.join(_FLEETS[fleet])}")
    return [Trial(int(nodes), fleet, workload) for workload in chosen or _FLEETS[fleet]]


def _print(comparison):
    nodes, fleet, workload = comparison.trial
    what = fleet if fleet == workload else f"{fleet}, {workload}"
    print(f"{nodes:,} nodes, {what}: {comparison.ratio:.2f} times the peer")
    sides = {f"kube-scheduler {comparison.version}": comparison.peer, "Moorage": comparison.moorage}
    for name, side in sides.items():
        spent = ", ".join(f"{process} {ms:.1f}" for process, ms in side.cpu_ms.items())
        peaks = side.peak_mebibytes
        held = (
            f"{p} {peaks[p]:.0f}" for p in ("kube-scheduler", "allocator", "extender") if p in peaks
        )
        print(f"  {name}: {side.rate:.1f} pods a second ({side.pods} in {side.seconds:.1f} s)")
        print(f"    CPU ms a pod: {spent}")
        print(f"    Peak MiB: {', '.join(held)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--pods", type=int, default=PODS, help="in each backlog")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="after which a drain ends")
    parser.add_argument("--claim-api", action="store_true", help="run it and Postgres too")
    main(**vars(parser.parse_args()))
