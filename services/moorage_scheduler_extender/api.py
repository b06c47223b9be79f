"""kube-apiserver's resources, and how its errors are told apart."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from moorage_client import (
    ApiError,
    Client,
    ClientError,
    Conflict,
    NotFound,
    Resource,
    TooManyRequests,
    Unreachable,
)
from moorage_schemas.causes import conditions
from moorage_schemas.events import Noticed
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key, timestamp
from moorage_service.clock import now
from moorage_service.lifecycle import retry_store
from moorage_store.errors import Unavailable, Unusable

T = TypeVar("T")

RETRY = "moorage.dev/retry"  # any edit of a pod makes kube-scheduler try it again
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0

logger = logging.getLogger(__name__)


class Api:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.resources: dict[str, Resource] = {}  # by kind, in the versions that are served

    async def discover(self, kind: str) -> bool:
        """Whether the cluster serves the kind in any version that Moorage reads."""
        known = KINDS[kind]
        for version in known.versions:
            resource = Resource(known.api_version(version), known.plural)
            if await self.client.serves(resource):
                self.resources[kind] = resource
                return True
        self.resources.pop(kind, None)
        return False

    async def require(self, kind: str) -> None:
        if not await self.discover(kind):
            raise Unusable(
                f"{self.client.server} does not serve {KINDS[kind].resource}: Moorage needs "
                "Kubernetes 1.34 or later, with the feature gate DynamicResourceAllocation on"
            )

    def version(self, kind: str) -> str:
        return self.resources[kind].api_version.rpartition("/")[2]

    async def read(self, key: Key, uid: str) -> Json | None:
        """The object as it is now, unless it is gone."""
        try:
            found = await self.client.get(
                self.resources[key.kind], key.name, namespace=key.namespace
            )
        except NotFound as error:
            if is_gone(error):
                return None
            raise
        return found if found["metadata"]["uid"] == uid else None

    async def touch(self, pod: Json, mark: str) -> Json:
        """Edit a pod, on the preconditions that its metadata names."""
        meta = pod["metadata"]
        preconditions = {name: meta[name] for name in ("uid", "resourceVersion") if name in meta}
        patch = {"metadata": preconditions | {"annotations": {RETRY: mark}}}
        return await self.client.patch(
            self.resources["Pod"], meta["name"], patch, namespace=meta["namespace"]
        )

    async def tell(self, key: Key, uid: str, notice: Noticed) -> None:
        """Leave a Kubernetes Event, if that can be done."""
        namespace, when = key.namespace or "default", timestamp(now())
        about = {"kind": key.kind, "namespace": key.namespace, "name": key.name, "uid": uid}
        told = {"message": notice.explanation, conditions.FIELD: notice.why}
        event = {
            "metadata": {"generateName": f"{key.name[:50].rstrip('.-')}-", "namespace": namespace},
            "involvedObject": about | {"apiVersion": KINDS[key.kind].api_version()},
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": conditions.told(told, [key.namespace]),
            "source": {"component": "moorage"},
            "count": 1,
            "firstTimestamp": when,
            "lastTimestamp": when,
        }
        try:
            await self.client.create(Resource("v1", "events"), event)
        except ClientError as error:
            logger.warning("cannot create an Event for %s: %s", key, error)


def is_gone(error: ClientError) -> bool:
    """A server that is starting says 404 of a whole route, and then names no object."""
    return isinstance(error, NotFound) and bool((error.status.get("details") or {}).get("name"))


def is_transient(error: ClientError) -> bool:
    return isinstance(error, Unreachable | TooManyRequests | Conflict) or (
        isinstance(error, ApiError) and error.code >= 500
    )


async def reaching(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try for as long as kube-apiserver is away, and say so in the log."""

    async def once() -> T:
        try:
            return await attempt()
        except ClientError as error:
            if is_transient(error):
                raise Unavailable(str(error)) from None
            raise

    return await retry_store("reach the cluster", once)


async def retry_api(attempt: Callable[[], Awaitable[T]], seconds: float = float("inf")) -> T:
    """Try again after a conflict or an outage. The attempt must read anew what it relies on."""
    deadline, pause = anyio.current_time() + seconds, _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except ClientError as error:
            if not is_transient(error) or anyio.current_time() + pause > deadline:
                raise
        await anyio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
