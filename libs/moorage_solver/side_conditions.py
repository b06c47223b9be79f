"""Two rare conditions that the search leaves out, and that are checked on what it finds.

One is a constraint whose requests derive the attribute in different ways. The other is the CPU and
memory that devices take of their node. Where the picks break one, the candidates are narrowed in
several ways, each of which rules those picks out, and which together lose no valid choice.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

from moorage_solver.derived import PUBLISHED
from moorage_solver.masks import bits, mask_of, union
from moorage_solver.matching import match
from moorage_solver.problem import Picks, Problem

_Masks = Mapping[int, int]  # each want's candidates
_Taken = list[tuple[int, int]]  # a want and one device


def apply_to(problem: Problem) -> bool:
    """Tell whether the problem has any such condition."""
    return bool(problem.allowance) or any(rule.by_expression for rule in problem.rules)


def solve(
    problem: Problem, masks: _Masks, relaxed: Callable[[_Masks], Picks | None]
) -> Picks | None:
    """Return picks that `relaxed` finds and that also meet the conditions, if there are any."""
    failed: list[_Masks] = []
    path: list[tuple[_Masks | None, Iterator[_Masks]]] = [(None, iter([masks]))]
    while path:
        parent, untried = path[-1]
        if (candidates := next(untried, None)) is None:
            path.pop()
            if parent is not None:
                failed = [each for each in failed if not _is_within(each, parent)] + [parent]
            continue
        problem.budget.spend(1 + len(failed))
        if any(_is_within(candidates, each) for each in failed):
            continue
        if (picks := relaxed(candidates)) is None:
            failed.append(candidates)
        elif (narrower := branches(problem, candidates, picks)) is None:
            return picks
        else:
            path.append((candidates, iter(narrower)))
    return None


def branches(problem: Problem, masks: _Masks, picks: Picks) -> list[_Masks] | None:
    """Return the narrower candidates to try in turn, or None if the picks are valid."""
    taken = [(want, device) for want, mask in picks for device in bits(mask)]
    for index, rule in enumerate(problem.rules):
        if rule.by_expression and (found := _for_rule(problem, masks, taken, index)) is not None:
            return found
    for resource, allowed in problem.allowance:
        if (found := _for_resource(problem, masks, taken, resource, allowed)) is not None:
            return found
    return None


def _for_rule(problem: Problem, masks: _Masks, taken: _Taken, index: int) -> list[_Masks] | None:
    rule, wants = problem.rules[index], problem.wants
    assert rule.by_expression
    values = {
        want: rule.by_expression[dict(wants[want].ask.derived).get(rule.name, PUBLISHED)]
        for want in masks
        if index in wants[want].rules
    }
    if not values:
        return None
    count = len(next(iter(values.values())))
    problem.budget.spend(4 + len(taken) * (1 + count // 4))
    has = {(w, d): mask_of(each >> d & 1 for each in values[w]) for w, d in taken if w in values}
    if not all(has.values()):
        return [{**masks, **{want: masks[want] & union(values[want]) for want in values}}]
    if index in wants[next(iter(values))].matches:
        if any(all(own >> value & 1 for own in has.values()) for value in range(count)):
            return None
        return [
            {**masks, **{want: masks[want] & values[want][value] for want in values}}
            for value in range(count)
        ]
    problem.budget.spend(len(has) ** 2 // 8)
    offered = [mask_of(masks[want] & each for each in own) for want, own in values.items()]
    if match([wants[want].count for want in values], offered, problem.budget) is None:
        return []
    for one, other in combinations(has, 2):
        if common := has[one] & has[other]:
            if one[0] == other[0]:
                return [_without(masks, want, 1 << device) for want, device in (one, other)]
            value = next(bits(common))
            return [_without(masks, want, values[want][value]) for want, _ in (one, other)]
    return None


def _for_resource(
    problem: Problem, masks: _Masks, taken: _Taken, resource: str, allowed: int
) -> list[_Masks] | None:
    def cost(want: int, device: int) -> int:
        consumed, containers = (
            problem.wants[want].charges.get(device),
            problem.wants[want].containers,
        )
        charges = problem.hardware.node_charges[device]
        return sum(c.amount(consumed, containers) for c in charges if c.resource == resource)

    problem.budget.spend(2 + len(taken))
    if sum(cost(want, device) for want, device in taken) <= max(0, allowed):
        return None
    problem.budget.spend(2 * sum(mask.bit_count() for mask in masks.values()))
    costs = {want: sorted(cost(want, d) for d in bits(mask)) for want, mask in masks.items()}
    least = sum(sum(own[: problem.wants[want].count]) for want, own in costs.items())
    if not (problem.has_admin or union(masks.values()) & problem.hardware.shareable):
        # No device then serves two wants, so they cannot all have the cheapest.
        by_device = (
            min(cost(want, device) for want, mask in masks.items() if mask >> device & 1)
            for device in bits(union(masks.values()))
        )
        least = max(least, sum(sorted(by_device)[: len(taken)]))
    if least > max(0, allowed):
        return []
    # Keeping every pick for which there is a cheaper device would cost at least as much again.
    dear = [(want, device) for want, device in taken if cost(want, device) > costs[want][0]]
    dear.sort(key=lambda pick: -cost(*pick))
    return [_without(masks, want, 1 << device) for want, device in dear]


def _is_within(inner: _Masks, outer: _Masks) -> bool:
    return not any(mask & ~outer[want] for want, mask in inner.items())


def _without(masks: _Masks, want: int, devices: int) -> _Masks:
    return {**masks, want: masks[want] & ~devices}
