"""Compiles and runs selectors and derived attributes. Only this package knows the CEL library.

An expression is checked in one environment, which has Kubernetes' types, and is run in another, as
a rewritten tree over plain values.

In reading order, after this module:
    _tree       the syntax tree
    _reading    learns what an expression reads of a device, and rewrites it
    _naming     the strings that a selector requires of an attribute
    _cost       the most that an expression can cost
    _functions  the functions that Kubernetes adds to CEL
"""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cache, lru_cache
from itertools import permutations
from typing import Any, TypeVar, cast

from cel_expr_python import cel

from moorage_solver.devices import Traits, Value
from moorage_solver.selectors import semver
from moorage_solver.selectors.cel import _functions, _naming, _tree
from moorage_solver.selectors.cel._cost import MAX_COST, worst_cost
from moorage_solver.selectors.cel._reading import Reading
from moorage_solver.selectors.cel._tree import SelectorError

__all__ = ["Derivation", "Selector", "SelectorError", "derivation", "selector"]

_EXTENSIONS = ("bindings", "optional", "strings", "sets", "lists", "two-var-comprehensions")
_ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")
_LIST_SEARCHES = ("indexOf", "lastIndexOf")
_MISCOMPARED = re.compile(
    r"overload for '(?:_[<>]=?_|compareTo|is\w+Than)' applied to '[^']*?(Quantity|Semver)"
)


class _Expression:
    """A compiled expression over `device`. Making one raises `SelectorError`."""

    _RETURNS: "re.Pattern[str]"  # the names of the types that it may have
    _RETURNS_IN_WORDS: str

    def __init__(self, expression: str) -> None:
        if "\0" in expression or (not expression.isascii() and _has_surrogates(expression)):
            raise SelectorError(
                "compilation failed: the expression holds a NUL or half a character"
            )
        try:
            tree = _tree.decode(_runner().compile(expression, disable_check=True).serialize())
            reading = Reading(tree)
            returns = _checker(not reading.tests_device).compile(expression).return_type().name()
            self._program = _runner().deserialize(_tree.encode(reading.rewritten))
        except RuntimeError as error:
            raise SelectorError(f"compilation failed: {_compile_error(str(error))}") from None
        if not self._RETURNS.fullmatch(returns):
            raise SelectorError(f"must evaluate to {self._RETURNS_IN_WORDS}, not {returns.lower()}")
        self.cost = worst_cost(tree, _python_functions())
        if self.cost > MAX_COST:
            raise SelectorError(f"too complex: it could exceed the cost limit of {MAX_COST}")
        # The names, less their domains, of the attributes that it can read. None: any.
        self.reads = None if reading.reads_all else frozenset(reading.attributes)
        # What it spells out, as ("attributes" or "capacity", qualified name) or ("driver", name).
        self.mentions = tuple(reading.mentions)
        self._tree = tree

    def _evaluate(self, device: Traits) -> Any:
        attributes = ((name, _value(value)) for name, value in device.attributes)
        capacity = ((each.name, _functions.quantity(each.value)) for each in device.capacity)
        try:
            data = {
                "driver": device.driver,
                "attributes": _by_domain(attributes, device.domains),
                "capacity": _by_domain(capacity, ()),
                "allowMultipleAllocations": device.shareable,
            }
            result = self._program.eval(data={"device": data})
            value = result.value()
        except (RuntimeError, ValueError) as error:
            raise SelectorError(_plain(str(error))) from None
        if result.type() == cel.Type.ERROR:
            raise SelectorError(_plain(value))
        return result


class Selector(_Expression):
    """An expression that says whether a device may serve a request."""

    _RETURNS = re.compile("BOOL|DYN")
    _RETURNS_IN_WORDS = "bool or the unknown type"

    def __init__(self, expression: str) -> None:
        super().__init__(expression)
        # Each attribute, less its domain, that is one of these strings on any device that passes.
        self.required = _naming.required(self._tree)

    def compared(self, attribute: str) -> frozenset[str]:
        """Return the strings that the selector plainly compares an attribute with."""
        return _naming.compared(self._tree, attribute)

    def outline(self, attribute: str) -> Hashable:
        """Return a value that is equal for selectors which differ only in those strings."""
        return _naming.outline(self._tree, attribute, looks_up=True)

    def only_compares(self, attribute: str) -> bool:
        """Tell whether the selector has no use for an attribute's value but those comparisons."""
        rest = Reading(_naming.outline(self._tree, attribute, looks_up=False))
        return not (rest.reads_all or attribute in rest.attributes)

    def matches(self, device: Traits) -> bool:
        """Tell whether the device passes. Raises `SelectorError`."""
        result = self._evaluate(device)
        if not isinstance(value := result.value(), bool):
            raise SelectorError(f"gave {result.type().name().lower()}, not bool")
        return value


class Derivation(_Expression):
    """An expression that gives a device an attribute, for the constraints of one request."""

    _RETURNS = re.compile(r"(LIST<)?(BOOL|INT|STRING|Semver|DYN)>?")
    _RETURNS_IN_WORDS = "a string, an int, a bool, a semver, or a list of one of these"

    def values(self, device: Traits) -> tuple[Value, ...]:
        """Return the attribute as a list, of one if it is a scalar. Raises `SelectorError`."""
        result = self._evaluate(device)
        content = result.value()
        items = content if isinstance(content, list) else [result]
        values = tuple(_attribute_value(item, device) for item in items)
        if len({kind for kind, _ in values}) > 1:
            raise SelectorError("gave a list of values of different types")
        return values


_E = TypeVar("_E", bound=_Expression)


def selector(expression: str) -> Selector:
    """Compile a selector, or find it compiled. Raises `SelectorError`."""
    return _compile(Selector, expression)


