"""Runs a ledger's demand again under another policy, in one pass.

Inventory and arrivals happen when they did. A pod runs for as long as it did and leaves no
earlier than it did: one that starts later here ends later. A pod that never started in the ledger
leaves when it did there. People are assumed not to have acted differently, and neither
are drivers: a driver-managed claim is allocated when and where it was. What another
scheduler decided while the cell observed is decided again.
"""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage_ledger.cell import Cell
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import terms
from moorage_ledger.state.state import Entry, State, evolve
from moorage_schemas.commands import Action, Command, Configure, Delete, Load, Reconcile, Update
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, ClaimAllocated, Configured, Created, PodPlaced, Record
from moorage_schemas.managed import IMMEDIATE
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import POD_CLAIM_NAME, ResourceClaim
from moorage_solver.pods.extended import EXTENDED_CLAIM
from moorage_solver.pods.standing import claim_keys

_IRRELEVANT = ("Namespace", "ConfigMap", "Event", "PodScheduling")

Measure = Callable[[State, Pod], str]  # gives the level at which a placed pod is aligned


class Outcome(Struct, rename="camel"):
    """How the pods of a ledger fared under one policy."""

    policy: str
    placed: int
    never_placed: int  # left while waiting, or waiting at the end
    mean_wait_seconds: float  # of those placed
    longest_wait_seconds: float
    aligned: dict[str, int]
    mean_stranded_devices: float  # over time: free, while a pod that has claims waits


class _Tally:
    def __init__(self, state: State, measure: Measure | None = None) -> None:
        self._measure = measure
        self._unmeasured: set[Key] = set()  # placed by another scheduler
        self.started: dict[Key, int] = {}  # pods that are running, and since when
        self._state = state
        self._waiting: dict[Key, int] = {}
        self._placements: dict[Key, tuple[int, int, str]] = {}  # since when, how long, how aligned
        self._waiting_for_devices: set[Key] = set()
        self._left_waiting = self._placed = self._waited = self._longest = self._stranded = 0
        self._aligned: Counter[str] = Counter()
        self._first_time = self._time = state.time
        self._idle = self._devices = 0
        for key in state.objects:
            self._note(key, state.time)

    def advance(self, time: int) -> None:
        if not self._first_time:
            self._first_time = self._time = time
        self._stranded += self._idle * max(0, time - self._time)
        self._time = max(self._time, time)

    def count(self, record: Record) -> None:
        """Add a record to the figures, once it has been applied to the state."""
        self.advance(record.time)
        for event in record.events:
            if isinstance(event, PodPlaced):
                self._take_back(event.key)
                since = self._waiting.pop(event.key, record.time)
                self._placements[event.key] = since, record.time - since, event.aligned
                self._add(record.time - since, event.aligned, 1)
                if terms.only_observe(self._state):
                    self._unmeasured.add(event.key)
            if isinstance(event, Change):
                self._note(event.key, record.time)
        self._measure_observed()
        self._idle = 0
        if self._waiting_for_devices:
            fleet = self._state.fleet
            self._devices = self._devices or sum(len(pool.devices) for pool in fleet.pools.values())
            self._idle = max(0, self._devices - len(fleet.holdings))

    def outcome(self) -> Outcome:
        span = self._time - self._first_time
        return Outcome(
            "observed" if terms.only_observe(self._state) else self._state.settings.policy,
            self._placed,
            self._left_waiting + len(self._waiting),
            round(self._waited / max(self._placed, 1) / 1000, 3),
            self._longest / 1000,
            dict(sorted((+self._aligned).items())),
            round(self._stranded / span if span else self._idle, 2),
        )

    def _add(self, waited: int, aligned: str, sign: int) -> None:
        self._placed += sign
        self._waited += sign * waited
        self._longest = max(self._longest, waited)
        if aligned:
            self._aligned[aligned] += sign

    def _measure_observed(self) -> None:
        """Each kind has a watch of its own, so a pod's node may be seen before its devices."""
        for key in list(self._unmeasured):
            pod = _pod(self._state.objects.get(key))
            if not (self._measure and pod and pod.placed) or pod.finished:
                self._unmeasured.remove(key)
            elif all(map(self._state.fleet.is_allocated, claim_keys(pod))):
                self._unmeasured.remove(key)
                if aligned := self._measure(self._state, pod):
                    self._aligned[aligned] += 1

    def _take_back(self, key: Key) -> None:
        """In a cluster an assignment may be vetoed or moved, and the pod has then waited on."""
        if placement := self._placements.pop(key, None):
            self._waiting[key], waited, aligned = placement
            self._add(waited, aligned, -1)

    def _note(self, key: Key, time: int) -> None:
        if key.kind == "ResourceSlice":
            self._devices = 0  # to be counted again
        if key.kind != "Pod":
            return
        pod = _pod(self._state.objects.get(key))
        self._waiting_for_devices.discard(key)
        if not (pod and (pod.waiting or pending_writes.attempt(pod))):
            self._placements.pop(key, None)
        if pod and pod.waiting:
            self._take_back(key)
            self._waiting.setdefault(key, time)
            if pod.spec.resource_claims:
                self._waiting_for_devices.add(key)
        elif self._waiting.pop(key, None) is not None and not (pod and pod.placed):
            self._left_waiting += 1
        if pod and pod.placed and not pod.finished:
            self.started.setdefault(key, time)
        else:
            self.started.pop(key, None)


