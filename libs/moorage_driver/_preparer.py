"""Calls a driver's `prepare` and `unprepare`, one at a time, and remembers what they did.

A claim is recorded before `prepare` starts and forgotten after `unprepare` ends. So wherever the
process dies, anything that `prepare` may have done is undone later.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.to_thread
import msgspec
from msgspec.structs import replace

from moorage_client import Client, ClientError, Forbidden, NotFound, Object, Resource
from moorage_driver._cdi import Specs
from moorage_driver._checkpoint import Checkpoint, Record, boot_id
from moorage_driver._claim import Claim, Prepared
from moorage_driver._errors import DriverError

CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
MANAGED_CLAIMS = Resource("resource.k8s.io/v1alpha1", "resourceclaims")

Prepare = Callable[[Claim], Awaitable[Prepared]]
Unprepare = Callable[[Claim, Prepared | None], Awaitable[None]]

log = logging.getLogger("moorage_driver")


class Preparer:
    def __init__(
        self, checkpoint: Checkpoint, specs: Specs, prepare: Prepare, unprepare: Unprepare
    ) -> None:
        self.checkpoint = checkpoint
        self.specs = specs
        self._prepare = prepare
        self._unprepare = unprepare
        self._boot_id = boot_id()
        self._lock = anyio.Lock()

    def finished(self, uid: str) -> tuple[Claim, Prepared] | None:
        record = self.checkpoint.records.get(uid)
        # A reboot undoes whatever was done to the hardware.
        if record and record.prepared and record.boot_id == self._boot_id and not record.undoing:
            return record.claim, record.prepared
        return None

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        with self.checkpoint.exclusive():
            async with self._lock:
                for uid in self.checkpoint.records:
                    if done := self.finished(uid):
                        await anyio.to_thread.run_sync(self.specs.write, *done)
            yield

    async def prepare(self, claim: Claim) -> Prepared:
        async with self._lock:
            record = self.checkpoint.records.get(claim.uid)
            fresh = Record(boot_id=self._boot_id, claim=claim, prepared=None)
            if record and not _same_allocation(record, fresh):
                await self._undo(record)
                record = None
            if record is None or record.prepared is None:
                await self.checkpoint.save(fresh)
                prepared = _as_stored(await self._prepare(claim))
                log.info("prepared claim %s/%s", claim.namespace, claim.name)
            else:
                prepared = record.prepared
            await anyio.to_thread.run_sync(self.specs.write, claim, prepared)
            if (complete := replace(fresh, prepared=prepared)) != record:
                await self.checkpoint.save(complete)
            return prepared

    async def unprepare(self, uid: str, unless: Callable[[Claim], bool] | None = None) -> None:
        async with self._lock:
            record = self.checkpoint.records.get(uid)
            if record and not (unless and unless(record.claim)):
                await self._undo(record)

    async def set_consumers(self, uid: str, consumers: frozenset[str]) -> None:
        async with self._lock:
            record = self.checkpoint.records.get(uid)
            if record and record.claim.consumers != consumers:
                claim = replace(record.claim, consumers=consumers)
                await self.checkpoint.save(replace(record, claim=claim))

    async def _undo(self, record: Record) -> None:
        claim = record.claim
        await self.checkpoint.save(replace(record, undoing=True))
        await anyio.to_thread.run_sync(self.specs.remove, claim.uid)
        await self._unprepare(claim, record.prepared)
        await self.checkpoint.forget(claim.uid)
        log.info("unprepared claim %s/%s", claim.namespace, claim.name)


def _same_allocation(old: Record, new: Record) -> bool:
    return (
        not old.undoing
        and old.boot_id == new.boot_id
        and replace(old.claim, consumers=new.claim.consumers) == new.claim
    )


def _as_stored(prepared: Prepared) -> Prepared:
    """Return a result as the checkpoint gives it back, so that a restart changes nothing."""
    try:
        return msgspec.json.decode(msgspec.json.encode(prepared), type=Prepared)
    except (TypeError, msgspec.MsgspecError) as error:
        raise DriverError(f"prepare must return a Prepared of JSON values: {error}") from None


async def read_claim(client: Client, namespace: str, name: str) -> Object | None:
    """Return the claim of this name, in whichever generation of the API it was made."""
    claim = None
    with suppress(NotFound):
        claim = await client.get(CLAIMS, name, namespace=namespace)
        if ((claim.get("status") or {}).get("allocation") or {}).get("devices"):
            return claim
    with suppress(NotFound, Forbidden):  # only standalone Moorage serves these
        return await client.get(MANAGED_CLAIMS, name, namespace=namespace)
    return claim


def report(error: Exception, doing: str) -> str:
    """Log a failure, and give the text for the pod's owner."""
    expected = isinstance(error, DriverError | ClientError | TimeoutError)
    text = str(error) if expected else f"{type(error).__name__}: {error}"
    text = text or "the driver did not finish in time"
    log.warning("cannot %s: %s", doing, text, exc_info=None if expected else error)
    return text
