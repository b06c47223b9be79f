"""Extended resources that a DeviceClass backs, as the requests of a claim made for the pod."""

from collections.abc import Container as Among

from msgspec import Struct

from moorage_schemas.core import Container, PodSpec
from moorage_schemas.quantity import UNIT, nanos

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"  # an annotation


class ExtendedRequest(Struct, frozen=True):
    """One request of the claim that is made for a pod's extended resources."""

    name: str
    resource: str
    count: int
    containers: tuple[str, ...]  # those that are given its devices


def extended_requests(spec: PodSpec, resources: Among[str]) -> list[ExtendedRequest]:
    """Return the requests of the claim that serves a pod's extended resources.

    An init container has ended before the others start, so it borrows their devices.
    """
    stages = spec.in_start_order()
    containers = [(index, container) for index, (container, _) in enumerate(stages)]
    brief = {index for index, (_, exits_first) in enumerate(stages) if exits_first}
    made: list[tuple[int, str, str, int, list[str]]] = []
    for index, container in sorted(containers, key=lambda each: (each[0] in brief, -each[0])):
        for number, (resource, count) in enumerate(_counts(container, resources)):
            for owner, _, kind, lent, users in made if index in brief else ():
                if kind == resource and owner > index and count > 0:
                    users.insert(0, container.name)
                    count -= lent
            if count > 0:
                name = f"container-{index}-request-{number}"
                made.append((index, name, resource, count, [container.name]))
    return [ExtendedRequest(n, r, count, tuple(users)) for _, n, r, count, users in sorted(made)]


def _counts(container: Container, resources: Among[str]) -> list[tuple[str, int]]:
    asked = container.resources.limits | container.resources.requests
    return sorted((n, -(-nanos(amount) // UNIT)) for n, amount in asked.items() if n in resources)
