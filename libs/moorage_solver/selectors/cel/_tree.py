"""A selector's syntax tree, to and from the protobuf in which the CEL library offers it."""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from moorage_schemas._proto import cel_syntax_pb2 as pb

_TYPE_URL = "type.googleapis.com/cel.expr.ParsedExpr"


class SelectorError(Exception):
    """A selector does not compile, or fails on a device."""


class Constant(Struct, frozen=True):
    """A literal, kept as the serialized `Constant` message that it came in."""

    wire: bytes
    value: str | int | None = None  # given for strings and whole numbers


class Name(Struct, frozen=True):
    """An identifier, such as `device`."""

    name: str


class Select(Struct, frozen=True):
    """The selection of a field: `operand.field`."""

    operand: "Expr"
    field: str
    test: bool = False  # `has(operand.field)`


class Call(Struct, frozen=True):
    """A call of a function, a method or an operator."""

    function: str
    arguments: "tuple[Expr, ...]"
    member: bool = False  # the first argument stands before the dot


class ListOf(Struct, frozen=True):
    """A list literal."""

    items: "tuple[Expr, ...]"
    optional: tuple[int, ...] = ()  # the indices of the items that are optional


class MapOf(Struct, frozen=True):
    """A map literal."""

    entries: "tuple[tuple[Expr, Expr, bool], ...]"  # key, value, whether it is optional


class Loop(Struct, frozen=True):
    """A comprehension, to which every macro expands. `cel.bind` is a loop over nothing."""

    variable: str
    over: "Expr"
    accumulator: str
    start: "Expr"
    condition: "Expr"
    step: "Expr"
    result: "Expr"
    second_variable: str = ""


Expr = Constant | Name | Select | Call | ListOf | MapOf | Loop

FALSE = Constant(pb.Constant(bool_value=False).SerializeToString())
NO_BYTES = Constant(pb.Constant(bytes_value=b"").SerializeToString())
TRUE = Constant(pb.Constant(bool_value=True).SerializeToString())


def text(value: str) -> Constant:
    """Return a string literal."""
    return Constant(pb.Constant(string_value=value.encode()).SerializeToString(), value)


def decode(wire: bytes) -> Expr:
    """Return the tree of an expression that the library has serialized. Raises `SelectorError`."""
    return _decode(pb.Envelope.FromString(wire).value.expr)


def encode(expr: Expr) -> bytes:
    """Return a tree as the bytes from which the library makes a program."""
    parsed = pb.ParsedExpr(expr=_encode(expr, count(1)))
    return pb.Envelope(type_url=_TYPE_URL, value=parsed).SerializeToString()


def _decode(wire: bytes) -> Expr:
    node = pb.Expr.FromString(wire)
    match node.WhichOneof("kind"):
        case "constant":
            return Constant(node.constant, _value_of(pb.Constant.FromString(node.constant)))
        case "ident":
            return Name(node.ident.name)
        case "select":
            return Select(_decode(node.select.operand), node.select.field, node.select.test_only)
        case "call":
            call = node.call
            is_member = call.HasField("target")
            arguments = [call.target, *call.args] if is_member else call.args
            return Call(call.function, tuple(map(_decode, arguments)), is_member)
        case "list":
            items = tuple(map(_decode, node.list.elements))
            return ListOf(items, tuple(node.list.optional_indices))
        case "struct" if not node.struct.message_name:
            entries = [
                (_decode(entry.map_key), _decode(entry.value), entry.optional_entry)
                for entry in node.struct.entries
            ]
            return MapOf(tuple(entries))
        case "comprehension":
            loop = node.comprehension
            return Loop(
                variable=loop.iter_var,
                over=_decode(loop.iter_range),
                accumulator=loop.accu_var,
                start=_decode(loop.accu_init),
                condition=_decode(loop.loop_condition),
                step=_decode(loop.loop_step),
                result=_decode(loop.result),
                second_variable=loop.iter_var2,
            )
    raise SelectorError("compilation failed: message literals are not supported")


def _value_of(constant: pb.Constant) -> str | int | None:
    if constant.HasField("string_value"):
        return constant.string_value.decode(errors="replace")
    return constant.int64_value if constant.HasField("int64_value") else None


def _encode(expr: Expr, ids: Iterator[int]) -> bytes:
    node = pb.Expr(id=next(ids))
    match expr:
        case Constant(wire):
            node.constant = wire
        case Name(name):
            node.ident.name = name
        case Select(operand, field, test):
            node.select.operand = _encode(operand, ids)
            node.select.field = field
            node.select.test_only = test
        case Call(function, arguments, member):
            encoded = [_encode(argument, ids) for argument in arguments]
            node.call.function = function
            if member:
                node.call.target = encoded.pop(0)
            node.call.args.extend(encoded)
        case ListOf(items, optional):
            elements = [_encode(item, ids) for item in items]
            node.list.CopyFrom(pb.CreateList(elements=elements, optional_indices=optional))
        case MapOf(entries):
            node.struct.SetInParent()  # or an empty map would be no expression at all
            for key, value, is_optional in entries:
                node.struct.entries.add(
                    id=next(ids),
                    map_key=_encode(key, ids),
                    value=_encode(value, ids),
                    optional_entry=is_optional,
                )
        case Loop():
            loop = node.comprehension
            loop.iter_var = expr.variable
            loop.iter_range = _encode(expr.over, ids)
            loop.accu_var = expr.accumulator
            loop.accu_init = _encode(expr.start, ids)
            loop.loop_condition = _encode(expr.condition, ids)
            loop.loop_step = _encode(expr.step, ids)
            loop.result = _encode(expr.result, ids)
            loop.iter_var2 = expr.second_variable
    return node.SerializeToString()
