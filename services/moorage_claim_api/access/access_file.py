"""The file of users: its form, its rules, and how a user is added to it."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from moorage_objects.secret_files import settings

NAME = "access.yaml"
Role = Literal["admin", "tenant", "driver", "node", "viewer"]

# The key `users`, through any comments, up to the dash of its first entry.
_FIRST_ENTRY = re.compile(rb"^users:[ \t]*(?:#.*)?\r?\n(?=(?:[ \t]*(?:#.*)?\r?\n)*( *)- )", re.M)


class _Strict(Struct, forbid_unknown_fields=True, rename="camel", omit_defaults=True):
    pass


class Entry(_Strict):
    """One user, with one of its tokens."""

    name: Annotated[str, Meta(pattern=r"^[!-~]{1,253}$")]
    role: Role
    namespaces: tuple[str, ...] = ()
    token: Annotated[str, Meta(min_length=16)] | None = None

    @property
    def rights(self) -> tuple[Role, frozenset[str]]:
        """All that decides what the user may do."""
        return self.role, frozenset(self.namespaces)


class TrustedIssuer(_Strict):
    """Service-account tokens that are bound to a node, checked without asking the cluster."""

    issuer: str
    audience: str
    service_account: Annotated[str, Meta(pattern=r"^[^/:]+/[^/:]+$")]
    jwks: dict[str, Any] | None = None  # None: the issuer is asked for its keys


class AccessFile(_Strict):
    """All that the file holds."""

    users: tuple[Entry, ...] = ()
    node_tokens: TrustedIssuer | None = None


def parse(content: bytes) -> AccessFile:
    """Return what a file holds. Raises `ValueError`, which quotes no token."""
    parsed = settings(content, AccessFile)
    by_name: dict[str, Entry] = {}
    for entry in parsed.users:
        if (entry.role == "tenant") != bool(entry.namespaces):
            raise ValueError(f"{entry.name}: tenants, and only they, have namespaces")
        if by_name.setdefault(entry.name, entry).rights != entry.rights:
            raise ValueError(f"{entry.name} is there twice, with other rights")
    return parsed


def with_user(content: bytes, entry: Entry) -> bytes:
    """Return a file with one more entry. Its comments stay if `users` is a list with dashes."""
    old = parse(content)
    new = structs.replace(old, users=(entry, *old.users))
    line = b"- " + msgspec.json.format(msgspec.json.encode(entry), indent=0) + b"\n"
    if first := _FIRST_ENTRY.search(content):
        edited = content[: first.end()] + first[1] + line + content[first.end() :]
    else:
        edited = (content.rstrip() + b"\nusers:\n" + line).lstrip(b"\n")
    with suppress(ValueError):
        if (not old.users or first) and parse(edited) == new:
            return edited
    return msgspec.yaml.encode(new)
