"""What the commands that work beside a cluster have in common."""

import socket
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from moorage_cli.exits import BadInput
from moorage_cli.inputs import SettingsChange

if TYPE_CHECKING:
    from moorage_client import Client

Mode = Literal["standalone", "in-cluster"]
PROFILE = "moorage"


def in_mode(mode: Mode, change: SettingsChange) -> SettingsChange:
    return lambda settings: replace(change(settings), mode=mode)


def client_of(kubeconfig: Path | None) -> "Client":
    """Never a kubeconfig that happens to lie about: the extender writes to what it reaches."""
    from moorage_client import Client, ConfigError

    agent = "moorage-scheduler-extender"
    try:
        if kubeconfig:
            return Client(kubeconfig, user_agent=agent)
        return Client.in_cluster(user_agent=agent)
    except ConfigError as error:
        hint = "" if kubeconfig else "; outside a pod, give --cluster KUBECONFIG"
        raise BadInput(f"{error}{hint}") from None


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}:{port}: {error.strerror}") from None


def write_scheduler_config(
    path: Path, listener: socket.socket, profiles: tuple[str, ...], kubeconfig: Path | None
) -> None:
    from moorage_claim_api.credentials import write_private
    from moorage_scheduler_extender.scheduler_config import scheduler_config

    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    config = scheduler_config(url, profiles, str(kubeconfig.absolute()) if kubeconfig else None)
    try:
        write_private(path, config)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
