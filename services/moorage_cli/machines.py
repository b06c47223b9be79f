"""Flags that say which machine is meant, and what it offers."""

import re
import socket
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_topology.cpuset import parse_cpuset
from moorage_topology.discovery import nccl
from moorage_topology.discovery.kubelet_files import KubeletConfig, UnreadableConfig
from moorage_topology.discovery.offer import Reservation, parse_reserved_memory
from moorage_topology.discovery.sysfs import host_name
from moorage_topology.nrt import Scope, TopologyPolicy
from moorage_topology.wiring import Wiring

T = TypeVar("T")
_Command = Callable[..., None]

_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?")

node_name_option = option("--node-name", metavar="NAME", help="By default, the host's name.")
offer_gpus_option = option(
    "--offer-gpus", is_flag=True, help="Offer this machine's NVIDIA and AMD GPUs. Not in a cluster."
)
NO_GPUS_IN_CLUSTER = "--offer-gpus is not for a cluster, where the vendor's driver owns the GPUs"


class MachineFlags(NamedTuple):
    """The values of the flags that `machine_options` adds."""

    root: Path
    name: str | None
    reservation: Reservation
    manager: KubeletConfig
    wiring: Wiring  # from NCCL's topology file


def machine_options(command: _Command) -> _Command:
    """Add the flags that describe a machine to a command, which gets them as `machine`."""

    @option(
        "--root",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        default="/",
        help="The folder that holds sys and proc.",
    )
    @node_name_option
    @option("--reserved-cpus", metavar="LIST", help="CPUs kept from workloads, such as 0-1,32-33.")
    @option(
        "--reserved-memory",
        metavar="SIZE",
        help="Memory kept from workloads: 2Gi of the machine, or 0=1Gi,1=512Mi of each NUMA node.",
    )
    @option("--cpuset", metavar="LIST", help="Offer no CPU outside this list.")
    @option(
        "--nccl-topology",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="NCCL's topology XML, for PCIe switches and GPU links that sysfs does not show.",
    )
    @option(
        "--kubelet-config",
        type=click.Path(path_type=Path),
        multiple=True,
        help="The kubelet's configuration file, or its folder of drop-ins. May be repeated.",
    )
    @option(
        "--topology-manager-policy",
        type=click.Choice([each.value for each in TopologyPolicy]),
        help="The kubelet's setting. By default as in its configuration, or else none.",
    )
    @option(
        "--topology-manager-scope",
        type=click.Choice([each.value for each in Scope]),
        help="The kubelet's setting. By default as in its configuration, or else container.",
    )
    @option(
        "--cpu-manager-policy-options",
        metavar="OPTIONS",
        help="The kubelet's setting, such as full-pcpus-only=true.",
    )
    @option(
        "--topology-manager-policy-options",
        metavar="OPTIONS",
        help="The kubelet's setting, such as prefer-closest-numa-nodes=true.",
    )
    @wraps(command)
    def with_machine(
        root: Path,
        node_name: str | None,
        reserved_cpus: str | None,
        reserved_memory: str | None,
        cpuset: str | None,
        nccl_topology: Path | None,
        kubelet_config: tuple[Path, ...],
        topology_manager_policy: str | None,
        topology_manager_scope: str | None,
        cpu_manager_policy_options: str | None,
        topology_manager_policy_options: str | None,
        **rest: Any,
    ) -> None:
        reservation = Reservation(
            _flag("--reserved-cpus", reserved_cpus, parse_cpuset) or frozenset(),
            _flag("--reserved-memory", reserved_memory, parse_reserved_memory) or 0,
            # An empty list, as of a host with no isolated CPUs, must not offer them all.
            frozenset() if cpuset == "" else _flag("--cpuset", cpuset, parse_cpuset),
        )
        manager = KubeletConfig(
            kubelet_config,
            _flag("--topology-manager-policy", topology_manager_policy, TopologyPolicy),
            _flag("--topology-manager-scope", topology_manager_scope, Scope),
            _flag("--cpu-manager-policy-options", cpu_manager_policy_options, _pairs),
            _flag("--topology-manager-policy-options", topology_manager_policy_options, _pairs),
        )
        try:
            manager.read()
        except UnreadableConfig as error:
            raise BadInput(f"--kubelet-config: {error}") from None
        try:
            wiring = nccl.read(nccl_topology) if nccl_topology else Wiring()
        except nccl.UnreadableTopology as error:
            raise BadInput(f"--nccl-topology: {error}") from None
        command(machine=MachineFlags(root, node_name, reservation, manager, wiring), **rest)

    return with_machine


def host(given: str | None, root: Path) -> str:
    """Return the given host name, or else the machine's own. Raises `BadInput`."""
    name = given or host_name(root) or socket.gethostname()
    if not _HOST_NAME.fullmatch(name):
        raise BadInput(f"{name[:80]!r} is not a host name: give another with --node-name")
    return name


def node_name(given: str | None, root: Path = Path("/")) -> str:
    """Return the host's name in a form that Kubernetes allows. Raises `BadInput`."""
    name = host(given, root).lower().replace("_", "-")
    if re.search(r"\.[.-]|-\.", name):
        raise BadInput(f"{name[:80]!r} cannot name a node: give another with --node-name")
    return name


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for pair in filter(None, text.split(",")):
        name, _, value = (word.strip() for word in pair.partition("="))
        if not (name and value):
            raise ValueError(f"{pair[:80]!r} is not NAME=VALUE, such as full-pcpus-only=true")
        pairs[name] = value
    return pairs


def _flag(name: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
