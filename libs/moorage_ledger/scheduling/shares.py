"""Whether a waiting pod or gang is within its queue's share, and what it is told if it is not."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from moorage_ledger.state.draft import ShareWait
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import as_placed
from moorage_solver.gangs.members import Member, Placements
from moorage_solver.placer.completion import allocated
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import priority_of
from moorage_solver.queues.amounts import Tally, asked_by, foremost, readable
from moorage_solver.queues.tree import Account, Standing, Tree

# Causes that would go away if other queues' pods did.
_FOR_ROOM = (
    Category.DEVICES_BUSY,
    Category.RESOURCES,
    Category.ALIGNMENT,
    Category.CONSTRAINT,
    Category.HELD,
    Category.GANG,
)


class Entitlement:
    """How some amounts stand to the share of a queue that asks for them."""

    def __init__(self, tree: Tree, account: Account, asked: Tally, promised: Tally) -> None:
        """`promised` is what the queue's books have down for this very request already."""
        self.tree, self.account, self.asked, self._promised = tree, account, asked, promised
        self.lacking = {
            resource for resource, amount in asked.items() if tree.lacks(resource, amount)
        }
        self.owed = {
            resource
            for resource in asked
            if self.with_it(account, resource) <= tree.shares(account, resource)[0]
        }
        main = foremost(asked)
        self.decisive = main & self.lacking or main

    @property
    def is_within_share(self) -> bool:
        """Whether the queue would still be within its share, and so may take room back."""
        return bool(self.decisive) and self.decisive <= self.owed

    def is_guaranteed(self, account: Account, resources: set[str]) -> bool:
        """Tell whether the queue, or one above it, would still be within its guarantee."""
        return bool(resources) and all(
            self.with_it(account, resource) <= self.tree.assured(account, resource)
            for resource in resources
        )

    def with_it(self, account: Account, resource: str) -> int:
        """Return what the queue, or one above it, would have once this request is met."""
        others = account.promised[resource] - self._promised[resource]
        return account.held[resource] + others + self.asked[resource]


class Request(Entitlement):
    """What a pod, or the members that a gang needs, ask of their queue."""

    def __init__(self, state: State, members: Sequence[Member], needed: int = 1) -> None:
        self._state, self.members, self._needed = state, members, needed
        books, first = state.fleet.queues, members[:needed]
        account = books.account_of(first[0].pod)
        promised = books.charged_for((each.key for each in members), Standing.PROMISED)
        super().__init__(books.tree, account, _asked(state, account, first, promised), promised)
        self.priority = account.capped(min(priority_of(each.pod) for each in members))

    def covers(self, placements: Placements) -> bool:
        """Tell whether it is within the share with what these placements really take."""
        measurer, taken = self._state.fleet.queues.measurer, Tally()
        members, seen = {each.key: each for each in self.members}, set[object]()
        for key, placement in islice(placements.items(), self._needed):
            taken += measurer.of_pod(as_placed(members[key].pod, placement))
            claims = [claim for name, claim in members[key].claims.items() if name not in seen]
            seen.update(members[key].claims)
            for each in allocated(claims, placement):
                taken += measurer.of_allocation(*each)
        return all(
            self.with_it(self.account, resource) - self.asked[resource] + taken[resource]
            <= self.tree.shares(self.account, resource)[0]
            for resource in self.decisive
        )

    @property
    def fits_in_share(self) -> bool:
        """Whether the share would hold it alone. A queue that has nothing may run one job."""
        shares = {resource: self.tree.share(self.account, resource) for resource in self.decisive}
        return all(
            self.asked[resource] <= share or (share and not self.account.held[resource])
            for resource, share in shares.items()
        )

    def told(self, why: Unplaced) -> Unplaced:
        """Say of a pod that finds no room whether it waits for its share or for hardware."""
        if why.category not in _FOR_ROOM:
            return why
        if resource := self.blamed():
            account, share = self.account, self.tree.shares(self.account, resource)[0]
            numbers = cause(
                "share-use",
                asked=readable(resource, self.asked[resource]),
                used=readable(resource, self.with_it(account, resource) - self.asked[resource]),
                share=readable(resource, share),
            )
            waits = self.gist(why.cause).with_details(numbers, why.cause)
            return replace(why, cause=waits, category=Category.SHARE.value)
        is_owed = self.is_within_share and any(
            self.tree.is_scarce(resource)
            and self.tree.root.used(resource) > self.account.used(resource)
            for resource in self.asked
        )
        note = cause(
            "share-not-back" if is_owed else "waits-for-hardware", queue=named(self.account)
        )
        return replace(why, cause=why.cause.with_details(note))

    def gist(self, why: Cause) -> Cause:
        """Return what `told` would make of a lack of room, without the details."""
        resource = self.blamed()
        return (
            cause("waits-for-share", queue=named(self.account), what=resource) if resource else why
        )

    def blamed(self) -> str | None:
        """Return the resource of which the queue has had its share, while others hold the rest.

        A request within a guarantee that the fleet is too small for waits for hardware.
        """
        account, tree = self.account, self.tree
        for resource in sorted(self.decisive - self.owed):
            is_shared = tree.root.used(resource) > account.used(resource)
            is_due = self.with_it(account, resource) <= account.guarantee(resource)
            supply = tree.supply(resource)
            if is_shared and not is_due and supply and self.asked[resource] <= supply:
                return resource
        return None

    def as_wait(self, *, is_holding: bool = False) -> ShareWait:
        """Return what the agenda needs to notice when this request stands differently."""
        asked = tuple(sorted(self.asked.items()))
        return ShareWait(self.account.name, asked, self.is_within_share, is_holding)


def request_of(state: State, members: Sequence[Member], needed: int = 1) -> Request | None:
    """Return what some pods ask of their queue, or None in a cell that has no queues."""
    return Request(state, members, needed) if state.fleet.queues and members else None


def is_within_share(tree: Tree, wait: ShareWait) -> bool:
    """Tell whether a request that waits is within its queue's share by now."""
    asked = Tally(dict(wait.asked))
    promised = asked if wait.is_holding else Tally()
    return Entitlement(tree, tree.accounts[wait.account], asked, promised).is_within_share


def named(account: Account) -> Cause:
    """Name a queue in a sentence."""
    return cause("queue", name=account.queue) if account.queue else cause("no-queue")


def _asked(
    state: State, account: Account, members: Sequence[Member], promised: Mapping[str, int]
) -> Tally:
    """Return what the members ask for. Of alternatives, the first within the share counts."""
    books, asked = state.fleet.queues, Tally()
    for member in members:
        asked.update(books.measurer.of_pod(member.pod))
    claims = {key: claim for member in members for key, claim in member.claims.items()}

    def has_room(more: Tally) -> bool:
        for resource, amount in more.items():
            others = account.held[resource] + account.promised[resource] - promised[resource]
            if others + asked[resource] + amount > books.tree.shares(account, resource)[0]:
                return False
        return True

    for claim in (each for each in claims.values() if not each.status.allocation):
        for request in claim.spec.devices.requests:
            if ways := [asked_by(each) for each in request.alternatives.values()]:
                fitting = (each for each in ways if len(ways) == 1 or has_room(each))
                asked.update(next(fitting, ways[0]))
    return asked
