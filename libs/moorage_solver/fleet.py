"""What exists and what is held. The ledger's `evolve` keeps it current; nothing here judges."""

from collections import Counter
from collections.abc import Iterable

from moorage_schemas._core import Node, Pod, Taint
from moorage_schemas._meta import Key, Object
from moorage_schemas._quantity import nanos
from moorage_schemas._resource import DeviceClass, ResourceClaim, ResourceSlice
from moorage_solver.devices import DeviceId, Published
from moorage_solver.journal import Journal
from moorage_solver.node_rules import CORDON, NAME, selects
from moorage_solver.requests import pod_requests

PoolId = tuple[str, str]
_NOT_READY = Taint("node.kubernetes.io/not-ready", effect="NoSchedule")


class Machine:
    """A node: one with a Node object, or one that a slice implies."""

    __slots__ = ("allocatable", "devices", "labels", "name", "node", "requested", "taints")

    def __init__(self, name: str) -> None:
        self.name = name
        self.devices: dict[PoolId, tuple[Published, ...]] = {}
        self.requested: Counter[str] = Counter()
        self.describe(None)

    def describe(self, node: Node | None) -> None:
        self.node = node
        self.labels = {"kubernetes.io/hostname": self.name, NAME: self.name}
        self.taints: tuple[Taint, ...] = ()
        self.allocatable: dict[str, int] = {}
        if node:
            self.labels = node.metadata.labels | {NAME: self.name}
            self.taints = node.spec.taints
            self.taints += (CORDON,) * node.spec.unschedulable + (_NOT_READY,) * (not node.ready)
            offered = node.status.allocatable or node.status.capacity
            self.allocatable = {name: nanos(amount) for name, amount in offered.items()}

    @property
    def exists(self) -> bool:
        return bool(self.node or self.devices)


class Fleet:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.classes: dict[str, DeviceClass] = {}
        self.holders: dict[DeviceId, set[Key]] = {}
        self.changed: Journal[str] = Journal()  # machines, by name
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._published: dict[DeviceId, Published] = {}
        self._pools: dict[PoolId, tuple[Published, ...]] = {}
        self._network: dict[PoolId, tuple[Published, ...]] = {}

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object. Kinds that placement does not read pass by."""
        match new or old:
            case Pod():
                self._count_pod(old, -1)
                self._count_pod(new, +1)
            case ResourceClaim():
                self._hold(key, old, held=False)
                self._hold(key, new, held=True)
            case ResourceSlice():
                self._replace_slice(key.name, old, new)
            case Node():
                self._machine(key.name).describe(new if isinstance(new, Node) else None)
            case DeviceClass() as device_class if new:
                self.classes[key.name] = device_class
            case DeviceClass():
                del self.classes[key.name]

    def devices_of(self, machine: Machine) -> list[Published]:
        """Every device that the machine reaches, in the order in which they are tried."""
        found = [device for _, pool in sorted(machine.devices.items()) for device in pool]
        for _, pool in sorted(self._network.items()):
            found += (device for device in pool if selects(device.node_selector, machine.labels))
        return found

    def _machine(self, name: str) -> Machine:
        """The machine, marked as changed."""
        self.changed.touch(name)
        if name not in self.machines:
            self.machines[name] = Machine(name)
        return self.machines[name]

    def _count_pod(self, pod: Object | None, sign: int) -> None:
        if isinstance(pod, Pod) and pod.placed and not pod.finished:
            requested = self._machine(pod.spec.node_name).requested
            for name, amount in pod_requests(pod.spec):
                requested[name] += sign * amount

    def _hold(self, key: Key, claim: Object | None, *, held: bool) -> None:
        if not (isinstance(claim, ResourceClaim) and claim.status.allocation):
            return
        for result in claim.status.allocation.devices.results:
            if result.admin_access:
                continue
            device_id = DeviceId(result.driver, result.pool, result.device)
            holders = self.holders.setdefault(device_id, set())
            (holders.add if held else holders.discard)(key)
            if not holders:
                del self.holders[device_id]
            if device := self._published.get(device_id):
                self._touch([device])

    def _replace_slice(self, name: str, old: Object | None, new: Object | None) -> None:
        if isinstance(old, ResourceSlice):
            pool = (old.spec.driver, old.spec.pool.name)
            del self._slices[pool][name]
            self._publish(pool)
        if isinstance(new, ResourceSlice):
            pool = (new.spec.driver, new.spec.pool.name)
            self._slices.setdefault(pool, {})[name] = new
            self._publish(pool)

    def _publish(self, pool: PoolId) -> None:
        withdrawn = self._pools.pop(pool, ())
        self._network.pop(pool, None)
        for device in withdrawn:
            self._published.pop(device.id, None)
            if device.node_name:
                self.machines[device.node_name].devices.pop(pool, None)
        self._touch(withdrawn)

        specs = [each.spec for _, each in sorted(self._slices[pool].items())]
        if not specs:
            del self._slices[pool]
            return
        newest = max(spec.pool.generation for spec in specs)
        current = [spec for spec in specs if spec.pool.generation == newest]
        devices = tuple(Published.of(device, spec) for spec in current for device in spec.devices)
        self._pools[pool] = devices
        for device in devices:
            self._published[device.id] = device
            home = self._machine(device.node_name).devices if device.node_name else self._network
            home[pool] = (*home.get(pool, ()), device)
        self._touch(devices)

    def _touch(self, devices: Iterable[Published]) -> None:
        names = {device.node_name for device in devices}
        for name in self.machines if None in names else filter(None, names):
            self.changed.touch(name)
