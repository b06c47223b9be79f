"""One node as its topology: packages, NUMA zones, PCIe roots, cards, devices, links and CPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from moorage_claim_api.console.picture import Picture
from moorage_claim_api.console.tiles import NETWORK, parts_of
from moorage_claim_api.console.visibility import OTHER_TEAM, Visibility
from moorage_claim_api.console.work import phase_of
from moorage_ledger.planning.alignment import spread_of
from moorage_ledger.planning.inventory import Row
from moorage_schemas.meta import Json, Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.devices import DeviceId, Published, members
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory import taints
from moorage_solver.inventory.locality import Locality, Place, locate
from moorage_solver.levels import Level
from moorage_solver.pods.requests import plugin_devices
from moorage_solver.pods.standing import claim_keys, gang_of
from moorage_topology import compute
from moorage_topology.account import reported_use
from moorage_topology.layout import NumaLayout
from moorage_topology.nrt import numa_zones
from moorage_topology.zones import numa_name

MAX_DEVICES = 1024
MAX_PODS = 500

V = TypeVar("V")


def node(picture: Picture, name: str, visibility: Visibility) -> Json | None:
    """Return one node's topology as one caller may see it, or None if there is no such node."""
    if (tile := picture.tiles.get(name)) is None:
        return None
    fleet, own = picture.fleet, "" if name == NETWORK else name
    info, rows = fleet.nodes.get(own), picture.inventory.rows_on.get(own, [])
    layout, nrt = info.layout if info else None, fleet.numa_accounts.of(own).nrt
    holders, published = _Holders(picture, own, visibility), _published(fleet, own)
    devices = published[:MAX_DEVICES]
    pods = sorted(k for k in fleet.placed_pods.on.get(own, ()) if visibility.sees(k.namespace))
    for key in pods[:MAX_PODS]:
        holders.named(key)

    packages: dict[Place | None, dict[Place | None, Json]] = {}
    package_of: dict[Place | None, Place | None] = {}
    if nrt and layout:
        for zone in layout.numa:
            package_of[zone.id] = zone.package
            stock = _stock(fleet, own, nrt, zone, holders)
            packages.setdefault(zone.package, {})[zone.id] = stock | {"roots": {}}
    localities = locate(devices, picture.state.settings.locality_aliases, layout)
    standings = _standings(rows, tile.standing)
    for device, near in zip(devices, localities, strict=True):
        root, numa, package = map(near.own, (Level.PCIE_ROOT, Level.NUMA, Level.PACKAGE))
        if numa is not None:
            package = package_of.setdefault(numa, package)
        roots = packages.setdefault(package, {}).setdefault(numa, {"roots": {}})["roots"]
        card = roots.setdefault(root, {}).setdefault(_card(device, near), [])
        card.append(_device(fleet, device, standings.get(device.id, ""), holders))
    return {
        "name": name,
        "standing": tile.standing,
        "reservedFor": [visibility.subject(each.nominee) for each in info.nominations]
        if info
        else [],
        "stranded": [(r.counted.device_class, r.stranded, r.lacks) for r in rows if r.stranded],
        "faults": [
            f"Pool {'/'.join(p.pool.id)} {p.pool.fault}"
            for p in info.parts.values()
            if p.pool.fault
        ]
        if info
        else [],
        "devicesLeftOut": len(published) - len(devices),
        "podsLeftOut": max(0, len(pods) - MAX_PODS),
        "packages": [
            {"id": package, "zones": [_listed(*zone) for zone in _in_order(zones)]}
            for package, zones in _in_order(packages)
        ],
        "links": _links(localities),
        "plugins": [_plugin(fleet, row, holders) for row in rows if not row.counted.devices],
        "unpublished": [
            device._asdict() | {"parts": holders.of_device(device), "facts": {}}
            for device in sorted(picture.unpublished(own))[:MAX_DEVICES]
        ],
        "holders": holders.found,
    }


class _Holders:
    """Names each holder once. Devices and CPUs refer to it by that name."""

    def __init__(self, picture: Picture, node: str, visibility: Visibility) -> None:
        self.found: dict[str, Json] = {}
        self._state, self._fleet, self._visibility = picture.state, picture.fleet, visibility
        self._users: dict[Key, list[Key]] = {}  # the node's pods, by claim
        for key, pod in sorted(self._fleet.placed_pods.on.get(node, {}).items())[:MAX_PODS]:
            for claim in claim_keys(pod):
                self._users.setdefault(claim, []).append(key)

    def of_claim(self, claim: Key) -> list[str]:
        """Return the names of a claim's pods on this node, or of the claim if it has none."""
        return list(dict.fromkeys(map(self.named, self._users.get(claim) or [claim])))

    def of_device(self, device: DeviceId) -> list[tuple[list[str], float]]:
        """Return the holders of each part of a device, and how large that part is."""
        return [(self.of_claim(claim), part) for claim, part in parts_of(self._fleet, device)]

    def named(self, key: Key) -> str:
        """Return the name of a pod or a claim among the holders, to which it is added."""
        if not self._visibility.sees(key.namespace):
            self.found[OTHER_TEAM] = {"colourOf": OTHER_TEAM}
            return OTHER_TEAM
        if str(key) not in self.found:
            self.found[str(key)] = key._asdict() | self._about(key)
        return str(key)

    def _about(self, key: Key) -> Json:
        if (pod := self._fleet.placed_pods.pods.get(key)) is None:
            return {"colourOf": str(key), "claims": []}
        claims, gang, spread = claim_keys(pod), gang_of(pod), spread_of(self._state, pod)
        sharers = (other for claim in claims for other in self._users.get(claim, ()))
        return {
            "colourOf": str(min(sharers, default=key)),  # pods that share a claim look alike
            "claims": [claim.name for claim in claims],
            "phase": phase_of(pod),
            "gang": gang and self._visibility.subject(gang),
            "aligned": spread and str(spread.level),
        }


