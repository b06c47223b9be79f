"""Keeps the read models to what follows a ledger's base: it removes rows, or starts them anew.

Every transaction here is small, however long the history, and the work may stop after any of them.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count

from moorage_ledger.state.snapshot import Head, SavedObject
from moorage_schemas.commands import Command, Configure
from moorage_schemas.events import Configured, Created, Event, Record
from moorage_store import projection
from moorage_store.database import Session, Statement
from moorage_store.log import first_batch
from moorage_store.read_models import Checkpoint

_ROWS = 2000
_STRETCH = "object_versions WHERE seq > $1 AND seq <= $2"
_ENDED = f"""WHERE released_seq <= $2
    AND claim_uid IN (SELECT uid FROM {_STRETCH} AND kind = 'ResourceClaim')"""
_PRUNE = (
    f"DELETE FROM allocations {_ENDED}",
    f"DELETE FROM reservations {_ENDED}",
    f"DELETE FROM object_versions WHERE seq IN (SELECT previous FROM {_STRETCH})",
    # The stretch's last version waits for the next one, since it may be the checkpoint's.
    "DELETE FROM object_versions WHERE seq >= $1 AND seq < $2 AND event = 'deleted'",
)
# A rebuild may swap the tables between two transactions. The null then fails the later one.
_MOVE_PRUNED = """UPDATE checkpoint
    SET pruned_seq = CASE WHEN pruned_seq = $2 AND base_seq = $3 THEN CAST($1 AS bigint) END"""
_STILL_STARTING = Statement("UPDATE checkpoint SET seq = CASE WHEN seq = 0 THEN 0 END", [()])
_KEYS = {
    "object_versions": "seq",
    "latest_versions": "kind, namespace, name",
    "allocations": "claim_uid",
    "reservations": "claim_uid",
}


async def raise_base(session: Session, seq: int) -> None:
    """Tell readers that history up to a seq is gone, which lets `prune_some` remove it."""
    sql = "UPDATE checkpoint SET base_seq = $1 WHERE base_seq < $1 AND seq >= $1"
    await session.write([Statement(sql, [(seq,)])])


async def prune_some(session: Session) -> bool:
    """Remove the next rows that had ended by the base. Tell whether more are left."""
    rows = await session.fetch("SELECT pruned_seq, base_seq FROM checkpoint")
    if not rows or rows[0][0] >= rows[0][1]:
        return False
    pruned, base = rows[0]
    reached = min(base, pruned + _ROWS)
    move = Statement(_MOVE_PRUNED, [(reached, pruned, base)])
    await session.write([*(Statement(sql, [(pruned, reached)]) for sql in _PRUNE), move])
    return bool(reached < base)


async def start_from(
    session: Session, head: Head, objects: Iterable[SavedObject], checkpoint: Checkpoint
) -> None:
    """Replace all that the tables hold with a snapshot. Until that is done, their seq is 0."""
    await session.write([_move(Checkpoint(0, 0, ""), head.seq)])
    for table, key in _KEYS.items():
        some = f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} LIMIT {_ROWS})"
        while await session.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
            await session.write([_STILL_STARTING, Statement(some, [()])])
    command = Command(checkpoint.command_id, "system:base", head.time, Configure(head.settings))
    events = _as_events(head, objects)
    while batch := first_batch(events, _size):
        record = Record(1, 0, head.time, command, tuple(batch))
        await session.write([_STILL_STARTING, *projection.project([record], {})])
    await session.write([_STILL_STARTING, _move(checkpoint, head.seq)])


def _move(to: Checkpoint, base: int) -> Statement:
    sql = """UPDATE checkpoint
        SET seq = $1, position = $2, command_id = $3, base_seq = $4, pruned_seq = $4"""
    return Statement(sql, [(*to, base)])


def _as_events(head: Head, objects: Iterable[SavedObject]) -> Iterator[Event]:
    """Objects keep their seqs, since later events name those as what they replace."""
    taken = set[int]()
    for each in objects:
        taken.add(each.seq)
        yield Created(each.seq, 0, each.key, each.object)
    # The last seq is tried first, since the tables must reach their checkpoint.
    free = next(seq for seq in chain([head.seq], count(1)) if seq not in taken)
    if free <= head.seq:  # or else the cell was never configured
        yield Configured(free, head.settings)


def _size(event: Event) -> int:
    return len(event.object) if isinstance(event, Created) else 0
