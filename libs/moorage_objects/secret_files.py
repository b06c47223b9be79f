"""Settings files that hold passwords or tokens, which no error may quote."""

import re
from typing import TypeVar

import msgspec

from moorage_objects.documents import Unreadable, documents

T = TypeVar("T")

_PLACE = re.compile(r"line [0-9]+(, column [0-9]+)?")
# In braces, `token:x` and the part of a password after a comma are read as names of fields.
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `.*?`(?=( - at `\$[^`]*`)?\Z)", re.S)
_UNQUOTED = "a field is unknown: check the spelling, the space after each colon, and the quotes"


def settings(content: bytes, form: type[T]) -> T:
    """Return a file's one document as a `form`. Raises `ValueError`, which quotes no value."""
    try:
        values = [value for _, value in documents(content)] or [{}]
        if len(values) > 1:
            raise ValueError("it must be one YAML document")
        return msgspec.convert(values[0], form)
    except Unreadable as error:
        place = _PLACE.match(str(error))
        raise ValueError(f"not YAML, at {place[0]}" if place else "not YAML") from None
    except msgspec.ValidationError as error:
        raise ValueError(_UNKNOWN_FIELD.sub(_UNQUOTED, str(error))) from None
