"""Judges a cell with queues from the documents in its ledger. It uses no code of Moorage.

Every pod takes whole GPUs of one node, and says how many in its label `gpus`. Its namespace is the
name of its queue. A job is a gang, or a pod alone.
"""

import json
from collections import Counter
from datetime import datetime
from fractions import Fraction
from itertools import combinations
from math import inf

GPUS = "gpu.deviceclass.resource.k8s.io/devices"


def gpus(pod):
    return int(pod["metadata"]["labels"]["gpus"])


def size(job):
    return sum(map(gpus, job))


def team(job):
    return job[0]["metadata"]["namespace"]


def scheduled(pod):
    found = (c for c in pod["status"].get("conditions", ()) if c["type"] == "PodScheduled")
    return next(found, {})


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def fill(total, claims):
    """Divide a total by weight among claims, each of which is what it wants and its weight."""
    parts, rest = dict.fromkeys(claims, 0), {n for n, (wants, by) in claims.items() if wants and by}
    while rest:
        level = Fraction(total) / sum(claims[name][1] for name in rest)
        done = {name for name in rest if claims[name][0] <= level * claims[name][1]}
        parts |= {name: min(claims[name][0], level * claims[name][1]) for name in rest}
        total, rest = total - sum(parts[name] for name in done), rest - done if done else set()
    return parts


