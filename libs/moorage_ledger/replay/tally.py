"""Adds up how the pods of a ledger fare: in all, and by queue."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import UNSET, Struct, UnsetType

from moorage_ledger.cluster.refused import CALLED_OFF
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import cluster_terms
from moorage_ledger.scheduling.preemption import PREEMPTED
from moorage_ledger.state.state import Entry, State
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Noticed, PodPlaced, Record
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import Team, claim_keys, team_of

Measure = Callable[[State, Pod], str]  # gives the level at which a placed pod is aligned


class QueueOutcome(Struct, rename="camel"):
    """How the pods of one queue fared, without those of the queues below it."""

    placed: int
    never_placed: int
    mean_wait_seconds: float
    longest_wait_seconds: float
    evicted: int | None  # None: another scheduler's evictions are not recorded


class Outcome(Struct, rename="camel"):
    """How the pods of a ledger fared under one policy."""

    policy: str
    placed: int
    never_placed: int  # left while waiting, or waiting at the end
    mean_wait_seconds: float  # of those placed
    longest_wait_seconds: float
    aligned: dict[str, int]
    mean_stranded_devices: float  # over time: free, while a pod that has claims waits
    queues: dict[str, QueueOutcome] | UnsetType = UNSET  # "" is for the pods of no queue


@dataclass
class _Figures:
    """The counts of one team. Times are in milliseconds."""

    placed: int = 0
    left_waiting: int = 0
    waited: int = 0
    longest: int = 0
    evicted: int = 0


class OutcomeTally:
    """Follows one state, and counts its placements, waits and evictions."""

    def __init__(self, state: State, measure: Measure | None = None) -> None:
        self._measure = measure
        self._unmeasured: set[Key] = set()  # placed by another scheduler
        self.started: dict[Key, int] = {}  # pods that are running, and since when
        self._state = state
        self._waiting: dict[Key, int] = {}
        # Since when it had waited, for how long, how it is aligned, and in whose figures.
        self._placements: dict[Key, tuple[int, int, str, _Figures]] = {}
        self._teams: dict[Key, Team] = {}
        self._figures: dict[Team, _Figures] = defaultdict(_Figures)
        self._waiting_for_devices: set[Key] = set()
        self._stranded = 0
        self._aligned: Counter[str] = Counter()
        self._first_time = self._time = state.time
        self._idle = self._devices = 0
        for key in state.objects:
            self._note(key, state.time)

    def advance(self, time: int) -> None:
        """Let the time pass with no change."""
        if not self._first_time:
            self._first_time = self._time = time
        self._stranded += self._idle * max(0, time - self._time)
        self._time = max(self._time, time)

    def count(self, record: Record) -> None:
        """Add a record to the figures, once it has been applied to the state."""
        self.advance(record.time)
        for event in record.events:
            if isinstance(event, Noticed) and event.reason in (PREEMPTED, CALLED_OFF):
                self._of(event.key).evicted += 1 if event.reason == PREEMPTED else -1
            if isinstance(event, PodPlaced):
                self._take_back(event.key)
                since = self._waiting.pop(event.key, record.time)
                waited, figures = record.time - since, self._of(event.key)
                self._placements[event.key] = since, waited, event.aligned, figures
                self._add(figures, waited, event.aligned, 1)
                if cluster_terms.only_observe(self._state):
                    self._unmeasured.add(event.key)
            if isinstance(event, Change):
                self._note(event.key, record.time)
        self._measure_observed()
        self._idle = 0
        if self._waiting_for_devices:
            fleet = self._state.fleet
            self._devices = self._devices or sum(len(pool.devices) for pool in fleet.pools.values())
            self._idle = max(0, self._devices - len(fleet.holdings))

    def outcome(self, queue_of: Callable[[Team], str] | None = None) -> Outcome:
        """Return the figures so far. With `queue_of`, also those of each queue that it names."""
        span = self._time - self._first_time
        teams = [*self._figures.items()]
        teams += [(self._teams[key], _Figures(left_waiting=1)) for key in self._waiting]
        total, queues = self._summed([figures for _, figures in teams]), defaultdict(list)
        if queue_of:
            for team, figures in teams:
                queues[queue_of(team)].append(figures)
        return Outcome(
            "observed" if cluster_terms.only_observe(self._state) else self._state.settings.policy,
            total.placed,
            total.never_placed,
            total.mean_wait_seconds,
            total.longest_wait_seconds,
            dict(sorted((+self._aligned).items())),
            round(self._stranded / span if span else self._idle, 2),
            {name: self._summed(queues[name]) for name in sorted(queues)} if queue_of else UNSET,
        )

    def _summed(self, teams: list[_Figures]) -> QueueOutcome:
        placed = sum(team.placed for team in teams)
        return QueueOutcome(
            placed,
            sum(team.left_waiting for team in teams),
            round(sum(team.waited for team in teams) / max(placed, 1) / 1000, 3),
            max((team.longest for team in teams), default=0) / 1000,
            None
            if cluster_terms.only_observe(self._state)
            else sum(team.evicted for team in teams),
        )

    def _of(self, key: Key) -> _Figures:
        """Return the figures of a pod's team. The pod may have gone in the last record."""
        pod = pod_in(self._state.objects.get(key))
        return self._figures[team_of(pod) if pod else self._teams.get(key, (key.namespace, ""))]

    def _add(self, figures: _Figures, waited: int, aligned: str, sign: int) -> None:
        figures.placed += sign
        figures.waited += sign * waited
        figures.longest = max(figures.longest, waited)
        if aligned:
            self._aligned[aligned] += sign

    def _measure_observed(self) -> None:
        """Each kind has a watch of its own, so a pod's node may be seen before its devices."""
        for key in list(self._unmeasured):
            pod = pod_in(self._state.objects.get(key))
            if not (self._measure and pod and pod.placed) or pod.finished:
                self._unmeasured.remove(key)
            elif all(map(self._state.fleet.is_allocated, claim_keys(pod))):
                self._unmeasured.remove(key)
                if aligned := self._measure(self._state, pod):
                    self._aligned[aligned] += 1

    def _take_back(self, key: Key) -> None:
        """In a cluster an assignment may be vetoed or moved, and the pod has then waited on."""
        if placement := self._placements.pop(key, None):
            self._waiting[key], waited, aligned, figures = placement
            self._add(figures, waited, aligned, -1)

    def _note(self, key: Key, time: int) -> None:
        if key.kind == "ResourceSlice":
            self._devices = 0  # to be counted again
        if key.kind != "Pod":
            return
        pod = pod_in(self._state.objects.get(key))
        self._waiting_for_devices.discard(key)
        if not (pod and (pod.waiting or pending_writes.attempt(pod))):
            self._placements.pop(key, None)
        if pod and pod.waiting:
            self._take_back(key)
            self._waiting.setdefault(key, time)
            if pod.spec.resource_claims:
                self._waiting_for_devices.add(key)
        elif self._waiting.pop(key, None) is not None and not (pod and pod.placed):
            self._of(key).left_waiting += 1
        if pod and pod.placed and not pod.finished:
            self.started.setdefault(key, time)
        else:
            self.started.pop(key, None)
        if pod:
            self._teams[key] = team_of(pod)
        else:
            self._teams.pop(key, None)


def pod_in(entry: Entry | None) -> Pod | None:
    """Return the pod that an entry holds, if it holds one."""
    return entry.view if entry and isinstance(entry.view, Pod) else None
