"""The route `/moorage/v1/history`: who did what to an object, when, and because of what."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from moorage_ledger.facts import facts_between, pods
from moorage_ledger.scheduling.cluster_terms import IDENTITY
from moorage_objects import refusals
from moorage_schemas.causes import conditions
from moorage_schemas.cluster import TERMS
from moorage_schemas.commands import Settings
from moorage_schemas.facts import ConsumerReleased, ConsumerReserved, DevicesAllocated, DevicesFreed
from moorage_schemas.kinds import KINDS, is_custom
from moorage_schemas.meta import Json, Key, milliseconds, timestamp
from moorage_schemas.queue_rows import described, foremost_rows
from moorage_schemas.queues import Queue
from moorage_schemas.resource import ResourceClaim
from moorage_store.history import History
from moorage_store.read_models import Version

DEFAULT_LIMIT = 200
MAX_LIMIT = 2000
_MAX_FIELDS = 6
_NO_OBJECTS = ("Device", "Gang")
_BOOKKEEPING = (
    "resourceVersion",
    "generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    conditions.FIELD,
)


class Step(Struct, rename="camel", omit_defaults=True):
    """One event of an object's history, as the route gives it, with the step that caused it."""

    seq: int
    time: str
    sender: str
    event: str
    kind: str
    namespace: str
    name: str
    summary: str
    explanation: str = ""
    cause: "Step | None" = None


async def history(
    past: History, query: Mapping[str, str], last: int, namespaces: Collection[str] | None
) -> Json:
    """Answer a query for one object's history, or with no kind for that of a span.

    `last` is the seq that the read models have reached, and `namespaces` are those that the caller
    may see, or None for all. Raises `Refused` for a query that is not valid.
    """
    kind, namespace, name = (query.get(each, "") for each in ("kind", "namespace", "name"))
    if (kind or name) and not (kind in _NO_OBJECTS or kind in KINDS or is_custom(kind)):
        known = ", ".join([*_NO_OBJECTS, *KINDS])
        raise refusals.bad_request(f"kind must be KIND.GROUP or one of {known}")
    if (kind and not name) or not (kind + namespace + name).isprintable():
        raise refusals.bad_request("name must be given, and be printable")
    through, limit = await seq_at(past, query.get("at", ""), last), _limit(query)
    since = await seq_at(past, query.get("since") or "0", last, "since")
    base = await past.base_seq()
    after = max(base, since)
    if kind == "Device":
        found = await _of_device(past, name, through, limit + 1)
    else:
        if not kind:
            scope = [namespace] if namespace else namespaces
            versions = await past.of_namespaces(scope, after, through, limit + 1)
        elif kind == "Gang":
            versions = await _of_gang(past, Key(kind, namespace, name), after, through, limit + 1)
        else:
            key = Key(kind, namespace if is_namespaced(kind) else "", name)
            versions = await past.of_object(key, through, limit + 1)
        if kind == "Node":
            versions += await past.placements_on(name, through, limit + 1)
        found = [(version, "") for version in versions]
    found = sorted((each for each in found if each[0].seq > after), key=lambda each: each[0].seq)
    steps = [
        await _step(past, version, namespaces, summary)
        for version, summary in found[-limit:]
        if _is_seen(version, namespaces)
    ]
    answer = {"seq": through, "steps": steps, "hasEarlier": len(found) > limit}
    if since:
        answer["since"] = since
    if base:
        answer["archivedThrough"] = base
    if base and (last_archived := await past.version(base)):
        answer["archivedTime"] = timestamp(last_archived.time)
    return answer


def is_namespaced(kind: str) -> bool:
    """Tell whether the history of this kind goes by namespace. A custom kind's may."""
    return KINDS[kind].namespaced if kind in KINDS else kind != "Device"


def _is_seen(version: Version, namespaces: Collection[str] | None) -> bool:
    if version.kind == "Queue":  # it may be, or have been, another team's
        return namespaces is None
    owner = version.name if version.kind == "Namespace" else version.namespace
    return namespaces is None or not owner or owner in namespaces


async def seq_at(past: History, at: str, last: int, parameter: str = "at") -> int:
    """Return the seq that `at` names: it is a seq, an RFC 3339 time, or empty for the present."""
    if re.fullmatch("[0-9]{1,18}", at):
        if int(at) > last:
            raise refusals.bad_request(f"the ledger ends at seq {last}")
        return int(at)
    try:
        return await past.seq_at(milliseconds(at), last) if at else last
    except (ValueError, OverflowError):
        raise refusals.bad_request(f"{parameter} must be a seq or an RFC 3339 time") from None


def _limit(query: Mapping[str, str]) -> int:
    text = query.get("limit") or str(DEFAULT_LIMIT)
    if not (re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= MAX_LIMIT):
        raise refusals.bad_request(f"limit must be from 1 to {MAX_LIMIT}")
    return int(text)


async def _of_gang(past: History, gang: Key, after: int, through: int, limit: int) -> list[Version]:
    found: list[Version] = []
    while len(found) < limit and through > after:
        versions = await past.of_pods_with(gang.name, gang.namespace, through, MAX_LIMIT)
        for version in versions:
            if pods.gang_name(pods.read((await past.whole(version)).body).pod) == gang.name:
                found.append(version)
        through = versions[-1].seq - 1 if versions else after
    return found


