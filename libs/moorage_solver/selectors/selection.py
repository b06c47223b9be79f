"""Selectors run once for each distinct device. The CEL library is loaded on first need."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from moorage_schemas.resource import DeviceSelector
from moorage_solver.devices import Published, Traits

Selectors = tuple[str, ...]  # CEL expressions, all of which a device must pass
CHEAP = 1000  # a cost up to which running them is not worth counting


class SelectorFacts(NamedTuple):
    """What it takes to run some selectors."""

    reads: frozenset[str] | None  # attributes, less their domains; None: all
    cost: int
    mentions: tuple[tuple[str, str], ...]


@lru_cache(maxsize=4096)
def facts_of(selectors: Selectors) -> SelectorFacts:
    compiled = []
    for expression in selectors:
        from moorage_solver.selectors import cel

        try:
            compiled.append(cel.selector(expression))
        except cel.SelectorError:
            continue  # it fails on any device, and that is when it is reported
    return SelectorFacts(
        joint_reads(each.reads for each in compiled),
        sum(each.cost for each in compiled),
        tuple(mention for each in compiled for mention in each.mentions),
    )


def joint_reads(reads: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    whole: frozenset[str] = frozenset()
    for each in reads:
        if each is None:
            return None
        whole |= each
    return whole


@lru_cache(maxsize=65536)
def verdict(selectors: Selectors, device: Traits) -> bool | str:
    """Whether the device passes, or the error."""
    if not selectors:
        return True
    from moorage_solver.selectors import cel

    try:
        return all(cel.selector(expression).matches(device) for expression in selectors)
    except cel.SelectorError as error:
        return str(error)


def passes(selectors: Selectors, device: Published) -> bool:
    """For those who only count or match devices: to them an error is a no."""
    return verdict(selectors, device.traits(facts_of(selectors).reads)) is True


def expressions(selectors: Iterable[DeviceSelector]) -> Selectors:
    return tuple(selector.cel.expression for selector in selectors if selector.cel)
