import socket

import anyio
import click

from moorage_cli import connecting, stores
from moorage_cli.example_driver import ExampleDriver
from moorage_cli.exits import BadInput
from moorage_cli.monitoring import Monitor, monitor_options
from moorage_cli.options import option
from moorage_client import Client, ClientError
from moorage_driver import CheckpointError


@click.command("example-driver")
@connecting.kubeconfig_option
@option("--driver-name", default="test-driver.cdi.k8s.io", help="As ResourceClasses name it.")
@option("--node-name", help="The node whose claims it prepares. By default, this host's name.")
@option("--network-attached", is_flag=True, help="An allocation can be used from every node.")
@option("--shareable/--no-shareable", default=True, help="Whether pods can share a claim.")
@option(
    "--limit",
    type=click.IntRange(0),
    help="Allocations on each node or, if network-attached, in all.",
)
@option("--node-only", is_flag=True, help="Run no controller, as on all nodes but one.")
@option("--cdi-dir", default="/var/run/cdi", metavar="DIR", help="For CDI specs.")
@option(
    "--state-dir", default="/var/lib/moorage/drivers", metavar="DIR", help="For the checkpoint."
)
@monitor_options
@stores.log_level_option
def example_driver(
    kubeconfig: str | None,
    driver_name: str,
    node_name: str | None,
    network_attached: bool,
    shareable: bool,
    limit: int | None,
    node_only: bool,
    cdi_dir: str,
    state_dir: str,
    monitor: Monitor,
    log_level: str,
) -> None:
    """Run a small driver for driver-managed claims, which turns ConfigMaps into variables."""
    node = node_name or socket.gethostname().lower()
    driver = ExampleDriver(driver_name, node, network_attached, shareable, limit)

    async def main() -> None:
        async with (
            Client(kubeconfig) as client,
            monitor.serving(lambda: None),
            anyio.create_task_group() as tasks,
        ):
            plugin = driver.node_plugin(client, state_dir, cdi_dir)
            if not node_only:
                tasks.start_soon(driver.controller(client).run)
            await plugin.serve_standalone(node=node)

    try:
        stores.run(main, log_level)
    except (ClientError, CheckpointError, OSError, ValueError) as error:
        raise BadInput(str(error)) from None
