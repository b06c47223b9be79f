"""What the commands that work beside a cluster have in common."""

import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import anyio
from msgspec.structs import replace

from moorage_cli.exits import BadInput
from moorage_cli.inputs import SettingsChange
from moorage_cli.listening import address, listen
from moorage_cli.options import option

if TYPE_CHECKING:
    from moorage_client import Client
    from moorage_scheduler_extender.observer import Observer
    from moorage_scheduler_extender.service import Extender
    from moorage_store.log import Log

Mode = Literal["standalone", "in-cluster"]
PROFILE = "moorage"


no_evict_option = option(
    "--no-evict",
    is_flag=True,
    help="In a cluster, evict no pod, however urgent the one that waits.",
)
observe_option = option(
    "--observe",
    is_flag=True,
    help="Only mirror the cluster, with every scheduler's pods. Nothing is written to it.",
)


def in_mode(mode: Mode, change: SettingsChange) -> SettingsChange:
    """Return a change of settings that also sets the cell's mode."""
    return lambda settings: replace(change(settings), mode=mode)


def client_of(kubeconfig: Path | None, *, read_only: bool = False) -> "Client":
    """Return a client for the given kubeconfig, or else for the pod's service account.

    It never takes a kubeconfig that happens to lie about: the extender writes to what it reaches.
    """
    from moorage_client import Client, ConfigError

    agent = "moorage-scheduler-extender"
    try:
        if kubeconfig:
            return Client(kubeconfig, user_agent=agent, read_only=read_only)
        return Client.in_cluster(user_agent=agent, read_only=read_only)
    except ConfigError as error:
        hint = "" if kubeconfig else "; outside a pod, give --cluster KUBECONFIG"
        raise BadInput(f"{error}{hint}") from None


def write_scheduler_config(
    path: Path,
    listener: socket.socket,
    profiles: tuple[str, ...],
    kubeconfig: Path | None,
    *,
    evicts: bool,
) -> None:
    """Write the configuration that makes kube-scheduler call the extender on this socket."""
    from moorage_claim_api.credentials import write_private
    from moorage_scheduler_extender.scheduler_config import scheduler_config

    url = f"http://{address(*listener.getsockname()[:2])}"
    cluster = str(kubeconfig.absolute()) if kubeconfig else None
    config = scheduler_config(url, profiles, cluster, evicts=evicts)
    try:
        write_private(path, config)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


class Cluster(NamedTuple):
    """The cluster that `up --cluster` works beside."""

    kubeconfig: Path
    config: Path  # for kube-scheduler
    evicts: bool
    observes: bool = False

    def has_node(self, name: str) -> bool:
        """Tell whether the cluster has this node.

        This is also the first contact, so it fails where a service would keep trying.
        """
        from moorage_cli.connecting import resource, with_client
        from moorage_client import NotFound

        async def look(client: "Client") -> bool:
            with suppress(NotFound):
                return bool(await client.get(resource("Node"), name))
            return False

        return with_client(str(self.kubeconfig), look)

    @asynccontextmanager
    async def extender(self, log: "Log") -> AsyncIterator["Extender | Observer"]:
        """Give an extender that is connected to the cluster, and not yet running."""
        from moorage_scheduler_extender.observer import Observer
        from moorage_scheduler_extender.service import Extender

        async with client_of(self.kubeconfig, read_only=self.observes) as client:
            if self.observes:
                yield Observer(log, client)
            else:
                yield Extender(log, client, (PROFILE,), evicts=self.evicts)

    @asynccontextmanager
    async def running(self, extender: "Extender | Observer") -> AsyncIterator[None]:
        """Enter when the extender is ready, and kube-scheduler's file is written if need be."""
        with self._listen() as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(extender.run, listener)
                await extender.ready.wait()
                if not self.observes:
                    write_scheduler_config(
                        self.config, listener, (PROFILE,), self.kubeconfig, evicts=self.evicts
                    )
                yield
                tasks.cancel_scope.cancel()

    def _listen(self) -> socket.socket:
        """Listen on the last run's port if it is free, so that its kube-scheduler can stay up."""
        with suppress(OSError, UnicodeError, BadInput):
            if last := re.search(r"http://127\.0\.0\.1:([0-9]{1,5})\b", self.config.read_text()):
                return listen("127.0.0.1", min(int(last[1]), 65535))
        return listen("127.0.0.1", 0)
