"""Holds questions back, so that they take only time that writes leave. No I/O."""

from collections import deque

from moorage_schemas.commands import Command

_PATIENCE_SECONDS = 1  # after which one is answered even though inputs keep coming
_DROP_SECONDS = 15  # its caller has gone by then
_REST = 4  # times as long as the last answer took


class Questions:
    """A queue of commands that change nothing. Times are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, Command]] = deque()
        self._rest_until = 0.0

    def add(self, command: Command, now: float) -> None:
        """Put a question at the end of the queue."""
        self._waiting.append((now, command))

    def seconds_until_due(self, now: float) -> float | None:
        """Tell when an idle leader should call `pop`, if there is any question."""
        return max(0, self._rest_until - now) if self._waiting else None

    def pop(self, now: float, *, is_idle: bool) -> Command | None:
        """Return the question to answer now, if there is one."""
        while self._waiting and now - self._waiting[0][0] > _DROP_SECONDS:
            self._waiting.popleft()
        if not self._waiting or now < self._rest_until:
            return None
        is_due = is_idle or now - self._waiting[0][0] > _PATIENCE_SECONDS
        return self._waiting.popleft()[1] if is_due else None

    def answered(self, started: float, now: float) -> None:
        """Note how long the last question took."""
        self._rest_until = now + _REST * (now - started)
