"""Lets any number of readers learn what changed since they last looked."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Journal(Generic[T]):
    """Keeps only each item's latest change, so it is as large as the set of items."""

    def __init__(self) -> None:
        self.tick = 0
        self._ticks: dict[T, int] = {}

    def __len__(self) -> int:
        return len(self._ticks)

    def touch(self, item: T) -> None:
        self.tick += 1
        self._ticks.pop(item, None)
        self._ticks[item] = self.tick

    def forget(self, item: T) -> None:
        self._ticks.pop(item, None)

    def since(self, tick: int) -> list[T]:
        changed = []
        for item, touched in reversed(self._ticks.items()):
            if touched <= tick:
                break
            changed.append(item)
        return changed
