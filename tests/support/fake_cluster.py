"""The extender's verbs on the pure core. The test plays kube-scheduler and kube-apiserver."""

import copy
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import anyio
import msgspec
from moorage_scheduler_extender.gangs import Gangs
from moorage_scheduler_extender.rooms import Rooms
from moorage_scheduler_extender.waiting import Waiting

from moorage_client import TooManyRequests
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.state.state import State, evolve
from moorage_scheduler_extender import wire
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.evictions import Evictions
from moorage_scheduler_extender.features import Features
from moorage_scheduler_extender.ledger import Condition
from moorage_scheduler_extender.recovery import Recovery
from moorage_scheduler_extender.trim import key_of, trim
from moorage_scheduler_extender.verbs import Verbs
from moorage_schemas.commands import Mirror, Vanish
from moorage_schemas.events import Record
from moorage_schemas.meta import timestamp
from tests.support import objects
from tests.support.core import Core


class Mirrored(Core):
    """A cell in a cluster. Each pod has a claim of its own name, if it wants GPUs."""

    def __init__(self, nodes, gpus=1, **settings):
        """`nodes` gives each node's rack."""
        self.listeners = []
        self.manifests = {}  # by kind and name, as the cluster has them
        super().__init__(mode="in-cluster", **settings)
        self.mirror(objects.device_class())
        for name, rack in nodes.items():
            self.mirror(objects.node(name, {"rack": rack}, cpu="8"), objects.gpus(name, gpus))

    def submit(self, action, **options):
        outcome = super().submit(action, **options)
        for listener in self.listeners if isinstance(outcome, Record) else ():
            listener(outcome)
        return outcome

    def mirror(self, *manifests):
        for each in manifests:
            kind, meta = each["kind"], each["metadata"]
            meta["uid"] = f"{kind}-{meta['name']}"
            meta.setdefault("creationTimestamp", timestamp(self.time))
            self.manifests[kind, meta["name"]] = each
            body = msgspec.json.encode(trim(kind, copy.deepcopy(each), _version(each)))
            self.submit(Mirror(key_of(kind, each), msgspec.Raw(body)))

    def pod(self, name, gpus=1, gang=None, size=None, claims=(), **more):
        more |= {"claims": [name] * bool(gpus) + list(claims), "schedulerName": "moorage"}
        self.mirror(*[objects.claim(name, gpus)] * bool(gpus))
        self.mirror(objects.member(name, gang, size, **more) if gang else objects.pod(name, **more))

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
        for key in pending_writes.reserved(self.state, f"Pod-{name}"):
            status = self.get(key.kind, key.name)["status"]
            self.mirror(self.manifests[key.kind, key.name] | {"status": status})
        self.manifests["Pod", name]["spec"]["nodeName"] = self.node_of(name)
        self.mirror(self.manifests["Pod", name])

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


class FakeCluster:
    def __init__(self, core):
        self.core = core
        self.touched = Counter()
        self.evicted = []
        self.protected = set()  # pods whose budget allows no eviction
        self.budget = float("inf")  # evictions that are allowed in all
        self.answers = {}  # to the bind calls that have ended: "" or an error
        self.bound = {}
        self._looks = 0

    @asynccontextmanager
    async def open(self):
        """Each time is a new extender."""
        core, pulse = self.core, Condition()
        self.state = State()  # its own, since its holds are in there
        for record in core.records:
            evolve(self.state, record)
        core.listeners[:] = [partial(evolve, self.state), lambda record: pulse.beat()]

        async def submit(action):
            await anyio.lowlevel.checkpoint()
            core.submit(action)

        ledger = SimpleNamespace(
            state=self.state, listeners=core.listeners, until=pulse.until, submit=submit
        )
        client = SimpleNamespace(create=self._evict)
        api = SimpleNamespace(touch=self._touch, client=client, resources={"Pod": None})
        mirror = SimpleNamespace(problem="")
        writes = SimpleNamespace(reserve=_done, await_conditions=_done, bind=self._post)
        async with anyio.create_task_group() as self._tasks:
            chooser = Chooser(self.state, Features(api))
            waiting = Waiting(api, ledger, chooser, self._tasks)
            rooms = Rooms(ledger, Evictions(api), waiting, self._problem)
            gangs = Gangs(ledger, chooser, waiting, rooms, self._tasks)
            parts = chooser, waiting, rooms, gangs, writes, Recovery(ledger, mirror, writes)
            self.verbs = Verbs(api, ledger, mirror, *parts, ["moorage"])
            for part in (waiting, rooms, gangs):
                self._tasks.start_soon(part.run)
            await _give_way()
            self.touched.clear()
            yield self
            self._tasks.cancel_scope.cancel()

    async def filter(self, name, nodes=None):
        """The node, or the refusal."""
        names = msgspec.json.encode(nodes or sorted(self.core.state.fleet.nodes))
        answer = await self.verbs.filter(wire.Offer(self._live(name), msgspec.Raw(names)))
        return [*answer.node_names, *answer.failed_and_unresolvable_nodes.values()][0]

    async def schedule(self, *names, nodes=None):
        """As kube-scheduler does: it does not wait for a bind. Gives the answers to filter."""
        answers = []
        for name in names:
            answers.append(answer := await self.filter(name, nodes))
            if not answer.startswith("refusal"):
                self.answers.pop(name, None)
                self._tasks.start_soon(self._bind, name, answer)
            await _give_way()
        return answers

    async def preempt(self, name, **victims):
        offered = {
            node: wire.Victims([wire.Victim(f"Pod-{each}") for each in names])
            for node, names in victims.items()
        }
        answer = await self.verbs.preempt(wire.PreemptCall(self._live(name), offered))
        kept = answer.node_name_to_meta_victims.items()
        return {node: [each.uid.removeprefix("Pod-") for each in v.pods] for node, v in kept}

    async def until(self, condition):
        with anyio.fail_after(20):
            while not condition():  # noqa: ASYNC110 - of any part of the extender
                await anyio.sleep(0.005)

    async def looks(self):
        """Until the extender has been through its wishes and holds several times."""
        for _ in range(3):
            before = self._looks
            await self.until(lambda before=before: self._looks > before)

    def _problem(self):
        self._looks += 1
        return ""

    def _live(self, name):
        return copy.deepcopy(self.core.manifests["Pod", name])

    async def _bind(self, name, node):
        try:
            await self.verbs.bind(wire.BindCall(name, "default", node, f"Pod-{name}"))
            self.answers[name] = ""
        except wire.Unanswerable as error:
            self.answers[name] = str(error)

    async def _post(self, pod, node, version):
        self.bound[pod.metadata.name] = node
        self.core.confirm(pod.metadata.name)

    async def _touch(self, pod, mark):
        self.touched[pod["metadata"]["name"]] += 1

    async def _evict(self, resource, body, subresource, dry_run):
        name = body["metadata"]["name"]
        if name in self.protected or len(self.evicted) >= self.budget:
            raise TooManyRequests({"code": 429, "message": "its budget forbids it"})
        if not dry_run:
            self.evicted.append(name)
            self.core.terminate(name)


async def _give_way():
    """To tasks that have just been started."""
    for _ in range(10):
        await anyio.lowlevel.checkpoint()


async def _done(*_):
    pass


def _version(manifest):
    return manifest["apiVersion"].rpartition("/")[2]
