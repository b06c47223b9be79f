"""What a pod or a claim holds or asks for, in the resources that queues share.

A resource is named by its key in a ResourceQuota, and amounts are in nano-units. A device counts
for the class that its request names, and an extended resource for the class that backs it, if any.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction

from moorage_schemas.core import Pod
from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.queues import CPU, MEMORY
from moorage_schemas.quota import DEVICES, REQUESTS
from moorage_schemas.resource import (
    Allocation,
    DeviceClaim,
    DeviceResult,
    ExactRequest,
    RequestedDevices,
)
from moorage_solver.devices import DeviceId, Published
from moorage_solver.pods.demand import Classes
from moorage_solver.pods.requests import held_requests, is_extended, pod_requests
from moorage_solver.pods.standing import node_of
from moorage_topology.compute import CPU_CLASS, DRIVER, MEMORY_CLASS, resource_name

Tally = Counter[str]


class Measurer:
    """Measures pods and claims, under the fleet's classes and devices as they stand."""

    def __init__(self, classes: Classes, published: Callable[[DeviceId], Published | None]) -> None:
        self._classes, self._published = classes, published

    def resource(self, key: str) -> str:
        """Return the one name of a resource that may have two."""
        backing = self._classes.by_resource.get(key.removeprefix(REQUESTS))
        return backing + DEVICES if backing else key

    def of_pod(self, pod: Pod) -> Tally:
        """Return a pod's own requests, less the extended resources that a claim serves."""
        tally = Tally()
        for name, amount in requests_of(pod):
            tally[self.resource(REQUESTS + name)] += amount
        return tally

    def of_allocation(self, spec: DeviceClaim, allocation: Allocation) -> Tally:
        """Return what an allocation holds. A share of a device counts as its part."""
        asked = {name: each for r in spec.requests for name, each in r.alternatives.items()}
        tally = Tally()
        for result in allocation.devices.results:
            if result.driver == DRIVER and not result.admin_access:
                tally += of_zone(result.consumed_capacity)
            elif result.request in asked and not result.admin_access:
                device = self._published(DeviceId(result.driver, result.pool, result.device))
                part = int(UNIT * part_of(device, result)) if result.share_id else UNIT
                tally[asked[result.request].device_class_name + DEVICES] += part
        return +tally


def requests_of(pod: Pod) -> list[tuple[str, int]]:
    """Return a pod's CPU and memory, and the extended resources that no claim serves."""
    status = pod.status.extended_resource_claim_status
    served = {each.resource_name for each in status.request_mappings} if status else set()
    return [
        (name, amount)
        for name, amount in (held_requests(pod) if node_of(pod) else pod_requests(pod.spec))
        if name in ("cpu", "memory") or (is_extended(name) and name not in served)
    ]


def wanted_by(spec: DeviceClaim) -> Tally:
    """Return the most that a claim may come to hold of each resource."""
    total = Tally()
    for request in spec.requests:
        most = Tally()
        for subrequest in request.alternatives.values():
            most |= asked_by(subrequest, part=UNIT)
        total += most
    return total


def asked_by(subrequest: RequestedDevices, part: int = 1) -> Tally:
    """Return the least that one alternative takes. `part` stands for a share of unknown size."""
    name = subrequest.device_class_name
    amounts = subrequest.capacity.requests if subrequest.capacity else None
    if isinstance(subrequest, ExactRequest) and subrequest.admin_access:
        return Tally()
    if name in (CPU_CLASS, MEMORY_CLASS):
        return of_zone(amounts or {})
    return Tally({name + DEVICES: (subrequest.count or 1) * (part if amounts else UNIT)})


def part_of(device: Published | None, result: DeviceResult) -> Fraction:
    """Return how much of a device a result holds: of a share, its largest part of any capacity."""
    if result.admin_access:
        return Fraction(0)
    if not (device and result.share_id and result.consumed_capacity):
        return Fraction(1)
    whole = {name: nanos(each.value) for name, each in device.spec.capacity.items()}
    taken = ((nanos(amount), whole.get(name)) for name, amount in result.consumed_capacity.items())
    return min(Fraction(1), max((Fraction(n, of) for n, of in taken if of), default=Fraction(1)))


def readable(resource: str, amount: int) -> int:
    """Return an amount rounded down for people: to thousandths, or memory to MiB."""
    if resource == MEMORY and amount % (1000 * UNIT):
        return amount - amount % (2**20 * UNIT) or amount
    return amount - amount % (UNIT // 1000) or amount


def is_device(resource: str) -> bool:
    """Tell whether a resource is a class of devices or an extended resource."""
    return resource not in (CPU, MEMORY)


def foremost(resources: Iterable[str]) -> set[str]:
    """Return the resources by which a pod is judged: its devices, or else its CPU and memory."""
    every = set(resources)
    return set(filter(is_device, every)) or every


def of_zone(capacities: dict[str, str]) -> Tally:
    """Return the CPUs and the memory in a share of one of Moorage's own NUMA zones."""
    named = ((REQUESTS + resource_name(name), nanos(text)) for name, text in capacities.items())
    return +Tally({name: amount for name, amount in named if name in (CPU, MEMORY)})
