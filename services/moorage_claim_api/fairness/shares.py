"""How many seats each priority level has for the next period. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

PERIOD = 10  # seconds
_KEPT = 0.977  # of the smoothed demand, each period: a half-life of five minutes


def _rounded(value: float) -> int:
    return math.floor(value + 0.5)  # as Go rounds; Python would send halves to the even side


@dataclass
class Share:
    """One priority level's part of all seats, and its recent demand."""

    nominal: int
    least: int  # what it never lends
    limit: int
    smooth: float = 0  # from zero, or a new level would take the others' seats for minutes
    peak: int = 0

    @classmethod
    def of(cls, seats: int, shares: int, all_shares: int, lendable_percent: int) -> "Share":
        """Return a level's part of the seats, of which it may lend so many per cent."""
        nominal = math.ceil(seats * shares / all_shares)
        lendable = _rounded(nominal * lendable_percent / 100)
        return cls(nominal, nominal - lendable, nominal - lendable // 2)


class Demand:
    """Measures the seats that are in use or waited for, weighted by time."""

    def __init__(self, time: float) -> None:
        self.seats = self._peak = 0
        self._began = self._changed = time
        self._sum = self._squares = 0.0

    def change(self, time: float, by: int) -> None:
        """Note that the number of seats in demand has risen or fallen."""
        elapsed, self._changed = time - self._changed, time
        self._sum += self.seats * elapsed
        self._squares += self.seats**2 * elapsed
        self.seats += by
        self._peak = max(self._peak, self.seats)

    def end_period(self, time: float, share: Share) -> None:
        """Write this period's peak and smoothed demand to the share, and start the next."""
        self.change(time, 0)
        span = max(time - self._began, 1e-9)
        mean = self._sum / span
        envelope = mean + math.sqrt(max(0, self._squares / span - mean**2))
        share.smooth = max(envelope, _KEPT * share.smooth + (1 - _KEPT) * envelope)
        share.peak = self._peak
        self._began, self._sum, self._squares, self._peak = time, 0, 0, self.seats


def adjust(shares: Sequence[Share], seats: int) -> None:
    """Set each level's limit: what it used of its own seats, and the rest by demand."""
    floors = [max(share.least, min(share.nominal, share.peak)) for share in shares]
    if all(floor == share.nominal for floor, share in zip(floors, shares, strict=True)):
        for share in shares:
            share.limit = share.nominal
        return
    targets = [max(floor, share.smooth) for floor, share in zip(floors, shares, strict=True)]

    def allotted(proportion: float) -> list[float]:
        return [
            max(floor, proportion * target) for floor, target in zip(floors, targets, strict=True)
        ]

    low, high = 0.0, float(seats)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(allotted(middle)) < seats else (low, middle)
    for share, limit in zip(shares, allotted(low), strict=True):
        share.limit = _rounded(limit)
