"""The pure core: `decide` and `evolve`, with all follow-ups and no I/O.

python -m tests.bench.core [CASE…]
"""

import gc
import itertools
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import msgspec

from moorage_ledger.cell import Cell
from moorage_ledger.state.state import State
from moorage_objects.admission import admit
from moorage_schemas.commands import Command, Configure, Create, Delete, Load, Settings
from moorage_schemas.events import ClaimAllocated, Deleted, PodPlaced, Record
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key
from moorage_service.lifecycle import tune_collector
from tests.bench import _fleets
from tests.bench._usage import resident_mebibytes
from tests.support import objects
from tests.support.core import START

NODES, PODS, WAITING, GANG = 5000, 10_000, 10_000, 512
LIVES = 1_000_000


class Bench:
    """Its clock moves a millisecond with each command."""

    def __init__(self, case):
        self.cell, self.case, self.records = Cell(State()), case, []
        self._time = itertools.count(START)
        self.give(Configure(Settings()))
        for manifest in case.fleet + case.templates:
            self.give(command(Load, manifest), settle=False)
        self.settle()
        self.records.clear()

    def give(self, action, settle=True):
        now = next(self._time)
        outcome = self.cell.submit(Command(f"command-{now}", "bench", now, action), now)
        assert isinstance(outcome, Record), outcome
        self.records.append(outcome)
        if settle:
            self.settle()

    def settle(self):
        self.records += self.cell.settle(next(self._time))

    def checked(self):
        """The number of placements since the fleet was loaded."""
        checker, claims = _fleets.Checker(self.case.fleet), {}
        for event in (event for record in self.records for event in record.events):
            document = msgspec.json.decode(event.object)
            if isinstance(event, ClaimAllocated):
                claims[event.key.name] = document
            elif isinstance(event, PodPlaced):
                made = document["status"]["resourceClaimStatuses"]
                checker.placed(document, [claims[each["resourceClaimName"]] for each in made])
            elif isinstance(event, Deleted) and event.key.kind == "Pod":
                checker.left(event.key.name)
        return checker.count


def command(kind, manifest):
    version = manifest["apiVersion"].rpartition("/")[2]
    admitted = admit(manifest, KINDS[manifest["kind"]], version, "default", from_file=kind is Load)
    return kind(admitted.key, msgspec.Raw(msgspec.json.encode(admitted.document)))


def timed(work):
    gc.collect()
    started = time.process_time()
    work()
    return time.process_time() - started


def drain(case):
    """As the peer is measured: the pods exist, and nothing has been solved yet."""
    bench = Bench(case)
    for pod in case.pods:
        bench.give(command(Create, pod), settle=False)
    seconds = timed(bench.settle)
    assert bench.checked() == len(case.pods)
    return len(case.pods) / seconds


def stream(case, waiting=()):
    """Pods are created and placed, and others deleted. The rate of all, and of the later half."""
    bench, steps = Bench(case), []
    for pod in waiting:
        bench.give(command(Create, pod))
    assert len(bench.cell.state.causes) == len(waiting)
    for pod in case.pods:
        leaving = case.leaving.get(pod["metadata"]["name"])
        deletions = [Delete(Key("Pod", "default", leaving))] if leaving else []
        steps.append([command(Create, pod), *deletions])
    half = len(steps) // 2
    parts = steps[:half], steps[half:]
    seconds = [timed(lambda p=part: [bench.give(a) for step in p for a in step]) for part in parts]
    assert bench.checked() == len(case.pods)
    return len(steps) / sum(seconds), len(parts[1]) / seconds[1]


def hopeless(count):
    """Pods of the mixed workload's shapes, each too large for any node in GPUs, CPUs or memory."""
    pods = _fleets.mixed(0, count, seed=2).pods
    for index, pod in enumerate(pods):
        pod["metadata"]["name"] = f"waiting-{index}"
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        if index % 3:
            requests |= ({"cpu": "200"}, {"memory": "2Ti"})[index % 3 - 1]
        else:
            pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] = "nine"
    return pods


def uniform():
    for workload in _fleets.WORKLOADS:
        draining = drain(_fleets.uniform(NODES, workload, PODS))
        with_creating, _ = stream(_fleets.uniform(NODES, workload, PODS))
        rates = f"{draining:,.0f} placements a second, {with_creating:,.0f} with creating"
        print(f"{NODES:,} empty nodes, {workload}: {rates}")


def mixed():
    overall, later = stream(_fleets.mixed(NODES, PODS))
    rates = f"{overall:,.0f} placements a second, {later:,.0f} in the second half"
    print(f"{NODES:,} unequal nodes, mixed, with creating and deleting: {rates}")


