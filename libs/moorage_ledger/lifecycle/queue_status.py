"""Keeps each Queue's status in step with its account, and its past use with the time."""

from collections.abc import Callable
from decimal import Context, Decimal

import msgspec
from msgspec.structs import replace

from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.events import Updated
from moorage_schemas.meta import Condition, Key, milliseconds, timestamp
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.queue_rows import foremost_rows
from moorage_schemas.queues import MAX_DEPTH, MEMORY, Queue, QueueStatus
from moorage_solver.queues.amounts import readable
from moorage_solver.queues.tree import PODS

DETACHED = Condition(
    "Attached",
    "False",
    "NoSuchParent",
    f"Its parent does not exist, or the parents form a circle or are over {MAX_DEPTH} deep. "
    "It is served as a queue without one.",
)
_STEPS = 16  # in one half-life, at which past use is brought up to date while nothing changes
_DECIMALS = Context(prec=30)  # unlike floats, these are the same on every machine


def reconcile(draft: Draft, key: Key, queue: Queue) -> None:
    """Bring a queue's status up to date."""
    old, half_life = queue.status, (draft.state.settings.usage_half_life or 0) * 1000
    new = replace(status_of(draft.state, key.name), as_of=old.as_of)
    then = milliseconds(old.as_of) if old.as_of else draft.time
    step, is_drifting = max(1000, half_life // _STEPS), half_life and old.past_use != old.used
    if new != old or not old.as_of or (is_drifting and then + step <= draft.time):
        now = milliseconds(timestamp(draft.time))
        past = _averaged(old, max(0, now - then), half_life) if half_life else {}
        new, then = replace(new, as_of=draft.now, past_use=past), now
        draft.put(Updated, key, draft.document(key) | {"status": msgspec.to_builtins(new)})
    if half_life and new.past_use != new.used:
        draft.wait = Wait(until=then + step)


def status_of(state: State, name: str) -> QueueStatus:
    """Return where a queue stands now. Its past use is as it was last written."""
    books = state.fleet.queues
    tree = books.tree
    account, resources = tree.accounts[name], list(tree.resources_of(tree.accounts[name]))

    def amounts(of: Callable[[str], int]) -> dict[str, str]:
        found = {each: readable(each, of(each)) for each in resources}
        return {each: quantity(amount) for each, amount in found.items() if amount > 0}

    nominal = sorted({*account.guaranteed, *account.inherited})
    status = QueueStatus(
        nominal={each: quantity(account.guarantee(each)) for each in nominal},
        limit={each: quantity(amount) for each, amount in sorted(account.limit.items())},
        guaranteed=amounts(lambda each: tree.assured(account, each)),
        share=amounts(lambda each: tree.share(account, each)),
        used=amounts(account.used),
        borrowed=amounts(lambda each: account.used(each) - account.guarantee(each)),
        waiting=amounts(account.awaited),
        past_use=books.queues[name].status.past_use if tree.heeds_past else {},
        running_pods=account.used(PODS),
        waiting_pods=account.awaited(PODS),
        conditions=(DETACHED,) if name in tree.orphans else (),
    )
    return replace(status, summary=_summary(status)) if state.in_cluster else status


def _summary(status: QueueStatus) -> dict[str, str]:
    """Return the columns, each with one amount for each name in the column `resources`."""
    rows = foremost_rows(status)
    columns = {"resources": [row.label for row in rows]}
    for field in "guarantee", "share", "used", "borrowed", "waiting":
        columns[field] = [row.spelled(getattr(row, field)) for row in rows]
    return {column: ",".join(cells) for column, cells in columns.items() if cells}


def _averaged(status: QueueStatus, elapsed: int, half_life: int) -> dict[str, str]:
    """Return the past use after a time in which the use has been as the status says."""
    kept = _DECIMALS.power(2, _DECIMALS.divide(-elapsed, half_life))
    past = {}
    for resource in sorted(status.used.keys() | status.past_use.keys()):
        used, before = (nanos(each.get(resource, "0")) for each in (status.used, status.past_use))
        apart = int(_DECIMALS.multiply(Decimal(before - used), kept))
        is_near = abs(apart) < (2**20 * UNIT if resource == MEMORY else UNIT // 1000)
        if amount := used + (0 if is_near else apart):
            past[resource] = quantity(amount)
    return past
