"""The ways in which a gang's members are tried on some nodes, the cheapest first.

1. One after another, each as the policy would place it alone. That nearly always does.
2. By counts: which node takes how many of each shape. Members that share a node then have their
   devices chosen together, if one after another they would stand in each other's way.
3. Counts do not see what members on different nodes take from each other. So the claims that they
   share are tried in each way, and a small gang in every assignment to nodes.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice, permutations

from moorage_solver.categories import Category
from moorage_solver.effort import PLACING
from moorage_solver.fleet.overlay import Overlay, overlay
from moorage_solver.gangs import choices, kinship
from moorage_solver.gangs.covering import Failure, Load, cover
from moorage_solver.gangs.loads import NodeLoads, fullest
from moorage_solver.gangs.members import Member, MemberShape, Placements, Scope, both, shapes_of
from moorage_solver.placer.placer import Placer, Waiver
from moorage_solver.pods.node_rules import HOSTNAME
from moorage_solver.pods.placement import Placement, Unplaced

_SPARE_TRIES = 2_000  # placements, beyond a few for each member
_UNDECIDED_TRIES = 250  # what one that ran out of steps counts as
_MOST_SHAPES = 8  # that are searched by counts
_MOST_COVERS = 12  # each after some loads were struck out
_MOST_ORDERS = 6
_SMALL_GANG = 24


class Attempts:
    """Places members of some shapes, within a budget of tries that all its calls share."""

    def __init__(self, placer: Placer, shapes: Sequence[MemberShape], waiver: Waiver) -> None:
        self.placer, self._fleet, self._waiver = placer, placer.fleet, waiver
        self._shapes = shapes
        self._members = [member for shape in shapes for member in shape.members]
        self._required = {each.key for each in self._members if each.is_required}
        self.tries = _SPARE_TRIES + 8 * len(self._members)
        self.over_quota: Unplaced | None = None  # once an attempt has been cut short by one
        self.is_unproven = False  # whether any failure so far may have been for want of trying

    @property
    def is_spent(self) -> bool:
        """Whether its tries or the decision's steps have run out."""
        return self.tries <= 0 or self.placer.effort.is_spent

    def place(self, scope: Scope, needed: int) -> Placements | None:
        """Place at least so many members on these nodes, under whatever overlay is open."""
        with overlay(self._fleet) as what_if:
            for placements in self._attempts(what_if, scope, needed):
                if len(placements) >= needed and self._required <= placements.keys():
                    return placements
                what_if.undo_arrivals()
                if self.is_spent:
                    break
        return None

    def place_others(
        self, members: Sequence[Member], scope: Scope, needed: int
    ) -> Placements | None:
        """Do as `place` for other members than its own, out of the same tries."""
        shapes = shapes_of(self.placer, members, self._waiver)[0]
        attempts = Attempts(self.placer, shapes, self._waiver)
        attempts.tries = self.tries
        placements = attempts.place(scope, needed) if len(attempts._members) >= needed else None
        self.tries, self.over_quota = attempts.tries, self.over_quota or attempts.over_quota
        self.is_unproven |= attempts.is_unproven
        return placements

    def is_ruled_out(self, scope: Scope, needed: int) -> bool:
        """Tell whether counts prove that so many members do not fit on these nodes."""
        return len(self._shapes) <= _MOST_SHAPES and self._plan(scope, needed) is Failure.IMPOSSIBLE

    def in_turn(self, what_if: Overlay, scope: Scope) -> Placements:
        """Place the members one after another, as many as go, the hardest shape first."""
        return self._in_turn(what_if, self._hardest_first(scope), scope, {})

    def _attempts(self, what_if: Overlay, scope: Scope, needed: int) -> Iterator[Placements]:
        """Yield placements, each of which is undone before the next. It ends early at a proof."""
        shapes = self._hardest_first(scope)
        yield self._in_turn(what_if, shapes, scope, {})
        if len(self._members) == 1:
            return
        sharing = next((shape for shape in shapes if shape.own != shape.demand), None)
        is_counted = len(shapes) <= _MOST_SHAPES and not self.over_quota
        plan = self._plan(scope, needed) if is_counted else Failure.UNDECIDED
        if plan is Failure.IMPOSSIBLE and not self._loads.has_struck:
            return
        self.is_unproven |= kinship.order_matters(self._fleet, shapes, scope)
        if kinship.is_settled_in_turn(self._fleet, shapes):
            return
        if sharing and not self.over_quota:
            yield self._by_shared_claims(what_if, sharing, scope, needed)
            return
        for _ in range(_MOST_COVERS):
            if isinstance(plan, Failure):
                break
            yield self._in_turn(what_if, shapes, scope, self._as_planned(what_if, shapes, plan))
            plan = self._plan(scope, needed)
        for order in islice(permutations(shapes), 1, _MOST_ORDERS):
            yield self._in_turn(what_if, order, scope, {})
        if len(self._members) > _SMALL_GANG:
            self.is_unproven |= any(s.nodes is None or len(s.nodes) > 1 for s in shapes)
            return
        queue = [(shape, member) for shape in shapes for member in shape.members]
        if placements := self._assign(what_if, queue, self._sorts(scope), {}, needed, (0, 0)):
            yield self._in_turn(what_if, shapes, scope, placements)

    @cached_property
    def _counted(self) -> list[MemberShape]:
        """The shapes in the order of a load, whose last count is the cheapest to search."""
        return sorted(self._shapes, key=lambda shape: len(shape.members))

    @cached_property
    def _loads(self) -> NodeLoads:
        return NodeLoads(self.placer, self._counted)

    def _plan(self, scope: Scope, needed: int) -> dict[str, Load] | Failure:
        """Return which node takes how many members of each shape."""
        self._loads.survey(scope)
        if self._loads.lack_resources(needed):
            return Failure.IMPOSSIBLE
        everyone, effort = tuple(len(s.members) for s in self._counted), self._loads.effort
        spare, loads = sum(everyone) - needed, self._loads.listed()
        # Those beyond the minimum may be left out, as if one more node took any of them.
        most = tuple(0 if s.members[0].is_required else len(s.members) for s in self._counted)
        nowhere = [fullest(most, lambda load: sum(load) <= spare, effort)] if spare > 0 else []
        if loads is None or effort.is_spent:
            return Failure.UNDECIDED
        chosen = cover(everyone, [*loads.values(), *nowhere], self.placer.effort)
        if isinstance(chosen, Failure):
            return chosen
        return {node: load for node, load in zip(loads, chosen, strict=False) if any(load)}

    def _as_planned(
        self, what_if: Overlay, shapes: Sequence[MemberShape], plan: dict[str, Load]
    ) -> Placements:
        """Fill the nodes that hold what they promised, and strike out the loads of the others."""
        placements: Placements = {}
        queues = {id(shape): iter(shape.members) for shape in shapes}
        leads = [not kinship.follows(shape) for shape in self._counted]
        for node, load in sorted(plan.items(), key=lambda each: not any(compress(each[1], leads))):
            counts = dict(zip(map(id, self._counted), load, strict=True))
            members = [m for s in shapes for m in islice(queues[id(s)], counts[id(s)])]
            placed = self._on_one_node(what_if, members, node, placements)
            if placed is None:
                self._loads.strike(node, load)
            placements |= placed or {}
        return placements

    def _on_one_node(
        self, what_if: Overlay, members: Sequence[Member], node: str, earlier: Placements
    ) -> Placements | None:
        placed: Placements = {}
        for member in members:
            if (placement := self._try(what_if, member, (node,))) is None:
                break
            placed[member.key] = choices.as_chosen(placement)
        else:
            return placed
        what_if.undo_arrivals(len(earlier))
        self._charge(len(members))
        together = choices.together(self.placer, what_if, members, node, self._waiver)
        if together is None:
            what_if.undo_arrivals(len(earlier))
        return together

    def _by_shared_claims(
        self, what_if: Overlay, shape: MemberShape, scope: Scope, needed: int
    ) -> Placements:
        """Allocate one member's claims in each way, and search anew for the others."""
        first = shape.members[0]
        others = [each for each in self._members if each is not first]
        for node, *_ in self._sorts(scope):
            for placement in self._each_way(what_if, first, node):
                rest = [with_shared_claims(each, what_if) for each in others]
                if (placements := self.place_others(rest, scope, needed - 1)) is not None:
                    return {first.key: placement} | placements
        if len(others) < needed or first.is_required or self.is_spent:
            return {}
        # A gang that can spare members may be better off without all of this shape.
        rest = [each for other in self._shapes if other is not shape for each in other.members]
        return self.place_others(rest, scope, needed) or {}

    def _each_way(self, what_if: Overlay, member: Member, node: str) -> Iterator[Placement]:
        """Suppose each of a member's placements on a node in turn, until the next is asked for."""
        if member.nodes is not None and node not in member.nodes:
            return
        kept, claims = what_if.arrivals, what_if.laid_over(member.claims)
        self._charge(1)
        for placement in choices.each_way(self.placer, member.pod, claims, node, self._waiver):
            what_if.arrive(member.key, member.pod, member.claims, placement)
            yield placement
            what_if.undo_arrivals(kept)
            self._charge(1)
            if self.is_spent:
                return

    def _in_turn(
        self, what_if: Overlay, shapes: Iterable[MemberShape], scope: Scope, placements: Placements
    ) -> Placements:
        for shape in shapes:
            within = both(scope, shape.members[0].nodes)
            for member in (each for each in shape.members if each.key not in placements):
                if (placement := self._try(what_if, member, within)) is None:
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
        """Try each assignment of the queued members to nodes, and return the first that fits.

        Members of a shape take nodes in order. Of like nodes only one unused is tried.
        """
        if len(placements) >= needed and self._required <= placements.keys():
            return placements
        if not queue or len(placements) + len(queue) < needed or self.is_spent:
            return None
        (shape, member), rest = queue[0], queue[1:]
        used = {each.node for each in placements.values()}
        for row, nodes in enumerate(sorts):
            fresh = sum(node in used for node in nodes)
            for column, node in enumerate(nodes[: fresh + 1]):
                if (row, column) < start:
                    continue
                for placement in self._each_way(what_if, member, node):
                    after = (row, column) if rest and rest[0][0] is shape else (0, 0)
                    more = placements | {member.key: placement}
                    if found := self._assign(what_if, rest, sorts, more, needed, after):
                        return found
        if member.is_required:
            return None
        others = [each for each in rest if each[0] is not shape]
        return self._assign(what_if, others, sorts, placements, needed, (0, 0))

    def _try(
        self, what_if: Overlay, member: Member, within: Collection[str] | None
    ) -> Placement | None:
        if within is not None and member.nodes is not None and len(within) == 1:
            within = member.nodes.intersection(within)
        self._charge(1)
        claims = what_if.laid_over(member.claims)
        outcome = self.placer.place(
            member.pod, claims, within=within, explains=False, waiver=self._waiver
        )
        if isinstance(outcome, Placement):
            what_if.arrive(member.key, member.pod, member.claims, outcome)
            return outcome
        if outcome.category == Category.UNDECIDED:
            self._charge(_UNDECIDED_TRIES)
        elif outcome.category == Category.QUOTA:
            self.over_quota = self.over_quota or outcome
        return None

    def _charge(self, tries: int) -> None:
        self.tries -= tries
        self.placer.effort.spend(PLACING * tries)

    def _hardest_first(self, scope: Scope) -> list[MemberShape]:
        if len(self._shapes) < 2:
            return list(self._shapes)

        def ease(shape: MemberShape) -> tuple[int, int]:
            pod_counter = self.placer.narrowed_counter(shape.demand)
            pod_counter.class_index.refresh()
            seen, within = pod_counter.class_index.seen, both(scope, shape.nodes)
            states = Counter(
                seen[n].state for n in (seen if within is None else within) if n in seen
            )
            rooms = [(nodes, pod_counter.count(state, 2)) for state, nodes in states.items()]
            return sum(n for n, room in rooms if room), sum(n * room for n, room in rooms)

        by_ease = sorted(
            self._shapes, key=lambda s: (kinship.follows(s), not s.members[0].is_required, ease(s))
        )
        return kinship.leaders_first(by_ease, lambda shape: [shape])

    def _sorts(self, scope: Scope) -> list[list[str]]:
        """Return the nodes that some member fits on, in groups that no member can tell apart."""
        pod_counters = [(shape, self.placer.narrowed_counter(shape.own)) for shape in self._shapes]
        class_indexes = {
            self.placer.pod_counter(shape.demand).class_index: None for shape in self._shapes
        }
        named = {shape.demand.rules.only_node() for shape in self._shapes}
        for class_index in (
            *class_indexes,
            *(pod_counter.class_index for _, pod_counter in pod_counters),
        ):
            class_index.refresh()
        closed = {id(s): kinship.closed_nodes(self._fleet, s, self._shapes) for s in self._shapes}
        keys, sorts = kinship.keys_between(self._shapes), dict[object, list[str]]()
        counted = {pod_counter.class_index for _, pod_counter in pod_counters}
        for node in sorted({n for each in counted for n in each.seen} if scope is None else scope):
            fits = tuple(
                shape.allows(node)
                and node not in closed[id(shape)]
                and node in pod_counter.class_index.seen
                and pod_counter.count(pod_counter.class_index.seen[node].state, 1)
                for shape, pod_counter in pod_counters
            )
            if any(fits):
                states = tuple(class_index.seen[node].state for class_index in class_indexes)
                values = (self._fleet.domains.value(node, key) for key in keys)
                domains = (
                    bool(v) if k == HOSTNAME else v for k, v in zip(keys, values, strict=True)
                )
                sorts.setdefault((fits, states, node in named and node, *domains), []).append(node)
        return [nodes[: len(self._members)] for nodes in sorts.values()]


def with_shared_claims(member: Member, what_if: Overlay) -> Member:
    """Return a member with those of its claims allocated that an earlier one shares."""
    claims = dict(zip(member.claims, what_if.laid_over(member.claims), strict=True))
    return member._replace(claims=claims)
