"""Runs decisions on a thread, so that heartbeats and probes go on however long one takes."""

import asyncio
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractAsyncContextManager

import anyio

_SLICE_SECONDS = 0.02
_SLOW_SECONDS = 2


class Worker:
    """One thread, which has the state to itself while `repeat` is awaited."""

    def __init__(self, while_slow: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        """Take a block to enter when a step has run for some seconds, and to leave at its end."""
        self.is_busy = False  # still true after a `repeat` that was cancelled
        self._while_slow = while_slow
        self._thread = futures.ThreadPoolExecutor(1, "decide")

    async def repeat(self, step: Callable[[], bool]) -> bool:
        """Call `step` for one slice of time, or until it returns False. Returns its last result."""
        self.is_busy = True
        running = self._thread.submit(_for_a_slice, step)
        # The event loop stands still at first: two threads that share the interpreter are slow.
        if not futures.wait([running], 2 * _SLICE_SECONDS).done:
            ending = [asyncio.wrap_future(running)]
            if not (await asyncio.wait(ending, timeout=_SLOW_SECONDS))[0]:
                async with self._while_slow():
                    await asyncio.wait(ending)
            ending[0].exception()  # or asyncio would log what is raised below
        self.is_busy = False
        has_more = running.result()
        await anyio.lowlevel.checkpoint()
        return has_more

    def stop(self) -> None:
        """Let the thread end once its step has."""
        self._thread.shutdown(wait=False)


def _for_a_slice(step: Callable[[], bool]) -> bool:
    ends = time.monotonic() + _SLICE_SECONDS
    while step():
        if time.monotonic() > ends:
            return True
    return False
