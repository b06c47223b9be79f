"""Keeps a pod's devices close together.

A level is tried by confining all candidates to one place of that level and solving again, so the
search itself knows nothing of locality. Admin access and network-attached devices take no part.

A new level, say an NVLink island between PCIe root and NUMA node, touches these files:
    inventory/locality.py     `_ALIASES`, a field in both `Locality` and `Topology`, and the
                              functions that fill them: `_own_word`, `locate` and `topology_of`
    search/alignment.py       `Level`, `REQUIREMENTS`, `PLACE_NAMES` and `_rungs`. `Aligner.tighten`
                              and `_rungs` treat the PCIe root as the tightest level
    inventory/canonical.py    `_nesting`, or nodes that differ at that level would count as equal
    pods/demand.py            `ALIGN_VALUES`, the values that a pod's annotation may have
    placer/why_there.py       it finds a level's field in `Locality` by position, so keep both in
                              one order
    moorage_cli               the choices of `--align` in commands/run.py, and the help of
                              `--locality-alias` in inputs.py
    moorage_claim_api         console/node.py unpacks a `Locality`, and static/node.js draws it
    docs and tests            allocation.md, run.md and tests/unit/solver/test_alignment.py

Three places read only NUMA zones and PCIe roots, and need the level only if it should weigh there
too: `Alignment` here, `Problem.tiers` in search/problem.py, and ranking/fragmentation.py.
moorage_topology changes only if the level comes from sysfs and not from a driver's attribute. The
ledger stores a level by its name, and old ledgers decide differently if their devices already have
an attribute that the new level reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, union
from moorage_solver.search.backtracking import Solver
from moorage_solver.search.problem import Picks

_MOST_OPTIONS = 8  # equally good roots, for the policy to choose among
_MOST_PLACES = 64  # in a set whose size is still worth lessening


class Level(IntEnum):
    """The smallest kind of place that holds all of a pod's devices. Lower is tighter."""

    SINGLE_DEVICE = 0
    PCIE_ROOT = 1
    NUMA = 2
    PACKAGE = 3
    NODE = 4
    UNKNOWN = 5  # some device does not say where it is

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


REQUIREMENTS = {str(level): level for level in (Level.PCIE_ROOT, Level.NUMA, Level.PACKAGE)}
PLACE_NAMES = {Level.PCIE_ROOT: "PCIe root", Level.NUMA: "NUMA node", Level.PACKAGE: "package"}


class Alignment(NamedTuple):
    """How close together some devices are. Of two alignments, the lower is the tighter."""

    level: Level = Level.SINGLE_DEVICE
    zones: int = 0  # how many the devices span
    distance: int = 0  # between those zones
    roots: int = 0  # how many the devices span


def measure(device_view: DeviceView, picked: Sequence[int]) -> Alignment:
    """Return the alignment of some devices, given as one mask for each request."""
    if sum((mask & device_view.local).bit_count() for mask in picked) < 2:
        return Alignment()
    topology, devices = device_view.topology, union(picked) & device_view.local
    rungs = _rungs(device_view, None)
    level = next(level for level, places in rungs if any(not devices & ~place for place in places))
    zones = _cover(topology.zones, devices)
    return Alignment(
        level, len(zones), topology.distance(zones), len(_cover(topology.roots, devices))
    )


def places_of(device_view: DeviceView, required: Level) -> list[int]:
    """Return the places that a pod may keep to if it requires this level, tightest first."""
    rungs = _rungs(device_view, required)
    return list(
        dict.fromkeys(place for level, places in rungs if level <= required for place in places)
    )


class Aligner:
    """Looks for the tightest allocation by solving one problem within ever larger places."""

    def __init__(self, solver: Solver, required: Level | None, anchors: int) -> None:
        self._solver = solver
        self._problem = solver.problem
        self._device_view = solver.problem.device_view
        self._required = required
        self._anchors = anchors & self._device_view.local  # devices that the pod has already
        self.best: list[Picks] = []  # the tightest found so far, all equally so
        self.alignment = Alignment()

    def satisfy(self, masks: Mapping[int, int]) -> Picks | None:
        """Return any allocation that is as tight as the pod requires, or None."""
        picks = self._solver.solve(masks)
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
                place = self._fewest(masks, place, picks, zones=True)
                if level > Level.PCIE_ROOT:
                    self._fewest(masks, place, self._within(masks, place) or picks, zones=False)
                found += 1
                if found == _MOST_OPTIONS and level == Level.PCIE_ROOT:
                    break
            if found:
                return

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
        return self._solver.solve(confined)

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
            (picks for attempt in tries if (picks := self._solver.solve(attempt)) is not None), None
        )

    def _fewest(self, masks: Mapping[int, int], place: int, picks: Picks, *, zones: bool) -> int:
        """Narrow the place to its fewest and nearest zones, or to its fewest roots."""
        problem, topology = self._problem, self._device_view.topology
        every = topology.zones if zones else topology.roots
        weighs = zones and bool(topology.distances)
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


def _rungs(device_view: DeviceView, required: Level | None) -> list[tuple[Level, Sequence[int]]]:
    """Return each level with its places, as masks of devices, tightest first."""
    topology = device_view.topology
    roots: Sequence[int] = topology.roots
    if required and required > Level.PCIE_ROOT:
        # A virtual machine may hang the devices of several NUMA nodes on one root.
        wider = topology.zones + (topology.packages if required == Level.PACKAGE else ())
        roots = list(
            dict.fromkeys(root & outer for root in roots for outer in wider if root & outer)
        )
    located = union((*topology.roots, *topology.zones, *topology.packages))
    return [
        (Level.PCIE_ROOT, roots),
        (Level.NUMA, topology.zones),
        (Level.PACKAGE, topology.packages),
        (Level.NODE, (located,)),
        (Level.UNKNOWN, (device_view.local,)),
    ]


def _cover(places: Sequence[int], devices: int) -> list[int]:
    """Return the indices of few places that hold the devices: the fewest, unless they overlap."""
    used: list[int] = []
    while True:
        held = [(place & devices).bit_count() for place in places]
        if not any(held):
            return used
        used.append(held.index(max(held)))
        devices &= ~places[used[-1]]
