"""Keeps a leader out of domains that have no room for the pods that are made after it.

A leader that took such a domain would hold its devices for ever, while its followers wait.
"""

from collections.abc import Iterable, Sequence

from moorage_ledger.scheduling import precedence, preemption
from moorage_ledger.state.state import State
from moorage_schemas.causes import cause
from moorage_schemas.core import Pod
from moorage_schemas.gangs import Followers
from moorage_solver.categories import Category
from moorage_solver.fleet.evictable import NOBODY, Evictable
from moorage_solver.gangs.members import MOST_COUNTED, Member, Scope, both
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.placement import Unplaced


class Leaders:
    """Finds the nodes for a gang's leaders, until the fleet changes."""

    def __init__(self, state: State, declared: Sequence[Followers], running: Iterable[Pod]) -> None:
        self._state, self._declared = state, list(declared)
        self._known: dict[tuple[int, Demand], Scope] = {}
        for pod in running if declared else ():  # followers that run have their room already
            self._declared = [
                each for each in self._declared if not _is_among(pod, each) or _leads(pod, each)
            ]

    def confined(self, member: Member) -> Member | Unplaced:
        """Return a member with only those nodes that its followers allow, or why there are none."""
        for at, followers in enumerate(self._declared):
            if not (_is_among(member.pod, followers) and _leads(member.pod, followers)):
                continue
            demand = self._state.placer.demand(member.pod, list(member.claims.values()))
            if not isinstance(demand, Demand):
                continue
            if (at, demand) not in self._known:
                self._known[at, demand] = self._nodes(member.pod, demand, followers)
            if nodes := self._known[at, demand]:
                return member._replace(nodes=both(member.nodes, nodes))
            within = cause("within-one", key=followers.key) if followers.key else None
            why = cause("followers-have-no-room", pods=followers.pods, within=within)
            return Unplaced(why, category=Category.GANG.value)
        return member

    def _nodes(self, leader: Pod, demand: Demand, followers: Followers) -> Scope:
        """Return the domains that hold them all now, or else after evictions."""
        state, needed, key = self._state, followers.pods + 1, followers.key
        domains = state.fleet.domains.of(key) if key else {"": set(state.fleet.domains.nodes)}
        choices = [NOBODY]
        if preemption.may_preempt(state, [leader]):
            choices.append(Evictable(precedence.of(state).ceiling([leader]) - 1))
        for evictable in choices:
            index, found = state.placer.capacity_index(demand, evictable), set[str]()
            for value, nodes in domains.items():
                room = sum(index.count(node, min(needed, MOST_COUNTED)) for node in nodes)
                if value is not None and room >= needed:
                    found |= nodes
            if found:
                return frozenset(found)
        return frozenset()


def _is_among(pod: Pod, followers: Followers) -> bool:
    return followers.among.items() <= pod.metadata.labels.items()


def _leads(pod: Pod, followers: Followers) -> bool:
    return followers.leader in pod.metadata.labels.items()
