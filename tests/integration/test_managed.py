"""Driver-managed claims through kubectl, on Kafka and Postgres, with drivers on the kit."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from moorage_client import Client, Resource
from moorage_driver import Allocation, Controller, DriverError
from tests.infra import gpu_driver
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.support import managed, objects
from tests.support.data import ROOT, shared
from tests.support.ledgers import moorage

ALPHA = "/apis/resource.k8s.io/v1alpha1"
CLAIMS = "resourceclaims.v1alpha1.resource.k8s.io"


@pytest.fixture(scope="module")
def services(tmp_path_factory, kafka, postgres):
    with Cell(tmp_path_factory.mktemp("managed"), kafka, postgres) as cell:
        cell.apart()
        cell.kubectl(
            "apply",
            "-f",
            "-",
            stdin=objects.as_list(objects.node("node-1"), objects.node("node-2")),
        )
        yield cell
        assert "come out as recorded" in moorage(
            "replay", "--kafka", kafka, "--cell", cell.name, "--verify"
        )


@pytest.fixture
def cell(services):
    yield services
    for claim in services.items(f"{ALPHA}/resourceclaims"):
        path = "{}/namespaces/{namespace}/resourceclaims/{name}".format(ALPHA, **claim["metadata"])
        services.http(
            "PATCH",
            path,
            {"metadata": {"finalizers": None}},
            Content_Type="application/merge-patch+json",
        )
    services.kubectl("delete", "--all", "-A", "pods,resourceclaims,resourceclasses")


@contextmanager
def running(cell, controller, client_type=Client):
    """A controller in this process. Leaving the block stops it wherever it is."""

    @asynccontextmanager
    async def lifetime():
        async with client_type(cell.kubeconfig) as client, anyio.create_task_group() as tasks:
            await tasks.start(controller(client).run)
            yield
            tasks.cancel_scope.cancel()

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(lifetime()):
        yield


class Seats:
    """A driver whose books outlive it, as a licence server's do."""

    def __init__(self):
        self.held, self.granted, self.hangs, self.refusal = {}, [], False, None

    async def allocate(self, request, node):
        if self.refusal:
            raise DriverError(self.refusal)
        if request.uid not in self.held:
            self.held[request.uid] = node
            self.granted.append(request.name)
        if self.hangs:
            await anyio.sleep_forever()
        return Allocation(nodes=[self.held[request.uid]])

    async def deallocate(self, uid):
        self.held.pop(uid, None)

    def controller(self, client):
        return Controller(
            managed.DRIVER, client, allocate=self.allocate, deallocate=self.deallocate
        )


def apply(cell, *manifests):
    for each in manifests:
        cell.kubectl("apply", "-f", "-", stdin=each)


def example_driver(cell, folder, *flags):
    folders = "--cdi-dir", folder / "cdi", "--state-dir", folder / "state"
    return cell.start(
        "example-driver", "--kubeconfig", cell.kubeconfig, "--node-name", "node-1", *folders, *flags
    )


def test_the_test_drivers_examples(cell, tmp_path):
    examples = shared("manifests/kubernetes-1.26/test-driver")
    with ExitStack() as stack:
        stack.callback(example_driver(cell, tmp_path).stop)
        for _ in range(2):
            cell.kubectl(
                "apply", "-f", examples / "resourceclass.yaml", "-f", examples / "pod-inline.yaml"
            )
        assert cell.wait_until_placed("test-inline-claim")["spec"]["nodeName"] == "node-1"
        row = cell.kubectl("get", CLAIMS, "--no-headers").split()
        assert row[:4] == [
            "test-inline-claim-resource",
            "example",
            "WaitForFirstConsumer",
            "allocated,reserved",
        ]
        (spec,) = until(lambda: list(tmp_path.glob("cdi/*.json")), "the CDI spec")
        assert json.loads(spec.read_text())["devices"][0]["containerEdits"]["env"] == ["user_a=b"]

        cell.kubectl(
            "apply", "-f", examples / "pod-external.yaml", "-f", examples / "pod-shared.yaml"
        )
        cell.kubectl("wait", "pods", "--all", "--for=condition=PodScheduled")
        newer = cell.get(
            "/apis/resource.k8s.io/v1alpha2/namespaces/default/resourceclaims/shared-claim"
        )["status"]
        assert (
            len(newer["reservedFor"]),
            newer["allocation"]["resourceHandles"][0]["driverName"],
        ) == (2, managed.DRIVER)

        apply(cell, objects.claim("sliced"))
        cell.kubectl("label", "resourceclaim", "shared-claim", "edited=yes")
        cell.kubectl("delete", "pods", "--all")
        left = ["external-claim", "shared-claim", "sliced"]
        until(
            lambda: cell.kubectl("get", "resourceclaims", "--no-headers").split()[::3] == left,
            "the generated claim to go",
        )
        assert "sliced" not in cell.kubectl("get", CLAIMS)
        until(lambda: not list(tmp_path.glob("cdi/*.json")), "the CDI specs to go")

        cell.kubectl("delete", "resourceclaims", "--all")
        cell.kubectl(
            "apply",
            "-f",
            examples / "broken-resourceclass.yaml",
            "-f",
            examples / "pod-inline.yaml",
        )
        assert "excluded by resource class node filter" in cell.wait_until_waiting(
            "test-inline-claim"
        )


