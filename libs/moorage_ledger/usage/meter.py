"""Follows pods and claims through a ledger, and adds up device-hours and waits.

Each claim, and each pod with devices of a plugin, is charged at a rate that holds until its next
change. Times are whole milliseconds and parts are fractions, so nothing is rounded on the way.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import msgspec

from moorage_ledger.facts import claims
from moorage_ledger.facts.events import Body
from moorage_ledger.usage.roster import Roster
from moorage_ledger.usage.totals import Grouping, Payer, Statement, Totals
from moorage_schemas.core import Pod
from moorage_schemas.facts import AllocatedDevice, DevicesAllocated, DevicesFreed
from moorage_schemas.meta import Key
from moorage_schemas.queues import Queue
from moorage_schemas.resource import (
    DeviceResult,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    ResourceSlice,
)
from moorage_solver.devices import DeviceId, Published
from moorage_solver.fleet.footprints import add_to
from moorage_solver.pods.requests import plugin_devices
from moorage_solver.pods.standing import Team, claim_keys, node_of, team_of
from moorage_solver.queues.amounts import part_of

METERED = ("Queue", "ResourceSlice", "ResourceClaimTemplate", "ResourceClaim", "Pod")

_PODS = msgspec.json.Decoder(Pod)
_QUEUES = msgspec.json.Decoder(Queue)
_SLICES = msgspec.json.Decoder(ResourceSlice)
_TEMPLATES = msgspec.json.Decoder(ResourceClaimTemplate)
_Rates = dict[Payer, Fraction]  # devices


@dataclass
class _Wait:
    """A pod's wait. It is kept while the pod lives, since a cluster may undo a placement."""

    since: int | None = None  # None while it has a node
    waited: int = 0
    payers: tuple[Payer, ...] = ()


@dataclass
class _Allocation:
    devices: tuple[AllocatedDevice, ...]
    teams: tuple[Team, ...]  # of its last pods, which a claim outlasts for a moment


