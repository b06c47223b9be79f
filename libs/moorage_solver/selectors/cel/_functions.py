"""The functions that Kubernetes adds to CEL.

The library cannot hold values of our own types, so at run time each is bytes: a letter for its
type, then a canonical spelling, which makes `==` compare values.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.selectors import semver

if TYPE_CHECKING:
    import ipaddress

OWN_TYPES = ("Quantity", "Semver", "IP", "CIDR")

# What Kubernetes offers and this module does not.
MISSING = ("url", "isURL", "format", "unwrap", "unwrapOpt")


class Function(NamedTuple):
    """One overload of a function, with its Python implementation."""

    name: str  # a leading dot makes it a method of its first parameter
    parameters: str  # type names, between spaces
    returns: str
    body: Callable[..., Any]


def quantity(amount: int) -> bytes:
    """Return so many nano-units as a CEL value."""
    return b"Q%d" % amount


def version(text: str) -> bytes:
    """Return a semantic version as a CEL value. Raises `ValueError`."""
    return b"V" + semver.sort_key(text)


def version_key(value: bytes) -> bytes | None:
    """Return the sort key of a version, or None for a value of another type."""
    return value[1:] if value.startswith(b"V") else None


def _content(value: bytes, tag: bytes) -> bytes:
    if value[:1] != tag:
        raise ValueError("no such overload")
    return bytes(value[1:])


def _amount(value: bytes) -> int:
    return int(_content(value, b"Q"))


def _operand(value: bytes | int) -> int:
    return value * UNIT if isinstance(value, int) else _amount(value)


def _integer(value: bytes) -> int:
    whole, fraction = divmod(_amount(value), UNIT)
    if fraction or not -(2**63) <= whole < 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _compare(one: bytes, other: bytes) -> int:
    if one[:1] == b"Q":
        return _sign(_amount(one) - _amount(other))
    first, second = _content(one, b"V"), _content(other, b"V")
    return (first > second) - (first < second)


def _succeeds(body: Callable[..., Any]) -> Callable[..., bool]:
    def succeeds(*arguments: Any) -> bool:
        try:
            body(*arguments)
        except ValueError:
            return False
        return True

    return succeeds


def _semver(text: str, normalize: bool = False) -> bytes:
    return version(semver.normalized(text) if normalize else text)


def _part_of_version(index: int) -> Callable[[bytes], int]:
    return lambda value: semver.component(_content(value, b"V"), index)


def _find_all(subject: str, pattern: str, limit: int = -1) -> list[str]:
    # As in Go, its time is linear in the subject. Python's own engine backtracks.
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        matches = re2.compile(pattern, options).finditer(subject)
    except re2.error:
        raise ValueError(f"invalid regular expression: {pattern}") from None

    def found() -> Iterator[str]:
        end = -1
        for match in matches:
            if match.end() != end:  # Go skips an empty match that abuts the last one
                yield match.group()
            end = match.end()

    return list(islice(found(), None if limit < 0 else limit))


def _substring(subject: str, start: int, end: int) -> str:
    if not 0 <= start <= end <= len(subject):
        raise ValueError(f"substring({start}, {end}) is out of range")
    return subject[start:end]


def _index(subject: str, sought: str, start: int, *, last: bool) -> int:
    if start < 0:
        raise ValueError(f"index out of range: {start}")
    if not sought or start >= len(subject):
        return -1 if sought else min(start, len(subject))
    return subject.rfind(sought, 0, start + len(sought)) if last else subject.find(sought, start)


def _misused(value: bytes) -> bool:
    if value[:1] == b"V":
        hint = 'a version compares only with another, such as semver("1.0.0")'
        raise ValueError(f"no such overload: {hint}")
    raise ValueError("no such overload")


def _merge(entries: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
    if entries.keys() & more.keys():
        raise ValueError("insert failed: the key exists already")
    return entries | more


def _comparable(items: list[Any]) -> list[Any]:
    if len({float if type(item) is int else type(item) for item in items}) > 1:
        raise ValueError("no such overload")
    return items


def _extreme(pick: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    def extreme(items: list[Any]) -> Any:
        if not items:
            raise ValueError(f"{pick.__name__} called on empty list")
        return pick(_comparable(items))

    return extreme


def _sum(items: list[Any]) -> Any:
    if not all(type(item) in (int, float) for item in items):
        raise ValueError("no such overload")
    return sum(items)


def _places(items: list[Any], sought: Any) -> list[int]:
    boolean = isinstance(sought, bool)
    found = [i for i, x in enumerate(items) if x == sought and isinstance(x, bool) == boolean]
    return found or [-1]


def _parse_ip(text: str) -> "ipaddress.IPv4Address | ipaddress.IPv6Address":
    import ipaddress

    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(f"{text!r} has a zone, or is an IPv4 address mapped to IPv6")
    return address


def _ip(text: str) -> bytes:
    return f"I{_parse_ip(text)}".encode()


def _cidr(text: str) -> bytes:
    address, _, length = text.partition("/")
    parsed = _parse_ip(address)
    if length not in map(str, range(parsed.max_prefixlen + 1)):
        raise ValueError(f"{text!r} is not a CIDR such as 10.0.0.0/8")
    return f"C{parsed}/{length}".encode()


def _address(value: bytes | str) -> Any:
    return _parse_ip(value if isinstance(value, str) else _content(value, b"I").decode())


def _network(value: bytes | str) -> Any:
    import ipaddress

    text = _content(_cidr(value) if isinstance(value, str) else value, b"C").decode()
    return ipaddress.ip_network(text, strict=False)


def _contains_cidr(outer: bytes, inner: bytes | str) -> bool:
    whole, part = _network(outer), _network(inner)
    return bool(whole.version == part.version and part.subnet_of(whole))


def _link_local_multicast(value: bytes) -> bool:
    packed = _address(value).packed
    if len(packed) == 4:
        return bool(packed[:3] == b"\xe0\0\0")
    return bool(packed[0] == 0xFF and packed[1] & 0xF == 2)


def _global_unicast(value: bytes) -> bool:
    ip = _address(value)
    special = ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local
    return not special and str(ip) != "255.255.255.255"


def functions() -> Iterator[Function]:
    """Yield every overload that is added to the CEL library's own."""
    f = Function
    yield f("quantity", "string", "Quantity", lambda text: quantity(nanos(text)))
    yield f("isQuantity", "string", "bool", _succeeds(nanos))
    for name in ("sign", ".sign"):
        yield f(name, "Quantity", "int", lambda q: _sign(_amount(q)))
    yield f(".isInteger", "Quantity", "bool", _succeeds(_integer))
    yield f(".asInteger", "Quantity", "int", _integer)
    yield f(".asApproximateFloat", "Quantity", "double", lambda q: _amount(q) / UNIT)
    for both in ("Quantity Quantity", "Quantity int"):
        yield f(".add", both, "Quantity", lambda a, b: quantity(_amount(a) + _operand(b)))
        yield f(".sub", both, "Quantity", lambda a, b: quantity(_amount(a) - _operand(b)))
    for both in ("Quantity Quantity", "Semver Semver"):
        yield f(".compareTo", both, "int", _compare)
        yield f(".isLessThan", both, "bool", lambda a, b: _compare(a, b) < 0)
        yield f(".isGreaterThan", both, "bool", lambda a, b: _compare(a, b) > 0)

    for parameters in ("string", "string bool"):
        yield f("semver", parameters, "Semver", _semver)
        yield f("isSemver", parameters, "bool", _succeeds(_semver))
    for index, name in enumerate((".major", ".minor", ".patch")):
        yield f(name, "Semver", "int", _part_of_version(index))

    # For rewritten trees. The library's own differ from Kubernetes' at the end of a string, and
    # the one behind transformMap does not run at all.
    yield f("@misused", "bytes", "bool", _misused)
    yield f("@indexOf", "string string int", "int", partial(_index, last=False))
    yield f("@lastIndexOf", "string string int", "int", partial(_index, last=True))
    yield f("@substring", "string int int", "string", _substring)
    yield f("@merge", "map map", "map", _merge)

    yield f(".find", "string string", "string", lambda s, p: "".join(_find_all(s, p, 1)))
    yield f(".findAll", "string string", "strings", _find_all)
    yield f(".findAll", "string string int", "strings", _find_all)

    yield f(".isSorted", "list", "bool", lambda x: all(a <= b for a, b in pairwise(_comparable(x))))
    yield f(".sum", "list", "dyn", _sum)
    yield f(".min", "list", "dyn", _extreme(min))
    yield f(".max", "list", "dyn", _extreme(max))
    for element in ("bool", "int", "uint", "double", "string", "bytes"):
        yield f(".indexOf", f"list {element}", "int", lambda x, y: _places(x, y)[0])
        yield f(".lastIndexOf", f"list {element}", "int", lambda x, y: _places(x, y)[-1])

    yield f("ip", "string", "IP", _ip)
    yield f("isIP", "string", "bool", _succeeds(_ip))
    yield f("ip.isCanonical", "string", "bool", lambda text: str(_parse_ip(text)) == text)
    yield f(".family", "IP", "int", lambda ip: _address(ip).version)
    yield f(".isUnspecified", "IP", "bool", lambda ip: _address(ip).is_unspecified)
    yield f(".isLoopback", "IP", "bool", lambda ip: _address(ip).is_loopback)
    yield f(".isLinkLocalUnicast", "IP", "bool", lambda ip: _address(ip).is_link_local)
    yield f(".isLinkLocalMulticast", "IP", "bool", _link_local_multicast)
    yield f(".isGlobalUnicast", "IP", "bool", _global_unicast)
    yield f("cidr", "string", "CIDR", _cidr)
    yield f("isCIDR", "string", "bool", _succeeds(_cidr))
    for other in ("IP", "string"):
        yield f(".containsIP", f"CIDR {other}", "bool", lambda c, ip: _address(ip) in _network(c))
    for other in ("CIDR", "string"):
        yield f(".containsCIDR", f"CIDR {other}", "bool", _contains_cidr)
    yield f(".ip", "CIDR", "IP", lambda c: b"I" + _content(c, b"C").partition(b"/")[0])
    yield f(".masked", "CIDR", "CIDR", lambda c: _cidr(str(_network(c))))
    yield f(".prefixLength", "CIDR", "int", lambda c: _network(c).prefixlen)
