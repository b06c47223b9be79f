"""What 1,000 queues cost, and what backfill gains.

python -m tests.bench.queues [cost] [backfill]
"""

import heapq
import random
import statistics
import sys
from types import SimpleNamespace
from unittest.mock import patch

from moorage_ledger.scheduling import nominations
from moorage_schemas.commands import Create, Delete
from moorage_schemas.events import PodPlaced
from moorage_service.lifecycle import tune_collector
from moorage_solver.placer.placer import NO_WAIVER
from tests.bench.core import Bench, command, timed
from tests.support import objects
from tests.support.queues import Teams, queue

NODES, QUEUES, WAITING, ENDS = 5000, 1000, 10_000, 3000
HOUR = 3600


def cost():
    """Unlike pods leave gaps that are lent and taken back, and each such eviction is a search."""
    for sizes in (4,), (1, 2, 4, 8, 8):
        without, with_queues = _cost(sizes, has_queues=False), _cost(sizes, has_queues=True)
        times = f"{with_queues / without:.2f} times as much with {QUEUES:,} queues"
        print(f"With pods of {sorted(set(sizes))} GPUs, a placement costs {times}", flush=True)


def _cost(sizes, *, has_queues):
    """The fleet is full. Each step ends a running pod, and its team submits another."""
    rng, teams = random.Random(1), [f"t{number}" for number in range(QUEUES)]
    fleet = [objects.device_class()]
    for name in (f"node-{index}" for index in range(NODES)):
        fleet += objects.node(name, cpu="96"), objects.gpus(name, 8)
    fleet += (objects.template(f"g{size}", size, team) for team in teams for size in set(sizes))
    if has_queues:
        fleet += (queue(f"p{number}", namespaces=[]) for number in range(20))
        terms = {"guaranteed": 16, "limit": 200}
        fleet += (queue(t, **terms, parent=f"p{at % 20}") for at, t in enumerate(teams[20:]))
    bench, numbers = Bench(SimpleNamespace(fleet=fleet, templates=[])), iter(range(10**9))
    state = bench.cell.state

    def pod(team):
        template = f"g{rng.choice(sizes)}"
        manifest = objects.pod(f"p{next(numbers)}", template, namespace=team, requests={"cpu": "4"})
        return command(Create, manifest)

    while len(state.causes) < WAITING:
        for team in teams:
            bench.give(pod(team))
    running = list(state.fleet.placed_pods.pods)
    rng.shuffle(running)
    steps = [(key, pod(key.namespace)) for key in running[:ENDS]]
    bench.records.clear()

    def work():
        for key, create in steps:
            if key in state.objects:
                bench.give(Delete(key))
                bench.give(create)

    seconds = timed(work)
    events = [event for record in bench.records for event in record.events]
    placed = sum(isinstance(each, PodPlaced) for each in events)
    evicted = sum(getattr(each, "reason", "") == "Preempted" for each in events)
    what = f"{placed:,} placements, {evicted:,} evictions, {len(state.causes):,} waiting"
    print(f"{'With' if has_queues else 'Without'} queues: {1000 * seconds / placed:.2f} ms; {what}")
    return seconds / placed


def backfill():
    with patch.object(nominations, "waiver", lambda *_: NO_WAIVER):
        _mix("Without backfill")
    _mix("With backfill")


def _arrivals(rng, hours):
    """Yield the time, the team, the pods, the GPUs of each and the deadline of each job."""
    for start in range(0, hours * HOUR, 4 * HOUR):
        yield start + rng.randrange(HOUR), "large", rng.randint(8, 14), 8, rng.randint(1, 3) * HOUR
    for start in range(0, hours * HOUR, 90):
        yield start, "short", 1, rng.choice([1, 1, 2, 4]), rng.choice([10, 20, 30, 60, 240]) * 60


def _mix(what, nodes=16, hours=48):
    """Jobs ask for more than there is, and run for 50 to 100% of their deadlines."""
    rng, cell = random.Random(1), Teams(nodes)
    due = [(job[0], number, job[1:]) for number, job in enumerate(_arrivals(rng, hours))]
    heapq.heapify(due)
    jobs, waits, used, now = {}, [], 0, 0
    while due[0][0] < hours * HOUR:
        then, number, job = heapq.heappop(due)
        cell.wait(then - now)
        now = then
        if job:
            team, pods, gpus, deadline = job
            spec = {"gpus": gpus, "activeDeadlineSeconds": deadline}
            names = (
                cell.ask_gang(team, f"g{number}", pods, **spec)
                if pods > 1
                else cell.ask(team, **spec)
            )
            lasts = int(deadline * random.Random(number).uniform(0.5, 1))
            jobs[names[0]] = jobs[number] = number, names, gpus, lasts, now
        else:
            for name in jobs[number][1]:
                cell.delete("Pod", name)
        for record in cell.records:
            for event in record.events:
                if isinstance(event, PodPlaced) and event.key.name in jobs:
                    number, names, gpus, lasts, born = jobs[event.key.name]
                    heapq.heappush(due, (now + lasts, number, ()))
                    used += len(names) * gpus * min(lasts, hours * HOUR - now)
                    waits += [(now - born) / 60] * (len(names) > 1)
        cell.records.clear()
    use = f"{used / (8 * nodes * hours * HOUR):.1%} of the GPUs in use"
    waited = f"a mean of {statistics.mean(waits):.0f} minutes, and at most {max(waits):.0f}"
    print(f"{what}: {use}; {len(waits)} of {hours // 4} gangs started, after {waited}")


def main(*names):
    tune_collector()
    for name in names or ("cost", "backfill"):
        {"cost": cost, "backfill": backfill}[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
