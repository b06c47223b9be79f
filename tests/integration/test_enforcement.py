"""The agent of `moorage up` preparing its claims. tests/e2e runs it under real runtimes."""

import json
import os
import subprocess
import tempfile
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
import yaml
from grpclib.client import Channel, UnaryStreamMethod, UnaryUnaryMethod

from moorage_client import Client
from moorage_node_agent import hook
from moorage_node_agent.enforcement import KubeletEnforcer, StandaloneEnforcer
from moorage_node_agent.nri import Grant, PinningError, claim_variable
from moorage_schemas._proto import dra_pb2 as dra
from moorage_schemas._proto import drahealth_pb2 as health
from moorage_schemas._proto import registration_pb2 as registration
from moorage_schemas.core import QosOffer
from moorage_topology.cpuset import format_cpuset
from moorage_topology.discovery.sysfs import discover
from moorage_topology.machine import machine_of
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.integration.test_access import token_of, write_access
from tests.integration.test_driver_node import eventually
from tests.integration.test_nri import Runtime, container, updates
from tests.support import agents, objects
from tests.support.sysfs import Sysfs

pytestmark = pytest.mark.anyio

NODE = "host"
DRA_SOCKET = "plugins/compute.moorage.dev/dra.sock"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("cell")) as cell:
        cell.machine = Sysfs(cell.folder / "host", packages=2)
        (cell.folder / "qos.yaml").touch()
        cell.data.mkdir()
        write_access(cell, {"node": {"name": NODE}})
        cell.up(
            *("--root", cell.machine.root, "--node-name", NODE),
            *("--qos-config", cell.folder / "qos.yaml"),
        )
        yield cell


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # short enough for a socket's path
        yield Path(name)


def create(cell, manifest):
    is_pod = manifest["kind"] == "Pod"
    group, plural = ("api/v1", "pods") if is_pod else ("apis/resource.k8s.io/v1", "resourceclaims")
    assert cell.http("POST", f"/{group}/namespaces/default/{plural}", manifest).status == 201


def delete(cell, pod):
    assert cell.http("DELETE", f"/api/v1/namespaces/default/pods/{pod}").status == 200


def placed(cell, name, **spec):
    """The pod's UID, the claim's, and what the claim has."""
    for each in agents.claiming(name, agents.ask(cpu=2, memory="1Gi"), **spec):
        create(cell, each)
    pod = cell.wait_until_placed(name)
    claim = cell.get(f"{CLAIMS}/{name}")
    return pod["metadata"]["uid"], claim["metadata"]["uid"], agents.cpuset(claim)


def test_standalone_a_claim_has_a_cdi_device_while_its_pod_is_there(cell):
    _, uid, given = placed(cell, "alone")
    [path] = until(lambda: list(cell.cdi.glob(f"*{uid}.json")), "the CDI spec")
    [device] = json.loads(path.read_text())["devices"]
    edits = device["containerEdits"]
    assert edits["env"] == [f"{claim_variable(uid)}={format_cpuset(given.cpus)}"]
    [pinning] = edits["hooks"]
    assert pinning["args"][-2:] == [hook.listed(given.cpus), hook.listed(given.memory_numa)]

    state = json.dumps({"id": "no-such-container", "pid": os.getpid()})
    refused = subprocess.run(pinning["args"], input=state, capture_output=True, text=True)
    assert (refused.returncode, "no cgroup of its own" in refused.stderr) == (1, True)

    delete(cell, "alone")
    until(lambda: not path.exists(), "the claim to be unprepared")


def test_the_hook_joins_a_containers_claims_and_guards_them_until_it_ends(tmp_path):
    def pin(claim, pid, cpus):
        hook.pin(tmp_path / "held", hook.Holder(claim, pid, hook._birth(pid), cpus, [1]), tmp_path)
        return (tmp_path / "cpuset.cpus").read_text(), (tmp_path / "cpuset.mems").read_text()

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as old:
        assert pin("a", old.pid, [2, 3]) == ("2,3", "1")
        assert pin("b", old.pid, [5]) == ("2,3,5", "1")
        with pytest.raises(ValueError, match="CPUs 3 still belong"):
            pin("c", os.getpid(), [3, 4])
    assert pin("c", os.getpid(), [3, 4]) == ("3,4", "1")


def test_a_record_that_a_power_cut_left_empty_is_forgotten(tmp_path):
    (tmp_path / "a.1.json").touch()
    (tmp_path / "b.2.json").write_bytes(bytes(40))
    assert list(hook.holders(tmp_path)) == list(tmp_path.iterdir()) == []


