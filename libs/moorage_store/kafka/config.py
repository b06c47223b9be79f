"""Reads the file of `--kafka-config`, which can be mounted as a secret."""

import ssl
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from moorage_objects.secret_files import settings
from moorage_store.errors import Unusable
from moorage_store.kafka.connection import MAX_MESSAGE_BYTES, Connection

_LEAST_MESSAGE_BYTES = 8 * 2**20  # which the largest command and part of a snapshot fit in


class _Tls(Struct, forbid_unknown_fields=True):
    ca: str = ""  # by default, the system's
    cert: str = ""
    key: str = ""


class _Sasl(Struct, forbid_unknown_fields=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: str


class _Config(Struct, forbid_unknown_fields=True, rename="camel"):
    # Not None: a bare `tls:` must not send the password in the clear.
    tls: _Tls | UnsetType = UNSET
    sasl: _Sasl | UnsetType = UNSET
    max_message_bytes: Annotated[int, Meta(ge=_LEAST_MESSAGE_BYTES)] = MAX_MESSAGE_BYTES
    replicas: Annotated[int, Meta(ge=1, le=100)] | None = None


def configured(servers: str, file: Path) -> Connection:
    """Return the connection that a file describes. Raises `Unusable` if it cannot be used.

    Paths in the file are relative to it.
    """
    try:
        config = settings(file.read_bytes(), _Config)
        context = _context(config.tls, file.parent) if config.tls else None
    except (OSError, ValueError) as error:
        raise Unusable(f"{file}: {error}") from None
    size = min(config.max_message_bytes, MAX_MESSAGE_BYTES)
    return Connection(servers, _security(context, config.sasl), size, config.replicas)


def _security(context: ssl.SSLContext | None, sasl: _Sasl | UnsetType) -> dict[str, Any]:
    protocol = "SSL" if context else "PLAINTEXT"
    if not sasl:
        return {"security_protocol": protocol, "ssl_context": context}
    return {
        "security_protocol": f"SASL_{protocol}",
        "ssl_context": context,
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password,
    }


def _context(tls: _Tls, folder: Path) -> ssl.SSLContext:
    if tls.key and not tls.cert:
        raise ValueError("tls.key needs tls.cert")
    context = ssl.create_default_context(cafile=folder / tls.ca if tls.ca else None)
    if tls.cert:
        context.load_cert_chain(folder / tls.cert, folder / (tls.key or tls.cert), lambda: b"")
    return context
