"""Flags that say how an agent enforces what was allocated, and which QoS classes it offers."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_node_agent.observer import AgentSettings
from moorage_node_agent.qos import QosFiles, QosReader, UnusableFile
from moorage_service.lifecycle import first_error

if TYPE_CHECKING:
    from moorage_node_agent.enforcement import Enforcer

CDI_DIR = Path("/var/run/cdi")

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_Command = Callable[..., None]


class NodeFlags(NamedTuple):
    """The values of the flags that `node_options` adds."""

    kubelet_dir: Path | None
    nri_socket: Path
    cdi_dir: Path | None
    qos_files: QosFiles

    def enforcer(
        self, settings: AgentSettings, kubeconfig: Path | Mapping[str, Any], state_dir: Path
    ) -> "Enforcer":
        """Return what prepares claims on this node, for a kubelet or without one."""
        from moorage_client import Client
        from moorage_node_agent.enforcement import KubeletEnforcer, StandaloneEnforcer

        client = Client(kubeconfig)
        if self.kubelet_dir is None:
            usual = CDI_DIR if _can_write(CDI_DIR) else state_dir / "cdi"
            return StandaloneEnforcer(client, state_dir, self.cdi_dir or usual, node=settings.node)
        return KubeletEnforcer(
            client,
            state_dir,
            self.cdi_dir or CDI_DIR,
            kubelet_dir=self.kubelet_dir,
            nri_socket=self.nri_socket,
            cpuset=settings.reservation.cpuset,
            node=settings.node,
        )


def node_options(command: _Command) -> _Command:
    """Add the flags for enforcement to a command, which gets them as `node`."""

    @option(
        "--kubelet-dir",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Prepare claims for the kubelet with this root, usually /var/lib/kubelet.",
    )
    @option("--nri-socket", type=_FILE, default="/var/run/nri/nri.sock", help="The runtime's.")
    @option("--cdi-dir", type=_FOLDER, help=f"For the claims' CDI specs. By default {CDI_DIR}.")
    @option("--rdt-config", type=_FILE, help="Offer the RDT classes in this file of the runtime's.")
    @option("--blockio-config", type=_FILE, help="Likewise for block I/O classes.")
    @option("--qos-config", type=_FILE, help="More QoS classes, as in status.qosResources.")
    @wraps(command)
    def with_node(
        kubelet_dir: Path | None,
        nri_socket: Path,
        cdi_dir: Path | None,
        rdt_config: Path | None,
        blockio_config: Path | None,
        qos_config: Path | None,
        **rest: Any,
    ) -> None:
        files = QosFiles(rdt_config, blockio_config, qos_config)
        try:
            QosReader(Path("/"), files).check()
        except UnusableFile as error:
            raise BadInput(str(error)) from None
        command(node=NodeFlags(kubelet_dir, nri_socket, cdi_dir, files), **rest)

    return with_node


@contextmanager
def refusals() -> Iterator[None]:
    """Turn whatever keeps an agent from preparing any claim into `BadInput`."""
    from moorage_client import ClientError
    from moorage_driver import CheckpointError

    error = None
    try:
        yield
    except* (CheckpointError, ClientError, PermissionError) as group:
        error = first_error(group)
    if error:
        raise BadInput(f"cannot prepare claims: {error}")


def _can_write(folder: Path) -> bool:
    return os.access(next(each for each in (folder, *folder.parents) if each.exists()), os.W_OK)
