"""What the console knows of the fleet at one seq. It follows from the objects alone, in any order.

Each node's tile on the map carries the revision that last changed it, so that a page is sent only
the tiles that it lacks, wherever in time the picture has been meanwhile.
"""

import secrets
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TypeVar

import msgspec

from moorage_ledger.facts import claims
from moorage_schemas.causes import conditions
from moorage_schemas.core import Node, Pod, ZoneShare
from moorage_schemas.facts import DevicesAllocated, DevicesFreed
from moorage_schemas.meta import Json, Key, condition
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.resource import (
    DeviceClass,
    DeviceTaintRule,
    ResourceSlice,
)
from moorage_solver.devices import DeviceId, PoolId, Published
from moorage_solver.inventory import taints
from moorage_solver.pods.demand import ALIGNED
from moorage_topology import compute
from moorage_topology.nrt import numa_zones
from moorage_topology.zones import CPU

KINDS = (
    "DeviceClass DeviceTaintRule Node NodeResourceTopology ResourceSlice ResourceClaim Pod".split()
)
# No name of a node or a namespace looks like these.
NETWORK = "(network-attached)"
FREE, TAINTED = "", "!"

_NODES = msgspec.json.Decoder(Node)
_NRTS = msgspec.json.Decoder(NodeResourceTopology)
_SLICES = msgspec.json.Decoder(ResourceSlice)
_PODS = msgspec.json.Decoder(Pod)

K = TypeVar("K")
V = TypeVar("V")


class Tile(NamedTuple):
    """One node on the fleet's map: its standing, who has its devices, and how busy it is."""

    standing: str
    runs: tuple[tuple[str, int], ...]  # of devices in a row: a namespace, FREE or TAINTED
    cpus_used: int
    cpus: int
    pods: int


class PlacedPod(NamedTuple):
    """Where a pod runs, how well it is aligned, and what it has of each NUMA zone."""

    node: str
    aligned: str
    zones: tuple[ZoneShare, ...]


class WaitingPod(NamedTuple):
    """Since when a pod has waited, and why."""

    since: str
    explanation: Json  # the message with its cause, which `Visibility.text` makes a text of


class _Slice(NamedTuple):
    pool: PoolId
    generation: int
    devices: dict[str, list[tuple[str, bool]]]  # by node: the name, and whether it is tainted
    body: str  # decoded again for the one node that is opened


class _Zones(NamedTuple):
    cpus_used: int
    cpus: int
    body: str


