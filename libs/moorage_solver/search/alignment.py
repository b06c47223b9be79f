"""Keeps a pod's devices close together.

Links come first: connecting.py narrows the choice to the best-connected devices. Then the ladder of
levels.py is climbed. A level is tried by confining all candidates to one place of that level and
solving again, so the search itself knows nothing of locality. Admin access and network-attached
devices take no part.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.inventory.links import Connection
from moorage_solver.levels import BELOW_ROOT, LADDER, Level
from moorage_solver.masks import bits, union
from moorage_solver.search.backtracking import Solver
from moorage_solver.search.connecting import Connector, Solve
from moorage_solver.search.partitions import PartitionSolver
from moorage_solver.search.problem import Picks, Problem

_CONNECTING_STEPS = 200_000  # besides the search's own
_MOST_OPTIONS = 8  # equally good cards, switches or roots, for the policy to choose among
_MOST_PLACES = 64  # in a set whose size is still worth lessening


class Alignment(NamedTuple):
    """How close together some devices are. Of two alignments, the lower is the better."""

    connection: Connection = Connection()
    level: Level = Level.SINGLE_DEVICE
    zones: int = 0  # how many the devices span
    distance: int = 0  # between those zones
    roots: int = 0  # how many the devices span
    # For switches and then cards: the places that the devices span, less the devices in them.
    within_roots: tuple[int, ...] = (0,) * len(BELOW_ROOT)

    @property
    def rank(self) -> tuple[int, ...]:
        """Return the alignment as plain numbers, which compare as it does."""
        spans = self.level, self.zones, self.distance, self.roots
        return *self.connection, *spans, *self.within_roots


def measure(device_view: DeviceView, picked: Sequence[int]) -> Alignment:
    """Return the alignment of some devices, given as one mask for each request."""
    if sum((mask & device_view.local).bit_count() for mask in picked) < 2:
        return Alignment()
    topology, devices = device_view.topology, union(picked) & device_view.local
    rungs = _rungs(device_view, None)
    level = next(level for level, places in rungs if any(not devices & ~place for place in places))
    zones = _cover(topology.zones, devices)
    return Alignment(
        topology.links.connection(devices),
        level,
        len(zones),
        topology.distance(zones),
        len(_cover(topology.roots, devices)),
        tuple(
            [
                len(_cover(places, devices)) - (devices & union(places)).bit_count()
                if places
                else 0
                for places in topology.innermost
            ]
        ),
    )


def places_of(device_view: DeviceView, required: Level) -> list[int]:
    """Return the places that a pod may keep to if it requires this level, tightest first."""
    rungs = _rungs(device_view, required)
    return list(
        dict.fromkeys(place for level, places in rungs if level <= required for place in places)
    )


class Aligner:
    """Looks for the tightest allocation by solving one problem within ever larger places."""

    def __init__(
        self, problem: Problem, required: Level | None, anchors: int, *, by_partition: bool = False
    ) -> None:
        """With `by_partition`, only allocations that fill fabric partitions are found."""
        needs_partition = required is Level.FABRIC_PARTITION
        self._solve: Solve = (
            PartitionSolver(problem, is_required=needs_partition).solve
            if by_partition or needs_partition
            else Solver(problem).solve
        )
        self._problem = problem
        self._device_view = problem.device_view
        self._required = None if needs_partition else required
        self._anchors = anchors & self._device_view.local  # devices that the pod has already
        self.best: list[Picks] = []  # the tightest found so far, all equally so
        self.alignment = Alignment()

    def satisfy(self, masks: Mapping[int, int]) -> Picks | None:
        """Return any allocation that is as tight as the pod requires, or None."""
        picks = self._solve(masks)
        if picks is None or self._required is None or self.meets(picks):
            return picks
        for place in places_of(self._device_view, self._required):
            if (picks := self._within(masks, place)) is not None:
                return picks
        return self._with_one_local(masks)

    def meets(self, picks: Picks) -> bool:
        """Tell whether an allocation is as tight as the pod requires."""
        if self._required is None or self.measure(picks).level == Level.SINGLE_DEVICE:
            return True
        devices = union(self._counted(picks)) & self._device_view.local
        return any(not devices & ~place for place in places_of(self._device_view, self._required))

    def measure(self, picks: Picks) -> Alignment:
        """Return the alignment of an allocation, with the devices that the pod has already."""
        return measure(self._device_view, self._counted(picks))

    def offer(self, picks: Picks) -> None:
        """Add an allocation to `best`, unless a tighter one is known."""
        alignment = self.measure(picks)
        if not self.best or alignment < self.alignment:
            self.best, self.alignment = [picks], alignment
        elif alignment == self.alignment and picks not in self.best:
            self.best.append(picks)

    def connect(self, masks: Mapping[int, int]) -> bool:
        """Offer the best-connected allocation, and keep `tighten` to those that are as good.

        Return False if that ran out of steps.
        """
        if not self._device_view.topology.links.gpus or not self.alignment.level:
            return True
        connector = Connector(self._problem, self._anchors, self.best[0])
        if not connector.has_choice:
            return True
        budget, is_done = self._problem.budget, False
        required = places_of(self._device_view, self._required) if self._required else []
        budget.limit += _CONNECTING_STEPS
        with budget.at_most(_CONNECTING_STEPS):
            for picks in connector.improve(masks, self.satisfy, required):
                self.offer(picks)
            is_done = True
        self._solve = partial(connector.as_good, solve=self._solve)
        return is_done

    def tighten(self, masks: Mapping[int, int]) -> None:
        """Improve on what was offered. If this runs out of steps, `best` still stands."""
        requests = self._problem.requests
        free = {
            request: mask
            for request, mask in masks.items()
            if not requests[request].subrequest.admin
        }
        if self.alignment.level == Level.SINGLE_DEVICE or all(
            mask.bit_count() == requests[request].count for request, mask in free.items()
        ):
            return
        candidates = union(free.values())
        for level, places in _rungs(self._device_view, self._required):
            if self._required and level > self._required:
                return
            found = 0
            for place in self._problem.in_order(places, candidates):
                if (picks := self._within(masks, place)) is None:
                    continue
                self.offer(picks)
                self._narrow(masks, level, place, picks)
                found += 1
                if found == _MOST_OPTIONS and level <= Level.PCIE_ROOT:
                    break
            if found:
                return

    def _narrow(self, masks: Mapping[int, int], level: Level, place: int, picks: Picks) -> None:
        """Offer what takes the fewest zones of a place, then the fewest roots, and so on down."""
        topology = self._device_view.topology
        place = self._fewest(masks, place, picks, topology.zones, weighs=bool(topology.distances))
        finer = [topology.roots] if level > Level.PCIE_ROOT else []
        for shared in filter(None, topology.innermost if level > LADDER[0] else ()):
            alone = union(masks.values()) & place & self._device_view.local & ~union(shared)
            finer.append((*shared, *(1 << device for device in bits(alone))))
        for every in finer:
            picks = self._within(masks, place) or picks
            place = self._fewest(masks, place, picks, every, weighs=False)

    def _counted(self, picks: Picks) -> list[int]:
        requests = self._problem.requests
        return [
            self._anchors,
            *(mask for request, mask in picks if not requests[request].subrequest.admin),
        ]

    def _within(self, masks: Mapping[int, int], place: int) -> Picks | None:
        if self._anchors & ~place:
            return None
        requests, place = self._problem.requests, place | ~self._device_view.local
        confined = {
            w: mask if requests[w].subrequest.admin else mask & place for w, mask in masks.items()
        }
        return self._solve(confined)

    def _with_one_local(self, masks: Mapping[int, int]) -> Picks | None:
        """Try to serve all but one device from the network: a lone device is always aligned."""
        local, requests = self._device_view.local, self._problem.requests
        if not union(masks.values()) & ~local or self._anchors.bit_count() > 1:
            return None
        network = {
            w: mask if requests[w].subrequest.admin else mask & ~local for w, mask in masks.items()
        }
        tries = [network]
        if not self._anchors:
            for request, mask in masks.items():
                for device in bits(mask & local):
                    tries.append(network | {request: network[request] | 1 << device})
        return next(
            (picks for attempt in tries if (picks := self._solve(attempt)) is not None), None
        )

    def _fewest(
        self,
        masks: Mapping[int, int],
        place: int,
        picks: Picks,
        every: Sequence[int],
        *,
        weighs: bool,
    ) -> int:
        """Narrow the place to the fewest of some parts, and with `weighs` to the nearest zones."""
        problem, topology = self._problem, self._device_view.topology
        used = _cover(every, union(self._counted(picks)))
        if len(used) < 2:
            return place
        needs = {self._anchors: self._anchors.bit_count()}
        for request, mask in masks.items():
            if not problem.requests[request].subrequest.admin:
                mask &= place | ~self._device_view.local
                count, known = problem.requests[request].count, needs.get(mask, 0)
                needs[mask] = (
                    max(count, known) if mask & self._device_view.shareable else count + known
                )
        if not union(needs) & self._device_view.shareable:
            needs[union(needs)] = sum(needs.values())
        candidates = union(needs) & place
        parts = problem.in_order(every, candidates & ~self._anchors)
        parts += (part for part in every if part & self._anchors and part not in parts)
        outside = ~union(every)
        best = place & (outside | union(every[index] for index in used))
        nearest = topology.distance(used) if weighs else 0
        # As many zones as are in use can still be an improvement, if they are nearer to each other.
        too_many = len(used) + 1 if weighs else len(used)
        for size in range(1, min(too_many, _MOST_PLACES)):
            found = False
            for chosen in self._subsets(parts, size, outside, needs):
                problem.budget.spend(size * size // 4 if weighs else 1)
                distance = (
                    topology.distance([every.index(part) for part in chosen]) if weighs else 0
                )
                if (found or size == len(used)) and distance >= nearest:
                    continue
                narrowed = place & (outside | union(chosen))
                if (better := self._within(masks, narrowed)) is not None:
                    self.offer(better)
                    best, nearest, found = narrowed, distance, True
                    if not weighs:
                        break
            if found:
                break
        return best

    def _subsets(
        self, parts: Sequence[int], size: int, taken: int, needs: Mapping[int, int]
    ) -> Iterator[tuple[int, ...]]:
        """Yield the sets of so many parts that hold enough candidates for each need."""
        for start in range(len(parts) - size + 1):
            self._problem.budget.spend(len(needs) * (2 + (len(parts) - start) // 6))
            for mask, count in needs.items():
                offers = sorted((mask & part).bit_count() for part in parts[start:])
                if (mask & taken).bit_count() + sum(offers[len(offers) - size :]) < count:
                    return
            if size == 0:
                yield ()
                return
            for rest in self._subsets(parts[start + 1 :], size - 1, taken | parts[start], needs):
                yield parts[start], *rest


@lru_cache(maxsize=1024)
def _rungs(device_view: DeviceView, required: Level | None) -> list[tuple[Level, Sequence[int]]]:
    """Return each level with its places, as masks of devices, tightest first."""
    topology = device_view.topology
    rungs: list[tuple[Level, Sequence[int]]] = []
    for level in LADDER:
        if not (places := topology.places[level]):
            continue
        if required and level < Level.NUMA <= required:
            # A virtual machine may hang the devices of several NUMA nodes on one root.
            wider = [p for w in LADDER if Level.NUMA <= w <= required for p in topology.places[w]]
            places = tuple(dict.fromkeys(p & outer for p in places for outer in wider if p & outer))
        rungs.append((level, places))
    return [*rungs, (Level.NODE, (topology.located,)), (Level.UNKNOWN, (device_view.local,))]


def _cover(places: Sequence[int], devices: int) -> list[int]:
    """Return the indices of few places that hold the devices: the fewest, unless they overlap."""
    used: list[int] = []
    while True:
        held = [(place & devices).bit_count() for place in places]
        if not any(held):
            return used
        used.append(held.index(max(held)))
        devices &= ~places[used[-1]]
