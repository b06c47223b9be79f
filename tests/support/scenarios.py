"""A day in a small GPU fleet, decided by the real core: something for the console to show."""

import random
import re

from moorage_topology.wiring import wired
from tests.infra.cell import MOORAGE
from tests.infra.processes import Process
from tests.support.agents import ask, observation
from tests.support.core import Core
from tests.support.objects import DRIVER, device_class, manifest, node, pod
from tests.support.sysfs import GIB, Sysfs

NICS = "nic.example.com"
TEAMS = ("research", "inference", "vision", "speech", "robotics")
MORE_TEAMS = ("ads-ranking", "search", "fraud", "maps", "translation", "safety", "platform")
RACK = "example.com/rack"
_ROOTS = (0x10, 0x40, 0x90, 0xC0)  # two in each NUMA zone, with two GPUs and a NIC on each
_SIZES = (1, 1, 1, 2, 2, 2, 4, 4)


def machine(folder):
    host = Sysfs(folder, packages=2, cores=16, memory=512 * GIB)
    for index, bus in enumerate(_ROOTS):
        for offset in (1, 2, 3):
            host.add_pci(f"0000:{bus + offset:02x}:00.0", index // 2, root=f"pci0000:{bus:02x}")
    return host


def slices(node):
    for driver, offsets in ((DRIVER, (1, 2)), (NICS, (3,))):
        kind = driver.partition(".")[0]
        buses = [bus + offset for bus in _ROOTS for offset in offsets]
        devices = [
            {"name": f"{kind}-{i}", "attributes": {"pciBusID": {"string": f"0000:{bus:02x}:00.0"}}}
            for i, bus in enumerate(buses)
        ]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
        yield manifest("ResourceSlice", f"{node}-{kind}", spec=spec)


def job(name, team, gpus):
    """Its claim and its pod."""
    requests = [
        {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": gpus}},
        ask(cpu=6 * gpus, memory=f"{96 * gpus}Gi"),
    ]
    if gpus > 1:
        requests.append({"name": "nic", "exactly": {"deviceClassName": "nic", "count": gpus // 2}})
    claim = manifest("ResourceClaim", name, team, {"devices": {"requests": requests}})
    return claim, pod(name, claims=[name], namespace=team)


def rings():
    """Links that make a ring of each four GPUs, in which those of one PCIe root are the closest."""
    gpus = [f"0000:{bus + offset:02x}:00.0" for bus in _ROOTS for offset in (1, 2)]
    return wired({}, {gpu: {gpus[at ^ 1]: 2, gpus[at ^ 3]: 1} for at, gpu in enumerate(gpus)})


def cloud_name(number):
    return f"ip-10-0-{number // 20}-{11 * (number % 20) + 7}.us-west-2.compute.internal"


def day(folder, nodes, jobs, seed=1, *, in_cloud=False, wiring=None):
    """In the cloud it has twelve teams, and Nodes with long names in racks of twenty."""
    teams = TEAMS + MORE_TEAMS * in_cloud
    rng, host = random.Random(seed), machine(folder)
    nics = device_class("nic", selectors=[{"cel": {"expression": f'device.driver == "{NICS}"'}}])
    core = Core(device_class(), nics, *(manifest("Namespace", team) for team in teams))
    for number in range(nodes):
        name = cloud_name(number) if in_cloud else f"gpu-{number + 1:02}"
        if in_cloud:
            core.create(node(name, {RACK: f"rack-{number // 20}"}, cpu="64", memory="1Ti"))
        core.submit(observation(host, name, wiring=wiring))
        for each in slices(name):
            core.create(each)
    running = []
    for number in range(jobs):
        team, gpus = rng.choice(teams), rng.choice(_SIZES)
        name = f"{rng.choice(('train', 'tune', 'serve', 'eval', 'embed'))}-{number}"
        for each in job(name, team, gpus):
            core.create(each)
        running.append((name, team))
        core.wait(rng.randrange(120))
        if rng.random() < 0.3:
            gone = running.pop(rng.randrange(len(running)))
            core.delete("Pod", *gone)
            core.delete("ResourceClaim", *gone)
    return core


class Served(Process):
    """`moorage replay --serve`."""

    def __init__(self, folder, *flags, **options):
        super().__init__([*MOORAGE, "replay", "--serve", *flags], folder / "serve.log", **options)

    def url(self):
        return self.wait_for(lambda: re.search(r"(http://\S+)\n", self.output()), "its URL", 600)[1]
