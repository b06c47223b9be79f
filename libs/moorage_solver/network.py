"""Network-attached devices, as far as one demand can tell their states apart.

Taking one changes what every node that reaches it can offer. But a pod that wants two cannot tell
ninety free ones from eighty-nine. So nodes are ranked with a stand-in for the real usage, which
stays the same until some sort of device nearly runs out.
"""

from collections.abc import Hashable
from operator import ge

from moorage_solver import selection
from moorage_solver.demand import Demand
from moorage_solver.devices import BadCapacity, Traits
from moorage_solver.eligibility import charge_of
from moorage_solver.hardware import Reads
from moorage_solver.masks import bits, by_key, first, mask_of
from moorage_solver.shelf import Shelf, Usage, Vector


class StandIn:
    def __init__(self, demand: Demand, reach: Shelf, reads: Reads) -> None:
        asks, form, traits = demand.asks(), reach.form, reach.traits(reads.attributes)
        self._reach = reach
        self._most = sum(ask.count or 0 for ask in asks)
        self._exact = bool(reads.derived) or any(
            ask.count is None or selection.needs(ask.selectors).cost > selection.CHEAP
            for ask in asks
        )
        self._idle = Usage((1 << len(traits)) - 1, 0, tuple(each.totals for each in form.stocks))
        relevant = {
            kind: self._exact
            or any(selection.verdict(a.selectors, kind) is not False for a in asks)
            for kind in dict.fromkeys(traits)
        }
        self.matters = any(relevant.values())
        # Counters tie devices together, so no such device can stand in for another.
        self._exact |= bool(
            mask_of(relevant[t] and d for t, d in zip(traits, form.draws, strict=True))
        )
        sorts = by_key(
            [_sort(reach, index, kind, reads)] if relevant[kind] else []
            for index, kind in enumerate(traits)
        )
        self._sorts: list[tuple[int, Vector | None]] = []  # with the most that it could take of one
        for devices in sorts.values():
            kind = traits[next(bits(devices))]
            try:
                charges = [charge for ask in asks if (charge := charge_of(ask.capacity, kind))]
            except BadCapacity:
                charges, self._exact = [], True
            most = tuple(map(sum, zip([0] * len(kind.capacity), *charges, strict=True)))
            self._sorts.append((devices, most if kind.shareable else None))

    def of(self, usage: Usage) -> Usage:
        if self._exact and self.matters:
            return usage
        busy, shared, left = self._idle.busy, 0, list(self._idle.left)
        own = self._reach.form.own
        for devices, most in self._sorts:
            ample = devices & ~usage.busy
            for device in bits(ample & usage.shared) if most is not None else ():
                if not all(map(ge, usage.left[own[device] or 0], most or ())):
                    ample ^= 1 << device
            if most is None or ample.bit_count() >= self._most:
                busy &= ~first(devices, min(self._most, ample.bit_count()), (-1,))
                continue
            busy = busy & ~devices | usage.busy & devices
            scarce = devices & usage.shared & ~ample
            shared |= scarce
            for device in bits(scarce):
                left[own[device] or 0] = usage.left[own[device] or 0]
        return Usage(busy, shared, tuple(left))


def _sort(reach: Shelf, device: int, traits: Traits, reads: Reads) -> Hashable:
    """Equal for devices that can stand in for each other."""
    form = reach.form
    flags = form.late >> device & 1, form.skipping >> device & 1
    values = tuple(map(reach.devices[device].values, reads.constrained))
    return traits, form.taints[device], form.node_charges[device], flags, values
