"""Says in a few plain lines why a pod waits, or why it went where it did."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from moorage_schemas.core import Pod
from moorage_schemas.quantity import quantity
from moorage_schemas.resource import Allocation, ResourceClaim
from moorage_schemas.text import listed, plural
from moorage_solver.categories import Category
from moorage_solver.devices import Published
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.locality import Locality
from moorage_solver.masks import bits
from moorage_solver.pods.demand import ClaimDemand, Demand
from moorage_solver.pods.node_rules import named_node
from moorage_solver.pods.qos import Assigned
from moorage_solver.ranking.node_choice import Missed
from moorage_solver.search.alignment import PLACE_NAMES, Alignment, Level
from moorage_solver.search.diagnosis import Miss
from moorage_solver.search.search import Pick
from moorage_solver.selectors import selection
from moorage_solver.spelling import closest
from moorage_topology.account import NumaUsage
from moorage_topology.compute import CPU_CLASS, MEMORY_CLASS, cpuset_of, resource_name
from moorage_topology.cpuset import format_cpuset
from moorage_topology.kubelet.state import Admitted
from moorage_topology.nrt import TopologyPolicy
from moorage_topology.zones import numa_name

_MOST_CAUSES = 5
_MOST_HOLDERS = 3
_NEARNESS = {category: index for index, category in enumerate(Category)}
_WHAT = {"attributes": "the attribute", "capacity": "the capacity", "driver": "the driver name"}
_MAY_BE_MISSPELT = (Category.SELECTOR, Category.NO_DEVICES, Category.CONSTRAINT)
_MAY_LACK_A_POOL = (
    Category.POOL,
    Category.NO_DEVICES,
    Category.DEVICES_BUSY,
    Category.DEVICES_TAINTED,
    Category.CONSTRAINT,
    Category.ALIGNMENT,
)


def by_cause(missed: Sequence[Missed]) -> list[Missed]:
    """One for each cause, with its nearest miss; the nearest cause first."""
    nearest: dict[tuple[str, int | None], Missed] = {}
    for each in sorted(missed, key=lambda each: (each.miss.gap, each.example)):
        key = each.miss.cause, each.miss.claim
        known = nearest.get(key)
        nearest[key] = known._replace(nodes=known.nodes + each.nodes) if known else each
    return sorted(
        nearest.values(),
        key=lambda each: (_NEARNESS[each.miss.category], each.miss.cause, each.miss.claim or 0),
    )


def why_not(fleet: Fleet, demand: Demand, claims: Sequence[str], causes: Sequence[Missed]) -> str:
    """`claims` names those of the demand."""
    category = causes[0].miss.category
    lines = ["No node fits."]
    if category is Category.UNDECIDED:
        lines = ["Undecided: no node was found to fit, but not all could be ruled out."]
    elif category is Category.SELECTOR:
        lines = ["A request fails on some device, so no node is considered."]
        if "a selector fails" in causes[0].miss.cause:
            lines = ["A selector fails, so no node is considered."]
    for miss, nodes, example in causes[:_MOST_CAUSES]:
        at_fault = miss.among if miss.claim is None else (miss.claim,)
        # The one for extended resources has no name yet.
        names = [claims[index] for index in at_fault if index < len(claims)]
        claim = f"claim{'s' * (len(names) > 1)} {listed(names)}, " if names else ""
        lines.append(f"{plural(nodes, 'node')}: {claim}{miss.cause}.")
        lines += (f"  {line}" for line in _particulars(fleet, demand, miss, example))
    if rest := causes[_MOST_CAUSES:]:
        nodes = sum(each.nodes for each in rest)
        lines.append(f"{plural(nodes, 'node')}: {plural(len(rest), 'other cause')}.")
    if any(each.miss.category in _MAY_BE_MISSPELT for each in causes):
        lines += list(_unpublished(fleet, demand))[:3]
    lines += islice(_unknown_classes(fleet, demand), 3)
    return "\n".join(lines)


def confinements(fleet: Fleet, pod: Pod, claims: Sequence[ResourceClaim]) -> list[str]:
    """Name the unused claims that limit the pod to some nodes."""
    return [_confinement(claim) for claim in claims if fleet.placed_pods.confines(claim, pod)]


def _confinement(claim: ResourceClaim) -> str:
    node = named_node((claim.status.allocation or Allocation()).node_selector)
    where = f"on {node}" if node else "for some nodes only"
    return (
        f"Claim {claim.metadata.name} is allocated {where}, and no pod uses it. "
        "The pod can go elsewhere once that allocation is cleared."
    )


def _unknown_classes(fleet: Fleet, demand: Demand) -> Iterator[str]:
    for subrequest in demand.qos:
        known = [name for resource, name in fleet.qos_classes if resource == subrequest.resource]
        if not known:
            near = closest(subrequest.resource, {resource for resource, _ in fleet.qos_classes})
            hint = f"; the closest is {near}" if near else ""
            yield f"No node offers the QoS resource {subrequest.resource}{hint}."
            continue
        for name in [name for name, _ in subrequest.containers] or [subrequest.pod]:
            if name not in known:
                near = closest(name, known)
                what = f"the class {name} of {subrequest.resource}"
                yield f"No node offers {what}; the closest is {near}."


def classes(assigned: Assigned) -> list[str]:
    holders = [("The pod", assigned.pod), *((f"Container {n}", c) for n, c in assigned.containers)]
    return [
        f"{holder} has {listed(f'class {each.class_name} of {each.name}' for each in choices)}."
        for holder, choices in holders
        if choices
    ]


def _particulars(fleet: Fleet, demand: Demand, miss: Miss, node: str) -> Iterator[str]:
    if miss.detail:
        yield f"{node}: {miss.detail}."
    node_info = fleet.nodes.get(node)
    if node_info and miss.category in _MAY_LACK_A_POOL:
        pools = [
            pool
            for device_set in fleet.device_sets(node_info)
            for pool in device_set.pools
            if pool.fault
        ]
        pools = [pool for pool in pools if pool.is_set_aside or miss.category is Category.POOL]
        pools.sort(key=lambda pool: not pool.is_set_aside)
        yield from (f"Pool {'/'.join(pool.id)} {pool.fault}." for pool in pools[:2])
    if node_info and miss.category is Category.NO_DEVICES:
        yield from islice(_written_otherwise(demand, fleet.devices_of(node_info)), 1)
    if node_info and miss.claim is not None and miss.claim < len(demand.claims):
        yield from _all_zones(demand.claims[miss.claim], miss, fleet.numa_accounts.of(node).usage())
    if node_info and miss.held:
        devices = fleet.devices_of(node_info)
        holders: dict[str, list[str]] = {}
        for holder, device in _holders(fleet, (devices[index] for index in bits(miss.held))):
            if holder not in holders and len(holders) == _MOST_HOLDERS:
                holders["others"] = []
                break
            holders.setdefault(holder, []).append(device)
        if holders:
            each = (
                f"{who} ({listed(names, 2)})" if names else who for who, names in holders.items()
            )
            yield f"Held by {listed(each)}."


def _all_zones(claim: ClaimDemand, miss: Miss, numa_usage: NumaUsage | None) -> Iterator[str]:
    """A request for CPUs or memory may span zones, so what one zone has is not the whole story."""
    free = numa_usage.free if numa_usage else ()
    if (count := len({each.numa for each in free})) < 2:
        return
    totals: Counter[str] = Counter()
    for _, resource, amount in free:
        totals[resource] += max(0, amount)
    for subrequest in (subrequest for request in claim.requests for subrequest in request):
        is_ours = subrequest.device_class in (CPU_CLASS, MEMORY_CLASS)
        if (
            is_ours
            and subrequest.count == 1
            and miss.cause.startswith(f"request {subrequest.name}:")
        ):
            names = (name for name, _ in subrequest.capacity if resource_name(name) in totals)
            if room := ", ".join(f"{n} {quantity(totals[resource_name(n)])}" for n in names):
                yield f"Its {count} NUMA zones together have {room} free."


def _written_otherwise(demand: Demand, devices: Sequence[Published]) -> Iterator[str]:
    """Unlike a selector, a request for capacity must give or omit the domain as the slice does."""
    written = {name for device in devices for name in device.spec.capacity}
    for asked in (name for subrequest in demand.subrequests() for name, _ in subrequest.capacity):
        for name in () if asked in written else sorted(written):
            if name == asked.rpartition("/")[2] or asked == name.rpartition("/")[2]:
                yield f"Capacity names match as written: ask for {name}, not {asked}."


def _holders(fleet: Fleet, devices: Iterable[Published]) -> Iterator[tuple[str, str]]:
    for device in devices:
        holding = fleet.holdings.get(device.id)
        for key in sorted(holding.claims) if holding else ():
            users = fleet.claims[key].status.reserved_for
            if len(users) == 1 and users[0].resource == "pods":
                yield f"pod {key.namespace}/{users[0].name}", device.id.name
            else:
                yield f"claim {key.path}", device.id.name


def _unpublished(fleet: Fleet, demand: Demand) -> Iterator[str]:
    mentions = [
        each
        for subrequest in demand.subrequests()
        for each in selection.facts_of(subrequest.selectors).mentions
    ]
    constraints = (each for claim in demand.claims for each in claim.constraints)
    mentions += (("attributes", each.attribute) for each in constraints if each.sources is None)
    asked = [name for subrequest in demand.subrequests() for name, _ in subrequest.capacity]
    if asked:
        known = {name for field, name in fleet.names if field == "capacity"}
        known |= {name.rpartition("/")[2] for name in known}
        mentions += (("capacity", name) for name in asked if name not in known)
    for field, name in dict.fromkeys(mentions):
        if (field, name) not in fleet.names:
            near = closest(name, (each for kind, each in fleet.names if kind == field))
            domain, _, short = (near or "").rpartition("/")
            if name in asked and ("driver", domain) in fleet.names:
                near = short  # as drivers write their own, and a request must then write it
            hint = f"; the closest is {near}" if near else ""
            yield f"No device has {_WHAT[field]} {name}{hint}."


def why_there(
    node: str,
    rivals: int,
    reason: str,
    chosen: Sequence[tuple[Pick, Published]],
    places: Sequence[Locality],
    alignment: Alignment,
    settled: bool,
) -> str:
    """`places` are those of the devices that count for alignment."""
    lines = [f"Placed on {node}, the only node that fits."]
    if rivals == 0:
        lines = [f"Placed on {node}, as the pod or its allocated claims require."]
    elif rivals < 0:
        lines = [f"Placed on {node}, with the devices that were chosen for it there."]
    elif rivals > 1:
        peers = "those that serve its claims best" if chosen else "them"
        lines = [f"Placed on {node}. {rivals} nodes fit; of {peers}, it {reason}."]
    if fallbacks := [
        name for name in dict.fromkeys(p.subrequest.name for p, _ in chosen) if "/" in name
    ]:
        lines.append(f"The first alternatives that could be met: {listed(fallbacks)}.")
    if alignment.level is not Level.SINGLE_DEVICE:
        lines.append(f"Its devices {_how_aligned(places, alignment)}.")
    if not settled:
        lines.append("The search ran out of steps, so a better choice may exist.")
    return "\n".join(lines)


def zones(
    allocations: Sequence[Allocation], pinned: Admitted, numa_usage: NumaUsage | None
) -> list[str]:
    """What the pod gets of the node's NUMA zones."""
    if numa_usage is None:
        return []
    lines = []
    if cpus := frozenset().union(*(cpuset_of(each).cpus for each in allocations)):
        lines.append(f"Its claims have CPU{'s' * (len(cpus) > 1)} {format_cpuset(cpus)}.")
    if pinned.taken and numa_usage.kubelet.policy != TopologyPolicy.NONE:
        names = listed(map(numa_name, sorted({each.numa for each in pinned.taken})))
        lines.append(f"The kubelet will pin it to {names}.")
    if pinned.taken and (caveat := numa_usage.kubelet.options.caveat):
        lines.append(f"Its zones may differ, since {caveat}.")
    return lines


def _how_aligned(places: Sequence[Locality], alignment: Alignment) -> str:
    level = alignment.level
    if level is Level.UNKNOWN:
        return "may not be aligned: not all of them say where they are"
    if level is Level.NODE:
        numa = all(each.numa for each in places)
        return f"span {plural(alignment.zones, 'NUMA node' if numa else 'zone')}"
    field = level - Level.PCIE_ROOT
    common = [name for name in places[0][field] if all(name in each[field] for each in places)]
    return f"are on one {PLACE_NAMES[level]}" + "".join(f" ({name})" for name in common[:1])
