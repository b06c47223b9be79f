"""Why a node's devices do not do, in words that name no node."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas.quantity import quantity
from moorage_schemas.text import listed, plural
from moorage_solver.categories import Category
from moorage_solver.inventory import taints
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, union
from moorage_solver.pods.demand import ALIGN, Subrequest
from moorage_solver.pods.node_rules import SKIPS_OPERATIONS
from moorage_solver.search.alignment import PLACE_NAMES, Level, places_of
from moorage_solver.search.backtracking import Solver
from moorage_solver.search.eligibility import Eligible
from moorage_solver.search.problem import NodeRequest, OutOfSteps, Problem


class Miss(Struct, frozen=True):
    category: Category
    cause: str  # shared by all nodes that fail in the same way; holds none of their numbers
    detail: str = ""  # this node's numbers
    gap: int = 0  # lower is nearer, among misses of one cause
    claim: int | None = None  # an index into the demand's claims
    held: int = 0  # devices that would help, were they free
    among: tuple[int, ...] = ()  # the claims, where it takes several to fail


UNDECIDED = Miss(Category.UNDECIDED, "undecided: the search ran out of steps")


def short(
    claim: int, subrequest: Subrequest, found: Eligible, device_view: DeviceView, usage: DeviceUsage
) -> Miss:
    """Of an ask that has too few candidates even alone."""
    need, kind = found.count, f"{subrequest.device_class} devices"
    needs = f"needs {need}" if subrequest.count else "needs all that match"
    matching, able, tolerated, free = map(
        int.bit_count, (found.matching, found.able, found.tolerated, found.free)
    )
    least = subrequest.count or 1
    amounts = ", ".join(f"{name} {quantity(amount)}" for name, amount in subrequest.capacity)

    def miss(category: Category, cause: str, detail: str, has: int, held: int = 0) -> Miss:
        return Miss(
            category, f"request {subrequest.name}: {cause}", detail, need - has, claim, held
        )

    if matching < least:
        if device_view.faulty:
            cause = f"too few {kind} match outside a pool that cannot be used"
            return miss(Category.POOL, cause, f"{needs}; has {matching}", matching)
        cause = f"{'too few' if matching else 'no'} {kind} match"
        return miss(Category.NO_DEVICES, cause, f"{needs}; has {matching}", matching)
    if able < least:
        detail = f"{needs} with {amounts or 'their default amounts'}; {able} of {matching} allow it"
        return miss(
            Category.NO_DEVICES, f"too few {kind} offer the capacity asked for", detail, able
        )
    if tolerated < need and (undeclared := (found.able & device_view.undeclared).bit_count()):
        cause = f"{kind} skip node operations, and the node has no {SKIPS_OPERATIONS}"
        return miss(
            Category.NO_DEVICES, cause, f"{needs}; has {able - undeclared} others", tolerated
        )
    if tolerated < need and (tainted := found.able & ~found.tolerated):
        taint = taints.untolerated(device_view.taints[next(bits(tainted))], subrequest.tolerations)
        detail = f"{needs}; {able - tolerated} of {able} have the taint {taint and taint.key}"
        return miss(Category.DEVICES_TAINTED, f"{kind} have untolerated taints", detail, tolerated)

    blocked = found.tolerated & ~found.free
    detail = f"{needs}; has {free} free of {able}"
    if shares := blocked & usage.shared:
        stocks = [device_view.own[device] or 0 for device in bits(shares)]
        best = max(stocks, key=lambda stock: device_view.measure(stock, usage.left[stock]))
        left = zip(device_view.stocks[best].columns, usage.left[best], strict=True)
        room = ", ".join(f"{name} {quantity(max(0, amount))}" for name, amount in left)
        detail = f"{needs} with {amounts or 'its default amounts'}; has {free} of {able} with that"
        detail += f" much left, and the next best has {room}"
    if starved := blocked & device_view.drawing & ~usage.busy & ~usage.shared:
        detail += f"; {starved.bit_count()} lack shared counters"
        if _has_groups(device_view, starved):
            detail += " or share no compatibility group with the devices in use"
        blocked |= union(users for users in device_view.drawers.values() if users & starved)
    if tainted := (found.able & ~found.tolerated & ~device_view.undeclared).bit_count():
        detail += f"; {tainted} tainted"
    return miss(Category.DEVICES_BUSY, f"too few {kind} are free", detail, free, blocked)


def no_alternative(name: str, misses: Sequence[Miss]) -> Miss:
    if len(misses) == 1:
        return misses[0]
    nearest = min(misses, key=lambda miss: (list(Category).index(miss.category), miss.gap))
    each = (f"{miss.cause.removeprefix('request ')} ({miss.detail})" for miss in misses)
    return replace(
        nearest,
        cause=f"request {name}: no alternative can be met",
        detail="; ".join(each),
        held=union(miss.held for miss in misses),
    )


def conflict(
    problem: Problem, chosen: Sequence[int], wanted: Sequence[int], required: Level | None
) -> Miss:
    """Of wants that fail only together. `wanted` has each one's devices, free or not."""
    requests = [problem.requests[index] for index in chosen]
    free = union(request.mask for request in requests)
    held = union(wanted[index] for index in chosen) & ~free | free & problem.usage.shared

    def solves(some: Sequence[NodeRequest], rules: Sequence[int]) -> bool:
        kept = [
            replace(
                request,
                matches=tuple(rule for rule in request.matches if rule in rules),
                distincts=tuple(rule for rule in request.distincts if rule in rules),
                deferred=tuple(rule for rule in request.deferred if rule in rules),
            )
            for request in some
        ]
        looser = Problem(
            problem.device_view, problem.usage, kept, problem.rules, problem.order, problem.budget
        )
        return Solver(looser).solve({i: request.mask for i, request in enumerate(kept)}) is not None

    rules = sorted({rule for request in requests for rule in request.rules})
    try:
        if required and solves(requests, rules):
            return _unaligned(problem.device_view, requests, required, held)
        if rules and solves(requests, ()):
            end = next(
                (n for n in range(1, len(rules)) if not solves(requests, rules[:n])), len(rules)
            )
            return _unmet(problem, requests, rules[end - 1], held)
        for request in reversed(requests.copy()):
            others = [each for each in requests if each is not request]
            if len(requests) <= 16 and not solves(others, ()):
                requests = others
    except OutOfSteps:
        if rules or required:
            names = dict.fromkeys(problem.rules[rule].name for rule in rules)
            limits = [f"the constraints on {listed(names)}"] if names else []
            limits += [ALIGN] if required else []
            cause = f"the requests cannot all be met under {' and '.join(limits)}"
            detail = _totals(problem, requests)
            return Miss(
                Category.CONSTRAINT, cause, detail, 0, _claim(requests), held, _among(requests)
            )
    gap = (
        sum(request.count for request in requests)
        - union(request.mask for request in requests).bit_count()
    )
    cause = f"too few devices are free for {_requests(requests)}" + " together" * (
        len(requests) > 1
    )
    detail = _totals(problem, requests)
    return Miss(Category.DEVICES_BUSY, cause, detail, gap, _claim(requests), held, _among(requests))