def test_a_limited_network_attached_driver_keeps_its_count_across_a_kill(cell, tmp_path):
    driver = example_driver(cell, tmp_path, "--network-attached", "--limit", 1, "--no-shareable")
    apply(cell, managed.resource_class(), managed.template(), objects.pod("first", "managed"))
    cell.wait_until_placed("first")
    driver.kill()
    apply(cell, objects.pod("second", "managed"), objects.pod("unrelated"))
    assert f"Driver {managed.DRIVER} is to allocate" in cell.wait_until_waiting("second")
    cell.wait_until_placed("unrelated")
    assert "node-1" in cell.kubectl("get", "podschedulingcontexts")
    driver.start()
    until(lambda: "finds it unsuitable" in cell.wait_until_waiting("second"), "the driver's answer")
    cell.kubectl("delete", "pod", "first")
    cell.wait_until_placed("second")
    assert driver.stop() == 0


def test_the_gpu_examples_fill_one_node_through_a_kind_of_the_drivers_own(cell):
    examples = shared("manifests/kubernetes-1.26/example-driver-v1alpha1")
    apply(cell, managed.definition())
    cell.kubectl("wait", "crd", "--all", "--for=condition=Established")
    cell.kubectl("cordon", "node-2")
    with running(cell, gpu_driver.controller):
        cell.kubectl("apply", "-f", examples)
        assert (
            cell.kubectl("wait", "pods", "-A", "--all", "--for=condition=PodScheduled").count("met")
            == 6
        )
    handles = [
        claim["status"]["allocation"]["resourceHandle"]
        for claim in cell.items(f"{ALPHA}/resourceclaims")
    ]
    assert sorted(",".join(handles).split(",")) == list("01234567")
    assert "multiple-gpus" in cell.kubectl("get", "gpuclaimparameters", "-A")
    cell.kubectl("uncordon", "node-2")
    cell.kubectl("delete", "crd", "--all")
    apply(cell, managed.definition())
    assert cell.kubectl("get", "gpuclaimparameters", "-A", "-o", "name") == ""


@pytest.mark.parametrize("meanwhile", ["nothing", "the node is cordoned", "the pod is deleted"])
def test_a_driver_stopped_between_allocate_and_its_status_write_leaks_nothing(cell, meanwhile):
    seats = Seats()
    seats.hangs = True
    with running(cell, seats.controller):
        apply(
            cell, managed.resource_class(), managed.claim("seat"), objects.pod("p", claims=["seat"])
        )
        (first,) = until(lambda: list(seats.held.values()), "allocate to be called")
    seats.hangs = False
    if meanwhile != "nothing":
        cell.kubectl(*(["cordon", first] if "cordoned" in meanwhile else ["delete", "pod", "p"]))
    with running(cell, seats.controller):
        if "deleted" in meanwhile:
            until(lambda: not seats.held, "the seat to be freed")
        else:
            node = cell.wait_until_placed("p")["spec"]["nodeName"]
            assert list(seats.held.values()) == [node]
            assert (node == first, len(seats.granted)) == (
                (True, 1) if meanwhile == "nothing" else (False, 2)
            )
    cell.kubectl("uncordon", first)


def test_a_driver_whose_watch_is_held_back_allocates_once(cell):
    calls, seats = [], Seats()

    class Lagging(Client):
        async def watch(self, resource, **options):
            async for event in super().watch(resource, **options):
                yield event
                if resource.plural == "resourceclaims" and type(event).__name__ == "Listed":
                    await anyio.sleep_forever()

    async def allocate(request, node):
        calls.append(request.name)
        return await seats.allocate(request, node or "node-1")

    def controller(client):
        return Controller(
            managed.DRIVER, client, allocate=allocate, deallocate=seats.deallocate, recheck=0.02
        )

    apply(
        cell,
        managed.resource_class(),
        managed.claim("now", allocationMode="Immediate"),
        managed.claim("later"),
    )
    with running(cell, controller, Lagging):
        apply(cell, objects.pod("p", claims=["now", "later"]))
        cell.wait_until_placed("p")
        cell.kubectl("label", "resourceclass", "example", "look=again")
        apply(cell, managed.claim("last"), objects.pod("q", claims=["last"]))
        cell.wait_until_placed("q")
    assert calls == ["now", "later", "last"]


