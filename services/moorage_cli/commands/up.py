import shlex
from pathlib import Path

import anyio
import click

from moorage_cli import inputs, output, serving, stores, together
from moorage_cli.options import option


@click.command()
@serving.data_option
@serving.port_option
@inputs.file_options
@option("--no-agent", is_flag=True, help="Do not offer this machine as a node.")
@stores.kafka_option(required=False)
@stores.postgres_option(required=False)
@stores.cell_option
@inputs.settings_options
@stores.log_level_option
def up(
    data: Path,
    port: int,
    files: inputs.Files,
    no_agent: bool,
    kafka: str | None,
    postgres: str | None,
    cell: str,
    settings: inputs.SettingsChange,
    log_level: str,
) -> None:
    """Run all services in one process, on loopback.

    State is kept in one file in DIR, or in Kafka and Postgres if both are given. DIR/kubeconfig
    appears once all is ready and the files are loaded.
    """
    manifests = files.read()
    serving.make_folder(data)

    async def main() -> None:
        async with (
            stores.open_stores(data, kafka, postgres, cell) as (log, database),
            together.services(log, database, data, port, settings) as served,
        ):
            await together.load(served.api.commander, manifests)
            served.announce()
            output.note(f"Moorage is ready at {served.url}. To use it:")
            output.say(f"export KUBECONFIG={shlex.quote(str(served.kubeconfig.absolute()))}")
            await anyio.sleep_forever()

    stores.run(main, log_level)
