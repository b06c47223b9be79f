"""What exists and what is held. The ledger's `evolve` keeps it current; nothing here judges."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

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
)
from moorage_schemas._scheduling import PodGroup
from moorage_solver import qos, taints
from moorage_solver.demand import Classes, Demand, Unmeetable, demand_of
from moorage_solver.devices import DeviceId, PoolId, Published, Traits
from moorage_solver.journal import Journal
from moorage_solver.machine import Machine
from moorage_solver.masks import bits, union
from moorage_solver.pools import Bundle, Pool
from moorage_solver.quotas import Quotas
from moorage_solver.requests import Amounts, held_requests
from moorage_solver.selection import Selectors, verdict
from moorage_solver.shelf import Holding, Shelf
from moorage_solver.summary import Summary, shape_of
from moorage_solver.tenants import Fence, Tenants, held_node, holder_of, node_of, priority_of
from moorage_topology.bookkeeper import Bookkeeper
from moorage_topology.compute import DRIVER
from moorage_topology.qos import agents_offer, overlaid


class Fleet:
    def __init__(self, quotas: Quotas | None = None) -> None:
        self.quotas = quotas or Quotas(lambda namespace: ())  # whoever changes the fleet tells it
        self.fences: dict[Fence, int] = {}
        self.trials = 0  # that are open: what changes meanwhile will be undone
        self.absent: set[str] = set()  # the uids of the pods that those have taken away
        self.machines: dict[str, Machine] = {}
        self.classes = Classes()
        self.books = Bookkeeper()
        self.pools: dict[PoolId, Pool] = {}
        self.holdings: dict[DeviceId, Holding] = {}
        self.claims: dict[Key, ResourceClaim] = {}  # those that are allocated
        self.tenants = Tenants(self.claims)
        self.names: Counter[tuple[str, str]] = Counter()  # what pools publish, for spelling hints
        self.qos_classes: dict[tuple[str, str], int] = {}  # with the nodes that offer each
        self.summary = Summary()  # the one part that does not follow from the objects
        self.changed: Journal[str] = Journal()  # machines, by name
        self.network_version = 0  # rises when a network-attached device is taken or freed
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._published: dict[DeviceId, Published] = {}
        self._network: dict[PoolId, list[Bundle]] = {}
        self._afar: Shelf | None = None  # all of those devices
        self._reaches: WeakValueDictionary[tuple[Bundle, ...], Shelf] = WeakValueDictionary()
        self._zone_traits: dict[Traits, int] = {}  # of our own driver's devices
        self._charging_traits: dict[Traits, int] = {}  # of those that take CPU or memory
        self._selects_any = lru_cache(1024)(self._any_passes)
        self._evicting: set[PoolId] = set()  # with a device that has a NoExecute taint
        self._rules: dict[str, DeviceTaintRule] = {}
        self._users: dict[PoolId, dict[Key, int]] = {}  # claims with a result there, admin or not

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object. Kinds that placement does not read pass by."""
        if handler := _HANDLERS.get(type(new or old)):
            handler(self, key, old, new)
        nodes, is_described_anew = (
            self.books.replace(key, old, new),
            key.kind == "NodeResourceTopology",
        )
        for name in sorted(nodes) if self.books.topologies or is_described_anew else ():
            self._follow_books(name, is_described_anew=is_described_anew)

    def note_demand(self, pod: Pod, claims: Sequence[ResourceClaim]) -> None:
        """Count a pod among those that the cell has seen. Call it once for each pod."""
        with suppress(Unmeetable):
            if shape := shape_of(demand_of(pod, claims, self.classes, as_new=True, vetted=True)):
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

    def offered_afar(self, demand: Demand) -> set[DeviceId]:
        """The network-attached devices that might serve the demand."""
        if not self._network:
            return set()
        if self._afar is None:
            self._afar = Shelf([bundle for pool in self._network.values() for bundle in pool])
        passing = union(self._afar.passing(ask.selectors) for ask in demand.asks())
        return {self._afar.devices[index].id for index in bits(passing)}

    def zones_matter(self, demand: Demand) -> bool:
        """Tell whether a kubelet may pin the pod, or its devices may take CPUs or memory."""
        has_zones = bool(self.books.topologies)
        if not (has_zones or self._charging_traits):
            return False
        selects = (self._selects_any(ask.selectors, has_zones) for ask in demand.asks())
        return bool(demand.needs.containers) or any(selects)

    @property
    def has_node_charges(self) -> bool:
        """Whether any device takes some of its node's own CPU or memory."""
        return bool(self._charging_traits)

    def _any_passes(self, selectors: Selectors, with_zones: bool) -> bool:
        traits = (*self._charging_traits, *(self._zone_traits if with_zones else ()))
        return any(verdict(selectors, each) is not False for each in traits)

    def is_afar(self, device: Published) -> bool:
        return device.node_name is None or self.pools[device.id.driver, device.id.pool].roams

    def users_afar(self) -> dict[Key, Pod]:
        """The pods that hold devices of pools with network-attached ones."""
        return self._pods_using(self._network)

    def in_the_way(self, node: str) -> dict[Key, Pod]:
        """Its tenants, and those of other nodes whose devices share counters with its own."""
        return self.tenants.on.get(node, {}) | self._pods_using(self._shared_pools(node))

    def near(self, node: str) -> set[str]:
        """The node, and those whose devices share counters with its own."""
        pools = map(self.pools.__getitem__, self._shared_pools(node))
        return {node}.union(name for pool in pools for name, _ in pool.parts if name)

    def published(self, device_id: DeviceId) -> Published | None:
        return self._published.get(device_id)

    def taints_of(self, device_id: DeviceId) -> tuple[Taint, ...]:
        """Rules reach even a device that is no longer published."""
        if device := self._published.get(device_id):
            return device.taints
        return self._ruled(device_id, None)

    @property
    def may_evict(self) -> bool:
        """Whether any device might have a NoExecute taint."""
        return bool(self._evicting or self._rules)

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

    def _shared_pools(self, node: str) -> list[PoolId]:
        bundles = self.machines[node].bundles.values() if node in self.machines else ()
        return [b.pool.id for b in bundles if b.pool.counters and len(b.pool.parts) > 1]

    def _pods_using(self, pools: Iterable[PoolId]) -> dict[Key, Pod]:
        claims = {key for pool in pools for key in self._users.get(pool, ())}
        keys = (
            Key("Pod", key.namespace, consumer.name)
            for key in claims
            for consumer in self.claims[key].status.reserved_for
        )
        return {key: self.tenants.pods[key] for key in keys if key in self.tenants.pods}

    def _machine(self, name: str) -> Machine:
        return self.machines.get(name) or self.machines.setdefault(name, Machine(name))

    def _touch(self, machine: Machine) -> None:
        machine.touch()
        if machine.exists or machine.requested or machine.fences:
            self._mark(machine.name)
        else:
            del self.machines[machine.name]
            self.changed.retire(machine.name)
            self.tenants.changed.retire(machine.name)

    def _mark(self, node: str) -> None:
        self.changed.touch(node)
        if not self.trials:
            self.tenants.changed.touch(node)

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
        before, after = old and _footprint(old), new and _footprint(new)
        if not self.trials:
            if before:
                self.tenants.drop(key, before[0])
            if new and after:
                self.tenants.enter(key, new, after[0])
            for pod, sign in ((old, -1), (new, 1)):
                if pod and pod.status.nominated_node_name:
                    self._fence(pod, sign)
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

    def _fence(self, pod: Pod, sign: int) -> None:
        if node := held_node(pod):
            fence, machine = Fence(holder_of(pod), priority_of(pod)), self._machine(node)
            _add(self.fences, fence, sign)
            _add(machine.fences, fence, sign)
            self._touch(machine)

    def _replace_group(self, key: Key, old: PodGroup | None, new: PodGroup | None) -> None:
        self.tenants.describe(key, new)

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
        if not self.trials:
            for claim in (old, new):
                for consumer in claim.status.reserved_for if claim else ():
                    self.tenants.reconsider(Key("Pod", key.namespace, consumer.name))

    def _hold(self, key: Key, result: DeviceResult, sign: int) -> None:
        pool_id = result.driver, result.pool
        _add(users := self._users.setdefault(pool_id, {}), key, sign)
        if not users:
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
                self._mark(node or "")
        else:
            self._mark(device.node_name)

    def _replace_class(self, key: Key, old: DeviceClass | None, new: DeviceClass | None) -> None:
        self.classes.replace(key.name, new)
        self._publish(self._pools_under(new or old, self.pools))

    def _replace_rule(
        self, key: Key, old: DeviceTaintRule | None, new: DeviceTaintRule | None
    ) -> None:
        self._rules.pop(key.name, None)
        if new:
            self._rules = dict(sorted({**self._rules, key.name: new}.items()))
        if not (old and new and (old.spec, old.unknown_fields) == (new.spec, new.unknown_fields)):
            self._publish(self._pools_under(old, self.pools) + self._pools_under(new, self.pools))

    def _replace_slice(
        self, key: Key, old: ResourceSlice | None, new: ResourceSlice | None
    ) -> None:
        if old and new and (old.spec, old.unknown_fields) == (new.spec, new.unknown_fields):
            return
        if old:
            del self._slices[old.spec.driver, old.spec.pool.name][key.name]
        if new:
            self._slices.setdefault((new.spec.driver, new.spec.pool.name), {})[key.name] = new
        self._publish(self._pools_under(old, ()) + self._pools_under(new, ()))

    def _publish(self, pools: Iterable[PoolId]) -> None:
        for pool_id in dict.fromkeys(pools):
            afar = self._network.pop(pool_id, [])
            touched = self._withdraw(self.pools.pop(pool_id)) if pool_id in self.pools else []
            if slices := [each for _, each in sorted(self._slices[pool_id].items())]:
                rules = (rule for rule in self._rules.values() if taints.sets_aside(rule, pool_id))
                touched += self._offer(Pool(slices, self._tainted, rules))
            else:
                del self._slices[pool_id]
            if afar := afar + self._network.get(pool_id, []):
                self._afar = None
                for machine in self.machines.values():
                    if any(map(machine.reaches, afar)):
                        machine.reach = None
                        touched.append(machine)
            for machine in dict.fromkeys(touched):
                machine.shelf = None
                self._touch(machine)

    def _withdraw(self, pool: Pool) -> list[Machine]:
        self._evicting.discard(pool.id)
        self._count_zones(pool, -1)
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
        self._count_zones(pool, 1)
        if any(taint.effect == "NoExecute" for each in pool.devices for taint in each.taints):
            self._evicting.add(pool.id)
        self._published.update((device.id, device) for device in pool.devices)
        for bundle in pool.bundles():
            if bundle.node_name:
                self._machine(bundle.node_name).bundles[pool.id] = bundle
            if not bundle.local:
                self._network.setdefault(pool.id, []).append(bundle)
        return [self.machines[name] for name, _ in pool.parts if name]

    def _count_zones(self, pool: Pool, sign: int) -> None:
        for device in pool.devices:
            is_charging = device.spec.node_allocatable_resources
            if is_charging or pool.id[0] == DRIVER:
                counts = self._charging_traits if is_charging else self._zone_traits
                _add(counts, device.traits(None), sign)
                self._selects_any.cache_clear()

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
    PodGroup: Fleet._replace_group,
}


def _footprint(pod: Pod) -> tuple[str, Amounts, list[tuple[qos.Slot, int]]] | None:
    node = node_of(pod)
    return (node, held_requests(pod), qos.held_by(pod)) if node else None


def _results(claim: ResourceClaim | None) -> tuple[DeviceResult, ...]:
    if not (claim and claim.status.allocation):
        return ()
    results = claim.status.allocation.devices.results
    if claim.unknown_fields:  # there is no telling how much a share takes, so it takes all
        return tuple(replace(result, share_id=None) for result in results)
    return results


def _add(totals: dict[Any, int], key: object, amount: int) -> None:
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        totals.pop(key, None)
