"""YAML and JSON, as people save them, to plain values."""

import json
import re
from collections.abc import Iterator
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
            raise Unreadable(f"line {error.lineno}, column {error.colno}: {error.msg}") from None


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
            line = "".join(self._text.splitlines()[mark.line : mark.line + 1]) if mark else ""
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
            elif key in own:
                hint = "; is a --- missing between two objects?" if depth == 0 else ""
                raise _at(event.start_mark, f"the key {key!r} appears twice{hint}")
            else:
                own[key] = value
        return merged | own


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
