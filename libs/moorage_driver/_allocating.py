"""Allocating and deallocating one claim, so that no crash and no lagging watch can leak or repeat.

Every attempt starts with a write that names the version of the claim that was read. It adds the
finalizer, which makes the attempt outlive a crash, and it fails if the claim has moved on.
"""

from collections.abc import Callable
from copy import deepcopy
from weakref import WeakValueDictionary

import anyio

from moorage_client import Object
from moorage_driver._cache import Cache, Name, name_of
from moorage_driver._errors import DriverError
from moorage_driver._request import Driver, Request

ATTEMPT = "moorage.dev/allocating"  # POD/NODE, or "/" for an immediate claim


class Allocating:
    def __init__(self, driver: Driver, claims: Cache, freed: Callable[[], None]) -> None:
        self.finalizer = f"{driver.name}/deletion-protection"
        self._driver = driver
        self._claims = claims
        self._freed = freed
        self._locks: WeakValueDictionary[Name, anyio.Lock] = WeakValueDictionary()

    def lock(self, name: Name) -> anyio.Lock:
        """Return a claim's lock, which is held from reading the claim until the last write."""
        return self._locks.setdefault(name, anyio.Lock())

    def is_ours(self, claim: Object) -> bool:
        return self.finalizer in claim["metadata"].get("finalizers", ())

    async def allocate(
        self, claim: Object, request: Request, pod: Object | None, node: str | None
    ) -> None:
        attempt = f"{pod['metadata']['name']}/{node}" if pod else "/"
        if self.is_ours(claim) and attempt_of(claim)[1] != (node or ""):
            claim = await self.deallocate(claim)  # it may have been done for another node
        claim = deepcopy(claim)
        metadata = claim["metadata"]
        metadata.setdefault("annotations", {})[ATTEMPT] = attempt
        if not self.is_ours(claim):
            metadata.setdefault("finalizers", []).append(self.finalizer)
        claim = await self._claims.write(claim)
        with self._driver.answering():
            allocation = await self._driver.allocate(request, node)
        if node and allocation._leaves_out(node):  # or it is handed back and made again, for ever
            raise DriverError(f"the driver's allocation for {node} cannot be used on that node")
        status: Object = {"driverName": self._driver.name, "allocation": allocation._status()}
        if pod:
            meta = pod["metadata"]
            status["reservedFor"] = [{"resource": "pods", "name": meta["name"], "uid": meta["uid"]}]
        await self._claims.write(claim | {"status": status}, "status")

    async def deallocate(self, claim: Object) -> Object:
        """Have the driver free a claim, or undo an unfinished attempt. Return the claim."""
        claim = deepcopy(claim)
        claim["metadata"].get("annotations", {}).pop(ATTEMPT, None)
        # After this write, a status write whose outcome was unknown can no longer land.
        claim = deepcopy(await self._claims.write(claim))
        with self._driver.answering():
            await self._driver.deallocate(claim["metadata"]["uid"])
        self._freed()
        if claim.get("status"):
            claim = deepcopy(await self._claims.write(claim | {"status": {}}, "status"))
        claim["metadata"]["finalizers"].remove(self.finalizer)
        return await self._claims.write(claim)


def attempt_of(claim: Object) -> tuple[Name, str | None]:
    """Return the pod and the node of a claim's last attempt. With none, the node is None."""
    pod, slash, node = claim["metadata"].get("annotations", {}).get(ATTEMPT, "").partition("/")
    return (name_of(claim)[0], pod), node if slash else None
