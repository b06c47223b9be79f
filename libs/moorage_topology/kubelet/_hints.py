"""The Topology Manager's choice of NUMA nodes, without listing every set of them.

The kubelet has each resource list all the sets of nodes that could serve it, and merges the lists.
A merge is preferred only if every resource names the same set and none could do with fewer nodes
on an empty machine. So the best preferred merge is the lowest set of one known size that serves
everyone, which a search with bounds finds at once. Merges that are not preferred matter only to
`best-effort`; those are worked out in full on small machines and estimated on large ones.

With `prefer-closest-numa-nodes`, of two sets of one size the better is that whose nodes are nearer
to each other, and only then the lower.

A set of nodes is a bit mask over their positions in the order of their ids.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, combinations
from math import comb

from msgspec import Struct

EXACT_UP_TO_NODES = 8  # the kubelet's own default limit
MAX_STEPS = 1000  # dead ends; a search of 12 nodes cannot meet so many
MAX_COMPARED = 2000  # sets, by their distances; 13 nodes have fewer of any one size

Distances = Sequence[Sequence[int]]  # empty unless the closest nodes are preferred


class TooManySets(Exception):
    """The search for a set of nodes ran out of steps."""


def members(mask: int) -> list[int]:
    """Return the positions of the NUMA nodes in a set."""
    return [node for node in range(mask.bit_length()) if mask >> node & 1]


def mask_of(nodes: Iterable[int]) -> int:
    """Return the set of the NUMA nodes at these positions."""
    return sum(1 << node for node in nodes)


class Row(Struct, frozen=True):
    """How much of one resource is needed, and how much of it each NUMA node has."""

    resource: str
    need: int
    free: Sequence[int]
    whole: Sequence[int]  # what each node has when nothing runs

    def free_in(self, mask: int) -> int:
        """Return how much is free in a set of nodes."""
        return sum(self.free[node] for node in members(mask))


class Demand(Struct, frozen=True):
    """What one of the kubelet's managers is asked for: CPUs, one kind of device, or all memory."""

    rows: tuple[Row, ...]
    open: int  # nodes that may form any set
    required: int = 0  # nodes that hold what an init container left behind
    # Other sets that may be used, each only as a whole, with what is left behind in each.
    groups: Mapping[int, Mapping[str, int]] = {}

    def allows(self, mask: int) -> bool:
        """Tell whether the manager may use this set of nodes, whatever is free in it."""
        return mask & self.required == self.required and (
            mask in self.groups or not mask & ~self.open
        )

    def fits(self, mask: int) -> bool:
        """Tell whether the manager may use this set of nodes, and would find enough in it."""
        left = self.groups.get(mask, {})
        return self.allows(mask) and all(
            row.free_in(mask) + left.get(row.resource, 0) >= row.need for row in self.rows
        )

    def preferred_width(self) -> int | None:
        """Return the fewest nodes that would do on an empty machine."""
        rows = tuple(Row(row.resource, row.need, row.whole, row.whole) for row in self.rows)
        mask = narrowest(Demand(rows, (1 << len(rows[0].whole)) - 1))
        return mask and mask.bit_count()


def lowest(demands: Sequence[Demand], width: int, including: int = 0) -> int | None:
    """Return the lowest set of `width` nodes that serves every demand, or None."""
    open_nodes, required = -1, including
    for demand in demands:
        open_nodes &= demand.open
        required |= demand.required
    found = [
        mask
        for demand in demands
        for mask in demand.groups
        if mask.bit_count() == width
        and mask & including == including
        and all(other.fits(mask) for other in demands)
    ]
    if not required & ~open_nodes and required.bit_count() <= width:
        rows = [row for demand in demands for row in demand.rows]
        search = _Search(rows, members(open_nodes & ~required))
        needs = tuple(row.need - row.free_in(required) for row in rows)
        rest = search.lowest(len(search.nodes), width - required.bit_count(), needs)
        if rest is not None:
            found.append(rest | required)
    return min(found, default=None)


