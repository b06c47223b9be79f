"""Manifests run through a cell that lives only in memory."""

from collections.abc import Iterable

import msgspec

from moorage_ledger.cell import Cell
from moorage_ledger.state import State
from moorage_objects.manifests import BadManifests, Manifest
from moorage_schemas._commands import Action, Command, Configure, Load, Reply, Settings


def plan(manifests: Iterable[Manifest], settings: Settings, time: int) -> State:
    """Raises `BadManifests`."""
    cell = Cell(State())

    def submit(action: Action, place: str) -> None:
        outcome = cell.submit(Command(f"plan-{cell.state.seq}", "plan", time, action), time)
        if isinstance(outcome, Reply) and outcome.refusal:
            raise BadManifests(f"{place}: {outcome.refusal.message}")
        cell.settle(time)

    submit(Configure(settings), "settings")
    for key, document, place in manifests:
        submit(Load(key, msgspec.Raw(msgspec.json.encode(document))), place)
    return cell.state
