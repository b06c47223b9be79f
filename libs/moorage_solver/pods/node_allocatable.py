"""Devices that stand for, or need, some of their node's own CPU and memory.

A slice says so in `nodeAllocatableResources`. A mapping is what the device is, such as eight CPUs,
and its claim serves one pod only. An overhead is what each pod and container needs to use it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage_schemas.core import MappedResource, NodeAllocatableClaimStatus, OverheadResource, Pod
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.resource import POD_CLAIM_NAME, Device, DeviceResult, ResourceClaim
from moorage_schemas.scheduling import GROUP_CLAIM_NAME


class NodeCharge(NamedTuple):
    """What one device takes of one resource of its node, in nano-units."""

    resource: str
    per_device: int = 0
    capacity: int | None = None  # an index into its capacities, sorted by name
    per_capacity: int = 0  # for each unit that is consumed of that one
    per_pod: int = 0
    per_container: int = 0

    def mapped(self, consumed: Sequence[int] | None) -> int:
        """Return the mapped amount, given what an allocation consumes of each capacity."""
        if self.capacity is None or consumed is None:
            return self.per_device
        return -(-consumed[self.capacity] * self.per_capacity // UNIT)

    def amount(self, consumed: Sequence[int] | None, containers: int) -> int:
        """Return the mapped amount and the overhead, for a claim that so many containers use."""
        return self.mapped(consumed) + self.per_pod + self.per_container * containers


def charges_of(device: Device) -> tuple[NodeCharge, ...]:
    """Return what the device takes of its node, which for most devices is nothing."""
    if device.node_allocatable_resources is None:
        return ()
    charges = []
    for resource, given in sorted(device.node_allocatable.items()):
        mapping, overhead = given.mapping, given.overhead
        charge = NodeCharge(resource)
        if mapping and (key := mapping.capacity_key) in device.capacity:
            index, factor = sorted(device.capacity).index(key), _amount(mapping.capacity_multiplier)
            charge = NodeCharge(resource, 0, index, factor)
            # An exclusive device has no consumed capacity: all of it is taken.
            whole = [_amount(device.capacity[name].value) for name in sorted(device.capacity)]
            charge = charge._replace(per_device=charge.mapped(whole))
        elif mapping:
            charge = NodeCharge(resource, _amount(mapping.device_multiplier))
        if overhead:
            per_pod, per_container = _amount(overhead.per_pod), _amount(overhead.per_container)
            charge = charge._replace(per_pod=per_pod, per_container=per_container)
        charges.append(charge)
    return tuple(charges)


def containers_using(pod: Pod, claim: ResourceClaim) -> tuple[str, ...]:
    """Return the name of a container for each of its references to the claim."""
    name, notes = claim.metadata.name, claim.metadata.annotations
    entries = {e.name for e in pod.spec.resource_claims if e.resource_claim_name == name}
    entries |= {e.name for e in pod.status.resource_claim_statuses if e.resource_claim_name == name}
    # One that has just been made from a template is not in the pod's status yet.
    entries = entries or {notes.get(POD_CLAIM_NAME) or notes.get(GROUP_CLAIM_NAME, "")}
    return tuple(
        container.name
        for container in (*pod.spec.init_containers, *pod.spec.containers)
        for reference in container.resources.claims
        if reference.name in entries
    )


def claim_status(
    claim: str, containers: tuple[str, ...], devices: Iterable[tuple[DeviceResult, Device]]
) -> NodeAllocatableClaimStatus | None:
    """Return the entry for a pod's status, or None if the claim takes nothing of the node."""
    mapped: Counter[str] = Counter()
    per_pod, per_container = mapped.copy(), mapped.copy()
    for result, device in devices:
        shares = [_amount(result.consumed_capacity.get(name)) for name in sorted(device.capacity)]
        for charge in charges_of(device):
            mapped[charge.resource] += charge.mapped(shares if result.share_id else None)
            per_pod[charge.resource] += charge.per_pod
            per_container[charge.resource] += charge.per_container
    mapping = tuple(MappedResource(name, quantity(mapped[name])) for name in sorted(+mapped))
    overhead = tuple(
        OverheadResource(name, _spelled(per_pod[name]), _spelled(per_container[name]))
        for name in sorted(per_pod + per_container)
    )
    if not (mapping or overhead):
        return None
    return NodeAllocatableClaimStatus(claim, containers, mapping, overhead)


def amounts_of(statuses: Iterable[NodeAllocatableClaimStatus]) -> Iterator[tuple[str, int]]:
    """Yield each amount that these entries of a pod's status add to its requests."""
    for status in statuses:
        for mapped in status.mapping:
            yield mapped.name, _amount(mapped.quantity)
        for overhead in status.overhead:
            per_container = _amount(overhead.per_container) * len(status.containers)
            yield overhead.name, _amount(overhead.per_pod) + per_container


def _amount(text: str | None) -> int:
    return max(0, nanos(text or "0"))


def _spelled(amount: int) -> str | None:
    return quantity(amount) if amount else None
