"""Runs a ledger's demand again under another policy or other Queues, in one pass.

Inventory and arrivals happen when they did. A pod runs for as long as it did and leaves no
earlier than it did: one that starts later here ends later. A pod that never started in the ledger
leaves when it did there. People are assumed not to have acted differently, and neither
are drivers: a driver-managed claim is allocated when and where it was. What another
scheduler decided while the cell observed is decided again. A pod that is evicted here is not made
anew.
"""

from collections.abc import Mapping
from heapq import heappop, heappush

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage_ledger.cell import Cell
from moorage_ledger.replay.tally import Measure, Outcome, OutcomeTally, pod_in
from moorage_ledger.scheduling import cluster_terms
from moorage_ledger.state.state import Entry, State, evolve
from moorage_schemas.commands import Action, Command, Configure, Delete, Load, Reconcile, Update
from moorage_schemas.events import Change, ClaimAllocated, Configured, Created, PodPlaced, Record
from moorage_schemas.managed import IMMEDIATE
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import POD_CLAIM_NAME, ResourceClaim
from moorage_solver.pods.extended import EXTENDED_CLAIM

_IRRELEVANT = ("Namespace", "ConfigMap", "Event", "PodScheduling")


class WhatIf:
    """Feeds the arrivals and departures of a ledger to a second cell on other terms."""

    def __init__(
        self,
        recorded: State,
        start: State,
        policy: str | None,
        measure: Measure | None = None,
        queues: Mapping[Key, Json] | None = None,
    ) -> None:
        """Take two separate states from where the records begin. Both will be changed.

        `measure` tells the alignment of pods that another scheduler placed, which no record has.
        With None for the `policy` or the `queues`, the ledger's own hold.
        """
        self._recorded, self._recorded_tally = recorded, OutcomeTally(recorded, measure)
        self._cell, self._tally = Cell(start), OutcomeTally(start)
        self._policy, self._queues = policy, queues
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
            elif key.kind == "Queue" and self._queues is not None:
                continue
            elif key.kind not in _IRRELEVANT and not (is_own and new):
                self._submit(Load(key, _raw(_plain(new))) if new else Delete(key))

    def outcomes(self) -> tuple[Outcome, Outcome]:
        """Return the outcome so far as it was recorded, and as it would have been.

        Both count a pod for the queue that it is in at the end of the second, so they compare.
        """
        while self._cell.agenda.review():  # which would come a second after the last record
            self._settle()
        self._tally.advance(self._time)
        books = self._cell.state.fleet.queues
        queue_of = (lambda team: books.tree.account_for(*team).queue) if books else None
        return self._recorded_tally.outcome(queue_of), self._tally.outcome(queue_of)

    def _configure(self) -> None:
        recorded = self._recorded.settings
        settings = replace(recorded, mode="standalone", policy=self._policy or recorded.policy)
        # Here Moorage chooses the nodes, even if kube-scheduler had a say in the ledger.
        self._cell.state.configured = False
        self._submit(Configure(settings))
        if self._queues is not None and self._time:  # an empty ledger has no time yet
            self._replace_queues(self._queues)

    def _replace_queues(self, queues: Mapping[Key, Json]) -> None:
        """Load the given Queues and then delete the others, so that the cell always has some."""
        for key, queue in queues.items():
            plain = {name: part for name, part in queue.items() if name != "status"}
            self._submit(Load(key, _raw(plain | {"metadata": {"name": key.name}})))
        for name in sorted(self._cell.state.fleet.queues.queues):
            if (key := Key("Queue", "", name)) not in queues:
                self._submit(Delete(key))

    def _follow_pod(self, old: Entry | None, new: Entry | None, started: int | None) -> None:
        before, after = pod_in(old), pod_in(new)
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
        if cluster_terms.only_observe(self._recorded) and not is_static:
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
