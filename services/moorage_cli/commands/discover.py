"""`moorage discover`."""

import re
import signal
import socket
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_topology.cpuset import parse_cpuset

if TYPE_CHECKING:
    from moorage_topology.machine import Machine
    from moorage_topology.offer import Reservation
    from moorage_topology.sysfs import Discovery
    from moorage_topology.zones import Tree

T = TypeVar("T")

_NODE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?")


@click.command()
@option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/",
    help="The folder that holds sys and proc.",
)
@option(
    "-o",
    "--output",
    type=click.Choice(["tree", "json", "nrt", "slurm"]),
    default="tree",
    help="A drawing, the zone tree, a NodeResourceTopology or a slurm.conf line.",
)
@option("--node-name", metavar="NAME", help="For nrt and slurm. By default, the host's name.")
@option("--reserved-cpus", metavar="LIST", help="CPUs kept from workloads, such as 0-1,32-33.")
@option(
    "--reserved-memory",
    metavar="SIZE",
    help="Memory kept from workloads: 2Gi of the machine, or 0=1Gi,1=512Mi of each NUMA node.",
)
@option("--cpuset", metavar="LIST", help="Offer no CPU outside this list.")
@option(
    "--topology-manager-policy",
    type=click.Choice(["none", "best-effort", "restricted", "single-numa-node"]),
    default="none",
    help="For nrt: the kubelet's setting.",
)
@option(
    "--topology-manager-scope",
    type=click.Choice(["container", "pod"]),
    default="container",
    help="For nrt: the kubelet's setting.",
)
@option(
    "--serve",
    metavar="SOCKET",
    type=click.Path(path_type=Path),
    help="Print nothing, but stream the tree and its changes on this unix socket until stopped.",
)
def discover(
    root: Path,
    output: str,
    node_name: str | None,
    reserved_cpus: str | None,
    reserved_memory: str | None,
    cpuset: str | None,
    topology_manager_policy: str,
    topology_manager_scope: str,
    serve: Path | None,
) -> None:
    """Show a machine's CPUs, caches, memory and PCI devices, and what it offers to workloads."""
    from moorage_topology import drawing, offer, slurm, sysfs

    reservation = offer.Reservation(
        _flag("--reserved-cpus", reserved_cpus, parse_cpuset) or frozenset(),
        _flag("--reserved-memory", reserved_memory, offer.parse_reserved_memory) or 0,
        _flag("--cpuset", cpuset, parse_cpuset),
    )
    try:
        found = sysfs.discover(root)
    except sysfs.NoSysfs as error:
        raise BadInput(str(error)) from None
    if serve:
        _serve(serve, root, reservation)
        return
    tree, machine = _offered(found, reservation)
    if output == "tree":
        click.echo(drawing.draw(tree))
    elif output == "json":
        _print_json(tree)
    elif output == "nrt":
        from moorage_topology.nrt import Policy, Scope, nrt_of

        settings = Policy(topology_manager_policy), Scope(topology_manager_scope)
        _print_json(nrt_of(machine, _name(node_name, root).lower(), *settings))
    else:
        # Slurm knows a host by its short name.
        name = _name(node_name, root) if node_name else _name(None, root).partition(".")[0]
        line, warning = slurm.slurm_line(machine, name)
        _warn(filter(None, [warning]))
        click.echo(line)


def _flag(name: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None


def _name(given: str | None, root: Path) -> str:
    from moorage_topology.sysfs import host_name

    name = given or host_name(root) or socket.gethostname()
    if not _NODE_NAME.fullmatch(name):
        raise BadInput(f"{name[:80]!r} is not a host name: give another with --node-name")
    return name


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


def _print_json(value: Any) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(value)))


def _offered(found: "Discovery", reservation: "Reservation") -> "tuple[Tree, Machine]":
    from moorage_topology.machine import machine_of
    from moorage_topology.offer import misfits, reserve, with_offer

    physical = machine_of(found.tree)
    _warn([*found.warnings, *misfits(physical, reservation)])
    machine = reserve(physical, reservation)
    return with_offer(found.tree, machine), machine


def _serve(path: Path, root: Path, reservation: "Reservation") -> None:
    import anyio

    from moorage_topology.server import serve
    from moorage_topology.sysfs import Watcher

    watcher = Watcher(root)

    def poll() -> "Tree | None":
        found = watcher.poll()
        return _offered(found, reservation)[0] if found else None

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
