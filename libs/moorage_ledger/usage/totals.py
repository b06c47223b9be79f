"""Device-hours and waits, summed by namespace, queue or class."""

from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from msgspec import Struct, field

Grouping = Literal["namespace", "queue", "class"]
_HOUR = 3_600_000  # milliseconds


class Payer(NamedTuple):
    """What some use is charged to."""

    namespace: str
    queue: str
    device_class: str  # or the resource of a device plugin


class Usage(Struct, frozen=True, rename="camel"):
    """What one namespace, queue or class has used of one class. Programs read these fields."""

    name: str
    device_class: str = field(name="class")
    device_hours: float
    pods: int  # that were without a node at some moment of the span, however briefly
    still_waiting: int
    total_wait_seconds: float
    mean_wait_seconds: float
    longest_wait_seconds: float


class Statement(Struct, frozen=True):
    """The usage of a span, whose ends are in milliseconds since 1970."""

    since: int
    until: int
    usage: list[Usage]


@dataclass
class _Sums:
    held: Fraction = Fraction(0)  # device-milliseconds
    pods: int = 0
    still_waiting: int = 0
    waited: int = 0
    longest: int = 0


class Totals:
    """Adds up use exactly, and rounds it only when the rows are taken."""

    def __init__(self, by: Grouping) -> None:
        self._by = by
        self._sums: dict[tuple[str, str], _Sums] = defaultdict(_Sums)

    def add_held(self, payer: Payer, device_milliseconds: Fraction) -> None:
        """Charge a payer for devices that were held."""
        if device_milliseconds:
            self._of(payer).held += device_milliseconds

    def add_wait(self, payer: Payer, milliseconds: int, *, goes_on: bool) -> None:
        """Count one pod, with all the time that it waited."""
        sums = self._of(payer)
        sums.pods += 1
        sums.still_waiting += goes_on
        sums.waited += milliseconds
        sums.longest = max(sums.longest, milliseconds)

    def rows(self) -> list[Usage]:
        """Return the sums, ordered by name and class."""
        return [
            Usage(
                *names,
                float(sums.held / _HOUR),
                sums.pods,
                sums.still_waiting,
                sums.waited / 1000,
                round(sums.waited / max(1, sums.pods)) / 1000,
                sums.longest / 1000,
            )
            for names, sums in sorted(self._sums.items())
        ]

    def _of(self, payer: Payer) -> _Sums:
        namespace, queue, device_class = payer
        name = {"namespace": namespace, "queue": queue, "class": device_class}[self._by]
        return self._sums[name, device_class]
