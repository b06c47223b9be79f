"""Who goes first, and who may evict whom: by priority alone, or by queue and then by priority."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from moorage_ledger.scheduling import candidates
from moorage_ledger.scheduling.candidates import Rank
from moorage_ledger.scheduling.reclaim import SYSTEM, Reclaim
from moorage_ledger.scheduling.shares import Request
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.scheduling import SYSTEM_PRIORITIES
from moorage_solver.fleet.evictable import Candidates
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import Placements
from moorage_solver.pods.demand import ABOVE_ALL
from moorage_solver.pods.standing import priority_of, reserved_node

_CRITICAL = min(SYSTEM_PRIORITIES.values())


class Position(NamedTuple):
    """Where a pod or a gang stands among those of its queue. The lowest comes first."""

    order: tuple[int, int]  # its priority, negated, and its age
    key: Key
    priority: int
    account: str = ""


class VictimScope(NamedTuple):
    """The pods among which one search looks for victims, and the placements that it may make."""

    only: Candidates | None = None  # None: all that are less urgent
    allows: Callable[[Placements], bool] = lambda placements: True


@dataclass
class VictimSearch:
    """How far one turn looks for victims in other queues, and when it would find more."""

    is_thorough: bool = True
    retry_times: list[int] = field(default_factory=list)


class Precedence(Protocol):
    """The order of turns and the rule for evictions, in every mode."""

    def position(self, state: State, nominee: Key, pod: Pod, priority: int, age: int) -> Position:
        """Return where a pod, or the gang of which it is one, stands."""

    def may_evict(self, state: State, pods: Collection[Pod]) -> bool:
        """Tell quickly whether any placed pod could be a victim of these."""

    def ceiling(self, pods: Collection[Pod]) -> int:
        """Return the highest priority that these can keep off the nodes that they hold."""

    def victim_scopes(
        self, state: State, gang: Gang, time: int, search: VictimSearch
    ) -> Iterator[VictimScope]:
        """Yield the sets of pods among which to look for victims, in the order to try them."""


class ByPriority:
    """The most urgent goes first, and then the oldest. Anybody may evict the less urgent."""

    def position(self, state: State, nominee: Key, pod: Pod, priority: int, age: int) -> Position:
        """Return a place in the cell's one queue."""
        return Position((-priority, age), nominee, priority)

    def may_evict(self, state: State, pods: Collection[Pod]) -> bool:
        """Tell whether any placed pod is less urgent than all of these."""
        lowest = min(map(priority_of, pods))
        return any(each < lowest for each in state.fleet.placed_pods.priorities)

    def ceiling(self, pods: Collection[Pod]) -> int:
        """Return their own priority."""
        return min(map(priority_of, pods))

    def victim_scopes(
        self, state: State, gang: Gang, time: int, search: VictimSearch
    ) -> Iterator[VictimScope]:
        """Yield all less urgent pods at once."""
        yield VictimScope()


class ByShare:
    """Priority counts only within a queue. Between queues, each takes back up to its share."""

    def position(self, state: State, nominee: Key, pod: Pod, priority: int, age: int) -> Position:
        """Return a place in the pod's own queue."""
        account = state.fleet.queues.account_of(pod)
        priority = account.capped(priority)
        return Position((-priority, age), nominee, priority, account.name)

    def may_evict(self, state: State, pods: Collection[Pod]) -> bool:
        """Tell whether there is any placed pod, since any may run on borrowed room."""
        return bool(state.fleet.placed_pods.pods)

    def ceiling(self, pods: Collection[Pod]) -> int:
        """Return a priority above all, since no pod of another queue gets past a held node."""
        return ABOVE_ALL

    def victim_scopes(
        self, state: State, gang: Gang, time: int, search: VictimSearch
    ) -> Iterator[VictimScope]:
        """Yield the pods that are leaving, then other queues' borrowers, then its queue's own."""
        fleet, members = state.fleet, gang.members
        request = Request(state, members, gang.constraints.needed)
        is_holding = any(reserved_node(each.pod) for each in members)
        if is_holding and fleet.placed_pods.leaving:
            yield VictimScope(candidates.listed(fleet, {}))
        if members[0].key.namespace == SYSTEM and request.priority >= _CRITICAL:
            yield VictimScope()  # the cluster cannot do without it
        if request.is_within_share:
            reclaim = Reclaim(state, request, time)
            offers = reclaim.offers(len(members), is_thorough=search.is_thorough)
            yield from (VictimScope(each, request.covers) for each in offers)
            search.retry_times += filter(None, [reclaim.ripens_at])
        if not any(each < request.priority for each in fleet.placed_pods.priorities):
            return

        def rank(key: Key, pod: Pod) -> Rank | None:
            is_own = fleet.queues.account_of(pod) is request.account
            return (priority_of(pod),) if is_own and priority_of(pod) < request.priority else None

        running = fleet.queues.running(request.account)
        lower = (each for each in running if priority_of(each[1]) < request.priority)
        pods = candidates.cheapest_first(lower, priority_of)
        yield from map(VictimScope, candidates.widening(fleet, pods, rank, len(members)))


def of(state: State) -> Precedence:
    """Return the precedence that holds in this cell."""
    return ByShare() if state.fleet.queues else ByPriority()
