"""What one way of declaring a gang consists of."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from moorage_schemas.custom import CustomObject
from moorage_schemas.gangs import Declaration, Membership, Role
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Object, ObjectMeta, Partial
from moorage_schemas.neighbours import LabelSelector, LabelSelectorRequirement


class Markers:
    """The labels and annotations of a pod or a workload, and those that could not be honoured."""

    def __init__(self, metadata: ObjectMeta) -> None:
        self.namespace, self.labels = metadata.namespace, metadata.labels
        self.annotations = metadata.annotations
        self.not_honoured: list[str] = []

    def get(self, *names: str) -> str:
        """Return the first of these that is set. Projects move names between the two maps."""
        found = (self.labels.get(name) or self.annotations.get(name) for name in names)
        return next(filter(None, found), "")

    def number(self, name: str) -> int:
        """Return a marker as a number, or 0 if it is absent or is none."""
        text = self.get(name).strip()
        if text.isascii() and text.isdecimal() and len(text) < 10:
            return int(text)
        if text:
            self.not_honoured.append(f"{name} (it is no number)")
        return 0


class Declaring(Object, Partial, frozen=True):
    """An object of another project, as far as it says something of gangs."""

    def declaration(self) -> Declaration:
        """Return what it says. Raises `Refused`."""
        raise NotImplementedError


class DeclaringKind(NamedTuple):
    """A kind of another project, with the view that reads it."""

    kind: Kind
    view: type[Declaring]
    is_served: bool = True  # standalone without its CRD; not so if it needs a controller


class Dialect(NamedTuple):
    """One project's spelling."""

    member: Callable[[Markers], Membership | None]
    kinds: tuple[DeclaringKind, ...] = ()
    # A marker that Moorage cannot honour, with the values that ask for nothing.
    not_honoured: Mapping[str, tuple[str, ...]] = {}
    # What markers on a workload ask of its gang, which the project's controller would pass on.
    of_workload: Callable[[Markers], Role] = lambda markers: Role()
    queue: tuple[str, ...] = ()  # the markers that name a queue, on a pod or on a workload


def kind_of(
    name: str, group: str, *versions: str, plural: str = "", namespaced: bool = True
) -> Kind:
    """Return a custom kind, whose objects are stored as they came."""
    return Kind(
        f"{name}.{group}", plural or f"{name.lower()}s", CustomObject, group, versions, namespaced
    )


def one_of(label: str, values: list[str]) -> LabelSelector:
    """Return the selector of the pods whose label has one of these values."""
    return LabelSelector(match_expressions=(LabelSelectorRequirement(label, "In", tuple(values)),))
