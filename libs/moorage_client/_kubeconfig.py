"""Finds the server and the user, by kubectl's rules. No message here quotes a secret."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from moorage_client._errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Source = str | os.PathLike[str] | Mapping[str, Any] | None


class _Entry(Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Cluster(_Entry, frozen=True):
    """A kubeconfig's entry for a server."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Variable(_Entry, frozen=True):
    name: str
    value: str = ""


class Exec(_Entry, frozen=True, rename="camel"):
    """A kubeconfig's entry for a program that fetches credentials."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class User(_Entry, frozen=True):
    """A kubeconfig's entry for a user."""

    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: Any = None
    username: str = ""


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(_Entry, frozen=True):
    name: str
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Entry, frozen=True):
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


class Config(Struct, frozen=True):
    """The server, the user and the namespace of one context."""

    cluster: Cluster
    user: User
    namespace: str


def load(source: Source, context: str | None) -> Config:
    """Return a context of the given kubeconfig, or of the one that kubectl would use."""
    if isinstance(source, Mapping):
        return _choose([(_parse(source, "the kubeconfig"), Path.cwd())], context, "the kubeconfig")
    if source:
        paths = [Path(source).expanduser()]
    elif listed := os.environ.get("KUBECONFIG"):
        paths = [Path(name).expanduser() for name in listed.split(os.pathsep) if name]
        paths = [path for path in paths if path.exists()]
        if not paths:
            raise ConfigError(f"no file in KUBECONFIG exists: {listed}")
    elif (default := Path("~/.kube/config").expanduser()).exists():
        paths = [default]
    elif "KUBERNETES_SERVICE_HOST" in os.environ and not context:
        return in_cluster(SERVICE_ACCOUNT)
    else:
        raise ConfigError(f"no kubeconfig: none was given, KUBECONFIG is unset, no {default}")
    files = [(_read(path), path.absolute().parent) for path in paths]
    return _choose(files, context, ", ".join(map(str, paths)))


def in_cluster(folder: Path) -> Config:
    """Return the configuration of a pod whose service account is mounted in this folder."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise ConfigError("not in a cluster: KUBERNETES_SERVICE_HOST or _PORT is unset")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Config(
        Cluster(server, certificate_authority=str(folder / "ca.crt")),
        User(token_file=str(folder / "token")),
        read_bytes(folder / "namespace", "the pod's namespace").decode().strip(),
    )


def read_bytes(path: str | Path, what: str) -> bytes:
    """Return a file's content. Raises `ConfigError`, which calls the file `what`."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # PEM text put where a path belongs must not be repeated.
        shown = "the path given" if len(str(path)) > 200 or "\n" in str(path) else path
        raise ConfigError(f"cannot read {what} from {shown}: {error.strerror}") from None


def _read(path: Path) -> _File:
    try:
        documents = yaml.safe_load_all(read_bytes(path, "the kubeconfig"))
        document: object = next(filter(None, documents), {})
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(f"{path} is not valid YAML{where}") from None
    return _parse(document, str(path))


def _parse(document: object, name: str) -> _File:
    try:
        return msgspec.convert(_without_nulls(document), _File)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ConfigError(f"{name} is not a kubeconfig: {error}") from None


def _without_nulls(value: object) -> object:
    """Return a value without the `null`s that kubectl writes for what is absent."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _choose(files: list[tuple[_File, Path]], context: str | None, names: str) -> Config:
    def find(section: str, name: str) -> tuple[_Named, Path]:
        for file, folder in files:  # the first file to define a name wins
            for entry in getattr(file, f"{section}s"):
                if entry.name == name:
                    return entry, folder
        raise ConfigError(f"no {section} named {name!r} in {names}")

    context = context or next(filter(None, (file.current_context for file, _ in files)), None)
    if not context:
        raise ConfigError(f"no current-context in {names}")
    chosen = find("context", context)[0].context
    entry, folder = find("cluster", chosen.cluster)
    cluster = _anchored(entry.cluster, folder, "certificate_authority")
    user = User()
    if chosen.user:
        entry, folder = find("user", chosen.user)
        user = _anchored(entry.user, folder, "token_file", "client_certificate", "client_key")
        if user.exec and os.sep in user.exec.command:
            user = msgspec.structs.replace(user, exec=_anchored(user.exec, folder, "command"))
    return Config(cluster, user, chosen.namespace or "default")


_E = TypeVar("_E", bound=_Entry)


def _anchored(entry: _E, folder: Path, *fields: str) -> _E:
    """Return the entry with its relative paths starting at its own file's folder."""
    paths = {name: str(folder / path) for name in fields if (path := getattr(entry, name))}
    return msgspec.structs.replace(entry, **paths)
