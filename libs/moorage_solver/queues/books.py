"""Keeps the queues' accounts in step with the cell's objects.

Changes are only noted as they come, and counted when somebody asks. A cell with no Queue counts
nothing at all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.queues import QUEUE, Queue
from moorage_schemas.resource import ResourceClaim, ResourceClaimTemplate
from moorage_solver.journal import Journal
from moorage_solver.pods.standing import (
    Nomination,
    Team,
    claim_keys,
    gates_of,
    node_of,
    priority_of,
    reserved_node,
    team_of,
)
from moorage_solver.queues.amounts import Measurer, Tally, wanted_by
from moorage_solver.queues.tree import PODS, Account, Standing, Tree

_COUNTED = ("Pod", "ResourceClaim", "ResourceClaimTemplate")


class Stored(Protocol):
    """An object as the cell has it."""

    @property
    def view(self) -> Object:
        """Its typed view."""


class _Posting(NamedTuple):
    """What one pod or claim adds to an account."""

    team: Team
    standing: Standing
    amounts: Tally


class _Members:
    """The pods of one team, and all that they add up to. No change to a Queue alters this."""

    def __init__(self) -> None:
        self.totals = {standing: Tally() for standing in Standing}
        self.running: dict[Key, Pod] = {}
        self.waiting: dict[Key, Pod] = {}
        self.charges = 0


class Books:
    """The Queues, and which of them each pod and claim is charged to."""

    def __init__(
        self, objects: Mapping[Key, Stored], measurer: Measurer, supply: Callable[[str], int | None]
    ) -> None:
        self.measurer, self._objects, self._supply = measurer, objects, supply
        self.is_hopeless: Callable[[Key], bool] = lambda pod: False  # as its last turn has found
        self.queues: dict[str, Queue] = {}
        self.version = 0  # rises with every change that may move a share or a use
        self.shape = 0  # rises when a Queue comes, goes or gets another spec
        self.changed: Journal[str] = Journal()  # accounts whose own pods have changed
        self._heeds_past = False
        self._tree: Tree | None = None
        self._stale: set[Key] | None = None  # None: everything is
        self._charges: dict[Key, _Posting] = {}
        self._teams: dict[Team, _Members] = {}
        self._teams_of: dict[str, set[Team]] = {}  # by the account
        self._needs: dict[Key, list[Key]] = {}  # each pod's claims and templates
        self._users: dict[Key, dict[Key, Pod]] = {}  # the other way round
        self._in_part: set[Key] = set()  # claims that hold shares, whose sizes a slice gives

    def __bool__(self) -> bool:
        return bool(self.queues)

    def configure(self, *, heeds_past: bool) -> None:
        """Say whether past use counts towards shares."""
        if heeds_past != self._heeds_past:
            self._heeds_past, self._tree = heeds_past, None

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Note one change to one object."""
        if key.kind == "Queue":
            self._replace_queue(key.name, old, new)
            return
        if not self.queues:
            return
        self.version += 1
        if key.kind == "DeviceClass":
            self._stale = None
        elif self._stale is not None and key.kind in _COUNTED:
            self._stale.add(key)
        elif self._stale is not None and key.kind == "ResourceSlice":
            self._stale |= self._in_part

    @property
    def tree(self) -> Tree:
        """The accounts as they stand."""
        if self._stale is None:
            self._start_over()
        tree = self._tree or self._build()
        if self._stale:
            self._catch_up(tree)
        return tree

    def account_of(self, pod: Pod) -> Account:
        """Return the account that a pod is charged to."""
        return self.tree.account_for(*team_of(pod))

    def running(self, account: Account) -> Iterator[tuple[Key, Pod]]:
        """Yield an account's own pods that have a node and are not being deleted, in no order."""
        for team in self._teams_of.get(account.name, ()):
            yield from self._teams[team].running.items()

    def waiting(self, account: Account) -> Iterator[tuple[Key, Pod]]:
        """Yield an account's own pods that wait, in no order."""
        for team in self._teams_of.get(account.name, ()):
            yield from self._teams[team].waiting.items()

    def charges_of(self, pods: Iterable[Key], standing: Standing) -> dict[Key, Tally]:
        """Return what some pods and their claims each add in one standing. Call `tree` first."""
        keys = (each for pod in pods for each in (pod, *self._needs.get(pod, ())))
        charges = ((key, self._charges.get(key)) for key in keys)
        return {
            key: Tally({each: n for each, n in charge.amounts.items() if each != PODS})
            for key, charge in charges
            if charge and charge.standing is standing
        }

    def charged_for(self, pods: Iterable[Key], standing: Standing) -> Tally:
        """Return the sum of `charges_of`."""
        return sum(self.charges_of(pods, standing).values(), Tally())

    def suppose(self, pod: Pod, amounts: Tally, sign: int) -> None:
        """Count against a pod's limits what an overlay gives it, or with -1 takes away."""
        self.tree.add(self.account_of(pod), Standing.SUPPOSED, amounts, sign)

    def refusal(self, pod: Pod) -> Cause | None:
        """Return why a pod may not use the queue that its label names, if it may not."""
        chosen, namespace = pod.metadata.labels.get(QUEUE), pod.metadata.namespace
        if not chosen or self.account_of(pod).queue == chosen:
            return None
        code = "queue-not-open" if chosen in self.queues else "no-such-queue"
        return cause(code, queue=chosen, namespace=namespace)

    def has_limits(self, pod: Pod) -> bool:
        """Tell whether a pod's queue, or one above it, has a limit."""
        return bool(self.queues) and any(each.limit for each in self.account_of(pod).path)

    def outranked(self, pod: Pod, nominations: Iterable[Nomination]) -> frozenset[Key]:
        """Return the nominees whose nodes a pod may take: the less urgent of its own queue."""
        account = self.account_of(pod)
        priority = account.capped(priority_of(pod))
        lower = (each for each in nominations if each.priority < priority)
        return frozenset(e.nominee for e in lower if self.tree.account_for(*e.team) is account)

    def excess(self, account: Account, asked: Mapping[str, int]) -> Cause | None:
        """Return why an account may not have so much more, if a limit forbids it."""
        for above in account.path:
            for resource in sorted(above.limit.keys() & asked.keys()):
                used = above.used(resource) + above.totals[Standing.SUPPOSED][resource]
                if asked[resource] and used + asked[resource] > (limit := above.limit[resource]):
                    numbers = cause("queue-use", asked=asked[resource], used=used, limit=limit)
                    return cause(
                        "queue-limit", queue=above.queue, what=resource, details=(numbers,)
                    )
        return None

    def _replace_queue(self, name: str, old: Object | None, new: Object | None) -> None:
        self.queues.pop(name, None)
        if isinstance(new, Queue):
            self.queues[name] = new
        if not (isinstance(old, Queue) and isinstance(new, Queue) and old.spec == new.spec):
            self._tree = None
            self.version += 1
            self.shape += 1
        elif self._tree and old.status.past_use != new.status.past_use:
            self._tree.remember(self._tree.accounts[name], new)
            self.version += 1
        if not self.queues:
            self._stale = None

    def _start_over(self) -> None:
        for kept in self._charges, self._teams, self._needs, self._users, self._in_part:
            kept.clear()
        self._tree, self._stale = None, {key for key in self._objects if key.kind in _COUNTED}

    def _build(self) -> Tree:
        tree = Tree(self.queues, self.measurer.resource, self._supply, heeds_past=self._heeds_past)
        self._tree, self._teams_of = tree, {}
        for team, members in self._teams.items():
            account = tree.account_for(*team)
            self._teams_of.setdefault(account.name, set()).add(team)
            for standing, amounts in members.totals.items():
                tree.add(account, standing, amounts, 1)
        for account in tree.leaves:
            for resource in tree.resources_of(account):
                tree.refresh(account, resource)
        return tree

    def _catch_up(self, tree: Tree) -> None:
        stale, self._stale = self._stale or set(), set()
        for key in [each for each in stale if each.kind == "ResourceClaimTemplate"]:
            stale.update(self._users.get(key, ()))
        pods = [key for key in stale if key.kind == "Pod"]
        for key in pods:
            stale.update(self._needs.get(key, ()))
            self._enter(key)
            stale.update(self._needs.get(key, ()))
        touched: dict[Account, set[str]] = {}
        for key in stale:
            charge = self._of_pod(key) if key.kind == "Pod" else self._of_claim(key)
            for sign, posting in (-1, self._charges.pop(key, None)), (1, charge):
                if posting:
                    account = self._post(tree, key, posting, sign)
                    touched.setdefault(account, set()).update(posting.amounts)
        for account, resources in touched.items():
            self.changed.touch(account.name)
            for resource in resources - {PODS}:
                tree.refresh(account, resource)

    def _post(self, tree: Tree, key: Key, charge: _Posting, sign: int) -> Account:
        team, standing, amounts = charge
        account = tree.account_for(*team)
        if (members := self._teams.get(team)) is None:
            members = self._teams[team] = _Members()
            self._teams_of.setdefault(account.name, set()).add(team)
        tree.add(account, standing, amounts, sign)
        members.charges += sign
        if sign < 0:
            members.totals[standing].subtract(amounts)
            members.running.pop(key, None)
            members.waiting.pop(key, None)
        else:
            self._charges[key] = charge
            members.totals[standing].update(amounts)
            if isinstance(pod := self._view(key), Pod) and standing is not Standing.LEAVING:
                (members.running if standing is Standing.HELD else members.waiting)[key] = pod
        if not members.charges:
            del self._teams[team]
            self._teams_of[account.name].remove(team)
        return account

    def _enter(self, key: Key) -> None:
        """File a pod anew under the claims and templates that it needs."""
        for needed in self._needs.pop(key, ()):
            del self._users[needed][key]
            if not self._users[needed]:
                del self._users[needed]
        pod = self._view(key)
        if isinstance(pod, Pod) and self._standing_of(key, pod):
            self._needs[key] = list(dict.fromkeys([*claim_keys(pod), *_templates_of(pod)]))
            for needed in self._needs[key]:
                self._users.setdefault(needed, {})[key] = pod

    def _of_pod(self, key: Key) -> _Posting | None:
        pod = self._view(key)
        if not (isinstance(pod, Pod) and (standing := self._standing_of(key, pod))):
            return None
        amounts = self.measurer.of_pod(pod)
        amounts[PODS] = 1
        for template in map(self._view, _templates_of(pod)):
            if isinstance(template, ResourceClaimTemplate):
                amounts += wanted_by(template.spec.spec.devices)
        return _Posting(team_of(pod), standing, amounts)

    def _of_claim(self, key: Key) -> _Posting | None:
        """A claim that several pods share is charged once, with the first that has a node."""
        self._in_part.discard(key)
        if not isinstance(claim := self._view(key), ResourceClaim):
            return None
        users = self._users.get(key, {})
        if allocation := claim.status.allocation:
            if any(result.share_id for result in allocation.devices.results):
                self._in_part.add(key)
            amounts = self.measurer.of_allocation(claim.spec.devices, allocation)
            for standing in Standing.HELD, Standing.LEAVING:
                if pod := self._first(users, standing):
                    return _Posting(team_of(pod), standing, amounts)
            if users:
                return _Posting(team_of(users[min(users)]), Standing.HELD, amounts)
            return _Posting((key.namespace, ""), Standing.LEAVING, amounts)
        for standing in Standing.PROMISED, Standing.WAITING, Standing.HOPELESS:
            if pod := self._first(users, standing):
                return _Posting(team_of(pod), standing, wanted_by(claim.spec.devices))
        return None

    def _standing_of(self, key: Key, pod: Pod) -> Standing | None:
        """A pod behind somebody else's gate does not want anything yet."""
        if node_of(pod):
            return Standing.LEAVING if pod.metadata.deletion_timestamp else Standing.HELD
        if not pod.waiting or gates_of(pod):
            return None
        if reserved_node(pod):
            return Standing.PROMISED
        return Standing.HOPELESS if self.is_hopeless(key) else Standing.WAITING

    def _first(self, users: Mapping[Key, Pod], standing: Standing) -> Pod | None:
        keys = [key for key, pod in users.items() if self._standing_of(key, pod) is standing]
        return users[min(keys)] if keys else None

    def _view(self, key: Key) -> Object | None:
        stored = self._objects.get(key)
        return stored.view if stored else None


def _templates_of(pod: Pod) -> Iterable[Key]:
    """Return the template of each claim that has yet to be made for a waiting pod."""
    made = {each.name for each in pod.status.resource_claim_statuses}
    return [
        Key("ResourceClaimTemplate", pod.metadata.namespace, each.resource_claim_template_name)
        for each in pod.spec.resource_claims
        if each.resource_claim_template_name and each.name not in made and pod.waiting
    ]