async def test_standalone_a_claim_waits_for_a_container_of_its_earlier_allocation(cell, tmp_path):
    enforcer = StandaloneEnforcer(Client(cell.kubeconfig), tmp_path, tmp_path / "cdi", node="n")
    grant = Grant(claim="a", consumers=frozenset(["new"]), cpus=frozenset([3]))
    async with await anyio.open_process(["cat"]) as old:
        holder = hook.Holder("a", old.pid, hook._birth(old.pid), [3], [])
        hook.pin(tmp_path / "compute.moorage.dev/containers", holder, tmp_path)
        with pytest.raises(PinningError, match="CPUs 3 still belong"):
            await enforcer._enforce(grant)
    assert await enforcer._enforce(grant)


def test_classes_that_appear_while_running_admit_as_many_as_they_hold(cell):
    for name in ("first", "second", "third"):
        create(cell, objects.pod(name, qosResources=[{"name": "net", "class": "gold"}]))
    assert "No node offers the QoS resource net" in cell.wait_until_waiting("third")
    offer = "containerQoSResources: [{name: net, classes: [{name: gold, capacity: 2}]}]"
    (cell.folder / "qos.yaml").write_text(offer)
    cell.wait_until_placed("second")
    until(lambda: "room in class gold" in cell.wait_until_waiting("third"), "the new cause")
    delete(cell, "first")
    [status] = cell.wait_until_placed("third")["status"]["containerStatuses"]
    assert status["qosResources"] == [{"name": "net", "class": "gold"}]


