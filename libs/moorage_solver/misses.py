"""Why a node's devices do not do, in words that name no node."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas._quantity import quantity
from moorage_solver import taints
from moorage_solver.alignment import PLACE_NAMES, Level, places_of
from moorage_solver.demand import ALIGN, Ask
from moorage_solver.eligibility import Eligible
from moorage_solver.exact import Solver
from moorage_solver.hardware import Hardware
from moorage_solver.masks import bits, union
from moorage_solver.node_rules import SKIPS_OPERATIONS
from moorage_solver.problem import OutOfSteps, Problem, Want
from moorage_solver.shelf import Usage


class Category(StrEnum):
    """Few, for metrics. In order of how near a node comes, the nearest first."""

    UNDECIDED = "undecided"
    ALIGNMENT = "alignment"
    CONSTRAINT = "constraint"
    DEVICES_BUSY = "devices-busy"
    RESOURCES = "resources"
    HELD = "held"  # for a pod or a gang that waits for others to leave
    DEVICES_TAINTED = "devices-tainted"
    POOL = "pool"
    NO_DEVICES = "no-devices"
    NODE_RULES = "node-rules"
    NO_NODES = "no-nodes"
    SELECTOR = "selector"
    NO_CLASS = "no-class"
    BAD_POD = "bad-pod"
    BLOCKED = "blocked"  # by a gate, or a claim that is missing or cannot be used
    QUOTA = "quota"
    GANG = "gang"  # it lacks members, or they do not fit together
    PREEMPTING = "preempting"  # its victims have yet to leave
    BINDING = "binding"
    DRIVER = "driver"  # of a driver-managed claim


class Miss(Struct, frozen=True):
    category: Category
    cause: str  # shared by all nodes that fail in the same way; holds none of their numbers
    detail: str = ""  # this node's numbers
    gap: int = 0  # lower is nearer, among misses of one cause
    claim: int | None = None  # an index into the demand's claims
    held: int = 0  # devices that would help, were they free
    among: tuple[int, ...] = ()  # the claims, where it takes several to fail


UNDECIDED = Miss(Category.UNDECIDED, "undecided: the search ran out of steps")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(words: Iterable[str], most: int = 4) -> str:
    *others, last = words = list(words)
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def short(claim: int, ask: Ask, found: Eligible, hardware: Hardware, usage: Usage) -> Miss:
    """Of an ask that has too few candidates even alone."""
    need, kind = found.count, f"{ask.device_class} devices"
    needs = f"needs {need}" if ask.count else "needs all that match"
    matching, able, tolerated, free = map(
        int.bit_count, (found.matching, found.able, found.tolerated, found.free)
    )
    least = ask.count or 1
    amounts = ", ".join(f"{name} {quantity(amount)}" for name, amount in ask.capacity)

    def miss(category: Category, cause: str, detail: str, has: int, held: int = 0) -> Miss:
        return Miss(category, f"request {ask.name}: {cause}", detail, need - has, claim, held)

    if matching < least:
        if hardware.faulty:
            cause = f"too few {kind} match outside a pool that cannot be used"
            return miss(Category.POOL, cause, f"{needs}; has {matching}", matching)
        cause = f"{'too few' if matching else 'no'} {kind} match"
        return miss(Category.NO_DEVICES, cause, f"{needs}; has {matching}", matching)
    if able < least:
        detail = f"{needs} with {amounts or 'their default amounts'}; {able} of {matching} allow it"
        return miss(
            Category.NO_DEVICES, f"too few {kind} offer the capacity asked for", detail, able
        )
    if tolerated < need and (undeclared := (found.able & hardware.undeclared).bit_count()):
        cause = f"{kind} skip node operations, and the node has no {SKIPS_OPERATIONS}"
        return miss(
            Category.NO_DEVICES, cause, f"{needs}; has {able - undeclared} others", tolerated
        )
    if tolerated < need and (tainted := found.able & ~found.tolerated):
        taint = taints.untolerated(hardware.taints[next(bits(tainted))], ask.tolerations)
        detail = f"{needs}; {able - tolerated} of {able} have the taint {taint and taint.key}"
        return miss(Category.DEVICES_TAINTED, f"{kind} have untolerated taints", detail, tolerated)

    blocked = found.tolerated & ~found.free
    detail = f"{needs}; has {free} free of {able}"
    if shares := blocked & usage.shared:
        stocks = [hardware.own[device] or 0 for device in bits(shares)]
        best = max(stocks, key=lambda stock: hardware.measure(stock, usage.left[stock]))
        left = zip(hardware.stocks[best].columns, usage.left[best], strict=True)
        room = ", ".join(f"{name} {quantity(max(0, amount))}" for name, amount in left)
        detail = f"{needs} with {amounts or 'its default amounts'}; has {free} of {able} with that"
        detail += f" much left, and the next best has {room}"
    if starved := blocked & hardware.drawing & ~usage.busy & ~usage.shared:
        detail += f"; {starved.bit_count()} lack shared counters"
        if _has_groups(hardware, starved):
            detail += " or share no compatibility group with the devices in use"
        blocked |= union(users for users in hardware.drawers.values() if users & starved)
    if tainted := (found.able & ~found.tolerated & ~hardware.undeclared).bit_count():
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
    wants = [problem.wants[index] for index in chosen]
    free = union(want.mask for want in wants)
    held = union(wanted[index] for index in chosen) & ~free | free & problem.usage.shared

    def solves(some: Sequence[Want], rules: Sequence[int]) -> bool:
        kept = [
            replace(
                want,
                matches=tuple(rule for rule in want.matches if rule in rules),
                distincts=tuple(rule for rule in want.distincts if rule in rules),
                deferred=tuple(rule for rule in want.deferred if rule in rules),
            )
            for want in some
        ]
        looser = Problem(
            problem.hardware, problem.usage, kept, problem.rules, problem.order, problem.budget
        )
        return Solver(looser).solve({i: want.mask for i, want in enumerate(kept)}) is not None

    rules = sorted({rule for want in wants for rule in want.rules})
    try:
        if required and solves(wants, rules):
            return _unaligned(problem.hardware, wants, required, held)
        if rules and solves(wants, ()):
            end = next(
                (n for n in range(1, len(rules)) if not solves(wants, rules[:n])), len(rules)
            )
            return _unmet(problem, wants, rules[end - 1], held)
        for want in reversed(wants.copy()):
            others = [each for each in wants if each is not want]
            if len(wants) <= 16 and not solves(others, ()):
                wants = others
    except OutOfSteps:
        if rules or required:
            names = dict.fromkeys(problem.rules[rule].name for rule in rules)
            limits = [f"the constraints on {listed(names)}"] if names else []
            limits += [ALIGN] if required else []
            cause = f"the requests cannot all be met under {' and '.join(limits)}"
            detail = _totals(problem, wants)
            return Miss(Category.CONSTRAINT, cause, detail, 0, _claim(wants), held, _among(wants))
    gap = sum(want.count for want in wants) - union(want.mask for want in wants).bit_count()
    cause = f"too few devices are free for {_requests(wants)}" + " together" * (len(wants) > 1)
    detail = _totals(problem, wants)
    return Miss(Category.DEVICES_BUSY, cause, detail, gap, _claim(wants), held, _among(wants))


def _totals(problem: Problem, wants: Sequence[Want]) -> str:
    need, free = sum(want.count for want in wants), union(want.mask for want in wants)
    detail = f"needs {need} in all; has {free.bit_count()} free"
    if free & problem.hardware.drawing:
        groups = (
            ", or no compatibility group in common" if _has_groups(problem.hardware, free) else ""
        )
        return f"{detail}, but too few shared counters for that many{groups}"
    if free & problem.hardware.shareable:
        return detail + ", with too little capacity left for that many shares"
    return detail


def _has_groups(hardware: Hardware, devices: int) -> bool:
    return any(
        hardware.stocks[at].groups for at, users in hardware.drawers.items() if users & devices
    )


def _unmet(problem: Problem, wants: Sequence[Want], rule: int, held: int) -> Miss:
    _, values, attribute, exact = problem.rules[rule]
    covered = [want for want in wants if rule in want.rules]
    name = attribute.rpartition("/")[2]
    if rule not in covered[0].matches:
        if exact:
            values = tuple(map(union, zip(*exact.values(), strict=True)))
        need, free = sum(want.count for want in covered), union(want.mask for want in covered)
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


def _unaligned(hardware: Hardware, wants: Sequence[Want], required: Level, held: int) -> Miss:
    noun = PLACE_NAMES[required]
    places = places_of(hardware, required)
    widest = [each for each in places if not any(each != o and not each & ~o for o in places)]
    local = [want for want in wants if not want.ask.admin and want.mask & hardware.local]
    cause = f"too few free devices are on one {noun}, as {ALIGN} requires"
    detail, gap = _scattered(local, widest, noun) if local else ("", 0)
    if gap <= 0:
        detail += f"{', but ' * bool(local)}not together with all of the pod's devices"
    return Miss(Category.ALIGNMENT, cause, detail, gap, None, held)


def _scattered(wants: Sequence[Want], places: Sequence[int], noun: str) -> tuple[str, int]:
    """How the wants' candidates lie over the places, and by how many the best place is short."""
    has = []
    for want in wants:
        lies = f"on {plural(sum(1 for place in places if place & want.mask), noun)}"
        if lacking := (want.mask & ~union(places)).bit_count():
            lies += f" ({lacking} with none known)"
        name = f" {want.ask.name}" * (len(wants) > 1)
        has.append(f"{want.mask.bit_count()}{name} free, {lies}")
    needs = listed(f"{want.count} {want.ask.name}" for want in wants)
    total, free = sum(want.count for want in wants), union(want.mask for want in wants)
    gaps = (
        max(
            sum(max(0, want.count - (want.mask & place).bit_count()) for want in wants),
            0 if any(want.charges for want in wants) else total - (free & place).bit_count(),
        )
        for place in places
    )
    return f"needs {needs} on one {noun}; has {listed(has)}", min(gaps, default=total)


def _requests(wants: Sequence[Want]) -> str:
    names = list(dict.fromkeys(want.ask.name for want in wants))
    return f"request{'s' * (len(names) > 1)} {listed(names)}"


def _claim(wants: Sequence[Want]) -> int | None:
    return wants[0].claim if all(want.claim == wants[0].claim for want in wants) else None


def _among(wants: Sequence[Want]) -> tuple[int, ...]:
    claims = sorted({want.claim for want in wants})
    return tuple(claims) if len(claims) > 1 else ()
