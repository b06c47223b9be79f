"""Checks a document against its kind's structure, and gives a clean copy.

Nulls are dropped and quantities become strings. A field that a fully modelled type lacks is
dropped and listed; one that a partly modelled type lacks is kept.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec import inspect

from moorage_objects.documents import MAX_DEPTH
from moorage_schemas import resource
from moorage_schemas.commands import FieldError
from moorage_schemas.meta import Json, Model, Partial, milliseconds
from moorage_schemas.quantity import nanos

# Fields of Kubernetes that Moorage knows of and does not honour. They are no misspelling, so they
# are kept and reported, and what they describe is set aside like that of an unknown field.
NOT_SUPPORTED: dict[type, tuple[str, ...]] = {
    resource.Device: ("nodeAllocatableResourceMappings",),  # of 1.36 alone
}
_MAX_LISTED = 50


@dataclass
class Findings:
    wrong: list[FieldError] = field(default_factory=list)
    unknown: list[FieldError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)  # paths: unknown, or not supported

    def expected(self, path: str, what: str, value: Any) -> None:
        """Note that the value at a path is not of the type that belongs there."""
        got = _described(value)
        hint = "; put it in quotes" if what == "a string" and isinstance(value, int | float) else ""
        self.fault(path, f"expected {what}, not {got}{hint}")

    def fault(self, path: str, message: str) -> None:
        """Note what is wrong at a path, unless many faults are listed already."""
        if len(self.wrong) < _MAX_LISTED:
            self.wrong.append(FieldError(path, "FieldValueTypeInvalid", message))


_Copy = Callable[[Any, str, Findings], Any]


def conform(document: Json, model: type[Model]) -> tuple[Json, Findings]:
    """Return a clean copy of a document, and all in it that does not fit the model."""
    findings = Findings()
    return _copier_of(model)(document, "", findings), findings


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a clause that suggests the known name closest to a word, or "" if none is close."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), by_lower, 1, 0.75)
    return f'; did you mean "{by_lower[close[0]]}"?' if close else ""


@cache
def _copier_of(model: type[Model]) -> _Copy:
    return _copier(inspect.type_info(model))


def _copier(info: inspect.Type) -> _Copy:
    match info:
        case inspect.Metadata(extra={"format": "quantity"}):
            return _quantity
        case inspect.Metadata(extra={"format": "date-time"}):
            return _timestamp
        case inspect.Metadata(extra={"form": form}):
            return _copier(inspect.type_info(form))
        case inspect.UnionType(types=(optional, inspect.NoneType())):
            return _copier(optional)
        case inspect.StructType():
            return _struct(info)
        case inspect.VarTupleType(item_type=item):
            return _sequence(_copier(item))
        case inspect.DictType(value_type=value):
            return _mapping(_copier(value))
        case inspect.StrType():
            return _string
        case inspect.IntType():
            return _integer
        case inspect.BoolType():
            return _boolean
    assert isinstance(info, inspect.AnyType), info
    return _anything


def _struct(info: inspect.StructType) -> _Copy:
    fields = {each.encode_name: _copier(each.type) for each in info.fields}
    partial = issubclass(info.cls, Partial)
    carried = info.cls.carried if issubclass(info.cls, Partial) else None
    unsupported = NOT_SUPPORTED.get(info.cls, ())

    def copy(value: Any, path: str, findings: Findings) -> Any:
        if not isinstance(value, dict):
            return findings.expected(path, "a mapping", value)
        clean, prefix = {}, f"{path}." if path else ""
        for name, item in value.items():
            where = prefix + name
            if item is None:
                continue
            if copier := fields.get(name):
                clean[name] = copier(item, where, findings)
                continue
            if not partial:
                findings.not_understood.append(where)
            if partial or name in unsupported:
                clean[_string(name, where, findings)] = _anything(item, where, findings)
                if len(findings.warnings) >= _MAX_LISTED:
                    continue
                if not partial:
                    findings.warnings.append(f"{where} is not supported")
                elif carried is not None and name not in carried:
                    hint = did_you_mean(name, [*fields, *carried])
                    findings.warnings.append(
                        f'unknown field "{where}" is kept, and has no effect{hint}'
                    )
            elif len(findings.unknown) < _MAX_LISTED:
                message = f'unknown field "{where}"{did_you_mean(name, fields)}'
                findings.unknown.append(FieldError("", "FieldValueInvalid", message))
        return clean

    return copy


def _sequence(copier: _Copy) -> _Copy:
    def copy(value: Any, path: str, findings: Findings) -> Any:
        if not isinstance(value, list):
            return findings.expected(path, "a list", value)
        return [copier(item, f"{path}[{index}]", findings) for index, item in enumerate(value)]

    return copy


def _mapping(copier: _Copy) -> _Copy:
    def copy(value: Any, path: str, findings: Findings) -> Any:
        if not isinstance(value, dict):
            return findings.expected(path, "a mapping", value)
        # `role:` with nothing after it is how people write an empty label.
        empty = "" if copier is _string else None
        items = ((key, empty if item is None else item) for key, item in value.items())
        return {
            _string(key, path, findings): copier(item, f"{path}[{key}]", findings)
            for key, item in items
            if item is not None
        }

    return copy


def _string(value: Any, path: str, findings: Findings) -> Any:
    if not isinstance(value, str):
        return findings.expected(path, "a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return findings.fault(path.encode(errors="replace").decode(), "is not valid Unicode")
    return value


def _integer(value: Any, path: str, findings: Findings) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not -(2**63) <= value < 2**63:
        return findings.expected(path, "a 64-bit whole number", value)
    return value


def _boolean(value: Any, path: str, findings: Findings) -> Any:
    return value if isinstance(value, bool) else findings.expected(path, "true or false", value)


def _quantity(value: Any, path: str, findings: Findings) -> Any:
    text = str(value).strip() if type(value) in (str, int, float) else ""
    try:
        nanos(text)
    except ValueError:
        return findings.expected(path, "a quantity such as 2, 500m or 1.5Gi", value)
    return text.removesuffix(".0")


def _timestamp(value: Any, path: str, findings: Findings) -> Any:
    try:
        milliseconds(value)
    except (TypeError, ValueError, OverflowError):
        return findings.expected(path, "a time such as 2026-01-31T09:00:00Z", value)
    return value


def _anything(value: Any, path: str, findings: Findings, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return findings.fault(path, f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, str):
        return _string(value, path, findings)
    if isinstance(value, dict):
        return {
            _string(key, path, findings): _anything(item, path, findings, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_anything(item, path, findings, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return findings.expected(path, "a finite number", value)
    return value


def _described(value: Any) -> str:
    match value:
        case dict():
            return "a mapping"
        case list():
            return "a list"
        case None:
            return "null"
        case bool():
            return f"the boolean {str(value).lower()}"
        case str():
            return f"the string {value[:60]!r}"
    return f"the number {value}"[:60]
