from prometheus_client import Counter, Gauge, Histogram

from moorage_ledger.scheduling import CREATION_FAILED
from moorage_schemas._commands import Reconcile
from moorage_schemas._events import Created, Noticed, Record

DECISIONS = Histogram(
    "moorage_decision_seconds",
    "Time to make one decision",
    ["action"],
    buckets=(0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3),
)
BAD_INPUTS = Counter(
    "moorage_bad_inputs", "Inputs that could not be read or decided, and were refused", ["fault"]
)
LEADING = Gauge("moorage_leading", "Whether this allocator is the one that writes")
CLAIM_ATTEMPTS = Counter(
    "resourceclaim_controller_create_attempts", "Attempts to make a claim from a template"
)
CLAIM_FAILURES = Counter("resourceclaim_controller_create_failures", "Those of them that failed")


def count(record: Record) -> None:
    for event in record.events if isinstance(record.command.action, Reconcile) else ():
        has_failed = isinstance(event, Noticed) and event.reason == CREATION_FAILED
        if has_failed or (isinstance(event, Created) and event.key.kind == "ResourceClaim"):
            CLAIM_ATTEMPTS.inc()
            CLAIM_FAILURES.inc(has_failed)
