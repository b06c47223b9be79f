"""What a search works on: requests with their candidates, and what taking a device does to them.

Requests, devices and stocks are named by their indices. A rule is a claim's `matchAttribute` or
`distinctAttribute` constraint, named by its index in `Problem.rules`.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from operator import le, sub
from typing import NamedTuple

from msgspec import Struct

from moorage_solver.inventory.device_set import DeviceUsage, Draw, Vector
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, union
from moorage_solver.pods.demand import Subrequest
from moorage_solver.pods.requests import Amounts

Picks = list[tuple[int, int]]  # the index of a request, and a mask of devices for it


class OutOfSteps(Exception):
    """A search has spent its budget before it found an answer."""


class Budget:
    """Limits the work of a search. A step is about a microsecond, but is never timed."""

    __slots__ = ("limit", "spent")

    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, steps: int) -> None:
        """Count these steps. Raises `OutOfSteps` once the limit is passed."""
        self.spent += steps
        if self.spent > self.limit:
            raise OutOfSteps

    def at_most(self, steps: int) -> "_Allowance":
        """Return a `with` block that is left, with no error, once it has spent so many steps."""
        return _Allowance(self, steps)


class _Allowance:
    def __init__(self, budget: Budget, steps: int) -> None:
        self._budget, self._steps, self._outer = budget, steps, budget.limit

    def __enter__(self) -> None:
        self._budget.limit = min(self._outer, self._budget.spent + self._steps)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._budget.limit = self._outer
        return kind is OutOfSteps


class Order(Enum):
    """Says which of equally valid devices to try first."""

    FULLEST = 1  # those whose surroundings have the least to spare
    EMPTIEST = -1
    LISTED = 0


class NodeRequest(Struct, frozen=True, eq=False):
    """A subrequest of a claim, with the devices of one node that could serve it."""

    claim: int
    subrequest: Subrequest
    count: int
    mask: int  # the devices that it could have if it were alone
    charges: Mapping[int, Vector]  # on each shareable one
    matches: tuple[int, ...]  # indices of rules
    distincts: tuple[int, ...]
    containers: int = 0  # that use its claim
    deferred: tuple[int, ...] = ()  # distinctAttribute rules that only side conditions hold it to

    @property
    def rules(self) -> tuple[int, ...]:
        """Return the indices of all the rules that cover the request."""
        return (*self.matches, *self.distincts, *self.deferred)


class NodeConstraint(NamedTuple):
    """A claim's constraint, with one node's devices grouped by its attribute."""

    attribute: str  # the same for rules with the same values; made up if it is derived
    values: tuple[int, ...]  # the devices with each value
    name: str  # the attribute, as the claim spells it
    # If its requests derive it in different ways, `values` may allow too much. These are exact.
    by_expression: Mapping[str, tuple[int, ...]] | None = None


class SearchState:
    """What is still to be chosen at one point of a search. Requests that are met drop out."""

    __slots__ = ("counts", "left", "masks", "open", "shared")

    def __init__(
        self,
        counts: dict[int, int],
        masks: dict[int, int],
        left: Sequence[Vector],
        shared: int,
        open_rules: tuple[int, ...],
    ) -> None:
        self.counts = counts  # how many more devices each request needs
        self.masks = masks  # each request's candidates
        self.left = list(left)  # of each stock
        self.shared = shared  # devices of which a share is taken
        self.open = open_rules  # matchAttribute rules that have no value yet

    def copy(self) -> "SearchState":
        """Return a state that can be changed without changing this one."""
        return SearchState(self.counts.copy(), self.masks.copy(), self.left, self.shared, self.open)


class Problem:
    """All that stays fixed while one pod's requests are searched for on one node."""

    def __init__(
        self,
        device_view: DeviceView,
        usage: DeviceUsage,
        requests: Sequence[NodeRequest],
        rules: Sequence[NodeConstraint],
        order: Order,
        budget: Budget,
        allowance: Amounts = (),
    ) -> None:
        self.allowance = allowance  # of the node's own resources, for the devices to take
        self.values = {rule.attribute: rule.values for rule in rules}
        self.device_view = device_view
        self.usage = usage
        self.requests = requests
        self.rules = rules
        self.order = order
        self.budget = budget
        self.has_admin = any(request.subrequest.admin for request in requests)
        self.stocked = device_view.shareable | device_view.drawing
        self._too_dear: dict[Draw, int] = {}

    def state(self, masks: Mapping[int, int]) -> SearchState:
        """Return the state in which a search starts, given each request's candidates."""
        requests, usage = self.requests, self.usage
        rules = sorted({rule for request in masks for rule in requests[request].matches})
        counts = {request: requests[request].count for request in masks}
        state = SearchState(counts, dict(masks), usage.left, usage.shared, tuple(rules))
        for request in masks:
            for rule in requests[request].distincts:  # it refuses a device that lacks the attribute
                state.masks[request] &= union(self.rules[rule].values)
        return state

    def part(self, state: SearchState, requests: Sequence[int]) -> SearchState:
        """Return a state that has only these of the requests."""
        rules = {rule for request in requests for rule in self.requests[request].matches}
        return SearchState(
            {request: state.counts[request] for request in requests},
            {request: state.masks[request] for request in requests},
            state.left,
            state.shared,
            tuple(rule for rule in state.open if rule in rules),
        )

    @cached_property
    def cost_classes(self) -> list[int]:
        """Return a number for each request, which is equal for requests that cost alike.

        Those pay the same for any device, and stand in the way of the same other requests.
        """
        seen: dict[object, int] = {}
        self.budget.spend(sum(1 + len(request.charges) // 8 for request in self.requests))
        keys = (
            (
                request.subrequest.admin,
                self.has_admin and request.claim,
                tuple(request.charges.items()),
            )
            for request in self.requests
        )
        return [seen.setdefault(key, len(seen)) for key in keys]

    @cached_property
    def sizes(self) -> list[int]:
        """Return roughly how much of a stock each request takes with one device."""
        sizes = []
        for index, request in enumerate(self.requests):
            costs = self.costs(index, next(bits(request.mask & self.stocked), -1), 0)
            sizes.append(sum(self.device_view.measure(*cost) for cost in costs))
        return sizes

    @cached_property
    def tiers(self) -> list[int]:
        """Return all candidates in sets of equal merit, the best first."""
        device_view, usage = self.device_view, self.usage
        candidates = union(request.mask for request in self.requests)
        # Devices with binding conditions come last, as they keep the pod waiting.
        cells = {
            (0,): candidates & ~device_view.with_binding_conditions,
            (1,): candidates & device_view.with_binding_conditions,
        }
        merits: dict[tuple[int, ...], int] = {key: cell for key, cell in cells.items() if cell}
        shares = [1 << device for device in bits(candidates & usage.shared)]
        zones, roots = device_view.topology.zones, device_view.topology.roots
        for places in (shares, list(device_view.drawers.values()), zones, roots):
            if self.order is Order.LISTED or not places:
                continue
            self.budget.spend(len(places) * (2 + len(merits) // 4))
            spare = [
                (device_view.spare(place, usage), place) for place in places if place & candidates
            ]
            spare.append((1 << 62, -1))
            finer: dict[tuple[int, ...], int] = {}
            for merit, cell in merits.items():
                for room, place in spare:
                    if cell & place:
                        key = (*merit, room * self.order.value)
                        finer[key] = finer.get(key, 0) | cell & place
                        cell &= ~place
            merits = finer
        return [cell for _, cell in sorted(merits.items())]

    def in_order(self, places: Iterable[int], candidates: int) -> list[int]:
        """Return the places that have candidates, ordered by their best one.

        The number of candidates breaks ties, in the direction that `order` gives.
        """
        tiers = self.tiers

        def merit(place: int) -> tuple[int, int]:
            held = place & candidates
            best = next(index for index, tier in enumerate(tiers) if tier & held)
            return best, held.bit_count() * self.order.value

        return sorted((place for place in places if place & candidates), key=merit)

    def costs(self, request: int, device: int, shared: int) -> tuple[Draw, ...]:
        """Return what a request takes of each stock if it gets this device.

        A shareable device draws its counters only once, and admin access draws none.
        """
        if device < 0:
            return ()
        device_view, own = self.device_view, self.device_view.own[device]
        free = self.requests[request].subrequest.admin or shared >> device & 1
        draws = () if free else device_view.draws[device]
        return draws if own is None else ((own, self.requests[request].charges[device]), *draws)

    def excludes(self, one: int, other: int) -> bool:
        """Tell whether two requests cannot have the same exclusive device.

        Admin access may take what an earlier claim took, but not the other way round.
        """
        first, second = self.requests[one], self.requests[other]
        later = first if first.claim > second.claim else second
        return first.claim == second.claim or not later.subrequest.admin

    def take(self, state: SearchState, request: int, device: int) -> None:
        """Give a device to a request, and drop from the state all that this rules out."""
        requests, masks = self.requests, state.masks
        bit = 1 << device
        self.budget.spend(3 + len(masks) // 4)
        state.counts[request] -= 1
        masks[request] &= ~bit
        if not state.counts[request]:
            del state.counts[request], masks[request]
        own = self.device_view.own[device]
        if own is None:
            for other in masks:
                if not self.has_admin or self.excludes(request, other):
                    masks[other] &= ~bit
        costs = self.costs(request, device, state.shared)
        if own is not None and not requests[request].subrequest.admin:
            state.shared |= bit
        for stock, cost in costs:
            left = state.left[stock] = tuple(map(sub, state.left[stock], cost))
            self.budget.spend(2 + len(masks) // 2)
            if stock == own:
                for other, mask in masks.items():
                    if mask & bit and not all(map(le, requests[other].charges[device], left)):
                        masks[other] = mask & ~bit
            else:
                gone = self._unaffordable(stock, left) & ~state.shared
                for other in masks:
                    if not requests[other].subrequest.admin:
                        masks[other] &= ~gone
        for rule in requests[request].distincts:
            values = self.rules[rule].values
            self.budget.spend(len(values) // 8 + len(masks) // 4)
            alike = union(value for value in values if value & bit)
            for other in masks:
                if rule in requests[other].distincts:
                    masks[other] &= ~alike

    def _unaffordable(self, stock: int, left: Vector) -> int:
        if (stock, left) not in self._too_dear:
            self.budget.spend(2 * self.device_view.drawers[stock].bit_count())
            self._too_dear[stock, left] = unaffordable(self.device_view, stock, left)
        return self._too_dear[stock, left]


def unaffordable(device_view: DeviceView, stock: int, left: Vector) -> int:
    """Return the devices that would overdraw a counter set, or do not go with its users."""
    return union(
        1 << device
        for device in bits(device_view.drawers[stock])
        for drawn, draw in device_view.draws[device]
        if drawn == stock and not device_view.stocks[stock].affords(draw, left)
    )
