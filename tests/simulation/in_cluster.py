"""An extender at work on an in-cluster cell, with a mirror that may lag."""

import msgspec

from moorage_ledger.cluster import binds, owed
from moorage_scheduler_extender.trim import key_of, trim
from moorage_schemas._commands import Bind, Mirror, NoteWaiting, Unbind, Vanish
from moorage_solver.placement import Placement
from tests import objects
from tests.simulation.world import World, move


class InCluster(World):
    def __init__(self, seed):
        super().__init__(seed, mode="in-cluster")
        self.mirror(objects.device_class())
        for name in ("node-1", "node-2"):
            self.mirror(objects.node(name, cpu="64"))
            self.mirror(objects.gpus(name, 4))

    def mirror(self, manifest):
        meta = manifest["metadata"]
        meta["uid"] = f"{manifest['kind']}-{meta['name']}"
        body = msgspec.json.encode(trim(manifest["kind"], manifest))
        self.core.submit(Mirror(key_of(manifest["kind"], manifest), msgspec.Raw(body)))

    def pod(self, fits):
        """A random pod's entry, or None."""
        found = [
            e for e in self.core.state.objects.values() if e.key.kind == "Pod" and fits(e.view)
        ]
        return self.random.choice(found) if found else None

    @move(20)
    def a_pod_arrives(self):
        name = self.name("pod")
        self.mirror(objects.claim(name, self.random.randint(1, 3)))
        self.mirror(objects.pod(name, claims=[name], schedulerName="moorage"))

    @move(25)
    def the_scheduler_calls(self):
        if not (entry := self.pod(lambda pod: pod.waiting)):
            return
        state, uid = self.core.state, entry.view.metadata.uid
        claims = binds.gather(state, entry.view)
        outcome = (
            state.placer.place(entry.view, list(claims.values()))
            if isinstance(claims, dict)
            else claims
        )
        if isinstance(outcome, Placement):
            allocations = dict(zip([entry.key.name], outcome.allocations, strict=False))
            self.core.submit(Bind(entry.key, uid, outcome.node, allocations))
        else:
            self.core.submit(NoteWaiting(entry.key, uid, outcome.cause, outcome.explanation))

    @move(15)
    def a_write_back_ends(self):
        if not (entry := self.pod(owed.attempt)):
            return
        name = entry.key.name
        if self.random.random() < 0.3:
            uid = entry.view.metadata.uid
            self.core.submit(Unbind(entry.key, uid, owed.attempt(entry.view), "the write failed"))
            return
        self.mirror(
            objects.claim(name)
            | {key: self.core.get("ResourceClaim", name)[key] for key in ("spec", "status")}
        )
        self.mirror(
            objects.pod(
                name, claims=[name], schedulerName="moorage", nodeName=entry.view.spec.node_name
            )
        )

    @move(15)
    def a_pod_and_its_claim_go(self):
        if entry := self.pod(lambda pod: not owed.attempt(pod)):
            for kind in ("Pod", "ResourceClaim"):
                self.core.submit(
                    Vanish(self.core.key(kind, entry.key.name), f"{kind}-{entry.key.name}")
                )