def derivation(expression: str) -> Derivation:
    """Compile a derived attribute's expression, or find it compiled. Raises `SelectorError`."""
    return _compile(Derivation, expression)


def _compile(form: type[_E], expression: str) -> _E:
    found = _compiled(cast(Hashable, form), expression)
    if not isinstance(found, form):
        raise SelectorError(found)
    return found


@lru_cache(maxsize=4096)
def _compiled(form: Callable[[str], _Expression], expression: str) -> _Expression | str:
    try:
        return form(expression)
    except SelectorError as error:
        return str(error)


def _attribute_value(result: Any, device: Traits) -> Value:
    kind, value = result.type().name().lower(), result.value()
    if kind in ("string", "int", "bool"):
        return kind, value
    if kind == "bytes" and (key := _functions.version_key(bytes(value))):
        return "version", _spelled_version(key, device)
    raise SelectorError(f"must evaluate to {Derivation._RETURNS_IN_WORDS}")


def _spelled_version(key: bytes, device: Traits) -> str:
    """Return a version as the device spells it: constraints compare what a key leaves out."""
    for _, (kind, content) in device.attributes:
        for text in content if isinstance(content, tuple) else (content,):
            if kind == "version" and semver.sort_key(str(text)) == key:
                return str(text)
    return semver.spelled(key)


def _has_surrogates(text: str) -> bool:
    return any("\ud800" <= character <= "\udfff" for character in text)


def _by_domain(items: Iterable[tuple[str, Any]], domains: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = {domain: {} for domain in domains}
    for qualified, value in items:
        domain, _, name = qualified.partition("/")
        found.setdefault(domain, {})[name] = value
    return found


def _value(value: Value) -> Any:
    kind, content = value
    if isinstance(content, tuple):
        return [_value((kind, member)) for member in content]
    return _functions.version(str(content)) if kind == "version" else content


def _compile_error(message: str) -> str:
    for name in re.findall(r"undeclared reference to '(\w+)'", message):
        if name in _functions.MISSING:
            return f"{name} is part of Kubernetes' CEL, but Moorage does not support it"
    if compared := _MISCOMPARED.search(message):
        other = 'quantity("1Gi")' if compared[1] == "Quantity" else 'semver("1.0.0")'
        return f"{_plain(message)}\nCompare it so: .compareTo({other}) >= 0"
    return _plain(message)


def _plain(message: str) -> str:
    message = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message)
    message = message.replace("Iteration budget exceeded", "it took more than 10,000 iterations")
    message = message.replace("No matching overloads found : ", "no such overload: ")
    return re.sub(r'Key not found in map : "?([^"]*)"?', r"no such key: \1", message)


@cache
def _python_functions() -> frozenset[str]:
    return frozenset(function.name.lstrip(".@") for function in _functions.functions())


def _types() -> dict[str, Any]:
    t = cel.Type
    plain = ("bool", "int", "uint", "double", "string", "bytes", "dyn")
    lists = {"list": t.List(t.DYN), "strings": t.List(t.STRING), "map": t.Map(t.DYN, t.DYN)}
    return {name: getattr(t, name.upper()) for name in plain} | lists


def _environment(
    functions: Iterable[_functions.Function],
    types: dict[str, Any],
    variables: dict[str, Any],
) -> Any:
    overloads: dict[str, dict[str, Any]] = {}
    for name, parameters, returns, body in functions:
        given = [types[each] for each in parameters.split()]
        label = "_".join([name, *(each.name() for each in given)])
        overload = cel.Overload(label, types[returns], given, name.startswith("."), body)
        overloads.setdefault(name.lstrip("."), {}).setdefault(label, overload)
    declared = {
        name: cel.FunctionDecl(name, list(each.values())) for name, each in overloads.items()
    }
    # Only an extension may add to a function that exists, and only the rest may have own types.
    added = [declared.pop(name) for name in (*_ORDERINGS, *_LIST_SEARCHES) if name in declared]
    config = "extensions:" + "".join(f"\n- name: {name}" for name in _EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables=variables,
        functions=list(declared.values()),
        extensions=[cel.CelExtension("kubernetes", added)],
    )


@cache
def _runner() -> Any:
    types = _types() | dict.fromkeys(_functions.OWN_TYPES, cel.Type.BYTES)
    return _environment(_functions.functions(), types, {"device": cel.Type.DYN})


@cache
def _checker(typed_fields: bool) -> Any:
    """Return the environment that checks types.

    Without typed fields there are fewer checks, but `has(device.driver)` is a bool.
    """
    t, f = cel.Type, _functions.Function
    types = _types() | {name: t.AbstractType(name) for name in _functions.OWN_TYPES}
    variables = {"device": t.Map(t.STRING, t.DYN)}
    if typed_fields:
        variables |= {
            "device.driver": t.STRING,
            "device.attributes": t.Map(t.STRING, t.Map(t.STRING, t.DYN)),
            "device.capacity": t.Map(t.STRING, t.Map(t.STRING, types["Quantity"])),
            "device.allowMultipleAllocations": t.BOOL,
        }
    # Kubernetes lets an int be compared with a double, which the library runs but does not pass.
    numbers = [" ".join(pair) for pair in permutations(("int", "uint", "double"), 2)]
    unrun = [f(name, pair, "bool", bool) for name in _ORDERINGS for pair in numbers]
    unrun.append(f(".includes", "dyn dyn", "bool", bool))
    unrun += (f(f".{name}", "list dyn", "int", int) for name in _LIST_SEARCHES)
    run = (
        function for function in _functions.functions() if function.name[1:] not in _LIST_SEARCHES
    )
    return _environment([*run, *unrun], types, variables)
