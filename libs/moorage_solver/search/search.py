"""Devices for all of a pod's claims on one node state.

First the alternatives of `firstAvailable`, in their order, with any devices that will do. Only then
are the devices brought closer together, so that running out of steps there loses nothing.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage_schemas.causes import cause
from moorage_schemas.resource import MAX_RESULTS
from moorage_solver.categories import Category
from moorage_solver.inventory.device_set import DeviceUsage, Vector
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.levels import REQUIREMENTS, Level
from moorage_solver.masks import bits, merged, union
from moorage_solver.pods.demand import ClaimDemand, Subrequest
from moorage_solver.pods.requests import Amounts
from moorage_solver.search import diagnosis, side_conditions
from moorage_solver.search.alignment import Aligner, Alignment
from moorage_solver.search.connecting import by_loss, idle_devices
from moorage_solver.search.diagnosis import UNDECIDED, Miss, of_request
from moorage_solver.search.eligibility import eligible
from moorage_solver.search.matching import match
from moorage_solver.search.node_requests import node_request_of, rules_of
from moorage_solver.search.partitions import fills_partitions
from moorage_solver.search.problem import (
    Budget,
    NodeRequest,
    Order,
    OutOfSteps,
    Picks,
    Problem,
)

QUICK_STEPS = 5_000  # for every node
FULL_STEPS = 200_000  # for the few that need more
_TIGHTENING_STEPS = 25_000
_EXPLAINING_STEPS = 5_000
_MOST_OPTIONS = 16


class Task(Struct, frozen=True, cache_hash=True):
    """What one search is to find: devices for these claims, aligned and ordered so."""

    claims: tuple[ClaimDemand, ...]
    align: str
    order: Order
    anchors: int = 0  # devices that the pod has already
    allowance: Amounts = ()  # the most that the devices may take of the node's own resources


class Pick(NamedTuple):
    """One device for one subrequest."""

    claim: int  # an index into the task's claims
    subrequest: Subrequest
    device: int  # an index into the node's devices
    charge: Vector | None  # None: the device is not shareable


class Option(NamedTuple):
    """One way to meet all the claims, with the node's usage afterwards."""

    picks: tuple[Pick, ...]
    after: DeviceUsage  # of the node's own devices


class Found(Struct, frozen=True):
    """The best options of a search, among which the policy chooses."""

    options: tuple[Option, ...]  # all of one rank; the first is the best by the task's order
    alignment: Alignment
    rank: tuple[int, ...]  # among nodes; lower is better
    settled: bool  # False: with more steps it might be bettered
    fills_partitions: bool | None = None  # None: no claim has several GPUs of a fabric


class Result(NamedTuple):
    """What a search came to, and the steps that it took."""

    outcome: Found | Miss
    steps: int


class _Alternatives(NamedTuple):
    claim: int
    choices: list[tuple[int, int]]  # each alternative that could do: its rank and its index
    broken: Miss | None  # what is met if none of them does


_Met = tuple[list[tuple[int, int]], Picks]  # each request's choice, and the devices


class _Ended(Exception):
    def __init__(self, miss: Miss) -> None:
        self.miss = miss


@lru_cache(maxsize=32768)
def search(task: Task, device_view: DeviceView, usage: DeviceUsage, steps: int) -> Result:
    """Find the best devices for a task on one node state, within so many steps."""
    if not device_view.topology.partitions or task.align == str(Level.FABRIC_PARTITION):
        return _attempt(task, device_view, usage, steps, by_partition=False)
    strict = _attempt(task, device_view, usage, steps, by_partition=True)
    if isinstance(strict.outcome, Found):
        return strict
    outcome, spent = _attempt(task, device_view, usage, steps, by_partition=False)
    if strict.outcome is UNDECIDED and isinstance(outcome, Found):
        outcome = replace(outcome, settled=False)
    return Result(outcome, strict.steps + spent)


