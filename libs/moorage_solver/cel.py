"""Device selectors. The only module that knows the CEL library."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from moorage_schemas._quantity import UNIT, nanos
from moorage_solver import semver
from moorage_solver.devices import Traits, Value

_EXTENSIONS = ("bindings", "optional", "strings", "sets", "two-var-comprehensions")


class SelectorError(Exception):
    """A selector does not compile, or fails on a device."""


class Selector:
    def __init__(self, expression: str) -> None:
        if "\0" in expression:
            raise SelectorError("compilation failed: the expression holds a NUL character")
        try:
            self._program = _environment().compile(expression)
        except RuntimeError as error:
            raise SelectorError(f"compilation failed: {_plain(str(error))}") from None
        returns = self._program.return_type().name()
        if returns not in ("BOOL", "DYN"):
            raise SelectorError(f"must evaluate to bool or the unknown type, not {returns}")
        self._words = frozenset(_words(self._program.serialize()))
        # The names, less their domains, of the attributes that it can read. None: any.
        self.reads: frozenset[str] | None = None

    def matches(self, device: Traits) -> bool:
        attributes = ((name, _value(value)) for name, value in device.attributes)
        capacity = ((name, _quantity(amount)) for name, amount in device.capacity)
        data = {
            "device.driver": device.driver,
            "device.attributes": self._by_domain(attributes),
            "device.capacity": self._by_domain(capacity),
        }
        try:
            result = self._program.eval(data=data)
        except RuntimeError as error:
            raise SelectorError(_plain(str(error))) from None
        value = result.value()
        if result.type() == cel.Type.ERROR:
            raise SelectorError(_plain(value))
        if not isinstance(value, bool):
            raise SelectorError(f"gave {result.type().name().lower()}, not bool")
        return value

    def _by_domain(self, items: Iterable[tuple[str, Any]]) -> dict[str, dict[str, Any]]:
        # In Kubernetes an unknown domain is an empty map.
        domains: dict[str, dict[str, Any]] = {word: {} for word in self._words}
        for qualified, value in items:
            domain, _, name = qualified.partition("/")
            domains.setdefault(domain, {})[name] = value
        return domains


@lru_cache(maxsize=4096)
def selector(expression: str) -> Selector:
    return Selector(expression)


def _words(program: bytes) -> Iterator[str]:
    """The string constants of a compiled program."""
    from google.protobuf import empty_pb2, unknown_fields

    children = {"any": {2: "checked"}, "checked": {4: "expr"}, "list": {1: "expr"}}
    children["expr"] = {3: "constant", 5: "select", 6: "call", 7: "list", 9: "loop"}
    children |= {"select": {1: "expr"}, "call": {1: "expr", 3: "expr"}, "constant": {6: "string"}}
    children["loop"] = dict.fromkeys((2, 4, 5, 6, 7), "expr")
    stack = [("any", program)]
    while stack:
        message, data = stack.pop()
        if message == "string":
            yield data.decode()
            continue
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
            if child := children[message].get(field.field_number):
                stack.append((child, field.data))


def _plain(message: str) -> str:
    for noise in ("INVALID_ARGUMENT: ", " [INVALID_ARGUMENT]", "NOT_FOUND: ", "UNKNOWN: "):
        message = message.replace(noise, "")
    return message.replace("Key not found in map : ", "no such key: ")


def _value(value: Value) -> Any:
    kind, content = value
    return semver.sort_key(str(content)) if kind == "version" else content


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    # A message with one canonical field, so that `==` compares amounts.
    file = descriptor_pb2.FileDescriptorProto(name="quantity.proto", package="kubernetes")
    string = descriptor_pb2.FieldDescriptorProto.TYPE_STRING
    file.message_type.add(name="Quantity").field.add(name="nanos", number=1, type=string)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _quantity(amount: int) -> Any:
    message = message_factory.GetMessageClass(_pool().FindMessageTypeByName("kubernetes.Quantity"))
    return message(nanos=str(amount))


@cache
def _environment() -> Any:
    t = cel.Type
    quantity, version = t("kubernetes.Quantity"), t.BYTES
    overloads: dict[str, list[Any]] = {}

    def declare(name: str, parameters: list[Any], returns: Any, body: Callable[..., Any]) -> None:
        known = overloads.setdefault(name.lstrip("."), [])
        known.append(
            cel.Overload(f"{name}{len(known)}", returns, parameters, name.startswith("."), body)
        )

    def order(compare: Callable[[Any, Any], Any], name: str, returns: Any) -> None:
        declare(name, [quantity] * 2, returns, lambda a, b: compare(int(a.nanos), int(b.nanos)))
        declare(name, [version] * 2, returns, compare)

    declare("quantity", [t.STRING], quantity, lambda text: _quantity(nanos(text)))
    declare("semver", [t.STRING], version, semver.sort_key)
    order(operator.lt, ".isLessThan", t.BOOL)
    order(operator.gt, ".isGreaterThan", t.BOOL)
    order(lambda a, b: (a > b) - (a < b), ".compareTo", t.INT)
    declare(".asInteger", [quantity], t.INT, lambda a: int(a.nanos) // UNIT)
    declare(".add", [quantity] * 2, quantity, lambda a, b: _quantity(int(a.nanos) + int(b.nanos)))
    declare(".sub", [quantity] * 2, quantity, lambda a, b: _quantity(int(a.nanos) - int(b.nanos)))
    for index, name in enumerate((".major", ".minor", ".patch")):
        declare(name, [version], t.INT, lambda key, index=index: semver.component(key, index))

    functions = [cel.FunctionDecl(name, known) for name, known in overloads.items()]
    config = "extensions:" + "".join(f"\n- name: {name}" for name in _EXTENSIONS)
    return cel.NewEnv(
        descriptor_pool=_pool(),
        config=cel.NewEnvConfigFromYaml(config),
        # Three variables, as one `device` map would lose the type checks.
        variables={
            "device.driver": t.STRING,
            "device.attributes": t.Map(t.STRING, t.Map(t.STRING, t.DYN)),
            "device.capacity": t.Map(t.STRING, t.Map(t.STRING, quantity)),
        },
        extensions=[cel.CelExtension("kubernetes", functions)],
    )
