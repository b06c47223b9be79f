"""A selector's syntax tree, to and from the wire form of `cel.expr.ParsedExpr`.

The CEL library offers its tree only as those bytes, and Python classes for them would take longer
to import than a whole `moorage plan` may run.
"""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"


class SelectorError(Exception):
    """A selector does not compile, or fails on a device."""


class Constant(Struct, frozen=True):
    wire: bytes
    value: str | int | None = None  # given for strings and whole numbers


class Name(Struct, frozen=True):
    name: str


class Select(Struct, frozen=True):
    operand: "Expr"
    field: str
    test: bool = False  # `has(operand.field)`


class Call(Struct, frozen=True):
    function: str
    arguments: "tuple[Expr, ...]"
    member: bool = False  # the first argument stands before the dot


class ListOf(Struct, frozen=True):
    items: "tuple[Expr, ...]"
    optional: bytes = b""  # which items are, still packed


class MapOf(Struct, frozen=True):
    entries: "tuple[tuple[Expr, Expr, bool], ...]"  # key, value, whether it is optional


class Loop(Struct, frozen=True):
    """What every macro expands to. `cel.bind` is a loop over nothing."""

    variable: str
    over: "Expr"
    accumulator: str
    start: "Expr"
    condition: "Expr"
    step: "Expr"
    result: "Expr"
    second_variable: str = ""


Expr = Constant | Name | Select | Call | ListOf | MapOf | Loop

FALSE = Constant(b"\x10\x00")
NO_BYTES = Constant(b"\x3a\x00")
TRUE = Constant(b"\x10\x01")


def text(value: str) -> Constant:
    return Constant(_field(6, value.encode()), value)


def decode(wire: bytes) -> Expr:
    return _decode(_Message(_Message(wire).part(2)).part(2))


def encode(expr: Expr) -> bytes:
    return _field(1, _TYPE_URL) + _field(2, _field(2, _encode(expr, count(1))))


class _Message:
    def __init__(self, wire: bytes) -> None:
        self.parts: dict[int, list[bytes]] = {}
        self.numbers: dict[int, int] = {}
        at = 0
        while at < len(wire):
            tag, at = _read_varint(wire, at)
            if tag & 7 == 1:  # a double
                at += 8
                continue
            number, at = _read_varint(wire, at)
            if tag & 7 == 0:
                self.numbers[tag >> 3] = number
            else:
                self.parts.setdefault(tag >> 3, []).append(wire[at : at + number])
                at += number

    def part(self, field: int) -> bytes:
        return self.parts.get(field, [b""])[0]

    def text(self, field: int) -> str:
        return self.part(field).decode(errors="replace")

    def expr(self, field: int) -> Expr:
        return _decode(self.part(field))

    def exprs(self, field: int) -> tuple[Expr, ...]:
        return tuple(map(_decode, self.parts.get(field, ())))


def _decode(wire: bytes) -> Expr:
    ((kind, (body,)),) = _Message(wire).parts.items()
    m = _Message(body)
    match kind:
        case 3:
            return Constant(body, m.text(6) if 6 in m.parts else m.numbers.get(3))
        case 4:
            return Name(m.text(1))
        case 5:
            return Select(m.expr(1), m.text(2), bool(m.numbers.get(3)))
        case 6:
            return Call(m.text(2), m.exprs(1) + m.exprs(3), 1 in m.parts)
        case 7:
            return ListOf(m.exprs(1), m.part(2))
        case 8 if not m.text(1):
            entries = map(_Message, m.parts.get(2, ()))
            return MapOf(tuple((e.expr(3), e.expr(4), bool(e.numbers.get(5))) for e in entries))
        case 9:
            start, condition, step, result = map(m.expr, (4, 5, 6, 7))
            return Loop(m.text(1), m.expr(2), m.text(3), start, condition, step, result, m.text(8))
    raise SelectorError("compilation failed: message literals are not supported")


def _encode(expr: Expr, ids: Iterator[int]) -> bytes:
    def fields(*pairs: tuple[int, Expr | str | int]) -> bytes:
        return b"".join(
            _field(n, v.encode())
            if isinstance(v, str)
            else _field(n, v if isinstance(v, int) else _encode(v, ids))
            for n, v in pairs
        )

    match expr:
        case Constant(wire):
            kind, body = 3, wire
        case Name(name):
            kind, body = 4, fields((1, name))
        case Select(operand, field, test):
            kind, body = 5, fields((1, operand), (2, field), (3, test))
        case Call(function, arguments, member):
            places = ((1 if member and i == 0 else 3, each) for i, each in enumerate(arguments))
            kind, body = 6, fields((2, function), *places)
        case ListOf(items, optional):
            kind, body = 7, fields(*((1, item) for item in items)) + _field(2, optional)
        case MapOf(entries):
            parts = (fields((1, next(ids)), (3, k), (4, v), (5, maybe)) for k, v, maybe in entries)
            kind, body = 8, b"".join(_field(2, part) for part in parts)
        case Loop(variable, over, accumulator, start, condition, step, result, second):
            members = (variable, over, accumulator, start, condition, step, result, second)
            kind, body = 9, fields(*enumerate(members, 1))
    return _field(2, next(ids)) + _field(kind, body)


def _field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    wire = bytearray()
    while number > 127:
        wire.append(number & 127 | 128)
        number >>= 7
    return bytes([*wire, number])


def _read_varint(wire: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while wire[at] > 127:
        number |= (wire[at] & 127) << shift
        shift += 7
        at += 1
    return number | wire[at] << shift, at + 1
