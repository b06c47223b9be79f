"""The real extender and the real core, beside a simulated cluster, on a clock that jumps.

Writes fail, watches lag, nominations are lost, and the extender is killed at any moment.
"""

from contextlib import suppress
from unittest import mock

import anyio

from moorage_client import ApiError, Changed
from moorage_ledger.state.state import State, evolve
from moorage_scheduler_extender import claim_protobuf, mirror, wire
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.pulse import Pulse
from moorage_scheduler_extender.service import Extender
from moorage_schemas.cluster import GATE
from moorage_schemas.meta import timestamp
from tests.simulation.api_server import ApiServer
from tests.simulation.checker import consumers, results
from tests.simulation.kube_scheduler import KubeScheduler, reaches_its_volume
from tests.simulation.workload_checker import WorkloadChecker, gang, held_node, is_leaving
from tests.simulation.world import World, move
from tests.support import objects, virtual_time

RACKS = {"node-1": "a", "node-2": "a", "node-3": "b"}
NOWHERE = "c"
GPU = "example.com/gpu"


class Following(Ledger):
    """The extender's copy of the state, which lags behind the core's."""

    state = None

    def __init__(self, world):
        self.state, self.listeners = State(), []
        self._world, self._read = world, 0
        self._pulse = Pulse()
        self.until = self._pulse.until
        self._sending = anyio.Lock()  # commands keep their order

    async def run(self):
        while True:
            await self._world.decisions.until(lambda: len(self._world.core.records) > self._read)
            await self._world.server.pause()
            self.catch_up()

    def catch_up(self):
        records = self._world.core.records
        for record in records[self._read :]:
            evolve(self.state, record)
            for listener in self.listeners:
                listener(record)
        self._read = len(records)
        self._pulse.beat()

    async def submit(self, action, stream="commands"):
        async with self._sending:
            await anyio.sleep(0.001)
            try:
                self._world.core.submit(action)
            finally:
                self._world.decisions.beat()
            seq = self._world.core.state.seq
        await self.until(lambda: self.state.seq >= seq)


