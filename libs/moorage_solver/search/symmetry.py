"""Tells when two choices, or two states, differ only in the names of devices.

Devices that share a value or a counter set form a block: a GPU's partitions, a PCIe root. Blocks
that are built alike and stand alike can be swapped, as can equal devices within a block.
"""

from collections.abc import Hashable
from functools import cached_property

from moorage_solver.masks import bits, merged, union
from moorage_solver.search.problem import Problem, SearchState


class _Block:
    __slots__ = ("devices", "form", "mask", "relative", "stocks")

    def __init__(self, mask: int, devices: list[int], stocks: list[int], form: int) -> None:
        self.mask = mask
        self.devices = devices  # in an order that is the same for blocks of one form
        self.stocks = stocks
        self.form = form
        self.relative: dict[int, int] = {0: 0}


class Symmetry:
    """Remembers the failures below one state, so that their mirror images are not tried.

    It costs nothing until a choice has failed.
    """

    def __init__(self, problem: Problem, root: SearchState) -> None:
        self._problem = problem
        self._root = root.copy()
        self._failed: set[Hashable] = set()
        self._labels: dict[int, Hashable] = {}
        self._numbers: dict[Hashable, int] = {}

    def has_failed(self, state: SearchState) -> bool:
        """Tell whether this state, or a mirror image of it, is known to have no solution."""
        return bool(self._failed) and self._key(state) in self._failed

    def fail(self, state: SearchState) -> None:
        """Note that this state has no solution."""
        self._failed.add(self._key(state))

    def like_device(self, state: SearchState, request: int, device: int) -> int:
        """Return those of a request's candidates that this device could be swapped with."""
        masks = list(dict.fromkeys(state.masks.values()))
        twins = self._twins(state, 1 << device)
        peers = union(block.mask for block in twins) & state.masks[request]
        for mask in masks:
            peers &= mask if mask >> device & 1 else ~mask
        self._problem.budget.spend(len(masks) // 4 + peers.bit_count() // 2)
        peers &= state.shared if state.shared >> device & 1 else ~state.shared
        label = self._labels[device]
        return union(1 << peer for peer in bits(peers) if self._labels[peer] == label)

    def like_value(self, state: SearchState, value: int) -> set[int]:
        """Return the candidates of each value that this value could be swapped with."""
        candidates = union(state.masks.values())
        value &= candidates
        twins = self._twins(state, value)
        shape = next(self._relative(block, value) for block in twins if block.mask & value)
        self._problem.budget.spend(len(twins) * shape.bit_count())
        return {union(1 << block.devices[i] for i in bits(shape)) for block in twins}

    def _twins(self, state: SearchState, devices: int) -> list[_Block]:
        standings = self._standings(state)
        own = next(standing for block, standing in standings if block.mask & devices)
        return [block for block, standing in standings if standing == own]

    def _key(self, state: SearchState) -> Hashable:
        standings = sorted(standing for _, standing in self._standings(state))
        distinct: dict[int, int] = {}
        which = tuple(distinct.setdefault(mask, len(distinct)) for mask in state.masks.values())
        return tuple(state.counts.items()), which, state.open, tuple(standings)

    def _standings(self, state: SearchState) -> list[tuple[_Block, int]]:
        masks = list(dict.fromkeys(state.masks.values()))
        candidates = union(masks)
        blocks = [block for block in self._blocks if block.mask & candidates]
        self._problem.budget.spend(4 + len(blocks) * (2 + len(masks) // 4))
        masks.append(state.shared & candidates)
        standings = []
        for block in blocks:
            own, known = block.mask, block.relative
            parts = [known.get(mask & own) or self._relative(block, mask) for mask in masks]
            key = (block.form, *parts, *(state.left[stock] for stock in block.stocks))
            standings.append((block, self._numbers.setdefault(key, len(self._numbers))))
        return standings

    def _relative(self, block: _Block, mask: int) -> int:
        mask &= block.mask
        if mask not in block.relative:
            self._problem.budget.spend(1 + len(block.devices) // 6)
            places = (i for i, device in enumerate(block.devices) if mask >> device & 1)
            block.relative[mask] = sum(1 << place for place in places)
        return block.relative[mask]

    @cached_property
    def _blocks(self) -> list[_Block]:
        problem, root, device_view = self._problem, self._root, self._problem.device_view
        candidates = union(root.masks.values())
        rules = [*root.open, *(rule for w in root.masks for rule in problem.requests[w].distincts)]
        attributes = sorted({problem.rules[rule].attribute for rule in rules})
        values = [(a, value & candidates) for a in attributes for value in problem.values[a]]
        masks = list(dict.fromkeys(root.masks.values()))
        payers = {
            problem.cost_classes[request]: problem.requests[request].charges
            for request in root.masks
        }
        problem.budget.spend(candidates.bit_count() * (8 + len(masks) // 4 + len(attributes)))

        values_of: dict[int, list[tuple[str, int]]] = {device: [] for device in bits(candidates)}
        for value in values:
            for device in bits(value[1]):
                values_of[device].append(value)
        ties = [value for _, value in values]
        ties += (users & candidates for users in device_view.drawers.values())
        blocks = merged(ties)
        blocks += (1 << device for device in bits(candidates & ~union(blocks)))

        def nature(device: int) -> tuple[object, ...]:
            return (
                tuple(mask >> device & 1 for mask in masks),
                tuple(
                    (draw, device_view.stocks[s].groups) for s, draw in device_view.draws[device]
                ),
                tuple(charges.get(device, (-1,)) for charges in payers.values()),
            )

        found = []
        for mask in blocks:
            natures = {device: nature(device) for device in bits(mask)}
            devices = sorted(natures, key=natures.__getitem__)
            stocks: dict[int, int] = {}
            numbers: dict[tuple[str, int], int] = {}
            for device in devices:
                own = device_view.own[device]
                used = [*([] if own is None else [own]), *(s for s, _ in device_view.draws[device])]
                self._labels[device] = (
                    natures[device][1:],
                    tuple(stocks.setdefault(stock, len(stocks)) for stock in used),
                    tuple((v[0], numbers.setdefault(v, len(numbers))) for v in values_of[device]),
                )
            form = ("form", *(self._labels[device] for device in devices))
            number = self._numbers.setdefault(form, len(self._numbers))
            found.append(_Block(mask, devices, list(stocks), number))
        return found
