"""Users, drivers and agents at work on a standalone cell."""

from moorage_schemas.commands import Explain, LeaseExpired, NodeHeard, NodeSilent, Observe
from moorage_schemas.core import LEASE_HOLDER, LEASE_SECONDS
from tests.simulation.world import World, move
from tests.support import agents, managed, objects
from tests.support.sysfs import Sysfs

NODES = ("node-1", "node-2", "node-3")
GPU = {"deviceClassName": "gpu"}
REQUESTS = {
    "one": [{"name": "a", "exactly": GPU}],
    "two": [{"name": "a", "exactly": GPU | {"count": 2}}],
    "all": [{"name": "a", "exactly": GPU | {"allocationMode": "All"}}],
    "share": [{"name": "a", "exactly": GPU | {"capacity": {"requests": {"memory": "3Gi"}}}}],
    "either": [
        {"name": "a", "firstAvailable": [GPU | {"name": "x", "count": 3}, GPU | {"name": "y"}]}
    ],
    "tolerant": [
        {
            "name": "a",
            "exactly": GPU
            | {
                "tolerations": [
                    {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
                ]
            },
        }
    ],
    "compute": [agents.ask(cpu=2, memory="1Gi")],
}


class Standalone(World):
    def __init__(self, seed, folder):
        super().__init__(seed)
        self.host = Sysfs(folder, packages=2, cores=2)
        self.core.create(objects.device_class())
        for name, requests in REQUESTS.items():
            spec = {"spec": {"devices": {"requests": requests}}}
            self.core.create(objects.manifest("ResourceClaimTemplate", name, "default", spec))
        self.core.create(managed.resource_class())
        self.core.create(managed.template())
        for _ in NODES:
            self.a_driver_publishes()

    def check(self):
        super().check()
        self.checker.settled()

    def drain(self):
        """Once every pod has gone, nothing may be left held."""
        while pod := self.some("Pod"):
            pod["metadata"].pop("finalizers", None)
            self.core.update(pod)
            if self.core.get("Pod", pod["metadata"]["name"]):
                self.core.delete("Pod", pod["metadata"]["name"])
            self.check()
        state = self.core.state
        assert not objects.held(self.core.all("ResourceClaim"))
        assert not any([state.fleet.holdings, state.gone, state.causes, state.reserved_claims])
        assert not any([state.gangs, state.fleet.nominations, state.fleet.placed_pods.pods])
        return self

    def node(self, name, **fields):
        return objects.node(name, **fields)

    def new_pod(self, **spec):
        shared = self.some("ResourceClaim", lambda each: "ownerReferences" not in each["metadata"])
        claims = [shared["metadata"]["name"]] if shared and self.random.random() < 0.3 else []
        template = self.random.choice([None, "managed", *REQUESTS])
        requests = {"cpu": self.random.choice(["0", "500m", "2"])}
        return objects.pod(self.name("pod"), template, claims, requests=requests, **spec)

    @move(30)
    def a_pod_arrives(self):
        pod = self.new_pod(**self.random.choice([{}, {}, {}, {"nodeName": "node-2"}]))
        self.core.create(pod, dry_run=self.random.random() < 0.1)

    @move(8)
    def a_pod_asks_for_a_qos_class(self):
        pod, name = self.new_pod(), self.random.choice(["gold", "gold", "bronze"])
        pod["spec"]["containers"] += [{"name": "side", "image": "x"}] * self.random.randint(0, 1)
        if self.random.random() < 0.5:
            pod["spec"]["qosResources"] = [{"name": "cache", "class": name}]
        else:
            pod["metadata"]["annotations"] = {"qos.moorage.dev/cache": name}
        self.core.create(pod)

    @move(3)
    def a_node_offers_qos_classes(self):
        node = self.node(self.random.choice(NODES), cpu="8")
        classes = [{"name": "gold", "capacity": self.random.randint(1, 3)}, {"name": "bronze"}]
        level = self.random.choice(["podQoSResources", "containerQoSResources"])
        node["status"]["qosResources"] = {level: [{"name": "cache", "classes": classes}]}
        self.core.load(node)

    @move(18)
    def a_pod_is_deleted(self):
        if pod := self.some("Pod"):
            propagation = self.random.choice(["Background", "Foreground"])
            self.core.delete("Pod", pod["metadata"]["name"], propagation=propagation)

    @move(5)
    def a_pod_finishes(self):
        if pod := self.some("Pod"):
            self.core.finish(pod["metadata"]["name"])

    @move(2)
    def someone_asks_why(self):
        if pod := self.some("Pod"):
            self.core.submit(Explain(self.core.key("Pod", pod["metadata"]["name"])))

    @move(3)
    def a_claim_to_share_comes_or_goes(self):
        name = self.random.choice(["shared-1", "shared-2"])
        if self.core.get("ResourceClaim", name):
            self.core.delete("ResourceClaim", name)
        else:
            self.core.create(objects.claim(name))

    @move(10)
    def a_drivers_controller_answers(self):
        if claim := self.some(
            "ResourceClaim", lambda each: each["status"].get("deallocationRequested")
        ):
            self.core.update(claim | {"status": {}}, status=True)
        elif offer := self.some("PodScheduling", lambda each: "selectedNode" in each["spec"]):
            name, node = offer["metadata"]["name"], offer["spec"]["selectedNode"]
            if self.random.random() < 0.3:
                answer = {"resourceClaims": [{"name": "own", "unsuitableNodes": [node]}]}
                self.core.update(offer | {"status": answer}, status=True)
            elif claim := self.core.get("ResourceClaim", f"{name}-own"):
                status = managed.allocated([node], pod=self.core.get("Pod", name))
                self.core.update(claim | {"status": status}, status=True)

    @move(4)
    def a_driver_publishes(self):
        gpus = objects.gpus(self.random.choice(NODES), self.random.randint(1, 6))
        for index, device in enumerate(gpus["spec"]["devices"]):
            device["attributes"]["numa"] = {"int": index // 2}
            if index % 3 == 2:
                device |= {
                    "allowMultipleAllocations": True,
                    "capacity": {"memory": {"value": "8Gi"}},
                }
        self.core.load(gpus)

    @move(3)
    def a_node_changes(self):
        spec = {"unschedulable": self.random.random() < 0.2}
        self.core.load(
            self.node(self.random.choice(NODES), spec=spec, cpu=self.random.choice("48"))
        )

    @move(1)
    def some_inventory_goes(self):
        kind = self.random.choice(["Node", "ResourceSlice"])
        if gone := self.some(kind):
            self.core.delete(kind, gone["metadata"]["name"])

    @move(2)
    def a_taint_comes_or_goes(self):
        taint = {"key": "broken", "effect": self.random.choice(["NoSchedule", "NoExecute"])}
        spec = {"deviceSelector": {"pool": self.random.choice(NODES)}, "taint": taint}
        if self.core.get("DeviceTaintRule", "rule"):
            self.core.delete("DeviceTaintRule", "rule")
        else:
            self.core.create(objects.manifest("DeviceTaintRule", "rule", spec=spec))

    @move(3)
    def the_agent_reports(self):
        cpu = self.random.choice([1, 6])
        self.host.set_online(cpu, cpu not in self.host.online)
        if self.random.random() < 0.1:
            self.core.submit(Observe("host", 5, problem="the tree has a cycle"))
        else:
            self.core.submit(agents.observation(self.host))

    @move(2)
    def the_agent_falls_silent_or_is_heard(self):
        self.core.submit(self.random.choice([NodeSilent, NodeHeard, NodeHeard])("host"))

    @move(2)
    def a_lease_is_taken_or_runs_out(self):
        if pod := self.some(
            "Pod", lambda each: LEASE_SECONDS in each["metadata"].get("annotations", ())
        ):
            meta = pod["metadata"]
            self.core.submit(LeaseExpired(self.core.key("Pod", meta["name"]), meta["uid"]))
        else:
            pod = self.new_pod()
            pod["metadata"] |= {"annotations": {LEASE_SECONDS: "10"}, "finalizers": [LEASE_HOLDER]}
            self.core.create(pod)
