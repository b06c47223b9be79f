"""Places several pods at once, all or none, within the smallest domain that fits.

Members are placed one after another, each as the policy would place it alone, the shape with the
fewest nodes first. Where they are all alike that is all there is to try. Otherwise other orders
are tried, then each sort of node for a claim that they share, and for a small gang every
assignment to nodes. A member's devices are never chosen again for a later member's sake.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.effort import COUNTING, PLACING, VACATING
from moorage_solver.fleet.overlay import Claims, Overlay, overlay
from moorage_solver.placer.placer import NO_WAIVER, Placer, Waiver
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.capacity import NOBODY, CapacityIndex, Evictable

_SPARE_TRIES = 2_000  # placements, beyond a few for each member
_UNDECIDED_TRIES = 250  # what one that ran out of steps counts as
_MOST_ORDERS = 6
_MOST_TIERS = 4  # priorities among its members that get a try of their own
_SMALL_GANG = 24
_SMALL_DOMAIN = 8  # nodes
MOST_COUNTED = 256  # members on one node

Scope = frozenset[str] | None  # nodes; None is all of them
Placements = dict[Key, Placement]  # in the order in which shared claims were allocated


class Member(NamedTuple):
    """A waiting pod with its claims."""

    key: Key
    pod: Pod
    claims: Claims
    nodes: Scope = None  # that it may use
    keeps_apart: bool = False  # it shares none of its `nodes` with another such member


class GangConstraints(NamedTuple):
    """How many members must be placed together, and within what."""

    needed: int = 1  # of these members
    require: str = ""  # the key of a node label
    prefer: str = ""
    beside: tuple[str, ...] = ()  # the nodes of members that are placed already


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


class Gang:
    """One attempt to place members, which are given most urgent first. A pod is a gang of one.

    It is invalid once the fleet changes, and it has a budget of tries: make a new one with `anew`.
    """

    def __init__(
        self,
        placer: Placer,
        members: Sequence[Member],
        constraints: GangConstraints,
        waiver: Waiver = NO_WAIVER,
    ) -> None:
        self.placer, self.fleet, self.constraints = placer, placer.fleet, constraints
        self.members, self._waiver = members, waiver
        self.blocked: dict[Key, Unplaced] = {}  # members that no node could help
        self.over_quota: Unplaced | None = None  # once an attempt has been cut short by one
        self.tries = _SPARE_TRIES + 8 * len(members)
        users = Counter(key for each in members for key in each.claims)
        # The members' own allocated claims, which no eviction frees.
        self.kept = frozenset(filter(self.fleet.is_allocated, users))
        self._shared = {key for key, count in users.items() if count > 1} - self.kept
        self._apart = {each.key for each in members if each.keeps_apart}
        self.shapes = self._shapes()
        self._pinned = sum(placer.is_pinned(shape.own) for shape in self.shapes)

    @property
    def is_undecided(self) -> bool:
        """Whether its tries or the decision's steps ran out, so that a failure proves nothing."""
        return self.tries <= 0 or self.placer.effort.is_spent

    def indexes(self, evictable: Evictable = NOBODY) -> list[CapacityIndex] | None:
        """Return how many of each shape each node would hold, unless that cannot be afforded."""
        nodes = 0 if evictable == NOBODY else min(len(self.fleet.nodes), self._reach(None))
        if not self.placer.effort.spend(COUNTING * self._reach(None) + VACATING * nodes):
            return None
        return [self.placer.capacity_index(shape.own, evictable) for shape in self.shapes]

    def count_within(self, scope: Scope) -> bool:
        """Charge for counting every shape on some nodes. Tell whether that can be afforded."""
        return self.placer.effort.spend(COUNTING * self._reach(scope))

    def anew(self, members: Sequence[Member] | None = None) -> "Gang":
        """Return a fresh attempt on the same constraints, for these members or for all."""
        return Gang(self.placer, members or self.members, self.constraints, self._waiver)

    def tiers(self) -> "Iterator[Gang]":
        """Yield the most urgent members that would be enough by themselves, then more, then all."""
        ranks = {priority_of(each.pod) for each in self.members[self.constraints.needed - 1 :]}
        for rank in sorted(ranks, reverse=True)[:-1][:_MOST_TIERS]:
            urgent = [each for each in self.members if priority_of(each.pod) >= rank]
            yield self.anew(urgent)
        yield self

    def place(self, within: Scope = None) -> GangPlacement | None:
        """Place all members if they fit in one domain, and otherwise as many as are needed."""
        if (indexes := self.indexes()) is None:
            return None
        everyone = sum(len(shape.members) for shape in self.shapes)
        keys = self.constraints.require, self.constraints.prefer
        counts = {everyone, self.constraints.needed} if any(keys) else {self.constraints.needed}
        for domains in self._choices(indexes):
            for needed in sorted((n for n in counts if n >= self.constraints.needed), reverse=True):
                for domain in domains:
                    if not self.may_fit(indexes, scope := _both(domain.nodes, within), needed):
                        continue
                    if placements := self.place_within(scope, needed):
                        return GangPlacement(placements, domain.labels)
                    if self.placer.effort.is_spent:
                        return None
        return None

    def place_within(self, scope: Scope, needed: int) -> Placements | None:
        """Place at least so many members on these nodes, under whatever overlay is open."""
        if len(self.shapes) > 1 and not self.count_within(scope):
            return None
        with overlay(self.fleet) as what_if:
            for placements in self._attempts(what_if, scope, needed):
                if len(placements) >= needed:
                    return placements
                what_if.undo_arrivals()
                if self.is_undecided:
                    break
        return None

    def may_fit(self, indexes: Sequence[CapacityIndex], scope: Scope, needed: int) -> bool:
        """Tell by counting whether so many may fit, which is quick and errs towards yes."""
        for shape, index in zip(self.shapes, indexes, strict=True):
            wanted = min(needed, len(shape.members))
            nodes = _both(scope, shape.nodes)
            for node in list(index.open) if nodes is None else nodes:
                if wanted <= 0:
                    break
                count = min(wanted, self.most(shape, index.count(node, min(wanted, MOST_COUNTED))))
                wanted, needed = wanted - count, needed - count
        return needed <= 0

    def most(self, shape: MemberShape, counted: int) -> int:
        """Return how many members of a shape a node may hold, given that counting stops early."""
        if shape.members[0].keeps_apart:
            return min(1, counted)
        return len(self.members) if counted >= MOST_COUNTED else counted

    def allows(self, shape: MemberShape, node: str) -> bool:
        """Tell whether members of that shape may use the node."""
        return (nodes := shape.nodes) is None or node in nodes

    def domains(self, indexes: Iterable[CapacityIndex], *keys: str) -> list[Domain]:
        """Return each set of values of these labels, with its nodes that may hold a member."""
        keys = tuple(dict.fromkeys(filter(None, keys)))
        if not keys:
            return [Domain((), None)]
        found: dict[tuple[str | None, ...], set[str]] = {}
        for node in {node for index in indexes for node in index.open}:
            found.setdefault(self._values(node, keys), set()).add(node)
        taken = {self._values(node, keys) for node in self.constraints.beside}
        taken = {values for values in taken if None not in values} or taken
        return [
            Domain(tuple(zip(keys, map(str, values), strict=True)), frozenset(nodes))
            for values, nodes in sorted(item for item in found.items() if None not in item[0])
            if taken <= {values}
        ]

    def nearest(self) -> tuple[int, Domain | None, Member | None, Unplaced | None]:
        """Return how many fit in the roomiest domain, that domain, the next member and why not."""
        indexes = [self.placer.capacity_index(shape.own, NOBODY) for shape in self.shapes]
        domains = self._by_size(indexes, self.domains(indexes, self.constraints.require))
        domain = domains[-1] if domains else None
        scope = domain.nodes if domain else None
        if domain and domain.labels:  # with its full nodes, since they are the cause
            [(key, value)] = domain.labels
            node_infos = self.fleet.nodes.values()
            scope = frozenset(each.name for each in node_infos if each.labels.get(key) == value)
        with overlay(self.fleet) as what_if:
            placements = self._in_turn(what_if, self._hardest_first(scope), scope, {})
            members = (each for shape in self.shapes for each in shape.members)
            member = next((each for each in members if each.key not in placements), None)
            if member is None:
                return len(placements), domain, None, None
            within = _both(scope, member.nodes)
            why = self.placer.place(member.pod, what_if.laid_over(member.claims), within=within)
            return len(placements), domain, member, why if isinstance(why, Unplaced) else None

    def _shapes(self) -> list[MemberShape]:
        shapes: dict[object, MemberShape] = {}
        for member in self.members:
            demand = own = self.placer.demand(
                member.pod, list(member.claims.values()), waiver=self._waiver
            )
            if shared := tuple(key for key in member.claims if key in self._shared):
                unshared = [claim for key, claim in member.claims.items() if key not in shared]
                own = self.placer.demand(member.pod, unshared, waiver=self._waiver)
            if isinstance(demand, Unplaced):
                self.blocked[member.key] = demand
            elif isinstance(own, Demand):
                if (key := (demand, shared, member.nodes, member.keeps_apart)) not in shapes:
                    only = demand.rules.only_node()
                    nodes = _both(member.nodes, frozenset([only]) if only else None)
                    shapes[key] = MemberShape([], demand, own, nodes)
                shapes[key].members.append(member)
        return list(shapes.values())

    def _reach(self, scope: Scope) -> int:
        """Return how many pairs of a shape and a node a count is charged for.

        Which nodes a domain lists depends on caches, so every domain counts as a small one.
        """
        nodes = len(self.fleet.nodes) if scope is None else _SMALL_DOMAIN
        return self._pinned + (len(self.shapes) - self._pinned) * nodes

    def _values(self, node: str, keys: tuple[str, ...]) -> tuple[str | None, ...]:
        node_info = self.fleet.nodes.get(node)
        return tuple([node_info.labels.get(key) if node_info else None for key in keys])

    def _choices(self, indexes: Sequence[CapacityIndex]) -> Iterator[list[Domain]]:
        """What it would like best, and then what it would settle for."""
        require, prefer = self.constraints.require, self.constraints.prefer
        if prefer:
            preferred = self._by_size(indexes, self.domains(indexes, require, prefer))
            yield preferred
        required = self._by_size(indexes, self.domains(indexes, require))
        if prefer:
            yield [each for domain in required for each in self._fewest(indexes, domain, preferred)]
        yield required

    def _by_size(self, indexes: Sequence[CapacityIndex], domains: list[Domain]) -> list[Domain]:
        """By what is free on nodes that would hold a member: devices, CPUs, and then the nodes."""
        takes_devices = any(shape.demand.subrequests() for shape in self.shapes)
        sized = []
        for labels, nodes in domains:
            if nodes is None:
                return domains
            usable = {node: s.open[node] for s in indexes for node in nodes if s.count(node)}
            devices = sum(each.spare for each in usable.values()) if takes_devices else 0
            cpus = sum(dict(each.now.free).get("cpu", 0) for each in usable.values())
            if usable:
                sized.append(((devices, cpus, len(usable)), Domain(labels, frozenset(usable))))
        return [each for _, each in sorted(sized, key=lambda item: item[0])]

    def _fewest(
        self, indexes: Sequence[CapacityIndex], outer: Domain, preferred: list[Domain]
    ) -> Iterator[Domain]:
        """The fewest preferred domains within `outer` that together may hold everyone."""
        nodes: frozenset[str] = frozenset()
        for each in reversed(preferred):
            if set(outer.labels) <= set(each.labels):
                nodes |= each.nodes or frozenset()
                if self.may_fit(indexes, nodes, len(self.members)):
                    yield Domain(outer.labels, nodes)
                    return

    def _attempts(self, what_if: Overlay, scope: Scope, needed: int) -> Iterator[Placements]:
        shapes = self._hardest_first(scope)
        for order in islice(permutations(shapes), _MOST_ORDERS):
            yield self._in_turn(what_if, order, scope, {})
        if not self._shared and len(shapes) < 2:
            return
        sorts = self._sorts_of_node(scope)
        if first := next((shape.members[0] for shape in shapes if shape.own != shape.demand), None):
            for nodes in sorts:
                if placement := self._try(what_if, first, nodes[:1], {}):
                    yield self._in_turn(what_if, shapes, scope, {first.key: placement})
        if len(self.members) <= _SMALL_GANG:
            queue = [(shape, member) for shape in shapes for member in shape.members]
            if placements := self._assign(what_if, queue, sorts, {}, needed, (0, 0)):
                yield self._in_turn(what_if, shapes, scope, placements)

    def _in_turn(
        self, what_if: Overlay, shapes: Iterable[MemberShape], scope: Scope, placements: Placements
    ) -> Placements:
        for shape in shapes:
            within = _both(scope, shape.members[0].nodes)
            for member in (each for each in shape.members if each.key not in placements):
                if (placement := self._try(what_if, member, within, placements)) is None:
                    break
                placements[member.key] = placement
        return placements

    def _assign(
        self,
        what_if: Overlay,
        queue: Sequence[tuple[MemberShape, Member]],
        sorts: Sequence[Sequence[str]],
        placements: Placements,
        needed: int,
        start: tuple[int, int],
    ) -> Placements | None:
        """Members of a shape take nodes in order. Of like nodes only one unused is tried."""
        if len(placements) >= needed:
            return placements
        if len(placements) + len(queue) < needed or self.is_undecided:
            return None
        (shape, member), rest = queue[0], queue[1:]
        used = {each.node for each in placements.values()}
        for row, nodes in enumerate(sorts):
            fresh = sum(node in used for node in nodes)
            for column, node in enumerate(nodes[: fresh + 1]):
                if (row, column) < start:
                    continue
                if placement := self._try(what_if, member, (node,), placements):
                    after = (row, column) if rest and rest[0][0] is shape else (0, 0)
                    more = placements | {member.key: placement}
                    if found := self._assign(what_if, rest, sorts, more, needed, after):
                        return found
                    what_if.undo_arrivals(len(placements))
        others = [each for each in rest if each[0] is not shape]
        return self._assign(what_if, others, sorts, placements, needed, (0, 0))

    def _try(
        self, what_if: Overlay, member: Member, within: Collection[str] | None, placed: Placements
    ) -> Placement | None:
        if member.keeps_apart and within is not None:
            within = set(within) - {placed[key].node for key in placed.keys() & self._apart}
        if within is not None and member.nodes is not None and len(within) == 1:
            within = member.nodes.intersection(within)
        self.tries -= 1
        self.placer.effort.spend(PLACING)
        claims = what_if.laid_over(member.claims)
        outcome = self.placer.place(
            member.pod, claims, within=within, explains=False, waiver=self._waiver
        )
        if isinstance(outcome, Placement):
            what_if.arrive(member.key, member.pod, member.claims, outcome)
            return outcome
        if outcome.category == Category.UNDECIDED:
            self.tries -= _UNDECIDED_TRIES
            self.placer.effort.spend(PLACING * _UNDECIDED_TRIES)
        elif outcome.category == Category.QUOTA:
            self.over_quota = self.over_quota or outcome
        return None

    def _hardest_first(self, scope: Scope) -> list[MemberShape]:
        if len(self.shapes) < 2:
            return self.shapes

        def ease(shape: MemberShape) -> tuple[int, int]:
            pod_counter = self.placer.narrowed_counter(shape.demand)
            pod_counter.class_index.refresh()
            seen, within = pod_counter.class_index.seen, _both(scope, shape.nodes)
            states = Counter(
                seen[n].state for n in (seen if within is None else within) if n in seen
            )
            rooms = [(nodes, pod_counter.count(state, 2)) for state, nodes in states.items()]
            return sum(n for n, room in rooms if room), sum(n * room for n, room in rooms)

        return sorted(self.shapes, key=ease)

    def _sorts_of_node(self, scope: Scope) -> list[list[str]]:
        """Nodes that some member fits on, and that no member can tell apart, go together."""
        pod_counters = [(shape, self.placer.narrowed_counter(shape.own)) for shape in self.shapes]
        class_indexes = {
            self.placer.pod_counter(shape.demand).class_index: None for shape in self.shapes
        }
        named = {shape.demand.rules.only_node() for shape in self.shapes}
        for class_index in (
            *class_indexes,
            *(pod_counter.class_index for _, pod_counter in pod_counters),
        ):
            class_index.refresh()
        sorts: dict[object, list[str]] = {}
        counted = {pod_counter.class_index for _, pod_counter in pod_counters}
        for node in sorted({n for each in counted for n in each.seen} if scope is None else scope):
            fits = tuple(
                self.allows(shape, node)
                and node in pod_counter.class_index.seen
                and pod_counter.count(pod_counter.class_index.seen[node].state, 1)
                for shape, pod_counter in pod_counters
            )
            if any(fits):
                states = tuple(class_index.seen[node].state for class_index in class_indexes)
                sorts.setdefault((fits, states, node in named and node), []).append(node)
        return [nodes[: len(self.members)] for nodes in sorts.values()]


def _both(one: Scope, other: Scope) -> Scope:
    return one if other is None else other if one is None else one & other
