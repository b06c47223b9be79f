"""What it is worth that a node, a zone or a card is wholly free, whatever has been asked for.

The largest pods come rarely, and cannot start unless such a unit has been kept for them. Values are
in thousandths of a device, as those of `fragmentation` are.
"""

from functools import lru_cache

from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import WHOLE, DeviceView
from moorage_solver.masks import bits

_LARGE_NODE = 8  # devices. A whole node of fewer counts for less than its devices
_MOST_HEADROOM = 2 * WHOLE


@lru_cache(maxsize=65536)
def of_node(device_view: DeviceView, devices: int, usage: DeviceUsage) -> tuple[int, int]:
    """Return the value of having these devices free together, and that of a node that has all free.

    The first grows as the square, so a pod goes to the fullest node and the emptiest ones drain.
    """
    total, free = _cards(device_view, devices, usage)
    if not total:
        return 0, 0
    zones = (_cards(device_view, devices & zone, usage) for zone in device_view.topology.zones)
    whole_zones = sum(size for size, idle in zones if size == idle)
    together = WHOLE * (2 * free * free + total * whole_zones) // (4 * total)
    return together, WHOLE * total * min(total, _LARGE_NODE) // _LARGE_NODE if free == total else 0


def headroom(has: int | None, needed: int) -> int:
    """Return a whole node's factor in thousandths, by its CPUs against those that would fill it.

    So the nodes that could take the largest pods are broken into last.
    """
    ratio = min(_MOST_HEADROOM, WHOLE * has // needed) if has and needed else _MOST_HEADROOM
    return ratio**3 // WHOLE**2


@lru_cache(maxsize=65536)
def of_partitions(device_view: DeviceView, usage: DeviceUsage) -> int:
    """Return the value of the partitions that can still be made, each card's largest above all."""
    value, stocks = 0, device_view.stocks
    for stock, users in device_view.drawers.items():
        draws = (device_view.draws[each] for each in bits(users & device_view.local & ~usage.busy))
        possible = (
            own for own in draws if all(stocks[at].affords(d, usage.left[at]) for at, d in own)
        )
        sizes = [device_view.measure(stock, dict(own)[stock]) for own in possible]
        value += max(sizes, default=0) ** 2 // WHOLE
        value += sum(size * size for size in sizes) // (8 * WHOLE)
    return value


def _cards(device_view: DeviceView, devices: int, usage: DeviceUsage) -> tuple[int, int]:
    """Return how many whole devices or counter sets these are, and how many are untouched."""
    plain = devices & ~device_view.drawing
    total, free = plain.bit_count(), (plain & ~usage.busy & ~usage.shared).bit_count()
    for stock, users in device_view.drawers.items() if devices != plain else ():
        if users & devices:
            total, free = total + 1, free + (usage.left[stock] == device_view.stocks[stock].totals)
    return total, free