class Meter:
    """Measures one span of a ledger.

    Let it `see` the objects as they stood at the span's start, or all changes until then. Then
    call `start`, let it `see` each change within the span, and call `stop` once.
    """

    def __init__(self, by: Grouping) -> None:
        self._by = by
        self._totals = Totals(by)
        self._started = self._time = 0
        self._pods: dict[Key, Pod] = {}
        self._claims: dict[Key, claims.Claim] = {}
        self._templates: dict[Key, ResourceClaimSpec] = {}
        self._shareable: dict[DeviceId, Published] = {}  # as they were last published
        self._sharers: dict[DeviceId, set[Key]] = defaultdict(set)
        self._allocations: dict[Key, _Allocation] = {}
        # For each claim, its pods by whether they have a node and by their team.
        self._users: dict[Key, dict[tuple[bool, Team], int]] = {}
        self._charged: dict[Key, tuple[int, _Rates]] = {}  # since when, and for what
        self._waits: dict[Key, _Wait] = {}
        self._queues: dict[str, Queue] = {}
        self._roster = Roster({})
        self._queue_of_team: dict[Team, str] = {}  # as far as anybody has asked
        self._is_roster_stale = False

    def see(self, time: int, key: Key, body: Body | None) -> None:
        """Take in the next version of an object, or with None that it is gone."""
        if key.kind != "Queue" or time > self._time:
            self._follow_queues()
        self._time = max(self._time, time)
        if key.kind == "Queue":
            self._see_queue(key.name, body)
        elif key.kind == "Pod":
            self._see_pod(key, None if body is None else _PODS.decode(body))
        elif key.kind == "ResourceClaim":
            self._see_claim(key, None if body is None else claims.read(body))
        elif body is None:
            self._templates.pop(key, None)
        elif key.kind == "ResourceClaimTemplate":
            self._templates[key] = _TEMPLATES.decode(body).spec.spec
        elif key.kind == "ResourceSlice":
            self._see_slice(_SLICES.decode(body))

    def start(self, time: int) -> None:
        """Begin the span, and forget all that was used before it."""
        self._follow_queues()
        self._totals = Totals(self._by)
        self._started = self._time = time
        self._charged = {key: (time, rates) for key, (_, rates) in self._charged.items()}
        self._waits = {key: _Wait(time) for key, pod in self._pods.items() if pod.waiting}

    def stop(self, time: int) -> Statement:
        """End the span, and return its usage. What is still held counts until then."""
        self._follow_queues()
        self._time = max(self._time, time)
        for key in list(self._charged):
            self._charge(key, {})
        for key in list(self._waits):
            self._count_wait(key, self._pods[key], goes_on=self._pods[key].waiting)
        return Statement(self._started, self._time, self._totals.rows())

    def _see_queue(self, name: str, body: Body | None) -> None:
        if self._by != "queue":
            return
        old, new = self._queues.pop(name, None), None if body is None else _QUEUES.decode(body)
        if new:
            self._queues[name] = new
        self._is_roster_stale |= not (old and new and old.spec == new.spec)

    def _follow_queues(self) -> None:
        """Move what is held to its new queues, once for all the Queues that changed together."""
        if not self._is_roster_stale:
            return
        self._roster, self._is_roster_stale = Roster(self._queues), False
        before, self._queue_of_team = self._queue_of_team, {}
        moved = {team[0] for team, queue in before.items() if self._queue_of(team) != queue}
        if not moved:
            return
        for key in [key for key in self._charged if key.namespace in moved]:
            if key.kind == "Pod":
                self._charge_pod(key)
            else:
                self._charge_claim(key)

    def _queue_of(self, team: Team) -> str:
        if team not in self._queue_of_team:
            self._queue_of_team[team] = self._roster.queue_of(team)
        return self._queue_of_team[team]

    def _see_slice(self, published: ResourceSlice) -> None:
        """A cluster's claims may be mirrored before the slice that tells the size of a share."""
        for spec in published.spec.devices:
            if spec.allow_multiple_allocations:
                device = Published.of(spec, published.spec)
                self._shareable[device.id] = device
                for key in self._sharers.get(device.id, ()):
                    self._charge_claim(key)

    def _see_claim(self, key: Key, new: claims.Claim | None) -> None:
        old = self._claims.pop(key, None)
        if new:
            self._claims[key] = new
        for fact in claims.compare(key, old, new):
            if isinstance(fact, DevicesFreed):
                for device in _shared(self._allocations.pop(key).devices):
                    self._sharers[device].discard(key)
                self._charge(key, {})
            elif isinstance(fact, DevicesAllocated):
                self._allocations[key] = _Allocation(fact.devices, teams=((key.namespace, ""),))
                for device in _shared(fact.devices):
                    self._sharers[device].add(key)
                self._charge_claim(key)

    def _see_pod(self, key: Key, new: Pod | None) -> None:
        old = self._pods.pop(key, None)
        if old and key in self._waits and not (new and new.metadata.uid == old.metadata.uid):
            self._count_wait(key, old, goes_on=False)
        if new:
            self._pods[key] = new
            if new.waiting and (wait := self._waits.setdefault(key, _Wait())).since is None:
                wait.since = self._time
            elif not new.waiting and key in self._waits:
                self._end_wait(self._waits[key], new)
        self._charge_pod(key)
        for claim in {*self._count_user(old, -1), *self._count_user(new, 1)}:
            if claim in self._allocations:
                self._charge_claim(claim)

    def _charge_pod(self, key: Key) -> None:
        """Charge for the devices that a pod has of device plugins."""
        pod = self._pods.get(key)
        held = plugin_devices(pod) if pod and node_of(pod) else {}
        queue = self._queue_of(team_of(pod)) if pod else ""
        self._charge(key, {Payer(key.namespace, queue, c): Fraction(n) for c, n in held.items()})

    def _count_user(self, pod: Pod | None, sign: int) -> list[Key]:
        """Add a pod to the users of its claims or take it out, and return those claims."""
        if pod is None or pod.finished:
            return []
        keys = claim_keys(pod)
        for key in keys:
            add_to(self._users.setdefault(key, {}), (bool(node_of(pod)), team_of(pod)), sign)
            if not self._users[key]:
                del self._users[key]
        return keys

    def _charge_claim(self, key: Key) -> None:
        """The queues whose pods share a claim pay equal parts of it."""
        allocation = self._allocations[key]
        if users := self._users.get(key):
            running = [team for has_node, team in users if has_node]
            allocation.teams = tuple(running or [team for _, team in users])
        queues = set(map(self._queue_of, allocation.teams))
        rates: _Rates = defaultdict(Fraction)
        for device in allocation.devices:
            part = self._part(device) / len(queues)
            for queue in queues:
                rates[Payer(key.namespace, queue, device.device_class)] += part
        self._charge(key, rates)

    def _part(self, device: AllocatedDevice) -> Fraction:
        result = DeviceResult(
            admin_access=device.admin_access,
            share_id=device.share_id,
            consumed_capacity=device.consumed_capacity,
        )
        return part_of(self._shareable.get(_id(device)), result)

    def _charge(self, holder: Key, rates: _Rates) -> None:
        """Settle what a pod or a claim has held until now, and go on at these rates."""
        since, before = self._charged.get(holder, (0, {}))
        if rates == before:
            return
        for payer, devices in before.items():
            self._totals.add_held(payer, devices * (self._time - since))
        if rates:
            self._charged[holder] = self._time, rates
        else:
            del self._charged[holder]

    def _end_wait(self, wait: _Wait, pod: Pod) -> None:
        if wait.since is not None:
            wait.waited, wait.since = wait.waited + self._time - wait.since, None
            namespace, queue = pod.metadata.namespace, self._queue_of(team_of(pod))
            wait.payers = tuple(Payer(namespace, queue, c) for c in set(self._classes(pod)))

    def _count_wait(self, key: Key, pod: Pod, *, goes_on: bool) -> None:
        self._end_wait(wait := self._waits.pop(key), pod)
        for payer in wait.payers:
            self._totals.add_wait(payer, wait.waited, goes_on=goes_on)

    def _classes(self, pod: Pod) -> Iterator[str]:
        """Yield the classes that a pod has been given, or else those that it asks for first."""
        yield from plugin_devices(pod)
        for key in claim_keys(pod):
            if key in self._allocations:
                yield from (each.device_class for each in self._allocations[key].devices)
            elif key in self._claims:
                yield from _asked(self._claims[key].spec)
        made = {each.name for each in pod.status.resource_claim_statuses}
        for entry in pod.spec.resource_claims:
            name = entry.resource_claim_template_name or ""
            key = Key("ResourceClaimTemplate", pod.metadata.namespace, name)
            if entry.name not in made and key in self._templates:
                yield from _asked(self._templates[key])


def _asked(spec: ResourceClaimSpec) -> Iterator[str]:
    for request in spec.devices.requests:
        if first := next(iter(request.alternatives.values()), None):
            yield first.device_class_name


def _id(device: AllocatedDevice) -> DeviceId:
    return DeviceId(device.driver, device.pool, device.device)


def _shared(devices: tuple[AllocatedDevice, ...]) -> list[DeviceId]:
    return [_id(device) for device in devices if device.share_id]
