"""The service with `--observe`: it runs the mirror, and none of the parts that write."""

import socket
import ssl

import anyio

from moorage_client import Client, ClientError, Forbidden
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api, reaching
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.server import serving
from moorage_schemas.cluster import Terms
from moorage_service.lifecycle import first_error
from moorage_store.errors import Unusable
from moorage_store.log import Log

_REMEDY = "bind the ClusterRole of deploy/rbac/observer.yaml to its user"


class Observer:
    """Mirrors a cluster with every scheduler's pods, and tells the allocator to decide nothing."""

    def __init__(self, log: Log, client: Client) -> None:
        """The client must be one that only reads."""
        assert client.read_only
        self.ready = anyio.Event()
        self._api = Api(client)
        self._ledger = Ledger(log)
        self._mirror = ClusterMirror(self._api, self._ledger, None)
        self._stage = "it is reading the ledger"

    async def run(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Mirror until cancelled. The verbs are answered with errors. Raises `Unusable`."""
        try:
            async with (
                serving(listener, tls, lambda: None, self.problem, "it runs with --observe"),
                anyio.create_task_group() as tasks,
            ):
                await tasks.start(self._ledger.run)
                metrics.IN_CHARGE.set(1)
                self._stage = "it is waiting for kube-apiserver and the allocator"
                await reaching(self._mirror.attach)
                self._stage = "it is mirroring the cluster"
                tasks.start_soon(self._mirror.run)
                await self._mirror.caught_up()
                await self._mirror.state_terms(Terms(evicts=False, observes=True))
                self.ready.set()
        except* ClientError as errors:
            error = first_error(errors)
            remedy = f": {_REMEDY}" if isinstance(error, Forbidden) else ""
            raise Unusable(f"cannot use the cluster: {error}{remedy}") from None

    def problem(self) -> str | None:
        """Return why it is not ready, if it is not."""
        return (self._mirror.problem or None) if self.ready.is_set() else self._stage
