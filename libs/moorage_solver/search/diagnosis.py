"""Why a node's devices do not do, as causes that name no node."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas.causes import Cause, cause, counted
from moorage_schemas.resource import MAX_RESULTS
from moorage_solver.categories import Category
from moorage_solver.inventory import taints
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.levels import Level
from moorage_solver.masks import bits, union
from moorage_solver.pods.demand import ALIGN, Subrequest
from moorage_solver.pods.node_rules import SKIPS_OPERATIONS
from moorage_solver.search.alignment import places_of
from moorage_solver.search.backtracking import Solver
from moorage_solver.search.eligibility import Eligible
from moorage_solver.search.problem import NodeRequest, OutOfSteps, Problem


class Miss(Struct, frozen=True):
    """Why a pod does not fit on a node, or on any that is in the same state."""

    category: Category
    cause: Cause  # shared by all nodes that fail in the same way; holds none of their numbers
    detail: Cause | None = None  # this node's numbers
    gap: int = 0  # lower is nearer, among misses of one cause
    claim: int | None = None  # an index into the demand's claims
    held: int = 0  # devices that would help, were they free
    among: tuple[int, ...] = ()  # the claims, where it takes several to fail


UNDECIDED = Miss(Category.UNDECIDED, cause("out-of-steps"))


def of_request(name: str, reason: Cause) -> Cause:
    """Say which request a reason is about."""
    return cause("of-request", request=name, reason=reason)


def too_large(claim: int, count: int, request: str = "") -> Miss:
    """Describe a claim, or one request of it, that asks for more devices than a claim can hold."""
    why = cause("claim-too-large", most=MAX_RESULTS)
    why = of_request(request, why) if request else why
    return Miss(Category.NO_DEVICES, why, cause("needs", count=count), 0, claim)


def short(
    claim: int, subrequest: Subrequest, found: Eligible, device_view: DeviceView, usage: DeviceUsage
) -> Miss:
    """Describe a subrequest that has too few candidates even alone."""
    need, kind = found.count, subrequest.device_class
    needs = cause("needs", count=need) if subrequest.count else cause("needs-all")
    matching, able, tolerated, free = map(
        int.bit_count, (found.matching, found.able, found.tolerated, found.free)
    )
    least = subrequest.count or 1

    def miss(category: Category, why: Cause, detail: Cause, has: int, held: int = 0) -> Miss:
        return Miss(category, of_request(subrequest.name, why), detail, need - has, claim, held)

    if matching < least:
        detail = cause("needs-and-has", needs=needs, has=matching)
        if device_view.faulty:
            why = cause("too-few-outside-pool", device_class=kind)
            return miss(Category.POOL, why, detail, matching)
        why = cause("too-few-match" if matching else "none-match", device_class=kind)
        return miss(Category.NO_DEVICES, why, detail, matching)
    if able < least:
        amounts = amounts_of(subrequest.capacity) or (cause("default-amounts", whose="their"),)
        detail = cause(
            "capacity-allowed", needs=needs, amounts=amounts, able=able, matching=matching
        )
        why = cause("too-few-offer-capacity", device_class=kind)
        return miss(Category.NO_DEVICES, why, detail, able)
    if tolerated < need and (undeclared := (found.able & device_view.undeclared).bit_count()):
        why = cause("devices-skip-operations", device_class=kind, feature=SKIPS_OPERATIONS)
        detail = cause("has-others", needs=needs, has=able - undeclared)
        return miss(Category.NO_DEVICES, why, detail, tolerated)
    if tolerated < need and (tainted := found.able & ~found.tolerated):
        taint = taints.untolerated(device_view.taints[next(bits(tainted))], subrequest.tolerations)
        key = taint.key if taint else ""
        detail = cause("taint-count", needs=needs, tainted=able - tolerated, able=able, key=key)
        why = cause("devices-tainted", device_class=kind)
        return miss(Category.DEVICES_TAINTED, why, detail, tolerated)
    detail, blocked = _in_use(needs, subrequest, found, device_view, usage)
    why = cause("too-few-free", device_class=kind)
    return miss(Category.DEVICES_BUSY, why, detail, free, blocked)


def amounts_of(amounts: Iterable[tuple[str, int]]) -> tuple[Cause, ...]:
    """Name some amounts, each after its resource."""
    return tuple(cause("amount", resource=name, amount=max(0, n)) for name, n in amounts)


def _in_use(
    needs: Cause,
    subrequest: Subrequest,
    found: Eligible,
    device_view: DeviceView,
    usage: DeviceUsage,
) -> tuple[Cause, int]:
    """Return the numbers of a node whose devices are taken, and the devices that are in the way."""
    blocked, found_notes = found.tolerated & ~found.free, []
    shares = blocked & usage.shared
    if starved := blocked & device_view.drawing & ~usage.busy & ~usage.shared:
        has_groups = _has_groups(device_view, starved)
        code = "lack-counters-or-group" if has_groups else "lack-counters"
        found_notes.append(cause(code, count=starved.bit_count()))
        blocked |= union(users for users in device_view.drawers.values() if users & starved)
    if tainted := (found.able & ~found.tolerated & ~device_view.undeclared).bit_count():
        found_notes.append(cause("also-tainted", count=tainted))
    free, able, notes = found.free.bit_count(), found.able.bit_count(), tuple(found_notes)
    if not shares:
        return cause("free-count", needs=needs, free=free, able=able, notes=notes), blocked
    stocks = [device_view.own[device] or 0 for device in bits(shares)]
    best = max(stocks, key=lambda stock: device_view.measure(stock, usage.left[stock]))
    left = amounts_of(zip(device_view.stocks[best].columns, usage.left[best], strict=True))
    amounts = amounts_of(subrequest.capacity) or (cause("default-amounts", whose="its"),)
    detail = cause(
        "free-shares", needs=needs, amounts=amounts, free=free, able=able, left=left, notes=notes
    )
    return detail, blocked


def no_alternative(name: str, misses: Sequence[Miss]) -> Miss:
    """Describe a request from the miss of each of its alternatives."""
    if len(misses) == 1:
        return misses[0]
    nearest = min(misses, key=lambda miss: (list(Category).index(miss.category), miss.gap))
    reasons = tuple(
        cause(
            "alternative",
            request=miss.cause.get("request"),
            reason=miss.cause.get("reason"),
            detail=miss.detail,
        )
        for miss in misses
    )
    return replace(
        nearest,
        cause=of_request(name, cause("no-alternative")),
        detail=cause("alternatives", reasons=reasons),
        held=union(miss.held for miss in misses),
    )


def conflict(
    problem: Problem, chosen: Sequence[int], wanted: Sequence[int], required: Level | None
) -> Miss:
    """Describe requests that fail only together. `wanted` has each one's devices, free or not."""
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
            limits: list[Cause | str] = []
            if names := tuple(dict.fromkeys(problem.rules[rule].name for rule in rules)):
                limits.append(cause("constraints-on", attributes=names))
            if required:
                limits.append(ALIGN)
            why, detail = cause("not-all-under", limits=tuple(limits)), _totals(problem, requests)
            claim, among = _claim(requests), _among(requests)
            return Miss(Category.CONSTRAINT, why, detail, 0, claim, held, among)
    need, candidates = _need_and_candidates(requests)
    code = "too-few-together" if len(requests) > 1 else "too-few-for"
    why, detail = cause(code, requests=_names(requests)), _totals(problem, requests)
    gap = need - candidates.bit_count()
    return Miss(Category.DEVICES_BUSY, why, detail, gap, _claim(requests), held, _among(requests))


