from pathlib import Path

import click

from moorage_cli import machines, monitoring, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_node_agent.observer import AgentSettings
from moorage_node_agent.service import Agent
from moorage_topology import sysfs

_SOCKET = click.Path(dir_okay=False, path_type=Path)


@click.command("node-agent")
@stores.kafka_option(required=True)
@stores.cell_option
@machines.machine_options
@option(
    "--discovery-socket",
    type=_SOCKET,
    metavar="SOCKET",
    help="Take the tree from this service, and from sysfs only while it is absent.",
)
@option(
    "--pod-resources-socket",
    type=_SOCKET,
    metavar="SOCKET",
    help="The kubelet's, usually /var/lib/kubelet/pod-resources/kubelet.sock.",
)
@option(
    "--heartbeat",
    type=click.FloatRange(0.05, 3600),
    default=AgentSettings.heartbeat_seconds,
    metavar="SECONDS",
    help="The node turns NotReady after four are missed.",
)
@monitoring.monitor_options
@stores.log_level_option
def node_agent(
    kafka: str,
    cell: str,
    machine: machines.MachineFlags,
    discovery_socket: Path | None,
    pod_resources_socket: Path | None,
    heartbeat: float,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Offer this machine's CPUs and memory to a cell, and report its topology as it changes."""
    if not heartbeat > 0:
        raise BadInput("--heartbeat must be a number of seconds")
    if not (discovery_socket or sysfs.online(machine.root)):
        raise BadInput(f"{machine.root} has no sysfs: give --root, or --discovery-socket")
    settings = AgentSettings(
        machines.node_name(machine.name, machine.root),
        machine.root,
        machine.reservation,
        machine.manager,
        discovery_socket,
        pod_resources_socket,
        heartbeat,
    )

    async def main() -> None:
        async with stores.kafka_log(kafka, cell) as log:
            agent = Agent(log, settings)
            async with monitor.serving(agent.problem):
                await agent.run()

    stores.run(main, log_level)
