"""Fleets and workloads as plain manifests, the same for every scheduler, and a judge of results.

    case = uniform(5000, "aligned", pods=1000, full=True)    # or mixed(5000, pods=1000)
    checker = Checker(case.fleet)
    ...  # load case.fleet, with each status, and case.templates
    for pod in case.pods:
        ...  # place it
        checker.placed(placed_pod, its_claims)
        if name := case.leaving.get(pod["metadata"]["name"]):
            ...  # delete that pod
            checker.left(name)

Nothing here imports Moorage.
"""

import copy
import random
import uuid
from collections import Counter
from typing import NamedTuple

from tests.support import objects

NAMESPACE = "default"
GPU, NIC = "gpu.example.com", "nic.example.com"
PCIE_ROOT, NUMA_NODE = "resource.kubernetes.io/pcieRoot", "example.com/numaNode"
WORKLOADS = ("one-gpu", "aligned")
# Whether two GPUs are linked, by the bits in which their numbers differ.
LINK_SHAPES = {
    "bridges": lambda bits: bits == 1,
    "hives": lambda bits: bits < 4,
    "rings": lambda bits: bits in (1, 2),
    "meshes": lambda bits: bits != 7,
}

_DRIVERS = {"gpu": GPU, "nic": NIC}  # by class
_GIBIBYTES = {"h100": 80, "a100": 40, "l4": 24}
_SHORTEST_LIFE = 100  # in placements


class _Machine(NamedTuple):
    model: str
    gpus: int
    nics: int
    cpus: int
    gibibytes: int


_STANDARD = _Machine("h100", 8, 4, 128, 1024)
_UNEQUAL = (
    _STANDARD,
    _Machine("h100", 4, 2, 96, 512),
    _Machine("a100", 8, 4, 96, 768),
    _Machine("a100", 4, 1, 64, 384),
    _Machine("l4", 4, 2, 48, 192),
    _Machine("l4", 2, 1, 32, 128),
)


def _model_is(model):
    expression = f'device.attributes["{GPU}"].model == "{model}"'
    return expression, lambda device: device["attributes"]["model"]["string"] == model


def _memory_from(least):
    expression = f'device.capacity["{GPU}"].memory.compareTo(quantity("{least}Gi")) >= 0'
    return expression, lambda device: _number(device["capacity"]["memory"]["value"]) >= least


# Each selector in CEL, and in Python for the checker.
_SELECTORS = {model: _model_is(model) for model in _GIBIBYTES}
_SELECTORS |= {f"{least}gi": _memory_from(least) for least in (32, 64)}
_MEANINGS = dict(_SELECTORS.values())


class Case(NamedTuple):
    fleet: list  # what exists beforehand, in an order in which it can be created
    templates: list
    pods: list
    leaving: dict  # once the pod of this name is placed, the pod of that name is deleted


def fleet(nodes, full=False):
    """Nodes of 8 GPUs and 4 NICs, their slices, and the classes. `full` adds `filling(nodes)`."""
    found = _classes()
    for index in range(nodes):
        found += _node(index, _STANDARD)
    return found + (filling(nodes) if full else [])


def filling(nodes):
    """Allocated claims that hold every device of nine nodes in ten, one claim for each node."""
    return [holding(index, range(_STANDARD.gpus)) for index in range(nodes) if index % 10 != 9]


def holding(index, gpus):
    """An allocated claim that holds these GPUs of a node, and all of its NICs."""
    # Listed after the backlog's claims, or a new kube-scheduler takes minutes to start: it looks
    # at every pod whose claim it has not seen yet for each object that it loads.
    name = f"tenant-{index:05}"
    consumer = {"apiGroup": "example.com", "resource": "tenants", "name": name, "uid": _uid(name)}
    return _allocated(name, _name(index), gpus, range(_STANDARD.nics), consumer)


