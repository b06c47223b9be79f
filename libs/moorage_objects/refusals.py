"""Refusals, worded as kube-apiserver words them, because clients match on the words."""

from collections.abc import Sequence

from moorage_schemas.commands import FieldError, Refusal
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def refused(code: int, reason: str, message: str, causes: Sequence[FieldError] = ()) -> Refused:
    return Refused(Refusal(code, reason, message, tuple(causes)))


def bad_request(message: str) -> Refused:
    return refused(400, "BadRequest", message)


def forbidden(key: Key, why: str) -> Refused:
    return refused(403, "Forbidden", f"{_named(key)} is forbidden: {why}")


def not_found(key: Key) -> Refused:
    return refused(404, "NotFound", f"{_named(key)} not found")


def already_exists(key: Key) -> Refused:
    return refused(409, "AlreadyExists", f"{_named(key)} already exists")


def conflict(key: Key, why: str) -> Refused:
    return refused(409, "Conflict", f"Operation cannot be fulfilled on {_named(key)}: {why}")


def too_large(message: str) -> Refused:
    return refused(413, "RequestEntityTooLarge", message)


def invalid(key: Key, causes: Sequence[FieldError]) -> Refused:
    listed = str(causes[0]) if len(causes) == 1 else f"[{', '.join(map(str, causes))}]"
    return refused(422, "Invalid", f'{key.kind} "{key.name}" is invalid: {listed}', causes)


def _named(key: Key) -> str:
    kind = KINDS.get(key.kind)
    return f'{kind.resource if kind else key.kind} "{key.name}"'


class BadManifests(Exception):
    """Files cannot be loaded. The message has a line for each fault, with its place and cause."""
