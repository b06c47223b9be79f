"""The pure core of a cell in a cluster. The test plays the extender, and all that is behind it."""

import copy

import msgspec

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling.cluster_terms import IDENTITY
from moorage_scheduler_extender.trim import key_of, trim
from moorage_schemas.cluster import TERMS, Terms
from moorage_schemas.commands import Explain, Mirror, Offer, Unbind, Vanish
from moorage_schemas.meta import timestamp
from moorage_solver.pods.standing import claim_keys
from tests.support import objects
from tests.support.core import Core


class Mirrored(Core):
    """A cell in a cluster. Each pod has a claim of its own name, if it wants GPUs."""

    def __init__(self, nodes, gpus=1, **settings):
        """`nodes` gives each node's rack."""
        self.manifests = {}  # by kind and name, as the cluster has them
        super().__init__(mode="in-cluster", **settings)
        self.mirror(objects.device_class())
        for name, rack in nodes.items():
            self.mirror(objects.node(name, {"rack": rack}, cpu="8"), objects.gpus(name, gpus))

    def mirror(self, *manifests):
        for each in manifests:
            kind, meta = each["kind"], each["metadata"]
            meta["uid"] = f"{kind}-{meta['name']}"
            meta.setdefault("creationTimestamp", timestamp(self.time))
            self.manifests[kind, meta["name"]] = each
            body = msgspec.json.encode(trim(kind, copy.deepcopy(each), _version(each)))
            self.submit(Mirror(key_of(kind, each), msgspec.Raw(body)))

    def pod(self, name, gpus=1, gang=None, size=None, claims=(), labels=None, **more):
        more |= {"claims": [name] * bool(gpus) + list(claims), "schedulerName": "moorage"}
        self.mirror(*[objects.claim(name, gpus)] * bool(gpus))
        pod = objects.member(name, gang, size, **more) if gang else objects.pod(name, **more)
        if labels:
            pod["metadata"].setdefault("labels", {}).update(labels)
        self.mirror(pod)

    def gang(self, name, size, count=None, **more):
        names = [f"{name}-{index}" for index in range(count or size)]
        for each in names:
            self.pod(each, gang=name, size=size, **more)
        return names

    def runs(self, name, node, *devices, **more):
        """A pod that is bound already."""
        self.pod(name, len(devices), nodeName=node, **more)
        named = {"request": "gpu", "driver": objects.DRIVER, "pool": node}
        results = [named | {"device": f"gpu-{each}"} for each in devices]
        user = {"resource": "pods", "name": name, "uid": f"Pod-{name}"}
        status = {"allocation": {"devices": {"results": results}}, "reservedFor": [user]}
        if devices:
            self.mirror(self.manifests["ResourceClaim", name] | {"status": status})

    def confirm(self, name):
        """The cluster shows what the ledger owed it for this pod."""
        for key in claim_keys(self.view(name)):
            status = self.get(key.kind, key.name)["status"]
            self.mirror(self.manifests[key.kind, key.name] | {"status": status})
        self.manifests["Pod", name]["spec"]["nodeName"] = self.node_of(name)
        self.mirror(self.manifests["Pod", name])

    def view(self, name):
        return self.state.objects[self.key("Pod", name)].view

    def explained(self, name):
        reply = self.submit(Explain(self.key("Pod", name)))
        return msgspec.json.decode(reply.object)["explanation"]

    def terminate(self, name):
        self.manifests["Pod", name]["metadata"]["deletionTimestamp"] = timestamp(self.time)
        self.mirror(self.manifests["Pod", name])

    def vanish(self, name, kinds=("Pod", "ResourceClaim")):
        for kind in kinds:
            self.submit(Vanish(self.key(kind, name), f"{kind}-{name}"))

    def held(self):
        """The nodes that are closed, by the pod."""
        statuses = {pod["metadata"]["name"]: pod["status"] for pod in self.all("Pod")}
        return {n: s["nominatedNodeName"] for n, s in statuses.items() if "nominatedNodeName" in s}

    def notices(self):
        events = (event for record in self.records for event in record.events)
        return [(each.key.name, each.reason) for each in events if hasattr(each, "reason")]


class Led(Mirrored):
    """One in which the allocator leads."""

    def __init__(self, nodes, gpus=1, terms=None, **settings):
        super().__init__(nodes, gpus, **settings)
        self.lead(terms or Terms())

    def lead(self, terms):
        """With None, stop."""
        notes = {TERMS: msgspec.json.encode(terms).decode()} if terms else {}
        namespace = objects.manifest("Namespace", "kube-system", uid="cluster", annotations=notes)
        self.submit(Mirror(IDENTITY, msgspec.Raw(msgspec.json.encode(namespace))))

    def offer(self, name, *nodes, **more):
        """It is a veto if the pod has an assignment."""
        attempt = pending_writes.attempt(self.view(name))
        return self.submit(Offer(self.key("Pod", name), f"Pod-{name}", nodes, attempt, **more))

    def unbind(self, *names):
        for name in names:
            attempt = pending_writes.attempt(self.view(name))
            self.submit(Unbind(self.key("Pod", name), f"Pod-{name}", attempt, "it failed"))

    def marked(self, mark, kind="Pod"):
        entries = (entry for key, entry in self.state.objects.items() if key.kind == kind)
        return sorted(entry.key.name for entry in entries if pending_writes.has(entry.view, mark))

    def victims(self):
        return self.marked(pending_writes.EVICTION)

    def assigned(self):
        return {name: self.node_of(name) for name in self.marked(pending_writes.BINDING)}

    def holdings(self):
        return objects.held(self.all("ResourceClaim"))


def _version(manifest):
    return manifest["apiVersion"].rpartition("/")[2]
