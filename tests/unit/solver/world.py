"""A fleet and a placer, driven with plain values and no ledger."""

import msgspec

from moorage_schemas.commands import Settings
from moorage_schemas.core import Node, Pod
from moorage_schemas.meta import Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.resource import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.placer.placer import Placer
from moorage_solver.pods.placement import Placement

DRIVER = "lab.example.com"
VIEWS = (
    Node,
    Pod,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    NodeResourceTopology,
)
VIEWS = {view.__name__: view for view in VIEWS}
_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, capacity=None, draws=None, spec=None, **attributes):
    """With a `capacity` it is shareable. `draws` has the counters of each counter set."""

    def typed(value):
        if isinstance(value, list):
            return {_TYPES[type(value[0])] + "s": value}
        return {_TYPES[type(value)]: value}

    made = {"name": name, **(spec or {})}
    made["attributes"] = {key: typed(v) for key, v in attributes.items() if v is not None}
    if capacity is not None:
        made |= {"capacity": amounts(capacity), "allowMultipleAllocations": True}
    made["consumesCounters"] = [
        {"counterSet": name, "counters": amounts(each)} for name, each in (draws or {}).items()
    ]
    return made


def amounts(values):
    return {name: {"value": str(value)} for name, value in values.items()}


def ask(count=1, where="", capacity=None, device_class="any", **more):
    """In `where`, `a` stands for the driver's attributes. A count of None asks for all."""
    made = {"deviceClassName": device_class, **more}
    made |= {"allocationMode": "All"} if count is None else {"count": count}
    if where:
        expression = f'cel.bind(a, device.attributes["{DRIVER}"], {where})'
        made["selectors"] = [{"cel": {"expression": expression}}]
    if capacity:
        made["capacity"] = {"requests": {name: str(n) for name, n in capacity.items()}}
    return made


def claim(match=(), distinct=(), **requests):
    """A request is an ask or a list of them. A constraint is a name, or (name, requests)."""
    made = [
        {"name": name, "firstAvailable": [{"name": f"s{i}", **a} for i, a in enumerate(each)]}
        if isinstance(each, list)
        else {"name": name, "exactly": each}
        for name, each in requests.items()
    ]
    constraints = [
        {kind: f"{DRIVER}/{name}", "requests": scope}
        for kind, given in (("matchAttribute", match), ("distinctAttribute", distinct))
        for name, scope in ((each, []) if isinstance(each, str) else each for each in given)
    ]
    return {"devices": {"requests": made, "constraints": constraints}}


class World:
    def __init__(self, **settings):
        self.fleet = Fleet()
        self.settings = Settings(**settings)
        self.placer = Placer(self.fleet, self.settings)
        self.objects = {}
        self._pods = 0
        self.put("DeviceClass", "any", spec={})

    def put(self, kind, name, metadata=None, **fields):
        view = msgspec.convert(
            {"metadata": {"name": name, **(metadata or {})}, **fields}, VIEWS[kind]
        )
        self.store(kind, name, view)

    def store(self, kind, name, view):
        """A view of None deletes."""
        key = Key(kind, "default" if kind in ("Pod", "ResourceClaim") else "", name)
        self.fleet.replace(key, self.objects.pop(key, None), view)
        if view:
            self.objects[key] = view

    def node(self, name, devices=(), counters=None, labels=None, **capacity):
        status = {"capacity": {resource: str(n) for resource, n in capacity.items()}}
        self.put("Node", name, {"labels": labels or {}}, status=status)
        if devices:
            self.slice(name, devices, counters, nodeName=name)
        return self

    def slice(self, name, devices, counters=None, pool=None, **where):
        sets = [{"name": n, "counters": amounts(each)} for n, each in (counters or {}).items()]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1} | (pool or {})
        spec = {"driver": DRIVER, "pool": pool, "devices": list(devices), "sharedCounters": sets}
        self.put("ResourceSlice", name, spec=spec | where)

    def hold(self, pool, name, **consumed):
        result = {"request": "r", "driver": DRIVER, "pool": pool, "device": name}
        if consumed:
            result |= {
                "shareID": "old",
                "consumedCapacity": {k: str(n) for k, n in consumed.items()},
            }
        self.put(
            "ResourceClaim",
            f"holds-{pool}-{name}",
            status={"allocation": {"devices": {"results": [result]}}},
        )

    def pod(self, *specs, align=None, requests=None, **spec):
        """A pod, and its claims."""
        self._pods += 1
        name = f"pod-{self._pods}"
        resources = {"requests": {resource: str(n) for resource, n in (requests or {}).items()}}
        metadata = {"name": name, "namespace": "default", "uid": name}
        pod = {
            "metadata": metadata | {"annotations": {"moorage.dev/align": align} if align else {}},
            "spec": {"containers": [{"name": "main", "resources": resources}], **spec},
        }
        claims = [
            {"metadata": metadata | {"name": f"{name}-{i}", "uid": f"{name}-{i}"}, "spec": each}
            for i, each in enumerate(specs)
        ]
        return msgspec.convert(pod, Pod), msgspec.convert(claims, list[ResourceClaim])

    def ask(self, *specs, **options):
        return self.placer.place(*self.pod(*specs, **options))

    def run(self, *specs, **options):
        return self.submit(*self.pod(*specs, **options))

    def submit(self, pod, claims):
        """Place a pod, and record that as the ledger would."""
        outcome = self.placer.place(pod, claims)
        self.fleet.note_demand(pod, claims)
        if isinstance(outcome, Placement):
            replace = msgspec.structs.replace
            for each, allocation in zip(claims, outcome.allocations, strict=True):
                status = replace(each.status, allocation=allocation)
                self.store("ResourceClaim", each.metadata.name, replace(each, status=status))
            spec = replace(pod.spec, node_name=outcome.node)
            status = replace(pod.status, phase="Running")
            self.store("Pod", pod.metadata.name, replace(pod, spec=spec, status=status))
        return outcome

    def end(self, pod, claims):
        self.store("Pod", pod.metadata.name, None)
        for each in claims:
            self.store("ResourceClaim", each.metadata.name, None)


def devices_of(placement):
    assert isinstance(placement, Placement), placement.explanation
    return [result.device for each in placement.allocations for result in each.devices.results]
