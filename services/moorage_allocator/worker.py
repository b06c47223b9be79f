"""Runs decisions on a thread, so that heartbeats and probes go on however long one takes."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractAsyncContextManager
from queue import SimpleQueue

import anyio

_SLICE_SECONDS = 0.02
_SLOW_SECONDS = 2

_Step = Callable[[], bool]
_Slices = SimpleQueue[tuple[_Step, futures.Future[bool]] | None]


class Worker:
    """One thread, which has the state to itself while `repeat` is awaited."""

    def __init__(self, while_slow: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        """Take a block to enter when a step has run for some seconds, and to leave at its end."""
        self.is_busy = False  # still true after a `repeat` that was cancelled
        self._while_slow = while_slow
        self._slices: _Slices = SimpleQueue()
        # A daemon, unlike an executor's thread, lets the process end during a decision.
        self.thread = threading.Thread(
            target=_work, args=[self._slices], name="decide", daemon=True
        )
        self.thread.start()

    async def repeat(self, step: _Step) -> bool:
        """Call `step` for one slice of time, or until it returns False. Returns its last result."""
        self.is_busy = True
        running = futures.Future[bool]()
        self._slices.put((step, running))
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
        self._slices.put(None)


def _work(slices: _Slices) -> None:
    while task := slices.get():
        step, outcome = task
        try:
            outcome.set_result(_for_a_slice(step))
        except BaseException as error:
            outcome.set_exception(error)


def _for_a_slice(step: _Step) -> bool:
    ends = time.monotonic() + _SLICE_SECONDS
    while step():
        if time.monotonic() > ends:
            return True
    return False
