"""Keeps one copy of values that are equal, to save memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Interner:
    """Answers a value with the first equal one that it saw. The values must never change.

    It remembers about `most` of them, and forgets first those that were not asked for longest.
    """

    def __init__(self, most: int) -> None:
        # An attribute and not a method, so that finding a known value runs no Python code.
        self.intern = cast("Callable[[T], T]", lru_cache(most, typed=True)(lambda value: value))
        self._slot: Callable[[Any], list[Any]] = lru_cache(most)(lambda key: [])

    def intern_by(self, key: object, value: T) -> T:
        """Return the first value that came with this key, for values that cannot be hashed."""
        slot: list[T] = self._slot(key)
        if not slot:
            slot.append(value)
        return slot[0]
