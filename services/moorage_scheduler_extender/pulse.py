"""Waiting until something is true of what another task changes."""

from collections.abc import Callable

import anyio


class Pulse:
    """Whoever makes a change calls `beat`, and all who wait in `until` then look again."""

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def beat(self) -> None:
        """Wake every task that waits."""
        if self._next:
            self._next.set()
            self._next = None

    async def until(self, is_met: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait until `is_met` returns something true, and tell whether it did so in time."""
        if is_met():
            return True
        with anyio.move_on_after(seconds):
            while not is_met():
                self._next = self._next or anyio.Event()
                await self._next.wait()
            return True
        return False
