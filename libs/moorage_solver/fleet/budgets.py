"""Disruption budgets, counted from the placed pods since no controller does that here."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.policy import PodDisruptionBudget
from moorage_solver.fleet.placed_pods import EvictionUnit, PlacedPods
from moorage_solver.pods.pod_selectors import Requirements, meets, requirements_of


class Overdrawn(NamedTuple):
    """A budget of which some victims take more than it allows."""

    key: Key
    allowed: int
    pods: frozenset[Key]  # all that it covers


class Budgets:
    """The PodDisruptionBudgets of each namespace."""

    def __init__(self, placed: PlacedPods) -> None:
        self._placed = placed
        self._by_namespace: dict[str, dict[Key, tuple[Requirements, PodDisruptionBudget]]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_namespace)

    def replace(self, key: Key, budget: PodDisruptionBudget | None) -> None:
        """Take in a budget that is new, changed or gone."""
        own = self._by_namespace.setdefault(key.namespace, {})
        own.pop(key, None)
        if budget:
            own[key] = requirements_of(budget.spec.selector), budget
        if not own:
            del self._by_namespace[key.namespace]

    def overdrawn_by(self, victims: Collection[EvictionUnit]) -> Iterator[Overdrawn]:
        """Yield the budgets that do not allow the eviction of all these pods."""
        going = [item for unit in victims if not unit.is_leaving for item in unit.pods.items()]
        for namespace in sorted({key.namespace for key, _ in going} & self._by_namespace.keys()):
            for key, (selector, budget) in sorted(self._by_namespace[namespace].items()):
                if taken := sum(_is_covered(namespace, selector, pod) for _, pod in going):
                    placed = self._placed.pods.items()
                    pods = {k: pod for k, pod in placed if _is_covered(namespace, selector, pod)}
                    if taken > (allowed := _allowed(budget, pods.values())):
                        yield Overdrawn(key, allowed, frozenset(pods))


def amount(given: object, of: int) -> int | None:
    """Return a number of pods, or a percentage of so many rounded up. None is anything else."""
    if type(given) is int:
        return given if given >= 0 else None
    is_percentage = isinstance(given, str) and re.fullmatch(r"(100|[0-9]{1,2})%", given)
    return -(-int(str(given)[:-1]) * of // 100) if is_percentage else None


def _is_covered(namespace: str, selector: Requirements, pod: Pod) -> bool:
    return pod.metadata.namespace == namespace and meets(pod.metadata.labels, selector)


def _allowed(budget: PodDisruptionBudget, pods: Collection[Pod]) -> int:
    """Return how many of the pods may go. A dump's status may know of unready or absent ones."""
    spec, status = budget.spec, budget.status
    healthy = sum(not pod.metadata.deletion_timestamp for pod in pods)
    expected = max(len(pods), status.expected_pods)
    if (unavailable := amount(spec.max_unavailable, expected)) is not None:
        allowed = healthy - (expected - unavailable)
    else:
        allowed = healthy - (amount(spec.min_available, expected) or 0)
    dumped = status.disruptions_allowed
    return max(0, allowed if dumped is None else min(allowed, dumped))
