"""From the ledger's records to the rows that they change.

Every record that the allocator can commit must give rows that both databases take: one that does
not would stop the projection for good. So only what the ledger's fold has read is taken to have
its type, and every text passes through `columns`.
"""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from moorage_ledger.facts import facts
from moorage_schemas.core import NodeSelector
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
from moorage_schemas.facts import ConsumerReleased, ConsumerReserved, DevicesAllocated, DevicesFreed
from moorage_schemas.meta import Key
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


class _Allocation(Struct, rename="camel"):
    node_selector: NodeSelector | None = None


class _ClaimStatus(Struct):
    allocation: _Allocation | None = None


class _ClaimHeader(_Bare):
    status: _ClaimStatus = msgspec.field(default_factory=_ClaimStatus)


_BARE = msgspec.json.Decoder(_Bare)
_HEADERS = msgspec.json.Decoder(_Header)
_CLAIM_HEADERS = msgspec.json.Decoder(_ClaimHeader)


def earlier_claims(records: Sequence[Record]) -> list[int]:
    """Return the seqs of the claims' versions, from before these records, that `project` needs."""
    first = records[0].events[0].seq
    changes = (event for record in records for event in record.events if isinstance(event, Change))
    return [c.previous for c in changes if c.key.kind == "ResourceClaim" and 0 < c.previous < first]


def project(records: Sequence[Record], earlier: dict[int, str]) -> list[Statement]:
    """Return the statements that bring the read models past these records.

    `earlier` has the body of each version that `earlier_claims` named, by its seq.
    """
    order = (_VERSION, _LATEST, _REMOVE, _ALLOCATE, _RESERVE, _DEALLOCATE, _UNRESERVE)
    rows: dict[Statement, list[Row]] = {each: [] for each in order}
    claims = dict(earlier)
    latest: dict[Key, Row | None] = {}
    for record in records:
        for event in record.events:
            if isinstance(event, Configured):
                body = msgspec.json.encode(event.settings).decode()
                rows[_VERSION].append((event.seq, 0, *SETTINGS, "", "", *_how(event, record), body))
                continue
            key, body = columns.key(event.key), str(event.object, "utf-8")
            uid, node = map(columns.name, _uid_and_node(event))
            if key.kind == "ResourceClaim":
                claims[event.seq] = body
                for statement, row in _holdings(
                    claims.get(event.previous), event, key, record.time
                ):
                    rows[statement].append(row)
            rows[_VERSION].append(
                (event.seq, event.previous, *key, uid, node, *_how(event, record), body)
            )
            latest[key] = None if isinstance(event, Deleted) else (*key, node, event.seq)
    for key, version in latest.items():
        rows[_LATEST if version else _REMOVE].append(version or key)
    return [statement._replace(rows=own) for statement, own in rows.items() if own]


def _uid_and_node(event: Change) -> tuple[str, str]:
    if event.key.kind == "ResourceClaim":
        claim = _CLAIM_HEADERS.decode(event.object)
        allocation = claim.status.allocation
        node = named_node(allocation.node_selector) if allocation else None
        return claim.metadata.uid, node or ""
    try:
        header = _HEADERS.decode(event.object)
    except msgspec.ValidationError:  # a custom object's spec may be anything
        return _BARE.decode(event.object).metadata.uid, ""
    return header.metadata.uid, header.spec.node_name or ""


def _how(event: Event, record: Record) -> Row:
    """Return an event's values for the columns from `event` to `warning`."""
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
    before: str | None, event: Change, key: Key, time: int
) -> Iterator[tuple[Statement, Row]]:
    """Yield the rows of `allocations` and `reservations` that a claim's event opens or closes."""
    when = event.seq, time
    for fact in facts(before, event):
        if isinstance(fact, DevicesAllocated):
            claim = columns.name(fact.node), key.namespace, key.name, columns.name(fact.claim.uid)
            for device in fact.devices:
                names = map(columns.name, (device.driver, device.pool, device.device))
                share = device.share_id and columns.name(device.share_id)
                amounts = device.consumed_capacity
                consumed = msgspec.json.encode(amounts).decode() if amounts else None
                use = columns.name(device.request), device.admin_access, share, consumed
                yield _ALLOCATE, (*names, *claim, *use, *when)
        elif isinstance(fact, DevicesFreed):
            yield _DEALLOCATE, (columns.name(fact.claim.uid), *when)
        elif isinstance(fact, ConsumerReserved):
            who = fact.claim.uid, fact.resource, fact.consumer.name, fact.consumer.uid
            yield _RESERVE, (key.namespace, key.name, *map(columns.name, who), *when)
        elif isinstance(fact, ConsumerReleased):
            yield _UNRESERVE, (columns.name(fact.claim.uid), *when, columns.name(fact.consumer.uid))
