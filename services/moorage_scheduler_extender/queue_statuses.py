"""Keeps the status of each Queue in the cluster as the ledger has it."""

from functools import partial

from anyio.abc import TaskGroup

from moorage_client import ClientError
from moorage_scheduler_extender.api import Api, is_gone
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.workers import Workers
from moorage_schemas.events import Change, Record
from moorage_schemas.meta import Json, Key

_NO_PODS = {"runningPods": 0, "waitingPods": 0}  # which the ledger leaves out, and kubectl shows


class QueueStatuses:
    """Writes a Queue's status whenever the cluster's differs, whichever of the two has changed."""

    def __init__(self, api: Api, ledger: Ledger, tasks: TaskGroup) -> None:
        self._api = api
        self._state = ledger.state
        self._live: dict[Key, Json] = {}  # as the watch last showed them
        self._writing = Workers(tasks, "write the status of", self._report)
        ledger.listeners.append(self._folded)

    def see(self, key: Key, document: Json | None) -> None:
        """Take in what the watch of Queues shows. None is one that has gone."""
        if document is None:
            self._live.pop(key, None)
        else:
            self._live[key] = document
            self._writing.start(key)

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change) and event.key in self._live:
                self._writing.start(event.key)

    def _due(self, key: Key) -> Json | None:
        """Return the Queue as it should be in the cluster, unless it is so."""
        live, entry = self._live.get(key), self._state.objects.get(key)
        if not (live and entry and entry.view.metadata.uid == live["metadata"]["uid"]):
            return None
        status = entry.document().get("status")
        wanted = live | {"status": _NO_PODS | status} if status else live
        return None if wanted == live else wanted

    async def _report(self, key: Key) -> None:
        if self._due(key):
            await self._api.write(key.namespace, "telling", partial(self._write, key))

    async def _write(self, key: Key) -> None:
        """Write a Queue's status, if that is still due.

        A conflict means that the watch is about to show a later version, for the next try.
        """
        if (wanted := self._due(key)) and (resource := self._api.resources.get(key.kind)):
            try:
                await self._api.client.update(resource, wanted, subresource="status")
            except ClientError as error:
                if not is_gone(error):
                    raise
