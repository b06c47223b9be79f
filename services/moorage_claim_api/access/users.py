"""Tokens and client certificates to users, by a file that is read again when it changes."""

import hashlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from moorage_objects.secret_files import settings

if TYPE_CHECKING:
    from moorage_claim_api.access.node_tokens import NodeTokens

Role = Literal["admin", "tenant", "driver", "node", "viewer"]

_LOOK_AGAIN_SECONDS = 1
_NODE_PREFIX = "system:node:"

logger = logging.getLogger(__name__)


class User(Struct, frozen=True):
    """A caller whose identity has been checked."""

    name: str
    role: Role
    namespaces: frozenset[str] | None = None  # those that a tenant has; None: all

    @property
    def node(self) -> str:
        """Return the name of the node that a user with the role `node` speaks for."""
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
    jwks: dict[str, Any] | None = None  # None: the issuer is asked for its keys


class _File(_Strict):
    users: tuple[_Entry, ...] = ()
    node_tokens: _NodeTokens | None = None


class Users:
    """Knows the admin's token, and the users that the access file lists."""

    def __init__(self, admin_token: str, file: Path) -> None:
        """Read the access file. Raises `ValueError` if it is there and cannot be used."""
        self._admin_token = admin_token
        self._file = file
        self._looked_at = time.monotonic()
        self._trusted: _NodeTokens | None = None
        self._node_tokens: NodeTokens | None = None
        self._load(self._content())

    async def with_token(self, token: str) -> User | None:
        """Return the user whose bearer token this is, or None."""
        self._refresh()
        if user := self._by_digest.get(_digest(token)):
            return user
        node = await self._node_tokens.node_of(token) if self._node_tokens else None
        return User(_NODE_PREFIX + node, "node") if node else None

    def with_certificate(self, certificate: dict[str, Any]) -> User | None:
        """Return the user named by a client certificate that TLS has verified, or None."""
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
        if parsed.node_tokens != self._trusted:  # or the keys that were fetched would be lost
            self._node_tokens, self._trusted = self._checker(parsed.node_tokens), parsed.node_tokens
        self._by_name, self._by_digest = by_name, by_digest

    def _checker(self, trusted: _NodeTokens | None) -> "NodeTokens | None":
        if trusted is None:
            return None
        from moorage_claim_api.access.node_tokens import NodeTokens  # PyJWT is slow to import

        try:
            return NodeTokens(**structs.asdict(trusted))
        except ValueError as error:
            raise ValueError(f"{self._file}: nodeTokens.jwks: {error}") from None


def _digest(token: str) -> bytes:
    """Looking up by digest tells nothing through its timing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
