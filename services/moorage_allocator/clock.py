"""The time that a leader gives to its decisions. No I/O: the clocks' readings are passed in.

The ledger's time never goes back, so one wrong reading of the wall clock would date all objects
in the future and stop all timers until then. This clock follows the wall clock with caution.
"""

import logging

_JUMP = 5000  # milliseconds
_TRUST_AFTER_SECONDS = 60  # for which the wall clock must stay ahead
_CATCH_UP_RATE = 0.9  # of this clock while it is ahead, so that the wall clock reaches it

logger = logging.getLogger(__name__)


class Clock:
    """Never stands still or goes back, and jumps only once the wall clock has stayed ahead."""

    def __init__(self, wall: int, steady: float) -> None:
        """Take the same readings as `read`. These first ones are trusted."""
        self._time = float(wall)
        self._read_at = steady
        self._side = ""  # of this clock on which the wall clock has been since `_apart_since`
        self._apart_since = steady

    def reach(self, ledger_time: int, wall: int, steady: float) -> None:
        """Go on from the time of the ledger's last record, if that is later."""
        self._time = max(ledger_time, self.read(wall, steady))

    def read(self, wall: int, steady: float) -> int:
        """Return the time, given the wall clock in milliseconds and a monotonic one in seconds."""
        elapsed, self._read_at = (steady - self._read_at) * 1000, steady
        lead = wall - (self._time + elapsed)
        side = "ahead of" if lead > _JUMP else "behind" if lead < -_JUMP else ""
        if side != self._side:
            self._side, self._apart_since = side, steady
            if side:
                logger.warning("the clock is %.0f s %s the ledger's time", abs(lead) / 1000, side)
        if lead > _JUMP and steady - self._apart_since < _TRUST_AFTER_SECONDS:
            self._time += elapsed
        else:
            self._time = max(wall, self._time + elapsed * _CATCH_UP_RATE)
        return int(self._time)
