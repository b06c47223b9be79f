"""Places several pods at once, all or none, within the smallest domain that fits."""

from collections.abc import Iterable, Iterator, Sequence

from moorage_solver.effort import COUNTING, VACATING
from moorage_solver.fleet.evictable import NOBODY, Evictable
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs import kinship, roles
from moorage_solver.gangs.attempts import Attempts
from moorage_solver.gangs.members import (
    MOST_COUNTED,
    Domain,
    GangConstraints,
    GangPlacement,
    Member,
    MemberShape,
    Placements,
    Scope,
    both,
    shapes_of,
)
from moorage_solver.gangs.role_search import RoleSearch
from moorage_solver.placer.placer import NO_WAIVER, Placer, Waiver
from moorage_solver.pods.node_rules import HOSTNAME
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.capacity import CapacityIndex

_MOST_TIERS = 4  # priorities among its members that get a try of their own
_SMALL_DOMAIN = 8  # nodes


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
        self.placer, self.fleet, self._asked = placer, placer.fleet, constraints
        self.members, self.waiver = members, waiver
        # `blocked` are the members that no node could help.
        self.shapes, self.blocked = shapes_of(placer, members, waiver)
        terms = roles.feasible(constraints, {m.key for s in self.shapes for m in s.members})
        self.has_enough = terms is not None  # members, for the gang and for its roles
        if terms and len(terms.members) < len(members) - len(self.blocked):
            self.members = [each for each in members if each.key in terms.members]
            self.shapes = shapes_of(placer, self.members, waiver)[0]
        terms = terms and roles.tightened(terms, 0)
        for clique, key in kinship.cliques(self.fleet, self.shapes) if len(members) > 1 else ():
            terms = terms and roles.confined(terms, clique, key)
        self.constraints = roles.tightened(terms, 0) if terms else constraints
        # The members' own allocated claims, which no eviction frees.
        self.kept = frozenset(
            filter(self.fleet.is_allocated, (k for m in members for k in m.claims))
        )
        # The role that last found no room, and how many had been given theirs before it.
        self.hardest_role: tuple[GangConstraints, int] | None = None
        self._attempts = Attempts(placer, self.shapes, waiver)
        self._pinned = sum(placer.is_pinned(shape.own) for shape in self.shapes)

    @property
    def is_spent(self) -> bool:
        """Whether its tries or the decision's steps have run out."""
        return self._attempts.is_spent

    @property
    def is_undecided(self) -> bool:
        """Whether a failure proves nothing."""
        return self.is_spent or self._attempts.is_unproven

    @property
    def over_quota(self) -> Unplaced | None:
        """Why a quota cut an attempt short, if one did."""
        return self._attempts.over_quota

    def indexes(self, evictable: Evictable = NOBODY) -> list[CapacityIndex] | None:
        """Return how many of each shape each node would hold, unless that cannot be afforded."""
        nodes = 0 if evictable == NOBODY else min(len(self.fleet.nodes), self._reach(None))
        if not self.placer.effort.spend(COUNTING * self._reach(None) + VACATING * nodes):
            return None
        return [self.placer.capacity_index(shape.own, evictable) for shape in self.shapes]

    def count_within(self, scope: Scope) -> bool:
        """Charge for counting every shape on some nodes. Tell whether that can be afforded."""
        return self.placer.effort.spend(COUNTING * self._reach(scope))

    def anew(self, members: Sequence[Member] | None = None, waiver: Waiver | None = None) -> "Gang":
        """Return a fresh attempt on the same constraints, for these members or for all."""
        return Gang(self.placer, members or self.members, self._asked, waiver or self.waiver)

    def tiers(self) -> "Iterator[Gang]":
        """Yield the most urgent members that would be enough by themselves, then more, then all."""
        ranks = {priority_of(each.pod) for each in self.members[self.constraints.needed - 1 :]}
        for rank in sorted(ranks, reverse=True)[:-1][:_MOST_TIERS]:
            urgent = [each for each in self.members if priority_of(each.pod) >= rank]
            yield self.anew(urgent)
        yield self

    def place(self, within: Scope = None) -> GangPlacement | None:
        """Place all members if they fit in one domain, and otherwise as many as are needed."""
        if not self.has_enough or (indexes := self.indexes()) is None:
            return None
        everyone = sum(len(shape.members) for shape in self.shapes)
        terms = self.constraints, *roles.descendants(self.constraints)
        has_domains = any(each.require or each.prefer for each in terms)
        counts = {everyone, self.constraints.needed} if has_domains else {self.constraints.needed}
        for domains in self._choices(indexes):
            for needed in sorted((n for n in counts if n >= self.constraints.needed), reverse=True):
                for domain in domains:
                    if not self.may_fit(indexes, scope := both(domain.nodes, within), needed):
                        continue
                    if placements := self.place_within(scope, needed):
                        return GangPlacement(placements, domain.labels)
                    if self.placer.effort.is_spent:
                        return None
        return None

    def place_within(self, scope: Scope, needed: int) -> Placements | None:
        """Place at least so many members on these nodes, under whatever overlay is open."""
        if not self.has_enough:
            return None
        terms = roles.tightened(self.constraints, needed)
        if (len(self.shapes) > 1 or terms.roles) and not self.count_within(scope):
            return None
        if not terms.roles:
            return self._attempts.place(scope, needed)
        if len(self.shapes) > 1 and self._attempts.is_ruled_out(scope, needed):
            return None
        search = RoleSearch(self._attempts, self.shapes, scope)
        placements = search.place(terms)
        self.hardest_role = search.hardest
        return placements

    def may_fit(self, indexes: Sequence[CapacityIndex], scope: Scope, needed: int) -> bool:
        """Tell by counting whether so many may fit, which is quick and errs towards yes."""
        for shape, index in zip(self.shapes, indexes, strict=True):
            wanted = min(needed, len(shape.members))
            nodes = both(scope, shape.nodes)
            for node in list(index.open) if nodes is None else nodes:
                if wanted <= 0:
                    break
                count = min(wanted, self.most(shape, index.count(node, min(wanted, MOST_COUNTED))))
                wanted, needed = wanted - count, needed - count
        return needed <= 0

    def most(self, shape: MemberShape, counted: int) -> int:
        """Return how many members of a shape a node may hold, given that counting stops early."""
        relations, is_named = shape.relations, None not in self.fleet.domains.of(HOSTNAME)
        if any(relations.rules) and kinship.exclude_each_other(
            relations, relations, has_host_name=is_named
        ):
            return min(1, counted)
        return len(self.members) if counted >= MOST_COUNTED else counted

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
            scope = frozenset(self.fleet.domains.of(key)[value])
        with overlay(self.fleet) as what_if:
            placements = self._attempts.in_turn(what_if, scope)
            members = (each for shape in self.shapes for each in shape.members)
            member = next((each for each in members if each.key not in placements), None)
            if member is None:
                return len(placements), domain, None, None
            within = both(scope, member.nodes)
            why = self.placer.place(member.pod, what_if.laid_over(member.claims), within=within)
            return len(placements), domain, member, why if isinstance(why, Unplaced) else None

    def _reach(self, scope: Scope) -> int:
        """Return how many pairs of a shape and a node a count is charged for.

        Which nodes a domain lists depends on caches, so every domain counts as a small one.
        """
        nodes = len(self.fleet.nodes) if scope is None else _SMALL_DOMAIN
        return self._pinned + (len(self.shapes) - self._pinned) * nodes

    def _values(self, node: str, keys: tuple[str, ...]) -> tuple[str | None, ...]:
        return tuple([self.fleet.domains.value(node, key) for key in keys])

    def _choices(self, indexes: Sequence[CapacityIndex]) -> Iterator[list[Domain]]:
        """Yield lists of domains: those that the gang prefers, then those that it would accept."""
        require, prefer = self.constraints.require, self.constraints.prefer
        if prefer:
            preferred = self._by_size(indexes, self.domains(indexes, require, prefer))
            yield preferred
        required = self._by_size(indexes, self.domains(indexes, require))
        if prefer:
            yield [each for domain in required for each in self._fewest(indexes, domain, preferred)]
        yield required

    def _by_size(self, indexes: Sequence[CapacityIndex], domains: list[Domain]) -> list[Domain]:
        """Sort domains by their usable nodes' free devices, then CPUs, then number, least first."""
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
        """Yield as one domain the fewest preferred ones within `outer` that may hold everyone."""
        nodes: frozenset[str] = frozenset()
        for inner in reversed(preferred):
            if set(outer.labels) <= set(inner.labels):
                nodes |= inner.nodes or frozenset()
                if self.may_fit(indexes, nodes, len(self.members)):
                    yield Domain(outer.labels, nodes)
                    return
