"""A cause as a value, and as JSON."""

from collections.abc import Collection
from typing import Any, TypeAlias

from msgspec import Struct

from moorage_schemas.meta import Json, Key

Term: TypeAlias = "str | int | Key | Cause | tuple[Term, ...] | None"
"""A name, a number, an object that may be another team's, a cause within a cause, or several."""

ANOTHER_TEAM = "another team"

Readers = Collection[str] | None
"""The namespaces whose objects a reader may see. None is all of them."""

DETAILS = "details"


class Cause(Struct, frozen=True, cache_hash=True):
    """One thing that can be said of a decision: a code from `sentences`, and its terms."""

    code: str
    terms: tuple[tuple[str, Term], ...] = ()

    def get(self, name: str) -> Term:
        """Return the term of that name, or None."""
        return next((term for known, term in self.terms if known == name), None)

    @property
    def details(self) -> "tuple[Cause, ...]":
        """The particulars, which may change while the cause stays the same."""
        found = self.get(DETAILS)
        return tuple(d for d in found if isinstance(d, Cause)) if isinstance(found, tuple) else ()

    @property
    def gist(self) -> "Cause":
        """The cause without its details. A pod is told anew only when this changes."""
        return Cause(self.code, tuple(sorted(item for item in self.terms if item[0] != DETAILS)))

    def with_details(self, *more: "Cause") -> "Cause":
        """Return the same cause with these details after its own."""
        return cause(self.code, **dict(self.gist.terms), details=(*self.details, *more))

    def to_json(self) -> Json:
        """Return the code and the terms as one JSON object."""
        return {"code": self.code} | {name: _to_json(term) for name, term in self.terms}


def cause(code: str, /, **terms: Term) -> Cause:
    """Make a cause. Terms that are None or empty are left out."""
    return Cause(code, tuple([item for item in terms.items() if item[1] or item[1] == 0]))


def words(text: str) -> Cause:
    """Wrap a sentence that came from elsewhere, such as an API server or an earlier release."""
    return cause("words", text=text)


def counted(count: int, noun: str) -> Cause:
    """Make a number with its noun, for where the noun is not known until then."""
    if count != 1 and noun.endswith("ch"):
        return cause("many-es", count=count, noun=noun)
    return cause("one" if count == 1 else "many", count=count, noun=noun)


def from_json(value: Any) -> Cause | None:
    """Read what `Cause.to_json` wrote. Anything else gives None, since users can write a status."""
    try:
        found = _from_json(value)
    except (KeyError, TypeError, RecursionError):
        return None
    return found if isinstance(found, Cause) else None


def _to_json(term: Term) -> Any:
    if isinstance(term, Cause):
        return term.to_json()
    if isinstance(term, Key):
        return term._asdict()
    return [_to_json(item) for item in term] if isinstance(term, tuple) else term


def _from_json(value: Any) -> Term:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if isinstance(value, dict) and "code" in value:
        terms = ((name, _from_json(term)) for name, term in value.items() if name != "code")
        return Cause(str(value["code"]), tuple(terms))
    if isinstance(value, dict):
        return Key(*(str(value[field]) for field in Key._fields))
    if value is None or isinstance(value, str | int):
        return value
    raise TypeError(value)