class Picture:
    """The nodes, devices, claims and pods of one seq, indexed for drawing.

    `put` each object that has changed, then call `draw_one` until it returns False.
    """

    def __init__(self, seq: int = 0) -> None:
        self.seq = seq
        self.placed: dict[Key, PlacedPod] = {}
        self.waiting: dict[Key, WaitingPod] = {}
        self.claims: dict[Key, claims.Claim] = {}  # those that are allocated
        self.pods_on: dict[str, set[Key]] = {}
        self.holders: dict[DeviceId, set[Key]] = {}
        self.devices: Counter[str] = Counter()  # as in the tiles' runs
        self._standings: dict[str, str] = {}
        self._zones: dict[str, _Zones] = {}
        self._slices: dict[str, _Slice] = {}
        self._slices_on: dict[str, set[str]] = {}
        self._pools: dict[PoolId, dict[int, set[str]]] = {}  # slices, by generation
        self._classes: dict[str, DeviceClass] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._stale: set[str] = set()
        self._epoch = secrets.token_hex(4)
        self._revision = 0
        self._tiles: dict[str, tuple[int, Tile | None]] = {}  # oldest revision first

    def size(self) -> int:
        """Return about how many objects it would take to build the picture again."""
        work = len(self.placed) + len(self.waiting) + len(self.claims)
        return len(self._standings) + len(self._zones) + len(self._slices) + work

    def put(self, key: Key, body: str | None) -> None:
        """Take in an earlier or a later version of an object, or with no body its absence."""
        match key.kind:
            case "DeviceClass":
                self._put_class(key.name, body)
            case "DeviceTaintRule":
                self._put_rule(key.name, body)
            case "Node":
                self._put_node(key.name, body)
            case "NodeResourceTopology":
                self._put_zones(key.name, body)
            case "ResourceSlice":
                self._put_slice(key.name, body)
            case "ResourceClaim":
                self._put_claim(key, body)
            case "Pod":
                self._put_pod(key, body)

    def draw_one(self) -> bool:
        """Bring one stale tile up to date. Return False if there was none."""
        if not self._stale:
            return False
        name = self._stale.pop()
        old, new = self.tile(name), self._draw(name)
        if new != old:
            for tile, sign in ((old, -1), (new, 1)):
                for owner, count in tile.runs if tile else ():
                    self.devices[owner] += sign * count
            self._revision += 1
            self._tiles.pop(name, None)
            self._tiles[name] = self._revision, new
        return True

    def tile(self, name: str) -> Tile | None:
        """Return a node's tile as it was last drawn, or None if there is no such node."""
        return self._tiles.get(name, (0, None))[1]

    @property
    def revision(self) -> str:
        """A page sends this token back to be given only the tiles that have changed since."""
        return f"{self._epoch}.{self._revision}"

    def tiles_since(self, revision: str) -> tuple[bool, list[str]]:
        """Return whether a page must start anew, and the nodes whose tiles it needs.

        Those are the nodes that have changed or gone, or all for a revision that is not known.
        """
        epoch, _, number = revision.partition(".")
        if not (epoch == self._epoch and number.isdecimal() and len(number) < 19):
            return True, [name for name, (_, tile) in self._tiles.items() if tile]
        changed = []
        for name, (changed_at, _) in reversed(self._tiles.items()):
            if changed_at <= int(number):
                break
            changed.append(name)
        return False, changed

    def topology(self, node: str) -> NodeResourceTopology | None:
        """Return a node's NodeResourceTopology, if it has one."""
        return _NRTS.decode(self._zones[node].body) if node in self._zones else None

    def published(self, node: str) -> Iterator[Published]:
        """Yield a node's current devices, with the taints that rules give them."""
        for each in self._current_slices(node):
            spec = _SLICES.decode(each.body).spec
            for device in (Published.of(device, spec) for device in spec.devices):
                if (device.node_name or NETWORK) == node:
                    ruled = tuple(
                        rule.spec.taint
                        for rule in self._rules.values()
                        if taints.reaches(rule, device.id, device, self._classes)
                    )
                    yield msgspec.structs.replace(device, taints=device.taints + ruled)

    def _devices_on(self, node: str) -> list[tuple[DeviceId, bool]]:
        """Return a node's devices, and whether each is tainted. Only a rule costs a decode."""
        slices = list(self._current_slices(node))
        if any(taints.reaches_pool(r, each.pool) for r in self._rules.values() for each in slices):
            return [(device.id, is_tainted(device)) for device in self.published(node)]
        return [(DeviceId(*s.pool, name), flag) for s in slices for name, flag in s.devices[node]]

    def _current_slices(self, node: str) -> Iterator[_Slice]:
        """Yield a node's slices that are of their pool's newest generation."""
        for name in sorted(self._slices_on.get(node, ()), key=lambda n: (self._slices[n].pool, n)):
            each = self._slices[name]
            if each.generation == max(self._pools[each.pool]):
                yield each

    def _draw(self, node: str) -> Tile | None:
        if not (node in self._standings or node in self._zones or node in self._slices_on):
            return None
        owners = (
            min(held).namespace
            if (held := self.holders.get(device))
            else (TAINTED if tainted else FREE)
            for device, tainted in self._devices_on(node)
            if device.driver != compute.DRIVER
        )
        runs = tuple((owner, len(list(run))) for owner, run in groupby(owners))
        used, cpus, _ = self._zones.get(node, (0, 0, ""))
        return Tile(
            self._standings.get(node, ""), runs, used, cpus, len(self.pods_on.get(node, ()))
        )

    def _put_class(self, name: str, body: str | None) -> None:
        self._classes.pop(name, None)
        if body:
            self._classes[name] = msgspec.json.decode(body, type=DeviceClass)
        if self._rules:  # which may choose devices by their class
            self._stale.update(self._slices_on)

    def _put_rule(self, name: str, body: str | None) -> None:
        old = self._rules.pop(name, None)
        if body:
            self._rules[name] = msgspec.json.decode(body, type=DeviceTaintRule)
        for rule in filter(None, (old, self._rules.get(name))):
            for pool in self._pools:
                if taints.reaches_pool(rule, pool):
                    self._touch(pool)

    def _put_node(self, name: str, body: str | None) -> None:
        self._stale.add(name)
        self._standings.pop(name, None)
        if body:
            node = _NODES.decode(body)
            self._standings[name] = (
                "cordoned" * node.spec.unschedulable if node.ready else "not ready"
            )

    def _put_zones(self, name: str, body: str | None) -> None:
        self._stale.add(name)
        self._zones.pop(name, None)
        if body:
            zones = numa_zones(_NRTS.decode(body)).values()
            stock = [each for zone in zones for each in zone.resources if each.name == CPU]
            cpus = sum(nanos(each.allocatable) for each in stock) // UNIT
            free = sum(nanos(each.available) for each in stock) // UNIT
            self._zones[name] = _Zones(cpus - free, cpus, body)

    def _put_slice(self, name: str, body: str | None) -> None:
        if old := self._slices.pop(name, None):
            self._stale.update(old.devices)
            _unfile(self._pools[old.pool], old.generation, name)
            if not self._pools[old.pool]:
                del self._pools[old.pool]
            elif old.generation not in self._pools[old.pool]:
                self._touch(old.pool)
            for node in old.devices:
                _unfile(self._slices_on, node, name)
        if body:
            spec = _SLICES.decode(body).spec
            new = _Slice((spec.driver, spec.pool.name), spec.pool.generation, {}, body)
            if spec.node_name:
                new.devices[spec.node_name] = []
            for device in (Published.of(device, spec) for device in spec.devices):
                on_node = new.devices.setdefault(device.node_name or NETWORK, [])
                on_node.append((device.id.name, is_tainted(device)))
            self._slices[name] = new
            generations = self._pools.setdefault(new.pool, {})
            if new.generation not in generations:
                self._touch(new.pool)
            generations.setdefault(new.generation, set()).add(name)
            for node in new.devices:
                self._slices_on.setdefault(node, set()).add(name)
            self._stale.update(new.devices)

    def _put_claim(self, key: Key, body: str | None) -> None:
        before, after = self.claims.pop(key, None), claims.read(body) if body else None
        if after and after.status.allocation:
            self.claims[key] = after
        for fact in claims.compare(key, before, after):
            if not isinstance(fact, DevicesAllocated | DevicesFreed):
                continue
            held = {
                DeviceId(d.driver, d.pool, d.device) for d in fact.devices if not d.admin_access
            }
            for device in held:
                if isinstance(fact, DevicesFreed):
                    _unfile(self.holders, device, key)
                else:
                    self.holders.setdefault(device, set()).add(key)
            for pool in {device[:2] for device in held}:
                self._touch(pool)

    def _put_pod(self, key: Key, body: str | None) -> None:
        self.waiting.pop(key, None)
        if old := self.placed.pop(key, None):
            _unfile(self.pods_on, old.node, key)
            self._stale.add(old.node)
        if not body:
            return
        pod = _PODS.decode(body)
        if pod.waiting:
            scheduled = condition(pod.status.conditions, "PodScheduled")
            why = conditions.stored_with(scheduled.message if scheduled else "", body)
            self.waiting[key] = WaitingPod(pod.metadata.creation_timestamp, why)
        elif pod.placed and not pod.finished:
            node, aligned = pod.spec.node_name, pod.metadata.annotations.get(ALIGNED, "")
            self.placed[key] = PlacedPod(node, aligned, pod.status.numa_zones)
            self.pods_on.setdefault(node, set()).add(key)
            self._stale.add(node)

    def _touch(self, pool: PoolId) -> None:
        for names in self._pools.get(pool, {}).values():
            for name in names:
                self._stale.update(self._slices[name].devices)


def is_tainted(device: Published) -> bool:
    """Tell whether a device has a taint that keeps requests off it."""
    return bool(taints.blocking(device.taints))


def _unfile(index: dict[K, set[V]], under: K, value: V) -> None:
    index[under].remove(value)
    if not index[under]:
        del index[under]
