"""As much of kube-apiserver and its controllers as the extender uses. It is slow, and it fails."""

import copy
import json
from collections import defaultdict

import anyio

from moorage_client import (
    AlreadyExists,
    ApiError,
    Changed,
    Conflict,
    Deleted,
    Listed,
    NotFound,
    TooManyRequests,
)
from moorage_scheduler_extender.pulse import Pulse
from moorage_schemas.kinds import KINDS

_KINDS = {kind.plural: name for name, kind in KINDS.items()}
_SERVED = ("Namespace", "Node", "DeviceClass", "ResourceSlice", "ResourceClaim", "Pod")


class ApiServer:
    """The methods that are `async` are those of the client. All objects are in one namespace."""

    server = "the simulation"

    def __init__(self, random, now):
        self.objects = defaultdict(dict)  # by kind and name
        self.failing = 0.03  # the share of writes that fail, before or after they take effect
        self.protected = set()  # the names of pods that may not be evicted
        self.evicted = []
        self.listeners = []  # each is given a kind, and the new version or None
        self.changes = Pulse()
        self._random, self._now = random, now
        self._version = 0
        self._history = defaultdict(list)  # of watch events, by kind

    def put(self, document):
        document = json.loads(json.dumps(document))  # as it travels, on which tuples become lists
        kind, metadata = document["kind"], document["metadata"]
        self._version += 1
        metadata["resourceVersion"] = str(self._version)
        metadata.setdefault("uid", f"{kind}-{metadata['name']}")
        metadata.setdefault("creationTimestamp", self._now())
        if kind in ("Pod", "ResourceClaim"):
            document.setdefault("status", {})
        self.objects[kind][metadata["name"]] = document
        self._tell(kind, Changed(copy.deepcopy(document)))
        return copy.deepcopy(document)

    def remove(self, kind, name):
        if document := self.objects[kind].pop(name, None):
            self._version += 1
            document["metadata"]["resourceVersion"] = str(self._version)
            self._tell(kind, Deleted(document))

    def edit(self, kind, name, patch):
        document = self._found(kind, name)
        for field in ("uid", "resourceVersion"):
            known = document["metadata"][field]
            if patch.get("metadata", {}).get(field, known) != known:
                raise Conflict({"code": 409, "message": "the object has been modified"})
        edited = _merged(copy.deepcopy(document), patch)
        return self.put(edited) if edited != document else edited

    async def serves(self, resource):
        return _KINDS.get(resource.plural) in _SERVED

    async def list(self, resource, **_):
        return []  # of disruption budgets

    async def get(self, resource, name, **_):
        await self.pause()
        return copy.deepcopy(self._found(_KINDS[resource.plural], name))

    async def watch(self, resource):
        kind = _KINDS[resource.plural]
        listing, history = copy.deepcopy(self.objects[kind]), self._history[kind]
        seen, version = len(history), str(self._version)
        for document in listing.values():
            yield Changed(document)
        present = ((d["metadata"].get("namespace", ""), name) for name, d in listing.items())
        yield Listed(dict.fromkeys(present, ""), version)
        while True:
            await self.changes.until(lambda seen=seen: len(history) > seen)
            events, seen = history[seen:], len(history)
            await self.pause()
            for event in events:
                yield copy.deepcopy(event)

    async def patch(self, resource, name, patch, **_):
        return await self._write(lambda: self.edit(_KINDS[resource.plural], name, patch))

    async def update(self, resource, document, **_):
        def replace():
            kind, name = _KINDS[resource.plural], document["metadata"]["name"]
            based_on = {"resourceVersion": document["metadata"]["resourceVersion"]}
            self.edit(kind, name, {"metadata": based_on})
            return self.put(copy.deepcopy(document))

        return await self._write(replace)

    async def create(self, resource, body, subresource=None, dry_run=False):
        if subresource == "binding":
            return await self._write(lambda: self._bind(body))
        if subresource == "eviction":
            return await self._write(lambda: self._evict(body["metadata"]["name"], dry_run))
        if resource.plural == "resourceclaims":
            return await self._write(lambda: self._create_claim(body))
        return body  # an Event, or the dry run for a feature gate

    async def delete(self, resource, name, **_):
        await self._write(lambda: self.remove(_KINDS[resource.plural], name))

    async def pause(self):
        await anyio.sleep(self._random.choices([0.002, 0.02, 0.3], [20, 10, 1])[0])

    def terminate(self, name):
        self.edit("Pod", name, {"metadata": {"deletionTimestamp": self._now()}})

    def collect(self):
        """Do what kubelets and kube-controller-manager would for pods that have ended."""
        for name, pod in list(self.objects["Pod"].items()):
            if "deletionTimestamp" in pod["metadata"] and self._random.random() < 0.5:
                self.remove("Pod", name)
        for name, claim in list(self.objects["ResourceClaim"].items()):
            owners = [each["name"] for each in claim["metadata"].get("ownerReferences", ())]
            if (owners or [name])[0] not in self.objects["Pod"] and self._random.random() < 0.5:
                self.remove("ResourceClaim", name)

    async def _write(self, effect):
        await self.pause()
        failure = ApiError({"code": 500, "message": "etcd is busy"})
        if self._random.random() < self.failing:
            raise self._random.choice([failure, ApiError({"code": 403, "message": "denied"})])
        result = effect()
        await self.pause()
        if self._random.random() < self.failing:
            raise failure
        return result

    def _create_claim(self, body):
        if body["metadata"]["name"] in self.objects["ResourceClaim"]:
            raise AlreadyExists({"code": 409})
        return self.put(copy.deepcopy(body))

    def _bind(self, body):
        pod = self._found("Pod", name := body["metadata"]["name"])
        if "nodeName" in pod["spec"] or "deletionTimestamp" in pod["metadata"]:
            raise Conflict({"code": 409, "message": "it cannot be bound"})
        bound = {"spec": {"nodeName": body["target"]["name"]}, "status": {"conditions": None}}
        return self.edit("Pod", name, {"metadata": body["metadata"]} | bound)

    def _evict(self, name, dry_run):
        pod = self._found("Pod", name)
        if name in self.protected:
            raise TooManyRequests({"code": 429, "message": "its budget forbids it"})
        if not dry_run:
            assert "nodeName" in pod["spec"], f"{name} is evicted, and has no node"
            self.evicted.append(name)
            self.terminate(name)

    def _found(self, kind, name):
        if name not in self.objects[kind]:
            raise NotFound({"code": 404, "details": {"name": name}})
        return self.objects[kind][name]

    def _tell(self, kind, event):
        self._history[kind].append(event)
        self.changes.beat()
        for listener in self.listeners:
            listener(kind, event)


def _merged(document, patch):
    for name, value in patch.items():
        if value is None or name == "schedulingGates":  # the one gate is only ever lifted
            document.pop(name, None)
        elif isinstance(value, dict):
            document[name] = _merged(document.get(name, {}), value)
        else:
            document[name] = value
    return document
