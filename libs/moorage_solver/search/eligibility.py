"""Which of a node's devices one subrequest could have, if it were alone."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import le
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas.causes import Cause, cause, words
from moorage_solver.devices import BadCapacity, Traits
from moorage_solver.inventory import taints
from moorage_solver.inventory.device_set import DeviceUsage, Vector
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, union
from moorage_solver.pods.demand import Subrequest
from moorage_solver.pods.requests import Amounts
from moorage_solver.search.problem import Budget, unaffordable
from moorage_solver.selectors import selection

_COST_PER_STEP = 100


class Eligible(Struct, frozen=True):
    """Each mask is part of the one before."""

    matching: int = 0  # pass the selectors
    able: int = 0  # could give the capacity asked for, were they idle
    tolerated: int = 0  # have no taint in the way, and need no feature that the node lacks
    free: int = 0
    count: int = 0  # how many the subrequest needs
    charges: Mapping[int, Vector] = {}
    error: Cause | None = None  # that ends the pod's attempt, on a device that was considered


def eligible(
    subrequest: Subrequest, device_view: DeviceView, usage: DeviceUsage, budget: Budget
) -> Eligible:
    """Return which of a node's devices could serve a subrequest, and which are free."""
    cost = selection.facts_of(subrequest.selectors).cost
    selecting = len(device_view.by_traits) * cost // _COST_PER_STEP if cost > selection.CHEAP else 0
    budget.spend(4 + selecting)
    matching = _matching(subrequest.selectors, device_view, 0)
    if isinstance(matching, str) and subrequest.count and not subrequest.admin:
        matching = _matching(subrequest.selectors, device_view, usage.busy)
    if isinstance(matching, str):
        return Eligible(error=cause("selector-fails", error=str(matching)))
    able, charges, bad = capable(subrequest.capacity, device_view)
    considered = matching if subrequest.admin or not subrequest.count else matching & ~usage.busy
    if error := _first_error(bad.items(), considered):
        return Eligible(error=words(error))
    able &= matching & subrequest.only
    tolerated = able & ~device_view.undeclared
    for device in bits(tolerated & device_view.tainted):
        if taints.untolerated(device_view.taints[device], subrequest.tolerations):
            tolerated ^= 1 << device

    roomy = able
    for device in bits(able & usage.shared):
        if not all(map(le, charges[device], usage.left[device_view.own[device] or 0])):
            roomy ^= 1 << device
    free = tolerated & roomy
    if not subrequest.admin:
        free &= ~usage.busy
        if free & device_view.drawing:
            free &= ~_overdrawn(device_view, usage)
    for sources, found in device_view.derived.items() if subrequest.derived else ():
        for expression, errors in zip(sources.expressions, found.errors, strict=True):
            is_its_own = (sources.attribute, expression) in subrequest.derived
            if is_its_own and (error := _first_error(errors, free)):
                why = cause("derived-attribute-fails", attribute=sources.attribute, error=error)
                return Eligible(error=why)
    return Eligible(
        matching, able, tolerated, free, subrequest.count or max(1, able.bit_count()), charges
    )


class Capable(NamedTuple):
    """How a node's devices would meet a request for capacity, were they idle."""

    devices: int  # that could give the amounts
    charges: dict[int, Vector]  # what that takes of each shareable one
    errors: dict[str, int]  # each with the devices on which it arises


@lru_cache(maxsize=4096)
def capable(asked: Amounts, device_view: DeviceView) -> Capable:
    """Judge every device by its capacities alone."""
    able, charges, errors = 0, {}, dict[str, int]()
    for traits, devices in device_view.by_traits.items():
        try:
            charge = charge_of(asked, traits)
        except BadCapacity as error:
            errors[str(error)] = errors.get(str(error), 0) | devices
            continue
        if charge is not None:
            able |= devices
            charges.update(dict.fromkeys(bits(devices & device_view.shareable), charge))
    return Capable(able, charges, errors)


def charge_of(capacity: Amounts, traits: Traits) -> Vector | None:
    """Return what a request takes of each capacity, if it can be met. Raises `BadCapacity`."""
    asked = dict(capacity)
    if not asked.keys() <= {each.written for each in traits.capacity}:
        return None
    amounts = [each.charge(asked.get(each.written)) for each in traits.capacity]
    return None if None in amounts else tuple(amount or 0 for amount in amounts)


def _first_error(errors: Iterable[tuple[str, int]], devices: int) -> str:
    return next((error for error, failing in errors if failing & devices), "")


@lru_cache(maxsize=16384)
def _matching(selectors: selection.Selectors, device_view: DeviceView, skipped: int) -> int | str:
    matching = 0
    for traits, devices in device_view.by_traits.items():
        verdict = selection.verdict(selectors, traits) if devices & ~skipped else False
        if isinstance(verdict, str):
            return verdict
        if verdict:
            matching |= devices
    return matching


@lru_cache(maxsize=1024)
def _overdrawn(device_view: DeviceView, usage: DeviceUsage) -> int:
    sets = (unaffordable(device_view, stock, usage.left[stock]) for stock in device_view.drawers)
    return union(sets) & ~usage.shared
