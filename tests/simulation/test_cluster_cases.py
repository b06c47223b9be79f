"""Single cases against the real extender in the simulated cluster, where minutes take no time."""

import anyio
import pytest

from moorage_client import ApiError
from moorage_scheduler_extender import wire
from moorage_schemas.cluster import GATE
from tests.simulation import kube_scheduler
from tests.simulation.in_cluster import InCluster
from tests.simulation.kube_scheduler import KubeScheduler
from tests.support import objects

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
APART = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "rack"}]}}
GATED = {"schedulingGates": [{"name": GATE}]}
BROKEN = {"code": 500, "reason": "InternalError", "message": "a webhook has failed"}


class Scene(InCluster):
    """Three nodes of four GPUs, and no faults but a test's own."""

    def __init__(self):
        super().__init__(seed=1)
        self.server.failing = 0
        self.pods = self.server.objects["Pod"]

    def play(self, story):
        async def once_ready():
            await anyio.sleep(5)
            await story()

        self._beside(once_ready)

    def add(self, name, gpus=1, gang=None, port=False, **spec):
        spec = {"schedulerName": "moorage", "claims": [name] * bool(gpus)} | spec
        pod = objects.member(name, gang, 2, **spec) if gang else objects.pod(name, **spec)
        pod["metadata"].setdefault("labels", {})["gpus"] = str(gpus)
        if port:
            pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
        if gpus:
            self.server.put(objects.claim(name, gpus, namespace=pod["metadata"]["namespace"]))
        self.server.put(pod)

    async def is_bound(self, name, within=1):
        with anyio.move_on_after(within):
            await self.server.changes.until(lambda: "nodeName" in self.pods[name]["spec"])
        return "nodeName" in self.pods[name]["spec"]

    async def runs(self, name, gpus, **spec):
        self.add(name, gpus, **spec)
        assert await self.is_bound(name, within=10)

    def held(self):
        return objects.held(self.core.all("ResourceClaim"))


@pytest.fixture
def scene():
    return Scene()


def test_a_pod_of_a_scheduler_that_does_not_exist_delays_no_bind(scene, monkeypatch):
    waits = kube_scheduler._waits
    monkeypatch.setattr(
        kube_scheduler, "_waits", lambda p: waits(p) and p["spec"]["schedulerName"] == "moorage"
    )

    async def story():
        scene.add("typo", schedulerName="moorge")
        await anyio.sleep(10)
        scene.add("pod")
        assert await scene.is_bound("pod")

    scene.play(story)


def test_a_gate_that_could_not_be_lifted_is_tried_again(scene, monkeypatch):
    async def broken(*_, **__):
        raise ApiError(BROKEN)

    async def story():
        with monkeypatch.context() as outage:
            outage.setattr(scene.server, "patch", broken)
            scene.add("plain", 0, **GATED)
            await anyio.sleep(25)
        assert await scene.is_bound("plain", within=120)

    scene.play(story)


def test_a_gated_pod_gets_the_offer_that_it_comes_to_need(scene):
    async def story():
        for name, gpus, priority in ("a", 4, 9), ("b", 4, 9), ("top", 2, 9), ("low", 2, 0):
            await scene.runs(name, gpus, priority=priority)
        scene.add("urgent", 4, priority=5, **GATED)
        await anyio.sleep(10)
        scene.add("web", 0, priority=9, nodeName="node-3", affinity=APART)
        await anyio.sleep(10)
        scene.server.terminate("top")
        assert await scene.is_bound("urgent", within=60)
        assert scene.server.evicted == ["low"]

    scene.play(story)


def test_a_second_refusal_in_the_same_words_is_a_veto_too(scene, monkeypatch):
    def lose_the_port(body):
        scene.add("port-again", 0, port=True, nodeName=body["target"]["name"])
        raise ApiError({"code": 403, "message": "denied"})

    async def story():
        for node in scene.server.objects["Node"]:
            scene.add(f"on-{node}", 0, port=True, nodeName=node)
        scene.add("pod", 4, port=True)
        await anyio.sleep(1.5)
        monkeypatch.setattr(scene.server, "_bind", lose_the_port)
        scene.server.remove("Pod", f"on-{scene.core.node_of('pod')}")
        await anyio.sleep(60)
        assert "port-again" in scene.pods
        assert scene.held() == []

    scene.play(story)


