"""The few moves that gain the most: a waiting job let in, a node made whole, a pod aligned."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from moorage_ledger.planning import alignment, inventory, jobs, moves
from moorage_ledger.planning.jobs import Job
from moorage_ledger.planning.moves import Mover, Moves
from moorage_ledger.planning.report import Advice
from moorage_ledger.state.state import State
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.meta import Key
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.levels import Level
from moorage_solver.pods.standing import node_of

_OF_A_KIND = 3
_MOST_TRIES = 24  # for each kind of gain

_Gain = tuple[str, Moves]


def advise(
    state: State, waiting: Mapping[Key, Job], improvable: Mapping[Key, Level]
) -> list[Advice]:
    """Return a few gains of each kind. `improvable` has the level that those pods have now."""
    mover, found = Mover(state), []
    kinds = (
        _letting_in(mover, waiting),
        _making_whole(state, mover),
        _aligning(state, mover, improvable),
    )
    with overlay(state.fleet) as what_if:
        for gain, moved in chain.from_iterable(islice(kind, _OF_A_KIND) for kind in kinds):
            found.append(Advice(gain, moves.listed(state, moved), moves.cost(moved.units)[0]))
            mover.note(moved)
            moved.suppose(what_if)
    return found


def _letting_in(mover: Mover, waiting: Mapping[Key, Job]) -> Iterator[_Gain]:
    for key, job in islice(waiting.items(), _OF_A_KIND + 1):
        if (found := mover.room_for(job)) and found.units:
            yield f"{display_name(key)} can start", found


def _making_whole(state: State, mover: Mover) -> Iterator[_Gain]:
    """Yield moves that each free a whole node, those that restart the fewest devices first."""
    fleet, on = state.fleet, dict[str, list[EvictionUnit]]()
    for unit in (each for each in mover.units if each.devices):
        for node in set(map(node_of, unit.pods.values())):
            on.setdefault(node, []).append(unit)
    for node in sorted(on, key=lambda node: (moves.cost(on[node]), node))[:_MOST_TRIES]:
        whole = inventory.whole_nodes_free(fleet)
        found = _moved(state, mover, on[node], frozenset(fleet.domains.nodes - whole - {node}))
        with overlay(fleet) as what_if:
            if found:
                found.suppose(what_if)
            is_gained = node in inventory.whole_nodes_free(fleet) - whole
        if found and is_gained:
            yield f"node {node} is wholly free", found


def _aligning(state: State, mover: Mover, improvable: Mapping[Key, Level]) -> Iterator[_Gain]:
    alone = {unit.key: unit for unit in mover.units if unit.key in improvable}
    worst_first = sorted(alone, key=lambda key: (-improvable[key], alone[key].devices, key))
    for key in worst_first[:_MOST_TRIES]:
        used = frozenset(state.fleet.domains.nodes - inventory.whole_nodes_free(state.fleet))
        found = _moved(state, mover, [alone[key]], used)
        if found and (level := alignment.level_of(found.placements[key])) < improvable[key]:
            yield f"{display_name(key)} is on one {level.words}", found


def _moved(
    state: State, mover: Mover, units: Sequence[EvictionUnit], within: frozenset[str]
) -> Moves | None:
    """Return new places for some units on some nodes, unless any would be worse off there."""
    fleet, placed = state.fleet, []
    if any(key in fleet.absent for unit in units for key in unit.pods) or mover.overdraws(units):
        return None
    with overlay(fleet) as what_if:
        what_if.restart(Moves(units, ()).pods)
        for unit in sorted(units, key=lambda each: -each.devices):
            job = jobs.restarted(state, unit.pods, what_if)
            if (placements := job.place(state, within)) is None:
                return None
            if any(alignment.is_worse(state, unit.pods[k], each) for k, each in placements.items()):
                return None
            job.arrive(what_if, placements)
            placed.append((job, placements))
    return Moves(units, placed)
