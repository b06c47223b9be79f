"""The most that a selector can cost on any device, in about the units that Kubernetes uses.

The CEL library limits only iterations, so a value that doubles at each `cel.bind` must be refused
before it runs. One unit is one operation, or ten characters.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage_solver.selectors.cel._tree import (
    Call,
    Constant,
    Expr,
    ListOf,
    Loop,
    MapOf,
    Name,
    Select,
)

MAX_COST = 1_000_000
_PYTHON_CALL = 10

_SCALAR_RESULT = frozenset(
    """_<_ _<=_ _>_ _>=_ @in contains startsWith endsWith matches indexOf lastIndexOf int uint
    double bool sets.contains sets.equivalent sets.intersects intersects equivalent isSorted
    includes compareTo isLessThan isGreaterThan""".split()
)
_CONSTANT_TIME = frozenset("!_ -_ _-_ _*_ _/_ _%_ size hasValue type @not_strictly_false".split())


class _Size(NamedTuple):
    length: int = 0  # characters or elements
    weight: int = 0  # the cost of going through all of it
    item: "_Size | None" = None  # None: no larger than the whole

    @property
    def element(self) -> "_Size":
        return self.item or self


def _string(length: int) -> _Size:
    return _Size(length, 1 + length // 10)


def _many(length: int, item: _Size) -> _Size:
    return _Size(length, length * (1 + item.weight), item)


def _either(sizes: Iterable[_Size]) -> _Size:
    distinct = list(dict.fromkeys(sizes))
    if len(distinct) <= 1:
        return distinct[0] if distinct else _SCALAR
    nested = any(size.item for size in distinct)
    return _Size(
        max(size.length for size in distinct),
        max(size.weight for size in distinct),
        _either(size.element for size in distinct) if nested else None,
    )


_SCALAR = _Size()
_NAME = _string(64)
_ATTRIBUTE = _Size(64, 16, _NAME)  # a string or a list
_DOMAINS = _Size(32, 1024, _Size(32, 1024, _ATTRIBUTE))
_DEVICE = _Size(4, 2048, _DOMAINS)


def worst_cost(expr: Expr, python_functions: frozenset[str]) -> int:
    """Return the most that an expression can cost. Above `MAX_COST` it may be cut short."""
    return _Estimate(python_functions).of(expr, {"device": _DEVICE, ".device": _DEVICE})[0]


class _Estimate(NamedTuple):
    python_functions: frozenset[str]

    def of(self, expr: Expr, scope: Mapping[str, _Size]) -> tuple[int, _Size]:
        cost, size = self._of(expr, scope)
        return (cost, size) if cost <= MAX_COST else (MAX_COST + 1, _SCALAR)

    def _of(self, expr: Expr, scope: Mapping[str, _Size]) -> tuple[int, _Size]:
        match expr:
            case Constant(wire):
                # Only strings and bytes have a length.
                return 0, _string(len(wire) - 2) if wire[0] & 7 == 2 else _SCALAR
            case Name(name):
                return 1, scope.get(name, _SCALAR)
            case Select(operand, field, test):
                cost, size = self.of(operand, scope)
                if size == _DEVICE and field not in ("attributes", "capacity"):
                    return cost + 1, _NAME
                return cost + 1, _SCALAR if test else size.element
            case ListOf(items):
                cost, sizes = self._all(items, scope)
                return cost + 1 + len(items) // 4, _collection(len(items), sizes)
            case MapOf(entries):
                cost, sizes = self._all((e for entry in entries for e in entry[:2]), scope)
                return cost + 1 + len(entries), _collection(len(entries), sizes)
            case Call(function, arguments):
                cost, sizes = self._all(arguments, scope)
                own, size = _call(expr, sizes)
                if function in self.python_functions:
                    own += _PYTHON_CALL
                return cost + own, size
            case Loop():
                return self._loop(expr, scope)

    def _all(self, exprs: Iterable[Expr], scope: Mapping[str, _Size]) -> tuple[int, list[_Size]]:
        estimates = [self.of(expr, scope) for expr in exprs]
        return sum(cost for cost, _ in estimates), [size for _, size in estimates]

    def _loop(self, loop: Loop, scope: Mapping[str, _Size]) -> tuple[int, _Size]:
        cost, (over, accumulated) = self._all((loop.over, loop.start), scope)
        if over.length:
            key = _NAME if over in (_DOMAINS, _DOMAINS.item) else over.element
            names = {loop.variable: key, loop.second_variable: over.element}
            inside = {**scope, loop.accumulator: accumulated, **names}
            per_turn, (_, added) = self._all((loop.condition, loop.step), inside)
            if isinstance(loop.start, MapOf):  # transformMap copies its result at each turn
                per_turn += over.length
            cost += over.length * per_turn
            accumulated = _Size(over.length * added.length, over.length * added.weight, added.item)
        last, size = self.of(loop.result, {**scope, loop.accumulator: accumulated})
        return cost + last, size


def _collection(length: int, sizes: list[_Size]) -> _Size:
    return _Size(length, length + sum(size.weight for size in sizes), _either(sizes))


def _call(call: Call, sizes: list[_Size]) -> tuple[int, _Size]:
    """Return the cost of a call, less that of its arguments, and the size of its result."""
    function = call.function
    match call:
        case Call(_, (Name("sets" | "lists" | "strings" | "optional" as library), *_), True) if (
            sizes[0] == _SCALAR  # else it is a variable of that name
        ):
            function, sizes = f"{library}.{function}", sizes[1:]
    weight = sum(size.weight for size in sizes)
    match function, sizes:
        case "_&&_" | "_||_", _:
            return 0, _SCALAR
        case "_==_" | "_!=_", _:
            return max(1, min(size.weight for size in sizes)), _SCALAR
        case "_?_:_", [_, *branches]:
            return 0, _either(branches)
        case "_[_]" | "_[?_]" | "_?._" | "first" | "last", [whole, *_]:
            return 1, whole.element
        case "dyn" | "value" | "or" | "orValue" | "optional.of" | "optional.ofNonZeroValue", _:
            return 1, _either(sizes)
        case "_+_", [one, other]:
            return 1 + weight, _Size(one.length + other.length, weight, _either(sizes).item)
        case "matches" | "find" | "findAll", [subject, pattern, *_]:
            cost = _regex(call.arguments[1]) + subject.weight * (1 + pattern.length // 4)
            if function == "findAll":
                return cost + subject.length * subject.weight, _pieces(subject)
            return cost, subject if function == "find" else _SCALAR
        case "split", [subject, *_]:
            return 1 + weight + subject.length // 10, _pieces(subject)
        case "replace", [subject, _, new, *_]:
            size = _string(subject.length + (subject.length + 1) * new.length)
        case "join", [parts, *separator]:
            size = _string(10 * parts.weight + parts.length * sum(s.length for s in separator))
        case "format", [template, values]:
            size = _string(template.length + 40 * values.weight + 1400 * values.length)
        case "strings.quote", [subject]:
            size = _string(2 * subject.length + 2)
        case "lists.range" | "range", [*_, _]:
            last = call.arguments[-1]
            length = last.value if isinstance(last, Constant) else None
            size = _many(length if isinstance(length, int) else MAX_COST, _SCALAR)
        case "flatten", [nested, *_]:
            size = _Size(max(nested.weight, 64 * nested.length), nested.weight, _deepest(nested))
        case "cel.@mapInsert", [_, *entry]:
            size = _collection(1, entry)
            if len(entry) == 1:  # a whole map is merged in
                size = _either([size, *entry])
        case "distinct" | "sort" | "@sortByAssociatedKeys", [items, *_]:
            return 1 + items.length * weight, items
        case "sets.contains" | "sets.equivalent" | "sets.intersects", [one, other]:
            return 1 + min(one.length * other.weight, other.length * one.weight), _SCALAR
        case "contains" | "indexOf" | "lastIndexOf", [subject, sought, *_]:
            return 1 + subject.weight * max(1, sought.weight), _SCALAR
        case _ if function in _CONSTANT_TIME:
            return 1, _SCALAR
        case _ if function in _SCALAR_RESULT:
            return 1 + weight, _SCALAR
        case _:
            size = _either([*sizes, _string(32)])
    return 1 + max(weight, size.weight), size


def _pieces(subject: _Size) -> _Size:
    return _Size(subject.length + 1, 2 * subject.length + 2, _string(subject.length))


def _deepest(size: _Size) -> _Size:
    return _either([size.item, _deepest(size.item)]) if size.item else size


def _regex(pattern: Expr) -> int:
    """Return the cost of compiling a pattern, which happens at each call.

    Counted repeats and Unicode classes make that slow.
    """
    if not (isinstance(pattern, Constant) and isinstance(pattern.value, str)):
        return 2_000
    counts = re.findall(r"([0-9]{1,4}),?\}", pattern.value)
    repeats = 1
    for count in counts:
        repeats = min(repeats * max(1, int(count)), 1000 * len(counts))
    classes = len(re.findall(r"\\[pP]", pattern.value))
    return 20 + repeats * (1 + len(pattern.value) // 4 + 2_000 * classes)
