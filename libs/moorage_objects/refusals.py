"""Refusals, worded as kube-apiserver words them, because clients match on the words."""

from collections.abc import Sequence

from moorage_schemas.commands import FieldError, Refusal
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key


class Refused(Exception):
    """Carries a refusal from the check that found it to whoever answers the request."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def refused(
    code: int,
    reason: str,
    message: str,
    causes: Sequence[FieldError] = (),
    about: Key | None = None,
) -> Refused:
    """Return a refusal with any HTTP status and reason, ready to be raised."""
    return Refused(Refusal(code, reason, message, tuple(causes), about))


def bad_request(message: str) -> Refused:
    """Return the refusal of a request that makes no sense (400)."""
    return refused(400, "BadRequest", message)


def forbidden(key: Key, why: str) -> Refused:
    """Return the refusal of something that may not be done to this object (403)."""
    return refused(403, "Forbidden", f"{_named(key)} is forbidden: {why}", about=key)


def not_found(key: Key) -> Refused:
    """Return the refusal for an object that does not exist (404)."""
    return refused(404, "NotFound", f"{_named(key)} not found", about=key)


def already_exists(key: Key) -> Refused:
    """Return the refusal for a name that is taken (409)."""
    return refused(409, "AlreadyExists", f"{_named(key)} already exists", about=key)


def conflict(key: Key, why: str) -> Refused:
    """Return the refusal of a write that clashes with what is stored (409)."""
    message = f"Operation cannot be fulfilled on {_named(key)}: {why}"
    return refused(409, "Conflict", message, about=key)


def too_large(message: str) -> Refused:
    """Return the refusal of a request that is over a size limit (413)."""
    return refused(413, "RequestEntityTooLarge", message)


def invalid(key: Key, causes: Sequence[FieldError]) -> Refused:
    """Return the refusal of an object whose fields break these rules (422)."""
    listed = str(causes[0]) if len(causes) == 1 else f"[{', '.join(map(str, causes))}]"
    return refused(422, "Invalid", f'{key.kind} "{key.name}" is invalid: {listed}', causes, key)


def _named(key: Key) -> str:
    kind = KINDS.get(key.kind)
    return f'{kind.resource if kind else key.kind} "{key.name}"'


class BadManifests(Exception):
    """Files cannot be loaded. The message has a line for each fault, with its place and cause."""