class QueueChecker:
    def __init__(self, nodes, queues):
        """`nodes` has the GPUs of each, and `queues` the spec of each."""
        self.nodes, self.queues, self.pods, self.time = nodes, queues, {}, 0
        self.promises, self.seen = {}, Counter()

    def path(self, name):
        parent = self.queues.get(name, {}).get("parent")
        return [name, *self.path(parent)] if parent else [name]

    def stated(self, name, field):
        text = self.queues.get(name, {}).get(field, {}).get(GPUS)
        return None if text is None else int(text)

    def children(self, parent):
        names = {"default", *self.queues}
        return sorted(n for n in names if self.queues.get(n, {}).get("parent") == parent)

    def jobs(self, *, placed):
        found = {}
        for name, pod in sorted(self.pods.items()):
            if ("nodeName" in pod["spec"]) == placed:
                found.setdefault(
                    pod["metadata"]["labels"].get("moorage.dev/gang", name), []
                ).append(pod)
        return list(found.values())

    def below(self, name):
        return [p for p in self.pods.values() if name in self.path(p["metadata"]["namespace"])]

    def used(self, name):
        return size(pod for pod in self.below(name) if "nodeName" in pod["spec"])

    def taken(self, name, job):
        """What a queue would have with a job, and with those for which nodes are held."""
        held = (
            p for p in self.below(name) if p["status"].get("nominatedNodeName") and p not in job
        )
        return self.used(name) + size(held) + size(job)

    def wants(self, name):
        children, limit = self.children(name), self.stated(name, "limit")
        wanted = sum(map(self.wants, children)) if children else size(self.below(name))
        return min(wanted, inf if limit is None else limit)

    def guarantee(self, name):
        """Return the guarantee as stated or inherited, and how much of it is wanted."""
        if (stated := self.stated(name, "guaranteed")) is not None:
            return stated, min(stated, self.wants(name))
        below = [self.guarantee(child) for child in self.children(name)]
        return sum(g for g, _ in below), min(self.wants(name), sum(w for _, w in below))

    def shares(self, parent=None, total=None):
        """Return each queue's share in whole GPUs, and how much of its guarantee it can have."""
        total, names = sum(self.nodes.values()) if total is None else total, self.children(parent)
        first = fill(total, {name: self.guarantee(name)[::-1] for name in names})
        weights = {name: self.queues.get(name, {}).get("weight", 1) for name in names}
        more = {name: (self.wants(name) - self.guarantee(name)[1], weights[name]) for name in names}
        second, found = fill(total - sum(first.values()), more), {}
        for name in names:
            found[name] = int(first[name] + second[name]), first[name]
            found |= self.shares(name, first[name] + second[name])
        return found

    def fits(self, job, victims=(), *, closed=()):
        """Tell whether a job of like pods has room within its limits, without the victims."""
        gone = [pod for each in victims for pod in each]
        free = Counter({name: count for name, count in self.nodes.items() if name not in closed})
        for pod in (p for p in self.pods.values() if "nodeName" in p["spec"] and p not in gone):
            free[pod["spec"]["nodeName"]] -= gpus(pod)
        for name in self.path(team(job)):
            freed = size(pod for pod in gone if pod in self.below(name))
            limit = self.stated(name, "limit")
            if limit is not None and self.used(name) - freed + size(job) > limit:
                return False
        return sum(max(0, count) // gpus(job[0]) for count in free.values()) >= len(job)

    def may_take(self, job, victims, shares):
        """Tell whether the rules of reclaim let a job evict these jobs of other queues."""
        own = self.path(team(job))
        if self.taken(own[0], job) > shares[own[0]][0]:
            return False
        for victim in victims:
            theirs = self.path(team(victim))
            side = [name for name in own if name not in theirs][-1]
            for name in (each for each in theirs if each not in own):
                sizes = [size(each) for each in victims if name in self.path(team(each))]
                left = self.used(name) - sum(sizes)
                is_guaranteed = self.taken(side, job) <= shares[side][1]
                if left < shares[name][0] and not (
                    is_guaranteed and left + max(sizes) > shares[name][0]
                ):
                    return False
        return True

    def is_ripe(self, job, margin=0):
        least = max(self.queues.get(n, {}).get("minRunSeconds", 0) for n in self.path(team(job)))
        began = max(seconds(scheduled(pod)["lastTransitionTime"]) for pod in job)
        return not least or began + least + margin <= self.time

    def priority(self, job):
        caps = (self.queues.get(name, {}).get("maxPriority", inf) for name in self.path(team(job)))
        return min(job[0]["spec"].get("priority", 0), *caps)

    def step(self, record):
        """Check one decision, and take it in. Return the pods that it evicts."""
        self.time = record.time / 1000
        changes = [(e, json.loads(bytes(e.object))) for e in record.events if e.key.kind == "Pod"]
        evicted = [pod for event, pod in changes if getattr(event, "reason", "") == "Preempted"]
        if evicted:
            held = next(pod for _, pod in changes if pod["status"].get("nominatedNodeName"))
            self._check_evictions(
                held["metadata"]["name"], {p["metadata"]["name"] for p in evicted}
            )
        for event, pod in changes:
            if type(event).__name__ == "PodPlaced":
                self._check_placement(event.key.name, pod)
        for event, pod in changes:
            self.pods[event.key.name] = pod
            if type(event).__name__ == "Deleted" or pod["status"].get("phase") == "Failed":
                del self.pods[event.key.name]
            if (why := scheduled(pod).get("moorageCause", {})).get("code") == "promised":
                before = self.promises.get(event.key.name, (inf,))[0]
                self.promises[event.key.name] = min(before, seconds(why["idle_until"])), why["node"]
        for name in self.queues:
            assert self.stated(name, "limit") is None or self.used(name) <= self.stated(
                name, "limit"
            )
        return evicted

    def _job_of(self, name):
        return next(job for job in self.jobs(placed=False) if self.pods[name] in job)

    def _check_evictions(self, taker, names):
        job = self._job_of(taker)
        victims = [each for each in self.jobs(placed=True) if each[0]["metadata"]["name"] in names]
        assert sum(map(len, victims)) == len(names), "a gang was evicted in part"
        assert self.fits(job, victims), "the victims were evicted in vain"
        if not any(p["status"].get("nominatedNodeName") for p in self.pods.values()):
            spared = combinations(victims, len(victims) - 1)
            assert not any(self.fits(job, each) for each in spared), "a victim could be spared"
        if team(victims[0]) == team(job):
            assert all(
                team(v) == team(job) and self.priority(v) < self.priority(job) for v in victims
            )
            self.seen["preemptions"] += 1
        else:
            assert self.may_take(job, victims, self.shares()), "it had no right to reclaim these"
            assert all(map(self.is_ripe, victims))
            self.seen["reclaims"] += 1
        self._give_way(job)

    def _check_placement(self, name, pod):
        job = self._job_of(name)
        if name in self.promises:
            assert self.time <= self.promises.pop(name)[0], f"{name} started later than promised"
            self.seen["promises kept"] += 1
        end = self.time + pod["spec"].get("activeDeadlineSeconds", inf)
        for other, (start, node) in list(self.promises.items()):
            if (
                node == pod["spec"]["nodeName"]
                and other in self.pods
                and self.pods[other] not in job
            ):
                self.seen["backfills"] += end <= start
        self._give_way(job, end)

    def _give_way(self, job, end=inf):
        """A promise holds unless more urgent work comes."""
        is_guaranteed = self.taken(team(job), job) <= self.shares()[team(job)][1]
        for name, (start, _) in list(self.promises.items()):
            other = [self.pods[name]] if name in self.pods else None
            outranks = (
                other and team(other) == team(job) and self.priority(job) > self.priority(other)
            )
            if other is None or (
                end > start and (is_guaranteed or outranks) and other[0] not in job
            ):
                del self.promises[name]

    def at_rest(self):
        """Check that nothing waits which could be placed, or could take its room back."""
        shares = self.shares()
        for name, (start, _) in self.promises.items():
            assert name not in self.pods or self.time <= start, (
                f"{name} has not started as promised"
            )
        waiting = self.jobs(placed=False)
        for job in waiting:
            others = [pod for each in waiting if each is not job for pod in each]
            holders = [pod for pod in others if pod["status"].get("nominatedNodeName")]
            limits = [n for n in self.path(team(job)) if self.stated(n, "limit") is not None]
            if any(pod in self.below(name) for name in limits for pod in holders):
                continue  # what is left under the limit is held too
            closed = {pod["status"]["nominatedNodeName"] for pod in holders}
            assert not self.fits(job, closed=closed), f"devices idle while {job} waits"
            running = self.jobs(placed=True)
            prey = [v for v in running if team(v) != team(job) and self.is_ripe(v, margin=1)]
            prey = [each for each in prey if self.may_take(job, [each], shares)]
            for count in range(1, len(prey) + 1) if len(prey) <= 9 else ():
                for victims in combinations(prey, count):
                    could = self.fits(job, victims, closed=closed) and self.may_take(
                        job, victims, shares
                    )
                    assert not could, f"{job} could reclaim {victims}"