class InCluster(World):
    def __init__(self, seed):
        super().__init__(seed, mode="in-cluster", gang_patience=10)
        self.checker = ClusterChecker(self)
        self.server = ApiServer(self.random, lambda: timestamp(self.core.time))
        self.server.put(objects.manifest("Namespace", "kube-system"))
        self.server.put(objects.device_class(extendedResourceName=GPU))
        for name, rack in RACKS.items():
            self.server.put(objects.node(name, {"rack": rack}, cpu="64"))
            self.server.put(objects.gpus(name, 4))

    def run(self, steps):
        async def play():
            for _ in range(steps):
                await anyio.sleep(self.random.choice([0.005, 0.05, 0.3, 2]))
                World.run(self, 1)
                self.decisions.beat()

        return self._beside(play)

    def drain(self):
        """With no more faults, every pod that can run does so, and then nothing is held."""

        async def play():
            self.server.failing, self.server.protected = 0, set()
            for _ in range(1000):
                await anyio.sleep(5)
                for name, pod in self._pods(lambda pod: "nodeName" in pod["spec"]).items():
                    if self._has_run(pod):
                        self.server.terminate(name)
                if not self._pods(self._can_run) and self._is_idle():
                    return
            stuck = {name: self.core.why(name) for name in self._pods(self._can_run)}
            raise AssertionError(f"these never ran, or something is held: {stuck}")

        return self._beside(play)

    def _has_run(self, pod):
        members = self._members(pod)
        return not self._can_run(pod) or all("nodeName" in each["spec"] for each in members)

    def _members(self, pod):
        fellows = self._pods(lambda other: gang(other) == gang(pod)) if gang(pod) else {"": pod}
        return list(fellows.values())

    def _can_run(self, pod):
        size = int(pod["metadata"].get("annotations", {}).get("moorage.dev/gang-size", 1))
        members = self._members(pod)
        names = {volume["name"] for each in members for volume in each["spec"].get("volumes", ())}
        return len(members) >= size and NOWHERE not in names

    def _is_idle(self):
        held = [claim for claim in self.core.all("ResourceClaim") if results(claim)]
        held += filter(results, self.server.objects["ResourceClaim"].values())
        names = {
            pod["metadata"]["name"] for pod in self.core.all("Pod") if "nodeName" not in pod["spec"]
        }
        return not held and names == self.server.objects["Pod"].keys()

    def _beside(self, play):
        async def main():
            self.decisions, self.server.changes = Pulse(), Pulse()
            self.server.listeners[:] = [self._check_cluster]
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_extender_running)
                tasks.start_soon(self._tick)
                tasks.start_soon(KubeScheduler(self.server, self.random, self._call).run)
                await play()
                tasks.cancel_scope.cancel()

        async def update(client, resource, claim, subresource):
            return await client.update(resource, claim)

        self._extender = None

        def unreadable(key, error):
            raise AssertionError(f"{key} is not mirrored: {error}")

        with (
            mock.patch.object(claim_protobuf, "update", update),
            mock.patch.object(mirror, "_report", unreadable),
        ):
            virtual_time.run(main)
        self.check()
        return self

    async def _tick(self):
        while True:
            await anyio.sleep(0.5)
            self.core.time += 500
            self.core.wait(0)
            self.decisions.beat()
            self.server.collect()

    async def _keep_extender_running(self):
        while True:
            extender = Extender(None, self.server, ["moorage"])
            extender._ledger = Following(self)
            extender._ledger.catch_up()
            async with anyio.create_task_group() as self._life:
                self._extender = extender
                self._life.start_soon(extender._ledger.run)
                with suppress(ApiError):  # as when it exits, and is started again
                    await extender._take_charge()
                self._life.cancel_scope.cancel()
            self._extender = None
            await anyio.sleep(1)

    async def _call(self, verb, question):
        """A call dies with the extender that has it."""
        extender, ended, outcome = self._extender, anyio.Event(), [wire.NotReady("it is down")]

        async def answer():
            try:
                outcome[0] = await getattr(extender._verbs, verb)(question)
            except wire.Unanswerable as error:
                outcome[0] = error
            finally:
                ended.set()

        if extender and extender._verbs and not self._life.cancel_scope.cancel_called:
            self._life.start_soon(answer)
            await ended.wait()
        await anyio.sleep(0.002)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def _check_cluster(self, kind, event):
        claims = self.server.objects["ResourceClaim"].values()
        held = objects.held(claims)
        assert len(held) == len(set(held)), f"a device is held twice: {held}"
        pod = event.object
        if kind == "Pod" and isinstance(event, Changed) and (node := pod["spec"].get("nodeName")):
            uid = pod["metadata"]["uid"]
            own = [c for c in claims if uid in consumers(c)]
            wanted = [node] * int(pod["metadata"]["labels"]["gpus"])
            assert [pool for pool, _ in objects.held(own)] == wanted, f"{uid} lacks its devices"

    def _pods(self, fits):
        pods = self.server.objects["Pod"].items()
        return {name: pod for name, pod in pods if not is_leaving(pod) and fits(pod)}

    def _some_pod(self, fits=lambda pod: True):
        names = list(self._pods(fits))
        return self.random.choice(names) if names else None

    def _arrives(self, make, *more, gpus, kind, **spec):
        name = self.name("pod")
        if kind == "extended":
            spec["requests"] = {GPU: str(gpus)}
        elif gpus:
            spec["claims"] = [name]
        if self.random.random() < 0.3:
            spec["schedulingGates"] = [{"name": GATE}]
        if kind in ("a", "b", NOWHERE):
            spec["volumes"] = [{"name": kind, "persistentVolumeClaim": {}}]
        elif kind == "choosy":
            spec["topologySpreadConstraints"] = [{"whenUnsatisfiable": "ScheduleAnyway"}]
        pod = make(name, *more, schedulerName="moorage", **spec)
        pod["metadata"].setdefault("labels", {})["gpus"] = str(gpus)
        if kind == "port":
            pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
        self.server.put(pod)
        if "claims" in spec:
            self.server.put(objects.claim(name, gpus))

    @move(20)
    def a_pod_arrives(self):
        kind = self.random.choice(["", "", "a", "b", NOWHERE, "port", "choosy", "extended"])
        gpus = self.random.randint(kind == "extended", 3)
        self._arrives(objects.pod, gpus=gpus, kind=kind, priority=self.random.randint(0, 2))

    @move(6)
    def a_gang_arrives(self):
        name, priority = self.name("gang"), self.random.randint(0, 3)
        kinds = self.random.choice([["", "", ""], ["port", "port"], ["", "a"], ["", NOWHERE]])
        terms = {"require": self.random.choice(["rack", None]), "priority": priority}
        for kind in kinds:
            gpus = self.random.randint(1, 2)
            self._arrives(objects.member, name, len(kinds), gpus=gpus, kind=kind, **terms)

    @move(25)
    def a_pod_ends(self):
        if name := self._some_pod(lambda pod: "nodeName" in pod["spec"]):
            for member in self._members(self.server.objects["Pod"][name]):
                self.server.terminate(member["metadata"]["name"])

    @move(8)
    def any_pod_is_deleted_at_once(self):
        self.server.remove("Pod", self._some_pod())

    @move(5)
    def a_nomination_is_lost(self):
        if name := self._some_pod(lambda pod: "nominatedNodeName" in pod["status"]):
            self.server.edit("Pod", name, {"status": {"nominatedNodeName": None}})

    @move(6)
    def a_budget_protects_a_pod(self):
        self.server.protected.add(self._some_pod(lambda pod: "nodeName" in pod["spec"]))

    @move(2)
    def the_extender_is_killed(self):
        self._life.cancel_scope.cancel()

    @move(1)
    def time_passes(self):
        self.core.wait(20)


class ClusterChecker(WorkloadChecker):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def _preempted_fairly(self, notices, events):
        """Nobody is evicted from a node that the preemptor's volume is not on."""
        super()._preempted_fairly(notices, events)
        for holder in filter(held_node, (e["object"] for e in events if e["key"][0] == "Pod")):
            if pod := self._world.server.objects["Pod"].get(holder["metadata"]["name"]):
                node = self._world.server.objects["Node"][held_node(holder)]
                assert reaches_its_volume(pod, node), "pods are evicted for nothing"
