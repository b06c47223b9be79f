"""The node side of the driver kit, over real sockets and against a real kube-apiserver."""

import json
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from grpclib.client import Channel, UnaryUnaryMethod

from moorage_client import Client, Forbidden, Resource
from moorage_driver import CheckpointError, Device, DriverError, Edits, NodePlugin, Prepared
from moorage_schemas._proto import dra_pb2 as dra
from moorage_schemas._proto import registration_pb2 as registration
from tests.infra.control_plane import ControlPlane

pytestmark = pytest.mark.anyio

DRIVER = "gpu.example.com"
CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
MANAGED_CLAIMS = Resource("resource.k8s.io/v1alpha1", "resourceclaims")
PODS = Resource("v1", "pods")


async def eventually(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


class Machine:
    """A driver, its folders, and the API's view of its node."""

    def __init__(self, client, space, folder):
        self.client, self.space, self.folder = client, space, folder
        self.calls = []
        self.faults = []  # what the next calls raise, or await

    async def _call(self, *call):
        self.calls.append(call)
        if self.faults:
            fault = self.faults.pop(0)
            if isinstance(fault, Exception):
                raise fault
            return await fault()
        return None

    async def prepare(self, claim):
        names = ",".join(device.name for device in claim.devices) or claim.resource_handle
        usual = Prepared(edits=Edits(env={"GPUS": names}), state=(names,))
        return await self._call("prepare", claim) or usual

    async def unprepare(self, claim, prepared):
        await self._call("unprepare", claim, prepared and prepared.state)

    @property
    def verbs(self):
        return [call[0] for call in self.calls]

    def plugin(self):
        return NodePlugin(
            DRIVER,
            self.client,
            prepare=self.prepare,
            unprepare=self.unprepare,
            state_dir=self.folder / "state",
            cdi_dir=self.folder / "cdi",
        )

    @asynccontextmanager
    async def serving(self, standalone=False):
        plugin = self.plugin()
        async with anyio.create_task_group() as tasks:
            if standalone:
                await tasks.start(lambda **kw: plugin.serve_standalone(node=self.space, **kw))
            else:
                await tasks.start(lambda **kw: plugin.serve_kubelet(kubelet_dir=self.folder, **kw))
            yield plugin
            tasks.cancel_scope.cancel()

    async def _rpc(self, socket, name, request, reply, timeout=30):
        async with Channel(path=str(self.folder / socket)) as channel:
            method = UnaryUnaryMethod(channel, name, type(request), reply)
            return await method(request, timeout=timeout)

    async def registrar(self, method, request, reply):
        socket = f"plugins_registry/{DRIVER}-reg.sock"
        return await self._rpc(socket, f"/pluginregistration.Registration/{method}", request, reply)

    async def ask(self, verb, *claims, timeout=30):
        """As the kubelet does. Gives one answer for each claim."""
        method = f"Node{verb}Resources"
        answers = await self._rpc(
            f"plugins/{DRIVER}/dra.sock",
            f"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/{method}",
            getattr(dra, f"{method}Request")(claims=claims),
            getattr(dra, f"{method}Response"),
            timeout,
        )
        assert set(answers.claims) == {claim.uid for claim in claims}
        return [answers.claims[claim.uid] for claim in claims]

    async def claim(self, name="c"):
        requests = [
            {"name": "a", "exactly": {"deviceClassName": "gpu"}},
            {"name": "b", "firstAvailable": [{"name": "big", "deviceClassName": "gpu"}]},
        ]
        body = {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}
        created = await self.client.create(CLAIMS, body, namespace=self.space)
        return dra.Claim(namespace=self.space, name=name, uid=created["metadata"]["uid"])

    async def allocate(self, claim, *pods, results=(("a", DRIVER, "gpu-0"),), config=()):
        results = [
            {"request": request, "driver": driver, "pool": "p", "device": device}
            for request, driver, device in results
        ]
        await self.set_status(
            claim,
            allocation={"devices": {"results": results, "config": config}},
            reservedFor=[{"resource": "pods", "name": uid, "uid": uid} for uid in pods or ["pod"]],
        )
        return claim

    async def set_status(self, claim, **status):
        await self.client.patch(
            CLAIMS, claim.name, {"status": status}, namespace=self.space, subresource="status"
        )

    async def pod(self, name, claim="c", node=None):
        spec = {
            "nodeName": node or self.space,
            "containers": [{"name": "a", "image": "a"}],
            "resourceClaims": [{"name": "entry", "resourceClaimName": claim}],
        }
        body = {"metadata": {"name": name}, "spec": spec}
        return (await self.client.create(PODS, body, namespace=self.space))["metadata"]["uid"]

    async def delete_pod(self, name):
        await self.client.delete(PODS, name, namespace=self.space, grace_period=0)

    def specs(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("cdi/*.json")]

    def environment(self):
        return [spec["devices"][0]["containerEdits"]["env"] for spec in self.specs()]

    def records(self):
        return list(self.folder.glob(f"state/{DRIVER}/*.json"))


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as cluster:
        yield cluster


@pytest.fixture
async def machine(cluster):
    async with Client(cluster.kubeconfig) as client:
        body = {"metadata": {"generateName": "test-"}}
        space = (await client.create(Resource("v1", "namespaces"), body))["metadata"]["name"]
        with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
            yield Machine(client, space, Path(folder))


async def test_registration(machine):
    async with machine.serving() as plugin:
        info = await machine.registrar(
            "GetInfo", registration.InfoRequest(), registration.PluginInfo
        )
        assert (info.type, info.name) == ("DRAPlugin", DRIVER)
        assert info.supported_versions == ["v1.DRAPlugin"]
        assert await anyio.Path(info.endpoint).is_socket()
        assert not plugin.registered
        status = registration.RegistrationStatus(plugin_registered=True)
        reply = registration.RegistrationStatusResponse
        await machine.registrar("NotifyRegistrationStatus", status, reply)
        assert plugin.registered
    assert not list(machine.folder.glob("**/*.sock"))


async def test_a_driver_sees_its_own_devices_and_each_request_gets_its_edits(machine):
    def config(source, value, driver=DRIVER, **scope):
        return {"source": source, "opaque": {"driver": driver, "parameters": {"v": value}}, **scope}

    async def per_request():
        nodes = [{"path": "/dev/gpu1"}]
        return Prepared(edits=Edits(env={"A": "1"}), requests={"b": Edits(device_nodes=nodes)})

    claim = await machine.allocate(
        await machine.claim(),
        results=[("a", DRIVER, "gpu-0"), ("a", "other", "nic"), ("b/big", DRIVER, "gpu-1")],
        config=[
            config("FromClaim", 1, requests=["b"]),
            config("FromClass", 2),
            config("FromClaim", 3, driver="other"),
        ],
    )
    machine.faults = [per_request]
    async with machine.serving():
        [answer] = await machine.ask("Prepare", claim)
    assert machine.calls[0][1].devices == (
        Device(request="a", pool="p", name="gpu-0", config=({"v": 2},)),
        Device(request="b", pool="p", name="gpu-1", config=({"v": 2}, {"v": 1})),
    )
    whole = f"k8s.{DRIVER}/claim={claim.uid}"
    assert [(*device.request_names, *device.cdi_device_ids) for device in answer.devices] == [
        ("a", whole),
        ("b", whole, f"{whole}_b"),
    ]
    devices = [
        {"name": claim.uid, "containerEdits": {"env": ["A=1"]}},
        {"name": f"{claim.uid}_b", "containerEdits": {"deviceNodes": [{"path": "/dev/gpu1"}]}},
    ]
    spec = {"cdiVersion": "0.5.0", "kind": f"k8s.{DRIVER}/claim", "devices": devices}
    assert machine.specs() == [spec]


async def test_repeats_and_restarts_are_harmless(machine):
    claim = await machine.allocate(await machine.claim())
    async with machine.serving():
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(machine.ask, "Prepare", claim)
        first = await machine.ask("Prepare", claim)
    await machine.client.delete(CLAIMS, "c", namespace=machine.space)
    shutil.rmtree(machine.folder / "cdi")
    async with machine.serving() as plugin:
        assert machine.environment() == [["GPUS=gpu-0"]]
        assert [done.uid for done, _ in plugin.prepared] == [claim.uid]
        assert await machine.ask("Prepare", claim) == first
        for _ in range(2):
            assert not (await machine.ask("Unprepare", claim))[0].error
    assert machine.verbs == ["prepare", "unprepare"]
    assert machine.calls[-1][2] == ["gpu-0"]
    assert machine.specs() == machine.records() == []


async def test_after_a_reboot_a_claim_is_prepared_anew(machine):
    claim = await machine.allocate(await machine.claim())
    async with machine.serving():
        await machine.ask("Prepare", claim)
    [record] = machine.records()
    record.write_text(json.dumps(json.loads(record.read_text()) | {"boot_id": "earlier"}))
    async with machine.serving() as plugin:
        assert plugin.prepared == []
        await machine.ask("Prepare", claim)
    assert machine.verbs == ["prepare", "unprepare", "prepare"]


async def test_prepare_waits_for_the_allocation(machine):
    claim = await machine.claim()
    async with machine.serving(), anyio.create_task_group() as tasks:
        tasks.start_soon(machine.allocate, claim)
        tasks.start_soon(machine.ask, "Prepare", claim)
    assert machine.environment() == [["GPUS=gpu-0"]]


async def test_a_claim_that_never_shows_fails_alone_and_says_why(machine):
    absent = dra.Claim(namespace=machine.space, name="absent", uid="1")
    replaced = dra.Claim(namespace=machine.space, name="good", uid="2")
    pending = await machine.claim("pending")
    good = await machine.allocate(await machine.claim("good"))
    async with machine.serving():
        answers = await machine.ask("Prepare", absent, replaced, pending, good, timeout=3)
    assert [answer.error.partition(": ")[2] for answer in answers] == [
        "the API does not show it",
        "the API shows another claim of that name",
        f"nothing in it is allocated from {DRIVER}",
        "",
    ]


async def test_what_a_failed_or_killed_prepare_left_is_undone(machine):
    claim = await machine.allocate(await machine.claim())
    machine.faults = [DriverError("the GPU is asleep"), KeyError("bug"), anyio.sleep_forever]
    async with anyio.create_task_group() as calls, machine.serving():
        assert (await machine.ask("Prepare", claim))[0].error == "the GPU is asleep"
        assert (await machine.ask("Prepare", claim))[0].error == "KeyError: 'bug'"
        calls.start_soon(machine.ask, "Prepare", claim)
        await eventually(lambda: len(machine.calls) == 3)
        calls.cancel_scope.cancel()
    async with machine.serving() as plugin:
        assert plugin.prepared == machine.specs() == []
        await machine.ask("Unprepare", claim)
    assert machine.calls[-1][::2] == ("unprepare", None)


async def test_a_half_undone_claim_is_not_passed_off_as_prepared(machine):
    claim = await machine.allocate(await machine.claim())
    async with machine.serving():
        await machine.ask("Prepare", claim)
        machine.faults = [DriverError("busy")]
        assert (await machine.ask("Unprepare", claim))[0].error == "busy"
        await machine.ask("Prepare", claim)
    assert machine.verbs == ["prepare", "unprepare", "unprepare", "prepare"]


@pytest.mark.parametrize(
    ("prepared", "message"),
    [
        (Prepared(edits=Edits(env={"A=B": "c"})), "cannot be set"),
        (Prepared(edits=Edits(env={"A": 1})), "Expected `str`"),
        (Prepared(edits=Edits(mounts=[{"hostPath": "/a"}])), "lacks 'containerPath'"),
        (Prepared(edits=Edits(device_nodes=[{"path": "/a", "mode": 1}])), "no key 'mode'"),
        (Prepared(requests={"z": Edits()}), "no request"),
        (Prepared(state=object()), "JSON values"),
    ],
)
async def test_edits_that_a_runtime_would_drop_are_refused(machine, prepared, message):
    async def give():
        return prepared

    claim = await machine.allocate(await machine.claim())
    machine.faults = [give]
    async with machine.serving():
        assert message in (await machine.ask("Prepare", claim))[0].error
    assert machine.specs() == []


async def test_a_second_consumer_is_learned_and_remembered(machine):
    claim = await machine.allocate(await machine.claim(), "one")
    async with machine.serving() as plugin:
        await machine.ask("Prepare", claim)
        await machine.allocate(claim, "one", "two")
        assert await plugin.refresh_consumers(claim.uid) == {"one", "two"}
    assert machine.plugin().prepared[0][0].consumers == {"one", "two"}


async def test_a_groups_claim_is_prepared_for_a_driver_that_may_not_list_pods(machine, monkeypatch):
    async def forbid(*_, **__):
        raise Forbidden({"code": 403, "message": "pods is forbidden"})

    monkeypatch.setattr(machine.client, "list", forbid)
    claim = await machine.allocate(await machine.claim())
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "job", "uid": "1"}
    await machine.set_status(claim, reservedFor=[group])
    async with machine.serving() as plugin:
        await machine.ask("Prepare", claim)
        assert machine.environment() == [["GPUS=gpu-0"]]
        await machine.set_status(
            claim, reservedFor=[group, {"resource": "pods", "name": "p", "uid": "p"}]
        )
        assert await plugin.refresh_consumers(claim.uid) == {"p"}


