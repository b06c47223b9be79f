"""Follows the read models, for watches and for writes that wait to be readable."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NoReturn

import anyio
from prometheus_client import Gauge

from moorage_service.clock import now
from moorage_store.errors import Unavailable
from moorage_store.log import Log, last_seq
from moorage_store.read_models import ReadModels, Scope, Version
from moorage_store.signal import Signal

# A watcher that falls further behind is dropped.
MAX_BUFFERED = 10_000
MAX_BUFFERED_BYTES = 32 * 2**20
_POLL = 1.0
_LONGEST_SILENCE = 5.0  # seconds, after which the ledger counts as out of reach
_LAG = Gauge("moorage_projection_lag_seconds", "From the last decision to its being readable")


class Subscription:
    """The changes that one watch has yet to send."""

    def __init__(self) -> None:
        self.overflowed = False
        self.arrived = Signal()
        self._versions: list[Version] = []
        self._size = 0

    def add(self, version: Version) -> None:
        """Keep a change for the watch, unless it has fallen too far behind."""
        self.overflowed |= len(self._versions) >= MAX_BUFFERED or self._size >= MAX_BUFFERED_BYTES
        if not self.overflowed:
            self._versions.append(version)
            self._size += version.size
        self.arrived.set()

    def take(self) -> list[Version]:
        """Return the changes that have been kept, and forget them."""
        versions, self._versions, self._size = self._versions, [], 0
        return versions


class Feed:
    """Reads each change to the read models once, and hands it to all who subscribe."""

    def __init__(self, log: Log, models: ReadModels) -> None:
        self.seq = 0  # all up to here has been handed to every subscriber
        self.problem: str | None = "claim-api is starting"
        # Takes the last event of each decision, which is about the command's object.
        self.on_decision: Callable[[Version], None] = lambda version: None
        self._log = log
        self._models = models
        self._last: Version | None = None  # of a decision that may have more events
        self._moved = anyio.Event()
        self._unanswered_since = math.inf  # when the log was first asked in vain
        self._subscriptions: dict[tuple[str, str], set[Subscription]] = {}  # by kind and node

    async def follow(self) -> NoReturn:
        """Keep reading changes until cancelled. Raises `Unavailable` if a store fails."""
        try:
            async with self._models.database.listener() as written:
                # Tables that are being rebuilt must not be served: they would show the past.
                needed = await last_seq(self._log)
                while True:
                    projected, needed = await self._models.seq(), max(needed, self.seq)
                    if projected < needed:
                        self.problem = (
                            f"the read models are catching up, at {projected} of {needed}"
                        )
                    else:
                        await self._advance(projected)
                    await written(_POLL)
        except Unavailable as error:
            self.problem = str(error)
            raise

    async def keep_in_touch(self) -> NoReturn:
        """Keep asking where the ledger ends, since a log that is gone only looks idle."""
        self._unanswered_since = min(self._unanswered_since, time.monotonic())
        async with self._log.reader("ledger", None) as reader:
            while True:
                await reader.end()
                self._unanswered_since = math.inf
                await anyio.sleep(_POLL)
                self._unanswered_since = time.monotonic()

    def is_cut_off(self) -> bool:
        """Tell whether the read models may be missing decisions, though they can be read."""
        return time.monotonic() - self._unanswered_since > _LONGEST_SILENCE

    def floor(self) -> int:
        """Return the least seq that a read begun now must find. Raises `Unavailable`."""
        if self.problem:
            raise Unavailable(self.problem)
        return self.seq

    async def reach(self, seq: int) -> None:
        """Wait until the read models hold everything up to this seq."""
        while self.seq < seq or self.problem:
            await self._moved.wait()

    @contextmanager
    def subscribe(self, scope: Scope) -> Iterator[Subscription]:
        """Collect the changes after `seq`. Only the scope's kind and node narrow them."""
        topic, subscription = (scope.kind, scope.node), Subscription()
        self._subscriptions.setdefault(topic, set()).add(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions[topic].remove(subscription)
            if not self._subscriptions[topic]:
                del self._subscriptions[topic]

    async def _advance(self, projected: int) -> None:
        if self.problem and not self.seq and not self._subscriptions:
            self.seq = projected  # nobody has seen anything yet
        async for versions in self._models.changes(self.seq, projected):
            if self.seq < await self._models.base_seq():
                self._pass_over(projected)
                break
            for version in versions:
                if version.seq != self.seq + 1:
                    break
                if self._last and self._last.command_id != version.command_id:
                    self.on_decision(self._last)
                self._publish(version)
                self._last = version
            self._wake()
        if self.seq < projected:
            raise Unavailable(f"the read models lack event {self.seq + 1}")
        if last := self._last:  # records are projected whole, so this one has ended
            self._last = None
            self.on_decision(last)
            _LAG.set((now() - last.time) / 1000)
        if self.problem:
            self.problem = None
            self._wake()

    def _pass_over(self, seq: int) -> None:
        """Go on from a seq, since what is in between is archived. Every watch must start again."""
        self.seq, self._last = seq, None
        for subscription in chain.from_iterable(self._subscriptions.values()):
            subscription.overflowed = True
            subscription.arrived.set()
        self._wake()

    def _publish(self, version: Version) -> None:
        self.seq = version.seq
        topics = {(version.kind, ""), (version.kind, version.node)}
        if version.reason:
            topics.add(("Event", ""))
        for topic in topics:
            for subscription in self._subscriptions.get(topic, ()):
                subscription.add(version)

    def _wake(self) -> None:
        self._moved.set()
        self._moved = anyio.Event()
