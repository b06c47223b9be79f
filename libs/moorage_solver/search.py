"""Devices for all of a pod's claims on one node state.

First the alternatives of `firstAvailable`, in their order, with any devices that will do. Only then
are the devices brought closer together, so that running out of steps there loses nothing.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas._resource import MAX_RESULTS
from moorage_solver import derived, misses, side_conditions
from moorage_solver.alignment import REQUIREMENTS, Aligner, Alignment
from moorage_solver.demand import Ask, ClaimDemand
from moorage_solver.eligibility import Eligible, eligible
from moorage_solver.exact import Solver
from moorage_solver.hardware import Hardware
from moorage_solver.masks import bits, merged, union
from moorage_solver.matching import match
from moorage_solver.misses import UNDECIDED, Category, Miss
from moorage_solver.problem import Budget, Order, OutOfSteps, Picks, Problem, Rule, Want
from moorage_solver.requests import Amounts
from moorage_solver.shelf import Usage, Vector

QUICK_STEPS = 5_000  # for every node
FULL_STEPS = 200_000  # for the few that need more
_TIGHTENING_STEPS = 25_000
_EXPLAINING_STEPS = 5_000
_MOST_OPTIONS = 16


class Task(Struct, frozen=True, cache_hash=True):
    claims: tuple[ClaimDemand, ...]
    align: str
    order: Order
    anchors: int = 0  # devices that the pod has already
    allowance: Amounts = ()  # the most that the devices may take of the node's own resources


class Pick(NamedTuple):
    claim: int  # an index into the task's claims
    ask: Ask
    device: int  # an index into the node's devices
    charge: Vector | None  # None: the device is not shareable


class Option(NamedTuple):
    picks: tuple[Pick, ...]
    after: Usage  # of the node's own devices


class Found(Struct, frozen=True):
    options: tuple[Option, ...]  # all of one rank; the first is the best by the task's order
    alignment: Alignment
    rank: tuple[int, ...]  # among nodes; lower is better
    settled: bool  # False: with more steps it might be bettered


class Result(NamedTuple):
    outcome: Found | Miss
    steps: int


class _Request(NamedTuple):
    claim: int
    choices: list[tuple[int, int]]  # each alternative that could do: its rank, and its want
    broken: Miss | None  # what is met if none of them does


_Met = tuple[list[tuple[int, int]], Picks]  # each request's choice, and the devices


class _Ended(Exception):
    def __init__(self, miss: Miss) -> None:
        self.miss = miss


@lru_cache(maxsize=32768)
def search(task: Task, hardware: Hardware, usage: Usage, steps: int) -> Result:
    budget = Budget(steps)
    outcome: Found | Miss
    try:
        outcome = _Search(task, hardware, usage, budget).run()
    except OutOfSteps:
        outcome = UNDECIDED
    except _Ended as end:
        outcome = end.miss
    return Result(outcome, budget.spent)


def option_of(problem: Problem, picks: Picks) -> Option:
    hardware, (busy, shared, before) = problem.hardware, problem.usage
    left, chosen = list(before), []
    for index, device in sorted((want, device) for want, mask in picks for device in bits(mask)):
        want = problem.wants[index]
        chosen.append(Pick(want.claim, want.ask, device, want.charges.get(device)))
        if want.ask.admin:
            continue
        for stock, cost in problem.costs(index, device, shared):
            left[stock] = tuple(have - take for have, take in zip(left[stock], cost, strict=True))
        if hardware.own[device] is None:
            busy |= 1 << device
        else:
            shared |= 1 << device
    return Option(tuple(chosen), hardware.own_part(Usage(busy, shared, tuple(left))))


def rules_of(
    claims: Sequence[ClaimDemand], hardware: Hardware, wants: Sequence[Want]
) -> list[Rule]:
    """Return a rule for each constraint of each claim, in their order."""
    rules: list[Rule] = []
    made_up: dict[tuple[int, ...], str] = {}
    for constraint in (each for claim in claims for each in claim.constraints):
        name, sources = constraint.attribute, constraint.sources
        if sources is None:
            rules.append(Rule(name, hardware.values[name], name))
            continue
        exact = dict(zip(sources.expressions, hardware.derived[sources].values, strict=True))
        covered = (want for want in wants if len(rules) in (*want.matches, *want.distincts))
        own = ((w.mask, exact[dict(w.ask.derived).get(name, derived.PUBLISHED)]) for w in covered)
        values = derived.merged(own, distinct=constraint.distinct)
        attribute = made_up.setdefault(values, f"derived {len(made_up)}")
        rules.append(Rule(attribute, values, name, exact if len(exact) > 1 else None))
    return rules


def want_of(claims: Sequence[ClaimDemand], claim: int, ask: Ask, found: Eligible) -> Want:
    before = sum(len(each.constraints) for each in claims[:claim])
    rules = [(i, c) for i, c in enumerate(claims[claim].constraints, before) if ask.name in c.asks]
    matches = tuple(index for index, rule in rules if not rule.distinct)
    # Two shares of one device differ if their requests derive the attribute in different ways.
    mixed = (i for i, c in rules if c.distinct and c.sources and len(c.sources.expressions) > 1)
    deferred = tuple(mixed) if found.charges else ()
    distincts = tuple(index for index, rule in rules if rule.distinct and index not in deferred)
    candidates = found.count, found.free, found.charges
    return Want(claim, ask, *candidates, matches, distincts, claims[claim].containers, deferred)


class _Search:
    def __init__(self, task: Task, hardware: Hardware, usage: Usage, budget: Budget) -> None:
        self._task, self._hardware, self._usage, self._budget = task, hardware, usage, budget
        self._wants: list[Want] = []
        self._wanted: list[int] = []  # each want's devices, free or not
        self._requests = [
            self._request(index, alternatives)
            for index, claim in enumerate(task.claims)
            for alternatives in claim.requests
            if alternatives
        ]
        rules = rules_of(task.claims, hardware, self._wants)
        self._problem = Problem(
            hardware, usage, self._wants, rules, task.order, budget, task.allowance
        )
        self._required = REQUIREMENTS.get(task.align)
        self._aligner = Aligner(Solver(self._problem), self._required, task.anchors)
        self._settled = True

    def run(self) -> Found | Miss:
        budget, aligner = self._budget, self._aligner
        found = self._alternatives_within_budget()
        if found is None:
            return self._why_not() if self._settled else UNDECIDED
        chosen, picks = found
        aligner.offer(picks)
        masks = self._masks([want for _, want in chosen])
        tight = self._task.align == "none"
        if not tight:
            with budget.at_most(_TIGHTENING_STEPS):
                aligner.tighten(masks)
                tight = True
        budget.limit = 1 << 62  # what is left to do is no search
        options = aligner.best + self._other_devices(masks, picks)
        late = [
            (union(mask for _, mask in each) & self._hardware.late).bit_count() for each in options
        ]
        least = min(late)
        options = [each for each, count in zip(options, late, strict=True) if count == least]
        tightness = Alignment() if self._task.align == "none" else aligner.alignment
        return Found(
            tuple(
                dict.fromkeys(option_of(self._problem, each) for each in options[:_MOST_OPTIONS])
            ),
            aligner.alignment,
            (*(rank for rank, _ in chosen), *tightness, least),
            self._settled and tight,
        )

    def _request(self, claim: int, alternatives: Sequence[Ask]) -> _Request:
        """Raises `_Ended` if no alternative could do even alone."""
        hardware, usage = self._hardware, self._usage
        choices: list[tuple[int, int]] = []
        shortfalls = []
        for rank, ask in enumerate(alternatives):
            if ask.refusal:
                cause = f"request {ask.name}: {ask.refusal}"
                raise _Ended(Miss(Category.NO_CLASS, cause, claim=claim))
            if ask.count is None and hardware.faulty:
                cause = f"request {ask.name} is for all devices, and a pool cannot be used"
                raise _Ended(Miss(Category.POOL, cause, claim=claim))
            found = eligible(ask, hardware, usage, self._budget)
            if found.error:
                cause = f"request {ask.name}: {found.error}"
                broken = Miss(Category.SELECTOR, cause, claim=claim)
                if not choices:
                    raise _Ended(broken)
                return _Request(claim, choices, broken)
            if found.count > MAX_RESULTS:
                cause = f"request {ask.name}: a claim can hold at most {MAX_RESULTS} devices"
                shortfalls.append(
                    Miss(Category.NO_DEVICES, cause, f"needs {found.count}", 0, claim)
                )
            elif found.free.bit_count() < found.count:
                shortfalls.append(misses.short(claim, ask, found, hardware, usage))
            else:
                choices.append((rank, len(self._wants)))
                self._wants.append(want_of(self._task.claims, claim, ask, found))
                self._wanted.append(found.tolerated)
        if not choices:
            raise _Ended(misses.no_alternative(alternatives[0].name.partition("/")[0], shortfalls))
        return _Request(claim, choices, None)

    def _masks(self, wants: Sequence[int]) -> dict[int, int]:
        return {index: self._wants[index].mask for index in sorted(wants)}

    def _alternatives_within_budget(self) -> _Met | None:
        """Rather a later alternative than no answer, if the earlier ones are too hard to decide."""
        if all(len(request.choices) == 1 for request in self._requests):
            return self._alternatives()
        with self._budget.at_most(self._budget.limit // 2):
            return self._alternatives()
        self._settled = False
        chosen = [request.choices[-1] for request in self._requests]
        if (picks := self._satisfy_soon(chosen)) is None:
            return None
        for index, request in enumerate(self._requests):
            for choice in request.choices[:-1]:
                trial = [*chosen[:index], choice, *chosen[index + 1 :]]
                if (better := self._satisfy_soon(trial)) is not None:
                    chosen, picks = trial, better
                    break
        return chosen, picks

    def _satisfy_soon(self, chosen: Sequence[tuple[int, int]]) -> Picks | None:
        wants = [want for _, want in chosen]
        with self._budget.at_most(self._budget.limit // 8):
            return self._satisfy(wants) if self._overfull(wants) is None else None
        return None

    def _satisfy(self, wants: Sequence[int]) -> Picks | None:
        return self._aligner.satisfy(self._masks(wants))

    def _alternatives(self) -> _Met | None:
        """The first choice for each request, in their order, with which all of them can be met."""
        requests = self._requests
        firsts = [request.choices[0] for request in requests]
        best = [want for _, want in firsts]
        if self._overfull(best) is None and (picks := self._satisfy(best)) is not None:
            return firsts, picks
        fixed = [r.choices[0][1] for r in requests if len(r.choices) == 1 and not r.broken]
        open_ones = [
            request._replace(
                choices=[c for c in request.choices if self._satisfy([*fixed, c[1]]) is not None]
            )
            for request in requests
            if len(request.choices) > 1 or request.broken
        ]
        if not open_ones or not all(request.choices or request.broken for request in open_ones):
            return None

        failed: set[Hashable] = set()
        path: list[tuple[int, int]] = []
        stack: list[Iterator[tuple[int, int]]] = [iter(open_ones[0].choices)]
        while stack:
            if (choice := next(stack[-1], None)) is None:
                stack.pop()
                if broken := open_ones[len(stack)].broken:
                    raise _Ended(broken)
                del path[-1:]
                continue
            taken = [*fixed, *(want for _, want in path), choice[1]]
            later = open_ones[len(stack) :]
            outline = self._outline(taken[len(fixed) :], later)
            if outline in failed:
                continue
            failed.add(outline)  # met again only if this try has failed
            if not self._could_follow(taken, later) or (picks := self._satisfy(taken)) is None:
                continue
            path.append(choice)
            if not later:
                kept = set(taken)
                return [next(c for c in r.choices if c[1] in kept) for r in requests], picks
            stack.append(iter(later[0].choices))
        return None

    def _outline(self, taken: Sequence[int], later: Sequence[_Request]) -> Hashable:
        """Equal for choices that differ only in which request made which."""
        wants, kinds = self._wants, self._problem.kinds
        self._budget.spend(2 + len(taken))
        needs = (
            (kinds[i], w.count, w.mask, w.rules, w.ask.derived, w.containers)
            for i in taken
            for w in [wants[i]]
        )
        unfinished = later[0].claim if later else wants[taken[-1]].claim
        return sum(wants[i].count for i in taken if wants[i].claim == unfinished), *sorted(needs)

    def _could_follow(self, taken: Sequence[int], later: Sequence[_Request]) -> bool:
        """A bound: each later request needs its fewest devices, from any of its choices."""
        wants, shareable = self._wants, self._hardware.shareable
        self._budget.spend(len(taken) + sum(len(request.choices) for request in later) // 2)
        rows = [[index] for index in taken]
        rows += ([index for _, index in r.choices] for r in later if not r.broken)
        fewest = [min(row, key=lambda index: wants[index].count) for row in rows]
        if self._overfull(fewest) is not None:
            return False
        needs: dict[int, int] = {}
        for row, index in zip(rows, fewest, strict=True):
            mask = union(wants[each].mask for each in row)
            if not (mask & shareable or wants[index].ask.admin):
                needs[mask] = needs.get(mask, 0) + wants[index].count
        if match([*needs.values()], [*needs], self._budget) is None:
            return False

        # Each separate stock of devices can serve only so many of the later requests.
        exclusive = [
            row for row in rows[len(taken) :] if not any(wants[i].mask & shareable for i in row)
        ]
        offers = {(wants[index].mask, wants[index].count) for row in exclusive for index in row}
        used = [w for w in map(wants.__getitem__, taken) if not (w.mask & shareable or w.ask.admin)]
        served = 0
        for part in merged(mask for mask, _ in offers):
            self._budget.spend(1 + (len(offers) + len(used)) // 4)
            left = part.bit_count() - sum(want.count for want in used if not want.mask & ~part)
            served += left // min(count for mask, count in offers if mask & part)
        return served >= len(exclusive)

    def _overfull(self, chosen: Sequence[int]) -> int | None:
        """The claim that would have too many devices."""
        totals = [0] * len(self._task.claims)
        for index in chosen:
            totals[self._wants[index].claim] += self._wants[index].count
        return next((claim for claim, total in enumerate(totals) if total > MAX_RESULTS), None)

    def _other_devices(self, masks: dict[int, int], picks: Picks) -> list[Picks]:
        """For a pod that takes one device: one of each sort that it could take instead."""
        if len(picks) != 1 or picks[0][1].bit_count() != 1 or self._aligner.alignment.level:
            return []
        hardware, problem, (index, _) = self._hardware, self._problem, picks[0]
        mask = masks[index] & (~hardware.local if self._task.anchors else -1)
        for rule in (*self._wants[index].matches, *self._wants[index].distincts):
            mask &= union(problem.rules[rule].values)
        if side_conditions.apply_to(problem):
            alone = ((d, [(index, 1 << d)]) for d in bits(mask))
            mask = union(
                1 << d for d, own in alone if side_conditions.branches(problem, masks, own) is None
            )
        sorts: dict[Hashable, int] = {}
        for rank, tier in enumerate(problem.tiers):
            for device in bits(tier & mask):
                costs = (cost for _, cost in problem.costs(index, device, self._usage.shared))
                probes = (each >> device & 1 for each in hardware.probes.values())
                sorts.setdefault((rank, hardware.local >> device & 1, *costs, *probes), device)
        return [[(index, 1 << device)] for device in sorts.values()]

    def _why_not(self) -> Miss:
        wants = self._wants
        modest = [
            min((w for _, w in r.choices), key=lambda w: wants[w].count) for r in self._requests
        ]
        if (claim := self._overfull(modest)) is not None:
            need = sum(wants[index].count for index in modest if wants[index].claim == claim)
            cause = f"a claim can hold at most {MAX_RESULTS} devices"
            return Miss(Category.NO_DEVICES, cause, f"needs {need}", 0, claim)
        self._budget.limit = self._budget.spent + _EXPLAINING_STEPS
        return misses.conflict(self._problem, modest, self._wanted, self._required)
