"""Looks over all queues, a second after any change.

What one queue's pods do can move every queue's share, and no pod is told of that at once. So this
finds the waiting pods that may now evict, or wait for another cause, and the statuses to rewrite.
"""

from collections import deque
from collections.abc import Iterable

from moorage_ledger.scheduling import shares
from moorage_ledger.scheduling.precedence import Position
from moorage_ledger.state.draft import Wait
from moorage_ledger.state.state import State
from moorage_schemas.meta import Key

_PAUSE = 1000  # milliseconds
_MOST_STATUSES = 32  # in one review
_SEARCHED_PODS = 4096  # about how many placed pods the searches of one review may look at


class Review:
    """Says when the next review is due, and what it finds. It is only advice."""

    def __init__(self, state: State) -> None:
        self._state, self._books = state, state.fleet.queues
        self.due: int | None = None
        self._version = 0
        self._statuses: deque[Key] = deque()
        self._searchers: deque[Key] = deque()
        self._hopeful: set[Key] = set()  # at the last review
        self._credit = 0  # pods that searches may look at
        self._statuses_of = 0  # the version of the books at which that round began

    def watch(self, now: int) -> None:
        """Set the time of the next review, if there is a reason for one."""
        books = self._books
        is_unfinished = self._statuses or self._searchers
        is_behind = min(self._version, self._statuses_of) != books.version
        if self.due is None and (is_unfinished or is_behind):
            self.due = now + _PAUSE

    def run(self, heads: Iterable[tuple[Position, Wait]]) -> tuple[list[Key], list[Key]]:
        """Return what is worth a look, and who should search for victims.

        `heads` are the first of each queue in each line.
        """
        books, due = self._books, list[Key]()
        if self._version != books.version:
            due, hopeful = self._sort_out(heads) if books else ([], [])
            self._line_up(hopeful)
        self.due, self._version = None, books.version
        if not self._statuses and self._statuses_of != books.version:
            self._statuses.extend(Key("Queue", "", name) for name in sorted(books.queues))
            self._statuses_of = books.version
        cost = 1 + len(self._state.fleet.placed_pods.pods)
        searches, self._credit = divmod(self._credit + _SEARCHED_PODS, cost)
        return due + _taken(self._statuses, _MOST_STATUSES), _taken(self._searchers, searches)

    def _sort_out(self, heads: Iterable[tuple[Position, Wait]]) -> tuple[list[Key], list[Key]]:
        """Return those that have crossed their share either way, and those that may evict."""
        books, crossed, hopeful = self._books, [], []
        lowest = min(self._state.fleet.placed_pods.priorities, default=None)
        for position, wait in heads:
            if wait.share is None or wait.share.account not in books.tree.accounts:
                continue
            is_within_share = shares.is_within_share(books.tree, wait.share)
            if is_within_share != wait.share.is_within_share:
                crossed.append(position.key)
            if is_within_share or (lowest is not None and lowest < position.priority):
                hopeful.append(position.key)
        return crossed, hopeful

    def _line_up(self, hopeful: list[Key]) -> None:
        """Order the pods that are to search for victims: new ones first, searched ones last."""
        before, self._hopeful = self._hopeful, set(hopeful)
        new = [key for key in hopeful if key not in before]
        waiting = [key for key in self._searchers if key in self._hopeful]
        self._searchers = deque(dict.fromkeys([*new, *waiting, *hopeful]))


def _taken(keys: deque[Key], most: int) -> list[Key]:
    return [keys.popleft() for _ in range(min(most, len(keys)))]
