"""The facts of a claim: the devices that it holds, who uses it, and hardware that it has lost."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct, structs

from moorage_schemas import facts
from moorage_schemas.core import UNPLUGGED
from moorage_schemas.facts import AllocatedDevice, Fact, Reference
from moorage_schemas.meta import Key, condition
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import ResourceClaimSpec, ResourceClaimStatus
from moorage_solver.pods.node_rules import named_node


class _Identity(Struct, frozen=True, gc=False):
    uid: str = ""


class Claim(Struct, frozen=True, gc=False):
    """The parts of a ResourceClaim that its facts follow from, which are quicker to decode."""

    metadata: _Identity = _Identity()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


_CLAIMS = msgspec.json.Decoder(Claim)
_ABSENT = Claim()


def read(body: str | bytes | msgspec.Raw) -> Claim:
    """Decode the body of a ResourceClaim as far as `compare` needs it."""
    return _CLAIMS.decode(body)


def compare(key: Key, before: Claim | None, after: Claim | None) -> Iterator[Fact]:
    """Yield the facts between two versions of a claim: first what ends, and then what begins."""
    if before and after and before.metadata != after.metadata:  # another claim has taken the name
        yield from compare(key, before, None)
        before = None
    old, new = before or _ABSENT, after or _ABSENT
    if old.status == new.status:
        return
    claim = Reference(key.namespace, key.name, (after or old).metadata.uid)
    for resource, consumer in _consumers_only_of(old, new, key.namespace):
        yield facts.ConsumerReleased(claim, resource, consumer)
    if old.status.allocation != new.status.allocation:
        had, has = _allocated(claim, old), _allocated(claim, new)
        if not (had and has and _is_same(had, has)):
            if had:
                yield facts.DevicesFreed(claim, had.node, had.devices)
            if has:
                yield has
    for resource, consumer in _consumers_only_of(new, old, key.namespace):
        yield facts.ConsumerReserved(claim, resource, consumer)
    if old.status.devices != new.status.devices:
        yield from _losses(claim, old.status, new.status)


def _consumers_only_of(one: Claim, other: Claim, namespace: str) -> list[tuple[str, Reference]]:
    if not one.status.reserved_for:
        return []
    shared = {consumer.uid for consumer in other.status.reserved_for}
    return [
        (consumer.resource, Reference(namespace, consumer.name, consumer.uid))
        for consumer in one.status.reserved_for
        if consumer.uid not in shared
    ]


def _allocated(reference: Reference, claim: Claim) -> facts.DevicesAllocated | None:
    if (allocation := claim.status.allocation) is None:
        return None
    classes = {
        name: asked.device_class_name
        for request in claim.spec.devices.requests
        for name, asked in request.alternatives.items()
    }
    devices = [
        AllocatedDevice(
            result.driver,
            result.pool,
            result.device,
            result.request,
            classes.get(result.request, ""),
            bool(result.admin_access),
            result.share_id,
            result.consumed_capacity,
        )
        for result in allocation.devices.results
    ]
    node = named_node(allocation.node_selector) or ""
    return facts.DevicesAllocated(reference, node, tuple(devices))


def _is_same(one: facts.DevicesAllocated, other: facts.DevicesAllocated) -> bool:
    """kube-apiserver respells the quantities of an allocation, which frees nothing."""
    if one.node != other.node:
        return False
    return list(map(_by_value, one.devices)) == list(map(_by_value, other.devices))


def _by_value(device: AllocatedDevice) -> AllocatedDevice:
    try:
        amounts = {name: str(nanos(text)) for name, text in device.consumed_capacity.items()}
    except ValueError:  # no committed record may stop a reader
        return device
    return structs.replace(device, consumed_capacity=amounts)


def _losses(claim: Reference, old: ResourceClaimStatus, new: ResourceClaimStatus) -> Iterator[Fact]:
    was_missing, is_missing = _missing(old), _missing(new)
    results = new.allocation.devices.results if new.allocation else ()
    held = {(result.driver, result.pool, result.device) for result in results}
    for device in sorted((was_missing - is_missing) & held):
        yield facts.HardwareRestored(claim, *device)
    for device in sorted(is_missing - was_missing):
        yield facts.HardwareLost(claim, *device)


def _missing(status: ResourceClaimStatus) -> set[tuple[str, str, str]]:
    return {
        (entry.driver, entry.pool, entry.device)
        for entry in status.devices
        if (mark := condition(entry.conditions, UNPLUGGED)) and mark.status == "True"
    }
