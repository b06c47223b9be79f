"""Who goes first, and who may evict whom. Another way to share a fleet replaces this alone."""

from collections.abc import Collection
from typing import Protocol

from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.gangs.gang import Gang
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.capacity import Evictable


class Precedence(Protocol):
    """The order of the queue and the rule for evictions, in every mode."""

    def order(self, state: State, nominee: Key, priority: int, created: int) -> tuple[int, ...]:
        """Return where a pod or a gang stands in the queue. The lowest has the next turn."""

    def may_evict(self, state: State, pods: Collection[Pod]) -> bool:
        """Tell quickly whether any placed pod could be a victim of these."""

    def evictable(self, state: State, nominee: Key, gang: Gang) -> Evictable:
        """Return which of the less urgent pods a pod or a gang may evict."""


class ByPriority:
    """The most urgent goes first, and then the oldest. Anybody may evict the less urgent."""

    def order(self, state: State, nominee: Key, priority: int, created: int) -> tuple[int, ...]:
        """Return the priority, negated, and then the age."""
        return -priority, created

    def may_evict(self, state: State, pods: Collection[Pod]) -> bool:
        """Tell whether any placed pod is less urgent than all of these."""
        lowest = min(map(priority_of, pods))
        return any(each < lowest for each in state.fleet.placed_pods.priorities)

    def evictable(self, state: State, nominee: Key, gang: Gang) -> Evictable:
        """Spare only the gang's own members that run already."""
        spared = nominee if nominee in state.fleet.placed_pods.gangs else None
        return Evictable(spared=spared, kept=gang.kept)


_BY_PRIORITY = ByPriority()


def of(state: State) -> Precedence:
    """Return the precedence that holds in this cell."""
    return _BY_PRIORITY
