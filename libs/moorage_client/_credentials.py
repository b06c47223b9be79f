"""Turns a kubeconfig's user into headers and a TLS context, and keeps them fresh."""

import base64
import math
import os
import ssl
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Struct

from moorage_client._errors import ConfigError
from moorage_client._kubeconfig import Cluster, Exec, User, read_bytes

REREAD_SECONDS = 60  # the kubelet replaces a token at least two minutes before it expires
EARLY_SECONDS = 10  # a token must outlive the request that carries it


class _Secrets(Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    def __repr__(self) -> str:
        return "Secrets(...)"


class _ExecCredential(Struct, frozen=True):
    status: _Secrets


class Credentials:
    """The secrets with which one user proves who they are, renewed as they expire."""

    def __init__(self, cluster: Cluster, user: User) -> None:
        if user.auth_provider or user.username:
            what = "auth-provider" if user.auth_provider else "a username and password"
            raise ConfigError(f"{what} is not supported: use a token, a certificate or exec")
        if user.exec and user.exec.interactive_mode == "Always":
            raise ConfigError("an exec plugin with interactiveMode Always is not supported")
        self._cluster = cluster
        self._user = user
        self._lock = anyio.Lock()
        self._pems: tuple[bytes, bytes, bytes] | None = None
        self._token = ""
        self._fresh_until = -math.inf
        self.generation = 0
        self._load(_Secrets())  # so that a bad file is reported before the first request

    @property
    def headers(self) -> list[tuple[str, str]]:
        """Return the headers that authenticate a request, and those that impersonate."""
        user = self._user
        headers = [
            ("Authorization", self._token and f"Bearer {self._token}"),
            ("Impersonate-User", user.as_user),
            ("Impersonate-Uid", user.as_uid),
            *(("Impersonate-Group", group) for group in user.as_groups),
        ]
        for key, values in user.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [(name, value) for name, value in headers if value]

    async def refresh(self) -> None:
        """Fetch the secrets again if they are due."""
        if time.time() < self._fresh_until:
            return
        async with self._lock:
            if time.time() < self._fresh_until:
                return
            if plugin := self._user.exec:
                secrets = await _run_plugin(plugin, self._cluster)
                expiry = secrets.expiration_timestamp
                self._load(secrets)
                self._fresh_until = expiry.timestamp() - EARLY_SECONDS if expiry else math.inf
            else:
                self._load(_Secrets())
                self._fresh_until = time.time() + REREAD_SECONDS

    def reject(self, generation: int) -> None:
        """Note that the server refused these secrets. One renewal serves all who say so."""
        if generation == self.generation:
            self._fresh_until = -math.inf

    def _load(self, issued: _Secrets) -> None:
        user = self._user
        token = issued.token or user.token
        if user.token_file and not issued.token:
            token = read_bytes(user.token_file, "the token").decode("utf-8-sig", "replace")
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("the token has characters that cannot be sent in a header")
        pems = (
            _authority(self._cluster),
            issued.client_certificate_data.encode()
            or _pem(user.client_certificate_data, user.client_certificate, "client-certificate"),
            issued.client_key_data.encode()
            or _pem(user.client_key_data, user.client_key, "client-key"),
        )
        if pems != self._pems:  # connections are pooled by context, so keep it if we can
            self.tls = _tls_context(*pems, verify=not self._cluster.insecure_skip_tls_verify)
            self._pems = pems
        self._token = token
        self.generation += 1


def _authority(cluster: Cluster) -> bytes:
    data, path = cluster.certificate_authority_data, cluster.certificate_authority
    return _pem(data, path, "certificate-authority")


def _pem(data: str, path: str, what: str) -> bytes:
    if not data:
        return read_bytes(path, f"the {what}") if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ConfigError(f"{what}-data is not base64") from None


def _tls_context(
    authority: bytes, certificate: bytes, key: bytes, *, verify: bool
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # kubectl trusts an intermediate too
    if not verify:
        if authority:
            raise ConfigError("insecure-skip-tls-verify contradicts certificate-authority")
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ConfigError("the certificate-authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        # The ssl module reads keys from files only. This one is private and short-lived.
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "pair.pem")
            pair.write_bytes(certificate + b"\n" + key)
            try:
                context.load_cert_chain(pair, password="")
            except ssl.SSLError:
                raise ConfigError(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
    return context


async def _run_plugin(plugin: Exec, cluster: Cluster) -> _Secrets:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions}
        spec["cluster"] = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": _authority(cluster),
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
    name = f"the exec plugin {plugin.command}"
    try:
        done = await anyio.run_process(
            [plugin.command, *plugin.args],
            stdin=subprocess.DEVNULL,
            stderr=None,  # where it tells a person how to log in
            env=environment,
            check=False,
        )
    except OSError as error:
        problem = f"cannot run {name}: {error.strerror}\n{plugin.install_hint}"
        raise ConfigError(problem.strip()) from None
    if done.returncode:
        raise ConfigError(f"{name} ended with status {done.returncode}")
    try:
        secrets = msgspec.json.decode(done.stdout, type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeError):
        raise ConfigError(f"{name} did not print an ExecCredential") from None
    if not (secrets.token or secrets.client_certificate_data):
        raise ConfigError(f"{name} gave neither a token nor a certificate")
    return secrets
