"""Which sorts of published device take CPUs or memory, so that the rest can be judged faster."""

from collections import Counter
from functools import lru_cache

from moorage_solver.devices import Traits
from moorage_solver.inventory.pools import Pool
from moorage_solver.selectors.selection import Selectors, verdict
from moorage_topology.compute import DRIVER


class ComputeDevices:
    """The NUMA zones of Moorage's own driver, and devices with `nodeAllocatableResources`."""

    def __init__(self) -> None:
        self.charging: Counter[Traits] = Counter()
        self._zones: Counter[Traits] = Counter()
        self.any_passes = lru_cache(1024)(self._any_passes)

    def count(self, pool: Pool, sign: int) -> None:
        """Take in a pool that is published, or with -1 one that is withdrawn."""
        for device in pool.devices:
            is_charging = device.spec.node_allocatable_resources
            if is_charging or pool.id[0] == DRIVER:
                counts, traits = self.charging if is_charging else self._zones, device.traits(None)
                counts[traits] += sign
                if not counts[traits]:
                    del counts[traits]
                self.any_passes.cache_clear()

    def _any_passes(self, selectors: Selectors, with_zones: bool) -> bool:
        sorts = (*self.charging, *(self._zones if with_zones else ()))
        return any(verdict(selectors, traits) is not False for traits in sorts)
