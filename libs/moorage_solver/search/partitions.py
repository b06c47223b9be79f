"""Keeps each claim's GPUs to exactly one fabric partition.

NVIDIA's driver activates the partition whose members are a claim's GPUs, and fails to prepare the
claim if there is none. One GPU alone always does.
"""

from collections.abc import Iterator, Mapping

from moorage_solver.masks import bits, union
from moorage_solver.search.backtracking import Solver
from moorage_solver.search.problem import Picks, Problem


def fills_partitions(problem: Problem, picks: Picks) -> bool | None:
    """Tell whether each claim's GPUs are one partition. None: no claim has several in a fabric."""
    several = _several(problem, picks)
    return all(_is_partition(problem, gpus) for gpus in several.values()) if several else None


class PartitionSolver(Solver):
    """Finds only allocations that the driver can prepare.

    With `is_required`, a pod of several devices must also have its GPUs from a fabric.
    """

    def __init__(self, problem: Problem, *, is_required: bool) -> None:
        super().__init__(problem)
        self._is_required = is_required
        self._fabric = _fabric(problem)

    def solve(self, masks: Mapping[int, int]) -> Picks | None:
        """Return devices for each request from its candidates, or None. Raises `OutOfSteps`."""
        if not self._is_required:
            return self._filling(masks)
        fabric, requests = self._fabric, self.problem.requests
        picks = self._filling({r: mask & fabric or mask for r, mask in masks.items()})
        taken = union(mask for r, mask in picks or () if not requests[r].subrequest.admin)
        is_alone = (taken & self.problem.device_view.local).bit_count() < 2
        return picks if is_alone or taken & fabric else None

    def _filling(self, masks: Mapping[int, int]) -> Picks | None:
        """Solve, and confine the first claim that fills no partition to each one in turn."""
        stack: list[Iterator[Mapping[int, int]]] = [iter([masks])]
        while stack:
            if (attempt := next(stack[-1], None)) is None:
                stack.pop()
            elif (picks := super().solve(attempt)) is not None:
                several = _several(self.problem, picks).items()
                unfit = (claim for claim, gpus in several if not _is_partition(self.problem, gpus))
                if (claim := next(unfit, None)) is None:
                    return picks
                stack.append(self._confined(attempt, claim))
        return None

    def _confined(self, masks: Mapping[int, int], claim: int) -> Iterator[dict[int, int]]:
        """Yield the candidates with the claim kept to each partition that it might fill."""
        problem, requests, fabric = self.problem, self.problem.requests, self._fabric
        own = [r for r in masks if requests[r].claim == claim and not requests[r].subrequest.admin]
        candidates = union(masks[r] for r in own) & fabric
        most = sum(requests[r].count for r in own if masks[r] & fabric)
        not_alone = fabric & ~problem.device_view.shareable
        least = sum(requests[r].count for r in own if not masks[r] & ~not_alone)
        partitions = [
            *problem.device_view.topology.partitions,
            *((1, 1 << gpu) for gpu in bits(candidates)),
        ]
        problem.budget.spend(len(masks) + len(partitions))
        places = [
            place
            for size, place in partitions
            if least <= size <= min(most, (place & candidates).bit_count()) and candidates & ~place
        ]
        for place in problem.in_order(places, candidates):
            yield {r: mask & (place | ~fabric) if r in own else mask for r, mask in masks.items()}


def _fabric(problem: Problem) -> int:
    return union(place for _, place in problem.device_view.topology.partitions)


def _several(problem: Problem, picks: Picks) -> dict[int, int]:
    """Return the GPUs of each claim that has several in a fabric.

    While alternatives are tried, some of a claim's requests may be left out. It is not judged then.
    """
    fabric, gpus = _fabric(problem), dict[int, int]()
    for index, mask in picks if fabric else ():
        request = problem.requests[index]
        if not request.subrequest.admin:
            gpus[request.claim] = gpus.get(request.claim, 0) | mask & fabric
    if not (several := {claim: mask for claim, mask in gpus.items() if mask.bit_count() > 1}):
        return several
    names = [(each.claim, each.subrequest.name.partition("/")[0]) for each in problem.requests]
    unfinished = {claim for claim, _ in set(names).difference(names[index] for index, _ in picks)}
    return {claim: mask for claim, mask in several.items() if claim not in unfinished}


def _is_partition(problem: Problem, gpus: int) -> bool:
    partitions = problem.device_view.topology.partitions
    return any(size == gpus.bit_count() and not gpus & ~place for size, place in partitions)