async def test_two_processes_cannot_share_a_checkpoint(machine):
    async with machine.serving():
        with pytest.raises(CheckpointError, match="another process"):
            await machine.plugin().serve_standalone(node="n")


async def test_standalone_a_shared_claim_is_prepared_until_its_last_pod_ends(machine):
    shared, marker, remote = [await machine.claim(name) for name in ("c", "marker", "remote")]
    async with machine.serving(standalone=True):
        await machine.allocate(remote, await machine.pod("remote", "remote", node="elsewhere"))
        await machine.allocate(shared, await machine.pod("one"), await machine.pod("two"))
        await eventually(machine.specs)
        await machine.delete_pod("one")
        # Events come in order, so the deletion has been seen once this one is prepared.
        await machine.allocate(marker, await machine.pod("marker", "marker"))
        await eventually(lambda: len(machine.specs()) == 2)
        done = {"status": {"phase": "Succeeded"}}
        await machine.client.patch(PODS, "two", done, namespace=machine.space, subresource="status")
        await eventually(lambda: len(machine.records()) == 1)
    assert [(call[0], call[1].name) for call in machine.calls] == [
        ("prepare", "c"),
        ("prepare", "marker"),
        ("unprepare", "c"),
    ]


async def test_standalone_a_claim_that_passes_from_pod_to_pod_stays_prepared(machine, monkeypatch):
    shared, marker = await machine.claim(), await machine.claim("marker")
    real_get, slow = machine.client.get, []

    async def get(resource, name, **options):
        if not slow:
            slow.append(name)
            await anyio.sleep_forever()
        return await real_get(resource, name, **options)

    async with machine.serving(standalone=True) as plugin:
        await machine.allocate(shared, await machine.pod("one"))
        await eventually(lambda: plugin.prepared)
        await machine.allocate(marker, await machine.pod("marker", "marker"))
        await eventually(lambda: len(plugin.prepared) == 2)
        monkeypatch.setattr(machine.client, "get", get)
        heir = await machine.pod("two")
        await eventually(lambda: slow)
        await machine.allocate(shared, heir)
        await machine.delete_pod("one")
        await machine.delete_pod("marker")
        await eventually(lambda: "unprepare" in machine.verbs)
        assert machine.calls[2][1].name == "marker"
        await machine.delete_pod("two")
        await eventually(lambda: not machine.records())


