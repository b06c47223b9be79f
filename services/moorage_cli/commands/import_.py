import math
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import click
import msgspec

from moorage_cli import output, serving, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING
from moorage_service import snapshots
from moorage_service.recording import Recording, fold
from moorage_store.log import BATCH_BYTES, Log, Writer, last_message, last_seq, pack, unpack

_ELECTION_SECONDS = 20


@click.command("import")
@sources.data_option
@stores.kafka_option(required=False)
@stores.cell_option
@option("--file", type=sources.FILE, required=True, help="A whole ledger, from `moorage export`.")
def import_(data: Path | None, kafka: str | None, cell: str, file: Path) -> None:
    """Restore an exported ledger into an empty log, before any service is started on it.

    The file is checked to its end first. An import that was interrupted can be run again.
    """
    data, kafka = sources.only_one(data=data, kafka=kafka)

    async def main() -> None:
        async with sources.open_recording(None, None, file, cell) as recording:
            state = await _check(recording, file)
            if data:
                serving.make_folder(data)
            async with sources.open_log(data, kafka, cell, "own") as log:
                count = await _restore(recording, log)
                await _finish(log, state)
        output.note(f"Imported {count:,} events.")

    try:
        stores.run(main, "warning")
    except TimeoutError:
        raise BadInput("an allocator is running on this cell: stop it first") from None


async def _check(recording: Recording, file: Path) -> State:
    state = await recording.start(BEGINNING)
    if state.seq:
        raise BadInput(f"{file} starts at seq {state.seq}; only a whole ledger can be imported")
    with sources.Progress("Checking") as progress, state.catching_up():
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
    await recording.start(BEGINNING)
    writer, batch, size, count = None, list[bytes](), 0, 0
    async with AsyncExitStack() as stack:
        with sources.Progress("Importing") as progress:
            async for record in recording.records(progress):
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
                size, count = size + len(batch[-1]), count + len(record.events)
                if size > BATCH_BYTES:
                    await writer.commit(batch, [])
                    batch, size = [], 0
        if last:
            raise not_empty
        if writer:
            await writer.commit(batch, [])
    return count


async def _finish(log: Log, state: State) -> None:
    """Save a snapshot, which takes the place of the mark of an unfinished import."""
    if message := await last_message(log):
        mark = snapshots.Mark(message.position, unpack(message).command.id)
        await snapshots.save(log, mark, *snapshot.capture(state))


async def _lead(stack: AsyncExitStack, log: Log) -> Writer:
    scope = stack.enter_context(anyio.fail_after(_ELECTION_SECONDS))
    writer = await stack.enter_async_context(log.lead())
    scope.deadline = math.inf
    return writer


def _is_same(one: Record, other: Record) -> bool:
    return msgspec.json.encode(one) == msgspec.json.encode(other)
