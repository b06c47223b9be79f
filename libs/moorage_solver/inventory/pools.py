"""A pool: the devices and counters of the newest generation of its slices."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from moorage_schemas.core import NodeSelector
from moorage_schemas.meta import Object
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import (
    CounterConsumption,
    DeviceTaintRule,
    ResourceSlice,
    ResourceSliceSpec,
)
from moorage_solver.devices import PoolId, Published

Where = tuple[str | None, NodeSelector | None]  # a node's name or a selector; neither: every node


class Pool:
    """The devices that one driver publishes under one pool name. A change makes a new one."""

    __slots__ = (
        "counters",
        "devices",
        "fault",
        "groups",
        "id",
        "is_set_aside",
        "parts",
        "shares_network_counters",
        "version",
    )

    def __init__(
        self,
        slices: Sequence[ResourceSlice],
        taint: Callable[[Published], Published],
        rules: Iterable[DeviceTaintRule],
    ) -> None:
        """Take the slices in the order of their names, and the taint rules that may apply."""
        newest = max(part.spec.pool.generation for part in slices)
        slices = [part for part in slices if part.spec.pool.generation == newest]
        specs = [part.spec for part in slices]
        self.id: PoolId = specs[0].driver, specs[0].pool.name
        self.devices = [
            taint(Published.of(device, spec)) for spec in specs for device in spec.devices
        ]
        self.counters = {
            counter_set.name: {
                name: nanos(counter.value) for name, counter in counter_set.counters.items()
            }
            for spec in specs
            for counter_set in spec.shared_counters
        }
        self.groups: dict[str, set[str]] = {}  # the compatibility groups on each counter set
        for use in (use for device in self.devices for use in device.spec.consumes_counters):
            self.groups.setdefault(use.counter_set, set()).update(groups_of(use))
        not_understood = _not_understood([*slices, *rules])
        self.is_set_aside = bool(not_understood)
        self.fault = not_understood or self._fault(specs)  # why no device of it may be allocated
        self.version = 0  # rises whenever one of them is taken or freed

        self.parts: dict[Where, list[Published]] = {
            (spec.node_name or None, spec.node_selector): []
            for spec in specs
            if spec.node_name or not (spec.per_device_node_selection or spec.shared_counters)
        }
        for device in self.devices:
            self.parts.setdefault((device.node_name, device.node_selector), []).append(device)
        # Devices that share counters with network-attached ones are kept with those.
        self.shares_network_counters = bool(self.counters) and any(
            name is None for name, _ in self.parts
        )

    def as_parts(self) -> list["PoolPart"]:
        """Return the pool's devices, grouped by the nodes that reach them."""
        return [PoolPart(self, *where, tuple(devices)) for where, devices in self.parts.items()]

    def names(self) -> set[tuple[str, str]]:
        """Return all that a selector could mention and find here, each as a field and a name."""
        found = {("driver", self.id[0])}
        for field in ("attributes", "capacity"):
            written = {name for device in self.devices for name in getattr(device.spec, field)}
            found.update((field, n if "/" in n else f"{self.id[0]}/{n}") for n in written)
        return found

    def _fault(self, specs: Sequence[ResourceSliceSpec]) -> str:
        expected = specs[0].pool.resource_slice_count
        if expected and len(specs) != expected:
            return f"is incomplete: it has {len(specs)} of {expected} slices"
        if name := _repeated(device.id.name for device in self.devices):
            return f"is invalid: it has two devices named {name}"
        if name := _repeated(
            counter_set.name for spec in specs for counter_set in spec.shared_counters
        ):
            return f"is invalid: it has two counter sets named {name}"
        for device in self.devices:
            for use in device.spec.consumes_counters:
                known = self.counters.get(use.counter_set)
                if known is None or not use.counters.keys() <= known.keys():
                    return f"is invalid: {device.id.name} uses counters that it does not define"
        return ""


class PoolPart(Struct, frozen=True, eq=False):
    """Those devices of one pool that the same nodes reach."""

    pool: Pool
    node_name: str | None
    node_selector: NodeSelector | None
    devices: tuple[Published, ...]

    @property
    def local(self) -> bool:
        """Tell whether these count as one node's own devices, and not as network-attached."""
        return self.node_name is not None and not self.pool.shares_network_counters


def groups_of(use: CounterConsumption) -> tuple[str, ...]:
    """Return a device's compatibility groups. Those that name none form a group of their own."""
    return use.compatibility_groups or ("",)


def _not_understood(sources: Iterable[Object]) -> str:
    for source in sources:
        if fields := source.unknown_fields:
            subject = f"{source.kind} {source.metadata.name}"
            return f"is set aside: {subject} has {', '.join(fields)}, which Moorage does not know"
    return ""


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
