"""What of a pod the kubelet pins to NUMA nodes. Amounts are in nano-units."""

from collections import Counter

from msgspec import Struct

from moorage_schemas import peaks
from moorage_schemas.core import Container, PodSpec
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology.zones import CPU, MEMORY, is_memory

Amounts = tuple[tuple[str, int], ...]


class ContainerNeeds(Struct, frozen=True):
    """What the kubelet pins for one container."""

    name: str
    amounts: Amounts
    exits_first: bool = False  # an init container that is not a sidecar


class PodNeeds(Struct, frozen=True, cache_hash=True):
    """The containers that have anything pinned, in the order that the kubelet starts them."""

    containers: tuple[ContainerNeeds, ...] = ()

    @property
    def peak(self) -> Amounts:
        """The most that is pinned at any moment of the pod's life."""
        stages = ((Counter(dict(each.amounts)), each.exits_first) for each in self.containers)
        return tuple(sorted(peaks.peak(stages).items()))


def pod_needs(spec: PodSpec) -> PodNeeds:
    """Return what the kubelet's managers would pin for each of the pod's containers."""
    # The CPU and memory managers pass over a pod that has pod-level resources.
    exclusive = not (spec.resources.requests or spec.resources.limits) and all(
        map(_is_guaranteed, (*spec.init_containers, *spec.containers))
    )
    containers = (
        ContainerNeeds(container.name, _pinned(container, exclusive), exits_first)
        for container, exits_first in spec.in_start_order()
    )
    return PodNeeds(tuple(container for container in containers if container.amounts))


def _is_guaranteed(container: Container) -> bool:
    limits, requests = container.resources.limits, container.resources.requests
    return all(
        name in limits and 0 < nanos(limits[name]) == nanos(requests.get(name, limits[name]))
        for name in (CPU, MEMORY)
    )


def _pinned(container: Container, exclusive: bool) -> Amounts:
    def is_pinned(name: str, amount: int) -> bool:
        if name == CPU:
            return exclusive and amount % UNIT == 0
        return exclusive if is_memory(name) else "/" in name

    asked = container.resources.limits | container.resources.requests
    amounts = ((name, nanos(asked[name])) for name in sorted(asked))
    return tuple((name, amount) for name, amount in amounts if amount and is_pinned(name, amount))
