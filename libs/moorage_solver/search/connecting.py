"""Chooses the best-connected GPUs, and then the NICs on their switches.

Links do not nest, so no place can stand for them. The sets of GPUs are listed instead, the best
connected first, and the problem is solved within each until one will do. The sets that tie with it
are then all that the ladder may choose from.

That is exact for up to 16 whole GPUs. Of a card's partitions only the first few are tried, and each
set's NICs are chosen greedily, with the solver's own choice to fall back on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from moorage_solver.inventory.links import Links
from moorage_solver.levels import Level
from moorage_solver.masks import bits, first, union
from moorage_solver.search.problem import Picks, Problem

_MOST_CARDS = 16  # of which every set is listed
_MOST_PARTITIONED = 10  # likewise, if they have partitions

Solve = Callable[[Mapping[int, int]], Picks | None]
_Tier = tuple[tuple[int, int], tuple[int, ...]]  # a strength, and the sets of GPUs that have it


class Connector:
    """Improves the connection of one allocation, and then finds others that are as good."""

    def __init__(self, problem: Problem, anchors: int, picks: Picks) -> None:
        self._problem, self._anchors = problem, anchors
        self._links = links = problem.device_view.topology.links
        self._cards = problem.device_view.topology.places[Level.CARD]
        requests = problem.requests
        self._counted = [r for r in dict(picks) if not requests[r].subrequest.admin]
        taken = {r: union(mask for own, mask in picks if own == r) for r in self._counted}
        self._for_gpus = [r for r, mask in taken.items() if not mask & ~links.gpus]
        self._for_nics = [
            r for r in taken if r not in self._for_gpus and requests[r].mask & links.all_nics
        ]
        self._count = union(taken[r] for r in self._for_gpus).bit_count()
        self._connection = links.connection(self._devices(picks))
        self._sets: list[int] = []  # of GPUs that may be as well connected, the best to take first

    @property
    def has_choice(self) -> bool:
        """Tell whether other devices could be better connected, or break fewer links."""
        links = self._links
        gpus = self._count + (self._anchors & links.gpus).bit_count()
        has_nics = self._for_nics or self._anchors & links.all_nics
        return bool(gpus and (links.strengths or has_nics))

    def improve(
        self, masks: Mapping[int, int], solve: Solve, required: Sequence[int]
    ) -> Iterator[Picks]:
        """Yield ever better connected allocations. Raises `OutOfSteps`.

        `required` has the places to one of which the pod must keep, if it must.
        """
        links, budget = self._links, self._problem.budget
        candidates = union(masks[r] for r in self._for_gpus) & links.gpus
        families = [[candidates], required or [-1], *self._matched_values()]
        for strength, sets in self._tiers(candidates):
            if strength > self._connection[:2]:
                return
            budget.spend(1 + len(sets) // 16)
            possible = list(sets)
            for places in families:  # far cheaper than to let the solver refuse each set
                possible = [gpus for gpus in possible if any(not gpus & ~each for each in places)]
            hopes = {gpus: self._hope(masks, gpus) for gpus in possible}
            in_order = self._in_order(list(hopes))
            for gpus in sorted(in_order, key=hopes.__getitem__):
                if (*strength, hopes[gpus]) >= self._connection:
                    break
                for picks in self._solutions(masks, gpus, solve):
                    if (connection := links.connection(self._devices(picks))) < self._connection:
                        self._connection = connection
                        yield picks
                    if connection.paired <= hopes[gpus]:
                        break
            if strength == self._connection[:2]:
                self._sets = [gpus for gpus in in_order if hopes[gpus] <= self._connection.paired]
                return

    def as_good(self, masks: Mapping[int, int], solve: Solve) -> Picks | None:
        """Return an allocation that is as well connected as `improve` came to, or None."""
        if not self._sets:  # then the best is none of the sets that are listed
            return solve(masks)
        self._problem.budget.spend(2 + len(self._sets) // 16)
        others = ~union(masks[r] for r in self._for_gpus)
        for gpus in self._sets:
            if gpus & others or self._hope(masks, gpus) > self._connection.paired:
                continue
            for picks in self._solutions(masks, gpus, solve):
                if self._links.connection(self._devices(picks)) <= self._connection:
                    return picks
        return None

    def _devices(self, picks: Picks) -> int:
        return self._anchors | union(mask for r, mask in picks if r in self._counted)

    def _matched_values(self) -> list[Sequence[int]]:
        """Return the devices with each value, for each `matchAttribute` that covers all GPUs."""
        problem = self._problem
        own = [set(problem.requests[request].matches) for request in self._for_gpus]
        return [problem.rules[rule].values for rule in set.intersection(*own)] if own else []

    def _tiers(self, candidates: int) -> Sequence[_Tier]:
        links, anchors = self._links, self._anchors & self._links.gpus
        shared = [card for card in self._cards if card & links.gpus]
        if not shared and links.gpus.bit_count() <= _MOST_CARDS:
            candidates = links.gpus & ~anchors  # so that one list serves every usage of the node
        else:
            self._problem.budget.spend(4 * candidates.bit_count() * self._count)
        cards = [card & candidates for card in shared if card & candidates]
        cards += (1 << gpu for gpu in bits(candidates & ~union(shared)))
        return _ranked_sets(links, tuple(cards), anchors, self._count)

    def _in_order(self, sets: list[int]) -> list[int]:
        """Put first the sets that break the fewest links, and then those that the policy would."""
        if len(sets) < 2:
            return sets
        problem, idle = self._problem, idle_devices(self._problem)
        problem.budget.spend(len(sets) * (1 + self._count // 2))
        tiers = problem.tiers

        def merit(gpus: int) -> tuple[int, list[int]]:
            return self._links.lost(gpus, idle), [-(tier & gpus).bit_count() for tier in tiers]

        return sorted(sets, key=merit)

    def _hope(self, masks: Mapping[int, int], gpus: int) -> int:
        """Return the `paired` of these GPUs' connection, if they get the NICs that suit them."""
        nics = union(self._nics(masks, gpus).values()) if self._for_nics else 0
        return -self._links.paired(self._anchors | gpus | nics)

    def _nics(self, masks: Mapping[int, int], gpus: int) -> dict[int, int]:
        """Choose for each request NICs for the most GPUs that lack one, then any beside a GPU."""
        problem, links = self._problem, self._links
        beside = [links.nics[gpu] for gpu in bits((gpus | self._anchors) & links.gpus)]
        problem.budget.spend(2 + len(beside) * len(self._for_nics))
        wanted = sorted(dict.fromkeys(beside), key=beside.count, reverse=True)
        taken, chosen = self._anchors, {}
        for request in self._for_nics:
            own, count = 0, problem.requests[request].count
            for nics in wanted:
                if own.bit_count() < count and not nics & (taken | own):
                    own |= first(masks[request] & nics, 1, problem.tiers)
            for nics in union(wanted), -1:
                if missing := count - own.bit_count():
                    own |= first(masks[request] & nics & ~taken & ~own, missing, problem.tiers)
            chosen[request] = own
            taken |= own
        return chosen

    def _solutions(self, masks: Mapping[int, int], gpus: int, solve: Solve) -> Iterator[Picks]:
        """Yield an allocation of these GPUs with the NICs that suit them, then one with any."""
        allowed = next((card for card in self._cards if gpus and not gpus & ~card), gpus)
        confined = {r: mask & allowed if r in self._for_gpus else mask for r, mask in masks.items()}
        if self._for_nics and (picks := solve(confined | self._nics(masks, gpus))) is not None:
            yield picks
        if (picks := solve(confined)) is not None:
            yield picks


