"""Paged lists, and list-then-watch as one stream of events."""

import random
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

import anyio
from msgspec import Struct

from moorage_client._errors import (
    ApiError,
    ClientError,
    Gone,
    TooManyRequests,
    Unreachable,
    from_status,
)
from moorage_client._resource import Object
from moorage_client._transport import Query, Transport
from moorage_service.backoff import NEVER, Backoff

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
_WATCH: Query = {"watch": "true", "allowWatchBookmarks": "true"}


class Changed(Struct, frozen=True):
    """The object exists and looks like this. A new listing repeats unchanged objects too."""

    object: Object


class Deleted(Struct, frozen=True):
    """The object is gone, or no longer matches the selectors."""

    object: Object


class Listed(Struct, frozen=True):
    """A listing has ended. What is not in `present` has vanished, with no `Deleted` of its own.

    `present` maps (namespace, name) to uid. The namespace of a cluster-scoped object is "".
    """

    present: Mapping[tuple[str, str], str]
    resource_version: str


class Interrupted(Struct, frozen=True):
    """An attempt failed and will be repeated. You are behind until `Resumed` or `Listed`."""

    error: ClientError


class Resumed(Struct, frozen=True):
    """The watch is open again after `Interrupted`. What was missed follows."""


WatchEvent = Changed | Deleted | Listed | Interrupted | Resumed


async def pages(
    transport: Transport, path: str, selectors: Query, page_size: int | None
) -> AsyncGenerator[tuple[list[Object], str], None]:
    """Yield the objects of each page of a list, with the list's resource version."""
    token = None
    while True:
        query = {**selectors, "limit": page_size, "continue": token}
        page = await transport.call("GET", path, query)
        if not isinstance(page, dict) or "items" not in page:
            raise Unreachable(f"{transport.server} did not answer {path} with a list")
        items: list[Object] = page["items"] or []
        for item in items:  # kube-apiserver leaves these out in lists only
            item.setdefault("apiVersion", page.get("apiVersion"))
            item.setdefault("kind", page.get("kind", "").removesuffix("List"))
        metadata = page.get("metadata") or {}
        yield items, metadata.get("resourceVersion", "")
        if not (token := metadata.get("continue")):
            return


async def list_then_watch(
    transport: Transport, path: str, selectors: Query, page_size: int
) -> AsyncGenerator[WatchEvent, None]:
    """Yield all objects and then their changes, reconnecting and listing again as needed."""
    version: str | None = None  # None: a listing is due
    limit: int | None = page_size
    has_listed = interrupted = False
    backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE, deadline=NEVER, jitter=0.25)
    while True:
        started = anyio.current_time()
        try:
            if version is None:
                present = {}
                async with aclosing(pages(transport, path, selectors, limit)) as listing:
                    async for items, listed_at in listing:  # noqa: B007
                        for item in items:
                            meta = item["metadata"]
                            present[meta.get("namespace", ""), meta["name"]] = meta.get("uid", "")
                            yield Changed(item)
                version, limit, has_listed, interrupted = listed_at, page_size, True, False
                yield Listed(present, version)

            # The server ends each watch in time, so a longer silence is a dead connection.
            seconds = max(1, round(transport.timeout * random.uniform(2, 3)))
            query = {**selectors, **_WATCH, "resourceVersion": version, "timeoutSeconds": seconds}
            response = await transport.open_stream(path, query)
            async with (
                response,
                aclosing(transport.lines(response, seconds + transport.timeout)) as lines,
            ):
                if interrupted:
                    interrupted = False
                    yield Resumed()
                async for line in lines:
                    event, version = _read_event(line)
                    backoff.reset()
                    if event:
                        yield event
            if anyio.current_time() - started >= 1:
                backoff.reset()
                continue
            at_least = 0.0  # a server that hangs up at once gets the usual pause
        except ClientError as error:
            if _needs_listing(error):
                if version is None:
                    limit = None  # the pages expired under us, and would again
                version = None
            elif not has_listed and not _passing(error):
                # Later these are ridden out too: a restarting server says 403 and 404 for a moment.
                raise
            interrupted = True
            yield Interrupted(error)
            at_least = (error.retry_after or 0) if isinstance(error, ApiError) else 0
        await backoff.pause(at_least)


def _read_event(line: Any) -> tuple[Changed | Deleted | None, str]:
    match line:
        case {"type": "ERROR", "object": dict(status)}:
            raise from_status(status)
        case {"type": kind, "object": {"metadata": {"resourceVersion": str(version)}}}:
            if kind in ("ADDED", "MODIFIED"):
                return Changed(line["object"]), version
            return Deleted(line["object"]) if kind == "DELETED" else None, version
    raise Unreachable("the server sent something other than a watch event")


def _needs_listing(error: ClientError) -> bool:
    if not isinstance(error, ApiError):
        return False
    # A version from the future means that the server was restored from a backup.
    causes = (error.status.get("details") or {}).get("causes") or []
    return isinstance(error, Gone) or any(
        cause.get("reason") == "ResourceVersionTooLarge" for cause in causes
    )


def _passing(error: ClientError) -> bool:
    return isinstance(error, Unreachable | TooManyRequests) or (
        isinstance(error, ApiError) and error.code >= 500
    )
