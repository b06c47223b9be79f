"""The pods and gangs whose turns are due, in the order in which they get them."""

from heapq import heappop, heappush
from typing import NamedTuple

from moorage_ledger.scheduling.precedence import Position
from moorage_ledger.scheduling.queue_order import QueueOrder
from moorage_schemas.meta import Key


class Call(NamedTuple):
    """Why a turn is due."""

    cause: str  # the id of the command that led to it
    is_for_room: bool = False  # and for nothing else, so it lapses if others take that room
    is_thorough: bool = False  # it is to search the whole fleet for victims


class DueTurns:
    """A heap for each queue. One whose turn has been cancelled is dropped when it comes up."""

    def __init__(self, order: QueueOrder) -> None:
        self._order = order
        self._heaps: dict[str, list[Position]] = {}
        self.calls: dict[Key, Call] = {}

    def add(self, position: Position, call: Call) -> None:
        """Make a turn due that is not."""
        self.calls[position.key] = call
        heappush(self._heaps.setdefault(position.account, []), position)

    def renew(self, key: Key, call: Call) -> bool:
        """Add a reason to a turn that is due already. Tell whether there is one."""
        if (known := self.calls.get(key)) is None:
            return False
        is_for_room = known.is_for_room and call.is_for_room
        self.calls[key] = Call(known.cause, is_for_room, known.is_thorough or call.is_thorough)
        return True

    def first(self) -> Position | None:
        """Return whose turn is next."""
        while self._heaps:
            position = self._order.first(self._heaps)
            if position.key in self.calls:
                return position
            self._drop(position)
        return None

    def take(self, first: Position) -> Call:
        """Take out what `first` has returned."""
        self._drop(first)
        return self.calls.pop(first.key)

    def _drop(self, first: Position) -> None:
        heappop(self._heaps[first.account])
        if not self._heaps[first.account]:
            del self._heaps[first.account]
