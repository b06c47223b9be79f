"""Pods with their nodes and devices, for people."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from textwrap import indent

from moorage_cli import output
from moorage_schemas.core import Pod
from moorage_schemas.meta import condition
from moorage_schemas.resource import DeviceResult, ResourceClaim

_MAX_NAMED = 3


def show_placements(pods: Sequence[Pod], claims: Iterable[ResourceClaim]) -> None:
    """Print a table of pods, and then why they wait, once for all with the same reason."""
    held: dict[str, list[DeviceResult]] = {}
    for claim in claims:
        if allocation := claim.status.allocation:
            for consumer in claim.status.reserved_for:
                held.setdefault(consumer.uid, []).extend(allocation.devices.results)
    rows = []
    waiting: dict[str, list[str]] = {}
    for pod in pods:
        meta = pod.metadata
        node = pod.spec.node_name if pod.placed else "-"
        rows.append(
            (meta.namespace, meta.name, pod.standing, node, devices(held.get(meta.uid, [])))
        )
        if pod.waiting and (scheduled := condition(pod.status.conditions, "PodScheduled")):
            waiting.setdefault(scheduled.message, []).append(f"{meta.namespace}/{meta.name}")
    output.table(("NAMESPACE", "POD", "STATUS", "NODE", "DEVICES"), rows)
    for explanation, names in waiting.items():
        more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
        verb = "waits" if len(names) == 1 else "wait"
        output.say(f"\n{', '.join(names[:_MAX_NAMED])}{more} {verb}:\n{indent(explanation, '  ')}")


def devices(results: Sequence[DeviceResult]) -> str:
    """Return the devices of some results as one line, grouped by driver."""
    by_driver = groupby(results, lambda result: result.driver)
    return (
        "; ".join(f"{driver}: {', '.join(map(_device, own))}" for driver, own in by_driver) or "-"
    )


def _device(result: DeviceResult) -> str:
    shares = [
        f"{n.rpartition('/')[2]}={q}" for n, q in result.consumed_capacity.items() if q != "0"
    ]
    remarks = ["admin"] * bool(result.admin_access) + shares
    return f"{result.device} ({' '.join(remarks)})" if remarks else result.device
