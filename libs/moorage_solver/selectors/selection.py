"""Selectors run once for each distinct device. The CEL library is loaded on first need."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from moorage_schemas.resource import DeviceSelector
from moorage_solver.devices import Published, Traits

Selectors = tuple[str, ...]  # CEL expressions, all of which a device must pass
CHEAP = 1000  # a cost up to which running them is not worth counting


class SelectorFacts(NamedTuple):
    """What some selectors read of a device, and what it costs to run them."""

    reads: frozenset[str] | None  # attributes, less their domains; None: all
    cost: int
    mentions: tuple[tuple[str, str], ...]
    required: tuple[tuple[str, frozenset[str]], ...]  # attributes that must be one of some strings


@lru_cache(maxsize=4096)
def facts_of(selectors: Selectors) -> SelectorFacts:
    """Return what the selectors read and cost. One that does not compile adds nothing."""
    compiled = []
    for expression in selectors:
        from moorage_solver.selectors import cel

        try:
            compiled.append(cel.selector(expression))
        except cel.SelectorError:
            continue  # it fails on any device, and that is when it is reported
    return SelectorFacts(
        joint_reads(selector.reads for selector in compiled),
        sum(selector.cost for selector in compiled),
        tuple(mention for selector in compiled for mention in selector.mentions),
        tuple(entry for selector in compiled for entry in selector.required.items()),
    )


def joint_reads(reads: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    """Return the union of sets of attributes, where None stands for all attributes."""
    whole: frozenset[str] = frozenset()
    for names in reads:
        if names is None:
            return None
        whole |= names
    return whole


@lru_cache(maxsize=65536)
def verdict(selectors: Selectors, device: Traits) -> bool | str:
    """Return whether the device passes all selectors, or the text of the error."""
    if not selectors:
        return True
    from moorage_solver.selectors import cel

    try:
        return all(cel.selector(expression).matches(device) for expression in selectors)
    except cel.SelectorError as error:
        return str(error)


def passes(selectors: Selectors, device: Published) -> bool:
    """Tell whether the device passes all selectors. An error counts as a no."""
    return verdict(selectors, device.traits(facts_of(selectors).reads)) is True


def expressions(selectors: Iterable[DeviceSelector]) -> Selectors:
    """Return the CEL expressions of a class's or a request's selectors."""
    return tuple(selector.cel.expression for selector in selectors if selector.cel)
