import collections
from collections.abc import Iterator
from functools import cache

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage_allocator import queue_metrics
from moorage_ledger.facts import pods
from moorage_ledger.facts.records import is_reported
from moorage_ledger.scheduling.pod_turn import CREATION_FAILED
from moorage_ledger.state.state import State
from moorage_schemas.commands import Reconcile
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Created, Noticed, Record
from moorage_schemas.facts import PodPlaced
from moorage_schemas.meta import Key

DECISIONS = Histogram(
    "moorage_decision_seconds",
    "Time to make one decision",
    ["action"],
    buckets=(0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3),
)
BAD_INPUTS = Counter(
    "moorage_bad_inputs", "Inputs that could not be read or decided, and were refused", ["fault"]
)
SLOW = Gauge("moorage_slow_decision", "Whether the decision under way has taken over 2 s")
LEADING = Gauge("moorage_leading", "Whether this allocator is the one that writes")
CLAIM_ATTEMPTS = Counter(
    "resourceclaim_controller_create_attempts", "Attempts to make a claim from a template"
)
CLAIM_FAILURES = Counter("resourceclaim_controller_create_failures", "Those of them that failed")
LAG = Gauge("moorage_input_lag_seconds", "How long the last input waited for the allocator")
PLACEMENTS = Counter("moorage_placements", "Pods placed, by the alignment reached", ["aligned"])
# Looking a label up costs more than counting.
decisions, _placements = cache(DECISIONS.labels), cache(PLACEMENTS.labels)

PodVersions = dict[Key, pods.PodVersion | None]


class _OfTheState(Collector):
    """Read when scraped, and only from the leader, so that replicas do not add up."""

    state: State | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (state := self.state) is None:
            return
        waits = state.categories.copy()  # a long decision goes on beside this
        waiting = GaugeMetricFamily("moorage_waiting_pods", "Pods that wait", labels=["cause"])
        categories = collections.Counter(waits.values())
        for category, number in sorted(categories.items()):
            waiting.add_metric([category or "other"], number)
        yield waiting
        fleet = state.fleet
        free = sum(len(pool.devices) for pool in list(fleet.pools.values())) - len(fleet.holdings)
        views = (entry.view for entry in map(state.objects.get, waits) if entry)
        is_wanted = any(isinstance(pod, Pod) and pod.spec.resource_claims for pod in views)
        meaning = "Devices that stand free while a pod with claims waits"
        yield GaugeMetricFamily(
            "moorage_stranded_devices", meaning, max(0, free) if is_wanted else 0
        )
        yield from queue_metrics.gauges(fleet.queues.queues.copy())


REGISTRY.register(_OF_THE_STATE := _OfTheState())


def lead(state: State | None) -> None:
    """Report on this state as the leader, or with None stop reporting."""
    _OF_THE_STATE.state = state
    LEADING.set(state is not None)


def pods_of(record: Record, state: State) -> PodVersions:
    """Return the pods that a decision may have placed, as they stand in this state.

    The state's own views are taken, since to decode the events again would slow every decision.
    """
    found: PodVersions = {}
    for event in () if is_reported(record) else record.events:
        if isinstance(event, Change) and event.key.kind == "Pod":
            entry = state.objects.get(event.key)
            pod = entry.view if entry else None
            found[event.key] = pods.PodVersion(pod, None) if isinstance(pod, Pod) else None
    return found


def count(record: Record, before: PodVersions, state: State) -> None:
    """Count a record that has been applied. `before` is what `pods_of` gave until then."""
    for key, after in pods_of(record, state).items():
        for fact in pods.compare(key, before[key], after):
            if isinstance(fact, PodPlaced):
                _placements(fact.aligned or "none").inc()
    for event in record.events if isinstance(record.command.action, Reconcile) else ():
        has_failed = isinstance(event, Noticed) and event.reason == CREATION_FAILED
        if has_failed or (isinstance(event, Created) and event.key.kind == "ResourceClaim"):
            CLAIM_ATTEMPTS.inc()
        if has_failed:
            CLAIM_FAILURES.inc()
