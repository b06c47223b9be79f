"""How to choose among nodes, and among devices, that would serve a pod equally well."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from moorage_solver.fleet.workload_mix import Weights
from moorage_solver.inventory.device_view import WHOLE
from moorage_solver.pods.requests import Amounts
from moorage_solver.ranking.fragmentation import Fragmentation
from moorage_solver.ranking.node_classes import NodeState
from moorage_solver.search.problem import Order
from moorage_solver.search.search import Option
from moorage_solver.selectors.selection import Selectors

Score = tuple[int, ...]  # lower is better


class Policy(Protocol):
    """Scores the nodes that fit a pod. Lower scores are better."""

    order: Order  # in which a search offers devices
    reason: str  # completes "Of the nodes that would do as well, it …"
    # What it reads of a node besides what the pod does.
    probes: tuple[Selectors, ...]
    constrained: Collection[str]
    weighs_room: bool  # whether the first of its score can grow as CPU and memory run short

    def among_equals(self, state: NodeState) -> Score:
        """Return the score that orders nodes whose devices are alike."""

    def choose(
        self, state: NodeState, free: Amounts, options: Sequence[Option]
    ) -> tuple[Score, Option]:
        """Return a node's score, and the best of the equally valid ways to place the pod on it.

        `free` is what the node would then have left of its ordinary resources.
        """


class _Blind:
    """A policy that takes no interest in other pods."""

    probes: tuple[Selectors, ...] = ()
    constrained: Collection[str] = ()
    weighs_room = False


class FirstFit(_Blind):
    """Takes the first node by name, and its first devices."""

    order = Order.LISTED
    reason = "comes first by name"

    def among_equals(self, state: NodeState) -> Score:
        """Return no score, so that names decide."""
        return ()

    def choose(
        self, state: NodeState, free: Amounts, options: Sequence[Option]
    ) -> tuple[Score, Option]:
        """Return no score, and the first option."""
        return (), options[0]


class Spread(_Blind):
    """Takes the node that would be the least used."""

    order = Order.EMPTIEST
    reason = "is the least used"

    def among_equals(self, state: NodeState) -> Score:
        """Put the node whose CPU and memory are the least used first."""
        return _use(state.free, state.totals)

    def choose(
        self, state: NodeState, free: Amounts, options: Sequence[Option]
    ) -> tuple[Score, Option]:
        """Score a node by how much of its devices, then of its CPU and memory, would be used."""
        device_view, option = state.device_view, options[0]
        devices = 0
        if option.picks and device_view.local:
            idle = state.usage._replace(
                busy=0, shared=0, left=tuple(s.totals for s in device_view.stocks)
            )
            spare = device_view.spare(device_view.local, option.after)
            devices = WHOLE - WHOLE * spare // max(1, device_view.spare(device_view.local, idle))
        return (devices, *_use(free, state.totals)), option


class Pack:
    """Takes the node that loses the least capacity which the usual pods could use."""

    order = Order.FULLEST
    reason = "keeps the most room whole, and usable for the kinds of pod seen so far"
    weighs_room = True

    def __init__(self, weights: Weights) -> None:
        self._fragmentation = Fragmentation(weights)
        self.probes = self._fragmentation.probes
        self.constrained: Collection[str] = self._fragmentation.constrained

    @staticmethod
    def among_equals(state: NodeState) -> Score:
        """Put the node with the least CPU and memory free first."""
        return _left(state.free)

    def choose(
        self, state: NodeState, free: Amounts, options: Sequence[Option]
    ) -> tuple[Score, Option]:
        """Take the option that keeps the most usable capacity, and score a node by the loss."""
        device_view, totals = state.device_view, state.totals
        usable_capacity = self._fragmentation.usable_capacity
        best, kept = options[0], -1
        for option in options:
            if (value := usable_capacity(device_view, option.after, free, totals)) > kept:
                best, kept = option, value
        loss = usable_capacity(device_view, state.usage, state.free, totals) - kept
        return (loss, device_view.spare(device_view.local, best.after), *_left(free)), best


def _left(free: Amounts) -> Score:
    left = dict(free)
    return left.get("cpu", 0), left.get("memory", 0), left.get("pods", 0)


def _use(free: Amounts, totals: Amounts) -> Score:
    whole = dict(totals)
    used = {n: WHOLE - WHOLE * left // whole[n] for n, left in free if whole[n]}
    return used.get("cpu", 0) + used.get("memory", 0), used.get("pods", 0)


POLICIES: dict[str, Callable[[Weights], Policy]] = {
    "pack": Pack,
    "spread": lambda weights: Spread(),
    "first-fit": lambda weights: FirstFit(),
}
LEARNING = ("pack",)  # those that must be made anew when the weights change