def narrowest(demand: Demand, including: int = 0) -> int | None:
    """Return the lowest of the smallest sets that serve the demand, or None."""
    if not demand.fits(demand.open) and not any(map(demand.fits, demand.groups)):
        return None
    widths = range(1, len(demand.rows[0].free) + 1)
    return next(filter(None, (lowest([demand], width, including) for width in widths)), None)


class _Search:
    def __init__(self, rows: Sequence[Row], nodes: list[int]) -> None:
        self.nodes = nodes
        self._free = [[row.free[node] for node in nodes] for row in rows]
        self._sums: dict[int, list[list[int]]] = {}
        self._failed: set[tuple[int, int, tuple[int, ...]]] = set()

    def lowest(self, below: int, count: int, needs: tuple[int, ...]) -> int | None:
        """Return the lowest set of `count` of the first `below` nodes that covers the needs."""
        if count > below or not self._could_cover(below, count, needs):
            return None
        if not count:
            return 0
        if (below, count, needs) in self._failed:
            return None
        for top in range(count - 1, below):
            left = tuple(max(0, n - free[top]) for n, free in zip(needs, self._free, strict=True))
            rest = self.lowest(top, count - 1, left)
            if rest is not None:
                return rest | 1 << self.nodes[top]
        self._failed.add((below, count, needs))
        if len(self._failed) > MAX_STEPS:
            raise TooManySets
        return None

    def _could_cover(self, below: int, count: int, needs: tuple[int, ...]) -> bool:
        if below not in self._sums:
            largest = (sorted(free[:below], reverse=True) for free in self._free)
            self._sums[below] = [list(accumulate(free, initial=0)) for free in largest]
        return all(sums[count] >= n for sums, n in zip(self._sums[below], needs, strict=True))


def preferred(demands: Sequence[Demand], distances: Distances = ()) -> int | None:
    """Return the best preferred merge of the demands' hints, if there is one."""
    width, *others = {demand.preferred_width() for demand in demands}
    mask = lowest(demands, width) if width and not others else None
    return _closest(demands, mask, distances) if mask and distances else mask


def _closest(demands: Sequence[Demand], found: int, distances: Distances) -> int:
    """Return the closest of the sets that are as wide as `found` and serve every demand too.

    Where there are too many to compare, each node is tried only with its nearest neighbours.
    """
    width = found.bit_count()
    # No fewer nodes would do even when empty, so each must give something to every demand.
    nodes = [
        node
        for node in range(len(distances))
        if all(d.open >> node & 1 and any(row.free[node] for row in d.rows) for d in demands)
    ]
    sets = {found, *(mask for d in demands for mask in d.groups if mask.bit_count() == width)}
    if comb(len(nodes), width) <= MAX_COMPARED:
        sets.update(map(mask_of, combinations(nodes, width)))
    else:
        sets.update(mask_of(sorted(nodes, key=distances[n].__getitem__)[:width]) for n in nodes)
    ranked = sorted(sets, key=lambda mask: (_distance(mask, distances), mask))
    return next(mask for mask in ranked if all(demand.fits(mask) for demand in demands))


def _distance(mask: int, distances: Distances) -> int:
    """Return the sum over all pairs, which orders sets of one size as the kubelet's mean does."""
    nodes = members(mask) if distances else ()
    return sum(distances[one][other] for one in nodes for other in nodes)


def not_preferred(demands: Sequence[Demand], distances: Distances = ()) -> int:
    """Return the best merge that is not preferred.

    It is as wide as the widest demand, or else the nearest below that, or else the nearest above.
    """
    count = len(demands[0].rows[0].free)
    everywhere = (1 << count) - 1
    widest = max((narrowest(demand) or 0 for demand in demands), key=int.bit_count)
    if count > EXACT_UP_TO_NODES:
        return widest or everywhere
    merges = {everywhere}
    for demand in demands:
        hints = [mask for mask in range(1, everywhere + 1) if demand.fits(mask)] or [everywhere]
        for _ in demand.rows:  # memory and each size of hugepages give the same hints again
            merges = {merge & hint for merge in merges for hint in hints} - {0}
    aim = widest.bit_count()
    return min(
        merges,
        key=lambda mask: (
            mask.bit_count() > aim,
            abs(mask.bit_count() - aim),
            _distance(mask, distances),
            mask,
        ),
        default=everywhere,
    )
