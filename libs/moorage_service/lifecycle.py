"""Running until told to stop, and riding out outages."""

import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from moorage_service.backoff import NEVER, Backoff
from moorage_store.errors import Unavailable

T = TypeVar("T")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_REPEAT_WARNING_SECONDS = 30

log = logging.getLogger(__name__)


def run(main: Callable[[], Awaitable[object]]) -> None:
    """Run `main` until it returns, or until SIGTERM or SIGINT. Raises the first error alone."""

    async def until_signalled() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as tasks:

                async def stop_on_signal() -> None:
                    await anext(signals)
                    tasks.cancel_scope.cancel()

                tasks.start_soon(stop_on_signal)
                await main()
                tasks.cancel_scope.cancel()

    tune_collector()
    try:
        anyio.run(until_signalled, backend_options={"use_uvloop": True})
    except BaseExceptionGroup as group:
        raise first_error(group) from None


def tune_collector() -> None:
    """Make full collections rare, since each would walk the large and long-lived state."""
    # The middle generation stays small, since all work stands still while it is walked.
    gc.set_threshold(20_000, 3, 250)


def first_error(error: BaseException) -> BaseException:
    """Return the first error in an exception group, however deeply it is nested."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def retry_store(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat an attempt for as long as a store is unavailable, and return its result.

    `what` completes the warning "cannot …".
    """
    backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE, deadline=NEVER)
    warned_at = -float("inf")
    while True:
        started = anyio.current_time()
        try:
            return await attempt()
        except* Unavailable as group:
            if anyio.current_time() - warned_at > _REPEAT_WARNING_SECONDS:
                log.warning("cannot %s, and will keep trying: %s", what, first_error(group))
                warned_at = anyio.current_time()
        if anyio.current_time() - started > _LONGEST_PAUSE:
            backoff.reset()  # it worked for a while, so this is a new outage
        await backoff.pause()


class Pacer:
    """Lets long stretches of pure work give way, so that heartbeats and requests are served."""

    def __init__(self, seconds: float = 0.02) -> None:
        self._seconds = seconds
        self._next = time.monotonic() + seconds

    async def pace(self) -> None:
        """Let other tasks run, if this one has had its slice of time."""
        if time.monotonic() > self._next:
            await anyio.lowlevel.checkpoint()
            self._next = time.monotonic() + self._seconds
