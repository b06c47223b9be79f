"""Single cases against the real extender in the simulated cluster, where minutes take no time."""

import anyio
import pytest

from moorage_client import ApiError
from moorage_scheduler_extender import wire
from moorage_scheduler_extender.api import RETRY
from moorage_schemas.cluster import GATE
from tests.simulation import kube_scheduler
from tests.simulation.in_cluster import InCluster
from tests.simulation.kube_scheduler import KubeScheduler
from tests.support import objects

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
IN_GANG = {"labelSelector": {"matchLabels": {"moorage.dev/gang": "g"}}}
APART = {"podAntiAffinity": {REQUIRED: [IN_GANG | {"topologyKey": "rack"}]}}
LEADER = {"labelSelector": {"matchLabels": {"role": "leader"}}}
BESIDE_LEADER = {"podAffinity": {REQUIRED: [LEADER | {"topologyKey": "rack"}]}}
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

    def add(self, name, gpus=1, gang=None, labels=None, **spec):
        spec = {"schedulerName": "moorage", "claims": [name] * bool(gpus)} | spec
        pod = objects.member(name, gang, 2, **spec) if gang else objects.pod(name, **spec)
        pod["metadata"].setdefault("labels", {}).update(labels or {}, gpus=str(gpus))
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


def test_a_gated_pod_gets_the_offer_that_it_needs_to_evict(scene):
    async def story():
        for name, rack in ("a1", "a"), ("a2", "a"), ("b", "b"):
            await scene.runs(name, 4, nodeSelector={"rack": rack})
        volumes = [{"name": "b", "persistentVolumeClaim": {}}]
        scene.add("urgent", 4, priority=5, volumes=volumes, **GATED)
        assert await scene.is_bound("urgent", within=60)
        assert scene.server.evicted == ["b"]

    scene.play(story)


def test_a_second_refusal_in_the_same_words_is_a_veto_too(scene, monkeypatch):
    # The core does not know of this port, which stands for a node's last slot for a volume.
    port = {"labels": {"port": "yes"}}
    monkeypatch.setattr(kube_scheduler, "has_port", lambda pod: "port" in pod["metadata"]["labels"])

    def lose_the_port(body):
        scene.add("port-again", 0, nodeName=body["target"]["name"], **port)
        raise ApiError({"code": 403, "message": "denied"})

    async def story():
        for node in scene.server.objects["Node"]:
            scene.add(f"on-{node}", 0, nodeName=node, **port)
        scene.add("pod", 4, **port)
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


def tie_worker_to_leader(monkeypatch, woken_by):
    """kube-scheduler allows the worker a node only once it has accepted the leader.

    After a refusal it looks again only when `woken_by` is true of a pod that has changed.
    """
    allowed, heard = KubeScheduler._allowed, KubeScheduler._heard

    def with_the_rule(self, pod):
        is_early = pod["metadata"]["name"] == "worker" and not self._assumed.get("leader")
        return [] if is_early else allowed(self, pod)

    def with_the_hint(self, kind, event):
        heard(self, kind, event)
        if kind == "Pod" and woken_by(event.object):
            self._wake_refused(is_all=True)

    monkeypatch.setattr(KubeScheduler, "_allowed", with_the_rule)
    monkeypatch.setattr(KubeScheduler, "_heard", with_the_hint)
    monkeypatch.setattr(kube_scheduler, "NO_NODE", "3 node(s) didn't match pod affinity rules")


def is_relabelled(pod):
    return RETRY in pod["metadata"]["labels"]


def has_node(pod):
    return "nodeName" in pod["spec"]


async def worker_and_then_leader(scene, **spec):
    scene.add("worker", gang="g", affinity=BESIDE_LEADER, priority=5, **spec)
    await anyio.sleep(1)
    scene.add("leader", gang="g", labels={"role": "leader"}, priority=5, **spec)


@pytest.mark.parametrize(
    ("spec", "woken_by", "seconds"),
    [(GATED, lambda pod: False, 2), ({}, is_relabelled, 2), ({}, has_node, 10)],
    ids=["gated", "woken by its label", "woken by the leader's Binding"],
)
def test_a_member_that_needs_its_sibling_is_bound(scene, monkeypatch, spec, woken_by, seconds):
    tie_worker_to_leader(monkeypatch, woken_by)

    async def story():
        await worker_and_then_leader(scene, **spec)
        assert await scene.is_bound("worker", within=seconds)
        assert await scene.is_bound("leader")

    scene.play(story)


def test_a_leader_is_not_bound_ahead_of_a_member_whose_volume_is_in_doubt(scene, monkeypatch):
    tie_worker_to_leader(monkeypatch, has_node)
    reasons = f"{kube_scheduler.NO_NODE}, 1 node(s) didn't match PersistentVolume's node affinity"
    monkeypatch.setattr(kube_scheduler, "NO_NODE", reasons)

    async def story():
        await worker_and_then_leader(scene)
        assert not await scene.is_bound("leader", within=60)

    scene.play(story)


def test_members_that_bar_each_other_from_the_only_rack_evict_nobody(scene):
    async def story():
        await scene.runs("top", 4, priority=9, nodeSelector={"rack": "b"})
        for name in "low-1", "low-2":
            await scene.runs(name, 4)
        for name in "one", "two":
            scene.add(name, 4, gang="g", priority=5, affinity=APART)
        await anyio.sleep(60)
        assert scene.server.evicted == []
        scene.server.terminate("top")
        assert await scene.is_bound("one", within=60)
        assert await scene.is_bound("two")
        assert len(scene.server.evicted) == 1

    scene.play(story)


def test_a_gang_lets_go_once_a_disruption_budget_allows_it(scene):
    async def story():
        for name in "one", "two":
            scene.add(name, gang="g")
        assert await scene.is_bound("one", within=10)
        assert await scene.is_bound("two")
        grace = {"annotations": {"moorage.dev/gang-grace-seconds": "30"}}
        scene.server.edit("Pod", "two", {"metadata": grace})
        scene.server.protected.add("two")
        scene.server.terminate("one")
        await anyio.sleep(100)
        assert scene.server.evicted == []
        scene.server.protected.clear()
        await anyio.sleep(40)
        assert scene.server.evicted == ["two"]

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


def test_kube_scheduler_evicts_only_for_a_pod_that_has_no_turns(scene, monkeypatch):
    monkeypatch.setattr(KubeScheduler, "_allowed", lambda *_: [])

    async def kept_for(name):
        candidates = {"node-3": wire.Victims([wire.Victim("Pod-web")], 0)}
        call = wire.PreemptCall(pod=scene.pods[name], node_name_to_meta_victims=candidates)
        return list((await scene._call("preempt", call)).node_name_to_meta_victims)

    async def story():
        urgent = {"requests": {"cpu": "8"}, "priority": 5, "nodeSelector": {"rack": "b"}}
        scene.add("web", 0, nodeName="node-3", requests={"cpu": "64"})
        scene.add("plain", 0, **urgent)
        await anyio.sleep(5)
        assert await kept_for("plain") == ["node-3"]
        scene.add("with-a-gpu", **urgent)
        assert await kept_for("with-a-gpu") == []

    scene.play(story)
