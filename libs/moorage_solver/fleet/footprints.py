"""What a pod or a claim takes of the fleet, and the totals in which that is counted."""

from typing import Any

from msgspec.structs import replace

from moorage_schemas.core import Pod
from moorage_schemas.resource import DeviceResult, ResourceClaim
from moorage_solver.pods import qos
from moorage_solver.pods.requests import Amounts, held_requests
from moorage_solver.pods.standing import node_of

Footprint = tuple[str, Amounts, list[tuple[qos.Slot, int]]]  # a node, requests and QoS classes


def footprint_of(pod: Pod) -> Footprint | None:
    """Return what a pod takes of its node, or None if it has none."""
    node = node_of(pod)
    return (node, held_requests(pod), qos.held_by(pod)) if node else None


def results_of(claim: ResourceClaim | None) -> tuple[DeviceResult, ...]:
    """Return the devices that a claim holds."""
    if not (claim and claim.status.allocation):
        return ()
    results = claim.status.allocation.devices.results
    if claim.unknown_fields:  # there is no telling how much a share takes, so it takes all
        return tuple(replace(result, share_id=None) for result in results)
    return results


def add_to(totals: dict[Any, int], key: object, amount: int) -> None:
    """Add to a total, and drop one that comes to nothing."""
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        totals.pop(key, None)
