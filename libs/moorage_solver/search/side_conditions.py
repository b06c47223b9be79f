"""Two rare conditions that the search leaves out, and that are checked on what it finds.

One is a constraint whose requests derive the attribute in different ways. The other is the CPU and
memory that devices take of their node. Where the picks break one, the candidates are narrowed in
several ways, each of which rules those picks out, and which together lose no valid choice.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

from moorage_solver.masks import bits, mask_of, union
from moorage_solver.search.matching import match
from moorage_solver.search.problem import Picks, Problem
from moorage_solver.selectors.derived import PUBLISHED

_Masks = Mapping[int, int]  # each request's candidates
_Taken = list[tuple[int, int]]  # a request and one device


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
                failed = [known for known in failed if not _is_within(known, parent)] + [parent]
            continue
        problem.budget.spend(1 + len(failed))
        if any(_is_within(candidates, known) for known in failed):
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
    taken = [(request, device) for request, mask in picks for device in bits(mask)]
    for index, rule in enumerate(problem.rules):
        if rule.by_expression and (found := _for_rule(problem, masks, taken, index)) is not None:
            return found
    for resource, allowed in problem.allowance:
        if (found := _for_resource(problem, masks, taken, resource, allowed)) is not None:
            return found
    return None


def _for_rule(problem: Problem, masks: _Masks, taken: _Taken, index: int) -> list[_Masks] | None:
    rule, requests = problem.rules[index], problem.requests
    assert rule.by_expression
    values = {
        request: rule.by_expression[
            dict(requests[request].subrequest.derived).get(rule.name, PUBLISHED)
        ]
        for request in masks
        if index in requests[request].rules
    }
    if not values:
        return None
    count = len(next(iter(values.values())))
    problem.budget.spend(4 + len(taken) * (1 + count // 4))
    has = {
        (w, d): mask_of(devices >> d & 1 for devices in values[w]) for w, d in taken if w in values
    }
    if not all(has.values()):
        return [
            {**masks, **{request: masks[request] & union(values[request]) for request in values}}
        ]
    if index in requests[next(iter(values))].matches:
        if any(all(own >> value & 1 for own in has.values()) for value in range(count)):
            return None
        return [
            {**masks, **{request: masks[request] & values[request][value] for request in values}}
            for value in range(count)
        ]
    problem.budget.spend(len(has) ** 2 // 8)
    offered = [
        mask_of(masks[request] & devices for devices in own) for request, own in values.items()
    ]
    if match([requests[request].count for request in values], offered, problem.budget) is None:
        return []
    for one, other in combinations(has, 2):
        if common := has[one] & has[other]:
            if one[0] == other[0]:
                return [_without(masks, request, 1 << device) for request, device in (one, other)]
            value = next(bits(common))
            return [_without(masks, request, values[request][value]) for request, _ in (one, other)]
    return None


def _for_resource(
    problem: Problem, masks: _Masks, taken: _Taken, resource: str, allowed: int
) -> list[_Masks] | None:
    def cost(request: int, device: int) -> int:
        consumed = problem.requests[request].charges.get(device)
        containers = problem.requests[request].containers
        charges = problem.device_view.node_charges[device]
        return sum(c.amount(consumed, containers) for c in charges if c.resource == resource)

    problem.budget.spend(2 + len(taken))
    if sum(cost(request, device) for request, device in taken) <= max(0, allowed):
        return None
    problem.budget.spend(2 * sum(mask.bit_count() for mask in masks.values()))
    costs = {
        request: sorted(cost(request, d) for d in bits(mask)) for request, mask in masks.items()
    }
    least = sum(sum(own[: problem.requests[request].count]) for request, own in costs.items())
    if not (problem.has_admin or union(masks.values()) & problem.device_view.shareable):
        # No device then serves two requests, so they cannot all have the cheapest.
        by_device = (
            min(cost(request, device) for request, mask in masks.items() if mask >> device & 1)
            for device in bits(union(masks.values()))
        )
        least = max(least, sum(sorted(by_device)[: len(taken)]))
    if least > max(0, allowed):
        return []
    # Keeping every pick for which there is a cheaper device would cost at least as much again.
    dear = [
        (request, device) for request, device in taken if cost(request, device) > costs[request][0]
    ]
    dear.sort(key=lambda pick: -cost(*pick))
    return [_without(masks, request, 1 << device) for request, device in dear]


def _is_within(inner: _Masks, outer: _Masks) -> bool:
    return not any(mask & ~outer[request] for request, mask in inner.items())


def _without(masks: _Masks, request: int, devices: int) -> _Masks:
    return {**masks, request: masks[request] & ~devices}
