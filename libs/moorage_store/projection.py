"""From the ledger's records to the rows that they change.

Every record that the allocator can commit must give rows that both databases take: one that does
not would stop the projection for good. So only what the ledger's fold has read is taken to have
its type, and every text passes through `columns`.
"""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from moorage_schemas.events import (
    Change,
    Configured,
    Deleted,
    Event,
    Noticed,
    PodPlaced,
    PodWaiting,
    Record,
)
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaimStatus
from moorage_solver.pods.node_rules import named_node
from moorage_store import columns
from moorage_store.database import Row, Statement

SETTINGS = Key("Settings", "", "")


def _insert(table: str, names: str) -> Statement:
    filled = tuple(names.split())
    parameters = ", ".join(f"${number}" for number in range(1, len(filled) + 1))
    sql = f"INSERT INTO {table} ({', '.join(filled)}) VALUES ({parameters})"
    return Statement(sql, (), table, filled)


_VERSION = _insert(
    "object_versions",
    """seq previous kind namespace name uid node event time command_id cause sender
    reason message warning body""",
)
_LATEST = Statement(
    """INSERT INTO latest_versions (kind, namespace, name, node, seq) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (kind, namespace, name) DO UPDATE SET node = excluded.node, seq = excluded.seq"""
)
_REMOVE = Statement("DELETE FROM latest_versions WHERE kind = $1 AND namespace = $2 AND name = $3")
_ALLOCATE = _insert(
    "allocations",
    """driver pool device node namespace claim claim_uid request admin_access share_id
    consumed_capacity allocated_seq allocated_at""",
)
_RESERVE = _insert(
    "reservations",
    "namespace claim claim_uid resource consumer consumer_uid reserved_seq reserved_at",
)
# These run after the batch's inserts, so they must pass over rows that began later.
_DEALLOCATE = Statement(
    """UPDATE allocations SET released_seq = $2, released_at = $3
    WHERE claim_uid = $1 AND released_seq IS NULL AND allocated_seq < $2"""
)
_UNRESERVE = Statement(
    """UPDATE reservations SET released_seq = $2, released_at = $3
    WHERE claim_uid = $1 AND released_seq IS NULL AND reserved_seq < $2 AND consumer_uid = $4"""
)


class _Identity(Struct):
    uid: str = ""


class _Place(Struct, rename="camel"):
    node_name: str | None = None


class _Bare(Struct):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class _Header(_Bare):
    spec: _Place = msgspec.field(default_factory=_Place)


class _Claim(Struct):
    status: ResourceClaimStatus = ResourceClaimStatus()


_BARE = msgspec.json.Decoder(_Bare)
_HEADERS = msgspec.json.Decoder(_Header)
_CLAIMS = msgspec.json.Decoder(_Claim)


def earlier_claims(records: Sequence[Record]) -> list[int]:
    """The versions of claims, from before these records, that `project` needs to see."""
    first = records[0].events[0].seq
    changes = (event for record in records for event in record.events if isinstance(event, Change))
    return [c.previous for c in changes if c.key.kind == "ResourceClaim" and 0 < c.previous < first]


def project(records: Sequence[Record], earlier: dict[int, str]) -> list[Statement]:
    order = (_VERSION, _LATEST, _REMOVE, _ALLOCATE, _RESERVE, _DEALLOCATE, _UNRESERVE)
    rows: dict[Statement, list[Row]] = {each: [] for each in order}
    statuses = {seq: _CLAIMS.decode(body).status for seq, body in earlier.items()}
    latest: dict[Key, Row | None] = {}
    for record in records:
        for event in record.events:
            if isinstance(event, Configured):
                body = msgspec.json.encode(event.settings).decode()
                rows[_VERSION].append((event.seq, 0, *SETTINGS, "", "", *_how(event, record), body))
                continue
            header, key = _header(event.object), columns.key(event.key)
            uid, node = columns.name(header.metadata.uid), header.spec.node_name or ""
            if key.kind == "ResourceClaim":
                before = statuses.get(event.previous, ResourceClaimStatus())
                after = _CLAIMS.decode(event.object).status
                node = (after.allocation and named_node(after.allocation.node_selector)) or ""
                statuses[event.seq] = after = (
                    ResourceClaimStatus() if isinstance(event, Deleted) else after
                )
                for statement, row in _holdings(event, record.time, uid, node, before, after):
                    rows[statement].append(row)
            node, body = columns.name(node), str(event.object, "utf-8")
            rows[_VERSION].append(
                (event.seq, event.previous, *key, uid, node, *_how(event, record), body)
            )
            latest[key] = None if isinstance(event, Deleted) else (*key, node, event.seq)
    for key, version in latest.items():
        rows[_LATEST if version else _REMOVE].append(version or key)
    return [statement._replace(rows=own) for statement, own in rows.items() if own]


def _header(body: msgspec.Raw) -> _Header:
    try:
        return _HEADERS.decode(body)
    except msgspec.ValidationError:  # a custom object's spec may be anything
        return _Header(_BARE.decode(body).metadata)


def _how(event: Event, record: Record) -> Row:
    """The columns from `event` to `warning`."""
    name = str(event.__struct_config__.tag).partition(".")[0]
    command = record.command
    ids = map(columns.identifier, (command.id, command.cause))
    origin = (name, record.time, *ids, columns.text(command.sender))
    match event:
        case PodPlaced():
            return (*origin, "Scheduled", columns.text(event.explanation), False)
        case PodWaiting():
            return (*origin, "FailedScheduling", columns.text(event.explanation), True)
        case Noticed():
            return (
                *origin,
                columns.text(event.reason),
                columns.text(event.explanation),
                event.warning,
            )
    return (*origin, None, None, False)


def _holdings(
    event: Change,
    time: int,
    uid: str,
    node: str,
    before: ResourceClaimStatus,
    after: ResourceClaimStatus,
) -> Iterator[tuple[Statement, Row]]:
    claim, when = (*columns.key(event.key)[1:], uid), (event.seq, time)
    if before.allocation and before.allocation != after.allocation:
        yield _DEALLOCATE, (uid, *when)
    if after.allocation and before.allocation != after.allocation:
        for result in after.allocation.devices.results:
            device = map(columns.name, (result.driver, result.pool, result.device, node))
            consumed = result.consumed_capacity and msgspec.json.encode(result.consumed_capacity)
            share = result.share_id and columns.name(result.share_id)
            use = (columns.name(result.request), bool(result.admin_access), share)
            yield _ALLOCATE, (*device, *claim, *use, consumed.decode() if consumed else None, *when)
    had, has = ({each.uid for each in status.reserved_for} for status in (before, after))
    for consumer in before.reserved_for:
        if consumer.uid not in has:
            yield _UNRESERVE, (uid, *when, columns.name(consumer.uid))
    for consumer in after.reserved_for:
        if consumer.uid not in had:
            who = map(columns.name, (consumer.resource, consumer.name, consumer.uid))
            yield _RESERVE, (*claim, *who, *when)
