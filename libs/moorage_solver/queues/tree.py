"""The accounts of the queues, and the share of each resource that each is due.

A parent's share is divided among its children. Each first gets its guarantee, as far as it wants
it, and in proportion if there is too little. What is left goes by weight.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto

from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.queues import MAX_DEPTH, MEMORY, Queue, QueueSpec
from moorage_schemas.quota import resource_of
from moorage_solver.queues.amounts import Tally, is_device
from moorage_solver.queues.division import Division

NO_QUEUE = ""
PODS = "pods"  # counted like a resource, and not shared
_OWN = "/own"  # ends the name of the account of a parent's own pods
_PRECISION = 2**128  # of a weight that past use has lowered


class Standing(Enum):
    """What an amount is to its queue."""

    HELD = auto()
    LEAVING = auto()  # held by a pod that is being deleted
    WAITING = auto()
    PROMISED = auto()  # to a waiting pod for which a node is held
    HOPELESS = auto()  # asked for by a pod that no room would help, so it earns no share
    SUPPOSED = auto()  # by an overlay. Only limits see it


class _Split:
    """One resource among the children of one account."""

    def __init__(self) -> None:
        self.guaranteed = Division()
        self.by_weight = Division()
        self.by_past_use = Division()


class Account:
    """One queue, with those below it. Only an account without children has pods of its own."""

    def __init__(self, name: str, parent: "Account | None", spec: QueueSpec) -> None:
        self.name, self.parent, self.spec = name, parent, spec
        self.queue = name.removesuffix(_OWN)
        self.children: list[Account] = []
        # Itself first. The root, which is the whole fleet, is in no path.
        self.path: tuple[Account, ...] = (self, *parent.path) if parent else ()
        self.guaranteed, self.limit = Tally(), Tally()
        self.past_use: Tally | None = None  # None: it has no status, so its present use counts
        self.totals = {standing: Tally() for standing in Standing}
        self.held, self.waiting = self.totals[Standing.HELD], self.totals[Standing.WAITING]
        self.promised = self.totals[Standing.PROMISED]
        self.splits: dict[str, _Split] = defaultdict(_Split)
        caps = (each.spec.max_priority for each in self.path)
        self.max_priority = min((cap for cap in caps if cap is not None), default=None)
        self.min_run_seconds = max((each.spec.min_run_seconds for each in self.path), default=0)
        self.inherited = Tally()  # the guarantees of its children
        if parent:
            parent.children.append(self)

    def used(self, resource: str) -> int:
        """Return what it holds, with what is about to be given up."""
        return self.held[resource] + self.totals[Standing.LEAVING][resource]

    def awaited(self, resource: str) -> int:
        """Return what all of its waiting pods ask for."""
        hopeless = self.totals[Standing.HOPELESS][resource]
        return self.waiting[resource] + self.promised[resource] + hopeless

    def guarantee(self, resource: str) -> int:
        """Return its guarantee. A queue that states none has the sum of its children's."""
        return self.guaranteed.get(resource, self.inherited[resource])

    def capped(self, priority: int) -> int:
        """Return the priority with which a pod counts in this queue."""
        return priority if self.max_priority is None else min(priority, self.max_priority)

    def wants(self, resource: str) -> int:
        """Return how much it would use if it had the fleet to itself."""
        if self.children:
            split = self.splits[resource]
            wanted = split.guaranteed.wanted + split.by_weight.wanted
        else:
            wanted = self.held[resource] + self.waiting[resource] + self.promised[resource]
        return min(wanted, self.limit.get(resource, wanted))


