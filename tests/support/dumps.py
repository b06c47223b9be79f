"""A dump of 60 nodes in four racks, each with the slices that a real p4d node published.

Such a node has eight GPUs: two on each PCIe root, and four on each NUMA node. Nothing here imports
Moorage but `run`, so that a test can work its answer out from `Dump.running` alone.
"""

import json
import random
from typing import NamedTuple

import yaml
from click.testing import CliRunner

from moorage_cli.main import main
from tests.support import objects
from tests.support.data import shared

RACK, GPU = "example.com/rack", "gpu.nvidia.com"
NODES = [f"{rack}-{number:02}" for rack in "abcd" for number in range(15)]
TEAMS = ("speech", "vision", "search")


class Running(NamedTuple):
    path: str
    node: str
    gpus: list[int]


class Dump(NamedTuple):
    manifests: list[dict]
    running: list[Running]

    def free(self):
        """How many GPUs each node has free."""
        free = dict.fromkeys(NODES, 8)
        for each in self.running:
            free[each.node] -= len(each.gpus)
        return free


def run(*words, stdin=()):
    """Runs `moorage`, with some manifests as its standard input."""
    text = json.dumps(objects.as_list(*stdin))
    return CliRunner().invoke(main, list(map(str, words)), text, catch_exceptions=False)


def write(path, *manifests):
    path.write_text(json.dumps(objects.as_list(*manifests)))
    return path


def real(relative):
    """The objects of one of the shared manifests."""
    documents = filter(None, yaml.safe_load_all(shared(f"manifests/{relative}").read_text()))
    return [item for each in documents for item in each.get("items", [each])]


def on_node(slices, node):
    """Real slices as another node would publish them."""
    for number, given in enumerate(slices):
        spec = given["spec"] | {"nodeName": node, "pool": given["spec"]["pool"] | {"name": node}}
        yield given | {"metadata": {"name": f"{node}-{spec['driver']}-{number}"}, "spec": spec}


def asking(count, device_class=GPU, **more):
    request = {"name": "gpu", "exactly": {"deviceClassName": device_class, "count": count, **more}}
    return {"devices": {"requests": [request]}}


def controlled(pod, kind="ReplicaSet"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def holding(path, node, devices, *, driver=GPU, device_class=GPU, cpu="8"):
    """A running pod with a controller, and its claim for some devices of its node."""
    namespace, name = path.split("/")
    pod = controlled(objects.pod(name, None, [name], namespace, {"cpu": cpu}, nodeName=node))
    pod["metadata"]["uid"] = f"uid-{name}"
    results = [{"request": "gpu", "driver": driver, "pool": node, "device": d} for d in devices]
    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    claim = objects.manifest("ResourceClaim", name, namespace, asking(len(devices), device_class))
    claim["status"] = {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [only]},
        },
        "reservedFor": [{"resource": "pods", "name": name, "uid": f"uid-{name}"}],
    }
    return [claim, pod | {"status": {"phase": "Running"}}]


def four_racks():
    """Most nodes are in part taken by pods of 1, 2 or 4 GPUs, which they got at random."""
    chance, running, folder = random.Random(20), [], "dranet/aws-p4d"
    manifests = real(f"{folder}/device-class-gpu.yaml") + real(f"{folder}/device-class.yaml")
    slices = [real(f"{folder}/resourceslice-{driver}.yaml") for driver in ("gpu", "dranet")]
    for node in NODES:
        labels = {RACK: node[0], "kubernetes.io/hostname": node}
        manifests.append(objects.node(node, labels, cpu="96", memory="1Ti", pods="110"))
        manifests += (each for own in slices for each in on_node(own, node))
        daemon = objects.pod(f"logs-{node}", None, (), "system", {"cpu": "1"}, nodeName=node)
        manifests.append(controlled(daemon, "DaemonSet") | {"status": {"phase": "Running"}})
        taken = chance.sample(range(8), chance.choice((0, 1, 2, 3, 5, 6, 7, 8)))
        while taken:
            size = chance.choice([each for each in (1, 2, 4) if each <= len(taken)])
            path = f"{chance.choice(TEAMS)}/run-{len(running)}"
            running.append(Running(path, node, sorted(taken[:size])))
            manifests += holding(path, node, [f"gpu-{number}" for number in running[-1].gpus])
            del taken[:size]
    return Dump(manifests, running)


def job(pods, gpus, *, is_gang=False, within=None, **spec):
    """A Job whose pods each take so many GPUs, and the template of their claims."""
    template = objects.manifest("ResourceClaimTemplate", "gpus", spec={"spec": asking(gpus)})
    pod = objects.pod("", "gpus", requests={"cpu": "8"}, **spec)["spec"]
    scheduling = {"schedulingPolicy": {"gang": {}}} if is_gang else {}
    if within:
        scheduling["schedulingConstraints"] = {"topology": [{"key": within}]}
    spec = {"parallelism": pods, "template": {"spec": pod}, "scheduling": scheduling}
    return [template, objects.manifest("Job", "train", spec=spec) | {"apiVersion": "batch/v1"}]
