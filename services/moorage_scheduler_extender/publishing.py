"""Keeps the node-agents' slices and NodeResourceTopologies in the cluster as the ledger has them.

For these the ledger is the source, so the cluster's copies are never mirrored back. A kubelet wipes
its node's slices whenever it starts; they are then published again.
"""

import logging
from hashlib import blake2b
from typing import NamedTuple, NoReturn

import anyio
import msgspec

from moorage_client import AlreadyExists, ClientError, Conflict, NotFound
from moorage_ledger.nodes.agents import is_agents, objects_of
from moorage_ledger.state.state import Entry
from moorage_objects.versions import from_stored
from moorage_scheduler_extender.api import Api
from moorage_scheduler_extender.features import CONSUMABLE_CAPACITY, Features
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.pulse import Pulse
from moorage_schemas.events import Change, Record
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceSlice
from moorage_topology import compute

DIGEST = "moorage.dev/digest"  # of what was published, since kube-apiserver respells it
_KINDS = ("ResourceSlice", "NodeResourceTopology")
_CLASSES = {Key("DeviceClass", "", c["metadata"]["name"]): c for c in compute.device_classes()}
_PAUSE_SECONDS = 0.5  # `available` moves with every pod
_RETRY_SECONDS = 5
_AT_ONCE = 16

logger = logging.getLogger(__name__)


class _Copy(NamedTuple):
    """What the cluster has."""

    uid: str
    version: str
    generation: int
    digest: str  # empty once someone else has changed it
    node: str


class _Withheld(Exception):
    """The cluster cannot take it."""


class Publisher:
    def __init__(self, api: Api, ledger: Ledger, features: Features) -> None:
        self._api = api
        self._state = ledger.state
        self._features = features
        self._copies: dict[Key, _Copy] = {}
        self._due: set[Key] = set()
        self._failed: set[Key] = set()
        self._warned: set[str] = set()
        self._news = Pulse()
        self._writes = anyio.Semaphore(_AT_ONCE)
        ledger.listeners.append(self._folded)

    def intercept(self, key: Key, document: Json | None) -> bool:
        """Note the cluster's version of an object. Tells whether it is an agent's."""
        if key.kind not in _KINDS:
            return False
        is_ours = is_agents(self._state.objects.get(key))
        if document is None:
            self._copies.pop(key, None)
        elif key.kind != "ResourceSlice" or document["spec"].get("driver") == compute.DRIVER:
            is_ours |= key.kind == "ResourceSlice"
            old, new = self._copies.get(key), _copy_of(document)
            has_our_digest = old and (old.uid, old.digest) == (new.uid, new.digest)
            if old and has_our_digest and new.generation > old.generation:
                new = new._replace(digest="")  # someone else has edited it
            self._copies[key] = new
        if is_ours:
            self._look_at(key)
        return is_ours

    async def run(self) -> NoReturn:
        self._due.update(key for key, entry in self._state.objects.items() if is_agents(entry))
        while True:
            if not await self._news.until(
                lambda: self._due, _RETRY_SECONDS if self._failed else None
            ):
                self._due, self._failed = self._failed, set()
            due, self._due = self._due, set()
            if any(key.kind == "ResourceSlice" and key in self._state.objects for key in due):
                due.update(_CLASSES)
            async with anyio.create_task_group() as tasks:
                for key in due:
                    tasks.start_soon(self._try, key)
            await anyio.sleep(_PAUSE_SECONDS)

    def _look_at(self, *keys: Key) -> None:
        self._due.update(keys)
        self._news.beat()

    def _folded(self, record: Record) -> None:
        for key in (event.key for event in record.events if isinstance(event, Change)):
            if key.kind == "Node" and (owned := objects_of(self._state, key.name)):
                self._look_at(*owned)
            elif key in self._copies or is_agents(self._state.objects.get(key)):
                self._look_at(key)

    async def _try(self, key: Key) -> None:
        try:
            async with self._writes:
                await self._publish(key)
            self._failed.discard(key)
        except (Conflict, NotFound):
            self._failed.add(key)  # the watch is about to show why
        except (ClientError, _Withheld) as error:
            self._failed.add(key)
            if (cause := f"{key.kind} {type(error).__name__}") not in self._warned:
                self._warned.add(cause)
                logger.warning("cannot publish %s, and will keep trying: %s", key, error)

    async def _publish(self, key: Key) -> None:
        client, entry, copy = self._api.client, self._state.objects.get(key), self._copies.get(key)
        if key in _CLASSES:  # once made they are the cluster's, and are mirrored like any other
            if entry is None:
                await self._create_class(key)
            return
        if not (entry and is_agents(entry)):
            if copy and key.kind == "ResourceSlice" and objects_of(self._state, copy.node):
                await client.delete(self._api.resources[key.kind], key.name, uid=copy.uid)
            return
        wanted = self._wanted(entry)
        if wanted is None or (copy and copy.digest == wanted["metadata"]["annotations"][DIGEST]):
            return
        resource = self._api.resources.get(key.kind)
        if resource is None:
            raise _Withheld(f"the cluster lacks the CRD {KINDS[key.kind].resource}")
        if key.kind == "ResourceSlice" and CONSUMABLE_CAPACITY in self._features.lacking:
            raise _Withheld(f"the cluster lacks {CONSUMABLE_CAPACITY}")
        wanted = from_stored(wanted, KINDS[key.kind], self._api.version(key.kind))
        if copy:
            wanted["metadata"]["resourceVersion"] = copy.version
        stored = await (client.update if copy else client.create)(resource, wanted)
        if self._copies.get(key) is copy:  # or the watch has shown a later version already
            self._copies[key] = _copy_of(stored)

    async def _create_class(self, key: Key) -> None:
        document = from_stored(_CLASSES[key], KINDS[key.kind], self._api.version(key.kind))
        try:
            await self._api.client.create(self._api.resources[key.kind], document)
        except AlreadyExists:
            return

    def _wanted(self, entry: Entry) -> Json | None:
        """Return an agent's object as the cluster should have it, or None if its node is absent."""
        view = entry.view
        name = (view.spec.node_name or "") if isinstance(view, ResourceSlice) else entry.key.name
        if (node := self._state.objects.get(Key("Node", "", name))) is None:
            return None
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.view.metadata.uid}
        metadata: Json = {"name": entry.key.name, "ownerReferences": [owner | {"controller": True}]}
        document = entry.document() | {"metadata": metadata}
        digest = blake2b(msgspec.json.encode(document, order="sorted"), digest_size=8)
        metadata["annotations"] = {DIGEST: digest.hexdigest()}
        return document


def _copy_of(document: Json) -> _Copy:
    metadata = document["metadata"]
    return _Copy(
        metadata["uid"],
        metadata["resourceVersion"],
        metadata.get("generation", 0),
        (metadata.get("annotations") or {}).get(DIGEST, ""),
        (document.get("spec") or {}).get("nodeName", ""),
    )
