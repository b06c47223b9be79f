"""Lists pods that may be evicted, a few at first and more if those are not enough.

A search among listed pods looks only at their nodes, so it costs little however large the fleet.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.evictable import Candidates, Takings
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.standing import gang_of, node_of

Rank = tuple[int, ...]  # the lowest goes first
Ranker = Callable[[Key, Pod], Rank | None]  # None: the pod stays

_FIRST = 12  # pods, for each that needs room
_GROWTH = 8


def widening(
    fleet: Fleet,
    pods: Iterable[tuple[Key, Pod]],
    rank: Ranker,
    members: int,
    takings: Callable[[], Takings] = Takings,
) -> Iterator[Candidates]:
    """Yield the pods that may go on the nodes of ever more of `pods`, which come cheapest first."""
    eligible = (pod for key, pod in pods if rank(key, pod) is not None)
    nodes, size = set[str](), _FIRST * members
    while more := list(islice(eligible, size)):
        size *= _GROWTH
        if not nodes.issuperset(map(node_of, more)):
            nodes.update(map(node_of, more))
            yield on_nodes(fleet, nodes, rank, takings)


def on_nodes(
    fleet: Fleet, nodes: Iterable[str], rank: Ranker, takings: Callable[[], Takings] = Takings
) -> Candidates:
    """Return the pods that may go on some nodes, with the rest of their gangs."""
    pods = {key: pod for node in nodes for key, pod in fleet.in_the_way(node).items()}
    for gang in set(filter(None, map(gang_of, pods.values()))):
        pods |= fleet.placed_pods.gangs[gang]
    ranks = {key: own for key, pod in pods.items() if (own := rank(key, pod)) is not None}
    return listed(fleet, ranks, takings)


def listed(
    fleet: Fleet, ranks: Mapping[Key, Rank], takings: Callable[[], Takings] = Takings
) -> Candidates:
    """Return just these pods, and those that are leaving anyway."""
    placed = fleet.placed_pods
    levels = {rank: level for level, rank in enumerate(sorted(set(ranks.values())))}
    own = {node_of(placed.pods[key]) for key in (*ranks, *placed.leaving)}
    nodes = set[str]().union(*map(fleet.near, own))
    return Candidates({key: levels[rank] for key, rank in ranks.items()}, nodes, takings)


def cheapest_first(
    pods: Iterable[tuple[Key, Pod]], priority: Callable[[Pod], int]
) -> list[tuple[Key, Pod]]:
    """Sort pods by priority, and of equals put the youngest first."""
    by_age = sorted(
        pods, key=lambda each: (each[1].metadata.creation_timestamp, each[0]), reverse=True
    )
    return sorted(by_age, key=lambda each: priority(each[1]))
