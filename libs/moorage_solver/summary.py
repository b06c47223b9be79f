"""The kinds of pod that a cell has seen: what `pack` keeps room for.

It is bounded, and it is plain data, since a snapshot of the ledger's state must hold it. Counts
move with every pod, but the `weights` that rank nodes are replaced only at an epoch, and only if
the mix has really changed, because every ranking must then be made anew.
"""

from msgspec import Struct

from moorage_schemas._quantity import quantity
from moorage_solver.demand import Demand
from moorage_solver.selection import Selectors

MAX_SHAPES = 256  # that are counted
MAX_WEIGHTS = 96  # that rank nodes
MILLI = 10**6  # nano-units
_EVERY_POD_UNTIL = 16
_LONGEST_EPOCH = 1024  # pods
_HALF_LIFE = 16 * _LONGEST_EPOCH
_DRIFT = 10  # per cent of all weight


class Need(Struct, frozen=True):
    selectors: Selectors
    capacity: tuple[tuple[str, str], ...]
    count: int  # 0: all that match


class Shape(Struct, frozen=True, cache_hash=True):
    needs: tuple[Need, ...]
    matching: str  # an attribute on which all its devices must agree, or ""
    requests: tuple[tuple[str, int], ...]  # in milli-units

    @property
    def size(self) -> int:
        return sum(need.count or 8 for need in self.needs)


Weights = tuple[tuple[Shape, int], ...]


class SavedSummary(Struct, frozen=True):
    pods: int = 0
    counts: Weights = ()
    weights: Weights = ()


class Summary:
    def __init__(self, saved: SavedSummary | None = None) -> None:
        saved = saved or SavedSummary()
        self.weights = saved.weights
        self._pods = saved.pods
        self._counts = dict(saved.counts)

    def saved(self) -> SavedSummary:
        return SavedSummary(self._pods, tuple(self._counts.items()), self.weights)

    def note(self, shape: Shape) -> None:
        counts = self._counts
        if shape not in counts and len(counts) >= MAX_SHAPES:
            del counts[min(counts, key=lambda each: counts[each] * each.size)]
        counts[shape] = counts.get(shape, 0) + 1
        self._pods = pods = self._pods + 1
        if pods <= _EVERY_POD_UNTIL or pods.bit_count() == 1 or pods % _LONGEST_EPOCH == 0:
            heaviest = sorted(counts.items(), key=lambda item: -item[1] * item[0].size)
            if _drifted(self.weights, weights := tuple(heaviest[:MAX_WEIGHTS])):
                self.weights = weights
        if pods % _HALF_LIFE == 0:
            self._counts = {each: count // 2 for each, count in counts.items() if count > 1}


def _drifted(old: Weights, new: Weights) -> bool:
    before, after = ({shape: count * shape.size for shape, count in each} for each in (old, new))
    total_before, total_after = sum(before.values()), sum(after.values())
    if max((shape.size for shape in before), default=0) < max(shape.size for shape in after):
        return True
    kept = sum(min(n * total_before, before.get(s, 0) * total_after) for s, n in after.items())
    return 100 * kept < (100 - _DRIFT) * total_before * total_after


def shape_of(demand: Demand) -> Shape | None:
    """By its first choices. None for a pod that takes no device."""
    asks = [request[0] for claim in demand.claims for request in claim.requests if request]
    counts: dict[tuple[Selectors, tuple[tuple[str, str], ...]], int] = {}
    for ask in asks + [ask for _, ask in demand.extended]:
        if not ask.admin:
            key = ask.selectors, tuple((name, quantity(amount)) for name, amount in ask.capacity)
            counts[key] = counts.get(key, 0) + (ask.count or 0)
    if not counts:
        return None
    matching = (
        constraint.attribute
        for claim in demand.claims[: len(demand.claims) == 1]
        for constraint in claim.constraints
        if not constraint.distinct and all(ask.name in constraint.asks for ask in asks)
    )
    backed = {resource for resource, _ in demand.extended}
    return Shape(
        tuple(Need(*key, count) for key, count in sorted(counts.items())),
        next(matching, ""),
        tuple((name, -(-n // MILLI)) for name, n in demand.requests if name not in backed),
    )
