"""Takes out of a ledger all the free text that decisions do not read.

Such text becomes a keyed hash of itself, alike in commands and in events. A decision only copies
and compares it, so the result still verifies. This module finds the objects in what is exported,
and knows who wrote which message.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from moorage_ledger.replay.digests import Digests
from moorage_ledger.replay.redacted_objects import ObjectRedactor
from moorage_schemas.causes import conditions, render
from moorage_schemas.causes.value import from_json
from moorage_schemas.custom import CustomObject
from moorage_schemas.events import Deleted
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import Allocation

_Judge = Callable[[Json], bool]  # whether the allocator wrote a condition's message


class Redactor:
    """Redacts the parts of one export, which it must be given in their order."""

    def __init__(self, key: bytes) -> None:
        """Take the key of the hashes. Throw it away afterwards, or short texts could be guessed."""
        self._digests = Digests(key)
        # Others write the conditions in which the allocator explains itself too, and clients send
        # its messages back. So the first sight of an object's message settles whose it is.
        self._is_ours: dict[Key, dict[str, bool]] = {}  # by the message's hash

    def redacted(self, encoded: bytes) -> bytes:
        """Return a record, or a part of a snapshot, with all the objects in it redacted."""
        match value := msgspec.json.decode(encoded):
            case {"command": dict(command), "events": list(events)}:
                self._record(command["action"], events)
            case [list(key), _, _, document]:
                value[-1] = self._object(Key(*key), document, _renders_its_cause)
            case {"recent": _, "demand": _}:
                pass  # a snapshot's head, which has no objects
            case _:
                raise ValueError("only records and the parts of snapshots can be redacted")
        return msgspec.json.encode(value)

    def _record(self, action: Json, events: list[Json]) -> None:
        # An object that is still to be named has another key in the events than in the command.
        given = [each.get("message") for each in conditions.all_of(action.get("object", {}))]
        self._action(action)
        for event in events:
            if "object" in event:
                key, document = Key(*event["key"]), event["object"]
                event["object"] = self._object(key, document, lambda c: c["message"] not in given)
                if event["type"] == Deleted.__struct_config__.tag:
                    self._is_ours.pop(key, None)

    def _action(self, action: Json) -> None:
        if "object" in action:
            action["object"] = self._object(Key(*action["key"]), action["object"], _never)
        if hardware := action.get("hardware"):
            hardware["node"] = self._part("Node", hardware["node"])
            hardware["topology"] = self._part("NodeResourceTopology", hardware["topology"])
            for field in "slices", "gpuSlices":
                if slices := hardware.get(field):
                    hardware[field] = [self._part("ResourceSlice", each) for each in slices]
        if allocations := action.get("allocations"):
            action["allocations"] = self._part("ResourceClaim", allocations, dict[str, Allocation])
        for member in action.get("members", ()):
            self._action(member)

    def _object(self, key: Key, document: Json, judge: _Judge) -> Any:
        return self._part(key.kind, document, is_ours=partial(self._settled, key, judge))

    def _part(self, kind: str, value: Any, view: Any = None, is_ours: _Judge | None = None) -> Any:
        view = view or (KINDS[kind].view if kind in KINDS else CustomObject)
        return ObjectRedactor(self._digests, kind, is_ours or _never).redacted(value, view)

    def _settled(self, key: Key, judge: _Judge, condition: Json) -> bool:
        if not condition.get("message"):
            return False
        known, digest = self._is_ours.setdefault(key, {}), self._digests.of(condition["message"])
        if digest not in known:
            known[digest] = judge(condition)
        return known[digest]


def _never(condition: Json) -> bool:
    return False


def _renders_its_cause(condition: Json) -> bool:
    """A snapshot does not say who wrote a message, but only the allocator's have a cause."""
    with suppress(KeyError, ValueError):
        if why := from_json(condition.get(conditions.FIELD)):
            return bool(render(why) == condition["message"])
    return False
