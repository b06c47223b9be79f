"""One decision for a gang of 2,048 pods in three roles, on 5,000 nodes that are half full.

In the second case the fleet has room for it only if the roles are mixed on each node. In the
third it is 160 replicas of those roles, each of which needs one rack of 20 nodes.
"""

import random

from moorage_service.lifecycle import tune_collector
from tests.bench.heavy import timed
from tests.support import gangs, objects
from tests.support.core import Core

NODES = 5000


def half_full(gpus_taken):
    core = Core(objects.device_class(), *(objects.template(f"g{n}", n) for n in range(1, 9)))
    for index in range(NODES):
        name, (gpus, cpus) = f"node-{index}", gpus_taken(index)
        core.create(
            objects.node(name, {"rack": str(index // 20)}, cpu="96", memory="768Gi"), settle=False
        )
        core.create(objects.gpus(name, 8), settle=False)
        asks = {"requests": {"cpu": str(cpus)}, "nodeName": name}
        core.create(objects.pod(f"run-{index}", f"g{gpus}" if gpus else None, **asks))
    return core


def submit(core, what, roles):
    members = [(gpus, cpus) for gpus, cpus, count in roles for _ in range(count)]
    for index, (gpus, cpus) in enumerate(members):
        asks = {"requests": {"cpu": str(cpus)}}
        core.create(objects.member(f"p-{index}", "g", 2048, f"g{gpus}", **asks), settle=False)
    with timed(core, what):
        core.wait(0)
    assert core.node_of("p-0"), core.why("p-0")


def submit_replicas(core, what, roles):
    replicas = [(gpus, cpus, pods) for gpus, cpus, pods, count in roles for _ in range(count)]
    core.create(gangs.composite("job", len(replicas)))
    for at, (gpus, cpus, pods) in enumerate(replicas):
        core.create(gangs.child(f"r{at}", "job", pods, "rack"), settle=False)
        asks = {"requests": {"cpu": str(cpus)}, "schedulingGroup": {"podGroupName": f"r{at}"}}
        for index in range(pods):
            core.create(objects.pod(f"r{at}-{index}", f"g{gpus}", **asks), settle=False)
    with timed(core, what):
        core.wait(0)
    assert core.node_of("r0-0"), core.why("r0-0")


def main():
    tune_collector()
    rng = random.Random(1)
    core = half_full(lambda _: (gpus := rng.randint(0, 8), gpus * rng.randint(6, 11) + 1))
    submit(core, "With room to spare", [(8, 64, 256), (4, 32, 768), (1, 8, 1024)])
    core = half_full(lambda index: (0, 1) if index < 704 else (4, 95))
    submit(core, "With none", [(3, 10, 1280), (2, 60, 640), (4, 40, 128)])
    core = half_full(lambda _: (gpus := rng.randint(0, 8), gpus * rng.randint(6, 11) + 1))
    submit_replicas(
        core, "A rack for each replica", [(4, 32, 8, 32), (2, 16, 12, 64), (1, 8, 16, 64)]
    )
