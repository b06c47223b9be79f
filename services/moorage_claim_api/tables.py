"""The columns that `kubectl get` shows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from moorage_objects import versions
from moorage_schemas.core import KubernetesEvent, Node, Pod
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json, condition, milliseconds
from moorage_schemas.queue_rows import foremost_rows
from moorage_schemas.queues import Queue
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import ResourceClaim
from moorage_schemas.scheduling import PodGroup
from moorage_service.clock import now

_NONE = "<none>"


class Column(NamedTuple):
    name: str
    cell: Callable[[Any], object]
    wide: bool = False


def age(since: str) -> str:
    """Return the time since a timestamp as kubectl writes it, such as `3m20s`."""
    if not since:
        return "<unknown>"
    seconds = max(0, now() - milliseconds(since)) // 1000
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    for fits, large, small in (
        (seconds < 120, f"{seconds}s", ""),
        (minutes < 10, f"{minutes}m", f"{seconds % 60}s"),
        (hours < 3, f"{minutes}m", ""),
        (hours < 8, f"{hours}h", f"{minutes % 60}m"),
        (days < 2, f"{hours}h", ""),
        (days < 8, f"{days}d", f"{hours % 24}h"),
        (days < 730, f"{days}d", ""),
    ):
        if fits:
            return large if small.startswith("0") else large + small
    return f"{days // 365}y"


def _pod_reason(pod: Pod) -> str:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    return " ".join(scheduled.message.split()) if scheduled and pod.waiting else ""


def _node_status(node: Node) -> str:
    readiness = "Ready" if node.ready else "NotReady"
    return f"{readiness},SchedulingDisabled" if node.spec.unschedulable else readiness


def _claim_state(claim: ResourceClaim) -> str:
    words = ["deleted"] if claim.metadata.deletion_timestamp else []
    if claim.status.allocation:
        words.append("allocated")
        if claim.status.reserved_for:
            words.append("reserved")
        if claim.status.deallocation_requested:
            words.append("deallocating")
    return ",".join(words) or "pending"


def _claim_devices(claim: ResourceClaim) -> str:
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return ",".join(f"{result.pool}/{result.device}" for result in results)


def _event_object(event: KubernetesEvent) -> str:
    return f"{event.involved_object.kind.lower()}/{event.involved_object.name}"


def _group_status(group: PodGroup) -> str:
    if group.metadata.deletion_timestamp:
        return "Terminating"
    scheduled = condition(group.status.conditions, "PodGroupScheduled")
    return "Placed" if scheduled and scheduled.status == "True" else "Waiting"


def _group_policy(group: PodGroup) -> str:
    gang = group.spec.scheduling_policy.gang
    return f"Gang of {gang.min_count}" if gang else "Basic"


def _quota_uses(quota: ResourceQuota, column: str) -> str:
    cells: dict[str, list[str]] = {"devices": [], "requests": [], "qos": []}
    for use in quota.status.uses():
        amounts = "/".join(use.amounts)
        if not use.class_name:
            cells["requests"].append(f"{use.resource}: {amounts}")
        elif use.unit == "devices":
            cells["devices"].append(f"{use.class_name}: {amounts}")
        else:
            cells["qos"].append(f"{use.resource}={use.class_name}: {amounts}")
    return ", ".join(cells[column])


def _queue_column(name: str, field: str, *, wide: bool = False) -> Column:
    """Return a column with one amount for each name in the column `Resources`."""

    def cell(queue: Queue) -> str:
        return ",".join(row.spelled(getattr(row, field)) for row in foremost_rows(queue.status))

    return Column(name, cell, wide)


_NAME = Column("Name", lambda view: view.metadata.name)
_AGE = Column("Age", lambda view: age(view.metadata.creation_timestamp))
_COLUMNS: dict[str, Sequence[Column]] = {
    "Pod": (
        _NAME,
        Column("Status", lambda pod: pod.standing),
        Column("Node", lambda pod: pod.spec.node_name),
        _AGE,
        Column("Claims", lambda pod: ",".join(pod.claim_names), wide=True),
        Column("Reason", _pod_reason, wide=True),
    ),
    "Node": (_NAME, Column("Status", _node_status), _AGE),
    "Namespace": (_NAME, Column("Status", lambda namespace: namespace.status.phase), _AGE),
    "ConfigMap": (_NAME, Column("Data", lambda m: len(m.data) + len(m.binary_data)), _AGE),
    "Event": (
        Column("Last Seen", lambda e: age(e.last_timestamp or e.metadata.creation_timestamp)),
        Column("Type", lambda event: event.type),
        Column("Reason", lambda event: event.reason),
        Column("Object", _event_object),
        Column("Message", lambda event: " ".join(event.message.split())),
        _NAME._replace(wide=True),
    ),
    "ResourceClaim": (
        _NAME,
        Column("State", _claim_state),
        _AGE,
        Column("Devices", _claim_devices, wide=True),
    ),
    "ResourceSlice": (
        _NAME,
        Column("Node", lambda each: each.spec.node_name),
        Column("Driver", lambda each: each.spec.driver),
        Column("Pool", lambda each: each.spec.pool.name),
        _AGE,
        Column("Devices", lambda each: len(each.spec.devices), wide=True),
    ),
    "ResourceClass": (_NAME, Column("DriverName", lambda each: each.driver_name), _AGE),
    "PodScheduling": (_NAME, Column("SelectedNode", lambda each: each.spec.selected_node), _AGE),
    "PodGroup": (
        _NAME,
        Column("Policy", _group_policy),
        Column("Status", _group_status),
        _AGE,
        Column("Priority", lambda group: group.spec.priority, wide=True),
    ),
    "PriorityClass": (
        _NAME,
        Column("Value", lambda each: each.value),
        Column("Global-Default", lambda each: str(each.global_default).lower()),
        _AGE,
        Column("PreemptionPolicy", lambda each: each.preemption_policy),
    ),
    "ResourceQuota": (
        _NAME,
        Column("Devices", lambda quota: _quota_uses(quota, "devices")),
        Column("QoS Classes", lambda quota: _quota_uses(quota, "qos")),
        _AGE,
        Column("Requests", lambda quota: _quota_uses(quota, "requests")),
    ),
    "Queue": (
        _NAME,
        Column("Parent", lambda queue: queue.spec.parent),
        Column("Weight", lambda queue: queue.spec.weight),
        Column("Resources", lambda q: ",".join(row.label for row in foremost_rows(q.status))),
        _queue_column("Guarantee", "guarantee"),
        _queue_column("Share", "share"),
        _queue_column("Used", "used"),
        _queue_column("Borrowed", "borrowed"),
        _queue_column("Waiting", "waiting"),
        _AGE,
        _queue_column("Limit", "limit", wide=True),
        Column("Running Pods", lambda queue: queue.status.running_pods, wide=True),
        Column("Waiting Pods", lambda queue: queue.status.waiting_pods, wide=True),
        Column("Namespaces", lambda queue: ",".join(queue.spec.namespaces), wide=True),
    ),
    "DeviceTaintRule": (
        _NAME,
        Column("Key", lambda rule: rule.spec.taint.key),
        Column("Value", lambda rule: rule.spec.taint.value),
        Column("Effect", lambda rule: rule.spec.taint.effect),
        _AGE,
    ),
}
_MANAGED_COLUMNS: dict[str, Sequence[Column]] = {
    "ResourceClaim": (
        _NAME,
        Column("ResourceClassName", lambda claim: claim.spec.resource_class_name),
        Column("AllocationMode", lambda claim: claim.spec.allocation_mode),
        Column("State", _claim_state),
        _AGE,
    ),
    "ResourceClaimTemplate": (
        _NAME,
        Column("ResourceClassName", lambda template: template.spec.spec.resource_class_name),
        Column("AllocationMode", lambda template: template.spec.spec.allocation_mode),
        _AGE,
    ),
}


def table(kind: Kind, version: str, rows: Sequence[tuple[str, object]]) -> Json:
    """Return a `Table`. Each row is an object's JSON, and what to send beside its cells."""
    known = _MANAGED_COLUMNS if versions.is_managed(kind, version) else _COLUMNS
    columns = known.get(kind.name, (_NAME, _AGE))
    decoder = msgspec.json.Decoder(kind.view)

    def cells(body: str) -> list[str]:
        view = decoder.decode(body)
        values = (column.cell(view) for column in columns)
        return [_NONE if value in ("", None) else str(value) for value in values]

    return {
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "columnDefinitions": [
            {
                "name": column.name,
                "type": "string",
                "format": "name" if column is _NAME else "",
                "description": "",
                "priority": int(column.wide),
            }
            for column in columns
        ],
        "rows": [{"cells": cells(body), "object": beside} for body, beside in rows],
    }
