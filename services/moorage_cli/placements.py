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
    held = held_by_consumer(claims)
    rows = []
    for pod in pods:
        meta = pod.metadata
        node = pod.spec.node_name if pod.placed else "-"
        rows.append(
            (meta.namespace, meta.name, pod.standing, node, devices(held.get(meta.uid, [])))
        )
    output.table(("NAMESPACE", "POD", "STATUS", "NODE", "DEVICES"), rows)
    for explanation, names in waiting_by_explanation(pods).items():
        who = ", ".join(names[:_MAX_NAMED])
        if len(names) > _MAX_NAMED:
            who += f" and {len(names) - _MAX_NAMED} more"
        verb = "waits" if len(names) == 1 else "wait"
        output.say(f"\n{who} {verb}:\n{indent(explanation, '  ')}")


def held_by_consumer(claims: Iterable[ResourceClaim]) -> dict[str, list[DeviceResult]]:
    """Return the devices of some claims, by the uid of each consumer that they are reserved for."""
    held: dict[str, list[DeviceResult]] = {}
    for claim in claims:
        if allocation := claim.status.allocation:
            for consumer in claim.status.reserved_for:
                held.setdefault(consumer.uid, []).extend(allocation.devices.results)
    return held


def waiting_by_explanation(pods: Iterable[Pod]) -> dict[str, list[str]]:
    """Return the pods that wait, as NAMESPACE/NAME, by what they were told."""
    waiting: dict[str, list[str]] = {}
    for pod in pods:
        if pod.waiting and (scheduled := condition(pod.status.conditions, "PodScheduled")):
            path = f"{pod.metadata.namespace}/{pod.metadata.name}"
            waiting.setdefault(scheduled.message, []).append(path)
    return waiting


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
    remarks = ["admin", *shares] if result.admin_access else shares
    return f"{result.device} ({' '.join(remarks)})" if remarks else result.device
