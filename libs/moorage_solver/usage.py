"""How many devices of each class are free and used, node by node."""

from collections import Counter

from msgspec import Struct

from moorage_solver import cel
from moorage_solver.fleet import Fleet


class ClassUsage(Struct, frozen=True):
    device_class: str
    node: str  # empty for network-attached devices
    total: int
    used: int  # held by a claim, whole or in part
    free: int  # held by none, and open to a claim that has no tolerations


def usage(fleet: Fleet) -> list[ClassUsage]:
    """A row for each class and node that has devices of it, sorted by both."""
    total: Counter[tuple[str, str]] = Counter()
    used: Counter[tuple[str, str]] = Counter()
    for device in fleet._published.values():
        for name, device_class in fleet.classes.items():
            selectors = (each.cel.expression for each in device_class.spec.selectors if each.cel)
            try:
                if all(cel.selector(each).matches(device.traits(None)) for each in selectors):
                    total[name, device.node_name or ""] += 1
                    used[name, device.node_name or ""] += device.id in fleet.holders
            except cel.SelectorError:
                continue
    return [ClassUsage(*row, n, used[row], n - used[row]) for row, n in sorted(total.items())]
