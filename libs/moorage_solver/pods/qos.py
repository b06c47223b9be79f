"""QoS classes as counted resources of a node."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from moorage_schemas.core import Pod, QosChoice, QosOffer
from moorage_topology.qos import NOTHING, Request, request_of, resources_of


class Slot(NamedTuple):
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
    pod: tuple[QosChoice, ...] = ()
    containers: tuple[tuple[str, tuple[QosChoice, ...]], ...] = ()


def qos_requests(pod: Pod, request: Request) -> tuple[QosRequest, ...]:
    own = {r for classes in request.containers.values() for r, name in classes.items() if name}
    resources = own.union(resource for resource, name in request.pod.items() if name)
    if not resources:
        return ()
    # An init container has ended before the next starts; a sidecar stays.
    total: Counter[tuple[str, str]] = Counter()
    peak = total.copy()
    for container in pod.spec.init_containers:
        peak |= (running := total + Counter(request.of(container.name).items()))
        total = running if container.restart_policy == "Always" else total
    for container in pod.spec.containers:
        total.update(request.of(container.name).items())
    counts = sorted((peak | total).items())
    return tuple(
        QosRequest(
            resource,
            request.pod.get(resource, ""),
            tuple((name, count) for (of, name), count in counts if of == resource),
            resource in own,
        )
        for resource in sorted(resources)
    )


def slots_of(subrequest: QosRequest, *, per_pod: bool) -> list[tuple[Slot, int]]:
    counts = ([(subrequest.pod, 1)] if subrequest.pod else []) if per_pod else subrequest.containers
    return [(Slot(subrequest.resource, name, per_pod), count) for name, count in counts]


def held_by(pod: Pod) -> list[tuple[Slot, int]]:
    """At both levels, so that the count stays right when a node's offer changes."""
    if (request := request_of(pod)) is NOTHING:
        return []
    subrequests = qos_requests(pod, request)
    return [
        each
        for subrequest in subrequests
        for at in (True, False)
        for each in slots_of(subrequest, per_pod=at)
    ]


def offered(offer: QosOffer) -> Slots:
    capacities = {
        Slot(name, each.name, per_pod): each.capacity or None
        for name, (resource, per_pod) in resources_of(offer).items()
        for each in resource.classes
    }
    return tuple(sorted(capacities.items()))


def less(free: Slots, subrequests: tuple[QosRequest, ...]) -> Slots:
    """What is left of a node's classes once a pod that fits there has its own."""
    taken = dict(
        each
        for subrequest in subrequests
        for at in (True, False)
        for each in slots_of(subrequest, per_pod=at)
    )
    return tuple([(slot, left and left - taken.get(slot, 0)) for slot, left in free])


def shortfalls(subrequests: tuple[QosRequest, ...], free: Slots) -> Iterator[tuple[str, str, int]]:
    """Each as a cause, the node's numbers, and by how much it misses."""
    left = dict(free)
    levels = {slot.resource: slot.per_pod for slot in left}
    for subrequest in subrequests:
        resource = f"QoS resource {subrequest.resource}"
        if (per_pod := levels.get(subrequest.resource)) is None:
            yield f"no {resource}", "", 0
            continue
        if per_pod and subrequest.by_container:
            yield f"{resource} is pod-level, so the pod must ask for it, not a container", "", 0
        for slot, count in slots_of(subrequest, per_pod=per_pod):
            if slot not in left:
                yield f"no class {slot.name} of {resource}", "", 0
            elif (has := left[slot]) is not None and has < count:
                detail = f"needs {count}; has {max(has, 0)} free"
                yield f"not enough room in class {slot.name} of {resource}", detail, count - has


def assigned(pod: Pod, offer: QosOffer) -> Assigned:
    """On a node that fits. Resources are spelt as that node spells them."""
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
