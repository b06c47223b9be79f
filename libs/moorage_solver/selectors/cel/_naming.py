"""Finds the strings that a selector requires of an attribute, as in `….uuid == "GPU-7"`.

It follows `&&`, `||` and `cel.bind`, and knows `==`, and `in` with a list of literals. Whatever
else a selector holds is taken to require nothing, which is always safe.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage_solver.selectors.cel._tree import (
    FALSE,
    TRUE,
    Call,
    Constant,
    Expr,
    ListOf,
    Loop,
    Name,
    Select,
)

_Path = tuple[str, ...]  # the lookups that lead from `device` to a part of it
_Scope = Mapping[str, _Path | None]
_DEVICE: _Scope = {"device": ()}


class _Comparison(NamedTuple):
    attribute: str  # less its domain
    operand: Expr
    literals: frozenset[str]


def required(expr: Expr, scope: _Scope = _DEVICE) -> dict[str, frozenset[str]]:
    """Return each attribute that must be one of some strings if the selector is to be true."""
    if found := _comparison(expr, scope):
        return {found.attribute: found.literals}
    match expr:
        case Call("_&&_" | "_||_" as operator, (left, right)):
            one, other = required(left, scope), required(right, scope)
            both = {name: one[name] | other[name] for name in one if name in other}
            return one | other | both if operator == "_&&_" else both
        case Loop() if inner := _bound(expr, scope):
            return required(expr.result, inner)
    return {}


def outline(expr: Expr, attribute: str, *, looks_up: bool, scope: _Scope = _DEVICE) -> Expr:
    """Return a selector without the strings that it compares an attribute with.

    Without `looks_up`, the lookups for those comparisons go too, as do tests of its presence.
    """
    found = _comparison(expr, scope)
    if found and found.attribute == attribute:
        return Call("@compared", (found.operand,)) if looks_up else FALSE
    match expr:
        case Call("_&&_" | "_||_", sides):
            parts = (outline(side, attribute, looks_up=looks_up, scope=scope) for side in sides)
            return replace(expr, arguments=tuple(parts))
        case Loop() if inner := _bound(expr, scope):
            result = outline(expr.result, attribute, looks_up=looks_up, scope=inner)
            return replace(expr, result=result)
        case Select(operand, name, True) | Call("@in", (Constant(value=str(name)), operand)):
            if not looks_up and _attribute(Select(operand, name), scope) == attribute:
                return TRUE
    return expr


def compared(expr: Expr, attribute: str, scope: _Scope = _DEVICE) -> frozenset[str]:
    """Return all the strings that `outline` leaves out, whether or not they are required."""
    if found := _comparison(expr, scope):
        return found.literals if found.attribute == attribute else frozenset()
    match expr:
        case Call("_&&_" | "_||_", (left, right)):
            return compared(left, attribute, scope) | compared(right, attribute, scope)
        case Loop() if inner := _bound(expr, scope):
            return compared(expr.result, attribute, inner)
    return frozenset()


def _comparison(expr: Expr, scope: _Scope) -> _Comparison | None:
    items: tuple[Expr, ...]
    match expr:
        case Call("_==_", (operand, Constant() as item) | (Constant() as item, operand)):
            items = (item,)
        case Call("@in", (operand, ListOf(items, ()))):
            pass
        case _:
            return None
    literals = [i.value for i in items if isinstance(i, Constant) and isinstance(i.value, str)]
    attribute = _attribute(operand, scope)
    if attribute is None or not items or len(literals) < len(items):
        return None
    return _Comparison(attribute, operand, frozenset(literals))


def _bound(loop: Loop, scope: _Scope) -> _Scope | None:
    """Return the scope of the body of a `cel.bind`, or None for any other loop."""
    if loop.over != ListOf(()):
        return None
    return {**scope, loop.accumulator: _path(loop.start, scope)}


def _attribute(expr: Expr, scope: _Scope) -> str | None:
    match _path(expr, scope):
        case ("attributes", _, str(name)):
            return name
    return None


def _path(expr: Expr, scope: _Scope) -> _Path | None:
    match expr:
        case Name(name):
            return scope.get(name)
        case Select(operand, key, False) | Call("_[_]", (operand, Constant(value=str(key)))):
            path = _path(operand, scope)
            return None if path is None else (*path, key)
    return None
