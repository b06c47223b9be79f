"""An extender at work on an in-cluster cell, with a mirror that may lag."""

import msgspec

from moorage_ledger.cluster import binds, gang_binds, reservations, victims
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import preemption
from moorage_scheduler_extender.trim import key_of, trim
from moorage_schemas.causes import summary
from moorage_schemas.commands import (
    Bind,
    BindGang,
    Drain,
    Mirror,
    NoteWaiting,
    Preempt,
    ReleaseRoom,
    Seat,
    Unbind,
    Vanish,
)
from moorage_schemas.meta import timestamp
from moorage_solver.gangs.gang import Gang
from moorage_solver.pods.placement import Placement
from moorage_solver.pods.standing import gang_of, nominee_of, reserved_node
from tests.simulation.workload_checker import WorkloadChecker
from tests.simulation.world import World, move
from tests.support import objects


class ClusterChecker(WorkloadChecker):
    """Here an eviction is recorded first, and its victim leaves afterwards."""

    def _preempted_fairly(self, notices, events):
        pods = self.objects["Pod"]
        victims = {key: pods.pop(key) for key in (tuple(each["key"][1:]) for each in notices)}
        super()._preempted_fairly(notices, events)
        pods |= victims


class InCluster(World):
    def __init__(self, seed):
        super().__init__(seed, mode="in-cluster", gang_patience=10)
        self.checker = ClusterChecker()
        self._manifests = {}  # of pods, by name
        self.mirror(objects.device_class())
        for name, rack in (("node-1", "a"), ("node-2", "a"), ("node-3", "b")):
            self.mirror(objects.node(name, {"rack": rack}, cpu="64"))
            self.mirror(objects.gpus(name, 4))

    def mirror(self, manifest):
        meta = manifest["metadata"]
        meta["uid"] = f"{manifest['kind']}-{meta['name']}"
        meta.setdefault("creationTimestamp", timestamp(self.core.time))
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
        self.arrives(objects.pod, priority=self.random.randint(0, 2))

    @move(5)
    def a_gang_arrives(self):
        gang, size = self.name("gang"), self.random.randint(2, 3)
        terms = {
            "require": self.random.choice(["rack", None]),
            "priority": self.random.randint(0, 3),
        }
        for _ in range(size):
            self.arrives(objects.member, gang, size, **terms)

    def arrives(self, make, *more, **spec):
        name = self.name("pod")
        self._manifests[name] = make(name, *more, claims=[name], schedulerName="moorage", **spec)
        self.mirror(objects.claim(name, self.random.randint(1, 3)))
        self.mirror(self._manifests[name])
        return self.core.state.objects[self.core.key("Pod", name)]

    def waiting(self, fits):
        """A random pod or gang that waits, and its members if they are enough."""
        entry = self.pod(lambda pod: pod.waiting and fits(pod))
        gang = entry and gang_binds.ready_members(self.core.state, nominee_of(entry.view))
        return (nominee_of(entry.view), gang) if isinstance(gang, Gang) else (None, None)

    @move(15)
    def the_scheduler_calls_for_a_gang(self):
        holder, gang = self.waiting(gang_of)
        if gang and (seating := gang.place()):
            members = (
                Bind(key, f"Pod-{key.name}", seat.node, {key.name: seat.allocations[0]})
                for key, seat in seating.placements.items()
            )
            self.core.submit(BindGang(holder, tuple(members)))

    @move(5)
    def a_gang_is_overtaken(self):
        holder, gang = self.waiting(gang_of)
        self.core.wait(20)
        for _ in range(6):
            if not (gang and gang.place()):
                break
            self.ask_about(self.arrives(objects.pod))
            gang = gang_binds.ready_members(self.core.state, holder)
        if gang and (
            seats := preemption.reserve_nodes(
                self.core.state, holder, gang, self.core.time
            ).placements
        ):
            self.core.submit(Drain(holder, _seats(seats)))

    @move(10)
    def room_is_made(self):
        holder, gang = self.waiting(lambda pod: not reserved_node(pod))
        if not (
            gang and (found := victims.for_devices(self.core.state, holder, gang, self.core.time))
        ):
            return
        uids = tuple(pod.metadata.uid for unit in found.victims for pod in unit.pods.values())
        self.core.submit(Preempt(holder, _seats(found.placements), uids))
        state = self.core.state
        pods = state.fleet.placed_pods.pods
        doomed = sorted(key.name for key in pods if reservations.is_victim(state, key, holder))
        spared = doomed[-1:] * (self.random.random() < 0.3)
        for name in doomed[: len(doomed) - len(spared)]:
            self._manifests[name]["metadata"]["deletionTimestamp"] = timestamp(self.core.time)
            self.mirror(self._manifests[name])
        if spared:
            self.core.submit(ReleaseRoom(holder, "An eviction failed.", (f"Pod-{spared[0]}",)))

    @move(3)
    def a_hold_ends(self):
        if entry := self.pod(reserved_node):
            self.core.submit(ReleaseRoom(nominee_of(entry.view), "It took too long."))

    @move(25)
    def the_scheduler_calls(self):
        if entry := self.pod(lambda pod: pod.waiting and not gang_of(pod)):
            self.ask_about(entry)

    def ask_about(self, entry):
        state, uid = self.core.state, entry.view.metadata.uid
        claims = binds.resolve_claims(state, entry.view)
        outcome = (
            state.placer.place(entry.view, list(claims.values()))
            if isinstance(claims, dict)
            else claims
        )
        if isinstance(outcome, Placement):
            allocations = dict(zip([entry.key.name], outcome.allocations, strict=False))
            self.core.submit(Bind(entry.key, uid, outcome.node, allocations))
        else:
            self.core.submit(
                NoteWaiting(entry.key, uid, summary(outcome.cause), outcome.explanation)
            )

    @move(30)
    def a_write_back_ends(self):
        if not (entry := self.pod(pending_writes.attempt)):
            return
        name = entry.key.name
        if self.random.random() < 0.3:
            uid = entry.view.metadata.uid
            self.core.submit(
                Unbind(entry.key, uid, pending_writes.attempt(entry.view), "the write failed")
            )
            return
        self.mirror(
            objects.claim(name)
            | {key: self.core.get("ResourceClaim", name)[key] for key in ("spec", "status")}
        )
        self._manifests[name]["spec"]["nodeName"] = entry.view.spec.node_name
        self.mirror(self._manifests[name])

    @move(25)
    def a_pod_and_its_claim_go(self):
        if entry := self.pod(lambda pod: not pending_writes.attempt(pod)):
            for kind in ("Pod", "ResourceClaim"):
                self.core.submit(
                    Vanish(self.core.key(kind, entry.key.name), f"{kind}-{entry.key.name}")
                )


def _seats(seats):
    return tuple(Seat(key, f"Pod-{key.name}", seat.node) for key, seat in seats.items())
