"""What every simulation shares: a seed, a core, weighted moves, and the checker."""

import random
from contextlib import suppress

import msgspec

from moorage_ledger.cell import Cell
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State, evolve
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Configure
from moorage_solver.ranking.policies import POLICIES
from tests.simulation.checker import Checker
from tests.support.core import Core


def move(weight):
    def mark(method):
        method.weight = weight
        return method

    return mark


class World:
    def __init__(self, seed, **settings):
        self.random = random.Random(seed)
        self.core = Core(**settings)
        self.checker = Checker()
        self._checked = 0
        self._names = 0

    def run(self, steps):
        moves = [
            getattr(self, name) for name in dir(self) if hasattr(getattr(self, name), "weight")
        ]
        for chosen in self.random.choices(moves, [each.weight for each in moves], k=steps):
            with suppress(Refused):
                chosen()
            self.check()
        return self

    def check(self):
        for record in self.core.records[self._checked :]:
            self.checker.read(msgspec.json.encode(record))
        self._checked = len(self.core.records)

    def name(self, prefix):
        self._names += 1
        return f"{prefix}-{self._names}"

    def some(self, kind, fits=lambda document: True):
        """A random object of the kind, or None."""
        found = [each for each in self.core.all(kind) if fits(each)]
        return self.random.choice(found) if found else None

    @move(5)
    def time_passes(self):
        self.core.wait(self.random.choice([1, 20, 400]))

    @move(1)
    def the_policy_changes(self):
        policy = self.random.choice(list(POLICIES))
        self.core.submit(
            Configure(msgspec.structs.replace(self.core.state.settings, policy=policy))
        )

    @move(0.5)
    def the_leader_reads_the_whole_ledger(self):
        state = State()
        with state.catching_up():
            for record in self.core.records:
                evolve(state, record)
        self._take_over(state)

    def _take_over(self, state):
        self.core.state, self.core.cell = state, Cell(state)
        self.core.wait(0)

    @move(2)
    def the_leader_restarts_from_a_snapshot(self):
        """All caches go, so the rerun in `--verify`, which keeps them, shows if they matter."""
        head, entries = snapshot.capture(self.core.state)
        state = snapshot.resume(msgspec.json.decode(msgspec.json.encode(head), type=snapshot.Head))
        for entry in entries:
            snapshot.restore(state, snapshot.saved(entry))
        self._take_over(state)