class Tree:
    """The accounts of some Queues. Pods of no queue have one too."""

    def __init__(
        self,
        queues: Mapping[str, Queue],
        named: Callable[[str], str],
        supply: Callable[[str], int | None],
        *,
        heeds_past: bool,
    ) -> None:
        """`named` gives a resource its one name, and `supply` what the fleet has, if it says."""
        self._named, self.supply, self.heeds_past = named, supply, heeds_past
        self.root = Account("/", None, QueueSpec())
        self.accounts = {NO_QUEUE: Account(NO_QUEUE, self.root, QueueSpec())}
        self.orphans: set[str] = set()  # whose parents are missing, circular or too deep
        lineages = {name: self._lineage(queues, name) for name in queues}
        for name in sorted(queues, key=lambda name: (len(lineages[name]), name)):
            parent = self.accounts[lineages[name][1]] if len(lineages[name]) > 1 else self.root
            self.accounts[name] = self._account(queues[name], parent)
        self._by_namespace: dict[str, list[Account]] = {}
        for account in reversed(list(self.accounts.values())):  # children before their parents
            self._enrol(account)
        for own in self._by_namespace.values():
            own.sort(key=lambda each: (-len(self.accounts[each.queue].path), each.queue))
        self.leaves = [each for each in self.accounts.values() if not each.children]

    def open_to(self, namespace: str) -> list[Account]:
        """Return the accounts that a namespace's pods may use, the default first."""
        return self._by_namespace.get(namespace, [])

    def account_for(self, namespace: str, choice: str) -> Account:
        """Return the account of a pod that has chosen a queue, or with "" has not."""
        own = self.open_to(namespace)
        for account in own if choice else ():
            if account.queue == choice:
                return account
        return own[0] if own else self.accounts[NO_QUEUE]

    def add(self, leaf: Account, standing: Standing, amounts: Mapping[str, int], sign: int) -> None:
        """Count some amounts for an account and for those above it. Then call `refresh`."""
        for account in (*leaf.path, self.root):
            totals = account.totals[standing]
            for resource, amount in amounts.items():
                totals[resource] += sign * amount

    def refresh(self, start: Account, resource: str) -> None:
        """Tell the accounts above one what it wants now."""
        for account in start.path:
            assert account.parent
            split, wanted = account.parent.splits[resource], account.wants(resource)
            if resource in account.guaranteed or not account.children:
                assured = min(wanted, account.guaranteed[resource])
            else:
                assured = min(wanted, account.splits[resource].guaranteed.wanted)
            split.guaranteed.put(account.name, assured, account.guarantee(resource))
            split.by_weight.put(account.name, wanted - assured, account.spec.weight)
            if self.heeds_past:
                split.by_past_use.put(account.name, wanted - assured, _lowered(account, resource))

    def remember(self, account: Account, queue: Queue) -> None:
        """Take in the past use that a queue's status gives."""
        before, account.past_use = account.past_use, self._tally(queue.status.past_use)
        for resource in (before or Tally()) | account.past_use:
            self.refresh(account, resource)

    def share(self, account: Account, resource: str) -> int:
        """Return the share of a resource that decides the order of turns."""
        return self._rounded(account, resource, self._part(account, resource, self.heeds_past))

    def shares(self, account: Account, resource: str) -> tuple[int, int]:
        """Return how much an account may take back from others, and how much it may keep.

        Those differ by what past use adds or takes away, which therefore never evicts anybody.
        """
        plain = self._rounded(account, resource, self._part(account, resource, False))
        other = self.share(account, resource) if self.heeds_past else plain
        return min(plain, other), max(plain, other)

    def borrowers(self, resource: str) -> Iterator[tuple[Account, int]]:
        """Yield each account without children that is above what it may keep, and by how much."""
        pending = [(self.root, self._part(self.root, resource, False))]
        while pending:
            parent, total = pending.pop()
            split = parent.splits[resource]
            first = split.guaranteed.parts(total)
            rest = split.by_weight.parts(max(0, total - split.guaranteed.wanted))
            for account in parent.children:
                part = first.get(account.name, 0) + rest.get(account.name, 0)
                if account.children:
                    pending.append((account, part))
                elif (held := account.held.get(resource, 0)) > part:  # before rounding, to be quick
                    if self.heeds_past:
                        _, kept = self.shares(account, resource)
                    else:
                        kept = self._rounded(account, resource, part)
                    if held > kept:
                        yield account, held - kept

    def assured(self, account: Account, resource: str) -> int:
        """Return an account's guarantee, as far as it is wanted and there is enough."""
        assert account.parent
        total = self._part(account.parent, resource, False)
        return account.parent.splits[resource].guaranteed.part(account.name, total)

    def is_scarce(self, resource: str) -> bool:
        """Tell whether the queues together want more of a resource than there is."""
        supply = self.supply(resource)
        return supply is not None and self.root.wants(resource) > supply

    def lacks(self, resource: str, amount: int) -> bool:
        """Tell whether less than so much is idle in the whole fleet."""
        supply = self.supply(resource)
        return supply is not None and self.root.used(resource) + amount > supply

    def resources_of(self, account: Account) -> Iterator[str]:
        """Yield the resources that an account holds, wants or names."""
        known = set(account.guaranteed).union(account.limit, *(+t for t in account.totals.values()))
        return iter(sorted(known - {PODS}))

    def _part(self, account: Account, resource: str, by_past: bool) -> int:
        if account.parent is None:
            supply = self.supply(resource)
            return account.wants(resource) if supply is None else supply
        total = self._part(account.parent, resource, by_past)
        split = account.parent.splits[resource]
        rest = split.by_past_use if by_past else split.by_weight
        left = max(0, total - split.guaranteed.wanted)
        return split.guaranteed.part(account.name, total) + rest.part(account.name, left)

    def _rounded(self, account: Account, resource: str, part: int) -> int:
        """A third of a device is of no use to a queue that wants only whole ones."""
        is_whole = is_device(resource) and account.wants(resource) % UNIT == 0
        return part - part % UNIT if is_whole else part

    def _lineage(self, queues: Mapping[str, Queue], name: str) -> list[str]:
        """Return a queue and those above it. One whose parents do not lead up stands at the top."""
        names = [name]
        while (parent := queues[names[-1]].spec.parent) in queues and len(names) <= MAX_DEPTH:
            names.append(parent)
        if len(names) > MAX_DEPTH:
            names = [name]
        if len(names) == 1 and queues[name].spec.parent:
            self.orphans.add(name)
        return names

    def _account(self, queue: Queue, parent: Account) -> Account:
        account = Account(queue.metadata.name, parent, queue.spec)
        account.guaranteed = self._tally(queue.spec.guaranteed)
        account.limit = self._tally(queue.spec.limit)
        account.past_use = self._tally(queue.status.past_use)
        return account

    def _enrol(self, account: Account) -> None:
        assert account.parent
        for resource in account.guaranteed.keys() | account.inherited.keys():
            account.parent.inherited[resource] += account.guarantee(resource)
        own = account
        if account.children and account.spec.namespaces:
            own = Account(account.name + _OWN, account, QueueSpec())
            self.accounts[own.name] = own
        for namespace in dict.fromkeys(account.spec.namespaces):
            self._by_namespace.setdefault(namespace, []).append(own)

    def _tally(self, amounts: Mapping[str, str]) -> Tally:
        """Of two keys for one resource, the lower amount counts."""
        tally = Tally()
        for key, text in amounts.items():
            if resource := resource_of(key):
                amount, resource = max(0, nanos(text)), self._named(resource)
                tally[resource] = min(amount, tally.get(resource, amount))
        return tally


def _lowered(account: Account, resource: str) -> int:
    """Return a weight that is the lower the more the account has used.

    Accounts whose past use is in proportion to their weights keep that proportion.
    """
    past = (account.held if account.past_use is None else account.past_use)[resource]
    weight, little = account.spec.weight, UNIT * (2**30 if resource == MEMORY else 1)
    return weight and _PRECISION * weight**2 // (past + weight * little)
