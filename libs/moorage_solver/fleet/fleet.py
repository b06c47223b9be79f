"""What exists and what is held. The ledger's `evolve` keeps it current; nothing here judges."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from moorage_schemas.core import Namespace, Node, Pod, QosOffer, Taint
from moorage_schemas.custom import CustomObject
from moorage_schemas.gangs import declaration_of
from moorage_schemas.meta import Key, Object
from moorage_schemas.policy import PodDisruptionBudget
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import (
    DeviceClass,
    DeviceResult,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from moorage_schemas.scheduling import PodGroup
from moorage_solver.devices import DeviceId, PoolId, Published
from moorage_solver.fleet.budgets import Budgets
from moorage_solver.fleet.compute_devices import ComputeDevices
from moorage_solver.fleet.domains import Domains
from moorage_solver.fleet.footprints import Footprint, add_to, footprint_of, results_of
from moorage_solver.fleet.neighbours import Neighbours
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.placed_pods import PlacedPods
from moorage_solver.fleet.quotas import Contents, Quotas
from moorage_solver.fleet.supply import Supply
from moorage_solver.fleet.taint_rules import TaintRules
from moorage_solver.fleet.workload_mix import WorkloadMix, shape_of
from moorage_solver.inventory.device_set import DeviceSet, Holding
from moorage_solver.inventory.pools import Pool, PoolPart
from moorage_solver.journal import Journal
from moorage_solver.masks import bits, union
from moorage_solver.pods import qos
from moorage_solver.pods.demand import Classes, Demand, Unmeetable, demand_of
from moorage_solver.pods.standing import Nomination, nominee_of, priority_of, reserved_node, team_of
from moorage_solver.queues.amounts import Measurer
from moorage_solver.queues.books import Books, Stored
from moorage_topology.accounts import NumaAccounts
from moorage_topology.qos import agents_offer, overlaid


class Fleet:
    """The nodes, their devices and who holds what, indexed for placement."""

    def __init__(
        self, objects: Mapping[Key, Stored] = {}, contents: Contents = lambda namespace: ()
    ) -> None:
        """Quotas and queues read the cell's objects, and whoever changes one tells them."""
        self.nominations: dict[Nomination, int] = {}
        self.overlays = 0  # that are open: what changes meanwhile will be undone
        self.absent: set[Key] = set()  # the pods and claims that those have taken away
        self.nodes: dict[str, NodeInfo] = {}
        self.needs_node_objects = False  # in a cluster, where slices can outlast their Node
        self.domains = Domains()
        self.classes = Classes()
        self.supply = Supply(self)
        self.queues = Books(objects, Measurer(self.classes, self.published), self.supply.of)
        self.quotas = Quotas(contents, self.classes, self.queues)
        self.numa_accounts = NumaAccounts()
        self.pools: dict[PoolId, Pool] = {}
        self.holdings: dict[DeviceId, Holding] = {}
        self.claims: dict[Key, ResourceClaim] = {}  # those that are allocated
        self.placed_pods = PlacedPods(self.claims)
        self.neighbours = Neighbours(self.placed_pods.pods)
        self.budgets = Budgets(self.placed_pods)
        self.names: Counter[tuple[str, str]] = Counter()  # what pools publish, for spelling hints
        self.qos_classes: dict[tuple[str, str], int] = {}  # with the nodes that offer each
        self.workload_mix = WorkloadMix()  # the one part that does not follow from the objects
        self.changed: Journal[str] = Journal()  # nodes, by name
        self.network_version = 0  # rises when a network-attached device is taken or freed
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._published: dict[DeviceId, Published] = {}
        self._network: dict[PoolId, list[PoolPart]] = {}
        self._network_devices: DeviceSet | None = None  # all of those devices
        self._reaches: WeakValueDictionary[tuple[PoolPart, ...], DeviceSet] = WeakValueDictionary()
        self._compute = ComputeDevices()
        self._evicting: set[PoolId] = set()  # with a device that has a NoExecute taint
        self._rules = TaintRules(self.classes)
        self._users: dict[PoolId, dict[Key, int]] = {}  # claims with a result there, admin or not

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object. Kinds that placement does not read pass by."""
        if handler := _HANDLERS.get(type(new or old)):
            handler(self, key, old, new)
        if not key.namespace:
            self.supply.replace(key, old, new)
        nodes = self.numa_accounts.replace(key, old, new)
        is_described_anew = key.kind == "NodeResourceTopology"
        for name in sorted(nodes) if self.numa_accounts.topologies or is_described_anew else ():
            self.follow_account(name, is_described_anew=is_described_anew)

    def count_pod(self, pod: Pod, sign: int) -> None:
        """Add what a pod of an overlay takes of its node, or with -1 take that away."""
        self._occupy(footprint_of(pod), sign)
        self.neighbours.suppose(pod, sign)

    def count_devices(self, holder: Key, claim: ResourceClaim, sign: int) -> None:
        """Add what an overlay's claim holds, in the name of `holder`, or take it away."""
        for result in results_of(claim):
            self._hold(holder, result, sign)

    def is_allocated(self, claim: Key) -> bool:
        """Tell whether a claim holds its devices, under whatever overlay is open."""
        return claim in self.claims and claim not in self.absent

    def note_demand(self, pod: Pod, claims: Sequence[ResourceClaim]) -> None:
        """Count a pod among those that the cell has seen. Call it once for each pod."""
        with suppress(Unmeetable):
            if shape := shape_of(demand_of(pod, claims, self.classes, as_new=True, vetted=True)):
                self.workload_mix.note(shape)

    def device_sets(self, node_info: NodeInfo) -> tuple[DeviceSet, DeviceSet]:
        """Return the node's own devices, and the network-attached ones that it reaches."""
        if node_info.own_devices is None:
            node_info.own_devices = DeviceSet(
                [b for _, b in sorted(node_info.parts.items()) if b.local]
            )
        if node_info.network_devices is None:
            pools = sorted(self._network.items())
            parts = tuple(b for _, pool in pools for b in pool if node_info.reaches(b))
            if (reach := self._reaches.get(parts)) is None:
                reach = self._reaches[parts] = DeviceSet(parts)
            node_info.network_devices = reach
        return node_info.own_devices, node_info.network_devices

    def devices_of(self, node_info: NodeInfo) -> list[Published]:
        """Return every device that the node can use, in the order of the bits of a mask."""
        own, reach = self.device_sets(node_info)
        return own.devices + reach.devices if reach.devices else own.devices

    def network_candidates(self, demand: Demand) -> set[DeviceId]:
        """Return the network-attached devices that might serve the demand."""
        if not self._network:
            return set()
        if self._network_devices is None:
            self._network_devices = DeviceSet(
                [part for pool in self._network.values() for part in pool]
            )
        passing = union(
            self._network_devices.passing(subrequest.selectors)
            for subrequest in demand.subrequests()
        )
        return {self._network_devices.devices[index].id for index in bits(passing)}

    def zones_matter(self, demand: Demand) -> bool:
        """Tell whether a kubelet may pin the pod, or its devices may take CPUs or memory."""
        has_zones = bool(self.numa_accounts.topologies)
        if not (has_zones or self._compute.charging):
            return False
        selects = (
            self._compute.any_passes(subrequest.selectors, has_zones)
            for subrequest in demand.subrequests()
        )
        return bool(demand.needs.containers) or any(selects)

    @property
    def network_pools(self) -> Iterable[PoolId]:
        """The pools that have network-attached devices."""
        return self._network.keys()

    @property
    def has_node_charges(self) -> bool:
        """Whether any device takes some of its node's own CPU or memory."""
        return bool(self._compute.charging)

    def is_network_attached(self, device: Published) -> bool:
        """Tell whether taking the device changes what other nodes can have."""
        return (
            device.node_name is None
            or self.pools[device.id.driver, device.id.pool].shares_network_counters
        )

    def network_users(self) -> dict[Key, Pod]:
        """Return the pods that hold devices of pools with network-attached ones."""
        return self._pods_using(self._network)

    def in_the_way(self, node: str) -> dict[Key, Pod]:
        """Return the node's pods, and those of others whose devices share counters with its own."""
        return self.placed_pods.on.get(node, {}) | self._pods_using(self._shared_pools(node))

    def near(self, node: str) -> set[str]:
        """Return the node, and those whose devices share counters with its own."""
        pools = map(self.pools.__getitem__, self._shared_pools(node))
        return {node}.union(name for pool in pools for name, _ in pool.parts if name)

    def published(self, device_id: DeviceId) -> Published | None:
        """Return a device as it is published now, if it is."""
        return self._published.get(device_id)

    def taints_of(self, device_id: DeviceId) -> tuple[Taint, ...]:
        """Return a device's taints. Rules reach even one that is no longer published."""
        if device := self._published.get(device_id):
            return device.taints
        return self._rules.taints_of(device_id, None)

    @property
    def may_evict(self) -> bool:
        """Whether any device might have a NoExecute taint."""
        return bool(self._evicting or self._rules.by_name)

    def claims_near(self, changed: Object) -> list[Key]:
        """Return the allocated claims whose devices' taints a slice, rule or class may change."""
        pools = (
            self._users.get(pool, ()) for pool in self._rules.pools_under(changed, self._users)
        )
        return sorted({key for users in pools for key in users if key in self.claims})

    def _shared_pools(self, node: str) -> list[PoolId]:
        parts = self.nodes[node].parts.values() if node in self.nodes else ()
        return [b.pool.id for b in parts if b.pool.counters and len(b.pool.parts) > 1]

    def _pods_using(self, pools: Iterable[PoolId]) -> dict[Key, Pod]:
        claims = {key for pool in pools for key in self._users.get(pool, ())}
        keys = (
            Key("Pod", key.namespace, consumer.name)
            for key in claims & self.claims.keys()
            for consumer in self.claims[key].status.reserved_for
        )
        return {key: self.placed_pods.pods[key] for key in keys if key in self.placed_pods.pods}

    def _node_info(self, name: str) -> NodeInfo:
        if name not in self.nodes:
            self.nodes[name] = NodeInfo(name, needs_object=self.needs_node_objects)
        return self.nodes[name]

    def _touch(self, node_info: NodeInfo) -> None:
        node_info.touch()
        self.domains.update(node_info)
        if (
            node_info.exists
            or node_info.has_hardware
            or node_info.requested
            or node_info.nominations
        ):
            self._mark(node_info.name)
        else:
            del self.nodes[node_info.name]
            self.changed.retire(node_info.name)
            self.placed_pods.changed.retire(node_info.name)

    def _mark(self, node: str) -> None:
        self.changed.touch(node)
        if not self.overlays:
            self.placed_pods.changed.touch(node)

    def _replace_node(self, key: Key, old: Node | None, new: Node | None) -> None:
        node_info = self._node_info(key.name)
        offer = new.status.qos_resources if new else QosOffer()
        if node_info.describe(new) | self._offer_classes(node_info, node_info.qos_offers[0], offer):
            self._touch(node_info)

    def _offer_classes(self, node_info: NodeInfo, agents: QosOffer, nodes: QosOffer) -> bool:
        """Take in the QoS classes that a node offers, and tell whether that changed anything."""
        if node_info.qos_offers == (agents, nodes):
            return False
        before, node_info.qos = node_info.qos, qos.offered(overlaid(agents, nodes))
        node_info.qos_offers = agents, nodes
        for slots, sign in ((before, -1), (node_info.qos, 1)):
            for slot, _ in slots:
                add_to(self.qos_classes, (slot.resource, slot.name), sign)
        return True

    def follow_account(self, name: str, *, is_described_anew: bool = False) -> None:
        """Note that a node's NUMA account has changed."""
        account = self.numa_accounts.of(name)
        if not (account.nrt or is_described_anew):
            return
        node_info = self._node_info(name)
        if is_described_anew:
            node_info.zoned = account.extended()
            self._offer_classes(node_info, agents_offer(account.nrt), node_info.qos_offers[1])
            if account.layout != node_info.layout:
                node_info.layout = account.layout
        self._touch(node_info)

    def _replace_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        before = footprint_of(old) if old else None
        after = footprint_of(new) if new else None
        if old and before:
            self.placed_pods.drop(key, before[0])
            self.neighbours.count(old, before[0], -1)
        if new and after:
            self.placed_pods.enter(key, new, after[0])
            self.neighbours.count(new, after[0], 1)
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.status.nominated_node_name:
                self._nominate(pod, sign)
        if before != after:
            self._occupy(before, -1)
            self._occupy(after, 1)

    def _occupy(self, footprint: Footprint | None, sign: int) -> None:
        if footprint:
            node_info = self._node_info(footprint[0])
            for name, amount in footprint[1]:
                add_to(node_info.requested, name, sign * amount)
            for slot, count in footprint[2]:
                add_to(node_info.qos_held, slot, sign * count)
            self._touch(node_info)

    def _nominate(self, pod: Pod, sign: int) -> None:
        if node := reserved_node(pod):
            nomination = Nomination(nominee_of(pod), priority_of(pod), team_of(pod))
            node_info = self._node_info(node)
            add_to(self.nominations, nomination, sign)
            add_to(node_info.nominations, nomination, sign)
            self._touch(node_info)

    def _replace_custom(self, key: Key, old: Object | None, new: Object | None) -> None:
        self.placed_pods.declare(key.namespace, declaration_of(old), declaration_of(new))
        if not key.namespace:
            self.domains.declare(key, declaration_of(new))

    def _replace_claim(
        self, key: Key, old: ResourceClaim | None, new: ResourceClaim | None
    ) -> None:
        if new and new.status.allocation:
            self.claims[key] = new
        else:
            self.claims.pop(key, None)
        before, after = results_of(old), results_of(new)
        if before != after:
            for result in before:
                self._hold(key, result, -1)
            for result in after:
                self._hold(key, result, 1)
        for claim in (old, new):
            for consumer in claim.status.reserved_for if claim else ():
                self.placed_pods.reconsider(Key("Pod", key.namespace, consumer.name))

    def _hold(self, key: Key, result: DeviceResult, sign: int) -> None:
        pool_id = result.driver, result.pool
        add_to(users := self._users.setdefault(pool_id, {}), key, sign)
        if not users:
            del self._users[pool_id]
        if result.admin_access:
            return
        device_id = DeviceId(*pool_id, result.device)
        holding = self.holdings.get(device_id) or self.holdings.setdefault(device_id, Holding())
        add_to(holding.claims, key, sign)
        holding.whole += sign * (result.share_id is None)
        for name, amount in result.consumed_capacity.items():
            add_to(holding.consumed, name, sign * nanos(amount))
        if not holding.claims:
            del self.holdings[device_id]

        if (device := self._published.get(device_id)) is None:
            return
        pool = self.pools[pool_id]
        pool.version += 1
        if pool.shares_network_counters or device.node_name is None:
            self.network_version += 1
        elif device.spec.consumes_counters:
            for node, _ in pool.parts:
                self._mark(node or "")
        else:
            self._mark(device.node_name)

    def _replace_class(self, key: Key, old: DeviceClass | None, new: DeviceClass | None) -> None:
        self.classes.replace(key.name, new)
        self._publish(self._rules.pools_under(new or old, self.pools))

    def _replace_rule(
        self, key: Key, old: DeviceTaintRule | None, new: DeviceTaintRule | None
    ) -> None:
        self._rules.replace(key.name, new)
        if not (old and new and (old.spec, old.unknown_fields) == (new.spec, new.unknown_fields)):
            self._publish(
                self._rules.pools_under(old, self.pools) + self._rules.pools_under(new, self.pools)
            )

    def _replace_slice(
        self, key: Key, old: ResourceSlice | None, new: ResourceSlice | None
    ) -> None:
        if old and new and (old.spec, old.unknown_fields) == (new.spec, new.unknown_fields):
            return
        if old:
            del self._slices[old.spec.driver, old.spec.pool.name][key.name]
        if new:
            self._slices.setdefault((new.spec.driver, new.spec.pool.name), {})[key.name] = new
        self._publish(self._rules.pools_under(old, ()) + self._rules.pools_under(new, ()))

    def _publish(self, pools: Iterable[PoolId]) -> None:
        for pool_id in dict.fromkeys(pools):
            network = self._network.pop(pool_id, [])
            touched = self._withdraw(self.pools.pop(pool_id)) if pool_id in self.pools else []
            if slices := [each for _, each in sorted(self._slices[pool_id].items())]:
                rules = self._rules.setting_aside(pool_id)
                touched += self._offer(Pool(slices, self._rules.applied_to, rules))
            else:
                del self._slices[pool_id]
            if network := network + self._network.get(pool_id, []):
                self._network_devices = None
                for node_info in self.nodes.values():
                    if any(map(node_info.reaches, network)):
                        node_info.network_devices = None
                        touched.append(node_info)
            for node_info in dict.fromkeys(touched):
                node_info.own_devices = None
                self._touch(node_info)

    def _withdraw(self, pool: Pool) -> list[NodeInfo]:
        self._evicting.discard(pool.id)
        self._compute.count(pool, -1)
        for name in pool.names():
            add_to(self.names, name, -1)
        for device in pool.devices:
            self._published.pop(device.id, None)
        node_infos = [self.nodes[name] for name, _ in pool.parts if name]
        for node_info in node_infos:
            node_info.parts.pop(pool.id, None)
        return node_infos

    def _offer(self, pool: Pool) -> list[NodeInfo]:
        self.pools[pool.id] = pool
        self.names.update(pool.names())
        self._compute.count(pool, 1)
        if any(taint.effect == "NoExecute" for each in pool.devices for taint in each.taints):
            self._evicting.add(pool.id)
        self._published.update((device.id, device) for device in pool.devices)
        for part in pool.as_parts():
            if part.node_name:
                self._node_info(part.node_name).parts[pool.id] = part
            if not part.local:
                self._network.setdefault(pool.id, []).append(part)
        return [self.nodes[name] for name, _ in pool.parts if name]


_HANDLERS: dict[type, Any] = {
    Pod: Fleet._replace_pod,
    ResourceClaim: Fleet._replace_claim,
    ResourceSlice: Fleet._replace_slice,
    Node: Fleet._replace_node,
    DeviceClass: Fleet._replace_class,
    DeviceTaintRule: Fleet._replace_rule,
    PodGroup: lambda fleet, key, old, new: fleet.placed_pods.describe(key, new),
    PodDisruptionBudget: lambda fleet, key, old, new: fleet.budgets.replace(key, new),
    CustomObject: Fleet._replace_custom,
    Namespace: lambda fleet, key, old, new: fleet.neighbours.describe(key.name, new),
}
