"""A set of a node's devices is an integer with a bit for each."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def bits(mask: int) -> Iterator[int]:
    """Yield the index of each device in a mask, the lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def union(masks: Iterable[int]) -> int:
    """Return the devices that are in any of the masks."""
    whole = 0
    for mask in masks:
        whole |= mask
    return whole


def mask_of(flags: Iterable[object]) -> int:
    """Return the mask that has a bit for each flag that is true."""
    return sum(1 << index for index, flag in enumerate(flags) if flag)


def by_key(keys: Iterable[Iterable[K]]) -> dict[K, int]:
    """Turn each device's keys into each key's devices, in order of first appearance."""
    masks: dict[K, int] = {}
    for index, own in enumerate(keys):
        for key in own:
            masks[key] = masks.get(key, 0) | 1 << index
    return masks


def merged(masks: Iterable[int]) -> list[int]:
    """Return the masks, with all that overlap joined into one."""
    parts: list[int] = []
    seen = 0
    for mask in filter(None, masks):
        if mask & seen:
            mask |= union(part for part in parts if part & mask)
            parts = [part for part in parts if not part & mask]
        parts.append(mask)
        seen |= mask
    return parts


def first(mask: int, count: int, tiers: Iterable[int]) -> int:
    """Return up to `count` devices of the mask, taken from the earliest tiers."""
    taken = 0
    for tier in tiers:
        rest = mask & tier
        while rest and count:
            lowest = rest & -rest
            taken |= lowest
            rest ^= lowest
            count -= 1
        if not count:
            break
    return taken
