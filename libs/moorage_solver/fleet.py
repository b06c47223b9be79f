"""What exists and what is held. The ledger's `evolve` keeps it current; nothing here judges."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from msgspec.json import encode
from msgspec.structs import replace

from moorage_schemas._core import Node, Pod, QosOffer, Taint
from moorage_schemas._meta import Key, Object
from moorage_schemas._quantity import nanos
from moorage_schemas._resource import (
    DeviceClass,
    DeviceResult,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    ResourceSliceSpec,
)
from moorage_solver import qos, taints
from moorage_solver.demand import ALIGN, Classes, Unmeetable, demand_of
from moorage_solver.devices import DeviceId, PoolId, Published
from moorage_solver.journal import Journal
from moorage_solver.node_rules import CORDON, NAME, NOT_READY, selects
from moorage_solver.pools import Bundle, Pool
from moorage_solver.requests import Amounts, is_extended, pod_requests
from moorage_solver.shelf import Holding, Shelf
from moorage_solver.summary import MAX_SHAPES, Shape, Summary, shape_of
from moorage_topology.bookkeeper import Bookkeeper
from moorage_topology.layout import Layout
from moorage_topology.qos import agents_offer, overlaid

BINDING = "BindingConditionsPending"  # the reason in the condition of a pod that waits for them


class Machine:
    """A node: one with a Node object, one that a slice or NRT implies, or a name that has pods."""

    __slots__ = (
        "allocatable",
        "bundles",
        "described",
        "labels",
        "layout",
        "name",
        "qos",
        "qos_held",
        "qos_offers",
        "reach",
        "requested",
        "shelf",
        "taints",
        "zoned",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.bundles: dict[PoolId, Bundle] = {}  # those that name it
        self.requested: dict[str, int] = {}
        self.layout: Layout | None = None
        self.shelf: Shelf | None = None  # its own devices; None until `Fleet.shelves` is asked
        self.reach: Shelf | None = None  # network-attached ones
        self.described = False
        self.labels = {"kubernetes.io/hostname": name, NAME: name}
        self.taints: tuple[Taint, ...] = ()
        self.allocatable: Amounts = ()
        self.zoned: Amounts = ()  # the extended resources of its zones, for want of a Node
        self.qos_offers = QosOffer(), QosOffer()  # its agent's, and its Node's, which prevails
        self.qos: qos.Slots = ()
        self.qos_held: dict[qos.Slot, int] = {}

    def describe(self, node: Node | None) -> bool:
        """Whether that changed anything."""
        before = self.described, self.labels, self.taints, self.allocatable
        self.described = node is not None
        self.labels = {"kubernetes.io/hostname": self.name, NAME: self.name}
        self.taints, self.allocatable = (), ()
        if node:
            self.labels = node.metadata.labels | {NAME: self.name}
            self.taints = tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints)
            self.taints += (CORDON,) * node.spec.unschedulable + (NOT_READY,) * (not node.ready)
            offered = node.status.allocatable or node.status.capacity
            amounts = sorted((name, nanos(amount)) for name, amount in offered.items())
            # A device plugin that has left leaves a zero behind.
            self.allocatable = tuple((n, a) for n, a in amounts if a or not is_extended(n))
        if self.labels != before[1]:
            self.reach = None
        return before != (self.described, self.labels, self.taints, self.allocatable)

    def reaches(self, bundle: Bundle) -> bool:
        return bundle.node_name in (None, self.name) and selects(bundle.node_selector, self.labels)

    @property
    def exists(self) -> bool:
        return self.described or bool(self.bundles) or self.layout is not None


class Fleet:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.classes = Classes()
        self.books = Bookkeeper()
        self.pools: dict[PoolId, Pool] = {}
        self.holdings: dict[DeviceId, Holding] = {}
        self.claims: dict[Key, ResourceClaim] = {}  # those that are allocated
        self.names: Counter[tuple[str, str]] = Counter()  # what pools publish, for spelling hints
        self.qos_classes: dict[tuple[str, str], int] = {}  # with the nodes that offer each
        self.summary = Summary()  # the one part that does not follow from the objects
        self.changed: Journal[str] = Journal()  # machines, by name
        self.network_version = 0  # rises when a network-attached device is taken or freed
        self._slices: dict[PoolId, dict[str, ResourceSliceSpec]] = {}
        self._published: dict[DeviceId, Published] = {}
        self._network: dict[PoolId, list[Bundle]] = {}
        self._reaches: WeakValueDictionary[tuple[Bundle, ...], Shelf] = WeakValueDictionary()
        self._shapes: dict[bytes, Shape | None] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._users: dict[PoolId, Counter[Key]] = {}  # claims with a result there, admin or not

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object. Kinds that placement does not read pass by."""
        if handler := _HANDLERS.get(type(new or old)):
            handler(self, key, old, new)
        for name in sorted(self.books.replace(key, old, new)):
            self._follow_books(name, is_described_anew=key.kind == "NodeResourceTopology")

    def note_demand(self, pod: Pod, claims: Sequence[ResourceClaim]) -> None:
        """Count a pod among those that the cell has seen. Call it once for each pod."""
        spec = pod.spec
        asked = (spec.containers, spec.init_containers, spec.resources, spec.overhead)
        # All that its shape depends on. Encoding that is far cheaper than reading it.
        extended = pod.status.extended_resource_claim_status
        key = encode(
            (asked, pod.metadata.annotations.get(ALIGN), extended, [claim.spec for claim in claims])
        )
        if key not in self._shapes:
            if len(self._shapes) >= MAX_SHAPES:
                self._shapes.clear()
            try:
                self._shapes[key] = shape_of(demand_of(pod, claims, self.classes, as_new=True))
            except Unmeetable:
                self._shapes[key] = None
        if shape := self._shapes[key]:
            self.summary.note(shape)

    def shelves(self, machine: Machine) -> tuple[Shelf, Shelf]:
        """The machine's own devices, and the network-attached ones that it reaches."""
        if machine.shelf is None:
            machine.shelf = Shelf([b for _, b in sorted(machine.bundles.items()) if b.local])
        if machine.reach is None:
            pools = sorted(self._network.items())
            bundles = tuple(b for _, pool in pools for b in pool if machine.reaches(b))
            if (reach := self._reaches.get(bundles)) is None:
                reach = self._reaches[bundles] = Shelf(bundles)
            machine.reach = reach
        return machine.shelf, machine.reach

    def devices_of(self, machine: Machine) -> list[Published]:
        """Every device that the machine can use, in the order of the bits of a mask."""
        own, reach = self.shelves(machine)
        return own.devices + reach.devices if reach.devices else own.devices

    def published(self, device_id: DeviceId) -> Published | None:
        return self._published.get(device_id)

    def taints_of(self, device_id: DeviceId) -> tuple[Taint, ...]:
        """Rules reach even a device that is no longer published."""
        if device := self._published.get(device_id):
            return device.taints
        return self._ruled(device_id, None)

    def claims_near(self, changed: Object) -> list[Key]:
        """The allocated claims whose devices' taints this slice, rule or class has a say in."""
        pools = (self._users.get(pool, ()) for pool in self._pools_under(changed, self._users))
        return sorted({key for users in pools for key in users})

    def _pools_under(self, changed: Object | None, pools: Iterable[PoolId]) -> list[PoolId]:
        match changed:
            case ResourceSlice(spec=spec):
                return [(spec.driver, spec.pool.name)]
            case DeviceTaintRule():
                return [pool for pool in pools if taints.reaches_pool(changed, pool)]
            case DeviceClass(metadata=meta):
                rules = [
                    rule
                    for rule in self._rules.values()
                    if (by := rule.spec.device_selector) and by.device_class_name == meta.name
                ]
                return [pool for rule in rules for pool in self._pools_under(rule, pools)]
        return []

    def _machine(self, name: str) -> Machine:
        return self.machines.get(name) or self.machines.setdefault(name, Machine(name))

    def _touch(self, machine: Machine) -> None:
        if machine.exists or machine.requested:
            self.changed.touch(machine.name)
        else:
            del self.machines[machine.name]
            self.changed.retire(machine.name)

    def _replace_node(self, key: Key, old: Node | None, new: Node | None) -> None:
        machine = self._machine(key.name)
        offer = new.status.qos_resources if new else QosOffer()
        if machine.describe(new) | self._offer_classes(machine, machine.qos_offers[0], offer):
            self._touch(machine)

    def _offer_classes(self, machine: Machine, agents: QosOffer, nodes: QosOffer) -> bool:
        """Whether that changed anything."""
        if machine.qos_offers == (agents, nodes):
            return False
        before, machine.qos = machine.qos, qos.offered(overlaid(agents, nodes))
        machine.qos_offers = agents, nodes
        for slots, sign in ((before, -1), (machine.qos, 1)):
            for slot, _ in slots:
                _add(self.qos_classes, (slot.resource, slot.name), sign)
        return True

    def _follow_books(self, name: str, *, is_described_anew: bool) -> None:
        books = self.books.of(name)
        if not (books.nrt or is_described_anew):
            return
        machine = self._machine(name)
        if is_described_anew:
            machine.zoned = books.extended()
            self._offer_classes(machine, agents_offer(books.nrt), machine.qos_offers[1])
            if books.layout != machine.layout:
                machine.layout = books.layout
        self._touch(machine)

    def _replace_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        before, after = _footprint(old), _footprint(new)
        if before == after:
            return
        for footprint, sign in ((before, -1), (after, 1)):
            if footprint:
                machine = self._machine(footprint[0])
                for name, amount in footprint[1]:
                    _add(machine.requested, name, sign * amount)
                for slot, count in footprint[2]:
                    _add(machine.qos_held, slot, sign * count)
                self._touch(machine)

    def _replace_claim(
        self, key: Key, old: ResourceClaim | None, new: ResourceClaim | None
    ) -> None:
        if new and new.status.allocation:
            self.claims[key] = new
        else:
            self.claims.pop(key, None)
        before, after = _results(old), _results(new)
        if before != after:
            for result in before:
                self._hold(key, result, -1)
            for result in after:
                self._hold(key, result, 1)

    def _hold(self, key: Key, result: DeviceResult, sign: int) -> None:
        pool_id = result.driver, result.pool
        _add(self._users.setdefault(pool_id, Counter()), key, sign)
        if not self._users[pool_id]:
            del self._users[pool_id]
        if result.admin_access:
            return
        device_id = DeviceId(*pool_id, result.device)
        holding = self.holdings.get(device_id) or self.holdings.setdefault(device_id, Holding())
        _add(holding.claims, key, sign)
        holding.whole += sign * (result.share_id is None)
        for name, amount in result.consumed_capacity.items():
            _add(holding.consumed, name, sign * nanos(amount))
        if not holding.claims:
            del self.holdings[device_id]

        if (device := self._published.get(device_id)) is None:
            return
        pool = self.pools[pool_id]
        pool.version += 1
        if pool.roams or device.node_name is None:
            self.network_version += 1
        elif device.spec.consumes_counters:
            for node, _ in pool.parts:
                self.changed.touch(node or "")
        else:
            self.changed.touch(device.node_name)

    def _replace_class(self, key: Key, old: DeviceClass | None, new: DeviceClass | None) -> None:
        self.classes.replace(key.name, new)
        self._shapes.clear()
        self._publish(self._pools_under(new or old, self.pools))

    def _replace_rule(
        self, key: Key, old: DeviceTaintRule | None, new: DeviceTaintRule | None
    ) -> None:
        self._rules.pop(key.name, None)
        if new:
            self._rules = dict(sorted({**self._rules, key.name: new}.items()))
        if not (old and new and old.spec == new.spec):
            self._publish(self._pools_under(old, self.pools) + self._pools_under(new, self.pools))

    def _replace_slice(
        self, key: Key, old: ResourceSlice | None, new: ResourceSlice | None
    ) -> None:
        if old and new and old.spec == new.spec:
            return
        if old:
            del self._slices[old.spec.driver, old.spec.pool.name][key.name]
        if new:
            self._slices.setdefault((new.spec.driver, new.spec.pool.name), {})[key.name] = new.spec
        self._publish(self._pools_under(old, ()) + self._pools_under(new, ()))

    def _publish(self, pools: Iterable[PoolId]) -> None:
        for pool_id in dict.fromkeys(pools):
            afar = self._network.pop(pool_id, [])
            touched = self._withdraw(self.pools.pop(pool_id)) if pool_id in self.pools else []
            if specs := [spec for _, spec in sorted(self._slices[pool_id].items())]:
                touched += self._offer(Pool(specs, self._tainted))
            else:
                del self._slices[pool_id]
            if afar := afar + self._network.get(pool_id, []):
                for machine in self.machines.values():
                    if any(map(machine.reaches, afar)):
                        machine.reach = None
                        touched.append(machine)
            for machine in dict.fromkeys(touched):
                machine.shelf = None
                self._touch(machine)

    def _withdraw(self, pool: Pool) -> list[Machine]:
        for name in pool.names():
            _add(self.names, name, -1)
        for device in pool.devices:
            self._published.pop(device.id, None)
        machines = [self.machines[name] for name, _ in pool.parts if name]
        for machine in machines:
            machine.bundles.pop(pool.id, None)
        return machines

    def _offer(self, pool: Pool) -> list[Machine]:
        self.pools[pool.id] = pool
        self.names.update(pool.names())
        self._published.update((device.id, device) for device in pool.devices)
        for bundle in pool.bundles():
            if bundle.node_name:
                self._machine(bundle.node_name).bundles[pool.id] = bundle
            if not bundle.local:
                self._network.setdefault(pool.id, []).append(bundle)
        return [self.machines[name] for name, _ in pool.parts if name]

    def _tainted(self, device: Published) -> Published:
        ruled = self._ruled(device.id, device) if self._rules else ()
        return replace(device, taints=device.taints + ruled) if ruled else device

    def _ruled(self, device_id: DeviceId, device: Published | None) -> tuple[Taint, ...]:
        classes = self.classes.by_name
        rules = self._rules.values()
        return tuple(r.spec.taint for r in rules if taints.reaches(r, device_id, device, classes))


_HANDLERS: dict[type, Any] = {
    Pod: Fleet._replace_pod,
    ResourceClaim: Fleet._replace_claim,
    ResourceSlice: Fleet._replace_slice,
    Node: Fleet._replace_node,
    DeviceClass: Fleet._replace_class,
    DeviceTaintRule: Fleet._replace_rule,
}


def _footprint(pod: Pod | None) -> tuple[str, Amounts, list[tuple[qos.Slot, int]]] | None:
    if pod is None or pod.finished:
        return None
    node = pod.spec.node_name if pod.placed else binding_node(pod)
    return (node, pod_requests(pod.spec), qos.held_by(pod)) if node else None


def binding_node(pod: Pod) -> str:
    """Where room is kept for a pod that waits for its devices' binding conditions, or ""."""
    for each in pod.status.conditions:
        if each.type == "PodScheduled" and each.reason == BINDING:
            return pod.status.nominated_node_name
    return ""


def _results(claim: ResourceClaim | None) -> tuple[DeviceResult, ...]:
    allocation = claim.status.allocation if claim else None
    return allocation.devices.results if allocation else ()


def _add(totals: dict[Any, int], key: object, amount: int) -> None:
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        totals.pop(key, None)
