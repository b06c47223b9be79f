"""Says in a few lines why no node fits a pod."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import POD_CLAIM_NAME, ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.devices import Published
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.masks import bits
from moorage_solver.pods.demand import ClaimDemand, Demand, Subrequest
from moorage_solver.pods.node_rules import named_node
from moorage_solver.ranking.node_choice import Missed
from moorage_solver.ranking.ranking import Ranking
from moorage_solver.search.diagnosis import Miss, amounts_of
from moorage_solver.search.eligibility import eligible
from moorage_solver.search.problem import Budget
from moorage_solver.search.search import FULL_STEPS
from moorage_solver.selectors import selection
from moorage_solver.spelling import closest
from moorage_topology.account import NumaUsage
from moorage_topology.compute import CPU_CLASS, MEMORY_CLASS, resource_name

_MOST_CAUSES = 5
_MOST_HOLDERS = 3
_NEARNESS = {category: index for index, category in enumerate(Category)}
_NO_SUCH = {
    "attributes": "no-such-attribute",
    "capacity": "no-such-capacity",
    "driver": "no-such-driver",
}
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
    """Return one entry for each cause, with its nearest miss, and the nearest cause first."""
    nearest: dict[object, Missed] = {}
    for entry in sorted(
        missed, key=lambda e: (e.miss.gap, (e.shortage and e.shortage.gap) or 0, e.example)
    ):
        key = entry.miss.cause, entry.miss.claim, entry.shortage and entry.shortage.cause
        known = nearest.get(key)
        nearest[key] = known._replace(nodes=known.nodes + entry.nodes) if known else entry
    return sorted(nearest.values(), key=_nearness)


def no_node_fits(
    fleet: Fleet, demand: Demand, claims: Sequence[str], causes: Sequence[Missed]
) -> Cause:
    """Sum up the causes that `by_cause` gave. `claims` names those of the demand."""
    lines = [_of_nodes(fleet, demand, claims, missed) for missed in causes[:_MOST_CAUSES]]
    if rest := causes[_MOST_CAUSES:]:
        lines.append(cause("other-causes", nodes=sum(m.nodes for m in rest), causes=len(rest)))
    if any(missed.miss.category in _MAY_BE_MISSPELT for missed in causes):
        lines += islice(_unpublished(fleet, demand), 3)
    lines += islice(_unknown_classes(fleet, demand), 3)
    # A shortage counts by itself, so that a pod is not told anew whenever the pairs shift.
    misses = (miss for missed in causes for miss in (missed.miss, missed.shortage) if miss)
    reasons = tuple(sorted({miss.cause for miss in misses}, key=repr))
    return cause(_headline(causes[0].miss), reasons=reasons, details=tuple(lines))


def claim_names(pod: Pod, claims: Sequence[ResourceClaim]) -> list[str]:
    """Name the unallocated claims. One from a template has the name that its pod gives it.

    So all pods of one Job get the same explanation.
    """
    own = {status.resource_claim_name: status.name for status in pod.status.resource_claim_statuses}
    metas = (claim.metadata for claim in claims if not claim.status.allocation)
    return [own.get(m.name) or m.annotations.get(POD_CLAIM_NAME, m.name) for m in metas]


def confinements(fleet: Fleet, pod: Pod, claims: Sequence[ResourceClaim]) -> Iterator[Cause]:
    """Name the unused claims that limit the pod to some nodes."""
    for claim in claims:
        if claim.status.allocation and fleet.placed_pods.confines(claim, pod):
            node = named_node(claim.status.allocation.node_selector)
            code = "confined-to-node" if node else "confined-to-some"
            yield cause(code, claim=claim.metadata.name, node=node)


def plural_requests(demand: Demand) -> list[Subrequest]:
    """Return the requests that have no alternatives, and need several devices."""
    requests = (request for claim in demand.claims for request in claim.requests)
    certain = [request[0] for request in requests if len(request) == 1]
    certain += (subrequest for _, subrequest in demand.extended)
    return [subrequest for subrequest in certain if (subrequest.count or 1) != 1]


def wrong_places(fleet: Fleet, demand: Demand, ranking: Ranking, pods: int) -> Iterator[Cause]:
    """Say if enough devices are free for so many pods, though too few of them are together."""
    for subrequest in plural_requests(demand):
        count, free, sets = subrequest.count or 1, 0, 0
        for node_class in ranking.class_index.node_classes.values():
            state, nodes = node_class.state, len(node_class.names)
            if nodes and not ranking.fitter.barrier(state):
                view = state.device_view
                usage = view.joined(state.usage, state.network_devices.usage(fleet.holdings))
                found = eligible(subrequest, view, usage, Budget(FULL_STEPS)).free
                if found & (view.shareable | view.drawing | ~view.local):
                    return  # such devices cannot be added up
                free += nodes * found.bit_count()
                sets += nodes * (found.bit_count() // count)
        if sets < pods <= free // count:
            why = cause("no-node-has", count=count)
            if sets:
                why = cause("too-few-sets", sets=sets, count=count, needs=pods)
            yield cause("wrong-places", free=free, device_class=subrequest.device_class, why=why)


def _nearness(missed: Missed) -> tuple[bool, int, str, int]:
    miss = missed.miss
    return bool(missed.shortage), _NEARNESS[miss.category], repr(miss.cause), miss.claim or 0


def _headline(nearest: Miss) -> str:
    if nearest.category is Category.UNDECIDED:
        return "undecided"
    if nearest.category is not Category.SELECTOR:
        return "no-node-fits"
    reason = nearest.cause.get("reason")
    is_selector = isinstance(reason, Cause) and reason.code == "selector-fails"
    return "selector-ends-attempt" if is_selector else "request-ends-attempt"


def _of_nodes(fleet: Fleet, demand: Demand, claims: Sequence[str], missed: Missed) -> Cause:
    miss, reason = missed.miss, missed.miss.cause
    at_fault = miss.among if miss.claim is None else (miss.claim,)
    # The claim for extended resources has no name yet.
    if names := tuple(claims[index] for index in at_fault if index < len(claims)):
        reason = cause("of-claims", claims=names, reason=reason)
    details = list(_particulars(fleet, demand, miss, missed.example))
    if shortage := missed.shortage:
        reason = cause("and-also", reason=reason, other=shortage.cause)
        numbers = cause(
            "of-resource", resource=shortage.cause.get("resource"), reason=shortage.detail
        )
        details.append(cause("on-node", node=missed.example, reason=numbers))
    return cause("nodes-missed", nodes=missed.nodes, reason=reason, details=tuple(details))


def _unknown_classes(fleet: Fleet, demand: Demand) -> Iterator[Cause]:
    for request in demand.qos:
        resource = request.resource
        known = [name for offered, name in fleet.qos_classes if offered == resource]
        if not known:
            hint = _hint(closest(resource, {offered for offered, _ in fleet.qos_classes}))
            yield cause("qos-resource-nowhere", resource=resource, hint=hint)
            continue
        for name in [name for name, _ in request.containers] or [request.pod]:
            if name not in known:
                hint = _hint(closest(name, known))
                yield cause("qos-class-nowhere", name=name, resource=resource, hint=hint)


def _hint(near: str | None) -> Cause | None:
    return cause("closest", name=near) if near else None


def _particulars(fleet: Fleet, demand: Demand, miss: Miss, node: str) -> Iterator[Cause]:
    if miss.detail:
        yield cause("on-node", node=node, reason=miss.detail)
    if (node_info := fleet.nodes.get(node)) is None:
        return
    if miss.category in _MAY_LACK_A_POOL:
        pools = [p for devices in fleet.device_sets(node_info) for p in devices.pools if p.fault]
        pools = [pool for pool in pools if pool.is_set_aside or miss.category is Category.POOL]
        pools.sort(key=lambda pool: not pool.is_set_aside)
        for pool in pools[:2]:
            yield cause("pool-fault", pool="/".join(pool.id), fault=pool.fault)
    if miss.category is Category.NO_DEVICES:
        yield from islice(_written_otherwise(demand, fleet.devices_of(node_info)), 1)
    if miss.claim is not None and miss.claim < len(demand.claims):
        yield from _all_zones(demand.claims[miss.claim], miss, fleet.numa_accounts.of(node).usage())
    if miss.held:
        devices = fleet.devices_of(node_info)
        yield from _held_by(fleet, (devices[index] for index in bits(miss.held)))


def _all_zones(claim: ClaimDemand, miss: Miss, usage: NumaUsage | None) -> Iterator[Cause]:
    """A request for CPUs or memory may span zones, so what one zone has is not the whole story."""
    free = usage.free if usage else ()
    if (count := len({share.numa for share in free})) < 2:
        return
    totals: Counter[str] = Counter()
    for _, resource, amount in free:
        totals[resource] += max(0, amount)
    for subrequest in (subrequest for request in claim.requests for subrequest in request):
        is_ours = subrequest.device_class in (CPU_CLASS, MEMORY_CLASS)
        if is_ours and subrequest.count == 1 and miss.cause.get("request") == subrequest.name:
            names = (name for name, _ in subrequest.capacity if resource_name(name) in totals)
            if amounts := amounts_of((name, totals[resource_name(name)]) for name in names):
                yield cause("zones-together", zones=count, free=amounts)


def _written_otherwise(demand: Demand, devices: Sequence[Published]) -> Iterator[Cause]:
    """Unlike a selector, a request for capacity must give or omit the domain as the slice does."""
    written = {name for device in devices for name in device.spec.capacity}
    for asked in (name for subrequest in demand.subrequests() for name, _ in subrequest.capacity):
        for name in () if asked in written else sorted(written):
            if name == asked.rpartition("/")[2] or asked == name.rpartition("/")[2]:
                yield cause("capacity-as-written", published=name, asked=asked)


def _held_by(fleet: Fleet, devices: Iterable[Published]) -> Iterator[Cause]:
    held: dict[Key, list[str]] = {}
    for device in devices:
        holding = fleet.holdings.get(device.id)
        for key in sorted(holding.claims) if holding else ():
            held.setdefault(_user(fleet, key), []).append(device.id.name)
        if len(held) > _MOST_HOLDERS:
            break
    holders = [cause("holder", holder=key, devices=tuple(names)) for key, names in held.items()]
    if len(holders) > _MOST_HOLDERS:
        holders[_MOST_HOLDERS:] = [cause("other-holders")]
    if holders:
        yield cause("held-by", holders=tuple(holders))


def _user(fleet: Fleet, holder: Key) -> Key:
    """Return the one pod that uses a claim, or else the claim. An overlay's holder is a pod."""
    users = fleet.claims[holder].status.reserved_for if holder in fleet.claims else ()
    is_one_pods = len(users) == 1 and users[0].resource == "pods"
    return Key("Pod", holder.namespace, users[0].name) if is_one_pods else holder


def _unpublished(fleet: Fleet, demand: Demand) -> Iterator[Cause]:
    subrequests = demand.subrequests()
    mentions = [
        m for request in subrequests for m in selection.facts_of(request.selectors).mentions
    ]
    constraints = (constraint for claim in demand.claims for constraint in claim.constraints)
    mentions += (("attributes", c.attribute) for c in constraints if c.sources is None)
    asked = [name for subrequest in subrequests for name, _ in subrequest.capacity]
    if asked:
        known = {name for field, name in fleet.names if field == "capacity"}
        known |= {name.rpartition("/")[2] for name in known}
        mentions += (("capacity", name) for name in asked if name not in known)
    for field, name in dict.fromkeys(mentions):
        if (field, name) not in fleet.names:
            near = closest(name, (other for kind, other in fleet.names if kind == field))
            domain, _, short = (near or "").rpartition("/")
            if name in asked and ("driver", domain) in fleet.names:
                near = short  # as drivers write their own, and a request must then write it
            yield cause(_NO_SUCH[field], name=name, hint=_hint(near))
