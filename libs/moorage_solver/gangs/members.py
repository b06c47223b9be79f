"""What a gang is made of, and what it asks for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.overlay import Claims
from moorage_solver.placer.placer import Placer, Waiver
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.neighbour_rules import neighbour_rules
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.ranking.neighbour_bars import Relations, relations_of

MOST_COUNTED = 256  # members on one node

Scope = frozenset[str] | None  # nodes; None is all of them
Placements = dict[Key, Placement]  # in the order in which shared claims were allocated


class Member(NamedTuple):
    """A waiting pod with its claims."""

    key: Key
    pod: Pod
    claims: Claims
    nodes: Scope = None  # that it may use
    is_required: bool = False  # whichever others make up the number that is needed


class GangConstraints(NamedTuple):
    """How many members must be placed together, and within what. A role has the same terms.

    A role is placed with all that it needs, or none of its members is.
    """

    needed: int = 1  # of these members
    require: str = ""  # the key of a node label
    prefer: str = ""
    beside: tuple[str, ...] = ()  # the nodes of members that are placed already
    roles: "tuple[GangConstraints, ...]" = ()
    roles_needed: int = 0  # of those that are not optional
    name: str = ""  # of a role
    members: frozenset[Key] = frozenset()  # with those of its own roles
    is_optional: bool = False  # a gang is so once it has its minimum


class Domain(NamedTuple):
    """The nodes that share the values of some labels, such as one rack."""

    labels: tuple[tuple[str, str], ...]
    nodes: Scope


class GangPlacement(NamedTuple):
    """Where enough members of a gang go."""

    placements: Placements
    labels: tuple[tuple[str, str], ...] = ()  # that were asked for, and all its nodes share


class MemberShape(NamedTuple):
    """Members that can stand in for each other."""

    members: list[Member]
    demand: Demand
    own: Demand  # without the claims that members share
    nodes: Scope  # that they may use
    relations: Relations  # to pods that are placed, and to the other members

    def allows(self, node: str) -> bool:
        """Tell whether these members may use the node."""
        return self.nodes is None or node in self.nodes


def both(one: Scope, other: Scope) -> Scope:
    """Return the nodes that are in two scopes."""
    return one if other is None else other if one is None else one & other


def shapes_of(
    placer: Placer, members: Sequence[Member], waiver: Waiver
) -> tuple[list[MemberShape], dict[Key, Unplaced]]:
    """Sort members into shapes. Return those, and the members that no node could help."""
    users = Counter(key for m in members for key, c in m.claims.items() if not c.status.allocation)
    shapes: dict[object, MemberShape] = {}
    blocked = {}
    for member, relations in zip(members, _relations(placer.fleet, members), strict=True):
        demand = own = placer.demand(member.pod, list(member.claims.values()), waiver=waiver)
        if shared := tuple(key for key in member.claims if users[key] > 1):
            unshared = [claim for key, claim in member.claims.items() if key not in shared]
            own = placer.demand(member.pod, unshared, waiver=waiver)
        if isinstance(demand, Unplaced):
            blocked[member.key] = demand
        elif isinstance(own, Demand):
            key = demand, shared, member.nodes, member.is_required, relations
            if key not in shapes:
                only = demand.rules.only_node()
                nodes = both(member.nodes, frozenset([only]) if only else None)
                shapes[key] = MemberShape([], demand, own, nodes, relations)
            shapes[key].members.append(member)
    return list(shapes.values()), blocked


def _relations(fleet: Fleet, members: Sequence[Member]) -> Iterator[Relations]:
    """Members differ in labels such as their index, which matter only if some rule reads them."""
    rules = {neighbour_rules(each.pod) for each in members}
    selectors = {selector for each in rules for selector in each.selectors()}
    keys = sorted({each.key for selector in selectors for each in selector.labels})
    known: dict[object, Relations] = {}
    for _, pod, *_ in members:
        own = relations_of(fleet, pod)
        if not selectors:
            yield own
            continue
        if (seen := (own, *map(pod.metadata.labels.get, keys))) not in known:
            matching = (each for each in selectors if fleet.neighbours.selects(each, pod))
            known[seen] = own._replace(matched_by=own.matched_by.union(matching))
        yield known[seen]
