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
        """The slices come in the order of their names. The rules are those that may reach it."""
        newest = max(each.spec.pool.generation for each in slices)
        slices = [each for each in slices if each.spec.pool.generation == newest]
        specs = [each.spec for each in slices]
        self.id: PoolId = specs[0].driver, specs[0].pool.name
        self.devices = [taint(Published.of(each, spec)) for spec in specs for each in spec.devices]
        self.counters = {
            each.name: {name: nanos(counter.value) for name, counter in each.counters.items()}
            for spec in specs
            for each in spec.shared_counters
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
        return [PoolPart(self, *where, tuple(devices)) for where, devices in self.parts.items()]

    def names(self) -> set[tuple[str, str]]:
        """All that a selector could mention and find here."""
        found = {("driver", self.id[0])}
        for field in ("attributes", "capacity"):
            written = {name for each in self.devices for name in getattr(each.spec, field)}
            found.update((field, n if "/" in n else f"{self.id[0]}/{n}") for n in written)
        return found

    def _fault(self, specs: Sequence[ResourceSliceSpec]) -> str:
        expected = specs[0].pool.resource_slice_count
        if expected and len(specs) != expected:
            return f"is incomplete: it has {len(specs)} of {expected} slices"
        if name := _repeated(device.id.name for device in self.devices):
            return f"is invalid: it has two devices named {name}"
        if name := _repeated(each.name for spec in specs for each in spec.shared_counters):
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
