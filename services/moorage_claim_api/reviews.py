"""What `kubectl auth whoami` and `kubectl auth can-i` ask. Nothing of it is stored."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct

from moorage_claim_api import bodies, discovery, responses
from moorage_claim_api.access import rights
from moorage_claim_api.access.users import User
from moorage_claim_api.call import subresources
from moorage_objects import refusals
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json, Key

T = TypeVar("T")

PATHS = {
    "/apis/authentication.k8s.io/v1/selfsubjectreviews": "SelfSubjectReview",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": "SelfSubjectAccessReview",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews": "SelfSubjectRulesReview",
}
_ANY = "*"
_FOR_ALL = (
    *("/api", "/api/*", "/apis", "/apis/*", "/openapi/*", "/version"),
    *("/healthz", "/livez", "/readyz"),
)
_FOR_ALL_BUT_NODES = ("/moorage/v1/availability", "/moorage/v1/history", "/moorage/v1/usage")


class _OnResource(Struct, frozen=True):
    namespace: str = ""
    verb: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    name: str = ""


class _OnPath(Struct, frozen=True):
    path: str = ""
    verb: str = ""


class _AccessSpec(Struct, rename="camel"):
    resource_attributes: _OnResource | None = None
    non_resource_attributes: _OnPath | None = None


class _RulesSpec(Struct):
    namespace: str = ""


async def answer(request: web.Request, user: User, kinds: Sequence[Kind]) -> web.Response:
    """Answer a request to one of `PATHS`, given the kinds that are served. Raises `Refused`."""
    if request.method != "POST":
        raise refusals.refused(405, "MethodNotAllowed", "a review can only be created")
    kind, spec = PATHS[request.path], (await bodies.read_object(request)).get("spec") or {}
    if kind == "SelfSubjectReview":
        review: Json = {"status": {"userInfo": _identity(user)}}
    elif kind == "SelfSubjectAccessReview":
        review = {"spec": spec, "status": _verdict(user, _read(spec, _AccessSpec), kinds)}
    else:
        review = {"spec": spec, "status": _rules(user, _read(spec, _RulesSpec).namespace, kinds)}
    version = request.path.removeprefix("/apis/").rpartition("/")[0]
    return responses.json_response(
        {"apiVersion": version, "kind": kind, "metadata": {}} | review, 201
    )


def _read(spec: object, form: type[T]) -> T:
    try:
        return msgspec.convert(spec, form)
    except msgspec.ValidationError as error:
        raise refusals.bad_request(f"the review's spec is not valid: {error}") from None


def _identity(user: User) -> Json:
    identity: Json = {
        "username": user.name,
        "groups": [f"moorage:{user.role}", "system:authenticated"],
    }
    if user.namespaces:
        identity["extra"] = {"namespaces": sorted(user.namespaces)}
    return identity


def _verdict(user: User, spec: _AccessSpec, kinds: Sequence[Kind]) -> Json:
    match spec.resource_attributes, spec.non_resource_attributes:
        case _OnResource() as asked, None:
            reason = _obstacle(user, asked, kinds)
        case None, _OnPath(path=path, verb=verb):
            is_open = verb == "get" and any(_covers(pattern, path) for pattern in _paths(user))
            reason = "" if is_open else f'{user.role} "{user.name}" cannot {verb} {path}'
        case _:
            raise refusals.bad_request("give one of resourceAttributes and nonResourceAttributes")
    return {"allowed": False, "reason": reason} if reason else {"allowed": True}


def _obstacle(user: User, asked: _OnResource, kinds: Sequence[Kind]) -> str:
    """Return why a user cannot do all that a review asks about, or "" if it can."""
    is_served = False
    for kind, plural, subresource in _resources(kinds):
        is_meant = asked.group in (_ANY, kind.group) and asked.resource == plural
        if not ((is_meant or asked.resource == _ANY) and asked.subresource == subresource):
            continue
        # kubectl sends its namespace for a kind that has none too.
        key = Key(kind.name, asked.namespace if kind.namespaced else "", asked.name)
        for verb in discovery.verbs(kind, subresource):
            if asked.verb in (_ANY, verb):
                is_served = True
                if not rights.allows(user, verb, kind, key, subresource):
                    return rights.denial(user, verb, kind, key, subresource)
    return "" if is_served else "claim-api does not serve that"


def _rules(user: User, namespace: str, kinds: Sequence[Kind]) -> Json:
    rules = []
    for kind, plural, subresource in _resources(kinds):
        key = Key(kind.name, namespace if kind.namespaced else "", "")
        granted: dict[tuple[str, ...], list[str]] = {}  # verbs, by the names that they need
        for verb in discovery.verbs(kind, subresource):
            if rights.allows(user, verb, kind, key, subresource):
                granted.setdefault((), []).append(verb)
            elif names := tuple(
                name
                for name in sorted(user.namespaces or [user.node])
                if rights.allows(user, verb, kind, key._replace(name=name), subresource)
            ):
                granted.setdefault(names, []).append(verb)
        what = {"apiGroups": [kind.group], "resources": [f"{plural}/{subresource}".rstrip("/")]}
        rules += [what | {"verbs": verbs, "resourceNames": own} for own, verbs in granted.items()]
    paths = [{"verbs": ["get"], "nonResourceURLs": _paths(user)}]
    return {"resourceRules": rules, "nonResourceRules": paths, "incomplete": False}


def _resources(kinds: Sequence[Kind]) -> Iterator[tuple[Kind, str, str]]:
    """Yield each kind with each of its plurals and subresources, of which the first is ""."""
    for kind in kinds:
        own = ["lease"] if kind.name == "Pod" else []  # served under /moorage/
        for plural in dict.fromkeys(map(kind.plural_in, kind.versions)):
            for subresource in ("", *subresources(kind), *own):
                yield kind, plural, subresource


def _paths(user: User) -> tuple[str, ...]:
    return _FOR_ALL if user.role == "node" else _FOR_ALL + _FOR_ALL_BUT_NODES


def _covers(pattern: str, path: str) -> bool:
    return path.startswith(pattern[:-1]) if pattern.endswith(_ANY) else path == pattern
