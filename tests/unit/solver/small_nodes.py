"""Seeded small nodes with compatibility groups, derived attributes and devices that take CPUs.

`is_valid` and `can_be_met` judge them by trying every choice, and share no code with the solver.
"""

from itertools import combinations, product

from tests.support import objects

ATTRIBUTE = "example.com/zone"
_OWN = f'device.attributes["{objects.DRIVER}"]'
DERIVATIONS = {
    f"{_OWN}.a": lambda a, b: {a},
    f"{_OWN}.b": lambda a, b: {b},
    f"({_OWN}.a + 1) % 3": lambda a, b: {(a + 1) % 3},
    f"[{_OWN}.a, {_OWN}.b]": lambda a, b: {a, b},
    f"[{_OWN}.a, {_OWN}.b].filter(n, n > 1)": lambda a, b: {a, b} - {0, 1},
    f"string({_OWN}.a)": lambda a, b: {str(a)},
}
SELECTORS = {
    "true": lambda a, b: True,
    f"{_OWN}.a > 0": lambda a, b: a > 0,
    f"{_OWN}.b < 2": lambda a, b: b < 2,
}


def case(random, *, with_cpus=True):
    """A node's devices, its CPUs, and a claim's `devices`."""
    has_groups, has_cpus = random.random() < 0.5, with_cpus and random.random() < 0.5
    devices = [_device(random, i, has_groups, has_cpus) for i in range(random.randint(3, 7))]
    names = [f"r{index}" for index in range(random.randint(1, 3))]
    constraints = []
    if random.random() < 0.75:
        kind = random.choice(["matchAttribute", "distinctAttribute"])
        constraints.append({kind: ATTRIBUTE})
    requests = [_request(random, name, bool(constraints)) for name in names]
    return devices, random.randint(2, 12), {"requests": requests, "constraints": constraints}


def manifests(devices, cpus, asked):
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    common = {"driver": objects.DRIVER, "nodeName": "n", "pool": pool}
    sets = [{"name": name, "counters": {"slots": {"value": "4"}}} for name in ("x", "y")]
    pod = objects.pod("p", claims=["c"])
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "c"}]
    return [
        objects.node("n", cpu=str(cpus)),
        objects.device_class(),
        objects.manifest("ResourceSlice", "counters", spec=common | {"sharedCounters": sets}),
        objects.manifest("ResourceSlice", "devices", spec=common | {"devices": devices}),
        objects.manifest("ResourceClaim", "c", "default", {"devices": asked}),
        pod,
    ]


def can_be_met(devices, cpus, asked):
    requests = asked["requests"]
    choices = product(*(combinations(devices, each["exactly"]["count"]) for each in requests))
    return any(
        is_valid(
            [(r, d) for r, own in zip(requests, choice, strict=True) for d in own], cpus, asked
        )
        for choice in choices
    )


def is_valid(picks, cpus, asked):
    """`picks` are pairs of a request and a device."""
    devices = [device for _, device in picks]
    if len({device["name"] for device in devices}) < len(devices):
        return False
    for request, device in picks:
        if not SELECTORS[request["exactly"]["selectors"][0]["cel"]["expression"]](
            *_numbers(device)
        ):
            return False
    for name in ("x", "y"):
        uses = [
            u for d in devices for u in d.get("consumesCounters", ()) if u["counterSet"] == name
        ]
        if sum(int(use["counters"]["slots"]["value"]) for use in uses) > 4:
            return False
        if uses and not set.intersection(*({*u.get("compatibilityGroups", [None])} for u in uses)):
            return False
    if sum(map(_cpus, devices)) > cpus:
        return False
    values = [_values(request, device) for request, device in picks]
    for constraint in asked["constraints"]:
        if "matchAttribute" in constraint:
            return bool(set.intersection(*values))
        return all(values) and not any(a & b for a, b in combinations(values, 2))
    return True


def _device(random, index, has_groups, has_cpus):
    attributes = {name: {"int": random.randrange(3)} for name in ("a", "b")}
    if random.random() < 0.8:
        attributes[ATTRIBUTE] = {"int": random.randrange(3)}
    device = {"name": f"gpu-{index}", "attributes": attributes}
    if has_groups:
        use = {"counterSet": random.choice("xy"), "counters": {"slots": {"value": "1"}}}
        if groups := random.sample(["mig", "vgpu", "mps"], random.choice([0, 1, 2, 2])):
            use["compatibilityGroups"] = groups
        device["consumesCounters"] = [use]
    if has_cpus and random.random() < 0.8:
        amount = str(random.randint(1, 4))
        ways = [{"mapping": {"deviceMultiplier": amount}}, {"overhead": {"perContainer": amount}}]
        device["nodeAllocatableResources"] = {"cpu": random.choice(ways)}
    return device


def _request(random, name, is_constrained):
    exact = {"deviceClassName": "gpu", "count": random.choice([1, 1, 2])}
    exact["selectors"] = [{"cel": {"expression": random.choice(list(SELECTORS))}}]
    if is_constrained and random.random() < 0.8:
        expression = random.choice(list(DERIVATIONS))
        exact["derivedAttributes"] = [{"name": ATTRIBUTE, "expression": expression}]
    return {"name": name, "exactly": exact}


def _numbers(device):
    return device["attributes"]["a"]["int"], device["attributes"]["b"]["int"]


def _values(request, device):
    for derived in request["exactly"].get("derivedAttributes", ()):
        return DERIVATIONS[derived["expression"]](*_numbers(device))
    return set(device["attributes"].get(ATTRIBUTE, {}).values())


def _cpus(device):
    ways = device.get("nodeAllocatableResources", {}).get("cpu", {}).values()
    return sum(int(amount) for way in ways for amount in way.values())
