"""A node's NUMA zones in placement: the kubelet's verdict, and room for Moorage's own driver.

CPUs and memory go out in two ways, by claim and by ordinary request. Here each is kept from what
the other has taken, on the node as a whole and in each zone.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas.causes import cause, words
from moorage_schemas.quantity import UNIT
from moorage_schemas.resource import Allocation
from moorage_solver.categories import Category
from moorage_solver.inventory.device_set import DeviceSet, DeviceUsage
from moorage_solver.inventory.device_view import WHOLE, DeviceView
from moorage_solver.inventory.locality import address_of
from moorage_solver.pods.requests import Amounts
from moorage_solver.search.diagnosis import Miss
from moorage_solver.search.search import Pick
from moorage_topology import compute
from moorage_topology.account import NumaAccount, NumaUsage
from moorage_topology.kubelet.admission import Refused, admit
from moorage_topology.kubelet.needs import PodNeeds
from moorage_topology.kubelet.state import Admitted
from moorage_topology.nrt import TopologyPolicy, numa_id
from moorage_topology.picker import pick_cpus
from moorage_topology.zones import CPU, numa_name


class Zones(Struct, frozen=True, cache_hash=True):
    """A node's NUMA zones, as a search sees them."""

    usage: NumaUsage
    devices: tuple[tuple[int, int], ...]  # each of our driver's, with its NUMA node

    @property
    def claimed(self) -> Counter[str]:
        """What claims hold of each resource, in all zones together."""
        totals: Counter[str] = Counter()
        for _, name, amount in self.usage.claimed:
            totals[name] += amount
        return totals


def zones_of(
    node: str, account: NumaAccount, own: DeviceSet, usage: DeviceUsage, aliases: tuple[str, ...]
) -> tuple[Zones | None, DeviceUsage]:
    """Return a node's zones, and its devices' usage as its NUMA account corrects that."""
    ours, layout = own.ours, account.layout
    numa_usage = account.usage() if layout else None
    if not (numa_usage and layout):  # then there is no telling which CPUs there are
        return None, usage._replace(busy=usage.busy | ours) if ours else usage
    free = {(numa, name): amount for numa, name, amount in numa_usage.free}
    busy, shared, left = usage.busy, usage.shared, list(usage.left)
    devices, taken = [], account.claimed_cpus()
    for index, device in enumerate(own.devices if ours or layout.unplugged else ()):
        if not ours >> index & 1:
            if layout.unplugged and address_of(device, aliases) in layout.unplugged:
                busy |= 1 << index
            continue
        numa, stock = numa_id(device.id.name), own.layout.own[index]
        zone = None if numa is None else layout.node(numa)
        if zone is None or stock is None or device.id.pool != node:
            busy |= 1 << index
            continue
        free[zone.id, CPU] = min(free.get((zone.id, CPU), 0), len(zone.cpus - taken) * UNIT)
        columns, totals, _ = own.layout.stocks[stock]
        room = (free.get((zone.id, compute.resource_name(name)), 0) for name in columns)
        left[stock] = tuple(max(0, min(pair)) for pair in zip(room, totals, strict=True))
        shared |= (left[stock] != totals) << index
        devices.append((index, zone.id))
    return Zones(numa_usage, tuple(devices)), DeviceUsage(busy, shared, tuple(left))


@lru_cache(maxsize=8192)
def predict(needs: PodNeeds, numa_usage: NumaUsage) -> Admitted | Miss:
    """Return what the kubelet would pin for the pod, or why the node will not do."""
    kubelet = numa_usage.kubelet
    if kubelet.policy == TopologyPolicy.NONE:  # an estimate, which may as well avoid the claims
        kubelet = kubelet.after(Admitted(numa_usage.claimed))
    outcome = admit(needs, kubelet)
    if isinstance(outcome, Refused):
        detail = words(outcome.detail) if outcome.detail else None
        return Miss(Category.ALIGNMENT, outcome.cause, detail)
    free = {(numa, name): amount for numa, name, amount in numa_usage.free}
    for numa, name, amount in outcome.taken:
        if amount > (left := max(0, free[numa, name])):
            why = cause("zone-held-by-claims", resource=name)
            detail = cause("needs-in-zone", needs=amount, zone=numa_name(numa), free=left)
            return Miss(Category.RESOURCES, why, detail, amount - left)
    return outcome


