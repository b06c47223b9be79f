"""A decision while it is being made: its events so far, laid over the state."""

from collections.abc import Hashable
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage_ledger.state.state import Entry, State, view_of
from moorage_schemas.commands import Command, Reconcile
from moorage_schemas.events import Change, Created, Deleted, Event
from moorage_schemas.meta import Json, Key, Object, timestamp
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.pod_selectors import PodSelector
from moorage_solver.pods.requests import Amounts

T = TypeVar("T", bound=Object)

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # as in Kubernetes: no vowels, so no words
_SUFFIX_OF_BYTE = (_SUFFIX_LETTERS * 10)[:256].encode()
_MAX_GENERATED_NAME = 63


class ShareWait(Struct, frozen=True):
    """What a waiting pod or gang asks of its queue, and how that stood at its last turn."""

    account: str
    asked: Amounts
    is_within_share: bool
    is_holding: bool = False  # nodes, so that the queue's books count it already


class Wait(Struct, frozen=True):
    """What would make another look at an object worthwhile. Advice to the agenda; not recorded."""

    room_for: Hashable | None = None  # pods with an equal value succeed or fail together
    objects: tuple[Key, ...] = ()
    until: int | None = None
    # If given, freed room helps only where it would hold one of these.
    needs: tuple[Demand, ...] = ()
    neighbours: tuple[PodSelector, ...] = ()  # a change to any such pod may help too
    limit: str = ""  # the queue whose limit it has met: only what that one frees can help
    share: ShareWait | None = None


class Draft:
    """Collects the events of one decision. Reads see them, and the state is left alone."""

    def __init__(self, state: State, command: Command, time: int) -> None:
        self.state = state
        self.command = command
        self.time = time
        self.events: list[Event] = []
        self.wait: Wait | None = None
        self.answer: bytes | None = None  # for a command that has no event to show for itself
        self._changed: dict[Key, Change] = {}

    @property
    def now(self) -> str:
        """The decision's time, as Kubernetes writes one."""
        return timestamp(self.time)

    @property
    def is_thorough(self) -> bool:
        """Whether this is a turn that has been asked to search the whole fleet."""
        return isinstance(self.command.action, Reconcile) and self.command.action.is_thorough

    @property
    def next_seq(self) -> int:
        """The number that the next event gets."""
        return self.state.seq + len(self.events) + 1

    def get(self, key: Key) -> Entry | None:
        """Return an object as it stands after the events so far."""
        entry = self.state.objects.get(key)
        if (change := self._changed.get(key)) is None:
            return entry
        if isinstance(change, Deleted):
            return None
        body = bytes(change.object)
        created = entry.created if entry else change.seq
        return Entry(key, body, view_of(key, body), change.seq, created)

    def has_changed(self, key: Key) -> bool:
        """Tell whether this decision has an event for the object."""
        return key in self._changed

    def view(self, key: Key, kind: type[T]) -> T | None:
        """Return an object's typed view, if it exists and has that type."""
        entry = self.get(key)
        return entry.view if entry and isinstance(entry.view, kind) else None

    def document(self, key: Key) -> Json:
        """Return an object that exists as JSON, to edit."""
        change = self._changed.get(key)
        document: Json = msgspec.json.decode(
            change.object if change else self.state.objects[key].body
        )
        return document

    def put(self, event: type[Change], key: Key, document: Json, **fields: Any) -> None:
        """Add an event with this new version of an object."""
        seq, before = self.next_seq, self._changed.get(key) or self.state.objects.get(key)
        document["metadata"]["resourceVersion"] = str(seq)
        previous = before.seq if before and not isinstance(before, Deleted) else 0
        change: Any = event(seq, previous, key, Raw(msgspec.json.encode(document)), **fields)
        self._changed[key] = change
        self.events.append(change)

    def create(self, key: Key, document: Json) -> Key:
        """Fill in what a new object lacks of a name, a uid and a birth date, and add it."""
        metadata = document["metadata"]
        if not key.name:
            key = self._unused_name(key, metadata["generateName"])
        metadata["name"] = key.name
        if not metadata.get("uid") or metadata["uid"] in self.state.by_uid:
            digits = self._digest("uid").hex()
            parts = (
                digits[:8],
                digits[8:12],
                "4" + digits[13:16],
                "8" + digits[17:20],
                digits[20:],
            )
            metadata["uid"] = "-".join(parts)
        metadata["creationTimestamp"] = metadata.get("creationTimestamp") or self.now
        if "spec" in document:
            metadata.setdefault("generation", 1)
        self.put(Created, key, document)
        return key

    def _unused_name(self, key: Key, prefix: str) -> Key:
        attempt = 0
        while not key.name or self.get(key):
            suffix = self._digest(f"name {attempt}")[:5].translate(_SUFFIX_OF_BYTE).decode()
            key = Key(key.kind, key.namespace, prefix[: _MAX_GENERATED_NAME - len(suffix)] + suffix)
            attempt += 1
        return key

    def _digest(self, purpose: str) -> bytes:
        """Return bytes for a name or a uid, made from the command so that a replay agrees."""
        seed = f"{self.command.id} {self.next_seq} {purpose}"
        return blake2b(seed.encode(), digest_size=16).digest()


def set_condition(document: Json, now: str, name: str, status: str, **fields: Any) -> None:
    """Set a condition in an object's status. Its time changes only with its status."""
    conditions = document.setdefault("status", {}).setdefault("conditions", [])
    new = {"type": name, "status": status, "lastTransitionTime": now, **fields}
    for index, old in enumerate(conditions):
        if old.get("type") == name:
            if old.get("status") == status:
                new["lastTransitionTime"] = old.get("lastTransitionTime", now)
            conditions[index] = new
            return
    conditions.append(new)
