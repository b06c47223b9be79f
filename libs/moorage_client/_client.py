"""The client itself, with a method for each of the API's verbs."""

import builtins
import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from moorage_client import _kubeconfig, _watch
from moorage_client._errors import Gone, NotFound, Unreachable
from moorage_client._resource import Object, Resource, collection_path, object_path, version_path
from moorage_client._transport import Query, Transport

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Client:
    """A connection to one API server. Use it in `async with`.

    `kubeconfig` is a path or a parsed kubeconfig. Without it the client tries `KUBECONFIG`,
    `~/.kube/config`, then the pod's service account. `timeout` bounds each request, in seconds.
    A client that is `read_only` sends only GETs, and raises `Forbidden` in place of anything else.

    No method assumes a namespace: leave it out for cluster-scoped resources and for all namespaces.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        context: str | None = None,
        timeout: float = 30,
        user_agent: str = "moorage",
        read_only: bool = False,
    ) -> None:
        self._configure(_kubeconfig.load(kubeconfig, context), timeout, user_agent, read_only)

    @classmethod
    def in_cluster(
        cls,
        *,
        service_account: str | os.PathLike[str] = _kubeconfig.SERVICE_ACCOUNT,
        timeout: float = 30,
        user_agent: str = "moorage",
        read_only: bool = False,
    ) -> Self:
        """Return a client that uses the pod's service account, and ignores any kubeconfig."""
        client = cls.__new__(cls)
        config = _kubeconfig.in_cluster(Path(service_account))
        client._configure(config, timeout, user_agent, read_only)
        return client

    def _configure(
        self, config: _kubeconfig.Config, timeout: float, user_agent: str, read_only: bool
    ) -> None:
        self._transport = Transport(config, timeout, user_agent, read_only)
        self._namespace = config.namespace

    @property
    def server(self) -> str:
        """Return the server's URL."""
        return self._transport.server

    @property
    def namespace(self) -> str:
        """Return the namespace of the kubeconfig's context, or that of the pod."""
        return self._namespace

    @property
    def read_only(self) -> bool:
        """Tell whether the client refuses to send anything but a GET."""
        return self._transport.read_only

    def __repr__(self) -> str:
        return f"<Client of {self.server}>"

    async def __aenter__(self) -> Self:
        self._transport.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def get(
        self,
        resource: Resource,
        name: str,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
    ) -> Object:
        """Return one object, or one of its subresources. Raises `NotFound`."""
        return await self._object("GET", object_path(resource, namespace, name, subresource))

    async def list(
        self,
        resource: Resource,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        page_size: int = 500,
    ) -> builtins.list[Object]:
        """Return every matching object as of one moment, fetched in pages."""
        path = collection_path(resource, namespace)
        selectors = _selectors(label_selector, field_selector)

        async def fetch(limit: int | None) -> builtins.list[Object]:
            listing = _watch.pages(self._transport, path, selectors, limit)
            return [item async for items, _ in listing for item in items]

        try:
            return await fetch(page_size)
        except Gone:  # the pages expired under us
            return await fetch(None)

    def watch(
        self,
        resource: Resource,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        page_size: int = 500,
    ) -> AsyncGenerator[_watch.WatchEvent, None]:
        """List, then follow changes for ever. Close it with `contextlib.aclosing`.

        It raises only before the first `Listed`, and only if trying again cannot help.
        """
        path = collection_path(resource, namespace)
        selectors = _selectors(label_selector, field_selector)
        return _watch.list_then_watch(self._transport, path, selectors, page_size)

    async def create(
        self,
        resource: Resource,
        body: Object,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Object:
        """Create an object, and return it as it was stored.

        With `subresource`, post the body (a Binding, an Eviction) to the object that it names.
        """
        metadata = body.get("metadata") or {}
        namespace = namespace or metadata.get("namespace")
        if subresource:
            path = object_path(resource, namespace, metadata.get("name", ""), subresource)
        else:
            path = collection_path(resource, namespace)
        return await self._object("POST", path, body, dry_run)

    async def update(
        self,
        resource: Resource,
        body: Object,
        *,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Object:
        """Replace the object. Raises `Conflict` if the body's `resourceVersion` is stale."""
        metadata = body.get("metadata") or {}
        name = metadata.get("name", "")
        path = object_path(resource, metadata.get("namespace"), name, subresource)
        return await self._object("PUT", path, body, dry_run)

    async def patch(
        self,
        resource: Resource,
        name: str,
        patch: Object | builtins.list[Object],
        *,
        namespace: str | None = None,
        kind: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Object:
        """Apply a patch to an object, and return the result."""
        path = object_path(resource, namespace, name, subresource)
        return await self._object("PATCH", path, patch, dry_run, _PATCH_TYPES[kind])

    async def delete(
        self,
        resource: Resource,
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        resource_version: str | None = None,
        grace_period: int | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
        dry_run: bool = False,
    ) -> Object:
        """Delete an object, and return it or a `Status`.

        `uid` and `resource_version` are preconditions.
        """
        options = _without_none(
            apiVersion="v1",
            kind="DeleteOptions",
            preconditions=_without_none(uid=uid, resourceVersion=resource_version) or None,
            gracePeriodSeconds=grace_period,
            propagationPolicy=propagation,
            dryRun=["All"] if dry_run else None,  # given a body, kube-apiserver ignores the query
        )
        path = object_path(resource, namespace, name)
        return await self._object("DELETE", path, options, dry_run)

    async def serves(self, resource: Resource) -> bool:
        """Tell whether the server has this resource in this version."""
        try:
            found = await self._object("GET", version_path(resource))
        except NotFound:
            return False
        return any(entry["name"] == resource.plural for entry in found.get("resources") or [])

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | int | None] | None = None,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float | None = None,
    ) -> Any:
        """Call any other route, and return the answer as decoded JSON, or as text.

        A body is sent as JSON unless it is bytes. If `accept` names another type, an answer that is
        not JSON is returned as bytes.
        """
        return await self._transport.call(
            method, path, query or {}, body, content_type, timeout, accept
        )

    async def _object(
        self,
        method: str,
        path: str,
        body: object = None,
        dry_run: bool = False,
        content_type: str = "application/json",
    ) -> Object:
        query = {"dryRun": "All"} if dry_run else {}
        answer = await self._transport.call(method, path, query, body, content_type)
        if not isinstance(answer, dict):
            raise Unreachable(f"{self.server} did not answer {path} with a JSON object")
        return answer


def _selectors(labels: str | None, fields: str | None) -> Query:
    return {"labelSelector": labels, "fieldSelector": fields}


def _without_none(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
