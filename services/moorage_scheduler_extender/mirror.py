"""Lists and watches the cluster, and tells the allocator what differs from the ledger.

Changes go in rounds. A round is answered in full before the next begins, so two versions of one
object never race, and the ledger itself says what was last sent.
"""

import copy
import logging
from collections.abc import Callable, Container
from contextlib import aclosing
from functools import partial
from typing import NamedTuple, NoReturn
from weakref import WeakValueDictionary

import anyio
import msgspec

from moorage_client import (
    Changed,
    ClientError,
    Deleted,
    Forbidden,
    Interrupted,
    Listed,
    NotFound,
    Resumed,
)
from moorage_ledger.cluster import mirroring
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import cluster_terms
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import KNOWN, Api, retry_api
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.pulse import Pulse
from moorage_scheduler_extender.trim import Unreadable, key_of, trim
from moorage_schemas.cluster import TERMS, Terms
from moorage_schemas.commands import Mirror, Vanish
from moorage_schemas.meta import UNKNOWN_FIELDS, Json, Key
from moorage_service.lifecycle import Pacer
from moorage_store.errors import Unusable
from moorage_store.log import InputStream

REQUIRED = ("Namespace", "Node", "DeviceClass", "ResourceSlice", "ResourceClaim", "Pod")
OPTIONAL = ("DeviceTaintRule", "NodeResourceTopology", "PodGroup", "CompositePodGroup", "Queue")
# `audit` reads these too. A cell that allocates leaves budgets and quotas to kube-apiserver.
ONLY_OBSERVED = ("PodDisruptionBudget", "PriorityClass", "ResourceClaimTemplate", "ResourceQuota")
# While one of these cannot be read, as when its project's webhook is down, only its gangs wait.
OTHER_PROJECTS = tuple(DECLARING_KINDS)
# While these cannot be watched, the last versions that were seen count, and all else goes on.
_DISPENSABLE = ("Queue", *OTHER_PROJECTS)
MAX_LAG = 5.0  # seconds from seeing a change to seeing it in the ledger
_WINDOW = 1000  # commands in flight
_DISCOVERY_SECONDS = 5
_NOT_FOUND_UNTIL_REMOVED = 3
_FIRST = -(2**32)  # below every priority, negated

logger = logging.getLogger(__name__)


class _Version(NamedTuple):
    body: bytes | None  # None: it is gone
    # Devices are let go before any are taken, or a hand-over would look like a conflict. And
    # pods come in the order of the queue, since the allocator learns their age from this order.
    order: tuple[bool, int, str] = (False, _FIRST, "")


_GONE = _Version(None)


