"""Starts the parts of the extender in their order."""

import logging
import socket
import ssl
from collections.abc import Collection
from functools import partial

import anyio
from anyio.abc import TaskGroup

from moorage_client import Client, ClientError
from moorage_ledger.cluster.mirroring import DEVICE_CONFLICT
from moorage_ledger.cluster.refused import CALLED_OFF
from moorage_ledger.scheduling.broken_gangs import LET_GO
from moorage_ledger.scheduling.preemption import PREEMPTED
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api, reaching
from moorage_scheduler_extender.binding import Binder
from moorage_scheduler_extender.chores import Chores
from moorage_scheduler_extender.evictor import Evictor
from moorage_scheduler_extender.features import Features
from moorage_scheduler_extender.leading import Leading
from moorage_scheduler_extender.lease import Lease
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.live import LivePods
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.nominating import Nominator
from moorage_scheduler_extender.publishing import Publisher
from moorage_scheduler_extender.queue_statuses import QueueStatuses
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.rights import Rights
from moorage_scheduler_extender.rivals import PendingRivals
from moorage_scheduler_extender.server import serving
from moorage_scheduler_extender.verbs import Verbs
from moorage_scheduler_extender.vetoes import Vetoes
from moorage_scheduler_extender.write_back import WriteBack
from moorage_schemas.causes import render
from moorage_schemas.causes.value import from_json
from moorage_schemas.events import Noticed, Record
from moorage_schemas.meta import Json, Key
from moorage_service.lifecycle import first_error
from moorage_store.errors import Unusable
from moorage_store.log import Log

logger = logging.getLogger(__name__)


class Extender:
    """The whole service."""

    def __init__(
        self,
        log: Log,
        client: Client,
        schedulers: Collection[str],
        lease: Lease | None = None,
        *,
        evicts: bool = True,
    ) -> None:
        """`schedulers` are the names of the kube-scheduler profiles whose pods it places.

        With a `lease` it stands by until that is won, and raises `Unavailable` when it is lost.
        """
        self._lease = lease
        self._evicts = evicts
        self._is_standing_by = False
        self.ready = anyio.Event()
        self._schedulers = schedulers
        self._api = Api(client)
        self._rights = Rights(client)
        self._ledger = Ledger(log)
        self._stage = "it is reading the ledger"
        self._verbs: Verbs | None = None

    async def run(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Serve until cancelled, with errors until it has caught up. Raises `Unusable`."""
        try:
            async with (
                serving(listener, tls, lambda: self._verbs, self.problem),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(self._rights.run)
                await tasks.start(self._ledger.run)
                self._stage = "it is waiting for kube-apiserver to confirm its rights"
                await self._rights.granted.wait()
                if self._lease:
                    self._is_standing_by = True
                    logger.info("standing by")
                    await self._lease.won()
                    self._is_standing_by = False
                    tasks.start_soon(self._lease.keep)
                metrics.IN_CHARGE.set(1)
                await self._take_charge()
        except* ClientError as errors:
            raise Unusable(f"cannot use the cluster: {first_error(errors)}") from None

    def problem(self) -> str | None:
        """Return why it is not ready, or None. A standby is ready, or no rollout would end."""
        if self._rights.problem:
            return self._rights.problem
        if self._lease and self._is_standing_by:
            return self._lease.problem
        return (self._verbs.problem or None) if self._verbs else self._stage

    async def _take_charge(self) -> None:
        """Start all that writes to the cluster or the ledger, which only one replica may do."""
        api, ledger = self._api, self._ledger
        features = Features(api)
        publisher = Publisher(api, ledger, features)
        pods, rivals = LivePods(self._schedulers), PendingRivals(self._schedulers)

        def intercept(key: Key, document: Json | None) -> bool:
            if key.kind == "Pod":
                pods.see(key, document)
                rivals.see(key, document)
            elif key.kind == "Queue":
                queue_statuses.see(key, document)
            return publisher.intercept(key, document)

        mirror = ClusterMirror(api, ledger, self._schedulers, intercept)
        self._stage = "it is waiting for kube-apiserver and the allocator"
        await reaching(mirror.attach)
        await features.detect()
        async with anyio.create_task_group() as tasks:
            self._stage = "it is mirroring the cluster"
            ledger.listeners.append(partial(self._pass_on_notices, tasks))
            queue_statuses = QueueStatuses(api, ledger, tasks)
            tasks.start_soon(mirror.run)
            await mirror.caught_up()

            leading = Leading(ledger.state, mirror, features, self._schedulers, evicts=self._evicts)
            await leading.state_terms()

            write_back = WriteBack(api, ledger.state, mirror, rivals)
            recovery = Recovery(api, ledger, mirror, write_back, tasks)
            evictor = Evictor(api, ledger, mirror, tasks)
            Chores(api, ledger, write_back, tasks)
            nominator = Nominator(api, ledger, mirror, pods, recovery, evictor, tasks)
            vetoes = Vetoes(ledger, pods, recovery, tasks)
            binder = Binder(api, ledger, mirror, pods, write_back, recovery, self._schedulers)
            verbs = Verbs(
                ledger, mirror, pods, recovery, vetoes, nominator, binder, self._schedulers
            )
            for part in (leading, vetoes, binder, publisher, features):
                tasks.start_soon(part.run)
            self._verbs = verbs
            self.ready.set()

    def _pass_on_notices(self, tasks: TaskGroup, record: Record) -> None:
        """Owners look for Events in the cluster, not in the ledger."""
        for notice in (event for event in record.events if isinstance(event, Noticed)):
            if notice.reason in (PREEMPTED, CALLED_OFF, LET_GO):
                continue  # a victim is told only once it has really been evicted
            if notice.reason == DEVICE_CONFLICT:
                metrics.CONFLICTS.inc()
                why = from_json(notice.why)
                logger.error("%s: %s", notice.key, render(why) if why else notice.explanation)
            about = notice.key
            if about.kind == "NodeResourceTopology":
                about = about._replace(kind="Node")
            if entry := self._ledger.state.objects.get(about):
                tasks.start_soon(self._api.pass_on, about, entry.view.metadata.uid, notice)
