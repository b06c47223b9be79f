import click

from moorage_allocator.service import Allocator
from moorage_allocator.snapshotter import EVERY
from moorage_cli import inputs, monitoring, stores
from moorage_cli.clusters import Mode, in_mode
from moorage_cli.options import option


@click.command()
@stores.kafka_option(required=True)
@stores.cell_option
@option(
    "--mode",
    type=click.Choice(["standalone", "in-cluster"]),
    help="Whether a new cell mirrors a cluster. It is standalone by default, and never changes.",
)
@inputs.settings_options
@option("--snapshot-every", type=click.IntRange(1), default=EVERY, help="Events between snapshots.")
@monitoring.monitor_options
@stores.log_level_option
def allocator(
    kafka: str,
    cell: str,
    mode: Mode | None,
    settings: inputs.SettingsChange,
    snapshot_every: int,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Decide a cell's commands, and write its ledger.

    Of several replicas one leads, and the others stand by.
    """

    async def main() -> None:
        async with stores.kafka_log(kafka, cell) as log:
            service = Allocator(log, in_mode(mode, settings) if mode else settings, snapshot_every)
            async with monitor.serving(service.problem):
                await service.run()

    stores.run(main, log_level)
