import math
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import click
import msgspec

from moorage_cli import output, serving, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING
from moorage_service.recording import Recording, fold
from moorage_store.log import Log, Writer, last_record, last_seq, pack

_BATCH_BYTES = 4 * 2**20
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
            await _check(recording, file)
            if data:
                serving.make_folder(data)
            async with sources.open_log(data, kafka, cell, "own") as log:
                count = await _restore(recording, log)
        output.note(f"Imported {count:,} events.")

    try:
        stores.run(main, "warning")
    except TimeoutError:
        raise BadInput("an allocator is running on this cell: stop it first") from None


async def _check(recording: Recording, file: Path) -> None:
    state = await recording.start(BEGINNING)
    if state.seq:
        raise BadInput(f"{file} starts at seq {state.seq}; only a whole ledger can be imported")
    with sources.Progress("Checking") as progress, state.catching_up():
        async for record in recording.records(progress):
            fold(state, record)


async def _restore(recording: Recording, log: Log) -> int:
    last = await last_record(log)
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
                batch.append(pack(record))
                size, count = size + len(batch[-1]), count + len(record.events)
                if size > _BATCH_BYTES:
                    await writer.commit(batch, [])
                    batch, size = [], 0
        if last:
            raise not_empty
        if writer:
            await writer.commit(batch, [])
    return count


async def _lead(stack: AsyncExitStack, log: Log) -> Writer:
    scope = stack.enter_context(anyio.fail_after(_ELECTION_SECONDS))
    writer = await stack.enter_async_context(log.lead())
    scope.deadline = math.inf
    return writer


def _is_same(one: Record, other: Record) -> bool:
    return msgspec.json.encode(one) == msgspec.json.encode(other)
