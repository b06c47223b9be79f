"""A place in an object, at which problems can be reported."""

import json
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Sized
from typing import TypeVar

from moorage_schemas.commands import FieldError

T = TypeVar("T")
MAX_ITEMS = 10_000  # of a list that has no lower limit
_MAX_PROBLEMS = 100


class Path:
    """Names a place in an object: `path / "spec"` is a field, and `path[0]` an item.

    All paths that derive from one report to the same list of `problems`.
    """

    __slots__ = ("problems", "text")

    def __init__(self, text: str = "", problems: list[FieldError] | None = None) -> None:
        self.text = text
        self.problems = [] if problems is None else problems

    def __truediv__(self, name: str) -> "Path":
        return Path(f"{self.text}.{name}" if self.text else name, self.problems)

    def __getitem__(self, key: int | str) -> "Path":
        return Path(f"{self.text}[{key}]", self.problems)

    def required(self, detail: str = "") -> None:
        """Report that this field is missing."""
        self._report("Required", "Required value", detail)

    def invalid(self, value: object, detail: str) -> None:
        """Report that this field has a value that it may not have."""
        self._report("Invalid", f"Invalid value: {_shown(value)}", detail)

    def forbidden(self, detail: str) -> None:
        """Report that this field may not be set, or may not be changed."""
        self._report("Forbidden", "Forbidden", detail)

    def duplicate(self, value: object) -> None:
        """Report that this value has appeared before in its list."""
        self._report("Duplicate", f"Duplicate value: {_shown(value)}")

    def not_found(self, value: object, detail: str) -> None:
        """Report that this value names something that does not exist."""
        self._report("NotFound", f"Not found: {_shown(value)}", detail)

    def one_of(self, value: str, supported: Collection[str]) -> None:
        """Report the value unless it is among the supported ones."""
        if value not in supported:
            listed = ", ".join(_shown(each) for each in sorted(supported) if each)
            self._report(
                "NotSupported", f"Unsupported value: {_shown(value)}", f"supported values: {listed}"
            )

    def short_enough(self, text: str | bytes, limit: int) -> bool:
        """Tell whether a text has at most so many bytes, and report it if not."""
        if fits := len(text.encode() if isinstance(text, str) else text) <= limit:
            return fits
        self._report("TooLong", "Too long", f"may not be more than {limit} bytes")
        return False

    def few_enough(self, items: Sized, limit: int) -> bool:
        """Tell whether there are at most so many items, and report it if not."""
        if len(items) > limit:
            self.too_many(len(items), limit)
        return len(items) <= limit

    def too_many(self, count: int, limit: int, items: str = "items") -> None:
        """Report that this field has more items of some sort than it may have."""
        self._report("TooMany", f"Too many: {count}", f"must have at most {limit} {items}")

    def each(
        self,
        items: Sequence[T],
        limit: int | None = None,
        unique: str | Callable[[T], Hashable] | None = None,
    ) -> Iterator[tuple[T, "Path"]]:
        """Yield each item of a list with its path, and report too many items or duplicates.

        `unique` is the name of a field that must differ between items, or a key for the whole item.
        """
        limit = MAX_ITEMS if limit is None else limit
        if not self.few_enough(items, limit):
            items = items[: 2 * limit]  # it is refused already, so bound the work
        seen: set[Hashable] = set()
        for index, item in enumerate(items):
            path = self[index]
            yield item, path
            if unique:
                key = getattr(item, unique) if isinstance(unique, str) else unique(item)
                if key in seen:
                    (path / unique if isinstance(unique, str) else path).duplicate(key)
                seen.add(key)

    def _report(self, reason: str, summary: str, detail: str = "") -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            message = f"{summary}: {detail}" if detail else summary
            self.problems.append(FieldError(self.text, f"FieldValue{reason}", message))


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 300 else text[:300] + "..."
