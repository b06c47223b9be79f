"""Which of a node's devices one ask could have, if it were alone."""

from collections.abc import Mapping
from functools import lru_cache
from operator import le

from msgspec import Struct

from moorage_solver import selection, taints
from moorage_solver.demand import Ask
from moorage_solver.devices import Traits
from moorage_solver.hardware import Hardware
from moorage_solver.masks import bits, union
from moorage_solver.problem import Budget, unaffordable
from moorage_solver.requests import Amounts
from moorage_solver.shelf import Usage, Vector

_COST_PER_STEP = 100


class Eligible(Struct, frozen=True):
    """Each mask is part of the one before."""

    matching: int = 0  # pass the selectors
    able: int = 0  # could give the capacity asked for, were they idle
    tolerated: int = 0
    free: int = 0
    count: int = 0  # how many the ask needs
    charges: Mapping[int, Vector] = {}
    error: str = ""  # of a selector, on a device that the ask would have had to consider


def eligible(ask: Ask, hardware: Hardware, usage: Usage, budget: Budget) -> Eligible:
    cost = selection.needs(ask.selectors).cost
    budget.spend(4 + (cost > selection.CHEAP) * len(hardware.kinds) * cost // _COST_PER_STEP)
    matching = _matching(ask.selectors, hardware, 0)
    if isinstance(matching, str) and ask.count and not ask.admin:
        matching = _matching(ask.selectors, hardware, usage.busy)
    if isinstance(matching, str):
        return Eligible(error=matching)
    able, charges = capable(ask.capacity, hardware)
    able &= matching & ask.only
    tolerated = able
    for device in bits(able & hardware.tainted):
        if taints.untolerated(hardware.taints[device], ask.tolerations):
            tolerated ^= 1 << device

    roomy = able
    for device in bits(able & usage.shared):
        if not all(map(le, charges[device], usage.left[hardware.own[device] or 0])):
            roomy ^= 1 << device
    free = tolerated & roomy
    if not ask.admin:
        free &= ~usage.busy
        if free & hardware.drawing:
            free &= ~_overdrawn(hardware, usage)
    # `All` passes over a shareable device that has no room, and over nothing else.
    return Eligible(
        matching, able, tolerated, free, ask.count or max(1, roomy.bit_count()), charges
    )


@lru_cache(maxsize=4096)
def capable(asked: Amounts, hardware: Hardware) -> tuple[int, dict[int, Vector]]:
    """The devices that could give these amounts, and what that takes of each shareable one."""
    able, charges = 0, {}
    for traits, devices in hardware.kinds.items():
        if (charge := charge_of(asked, traits)) is not None:
            able |= devices
            charges.update(dict.fromkeys(bits(devices & hardware.shareable), charge))
    return able, charges


def charge_of(capacity: Amounts, traits: Traits) -> Vector | None:
    asked = dict(capacity)
    amounts = [each.charge(asked.pop(each.written, None)) for each in traits.capacity]
    if asked or None in amounts:
        return None
    return tuple(amount or 0 for amount in amounts)


@lru_cache(maxsize=16384)
def _matching(selectors: selection.Selectors, hardware: Hardware, skipped: int) -> int | str:
    matching = 0
    for traits, devices in hardware.kinds.items():
        verdict = selection.verdict(selectors, traits) if devices & ~skipped else False
        if isinstance(verdict, str):
            return verdict
        matching |= devices * verdict
    return matching


@lru_cache(maxsize=1024)
def _overdrawn(hardware: Hardware, usage: Usage) -> int:
    sets = (unaffordable(hardware, stock, usage.left[stock]) for stock in hardware.drawers)
    return union(sets) & ~usage.shared
