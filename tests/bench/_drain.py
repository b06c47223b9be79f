"""One backlog drained by one fresh kube-scheduler, timed and checked from watches alone."""

import http.client
import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.bench._fleets import NAMESPACE, Checker
from tests.bench._usage import cpu_seconds, peak_mebibytes
from tests.infra.cluster import consumers, path_of
from tests.infra.processes import until

_BACKLOG = "backlog"  # a label
_PATIENCE = 600  # seconds, for what is not measured
_FEWEST, _GRACE = 5, 120  # a drain runs up to so many seconds over for so many binds
_PODS, _CLAIMS = path_of("Pod", NAMESPACE), path_of("ResourceClaim", NAMESPACE)


class Drained(NamedTuple):
    pods: int  # that were bound in time, and checked
    seconds: float
    cpu_ms: dict  # for each pod, by process
    peak_mebibytes: dict  # by process

    @property
    def rate(self):
        return self.pods / self.seconds


def load(kube, manifests):
    """Creates them, each claim with its status."""

    def allocate(claim):
        stored = kube.create(claim)
        status = claim["status"]
        reserved = [c | {"uid": uids.get(c["name"], c["uid"])} for c in status["reservedFor"]]
        stored["status"] = status | {"reservedFor": reserved}
        kube.call("PUT", f"{_CLAIMS}/{_name(claim)}/status", stored)

    others = kube.create_at_once(each for each in manifests if each["kind"] != "ResourceClaim")
    uids = {_name(each): each["metadata"]["uid"] for each in others if each["kind"] == "Pod"}
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(allocate, (each for each in manifests if each["kind"] == "ResourceClaim")))


@contextmanager
def backlog(kube, case, profile):
    """The case's pods wait, with their claims made. Afterwards the fleet is as it was."""
    claims = _count(kube, _CLAIMS)
    kube.create_at_once(
        pod
        | {"metadata": pod["metadata"] | {"labels": {_BACKLOG: ""}}}
        | {"spec": pod["spec"] | {"schedulerName": profile}}
        for pod in case.pods
    )

    def have_claims():
        pods = kube.call("GET", f"{_PODS}?labelSelector={_BACKLOG}")["items"]
        return all(pod["status"].get("resourceClaimStatuses") for pod in pods)

    until(lambda: _count(kube, _CLAIMS) == claims + len(case.pods), "the claims", _PATIENCE)
    until(have_claims, "the pods to name their claims", _PATIENCE)
    yield
    kube.call("DELETE", f"{_PODS}?labelSelector={_BACKLOG}", {"gracePeriodSeconds": 0})
    until(lambda: _count(kube, _CLAIMS) == claims, "the claims to go", _PATIENCE)
    residents = {_name(each) for each in case.fleet if each["kind"] == "Pod"}
    gone = residents - {_name(each) for each in kube.items("Pod")}
    for name in gone:
        kube.delete("ResourceClaim", name)
    until(lambda: _count(kube, _CLAIMS) == claims - len(gone), "the claims to go", _PATIENCE)
    load(kube, [each for each in case.fleet if _name(each) in gone])


def drain(kube, case, start_scheduler, processes, seconds):
    """From when kube-scheduler is ready to the last bind, or the last within `seconds`.

    Not from the first bind: that would hide the work of a scheduler that chooses far ahead.
    """
    arrivals, lines = queue.SimpleQueue(), []
    version = kube.call("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]
    since = f"?watch=true&resourceVersion={version}"
    with (
        watching(kube, _CLAIMS + since, lines.append),
        watching(
            kube,
            f"{_PODS}{since}&fieldSelector=spec.nodeName!%3D",
            lambda line: (lines.append(line), arrivals.put((time.monotonic(), line))),
        ),
        ThreadPoolExecutor(4) as deleting,
    ):
        scheduler = start_scheduler()
        processes = processes | {"kube-scheduler": scheduler}
        started, before = time.monotonic(), {n: cpu_seconds(p) for n, p in processes.items()}
        waiting, due, deletions = {_name(pod) for pod in case.pods}, set(), []
        for arrived, name in _binds(arrivals, started + seconds):
            started, ended = min(started, arrived), arrived
            waiting.remove(name)
            if not waiting:
                break
            due |= {case.leaving[name]} if name in case.leaving else set()
            deletions += [deleting.submit(kube.delete, "Pod", each) for each in due - waiting]
            due &= waiting
        spent = {name: cpu_seconds(each) - before[name] for name, each in processes.items()}
        peaks = {name: peak_mebibytes(each) for name, each in processes.items()}
        scheduler.stop()
        count = len(case.pods) - len(waiting)
        assert count, f"no pod was bound:\n{scheduler.tail()}"
        assert all(each.result() for each in deletions)
        until(lambda: _is_whole(lines), "the watch of claims to catch up")
    assert _checked(case, lines) >= count
    return Drained(count, ended - started, {n: 1000 * s / count for n, s in spent.items()}, peaks)


@contextmanager
def watching(kube, path, take):
    response, end = kube.watch(path)

    def read():
        with response, suppress(OSError, http.client.HTTPException):
            for line in response:
                if line.endswith(b"\n"):
                    take(line)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield
    finally:
        end()
        reader.join()


def _binds(arrivals, deadline):
    count = 0
    with suppress(queue.Empty):
        while (left := deadline + _GRACE * (count < _FEWEST) - time.monotonic()) > 0:
            arrived, line = arrivals.get(timeout=left)
            if (event := json.loads(line))["type"] == "ADDED":
                count += 1
                yield arrived, _name(event["object"])


def _events(lines):
    """Of both watches, in etcd's order."""
    events = [(each["type"], each["object"]) for each in map(json.loads, lines[:])]
    return sorted(events, key=lambda each: int(each[1]["metadata"]["resourceVersion"]))


def _is_whole(lines):
    events = _events(lines)
    bound = {each["metadata"]["uid"] for change, each in events if change == "ADDED"}
    claims = (each for _, each in events if each["kind"] == "ResourceClaim")
    return bound <= {uid for claim in claims for uid in consumers(claim)}


def _checked(case, lines):
    checker = Checker(case.fleet)
    allocated = {_name(each): each for each in case.fleet if each["kind"] == "ResourceClaim"}
    for change, each in _events(lines):
        name = _name(each)
        if each["kind"] == "Pod":
            if change == "ADDED":
                made = each["status"]["resourceClaimStatuses"]
                checker.bound(each, [allocated[one["resourceClaimName"]] for one in made])
            elif change == "DELETED":
                checker.unbound(name)
        elif change == "DELETED" or "allocation" not in each["status"]:
            checker.released(name)
            allocated.pop(name, None)
        else:
            if name not in allocated:
                checker.allocated(each)
            allocated[name] = each
    return checker.count


def _count(kube, path):
    page = kube.call("GET", f"{path}?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def _name(manifest):
    return manifest["metadata"]["name"]
