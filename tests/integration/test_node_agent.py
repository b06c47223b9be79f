"""The agent, the allocator and claim-api as processes, on Kafka and Postgres."""

import gc
import json
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from moorage_schemas._proto import podresources_pb2 as pb
from moorage_schemas.core import UNPLUGGED
from moorage_topology.discovery.server import serve
from moorage_topology.kubelet.usage import fingerprint
from moorage_topology.zones import Tree, Zone
from tests.infra import servers
from tests.infra.cell import MOORAGE, Cell
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import free_port, until
from tests.support.agents import (
    ask,
    attribute,
    available,
    claiming,
    condition,
    cpuset,
    guaranteed,
    observation,
    submit,
)
from tests.support.core import Core
from tests.support.objects import as_list
from tests.support.sysfs import Sysfs

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
NRTS = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


class Node:
    """A sysfs tree with an agent on it."""

    def __init__(self, cell, folder, name, *flags, **shape):
        self.cell, self.name, self.port = cell, name, free_port()
        self.host = Sysfs(folder / name, **shape)
        where = "--kafka", cell.kafka, "--cell", cell.name, "--metrics-port", self.port
        self.agent = cell.start(
            "node-agent", *where, "--root", self.host, "--node-name", name, *flags
        )

    def status(self):
        answer = self.cell.http("GET", f"/api/v1/nodes/{self.name}")
        return answer.body["status"] if answer.status == 200 else {}

    def becomes(self, reason):
        def ready():
            found = condition(self.status(), "Ready")
            return found.get("reason") == reason and found

        return self.agent.wait_for(ready, reason)

    def offers(self, cpus):
        until(lambda: self.status().get("allocatable", {}).get("cpu") == str(cpus), f"{cpus} CPUs")

    def claim(self, name, cpus):
        name, selector = f"{self.name}-{name}", {"kubernetes.io/hostname": self.name}
        for path, each in zip(
            (CLAIMS, PODS), claiming(name, ask(cpu=cpus), nodeSelector=selector), strict=True
        ):
            assert self.cell.http("POST", path, each).status == 201
        return name

    def cpus_of(self, name):
        self.cell.wait_until_placed(name)
        return cpuset(self.cell.get(f"{CLAIMS}/{name}")).cpus

    def events(self, name=None):
        events = self.cell.items("/api/v1/events")
        return [e["reason"] for e in events if e["involvedObject"]["name"] == (name or self.name)]

    def page(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()


@pytest.fixture(scope="module")
def cell(kafka, postgres, tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("agents"), kafka, postgres) as cell:
        cell.apart()
        yield cell


@pytest.fixture
def node(cell, tmp_path):
    started = []

    def start(*words, **shape):
        started.append(Node(cell, tmp_path, *words, **shape))
        return started[-1]

    yield start
    assert [each.agent.stop() for each in started] == [0] * len(started)


@pytest.fixture
def socket():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long for a socket
        yield Path(folder, "s")


@contextmanager
def serving(function, *arguments):
    with start_blocking_portal() as portal:
        task, _ = portal.start_task(function, *arguments)
        yield
        task.cancel()
    gc.collect()  # grpclib leaves its connections open, as a process that ends would not


def test_an_edit_to_sysfs_changes_what_can_be_allocated(cell, node):
    host = node("plugged", "--reserved-cpus", "0", cores=3)
    host.offers(5)
    host.host.set_online(5, False)
    host.offers(4)
    job = host.claim("job", 5)
    cell.wait_until_waiting(job)
    host.host.set_online(5, True)
    assert host.cpus_of(job) == {1, 2, 3, 4, 5}

    host.host.set_online(2, False)
    host.host.reboot()
    told = until(lambda: condition(cell.get(f"{PODS}/{job}"), UNPLUGGED), "the pod to be told")
    assert "CPU 2 is offline" in told["message"]
    assert "HardwareUnplugged" in host.events(job)
    until(lambda: "Rebooted" in host.events(), "the reboot to be noticed")
    assert available(json.loads(cell.kubectl("get", "node-res-topo", "plugged", "-o", "json"))) == [
        "0"
    ]


def test_a_service_takes_the_place_of_sysfs_and_a_bad_tree_stops_placement(cell, node, socket):
    host = node("served", "--discovery-socket", socket)
    host.offers(4)
    assert "moorage_discovery_fallback 1.0" in host.page("/metrics")[1]
    old = host.claim("old", 2)
    held = host.cpus_of(old)

    sound = Zone("node-0", "NUMANode", attributes={"cpu-ids": "0-7"})
    trees = [Tree((sound,))]
    with serving(serve, socket, lambda: trees[-1], 0.05):
        host.offers(8)
        assert "memory" not in host.status()["allocatable"]  # never a mix
        assert host.status()["nodeInfo"]["bootID"] == host.host.boot_id
        assert "moorage_discovery_fallback 0.0" in host.page("/metrics")[1]

        trees.append(Tree((sound, sound)))
        assert "two zones are called 'node-0'" in host.becomes("UnusableTopology")["message"]
        assert (host.page("/readyz")[0], host.page("/livez")[0]) == (503, 200)
        new = host.claim("new", 6)
        assert "not-ready" in cell.wait_until_waiting(new)
        assert host.cpus_of(old) == held

        trees.append(trees[0])
        assert host.cpus_of(new) == set(range(8)) - held
    host.offers(4)
    assert host.events() == ["NodeNotReady", "NodeReady"]


def test_a_silent_node_keeps_its_allocations_and_heartbeats_stay_out_of_the_ledger(cell, node):
    host = node("quiet", "--heartbeat", "0.5")
    held = host.cpus_of(job := host.claim("job", 1))
    host.agent.child.send_signal(signal.SIGSTOP)
    host.becomes("AgentSilent")
    assert host.cpus_of(job) == held
    host.agent.child.send_signal(signal.SIGCONT)
    host.becomes("AgentReady")

    def beats():
        lines = host.page("/metrics")[1].splitlines()
        return sum(float(line.split()[1]) for line in lines if '_total{action="heartbeat"}' in line)

    version, start = cell.get("/api/v1/nodes/quiet")["metadata"]["resourceVersion"], beats()
    until(lambda: beats() >= start + 6, "more heartbeats")
    assert cell.get("/api/v1/nodes/quiet")["metadata"]["resourceVersion"] == version


def test_what_the_kubelets_pods_hold_is_not_available(cell, node, socket):
    listed = pb.ListPodResourcesResponse()
    listed.pod_resources.add(namespace="kube-system", name="dns").containers.add(cpu_ids=[0, 1, 4])
    answers = {
        "List": (pb.ListPodResourcesRequest, listed),
        "GetAllocatableResources": (
            pb.AllocatableResourcesRequest,
            pb.AllocatableResourcesResponse(cpu_ids=range(8)),
        ),
    }

    class Kubelet:
        def __mapping__(self):
            return {
                f"/v1.PodResourcesLister/{name}": Handler(
                    lambda stream, answer=answer: stream.send_message(answer),
                    Cardinality.UNARY_UNARY,
                    request,
                    type(answer),
                )
                for name, (request, answer) in answers.items()
            }

    async def kubelet(task_status):
        async with Server([Kubelet()]) as server:
            await server.start(path=str(socket))
            task_status.started()
            await anyio.sleep_forever()

    flags = "--pod-resources-socket", socket, "--topology-manager-policy", "single-numa-node"
    host = node("pinning", *flags, packages=2)
    assert "cannot ask the kubelet" in host.becomes("UnusableTopology")["message"]
    with serving(kubelet):
        job = guaranteed("pinned", 3)
        job["spec"]["nodeName"] = "pinning"
        assert cell.http("POST", PODS, job).status == 201
        assert cell.wait_until_placed("pinned")["status"]["numaZones"][0]["numaNode"] == 1
        until(lambda: available(cell.get(f"{NRTS}/pinning")) == ["1", "1"], "the pod to count")
        listed.Clear()
        until(lambda: available(cell.get(f"{NRTS}/pinning")) == ["4", "1"], "dns to leave")
    stated = attribute(cell.get(f"{NRTS}/pinning"), "nodeTopologyPodsFingerprint")
    assert stated == fingerprint([("default", "pinned")])
    old = cell.get(f"{NRTS}/pinning".replace("v1alpha2", "v1alpha1"))
    assert old["topologyPolicies"] == ["SingleNUMANodeContainerLevel"]


def test_neither_an_outage_of_kafka_nor_a_failover_condemns_a_node(postgres, tmp_path):
    port = free_port()
    with (
        servers.kafka_broker(port) as broker,
        Cell(tmp_path, f"127.0.0.1:{port}", postgres) as cell,
    ):
        allocator, _ = cell.apart()
        host = Node(cell, tmp_path, "steady", "--heartbeat", "1.5")
        host.offers(4)
        broker.kill()
        until(lambda: host.page("/readyz")[0] == 503, "the agent to miss Kafka")  # over 4 beats
        host.host.set_online(3, False)
        broker.start()
        host.offers(3)

        allocator.kill()
        allocator.start()
        host.host.set_online(3, True)
        host.offers(4)
        assert not host.events()


def test_kube_apiserver_accepts_the_agents_objects_and_a_spanning_allocation(tmp_path):
    host, core = Sysfs(tmp_path, packages=2), Core()
    host.set_hugepages(0, 8)
    core.submit(observation(host))
    assert len(submit(core, "job", ask(cpu=6, memory="1Gi", hugepages_2Mi="4Mi")).numa) == 2
    claim = core.get("ResourceClaim", "job")
    objects = [*core.all("DeviceClass"), *core.all("ResourceSlice"), *core.all("Node"), claim]
    for each in objects:
        each["metadata"] = {"name": each["metadata"]["name"]}
    with ControlPlane({"DRAConsumableCapacity": True}) as cluster:
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(as_list(*objects)))
        patch = (
            "--subresource=status",
            "--type=merge",
            "-p",
            json.dumps({"status": claim["status"]}),
        )
        stored = json.loads(cluster.kubectl("patch", "resourceclaim/job", *patch, "-o", "json"))
    assert stored["status"]["allocation"]["devices"] == claim["status"]["allocation"]["devices"]


def test_up_says_so_and_runs_on_where_there_is_no_sysfs(tmp_path):
    with Cell(tmp_path) as cell:
        up = cell.up("--root", tmp_path)
        assert "has no sysfs" in up.output()
        assert not cell.items("/api/v1/nodes")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "has no sysfs"),
        (["--cpuset", "3-1"], "runs backwards"),
        (["--heartbeat", "nan"], "heartbeat"),
    ],
)
def test_an_agent_with_bad_flags_does_not_start(tmp_path, flags, cause):
    words = "node-agent", "--kafka", f"127.0.0.1:{free_port()}", "--root", tmp_path, *flags
    done = subprocess.run([*MOORAGE, *words], capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_agent_loads_neither_the_core_nor_grpc():
    code = "import sys, moorage_cli.commands.node_agent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "moorage_node_agent" in loaded.split()
    assert not {"moorage_solver", "moorage_ledger", "grpclib", "aiohttp"} & set(loaded.split())
