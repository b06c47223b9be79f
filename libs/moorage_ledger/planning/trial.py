"""Tries commands on a state with the core's own turns, and then takes them all back."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moorage_ledger.cell import Cell
from moorage_ledger.decide import RULES, Decision
from moorage_ledger.planning import standing
from moorage_ledger.scheduling.preemption import PREEMPTED
from moorage_ledger.state import state as fold
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State
from moorage_schemas.commands import Command, Explain
from moorage_schemas.events import Change, Noticed, PodPlaced, Record
from moorage_schemas.meta import Key


class Trial(Cell):
    """A cell that starts with nothing due, and remembers what each of its records replaced."""

    def __init__(self, state: State) -> None:
        super().__init__(state, is_settled=True)
        self.evicted: dict[Key, str] = {}  # each pod that was preempted, and why
        self._replaced: list[tuple[Key, Entry | None]] = []
        self._placed = 0
        self._on_placed: Callable[[int], None] = lambda placed: None
        self._workload_mix = copy.deepcopy(state.fleet.workload_mix)

    def apply(self, command: Command, decision: Decision) -> None:
        """Fold a decision into the state, and keep what is needed to take it back."""
        events = decision.outcome.events if isinstance(decision.outcome, Record) else ()
        for key in dict.fromkeys(each.key for each in events if isinstance(each, Change)):
            self._replaced.append((key, self.state.objects.get(key)))
        notices = (each for each in events if isinstance(each, Noticed))
        self.evicted |= {each.key: each.explanation for each in notices if each.reason == PREEMPTED}
        super().apply(command, decision)
        self._placed += sum(isinstance(each, PodPlaced) for each in events)
        self._on_placed(self._placed)

    def load(self, manifest: standing.Manifest) -> None:
        """Load an object, and decide nothing about it yet. Raises `BadManifests`."""
        key, document, place = manifest
        action, time = standing.loading(key, document), self.state.time
        standing.checked(self.submit(standing.command(self.state, action, time), time), place)

    def run(self, on_placed: Callable[[int], None]) -> None:
        """Give everything its turn that is due. `on_placed` hears how many pods have got a node."""
        self._on_placed = on_placed
        self.settle_now(self.state.time)

    @contextmanager
    def editing(self) -> Iterator[Draft]:
        """Give a draft, whose events are applied when the block ends."""
        draft = scratch(self.state)
        yield draft
        if draft.events:
            record = Record(1, RULES, draft.time, draft.command, tuple(draft.events))
            self.apply(draft.command, Decision(record))

    def undo(self) -> None:
        """Put every object back as it was. The trial is of no use afterwards."""
        state = self.state
        for key, entry in reversed(self._replaced):
            if (current := state.objects.get(key)) or entry:
                fold.replace(state, key, current, entry)
            for told in state.causes, state.categories, state.gists:
                told.pop(key, None)
        state.fleet.workload_mix = self._workload_mix


def scratch(state: State) -> Draft:
    """Return a draft that answers no command."""
    command = standing.command(state, Explain(Key("", "", "")), state.time)
    return Draft(state, command, state.time)
