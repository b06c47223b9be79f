"""The load on a cluster: pods, shared claims and gangs that come, run and go.

A job goes only once all of its pods are bound, so one that is stuck stays for the checker to name.
A few impatient ones go at any moment, also in the middle of a bind.
"""

import itertools
import random
import threading
from typing import NamedTuple

from tests.chaos.cluster_checker import node_of
from tests.infra.cluster import path_of
from tests.support import objects

JOBS_AT_ONCE = 5  # for each user; together they want more GPUs than there are
PACE_SECONDS = 0.15


class Job(NamedTuple):
    manifests: list
    is_impatient: bool


class Jobs:
    """`call` makes a request of kube-apiserver, and returns its status or None."""

    def __init__(self, site, call, watch, seed):
        self._site, self._call, self._watch, self._seed = site, call, watch, seed
        self.draining, self.stopped = threading.Event(), threading.Event()
        self.count = 0

    def submit(self, user):
        """Act as one user. While `draining`, it only takes its jobs away."""
        choose, jobs = random.Random(f"{self._seed}-{user}"), []
        for step in itertools.count():
            if self.stopped.wait(PACE_SECONDS) or (self.draining.is_set() and not jobs):
                return
            if len(jobs) < JOBS_AT_ONCE and not self.draining.is_set():
                jobs.append(
                    Job(self._manifests(f"job-{user}-{step}", choose), choose.random() < 0.15)
                )
                self.create(jobs[-1].manifests)
                self.count += 1
            elif done := [job for job in jobs if job.is_impatient or self._is_running(job)]:
                jobs.remove(job := choose.choice(done))
                self.delete(job.manifests)

    def create(self, manifests):
        for manifest in manifests:
            self._insist((201, 409), "POST", path_of(manifest["kind"], self._site.name), manifest)

    def delete(self, manifests):
        for manifest in reversed(manifests):
            path = path_of(manifest["kind"], self._site.name, manifest["metadata"]["name"])
            self._insist((200, 202, 404), "DELETE", path, {"gracePeriodSeconds": 0})

    def _insist(self, outcomes, *request):
        while (status := self._call(*request)) not in outcomes:
            assert status not in (400, 422), f"{request} got {status}"
            if self.stopped.wait(PACE_SECONDS):
                return

    def _manifests(self, name, choose):
        site = self._site
        match choose.choice(["pod", "pod", "cpus", "shared claim", "gang", "gang"]):
            case "pod":
                return [site.manifest(name)]
            case "cpus":
                return [site.manifest(name, "cpus")]
            case "shared claim":
                claim = objects.manifest("ResourceClaim", name, site.name, site.claim_spec())
                return [claim, *(site.manifest(f"{name}-{n}", None, claims=[name]) for n in (0, 1))]
            case _:
                size = choose.randint(2, 4)
                return [site.member(name, index, size) for index in range(size)]

    def _is_running(self, job):
        pods = self._watch.current("Pod")
        names = [each["metadata"]["name"] for each in job.manifests if each["kind"] == "Pod"]
        return all(node_of(pods.get(f"{self._site.name}/{name}")) for name in names)
