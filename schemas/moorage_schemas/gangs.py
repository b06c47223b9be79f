"""Gangs as the core knows them, whichever project's spelling declared them.

The edge writes each of these as JSON into an annotation of the object that it was read from. They
are stored, so add fields with defaults and never change what is here.
"""

from functools import lru_cache
from typing import TypeVar

import msgspec

from moorage_schemas.commands import Stored
from moorage_schemas.meta import Object
from moorage_schemas.neighbours import LabelSelector

T = TypeVar("T", bound=Stored)

MEMBERSHIP = "moorage.dev/membership"  # on a pod: `Membership`
DECLARATION = "moorage.dev/declaration"  # on an object of another project: `Declaration`
NOT_HONOURED = "moorage.dev/not-honoured"  # on a pod: its markers, with commas between
TIER = "tier "  # with a number, it stands for a label's key; no key has a space
MAX_ROLE_DEPTH = 8


class Role(Stored, frozen=True):
    """A gang or a part of one. It is placed with all that it needs, or none of its pods is."""

    name: str = ""
    pods: int = 0  # the fewest, with those of its own roles
    roles: int = 0  # the fewest of its own roles, among those that are not optional
    require: str = ""  # the key of a node label
    prefer: str = ""
    is_optional: bool = False
    replica: str = ""  # tells apart roles of one name


class RoleTemplate(Stored, frozen=True):
    """A role, and which of a gang's pods have it. A pod has the first that selects it."""

    role: Role = Role()
    selector: LabelSelector = LabelSelector()
    by: tuple[str, ...] = ()  # labels; the pods of each set of values are a replica of the role
    roles: "tuple[RoleTemplate, ...]" = ()


class Membership(Stored, frozen=True):
    """What a pod says of its gang."""

    gang: str  # DIALECT/NAME
    roles: tuple[Role, ...] = ()  # the gang itself, and then each role within the one before
    declared_by: tuple[str, str] | None = None  # an object's kind and name; its terms prevail
    counts_succeeded: bool = False  # members, even while no other runs
    is_whole: bool = False  # when it is evicted, whatever the pod's own PodGroup says


class Switch(Stored, frozen=True):
    """A domain that an object lists, where no label gives it. Patterns are regular expressions."""

    tier: int = 0
    nodes: tuple[str, ...] = ()
    node_patterns: tuple[str, ...] = ()
    node_selectors: tuple[LabelSelector, ...] = ()
    switches: tuple[str, ...] = ()  # of lower tiers
    switch_patterns: tuple[str, ...] = ()


class Followers(Stored, frozen=True):
    """Pods like a leader, which their controller makes only once that leader has a node."""

    among: dict[str, str]  # labels that they and their leader have
    leader: tuple[str, str]  # the label that only a leader has, with its value
    pods: int  # of each leader
    key: str = ""  # of the domain that they must share with it


class Declaration(Stored, frozen=True):
    """What an object says of the gangs that name it, or of the fleet's domains."""

    gang: str = ""  # as `Membership` names it, if the object stands for one alone
    terms: RoleTemplate = RoleTemplate()
    is_staged: bool = False  # some pods are made only once others run, so no role waits for another
    is_elastic: bool = False  # members above the minimum may be evicted singly
    not_honoured: tuple[str, ...] = ()
    levels: dict[str, str] = {}  # other names for the keys of labels, or for tiers
    switch: Switch | None = None
    followers: tuple[Followers, ...] = ()
    queue: str = ""  # the hint for those of its pods that have none


def membership_of(pod: Object) -> Membership | None:
    """Return what a pod's annotation says of its gang, if it has one that can be read."""
    text = pod.metadata.annotations.get(MEMBERSHIP)
    return decoded(text, Membership) if text else None


def declaration_of(view: Object | None) -> Declaration | None:
    """Return what an object's annotation declares, if it has one that can be read."""
    text = view.metadata.annotations.get(DECLARATION) if view else None
    return decoded(text, Declaration) if text else None


def encoded(value: Membership | Declaration) -> str:
    """Return the text of an annotation."""
    return msgspec.json.encode(value).decode()


def decoded(text: str, form: type[T]) -> T | None:
    """Return an annotation's value. The first release stored whatever users wrote there."""
    found = _decoded(text, form)
    return found if isinstance(found, form) else None


@lru_cache(maxsize=8192)
def _decoded(text: str, form: type) -> object:
    try:
        return msgspec.json.decode(text, type=form)
    except (msgspec.DecodeError, RecursionError):
        return None
