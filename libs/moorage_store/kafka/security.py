"""TLS and SASL for Kafka, from a file that can be mounted as a secret."""

import ssl
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from moorage_objects.documents import Unreadable, documents
from moorage_store.errors import Unusable


class _Tls(Struct, forbid_unknown_fields=True):
    ca: str = ""  # by default, the system's
    cert: str = ""
    key: str = ""


class _Sasl(Struct, forbid_unknown_fields=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: str


class _Security(Struct, forbid_unknown_fields=True):
    tls: _Tls | None = None
    sasl: _Sasl | None = None


def client_settings(file: Path) -> dict[str, Any]:
    """Paths in the file are relative to it."""
    try:
        (value,) = (value for _, value in documents(file.read_bytes()))
        security = msgspec.convert(value, _Security)
        context = _context(security.tls, file.parent) if security.tls else None
    except Unreadable as error:  # its message quotes the line, which may hold the password
        raise Unusable(f"{file}: not YAML, at {str(error).partition(':')[0]}") from None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise Unusable(f"{file}: {error}") from None
    protocol = "SSL" if context else "PLAINTEXT"
    if not (sasl := security.sasl):
        return {"security_protocol": protocol, "ssl_context": context}
    return {
        "security_protocol": f"SASL_{protocol}",
        "ssl_context": context,
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password,
    }


def _context(tls: _Tls, folder: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=folder / tls.ca if tls.ca else None)
    if tls.cert:
        context.load_cert_chain(folder / tls.cert, folder / (tls.key or tls.cert), lambda: b"")
    return context
