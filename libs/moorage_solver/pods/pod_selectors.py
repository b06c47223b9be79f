"""Label selectors as values that can be compared, and filed by what a pod must have to match."""

from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from moorage_schemas.core import Pod
from moorage_schemas.neighbours import LabelSelector

T = TypeVar("T")

Labels = Mapping[str, str]


class Requirement(NamedTuple):
    """That a label has one of some values, or with None any value. Or else the opposite."""

    key: str
    values: frozenset[str] | None
    is_negated: bool = False


Requirements = tuple[Requirement, ...]
_NOTHING = (Requirement("", frozenset()),)


def requirements_of(selector: LabelSelector | None) -> Requirements:
    """Return a selector's requirements. None selects nothing, and so does an unknown operator."""
    if selector is None:
        return _NOTHING
    found = [Requirement(key, frozenset([v])) for key, v in sorted(selector.match_labels.items())]
    for expression in selector.match_expressions:
        if expression.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            return _NOTHING
        values = frozenset(expression.values) if expression.operator in ("In", "NotIn") else None
        is_negated = expression.operator in ("NotIn", "DoesNotExist")
        found.append(Requirement(expression.key, values, is_negated))
    return tuple(found)


def meets(labels: Labels, requirements: Requirements) -> bool:
    """Tell whether some labels meet every requirement."""
    for key, values, is_negated in requirements:
        if (key in labels if values is None else labels.get(key) in values) == is_negated:
            return False
    return True


class Namespaces(NamedTuple):
    """The namespaces that have one of some names, or else some labels."""

    names: frozenset[str]
    labels: Requirements = _NOTHING


class PodSelector(NamedTuple):
    """Selects pods by their labels and their namespace."""

    labels: Requirements
    namespaces: tuple[Namespaces, ...]  # a pod must be within each
    counts_leaving: bool = True  # pods that are being deleted

    def matches(self, pod: Pod, namespace_labels: Labels) -> bool:
        """Tell whether it selects a pod, whose namespace has these labels."""
        meta = pod.metadata
        return (
            meets(meta.labels, self.labels)
            and (self.counts_leaving or not meta.deletion_timestamp)
            and all(
                meta.namespace in each.names or meets(namespace_labels, each.labels)
                for each in self.namespaces
            )
        )


_Heading = tuple[str, str | None] | None  # a label with its value, a label with any, or no label


class BySelector(Generic[T]):
    """A mapping from selectors, which finds those that may match a pod without trying all."""

    def __init__(self) -> None:
        self.items: dict[PodSelector, T] = {}  # the oldest first
        self._filed: dict[_Heading, dict[PodSelector, T]] = {}

    def put(self, selector: PodSelector, item: T) -> None:
        """Keep an item for a selector."""
        self.items[selector] = self._filed.setdefault(_filed_under(selector), {})[selector] = item

    def remove(self, selector: PodSelector) -> None:
        """Forget a selector that has an item."""
        heading = _filed_under(selector)
        del self.items[selector], self._filed[heading][selector]
        if not self._filed[heading]:
            del self._filed[heading]

    def matching(self, pod: Pod, namespace_labels: Labels) -> Iterator[tuple[PodSelector, T]]:
        """Yield each selector that selects a pod, with its item."""
        labels = pod.metadata.labels
        for heading in (None, *labels.items(), *((key, None) for key in labels)):
            for selector, item in self._filed.get(heading, {}).items():
                if selector.matches(pod, namespace_labels):
                    yield selector, item


def _filed_under(selector: PodSelector) -> _Heading:
    needed = [each for each in selector.labels if not each.is_negated]
    for key, values, _ in needed:
        if values and len(values) == 1:
            return key, min(values)
    return (needed[0].key, None) if needed else None