class ClusterMirror:
    """Keeps the ledger's copies of the cluster's objects current."""

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        schedulers: Container[str] | None,
        intercept: Callable[[Key, Json | None], bool] = lambda key, document: False,
    ) -> None:
        """Take the schedulers whose waiting pods are mirrored, or None to observe all of them.

        `intercept` sees each object first, or None once it is gone, and may keep it out.
        """
        self._intercept = intercept
        self._api = api
        self._ledger = ledger
        self._schedulers = schedulers
        self._optional = OPTIONAL + ONLY_OBSERVED if schedulers is None else OPTIONAL
        self._unsent: dict[Key, _Version] = {}
        self._unsent_since: float | None = None
        self._sending: dict[Key, _Version] = {}
        self._sending_since: float | None = None
        self._open: set[str] = set()  # kinds whose watch is
        self._seen: dict[str, int] = {}  # the resourceVersion that each watch has reached
        self._recorded: dict[str, int] = {}  # and that the ledger has
        self._faults = dict.fromkeys(REQUIRED + self._optional, "has not been listed yet")
        self._awaited: WeakValueDictionary[Key, anyio.Event] = WeakValueDictionary()
        self._identity: Json = {}
        self._terms: Terms | None = None
        self._noted, self._flushed = Pulse(), Pulse()

    @property
    def problem(self) -> str:
        """Why the ledger cannot be taken for the cluster just now. Its words do not vary."""
        for kind, fault in self._faults.items():
            return f"{KNOWN[kind].resource} {fault}"
        since = self._sending_since or self._unsent_since
        if since and anyio.current_time() - since > MAX_LAG:
            return f"the allocator is over {MAX_LAG:g} s behind the cluster"
        return ""

    async def state_terms(self, stated: Terms) -> None:
        """Tell the allocator the terms, and return once the ledger says so."""
        self._terms = stated
        self._unsent[cluster_terms.IDENTITY] = self._identity_with_terms()
        self._unsent_since = self._unsent_since or anyio.current_time()
        self._noted.beat()
        await self._ledger.until(lambda: cluster_terms.of(self._ledger.state) == stated)

    async def caught_up(self) -> None:
        """Return once there is no `problem`."""
        await self._flushed.until(lambda: not self.problem)

    async def reach(self, kind: str, document: Json) -> None:
        """Wait until the ledger holds this version of an object, or a later one."""
        version = _number(document["metadata"]["resourceVersion"])
        await self._flushed.until(lambda: self._recorded.get(kind, 0) >= version)

    async def flushed(self, kind: str) -> None:
        """Return once the ledger holds all that the watch of a kind has shown so far."""
        version = self._seen.get(kind, 0)
        await self._flushed.until(lambda: self._recorded.get(kind, 0) >= version)

    def next_change(self, key: Key) -> anyio.Event:
        """Return an event that is set at an object's next change, even one that is not mirrored."""
        return self._awaited.setdefault(key, anyio.Event())

    async def attach(self) -> None:
        """Tie the cell to this cluster. Raises `Unusable` if it belongs to another.

        The allocator stops leading, since it is about to see a cluster that is half listed.
        """
        for kind in REQUIRED:
            await self._api.require(kind)
        key = cluster_terms.IDENTITY
        document = await self._api.client.get(self._api.resources[key.kind], key.name)
        action = Mirror(key, msgspec.Raw(msgspec.json.encode(trim(key.kind, document))))
        try:
            # On both streams, so that all that an earlier extender sent has been decided.
            await self._ledger.submit(action, "commands")
            await self._ledger.submit(action, "topology")
        except Refused as error:
            raise Unusable(str(error)) from None

    async def run(self) -> None:
        for kind in set(ONLY_OBSERVED).difference(self._optional):
            self._listed(kind, {}, Listed({}, "0"))  # an observer may have left some
        async with anyio.create_task_group() as tasks:
            for kind in REQUIRED:
                tasks.start_soon(self._watch, kind)
            for kind in self._optional + OTHER_PROJECTS:
                tasks.start_soon(self._watch_while_served, kind)
            await self._send_rounds()

    async def _watch_while_served(self, kind: str) -> NoReturn:
        is_cleared = False
        while True:
            try:
                if await retry_api(partial(self._api.discover, kind)):
                    is_cleared = False
                    await self._watch(kind)
                elif not is_cleared:
                    is_cleared = True
                    self._listed(kind, {}, Listed({}, "0"))
            except ClientError as error:
                is_first = kind in self._optional and kind not in self._seen
                if kind in _DISPENSABLE and isinstance(error, Forbidden):
                    self._faults.pop(kind, None)  # its first listing is not waited for
                    self._flushed.beat()
                elif is_first and not isinstance(error, NotFound):
                    raise  # at the start, when an operator is looking
                logger.warning("cannot watch %s: %s", KNOWN[kind].resource, error)
            await anyio.sleep(_DISCOVERY_SECONDS)

    async def _watch(self, kind: str) -> None:
        """Queue a kind's changes for the allocator. Return if an optional kind has been removed."""
        listing: dict[Key, _Version] | None = {}  # held back until it is whole
        not_found = 0
        pacer = Pacer()
        async with aclosing(self._api.client.watch(self._api.resources[kind])) as events:
            async for event in events:
                match event:
                    case Changed(document) if listing is not None:
                        self._take(kind, document, listing)
                    case Changed(document):
                        self._take(kind, document, self._unsent)
                        self._saw(kind, document)
                    case Deleted(document):
                        if not self._intercept(key := key_of(kind, document), None):
                            self._unsent[key] = _GONE
                        self._saw(kind, document)
                    case Listed():
                        self._listed(kind, listing or {}, event)
                        listing, not_found = None, 0
                    case Resumed():
                        self._note(kind, self._seen.get(kind, 0))
                        listing, not_found = None, 0
                    case Interrupted(error):
                        if kind in self._open:
                            logger.warning("lost the watch of %s: %s", KNOWN[kind].resource, error)
                        self._open.discard(kind)
                        if kind not in _DISPENSABLE:
                            self._faults[kind] = "cannot be watched just now"
                        listing = {}
                        if isinstance(error, NotFound):
                            not_found += 1
                        if kind not in REQUIRED and not_found >= _NOT_FOUND_UNTIL_REMOVED:
                            return
                await pacer.pace()

    def _take(self, kind: str, document: Json, into: dict[Key, _Version]) -> None:
        key = key_of(kind, document)
        if self._intercept(key, document):
            return
        if kind == "Pod" and not self._matters(document["spec"]):
            if key in self._ledger.state.objects or key in into or key in self._sending:
                into[key] = _GONE  # an earlier pod of that name
            return
        try:
            cut = trim(kind, document, self._api.version(kind))
        except Unreadable as error:
            _report(key, error)
            return
        if fields := cut["metadata"].get("annotations", {}).get(UNKNOWN_FIELDS):
            logger.warning("%s has %s, which Moorage does not know", key, fields)
        if key == cluster_terms.IDENTITY:
            self._identity = cut
            into[key] = self._identity_with_terms()
        else:
            into[key] = _Version(msgspec.json.encode(cut), _order(kind, cut))

    def _identity_with_terms(self) -> _Version:
        document = copy.deepcopy(self._identity)
        stated = msgspec.json.encode(self._terms).decode() if self._terms else ""
        pending_writes.annotate(document, TERMS, stated)
        return _Version(msgspec.json.encode(document))

    def _matters(self, spec: Json) -> bool:
        if self._schedulers is None or spec.get("nodeName"):
            return True
        return spec.get("schedulerName") in self._schedulers

    def _saw(self, kind: str, document: Json) -> None:
        self._note(kind, _number(document["metadata"]["resourceVersion"]))
        if change := self._awaited.pop(key_of(kind, document), None):
            change.set()

    def _listed(self, kind: str, listing: dict[Key, _Version], end: Listed) -> None:
        known = {*self._ledger.state.objects, *self._unsent, *self._sending}
        for key in known:
            if key.kind == kind and key[1:] not in end.present and not self._intercept(key, None):
                self._unsent[key] = _GONE
        self._unsent |= listing
        self._note(kind, _number(end.resource_version))

    def _note(self, kind: str, version: int) -> None:
        self._seen[kind] = version
        self._open.add(kind)
        self._unsent_since = self._unsent_since or anyio.current_time()
        self._noted.beat()

    async def _send_rounds(self) -> NoReturn:
        while True:
            await self._noted.until(lambda: self._unsent_since)
            self._sending, self._unsent = self._unsent, {}
            self._sending_since, self._unsent_since = self._unsent_since, None
            seen, current = dict(self._seen), set(self._open)
            changes = sorted(self._sending.items(), key=lambda each: each[1].order)
            for start in range(0, len(changes), _WINDOW):
                await self._send_window(changes[start : start + _WINDOW])
            self._sending, self._sending_since = {}, None
            self._recorded |= seen
            for kind in current & self._open:
                self._faults.pop(kind, None)
            self._flushed.beat()

    async def _send_window(self, changes: list[tuple[Key, _Version]]) -> None:
        state, pacer = self._ledger.state, Pacer()
        async with anyio.create_task_group() as tasks:
            for key, version in changes:
                if version.body is None:
                    if entry := state.objects.get(key):
                        tasks.start_soon(self._send, Vanish(key, entry.view.metadata.uid))
                elif mirroring.is_news(state, key, version.body):
                    tasks.start_soon(self._send, Mirror(key, msgspec.Raw(version.body)))
                await pacer.pace()

    async def _send(self, action: Mirror | Vanish) -> None:
        key = action.key
        stream: InputStream = "commands" if key.namespace or key.kind == "Namespace" else "topology"
        while True:
            try:
                return await self._ledger.submit(action, stream)
            except Refused as error:
                if error.refusal.reason == "Expired":
                    continue
                if key == cluster_terms.IDENTITY:
                    raise Unusable(str(error)) from None
                return _report(key, error)


def _order(kind: str, cut: Json) -> tuple[bool, int, str]:
    if kind == "Pod" and "nodeName" not in cut["spec"]:
        return True, -cut["spec"].get("priority", 0), cut["metadata"].get("creationTimestamp", "")
    return "allocation" in cut.get("status", ()), _FIRST, ""


def _report(key: Key, error: Exception) -> None:
    metrics.UNREADABLE.labels(key.kind).inc()
    logger.error("%s is not mirrored as it is now: %s", key, error)


def _number(resource_version: str) -> int:
    return int(resource_version) if resource_version.isdecimal() else 0
