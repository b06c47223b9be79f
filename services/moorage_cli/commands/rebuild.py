from functools import partial
from pathlib import Path

import click

from moorage_claim_api import projecting
from moorage_cli import output, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_cli.progress import Progress
from moorage_service import snapshots
from moorage_store.database import Database
from moorage_store.history import History
from moorage_store.log import Log
from moorage_store.postgres import Postgres
from moorage_store.read_models import ReadModels
from moorage_store.sqlite import EmbeddedFile


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@stores.postgres_option(required=False)
@stores.cell_option
@option("--discard-history", is_flag=True, help="Even if they hold events that the ledger lacks.")
def rebuild(
    data: Path | None, kafka: str | None, postgres: str | None, cell: str, discard_history: bool
) -> None:
    """Make the read models anew from the ledger, while claim-api keeps serving.

    The new tables are built beside the old, and then take their place.
    """
    data, kafka = sources.only_one(data=data, kafka=kafka)
    if kafka and not postgres:
        raise click.UsageError("--kafka and --postgres go together")

    async def main() -> None:
        if data:
            async with EmbeddedFile(data / stores.EMBEDDED_FILE, "share") as file:
                await _rebuild(file.log, file.database, discard_history)
        else:
            async with (
                sources.open_log(None, kafka, cell, "read") as log,
                Postgres(postgres or "", cell) as database,
            ):
                await _rebuild(log, database, discard_history)

    stores.complete(main, "Run it again.")


async def _rebuild(log: Log, database: Database, discard_history: bool) -> None:
    async with database.replacement() as (new, swap):
        newest = None if discard_history else await _newest_event(database)
        with Progress("Rebuilding") as progress:
            project = partial(projecting.bring_up_to_date, log, new, progress)
            await project()
            if newest:
                await _check_is_kept(*newest, log, database, new)
            await project()  # what came meanwhile, so that the live tables are held only briefly
            await swap(project)
    output.note(f"The read models are rebuilt, up to seq {await ReadModels(database).seq()}.")


async def _newest_event(database: Database) -> tuple[int, str] | None:
    """Return the seq and the command of the last event in the tables, if they have any."""
    if not await database.has_table("object_versions"):
        return None
    sql = "SELECT seq, command_id FROM object_versions ORDER BY seq DESC LIMIT 1"
    rows = await database.fetch(sql)
    return (rows[0][0], rows[0][1]) if rows else None


async def _check_is_kept(
    seq: int, command_id: str, log: Log, live: Database, new: Database
) -> None:
    base, version = await snapshots.base(log), await History(new).version(seq)
    if base and snapshots.is_stand_in(base.mark.command):
        sql = "SELECT 1 FROM object_versions WHERE seq <= $1 AND command_id <> $2 LIMIT 1"
        if await live.fetch(sql, base.head.seq, base.mark.command):
            raise _last_copy(f"have events up to {base.head.seq}, where this ledger was imported")
    if version and version.command_id == command_id:
        return
    if not (base and seq <= base.head.seq and await projecting.is_archived_into(base, live, seq)):
        raise _last_copy(f"end with event {seq}, which this ledger does not have")


def _last_copy(why: str) -> BadInput:
    return BadInput(
        f"the read models {why}, so they may be the last copy of a history. "
        "Back them up, and then add --discard-history"
    )
