"""The ledger's format: one record for each decision, one event for each object that it changed.

An event holds the whole object as it then stood, so folding and projecting need no rules, and old
ledgers open under new ones. Its type says what happened, for people and for Kubernetes Events.
"""

from typing import Literal

from msgspec import Raw

from moorage_schemas.commands import Command, Settings, Stored
from moorage_schemas.meta import Json, Key

MAX_RECORD_BYTES = 16 * 2**20


class Configured(Stored, frozen=True, tag="configured.v1"):
    seq: int
    settings: Settings


class Change(Stored, frozen=True):
    seq: int  # gapless from 1, and the object's resourceVersion
    previous: int  # the object's version before, or 0
    key: Key
    object: Raw


class Created(Change, frozen=True, tag="created.v1"):
    pass


class Updated(Change, frozen=True, tag="updated.v1"):
    pass


class Deleted(Change, frozen=True, tag="deleted.v1"):
    """The object is gone. Being marked for deletion is an update."""


class ClaimAllocated(Change, frozen=True, tag="claim-allocated.v1"):
    node: str


class ClaimReserved(Change, frozen=True, tag="claim-reserved.v1"):
    """A claim that was already allocated has one more consumer."""


class ClaimReleased(Change, frozen=True, tag="claim-released.v1"):
    """Consumers have gone, and with the last of them the allocation."""


class PodPlaced(Change, frozen=True, tag="pod-placed.v1"):
    node: str
    explanation: str
    aligned: str = ""  # the level reached, as in the annotation moorage.dev/aligned


class PodWaiting(Change, frozen=True, tag="pod-waiting.v1"):
    cause: str  # stays the same while only the numbers in the explanation move
    explanation: str
    category: str = ""  # one of a few, for metrics


class Noticed(Change, frozen=True, tag="noticed.v1"):
    """An update that the object's owner should hear of, as a Kubernetes Event."""

    reason: str
    explanation: str
    warning: bool = True
    why: Json | None = None  # the cause, where the explanation may name other objects


Event = (
    Configured
    | Created
    | Updated
    | Deleted
    | ClaimAllocated
    | ClaimReserved
    | ClaimReleased
    | PodPlaced
    | PodWaiting
    | Noticed
)


class Record(Stored, frozen=True):
    format: Literal[1]
    rules: int  # the revision of the rules that decided it
    time: int  # milliseconds since 1970, by the allocator's clock; never runs backwards
    command: Command
    events: tuple[Event, ...]

    @property
    def last_seq(self) -> int:
        return self.events[-1].seq
