"""Marks an object that has fields which Moorage does not understand, so that it fails safe.

Such a field may forbid what the rest of the object allows. The solver reads the mark: it sets aside
the pool of a marked slice, and allocates nothing for a marked class or claim. The field itself is
dropped, so the mark stays until the object is replaced or someone removes the annotation.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from moorage_schemas.commands import FieldError
from moorage_schemas.meta import UNKNOWN_FIELDS, Json

CONSEQUENCES = {
    "ResourceSlice": "no device of its pool is allocated",
    "DeviceClass": "no device is allocated through it",
    "DeviceTaintRule": "no device is allocated from the pools that it may reach",
    "ResourceClaim": "it gets no devices, and any that it has are shared with no other claim",
    "ResourceClaimTemplate": "the claims that are made from it get no devices",
}
"""The kinds that have a say in who may get a device, and what the mark does to each."""

_NO_SAY = re.compile(r"(metadata|spec\.metadata|status\.(conditions|devices|reservedFor))[.[]")
# Kubernetes says that a value outside one of these sets is invalid, and the sets still grow.
_OPEN_SETS = re.compile(r"\.(operator|expression)$|\.nodeAllocatableResources\[[^]]*]$")
_NOT_SUPPORTED = "FieldValueNotSupported"
_MOST_NAMED = 3
_LONGEST_PATH = 200


def excused(kind: str, problems: Sequence[FieldError], *, is_partial: bool) -> list[FieldError]:
    """Return those faults of a server's object that may be none in a later Kubernetes.

    `is_partial` says that unknown fields were left out, so anything may seem to be missing.
    """
    if kind not in CONSEQUENCES and kind != "Pod":
        return []
    if is_partial and kind in CONSEQUENCES:
        return [problem for problem in problems if not problem.field.startswith("metadata")]
    return [p for p in problems if p.reason == _NOT_SUPPORTED or _OPEN_SETS.search(p.field)]


def mark(
    kind: str,
    document: Json,
    unknown: Iterable[str],
    faults: Iterable[FieldError] = (),
    spelled: Callable[[str], str] = str,
) -> bool:
    """Note on the document the fields that might affect placement, and tell whether there are any.

    They are the `unknown` ones and those with `faults` that were excused. An unknown value of an
    enumeration is not among them: the API says what each means to a reader that does not know it.
    """
    if kind not in CONSEQUENCES:
        return False
    paths = [path for path in unknown if not _NO_SAY.match(path)]
    if kind != "ResourceClaim":  # only a claim's status has a say
        paths = [path for path in paths if not path.startswith("status.")]
    paths += (fault.field for fault in faults if fault.reason != _NOT_SUPPORTED)
    # Those of the spec come first, since they outlast a claim's allocation.
    paths = sorted(dict.fromkeys(paths), key=lambda path: path.startswith("status."))
    named = (_printable(spelled(path)[:_LONGEST_PATH]) for path in paths[:_MOST_NAMED])
    if paths:
        document["metadata"].setdefault("annotations", {})[UNKNOWN_FIELDS] = ", ".join(named)
    return bool(paths)


def forget_status(claim: Json) -> None:
    """Take the fields of a claim's status out of its mark, now that the status is gone."""
    annotations = claim["metadata"].get("annotations", {})
    paths = annotations.pop(UNKNOWN_FIELDS, "").split(", ")
    if rest := ", ".join(path for path in paths if not path.startswith("status.")):
        annotations[UNKNOWN_FIELDS] = rest


def _printable(path: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in path)
