"""Work queue metrics, under the names that Kubernetes' controllers use."""

from prometheus_client import Counter, Gauge

DEPTH = Gauge("workqueue_depth", "Items that wait for a worker", ["name"])
ADDS = Counter("workqueue_adds", "Items that were queued", ["name"])
RETRIES = Counter("workqueue_retries", "Items that were queued again after a failure", ["name"])
