"""How many devices of each class are free and used, node by node."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from operator import sub

from msgspec import Struct

from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.resource import DeviceResult
from moorage_solver.devices import Published
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.device_set import DeviceSet, DeviceSetLayout, Vector
from moorage_solver.masks import bits
from moorage_solver.pods.requests import is_extended


class ClassUsage(Struct, frozen=True):
    """The devices of one class on one node, counted."""

    device_class: str  # or the resource of a device plugin
    node: str  # empty for network-attached devices
    total: int
    used: int  # held by a claim, whole or in part
    free: int  # held by none, untainted, and with the counters that it needs
    at_once: int  # of the free ones, since partitions of one card exclude each other


def usage(fleet: Fleet) -> list[ClassUsage]:
    """Return a row for each class or device plugin and each node that has any, sorted by both."""
    total: Counter[tuple[str, str]] = Counter()
    used, free, at_once = total.copy(), total.copy(), total.copy()
    for pool in fleet.pools.values():
        device_set = DeviceSet(pool.as_parts())
        busy, shared, left = device_set.usage(fleet.holdings)
        layout = device_set.layout
        for name, selectors in fleet.classes.selectors.items():
            remaining = list(left)
            # The smallest partitions first, of which the most fit together.
            for index in sorted(
                bits(device_set.passing(selectors)), key=lambda at: _size(layout, at)
            ):
                row = name, device_set.devices[index].node_name or ""
                total[row] += 1
                if (busy | shared) >> index & 1:
                    used[row] += 1
                elif not layout.taints[index] and _is_affordable(layout, index, left):
                    free[row] += 1
                    if _is_affordable(layout, index, remaining):
                        at_once[row] += 1
                        for at, draw in layout.draws[index]:
                            remaining[at] = tuple(map(sub, remaining[at], draw))
    for node_info in fleet.nodes.values():
        for name, amount in node_info.totals:
            if is_extended(name):
                row, count = (name, node_info.name), amount // UNIT
                taken = min(count, node_info.requested.get(name, 0) // UNIT)
                for counts, more in (
                    (total, count),
                    (used, taken),
                    (free, count - taken),
                    (at_once, count - taken),
                ):
                    counts[row] += more
    rows = sorted(total.items())
    return [ClassUsage(*row, count, used[row], free[row], at_once[row]) for row, count in rows]


def part_of(device: Published | None, result: DeviceResult) -> Fraction:
    """Return how much of a device a result holds: of a share, its largest part of any capacity."""
    if result.admin_access:
        return Fraction(0)
    if not (device and result.share_id and result.consumed_capacity):
        return Fraction(1)
    whole = {name: nanos(each.value) for name, each in device.spec.capacity.items()}
    taken = ((nanos(amount), whole.get(name)) for name, amount in result.consumed_capacity.items())
    return min(Fraction(1), max((Fraction(n, of) for n, of in taken if of), default=Fraction(1)))


def left_out(fleet: Fleet) -> list[str]:
    """Return a line for each pool whose devices `usage` does not count, with the reason."""
    return [
        f"pool {'/'.join(pool_id)} {pool.fault}"
        for pool_id, pool in sorted(fleet.pools.items())
        if pool.fault
    ]


def _size(layout: DeviceSetLayout, device: int) -> int:
    return sum(sum(draw) for _, draw in layout.draws[device])


def _is_affordable(layout: DeviceSetLayout, device: int, left: Sequence[Vector]) -> bool:
    return all(layout.stocks[at].affords(draw, left[at]) for at, draw in layout.draws[device])
