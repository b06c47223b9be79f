"""TLS and SASL for Kafka, from a file that can be mounted as a secret."""

import ssl
from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from moorage_objects.secret_files import settings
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
    # Not None: a bare `tls:` must not send the password in the clear.
    tls: _Tls | UnsetType = UNSET
    sasl: _Sasl | UnsetType = UNSET


def client_settings(file: Path) -> dict[str, Any]:
    """Read a file of TLS and SASL settings into arguments for a Kafka client.

    Paths in the file are relative to it. Raises `Unusable` if it cannot be used.
    """
    try:
        security = settings(file.read_bytes(), _Security)
        context = _context(security.tls, file.parent) if security.tls else None
    except (OSError, ValueError) as error:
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
    if tls.key and not tls.cert:
        raise ValueError("tls.key needs tls.cert")
    context = ssl.create_default_context(cafile=folder / tls.ca if tls.ca else None)
    if tls.cert:
        context.load_cert_chain(folder / tls.cert, folder / (tls.key or tls.cert), lambda: b"")
    return context