def zoned():
    """Every node has a kubelet with two NUMA zones. It pins only pods whose limits are set."""
    for is_pinned, pods in ((False, PODS), (True, PODS)):
        case = _fleets.mixed(NODES, pods)
        nodes = [each for each in case.fleet if each["kind"] == "Node"]
        case.fleet[:0] = map(_fleets.topology, nodes)
        for pod in case.pods if is_pinned else ():
            resources = pod["spec"]["containers"][0]["resources"]
            resources["limits"] = resources["requests"]
        rates = "{:,.1f} placements a second, {:,.1f} in the second half".format(*stream(case))
        print(f"Mixed, on nodes with zones, {'pinned' if is_pinned else 'not pinned'}: {rates}")


def links():
    """The same fleet with and without links. Each PCIe root is then a switch too."""
    seconds = {}
    for shape in ("none", *_fleets.LINK_SHAPES):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # so that all start cold
            overall, later = pool.submit(_stream_with_links, shape, NODES, PODS).result()
        seconds[shape] = 1 / overall
        rates = f"{overall:,.0f} placements a second, {later:,.0f} in the second half"
        cost = f"{seconds[shape] / seconds['none']:.2f} times the cost"
        print(f"Mixed, on {NODES:,} nodes whose links are {shape}: {rates}; {cost}", flush=True)


def _stream_with_links(shape, nodes, pods):
    tune_collector()
    case = _fleets.mixed(nodes, pods)
    case.fleet[:0] = _fleets.wired(case.fleet, shape)
    return stream(case)


def scaling():
    small = stream(_fleets.mixed(NODES // 10, PODS))[1]
    case = _fleets.mixed(NODES, PODS)
    case.templates.append(objects.template("nine", 9))
    large = stream(case, hopeless(WAITING))[1]
    costs = f"{1000 / small:.2f} ms on {NODES // 10} nodes, {1000 / large:.2f} ms on {NODES:,}"
    print(f"A mixed placement: {costs} with {WAITING:,} waiting, or {small / large:.1f} times")


def wide():
    """A placement on ten times the nodes, with creating and deleting."""
    workloads = {
        "aligned": lambda nodes: _fleets.uniform(nodes, "aligned", PODS),
        "mixed": lambda nodes: _fleets.mixed(nodes, PODS),
    }
    for name, case_for in workloads.items():
        small, large = (stream(case_for(nodes)) for nodes in (NODES, 10 * NODES))
        costs = f"{small[0] / large[0]:.2f} times, {small[1] / large[1]:.2f} in the second half"
        print(f"A placement on {10 * NODES:,} nodes against {NODES:,}, {name}: {costs}", flush=True)


def gang():
    """From the last member's creation until all are placed: with cold caches, then another gang."""
    for require in (None, "example.com/hall"):
        case = _fleets.uniform(NODES, "one-gpu", 0)
        case.templates.append(objects.template("eight", 8))
        for index, node in enumerate(each for each in case.fleet if each["kind"] == "Node"):
            node["metadata"]["labels"]["example.com/hall"] = f"hall-{index % 2}"
        case.fleet.extend(_fleets.half_filling(NODES))
        bench = Bench(case)
        first, second = (_seconds_for_gang(bench, name, require) for name in ("first", "second"))
        assert bench.checked() == 2 * GANG
        where = "in one of two halls" if require else "anywhere"
        print(f"A gang of {GANG} {where}: {first:.2f} s, and the next {second:.2f} s", flush=True)


def _seconds_for_gang(bench, name, require):
    spec = {"require": require, "requests": {"cpu": "64", "memory": "512Gi"}}
    pods = (objects.member(f"{name}-{i}", name, GANG, "eight", **spec) for i in range(GANG))
    *others, last = (command(Create, each) for each in pods)
    for each in others:
        bench.give(each)
    return timed(lambda: bench.give(last))


def lives():
    """Whether anything is left behind. The fleet is small, so that a leak would stand out."""
    bench, choose = Bench(_fleets.uniform(NODES // 10, "one-gpu", 0)), random.Random(1)
    model, living = bytes(command(Create, _fleets.pod("unnamed", "one-gpu")).object), []
    for number in range(1, LIVES + 1):
        living.append(key := Key("Pod", "default", f"pod-{number}"))
        bench.give(Create(key, msgspec.Raw(model.replace(b"unnamed", key.name.encode()))))
        assert isinstance(bench.records[-1].events[-1], PodPlaced)
        if len(living) > 7 * NODES // 10:
            bench.give(Delete(living.pop(choose.randrange(len(living)))))
        bench.records.clear()
        if number % (LIVES // 10) == 0:
            print(f"After {number:,} lives: {resident_mebibytes():.0f} MiB", flush=True)


CASES = {each.__name__: each for each in (uniform, mixed, scaling, gang, wide, zoned, links, lives)}
_ON_REQUEST = ("wide", "zoned", "links", "lives")  # they take minutes


def main(*names):
    tune_collector()
    for name in names or [each for each in CASES if each not in _ON_REQUEST]:
        CASES[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