def test_a_pod_that_kube_scheduler_never_binds_gives_way(scene, monkeypatch):
    bind = KubeScheduler._bind

    async def fail_for_its_volume(self, name, node):
        if name != "stuck":
            await bind(self, name, node)
            return
        await anyio.sleep(5)
        del self._assumed[name]
        await self._back_off(name, "its volume cannot be provisioned")

    async def story():
        scene.add("stuck", 4, nodeSelector={"rack": "b"})
        await anyio.sleep(1)
        scene.add("next", 4, nodeSelector={"rack": "b"}, **GATED)
        assert not await scene.is_bound("next", within=10 * 60)
        assert await scene.is_bound("next", within=15 * 60)

    monkeypatch.setattr(KubeScheduler, "_bind", fail_for_its_volume)
    scene.play(story)


def tie_to_sibling(monkeypatch, siblings, nodes_beside):
    """Give pods a rule: a function from the sibling's node, or None, to their own nodes."""
    allowed = KubeScheduler._allowed

    def with_the_rule(self, pod):
        if (sibling := siblings.get(pod["metadata"]["name"])) is None:
            return allowed(self, pod)
        spec = self._server.objects["Pod"].get(sibling, {}).get("spec", {})
        return nodes_beside(spec.get("nodeName") or self._assumed.get(sibling))

    monkeypatch.setattr(KubeScheduler, "_allowed", with_the_rule)


def test_a_gated_member_that_needs_its_sibling_is_bound_beside_it(scene, monkeypatch):
    tie_to_sibling(monkeypatch, {"worker": "leader"}, lambda node: [node] if node else [])
    beside = {"podAffinity": {REQUIRED: [{"topologyKey": "kubernetes.io/hostname"}]}}

    async def story():
        scene.add("worker", gang="g", affinity=beside, **GATED)
        await anyio.sleep(1)
        scene.add("leader", gang="g", **GATED)
        assert await scene.is_bound("worker", within=10)

    scene.play(story)


def test_members_that_bar_each_other_across_a_rack_do_not_evict_again_and_again(scene, monkeypatch):
    nodes = list(scene.server.objects["Node"])
    tie_to_sibling(
        monkeypatch, {"one": "two", "two": "one"}, lambda node: ["node-3"] if node else nodes
    )

    async def story():
        await scene.runs("top", 4, priority=9, nodeSelector={"rack": "b"})
        for second in range(300):
            if len(scene._pods(lambda pod: pod["metadata"]["name"].startswith("low"))) < 2:
                scene.add(f"low-{second}", 4)
            if second == 5:
                scene.add("one", 4, gang="g", priority=5, affinity=APART)
                scene.add("two", 4, gang="g", priority=5, affinity=APART)
            await anyio.sleep(1)
        assert len(scene.server.evicted) == 2

    scene.play(story)


def test_a_webhook_that_hangs_delays_no_other_namespace(scene, monkeypatch):
    patch, create = scene.server.patch, scene.server.create

    async def hang():
        await anyio.sleep(30)
        raise ApiError(BROKEN)

    async def hanging_patch(resource, name, body, subresource=None, **_):
        is_hooked = resource.plural == "pods" and name.startswith("bad") and not subresource
        return await (hang() if is_hooked else patch(resource, name, body))

    async def hanging_create(resource, body, subresource=None, dry_run=False):
        is_hooked = subresource == "binding" and body["metadata"]["name"].startswith("bad")
        return await (hang() if is_hooked else create(resource, body, subresource, dry_run))

    async def story():
        for number in range(8):
            scene.add(f"bad-{number}", namespace="broken")
        await anyio.sleep(100)
        scene.add("pod")
        assert await scene.is_bound("pod")

    monkeypatch.setattr(scene.server, "patch", hanging_patch)
    monkeypatch.setattr(scene.server, "create", hanging_create)
    scene.play(story)


def test_a_useless_node_among_kube_schedulers_candidates_does_not_hide_a_useful_one(
    scene, monkeypatch
):
    scene.server.put(objects.node("cpu-only", {"rack": "b"}, cpu="64"))
    monkeypatch.setattr(KubeScheduler, "_allowed", lambda *_: [])

    async def story():
        scene.add("web", 0, nodeName="node-3", requests={"cpu": "64"}, affinity=APART)
        scene.add("batch", 0, nodeName="cpu-only", requests={"cpu": "64"})
        scene.add("urgent", requests={"cpu": "8"}, priority=5, nodeSelector={"rack": "b"})
        await anyio.sleep(5)
        victims = {"node-3": "Pod-web", "cpu-only": "Pod-batch"}
        candidates = {node: wire.Victims([wire.Victim(uid)], 0) for node, uid in victims.items()}
        call = wire.PreemptCall(pod=scene.pods["urgent"], node_name_to_meta_victims=candidates)
        assert list((await scene._call("preempt", call)).node_name_to_meta_victims) == ["node-3"]

    scene.play(story)
