"""How many devices of each class are free and used, node by node."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from moorage_schemas.quantity import UNIT
from moorage_solver.fleet import supply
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
            idle: dict[tuple[str, str], list[int]] = {}
            for index in bits(device_set.passing(selectors)):
                row = name, device_set.devices[index].node_name or ""
                total[row] += 1
                if (busy | shared) >> index & 1:
                    used[row] += 1
                elif not layout.taints[index] and _is_affordable(layout, index, left):
                    free[row] += 1
                    idle.setdefault(row, []).append(index)
            remaining = list(left)
            for row, devices in idle.items():
                at_once[row] += supply.at_once(layout, devices, remaining)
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


def left_out(fleet: Fleet) -> list[str]:
    """Return a line for each pool whose devices `usage` does not count, with the reason."""
    return [
        f"pool {'/'.join(pool_id)} {pool.fault}"
        for pool_id, pool in sorted(fleet.pools.items())
        if pool.fault
    ]


def _is_affordable(layout: DeviceSetLayout, device: int, left: Sequence[Vector]) -> bool:
    return all(layout.stocks[at].affords(draw, left[at]) for at, draw in layout.draws[device])