def test_two_claims_on_different_nodes_are_resolved_by_deallocation(cell):
    seats = Seats()
    with running(cell, seats.controller):
        apply(cell, managed.resource_class())
        for name, node in (("a", "node-1"), ("b", "node-2")):
            apply(cell, managed.claim(name), objects.pod(name, claims=[name], nodeName=node))
            cell.wait_until_placed(name)
        cell.kubectl("delete", "pods", "--all")
        apply(cell, objects.pod("both", claims="ab"))
        node = cell.wait_until_placed("both")["spec"]["nodeName"]
    assert (list(seats.held.values()), len(seats.granted)) == ([node, node], 3)


def test_a_failure_reaches_the_pod_as_one_event_and_is_retried(cell):
    seats = Seats()
    seats.refusal = "the licence server is down"
    with running(cell, seats.controller):
        apply(
            cell,
            managed.resource_class(),
            managed.claim("seat"),
            objects.pod("told", claims=["seat"]),
        )
        until(lambda: seats.refusal in cell.kubectl("describe", "pod", "told"), "the Event")
        seats.refusal = None
        cell.wait_until_placed("told")
    assert (
        len(cell.items("/api/v1/events?fieldSelector=reason%3DFailed,involvedObject.name%3Dtold"))
        == 1
    )


def test_an_authors_own_not_found_is_reported_and_retried(cell):
    def controller(client):
        async def allocate(request, node):
            await client.get(Resource("v1", "configmaps"), "licence", namespace="default")
            return Allocation()

        return Controller(managed.DRIVER, client, allocate=allocate, deallocate=Seats().deallocate)

    with running(cell, controller):
        apply(cell, managed.resource_class(), managed.claim("now", allocationMode="Immediate"))
        events = "/api/v1/events?fieldSelector=reason%3DFailed,involvedObject.name%3Dnow"
        assert "licence" in until(lambda: cell.items(events), "the Event")[0]["message"]
        cell.kubectl("create", "configmap", "licence")
        until(lambda: "allocated" in cell.kubectl("get", CLAIMS), "the retry")


def test_an_allocation_that_leaves_out_the_selected_node_is_reported_and_never_written(cell):
    async def allocate(request, node):
        return Allocation(nodes=["elsewhere"])

    def controller(client):
        return Controller(managed.DRIVER, client, allocate=allocate, deallocate=Seats().deallocate)

    with running(cell, controller):
        apply(cell, objects.node("node-1"), managed.resource_class(), managed.claim("seat"))
        apply(cell, objects.pod("stranded", None, ["seat"]))
        events = "/api/v1/events?fieldSelector=reason%3DFailed,involvedObject.name%3Dstranded"
        assert "cannot be used on" in until(lambda: cell.items(events), "the Event")[0]["message"]
        assert "allocated" not in cell.kubectl("get", CLAIMS)


def test_a_driver_leaves_alone_a_claim_that_only_has_the_name_of_a_pods_own(cell):
    seats, pod = Seats(), objects.pod("mixed", "sliced", ["seat"])
    pod["spec"]["resourceClaims"].reverse()  # so that a wrong allocation would come first
    slices = objects.device_class(), objects.gpus("node-1", 1), objects.template("sliced")
    with running(cell, seats.controller):
        apply(cell, *slices, managed.resource_class(), *map(managed.claim, ("seat", "mixed-own")))
        apply(cell, pod)
        cell.wait_until_placed("mixed")
    assert seats.granted == ["seat"]


def test_the_test_that_the_docs_give_a_driver_author_passes(tmp_path):
    driver, test = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/drivers.md").read_text(), re.DOTALL
    )[:2]
    (tmp_path / "gpu_driver.py").write_text(driver)
    (tmp_path / "test_it.py").write_text(test)
    shutil.copy(ROOT / "deploy/examples/gpu-driver.yaml", tmp_path / "cell.yaml")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout


def test_the_example_driver_is_short_and_the_docs_show_the_tested_one():
    source = (ROOT / "services/moorage_cli/example_driver.py").read_text()
    assert len(source.splitlines()) < 150
    assert "._" not in "".join(line for line in source.splitlines() if "import " in line)
    tested = (ROOT / "tests/infra/gpu_driver.py").read_text().partition("\n\n")[2]
    assert tested in (ROOT / "docs/reference/drivers.md").read_text()
