import logging
from pathlib import Path

import anyio
import click

from moorage_claim_api.service import Limits
from moorage_cli import monitoring, serving, stores
from moorage_cli.options import option


@click.command("claim-api")
@stores.kafka_option(required=True)
@stores.postgres_option(required=True)
@stores.cell_option
@serving.data_option
@option("--host", default="127.0.0.1", help="The address to listen on.")
@serving.port_option
@option(
    "--request-timeout",
    type=click.FloatRange(0.1, 600),
    default=Limits.request_seconds,
    help="Seconds after which a request gets a 504.",
)
@option(
    "--watch-window",
    type=click.IntRange(1),
    default=Limits.watch_window,
    help="How many events back a watch may start before it gets a 410.",
)
@option(
    "--seats",
    type=click.IntRange(4),
    default=Limits.seats,
    help="Requests served at once, besides admins'.",
)
@monitoring.monitor_options
@stores.log_level_option
def claim_api(
    kafka: str,
    postgres: str,
    cell: str,
    data: Path,
    host: str,
    port: int,
    request_timeout: float,
    watch_window: int,
    seats: int,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Serve the Kubernetes API of a cell, and keep its read models.

    DIR/kubeconfig appears once it is ready.
    """
    serving.make_folder(data)
    limits = Limits(request_timeout, watch_window, seats)

    async def main() -> None:
        async with (
            stores.open_stores(data, kafka, postgres, cell) as (log, database),
            serving.claim_api(log, database, data, host, port, limits) as served,
            monitor.serving(lambda: served.api.feed.problem),
        ):
            await served.api.ready()
            served.announce()
            logging.getLogger(__name__).info("ready", extra={"url": served.url})
            await anyio.sleep_forever()

    stores.run(main, log_level)
