"""A standalone cell whose users also have gangs, priorities and a quota."""

from tests.simulation.standalone import NODES, REQUESTS, Standalone
from tests.simulation.workload_checker import GPUS, WorkloadChecker
from tests.simulation.world import move
from tests.support import objects

RACK = "example.com/rack"
RACKS = dict(zip(NODES, "aab", strict=True))
PRIORITIES = {"low": -1, "high": 5, "top": 9}


class Workloads(Standalone):
    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.checker, self._arriving = WorkloadChecker(), []
        for name, value in PRIORITIES.items():
            priority = objects.manifest("PriorityClass", name) | {"value": value}
            self.core.create(priority | {"apiVersion": "scheduling.k8s.io/v1"})
        for name in NODES:
            self.core.load(self.node(name, cpu="8"))
            self.core.load(objects.gpus(name, 4))

    def node(self, name, **fields):
        return objects.node(name, {RACK: RACKS[name]}, **fields)

    def urgency(self):
        name = self.random.choice([None, None, *PRIORITIES])
        never = {"preemptionPolicy": "Never"} if self.random.random() < 0.2 else {}
        return {"priorityClassName": name} if name else never | {"priority": len(never)}

    def new_pod(self, **spec):
        pod = super().new_pod(**self.urgency(), **spec)
        if self.random.random() < 0.15:
            pod["metadata"]["finalizers"] = ["example.com/running"]
        return pod

    @move(10)
    def a_gang_is_launched(self):
        name, size, spec = self.name("gang"), self.random.randint(2, 3), self.urgency()
        templates = self.random.choices([None, "one", *REQUESTS], k=2)
        wish = self.random.choice([{}, {"require": RACK}, {"prefer": RACK}])
        if is_group := self.random.random() < 0.4:
            shared = [{"name": "own", "resourceClaimTemplateName": "one"}]
            self.core.create(objects.pod_group(name, size, resourceClaims=shared))
        for index in range(size + self.random.randint(0, 1)):
            pod, template = f"{name}-{index}", templates[index == 0]
            self._arriving.append(
                objects.pod(pod, template, schedulingGroup={"podGroupName": name}, **spec)
                if is_group
                else objects.member(pod, name, size, template, **wish, **spec)
            )

    @move(35)
    def a_member_arrives(self):
        if self._arriving:
            self.core.create(self._arriving.pop(self.random.randrange(min(4, len(self._arriving)))))

    @move(40)
    def a_pod_ends(self):
        if pod := self.some("Pod", lambda each: "deletionTimestamp" in each["metadata"]):
            self.core.update(pod | {"metadata": pod["metadata"] | {"finalizers": []}})
        else:
            self.a_pod_is_deleted()

    @move(1)
    def a_group_goes(self):
        if group := self.some("PodGroup"):
            self.core.delete("PodGroup", group["metadata"]["name"])

    @move(3)
    def the_quota_changes(self):
        gold = {"name": "cache", "classes": [{"name": "gold", "capacity": 1}]}
        spec = {"hard": {GPUS: str(self.random.randint(4, 12))}, "qosResources": {"pod": [gold]}}
        if self.core.get("ResourceQuota", "team") and self.random.random() < 0.5:
            self.core.delete("ResourceQuota", "team")
        else:
            quota = objects.manifest("ResourceQuota", "team", spec=spec)
            self.core.load(quota | {"apiVersion": "v1"})