class WhatIf:
    """Feeds the arrivals and departures of a ledger to a second cell with another policy."""

    def __init__(
        self, recorded: State, start: State, policy: str, measure: Measure | None = None
    ) -> None:
        """Take two separate states from where the records begin. Both will be changed.

        `measure` tells the alignment of pods that another scheduler placed, which no record has.
        """
        self._recorded, self._recorded_tally = recorded, _Tally(recorded, measure)
        self._cell, self._tally = Cell(start), _Tally(start)
        self._policy = policy
        self._time = start.time
        self._names: dict[str, Key] = {}  # by uid, for pods that could not have their own name
        # How long each pod ran that has ended in the ledger and is yet to start here.
        self._runs: dict[Key, int] = {}
        self._ends: list[tuple[int, Key]] = []
        self._unused: set[Key] = set()  # claims deleted in the ledger, that a pod here still needs
        self._configure()

    def step(self, record: Record) -> None:
        """Apply the ledger's next record, and repeat its demand in the second cell."""
        self._advance(record.time)
        changes = {event.key: event for event in record.events if isinstance(event, Change)}
        before = {key: self._recorded.objects.get(key) for key in changes}
        started = {key: self._recorded_tally.started.get(key) for key in changes}
        evolve(self._recorded, record)
        self._recorded_tally.count(record)
        if any(isinstance(event, Configured) for event in record.events):
            self._configure()
        is_own = isinstance(record.command.action, Reconcile)
        for key, change in changes.items():
            old, new = before[key], self._recorded.objects.get(key)
            if key.kind == "Pod":
                self._follow_pod(old, new, started[key])
            elif isinstance(change, ClaimAllocated) and new and _is_managed(new):
                self._follow_driver(new)
            elif key.kind == "ResourceClaim":
                self._follow_claim(key, new, is_new=isinstance(change, Created) and not is_own)
            elif key.kind not in _IRRELEVANT and not (is_own and new):
                self._submit(Load(key, _raw(_plain(new))) if new else Delete(key))

    def outcomes(self) -> tuple[Outcome, Outcome]:
        """Return the outcome so far as it was recorded, and as it would have been."""
        self._tally.advance(self._time)
        return self._recorded_tally.outcome(), self._tally.outcome()

    def _configure(self) -> None:
        settings = replace(self._recorded.settings, mode="standalone", policy=self._policy)
        # Here Moorage chooses the nodes, even if kube-scheduler had a say in the ledger.
        self._cell.state.configured = False
        self._submit(Configure(settings))

    def _follow_pod(self, old: Entry | None, new: Entry | None, started: int | None) -> None:
        before, after = _pod(old), _pod(new)
        is_live = after is not None and not after.finished
        if before and old and not before.finished and not (is_live and new and _same(old, new)):
            here = self._names.pop(before.metadata.uid, old.key)
            self._end(here, None if started is None else self._time - started)
        if not (new and after and is_live) or after.spec.scheduling_gates:
            return
        if not (before and old and _same(old, new)) or before.spec.scheduling_gates:
            document, key = self._arriving(new), new.key
            if key in self._cell.state.objects:  # its namesake is running late
                key = self._names[after.metadata.uid] = key._replace(name=f"{key.name}.{new.seq}")
                document["metadata"]["name"] = key.name
            self._submit(Load(key, _raw(document)))

    def _arriving(self, entry: Entry) -> Json:
        """Return a new pod or claim, without what an observed scheduler has already given it."""
        document = _plain(entry)
        is_static = any(owner.kind == "Node" for owner in entry.view.metadata.owner_references)
        if terms.only_observe(self._recorded) and not is_static:
            document["spec"].pop("nodeName", None)
            names = document.get("status", {}).get("resourceClaimStatuses")
            document["status"] = {"resourceClaimStatuses": names} if names else {}
        return document

    def _end(self, key: Key, ran: int | None) -> None:
        if ran is not None and key in self._tally.started:
            heappush(self._ends, (max(self._time, self._tally.started[key] + ran), key))
        elif ran is not None and key in self._cell.state.objects:
            self._runs[key] = ran
        else:
            heappush(self._ends, (self._time, key))
        self._advance(self._time)

    def _follow_claim(self, key: Key, new: Entry | None, *, is_new: bool) -> None:
        state = self._cell.state
        if new and self._recorded.in_cluster and EXTENDED_CLAIM in new.view.metadata.annotations:
            return  # the second cell makes its own
        if new and is_new and isinstance(new.view, ResourceClaim):
            self._unused.discard(key)
            self._submit(Load(key, _raw(self._arriving(new))))
            owners = (state.by_uid.get(owner.uid) for owner in new.view.metadata.owner_references)
            self._cell.agenda.add(filter(None, owners), "")
            self._settle()
        elif new is None and (entry := state.objects.get(key)):
            if POD_CLAIM_NAME not in entry.view.metadata.annotations:  # else it goes with its pod
                self._unused.add(key)
            self._advance(self._time)

    def _follow_driver(self, allocated: Entry) -> None:
        key, meta = allocated.key, allocated.view.metadata
        for owner in meta.owner_references:
            if owner.uid in self._names and POD_CLAIM_NAME in meta.annotations:
                pod = self._names[owner.uid].name
                key = key._replace(name=f"{pod}-{meta.annotations[POD_CLAIM_NAME]}")
        here = self._cell.state.objects.get(key)
        if here is None or here.document()["status"].get("reservedFor"):
            return
        document, answer = here.document(), allocated.document()["status"]
        del document["metadata"]["resourceVersion"]
        answer.pop("reservedFor", None)
        for status in (None, answer):  # an allocation can be cleared, and not changed
            self._submit(Update(key, _raw(document | {"status": status or {}}), status=True))

    def _advance(self, time: int) -> None:
        agenda = self._cell.agenda
        while True:
            timer = agenda.next_timer
            if self._ends and self._ends[0][0] <= min(time, timer or time):
                due, key = heappop(self._ends)
                self._time = max(self._time, due)
                self._submit(Delete(key))
            elif timer is not None and timer <= time:
                self._time = max(self._time, timer)
                self._settle()
            else:
                break
        self._time = max(self._time, time)
        if not (self._runs or self._ends):
            for key in sorted(self._unused):
                self._submit(Delete(key))
            self._unused.clear()

    def _submit(self, action: Action) -> None:
        command = Command(f"what-if-{self._cell.state.seq}", "replay", self._time, action)
        if isinstance(outcome := self._cell.submit(command, self._time), Record):
            self._tally.count(outcome)
        self._settle()

    def _settle(self) -> None:
        while command := self._cell.follow_up(f"what-if-{self._cell.state.seq}", self._time):
            if isinstance(record := self._cell.submit(command, self._time), Record):
                self._tally.count(record)
                for event in record.events:
                    if isinstance(event, PodPlaced) and event.key in self._runs:
                        heappush(self._ends, (self._time + self._runs.pop(event.key), event.key))


def _pod(entry: Entry | None) -> Pod | None:
    return entry.view if entry and isinstance(entry.view, Pod) else None


def _is_managed(entry: Entry) -> bool:
    return isinstance(entry.view, ResourceClaim) and entry.view.spec.managed


def _same(old: Entry, new: Entry) -> bool:
    return old.view.metadata.uid == new.view.metadata.uid


def _plain(entry: Entry) -> Json:
    """Return an object without its finalizers, since those who would lift them are not here."""
    document = entry.document()
    for field in ("finalizers", "deletionTimestamp"):
        document["metadata"].pop(field, None)
    if entry.key.kind in ("ResourceClaim", "ResourceClaimTemplate"):
        spec = document["spec"].get("spec", document["spec"])
        if "resourceClassName" in spec:  # nor is any driver here to negotiate with
            spec["allocationMode"] = IMMEDIATE
    return document


def _raw(document: Json) -> Raw:
    return Raw(msgspec.json.encode(document))
