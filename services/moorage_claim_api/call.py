"""One request for objects: what its URL names, and its parameters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from aiohttp import web

from moorage_claim_api.access import own_queues
from moorage_claim_api.access.users import User
from moorage_claim_api.unserved import no_such_route
from moorage_objects import refusals, versions
from moorage_schemas.causes import conditions
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Key

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status/?$)[^/]))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?/?"
)
_EXPLAINED = ("Pod", "PodGroup", "Event")
Kinds = Mapping[tuple[str, str, str], Kind]  # by group, version and plural


@dataclass(frozen=True, slots=True)
class Call:
    request: web.Request
    user: User
    deadline: float
    kind: Kind
    version: str
    namespace: str
    name: str
    subresource: str

    @classmethod
    def of(cls, request: web.Request, user: User, deadline: float, kinds: Kinds) -> "Call":
        path = _PATH.fullmatch(request.path) if request.path.isprintable() else None
        kind = path and kinds.get((path["group"] or "", path["version"], path["plural"]))
        if not (path and kind):
            raise no_such_route(request.method, request.path)
        namespace, name = path["namespace"] or "", path["name"] or ""
        misplaced = (namespace and not kind.namespaced) or (
            name and kind.namespaced and not namespace
        )
        subresource = path["subresource"] or ""
        if misplaced or subresource not in ("", *subresources(kind)):
            raise no_such_route(request.method, request.path)
        return cls(request, user, deadline, kind, path["version"], namespace, name, subresource)

    @property
    def key(self) -> Key:
        return Key(self.kind.name, self.namespace, self.name)

    def shows(self, body: str) -> bool:
        """Tell whether the object exists in this version, and for this caller."""
        if self.kind.name == "Queue" and self.user.namespaces is not None:
            return own_queues.is_open_to(self.user.namespaces, body)
        if not versions.is_managed(self.kind, self.version):
            return True
        return versions.shows(self.kind, self.version, msgspec.json.decode(body))

    def masked(self, body: str) -> str:
        """Return an object as this caller may see it. What its team wrote stays as written."""
        if self.kind.name == "Queue" and self.user.namespaces is not None:
            return own_queues.as_seen_from(self.user.namespaces, body)
        is_explained = self.kind.name in _EXPLAINED
        return conditions.shown(body, self.user.namespaces) if is_explained else body

    def text(self, parameter: str) -> str:
        return self.request.query.get(parameter, "")

    def flag(self, parameter: str) -> bool:
        return self.text(parameter).lower() not in ("", "0", "false")

    def number(self, parameter: str) -> int:
        """Return a query parameter as a number, or 0 if it is absent. Raises `Refused`."""
        text = self.text(parameter) or "0"
        if not re.fullmatch("[0-9]{1,18}", text):
            raise refusals.bad_request(f"{parameter} must be a whole number, not {text!r}")
        return int(text)

    def choice(self, parameter: str, *choices: str) -> str:
        """Return a query parameter, or the first choice if it is absent. Raises `Refused`."""
        text = self.text(parameter) or choices[0]
        if text not in choices:
            allowed = ", ".join(filter(None, choices))
            raise refusals.bad_request(f"{parameter} must be one of {allowed}, not {text!r}")
        return text


def subresources(kind: Kind) -> list[str]:
    """Return the subresources that are served for a kind."""
    names = ["status"] if kind.has_status else []
    if kind.name == "Pod":
        names.append("eviction")
    return names
