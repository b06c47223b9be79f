"""Sends the latest observation when it changes, and heartbeats in between.

Nothing is queued: after an outage the cell needs the node as it is, not as it was.
"""

import logging
import math
import uuid
from typing import TYPE_CHECKING, NoReturn

import anyio
import msgspec

from moorage_node_agent import metrics
from moorage_node_agent.observer import AgentSettings, Observer
from moorage_schemas.commands import AgentAction, Command, Heartbeat, Observe
from moorage_service.clock import now
from moorage_service.lifecycle import retry_store
from moorage_store.errors import Unavailable
from moorage_store.log import Log
from moorage_store.signal import Signal

if TYPE_CHECKING:
    from moorage_node_agent.enforcement import Enforcer

# No reply tells an agent that its Node was deleted, or that an observation was overtaken.
_HEARTBEATS_PER_RESYNC = 24

logger = logging.getLogger(__name__)


class Agent:
    def __init__(
        self, log: Log, settings: AgentSettings, enforcer: "Enforcer | None" = None
    ) -> None:
        self._enforcer = enforcer
        self.observer = Observer(settings, self._observed)
        self.has_reported = anyio.Event()
        self._log = log
        self._settings = settings
        self._latest: Observe | None = None
        self._changed = Signal()
        self._outage: str | None = "nothing has been sent yet"

    def problem(self) -> str | None:
        """Return why the agent is not ready, or None."""
        return (
            (self._latest and self._latest.problem)
            or self._outage
            or (self._enforcer.problem() if self._enforcer else None)
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.observer.run)
            if self._enforcer:
                tasks.start_soon(self._enforcer.run)
            await retry_store("send to the topology stream", self._report)

    def _observed(self, observation: Observe) -> None:
        self._latest = observation
        self._changed.set()
        if self._enforcer and (machine := self.observer.machine):
            self._enforcer.follow(machine, self.observer.classes)

    async def _report(self) -> NoReturn:
        """Send the whole observation, and from then on its changes and heartbeats."""
        sent, beats = None, 0
        while True:
            if (latest := self._latest) is None:
                await self._changed.wait(math.inf)
                continue
            if latest is sent and beats < _HEARTBEATS_PER_RESYNC:
                await self._send(Heartbeat(latest.node))
                beats += 1
            else:
                await self._send(latest)
                if latest is not sent:
                    logger.info("reported the node", extra={"node": latest.node})
                sent, beats = latest, 0
            if self._latest is sent:
                await self._changed.wait(self._settings.heartbeat_seconds)

    async def _send(self, action: AgentAction) -> None:
        command = Command(uuid.uuid4().hex, f"system:node:{action.node}", now(), action)
        try:
            await self._log.send("topology", msgspec.json.encode(command))
        except Unavailable as error:
            self._outage = str(error)
            raise
        self._outage = None
        self.has_reported.set()
        metrics.SENT.labels(type(action).__name__.lower()).inc()
