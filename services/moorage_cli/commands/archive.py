from pathlib import Path

import click

from moorage_claim_api import projecting
from moorage_cli import archiving, output, sources, stores
from moorage_cli.moments import BoundType
from moorage_cli.options import option
from moorage_schemas.meta import Moment
from moorage_store.sqlite import EmbeddedFile


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@stores.cell_option
@option(
    "--before",
    type=BoundType(),
    required=True,
    help="Keep what is from here on: a seq, a time, or an age such as 90d.",
)
@option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    required=True,
    help="The cell's archive. Give the same folder each time.",
)
def archive(data: Path | None, kafka: str | None, cell: str, before: Moment, to: Path) -> None:
    """Move old history out of the ledger and the read models, into export files.

    A cell on Kafka goes on serving, and an embedded one must be stopped. Nothing is removed until
    its file has been read back. A run that was interrupted can be started again.
    """
    data, kafka = sources.only_one(data=data, kafka=kafka)

    async def main() -> tuple[int, int]:
        if data:
            return await _move_embedded(data / stores.EMBEDDED_FILE, before, to)
        async with sources.open_log(None, kafka, cell, "read") as log:
            return await archiving.move(log, before, to)

    old, new = stores.complete(main, "Nothing is lost: run it again.", "error")
    done = f"Archived {new - old:,} events to {to}." if new > old else "Nothing is old enough."
    output.note(f"{done} The ledger goes on from the state at seq {new}." if new else done)


async def _move_embedded(path: Path, until: Moment, folder: Path) -> tuple[int, int]:
    """No claim-api is running that would prune the read models, so that is done here."""
    async with EmbeddedFile(path, "read"):
        pass  # which refuses a folder that has no cell, where owning it would begin one
    async with EmbeddedFile(path) as file:
        moved = await archiving.move(file.log, until, folder)
        await file.database.migrate()
        await projecting.bring_up_to_date(file.log, file.database, lambda _done: None)
        await file.shrink()
    return moved
