"""Follow the ledger; once elected, write it."""

import gc
import logging
import time
from collections.abc import Callable
from threading import Thread

import anyio

from moorage_allocator import metrics
from moorage_allocator.clock import Clock
from moorage_allocator.decider import PoisonedState
from moorage_allocator.snapshotter import EVERY, Snapshotter
from moorage_allocator.term import Term
from moorage_schemas.commands import Settings
from moorage_service import log_checks
from moorage_service.clock import now
from moorage_service.follower import Follower
from moorage_service.lifecycle import retry_store
from moorage_store.errors import Archived, Deposed
from moorage_store.log import Log

logger = logging.getLogger(__name__)


class Allocator:
    """One replica of the allocator, which stands by until it is elected to lead."""

    def __init__(
        self, log: Log, settings: Callable[[Settings], Settings], snapshot_every: int = EVERY
    ) -> None:
        """Take the log, and a function from the cell's settings to those it should have."""
        self._has_led = anyio.Event()
        self._log = log
        self._snapshot_every = snapshot_every
        self._settings = settings
        self._follower = Follower(log)
        self._set_aside: set[str] = set()
        self._clock = Clock(now(), time.monotonic())
        self._with_dropped_state: Thread | None = None

    async def run(self) -> None:
        """Stand by and lead in turn, until cancelled."""
        await log_checks.prepare(self._log)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(log_checks.keep_checking, self._log)
            while True:
                try:
                    await retry_store("lead", self._serve_a_term)
                except* Archived:
                    logger.warning("it fell behind the archive, and starts from the ledger's base")
                    self._follower = Follower(self._log)

    def problem(self) -> str | None:
        """Return why it is not ready, or None. A standby is ready once it could take over."""
        return None if self._follower.has_caught_up else "it has not read the ledger to its end yet"

    async def leading(self) -> int:
        """Wait for the first term as leader, and return the seq that the ledger has reached."""
        await self._has_led.wait()
        return self._follower.state.seq

    async def _serve_a_term(self) -> None:
        if thread := self._with_dropped_state:
            # Decisions share caches and a compressor, so two must never run at once.
            while thread.is_alive():  # noqa: ASYNC110 - a join could not be cancelled
                await anyio.sleep(0.05)
            self._with_dropped_state = None
            gc.collect()  # a state has cycles, and full collections are rare
        async with anyio.create_task_group() as standby:
            following = anyio.CancelScope()

            async def follow() -> None:
                with following:
                    await self._follower.follow()

            standby.start_soon(follow)
            async with self._log.lead() as writer:
                await self._follower.resume()  # which the follower may be in the middle of
                following.cancel()
                await self._follower.catch_up()
                state = self._follower.state
                logger.info("leading", extra={"seq": state.seq})
                metrics.lead(state)
                snapshotter = Snapshotter(self._log, self._follower, standby, self._snapshot_every)
                self._clock.reach(state.time, now(), time.monotonic())
                term = Term(
                    self._log, writer, state, self._clock, self._set_aside, snapshotter.committed
                )
                try:
                    await term.start(self._settings(state.settings))
                    self._has_led.set()
                    await term.serve()
                except Deposed:
                    logger.info("another allocator leads now")
                except PoisonedState:
                    logger.exception("a decision could not be applied; reading the ledger again")
                finally:
                    metrics.lead(None)
                    if not term.end():
                        self._follower, self._with_dropped_state = Follower(self._log), term.thread