async def test_standalone_catches_up_after_a_restart_and_retries_failures(machine):
    claim = await machine.claim()
    await machine.allocate(claim, await machine.pod("one"))
    machine.faults = [DriverError("not yet")]
    async with machine.serving(standalone=True) as plugin:
        await eventually(lambda: plugin.prepared)

    await machine.delete_pod("one")
    await machine.set_status(claim, allocation=None, reservedFor=None)
    await machine.allocate(claim, await machine.pod("two"), results=[("a", DRIVER, "gpu-7")])
    async with machine.serving(standalone=True) as plugin:
        await eventually(lambda: [done.state for _, done in plugin.prepared] == [["gpu-7"]])
    assert machine.environment() == [["GPUS=gpu-7"]]

    await machine.delete_pod("two")
    machine.faults = [DriverError("not yet")]
    async with machine.serving(standalone=True):
        await eventually(lambda: not machine.records())
    assert machine.verbs == ["prepare"] * 2 + ["unprepare", "prepare"] + ["unprepare"] * 2


async def test_a_driver_managed_claim_takes_the_same_path(machine, monkeypatch):
    uid = "managed"
    status = {
        "driverName": DRIVER,
        "allocation": {"resourceHandle": "seat-3"},
        "reservedFor": [{"resource": "pods", "name": "p", "uid": await machine.pod("p")}],
    }
    claim = {"metadata": {"namespace": machine.space, "name": "c", "uid": uid}, "status": status}
    real_get = machine.client.get

    async def get(resource, name, **options):
        """Kubernetes no longer serves this version."""
        return claim if resource == MANAGED_CLAIMS else await real_get(resource, name, **options)

    monkeypatch.setattr(machine.client, "get", get)
    async with machine.serving(standalone=True) as plugin:
        await eventually(lambda: plugin.prepared)
    assert machine.environment() == [["GPUS=seat-3"]]
    async with machine.serving():
        [answer] = await machine.ask("Prepare", dra.Claim(uid=uid))
    assert answer.devices[0].cdi_device_ids == [f"k8s.{DRIVER}/claim={uid}"]
