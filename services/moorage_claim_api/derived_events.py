"""Kubernetes Events that are derived from the ledger's events when they are read."""

import msgspec

from moorage_schemas.causes import conditions
from moorage_schemas.core import EVENT_LIFETIME
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import timestamp
from moorage_service.clock import now
from moorage_store.read_models import Listed, Version


def oldest_time() -> int:
    return now() - EVENT_LIFETIME


def seq_of(name: str) -> int | None:
    """Return the seq of the ledger's event from which an Event of this name would be derived."""
    digits = name.rpartition(".")[2]
    is_ours = len(digits) == 12 and all(digit in "0123456789abcdef" for digit in digits)
    return int(digits, 16) if is_ours else None


def derive(version: Version) -> Listed | None:
    if version.reason is None or version.time <= oldest_time():
        return None
    namespace, name = version.namespace or "default", f"{version.name[:240]}.{version.seq:012x}"
    when = timestamp(version.time)
    involved = {
        "apiVersion": KINDS[version.kind].api_version(),
        "kind": version.kind,
        "namespace": version.namespace,
        "name": version.name,
        "uid": version.uid,
        "resourceVersion": str(version.seq),
    }
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"00000000-0000-4000-8000-{version.seq:012x}",
            "resourceVersion": str(version.seq),
            "creationTimestamp": when,
        },
        "involvedObject": {field: value for field, value in involved.items() if value},
        "type": "Warning" if version.warning else "Normal",
        "reason": version.reason,
        **conditions.stored_with(version.message or "", version.body),
        "source": {"component": "moorage"},
        "reportingComponent": "moorage",
        "count": 1,
        "firstTimestamp": when,
        "lastTimestamp": when,
    }
    return Listed(namespace, name, msgspec.json.encode(event).decode())
