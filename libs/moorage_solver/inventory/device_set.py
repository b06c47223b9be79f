"""Devices in a fixed order, so that a set of them is a mask.

A node has two device sets: its own devices, and the network-attached ones that it reaches, which
many nodes share. A device set never changes, so what is worked out from it is kept with it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from operator import le, sub
from typing import Any, NamedTuple, TypeVar

from moorage_schemas.core import Taint
from moorage_schemas.interning import Interner
from moorage_schemas.meta import Key
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import CounterConsumption
from moorage_solver.devices import DeviceId, Published, Traits, Value
from moorage_solver.inventory import taints
from moorage_solver.inventory.pools import Pool, PoolPart, groups_of
from moorage_solver.masks import by_key, mask_of, union
from moorage_solver.pods.node_allocatable import NodeCharge, charges_of
from moorage_solver.selectors import selection
from moorage_topology.compute import DRIVER

T = TypeVar("T")
Vector = tuple[int, ...]  # an amount for each column of a stock
Draw = tuple[int, Vector]  # the index of a stock, and what is taken of it

_MAX_KEPT = 64
_intern = Interner(8192).intern  # so that nodes which are built alike share one copy


class Stock(NamedTuple):
    """Amounts that allocations use up: a shareable device's capacities, or a counter set.

    The devices in use on a counter set must have a compatibility group in common. Each group is
    one of the last columns. It starts at 0, and every device that is not in the group draws 1, so
    the groups that are still common are those that are still at 0.
    """

    columns: tuple[str, ...]
    totals: Vector
    groups: int = 0  # how many of the columns are compatibility groups

    def affords(self, draw: Vector, left: Vector) -> bool:
        """Tell whether a device may draw this much, when so much is left."""
        if not self.groups:
            return all(map(le, draw, left))
        split = len(draw) - self.groups
        is_compatible = any(map(le, draw[split:], left[split:]))
        return is_compatible and all(map(le, draw[:split], left[:split]))

    def draw(self, use: CounterConsumption) -> Vector:
        """Return what a device takes of this counter set."""
        split, own = len(self.columns) - self.groups, groups_of(use)
        amounts = {name: max(0, nanos(counter.value)) for name, counter in use.counters.items()}
        counters = [amounts.get(name, 0) for name in self.columns[:split]]
        return (*counters, *(int(group not in own) for group in self.columns[split:]))


class DeviceUsage(NamedTuple):
    """What claims have taken of a device set."""

    busy: int = 0  # devices that are held whole
    shared: int = 0  # devices of which shares are held, so that their counters are drawn already
    left: tuple[Vector, ...] = ()  # of each stock


class Holding:
    """The claims that hold one device, and how much of it they consume."""

    __slots__ = ("claims", "consumed", "whole")

    def __init__(self) -> None:
        self.claims: dict[Key, int] = {}  # with the number of results
        self.whole = 0  # results that are not shares
        self.consumed: dict[str, int] = {}


class DeviceSetLayout(NamedTuple):
    """What every demand sees of a device set, whichever attributes it reads."""

    stocks: tuple[Stock, ...]
    own: tuple[int | None, ...]  # the stock of each shareable device
    draws: tuple[tuple[Draw, ...], ...]  # what each device takes of counter sets
    taints: tuple[tuple[Taint, ...], ...]
    with_binding_conditions: int  # devices with binding conditions
    faulty: bool  # it leaves out a pool that is incomplete or invalid
    skipping: int  # devices that only a node which declares DRAOptionalNodeOperations may have
    node_charges: tuple[tuple[NodeCharge, ...], ...]  # what each takes of the node's CPU and memory


class DeviceSet:
    """The devices of some pools, numbered. Those of a pool with a fault are left out."""

    __slots__ = ("__weakref__", "_kept", "_last", "_sets", "devices", "layout", "ours", "pools")

    def __init__(self, parts: Sequence[PoolPart]) -> None:
        self.pools = list(dict.fromkeys(part.pool for part in parts))
        usable = [
            (part.pool, device) for part in parts if not part.pool.fault for device in part.devices
        ]
        self.devices = [device for _, device in usable]
        self.ours = mask_of(device.id.driver == DRIVER for device in self.devices)
        self._sets: dict[Pool, dict[str, int]] = {}  # the stock of each counter set in use
        self._kept: dict[Hashable, Any] = {}
        self._last: tuple[int, DeviceUsage] | None = None
        is_faulty = any(pool.fault for pool in self.pools)
        if all(map(_is_plain, self.devices)):
            self.layout = _plain_layout(len(self.devices), is_faulty)
        else:
            self.layout = _intern(self._layout(usable, is_faulty))

    def _layout(self, usable: list[tuple[Pool, Published]], is_faulty: bool) -> DeviceSetLayout:
        stocks: list[Stock] = []
        own, draws = [], []
        for pool, device in usable:
            spec = device.spec
            own.append(len(stocks) if spec.allow_multiple_allocations else None)
            if spec.allow_multiple_allocations:
                stocks.append(_stock({name: nanos(c.value) for name, c in spec.capacity.items()}))
            taken = []
            for use in spec.consumes_counters:
                sets = self._sets.setdefault(pool, {})
                if use.counter_set not in sets:
                    sets[use.counter_set] = len(stocks)
                    stocks.append(_counter_set(pool, use.counter_set))
                index = sets[use.counter_set]
                taken.append((index, stocks[index].draw(use)))
            draws.append(tuple(taken))
        return DeviceSetLayout(
            tuple(stocks),
            tuple(own),
            tuple(draws),
            tuple(taints.blocking(device.taints) for device in self.devices),
            mask_of(device.spec.binding_conditions for device in self.devices),
            is_faulty,
            mask_of(device.skipped_operations for device in self.devices),
            tuple(charges_of(device.spec) for device in self.devices),
        )

    def usage(self, holdings: Mapping[DeviceId, Holding]) -> DeviceUsage:
        """Return what is taken of these devices, given who holds each device of the fleet."""
        version = sum([pool.version for pool in self.pools])
        if self._last is None or self._last[0] != version:
            self._last = version, self._usage(holdings)
        return self._last[1]

    def _usage(self, holdings: Mapping[DeviceId, Holding]) -> DeviceUsage:
        busy = shared = 0
        stocks, own = self.layout.stocks, self.layout.own
        left = [stock.totals for stock in stocks]
        for index, device in enumerate(self.devices):
            if (holding := holdings.get(device.id)) is None:
                continue
            if holding.whole or (stock := own[index]) is None:
                busy |= 1 << index
            else:
                shared |= 1 << index
                left[stock] = _less(stocks[stock].columns, left[stock], holding.consumed)
        for pool, sets in self._sets.items():
            for device in pool.devices:  # other nodes' devices may draw on the same counters
                if device.id not in holdings:
                    continue
                for use in device.spec.consumes_counters:
                    if (stock := sets.get(use.counter_set)) is not None:
                        left[stock] = tuple(map(sub, left[stock], stocks[stock].draw(use)))
        return DeviceUsage(busy, shared, tuple(left))

    def traits(self, reads: frozenset[str] | None) -> tuple[Traits, ...]:
        """Return what selectors that read these attributes see of each device."""
        return self.keep(
            ("traits", reads),
            lambda: _intern(tuple(_intern(d.traits(reads)) for d in self.devices)),
        )

    def values(self, attribute: str) -> dict[Value, int]:
        """Return each value of an attribute, with the devices that have it."""
        return self.keep(attribute, lambda: by_key(d.values(attribute) for d in self.devices))

    def strings(self, name: str) -> dict[str, int]:
        """Return each string of the attributes of this name, in any domain, with its devices."""

        def of(device: Published) -> list[str]:
            found = (a for n, a in device.spec.attributes.items() if n.rpartition("/")[2] == name)
            return [attribute.string for attribute in found if attribute.string is not None]

        return self.keep(("strings", name), lambda: by_key(map(of, self.devices)))

    def passing(self, selectors: selection.Selectors) -> int:
        """Return the devices that pass the selectors. One on which they fail does not."""
        facts, candidates = selection.facts_of(selectors), -1
        for name, strings in facts.required:
            known = self.strings(name)
            if known.keys().isdisjoint(strings):
                return 0
            candidates &= union(known.get(string, 0) for string in strings)
        return _passing(selectors, self.traits(facts.reads), candidates)

    def keep(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which is cached with this device set under a key."""
        if key not in self._kept:
            # Every node has one of these caches, so it is a bare dict that drops its oldest entry.
            while len(self._kept) >= _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = compute()
        kept: T = self._kept[key]
        return kept


