"""Keyed hashes that stand for private values, and keep all that a decision can see of them."""

import hmac
from typing import Any

import msgspec

from moorage_objects.validation.updates import without_empty_fields
from moorage_schemas.meta import Json

REDACTED = "redacted"


class Digests:
    """Hides values, so that equal ones stay equal, others differ, and empty ones stay empty."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def of(self, value: Any) -> str:
        """Return a value's hash. It is also valid Base64, as a ConfigMap's `binaryData` must be."""
        encoded = msgspec.json.encode(_as_compared(value), order="sorted")
        return hmac.digest(self._key, encoded, "sha256").hex()[:16]

    def hidden(self, value: Any) -> Any:
        """Return a stand-in of the same JSON type. Bare numbers and booleans stay."""
        if not (value and isinstance(value, str | dict | list)):
            return value
        if isinstance(value, str):
            return f"{REDACTED}-{self.of(value)}"
        # A pod may be updated with other empty fields in its spec. So where values differ only in
        # those, their stand-ins do too.
        filled = without_empty_fields(value)
        stand_in = {REDACTED: self.of(filled)} if filled else {}
        if filled != value:
            stand_in[self.of(value)] = ""
        return stand_in if isinstance(value, dict) else [stand_in]

    def merged(self, entries: Json) -> dict[str, str]:
        """Return one entry that stands for all of these, such as annotations, if there are any."""
        return {REDACTED: self.of(entries)} if entries else {}


def _as_compared(value: Any) -> Any:
    """Decisions compare decoded JSON, in which 1, 1.0 and true are equal."""
    if isinstance(value, dict):
        return {name: _as_compared(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_compared(item) for item in value]
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else value
