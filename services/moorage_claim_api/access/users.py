"""Tokens and client certificates to users, by a file that is read again when it changes."""

import hashlib
import logging
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from moorage_objects.secret_files import settings

Role = Literal["admin", "tenant", "driver", "node", "viewer"]

_LOOK_AGAIN_SECONDS = 1
_NODE_PREFIX = "system:node:"
_ALGORITHMS = ["RS256", "ES256", "ES384", "ES512"]

logger = logging.getLogger(__name__)


class User(Struct, frozen=True):
    name: str
    role: Role
    namespaces: frozenset[str] | None = None  # those that a tenant has; None: all

    @property
    def node(self) -> str:
        return self.name.removeprefix(_NODE_PREFIX)


ADMIN = User("admin", "admin")


class _Strict(Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class _Entry(_Strict):
    name: Annotated[str, Meta(pattern=r"^[!-~]{1,253}$")]
    role: Role
    namespaces: frozenset[str] = frozenset()
    token: Annotated[str, Meta(min_length=16)] | None = None


class _NodeTokens(_Strict):
    """Service-account tokens that are bound to a node, checked without asking the cluster."""

    issuer: str
    audience: str
    service_account: Annotated[str, Meta(pattern=r"^[^/:]+/[^/:]+$")]
    jwks: dict[str, Any]


class _File(_Strict):
    users: tuple[_Entry, ...] = ()
    node_tokens: _NodeTokens | None = None


class Users:
    def __init__(self, admin_token: str, file: Path) -> None:
        """Raises `ValueError` if the file is there and cannot be used."""
        self._admin_token = admin_token
        self._file = file
        self._looked_at = time.monotonic()
        self._load(self._content())

    def with_token(self, token: str) -> User | None:
        self._refresh()
        return self._by_digest.get(_digest(token)) or self._node_of(token)

    def with_certificate(self, certificate: dict[str, Any]) -> User | None:
        """Of one that TLS has verified."""
        self._refresh()
        subject = [pair for part in certificate.get("subject", ()) for pair in part]
        name = dict(subject).get("commonName", "")
        if name.startswith(_NODE_PREFIX) and ("organizationName", "system:nodes") in subject:
            return User(name, "node")
        return self._by_name.get(name)

    def _content(self) -> bytes:
        try:
            return self._file.read_bytes()
        except FileNotFoundError:
            return b""

    def _refresh(self) -> None:
        if time.monotonic() - self._looked_at < _LOOK_AGAIN_SECONDS:
            return
        self._looked_at = time.monotonic()
        try:
            if (content := self._content()) != self._seen:
                self._load(content)
        except (OSError, ValueError) as error:
            logger.error("the users stay as they were: %s", error)

    def _load(self, content: bytes) -> None:
        self._seen = content
        try:
            parsed = settings(content, _File)
        except ValueError as error:
            raise ValueError(f"{self._file}: {error}") from None
        by_name: dict[str, User] = {}
        by_digest = {_digest(self._admin_token): ADMIN}
        for entry in parsed.users:
            if (entry.role == "tenant") != bool(entry.namespaces):
                raise ValueError(
                    f"{self._file}: {entry.name}: tenants, and only they, have namespaces"
                )
            user = User(entry.name, entry.role, entry.namespaces or None)
            if by_name.setdefault(entry.name, user) != user:
                raise ValueError(f"{self._file}: {entry.name} is there twice, with other rights")
            if entry.token and by_digest.setdefault(_digest(entry.token), user) != user:
                raise ValueError(f"{self._file}: {entry.name} has another user's token")
        keys = _signing_keys(self._file, parsed.node_tokens.jwks) if parsed.node_tokens else {}
        self._by_name, self._by_digest = by_name, by_digest
        self._node_tokens, self._keys = parsed.node_tokens, keys

    def _node_of(self, token: str) -> User | None:
        if not (trusted := self._node_tokens):
            return None
        import jwt

        subject = "system:serviceaccount:" + trusted.service_account.replace("/", ":")
        try:
            claims = jwt.decode(
                token,
                self._keys[jwt.get_unverified_header(token)["kid"]],
                _ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=trusted.audience,
                issuer=trusted.issuer,
                subject=subject,
                leeway=30,
            )
            return User(_NODE_PREFIX + claims["kubernetes.io"]["node"]["name"], "node")
        except (jwt.PyJWTError, KeyError, TypeError, UnicodeError):
            return None


def _signing_keys(file: Path, jwks: dict[str, Any]) -> dict[str | None, Any]:
    import jwt

    try:
        return {key.key_id: key for key in jwt.PyJWKSet.from_dict(jwks).keys}
    except (jwt.PyJWTError, AttributeError, TypeError) as error:
        raise ValueError(f"{file}: nodeTokens.jwks: {error}") from None


def _digest(token: str) -> bytes:
    """Looking up by digest tells nothing through its timing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