def _is_plain(device: Published) -> bool:
    """Tell whether a device, like most, has nothing that a layout would record."""
    spec = device.spec
    return not (
        spec.allow_multiple_allocations
        or spec.consumes_counters
        or spec.binding_conditions
        or spec.node_allocatable_resources is not None
        or device.taints
        or device.skipped_operations
    )


@lru_cache(maxsize=256)
def _plain_layout(devices: int, is_faulty: bool) -> DeviceSetLayout:
    nothing = ((),) * devices
    return DeviceSetLayout((), (None,) * devices, nothing, nothing, 0, is_faulty, 0, nothing)


@lru_cache(maxsize=4096)
def _passing(selectors: selection.Selectors, traits: tuple[Traits, ...], candidates: int) -> int:
    return mask_of(
        candidates >> index & 1 and selection.verdict(selectors, device) is True
        for index, device in enumerate(traits)
    )


def _stock(totals: Mapping[str, int]) -> Stock:
    columns = tuple(sorted(totals))
    return Stock(columns, tuple(totals[name] for name in columns))


def _counter_set(pool: Pool, name: str) -> Stock:
    counters, groups = _stock(pool.counters[name]), pool.groups.get(name, set())
    if len(groups) < 2:  # then all of its devices go together
        return counters
    columns, totals = (*counters.columns, *sorted(groups)), counters.totals + (0,) * len(groups)
    return Stock(columns, totals, len(groups))


def _less(columns: tuple[str, ...], left: Vector, taken: Mapping[str, int]) -> Vector:
    return tuple(have - taken.get(name, 0) for name, have in zip(columns, left, strict=True))
