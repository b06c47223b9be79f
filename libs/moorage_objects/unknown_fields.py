"""Marks an object that has fields which Moorage does not understand, so that it fails safe.

Such a field may forbid what the rest of the object allows. The solver reads the mark: it sets aside
the pool of a marked slice, and allocates nothing for a marked class or claim. The field itself is
dropped, so the mark stays until the object is replaced or someone removes the annotation.
"""

from collections.abc import Iterable

from moorage_schemas.meta import UNKNOWN_FIELDS, Json

CONSEQUENCES = {
    "ResourceSlice": "no device of its pool is allocated",
    "DeviceClass": "no device is allocated through it",
    "DeviceTaintRule": "no device is allocated from the pools that it may reach",
    "ResourceClaim": "it gets no devices, and any that it has are shared with no other claim",
    "ResourceClaimTemplate": "the claims that are made from it get no devices",
}
"""The kinds that have a say in who may get a device, and what the mark does to each."""

_NO_SAY = (
    "metadata.",
    "spec.metadata.",
    "status.conditions",
    "status.devices",
    "status.reservedFor",
)
_MOST_NAMED = 3
_LONGEST_PATH = 200


def mark(document: Json, paths: Iterable[str]) -> None:
    """Note on the document those of these unknown fields that might affect placement."""
    telling = [path for path in paths if not path.startswith(_NO_SAY)]
    # Those of the spec come first, since they outlast a claim's allocation.
    telling.sort(key=lambda path: path.startswith("status."))
    if note := ", ".join(_printable(path[:_LONGEST_PATH]) for path in telling[:_MOST_NAMED]):
        document["metadata"].setdefault("annotations", {})[UNKNOWN_FIELDS] = note


def _printable(path: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in path)
