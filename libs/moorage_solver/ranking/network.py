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
from moorage_solver.masks import bits, by_key, first
from moorage_solver.pods.demand import Demand
from moorage_solver.search.eligibility import charge_of
from moorage_solver.selectors import selection


class NetworkUsageClass:
    """Maps the usage of network-attached devices to one that a demand cannot tell from it."""

    def __init__(self, demand: Demand, network_devices: DeviceSet, reads: Reads) -> None:
        subrequests = demand.subrequests()
        layout = network_devices.layout
        traits = network_devices.traits(reads.attributes)
        self._network_devices = network_devices
        self._most = sum(subrequest.count or 0 for subrequest in subrequests)
        self._exact = bool(reads.derived) or any(
            subrequest.count is None
            or selection.facts_of(subrequest.selectors).cost > selection.CHEAP
            for subrequest in subrequests
        )
        self._idle = DeviceUsage(
            (1 << len(traits)) - 1, 0, tuple(stock.totals for stock in layout.stocks)
        )
        relevant = {
            kind: self._exact
            or any(
                selection.verdict(subrequest.selectors, kind) is not False
                for subrequest in subrequests
            )
            for kind in dict.fromkeys(traits)
        }
        self.matters = any(relevant.values())
        # Counters tie devices together, so no such device can stand in for another.
        if any(relevant[kind] and draws for kind, draws in zip(traits, layout.draws, strict=True)):
            self._exact = True
        sorts = by_key(
            [_sort(network_devices, index, kind, reads)] if relevant[kind] else []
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
        """Return the usage that stands in for this real one."""
        if self._exact and self.matters:
            return usage
        busy, shared, left = self._idle.busy, 0, list(self._idle.left)
        own = self._network_devices.layout.own
        for devices, most in self._sorts:
            ample = devices & ~usage.busy
            if most is not None:
                for device in bits(ample & usage.shared):
                    if not all(map(ge, usage.left[own[device] or 0], most)):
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


def _sort(network_devices: DeviceSet, device: int, traits: Traits, reads: Reads) -> Hashable:
    """Return a key that is equal for devices that can stand in for each other."""
    layout = network_devices.layout
    flags = layout.with_binding_conditions >> device & 1, layout.skipping >> device & 1
    values = tuple(map(network_devices.devices[device].values, reads.constrained))
    return traits, layout.taints[device], layout.node_charges[device], flags, values
