"""What the members' rules about other pods mean for the search of a gang.

Each placement is checked against those rules anyway. What is here lets the search count with them,
try the members in an order that can work, and know when its failure is a proof.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import TypeVar

from moorage_schemas.meta import Key
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.gangs.members import MemberShape
from moorage_solver.pods.node_rules import HOSTNAME
from moorage_solver.pods.pod_selectors import PodSelector
from moorage_solver.ranking import neighbour_bars
from moorage_solver.ranking.neighbour_bars import UNRELATED, Relations

T = TypeVar("T")


def exclude_each_other(one: Relations, other: Relations, *, has_host_name: bool) -> bool:
    """Tell whether two members cannot share a node, by a host port or by anti-affinity."""
    if any(a.clashes(b) for a, b in product(one.rules.ports, other.rules.ports)):
        return True
    return has_host_name and HOSTNAME in (*_repelling(one, other), *_repelling(other, one))


def closed_nodes(fleet: Fleet, shape: MemberShape, shapes: Sequence[MemberShape]) -> set[str]:
    """Return the nodes that a shape is barred from, wherever the members of these shapes go."""
    if shape.relations is UNRELATED:
        return set()
    bars = neighbour_bars.bars(fleet, shape.members[0].pod)
    lasting = [b for b in bars if not any(b.lifted_by in s.relations.matched_by for s in shapes)]
    return neighbour_bars.barred(lasting)


def follows(shape: MemberShape) -> bool:
    """Tell whether these members must be near pods that are not like themselves."""
    affinity = shape.relations.rules.affinity
    return affinity is not None and affinity.selector not in shape.relations.matched_by


def awaited(shapes: Iterable[MemberShape]) -> set[PodSelector]:
    """Return the selectors of the pods whose coming may open a node to some of these members."""
    found = set[PodSelector]()
    for affinity, _, spreads, _ in {shape.relations.rules for shape in shapes}:
        found.update(each.selector for each in spreads)
        if affinity:
            found.add(affinity.selector)
    return found


def leaders_first(groups: list[T], shapes_in: Callable[[T], Iterable[MemberShape]]) -> list[T]:
    """Return groups of members with each after those that it must be near, or else as they are."""
    left = []
    for group in groups:
        shapes = list(shapes_in(group))
        matched = frozenset[PodSelector]().union(*(each.relations.matched_by for each in shapes))
        left.append((group, awaited(filter(follows, shapes)) - matched, matched))
    ordered: list[T] = []
    while left:
        to_come = frozenset[PodSelector]().union(*(matched for *_, matched in left))
        ready = [group for group, leaders, _ in left if to_come.isdisjoint(leaders)]
        if not ready:  # they follow each other in a ring
            return ordered + [group for group, *_ in left]
        ordered += ready
        left = [each for each in left if not to_come.isdisjoint(each[1])]
    return ordered


def repelled(shapes: Iterable[MemberShape], but_by: Collection[str]) -> set[PodSelector]:
    """Return the selectors of these members' anti-affinity, less that by some node labels."""
    rules = (each for shape in shapes for each in shape.relations.rules.anti_affinity)
    return {each.selector for each in rules if each.key not in but_by}


def cliques(fleet: Fleet, shapes: Sequence[MemberShape]) -> Iterator[tuple[frozenset[Key], str]]:
    """Yield members that their affinity will keep in one domain, with the key of that domain."""
    for affinity in dict.fromkeys(shape.relations.rules.affinity for shape in shapes):
        if affinity is None or fleet.neighbours.selected(affinity.selector):
            continue
        drawn = _members(s for s in shapes if s.relations.rules.affinity == affinity)
        drawing = _members(s for s in shapes if affinity.selector in s.relations.matched_by)
        if len(drawing) == 1 or (drawing and drawing <= drawn):
            yield from ((drawn | drawing, key) for key in affinity.keys)


def keys_between(shapes: Sequence[MemberShape]) -> list[str]:
    """Return the node labels that the members' rules about each other read."""
    matched = frozenset().union(*(shape.relations.matched_by for shape in shapes))
    keys = set[str]()
    for affinity, anti_affinity, spreads, _ in {shape.relations.rules for shape in shapes}:
        keys.update(each.key for each in anti_affinity if each.selector in matched)
        keys.update(each.key for each in spreads if each.selector in matched)
        keys.update(affinity.keys if affinity and affinity.selector in matched else ())
    return sorted(keys)


def order_matters(
    fleet: Fleet, shapes: Sequence[MemberShape], scope: frozenset[str] | None
) -> bool:
    """Tell whether members might fit only if they came in an order that is not tried."""
    matched = frozenset().union(*(shape.relations.matched_by for shape in shapes))
    rules = {shape.relations.rules for shape in shapes}
    spreads = {each for own in rules for each in own.spreads if each.selector in matched}
    if len(shapes) == 1:
        # One after another, like members fill every domain as far as a single rule lets them.
        return bool(spreads) and len(keys_between(shapes)) > 1
    keys = (k for own in rules if (a := own.affinity) and a.selector in matched for k in a.keys)
    return bool(spreads) or not all(_is_one_domain(fleet, scope, key) for key in keys)


def is_settled_in_turn(fleet: Fleet, shapes: Sequence[MemberShape]) -> bool:
    """Tell whether like members have one rule, which lets no more in whatever they choose."""
    if len(shapes) != 1 or len(keys_between(shapes)) != 1:
        return False
    [shape] = shapes
    has_alternatives = any(
        len(each) > 1 for claim in shape.demand.claims for each in claim.requests
    )
    has_choice = (
        has_alternatives or shape.own != shape.demand or fleet.network_candidates(shape.demand)
    )
    return not (has_choice or shape.relations.rules.affinity)


def outline(relations: Relations) -> Hashable:
    """Return what is the same for the like members of two replicas, whose labels differ."""
    affinity, anti_affinity, spreads, ports = relations.rules
    own = (each in relations.matched_by for each in relations.rules.selectors())
    keys = [each.key for each in anti_affinity] + [each.key for each in spreads]
    return affinity and affinity.keys, *keys, ports, *own, len(relations.matched_by)


def _repelling(one: Relations, other: Relations) -> Iterator[str]:
    return (each.key for each in one.rules.anti_affinity if each.selector in other.matched_by)


def _members(shapes: Iterator[MemberShape]) -> frozenset[Key]:
    return frozenset(member.key for shape in shapes for member in shape.members)


def _is_one_domain(fleet: Fleet, scope: frozenset[str] | None, key: str) -> bool:
    return scope is not None and len({fleet.domains.value(node, key) for node in scope}) == 1
