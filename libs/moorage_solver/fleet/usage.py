"""How many devices of each class are free and used, node by node."""

from collections import Counter

from msgspec import Struct

from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.masks import bits


class ClassUsage(Struct, frozen=True):
    """The devices of one class on one node, counted."""

    device_class: str
    node: str  # empty for network-attached devices
    total: int
    used: int  # held by a claim, whole or in part
    free: int  # held by none, untainted, and with the counters that it needs


def usage(fleet: Fleet) -> list[ClassUsage]:
    """Return a row for each class and each node that has devices of it, sorted by both."""
    total: Counter[tuple[str, str]] = Counter()
    used, free = total.copy(), total.copy()
    for pool in fleet.pools.values():
        device_set = DeviceSet(pool.as_parts())
        busy, shared, left = device_set.usage(fleet.holdings)
        for name, selectors in fleet.classes.selectors.items():
            for index in bits(device_set.passing(selectors)):
                row = name, device_set.devices[index].node_name or ""
                total[row] += 1
                if (busy | shared) >> index & 1:
                    used[row] += 1
                elif not device_set.layout.taints[index]:
                    stocks, draws = device_set.layout.stocks, device_set.layout.draws[index]
                    if all(stocks[at].affords(draw, left[at]) for at, draw in draws):
                        free[row] += 1
    return [ClassUsage(*row, count, used[row], free[row]) for row, count in sorted(total.items())]


def left_out(fleet: Fleet) -> list[str]:
    """Return a line for each pool whose devices `usage` does not count, with the reason."""
    return [
        f"pool {'/'.join(pool_id)} {pool.fault}"
        for pool_id, pool in sorted(fleet.pools.items())
        if pool.fault
    ]