def may_admit(needs: PodNeeds, numa_usage: NumaUsage) -> bool:
    """Tell far more quickly than `predict` whether a pod may be admitted. It errs towards yes."""
    if numa_usage.kubelet.policy != TopologyPolicy.SINGLE_NUMA_NODE:
        return True
    asked = dict(needs.containers[-1].amounts)
    for zone in numa_usage.kubelet.zones:
        if all(asked.get(each.resource, 0) <= max(0, each.available) for each in zone.stock):
            return True
    return not numa_usage.kubelet.zones


def beside(
    pinned: Admitted, free: Amounts, zones: Zones, device_view: DeviceView, usage: DeviceUsage
) -> DeviceUsage:
    """Return what is left for a pod's claims, once its requests have left the node `free`."""
    on_node, taken = dict(free), {(numa, name): amount for numa, name, amount in pinned.taken}
    shared, left = usage.shared, list(usage.left)
    for device, numa in zones.devices:
        stock = device_view.own[device] or 0
        names = map(compute.resource_name, device_view.stocks[stock].columns)
        left[stock] = tuple(
            max(0, min(has - taken.get((numa, name), 0), on_node.get(name, has)))
            for name, has in zip(names, left[stock], strict=True)
        )
        shared |= (left[stock] != usage.left[stock]) << device
    return DeviceUsage(usage.busy, shared, tuple(left))


def after_claims(
    free: Amounts, picks: Iterable[Pick], zones: Zones, device_view: DeviceView
) -> Amounts | Miss:
    """Return what the node has left, since shares that fit their zones may still exceed that."""
    asked: Counter[str] = Counter()
    ours = dict(zones.devices)
    for pick in picks:
        if pick.device in ours and pick.charge and not pick.subrequest.admin:
            names = map(
                compute.resource_name, device_view.stocks[device_view.own[pick.device] or 0].columns
            )
            asked.update(dict(zip(names, pick.charge, strict=True)))
    for name, left in free:
        if asked[name] > max(0, left):
            why = cause("not-enough", resource=name)
            detail = cause("claims-need", needs=asked[name], free=max(0, left))
            return Miss(Category.RESOURCES, why, detail, asked[name] - left)
    return tuple((name, left - asked[name]) for name, left in free)


def slack(needs: PodNeeds, pinned: Admitted, zones: Zones | None, free: Amounts) -> int:
    """Return how much of the room in the pod's zones it would leave, in thousandths.

    Where nothing is pinned, the node counts as one zone. `free` is what that would have left.
    """
    before = {(numa, name): has for numa, name, has in zones.usage.free} if zones else {}
    parts = [(before[numa, name] - taken, taken) for numa, name, taken in pinned.taken]
    if not parts:
        left = dict(free)
        parts = [(max(0, left[name]), need) for name, need in needs.peak if name in left]
    shares = [WHOLE * rest // (rest + taken) for rest, taken in parts]
    return sum(shares) // len(shares) if shares else WHOLE


def with_cpus(allocations: Sequence[Allocation], account: NumaAccount) -> list[Allocation]:
    """Choose the exact CPUs of allocations from our driver, and add them to their config."""
    if account.layout is None:
        return list(allocations)
    taken, completed = set(account.claimed_cpus()), []
    for allocation in allocations:
        cpus: dict[str, frozenset[int]] = {}
        for share in compute.shares_of(allocation):
            zone = account.layout.node(share.numa)
            assert zone is not None  # or the device would have been busy
            free = zone.cpus - taken
            count = min(len(free), -(-share.amounts.get(CPU, 0) // UNIT))
            picked = pick_cpus(count, free, zone.cores, zone.caches) or frozenset()
            cpus[share.result.request] = cpus.get(share.result.request, frozenset()) | picked
            taken |= picked
        completed.append(_assigned(allocation, cpus) if cpus else allocation)
    return completed


def _assigned(allocation: Allocation, cpus: Mapping[str, frozenset[int]]) -> Allocation:
    config = allocation.devices.config
    if config and compute.assigned_cpus(config[-1]) is not None:  # chosen on an older state
        config = config[:-1]
    devices = replace(allocation.devices, config=(*config, compute.assignment(cpus)))
    return replace(allocation, devices=devices)
