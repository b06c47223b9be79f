"""claim-api's certificate and admin token: made on first start, and kept in its data folder."""

import base64
import fcntl
import ipaddress
import os
import secrets
import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from moorage_claim_api.access.access_file import Entry

_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_LIFETIME = timedelta(days=3650)


@dataclass(frozen=True)
class Credentials:
    """The files of claim-api's certificate, and the admin's token."""

    certificate: Path
    key: Path
    authority: Path
    admin_token: str = field(repr=False)

    @classmethod
    def kept_in(cls, folder: Path) -> "Credentials":
        """Return the credentials in a folder, after making those that are missing."""
        certificate, key, token = folder / "tls.crt", folder / "tls.key", folder / "token"
        authority = folder / "ca.crt"
        if not (certificate.exists() and token.exists()):
            with (folder / "credentials.lock").open("w") as lock:  # replicas may share the folder
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not certificate.exists():
                    _issue(certificate, key, authority)
                if not token.exists():
                    write_private(token, secrets.token_urlsafe(32).encode())
        admin_token = token.read_text("utf-8-sig").strip()
        if not admin_token:
            raise ValueError(f"{token} is empty: delete it, and a new token is made")
        return cls(certificate, key, authority if authority.exists() else certificate, admin_token)

    def server_context(self) -> ssl.SSLContext:
        """Return the TLS context, which takes client certificates if client-ca.crt exists."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        if (clients := self.certificate.with_name("client-ca.crt")).exists():
            context.load_verify_locations(clients)
            context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def kubeconfig(self, server: str, user: Entry | None = None) -> bytes:
        """Return a kubeconfig that reaches this server as a user, by default the admin."""
        user = user or Entry("admin", "admin", token=self.admin_token)
        context = {"cluster": "moorage", "user": user.name}
        if user.namespaces:
            context["namespace"] = user.namespaces[0]
        authority = base64.b64encode(self.authority.read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        return msgspec.yaml.encode(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "moorage",
                "clusters": [{"name": "moorage", "cluster": cluster}],
                "users": [{"name": user.name, "user": {"token": user.token}}],
                "contexts": [{"name": "moorage", "context": context}],
            }
        )


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read, and that is never seen half written."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.touch(0o600)
    partial.write_bytes(data)
    partial.replace(path)


def _issue(certificate: Path, key: Path, authority: Path) -> None:
    """Write a certificate for loopback, from an authority whose key is then thrown away."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    signer, server = (
        ec.generate_private_key(ec.SECP256R1()),
        ec.generate_private_key(ec.SECP256R1()),
    )
    pem, start = serialization.Encoding.PEM, datetime.now(UTC) - timedelta(days=1)

    def signed(
        name: str, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("moorage-ca", name))
        public = owner.public_key()
        builder = x509.CertificateBuilder(
            issuer, subject, public, x509.random_serial_number(), start, start + _LIFETIME
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(signer, hashes.SHA256()).public_bytes(pem)

    names = [
        x509.DNSName(n) if n.isalpha() else x509.IPAddress(ipaddress.ip_address(n))
        for n in _LOCAL_NAMES
    ]
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    serves = x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH])
    unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    write_private(key, server.private_bytes(pem, *unencrypted))
    write_private(
        authority, signed("moorage-ca", signer, x509.BasicConstraints(True, 0), signs_certificates)
    )
    write_private(
        certificate, signed("claim-api", server, x509.SubjectAlternativeName(names), serves)
    )
