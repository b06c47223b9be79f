"""Derived attributes: values that a request's own CEL gives devices, for its claim's constraints.

The requests under one constraint may each get the attribute from a different source: an expression,
or the device itself. So one device can have different values for different requests.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from moorage_solver.devices import Published, Traits, Value
from moorage_solver.masks import bits, by_key

PUBLISHED = ""  # the source that is no expression: the device's own attribute


class Sources(NamedTuple):
    """An attribute, and all the ways in which the requests under one constraint come by it."""

    attribute: str
    expressions: tuple[str, ...]


class DerivedValues(NamedTuple):
    """What `Sources` gives on one node. Each field has an entry for each expression."""

    values: tuple[tuple[int, ...], ...]  # the devices with each value, in one order for all
    errors: tuple[tuple[tuple[str, int], ...], ...]  # each with the devices on which it arises


def derive(sources: Sources, devices: Sequence[Published]) -> DerivedValues:
    """Evaluate every source on every device."""
    outcomes = [
        [_outcome(sources.attribute, expression, device) for device in devices]
        for expression in sources.expressions
    ]
    by_value = [by_key(() if isinstance(o, str) else o for o in own) for own in outcomes]
    by_error = [by_key([o] if isinstance(o, str) else () for o in own) for own in outcomes]
    # The values themselves are left out: every node's UUIDs differ, but they group devices alike.
    values = dict.fromkeys(value for own in by_value for value in own)
    return DerivedValues(
        tuple(tuple(own.get(value, 0) for value in values) for own in by_value),
        tuple(tuple(own.items()) for own in by_error),
    )


def merged(by_request: Iterable[tuple[int, Sequence[int]]], *, distinct: bool) -> tuple[int, ...]:
    """Give each device one set of values, from each request's candidates and values.

    Where requests disagree about a device, the result allows all that any of them would: it has
    every such value if values must match, and only those agreed on if they must be distinct.
    """
    given: dict[int, int] = {}
    withheld: dict[int, int] = {}
    valued = 0
    for candidates, values in by_request:
        for index, devices in enumerate(values):
            given[index] = given.get(index, 0) | devices & candidates
            withheld[index] = withheld.get(index, 0) | ~devices & candidates
            valued |= devices & candidates
    masks = []
    for index, devices in given.items():
        masks.append(devices & ~withheld[index] if distinct else devices)
        valued &= ~masks[-1]
    masks += (1 << device for device in bits(valued))  # it conflicts with no other for certain
    return tuple(dict.fromkeys(filter(None, masks)))


@lru_cache(maxsize=4096)
def reads_of(expression: str) -> frozenset[str] | None:
    """Return the attributes that a source reads, less their domains. None is all of them."""
    if expression == PUBLISHED:
        return frozenset()
    from moorage_solver.selectors import cel

    try:
        return cel.derivation(expression).reads
    except cel.SelectorError:
        return frozenset()  # it fails on any device, and that is when it is reported


def _outcome(attribute: str, expression: str, device: Published) -> tuple[Value, ...] | str:
    if expression == PUBLISHED:
        return device.values(attribute)
    return _evaluated(expression, device.traits(reads_of(expression)))


@lru_cache(maxsize=65536)
def _evaluated(expression: str, device: Traits) -> tuple[Value, ...] | str:
    from moorage_solver.selectors import cel

    try:
        return cel.derivation(expression).values(device)
    except cel.SelectorError as error:
        return str(error)
