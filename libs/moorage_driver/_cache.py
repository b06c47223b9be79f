"""One kind's objects, from a watch and from the controller's own writes, whichever is newer."""

import logging
from collections.abc import Callable
from contextlib import aclosing

import anyio

from moorage_client import Changed, Client, Deleted, Interrupted, Listed, Object, Resource

Name = tuple[str, str]  # the namespace, or "", and the name

logger = logging.getLogger("moorage_driver")


def name_of(each: Object) -> Name:
    return each["metadata"].get("namespace", ""), each["metadata"]["name"]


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
                    case Changed(object=each):
                        self._keep(each)
                        changed(name_of(each))
                    case Deleted(object=each):
                        self._drop(name_of(each), _version(each), changed)
                    case Listed(present=present):
                        for name in self.objects.keys() - present.keys():
                            self._drop(name, int(event.resource_version), changed)
                        self.listed.set()
                    case Interrupted(error=error):
                        logger.warning("cannot watch %s: %s", self.resource.plural, error)

    async def read(self, name: Name) -> Object:
        """From the API, for when the watch may be behind."""
        return self._refresh(
            await self._client.get(self.resource, name[1], namespace=name[0] or None)
        )

    async def write(self, each: Object, subresource: str | None = None) -> Object:
        """Raises `Conflict` unless the object is still as it was read."""
        return self._refresh(
            await self._client.update(self.resource, each, subresource=subresource)
        )

    def _refresh(self, each: Object) -> Object:
        if name_of(each) in self.objects:  # or it would outlive a deletion that was already seen
            self._keep(each)
        return each

    def _keep(self, each: Object) -> None:
        known = self.objects.get(name_of(each))
        if known is None or _version(known) <= _version(each):
            self.objects[name_of(each)] = each

    def _drop(self, name: Name, version: int, changed: Callable[[Name], None]) -> None:
        if name in self.objects and _version(self.objects[name]) <= version:
            del self.objects[name]
        changed(name)


def _version(each: Object) -> int:
    """Only claim-api serves these kinds, and its versions are the ledger's sequence numbers."""
    return int(each["metadata"]["resourceVersion"])
