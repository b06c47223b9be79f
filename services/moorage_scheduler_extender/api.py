"""kube-apiserver's resources, how its errors are told apart, and how writes are tried again."""

import copy
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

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
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_schemas.causes import conditions
from moorage_schemas.events import Noticed
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key, timestamp
from moorage_service.backoff import Backoff
from moorage_service.clock import now
from moorage_service.lifecycle import retry_store
from moorage_store.errors import Unavailable, Unusable

T = TypeVar("T")

KNOWN = KINDS | {name: each.kind for name, each in DECLARING_KINDS.items()}
RETRY = "moorage.dev/retry"  # any edit of a pod makes kube-scheduler try it again
WRITE_SECONDS = 10  # for which one write is tried again
# Once a write has used up that time, others like it fail at once, or their pods would hold devices
# for that long in turn. Now and then one is given a short try.
_FAILING_SECONDS = 60
_SHORT_TRY_SECONDS = 1
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0

Lane = Literal["binding", "undoing", "nominating", "telling"]
# Each write takes a connection, and a new one costs more than a write.
_AT_ONCE: dict[Lane, int] = {"binding": 16, "undoing": 16, "nominating": 8, "telling": 2}

logger = logging.getLogger(__name__)


class _Failing(NamedTuple):
    error: ClientError
    next_try: float
    until: float


class Api:
    """The extender's line to kube-apiserver."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.resources: dict[str, Resource] = {}  # by kind, in the versions that are served
        self._slots: WeakValueDictionary[tuple[str, Lane], anyio.Semaphore] = WeakValueDictionary()
        self._failing: dict[tuple[str, Lane], _Failing] = {}

    async def write(self, namespace: str, lane: Lane, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make a write, which waits only for those of its namespace and its lane.

        The attempt is repeated after a conflict or an outage. Raises `ClientError`.
        """
        key = namespace, lane
        if (slots := self._slots.get(key)) is None:
            slots = self._slots[key] = anyio.Semaphore(_AT_ONCE[lane], fast_acquire=True)
        async with slots:
            time, failing = anyio.current_time(), self._failing.get(key)
            failing = failing if failing and time < failing.until else None
            if failing and time < failing.next_try:
                raise copy.copy(failing.error)
            try:
                result = await retry_api(attempt, _SHORT_TRY_SECONDS if failing else WRITE_SECONDS)
            except ClientError as error:
                if is_transient(error) and not isinstance(error, Conflict):
                    time = anyio.current_time()
                    until = failing.until if failing else time + _FAILING_SECONDS
                    self._failing[key] = _Failing(error, time + _SHORT_TRY_SECONDS, until)
                raise
        self._failing.pop(key, None)
        return result

    async def discover(self, kind: str) -> bool:
        """Tell whether the cluster serves the kind in any version that Moorage reads."""
        known = KNOWN[kind]
        for version in known.versions:
            resource = Resource(known.api_version(version), known.plural)
            if await self.client.serves(resource):
                self.resources[kind] = resource
                return True
        self.resources.pop(kind, None)
        return False

    async def require(self, kind: str) -> None:
        """Raise `Unusable` unless the cluster serves the kind."""
        if not await self.discover(kind):
            raise Unusable(
                f"{self.client.server} does not serve {KINDS[kind].resource}: Moorage needs "
                "Kubernetes 1.34 or later, with the feature gate DynamicResourceAllocation on"
            )

    def version(self, kind: str) -> str:
        """Return the API version in which the kind is read and written."""
        return self.resources[kind].api_version.rpartition("/")[2]

    async def read(self, key: Key, uid: str) -> Json | None:
        """Return the object as it is now, unless it is gone."""
        try:
            found = await self.client.get(
                self.resources[key.kind], key.name, namespace=key.namespace
            )
        except NotFound as error:
            if is_gone(error):
                return None
            raise
        return found if found["metadata"]["uid"] == uid else None

    async def patch(self, key: Key, patch: Json, subresource: str | None = None) -> Json:
        """Edit an object. Conditions are merged by their type, as with kubectl."""
        return await self.client.patch(
            self.resources[key.kind],
            key.name,
            patch,
            namespace=key.namespace,
            subresource=subresource,
            kind="strategic",
        )

    async def pass_on(self, key: Key, uid: str, notice: Noticed) -> None:
        """Leave a notice of the ledger as a Kubernetes Event, without other teams' names."""
        told = {"message": notice.explanation, conditions.FIELD: notice.why}
        message = conditions.told(told, [key.namespace])
        await self.tell(key, uid, notice.reason, message, is_warning=notice.warning)

    async def tell(
        self, key: Key, uid: str, reason: str, message: str, *, is_warning: bool
    ) -> None:
        """Leave a Kubernetes Event, if that can be done."""
        namespace, when = key.namespace or "default", timestamp(now())
        about = {"kind": key.kind, "namespace": key.namespace, "name": key.name, "uid": uid}
        event = {
            "metadata": {"generateName": f"{key.name[:50].rstrip('.-')}-", "namespace": namespace},
            "involvedObject": about | {"apiVersion": KINDS[key.kind].api_version()},
            "type": "Warning" if is_warning else "Normal",
            "reason": reason,
            "message": message,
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
    """Tell whether an error means that the object does not exist.

    A server that is starting says 404 of a whole route, and then names no object.
    """
    return isinstance(error, NotFound) and bool((error.status.get("details") or {}).get("name"))


def is_transient(error: ClientError) -> bool:
    """Tell whether the same call may work when it is made again."""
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


async def retry_api(attempt: Callable[[], Awaitable[T]], seconds: float = WRITE_SECONDS) -> T:
    """Try again after a conflict or an outage. The attempt must read anew what it relies on."""
    backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE, deadline=anyio.current_time() + seconds)
    failure: ClientError = Unreachable(f"kube-apiserver did not answer within {seconds:g} s")
    with suppress(TimeoutError), anyio.fail_after(seconds):
        while True:
            try:
                return await attempt()
            except ClientError as error:
                if not is_transient(error):
                    raise
                failure = error
            await backoff.pause()
    raise failure
