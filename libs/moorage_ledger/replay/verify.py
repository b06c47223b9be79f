"""Makes every decision again from its recorded input, and compares."""

from difflib import unified_diff

import msgspec

from moorage_ledger.decide import RULES, decide
from moorage_ledger.replay.invariants import Invariants
from moorage_ledger.replay.substance import substance
from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_schemas.commands import Reply
from moorage_schemas.events import Change, Record
from moorage_solver.ranking.policies import POLICIES

_MAX_DIFF_LINES = 200


class Difference(Exception):
    """The ledger does not hold what its inputs lead to."""


class Verifier:
    """Follows a ledger record by record, and stops at the first that cannot be right."""

    def __init__(self, state: State) -> None:
        self.decisions = 0
        self.by_other_rules = 0  # made by an earlier release, and decided differently by this one
        self.first_by_other_rules = ""
        self._state = state
        self._newest_rules = 1
        self._invariants = Invariants(state)

    def step(self, record: Record) -> None:
        """Check the record and apply it. Raises `Difference`."""
        state = self._state
        if (first := record.events[0].seq) != state.seq + 1:
            raise Difference(f"{_heading(record)}: event {first} follows event {state.seq}")
        if record.time < state.time:
            raise Difference(f"{_heading(record)}: it is dated before the one that it follows")
        if difference := self._difference(record):
            if (policy := state.settings.policy) not in POLICIES:
                why = f"the ledger names the policy {policy}, which this release does not have"
                raise Difference(f"{_heading(record)} cannot be made again: {why}")
            if record.rules == RULES:
                raise Difference(f"{_heading(record)} comes out differently:\n{difference}")
            # Only a release from before an upgrade may have decided otherwise.
            if not self._newest_rules <= record.rules < RULES:
                rules = f"it claims rules {record.rules}, after rules {self._newest_rules}"
                why = f"{rules}, and this release has {RULES}"
                raise Difference(f"{_heading(record)} comes out differently; {why}:\n{difference}")
            self.by_other_rules += 1
            rules = f"was made under rules {record.rules}, and this release has {RULES}"
            self.first_by_other_rules = self.first_by_other_rules or f"{_heading(record)} {rules}"
        self._newest_rules = max(self._newest_rules, record.rules)
        try:
            evolve(state, record)
        except (BrokenLedger, msgspec.ValidationError) as error:
            raise Difference(f"{_heading(record)}: {error}") from None
        for key in {event.key for event in record.events if isinstance(event, Change)}:
            entry = state.objects.get(key)
            if entry and entry.view.metadata.resource_version != str(entry.seq):
                raise Difference(f"{_heading(record)}: the resourceVersion of {key} is not its seq")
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
                again = f"refused: {outcome.refusal.message}" if outcome.refusal else ()
            else:
                again = outcome.events if outcome else "a repeat of an earlier command"
        if msgspec.json.encode(again) == msgspec.json.encode(record.events):
            return ""
        sides = [
            substance(self._state, side) if isinstance(side, tuple) else side
            for side in (record.events, again)
        ]
        if sides[0] == sides[1]:
            return ""
        texts = (msgspec.json.encode(side or "no change", order="sorted") for side in sides)
        recorded, rerun = (msgspec.json.format(text).decode().splitlines() for text in texts)
        lines = list(unified_diff(recorded, rerun, "recorded", "rerun", n=6, lineterm=""))
        if len(lines) > _MAX_DIFF_LINES:
            lines[_MAX_DIFF_LINES:] = ["..."]
        return "\n".join(lines)


def _heading(record: Record) -> str:
    command = record.command
    action = str(command.action.__struct_config__.tag).partition(".")[0]
    subject = getattr(command.action, "key", None) or getattr(command.action, "node", "")
    what = f"{action} {subject}".strip()
    return f"The decision at seq {record.events[0].seq} ({what}, from {command.sender})"