def _need_and_candidates(requests: Sequence[NodeRequest]) -> tuple[int, int]:
    return sum(request.count for request in requests), union(request.mask for request in requests)


def _totals(problem: Problem, requests: Sequence[NodeRequest]) -> Cause:
    need, free = _need_and_candidates(requests)
    note = None
    if free & problem.device_view.drawing:
        has_groups = _has_groups(problem.device_view, free)
        note = cause("too-few-counters-or-groups" if has_groups else "too-few-counters")
    elif free & problem.device_view.shareable:
        note = cause("too-little-capacity")
    return cause("totals", needs=need, free=free.bit_count(), note=note)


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
        need, free = _need_and_candidates(covered)
        has = sum(1 for value in values if value & free)
        reason = cause("too-few-differ", attribute=attribute)
        detail, gap = cause("values-needed", needs=need, attribute=name, has=has), need - has
    else:
        reason = cause("too-few-agree", attribute=attribute)
        noun = {"pcieRoot": "PCIe root", "numaNode": "NUMA node"}.get(name, f"{name} value")
        detail, gap = _scattered(covered, values, noun)
    if gap <= 0:
        detail = cause("not-with-other-requests", numbers=detail)
    why = cause("of-requests", requests=_names(covered), reason=reason)
    return Miss(Category.CONSTRAINT, why, detail, gap, covered[0].claim, held)


def _unaligned(
    device_view: DeviceView, requests: Sequence[NodeRequest], required: Level, held: int
) -> Miss:
    if required is Level.FABRIC_PARTITION:
        code = "no-free-partition" if device_view.topology.partitions else "no-partitions"
        return Miss(Category.ALIGNMENT, cause(code), held=held)
    noun = required.words
    places = places_of(device_view, required)
    widest = [each for each in places if not any(each != o and not each & ~o for o in places)]
    local = [
        request
        for request in requests
        if not request.subrequest.admin and request.mask & device_view.local
    ]
    detail, gap = cause("not-with-all-devices"), 0
    if local:
        numbers, gap = _scattered(local, widest, noun)
        detail = numbers if gap > 0 else cause("but", numbers=numbers, reason=detail)
    return Miss(Category.ALIGNMENT, cause("too-few-aligned", place=noun), detail, gap, None, held)


def _scattered(
    requests: Sequence[NodeRequest], places: Sequence[int], noun: str
) -> tuple[Cause, int]:
    """Return how the candidates lie over the places, and by how many the best place is short."""
    has = []
    for request in requests:
        spread = counted(sum(1 for place in places if place & request.mask), noun)
        lacking = (request.mask & ~union(places)).bit_count()
        has.append(
            cause(
                "free-for-request-on" if len(requests) > 1 else "free-on",
                count=request.mask.bit_count(),
                request=request.subrequest.name,
                places=spread,
                unknown=cause("with-none-known", count=lacking) if lacking else None,
            )
        )
    needs = tuple(cause("count-of", count=r.count, request=r.subrequest.name) for r in requests)
    total, free = _need_and_candidates(requests)
    gaps = (
        max(
            sum(max(0, request.count - (request.mask & place).bit_count()) for request in requests),
            0
            if any(request.charges for request in requests)
            else total - (free & place).bit_count(),
        )
        for place in places
    )
    return cause("scattered", needs=needs, place=noun, has=tuple(has)), min(gaps, default=total)


def _names(requests: Sequence[NodeRequest]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(request.subrequest.name for request in requests))


def _claim(requests: Sequence[NodeRequest]) -> int | None:
    return (
        requests[0].claim
        if all(request.claim == requests[0].claim for request in requests)
        else None
    )


def _among(requests: Sequence[NodeRequest]) -> tuple[int, ...]:
    claims = sorted({request.claim for request in requests})
    return tuple(claims) if len(claims) > 1 else ()