def idle_devices(problem: Problem) -> int:
    """Return the node's own devices of which nothing is taken."""
    return problem.device_view.local & ~(problem.usage.busy | problem.usage.shared)


def by_loss(problem: Problem, devices: int) -> list[int]:
    """Split some devices by the strength of the links that would go with each."""
    links, idle, alike = problem.device_view.topology.links, idle_devices(problem), dict[int, int]()
    if not (links.strengths and devices & links.gpus):
        return [devices]
    for device in bits(devices):
        lost = links.lost(1 << device, idle)
        alike[lost] = alike.get(lost, 0) | 1 << device
    return list(alike.values())


@lru_cache(maxsize=1024)
def _ranked_sets(links: Links, cards: tuple[int, ...], anchors: int, count: int) -> list[_Tier]:
    """Return the sets of so many GPUs that are worth trying, the best connected first."""
    is_partitioned = union(cards).bit_count() > len(cards)
    is_few = len(cards) <= (_MOST_PARTITIONED if is_partitioned else _MOST_CARDS)
    sets = _every_set(cards, count) if is_few else _grown_sets(links, cards, count)
    scored = [(links.strength(gpus | anchors), gpus) for gpus in dict.fromkeys(sets)]
    scored.sort(key=itemgetter(0))
    return [
        (strength, tuple(gpus for _, gpus in tier))
        for strength, tier in groupby(scored, itemgetter(0))
    ]


def _every_set(cards: Sequence[int], count: int, start: int = 0, taken: int = 0) -> Iterator[int]:
    """Yield the sets of whole cards and at most one part of a card: a second is never better."""
    if not count:
        yield taken
        return
    for index, card in enumerate(cards):
        if card.bit_count() > count and not card & taken:
            yield taken | first(card, count, (card,))
        elif card.bit_count() <= count and index >= start:
            yield from _every_set(cards, count - card.bit_count(), index + 1, taken | card)


def _grown_sets(links: Links, cards: Sequence[int], count: int) -> Iterator[int]:
    """Yield a set for each card: the card itself, and those to which it has the strongest links."""
    for start, card in enumerate(cards):
        around = [*cards[start:], *cards[:start]]
        if links.strengths:
            row = links.strengths[card.bit_length() - 1]
            around.sort(key=lambda other: -row[other.bit_length() - 1])
        yield first(union(cards), count, around)
