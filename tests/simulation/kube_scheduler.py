"""kube-scheduler as the extender meets it, with one rule that the core knows and one it does not.

A pod with a host port may share its node with no other such pod. A pod with a volume may use only
the rack that the volume is named after.
"""

import copy
from contextlib import suppress

import anyio
import msgspec

from moorage_client import Deleted, NotFound
from moorage_scheduler_extender import wire
from moorage_scheduler_extender.pulse import Pulse

NO_NODE = "no node reaches its volume or has its port"


def has_port(pod):
    return "ports" in pod["spec"]["containers"][0]


def reaches_its_volume(pod, node):
    racks = (each["name"] for each in pod["spec"].get("volumes", ()))
    return all(rack == node["metadata"]["labels"]["rack"] for rack in racks)


class KubeScheduler:
    def __init__(self, server, random, call):
        """`call` takes a verb and its question to the extender."""
        self._server, self._random, self._call = server, random, call
        self._active = dict.fromkeys(server.objects["Pod"])
        self._refused = {}  # the names of pods, with whether the extender refused them
        self._assumed = {}  # nodes, by the pod's name
        self._events = 0
        self._news = Pulse()
        server.listeners.append(self._heard)

    async def run(self):
        async with anyio.create_task_group() as self._tasks:
            while True:
                await self._news.until(lambda: self._active)
                del self._active[name := next(iter(self._active))]
                pod = copy.deepcopy(self._server.objects["Pod"].get(name))
                if pod and name not in self._assumed and _waits(pod):
                    await self._schedule(name, pod)

    def _heard(self, kind, event):
        """Only a pod that the extender has refused is woken by anything at all."""
        name, self._events = event.object["metadata"]["name"], self._events + 1
        if kind == "Pod" and name not in self._refused:
            self._wake(name)
        self._wake_refused(is_all=kind == "Pod" and isinstance(event, Deleted))

    def _wake_refused(self, is_all):
        for name in [each for each, by_extender in self._refused.items() if by_extender or is_all]:
            self._wake(name)

    def _wake(self, name):
        self._refused.pop(name, None)
        self._active[name] = None
        self._news.beat()

    def _allowed(self, pod):
        pods = self._server.objects["Pod"].items()
        nodes = (p["spec"].get("nodeName") or self._assumed.get(n) for n, p in pods if has_port(p))
        taken = set(nodes) if has_port(pod) else ()
        nodes = self._server.objects["Node"].items()
        return [name for name, node in nodes if name not in taken and reaches_its_volume(pod, node)]

    async def _schedule(self, name, pod):
        events, allowed = self._events, self._allowed(pod)
        nominated = [each for each in allowed if each == pod["status"].get("nominatedNodeName")]
        answer = wire.Filtered([], {"": NO_NODE})
        try:
            for nodes in filter(None, (nominated, allowed)):
                names = msgspec.Raw(msgspec.json.encode(nodes))
                if (answer := await self._call("filter", wire.Offer(pod, names))).node_names:
                    self._assumed[name] = node = self._random.choice(answer.node_names)
                    self._tasks.start_soon(self._bind, name, node)
                    return
        except wire.Unanswerable as error:
            self._tasks.start_soon(self._back_off, name, error)
            return
        has_missed_news = self._events > events
        [message] = (answer.failed_and_unresolvable_nodes | answer.failed_nodes).values()
        self._refused[name] = False
        self._mark(name, "Unschedulable", message)
        self._refused[name] = bool(allowed)
        if has_missed_news:
            self._wake(name)

    async def _bind(self, name, node):
        pod = self._server.objects["Pod"].get(name)
        namespace = pod["metadata"]["namespace"] if pod else "default"
        try:
            await self._call("bind", wire.BindCall(name, namespace, node, f"Pod-{name}"))
        except wire.Unanswerable as error:
            del self._assumed[name]
            self._wake_refused(is_all=True)
            await self._back_off(name, error)

    async def _back_off(self, name, error):
        self._assumed[name] = None
        self._mark(name, "SchedulerError", str(error))
        await anyio.sleep(1)
        del self._assumed[name]
        self._wake(name)

    def _mark(self, name, reason, message):
        told = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        with suppress(NotFound):
            status = {"conditions": [told], "nominatedNodeName": None}
            self._server.edit("Pod", name, {"status": status})


def _waits(pod):
    is_over = "nodeName" in pod["spec"] or "deletionTimestamp" in pod["metadata"]
    return not (is_over or pod["spec"].get("schedulingGates"))
