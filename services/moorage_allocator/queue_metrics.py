"""Gauges of the queues, from the statuses that the allocator has written.

The queues' own accounts are not read: they belong to the thread that decides, and catch up when
they are asked.
"""

from collections.abc import Mapping

from prometheus_client.core import GaugeMetricFamily

from moorage_schemas.quantity import UNIT
from moorage_schemas.queue_rows import rows_of
from moorage_schemas.queues import Queue

MOST_ROWS = 4000  # pairs of a queue and a resource, in one scrape
_LABELS = ("queue", "parent", "resource")


def gauges(queues: Mapping[str, Queue]) -> list[GaugeMetricFamily]:
    """Return the gauges of as many queues as `MOST_ROWS` has room for, in the order of names."""
    amounts = (  # in the order of a row
        GaugeMetricFamily("moorage_queue_guarantee", "What a queue is guaranteed", labels=_LABELS),
        GaugeMetricFamily("moorage_queue_share", "What it is due now", labels=_LABELS),
        GaugeMetricFamily("moorage_queue_used", "What it holds", labels=_LABELS),
        GaugeMetricFamily("moorage_queue_borrowed", "Held above its guarantee", labels=_LABELS),
        GaugeMetricFamily("moorage_queue_waiting", "What its waiting pods ask", labels=_LABELS),
        GaugeMetricFamily("moorage_queue_limit", "The most that it may hold", labels=_LABELS),
    )
    room, left_out = MOST_ROWS, len(queues)
    for name in sorted(queues):
        rows = rows_of(queues[name].status)
        if (room := room - max(1, len(rows))) < 0:
            break
        left_out -= 1
        for row in rows:
            labels = name, queues[name].spec.parent, row.resource
            for gauge, amount in zip(amounts, row[1:], strict=True):
                if amount is not None:
                    gauge.add_metric(labels, amount / UNIT)
    meaning = "Queues that have no gauges, since there are too many"
    return [*amounts, GaugeMetricFamily("moorage_queues_left_out", meaning, left_out)]
