"""Follows `device` through a selector: learns what it reads, and gives it Kubernetes' meaning.

In Kubernetes an unknown domain is an empty map, though it is not `in` the map of domains. The CEL
library has no such map, so each lookup of a domain is rewritten to fall back on `{}`. The
library also walks a map in an order that differs between processes, so loops get sorted keys.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

from msgspec.structs import replace

from moorage_solver.selectors.cel._tree import (
    FALSE,
    NO_BYTES,
    TRUE,
    Call,
    Constant,
    Expr,
    ListOf,
    Loop,
    MapOf,
    Name,
    Select,
    SelectorError,
    text,
)

_FIELDS = ("driver", "attributes", "capacity", "allowMultipleAllocations")


class _Part(NamedTuple):
    """The part of the device that an expression stands for."""

    depth: Literal["device", "domains", "domain"]
    field: str = ""  # attributes or capacity
    domain: str | None = None  # None: computed


_Scope = Mapping[str, _Part | None]
_DEVICE = _Part("device")


class Reading:
    """What one expression reads of a device, and the expression rewritten so that it runs."""

    def __init__(self, expr: Expr) -> None:
        self.attributes: set[str] = set()  # names less their domains
        self.reads_all = False
        self.mentions: dict[tuple[str, str], None] = {}  # (field, qualified name or driver)
        self.tests_device = False  # it has `has(device.driver)` or the like
        self.rewritten = self._value(expr, {"device": _DEVICE})

    def _value(self, expr: Expr, scope: _Scope) -> Expr:
        """Rewrite an expression that is used whole, so that all it holds counts as read."""
        rewritten, part = self._follow(expr, scope)
        self._use(part)
        return rewritten

    def _use(self, part: _Part | None) -> None:
        self.reads_all |= part is not None and part.field != "capacity"

    def _follow(self, expr: Expr, scope: _Scope) -> tuple[Expr, _Part | None]:
        match expr:
            case Constant():
                return expr, None
            case Name(name):
                return expr, _DEVICE if name == ".device" else scope.get(name)
            case Select(operand, field, test):
                operand, part = self._follow(operand, scope)
                inner = self._enter(part, text(field))
                self.tests_device |= test and part == _DEVICE
                if part and part.depth == "domains":
                    return (TRUE, None) if test else (_domain(operand, text(field)), inner)
                return Select(operand, field, test), None if test else inner
            case Call():
                return self._call(expr, scope)
            case ListOf(items, optional):
                return ListOf(tuple(self._value(item, scope) for item in items), optional), None
            case MapOf(entries):
                value = self._value
                return MapOf(
                    tuple((value(k, scope), value(v, scope), o) for k, v, o in entries)
                ), None
            case Loop():
                return self._loop(expr, scope)

    def _call(self, call: Call, scope: _Scope) -> tuple[Expr, _Part | None]:
        followed = [self._follow(argument, scope) for argument in call.arguments]
        arguments = tuple(argument for argument, _ in followed)
        parts = [part for _, part in followed]
        same = Call(call.function, arguments, call.member)
        match call.function, arguments, parts:
            case "_[_]" | "_[?_]" | "_?._", (operand, key), [_Part() as part, None] if (
                part.depth != "device"
            ):
                inner = self._enter(part, key)
                if part.depth == "domain":
                    return same, None
                found = _domain(operand, key)
                return (found if call.function == "_[_]" else Call("optional.of", (found,))), inner
            case "@in", (key, _), [None, _Part() as part] if part.depth != "device":
                self._enter(part, key)
                return same, None
            case "size" | "hasValue", _, [part] if part and (
                part.depth == "domains" or call.function == "hasValue"
            ):
                return same, None
            case ("dyn" | "value", _, [part]) | ("orValue", _, [part, None]):
                return same, part
            case "_?_:_", _, [None, _Part() as one, _Part() as other] if one[:2] == other[:2]:
                return same, one if one == other else _Part(one.depth, one.field)
            case "_==_", (Select(Name("device"), "driver"), Constant(value=str(driver))), _:
                self.mentions["driver", driver] = None
        for argument_part in parts:
            self._use(argument_part)
        return _runnable(same), None

    def _loop(self, loop: Loop, scope: _Scope) -> tuple[Expr, _Part | None]:
        over, part = self._follow(loop.over, scope)
        start, bound = self._follow(loop.start, scope)
        element = None
        if part and part.depth == "domains":
            element = _Part("domain", part.field)
        else:
            self._use(part)
        after = {**scope, loop.accumulator: bound}
        inside = {**after, loop.variable: None, loop.second_variable: element}
        condition, _ = self._follow(loop.condition, inside)
        step, _ = self._follow(loop.step, inside)
        result, given = self._follow(loop.result, after)
        parts = (over, loop.accumulator, start, condition, step, result, loop.second_variable)
        return _in_order(Loop(loop.variable, *parts)), given

    def _enter(self, part: _Part | None, key: Expr) -> _Part | None:
        """Note a lookup, and give the part that it leads to."""
        if part is None:
            return None
        name = key.value if isinstance(key, Constant) and isinstance(key.value, str) else None
        if part.depth == "device":
            if name not in _FIELDS:
                raise SelectorError(f"compilation failed: undefined field '{name}'")
            return _Part("domains", name) if name in ("attributes", "capacity") else None
        if part.depth == "domains":
            return _Part("domain", part.field, name)
        if name is None:
            self._use(part)
            return None
        if part.field == "attributes":
            self.attributes.add(name)
        if part.domain:
            self.mentions[part.field, f"{part.domain}/{name}"] = None
        return None


def _runnable(call: Call) -> Call:
    match call:
        case Call("includes", (values, sought), True):
            return Call("@in", (sought, Call("flatten", (ListOf((values,)),), member=True)))
        case Call("substring", (_, _, _), True):
            return Call("@substring", call.arguments)
        case Call("indexOf" | "lastIndexOf", (_, _, _), True):
            return Call(f"@{call.function}", call.arguments)
        case Call("_==_" | "_!=_", (Select() | Call() | Name() as value, Constant() as plain)) if (
            plain.value is not None
        ):
            return Call(call.function, (_not_own_type(value), plain))
        case Call("size", (Select() as value,), member):
            return Call("size", (_not_own_type(value),), member)
        case Call("string" | "bytes", (value,), False) if _may_be_attribute(value):
            return Call(call.function, (_not_own_type(value),))
        case Call("cel.@mapInsert", (entries, key, value)):
            return Call("@merge", (entries, MapOf(((key, value, False),))))
        case Call("cel.@mapInsert"):
            return Call("@merge", call.arguments)
    return call


def _may_be_attribute(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.function in ("_[_]", "_?_:_", "dyn", "value", "orValue")
    return isinstance(expr, Select | Name)


def _not_own_type(expr: Expr) -> Expr:
    """Wrap an expression so that it fails if it is a version, which is bytes here.

    In Kubernetes too, `version == "1.0.0"` is an error.
    """
    value = Name("@value")
    is_own = Call("_==_", (Call("type", (value,)), Call("type", (NO_BYTES,))))
    return _bind(value.name, expr, Call("_?_:_", (is_own, Call("@misused", (value,)), value)))


def _domain(domains: Expr, key: Expr) -> Expr:
    return Call("orValue", (Call("_[?_]", (domains, key)), MapOf(())), member=True)


def _in_order(loop: Loop) -> Loop:
    if isinstance(loop.over, ListOf) or isinstance(loop.start, MapOf):
        return loop
    whole, keys = Name("@whole"), Name("@keys")
    add = Call("_+_", (keys, ListOf((Name("@key"),))))
    ordered = Call("sort", (Loop("@key", whole, keys.name, ListOf(()), TRUE, add, keys),), True)
    step, if_list = loop.step, cast(Expr, whole)
    if loop.second_variable:
        step = _bind(loop.second_variable, Call("_[_]", (whole, Name(loop.variable))), step)
        if_list = Call("lists.range", (Call("size", (whole,)),))
    is_map = Call("_==_", (Call("type", (whole,)), Call("type", (MapOf(()),))))
    over = Call("_?_:_", (is_map, ordered, if_list))
    return _bind(whole.name, loop.over, replace(loop, over=over, step=step, second_variable=""))


def _bind(name: str, value: Expr, body: Expr) -> Loop:
    return Loop("#unused", ListOf(()), name, value, FALSE, Name(name), body)
