"""Devices for a set of wants, if there are any: the search that leaves nothing out.

Each `matchAttribute` is given a value in turn. What then remains is often a bipartite matching,
which needs no backtracking. Only counters, shares, `distinctAttribute` and admin access are settled
device by device. At every step bounds cut off dead ends, independent wants are split apart, and a
choice that failed rules out all that mirror it.

The steps are generators that yield the steps they depend on, as a pod can ask for more devices than
Python allows nested calls.
"""

from collections.abc import Generator, Hashable, Mapping
from typing import Any

from moorage_solver import side_conditions
from moorage_solver.bounds import Bounds
from moorage_solver.masks import bits, first, merged, union
from moorage_solver.matching import match
from moorage_solver.problem import Picks, Problem, State
from moorage_solver.symmetry import Symmetry

_Step = Generator[Any, Picks | None, Picks | None]


class Solver:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._bounds = Bounds(problem)
        self._has_side_conditions = side_conditions.apply_to(problem)
        self._filled: dict[Hashable, Picks | None] = {}

    def solve(self, masks: Mapping[int, int]) -> Picks | None:
        """Return devices for these wants from these candidates, or None. Raises `OutOfSteps`."""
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

    def _settle(self, state: State, symmetry: Symmetry) -> _Step:
        if not self._narrow(state):
            return None
        picks = self._take_forced(state) if state.open else []
        if not _enough(state):
            return None
        parts = self._parts(state)
        if len(parts) > 1 and not all(map(self._bounds.hold, (p for p in parts if p.open))):
            return None
        for part in sorted(parts, key=lambda part: len(part.open)):
            found = yield self._choose_value(part, symmetry) if part.open else self._fill(part)
            if found is None:
                return None
            picks += found
        return picks

    def _choose_value(self, state: State, symmetry: Symmetry) -> _Step:
        problem, wants = self.problem, self.problem.wants
        if symmetry.has_failed(state) or not self._bounds.hold(state):
            return None
        covered: dict[int, list[int]] = {rule: [] for rule in state.open}
        settled = []
        for want in state.masks:
            rules = [rule for rule in wants[want].matches if rule in covered]
            for rule in rules:
                covered[rule].append(want)
            if not rules:
                settled.append(want)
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
                for want in covered[rule]:
                    child.masks[want] &= value
                if (found := (yield self._settle(child, symmetry))) is not None:
                    return found
                mirrors = symmetry.like_value(state, value)
                failed |= mirrors
                # What this rule cannot have, its twins cannot either.
                problem.budget.spend(len(values) // 4 + len(twins) // 2)
                alive = union(each for each in values if each & candidates not in failed)
                for want in twins:
                    rest.masks[want] &= alive
        symmetry.fail(state)
        return None

    def _urgency(self, state: State, rule: int, covered: list[int]) -> tuple[bool, int, int]:
        sizes, values = self.problem.sizes, self.problem.rules[rule].values
        self.problem.budget.spend(2 + len(covered))
        mask = state.masks[covered[0]]
        lowest = mask & -mask
        forced = not mask & ~next(value for value in values if value & lowest)
        devices = sum(state.counts[want] for want in covered)
        return forced, sum(sizes[want] * state.counts[want] for want in covered), devices

    def _twin_rules(self, state: State, covered: dict[int, list[int]], rule: int) -> list[int]:
        """The wants of the other rules that could trade places with this one."""
        problem, wants = self.problem, self.problem.wants

        def outline(rule: int) -> Hashable:
            members = covered[rule]
            if any(wants[w].distincts or len(wants[w].matches) > 1 for w in members):
                return rule
            needs = sorted((problem.kinds[w], state.counts[w], state.masks[w]) for w in members)
            return problem.rules[rule].attribute, *needs

        if len(covered) == 1:
            return []
        problem.budget.spend(2 * len(state.masks))
        own = outline(rule)
        return [
            w for each in covered if each != rule and outline(each) == own for w in covered[each]
        ]

    def _fill(self, state: State) -> _Step:
        """For wants that no open rule covers."""
        if self._is_plain(state):
            return self._match(state)
        key = (*state.counts.items(), *state.masks.values(), *self._stocks(state))
        if key not in self._filled:
            found = self._greedy(state.copy())
            if found is None:
                found = yield self._choose_device(state, Symmetry(self.problem, state))
            self._filled[key] = found
        return self._filled[key]

    def _stocks(self, state: State) -> list[object]:
        self.problem.budget.spend(3 + len(state.left) // 4)
        return [state.shared, *state.left]

    def _greedy(self, state: State) -> Picks | None:
        """Most problems are easy, and need no bounds."""
        problem, picks = self.problem, []
        while state.counts:
            want = self._next_want(state)
            for _ in range(state.counts[want]):
                if not (device := first(state.masks[want], 1, problem.tiers)):
                    return None
                problem.take(state, want, device.bit_length() - 1)
                picks.append((want, device))
        return picks

    def _choose_device(self, state: State, symmetry: Symmetry) -> _Step:
        problem, wants = self.problem, self.problem.wants
        if not _enough(state):
            return None
        if self._is_plain(state):
            return self._match(state)
        if symmetry.has_failed(state) or not self._bounds.hold(state):
            return None
        want = self._next_want(state)

        def outline(w: int) -> Hashable:
            return problem.kinds[w], state.counts[w], state.masks[w], wants[w].distincts

        problem.budget.spend(len(state.masks))
        own = outline(want)
        twins = [other for other in state.masks if outline(other) == own]
        several = len(twins) > 1 or state.counts[want] > 1
        rest = state.copy()
        for device in self._best_fit(state, want):
            if rest.masks[want] >> device & 1:
                child = rest.copy()
                problem.take(child, want, device)
                if (found := (yield self._choose_device(child, symmetry))) is not None:
                    return [*found, (want, 1 << device)]
                mirrors = symmetry.like_device(state, want, device)
                for twin in twins:
                    rest.masks[twin] &= ~mirrors
                if not _enough(rest) or (several and not self._bounds.hold(rest)):
                    break
        symmetry.fail(state)
        return None

    def _next_want(self, state: State) -> int:
        """One with no choice, else the largest, else the one with the least choice."""
        sizes, wants, stocked = self.problem.sizes, self.problem.wants, self.problem.stocked
        self.problem.budget.spend(1 + len(state.masks) // 2)

        def urgency(want: int) -> tuple[bool, bool, int, int]:
            mask = state.masks[want]
            slack = mask.bit_count() - state.counts[want]
            plain = not (mask & stocked or wants[want].distincts or wants[want].ask.admin)
            return slack > 0, plain, -sizes[want], slack

        return min(state.masks, key=urgency)

    def _best_fit(self, state: State, want: int) -> list[int]:
        problem, hardware = self.problem, self.problem.hardware
        devices = [device for tier in problem.tiers for device in bits(tier & state.masks[want])]
        problem.budget.spend(len(devices) + len(problem.tiers) // 4)
        rooms: dict[int, int] = {}

        def room(device: int) -> int:
            for stock, _ in problem.costs(want, device, state.shared):
                if stock not in rooms:
                    problem.budget.spend(2 + len(state.left[stock]) // 4)
                    rooms[stock] = hardware.measure(stock, state.left[stock])
                return rooms[stock]
            return 0

        return sorted(devices, key=room) if state.masks[want] & problem.stocked else devices

    def _is_plain(self, state: State) -> bool:
        wants, stocked = self.problem.wants, self.problem.stocked
        return not any(
            mask & stocked or wants[want].distincts or wants[want].ask.admin
            for want, mask in state.masks.items()
        )

    def _match(self, state: State) -> Picks | None:
        problem = self.problem
        problem.budget.spend(8)
        held = match(
            [*state.counts.values()], [*state.masks.values()], problem.budget, problem.tiers
        )
        return None if held is None else list(zip(state.masks, held, strict=True))

    def _narrow(self, state: State) -> bool:
        """Drop the values under which a rule's wants would be short of candidates."""
        problem, masks = self.problem, state.masks
        problem.budget.spend(10 + len(masks))
        covered: dict[int, list[int]] = {rule: [] for rule in state.open}
        for want in masks:
            for rule in problem.wants[want].matches:
                if rule in covered:
                    covered[rule].append(want)
        known: dict[Hashable, int] = {}
        for rule, members in covered.items():
            attribute, values, *_ = problem.rules[rule]
            needs = tuple((state.counts[want], masks[want]) for want in members)
            if (attribute, needs) not in known:
                problem.budget.spend(len(values) * (1 + len(needs) // 4))
                known[attribute, needs] = union(
                    value for value in values if all((m & value).bit_count() >= n for n, m in needs)
                )
            for want in members:
                masks[want] &= known[attribute, needs]
        return _enough(state)

    def _take_forced(self, state: State) -> Picks:
        """Serve each settled want whose candidates are all the same to everyone."""
        problem, wants = self.problem, self.problem.wants
        if problem.has_admin:
            return []
        rules = {*state.open, *(rule for want in state.masks for rule in wants[want].distincts)}
        picks = []
        for want, count in list(state.counts.items()):
            mask = state.masks[want]
            if mask & problem.stocked or rules.intersection(wants[want].matches):
                continue
            if wants[want].distincts or mask.bit_count() < count:
                continue
            attributes = {problem.rules[rule].attribute for rule in rules}
            others = [v for each in attributes for v in problem.values[each]]
            problem.budget.spend(2 + (len(others) + len(state.masks)) // 4)
            if all(other & mask in (0, mask) for other in (*state.masks.values(), *others)):
                taken = first(mask, count, problem.tiers)
                del state.counts[want], state.masks[want]
                for other in state.masks:
                    state.masks[other] &= ~taken
                picks.append((want, taken))
        return picks

    def _parts(self, state: State) -> list[State]:
        """Sets of wants that share no candidate, counter set or rule."""
        problem, hardware = self.problem, self.problem.hardware
        if len(state.masks) < 2:
            return [state] if state.masks else []
        problem.budget.spend(3 * len(state.masks))
        reaches = {}
        for want, mask in state.masks.items():
            if mask & hardware.drawing:
                problem.budget.spend(len(hardware.drawers) // 8)
                mask |= union(users for users in hardware.drawers.values() if users & mask)
            rules = (*problem.wants[want].distincts, *problem.wants[want].matches)
            live = (r for r in rules if r in state.open or r in problem.wants[want].distincts)
            reaches[want] = mask | union(1 << len(hardware.traits) + rule for rule in live)
        parts = merged(reaches.values())
        if len(parts) == 1:
            return [state]
        problem.budget.spend(len(parts) * (4 + len(reaches) // 8))
        members = ([want for want, reach in reaches.items() if reach & part] for part in parts)
        return [problem.part(state, wants) for wants in members]


def _enough(state: State) -> bool:
    masks = state.masks
    return all(masks[want].bit_count() >= count for want, count in state.counts.items())
