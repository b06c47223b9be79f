"""Binding conditions: what a driver must report of an allocated device before its pod is placed."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage_schemas.causes import Cause, cause
from moorage_schemas.meta import condition, milliseconds
from moorage_schemas.resource import DeviceResult, ResourceClaim

TIMEOUT = 10 * 60 * 1000  # from the allocation, as in kube-scheduler
_MOST_NAMED = 8  # devices


class Readiness(NamedTuple):
    """What some claims' devices have yet to report, or why they never will."""

    awaited: tuple[Cause, ...] = ()
    failure: Cause | None = None
    deadline: int | None = None


def readiness(claims: Iterable[ResourceClaim], now: int) -> Readiness:
    """Return how far the devices of these claims have come."""
    awaited: list[Cause] = []
    deadlines = []
    for claim in claims:
        allocation = claim.status.allocation
        for result in allocation.devices.results if allocation else ():
            if not (allocation and result.binding_conditions):
                continue
            device, name = result.device, claim.metadata.name
            if failed := _true(claim, result, result.binding_failure_conditions):
                return Readiness(
                    failure=cause("device-reports", device=device, claim=name, condition=failed[0])
                )
            met = _true(claim, result, result.binding_conditions)
            if not (unmet := tuple(c for c in result.binding_conditions if c not in met)):
                continue
            awaited.append(cause("device-to-report", device=device, claim=name, conditions=unmet))
            if allocation.allocation_timestamp:
                deadlines.append(milliseconds(allocation.allocation_timestamp) + TIMEOUT)
                if deadlines[-1] <= now:
                    return Readiness(
                        failure=cause(
                            "device-timed-out", device=device, claim=name, conditions=unmet
                        )
                    )
    return Readiness(tuple(awaited), deadline=min(deadlines, default=None))


def _true(claim: ResourceClaim, result: DeviceResult, names: tuple[str, ...]) -> list[str]:
    device = result.driver, result.pool, result.device
    for status in claim.status.devices:
        is_its = status.share_id in (None, result.share_id)
        if is_its and (status.driver, status.pool, status.device) == device:
            found = (condition(status.conditions, name) for name in names)
            return [each.type for each in found if each and each.status == "True"]
    return []


def awaiting(node: str, ready: Readiness) -> Cause:
    """Say what a pod waits for whose devices are allocated."""
    awaited = ready.awaited[:_MOST_NAMED] or (cause("its-turn"),)
    if (rest := len(ready.awaited) - _MOST_NAMED) > 0:
        awaited += (cause("and-more", count=rest),)
    return cause("awaits-devices", node=node, awaited=awaited)
