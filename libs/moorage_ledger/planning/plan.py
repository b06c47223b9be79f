"""Manifests run through a cell that lives only in memory."""

from collections.abc import Callable, Iterable

from moorage_ledger.cell import Cell
from moorage_ledger.planning import standing
from moorage_ledger.state.state import State
from moorage_schemas.commands import Action, Configure, Settings
from moorage_schemas.events import Deleted, Noticed, Record
from moorage_schemas.meta import Json, Key


def plan(
    manifests: Iterable[tuple[Key, Json, str]],
    settings: Settings,
    time: int,
    evicted: Callable[[Key, str], None] = lambda key, why: None,
) -> State:
    """Load each object, given with its place in the files, and return the state that results.

    `evicted` hears of each pod that is removed on the way, and why. Raises `BadManifests`.
    """
    cell = Cell(State())
    reasons: dict[Key, str] = {}

    def follow(records: list[Record]) -> None:
        for event in (event for record in records for event in record.events):
            if isinstance(event, Noticed):
                reasons[event.key] = event.explanation
            elif isinstance(event, Deleted) and event.key.kind == "Pod":
                evicted(event.key, reasons.get(event.key, ""))

    def submit(action: Action, place: str) -> None:
        standing.checked(cell.submit(standing.command(cell.state, action, time), time), place)
        follow(cell.settle(time))

    submit(Configure(settings), "settings")
    for key, document, place in manifests:
        submit(standing.loading(key, document), place)
    follow(cell.settle_now(time))
    return cell.state
