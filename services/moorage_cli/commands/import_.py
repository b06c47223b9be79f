import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import click
import msgspec

from moorage_cli import output, serving, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_cli.progress import Progress
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING
from moorage_service import snapshots
from moorage_service.recording import Recording, fold
from moorage_store.log import (
    BATCH_BYTES,
    Log,
    Writer,
    last_message,
    last_seq,
    message_at,
    pack,
    unpack,
)

_ELECTION_SECONDS = 20


@click.command("import")
@sources.data_option
@stores.kafka_option(required=False)
@stores.cell_option
@option("--file", type=sources.FILE, required=True, help="What `moorage export` wrote.")
def import_(data: Path | None, kafka: str | None, cell: str, file: Path) -> None:
    """Restore an exported ledger into an empty log, before any service is started on it.

    The file is checked to its end first. An import that was interrupted can be run again, and a
    range may follow the one that it goes on from.
    """
    data, kafka = sources.only_one(data=data, kafka=kafka)

    async def main() -> None:
        async with sources.open_recording(None, None, file, cell) as recording:
            state = await _check(recording)
            if data:
                serving.make_folder(data)
            async with sources.open_log(data, kafka, cell, "own") as log:
                count = await _restore(recording, log)
                await _finish(recording, log, state)
        output.note(f"Imported {count:,} events.")

    try:
        stores.complete(main, "Run it again to finish the import.")
    except TimeoutError:
        raise BadInput("an allocator is running on this cell: stop it first") from None


async def _check(recording: Recording) -> State:
    state = await recording.start(BEGINNING)
    with Progress("Checking") as progress, state.catching_up():
        async for record in recording.records(progress):
            fold(state, record)
    return state


async def _restore(recording: Recording, log: Log) -> int:
    message = await last_message(log)
    last = unpack(message) if message else None
    present = last.last_seq if last else 0
    not_empty = BadInput(
        f"the log is not empty: it holds {present:,} events that are not this file's"
    )
    writer, batch, size, count = None, list[bytes](), 0, 0
    async with AsyncExitStack() as stack:
        with Progress("Importing") as progress:
            async for record in _records(recording, progress):
                if record.events[0].seq <= present:
                    last = None if last and _is_same(record, last) else last
                    continue
                if last:
                    raise not_empty
                if writer is None:
                    writer = await _lead(stack, log)
                    if await last_seq(log) != present:
                        raise not_empty
                    await snapshots.begin_import(log)
                batch.append(pack(record))
                size += len(batch[-1])
                count += 0 if snapshots.is_stand_in(record.command.id) else len(record.events)
                if size > BATCH_BYTES:
                    await writer.commit(batch, [])
                    batch, size = [], 0
        if last:
            raise not_empty
        if writer:
            await writer.commit(batch, [])
    return count


async def _records(recording: Recording, progress: Progress) -> AsyncIterator[Record]:
    """Yield a recording's records, after one that stands for its snapshot if it has one."""
    start = await recording.start(BEGINNING)
    if start.seq:
        yield snapshots.stand_in(start)
    del start  # it may be large
    async for record in recording.records(progress):
        yield record


async def _finish(recording: Recording, log: Log, state: State) -> None:
    """Save the base, if any, and then a snapshot in place of the unfinished import's mark."""
    first = await message_at(log, 0)
    if first and snapshots.is_stand_in((record := unpack(first)).command.id):
        start = await recording.start(BEGINNING)
        if start.seq == record.last_seq:
            await snapshots.save_base(log, snapshots.Mark(first.position, record.command.id), start)
        await snapshots.base(log)  # which raises if an earlier file's import has not ended
    if message := await last_message(log):
        mark = snapshots.Mark(message.position, unpack(message).command.id)
        await snapshots.save(log, mark, *snapshot.capture(state))


async def _lead(stack: AsyncExitStack, log: Log) -> Writer:
    scope = stack.enter_context(anyio.fail_after(_ELECTION_SECONDS))
    writer = await stack.enter_async_context(log.lead())
    scope.deadline = math.inf
    return writer


def _is_same(one: Record, other: Record) -> bool:
    if snapshots.is_stand_in(one.command.id) or snapshots.is_stand_in(other.command.id):
        return (one.last_seq, one.time) == (other.last_seq, other.time)
    return msgspec.json.encode(one) == msgspec.json.encode(other)
