"""Fields that an earlier release stored as they came, and that Moorage has since learnt to read.

A ledger may hold anything there, and must still open. So a view keeps such a field as plain JSON,
and `read` gives it its type. New objects are checked against that type on their way in.
"""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from moorage_schemas.quantity import PATTERN

T = TypeVar("T")

CheckedQuantity = Annotated[str, Meta(pattern=rf"\A(?:{PATTERN})\Z", extra={"format": "quantity"})]


def loose(form: Any) -> Meta:
    """Mark a field of type `Any` as one whose new values must have this type."""
    return Meta(extra={"form": form})


def read(value: Any, form: type[T], default: T) -> T:
    """Return the value as that type, or the default if it is absent or has another type."""
    if value is None:
        return default
    try:
        return msgspec.convert(_with_numbers_as_text(value), form, strict=False)
    except msgspec.ValidationError:
        return default


def _with_numbers_as_text(value: Any) -> Any:
    """Return a value with its numbers as text, since people write `cpu: 6` for a quantity."""
    if isinstance(value, dict):
        return {name: _with_numbers_as_text(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers_as_text(item) for item in value]
    return str(value) if type(value) in (int, float) else value
