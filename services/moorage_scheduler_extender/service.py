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
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api, is_passing
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.features import Features
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.server import serving
from moorage_scheduler_extender.verbs import Verbs
from moorage_scheduler_extender.waiting import Waiting
from moorage_scheduler_extender.write_back import WriteBack
from moorage_schemas._events import Noticed, Record
from moorage_service.lifecycle import first_error, persist
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Log

_FEATURE_SECONDS = 300

logger = logging.getLogger(__name__)


class Extender:
    def __init__(self, log: Log, client: Client, schedulers: Collection[str]) -> None:
        """`schedulers` are the names of the kube-scheduler profiles whose pods it places."""
        self.ready = anyio.Event()
        self._schedulers = schedulers
        self._api = Api(client)
        self._ledger = Ledger(log)
        self._features = Features(self._api)
        self._mirror = ClusterMirror(self._api, self._ledger, schedulers)
        self._write_back = WriteBack(self._api, self._ledger.state, self._mirror)
        self._recovery = Recovery(self._ledger, self._mirror, self._write_back)
        self._stage = "it is reading the ledger"

    async def run(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Answers from the start, with errors until it has caught up. Raises `Unusable`."""
        api, ledger = self._api, self._ledger
        chooser = Chooser(ledger.state, self._features)
        try:
            async with anyio.create_task_group() as tasks:
                waiting = Waiting(api, ledger, chooser, tasks)
                verbs = Verbs(
                    api,
                    ledger,
                    chooser,
                    waiting,
                    self._write_back,
                    self._recovery,
                    self._schedulers,
                )
                async with serving(listener, tls, verbs, self._problem):
                    await tasks.start(ledger.run)
                    await self._take_charge(tasks, waiting)
                    await verbs.expire_holds()
        except* ClientError as errors:
            raise Unusable(f"cannot use the cluster: {first_error(errors)}") from None

    async def _take_charge(self, tasks: TaskGroup, waiting: Waiting) -> None:
        """All that writes to the cluster or the ledger starts here, and only one replica may."""
        self._stage = "it is waiting for kube-apiserver and the allocator"
        await persist("reach the cluster", self._attach)
        await self._features.detect()
        self._ledger.listeners.append(partial(self._report_conflicts, tasks))
        tasks.start_soon(self._mirror.run)
        self._stage = "it is mirroring the cluster"
        await self._mirror.caught_up()
        for job in (self._recovery.run, waiting.run, self._follow_features):
            tasks.start_soon(job)
        self._stage = ""
        self.ready.set()

    def _problem(self) -> str:
        return self._stage or self._mirror.problem

    async def _attach(self) -> None:
        try:
            await self._mirror.attach()
        except ClientError as error:
            if is_passing(error):
                raise Unavailable(str(error)) from None
            raise

    async def _follow_features(self) -> None:
        while True:
            await anyio.sleep(_FEATURE_SECONDS)
            await self._features.detect()

    def _report_conflicts(self, tasks: TaskGroup, record: Record) -> None:
        event = record.events[-1]
        if isinstance(event, Noticed) and event.reason == DEVICE_CONFLICT:
            metrics.CONFLICTS.inc()
            logger.error("%s: %s", event.key, event.explanation)
            uid = self._ledger.state.objects[event.key].view.metadata.uid
            tasks.start_soon(self._api.warn, event.key, uid, event.reason, event.explanation)
