"""Finds devices for a set of requests, if there are any: the search that leaves nothing out.

Each `matchAttribute` is given a value in turn. What then remains is often a bipartite matching,
which needs no backtracking. Only counters, shares, `distinctAttribute` and admin access are settled
device by device. At every step bounds cut off dead ends, independent requests are split apart, and
a choice that failed rules out all that mirror it.

The steps are generators that yield the steps they depend on, as a pod can ask for more devices than
Python allows nested calls.
"""

from collections.abc import Generator, Hashable, Mapping
from typing import Any

from moorage_solver.masks import bits, first, merged, union
from moorage_solver.search import side_conditions
from moorage_solver.search.bounds import Bounds
from moorage_solver.search.matching import match
from moorage_solver.search.problem import Picks, Problem, SearchState
from moorage_solver.search.symmetry import Symmetry

_Step = Generator[Any, Picks | None, Picks | None]


class Solver:
    """Solves one problem as often as it is asked, each time with other candidates."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._bounds = Bounds(problem)
        self._has_side_conditions = side_conditions.apply_to(problem)
        self._filled: dict[Hashable, Picks | None] = {}

    def solve(self, masks: Mapping[int, int]) -> Picks | None:
        """Return devices for each request from its candidates, or None. Raises `OutOfSteps`."""
        if not self._has_side_conditions:
            return self._solve_relaxed(masks)
        return side_conditions.solve(self.problem, masks, self._solve_relaxed)

    def _solve_relaxed(self, masks: Mapping[int, int]) -> Picks | None:
        state = self.problem.state(masks)
        if not _enough(state):
            self.problem.budget.spend(1 + len(masks) // 2)
            return None
        if not state.open and self._is_plain(state):
            return self._match(state)
        stack = [self._settle(state, Symmetry(self.problem, state))]
        result = None
        while stack:
            try:
                stack.append(stack[-1].send(result))
                result = None
            except StopIteration as end:
                stack.pop()
                result = end.value
        return result

    def _settle(self, state: SearchState, symmetry: Symmetry) -> _Step:
        """Take what is forced, then solve each independent part of the rest."""
        if not self._narrow(state):
            return None
        picks = self._take_forced(state) if state.open else []
        if not _enough(state):
            return None
        parts = self._parts(state)
        if len(parts) > 1 and not all(map(self._bounds.allow, (p for p in parts if p.open))):
            return None
        for part in sorted(parts, key=lambda part: len(part.open)):
            found = yield self._choose_value(part, symmetry) if part.open else self._fill(part)
            if found is None:
                return None
            picks += found
        return picks

    def _choose_value(self, state: SearchState, symmetry: Symmetry) -> _Step:
        """Try each value for the most urgent `matchAttribute` that has none yet."""
        problem, requests = self.problem, self.problem.requests
        if symmetry.has_failed(state) or not self._bounds.allow(state):
            return None
        covered: dict[int, list[int]] = {rule: [] for rule in state.open}
        settled = []
        for request in state.masks:
            rules = [rule for rule in requests[request].matches if rule in covered]
            for rule in rules:
                covered[rule].append(request)
            if not rules:
                settled.append(request)
        # Were these to fail among themselves, every value of every other rule would be tried first.
        for part in self._parts(problem.part(state, settled)):
            if (yield self._fill(part)) is None:
                return None

        rule = max(covered, key=lambda rule: self._urgency(state, rule, covered[rule]))
        twins = self._twin_rules(state, covered, rule)
        values = problem.rules[rule].values
        candidates = union(state.masks.values())
        rest = state.copy()
        rest.open = tuple(other for other in state.open if other != rule)
        failed: set[int] = set()
        problem.budget.spend(2 * len(values))
        for value in problem.in_order(values, state.masks[covered[rule][0]]):
            if value & candidates not in failed:
                child = rest.copy()
                for request in covered[rule]:
                    child.masks[request] &= value
                if (found := (yield self._settle(child, symmetry))) is not None:
                    return found
                mirrors = symmetry.like_value(state, value)
                failed |= mirrors
                # What this rule cannot have, its twins cannot either.
                problem.budget.spend(len(values) // 4 + len(twins) // 2)
                alive = union(devices for devices in values if devices & candidates not in failed)
                for request in twins:
                    rest.masks[request] &= alive
        symmetry.fail(state)
        return None

    def _urgency(self, state: SearchState, rule: int, covered: list[int]) -> tuple[bool, int, int]:
        sizes, values = self.problem.sizes, self.problem.rules[rule].values
        self.problem.budget.spend(2 + len(covered))
        mask = state.masks[covered[0]]
        lowest = mask & -mask
        forced = not mask & ~next(value for value in values if value & lowest)
        devices = sum(state.counts[request] for request in covered)
        return forced, sum(sizes[request] * state.counts[request] for request in covered), devices

    def _twin_rules(
        self, state: SearchState, covered: dict[int, list[int]], rule: int
    ) -> list[int]:
        """Return the requests of the other rules that could trade places with this rule."""
        problem, requests = self.problem, self.problem.requests

        def outline(rule: int) -> Hashable:
            members = covered[rule]
            if any(requests[w].distincts or len(requests[w].matches) > 1 for w in members):
                return rule
            needs = sorted(
                (problem.cost_classes[w], state.counts[w], state.masks[w]) for w in members
            )
            return problem.rules[rule].attribute, *needs

        if len(covered) == 1:
            return []
        problem.budget.spend(2 * len(state.masks))
        own = outline(rule)
        return [
            w
            for other in covered
            if other != rule and outline(other) == own
            for w in covered[other]
        ]

    def _fill(self, state: SearchState) -> _Step:
        """Find devices for requests that no open rule covers."""
        if self._is_plain(state):
            return self._match(state)
        key = (*state.counts.items(), *state.masks.values(), *self._stocks(state))
        if key not in self._filled:
            found = self._greedy(state.copy())
            if found is None:
                found = yield self._choose_device(state, Symmetry(self.problem, state))
            self._filled[key] = found
        return self._filled[key]

    def _stocks(self, state: SearchState) -> list[object]:
        self.problem.budget.spend(3 + len(state.left) // 4)
        return [state.shared, *state.left]

    def _greedy(self, state: SearchState) -> Picks | None:
        """Take the best device each time, and never go back. Most problems need no more."""
        problem, picks = self.problem, []
        while state.counts:
            request = self._next_request(state)
            for _ in range(state.counts[request]):
                if not (device := first(state.masks[request], 1, problem.tiers)):
                    return None
                problem.take(state, request, device.bit_length() - 1)
                picks.append((request, device))
        return picks

    def _choose_device(self, state: SearchState, symmetry: Symmetry) -> _Step:
        """Try each candidate for the most urgent request."""
        problem, requests = self.problem, self.problem.requests
        if not _enough(state):
            return None
        if self._is_plain(state):
            return self._match(state)
        if symmetry.has_failed(state) or not self._bounds.allow(state):
            return None
        request = self._next_request(state)

        def outline(w: int) -> Hashable:
            return problem.cost_classes[w], state.counts[w], state.masks[w], requests[w].distincts

        problem.budget.spend(len(state.masks))
        own = outline(request)
        twins = [other for other in state.masks if outline(other) == own]
        several = len(twins) > 1 or state.counts[request] > 1
        rest = state.copy()
        for device in self._best_fit(state, request):
            if rest.masks[request] >> device & 1:
                child = rest.copy()
                problem.take(child, request, device)
                if (found := (yield self._choose_device(child, symmetry))) is not None:
                    return [*found, (request, 1 << device)]
                mirrors = symmetry.like_device(state, request, device)
                for twin in twins:
                    rest.masks[twin] &= ~mirrors
                if not _enough(rest) or (several and not self._bounds.allow(rest)):
                    break
        symmetry.fail(state)
        return None

    def _next_request(self, state: SearchState) -> int:
        """Return a request with no choice, else the largest, else that with least choice."""
        sizes, requests, stocked = self.problem.sizes, self.problem.requests, self.problem.stocked
        self.problem.budget.spend(1 + len(state.masks) // 2)

        def urgency(request: int) -> tuple[bool, bool, int, int]:
            mask = state.masks[request]
            slack = mask.bit_count() - state.counts[request]
            plain = not (
                mask & stocked or requests[request].distincts or requests[request].subrequest.admin
            )
            return slack > 0, plain, -sizes[request], slack

        return min(state.masks, key=urgency)

    def _best_fit(self, state: SearchState, request: int) -> list[int]:
        problem, device_view = self.problem, self.problem.device_view
        devices = [device for tier in problem.tiers for device in bits(tier & state.masks[request])]
        problem.budget.spend(len(devices) + len(problem.tiers) // 4)
        left_in: dict[int, int] = {}

        def left_around(device: int) -> int:
            for stock, _ in problem.costs(request, device, state.shared):
                if stock not in left_in:
                    problem.budget.spend(2 + len(state.left[stock]) // 4)
                    left_in[stock] = device_view.measure(stock, state.left[stock])
                return left_in[stock]
            return 0

        return (
            sorted(devices, key=left_around) if state.masks[request] & problem.stocked else devices
        )

    def _is_plain(self, state: SearchState) -> bool:
        """Tell whether a bipartite matching is all that the state needs."""
        requests, stocked = self.problem.requests, self.problem.stocked
        return not any(
            mask & stocked or requests[request].distincts or requests[request].subrequest.admin
            for request, mask in state.masks.items()
        )

    def _match(self, state: SearchState) -> Picks | None:
        problem = self.problem
        problem.budget.spend(8)
        held = match(
            [*state.counts.values()], [*state.masks.values()], problem.budget, problem.tiers
        )
        return None if held is None else list(zip(state.masks, held, strict=True))

    def _narrow(self, state: SearchState) -> bool:
        """Drop the values under which a rule's requests would be short of candidates."""
        problem, masks = self.problem, state.masks
        problem.budget.spend(10 + len(masks))
        covered: dict[int, list[int]] = {rule: [] for rule in state.open}
        for request in masks:
            for rule in problem.requests[request].matches:
                if rule in covered:
                    covered[rule].append(request)
        known: dict[Hashable, int] = {}
        for rule, members in covered.items():
            attribute, values, *_ = problem.rules[rule]
            needs = tuple((state.counts[request], masks[request]) for request in members)
            if (attribute, needs) not in known:
                problem.budget.spend(len(values) * (1 + len(needs) // 4))
                known[attribute, needs] = union(
                    value for value in values if all((m & value).bit_count() >= n for n, m in needs)
                )
            for request in members:
                masks[request] &= known[attribute, needs]
        return _enough(state)

    def _take_forced(self, state: SearchState) -> Picks:
        """Serve each settled request whose candidates are all the same to everyone."""
        problem, requests = self.problem, self.problem.requests
        if problem.has_admin:
            return []
        rules = {
            *state.open,
            *(rule for request in state.masks for rule in requests[request].distincts),
        }
        picks = []
        for request, count in list(state.counts.items()):
            mask = state.masks[request]
            if mask & problem.stocked or rules.intersection(requests[request].matches):
                continue
            if requests[request].distincts or mask.bit_count() < count:
                continue
            attributes = {problem.rules[rule].attribute for rule in rules}
            others = [v for attribute in attributes for v in problem.values[attribute]]
            problem.budget.spend(2 + (len(others) + len(state.masks)) // 4)
            if all(other & mask in (0, mask) for other in (*state.masks.values(), *others)):
                taken = first(mask, count, problem.tiers)
                del state.counts[request], state.masks[request]
                for other in state.masks:
                    state.masks[other] &= ~taken
                picks.append((request, taken))
        return picks

    def _parts(self, state: SearchState) -> list[SearchState]:
        """Split the state into sets of requests that share no candidate, counter set or rule."""
        problem, device_view = self.problem, self.problem.device_view
        if len(state.masks) < 2:
            return [state] if state.masks else []
        problem.budget.spend(3 * len(state.masks))
        footprints = {}
        for request, mask in state.masks.items():
            if mask & device_view.drawing:
                problem.budget.spend(len(device_view.drawers) // 8)
                mask |= union(users for users in device_view.drawers.values() if users & mask)
            rules = (*problem.requests[request].distincts, *problem.requests[request].matches)
            live = (r for r in rules if r in state.open or r in problem.requests[request].distincts)
            footprints[request] = mask | union(1 << len(device_view.traits) + rule for rule in live)
        parts = merged(footprints.values())
        if len(parts) == 1:
            return [state]
        problem.budget.spend(len(parts) * (4 + len(footprints) // 8))
        members = (
            [request for request, footprint in footprints.items() if footprint & part]
            for part in parts
        )
        return [problem.part(state, requests) for requests in members]


def _enough(state: SearchState) -> bool:
    masks = state.masks
    return all(masks[request].bit_count() >= count for request, count in state.counts.items())
