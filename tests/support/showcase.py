"""A small cell, decided by the real core, with one of each thing that the console draws."""

from tests.support import gangs, objects
from tests.support.queues import Teams, queue

MARKUP = "<img src=x onerror=alert(1)>"
RACK = "example.com/rack"
A, B, SMALL, CLOSED = (f"ip-10-0-1-{n}.us-west-2.compute.internal" for n in (7, 18, 29, 40))
NICS = ["pci-0000-10-1b-0", "pci-0000-10-1c-0"]


def _class(name):
    selector = {"cel": {"expression": f'device.driver == "{name}.example.com"'}}
    return objects.device_class(name, selectors=[selector])


def _slice(node, kind, devices=None, counters=None, count=1):
    spec = {"driver": f"{kind}.example.com", "nodeName": node}
    spec["pool"] = {"name": node, "generation": 1, "resourceSliceCount": count}
    spec |= {"devices": devices} if devices else {"sharedCounters": counters}
    name = f"{node}-{kind}" if devices else f"{node}-{kind}-counters"
    return objects.manifest("ResourceSlice", name, spec=spec)


def _gpus(node, count):
    def attributes(at):
        return {"numaNode": {"int": 2 * at // count}, "index": {"int": at}}

    return _slice(
        node, "gpu", [{"name": f"gpu-{n}", "attributes": attributes(n)} for n in range(count)]
    )


def _partitioned(node):
    """Two cards, each of which is one large partition or two small ones."""

    def halves(*numbers):
        return {f"half-{number}": {"value": "1"} for number in numbers}

    cards = ("gpu-0", "gpu-1")
    parts = {"mig-2g-0": halves(0, 1), "mig-1g-0": halves(0), "mig-1g-1": halves(1)}
    devices = [
        {"name": f"{card}-{name}", "consumesCounters": [{"counterSet": card, "counters": counters}]}
        | {"attributes": {"size": {"int": len(counters)}}}
        for card in cards
        for name, counters in parts.items()
    ]
    yield _slice(
        node, "mig", counters=[{"name": c, "counters": halves(0, 1)} for c in cards], count=2
    )
    yield _slice(node, "mig", devices, count=2)


def _where(expression):
    selector = {"cel": {"expression": f"device.attributes[device.driver].{expression}"}}
    return {"selectors": [selector]}


def hardware():
    yield from map(_class, ("mig", "nic", "cores"))
    for name, rack, count in ((A, "r1", 8), (B, "r1", 8), (SMALL, "r2", 4), (CLOSED, "r2", 2)):
        spec = {"unschedulable": True} if name == CLOSED else {}
        yield objects.node(name, {RACK: rack, "zone": "west"}, spec, cpu="16")
        yield _gpus(name, count)
    yield _slice(A, "nic", [{"name": name} for name in NICS])
    yield _slice(B, "other", [{"name": "odd", "attributes": {"pcieRoot": {"string": MARKUP}}}])
    yield from _partitioned("mig")
    shareable = {"allowMultipleAllocations": True, "capacity": {"cpu": {"value": "64"}}}
    yield _slice("cpus", "cores", [{"name": "numa-0"} | shareable])
    yield from (_slice("lost", "mig", [{"name": "vanishing"}]), gangs.node("plugin", 4))


class Showcase(Teams):
    """`marks` has the seq of each stage. It starts at 2027-01-15 08:00, and each takes a minute."""

    def __init__(self):
        super().__init__(0, *hardware())
        self.marks = {}
        self._mark("idle")
        self._fill()
        self._mark("busy")
        for at in range(128):
            self.create(
                objects.member(
                    f"huge-{at}", "huge", 128, self.template("vision", 1), namespace="vision"
                )
            )
        self.run("late", "vision", 8, A)
        self._mark("waiting")
        self.run("urgent", "speech", 2, B, priority=10)
        self.delete("ResourceSlice", "lost-mig")
        self.delete("Pod", "ending", "speech")
        self.run("patient", "speech", 1, A, exactly=_where("index == 2"), priority=30)
        self._mark("preempted")
        self.create(queue("research", namespaces=[]))
        self.create(queue("vision", 4, parent="research"))
        self.create(queue("speech", 2, 6, parent="research"))
        self._mark("queued")
        self.delete("Pod", "urgent", "speech")
        self._mark("end")

    def key(self, kind, name, namespace="default"):
        return super(Teams, self).key(kind, name, namespace)

    def run(self, name, team, count, node=None, *, of="gpu", cpu="1", exactly=None, **spec):
        """Create a pod with a claim of its own."""
        self.template(team, 0)
        request = {
            "name": "it",
            "exactly": {"deviceClassName": of, "count": count} | (exactly or {}),
        }
        self.create(
            objects.manifest("ResourceClaim", name, team, {"devices": {"requests": [request]}})
        )
        self._pod(name, team, name, node, cpu, **spec)

    def _pod(self, name, team, claim, node, cpu="1", finalizers=(), **spec):
        if node:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            spec["affinity"] = {"nodeAffinity": {gangs.REQUIRED: {"nodeSelectorTerms": [term]}}}
        pod = objects.pod(name, claims=[claim], namespace=team, requests={"cpu": cpu}, **spec)
        pod["metadata"]["finalizers"] = list(finalizers)
        self.create(pod)

    def _fill(self):
        self.run("train-a", "vision", 2, A, priority=20)
        self._pod("twin", "vision", "train-a", A, priority=20)
        self.run("ending", "speech", 1, A, finalizers=["example.com/slow"], priority=20)
        self.run("low", "vision", 8, B)
        self.run("hog", "speech", 1, SMALL, cpu="16", priority=20)
        self.run("sliced", "speech", 1, "mig", of="mig", exactly=_where("size == 1"))
        self.run("orphan", "speech", 1, "lost", of="mig")
        self.run(
            "pinned", "speech", 1, of="cores", exactly={"capacity": {"requests": {"cpu": "14"}}}
        )
        self.create(gangs.pod("plugged", 3))
        for at in range(13):
            self.run(
                "small",
                f"team-{at:02}",
                1,
                of="cores",
                exactly={"capacity": {"requests": {"cpu": "1"}}},
            )
        # It gets two GPUs of different NUMA nodes, since only those are left for it.
        self.run("first", "speech", 3, A, exactly=_where("index > 4"))
        self.run("apart", "speech", 2, nodeSelector={RACK: "r1"})
        self.delete("Pod", "first", "speech")
        serving = [
            gangs.composite("serve", 2, RACK),
            *(gangs.child(r, "serve", 1) for r in ("prefill", "decode")),
        ]
        serving += [
            gangs.of_group(role, 0, 0, nodeSelector={RACK: "r1"}) for role in ("prefill", "decode")
        ]
        for each in serving:
            each["metadata"]["namespace"] = "vision"
            self.create(each)

    def _mark(self, stage):
        self.wait(5)
        self.marks[stage] = self.state.seq
        self.wait(55)
