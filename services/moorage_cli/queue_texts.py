"""Queues as `status` and `explain` show them."""

from collections.abc import Iterable, Iterator

from moorage_schemas.meta import Json
from moorage_schemas.quantity import quantity
from moorage_schemas.queue_rows import described, foremost_rows, rows_of
from moorage_schemas.queues import Queue
from moorage_schemas.text import listed

HEADER = (
    "QUEUE",
    "PARENT",
    "RESOURCE",
    "GUARANTEE",
    "SHARE",
    "USED",
    "BORROWED",
    "WAITING",
    "LIMIT",
)
_MOST_NAMED = 8


def table_rows(queues: Iterable[Queue]) -> Iterator[tuple[str, ...]]:
    """Yield the cells under `HEADER`. A queue that names and wants nothing has a row too."""
    for queue in queues:
        names, rows = (queue.metadata.name, queue.spec.parent or "-"), foremost_rows(queue.status)
        for row in rows:
            yield *names, row.label, *map(row.spelled, row[1:])
        if not rows:
            yield *names, *["-"] * (len(HEADER) - len(names))


def as_json(queue: Queue) -> Json:
    """Return a queue's entry in `status -o json`, whose amounts are quantities."""
    resources = []
    for row in rows_of(queue.status):
        amounts = (None if amount is None else quantity(amount) for amount in row[1:])
        resources.append(dict(zip(row._fields, (row.resource, *amounts), strict=True)))
    return {
        "name": queue.metadata.name,
        "parent": queue.spec.parent,
        "namespaces": queue.spec.namespaces,
        "weight": queue.spec.weight,
        "runningPods": queue.status.running_pods,
        "waitingPods": queue.status.waiting_pods,
        "resources": resources,
    }


def sentences(queue: Queue, every: Iterable[Queue]) -> Iterator[str]:
    """Yield a queue's terms, its place among every queue, and a line for each resource."""
    spec = queue.spec
    under = f", under queue {spec.parent}" if spec.parent else ""
    users = listed(list(spec.namespaces), _MOST_NAMED) if spec.namespaces else "no namespace"
    yield f"It has weight {spec.weight}{under}, and is open to {users}."
    if children := [q.metadata.name for q in every if q.spec.parent == queue.metadata.name]:
        yield f"Its numbers include those of {listed(children, _MOST_NAMED)}."
    if spec.max_priority is not None:
        yield f"A priority above {spec.max_priority} counts as that."
    if spec.min_run_seconds:
        yield f"A pod runs for {spec.min_run_seconds} s before another queue may take its room."
    for row in rows_of(queue.status):
        limit = "" if row.limit is None else f", and limited to {row.spelled(row.limit)}"
        yield f"{described(row)}. It is guaranteed {row.spelled(row.guarantee)}{limit}."
