"""Which pods a queue that is below its share may take back from those that have borrowed.

Each borrower keeps its own share, and so does each queue above it that is not also above the
taker. Only to meet a guarantee, and if nothing else would do, may the last victim of a borrower
take it below its share, and only one that is too large to come back within that share. So a victim
that is made anew never has a right to evict in its turn.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from moorage_ledger.scheduling import candidates
from moorage_ledger.scheduling.candidates import Rank
from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_ledger.scheduling.shares import Request
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.effort import VACATING
from moorage_solver.fleet.evictable import Candidates, Takings
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.pods.deadlines import placed_at
from moorage_solver.pods.standing import priority_of
from moorage_solver.queues.amounts import Tally, foremost
from moorage_solver.queues.tree import Account, Standing

_WHOLE = 2**32
_AT_A_GLANCE = 64  # pods, for each that needs room
SYSTEM = "kube-system"  # a namespace whose pods belong to no team


class _Stake(NamedTuple):
    """What the eviction of one unit means for its queue."""

    accounts: tuple[Account, ...]  # its own, and those above it that are not above the taker
    charges: dict[Key, Tally]  # of its pods and claims
    least: Tally  # with which it could start again
    resources: set[str]  # in which those accounts must keep their shares
    guarded: set[str]  # in which they must keep only their guarantees
    is_for_guarantee: bool


class Reclaim:
    """The borrowers from which one request may take, until the state changes."""

    def __init__(self, state: State, request: Request, time: int) -> None:
        self._state, self._request, self._time = state, request, time
        self._books, self._tree = state.fleet.queues, request.tree
        self._stakes: dict[Key, _Stake] = {}
        self._kept: dict[tuple[Account, str], int] = {}
        self._borrowers = {each: place for place, each in enumerate(self._above_their_shares())}
        self.ripens_at: int | None = None  # when the first pod that is too young may be taken

    def offers(self, members: int, *, is_thorough: bool) -> Iterator[Candidates]:
        """Yield the pods to search among: from the queue furthest above its share first."""
        request = self._request
        has_guarantee = bool(self._borrowers) and any(
            request.is_guaranteed(account, {resource})
            for account in request.account.path
            for resource in request.owed
        )
        for is_last_resort in (False, True) if has_guarantee else (False,):
            takings = partial(_Takings, self, is_last_resort=is_last_resort)
            rank = partial(self._rank, takings, {})
            pods = islice(self._pods(), None if is_thorough else _AT_A_GLANCE * members)
            yield from candidates.widening(self._state.fleet, pods, rank, members, takings)

    def stake(self, unit: EvictionUnit) -> _Stake:
        """Return what a unit holds, and which shares its eviction touches."""
        if unit.key not in self._stakes:
            request, account = self._request, self._books.account_of(next(iter(unit.pods.values())))
            charges = self._books.charges_of(unit.pods, Standing.HELD)
            held = sum(charges.values(), Tally())
            accounts = tuple(each for each in account.path if each not in request.account.path)
            own_side = [each for each in request.account.path if each not in account.path]
            resources = self._at_stake(account, held)
            self._stakes[unit.key] = _Stake(
                accounts,
                charges,
                self._least(unit, held),
                resources,
                foremost(held) - resources if resources.isdisjoint(foremost(held)) else set(),
                bool(own_side) and request.is_guaranteed(own_side[-1], resources),
            )
        return self._stakes[unit.key]

    def _at_stake(self, account: Account, held: Tally) -> set[str]:
        """Return what a unit would be taken for.

        A long backlog makes CPU look scarce where it is not, so pods with devices are taken for
        that only if the fleet really lacks it, or it is guaranteed.
        """
        request, main = self._request, foremost(held)
        borrowed, urgent = set[str](), set[str]()
        for resource in request.owed:
            if held[resource] and self.spare(account, resource) > 0:
                borrowed.add(resource)
                is_lacking = resource in request.lacking
                if is_lacking or request.is_guaranteed(request.account, {resource}):
                    urgent.add(resource)
        return main & request.lacking or main & borrowed or urgent

    def _least(self, unit: EvictionUnit, held: Tally) -> Tally:
        pods = len(unit.pods)
        needed = GangTerms(self._state, unit.key).minimum if unit.key in self._state.gangs else 0
        least = min(needed or pods, pods)
        return Tally({resource: amount * least // pods for resource, amount in held.items()})

    def above_guarantee(self, account: Account, resource: str) -> int:
        """Return how far an account is above its guarantee."""
        return account.held[resource] - self._tree.assured(account, resource)

    def spare(self, account: Account, resource: str) -> int:
        """Return how far an account is above its share."""
        if (account, resource) not in self._kept:
            self._kept[account, resource] = self._tree.shares(account, resource)[1]
        return account.held[resource] - self._kept[account, resource]

    def _above_their_shares(self) -> list[Account]:
        """Return the borrowers, by the largest part of its holdings that each has borrowed."""
        excess: dict[Account, int] = {}
        for resource in self._request.owed:
            for account, spare in self._tree.borrowers(resource):
                part = spare * _WHOLE // account.held[resource]
                excess[account] = max(part, excess.get(account, 0))
        return sorted(excess, key=lambda each: (-excess[each], each.name))

    def _pods(self) -> Iterator[tuple[Key, Pod]]:
        for account in self._borrowers:
            pods = self._books.running(account)
            yield from candidates.cheapest_first(pods, partial(_priority, account))

    def _rank(
        self, takings: "partial[_Takings]", known: dict[Key, bool], key: Key, pod: Pod
    ) -> Rank | None:
        account = self._books.account_of(pod)
        is_exempt = key.namespace == SYSTEM or pod.metadata.deletion_timestamp
        if is_exempt or account not in self._borrowers or not self._state.effort.spend(VACATING):
            return None
        [unit] = self._state.fleet.placed_pods.units([(key, pod)])
        if unit.is_daemon and not unit.devices:  # it would come back to the same node
            return None
        if unit.key not in known:
            (alone := takings()).add(unit, 1)
            resources = self.stake(unit).resources
            is_borrowed = bool(resources) and resources <= self._request.owed
            known[unit.key] = is_borrowed and not alone.overdraws(unit)
        if not known[unit.key]:
            return None
        if account.min_run_seconds:
            # A second is added, since the time of its placement is rounded down.
            ripe = placed_at(pod) + 1000 * (account.min_run_seconds + 1)
            if ripe > self._time:
                self.ripens_at = min(ripe, self.ripens_at or ripe)
                return None
        return self._borrowers[account], _priority(account, pod)


class _Takings(Takings):
    """Counts what some victims take of each queue."""

    def __init__(self, reclaim: Reclaim, *, is_last_resort: bool) -> None:
        self._reclaim, self._is_last_resort = reclaim, is_last_resort
        self._taken: Counter[tuple[Account, str]] = Counter()
        self._sizes: dict[tuple[Account, str], Counter[int]] = defaultdict(Counter)
        self._takers: Counter[tuple[Account, Key]] = Counter()  # a shared claim counts once

    def add(self, unit: EvictionUnit, sign: int) -> None:
        stake = self._reclaim.stake(unit)
        for account in stake.accounts:
            for key, amounts in stake.charges.items():
                self._takers[account, key] += sign
                is_first_or_last = self._takers[account, key] == (1 if sign > 0 else 0)
                if is_first_or_last:
                    for resource, amount in amounts.items():
                        self._taken[account, resource] += sign * amount
            for resource, amount in stake.least.items():
                self._sizes[account, resource][amount] += sign

    def overdraws(self, unit: EvictionUnit) -> bool:
        reclaim, stake = self._reclaim, self._reclaim.stake(unit)
        may_dip = self._is_last_resort and stake.is_for_guarantee
        for account in stake.accounts:
            for resource in stake.guarded:
                if self._taken[account, resource] > reclaim.above_guarantee(account, resource):
                    return True
            for resource in stake.resources:
                over = self._taken[account, resource] - reclaim.spare(account, resource)
                if over > 0 and not (may_dip and over < max(+self._sizes[account, resource])):
                    return True
        return False


def _priority(account: Account, pod: Pod) -> int:
    return account.capped(priority_of(pod))
