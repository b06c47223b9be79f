"""The state as plain data, from which a fold can go on as if it had started at the beginning."""

from collections import OrderedDict
from typing import Literal

from msgspec import Raw

from moorage_ledger.state.state import Entry, State, replace, view_of
from moorage_schemas.commands import Settings, Stored
from moorage_schemas.meta import Key
from moorage_solver.fleet.workload_mix import SavedWorkloadMix, WorkloadMix


class Head(Stored, frozen=True):
    """All of the state that does not follow from its objects."""

    format: Literal[1]
    seq: int
    time: int
    settings: Settings
    causes: tuple[tuple[Key, str, str], ...]  # each with its category
    gone: tuple[str, ...]
    recent: tuple[str, ...]
    departed: tuple[str, ...]
    demand: SavedWorkloadMix


class SavedObject(Stored, frozen=True, array_like=True):
    """One object in a snapshot."""

    key: Key
    seq: int
    created: int
    object: Raw


def capture(state: State) -> tuple[Head, list[Entry]]:
    """Return a snapshot's parts, quickly. Later changes to the state do not affect them."""
    causes = tuple((key, cause, state.categories[key]) for key, cause in state.causes.items())
    gone, recent = tuple(sorted(state.gone)), tuple(state.recent)
    summary = state.fleet.workload_mix.saved()
    head = Head(
        1,
        state.seq,
        state.time,
        state.settings,
        causes,
        gone,
        recent,
        tuple(state.departed),
        summary,
    )
    return head, list(state.objects.values())


def saved(entry: Entry) -> SavedObject:
    """Return an object as a snapshot stores it."""
    return SavedObject(entry.key, entry.seq, entry.created, Raw(entry.body))


def resume(head: Head) -> State:
    """Return a state that still lacks its objects. Add each with `restore`."""
    state = State()
    state.seq, state.time = head.seq, head.time
    state.configure(head.settings)
    for key, cause, category in head.causes:
        state.causes[key], state.categories[key] = cause, category
    state.gone = set(head.gone)
    state.recent = OrderedDict.fromkeys(head.recent)
    state.departed = OrderedDict.fromkeys(head.departed)
    state.fleet.workload_mix = WorkloadMix(head.demand)
    return state


def restore(state: State, each: SavedObject) -> None:
    """Add one object of a snapshot to the state."""
    body = bytes(each.object)
    entry = Entry(each.key, body, view_of(each.key, body), each.seq, each.created)
    replace(state, each.key, None, entry)
