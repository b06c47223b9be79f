"""Makes every decision again from its recorded input, and compares."""

from difflib import unified_diff

import msgspec

from moorage_ledger.decide import RULES, decide
from moorage_ledger.replay.invariants import Invariants
from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_schemas.commands import Reply
from moorage_schemas.events import Record

_MAX_DIFF_LINES = 200


class Difference(Exception):
    """The ledger does not hold what its inputs lead to."""


class Verifier:
    def __init__(self, state: State) -> None:
        self.decisions = 0
        self.by_other_rules = 0  # made by another release, and decided differently by this one
        self.first_by_other_rules = ""
        self._state = state
        self._invariants = Invariants(state)

    def step(self, record: Record) -> None:
        """Check the record and apply it. Raises `Difference`."""
        state = self._state
        if (first := record.events[0].seq) != state.seq + 1:
            raise Difference(f"{_heading(record)}: event {first} follows event {state.seq}")
        if record.time < state.time:
            raise Difference(f"{_heading(record)}: it is dated before the one that it follows")
        if difference := self._difference(record):
            if record.rules == RULES:
                raise Difference(f"{_heading(record)} comes out differently:\n{difference}")
            self.by_other_rules += 1
            rules = f"was made under rules {record.rules}, and this release has {RULES}"
            self.first_by_other_rules = self.first_by_other_rules or f"{_heading(record)} {rules}"
        try:
            evolve(state, record)
        except (BrokenLedger, msgspec.ValidationError) as error:
            raise Difference(f"{_heading(record)}: {error}") from None
        for broken in self._invariants.broken_by(record):
            raise Difference(f"{_heading(record)} breaks an invariant: {broken}")
        self.decisions += 1

    def _difference(self, record: Record) -> str:
        again: object
        # The ledger's time stands still while the allocator's clock is behind it, by any amount.
        is_behind = record.time == self._state.time
        clock = min(record.time, record.command.sent) if is_behind else record.time
        try:
            outcome = decide(self._state, record.command, clock).outcome
        except Exception as error:
            again = f"cannot be decided: {error!r}"
        else:
            if isinstance(outcome, Reply):
                again = f"refused: {outcome.refusal.message}" if outcome.refusal else "no change"
            else:
                again = outcome.events if outcome else "a repeat of an earlier command"
        sides = [msgspec.json.encode(side) for side in (record.events, again)]
        if sides[0] == sides[1]:
            return ""
        sorted_sides = (msgspec.json.encode(msgspec.json.decode(s), order="sorted") for s in sides)
        recorded, rerun = (msgspec.json.format(side).decode().splitlines() for side in sorted_sides)
        lines = list(unified_diff(recorded, rerun, "recorded", "rerun", n=6, lineterm=""))
        return "\n".join(lines[:_MAX_DIFF_LINES] + ["..."] * (len(lines) > _MAX_DIFF_LINES))


def _heading(record: Record) -> str:
    command = record.command
    action = str(command.action.__struct_config__.tag).partition(".")[0]
    subject = getattr(command.action, "key", None) or getattr(command.action, "node", "")
    what = f"{action} {subject}".strip()
    return f"The decision at seq {record.events[0].seq} ({what}, from {command.sender})"
