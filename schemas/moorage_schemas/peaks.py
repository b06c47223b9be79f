"""The one rule for init containers: what a pod needs is the most that it needs at any moment."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def peak(containers: Iterable[tuple[Counter[T], bool]]) -> Counter[T]:
    """Return the largest amounts that are needed at once.

    The containers come in the order in which they start, each with its amounts and with whether
    it exits before the next one starts, as an init container does unless it is a sidecar.
    """
    running: Counter[T] = Counter()
    largest: Counter[T] = Counter()
    for amounts, exits_first in containers:
        together = running + amounts
        largest |= together
        if not exits_first:
            running = together
    return largest
