"""The pure core on heavy inputs of one tenant: the CPU time in all, and of the longest decision.

python -m tests.bench.heavy [CASE...]
"""

import sys
import time
from contextlib import contextmanager, suppress

from moorage_objects.refusals import Refused
from moorage_service.lifecycle import tune_collector
from tests.support import objects
from tests.support.core import Core

HOST = "kubernetes.io/hostname"


def machines(count, gpus):
    for index in range(count):
        name, devices = f"node-{index}", objects.gpus(f"node-{index}", gpus)
        for device in devices["spec"]["devices"]:
            device["attributes"]["uuid"] = {"string": f"GPU-{index}-{device['name']}"}
        yield objects.node(name, {HOST: name}, cpu="64")
        yield devices


def members_that_name_hosts(count, gang="g"):
    for index in range(count):
        on = {HOST: f"node-{index}"}
        yield objects.member(f"{gang}-{index}", gang, count, "one-gpu", nodeSelector=on)


def pods_that_name_hosts(count):
    for index in range(count):
        yield objects.pod(f"p-{index}", "one-gpu", nodeSelector={HOST: f"node-{index}"})


def claims_and_pods_that_name_uuids(count):
    for index in range(count):
        claim = objects.claim(f"c-{index}")
        test = f'device.attributes["{objects.DRIVER}"].uuid == "GPU-{index}-gpu-3"'
        request = claim["spec"]["devices"]["requests"][0]["exactly"]
        request["selectors"] = [{"cel": {"expression": test}}]
        yield claim
        yield objects.pod(f"p-{index}", claims=[f"c-{index}"])


def members_of_an_elastic_gang(count):
    for index in range(count):
        yield objects.member(f"p-{index}", "g", 2, "one-gpu")


def unlike_pods(count, template, **spec):
    for index in range(count):
        yield objects.pod(f"p-{index}", template, requests={"cpu": f"{index + 1}m"}, **spec)


def pods_with_long_lists():
    claims = [f"c-{index}" for index in range(45_000)]
    terms = [{"matchExpressions": [{"key": f"k{n}", "operator": "Exists"}]} for n in range(20_000)]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return objects.pod("a", claims=claims), objects.pod("b", affinity={"nodeAffinity": required})


def fleet(nodes, gpus=8):
    core = Core(objects.device_class(), objects.template())
    for manifest in machines(nodes, gpus):
        core.create(manifest, settle=False)
    core.wait(0)
    return core


def send(core, manifests):
    for manifest in manifests:
        core.create(manifest)


@contextmanager
def timed(core, what):
    submit, longest = core.cell.submit, [0.0]

    def timed_submit(*arguments):
        started = time.process_time()
        outcome = submit(*arguments)
        longest[0] = max(longest[0], time.process_time() - started)
        return outcome

    core.cell.submit, started = timed_submit, time.process_time()
    yield
    seconds, core.cell.submit = time.process_time() - started, submit
    placed = sum("nodeName" in pod["spec"] for pod in core.all("Pod"))
    print(f"{what}: {seconds:.2f} s, at most {longest[0]:.2f} s at once; {placed:,} pods placed")


def pinned_gang():
    with timed(core := fleet(1000), "A gang of 1,000 pods that each name a host"):
        send(core, members_that_name_hosts(1000))


def pinned_gang_waits():
    core = fleet(1000, gpus=1)
    for gang in "first", "second":
        with timed(core, f"The {gang} of two such gangs, of which only one fits"):
            send(core, members_that_name_hosts(1000, gang))


def pinned_pods():
    with timed(core := fleet(1000), "1,000 pods that each name a host"):
        send(core, pods_that_name_hosts(1000))


def by_uuid():
    with timed(core := fleet(300), "300 pods that each select a GPU by its UUID"):
        send(core, claims_and_pods_that_name_uuids(300))


def elastic_gang():
    with timed(core := fleet(100), "A gang of minimum 2 that grows to 1,000, of which 800 fit"):
        send(core, members_of_an_elastic_gang(1000))


def unlike_waiting():
    core = fleet(100)
    for index in range(800):
        core.create(objects.pod(f"run-{index}", "one-gpu", priority=20 * (index > 0)))
    core.create(objects.template("two", 2))
    send(core, unlike_pods(2000, "two", priority=10))
    with timed(core, "20 releases while 2,000 unlike pods wait at priority 10"):
        for index in range(20):
            core.delete("Pod", f"run-{8 * index + 9}")


def unlike_gang_preempts():
    core = fleet(500)
    core.create(objects.template("eight", 8))
    for index in range(500):
        core.create(objects.pod(f"run-{index}", "eight", priority=index))
    with timed(core, "A gang of 500 unlike pods that may evict pods of 500 priorities"):
        for index in range(500):
            asks = {"requests": {"cpu": f"{index + 1}m"}, "priority": 1000}
            core.create(objects.member(f"p-{index}", "g", 500, "eight", **asks))


def long_lists():
    pods = pods_with_long_lists()
    with timed(core := fleet(1000), "A pod with 45,000 claims, and one with 20,000 affinity terms"):
        for pod in pods:
            with suppress(Refused):
                core.create(pod)


CASES = {
    each.__name__: each
    for each in (
        pinned_gang,
        pinned_gang_waits,
        pinned_pods,
        by_uuid,
        elastic_gang,
        unlike_waiting,
        unlike_gang_preempts,
        long_lists,
    )
}


def main(*names):
    tune_collector()
    for name in names or CASES:
        CASES[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
