"""Commands that talk to claim-api, and find it as kubectl would."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import msgspec

from moorage_cli.exits import BadInput, Unreachable
from moorage_cli.options import option
from moorage_client import ApiError, Client, ClientError, ConfigError, Resource
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Object
from moorage_service.lifecycle import first_error

T = TypeVar("T")
V = TypeVar("V", bound=Object)

kubeconfig_option = option(
    "--kubeconfig", metavar="FILE", help="By default, what kubectl would use."
)
namespace_option = option("-n", "--namespace", help="By default, that of the kubeconfig's context.")


def with_client(kubeconfig: str | None, work: Callable[[Client], Awaitable[T]]) -> T:
    """Run some work with a client, and turn the client's errors into exit statuses."""

    async def main() -> T:
        async with Client(kubeconfig) as client:
            return await work(client)

    try:
        return anyio.run(main)
    except* ClientError as group:
        error = first_error(group)
    is_ours = isinstance(error, ConfigError) or (isinstance(error, ApiError) and error.code < 500)
    raise (BadInput if is_ours else Unreachable)(str(error))


def resource(kind: str) -> Resource:
    """Return the client's resource for a built-in kind."""
    return Resource(KINDS[kind].api_version(), KINDS[kind].plural)


async def views(client: Client, view: type[V], namespace: str | None = None) -> list[V]:
    """Return all objects of the kind that this struct is a view of."""
    kind = next(kind for kind in KINDS.values() if kind.view is view)
    return msgspec.convert(await client.list(resource(kind.name), namespace=namespace), list[view])  # type: ignore[valid-type]
