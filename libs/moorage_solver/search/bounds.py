"""Arguments that a state cannot be completed, each far cheaper than a search.

Every one looks at an easier problem than the real one, so it may miss a dead end but never refuses
a state that has a solution.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from math import gcd
from typing import NamedTuple

from moorage_solver.inventory.device_set import Stock, Vector
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, by_key, mask_of, union
from moorage_solver.search.matching import match
from moorage_solver.search.problem import Problem, SearchState

_LARGEST_SUM = 1 << 14  # for which it is worked out exactly what a bin can be filled to

_Item = tuple[int, int]  # a size, and how many there are of it


class _Use(NamedTuple):
    """What a request takes of one stock, by the least and the most of its candidates there."""

    least: dict[str, int]  # by dimension; only those above zero
    most: dict[str, int]
    columns: int  # the ones that any candidate takes something of
    devices: int


class Bounds:
    """Spots dead ends in the search for one problem, and caches what it works out for that."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._uses: dict[tuple[int, int, int], tuple[dict[int, _Use], int]] = {}
        self._use: dict[tuple[int, int, int], _Use] = {}
        self._left_by_dimension: dict[tuple[int, Vector, int], dict[str, int]] = {}

    def allow(self, state: SearchState) -> bool:
        """Tell whether the state may have a solution. Only a no is certain."""
        problem = self._problem
        candidates = union(state.masks.values())
        if not (self._devices_suffice(state) and self._values_suffice(state)):
            return False
        if candidates & problem.stocked:
            layers = max(1, *map(len, problem.device_view.draws))
            if not all(self._stocks_suffice(state, layer) for layer in range(layers)):
                return False
        return len(state.open) < 2 or self._matches_fit(state)

    def _exclusive(self, state: SearchState, request: int) -> tuple[int, int]:
        """Return the fewest exclusive devices that a request needs, and its candidates for them."""
        mask, shareable = state.masks[request], self._problem.device_view.shareable
        return max(0, state.counts[request] - (mask & shareable).bit_count()), mask & ~shareable

    def _devices_suffice(self, state: SearchState) -> bool:
        """Tell whether every request can have exclusive devices of its own."""
        problem, requests = self._problem, self._problem.requests
        admins = sorted(
            {requests[index].claim for index in state.masks if requests[index].subrequest.admin}
        )
        for claim in (-1, *admins):
            needs: dict[int, int] = {}
            for index in state.masks:
                request = requests[index]
                if request.claim == claim or (
                    request.claim > claim and not request.subrequest.admin
                ):
                    count, mask = self._exclusive(state, index)
                    needs[mask] = needs.get(mask, 0) + count
            problem.budget.spend(len(state.masks))
            if match(list(needs.values()), list(needs), problem.budget) is None:
                return False
        return True

    def _values_suffice(self, state: SearchState) -> bool:
        """Tell whether `distinctAttribute` can match requests to values, and values to devices."""
        problem, requests, budget = self._problem, self._problem.requests, self._problem.budget
        covered: dict[int, list[int]] = {}
        for request in state.masks:
            for rule in requests[request].distincts:
                covered.setdefault(rule, []).append(request)
        if not covered:
            return True
        values = {rule: _disjoint(problem.rules[rule].values) for rule in covered}
        for rule, members in covered.items():
            budget.spend(len(members) * (1 + len(values[rule]) // 4))
            offered = [mask_of(state.masks[w] & value for value in values[rule]) for w in members]
            if match([state.counts[request] for request in members], offered, budget) is None:
                return False

        for one, other in combinations(covered, 2):
            budget.spend(1)
            if both := [
                request for request in covered[one] if other in requests[request].distincts
            ]:
                devices = union(state.masks[request] for request in both)
                budget.spend(len(values[one]) * len(values[other]) // 4)
                rows = [mask_of(devices & a & b for b in values[other]) for a in values[one]]
                spare = len(rows) - sum(state.counts[request] for request in both)
                if spare < 0 or match([1] * len(rows), rows, budget, spare=spare) is None:
                    return False

        takers: dict[int, int] = {}
        by_rule: dict[int, int] = {}
        needed = 0
        for request in state.masks:
            count, mask = self._exclusive(state, request)
            if count and not requests[request].subrequest.admin:
                needed += count
                if rules := requests[request].distincts:
                    by_rule[rules[0]] = by_rule.get(rules[0], 0) | mask
                else:
                    takers[mask] = takers.get(mask, 0) + count
        for rule, mask in by_rule.items():
            budget.spend(len(values[rule]) // 2)
            for value in values[rule]:
                takers[mask & value] = takers.get(mask & value, 0) + 1
        spare = sum(takers.values()) - needed
        return spare >= 0 and match([*takers.values()], [*takers], budget, spare=spare) is not None

    def _matches_fit(self, state: SearchState) -> bool:
        """Tell whether each open `matchAttribute`, as one item, fits the values as bins."""
        problem = self._problem
        groups: dict[str, dict[int, list[tuple[int, int]]]] = {}
        for request in state.masks:
            rules = [rule for rule in problem.requests[request].matches if rule in state.open]
            if not problem.requests[request].subrequest.admin:
                for attribute, rule in {problem.rules[r].attribute: r for r in rules}.items():
                    needs = groups.setdefault(attribute, {}).setdefault(rule, [])
                    needs.append(self._exclusive(state, request))
        for attribute, by_rule in groups.items():
            values = problem.values[attribute]
            pools = dict.fromkeys(mask for needs in by_rule.values() for _, mask in needs)
            for pool in pools | {union(pools): None}:
                problem.budget.spend(len(state.masks) + len(values) // 4)
                sizes = (sum(n for n, m in needs if not m & ~pool) for needs in by_rule.values())
                items = sorted(_tally(size for size in sizes if size), reverse=True)
                bins = [(pool & value).bit_count() for value in values]
                for end in range(1, len(items) + 1):
                    if not self._packs(items[:end], bins, exactly=True):
                        return False
        return True

    def _stocks_suffice(self, state: SearchState, layer: int) -> bool:
        """Tell whether the stocks could hold all requests.

        Each device counts against one stock: its capacity, or else its counter set number `layer`.
        """
        problem = self._problem
        rows: dict[tuple[int, int], list[int]] = {}
        for request, mask in state.masks.items():
            rows.setdefault((problem.cost_classes[request], mask), []).append(request)
        items: dict[str, list[tuple[int, int, dict[int, _Use], dict[int, int]]]] = {}
        for (_, mask), alike in rows.items():
            uses, elsewhere = self._uses_of(alike[0], mask, layer)
            needed = sum(max(0, state.counts[request] - elsewhere) for request in alike)
            if not needed:
                continue
            fits = {}
            for stock, use in uses.items():
                left = self._left_in(stock, state.left[stock], use.columns)
                # Each request may have a share of a device, but only one a whole device.
                most = use.devices * (1 if stock in problem.device_view.drawers else len(alike))
                fits[stock] = min([most, *(left[d] // size for d, size in use.least.items())])
                problem.budget.spend(2 + len(use.least) // 2)
            if sum(fits.values()) < needed:
                return False
            for dimension in next(iter(uses.values())).least:
                if size := min(use.least.get(dimension, 0) for use in uses.values()):
                    items.setdefault(dimension, []).append((size, needed, uses, fits))
        return all(
            self._dimension_fits(state, dimension, sized)
            for dimension, sized in items.items()
            if len(sized) > 1
        )

    def _dimension_fits(
        self,
        state: SearchState,
        dimension: str,
        rows: list[tuple[int, int, dict[int, _Use], dict[int, int]]],
    ) -> bool:
        """Tell whether the largest items fit the stocks within their reach, then the next too."""
        rows.sort(key=lambda row: -row[0])
        items: list[_Item] = []
        columns: dict[int, int] = {}
        wanted: dict[int, int] = {}
        for size, needed, uses, fits in rows:
            self._problem.budget.spend(2 + len(uses) + len(wanted))
            items.append((size, needed))
            for stock, use in uses.items():
                columns[stock] = columns.get(stock, 0) | use.columns
                wanted[stock] = (
                    wanted.get(stock, 0) + min(needed, fits[stock]) * use.most[dimension]
                )
            bins = [
                min(most, self._left_in(stock, state.left[stock], columns[stock])[dimension])
                for stock, most in wanted.items()
            ]
            if not self._packs(items, bins, exactly=len(items) == len(rows)):
                return False
        return True

    def _packs(self, items: Sequence[_Item], bins: Sequence[int], *, exactly: bool) -> bool:
        """Tell whether the items, which come largest first, might fit the bins.

        With `exactly`, a bin counts only as the most that some of the items add up to within it.
        """
        self._problem.budget.spend(2 + (len(items) + len(bins)) // 3)
        smallest = items[-1][0]
        if sum(size // smallest * n for size, n in items) > sum(
            bin_size // smallest for bin_size in bins
        ):
            return False
        unit = gcd(*(size for size, _ in items))
        capacities = [bin_size // unit for bin_size in bins if bin_size >= smallest]
        if exactly and len(items) > 1 and (largest := max(capacities)) <= _LARGEST_SUM:
            sums = 1
            for size, count in items:
                for _ in range(min(count, largest * unit // size)):
                    sums |= sums << size // unit
                sums &= (2 << largest) - 1
            self._problem.budget.spend(len(items) * (1 + largest // 2048) + len(capacities) // 2)
            capacities = [(sums & (2 << most) - 1).bit_length() - 1 for most in capacities]
        return sum(size * count for size, count in items) <= sum(capacities) * unit

    def _uses_of(self, request: int, mask: int, layer: int) -> tuple[dict[int, _Use], int]:
        """Return a request's use of each stock, and how many candidates count against none."""
        problem, device_view = self._problem, self._problem.device_view
        cost_class = problem.cost_classes[request]
        if (cost_class, mask, layer) not in self._uses:
            homes: dict[int, int] = {}
            if not problem.requests[request].subrequest.admin:
                homes = {s: mask & users for s, users in _homes(device_view, layer) if mask & users}
            for device in bits(mask & device_view.shareable) if layer == 0 else ():
                homes[device_view.own[device] or 0] = 1 << device
            problem.budget.spend(4 + len(homes))
            uses = {s: self._use_of(request, s, devices, layer) for s, devices in homes.items()}
            self._uses[cost_class, mask, layer] = uses, (mask & ~union(homes.values())).bit_count()
        return self._uses[cost_class, mask, layer]

    def _use_of(self, request: int, stock: int, devices: int, layer: int) -> _Use:
        problem = self._problem
        key = problem.cost_classes[request], stock, devices
        if key not in self._use:
            costs = tuple(problem.costs(request, device, 0)[layer][1] for device in bits(devices))
            problem.budget.spend(4 + 2 * len(costs))
            self._use[key] = _use(problem.device_view.stocks[stock], costs)
        return self._use[key]

    def _left_in(self, stock: int, left: Vector, columns: int) -> dict[str, int]:
        key = stock, left, columns
        if key not in self._left_by_dimension:
            self._problem.budget.spend(2 + len(left) // 2)
            reachable = tuple(
                max(0, have) if columns >> column & 1 else 0 for column, have in enumerate(left)
            )
            self._left_by_dimension[key] = _by_dimension(
                self._problem.device_view.stocks[stock], reachable
            )
        return self._left_by_dimension[key]


@lru_cache(maxsize=4096)
def _use(stock: Stock, costs: tuple[Vector, ...]) -> _Use:
    summed = [_by_dimension(stock, cost) for cost in costs]
    least = {dimension: min(cost[dimension] for cost in summed) for dimension in summed[0]}
    return _Use(
        {dimension: size for dimension, size in least.items() if size},
        {dimension: max(cost[dimension] for cost in summed) for dimension in least},
        mask_of(map(any, zip(*costs, strict=True))),
        len(costs),
    )


def _by_dimension(stock: Stock, amounts: Vector) -> dict[str, int]:
    """Sum up numbered columns: a partition needs two memory slices, whichever they are."""
    sums: dict[str, int] = {}
    counted = stock.columns[: len(stock.columns) - stock.groups]  # groups are not used up
    for name, amount in zip(counted, amounts, strict=False):
        dimension = name.rstrip("0123456789")
        sums[dimension] = sums.get(dimension, 0) + amount
    return sums


@lru_cache(maxsize=256)
def _homes(device_view: DeviceView, layer: int) -> list[tuple[int, int]]:
    """Return each counter set, with the exclusive devices that have it as number `layer`."""
    homes = by_key(
        [stock for stock, _ in draws[layer : layer + 1] if own is None]
        for own, draws in zip(device_view.own, device_view.draws, strict=True)
    )
    return list(homes.items())


@lru_cache(maxsize=1024)
def _disjoint(values: tuple[int, ...]) -> list[int]:
    """Return the values without overlap: a device with several stands under the commonest."""
    seen, parts = 0, []
    for value in sorted(values, key=lambda value: -value.bit_count()):
        parts.append(value & ~seen)
        seen |= value
    return [part for part in parts if part]


def _tally(sizes: Iterator[int]) -> list[_Item]:
    return list(Counter(sizes).items())