def _published(fleet: Fleet, node: str) -> list[Published]:
    pools = fleet.nodes[node].parts if node in fleet.nodes else () if node else fleet.network_pools
    devices = (
        d for pool in sorted(pools) if pool[0] != compute.DRIVER for d in fleet.pools[pool].devices
    )
    return [device for device in devices if (device.node_name or "") == node]


def _standings(rows: Sequence[Row], of_node: str) -> dict[DeviceId, str]:
    """Return what each device of any class is while nobody holds it."""
    found = {device: "blocked" for row in rows for device in row.counted.devices}
    for row in sorted(rows, key=lambda each: each.usable):
        word = "free" if row.usable else "stranded" if row.stranded else f"node {of_node}"
        found |= dict.fromkeys(row.counted.idle, word)
    return found


def _card(device: Published, near: Locality) -> str:
    """Return a device's PCI address, or else the counters that it shares with other partitions."""
    counters = (f"{device.id.pool}/{use.counter_set}" for use in device.spec.consumes_counters)
    return str(near.own(Level.CARD) or next(counters, device.id))


def _links(localities: Sequence[Locality]) -> list[tuple[str, str, int]]:
    """Return each two linked cards once, with the strength of their link."""
    cards = {each.address: each.links or () for each in localities}
    linked = ((card, *peer) for card, peers in cards.items() for peer in peers)
    return [link for link in linked if link[0] < link[1] and link[1] in cards]


def _device(fleet: Fleet, device: Published, standing: str, holders: _Holders) -> Json:
    facts = {
        name: ", ".join(str(value) for _, value in members(attribute))
        for name, attribute in device.spec.attributes.items()
    }
    if fleet.pools[device.id[:2]].fault:
        standing = "left out"
    return device.id._asdict() | {
        "parts": holders.of_device(device.id),
        "standing": "tainted" if taints.blocking(device.taints) else standing or "in no class",
        "facts": facts | {name: each.value for name, each in device.spec.capacity.items()},
    }


def _plugin(fleet: Fleet, row: Row, holders: _Holders) -> Json:
    """A device plugin says how many devices a pod has, and not which, so they make a meter."""
    counted, taken = row.counted, Counter[str]()
    for key, pod in sorted(fleet.placed_pods.on.get(counted.node, {}).items()):
        if count := plugin_devices(pod).get(counted.device_class):
            taken[holders.named(key)] += count
    amounts = {"total": counted.total, "used": counted.used, "parts": list(taken.items())}
    return {"resource": counted.device_class} | amounts


def _stock(
    fleet: Fleet, name: str, nrt: NodeResourceTopology, zone: NumaLayout, holders: _Holders
) -> Json:
    """The kubelet says how many CPUs a pod has, and not which: those show only in the meters."""
    described = numa_zones(nrt)[zone.id]
    cpus: dict[int, str] = {}
    taken: dict[str, Counter[str]] = {each.name: Counter() for each in described.resources}
    for holder, amounts, own_cpus in _shares(fleet, name, nrt, zone.id, holders):
        cpus |= dict.fromkeys(own_cpus, holder)
        for resource, amount in amounts.items():
            taken.get(resource, Counter())[holder] += amount
    cores = zone.cores or [frozenset([cpu]) for cpu in sorted(zone.cpus)]
    return {
        # A CPU that is not offered has no holder, not even the empty one.
        "cores": [
            [(cpu, cpus.get(cpu, "" if cpu in zone.cpus else None)) for cpu in sorted(core)]
            for core in cores
        ],
        "meters": [
            {
                "resource": each.name,
                "total": total / UNIT,
                "used": (total - nanos(each.available)) / UNIT,
                "parts": [(holder, amount / UNIT) for holder, amount in taken[each.name].items()],
            }
            for each in described.resources
            if (total := nanos(each.allocatable))
        ],
    }


def _shares(
    fleet: Fleet, name: str, nrt: NodeResourceTopology, numa: int, holders: _Holders
) -> Iterator[tuple[str, dict[str, int], frozenset[int]]]:
    holding = fleet.holdings.get(DeviceId(compute.DRIVER, name, numa_name(numa)))
    for claim in sorted(holding.claims if holding else ()):
        allocation = fleet.claims[claim].status.allocation
        for share in compute.shares_of(allocation) if allocation else ():
            if share.numa == numa:
                yield holders.of_claim(claim)[0], share.amounts, share.request_cpus
    reported = reported_use(nrt).pods
    for key, pod in sorted(fleet.placed_pods.on.get(name, {}).items()):
        for pinned in reported.get(key.path) or pod.status.numa_zones:
            if pinned.numa_node == numa:
                amounts = {resource: nanos(text) for resource, text in pinned.resources.items()}
                yield holders.named(key), amounts, frozenset()


def _listed(numa: Place | None, zone: Json) -> Json:
    roots = [
        {"id": root, "cards": [{"id": card, "devices": own} for card, own in cards.items()]}
        for root, cards in _in_order(zone["roots"])
    ]
    return {"id": numa, "cores": [], "meters": []} | zone | {"roots": roots}


def _in_order(places: dict[Place | None, V]) -> list[tuple[Place | None, V]]:
    """Numbers, then names, then the unknown place."""
    return sorted(
        places.items(), key=lambda each: (each[0] is None, isinstance(each[0], str), each[0] or 0)
    )
