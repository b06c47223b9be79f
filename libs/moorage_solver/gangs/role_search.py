"""Places a gang whose roles have minimums or domains of their own.

It goes through the roles, gives each a domain, and places what the role needs there. If that does
not fit beside the earlier roles, all that share its nodes are placed anew together. If they do not
fit either, it goes back to another domain. Like roles take their domains in order, and of like
domains only one is tried.

Rules about other pods can tie roles together. Then a role comes after those that it must be near,
all that has been placed is placed anew with it, and a failure is no proof.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import islice
from typing import NamedTuple

from moorage_schemas.meta import Key
from moorage_solver.effort import COUNTING, VACATING
from moorage_solver.fleet.overlay import Claims, Overlay, overlay
from moorage_solver.gangs import kinship, roles
from moorage_solver.gangs.attempts import Attempts, with_shared_claims
from moorage_solver.gangs.members import (
    MOST_COUNTED,
    GangConstraints,
    Member,
    MemberShape,
    Placements,
    Scope,
    both,
)
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.node_rules import HOSTNAME
from moorage_solver.pods.pod_selectors import PodSelector
from moorage_solver.ranking import neighbour_bars

_Nodes = frozenset[str]


class _Role:
    """One role, where it stands in the order of the search."""

    def __init__(self, terms: GangConstraints, parent: "_Role | None", outline: Hashable) -> None:
        self.terms, self.parent, self.outline = terms, parent, outline
        self.own = terms.members.difference(*(each.members for each in terms.roles))
        self.roles: list[_Role] = []
        self.like: _Role | None = None  # the sibling before it, if they could swap places
        self.run = self  # the first of such siblings
        self.first = self.last = 0  # the steps that give it a domain, and that fill it
        self.run_ends = 0


class _Part(NamedTuple):
    """Members that were placed at once, each with the nodes of its role."""

    members: tuple[Member, ...]
    nodes: _Nodes
    placements: Placements
    claims: dict[Key, Claims]  # of each member, as the earlier parts had allocated them


class _Progress(NamedTuple):
    """A point in the search."""

    step: int
    parts: tuple[_Part, ...]
    domains: Mapping[_Role, tuple[int, _Nodes]]  # of the roles that are taken: its rank, its nodes


class RoleSearch:
    """One search on some nodes, which spends the tries of `attempts`."""

    def __init__(self, attempts: Attempts, shapes: Sequence[MemberShape], scope: Scope) -> None:
        self._attempts, self._placer = attempts, attempts.placer
        self._fleet, self._shapes = attempts.placer.fleet, shapes
        self._shape_of = {each.key: shape for shape in shapes for each in shape.members}
        self._members = {each.key: each for shape in shapes for each in shape.members}
        self._order = {key: at for at, key in enumerate(self._members)}
        self._is_sharing = any(shape.own != shape.demand for shape in shapes)
        self._counts = {each: self._counted(each, scope) for each in {s.own for s in shapes}}
        self._scope = frozenset[str]().union(*self._counts.values())
        self._room = cache(self._room_for)
        self._steps: list[tuple[_Role, Callable[[_Role, _Progress], Iterator[_Progress]]]] = []
        self._candidates: dict[Hashable, list[_Nodes]] = {}
        self._too_much: set[Hashable] = set()  # members with their nodes, that did not fit
        self._keys: set[str] = set()
        self._is_tied = False  # whether where one role's members go bears on other domains
        self._furthest = 0  # of the steps that give a role its domain
        # The last role that the search came to, and how many it had taken before that.
        self.hardest: tuple[GangConstraints, int] | None = None
        self._shown: dict[int, tuple[_Part, Overlay]] = {}  # by the part's identity

    def place(self, terms: GangConstraints) -> Placements | None:
        """Place enough members for feasible terms: with what the roles prefer, or else without."""
        has_wishes = any(role.prefer for role in roles.descendants(terms))
        self._is_tied = self._ties_roles(terms)
        for wishes in (True, False) if has_wishes else (False,):
            self._steps, self._candidates, self._furthest = [], {}, 0
            root = terms._replace(require="", prefer="")
            self._add(_Role(root, None, None), heeds_wishes=wishes)
            with overlay(self._fleet), ExitStack() as stack:
                stack.callback(self._show, ())
                if found := self._search():
                    return {key: each for p in found.parts for key, each in p.placements.items()}
        network = (self._fleet.network_candidates(shape.demand) for shape in self._shapes)
        self._attempts.is_unproven |= self._is_sharing or self._is_tied or any(network)
        return None

    def _ties_roles(self, terms: GangConstraints) -> bool:
        """Tell whether a rule reaches into or out of a role, which domains do not settle."""
        matching: dict[PodSelector, set[Key]] = {}
        for shape in self._shapes:
            for selector in shape.relations.matched_by:
                matching.setdefault(selector, set()).update(each.key for each in shape.members)
        if not matching:
            return False
        role_of = dict.fromkeys(terms.members, 0)
        settled = {HOSTNAME}
        for at, role in enumerate(roles.descendants(terms), 1):
            role_of |= dict.fromkeys(role.members, at)
            settled.add(role.require)
        for shape in self._shapes:
            for selector in kinship.awaited([shape]) | kinship.repelled([shape], settled):
                others = matching.get(selector, set())
                both_sides = others.union(each.key for each in shape.members)
                if others and len({role_of.get(key) for key in both_sides}) > 1:
                    return True
        return False

    def _add(self, role: _Role, *, heeds_wishes: bool) -> None:
        """List the steps of a role: those that are needed and hard to place come first."""
        role.first = len(self._steps)
        self._steps.append((role, self._with_domain))
        self._keys |= {role.terms.require, role.terms.prefer} - {""}
        own = (each if heeds_wishes else each._replace(prefer="") for each in role.terms.roles)
        alike: dict[Hashable, list[_Role]] = {}
        by_need = sorted(own, key=lambda t: (t.is_optional, not t.require, self._replicas(t)))
        for terms in self._leaders_first(by_need, role.own) if self._is_tied else by_need:
            outline = self._outline(terms)
            alike.setdefault(outline, []).append(_Role(terms, role, outline))
        for run in alike.values():
            for at, sibling in enumerate(run):
                sibling.like, sibling.run = run[at - 1] if at else None, run[0]
                role.roles.append(sibling)
                self._add(sibling, heeds_wishes=heeds_wishes)
            run[0].run_ends = len(self._steps)
        role.last = len(self._steps)
        self._steps.append((role, self._filled))

    def _leaders_first(
        self, siblings: list[GangConstraints], others: frozenset[Key]
    ) -> list[GangConstraints]:
        """Order some roles. One may follow another by way of members that have no role."""
        no_role = GangConstraints(members=others)
        ordered = kinship.leaders_first(
            [*siblings, no_role], lambda terms: (self._shape_of[key] for key in terms.members)
        )
        return [each for each in ordered if each is not no_role]

    def _replicas(self, terms: GangConstraints) -> int:
        """Return about how many times a role would fit alone, which is few for a large one."""
        asked = Counter(self._shape_of[key].own for key in terms.members)
        return min(
            (16 * self._room(each, self._scope) // n for each, n in asked.items()), default=0
        )

    def _outline(self, terms: GangConstraints) -> Hashable:
        shapes = Counter(id(self._shape_of[key]) for key in terms.members)
        kinds = Counter[Hashable]()
        for shape in (each for each in self._shapes if id(each) in shapes):
            relations = shape.relations if self._is_tied else kinship.outline(shape.relations)
            kinds[shape.demand, shape.nodes, relations] += shapes[id(shape)]
        inner = frozenset(Counter(map(self._outline, terms.roles)).items())
        bare = terms._replace(name="", members=frozenset(), roles=())
        return bare, frozenset(kinds.items()), inner

    def _search(self) -> _Progress | None:
        stack: list[tuple[int, Iterator[_Progress]]] = [(-1, iter([_Progress(0, (), {})]))]
        furthest: dict[_Role, int] = {}  # since each run of like roles was begun
        while stack and not self._attempts.is_spent:
            step, moves = stack[-1]
            if (progress := next(moves, None)) is None:
                stack.pop()
                role = self._steps[step][0]
                # Each domain has been filled in turn with like roles, so no other way holds more.
                is_run_begun = role.like and step == role.first and not self._is_tied
                if is_run_begun and furthest[role.run] < role.run.run_ends:
                    while stack[-1][0] >= role.run.first:
                        stack.pop()
                continue
            if progress.step == len(self._steps):
                return progress
            self._placer.effort.spend(VACATING + len(progress.domains) // 16)
            role, moves_from = self._steps[progress.step]
            if role.parent and progress.step == role.first > self._furthest:
                self._furthest = progress.step
                self.hardest = role.terms, len(progress.domains) - 1
            for run in furthest:
                furthest[run] = max(furthest[run], progress.step)
            if progress.step == role.run.first and role.run_ends > role.last + 1:
                furthest[role] = progress.step
            stack.append((progress.step, moves_from(role, progress)))
        return None

    def _with_domain(self, role: _Role, progress: _Progress) -> Iterator[_Progress]:
        """Yield the role in each domain that may do, and then the gang without it."""
        domains = progress.domains
        if role.like is None or role.like in domains:
            candidates = self._domains(
                role, domains[role.parent][1] if role.parent else self._scope
            )
            tried = set[Hashable]()
            ranks: Sequence[int] = range(domains[role.like][0] if role.like else 0, len(candidates))
            if self._is_tied and len(ranks) > 1:
                bars = self._barred(role, progress.parts)
                ranks = sorted(ranks, key=lambda at: any(candidates[at] <= each for each in bars))
            for rank in ranks:
                nodes = candidates[rank]
                if not self._may_hold(role, nodes, progress.parts):
                    continue
                if tried and self._looks(nodes, progress.parts) in tried:
                    continue
                yield _Progress(role.first + 1, progress.parts, {**domains, role: (rank, nodes)})
                if rank + 1 < len(candidates):
                    tried.add(self._looks(nodes, progress.parts))
        if role.parent:
            others = (r for r in role.parent.roles if r in domains or r.first > role.first)
            left = sum(not each.terms.is_optional for each in others)
            if left >= role.parent.terms.roles_needed:
                yield progress._replace(step=role.last + 1)

    def _barred(self, role: _Role, parts: Sequence[_Part]) -> list[set[str]]:
        """Return for each of a role's shapes the nodes that it could have only if others moved."""
        self._show(parts)
        shapes = {id(self._shape_of[key]): self._shape_of[key] for key in role.terms.members}
        self._placer.effort.spend(COUNTING * len(shapes) * len(self._scope))
        bars = (neighbour_bars.bars(self._fleet, each.members[0].pod) for each in shapes.values())
        return list(map(neighbour_bars.barred, bars))

    def _filled(self, role: _Role, progress: _Progress) -> Iterator[_Progress]:
        """Yield the gang with as many of the role's members placed as it needs, if they fit."""
        onward, parts = progress._replace(step=role.last + 1), progress.parts
        placed = {key for part in parts for key in part.placements if key in role.terms.members}
        if (needed := role.terms.needed - len(placed)) <= 0:
            yield onward
            return
        members = [each for each in self._at_hand(role, progress) if each.key not in placed]
        if len(members) < needed:
            return
        if len(members) > needed and role.parent:
            # Which of unlike members make up a role's minimum is not gone back on.
            unlike = {(id(self._shape_of[each.key]), each.nodes) for each in members}
            self._attempts.is_unproven |= len(unlike) > 1
        nodes = progress.domains[role][1]
        apart, near, wider = self._divided(parts, nodes)
        earlier = [each._replace(is_required=True) for part in near for each in part.members]
        kinds = Counter(
            (id(self._shape_of[m.key]), m.nodes, m.is_required) for m in earlier + members
        )
        if (load := (needed, frozenset(kinds.items()))) in self._too_much:
            return
        if part := self._placed(members, needed, nodes, parts):
            yield onward._replace(parts=(*parts, part))
        elif leaders := self._leaders(role, progress):
            required = [each._replace(is_required=True) for each in earlier + members[:needed]]
            if part := self._placed(required + leaders, len(required), wider, apart):
                yield onward._replace(parts=(*apart, part))
        elif near and (
            part := self._placed(earlier + members, len(earlier) + needed, wider, apart)
        ):
            yield onward._replace(parts=(*apart, part))
        elif not any(shape.relations.matched_by for shape in self._shapes):
            self._too_much.add(load)

    def _leaders(self, role: _Role, progress: _Progress) -> list[Member]:
        """Return the members outside a role that are yet to be placed, and that others wait for."""
        if not self._is_tied:
            return []
        awaited = kinship.awaited(self._shapes)
        taken = role.terms.members.union(*(part.placements for part in progress.parts))
        return [
            each
            for each in self._at_hand(self._steps[0][0], progress)
            if each.key not in taken and awaited & self._shape_of[each.key].relations.matched_by
        ]

    def _at_hand(self, role: _Role, progress: _Progress) -> Iterator[Member]:
        if role in progress.domains:
            nodes = progress.domains[role][1]
            for key in sorted(role.own, key=self._order.__getitem__):
                yield self._members[key]._replace(nodes=both(self._members[key].nodes, nodes))
            for inner in role.roles:
                yield from self._at_hand(inner, progress)

    def _divided(
        self, parts: Sequence[_Part], nodes: _Nodes
    ) -> tuple[list[_Part], list[_Part], _Nodes]:
        """Return the parts that have nothing to do with some nodes, the rest, and their nodes."""
        if self._is_sharing or self._is_tied:
            return [], list(parts), self._scope
        apart, near = list(parts), list[_Part]()
        while more := [each for each in apart if not each.nodes.isdisjoint(nodes)]:
            apart = [each for each in apart if each.nodes.isdisjoint(nodes)]
            near, nodes = near + more, nodes.union(*(each.nodes for each in more))
        return apart, near, nodes

    def _placed(
        self, members: Sequence[Member], needed: int, nodes: _Nodes, beside: Sequence[_Part]
    ) -> _Part | None:
        self._show(beside)
        current = members
        for _, what_if in self._shown.values() if self._is_sharing else ():
            current = [with_shared_claims(each, what_if) for each in current]
        if (placements := self._attempts.place_others(current, nodes, needed)) is None:
            return None
        # Those beyond the minimum come once every role has what it needs.
        required = {each.key for each in members if each.is_required}
        last = max((at for at, key in enumerate(placements) if key in required), default=0)
        kept = dict(islice(placements.items(), max(needed, last + 1)))
        claims = {each.key: each.claims for each in current}
        return _Part(tuple(each for each in members if each.key in kept), nodes, kept, claims)

    def _show(self, parts: Sequence[_Part]) -> None:
        """Suppose just these parts. Each has an overlay of its own, so that it can go alone."""
        wanted = set(map(id, parts))
        for each in [each for each in reversed(self._shown) if each not in wanted]:
            self._shown.pop(each)[1].undo()
        for part in (each for each in parts if id(each) not in self._shown):
            self._placer.effort.spend(VACATING * len(part.placements))
            self._shown[id(part)] = part, (what_if := Overlay(self._fleet, frozenset()))
            for key, placement in part.placements.items():
                what_if.arrive(key, self._members[key].pod, part.claims[key], placement)

    def _domains(self, role: _Role, within: _Nodes) -> list[_Nodes]:
        """Return the domains that a role might take: those it prefers, and the smallest, first."""
        if (known := (role.outline, within)) not in self._candidates:
            require, prefer = role.terms.require, role.terms.prefer
            found = self._by_size(role, within, require, prefer) if prefer else []
            found += self._by_size(role, within, require) if require else [within]
            self._candidates[known] = found
        return self._candidates[known]

    def _by_size(self, role: _Role, within: _Nodes, *keys: str) -> list[_Nodes]:
        domains, keys = self._fleet.domains, tuple(filter(None, keys))
        self._placer.effort.spend(COUNTING * len(within))

        def values(node: str) -> tuple[str | None, ...]:
            return tuple([domains.value(node, key) for key in keys])

        taken = {each for each in map(values, role.terms.beside) if None not in each}
        found: dict[tuple[str | None, ...], list[str]] = {}
        for node in within:
            if None not in (own := values(node)) and taken <= {own}:
                found.setdefault(own, []).append(node)
        demands = {self._shape_of[key].own for key in role.terms.members}
        scopes = (frozenset(names) for _, names in sorted(found.items()))
        return sorted(scopes, key=lambda each: sum(self._room(d, each) for d in demands))

    def _may_hold(self, role: _Role, nodes: _Nodes, parts: Sequence[_Part]) -> bool:
        """Tell by counting whether a role may fit beside the parts that have the same nodes."""
        members = (each for part in parts if part.nodes == nodes for each in part.members)
        there = Counter(self._shape_of[each.key].own for each in members)
        asked = Counter(self._shape_of[key].own for key in role.terms.members)
        fit = (min(n, self._room(demand, nodes) - there[demand]) for demand, n in asked.items())
        return sum(fit) >= role.terms.needed

    def _looks(self, nodes: _Nodes, parts: Sequence[_Part]) -> Hashable:
        """Return what is equal for domains that no role could tell apart."""
        if not nodes or any(s.nodes is not None or s.relations.matched_by for s in self._shapes):
            return nodes
        self._show(parts)
        self._placer.effort.spend(COUNTING * len(self._shapes) * len(nodes))
        indexes = {self._placer.pod_counter(shape.demand).class_index for shape in self._shapes}
        domains, looks = self._fleet.domains, Counter[Hashable]()
        for class_index in indexes:
            class_index.refresh()
        # A label whose domain is these very nodes sets them apart from no others.
        around = {key: domains.around([min(nodes)], key) for key in sorted(self._keys)}
        keys = [key for key, others in around.items() if others & self._scope != nodes]
        closed = [kinship.closed_nodes(self._fleet, each, self._shapes) for each in self._shapes]
        for node in nodes:
            states = frozenset((each, each.seen[node].state) for each in indexes)
            values = tuple([domains.value(node, key) for key in keys])
            looks[states, values, tuple([node in each for each in closed])] += 1
        members = (each for part in parts if part.nodes == nodes for each in part.members)
        return frozenset(looks.items()), tuple([id(self._shape_of[m.key]) for m in members])

    def _counted(self, demand: Demand, scope: Scope) -> dict[str, int]:
        """Return how many pods of a demand each node would hold before any member has come."""
        counter, most = self._placer.narrowed_counter(demand), len(self._members)
        counter.class_index.refresh()
        seen, only = counter.class_index.seen, demand.rules.only_node()
        nodes = both(scope, frozenset([only]) if only else None)
        counts = (
            (node, counter.count(seen[node].state, min(most, MOST_COUNTED)))
            for node in (seen if nodes is None else seen.keys() & nodes)
        )
        return {node: most if count == MOST_COUNTED else count for node, count in counts if count}

    def _room_for(self, demand: Demand, nodes: _Nodes) -> int:
        counts = self._counts[demand]
        return sum(counts.get(node, 0) for node in nodes)
