"""Reads the sentences of records that were stored before causes were values.

No other code may parse a message. These patterns are frozen with the format that they read.
"""

import re

from moorage_schemas.causes.value import ANOTHER_TEAM, Cause, Readers, cause, words
from moorage_schemas.meta import Key

# A gang's name is a label's value, which may have capitals and underscores.
_NAMED = r"(pod|claim|gang|ResourceClaim) ([-a-z0-9]+)/([-.\w]*\w)"
_RESERVED = "draining "
QUOTING = ("words", "reserved-earlier")  # the causes that may hold such a sentence


def masked(text: str, readers: Readers) -> str:
    """Return a message without the pods, gangs and claims of other teams."""
    if readers is None:
        return text
    return re.sub(_NAMED, lambda named: named[0] if named[2] in readers else ANOTHER_TEAM, text)


def why_waiting(summary: str, message: str) -> Cause:
    """Return the cause of a pod's wait, as far as any decision depends on it."""
    if summary.startswith(_RESERVED):
        return cause("reserved-earlier", node=summary.removeprefix(_RESERVED), text=message)
    return cause("said-earlier", summary=summary, details=tuple(map(words, message.splitlines())))


def preemptor(message: str) -> Key | None:
    """Return whom a pod was evicted for. A PodGroup's gang reads like one that a label names."""
    named = re.search(f", to make room for {_NAMED}: ", message)
    return Key(named[1].capitalize(), named[2], named[3]) if named else None
