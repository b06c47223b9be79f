"""Tokens and client certificates to users, by a file that is read again when it changes."""

import hashlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from moorage_claim_api.access import access_file
from moorage_claim_api.access.access_file import Role, TrustedIssuer

if TYPE_CHECKING:
    from moorage_claim_api.access.node_tokens import NodeTokens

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


class Users:
    """Knows the admin's token, and the users that the access file lists."""

    def __init__(self, admin_token: str, file: Path) -> None:
        """Read the access file. Raises `ValueError` if it is there and cannot be used."""
        self._admin_token = admin_token
        self._file = file
        self._looked_at, self._stamp = time.monotonic(), self._stamp_now()
        self._trusted: TrustedIssuer | None = None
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

    def _stamp_now(self) -> tuple[int, ...]:
        try:
            status = self._file.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _refresh(self) -> None:
        """A user that was just added is known at once. The stamp may miss an edit in place."""
        stamp = self._stamp_now()
        if stamp == self._stamp and time.monotonic() - self._looked_at < _LOOK_AGAIN_SECONDS:
            return
        self._looked_at, self._stamp = time.monotonic(), stamp
        try:
            if (content := self._content()) != self._seen:
                self._load(content)
        except (OSError, ValueError) as error:
            logger.error("the users stay as they were: %s", error)

    def _load(self, content: bytes) -> None:
        self._seen = content
        try:
            parsed = access_file.parse(content)
        except ValueError as error:
            raise ValueError(f"{self._file}: {error}") from None
        by_name: dict[str, User] = {}
        by_digest = {_digest(self._admin_token): ADMIN}
        for entry in parsed.users:
            user = User(entry.name, entry.role, frozenset(entry.namespaces) or None)
            by_name[entry.name] = user
            if entry.token and by_digest.setdefault(_digest(entry.token), user) != user:
                raise ValueError(f"{self._file}: {entry.name} has another user's token")
        if parsed.node_tokens != self._trusted:  # or the keys that were fetched would be lost
            self._node_tokens, self._trusted = self._checker(parsed.node_tokens), parsed.node_tokens
        self._by_name, self._by_digest = by_name, by_digest

    def _checker(self, trusted: TrustedIssuer | None) -> "NodeTokens | None":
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
