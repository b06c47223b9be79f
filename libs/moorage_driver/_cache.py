"""One kind's objects, from a watch and from the controller's own writes, whichever is newer."""

import logging
from collections.abc import Callable
from contextlib import aclosing

import anyio

from moorage_client import Changed, Client, Deleted, Interrupted, Listed, Object, Resource

Name = tuple[str, str]  # the namespace, or "", and the name

logger = logging.getLogger("moorage_driver")


def name_of(document: Object) -> Name:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


class Cache:
    def __init__(self, client: Client, plural: str) -> None:
        self.resource = Resource("resource.k8s.io/v1alpha1", plural)
        self.objects: dict[Name, Object] = {}
        self.listed = anyio.Event()
        self._client = client

    async def follow(self, changed: Callable[[Name], None]) -> None:
        async with aclosing(self._client.watch(self.resource)) as events:
            async for event in events:
                match event:
                    case Changed(object=document):
                        self._keep(document)
                        changed(name_of(document))
                    case Deleted(object=document):
                        self._drop(name_of(document), _version(document), changed)
                    case Listed(present=present):
                        for name in self.objects.keys() - present.keys():
                            self._drop(name, int(event.resource_version), changed)
                        self.listed.set()
                    case Interrupted(error=error):
                        logger.warning("cannot watch %s: %s", self.resource.plural, error)

    async def read(self, name: Name) -> Object:
        """Read an object from the API, for when the watch may be behind."""
        return self._refresh(
            await self._client.get(self.resource, name[1], namespace=name[0] or None)
        )

    async def write(self, document: Object, subresource: str | None = None) -> Object:
        """Update an object. Raises `Conflict` unless it is still as it was read."""
        return self._refresh(
            await self._client.update(self.resource, document, subresource=subresource)
        )

    def _refresh(self, document: Object) -> Object:
        # An object that is not known is not kept, or it would outlive a deletion already seen.
        if name_of(document) in self.objects:
            self._keep(document)
        return document

    def _keep(self, document: Object) -> None:
        known = self.objects.get(name_of(document))
        if known is None or _version(known) <= _version(document):
            self.objects[name_of(document)] = document

    def _drop(self, name: Name, version: int, changed: Callable[[Name], None]) -> None:
        if name in self.objects and _version(self.objects[name]) <= version:
            del self.objects[name]
        changed(name)


def _version(document: Object) -> int:
    """Return an object's version as a number.

    Only claim-api serves these kinds, and its versions are the ledger's sequence numbers.
    """
    return int(document["metadata"]["resourceVersion"])
