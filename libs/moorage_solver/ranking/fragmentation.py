"""What a node's free capacity is worth to the kinds of pod that the cell has seen.

To a shape of which `k` more pods would fit, a node is worth nothing if `k` is 0, and otherwise its
spare devices of that sort plus what those `k` pods would use. A shape with several devices counts
again for the pods that would fit within a NUMA node, and within a PCIe root.

To that comes what `wholeness` makes of each sort of device. Shapes of several devices count
in full there, and others a little.

`k` comes from counting, not from a search: it only ranks nodes, and need not be exact.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import mul, sub
from typing import NamedTuple

from moorage_schemas.quantity import nanos
from moorage_solver.fleet.workload_mix import MILLI, DeviceCount, Shape, Weights
from moorage_solver.inventory.canonical import canonical_usage
from moorage_solver.inventory.device_set import DeviceUsage, Vector
from moorage_solver.inventory.device_view import WHOLE, DeviceView
from moorage_solver.masks import bits, union
from moorage_solver.pods.requests import Amounts, is_extended
from moorage_solver.ranking import wholeness
from moorage_solver.search.eligibility import capable
from moorage_solver.selectors import selection
from moorage_solver.selectors.selection import Selectors

_MANY = 1024  # pods, where nothing limits them
_SINGLES = 50  # pods of one device that ask as much for whole nodes as one pod of several
_COSTLIEST = 10 * selection.CHEAP  # of another pod's selectors that are run for this


class _ShapeFit(NamedTuple):
    """How the devices of one shape fit one node."""

    pods: tuple[int, int, int]  # on the node, within its zones, within its roots
    size: int  # of one pod, in thousandths of a device
    spare: int


class _Takes(NamedTuple):
    """The devices that could serve one need together."""

    devices: int
    repeats: list[tuple[int, int]]  # each that could do so more than once, and how many more times


class _Counted(NamedTuple):
    """How all shapes fit a node, by its devices and its size. Lists have an entry per row."""

    pods: list[int]
    sizes: list[int]
    spares: list[int]
    plenty: dict[str, int]  # with this much free, a resource is no limit
    usable_capacity: int
    wholeness: int


class Fragmentation:
    """Values a node's free capacity for one mix of pod shapes."""

    def __init__(self, weights: Weights) -> None:
        weights = tuple(
            (shape, weight)
            for shape, weight in weights
            if all(selection.facts_of(need.selectors).cost <= _COSTLIEST for need in shape.needs)
        )
        self.probes = tuple(sorted({need.selectors for s, _ in weights for need in s.needs}))
        self.constrained = {shape.matching for shape, _ in weights if shape.matching}
        # A row for each shape and each span that it is counted within.
        self._rows = [
            (shape, weight, span)
            for shape, weight in weights
            for span in range(3 if shape.size > 1 else 1)
        ]
        self._resources = sorted({name for shape, _ in weights for name, _ in shape.requests})
        self._requested = {
            name: [dict(shape.requests).get(name, 0) for shape, _, _ in self._rows]
            for name in self._resources
        }
        self._by_devices = lru_cache(4096)(self._count_by_devices)
        self._by_resource = lru_cache(4096)(self._count_by_resource)
        self._extended = dict.fromkeys(filter(is_extended, self._resources), 0)
        devices = (Shape(shape.needs, shape.matching, ()) for shape, _, _ in self._rows)
        numbers: dict[Shape, int] = {}
        self._sorts = [numbers.setdefault(shape, len(numbers)) for shape in devices]  # by row
        self._shapes = list(numbers)
        self._spans = [
            3 * sort + span for sort, (_, _, span) in zip(self._sorts, self._rows, strict=True)
        ]
        self._weights = [weight for _, weight, _ in self._rows]
        self._once = [0 if span else weight for _, weight, span in self._rows]
        self._sorts_wanted = _sorts_wanted(weights)
        self._all_weights = max(1, sum(weight for _, weight in weights))

    def usable_capacity(
        self, device_view: DeviceView, usage: DeviceUsage, free: Amounts, totals: Amounts
    ) -> int:
        """Return what a node in this state is worth to all the shapes, by their weights."""
        counted = self._by_devices(device_view, canonical_usage(device_view, usage).usage, totals)
        pods, plenty = counted.pods, counted.plenty
        for name, left in (self._extended | dict(free)).items() if self._extended else free:
            if left < plenty.get(name, left):
                pods = _least(pods, self._by_resource(name, left))
        if pods is counted.pods:
            return counted.usable_capacity
        usable = sum(map(mul, pods, counted.sizes)) + sum(compress(counted.spares, pods))
        return usable + counted.wholeness

    def _count_by_resource(self, name: str, free: int) -> list[int]:
        free = max(0, free // MILLI)
        return [
            min(_MANY, free // requested) if requested else _MANY
            for requested in self._requested[name]
        ]

    def _count_by_devices(
        self, device_view: DeviceView, usage: DeviceUsage, totals: Amounts
    ) -> _Counted:
        fits = [_fit(shape, device_view, usage) for shape in self._shapes]
        pods = list(map([k for fit in fits for k in fit.pods].__getitem__, self._spans))
        for name, total in totals:
            if name in self._requested:
                pods = _least(pods, self._by_resource(name, total))
        sizes = list(map(mul, self._weights, map([f.size for f in fits].__getitem__, self._sorts)))
        spares = list(map(mul, self._once, map([f.spare for f in fits].__getitem__, self._sorts)))
        plenty = {
            name: MILLI * max(map(mul, pods, requested))
            for name, requested in self._requested.items()
        }
        usable_capacity = sum(map(mul, pods, sizes)) + sum(compress(spares, pods))
        whole = self._wholeness(device_view, usage, dict(totals).get("cpu"))
        return _Counted(pods, sizes, spares, plenty, usable_capacity + whole, whole)

    def _wholeness(self, device_view: DeviceView, usage: DeviceUsage, cpus: int | None) -> int:
        value = 0
        for selectors, (weight, cpus_each) in self._sorts_wanted.items():
            devices = _usable(DeviceCount(selectors, (), 0), device_view)
            together, alone = wholeness.of_node(device_view, devices, usage)
            factor = wholeness.headroom(cpus, cpus_each * devices.bit_count()) if alone else 0
            value += weight * (together + alone * factor // (2 * WHOLE)) // _SINGLES
        if device_view.drawing:
            value += self._all_weights * wholeness.of_partitions(device_view, usage)
        return value


def _sorts_wanted(weights: Weights) -> dict[Selectors, tuple[int, int]]:
    """Return for each sort of device how much wholeness counts, and the CPU that goes with one."""
    weight, cpus, devices = Counter[Selectors](), Counter[Selectors](), Counter[Selectors]()
    for shape, pods in weights:
        for need in shape.needs:
            weight[need.selectors] += pods * (1 if shape.size == 1 else _SINGLES)
            cpus[need.selectors] += pods * MILLI * dict(shape.requests).get("cpu", 0)
            devices[need.selectors] += pods * (need.count or 1)
    return {each: (weight[each], cpus[each] // devices[each]) for each in weight}


def _least(pods: list[int], limits: list[int]) -> list[int]:
    return [k if k < limit else limit for k, limit in zip(pods, limits, strict=True)]


@lru_cache(maxsize=65536)
def _fit(shape: Shape, device_view: DeviceView, usage: DeviceUsage) -> _ShapeFit:
    counted = []
    size = spare = usable = 0
    for need in shape.needs:
        devices = _usable(need, device_view)
        count = need.count or devices.bit_count()
        takes = _takes(need, device_view, usage)
        if not count or takes.devices.bit_count() < count:
            return _ShapeFit((0, 0, 0), 0, 0)
        counted.append((takes, count))
        usable |= takes.devices
        size += _offers(need, device_view)[1] * count
        spare += _spare(device_view, devices, usage)

    def pods_within(places: Sequence[int]) -> int:
        total = 0
        for place in places:
            pods = _MANY
            for (devices, repeats), count in counted:
                times = (devices & place).bit_count()
                if repeats and times >= count:
                    times += sum(more for device, more in repeats if place >> device & 1)
                pods = min(pods, times // count)
            total += pods
        return total

    pods = pods_within(device_view.values[shape.matching] if shape.matching else (-1,))
    if shape.size == 1:
        return _ShapeFit((pods, 0, 0), size, spare)
    # Where places are unknown, a pod is as well off anywhere.
    zoned, rooted = (
        min(pods, pods_within(places)) if union(places) & usable else pods
        for places in (device_view.topology.zones, device_view.topology.roots)
    )
    return _ShapeFit((pods, zoned, min(zoned, rooted)), size, spare)


@lru_cache(maxsize=256)
def _spare(device_view: DeviceView, devices: int, usage: DeviceUsage) -> int:
    return device_view.spare(devices, usage)


@lru_cache(maxsize=256)
def _takes(need: DeviceCount, device_view: DeviceView, usage: DeviceUsage) -> _Takes:
    devices, _ = _offers(need, device_view)
    charges = capable(_amounts(need.capacity), device_view).charges
    left, able, repeats = list(usage.left), 0, []
    for device in devices:
        times = 1 - (usage.busy >> device & 1)
        if times and (own := device_view.own[device]) is not None:
            times = _times(left[own], charges[device])
        if times > 0 and (draws := device_view.draws[device]) and not usage.shared >> device & 1:
            if not all(
                device_view.stocks[stock].affords(draw, left[stock]) for stock, draw in draws
            ):
                continue
            for stock, draw in draws:
                left[stock] = tuple(map(sub, left[stock], draw))
        if times > 0:
            able |= 1 << device
        if times > 1:
            repeats.append((device, times - 1))
    return _Takes(able, repeats)


@lru_cache(maxsize=4096)
def _offers(need: DeviceCount, device_view: DeviceView) -> tuple[list[int], int]:
    """Return the devices that suit a need, thriftiest first, and what one take uses of that."""
    able, charges, _ = capable(_amounts(need.capacity), device_view)
    sizes, costs = {}, {}
    for device in bits(able & _usable(need, device_view)):
        own, draws = device_view.own[device], device_view.draws[device]
        sizes[device] = costs[device] = device_view.measure(*draws[0]) if draws else WHOLE
        if own is not None:
            sizes[device] = device_view.share(device, charges[device])
            costs[device] //= max(1, _times(device_view.stocks[own].totals, charges[device]))
    devices = sorted(costs, key=costs.__getitem__)
    return devices, sizes[devices[0]] if devices else 0


def _usable(need: DeviceCount, device_view: DeviceView) -> int:
    return device_view.probes[need.selectors] & ~device_view.tainted & ~device_view.undeclared


def _times(left: Vector, charge: Vector) -> int:
    pairs = zip(left, charge, strict=True)
    return min([have // taken for have, taken in pairs if taken], default=_MANY)


@lru_cache(maxsize=1024)
def _amounts(capacity: tuple[tuple[str, str], ...]) -> Amounts:
    return tuple((name, nanos(amount)) for name, amount in capacity)
