"""Finds the inputs on which leaders keep failing. No I/O.

A leader whose decision runs long leaves a note that names the input, and another when the decision
has ended. So if it is killed meanwhile, or runs out of memory, its successors know at what.
"""

from collections import Counter

import msgspec
from msgspec import Raw, Struct

from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_ledger.state.state import State
from moorage_schemas.commands import Command, Reconcile, Reply

NOTE = "note"  # stands for the command's id in a reply that is a note
MAX_FAILURES = 3


class _Note(Struct, rename="camel"):
    input: str = ""
    has_ended: bool = True


def name_of(state: State, command: Command) -> str:
    """Name an input so that another leader knows it again.

    A Reconcile has a new id each time. It is the same input while its objects are the same.
    """
    if not isinstance(command.action, Reconcile):
        return f"command {command.id} of {command.sender}"
    key = command.action.key
    keys = [key]
    if membership := state.gangs.get(key):
        keys = [*membership.waiting, *GangTerms(state, key).sources]
    seqs = [entry.seq for entry in map(state.objects.get, keys) if entry]
    pods = f" with {len(membership.waiting)} waiting" if membership else ""
    return f"{key.kind} {key.namespace}/{key.name}{pods} as of seq {max(seqs, default=0)}"


def note(seq: int, name: str = "", *, has_ended: bool = True) -> bytes:
    """Encode a note, which says that the decision of an input is under way or has ended."""
    return msgspec.json.encode(
        Reply(NOTE, seq, object=Raw(msgspec.json.encode(_Note(name, has_ended))))
    )


class Suspects:
    """Counts, for each input, the leaders that began to decide it and never ended."""

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()

    def read(self, reply: Reply) -> None:
        """Take the next of the earlier leaders' notes."""
        found = msgspec.json.decode(reply.object, type=_Note)
        if found.has_ended:
            del self._failures[found.input]
        else:
            self._failures[found.input] += 1

    def proven(self) -> list[str]:
        """Return the names of the inputs that are not to be decided again."""
        return [name for name, count in self._failures.items() if count >= MAX_FAILURES]
