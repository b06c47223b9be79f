"""Binding conditions: what a driver must report of an allocated device before its pod is placed."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage_schemas.meta import condition, milliseconds
from moorage_schemas.resource import DeviceResult, ResourceClaim

TIMEOUT = 10 * 60 * 1000  # from the allocation, as in kube-scheduler


class Readiness(NamedTuple):
    awaited: tuple[str, ...] = ()  # in words
    failure: str = ""
    deadline: int | None = None


def readiness(claims: Iterable[ResourceClaim], now: int) -> Readiness:
    awaited: list[str] = []
    deadlines = []
    for claim in claims:
        allocation = claim.status.allocation
        for result in allocation.devices.results if allocation else ():
            if not (allocation and result.binding_conditions):
                continue
            device = f"device {result.device} of claim {claim.metadata.name}"
            if failed := _true(claim, result, result.binding_failure_conditions):
                return Readiness(failure=f"{device} reports {failed[0]}")
            met = _true(claim, result, result.binding_conditions)
            if not (unmet := ", ".join(c for c in result.binding_conditions if c not in met)):
                continue
            awaited.append(f"{device} to report {unmet}")
            if allocation.allocation_timestamp:
                deadlines.append(milliseconds(allocation.allocation_timestamp) + TIMEOUT)
                if deadlines[-1] <= now:
                    return Readiness(failure=f"{device} did not report {unmet} within 10 minutes")
    return Readiness(tuple(awaited), deadline=min(deadlines, default=None))


def _true(claim: ResourceClaim, result: DeviceResult, names: tuple[str, ...]) -> list[str]:
    device = result.driver, result.pool, result.device
    for status in claim.status.devices:
        is_its = status.share_id in (None, result.share_id)
        if is_its and (status.driver, status.pool, status.device) == device:
            found = (condition(status.conditions, name) for name in names)
            return [each.type for each in found if each and each.status == "True"]
    return []
