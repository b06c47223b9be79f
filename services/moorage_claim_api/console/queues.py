"""The tree of Queues and the past of one, from their statuses, as `moorage status` reads them."""

from collections.abc import Iterator

import msgspec

from moorage_claim_api.console.picture import Picture
from moorage_claim_api.console.visibility import Visibility
from moorage_schemas.meta import Json, Key
from moorage_schemas.quantity import UNIT
from moorage_schemas.queue_rows import Row, foremost_rows, rows_of
from moorage_schemas.queues import Queue
from moorage_store.history import History

_POINTS = 240  # of a chart, at most


def tree(picture: Picture, visibility: Visibility) -> list[Json]:
    """Return the queues that the caller may see, each followed by those below it."""
    queues = {
        n: q for n, q in sorted(picture.fleet.queues.queues.items()) if visibility.sees_queue(q)
    }
    below: dict[str, list[str]] = {}
    for name, queue in queues.items():
        below.setdefault(queue.spec.parent, []).append(name)
    listed: set[str] = set()

    def branch(name: str, depth: int) -> Iterator[Json]:
        if name not in listed:
            listed.add(name)
            yield _queue(queues[name], depth, visibility)
            for child in below.get(name, ()):
                yield from branch(child, depth + 1)

    tops = [name for name, queue in queues.items() if queue.spec.parent not in queues]
    # A cluster may have queues that are each other's parents, and so below no top.
    return [each for name in (*tops, *queues) for each in branch(name, 0)]


async def chart(past: History, name: str, first: int, last: int, visibility: Visibility) -> Json:
    """Return a queue's statuses over the whole ledger, or of a long one an even sample."""
    points, seq, stride = [], last, (last - first) // _POINTS + 1
    hidden_since = None  # a line ends where the queue was closed to the caller
    while seq >= first and (found := await past.of_object(Key("Queue", "", name), seq, 1)):
        version = await past.whole(found[0])
        queue = msgspec.json.decode(version.body, type=Queue)
        if visibility.sees_queue(queue):
            if hidden_since is not None:
                points.append({"time": hidden_since, "rows": []})
            rows = rows_of(queue.status) if version.event != "deleted" else []
            points.append({"time": version.time, "rows": list(map(_row, rows))})
            hidden_since = None
        else:
            hidden_since = version.time
        seq = min(version.seq - 1, seq - stride)
    newest = await past.of_cell(last, 1)
    return {"points": points[::-1], "end": newest[0].time if newest else 0}


def _queue(queue: Queue, depth: int, visibility: Visibility) -> Json:
    status = queue.status
    return {
        "name": queue.metadata.name,
        "depth": depth,
        "weight": queue.spec.weight,
        "teams": list(filter(visibility.sees, queue.spec.namespaces)),
        "running": status.running_pods,
        "waiting": status.waiting_pods,
        "rows": list(map(_row, foremost_rows(status))),
    }


def _row(row: Row) -> Json:
    """Return a row's amounts, each as a number to draw and as a text to show."""
    amounts = dict(zip(Row._fields[1:], row[1:], strict=True))
    return {"resource": row.label} | {
        name: (None if amount is None else amount / UNIT, row.spelled(amount))
        for name, amount in amounts.items()
    }