def topology(node):
    """Its NodeResourceTopology: two equal zones, under a kubelet that pins to one."""
    has = node["status"]["allocatable"]
    halves = {"cpu": str(int(has["cpu"]) // 2), "memory": f"{_number(has['memory']) // 2}Gi"}
    resources = [
        {"name": name, "capacity": amount, "allocatable": amount, "available": amount}
        for name, amount in halves.items()
    ]
    return objects.manifest("NodeResourceTopology", node["metadata"]["name"]) | {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
        "zones": [{"name": f"node-{i}", "type": "Node", "resources": resources} for i in (0, 1)],
    }


def wired(fleet, shape):
    """Gives each device a PCI address, and returns each node's NodeResourceTopology."""
    addresses = {}
    for spec in (each["spec"] for each in fleet if each["kind"] == "ResourceSlice"):
        for number, device in enumerate(spec["devices"]):
            root, bus = (number // 2, 1 + number % 2) if spec["driver"] == GPU else (number, 3)
            address = f"0000:{root + 1}{bus}:00.0"
            device["attributes"]["resource.kubernetes.io/pciBusID"] = {"string": address}
            addresses.setdefault(spec["nodeName"], {}).setdefault(spec["driver"], []).append(
                address
            )
    found = []
    for node in (each for each in fleet if each["kind"] == "Node"):
        own = addresses[node["metadata"]["name"]]
        found.append(topology(node) | {"attributes": []})
        if shape in LINK_SHAPES:
            found[-1]["zones"] += _wiring(own[GPU], own[NIC], LINK_SHAPES[shape])
    return found


def _wiring(gpus, nics, are_linked):
    def zone(name, kind, attribute, values):
        has = [{"name": attribute, "value": ",".join(values)}] if values else []
        return {"name": name, "type": kind, "attributes": has}

    for root in range(len(gpus) // 2):
        below = gpus[2 * root : 2 * root + 2] + nics[root : root + 1]
        yield zone(f"switch-{root}", "PCIeSwitch", "pci-devices", below)
    for one, gpu in enumerate(gpus):
        peers = [f"{p}=1" for other, p in enumerate(gpus) if p != gpu and are_linked(one ^ other)]
        yield zone(f"gpu-{gpu}", "GPU", "gpu-links", peers)


def half_filling(nodes):
    """Bound pods on half of all GPUs: a quarter of the nodes are empty, and the rest unequal."""
    chance, found = random.Random(1), []
    for index in range(nodes):
        used = chance.choice((0, 0, 0, 0, 1, 2, 4, 4, 6, 7, 8, 8, 8, 8, 8))
        found += _residents(chance, index, _STANDARD, used)
    return found


def template(workload):
    """`one-gpu` is 1 GPU by a CEL selector. `aligned` is 2 GPUs and 1 NIC on one PCIe root."""
    shapes = {"one-gpu": (1, 0, "h100", None), "aligned": (2, 1, None, PCIE_ROOT)}
    return _template(workload, *shapes[workload])


def unconstrained(gpus):
    """A template named for its number of GPUs, with a NIC for each two and no constraint."""
    return _template(f"gpus-{gpus}", gpus, gpus // 2)


def pod(name, template_name, cpu="1", memory="4Gi"):
    requests = {"cpu": cpu, "memory": memory}
    return objects.pod(name, template_name, namespace=NAMESPACE, requests=requests)


def uniform(nodes, workload, pods, full=False):
    """Equal pods on equal nodes. Asks for no more pods than fit."""
    free_nodes = nodes // 10 if full else nodes
    count = min(pods, free_nodes * {"one-gpu": 8, "aligned": 4}[workload])
    backlog = [pod(f"pod-{index:06}", workload) for index in range(count)]
    return Case(fleet(nodes, full), [template(workload)], backlog, {})


def in_one_slice(case):
    """The same case with one driver, whose slice has a node's GPUs and its NICs."""
    kept = []
    for each in copy.deepcopy(case.fleet):
        name, spec = each["metadata"]["name"], each.get("spec", {})
        if each["kind"] == "DeviceClass":
            expression = f'device.attributes["{GPU}"].kind == "{name}"'
            spec["selectors"] = [{"cel": {"expression": expression}}]
        for device in spec["devices"] if each["kind"] == "ResourceSlice" else ():
            device["attributes"]["kind"] = {"string": device["name"].partition("-")[0]}
        for result in each["status"]["allocation"]["devices"]["results"] if _is_claim(each) else ():
            result["driver"] = GPU
        if spec.get("driver") == NIC:
            kept[-1]["spec"]["devices"] += spec["devices"]
        else:
            kept.append(each)
    return case._replace(fleet=kept)


def _is_claim(manifest):
    return manifest["kind"] == "ResourceClaim"


def mixed(nodes, pods, seed=1):
    """Pods of 31 claim shapes and 48 sizes, on six kinds of node whose GPUs are half in use.

    Each placement is followed by a deletion, of a pod that was there before or of one placed at
    least 100 pods earlier. The fleet's pods are bound, and each has one claim of its own name.
    """
    chance = random.Random(seed)
    found, running = _classes(), []
    for index in range(nodes):
        machine = chance.choice(_UNEQUAL)
        found += _node(index, machine)
        running += _residents(chance, index, machine)
    names = [each["metadata"]["name"] for each in running if each["kind"] == "Pod"]
    templates, weights = zip(*_shapes(), strict=True)
    backlog, leaving = [], {}
    for index, each in enumerate(chance.choices(templates, weights, k=pods)):
        backlog.append(pod(f"pod-{index:06}", each["metadata"]["name"], *_size(chance)))
        if index >= _SHORTEST_LIFE:
            names.append(backlog[index - _SHORTEST_LIFE]["metadata"]["name"])
        if names:
            at = chance.randrange(len(names))
            names[at], names[-1] = names[-1], names[at]
            leaving[f"pod-{index:06}"] = names.pop()
    return Case(found + running, list(templates), backlog, leaving)


class Checker:
    """Is told of placements and departures in their order. Raises `AssertionError`."""

    def __init__(self, fleet):
        self.count = 0  # of the placements that it has passed
        self._devices = {}  # (driver, pool, name): (node, device)
        self._holders = {}  # device: claim
        self._held = {}  # claim: devices
        self._room = {}  # node: CPUs and GiB
        self._pods = {}  # name: (node, requests, claims)
        for each in fleet:
            match each["kind"]:
                case "Node":
                    has = each["status"]["allocatable"]
                    self._room[each["metadata"]["name"]] = _amounts(has)
                case "ResourceSlice":
                    spec = each["spec"]
                    for device in spec["devices"]:
                        at = (spec["driver"], spec["pool"]["name"], device["name"])
                        self._devices[at] = (spec["nodeName"], device)
                case "ResourceClaim":
                    self.allocated(each)
                case "Pod":
                    self._seat(each, [each["metadata"]["name"]])

    def placed(self, pod, claims):
        """The pod with its `nodeName`, and its claims with their `status`."""
        for claim in claims:
            self.allocated(claim)
        self.bound(pod, claims)

    def left(self, name):
        """The pod is gone, and its claims are free."""
        for claim in self.unbound(name):
            self.released(claim)

    def allocated(self, claim):
        """For those who see claims and pods change apart, as do the next three."""
        name, asked = claim["metadata"]["name"], claim["spec"]["devices"]
        results = claim["status"]["allocation"]["devices"]["results"]
        wanted = {each["name"]: each["exactly"] for each in asked["requests"]}
        counts = {request: each.get("count", 1) for request, each in wanted.items()}
        assert Counter(each["request"] for each in results) == counts, f"{name}: wrong counts"
        self._held[name] = []
        for result in results:
            at, request = _device_of(result), wanted[result["request"]]
            assert at in self._devices, f"{name}: there is no {at}"
            assert at not in self._holders, f"{name}: {at} is held by {self._holders[at]}"
            assert at[2].startswith(request["deviceClassName"]), f"{name}: {at} is of no such class"
            for selector in request.get("selectors", ()):
                holds = _MEANINGS[selector["cel"]["expression"]]
                assert holds(self._devices[at][1]), f"{name}: {at} fails {selector}"
            self._holders[at] = name
            self._held[name].append(at)
        for constraint in asked.get("constraints", ()):
            devices = (self._devices[at][1] for at in self._held[name])
            first, *rest = (each["attributes"][constraint["matchAttribute"]] for each in devices)
            assert all(each == first for each in rest), f"{name} fails {constraint}"

    def bound(self, pod, claims):
        meta, node = pod["metadata"], pod["spec"]["nodeName"]
        assert len(claims) == len(pod["spec"]["resourceClaims"]), f"{meta['name']} lacks a claim"
        for claim in claims:
            name, status = claim["metadata"]["name"], claim["status"]
            consumers = [each["uid"] for each in status["reservedFor"]]
            assert consumers == [meta["uid"]], f"{name} is not reserved for {meta['name']}"
            assert status["allocation"]["nodeSelector"] == _only(node), f"{name} is not for {node}"
            for at in map(_device_of, status["allocation"]["devices"]["results"]):
                assert self._devices[at][0] == node, f"{name}: {at} is not on {node}"
        self._seat(pod, [claim["metadata"]["name"] for claim in claims])
        self.count += 1

    def numa_nodes_of(self, name):
        """The NUMA nodes of a bound pod's devices."""
        devices = (
            self._devices[at][1] for claim in self._pods[name][2] for at in self._held[claim]
        )
        return {device["attributes"][NUMA_NODE]["int"] for device in devices}

    def released(self, claim_name):
        for at in self._held.pop(claim_name, ()):
            del self._holders[at]

    def unbound(self, name):
        """Gives the names of its claims."""
        node, requests, claims = self._pods.pop(name)
        self._room[node].update(requests)
        return claims

    def _seat(self, pod, claims):
        name, spec = pod["metadata"]["name"], pod["spec"]
        node, requests = spec["nodeName"], _amounts(spec["containers"][0]["resources"]["requests"])
        assert name not in self._pods, f"{name} is placed twice"
        self._pods[name] = (node, requests, claims)
        self._room[node].subtract(requests)
        assert min(self._room[node].values()) >= 0, f"{name} overfills {node}"


def _name(index):
    return f"node-{index:05}"


def _uid(text):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, text))


def _classes():
    def selecting(driver):
        return {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}

    return [objects.manifest("DeviceClass", n, spec=selecting(d)) for n, d in _DRIVERS.items()]


def _node(index, machine):
    """The Node and its two slices. A PCIe root has two GPUs and at most one NIC."""
    name, roots = _name(index), machine.gpus // 2

    def place(root):
        numa_node = 2 * root // roots
        return {PCIE_ROOT: {"string": f"pci0000:{root + 1}0"}, NUMA_NODE: {"int": numa_node}}

    def gpu(number):
        attributes = {
            "uuid": {"string": f"GPU-{_uid(f'{name}/{number}')}"},
            "index": {"int": number},
            "model": {"string": machine.model},
            "driverVersion": {"version": "570.86.15"},
        }
        return {
            "name": f"gpu-{number}",
            "attributes": attributes | place(number // 2),
            "capacity": {"memory": {"value": f"{_GIBIBYTES[machine.model]}Gi"}},
        }

    def nic(number):
        mac = (2 << 40 | index << 8 | number).to_bytes(6).hex(":")
        attributes = {"mac": {"string": mac}, "rdma": {"bool": True}, "speedGbps": {"int": 400}}
        return {"name": f"nic-{number}", "attributes": attributes | place(number)}

    def published(driver, devices):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": list(devices)}
        return objects.manifest("ResourceSlice", f"{name}-{driver}", spec=spec)

    has = {"cpu": str(machine.cpus), "memory": f"{machine.gibibytes}Gi", "pods": "110"}
    node = objects.node(name, {"kubernetes.io/hostname": name}, **has)
    node["status"] |= {"allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}
    gpus, nics = map(gpu, range(machine.gpus)), map(nic, range(machine.nics))
    return [node, published(GPU, gpus), published(NIC, nics)]


def _claim_spec(gpus, nics, selector=None, matching=None):
    counts = {"gpu": gpus, "nic": nics}
    asks = {name: {"deviceClassName": name, "count": n} for name, n in counts.items() if n}
    if selector:
        asks["gpu"]["selectors"] = [{"cel": {"expression": _SELECTORS[selector][0]}}]
    devices = {"requests": [{"name": name, "exactly": ask} for name, ask in asks.items()]}
    return {
        "devices": devices | ({"constraints": [{"matchAttribute": matching}]} if matching else {})
    }


def _template(name, *shape):
    return objects.manifest("ResourceClaimTemplate", name, NAMESPACE, {"spec": _claim_spec(*shape)})


def _shapes():
    """Each template of the mixed workload, and how often it is asked for."""
    for selector in (None, *_SELECTORS):
        for name, weight, gpus, nics, matching in (
            ("single", 16, 1, 0, None),
            ("pair", 5, 2, 0, None),
            ("close-pair", 2, 2, 0, PCIE_ROOT),
            ("with-nic", 4, 1, 1, NUMA_NODE),
            ("aligned", 2, 2, 1, PCIE_ROOT),
        ):
            yield _template(f"{name}-{selector or 'any'}", gpus, nics, selector, matching), weight
    yield _template("four", 4, 0), 6


def _size(chance):
    cpu = chance.choice(("250m", "500m", "1", "1500m", "2", "3", "4", "6"))
    return cpu, f"{chance.choice((1, 2, 4, 8, 16, 24))}Gi"


def _residents(chance, index, machine, used=None):
    """Bound pods and their claims, on anything from none to all of the node's GPUs."""
    gpus = chance.sample(
        range(machine.gpus), chance.randint(0, machine.gpus) if used is None else used
    )
    nics = chance.sample(range(machine.nics), machine.nics)
    while gpus:
        name = f"resident-{index:05}-{len(gpus)}"
        own = [gpus.pop() for _ in range(min(len(gpus), chance.choice((1, 1, 2, 4))))]
        own_nics = [nics.pop()] if nics and chance.random() < 0.4 else []
        cpu, memory = _size(chance)
        requests = {"cpu": cpu, "memory": memory}
        resident = objects.pod(name, None, [name], NAMESPACE, requests, nodeName=_name(index))
        resident["metadata"]["uid"] = _uid(name)
        consumer = {"resource": "pods", "name": name, "uid": _uid(name)}
        yield _allocated(name, _name(index), sorted(own), own_nics, consumer)
        yield resident


def _allocated(name, node, gpus, nics, consumer):
    results = [
        {"request": kind, "driver": _DRIVERS[kind], "pool": node, "device": f"{kind}-{number}"}
        for kind, numbers in (("gpu", gpus), ("nic", nics))
        for number in numbers
    ]
    claim = objects.manifest("ResourceClaim", name, NAMESPACE, _claim_spec(len(gpus), len(nics)))
    claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    allocation = {"devices": {"results": results}, "nodeSelector": _only(node)}
    return claim | {"status": {"allocation": allocation, "reservedFor": [consumer]}}


def _only(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeSelectorTerms": [term]}


def _device_of(result):
    return result["driver"], result["pool"], result["device"]


def _amounts(resources):
    return Counter({name: _number(resources[name]) for name in ("cpu", "memory")})


def _number(quantity):
    """CPUs or GiB, in the spellings used here."""
    if quantity.endswith("m"):
        return int(quantity[:-1]) / 1000
    return int(quantity[:-2]) * 1024 if quantity.endswith("Ti") else int(quantity.rstrip("Gi"))
