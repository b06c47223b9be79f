"""The route `/moorage/v1/history`: who did what to an object, when, and because of what."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, structs

from moorage_claim_api.access import rights
from moorage_objects import refusals
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key, milliseconds, timestamp
from moorage_schemas.resource import ResourceClaim, ResourceClaimStatus
from moorage_store.history import History
from moorage_store.read_models import Version

DEFAULT_LIMIT = 200
MAX_LIMIT = 2000
_MAX_FIELDS = 6
_BOOKKEEPING = ("resourceVersion", "generation", "kubectl.kubernetes.io/last-applied-configuration")


class Step(Struct, rename="camel", omit_defaults=True):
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
    """`last` is the seq that the read models have reached. `namespaces` are the caller's."""
    kind, namespace, name = (query.get(each, "") for each in ("kind", "namespace", "name"))
    if kind != "Device" and kind not in KINDS:
        raise refusals.bad_request(f"kind must be Device or one of {', '.join(KINDS)}")
    if not (name and (namespace + name).isprintable()):
        raise refusals.bad_request("name must be given, and be printable")
    through, limit = await seq_at(past, query.get("at", ""), last), _limit(query)
    if kind == "Device":
        found = await _of_device(past, name, through, limit + 1)
    else:
        key = Key(kind, namespace * KINDS[kind].namespaced, name)
        versions = await past.of_object(key, through, limit + 1)
        if kind == "Node":
            versions += await past.placements_on(name, through, limit + 1)
        found = [(version, "") for version in versions]
    found.sort(key=lambda each: each[0].seq)
    steps = [await _step(past, version, summary) for version, summary in found[-limit:]]
    seen = [each for step in steps if (each := _seen(step, namespaces))]
    return {"seq": through, "steps": seen, "hasEarlier": len(found) > limit}


def _seen(step: Step | None, namespaces: Collection[str] | None) -> Step | None:
    """Nothing of a step that is another team's, and nothing of such a cause."""
    if step is None or namespaces is None:
        return step
    owner = step.name if step.kind == "Namespace" else step.namespace
    if owner and owner not in namespaces:
        return None
    explanation = rights.masked(namespaces, step.explanation)
    return structs.replace(step, explanation=explanation, cause=_seen(step.cause, namespaces))


async def seq_at(past: History, at: str, last: int) -> int:
    """Of a seq, an RFC 3339 time, or nothing for now."""
    if re.fullmatch("[0-9]{1,18}", at):
        if int(at) > last:
            raise refusals.bad_request(f"the ledger ends at seq {last}")
        return int(at)
    try:
        return await past.seq_at(milliseconds(at), last) if at else last
    except (ValueError, OverflowError):
        raise refusals.bad_request("at must be a seq or an RFC 3339 time") from None


def _limit(query: Mapping[str, str]) -> int:
    text = query.get("limit") or str(DEFAULT_LIMIT)
    if not (re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= MAX_LIMIT):
        raise refusals.bad_request(f"limit must be from 1 to {MAX_LIMIT}")
    return int(text)


async def _of_device(
    past: History, path: str, through: int, limit: int
) -> list[tuple[Version, str]]:
    where, _, name = path.rpartition("/")
    found = []
    for device, allocated, released in await past.of_device(name, where, through, limit):
        if version := await past.version(allocated):
            found.append((version, f"{device} allocated{_for(_consumers(version.body))}"))
        if released and released <= through and (version := await past.version(released)):
            found.append((version, f"{device} freed"))
    return found


async def _step(
    past: History, version: Version, summary: str = "", *, is_cause: bool = False
) -> Step:
    origin = await past.origin(version.cause) if version.cause and not is_cause else None
    return Step(
        version.seq,
        timestamp(version.time),
        version.sender,
        version.event,
        version.kind,
        version.namespace,
        version.name,
        summary or await _summary(past, version),
        version.message or "",
        await _step(past, origin, is_cause=True) if origin else None,
    )


async def _summary(past: History, version: Version) -> str:
    before = version.previous_body or "{}"
    match version.event:
        case "pod-placed":
            pod = Key(version.kind, version.namespace, version.name)
            devices = _short(await past.devices_given(pod, version.uid))
            return f"placed on {version.node}" + f" with {devices}" * bool(devices)
        case "pod-waiting":
            return "waits"
        case "claim-allocated":
            allocation = _status(version.body).allocation
            results = allocation.devices.results if allocation else ()
            devices = _short([f"{each.driver}/{each.pool}/{each.device}" for each in results])
            return f"allocated {devices}".strip() + _for(_consumers(version.body))
        case "claim-reserved":
            return "reserved" + _for(_consumers(version.body) - _consumers(before))
        case "claim-released":
            left = ", ".join(sorted(_consumers(before) - _consumers(version.body)))
            is_free = _status(version.body).allocation is None
            return f"released by {left or 'nobody'}" + "; its devices are free" * is_free
        case "noticed":
            return version.reason or ""
        case "updated":
            fields = list(
                _changed(msgspec.json.decode(before), msgspec.json.decode(version.body), "")
            )
            if "metadata.deletionTimestamp" in fields:
                return "marked for deletion"
            return f"updated {', '.join(fields[:_MAX_FIELDS])}" + ", ..." * (
                len(fields) > _MAX_FIELDS
            )
    return version.event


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


def _status(body: str) -> ResourceClaimStatus:
    return msgspec.json.decode(body, type=ResourceClaim).status


def _consumers(body: str) -> set[str]:
    return {f"{each.resource.removesuffix('s')} {each.name}" for each in _status(body).reserved_for}


def _for(consumers: set[str]) -> str:
    return f" for {', '.join(sorted(consumers))}" if consumers else ""
