"""The kinds of pod that a cell has seen: what `pack` keeps room for.

It is bounded, and it is plain data, since a snapshot of the ledger's state must hold it. Counts
move with every pod, but the `weights` that rank nodes are replaced only at an epoch, and only if
the mix has really changed, because every ranking must then be made anew.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from moorage_schemas.quantity import quantity
from moorage_solver.pods.demand import Demand
from moorage_solver.selectors.selection import Selectors

MAX_SHAPES = 1024  # that are counted; then the lighter half is forgotten
MAX_WEIGHTS = 96  # that rank nodes
_MOST_MERGED = 40  # of those, if there are more shapes than that
MILLI = 10**6  # nano-units
_EVERY_POD_UNTIL = 16
_LONGEST_EPOCH = 1024  # pods
_HALF_LIFE = 16 * _LONGEST_EPOCH
_DRIFT = 10  # per cent of all weight


class DeviceCount(Struct, frozen=True):
    """A number of devices of one sort, as a pod asks for them."""

    selectors: Selectors
    capacity: tuple[tuple[str, str], ...]
    count: int  # 0: all that match


class Shape(Struct, frozen=True, cache_hash=True):
    """What a kind of pod takes of a node, in as little detail as ranking needs."""

    needs: tuple[DeviceCount, ...]
    matching: str  # an attribute on which all its devices must agree, or ""
    requests: tuple[tuple[str, int], ...]  # in milli-units

    @property
    def size(self) -> int:
        """Return the number of its devices. A request for all that match counts as eight."""
        return sum(need.count or 8 for need in self.needs)


Weights = tuple[tuple[Shape, int], ...]


class SavedWorkloadMix(Struct, frozen=True):
    """A workload mix as a snapshot stores it."""

    pods: int = 0
    counts: Weights = ()
    weights: Weights = ()


class WorkloadMix:
    """Counts the pods of each shape, and derives the weights that rank nodes."""

    def __init__(self, saved: SavedWorkloadMix | None = None) -> None:
        saved = saved or SavedWorkloadMix()
        self.weights = saved.weights
        self._pods = saved.pods
        self._counts = dict(saved.counts)

    def saved(self) -> SavedWorkloadMix:
        """Return all that is needed to make an equal mix again."""
        return SavedWorkloadMix(self._pods, tuple(self._counts.items()), self.weights)

    def note(self, shape: Shape) -> None:
        """Count one more pod, and renew the weights if that is due."""
        counts = self._counts
        if shape not in counts and len(counts) >= MAX_SHAPES:
            counts = self._counts = dict(_heaviest(counts)[: MAX_SHAPES // 2])
        counts[shape] = counts.get(shape, 0) + 1
        self._pods = pods = self._pods + 1
        is_epoch = pods <= _EVERY_POD_UNTIL or pods.bit_count() == 1 or pods % _LONGEST_EPOCH == 0
        if is_epoch and _drifted(self.weights, weights := self._condensed()):
            self.weights = weights
        if pods % _HALF_LIFE == 0:
            self._counts = {known: count // 2 for known, count in counts.items() if count > 1}

    def _condensed(self) -> Weights:
        """Return the counts as weights. Of too many, light ones with like devices are merged."""
        shapes = _heaviest(self._counts)
        if len(shapes) <= MAX_WEIGHTS:
            return shapes
        kept, merged = MAX_WEIGHTS - _MOST_MERGED, {}
        for (needs, matching), own in _by_devices(shapes[kept:]).items():
            pods = sum(count for _, count in own)
            mean = tuple((name, total // pods) for name, total in sorted(_requested(own).items()))
            merged[Shape(needs, matching, mean)] = pods
        return shapes[:kept] + _heaviest(merged)[:_MOST_MERGED]


def _heaviest(counts: dict[Shape, int]) -> Weights:
    return tuple(sorted(counts.items(), key=lambda item: -item[1] * item[0].size))


def _by_devices(
    weights: Weights,
) -> dict[tuple[tuple[DeviceCount, ...], str], list[tuple[Shape, int]]]:
    found: dict[tuple[tuple[DeviceCount, ...], str], list[tuple[Shape, int]]] = {}
    for shape, count in weights:
        found.setdefault((shape.needs, shape.matching), []).append((shape, count))
    return found


def _requested(weights: Iterable[tuple[Shape, int]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for shape, count in weights:
        totals.update({name: count * amount for name, amount in shape.requests})
    return totals


def _drifted(old: Weights, new: Weights) -> bool:
    """Tell whether the largest pod, the devices taken or the mean requests have changed."""
    if max((shape.size for shape, _ in old), default=0) < max(shape.size for shape, _ in new):
        return True
    before, after = (
        {key: sum(s.size * n for s, n in own) for key, own in _by_devices(weights).items()}
        for weights in (old, new)
    )
    total_before, total_after = sum(before.values()), sum(after.values())
    kept = sum(min(n * total_before, before.get(s, 0) * total_after) for s, n in after.items())
    shares = [(kept, total_before * total_after)]
    requested_before, requested_after = _requested(old), _requested(new)
    for name in requested_before | requested_after:
        means = requested_before[name] * total_after, requested_after[name] * total_before
        shares.append((min(means), max(means)))
    return any(100 * part < (100 - _DRIFT) * whole for part, whole in shares)


@lru_cache(maxsize=4096)
def shape_of(demand: Demand) -> Shape | None:
    """Return the shape of a pod's first choices, or None if it takes no device."""
    subrequests = [request[0] for claim in demand.claims for request in claim.requests if request]
    counts: dict[tuple[Selectors, tuple[tuple[str, str], ...]], int] = {}
    for subrequest in subrequests + [subrequest for _, subrequest in demand.extended]:
        if not subrequest.admin:
            key = (
                subrequest.selectors,
                tuple((name, quantity(amount)) for name, amount in subrequest.capacity),
            )
            counts[key] = counts.get(key, 0) + (subrequest.count or 0)
    if not counts:
        return None
    # A constraint binds only its own claim, so with several claims none covers all devices.
    constraints = demand.claims[0].constraints if len(demand.claims) == 1 else ()
    matching = (
        constraint.attribute
        for constraint in constraints
        if not (constraint.distinct or constraint.sources)
        and all(subrequest.name in constraint.subrequests for subrequest in subrequests)
    )
    backed = {resource for resource, _ in demand.extended}
    return Shape(
        tuple(DeviceCount(*key, count) for key, count in sorted(counts.items())),
        next(matching, ""),
        tuple((name, -(-n // MILLI)) for name, n in demand.requests if name not in backed),
    )
