import click

from moorage_allocator.service import Allocator
from moorage_cli import inputs, stores


@click.command()
@stores.kafka_option(required=True)
@stores.cell_option
@inputs.settings_options
@stores.log_level_option
def allocator(kafka: str, cell: str, settings: inputs.SettingsChange, log_level: str) -> None:
    """Decide a cell's commands, and write its ledger.

    Of several replicas one leads, and the others stand by.
    """

    async def main() -> None:
        async with stores.kafka_log(kafka, cell) as log:
            await Allocator(log, settings).run()

    stores.run(main, log_level)
