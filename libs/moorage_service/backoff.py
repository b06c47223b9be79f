"""The pauses between attempts at something that keeps failing."""

import math
import random

import anyio

NEVER = math.inf  # the deadline of work that goes on until it is cancelled


class Backoff:
    """Makes a retry loop pause twice as long each time, from `first` up to `longest` seconds.

    The deadline is a time on `anyio.current_time`'s clock. It has no default, so that a loop which
    never gives up has to say so. `jitter` lengthens each pause by up to that share, at random.
    """

    def __init__(self, first: float, longest: float, *, deadline: float, jitter: float = 0) -> None:
        self._first = first
        self._longest = longest
        self._deadline = deadline
        self._jitter = jitter
        self._next = first

    def reset(self) -> None:
        """Start again from the shortest pause, once an attempt has worked."""
        self._next = self._first

    async def pause(self, at_least: float = 0) -> None:
        """Sleep until the next attempt. Raises `TimeoutError` if that is past the deadline."""
        seconds = max(self._next, at_least) * random.uniform(1, 1 + self._jitter)
        if anyio.current_time() + seconds > self._deadline:
            raise TimeoutError
        self._next = min(2 * self._next, self._longest)
        await anyio.sleep(seconds)
