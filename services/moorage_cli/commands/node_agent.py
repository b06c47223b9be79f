from contextlib import nullcontext
from pathlib import Path

import click

from moorage_cli import enforcing, machines, monitoring, stores
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_node_agent.observer import AgentSettings
from moorage_node_agent.service import Agent
from moorage_topology.discovery import sysfs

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
@option(
    "--claim-api",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="KUBECONFIG",
    help="Prepare this node's claims, reading them from this claim-api.",
)
@option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="/var/lib/moorage/drivers",
    help="Where it remembers what is prepared.",
)
@machines.offer_gpus_option
@enforcing.node_options
@monitoring.monitor_options
@stores.log_level_option
def node_agent(
    kafka: str,
    cell: str,
    machine: machines.MachineFlags,
    discovery_socket: Path | None,
    pod_resources_socket: Path | None,
    heartbeat: float,
    claim_api: Path | None,
    state_dir: Path,
    offer_gpus: bool,
    node: enforcing.NodeFlags,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Offer this machine's CPUs and memory to a cell, report changes, and prepare its claims."""
    if not heartbeat > 0:
        raise BadInput("--heartbeat must be a number of seconds")
    if not (discovery_socket or sysfs.online(machine.root)):
        raise BadInput(f"{machine.root} has no sysfs: give --root, or --discovery-socket")
    if node.kubelet_dir and not claim_api:
        raise BadInput("--kubelet-dir needs --claim-api, from which the claims are read")
    if offer_gpus and (node.kubelet_dir or pod_resources_socket or machine.manager.paths):
        raise BadInput(machines.NO_GPUS_IN_CLUSTER)
    settings = AgentSettings(
        machines.node_name(machine.name, machine.root),
        machine.root,
        machine.reservation,
        machine.manager,
        discovery_socket,
        pod_resources_socket,
        heartbeat,
        node.qos_files,
        offers_gpus=offer_gpus,
        wiring=machine.wiring,
    )

    async def main() -> None:
        enforcer = node.enforcer(settings, claim_api, state_dir) if claim_api else None
        async with stores.kafka_log(kafka, cell) as log:
            agent = Agent(log, settings, enforcer)
            async with monitor.serving(agent.problem):
                await agent.run()

    with enforcing.refusals() if claim_api else nullcontext():
        stores.run(main, log_level)
