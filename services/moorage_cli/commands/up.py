import os
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import click
import msgspec
from msgspec import structs

from moorage_cli import (
    clusters,
    enforcing,
    inputs,
    machines,
    monitoring,
    output,
    serving,
    stores,
    together,
)
from moorage_cli.options import option
from moorage_node_agent.observer import AgentSettings
from moorage_topology.discovery import sysfs

if TYPE_CHECKING:
    from moorage_node_agent.enforcement import Enforcer


@click.command()
@serving.data_option
@serving.port_option
@inputs.file_options
@option("--no-agent", is_flag=True, help="Do not offer this machine as a node.")
@machines.machine_options
@machines.offer_gpus_option
@enforcing.node_options
@stores.kafka_option(required=False)
@stores.postgres_option(required=False)
@option(
    "--cluster",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="KUBECONFIG",
    help="Allocate for this cluster, and write DIR/scheduler.yaml for `kube-scheduler --config`.",
)
@clusters.no_evict_option
@clusters.observe_option
@stores.cell_option
@inputs.settings_options
@monitoring.monitor_options
@stores.log_level_option
def up(
    data: Path,
    port: int,
    files: inputs.Files,
    no_agent: bool,
    machine: machines.MachineFlags,
    offer_gpus: bool,
    node: enforcing.NodeFlags,
    kafka: str | None,
    postgres: str | None,
    cluster: Path | None,
    no_evict: bool,
    observe: bool,
    cell: str,
    settings: inputs.SettingsChange,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Run all services in one process, on loopback.

    State is kept in one file in DIR, or in Kafka and Postgres if both are given. DIR/kubeconfig
    appears once all is ready, this machine is a node, and the files are loaded.
    """
    if cluster and files.paths:
        raise click.UsageError("with --cluster, kube-apiserver owns the objects: apply them there")
    if node.kubelet_dir and not cluster:
        raise click.UsageError("--kubelet-dir needs --cluster")
    if no_evict and not cluster:
        raise click.UsageError("--no-evict needs --cluster")
    if observe and (node.kubelet_dir or not cluster):
        raise click.UsageError("--observe needs --cluster, and runs no agent for --kubelet-dir")
    if offer_gpus and cluster:
        raise click.UsageError(machines.NO_GPUS_IN_CLUSTER)
    if offer_gpus and no_agent:
        raise click.UsageError("--offer-gpus needs the agent, so leave out --no-agent")
    manifests = files.read()
    agent = None if no_agent or observe else _local_agent(machine, node, offer_gpus)
    settings = clusters.in_mode("in-cluster" if cluster else "standalone", settings)
    beside = None
    if cluster:
        beside = clusters.Cluster(cluster, data / "scheduler.yaml", not no_evict, observe)
        # Asked even with no agent, so that a cluster which cannot be reached ends the command.
        is_node = beside.has_node(agent.node if agent else "any")
        if agent and not is_node:
            output.note(f"Note: {agent.node} is not a node of the cluster, so no agent runs here")
            agent = None
    serving.make_folder(data)

    def enforcer(served: serving.Serving) -> "Enforcer | None":
        if agent is None or (cluster and not node.kubelet_dir):
            return None
        kubeconfig = msgspec.yaml.decode(served.credentials.kubeconfig(served.url))
        return node.enforcer(agent, kubeconfig, data / "agent")

    async def main() -> None:
        async with (
            stores.open_stores(data, kafka, postgres, cell) as (log, database),
            together.services(log, database, data, port, settings) as served,
            beside.extender(log) if beside else nullcontext() as extender,
            # Before the extender is ready, so that /readyz can say what it lacks.
            monitor.serving(
                lambda: served.api.feed.problem or (extender.problem() if extender else None)
            ),
            beside.running(extender) if beside and extender else nullcontext(),
            together.agent(log, database, agent, enforcer(served)),
        ):
            await together.load_edits(served.api.commander, database, data, manifests)
            served.announce()
            own = shlex.quote(str(served.kubeconfig.absolute()))
            token = shlex.quote(str((data / "token").absolute()))
            output.note(f"The console is at {served.url}/console/ and takes the token in {token}")
            if observe:
                output.note("Moorage is observing, and writes nothing to the cluster. Try:")
                output.say(f"moorage audit --kubeconfig {own}")
            elif beside:
                output.note("Moorage is ready. To have it place pods with schedulerName: moorage:")
                config = shlex.quote(str(beside.config.absolute()))
                output.say(f"kube-scheduler --config {config} --secure-port 0")
                output.note(f"To see what it knows: moorage status --kubeconfig {own}")
            else:
                output.note(f"Moorage is ready at {served.url}. To use it:")
                output.say(f"export KUBECONFIG={own}")
            await anyio.sleep_forever()

    with enforcing.refusals() if agent else nullcontext():
        stores.run(main, log_level)


def _local_agent(
    machine: machines.MachineFlags, node: enforcing.NodeFlags, offers_gpus: bool
) -> AgentSettings | None:
    root, reservation = machine.root, machine.reservation
    if not (online := sysfs.online(root)):
        output.note(f"Note: {root} has no sysfs, so this machine is not offered as a node")
        return None
    # In a container, or under taskset, `moorage run` could not use the other CPUs.
    is_ours = root == Path("/") and reservation.cpuset is None
    if is_ours and not online <= (allowed := frozenset(os.sched_getaffinity(0))):
        reservation = structs.replace(reservation, cpuset=allowed)
    name = machines.node_name(machine.name, root)
    return AgentSettings(
        name,
        root,
        reservation,
        machine.manager,
        qos_files=node.qos_files,
        offers_gpus=offers_gpus,
        wiring=machine.wiring,
    )
