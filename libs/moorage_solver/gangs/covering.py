"""Chooses a load for each node, so that together they hold so many members of each shape.

It knows numbers only. A linear program says which mix of loads would do if nodes could be split,
or proves that none would. That mix is rounded to whole nodes, and what is then missing is made up
by an exact search over ever more of them. Once that search covers all nodes, its "no" is a proof.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from fractions import Fraction
from itertools import count, groupby
from math import lcm, prod
from operator import itemgetter, mul
from typing import TypeVar

from moorage_solver.effort import Effort

Load = tuple[int, ...]  # members of each shape
Loads = tuple[Load, ...]  # the fullest that one node could hold, in order; any less would do too

_N = TypeVar("_N", int, Fraction)
_MOST_PIVOTS = 200
_MOST_CELLS = 400_000  # vectors of counts that one exact search tells apart
_CELLS_PER_STEP = 5_000
_MOST_REPAIRS = 60
_WHOLE = 1 << 16  # the unit in which parts of a node are counted


class Failure(Enum):
    """Why there is no cover."""

    IMPOSSIBLE = "impossible"
    UNDECIDED = "undecided"


def cover(need: Load, nodes: Sequence[Loads], effort: Effort) -> list[Load] | Failure:
    """Return a load for each node, which add up to the need. The earlier nodes are filled first."""
    mix = _mix(need, Counter(nodes), effort) if nodes else Failure.IMPOSSIBLE
    if isinstance(mix, Failure):
        return mix
    chosen = _repaired(need, nodes, _rounded(need, nodes, mix), effort)
    if isinstance(chosen, Failure):
        return chosen
    trimmed = []
    for load in chosen:
        trimmed.append(tuple(map(min, load, need)))
        need = _less(need, load)
    return trimmed


_Plan = dict[Loads, Load]  # one load for all nodes of each kind


def _mix(need: Load, kinds: dict[Loads, int], effort: Effort) -> list[tuple[int, _Plan]] | Failure:
    """Return plans with their shares, whose sum covers the need as many times as can be.

    This is the simplex method on "the least total of shares that covers the need once". It has one
    row for each shape, and each better plan is found by pricing the shapes.
    """
    size = len(need)
    plans = [_best_plan([int(at == row) for at in range(size)], kinds) for row in range(size)]
    alone = [_total(plan, kinds)[row] for row, plan in enumerate(plans)]
    if any(most < wanted for most, wanted in zip(alone, need, strict=True)):
        return Failure.IMPOSSIBLE
    inverse = [[Fraction(at == row, alone[row] or 1) for at in range(size)] for row in range(size)]
    shares = [_dot(row, need) for row in inverse]
    for _ in range(_MOST_PIVOTS):
        if not effort.spend(300 * size + sum(map(len, kinds))):
            return Failure.UNDECIDED
        prices = [sum(column, Fraction()) for column in zip(*inverse, strict=True)]
        scale = lcm(*(price.denominator for price in prices))
        weights = [max(0, int(price * scale)) for price in prices]
        total = _total(plan := _best_plan(weights, kinds), kinds)
        if _dot(weights, total) < _dot(weights, need):
            return Failure.IMPOSSIBLE  # at these prices, all nodes are worth less than the gang
        if _dot(weights, total) <= scale:
            break
        column = [_dot(row, total) for row in inverse]
        step, out = min((shares[at] / each, at) for at, each in enumerate(column) if each > 0)
        pivot = [each / column[out] for each in inverse[out]]
        for at, factor in enumerate(column):
            inverse[at] = [old - factor * new for old, new in zip(inverse[at], pivot, strict=True)]
            shares[at] -= factor * step
        inverse[out], shares[out], plans[out] = pivot, step, plan
    whole = sum(shares) or 1
    return [(int(_WHOLE * share / whole), plan) for share, plan in zip(shares, plans, strict=True)]


def _best_plan(weights: Sequence[int], kinds: dict[Loads, int]) -> _Plan:
    """Give each kind its most valuable load, without the shapes that are worth nothing."""
    is_priced = [int(weight > 0) for weight in weights]
    best = (max(loads, key=lambda load: sum(map(mul, weights, load))) for loads in kinds)
    return {
        loads: tuple(map(mul, is_priced, load)) for loads, load in zip(kinds, best, strict=True)
    }


def _total(plan: _Plan, kinds: dict[Loads, int]) -> list[int]:
    return [_dot(column, list(kinds.values())) for column in zip(*plan.values(), strict=True)]


def _rounded(need: Load, nodes: Sequence[Loads], mix: list[tuple[int, _Plan]]) -> list[Load]:
    """Give each node one of the mix's loads: that which keeps the sum closest to the mix's."""
    owed, chosen = [0] * len(need), []
    for loads in nodes:
        options = [plan[loads] for share, plan in mix if share] or [loads[0]]
        for share, plan in mix:
            owed = [old + share * more for old, more in zip(owed, plan[loads], strict=True)]
        left = [[old - _WHOLE * n for old, n in zip(owed, load, strict=True)] for load in options]
        owed, load = min(zip(left, options, strict=True), key=lambda pair: _dot(pair[0], pair[0]))
        chosen.append(load)
    return chosen


def _repaired(
    need: Load, nodes: Sequence[Loads], chosen: list[Load], effort: Effort
) -> list[Load] | Failure:
    """Choose the loads of some nodes anew, and then of others, until the need is covered."""
    for attempt in range(_MOST_REPAIRS):
        missing = [wanted - sum(have) for wanted, *have in zip(need, *chosen, strict=True)]
        if max(missing) <= 0:
            return chosen
        freed: list[int] = []
        for at in _in_turns(nodes, chosen, attempt):
            more = [old + back for old, back in zip(missing, chosen[at], strict=True)]
            if len(freed) >= 8 << attempt or _cells(more) > _MOST_CELLS:
                break
            missing, freed = more, [*freed, at]
        wanted = tuple([max(0, each) for each in missing])
        found = _exactly(wanted, [nodes[at] for at in freed], effort) if freed else None
        if effort.is_spent:
            break
        if found is None and len(freed) == len(nodes):
            return Failure.IMPOSSIBLE
        for at, load in zip(freed, found, strict=True) if found else ():
            chosen[at] = load
    return Failure.UNDECIDED


def _in_turns(nodes: Sequence[Loads], chosen: Sequence[Load], attempt: int) -> Iterator[int]:
    """Yield all nodes, unlike ones first, in an order that differs from one attempt to the next."""
    groups: dict[tuple[Loads, Load], list[int]] = {}
    for at, key in enumerate(zip(nodes, chosen, strict=True)):
        groups.setdefault(key, []).append(at)
    order = sorted(groups.values(), key=lambda group: pow(group[0] + 2, attempt + 1, 65_537))
    for turn in count():
        if not (order := [group for group in order if turn < len(group)]):
            return
        yield from (group[turn] for group in order)


def _cells(need: Sequence[int]) -> int:
    return prod(max(0, each) + 1 for each in need)


class _Grid:
    """Sets of vectors up to a need, each set as the bits of one integer.

    The sets here hold every vector that some nodes can cover, and so every lesser one too.
    """

    def __init__(self, need: Load) -> None:
        self.need, self.cells, self.moves = need, _cells(need), 0
        self._strides = [_cells(need[:at]) for at in range(len(need))]
        self._not_last = []  # for each shape, the vectors that have room for one more of it
        for stride, most in zip(self._strides, need, strict=True):
            mask, period = (1 << stride * most) - 1, stride * (most + 1)
            while period < self.cells:
                mask, period = mask | mask << period, 2 * period
            self._not_last.append(mask)

    def has(self, covered: int, vector: Load) -> bool:
        return bool(covered >> _dot(self._strides, vector) & 1)

    def with_node(self, covered: int, loads: Sequence[Load], shape: int = 0) -> int:
        """Return what is covered once one more node takes any of its loads."""
        if shape == len(self.need):
            return covered
        result, added = 0, 0
        for members, alike in groupby(loads, itemgetter(shape)):
            while added < min(members, self.need[shape]):
                covered |= (covered & self._not_last[shape]) << self._strides[shape]
                added, self.moves = added + 1, self.moves + 1
            result |= self.with_node(covered, list(alike), shape + 1)
        return result


def _exactly(need: Load, nodes: Sequence[Loads], effort: Effort) -> list[Load] | None:
    """Return loads that cover the need, or None if there are none or the effort is spent."""
    grid, covered = _Grid(need), [1]
    for loads in nodes:
        grid.moves = 0
        covered.append(grid.with_node(covered[-1], loads))
        if not effort.spend((1 + grid.moves) * (2 + grid.cells // _CELLS_PER_STEP)):
            return None
    if not grid.has(covered.pop(), need):
        return None
    chosen = []
    for loads, before in zip(reversed(nodes), reversed(covered), strict=True):
        chosen.append(next(load for load in loads if grid.has(before, _less(need, load))))
        need = _less(need, chosen[-1])
    return chosen[::-1]


def _less(need: Load, load: Load) -> Load:
    return tuple([max(0, wanted - held) for wanted, held in zip(need, load, strict=True)])


def _dot(one: Sequence[_N], other: Sequence[int]) -> _N:
    total: _N = sum(map(mul, one, other))
    return total
