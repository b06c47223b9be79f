"""Which queue has the next turn: the one that is furthest below its share."""

from collections.abc import Mapping, Sequence

from moorage_ledger.scheduling.precedence import Position
from moorage_ledger.state.state import State
from moorage_solver.queues.amounts import foremost
from moorage_solver.queues.tree import PODS, Account, Tree

# Up to so many accounts are all ranked anew after any change. Of more, one whose own pods have not
# changed keeps its rank until `forget`, which comes within a second.
_FEW = 16
_WHOLE_SHARE = 2**20
_NO_SHARE = 2**80


class QueueOrder:
    """Ranks the accounts as they are asked about. It is only advice: no decision reads it."""

    def __init__(self, state: State) -> None:
        self._books = state.fleet.queues
        self._ranks: dict[str, int] = {}
        self._version = self._tick = 0

    def first(self, waiting: Mapping[str, Sequence[Position]]) -> Position:
        """Return the next among the firsts of some accounts. Of equals it is the oldest."""
        if len(waiting) == 1 or not self._books:
            return min(each[0] for each in waiting.values())
        ranks = self._caught_up(waiting)
        lowest = min(map(ranks.__getitem__, waiting))
        firsts = [each[0] for name, each in waiting.items() if ranks[name] == lowest]
        return min(firsts, key=lambda each: (each.order[1], each.key))

    def forget(self) -> None:
        """Rank all accounts anew when they are next asked about."""
        self._ranks.clear()

    def _caught_up(self, names: Mapping[str, object]) -> dict[str, int]:
        books, tree, ranks = self._books, self._books.tree, self._ranks
        if self._version != books.version:
            changed = books.changed.since(self._tick)
            if changed is None or len(tree.leaves) <= _FEW:
                ranks.clear()
            for name in changed or ():
                ranks.pop(name, None)
            self._version, self._tick = books.version, books.changed.tick
        for name in names.keys() - ranks.keys():
            ranks[name] = _rank(tree, tree.accounts[name]) if name in tree.accounts else 0
        return ranks


def _rank(tree: Tree, account: Account) -> int:
    """Return the largest part of a share that it has, among the scarce things that it waits for."""
    wanted = foremost(name for name, amount in account.waiting.items() if amount and name != PODS)
    rank = 0
    for resource in set(filter(tree.is_scarce, wanted)) or wanted:
        used = account.held[resource] + account.promised[resource]
        share = tree.share(account, resource)
        rank = max(rank, used * _WHOLE_SHARE // share if share else _NO_SHARE + used)
    return rank
