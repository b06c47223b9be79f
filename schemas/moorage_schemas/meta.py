"""What every Kubernetes object has.

An object is stored as the JSON that it arrived as. The structs here and beside this file are
typed views of it. Every field has a default, as in Kubernetes: validation says what is required.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple

from msgspec import Meta, Struct

Json = dict[str, Any]
Quantity = Annotated[str, Meta(extra={"format": "quantity"})]
Timestamp = Annotated[str, Meta(extra={"format": "date-time"})]

# An annotation with the paths of the fields that Moorage had to leave out of an object.
UNKNOWN_FIELDS = "moorage.dev/unsupported"


class Key(NamedTuple):
    """Names one object. The namespace of a cluster-scoped object is empty."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"

    @property
    def path(self) -> str:
        """Return `namespace/name`, or only the name of an object without a namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Moment(NamedTuple):
    """A point in the ledger: after the last event that is within both bounds."""

    seq: int = 2**62
    time: int = 2**62


BEGINNING, END = Moment(0, 0), Moment()


class Model(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A type that is modelled in full: any other field is a mistake."""


class Partial(Model, frozen=True):
    """A type that is modelled in part: its other fields are stored as they came."""

    # Where given, the other fields that Kubernetes has, so that a misspelling can be pointed out.
    carried: ClassVar[frozenset[str] | None] = None


class OwnerReference(Model, frozen=True):
    """Names an object that owns this one."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model, frozen=True):
    """The `metadata` of an object."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Timestamp = ""
    deletion_timestamp: Timestamp = ""
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    managed_fields: tuple[Json, ...] = ()
    self_link: str = ""


class Object(Model, frozen=True):
    """The base of every kind's view: the fields that all objects have."""

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = ObjectMeta()

    @property
    def unknown_fields(self) -> list[str]:
        """Return the paths of the fields that come from a later Kubernetes, or were misspelt."""
        paths = self.metadata.annotations.get(UNKNOWN_FIELDS)
        return paths.split(", ") if paths else []


class Condition(Partial, frozen=True):
    """One entry of a status's `conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Timestamp = ""


def condition(conditions: tuple[Condition, ...], name: str) -> Condition | None:
    """Return the condition of this type, if there is one."""
    for found in conditions:
        if found.type == name:
            return found
    return None


def timestamp(time: int) -> str:
    """Return a ledger time, in milliseconds since 1970, as Kubernetes writes it."""
    return _spelled(time // 1000)


@lru_cache(maxsize=16)
def _spelled(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def milliseconds(text: str) -> int:
    """Return the ledger time of an RFC 3339 timestamp. Raises `ValueError`."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return round(moment.timestamp() * 1000)
