"""QoS classes as counted resources of a node."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod, QosChoice, QosOffer
from moorage_schemas.peaks import peak
from moorage_topology.qos import NOTHING, Request, request_of, resources_of


class Slot(NamedTuple):
    """A class of a QoS resource, counted by pods or by containers."""

    resource: str
    name: str  # the class's
    per_pod: bool


Slots = tuple[tuple[Slot, int | None], ...]  # with their number; None has no limit


class QosRequest(NamedTuple):
    """What a pod needs of one resource, for either level at which a node may offer it."""

    resource: str
    pod: str  # the class, or ""
    containers: tuple[tuple[str, int], ...]  # the most that are in each class at one time
    by_container: bool  # whether a container asks for itself


class Assigned(NamedTuple):
    """The classes that a placed pod and each of its containers have."""

    pod: tuple[QosChoice, ...] = ()
    containers: tuple[tuple[str, tuple[QosChoice, ...]], ...] = ()


def qos_requests(pod: Pod, request: Request) -> tuple[QosRequest, ...]:
    """Return what the pod asks of each QoS resource, with the most containers at any moment."""
    own = {r for classes in request.containers.values() for r, name in classes.items() if name}
    resources = own.union(resource for resource, name in request.pod.items() if name)
    if not resources:
        return ()
    stages = (
        (Counter(request.of(container.name).items()), exits_first)
        for container, exits_first in pod.spec.in_start_order()
    )
    counts = sorted(peak(stages).items())
    return tuple(
        QosRequest(
            resource,
            request.pod.get(resource, ""),
            tuple((name, count) for (of, name), count in counts if of == resource),
            resource in own,
        )
        for resource in sorted(resources)
    )


def slots_of(asked: QosRequest, *, per_pod: bool) -> list[tuple[Slot, int]]:
    """Return the assignments that a request takes where its resource is offered at that level."""
    counts = ([(asked.pod, 1)] if asked.pod else []) if per_pod else asked.containers
    return [(Slot(asked.resource, name, per_pod), count) for name, count in counts]


def held_by(pod: Pod) -> list[tuple[Slot, int]]:
    """Return the pod's assignments at both levels, since a node's offer may change level."""
    if (request := request_of(pod)) is NOTHING:
        return []
    requests = qos_requests(pod, request)
    return [
        each for asked in requests for at in (True, False) for each in slots_of(asked, per_pod=at)
    ]


def offered(offer: QosOffer) -> Slots:
    """Return the capacity of each class in a node's offer. None is no limit."""
    capacities = {
        Slot(name, each.name, per_pod): each.capacity or None
        for name, (resource, per_pod) in resources_of(offer).items()
        for each in resource.classes
    }
    return tuple(sorted(capacities.items()))


def less(free: Slots, requests: tuple[QosRequest, ...]) -> Slots:
    """Return what is left of a node's classes once a pod that fits there has its own."""
    taken = dict(
        each for asked in requests for at in (True, False) for each in slots_of(asked, per_pod=at)
    )
    return tuple([(slot, left and left - taken.get(slot, 0)) for slot, left in free])


def shortfalls(
    requests: tuple[QosRequest, ...], free: Slots
) -> Iterator[tuple[Cause, Cause | None, int]]:
    """Yield what a node lacks, each as a cause, the node's numbers, and by how much it misses."""
    left = dict(free)
    levels = {slot.resource: slot.per_pod for slot in left}
    for request in requests:
        resource = request.resource
        if (per_pod := levels.get(resource)) is None:
            yield cause("no-qos-resource", resource=resource), None, 0
            continue
        if per_pod and request.by_container:
            yield cause("qos-is-pod-level", resource=resource), None, 0
        for slot, count in slots_of(request, per_pod=per_pod):
            if slot not in left:
                yield cause("no-qos-class", name=slot.name, resource=resource), None, 0
            elif (has := left[slot]) is not None and has < count:
                full = cause("qos-class-full", name=slot.name, resource=resource)
                yield full, cause("needs-count", needs=count, free=max(has, 0)), count - has


def assigned(pod: Pod, offer: QosOffer) -> Assigned:
    """Return the classes that the pod gets on a node that fits, spelt as that node does."""
    request, known = request_of(pod), resources_of(offer)

    def choices(classes: dict[str, str], *, per_pod: bool) -> tuple[QosChoice, ...]:
        return tuple(
            QosChoice(known[resource][0].name, name)
            for resource, name in sorted(classes.items())
            if name and resource in known and known[resource][1] == per_pod
        )

    names = (each.name for each in pod.spec.init_containers + pod.spec.containers)
    containers = ((name, choices(request.of(name), per_pod=False)) for name in names)
    return Assigned(choices(request.pod, per_pod=True), tuple(c for c in containers if c[1]))
