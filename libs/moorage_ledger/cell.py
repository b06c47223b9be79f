"""A cell's state and agenda, moved forward together."""

from moorage_ledger.agenda import Agenda
from moorage_ledger.decide import Decision, decide
from moorage_ledger.state.state import State, evolve
from moorage_schemas.commands import Command, Reconcile, Reply
from moorage_schemas.events import ClaimAllocated, Configured, PodPlaced, Record

ALLOCATOR = "system:allocator"


class Cell:
    """What `plan` and the allocator drive: commands go in, and records come out."""

    def __init__(self, state: State, *, is_settled: bool = False) -> None:
        """Unless it `is_settled`, everything is due: the last leader may have stopped halfway."""
        self.state = state
        self.agenda = Agenda(state)
        if not is_settled:
            self.agenda.add([*state.objects, *state.gangs], "")

    def follow_up(self, command_id: str, time: int) -> Command | None:
        """Return the next command that earlier decisions or the time call for, if any."""
        due = self.agenda.pop(time)
        return Command(command_id, ALLOCATOR, time, *due) if due else None

    def apply(self, command: Command, decision: Decision) -> None:
        """Fold a decision into the state, and tell the agenda what it changed."""
        if isinstance(record := decision.outcome, Record):
            objects, cause = self.state.objects, command.cause or command.id
            last = {
                event.key: event for event in record.events if not isinstance(event, Configured)
            }
            before = [(key, objects.get(key)) for key in last]
            evolve(self.state, record)
            is_own = isinstance(command.action, Reconcile) and not self.state.fleet.may_evict
            for key, old in before:
                is_done = is_own and isinstance(last[key], (PodPlaced, ClaimAllocated))
                self.agenda.changed(key, old.view if old else None, cause, is_done=is_done)
            if isinstance(record.events[0], Configured):
                self.agenda.room_appeared(cause)
                self.agenda.add(sorted(self.state.gangs), cause)
        if isinstance(command.action, Reconcile):
            self.agenda.reconciled(command.action.key, decision.wait)

    def submit(self, command: Command, time: int) -> Record | Reply | None:
        """Decide and apply, for callers that would rather stop at a bug than go on."""
        decision = decide(self.state, command, time)
        if decision.fault:
            raise decision.fault
        self.apply(command, decision)
        return decision.outcome

    def settle_now(self, time: int) -> list[Record]:
        """Do as `settle` does, and then what would otherwise wait a second for more changes."""
        records = self.settle(time)
        while self.agenda.review():
            records += self.settle(time)
        return records

    def settle(self, time: int) -> list[Record]:
        """Run follow-ups until none is due. For callers with nothing else to serve."""
        records = []
        while command := self.follow_up(f"follow-up-{self.state.seq}", time):
            if isinstance(outcome := self.submit(command, time), Record):
                records.append(outcome)
        return records
