"""Seats several pods at once, all or none, within the smallest domain that fits.

Members are seated one after another, each as the policy would seat it alone, the kind with the
fewest nodes first. Where they are all alike that is all there is to try. Otherwise other orders
are tried, then each sort of node for a claim that they share, and for a small gang every
assignment to nodes. A member's devices are never chosen again for a later member's sake.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

from moorage_schemas._core import Pod
from moorage_schemas._meta import Key
from moorage_solver.demand import Demand
from moorage_solver.misses import Category
from moorage_solver.placement import Placement, Unplaced
from moorage_solver.placer import Placer
from moorage_solver.survey import NOBODY, Survey
from moorage_solver.tenants import priority_of
from moorage_solver.trial import Claims, Trial, trial

_SPARE_TRIES = 2_000  # placements, beyond a few for each member
_UNDECIDED_TRIES = 250  # what one that ran out of steps counts as
_MOST_ORDERS = 6
_MOST_TIERS = 4  # priorities among its members that get a try of their own
_SMALL_GANG = 24
MOST_COUNTED = 256  # members on one node

Scope = frozenset[str] | None  # nodes; None is all of them
Seats = dict[Key, Placement]  # in the order in which shared claims were allocated


class Member(NamedTuple):
    key: Key
    pod: Pod
    claims: Claims
    nodes: Scope = None  # that it may use


class Terms(NamedTuple):
    needed: int = 1  # of these members
    require: str = ""  # the key of a node label
    prefer: str = ""
    beside: tuple[str, ...] = ()  # the nodes of members that are placed already


class Domain(NamedTuple):
    labels: tuple[tuple[str, str], ...]
    nodes: Scope


class Seating(NamedTuple):
    seats: Seats
    labels: tuple[tuple[str, str], ...] = ()  # that were asked for, and all its nodes share


class Kind(NamedTuple):
    """Members that can stand in for each other."""

    members: list[Member]
    demand: Demand
    own: Demand  # without the claims that members share


class Gang:
    """One attempt at seating members, given most urgent first. It ends with the next change."""

    def __init__(self, placer: Placer, members: Sequence[Member], terms: Terms) -> None:
        self.placer, self.fleet, self.terms = placer, placer.fleet, terms
        self.members = members
        self.blocked: dict[Key, Unplaced] = {}  # members that no node could help
        self.over_quota: Unplaced | None = None  # once a seating has been cut short by one
        self.tries = _SPARE_TRIES + 8 * len(members)
        users = Counter(key for each in members for key in each.claims)
        self.kept = frozenset(key for key in users if key in self.fleet.claims)
        self._shared = {key for key, count in users.items() if count > 1} - self.kept
        self.kinds = self._kinds()

    @property
    def is_undecided(self) -> bool:
        return self.tries <= 0

    def tiers(self) -> "Iterator[Gang]":
        """The most urgent members that would be enough by themselves, then more, then all."""
        ranks = {priority_of(each.pod) for each in self.members[self.terms.needed - 1 :]}
        for rank in sorted(ranks, reverse=True)[:-1][:_MOST_TIERS]:
            urgent = [each for each in self.members if priority_of(each.pod) >= rank]
            yield Gang(self.placer, urgent, self.terms)
        yield self

    def seat(self, within: Scope = None) -> Seating | None:
        """All members if they fit in one domain, and otherwise as many as are needed."""
        surveys = [self.placer.survey(kind.own, NOBODY) for kind in self.kinds]
        everyone = sum(len(kind.members) for kind in self.kinds)
        keys = self.terms.require, self.terms.prefer
        counts = {everyone, self.terms.needed} if any(keys) else {self.terms.needed}
        for domains in self._choices(surveys):
            for needed in sorted((n for n in counts if n >= self.terms.needed), reverse=True):
                for domain in domains:
                    if not self.may_hold(surveys, scope := _both(domain.nodes, within), needed):
                        continue
                    if seats := self.seat_within(scope, needed):
                        return Seating(seats, domain.labels)
        return None

    def seat_within(self, scope: Scope, needed: int) -> Seats | None:
        """As the fleet stands, in a trial or not."""
        with trial(self.fleet) as tried:
            for seats in self._attempts(tried, scope, needed):
                if len(seats) >= needed:
                    return seats
                tried.undo_arrivals()
                if self.is_undecided:
                    break
        return None

    def may_hold(self, surveys: Sequence[Survey], scope: Scope, needed: int) -> bool:
        """By counting, which is quick and errs towards yes."""
        for kind, survey in zip(self.kinds, surveys, strict=True):
            wanted = min(needed, len(kind.members))
            for node in list(survey.open) if scope is None else scope:
                if wanted <= 0:
                    break
                if self.allows(kind, node):
                    count = min(wanted, self.most(survey.room(node, min(wanted, MOST_COUNTED))))
                    wanted, needed = wanted - count, needed - count
        return needed <= 0

    def most(self, counted: int) -> int:
        return len(self.members) if counted >= MOST_COUNTED else counted

    def allows(self, kind: Kind, node: str) -> bool:
        return (nodes := kind.members[0].nodes) is None or node in nodes

    def domains(self, surveys: Iterable[Survey], *keys: str) -> list[Domain]:
        """Each set of values of these labels, with its nodes that the surveys leave open."""
        keys = tuple(dict.fromkeys(filter(None, keys)))
        if not keys:
            return [Domain((), None)]
        found: dict[tuple[str | None, ...], set[str]] = {}
        for node in {node for survey in surveys for node in survey.open}:
            found.setdefault(self._values(node, keys), set()).add(node)
        taken = {self._values(node, keys) for node in self.terms.beside}
        taken = {values for values in taken if None not in values} or taken
        return [
            Domain(tuple(zip(keys, map(str, values), strict=True)), frozenset(nodes))
            for values, nodes in sorted(item for item in found.items() if None not in item[0])
            if taken <= {values}
        ]

    def nearest(self) -> tuple[int, Domain | None, Member | None, Unplaced | None]:
        """For an explanation: how many fit in the roomiest domain, and why the next does not."""
        surveys = [self.placer.survey(kind.own, NOBODY) for kind in self.kinds]
        domains = self._by_size(surveys, self.domains(surveys, self.terms.require))
        domain = domains[-1] if domains else None
        scope = domain.nodes if domain else None
        if domain and domain.labels:  # with its full nodes, since they are the cause
            [(key, value)] = domain.labels
            machines = self.fleet.machines.values()
            scope = frozenset(each.name for each in machines if each.labels.get(key) == value)
        with trial(self.fleet) as tried:
            seats = self._in_turn(tried, self._hardest_first(scope), scope, {})
            members = (each for kind in self.kinds for each in kind.members)
            if (member := next((each for each in members if each.key not in seats), None)) is None:
                return len(seats), domain, None, None
            within = _both(scope, member.nodes)
            why = self.placer.place(member.pod, tried.laid_over(member.claims), within=within)
            return len(seats), domain, member, why if isinstance(why, Unplaced) else None

    def _kinds(self) -> list[Kind]:
        kinds: dict[object, Kind] = {}
        for member in self.members:
            demand = own = self.placer.demand(member.pod, list(member.claims.values()))
            if shared := tuple(key for key in member.claims if key in self._shared):
                unshared = [claim for key, claim in member.claims.items() if key not in shared]
                own = self.placer.demand(member.pod, unshared)
            if isinstance(demand, Unplaced):
                self.blocked[member.key] = demand
            elif isinstance(own, Demand):
                kind = kinds.setdefault((demand, shared, member.nodes), Kind([], demand, own))
                kind.members.append(member)
        return list(kinds.values())

    def _values(self, node: str, keys: tuple[str, ...]) -> tuple[str | None, ...]:
        machine = self.fleet.machines.get(node)
        return tuple([machine.labels.get(key) if machine else None for key in keys])

    def _choices(self, surveys: Sequence[Survey]) -> Iterator[list[Domain]]:
        """What it would like best, and then what it would settle for."""
        require, prefer = self.terms.require, self.terms.prefer
        if prefer:
            yield (preferred := self._by_size(surveys, self.domains(surveys, require, prefer)))
        required = self._by_size(surveys, self.domains(surveys, require))
        if prefer:
            yield [each for domain in required for each in self._fewest(surveys, domain, preferred)]
        yield required

    def _by_size(self, surveys: Sequence[Survey], domains: list[Domain]) -> list[Domain]:
        """By what is free on nodes that would hold a member: devices, CPUs, and then the nodes."""
        takes_devices = any(kind.demand.asks() for kind in self.kinds)
        sized = []
        for labels, nodes in domains:
            if nodes is None:
                return domains
            usable = {node: s.open[node] for s in surveys for node in nodes if s.room(node)}
            devices = sum(each.spare for each in usable.values()) if takes_devices else 0
            cpus = sum(dict(each.now.free).get("cpu", 0) for each in usable.values())
            if usable:
                sized.append(((devices, cpus, len(usable)), Domain(labels, frozenset(usable))))
        return [each for _, each in sorted(sized, key=lambda item: item[0])]

    def _fewest(
        self, surveys: Sequence[Survey], outer: Domain, preferred: list[Domain]
    ) -> Iterator[Domain]:
        """The fewest preferred domains within `outer` that together may hold everyone."""
        nodes: frozenset[str] = frozenset()
        for each in reversed(preferred):
            if set(outer.labels) <= set(each.labels):
                nodes |= each.nodes or frozenset()
                if self.may_hold(surveys, nodes, len(self.members)):
                    yield Domain(outer.labels, nodes)
                    return

    def _attempts(self, tried: Trial, scope: Scope, needed: int) -> Iterator[Seats]:
        kinds = self._hardest_first(scope)
        for order in islice(permutations(kinds), _MOST_ORDERS):
            yield self._in_turn(tried, order, scope, {})
        if not self._shared and len(kinds) < 2:
            return
        sorts = self._sorts_of_node(scope)
        if first := next((kind.members[0] for kind in kinds if kind.own != kind.demand), None):
            for nodes in sorts:
                if placement := self._try(tried, first, nodes[:1]):
                    yield self._in_turn(tried, kinds, scope, {first.key: placement})
        if len(self.members) <= _SMALL_GANG:
            queue = [(kind, member) for kind in kinds for member in kind.members]
            if seats := self._assign(tried, queue, sorts, {}, needed, (0, 0)):
                yield self._in_turn(tried, kinds, scope, seats)

    def _in_turn(self, tried: Trial, kinds: Iterable[Kind], scope: Scope, seats: Seats) -> Seats:
        for kind in kinds:
            within = _both(scope, kind.members[0].nodes)
            for member in (each for each in kind.members if each.key not in seats):
                if (placement := self._try(tried, member, within)) is None:
                    break
                seats[member.key] = placement
        return seats

    def _assign(
        self,
        tried: Trial,
        queue: Sequence[tuple[Kind, Member]],
        sorts: Sequence[Sequence[str]],
        seats: Seats,
        needed: int,
        start: tuple[int, int],
    ) -> Seats | None:
        """Members of a kind take nodes in order. Of like nodes only one unused is tried."""
        if len(seats) >= needed:
            return seats
        if len(seats) + len(queue) < needed or self.is_undecided:
            return None
        (kind, member), rest = queue[0], queue[1:]
        used = {each.node for each in seats.values()}
        for row, nodes in enumerate(sorts):
            fresh = sum(node in used for node in nodes)
            for column, node in enumerate(nodes[: fresh + 1]):
                if (row, column) >= start and (placement := self._try(tried, member, (node,))):
                    after = (row, column) if rest and rest[0][0] is kind else (0, 0)
                    more = seats | {member.key: placement}
                    if found := self._assign(tried, rest, sorts, more, needed, after):
                        return found
                    tried.undo_arrivals(len(seats))
        others = [each for each in rest if each[0] is not kind]
        return self._assign(tried, others, sorts, seats, needed, (0, 0))

    def _try(
        self, tried: Trial, member: Member, within: Collection[str] | None
    ) -> Placement | None:
        if within is not None and member.nodes is not None and len(within) == 1:
            within = member.nodes.intersection(within)
        self.tries -= 1
        claims = tried.laid_over(member.claims)
        outcome = self.placer.place(member.pod, claims, within=within, explains=False)
        if isinstance(outcome, Placement):
            tried.arrive(member.key, member.pod, member.claims, outcome)
            return outcome
        if outcome.category == Category.UNDECIDED:
            self.tries -= _UNDECIDED_TRIES
        elif outcome.category == Category.QUOTA:
            self.over_quota = self.over_quota or outcome
        return None

    def _hardest_first(self, scope: Scope) -> list[Kind]:
        if len(self.kinds) < 2:
            return self.kinds

        def ease(kind: Kind) -> tuple[int, int]:
            counting = self.placer.counting(kind.demand)
            counting.lens.refresh()
            seen, only = counting.lens.seen, kind.demand.rules.only_node()
            within = _both(_both(scope, kind.members[0].nodes), frozenset([only]) if only else None)
            states = Counter(
                seen[n].state for n in (seen if within is None else within) if n in seen
            )
            rooms = [(nodes, counting.room(state, 2)) for state, nodes in states.items()]
            return sum(n for n, room in rooms if room), sum(n * room for n, room in rooms)

        return sorted(self.kinds, key=ease)

    def _sorts_of_node(self, scope: Scope) -> list[list[str]]:
        """Nodes that some member fits on, and that no member can tell apart, go together."""
        countings = [(kind, self.placer.counting(kind.own)) for kind in self.kinds]
        lenses = {self.placer.counting(kind.demand).lens: None for kind in self.kinds}
        named = {kind.demand.rules.only_node() for kind in self.kinds}
        for lens in (*lenses, *(counting.lens for _, counting in countings)):
            lens.refresh()
        sorts: dict[object, list[str]] = {}
        for node in sorted(next(iter(lenses)).group_of if scope is None else scope):
            fits = tuple(
                self.allows(kind, node) and counting.room(counting.lens.seen[node].state, 1)
                for kind, counting in countings
            )
            if any(fits):
                states = tuple(lens.seen[node].state for lens in lenses)
                sorts.setdefault((fits, states, node in named and node), []).append(node)
        return [nodes[: len(self.members)] for nodes in sorts.values()]


def _both(one: Scope, other: Scope) -> Scope:
    return one if other is None else other if one is None else one & other
