"""`moorage discover`."""

import signal
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from moorage_cli import machines
from moorage_cli.exits import BadInput
from moorage_cli.options import option

if TYPE_CHECKING:
    from moorage_topology.discovery.sysfs import Discovery
    from moorage_topology.machine import Machine
    from moorage_topology.zones import Tree


@click.command()
@machines.machine_options
@option(
    "-o",
    "--output",
    type=click.Choice(["tree", "json", "nrt", "slurm"]),
    default="tree",
    help="A drawing, the zone tree, a NodeResourceTopology or a slurm.conf line.",
)
@option(
    "--serve",
    metavar="SOCKET",
    type=click.Path(path_type=Path),
    help="Print nothing, but stream the tree and its changes on this unix socket until stopped.",
)
def discover(machine: machines.MachineFlags, output: str, serve: Path | None) -> None:
    """Show a machine's CPUs, caches, memory, PCI devices and links, and what it offers."""
    from moorage_topology.discovery import drawing, slurm, sysfs
    from moorage_topology.kubelet.policy_options import options_of
    from moorage_topology.nrt import nrt_of

    root, node_name = machine.root, machine.name
    try:
        found = sysfs.discover(root)
    except sysfs.NoSysfs as error:
        raise BadInput(str(error)) from None
    if serve:
        _serve(serve, machine)
        return
    tree, offered = _offered(found, machine)
    managers = machine.manager.read()
    _warn(filter(None, [options_of(nrt_of(offered, "", *managers)).caveat]))
    if output == "tree":
        click.echo(drawing.draw(tree))
    elif output == "json":
        _print_json(tree)
    elif output == "nrt":
        _print_json(nrt_of(offered, machines.node_name(node_name, root), *managers))
    else:
        # Slurm knows a host by its short name.
        name = machines.host(node_name, root)
        line, warning = slurm.slurm_line(offered, name if node_name else name.partition(".")[0])
        _warn(filter(None, [warning]))
        click.echo(line)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


def _print_json(value: Any) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(value)))


def _offered(found: "Discovery", flags: machines.MachineFlags) -> "tuple[Tree, Machine]":
    from moorage_topology.discovery import nccl, sysfs
    from moorage_topology.discovery.offer import misfits, reserve, with_offer
    from moorage_topology.machine import machine_of

    physical = nccl.applied(machine_of(found.tree), flags.wiring)
    _warn([*found.warnings, *misfits(physical, flags.reservation)])
    _warn(nccl.misfits(physical, flags.wiring))
    machine = reserve(physical, flags.reservation)
    return with_offer(sysfs.with_wiring(found.tree, machine.wiring), machine), machine


def _serve(path: Path, flags: machines.MachineFlags) -> None:
    import anyio

    from moorage_topology.discovery.server import serve
    from moorage_topology.discovery.sysfs import Watcher

    watcher = Watcher(flags.root)

    def poll() -> "Tree | None":
        found = watcher.poll()
        return _offered(found, flags)[0] if found else None

    async def until_signalled() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as tasks:
                await tasks.start(serve, path, poll)
                click.echo(f"serving discovery on {path}", err=True)
                await anext(signals)
                tasks.cancel_scope.cancel()

    try:
        anyio.run(until_signalled)
    except* OSError as errors:
        cause = getattr(errors.exceptions[0], "strerror", None) or errors.exceptions[0]
        raise BadInput(f"cannot serve on {path}: {cause}") from None
