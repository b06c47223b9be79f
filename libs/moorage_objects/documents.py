"""YAML and JSON, as people save them, to plain values."""

import json
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

MAX_FILE_BYTES = 512 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000  # in one file, so that a few lines cannot unfold into gigabytes

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Plain scalars are read as kubectl reads them: `no` is false and `0644` is octal, while dates and
# PCI addresses, which PyYAML would take for times, stay text.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((None, "null ~"), (True, "true yes on"), (False, "false no off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(
    r"[+-]?(0x[0-9a-fA-F_]{1,20}|0o?[0-7_]{1,24}|0b[01_]{1,70}|[0-9][0-9_]{0,40})"
)
_FLOAT = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
# Web pages and word processors leave these. They look like a space, or like nothing, and are text.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000]"
_IN_STRUCTURE = re.compile(rf"[ -]*(?:[-./\w]+:?)?({_ODD_SPACE})")  # of a line, around its key
_MERGE = object()
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class Unreadable(Exception):
    """The bytes are not YAML or JSON, or are beyond a limit."""


def documents(data: bytes) -> Iterator[tuple[int, Any]]:
    """Return each document that is not empty, with its first line. Raises `Unreadable`."""
    if len(data) > MAX_FILE_BYTES:
        raise Unreadable(f"larger than {MAX_FILE_BYTES // 2**20} MiB")
    text = _decode(data)
    if not text.lstrip().startswith(("{", "[")):
        return _Yaml(text).documents()
    try:
        return iter(list(_json_documents(text)))
    except json.JSONDecodeError as error:
        try:  # flow-style YAML starts like JSON
            return iter(list(_Yaml(text).documents()))
        except Unreadable:
            found = re.match(_ODD_SPACE, text[error.pos : error.pos + 1])
            problem = _not_a_space(found[0]) if found else error.msg
            raise Unreadable(f"line {error.lineno}, column {error.colno}: {problem}") from None


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        encoding = error.encoding.upper()
        raise Unreadable(f"line {line}: not {encoding} text; save it as UTF-8") from None
    # `cat` leaves each file's byte order mark at the start of a line.
    return text.replace("\n\ufeff", "\n")


def _json_documents(text: str) -> Iterator[tuple[int, Any]]:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        if len(built) < len(pairs):
            seen: set[str] = set()
            for key, _ in pairs:
                if key in seen:
                    raise Unreadable(f"the key {key!r} appears twice in one object")
                seen.add(key)
        return built

    decoder, start, line, counted = json.JSONDecoder(object_pairs_hook=mapping), 0, 1, 0
    while found := re.compile(r"\S").search(text, start):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, start = decoder.raw_decode(text, found.start())
        except RecursionError:
            raise Unreadable(_TOO_DEEP) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise Unreadable("a number has too many digits") from None
        yield line, value


class _Yaml:
    """Builds values from the parser's events, so that limits apply before the cost is paid."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, _Loader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._built = 0
        self._aliased = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    first = next(self._events)
                    if (value := self._value(first, 0)) is not None:
                        yield first.start_mark.line + 1, value
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            number = mark.line if mark else -1
            for suspect in (number - 1, number):  # the parser may notice only at the next line
                self._refuse_odd_space(suspect)
            line = self._lines.get(number, "")
            hint = " (YAML is indented with spaces, not tabs)" if "\t" in line else ""
            raise _at(mark, f"{error.problem}{hint}: {line[:80]!r}") from None
        except yaml.YAMLError as error:
            raise Unreadable(" ".join(str(error).split())) from None

    def _value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _at(event.start_mark, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._built
        self._built += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._built += len(event.value) // 64
            if event.start_mark and not event.style and _looks_structured(event.value):
                self._refuse_odd_space(event.start_mark.line)
            typed = event.implicit[0] or (event.tag or "").endswith((":int", ":float", ":bool"))
            value = _scalar(event.value) if typed else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built - before
        return value

    @cached_property
    def _lines(self) -> dict[int, str]:
        return dict(enumerate(self._text.splitlines()))

    def _refuse_odd_space(self, line: int) -> None:
        if found := _IN_STRUCTURE.match(self._lines.get(line, "")):
            where = f"line {line + 1}, column {found.start(1) + 1}"
            raise Unreadable(f"{where}: {_not_a_space(found[1])}") from None

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event.start_mark, f"no anchor &{event.anchor} is complete before this alias")
        value, size = self._anchors[event.anchor]
        self._built += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _at(event.start_mark, f"aliases unfold to over {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            value = self._value(next(self._events), depth + 1)
            if isinstance(event, yaml.ScalarEvent):
                key = _MERGE if key == "<<" and event.implicit[0] else event.value
            if key is _MERGE:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _at(event.start_mark, "<< merges only mappings")
                    merged = source | merged
            elif not isinstance(key, str):
                raise _at(event.start_mark, "a key must be text; is this an unrendered template?")
            elif not key.isascii() and (odd := _odd_space_in_key(event)):
                raise _at(event.start_mark, f"{_not_a_space(odd[0])}, in the key {key[:80]!r}")
            elif key in own:
                hint = "; is a --- missing between two objects?" if depth == 0 else ""
                raise _at(event.start_mark, f"the key {key!r} appears twice{hint}")
            else:
                own[key] = value
        return merged | own


def _looks_structured(scalar: str) -> bool:
    """Tell whether unquoted text would be a key and its value, or an item, with a plain space."""
    return not scalar.isascii() and bool(re.match(rf"(?:-|[-./\w]+:)?{_ODD_SPACE}", scalar))


def _odd_space_in_key(event: Any) -> re.Match[str] | None:
    is_unquoted = isinstance(event, yaml.ScalarEvent) and not event.style
    return re.search(_ODD_SPACE, event.value) if is_unquoted else None


def _not_a_space(character: str) -> str:
    name = f"{unicodedata.name(character).lower()} (U+{ord(character):04X})"
    return f"a {name} stands where only a plain space may; type that part again"


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        base = 8 if re.fullmatch(r"[+-]?0[0-7]+", digits) else 10 if digits[-1:].isdigit() else 0
        try:
            return int(digits, 0 if re.search("[xob]", digits) else base)
        except ValueError:
            return text
    return float(text) if _FLOAT.fullmatch(text) else text


def _at(mark: Any, problem: str) -> Unreadable:
    return Unreadable(
        f"line {mark.line + 1}, column {mark.column + 1}: {problem}" if mark else problem
    )
