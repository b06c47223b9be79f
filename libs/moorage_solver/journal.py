"""Lets any number of readers learn what changed since they last looked."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_SPARE = 256


class Journal(Generic[T]):
    """Records which items have changed. A reader remembers `tick`, and later asks `since`.

    It keeps each item's latest change, and about as many items that are gone as are live.
    """

    def __init__(self) -> None:
        self.tick = 0
        self._ticks: dict[T, int] = {}
        self._gone: OrderedDict[T, None] = OrderedDict()
        self._forgotten = 0  # the tick of the last change that was dropped

    def __len__(self) -> int:
        return len(self._ticks)

    def touch(self, item: T) -> None:
        """Note that an item is new or has changed."""
        self.tick += 1
        self._ticks.pop(item, None)
        self._ticks[item] = self.tick
        if self._gone:
            self._gone.pop(item, None)

    def retire(self, item: T) -> None:
        """Note that an item is gone, so that it can be forgotten in time."""
        self.touch(item)
        self._gone[item] = None
        while 2 * len(self._gone) > len(self._ticks) + _SPARE:
            self._forgotten = self._ticks.pop(self._gone.popitem(last=False)[0])

    def since(self, tick: int) -> list[T] | None:
        """Return the items that have changed after a tick, the latest first.

        None means that the reader has been away too long, and must look at everything.
        """
        if tick < self._forgotten:
            return None
        changed = []
        for item, touched in reversed(self._ticks.items()):
            if touched <= tick:
                break
            changed.append(item)
        return changed