def _attempt(
    task: Task, device_view: DeviceView, usage: DeviceUsage, steps: int, *, by_partition: bool
) -> Result:
    budget = Budget(steps)
    outcome: Found | Miss
    try:
        outcome = _Search(task, device_view, usage, budget, by_partition).run()
    except OutOfSteps:
        outcome = UNDECIDED
    except _Ended as end:
        outcome = end.miss
    return Result(outcome, budget.spent)


def option_of(problem: Problem, picks: Picks) -> Option:
    """Turn the solution of a problem into an option."""
    device_view, (busy, shared, before) = problem.device_view, problem.usage
    left, chosen = list(before), []
    for index, device in sorted(
        (request, device) for request, mask in picks for device in bits(mask)
    ):
        request = problem.requests[index]
        chosen.append(Pick(request.claim, request.subrequest, device, request.charges.get(device)))
        if request.subrequest.admin:
            continue
        for stock, cost in problem.costs(index, device, shared):
            left[stock] = tuple(have - take for have, take in zip(left[stock], cost, strict=True))
        if device_view.own[device] is None:
            busy |= 1 << device
        else:
            shared |= 1 << device
    return Option(tuple(chosen), device_view.own_part(DeviceUsage(busy, shared, tuple(left))))


class _Search:
    def __init__(
        self,
        task: Task,
        device_view: DeviceView,
        usage: DeviceUsage,
        budget: Budget,
        by_partition: bool,
    ) -> None:
        self._task, self._device_view, self._usage, self._budget = task, device_view, usage, budget
        self._node_requests: list[NodeRequest] = []
        self._wanted: list[int] = []  # each request's devices, free or not
        self._all_alternatives = [
            self._request(index, alternatives)
            for index, claim in enumerate(task.claims)
            for alternatives in claim.requests
            if alternatives
        ]
        rules = rules_of(task.claims, device_view, self._node_requests)
        self._problem = Problem(
            device_view, usage, self._node_requests, rules, task.order, budget, task.allowance
        )
        self._required = REQUIREMENTS.get(task.align)
        self._aligner = Aligner(
            self._problem, self._required, task.anchors, by_partition=by_partition
        )
        self._settled = True

    def run(self) -> Found | Miss:
        budget, aligner = self._budget, self._aligner
        found = self._alternatives_within_budget()
        if found is None:
            return self._why_not() if self._settled else UNDECIDED
        chosen, picks = found
        aligner.offer(picks)
        masks = self._masks([request for _, request in chosen])
        tight = self._task.align == "none"
        if not tight:
            is_connected = aligner.connect(masks)
            with budget.at_most(_TIGHTENING_STEPS):
                aligner.tighten(masks)
                tight = is_connected
        budget.limit = 1 << 62  # what is left to do is no search
        options = aligner.best.copy()
        if aligner.alignment.level is Level.SINGLE_DEVICE:
            for alike in by_loss(self._problem, union(masks.values())):
                narrowed = {request: mask & alike for request, mask in masks.items()}
                options += self._other_devices(narrowed, picks)
        drawbacks = list(map(self._drawbacks, options))
        least = min(drawbacks)
        options = [each for each, own in zip(options, drawbacks, strict=True) if own == least]
        tightness = Alignment() if self._task.align == "none" else aligner.alignment
        fills = fills_partitions(self._problem, options[0])
        return Found(
            tuple(
                dict.fromkeys(option_of(self._problem, each) for each in options[:_MOST_OPTIONS])
            ),
            aligner.alignment,
            (int(fills is False), *(rank for rank, _ in chosen), *tightness.rank, least[0]),
            self._settled and tight,
            fills,
        )

    def _drawbacks(self, picks: Picks) -> tuple[int, int]:
        """Return the devices with binding conditions, and the links that later pods would lose."""
        view, taken = self._device_view, union(mask for _, mask in picks)
        late = (taken & view.with_binding_conditions).bit_count()
        if not view.topology.links.strengths or self._task.align == "none":
            return late, 0
        return late, view.topology.links.lost(taken, idle_devices(self._problem))

    def _request(self, claim: int, alternatives: Sequence[Subrequest]) -> _Alternatives:
        """Return the alternatives that could do alone. Raises `_Ended` if there are none."""
        device_view, usage = self._device_view, self._usage
        choices: list[tuple[int, int]] = []
        shortfalls = []
        for rank, subrequest in enumerate(alternatives):
            if subrequest.refusal:
                why = of_request(subrequest.name, subrequest.refusal)
                raise _Ended(Miss(Category.NO_CLASS, why, claim=claim))
            if subrequest.count is None and device_view.faulty:
                why = cause("all-with-faulty-pool", request=subrequest.name)
                raise _Ended(Miss(Category.POOL, why, claim=claim))
            found = eligible(subrequest, device_view, usage, self._budget)
            if found.error:
                why = of_request(subrequest.name, found.error)
                broken = Miss(Category.SELECTOR, why, claim=claim)
                if not choices:
                    raise _Ended(broken)
                return _Alternatives(claim, choices, broken)
            if found.count > MAX_RESULTS:
                shortfalls.append(diagnosis.too_large(claim, found.count, subrequest.name))
            elif found.free.bit_count() < found.count:
                shortfalls.append(diagnosis.short(claim, subrequest, found, device_view, usage))
            else:
                choices.append((rank, len(self._node_requests)))
                self._node_requests.append(
                    node_request_of(self._task.claims, claim, subrequest, found)
                )
                self._wanted.append(found.tolerated)
        if not choices:
            raise _Ended(
                diagnosis.no_alternative(alternatives[0].name.partition("/")[0], shortfalls)
            )
        return _Alternatives(claim, choices, None)

    def _masks(self, requests: Sequence[int]) -> dict[int, int]:
        return {index: self._node_requests[index].mask for index in sorted(requests)}

    def _alternatives_within_budget(self) -> _Met | None:
        """Choose the alternatives, and settle for later ones if the earlier are too hard."""
        if all(len(alternatives_of.choices) == 1 for alternatives_of in self._all_alternatives):
            return self._alternatives()
        with self._budget.at_most(self._budget.limit // 2):
            return self._alternatives()
        self._settled = False
        chosen = [alternatives_of.choices[-1] for alternatives_of in self._all_alternatives]
        if (picks := self._satisfy_soon(chosen)) is None:
            return None
        for index, alternatives_of in enumerate(self._all_alternatives):
            for choice in alternatives_of.choices[:-1]:
                trial = [*chosen[:index], choice, *chosen[index + 1 :]]
                if (better := self._satisfy_soon(trial)) is not None:
                    chosen, picks = trial, better
                    break
        return chosen, picks

    def _satisfy_soon(self, chosen: Sequence[tuple[int, int]]) -> Picks | None:
        requests = [request for _, request in chosen]
        with self._budget.at_most(self._budget.limit // 8):
            return self._satisfy(requests) if self._overfull(requests) is None else None
        return None

    def _satisfy(self, requests: Sequence[int]) -> Picks | None:
        return self._aligner.satisfy(self._masks(requests))

    def _alternatives(self) -> _Met | None:
        """Return for each request in turn the first choice with which all of them can be met."""
        all_alternatives = self._all_alternatives
        firsts = [alternatives_of.choices[0] for alternatives_of in all_alternatives]
        best = [request for _, request in firsts]
        if self._overfull(best) is None and (picks := self._satisfy(best)) is not None:
            return firsts, picks
        fixed = [r.choices[0][1] for r in all_alternatives if len(r.choices) == 1 and not r.broken]
        open_ones = [
            alternatives_of._replace(
                choices=[
                    c for c in alternatives_of.choices if self._satisfy([*fixed, c[1]]) is not None
                ]
            )
            for alternatives_of in all_alternatives
            if len(alternatives_of.choices) > 1 or alternatives_of.broken
        ]
        if not open_ones or not all(
            alternatives_of.choices or alternatives_of.broken for alternatives_of in open_ones
        ):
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
            taken = [*fixed, *(request for _, request in path), choice[1]]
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
                return [next(c for c in r.choices if c[1] in kept) for r in all_alternatives], picks
            stack.append(iter(later[0].choices))
        return None

    def _outline(self, taken: Sequence[int], later: Sequence[_Alternatives]) -> Hashable:
        """Return what is equal for choices that differ only in which request made which."""
        requests, cost_classes = self._node_requests, self._problem.cost_classes
        self._budget.spend(2 + len(taken))
        needs = (
            (cost_classes[i], w.count, w.mask, w.rules, w.subrequest.derived, w.containers)
            for i in taken
            for w in [requests[i]]
        )
        unfinished = later[0].claim if later else requests[taken[-1]].claim
        devices = sum(requests[i].count for i in taken if requests[i].claim == unfinished)
        return devices, *sorted(needs)

    def _could_follow(self, taken: Sequence[int], later: Sequence[_Alternatives]) -> bool:
        """Tell whether the later requests may still be met, each with its fewest devices."""
        requests, shareable = self._node_requests, self._device_view.shareable
        self._budget.spend(
            len(taken) + sum(len(alternatives_of.choices) for alternatives_of in later) // 2
        )
        rows = [[index] for index in taken]
        rows += ([index for _, index in r.choices] for r in later if not r.broken)
        fewest = [min(row, key=lambda index: requests[index].count) for row in rows]
        if self._overfull(fewest) is not None:
            return False
        needs: dict[int, int] = {}
        for row, index in zip(rows, fewest, strict=True):
            mask = union(requests[each].mask for each in row)
            if not (mask & shareable or requests[index].subrequest.admin):
                needs[mask] = needs.get(mask, 0) + requests[index].count
        if match([*needs.values()], [*needs], self._budget) is None:
            return False

        # Each separate stock of devices can serve only so many of the later requests.
        exclusive = [
            row for row in rows[len(taken) :] if not any(requests[i].mask & shareable for i in row)
        ]
        offers = {
            (requests[index].mask, requests[index].count) for row in exclusive for index in row
        }
        used = [
            w
            for w in map(requests.__getitem__, taken)
            if not (w.mask & shareable or w.subrequest.admin)
        ]
        served = 0
        for part in merged(mask for mask, _ in offers):
            self._budget.spend(1 + (len(offers) + len(used)) // 4)
            left = part.bit_count() - sum(
                request.count for request in used if not request.mask & ~part
            )
            served += left // min(count for mask, count in offers if mask & part)
        return served >= len(exclusive)

    def _overfull(self, chosen: Sequence[int]) -> int | None:
        """Return the claim that would have too many devices, if any would."""
        totals = [0] * len(self._task.claims)
        for index in chosen:
            totals[self._node_requests[index].claim] += self._node_requests[index].count
        return next((claim for claim, total in enumerate(totals) if total > MAX_RESULTS), None)

    def _other_devices(self, masks: dict[int, int], picks: Picks) -> list[Picks]:
        """Return one device of each sort that a pod of one device could take instead."""
        if len(picks) != 1 or picks[0][1].bit_count() != 1 or self._aligner.alignment.level:
            return []
        device_view, problem, (index, _) = self._device_view, self._problem, picks[0]
        mask = masks[index] & (~device_view.local if self._task.anchors else -1)
        for rule in (*self._node_requests[index].matches, *self._node_requests[index].distincts):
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
                probes = (each >> device & 1 for each in device_view.probes.values())
                sorts.setdefault((rank, device_view.local >> device & 1, *costs, *probes), device)
        return [[(index, 1 << device)] for device in sorts.values()]

    def _why_not(self) -> Miss:
        requests = self._node_requests
        modest = [
            min((w for _, w in r.choices), key=lambda w: requests[w].count)
            for r in self._all_alternatives
        ]
        if (claim := self._overfull(modest)) is not None:
            need = sum(requests[index].count for index in modest if requests[index].claim == claim)
            return diagnosis.too_large(claim, need)
        self._budget.limit = self._budget.spent + _EXPLAINING_STEPS
        return diagnosis.conflict(self._problem, modest, self._wanted, self._required)
