"""A Queue's status by resource, as tables, explanations and metrics show it."""

from typing import NamedTuple

from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.queues import CPU, MEMORY, QueueStatus
from moorage_schemas.quota import DEVICES, REQUESTS


class Row(NamedTuple):
    """Where one queue stands in one resource. The amounts are in nano-units."""

    resource: str  # as a quota spells it in full
    guarantee: int  # whether it is wanted or not
    share: int
    used: int
    borrowed: int
    waiting: int
    limit: int | None

    @property
    def label(self) -> str:
        """The resource's short name, such as `cpu` or the name of a class."""
        return self.resource.removesuffix(DEVICES).removeprefix(REQUESTS)

    def spelled(self, amount: int | None) -> str:
        """Return an amount of this resource for people. None stands for no limit."""
        if amount is None:
            return "unlimited"
        return quantity(amount) if self.resource == MEMORY else f"{amount / UNIT:.12g}"


def rows_of(status: QueueStatus) -> list[Row]:
    """Return a row for each resource that a queue names, holds or wants, with devices first."""
    columns = status.nominal, status.share, status.used, status.borrowed, status.waiting
    resources = set(status.limit).union(*columns)
    rows = []
    for resource in sorted(resources, key=lambda name: (name in (CPU, MEMORY), name)):
        guarantee, share, used, borrowed, waiting = (nanos(c.get(resource, "0")) for c in columns)
        limit = nanos(status.limit[resource]) if resource in status.limit else None
        rows.append(Row(resource, guarantee, share, used, borrowed, waiting, limit))
    return rows


def foremost_rows(status: QueueStatus) -> list[Row]:
    """Return the rows of devices and of what the spec names. If there are none, return all."""
    rows = rows_of(status)
    named = status.nominal.keys() | status.limit.keys()
    return [r for r in rows if r.resource in named or r.resource not in (CPU, MEMORY)] or rows


def described(row: Row) -> str:
    """Return a row as a phrase, such as `gpu: uses 6 (2 borrowed), share 6, waits for 10`."""
    text = f"{row.label}: uses {row.spelled(row.used)}"
    if row.borrowed:
        text += f" ({row.spelled(row.borrowed)} borrowed)"
    text += f", share {row.spelled(row.share)}"
    if row.waiting:
        text += f", waits for {row.spelled(row.waiting)}"
    return text
