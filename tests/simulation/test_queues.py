"""Random trees of queues, with jobs that come and go, and controllers that make victims anew."""

import itertools
import os
import random
from collections import Counter

import pytest

from moorage_ledger.replay.verify import Verifier
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State, evolve
from moorage_schemas.commands import Delete
from tests.simulation.queue_checker import QueueChecker
from tests.support import objects
from tests.support.queues import Teams, queue

SEEDS = range(3 * int(os.environ.get("MOORAGE_TEST_SEEDS", 4)))
STEPS = 70


def random_tree(rng):
    def terms():
        guaranteed, limit = rng.choice([None, None, 1, 2, 4, 6]), rng.choice([None] * 4 + [6, 9])
        rare = rng.choice([{}, {}, {}, {"minRunSeconds": 40}, {"maxPriority": 1}])
        return {"guaranteed": guaranteed, "limit": limit, "weight": rng.randint(1, 3), **rare}

    parents = []
    for name in "pq"[: rng.randrange(3)]:
        above = {"parent": "p"} if parents and rng.random() < 0.5 else {}
        parents.append(queue(name, namespaces=[], **terms(), **above))
    choices = [{}, *({"parent": each["metadata"]["name"]} for each in parents)]
    return parents + [
        queue(n, **terms(), **rng.choice(choices)) for n in "abcd"[: rng.randint(2, 4)]
    ]


class Story:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        queues, nodes = random_tree(rng), rng.randint(2, 4)
        self.cell = Teams(nodes, *queues, gpus=4, gang_patience=20)
        specs = {each["metadata"]["name"]: each["spec"] for each in queues}
        self.checker = QueueChecker({f"n{at}": 4 for at in range(nodes)}, specs)
        self.teams = ["default", *(name for name, spec in specs.items() if spec["namespaces"])]
        self.dated = rng.choice([0, 0.7, 1])
        self.numbers, self.jobs, self.read = itertools.count(), {}, len(self.cell.records)

    def submit(self, team, pods, gpus, spec):
        job, template = f"{team}-{next(self.numbers)}", self.cell.template(team, gpus)
        for at in range(pods):
            pod = objects.pod(job, template, namespace=team, **spec)
            if pods > 1:
                pod = objects.member(f"{job}-{at}", job, pods, template, namespace=team, **spec)
            pod["metadata"].setdefault("labels", {})["gpus"] = str(gpus)
            self.cell.create(pod, settle=False)
        self.jobs[job if pods == 1 else f"{job}-0"] = team, pods, gpus, spec

    def step(self):
        rng, jobs = self.rng, self.checker.jobs(placed=True) + self.checker.jobs(placed=False)
        if len(jobs) > rng.randint(6, 24):
            for pod in rng.choice(jobs):
                self.cell.submit(
                    Delete(self.cell.key("Pod", pod["metadata"]["name"])), settle=False
                )
        else:
            spec = {"priority": rng.choice([0, 0, 0, 1, 2])}
            if rng.random() < self.dated:
                spec["activeDeadlineSeconds"] = rng.choice([10, 30, 100, 300])
            self.submit(
                rng.choice(self.teams), rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 2, 4]), spec
            )
        self.come_to_rest(rng.choice([0, 0, 5, 25]))

    def come_to_rest(self, seconds):
        for _ in range(25):
            self.cell.wait(seconds)
            seconds, records, self.read = 2, self.cell.records[self.read :], len(self.cell.records)
            for pod in (pod for record in records for pod in self.checker.step(record)):
                if job := self.jobs.pop(pod["metadata"]["name"], None):
                    self.submit(*job)
            if not any(each.key.kind == "Pod" for record in records for each in record.events):
                self.checker.time = self.cell.time / 1000
                self.checker.at_rest()
                return
        pytest.fail("the evictions do not end")


def run(seed):
    story = Story(seed)
    for _ in range(STEPS):
        story.step()
    return story


def test_shares_limits_and_promises_hold_over_random_trees():
    seen = sum((run(seed).checker.seen for seed in SEEDS), Counter())
    assert set(seen) == {"reclaims", "preemptions", "promises kept", "backfills"}


@pytest.mark.parametrize("seed", range(3))
def test_a_cell_that_starts_from_a_snapshot_decides_the_same(seed):
    records, state = run(seed).cell.records, State()
    for record in records[: len(records) // 2]:
        evolve(state, record)
    head, entries = snapshot.capture(state)
    state = snapshot.resume(head)
    for entry in reversed(entries):
        snapshot.restore(state, snapshot.saved(entry))
    verifier = Verifier(state)
    for record in records[len(records) // 2 :]:
        verifier.step(record)
    assert verifier.decisions > 100
