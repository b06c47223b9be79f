import fcntl
import os
import re
import secrets
from pathlib import Path
from typing import get_args

import click
import msgspec

from moorage_claim_api.access import access_file
from moorage_claim_api.access.access_file import Entry, Role
from moorage_claim_api.credentials import Credentials, write_private
from moorage_cli import output
from moorage_cli.exits import BadInput
from moorage_cli.options import is_typed, option
from moorage_objects.validation import names
from moorage_objects.validation.path import Path as FieldPath

_NAME = re.compile(r"[A-Za-z0-9][-.@\w]{0,199}", re.ASCII)  # it names a file too
_SERVER = re.compile(r"https://[^\s/]+\S*")


@click.command("add-user")
@click.argument("name")
@option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="The data folder of `up` or `claim-api`.",
)
@option("--role", type=click.Choice(get_args(Role)), default="tenant")
@option(
    "-n",
    "--namespace",
    "namespaces",
    multiple=True,
    help="A tenant's namespace. May be repeated; the first is its kubeconfig's.",
)
@option("--server", metavar="URL", help="How it reaches claim-api. By default, as the admin does.")
def add_user(
    name: str, data: Path, role: Role, namespaces: tuple[str, ...], server: str | None
) -> None:
    """Add a user to a cell, write DIR/users/NAME.kubeconfig, and print that path.

    A running cell knows the user at once. For a user that it has already, with the same rights,
    only the kubeconfig is written.
    """
    if role != "tenant" and not is_typed("namespaces"):
        namespaces = ()  # MOORAGE_NAMESPACE is set for other commands
    wanted = Entry(name, role, tuple(dict.fromkeys(namespaces)), secrets.token_urlsafe(32))
    _check(wanted)
    kubeconfig = data / "users" / f"{name}.kubeconfig"
    try:
        credentials = _credentials(data)
        server = server or _admins_server(data)
        if not _SERVER.fullmatch(server):
            raise BadInput("--server must be a URL such as https://HOST:7443")
        kubeconfig.parent.mkdir(0o700, exist_ok=True)
        with (data / "users" / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            user = _enrolled((data / access_file.NAME).resolve(), wanted)
            write_private(kubeconfig, credentials.kubeconfig(server, user))
    except OSError as error:
        raise BadInput(f"{error.filename or data}: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(str(error)) from None
    output.note(f"{'Added' if user is wanted else 'The cell already has'} the {role} {name}.")
    output.say(str(kubeconfig))


def _check(user: Entry) -> None:
    if not _NAME.fullmatch(user.name):
        raise BadInput("a name is up to 200 letters, digits and - . _ @, and starts with no sign")
    if user.name == "admin":
        raise BadInput("the name admin is taken: DIR/kubeconfig is that user's")
    if user.role == "tenant" and not user.namespaces:
        raise BadInput("a tenant needs a namespace: add -n NAMESPACE, or give another --role")
    if user.role != "tenant" and user.namespaces:
        raise BadInput(f"only a tenant is confined to namespaces, and the role {user.role} is not")
    for namespace in user.namespaces:
        names.dns_label(namespace, path := FieldPath())
        if path.problems:
            raise BadInput(f"{namespace!r} cannot name a namespace; give -n once for each")


def _credentials(data: Path) -> Credentials:
    if not ((data / "token").exists() and (data / "tls.crt").exists()):
        raise BadInput(f"no cell has run in {data}: start `moorage up --data {data}` first")
    if (data / "token").stat().st_uid != os.geteuid():
        raise BadInput(f"run this as the owner of {data / 'token'}, who runs claim-api")
    return Credentials.kept_in(data)


def _admins_server(data: Path) -> str:
    try:
        config = msgspec.yaml.decode((data / "kubeconfig").read_bytes())
        return str(config["clusters"][0]["cluster"]["server"])
    except (FileNotFoundError, msgspec.DecodeError, LookupError, TypeError):
        raise BadInput(f"{data / 'kubeconfig'} names no server: give --server") from None


def _enrolled(file: Path, wanted: Entry) -> Entry:
    """Return the user's entry in the file, which is `wanted` if there was none with a token."""
    content = file.read_bytes() if file.exists() else b""
    try:
        known = [entry for entry in access_file.parse(content).users if entry.name == wanted.name]
    except ValueError as error:
        raise BadInput(f"{file}: {error}") from None
    if known and known[0].rights != wanted.rights:
        raise BadInput(f"{wanted.name} exists with other rights; change them in {file}")
    if token := next((entry.token for entry in known if entry.token), None):
        return msgspec.structs.replace(wanted, token=token)
    write_private(file, access_file.with_user(content, wanted))
    return wanted