async def _of_device(
    past: History, path: str, through: int, limit: int
) -> list[tuple[Version, str]]:
    where, _, name = path.rpartition("/")
    found = []
    for device, allocated, released in await past.of_device(name, where, through, limit):
        if version := await past.version(allocated):
            consumers = _consumers((await past.whole(version)).body)
            found.append((version, f"{device} allocated{_for(consumers)}"))
        if released and released <= through and (version := await past.version(released)):
            found.append((version, f"{device} freed"))
    return found


async def _step(
    past: History,
    version: Version,
    namespaces: Collection[str] | None,
    summary: str = "",
    *,
    is_cause: bool = False,
) -> Step:
    version = await past.whole(version)
    origin = await past.origin(version.cause) if version.cause and not is_cause else None
    if origin and not _is_seen(origin, namespaces):
        origin = None
    message = conditions.stored_with(version.message, version.body) if version.message else {}
    return Step(
        version.seq,
        timestamp(version.time),
        version.sender,
        version.event,
        version.kind,
        version.namespace,
        version.name,
        summary or await _summary(past, version),
        conditions.told(message, namespaces),
        await _step(past, origin, namespaces, is_cause=True) if origin else None,
    )


async def _summary(past: History, version: Version) -> str:
    key = Key(version.kind, version.namespace, version.name)
    match version.event:
        case "created" | "deleted":
            return version.event
        case "configured":
            return f"policy {msgspec.json.decode(version.body, type=Settings).policy}"
        case "pod-placed":
            devices = _short(await past.devices_given(key, version.uid))
            return f"placed on {version.node}" + (f" with {devices}" if devices else "")
        case "pod-waiting":
            return "waits"
        case "noticed":
            return version.reason or ""
    if key.kind == "ResourceClaim" and (summary := _claim_summary(key, version)):
        return summary
    before, after = map(msgspec.json.decode, (version.previous_body or "{}", version.body))
    fields = list(_changed(before, after, ""))
    if "metadata.deletionTimestamp" in fields:
        return "marked for deletion"
    if key == IDENTITY and _terms_in(before) != _terms_in(after):
        return "got the extender's settings, in the ledger and not in the cluster"
    if key.kind == "Queue" and (summary := _queue_summary(before, after)):
        return summary
    more = ", ..." if len(fields) > _MAX_FIELDS else ""
    return f"updated {', '.join(fields[:_MAX_FIELDS])}{more}"


def _terms_in(namespace: Json) -> object:
    return namespace.get("metadata", {}).get("annotations", {}).get(TERMS)


def _queue_summary(before: Json, after: Json) -> str:
    """Say how a Queue's spec was edited, or where it stands now, or nothing if neither changed."""
    old, new = (msgspec.convert(document, Queue) for document in (before, after))
    if old.spec != new.spec:
        was, now = before.get("spec", {}), after.get("spec", {})
        return "; ".join(
            f"set {field} to {msgspec.json.encode(now[field]).decode()}"
            if field in now
            else f"unset {field}"
            for field in sorted(was | now)
            if was.get(field) != now.get(field)
        )
    if old.status == new.status:
        return ""
    return "; ".join(map(described, foremost_rows(new.status))) or "uses nothing"


def _claim_summary(key: Key, version: Version) -> str:
    """Say what became of a claim's devices and consumers, or nothing if they are as they were."""
    reserved, released, is_free = set[str](), set[str](), False
    for fact in facts_between(key, version.previous_body, version.body):
        if isinstance(fact, DevicesAllocated):
            devices = _short([f"{d.driver}/{d.pool}/{d.device}" for d in fact.devices])
            return f"allocated {devices}".strip() + _for(_consumers(version.body))
        if isinstance(fact, DevicesFreed):
            is_free = True
        elif isinstance(fact, ConsumerReserved):
            reserved.add(_consumer(fact.resource, fact.consumer.name))
        elif isinstance(fact, ConsumerReleased):
            released.add(_consumer(fact.resource, fact.consumer.name))
    parts = []
    if released or is_free:
        parts.append(f"released by {', '.join(sorted(released)) or 'nobody'}")
    if is_free:
        parts.append("its devices are free")
    if reserved:
        parts.append("reserved" + _for(reserved))
    return "; ".join(parts)


def _changed(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and path.count(".") < 2:
        for name in sorted(old.keys() | new.keys()):
            if name not in _BOOKKEEPING:
                yield from _changed(old.get(name), new.get(name), f"{path}.{name}".lstrip("."))
    elif old != new:
        yield path


def _short(devices: list[str]) -> str:
    """`gpu.example.com: gpu-0, gpu-1`, without the pool, which is nearly always the node."""
    by_driver: dict[str, list[str]] = {}
    for device in devices:
        by_driver.setdefault(device.partition("/")[0], []).append(device.rpartition("/")[2])
    return "; ".join(f"{driver}: {', '.join(names)}" for driver, names in by_driver.items())


def _consumers(body: str) -> set[str]:
    status = msgspec.json.decode(body, type=ResourceClaim).status
    return {_consumer(consumer.resource, consumer.name) for consumer in status.reserved_for}


def _consumer(resource: str, name: str) -> str:
    return f"{resource.removesuffix('s')} {name}"


def _for(consumers: set[str]) -> str:
    return f" for {', '.join(sorted(consumers))}" if consumers else ""
