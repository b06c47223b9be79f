"""The facts of whole records, for a reader that goes through a ledger in order."""

from moorage_ledger.facts.events import KINDS_WITH_FACTS, facts
from moorage_ledger.state.state import BrokenLedger, State
from moorage_schemas.commands import Create, Load, Mirror, Update
from moorage_schemas.events import Change, Deleted, Record
from moorage_schemas.facts import GangPlaced, Line, PodPlaced, Reference


def is_reported(record: Record) -> bool:
    """Tell whether a record stores what somebody else wrote, so that Moorage placed none of it."""
    return isinstance(record.command.action, Create | Load | Mirror | Update)


class FactReader:
    """Turns the records that follow a state into facts, and remembers the bodies that this needs.

    It folds no state, so it is much cheaper than a replay. `seq` is that of the last event read.
    """

    def __init__(self, start: State) -> None:
        self.seq = start.seq
        self._bodies = {
            key: entry.body for key, entry in start.objects.items() if key.kind in KINDS_WITH_FACTS
        }

    def read(self, record: Record) -> list[Line]:
        """Return the facts of the next record. Raises `BrokenLedger` if it is not the next."""
        lines = []
        gangs: dict[tuple[str, str], list[Reference]] = {}
        for event in record.events:
            if event.seq != self.seq + 1:
                raise BrokenLedger(f"event {event.seq} follows event {self.seq}")
            self.seq = event.seq
            if not isinstance(event, Change) or event.key.kind not in KINDS_WITH_FACTS:
                continue
            before = self._bodies.pop(event.key, None)
            if not isinstance(event, Deleted):
                self._bodies[event.key] = bytes(event.object)
            for fact in facts(before, event):
                lines.append(Line(event.seq, record.time, fact))
                # Members that somebody else bound come one by one, and were not placed as a gang.
                if isinstance(fact, PodPlaced) and fact.gang and not is_reported(record):
                    gangs.setdefault((fact.pod.namespace, fact.gang), []).append(fact.pod)
        for (namespace, gang), pods in gangs.items():
            lines.append(Line(self.seq, record.time, GangPlaced(namespace, gang, tuple(pods))))
        return lines
