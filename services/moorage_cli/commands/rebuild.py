from pathlib import Path

import click

from moorage_cli import output, sources, stores
from moorage_store.database import Database
from moorage_store.log import Log, catch_up, unpack
from moorage_store.postgres import Postgres
from moorage_store.read_models import Projector, ReadModels
from moorage_store.sqlite import EmbeddedFile


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@stores.postgres_option(required=False)
@stores.cell_option
def rebuild(data: Path | None, kafka: str | None, postgres: str | None, cell: str) -> None:
    """Make the read models anew from the ledger, while claim-api keeps serving.

    The new tables are built beside the old, and then take their place.
    """
    data, kafka = sources.only_one(data=data, kafka=kafka)
    if kafka and not postgres:
        raise click.UsageError("--kafka and --postgres go together")

    async def main() -> None:
        if data:
            async with EmbeddedFile(data / stores.EMBEDDED_FILE, "share") as file:
                await _rebuild(file.log, file.database)
        else:
            async with (
                sources.open_log(None, kafka, cell, "read") as log,
                Postgres(postgres or "", cell) as database,
            ):
                await _rebuild(log, database)

    stores.run(main, "warning")


async def _rebuild(log: Log, database: Database) -> None:
    async with database.replacement() as (new, swap), log.reader("ledger", 0) as reader:
        end = max(1, await reader.end())

        async def project() -> None:
            async with new.session() as session:
                projector = Projector(session)
                checkpoint = await projector.checkpoint()
                async for messages in catch_up(reader):
                    if messages:
                        records = [unpack(message) for message in messages]
                        checkpoint = await projector.project(
                            checkpoint, records, messages[-1].position
                        )
                    progress(min(1, reader.position / end))

        with sources.Progress("Rebuilding") as progress:
            await project()
            await project()  # what came meanwhile, so that the live tables are held only briefly
            await swap(project)
    output.note(f"The read models are rebuilt, up to seq {await ReadModels(database).seq()}.")