def _totals(problem: Problem, requests: Sequence[NodeRequest]) -> str:
    need, free = (
        sum(request.count for request in requests),
        union(request.mask for request in requests),
    )
    detail = f"needs {need} in all; has {free.bit_count()} free"
    if free & problem.device_view.drawing:
        groups = (
            ", or no compatibility group in common"
            if _has_groups(problem.device_view, free)
            else ""
        )
        return f"{detail}, but too few shared counters for that many{groups}"
    if free & problem.device_view.shareable:
        return detail + ", with too little capacity left for that many shares"
    return detail


def _has_groups(device_view: DeviceView, devices: int) -> bool:
    return any(
        device_view.stocks[at].groups
        for at, users in device_view.drawers.items()
        if users & devices
    )


def _unmet(problem: Problem, requests: Sequence[NodeRequest], rule: int, held: int) -> Miss:
    _, values, attribute, exact = problem.rules[rule]
    covered = [request for request in requests if rule in request.rules]
    name = attribute.rpartition("/")[2]
    if rule not in covered[0].matches:
        if exact:
            values = tuple(map(union, zip(*exact.values(), strict=True)))
        need, free = (
            sum(request.count for request in covered),
            union(request.mask for request in covered),
        )
        has = sum(1 for value in values if value & free)
        cause = f"{_requests(covered)}: too few free devices differ in {attribute}"
        detail = f"needs {need} different values of {name}; the free devices have {has}"
        gap = need - has
    else:
        cause = f"{_requests(covered)}: too few free devices agree on {attribute}"
        noun = {"pcieRoot": "PCIe root", "numaNode": "NUMA node"}.get(name, f"{name} value")
        detail, gap = _scattered(covered, values, noun)
    if gap <= 0:
        detail += ", but not together with the pod's other requests"
    return Miss(Category.CONSTRAINT, cause, detail, gap, covered[0].claim, held)


def _unaligned(
    device_view: DeviceView, requests: Sequence[NodeRequest], required: Level, held: int
) -> Miss:
    noun = PLACE_NAMES[required]
    places = places_of(device_view, required)
    widest = [each for each in places if not any(each != o and not each & ~o for o in places)]
    local = [
        request
        for request in requests
        if not request.subrequest.admin and request.mask & device_view.local
    ]
    cause = f"too few free devices are on one {noun}, as {ALIGN} requires"
    detail, gap = _scattered(local, widest, noun) if local else ("", 0)
    if gap <= 0:
        detail += f"{', but ' * bool(local)}not together with all of the pod's devices"
    return Miss(Category.ALIGNMENT, cause, detail, gap, None, held)


def _scattered(
    requests: Sequence[NodeRequest], places: Sequence[int], noun: str
) -> tuple[str, int]:
    """How the wants' candidates lie over the places, and by how many the best place is short."""
    has = []
    for request in requests:
        lies = f"on {plural(sum(1 for place in places if place & request.mask), noun)}"
        if lacking := (request.mask & ~union(places)).bit_count():
            lies += f" ({lacking} with none known)"
        name = f" {request.subrequest.name}" * (len(requests) > 1)
        has.append(f"{request.mask.bit_count()}{name} free, {lies}")
    needs = listed(f"{request.count} {request.subrequest.name}" for request in requests)
    total, free = (
        sum(request.count for request in requests),
        union(request.mask for request in requests),
    )
    gaps = (
        max(
            sum(max(0, request.count - (request.mask & place).bit_count()) for request in requests),
            0
            if any(request.charges for request in requests)
            else total - (free & place).bit_count(),
        )
        for place in places
    )
    return f"needs {needs} on one {noun}; has {listed(has)}", min(gaps, default=total)


def _requests(requests: Sequence[NodeRequest]) -> str:
    names = list(dict.fromkeys(request.subrequest.name for request in requests))
    return f"request{'s' * (len(names) > 1)} {listed(names)}"


def _claim(requests: Sequence[NodeRequest]) -> int | None:
    return (
        requests[0].claim
        if all(request.claim == requests[0].claim for request in requests)
        else None
    )


def _among(requests: Sequence[NodeRequest]) -> tuple[int, ...]:
    claims = sorted({request.claim for request in requests})
    return tuple(claims) if len(claims) > 1 else ()
