"""One node as its topology: packages, NUMA zones, PCIe roots, devices and CPUs, with holders."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from moorage_claim_api.console.picture import Picture, is_tainted
from moorage_claim_api.console.visibility import OTHER_TEAM, Visibility
from moorage_schemas.meta import Json, Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.devices import DeviceId, Published, members
from moorage_solver.inventory.locality import Place, locate
from moorage_solver.levels import Level
from moorage_topology import compute
from moorage_topology.account import reported_use
from moorage_topology.layout import NumaLayout, layout_of
from moorage_topology.nrt import numa_zones
from moorage_topology.zones import numa_name

MAX_DEVICES = 1024
MAX_PODS = 500

V = TypeVar("V")


def node(
    picture: Picture, name: str, aliases: tuple[str, ...], visibility: Visibility
) -> Json | None:
    """Return one node's topology as one caller may see it, or None if there is no such node.

    `aliases` are the cell's locality aliases, which say where devices are.
    """
    tile = picture.tile(name)
    if tile is None:
        return None
    holders, nrt = _Holders(picture, visibility), picture.topology(name)
    layout = layout_of(nrt) if nrt else None
    published = (each for each in picture.published(name) if each.id.driver != compute.DRIVER)
    devices = list(islice(published, MAX_DEVICES))
    pods = sorted(key for key in picture.pods_on.get(name, ()) if visibility.sees(key.namespace))
    for key in pods[:MAX_PODS]:
        holders.named(key)

    packages: dict[Place | None, dict[Place | None, Json]] = {}
    package_of: dict[Place | None, Place | None] = {}
    if nrt and layout:
        for zone in layout.numa:
            package_of[zone.id] = zone.package
            stock = _stock(picture, name, nrt, zone, holders)
            packages.setdefault(zone.package, {})[zone.id] = stock | {"roots": {}}
    for device, near in zip(devices, locate(devices, aliases, layout), strict=True):
        root, numa, package = map(near.own, (Level.PCIE_ROOT, Level.NUMA, Level.PACKAGE))
        if numa is not None:
            package = package_of.setdefault(numa, package)
        roots = packages.setdefault(package, {}).setdefault(numa, {"roots": {}})["roots"]
        roots.setdefault(root, []).append(_device(picture, device, holders))
    return {
        "name": name,
        "standing": tile.standing,
        "devicesLeftOut": sum(count for _, count in tile.runs) - len(devices),
        "podsLeftOut": max(0, len(pods) - MAX_PODS),
        "packages": [
            {"id": package, "zones": [_listed(*zone) for zone in _in_order(zones)]}
            for package, zones in _in_order(packages)
        ],
        "holders": holders.found,
    }


class _Holders:
    """Names each holder once. Devices and CPUs refer to it by that name."""

    def __init__(self, picture: Picture, visibility: Visibility) -> None:
        self.found: dict[str, Json] = {}
        self._picture = picture
        self._sight = visibility

    def of_claim(self, claim: Key) -> str:
        """Return the name of a claim's holder: its pod if it has just one, or else the claim."""
        consumers = self._picture.claims[claim].status.reserved_for
        is_own = len(consumers) == 1 and consumers[0].resource == "pods"
        holder = self.named(Key("Pod", claim.namespace, consumers[0].name) if is_own else claim)
        if is_own and holder != OTHER_TEAM and claim.name not in self.found[holder]["claims"]:
            self.found[holder]["claims"].append(claim.name)
        return holder

    def named(self, key: Key) -> str:
        if not self._sight.sees(key.namespace):
            self.found[OTHER_TEAM] = {}
            return OTHER_TEAM
        placed = self._picture.placed.get(key)
        about = {"aligned": placed.aligned if placed else "", "claims": []}
        self.found.setdefault(str(key), key._asdict() | about)
        return str(key)


def _device(picture: Picture, device: Published, holders: _Holders) -> Json:
    claims = sorted(picture.holders.get(device.id, ()))
    facts = {
        name: ", ".join(str(value) for _, value in members(attribute))
        for name, attribute in device.spec.attributes.items()
    }
    return device.id._asdict() | {
        "holders": list(dict.fromkeys(map(holders.of_claim, claims))),
        "isTainted": is_tainted(device),
        "facts": facts | {name: each.value for name, each in device.spec.capacity.items()},
    }


def _stock(
    picture: Picture, name: str, nrt: NodeResourceTopology, zone: NumaLayout, holders: _Holders
) -> Json:
    """The kubelet says how many CPUs a pod has, and not which: those show only in the meters."""
    described = numa_zones(nrt)[zone.id]
    cpus: dict[int, str] = {}
    taken: dict[str, Counter[str]] = {each.name: Counter() for each in described.resources}
    for holder, amounts, own_cpus in _shares(picture, name, nrt, zone.id, holders):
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
    picture: Picture, name: str, nrt: NodeResourceTopology, numa: int, holders: _Holders
) -> Iterator[tuple[str, dict[str, int], frozenset[int]]]:
    for claim in sorted(picture.holders.get(DeviceId(compute.DRIVER, name, numa_name(numa)), ())):
        allocation = picture.claims[claim].status.allocation
        for share in compute.shares_of(allocation) if allocation else ():
            if share.numa == numa:
                yield holders.of_claim(claim), share.amounts, share.request_cpus
    reported = reported_use(nrt).pods
    for pod in sorted(picture.pods_on.get(name, ())):
        for pinned in reported.get(pod.path) or picture.placed[pod].zones:
            if pinned.numa_node == numa:
                amounts = {resource: nanos(text) for resource, text in pinned.resources.items()}
                yield holders.named(pod), amounts, frozenset()


def _listed(numa: Place | None, zone: Json) -> Json:
    roots = [{"id": root, "devices": devices} for root, devices in _in_order(zone["roots"])]
    return {"id": numa, "cores": [], "meters": []} | zone | {"roots": roots}


def _in_order(places: dict[Place | None, V]) -> list[tuple[Place | None, V]]:
    """Numbers, then names, then the unknown place."""
    return sorted(
        places.items(), key=lambda each: (each[0] is None, isinstance(each[0], str), each[0] or 0)
    )
