"""Divides a total by weight. What one claimant does not want goes to the others."""

from bisect import bisect_left
from typing import NamedTuple

_EXACT = 256  # bits, with which two different ratios of amounts never round to one number


class _Claim(NamedTuple):
    ratio: int  # of what it wants to its weight: the lowest is the first to have enough
    name: str
    wanted: int
    weight: int


class Division:
    """The claimants, in the order in which a growing total would satisfy them.

    It remembers how far the last total reached, so a small change costs little however many
    claimants there are. The parts do not depend on that memory.
    """

    def __init__(self) -> None:
        self.wanted = 0  # by all
        self._claims: dict[str, _Claim] = {}
        self._order: list[_Claim] = []
        self._satisfied = 0  # how many, from the start of that order
        self._given = 0  # to those
        self._weights = 0  # of the others

    def put(self, name: str, wanted: int, weight: int) -> None:
        """Set what a claimant wants. One without a weight gets nothing."""
        if old := self._claims.get(name):
            if (old.wanted, old.weight) == (wanted, weight):
                return
            at = bisect_left(self._order, old)
            del self._order[at], self._claims[name]
            self._count(old, at, -1)
        if wanted and weight:
            new = self._claims[name] = _Claim((wanted << _EXACT) // weight, name, wanted, weight)
            at = bisect_left(self._order, new)
            self._order.insert(at, new)
            self._count(new, at, 1)

    def part(self, name: str, total: int) -> int:
        """Return a claimant's part of a total, rounded down."""
        if (claim := self._claims.get(name)) is None:
            return 0
        if total >= self.wanted:
            return claim.wanted
        self._reach(total)
        return min(claim.wanted, (total - self._given) * claim.weight // self._weights)

    def parts(self, total: int) -> dict[str, int]:
        """Return every claimant's `part` at once."""
        if total >= self.wanted:
            return {each.name: each.wanted for each in self._order}
        self._reach(total)
        left, weights = total - self._given, self._weights
        return {name: min(wanted, left * by // weights) for _, name, wanted, by in self._order}

    def _count(self, claim: _Claim, at: int, sign: int) -> None:
        self.wanted += sign * claim.wanted
        if at < self._satisfied:
            self._satisfied += sign
            self._given += sign * claim.wanted
        else:
            self._weights += sign * claim.weight

    def _reach(self, total: int) -> None:
        """Move the line between those that a total satisfies and those that it does not."""
        while self._satisfied and not self._has_enough(self._order[self._satisfied - 1], total):
            self._cross(self._order[self._satisfied - 1], -1)
        while self._has_enough(self._order[self._satisfied], total):
            self._cross(self._order[self._satisfied], 1)

    def _has_enough(self, claim: _Claim, total: int) -> bool:
        left = total - self._given
        return left >= 0 and claim.wanted * self._weights <= left * claim.weight

    def _cross(self, claim: _Claim, sign: int) -> None:
        self._satisfied += sign
        self._given += sign * claim.wanted
        self._weights -= sign * claim.weight
