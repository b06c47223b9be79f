"""Network-attached devices, as far as one demand can tell their states apart.

Taking one changes what every node that reaches it can offer. But a pod that wants two cannot tell
ninety free ones from eighty-nine. So nodes are ranked with a stand-in for the real usage, which
stays the same until some sort of device nearly runs out.
"""

from collections.abc import Hashable
from operator import ge

from moorage_solver.devices import BadCapacity, Traits
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage, Vector
from moorage_solver.inventory.device_view import Reads
from moorage_solver.masks import bits, by_key, first, mask_of
from moorage_solver.pods.demand import Demand
from moorage_solver.search.eligibility import charge_of
from moorage_solver.selectors import selection


class NetworkUsageClass:
    def __init__(self, demand: Demand, reach: DeviceSet, reads: Reads) -> None:
        subrequests, form, traits = (
            demand.subrequests(),
            reach.layout,
            reach.traits(reads.attributes),
        )
        self._reach = reach
        self._most = sum(subrequest.count or 0 for subrequest in subrequests)
        self._exact = bool(reads.derived) or any(
            subrequest.count is None
            or selection.facts_of(subrequest.selectors).cost > selection.CHEAP
            for subrequest in subrequests
        )
        self._idle = DeviceUsage(
            (1 << len(traits)) - 1, 0, tuple(each.totals for each in form.stocks)
        )
        relevant = {
            kind: self._exact
            or any(selection.verdict(a.selectors, kind) is not False for a in subrequests)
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
                charges = [
                    charge
                    for subrequest in subrequests
                    if (charge := charge_of(subrequest.capacity, kind))
                ]
            except BadCapacity:
                charges, self._exact = [], True
            most = tuple(map(sum, zip([0] * len(kind.capacity), *charges, strict=True)))
            self._sorts.append((devices, most if kind.shareable else None))

    def of(self, usage: DeviceUsage) -> DeviceUsage:
        if self._exact and self.matters:
            return usage
        busy, shared, left = self._idle.busy, 0, list(self._idle.left)
        own = self._reach.layout.own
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
        return DeviceUsage(busy, shared, tuple(left))


def _sort(reach: DeviceSet, device: int, traits: Traits, reads: Reads) -> Hashable:
    """Equal for devices that can stand in for each other."""
    form = reach.layout
    flags = form.with_binding_conditions >> device & 1, form.skipping >> device & 1
    values = tuple(map(reach.devices[device].values, reads.constrained))
    return traits, form.taints[device], form.node_charges[device], flags, values