@asynccontextmanager
async def beside_a_kubelet(cell, folder):
    kubeconfig = yaml.safe_load(cell.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"token": token_of("node")}
    enforcer = KubeletEnforcer(
        Client(kubeconfig),
        folder / "state",
        folder / "cdi",
        kubelet_dir=folder,
        nri_socket=folder / "nri.sock",
        node=NODE,
    )
    enforcer.follow(machine_of(discover(cell.machine).tree), QosOffer())
    async with (
        await anyio.create_unix_listener(folder / "nri.sock") as listener,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(enforcer.run)
        runtime = Runtime(listener)
        runtime.enforcer = enforcer
        yield runtime
        tasks.cancel_scope.cancel()
        await runtime.hang_up()


async def prepare(folder, name, uid, verb="Prepare"):
    async with Channel(path=str(folder / DRA_SOCKET)) as channel:
        method = f"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/Node{verb}Resources"
        messages = [getattr(dra, f"Node{verb}Resources{end}") for end in ("Request", "Response")]
        request = messages[0](claims=[dra.Claim(namespace="default", name=name, uid=uid)])
        return (await UnaryUnaryMethod(channel, method, *messages)(request)).claims[uid]


async def test_beside_a_kubelet_a_claim_is_pinned_and_outlives_a_restart(cell, folder):
    pod, uid, given = placed(cell, "pinned")
    rest = format_cpuset(frozenset(range(8)) - given.cpus)
    holder = container("holder", [f"{claim_variable(uid)}=".encode()], pod)
    neighbour = container("neighbour", cpus="0-7")
    async with beside_a_kubelet(cell, folder) as runtime:
        await runtime.join(neighbour)
        (static := folder / "cpu_manager_state").write_text('{"policyName": "static"}')
        assert "static CPU manager" in (await prepare(folder, "pinned", uid)).error
        static.unlink()
        [device] = (await prepare(folder, "pinned", uid)).devices
        assert device.cdi_device_ids == [f"k8s.compute.moorage.dev/claim={uid}"]
        created = await runtime.tell("Create", holder)
        cpu = created.adjust.linux.resources.cpu
        assert (cpu.cpus, cpu.mems) == tuple(map(format_cpuset, given[::2]))
        assert updates(created) == {"neighbour": rest}
    async with beside_a_kubelet(cell, folder) as runtime:
        await runtime.accept()
        listed = await runtime.synchronize(holder, neighbour, pods=(pod, "pod"))
        assert updates(listed) == {"holder": format_cpuset(given.cpus), "neighbour": rest}


@asynccontextmanager
async def watching_health(folder, version):
    """Watch as a kubelet does. Gives a function that returns the next report that has a device."""
    service = f"{version}.DRAResourceHealth"
    async with Channel(
        path=str(folder / "plugins_registry/compute.moorage.dev-reg.sock")
    ) as channel:
        messages = registration.InfoRequest, registration.PluginInfo
        get_info = UnaryUnaryMethod(channel, "/pluginregistration.Registration/GetInfo", *messages)
        assert service in (await get_info(messages[0]())).supported_versions

    async def report():
        while not (devices := (await stream.recv_message()).devices):
            pass
        [zone] = devices
        return zone.device.pool_name, zone.device.device_name, zone.health, zone.message

    messages = health.NodeWatchResourcesRequest, health.NodeWatchResourcesResponse
    async with Channel(path=str(folder / DRA_SOCKET)) as channel:
        watch = UnaryStreamMethod(channel, f"/{service}/NodeWatchResources", *messages)
        async with watch.open(timeout=60) as stream:
            await stream.send_message(messages[0](), end=True)
            yield report
            await stream.cancel()


@pytest.mark.parametrize("version", ["v1", "v1alpha1"])
async def test_the_kubelet_is_told_of_a_lost_cpu_until_its_claim_goes(
    cell, folder, version, monkeypatch
):
    _, uid, given = placed(cell, version)
    zone, cpu = (NODE, f"node-{min(given.numa)}"), max(given.cpus)
    host = Sysfs(folder / "host", packages=2)
    host.set_online(cpu, False)
    lost = (*zone, health.UNHEALTHY, f"the claimed CPU {cpu} is offline")
    async with beside_a_kubelet(cell, folder) as runtime:
        await runtime.join()
        await prepare(folder, version, uid)
        monkeypatch.setattr("moorage_driver._health.REPEAT_SECONDS", 3600)
        async with watching_health(folder, version) as report:
            assert await report() == (*zone, health.HEALTHY, "")
            runtime.enforcer.follow(machine_of(discover(host).tree), QosOffer())
            assert await report() == lost
            await prepare(folder, version, uid, "Unprepare")
            assert await report() == (*zone, health.HEALTHY, "")

        # The kubelet forgets what it is not told again.
        monkeypatch.setattr("moorage_driver._health.REPEAT_SECONDS", 0.01)
        async with watching_health(folder, version) as report:
            assert await report() == await report()
    delete(cell, version)


@pytest.fixture
def group(cell, monkeypatch):
    """A claim whose reservation names only a PodGroup, as kube-scheduler writes it.

    The pod `member` uses it. `bystander` is of the group, and does not name the claim.
    """
    name = f"job-{uuid.uuid4().hex[:6]}"
    entries = [{"name": name, "resourceClaimName": name}]
    cell.kubectl("create", "-f", "-", stdin=objects.pod_group(name, resourceClaims=entries))
    spec = {"schedulingGroup": {"podGroupName": name}}
    member, uid, given = placed(cell, name, **spec)
    create(cell, objects.pod(f"{name}-bystander", **spec))
    bystander = cell.wait_until_placed(f"{name}-bystander")["metadata"]["uid"]
    real_get = Client.get

    async def get(*arguments, **options):
        """Moorage lists the pods too, as long as there are no more than 256."""
        claim = await real_get(*arguments, **options)
        if reserved := claim["status"].get("reservedFor"):
            reserved[:] = [entry for entry in reserved if entry["resource"] == "podgroups"]
        return claim

    monkeypatch.setattr(Client, "get", get)
    yield SimpleNamespace(name=name, uid=uid, cpus=given.cpus, member=member, bystander=bystander)
    cell.kubectl("delete", "pods", name, f"{name}-bystander", "--ignore-not-found")


async def test_beside_a_kubelet_a_groups_claim_is_pinned_for_the_pods_that_use_it(
    cell, group, folder
):
    holds = [f"{claim_variable(group.uid)}=".encode()]
    async with beside_a_kubelet(cell, folder) as runtime:
        await runtime.join()
        assert not (await prepare(folder, group.name, group.uid)).error
        created = await runtime.tell("Create", container("member", holds, group.member))
        assert created.adjust.linux.resources.cpu.cpus == format_cpuset(group.cpus)
        refusal = await runtime.tell("Create", container("copier", holds, group.bystander))
        assert refusal.endswith("is not reserved for this pod")


async def test_standalone_a_groups_claim_is_prepared_while_a_pod_uses_it(cell, group, folder):
    enforcer = StandaloneEnforcer(Client(cell.kubeconfig), folder, folder / "cdi", node=NODE)
    enforcer.follow(machine_of(discover(cell.machine).tree), QosOffer())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(enforcer.run)
        await eventually(lambda: list(folder.glob(f"cdi/*{group.uid}.json")))
        delete(cell, group.name)
        await eventually(lambda: not list(folder.glob(f"cdi/*{group.uid}.json")))
        tasks.cancel_scope.cancel()
