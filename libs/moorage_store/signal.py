"""Wakes one waiting task. A signal given while it is busy is kept for its next wait."""

import anyio


class Signal:
    """Wakes one waiting task. Unlike an event, it can be used again and again."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def set(self) -> None:
        """Wake the task that waits, or else end its next wait at once."""
        self._event.set()

    async def wait(self, seconds: float) -> None:
        """Wait for the signal, for so many seconds at most, and clear it."""
        with anyio.move_on_after(seconds):
            await self._event.wait()
        if self._event.is_set():
            self._event = anyio.Event()
