"""claim-api on a port, with a kubeconfig that reaches it."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import click

from moorage_claim_api.access import access_file
from moorage_claim_api.access.users import Users
from moorage_claim_api.credentials import Credentials, write_private
from moorage_claim_api.service import ClaimApi, Limits
from moorage_cli.exits import BadInput
from moorage_cli.listening import address, listen
from moorage_cli.options import option
from moorage_store.database import Database
from moorage_store.log import Log

data_option = option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="Holds the certificate, the admin token and the kubeconfig. Made if missing.",
)
port_option = option(
    "--port", type=click.IntRange(0, 65535), default=7443, help="0 picks a free one."
)


@dataclass(frozen=True)
class Serving:
    """A claim-api that is running, and the means to reach it."""

    api: ClaimApi
    url: str
    credentials: Credentials
    kubeconfig: Path

    def announce(self) -> None:
        """Write the kubeconfig. Scripts wait for it, so call this only when all is ready."""
        write_private(self.kubeconfig, self.credentials.kubeconfig(self.url))


def make_folder(data: Path) -> None:
    """Make the data folder, for its owner only. Raises `BadInput`."""
    try:
        data.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make the data folder {data}: {error.strerror}") from None


@asynccontextmanager
async def claim_api(
    log: Log, database: Database, data: Path, host: str, port: int, limits: Limits
) -> AsyncIterator[Serving]:
    """Run claim-api on this address for as long as the block lasts."""
    try:
        credentials = Credentials.kept_in(data)
        credentials.server_context()
        users = Users(credentials.admin_token, data / access_file.NAME)
    except (OSError, ValueError, ssl.SSLError) as error:
        raise BadInput(f"cannot use the credentials in {data}: {error}") from None
    listener = listen(host, port, backlog=1024)
    reached_at = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"https://{address(reached_at, listener.getsockname()[1])}"
    serving = Serving(
        ClaimApi(log, database, credentials, users, limits), url, credentials, data / "kubeconfig"
    )
    serving.kubeconfig.unlink(missing_ok=True)
    with listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serving.api.run, listener)
            yield serving
            tasks.cancel_scope.cancel()
